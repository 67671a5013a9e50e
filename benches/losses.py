"""Each loss beside its fastest peer, as a Markdown table.

    python benches/losses.py [--also PYTHON] [--shapes ...] [--interfaces] [LOSS ...]

Everyone fits 50 given alphas on five given folds and on all rows, with two threads. Peers get
standardised columns for free, and all but glmnet are spared the scoring. Each runs in a process of
its own, for 10 s at most, or as long as the best so far. `--also` names a second Python to look for
them in, RSCRIPT names R's Rscript, and RIATA_DATA a folder with motor.csv.gz.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import riata
import scipy.sparse as sp
from harness import THREADS, data_file, print_header, print_row, timed
from inputs import correlated, word_counts
from loss_peers import N_FOLDS, PEERS

SHAPES = {"small": (300, 20), "wide": (1000, 3000), "tall": (30_000, 100), "sparse": (8000, 4000)}
LOSSES = {
    "squared": "squared",
    "logistic": "logistic",
    "multinomial": "logistic",
    "grouped-classes": "logistic",
    "responses": "squared",
    "cox": "cox",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": riata.Tweedie(1.5),
    "negative-binomial": riata.NegativeBinomial(),
    "huber": "huber",
    "quantile": riata.Quantile(0.75),
}
PEER_SECONDS = 10


def model_for(loss: str):
    is_grouped = loss in ("responses", "grouped-classes")
    return (riata.GroupLasso if is_grouped else riata.Lasso)(loss=LOSSES[loss], n_jobs=THREADS)


def simulate(loss: str, n: int, p: int, is_sparse: bool, seed: int = 0):
    """Fifteen columns matter. Neighbouring dense ones correlate, and sparse ones count words."""
    rng = np.random.default_rng(seed)
    X = word_counts(rng, n, p, 30) if is_sparse else correlated(rng, n, p, 0.6)
    eta = X[:, rng.choice(min(p, 300), 15, replace=False)] @ rng.standard_normal((15, 4))
    eta = ((eta - eta.mean(axis=0)) / eta.std(axis=0)).clip(-4, 4)
    mean, death, leaving = (
        np.exp(eta[:, 0] / 2),
        rng.exponential(np.exp(-eta[:, 0])),
        rng.exponential(2, n),
    )
    draws = {
        "multinomial": np.argmax(2 * eta + rng.gumbel(size=eta.shape), axis=1),
        "responses": eta + rng.standard_normal(eta.shape),
        "cox": np.column_stack([np.minimum(death, leaving), death <= leaving]),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(rng.poisson(mean**0.5), mean**0.5),
        "negative-binomial": rng.poisson(rng.gamma(2, mean)),
    }
    draws["grouped-classes"], draws["squared"] = draws["multinomial"], draws["responses"][:, 0]
    draws["huber"] = draws["quantile"] = eta[:, 0] + rng.standard_t(3, n) / 2
    draws["logistic"] = 1.0 * (2 * eta[:, 0] > rng.logistic(size=n))
    return X, draws[loss]


def motor(loss: str):
    """Claims a year, their mean size, or their cost a year, on the factors as they come."""
    table = pd.read_csv(data_file("motor"))
    table = table[table["amount"] > 0] if loss == "gamma" else table
    years, claims, amounts = (
        table.pop(name).to_numpy(float) for name in ("expo", "nclaims", "amount")
    )
    factors = dict.fromkeys(["coverage", "sex", "fuel", "use", "postcode"], "category")
    weights = claims if loss == "gamma" else years
    return table.astype(factors), (claims if loss == "poisson" else amounts) / weights, weights


def forms_of(X):
    if sp.issparse(X):
        return {"CSC": X, "CSR": X.tocsr()}
    if isinstance(X, pd.DataFrame):
        return {"pandas": X}
    frame = pd.DataFrame(X).add_prefix("x")
    return {"rows": X, "columns": np.asfortranarray(X), "float32": X.astype("f4"), "pandas": frame}


def time_peer(peer: str, job: dict, pythons: list[str]) -> float | None:
    """None if it is not installed, fails, or runs out of time."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(job, file)
        file.flush()
        for python in pythons:
            command = [python, Path(__file__).with_name("loss_peers.py"), peer, file.name]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            if answer.returncode == 0:
                return float(answer.stdout.split()[-1])
            if "ModuleNotFoundError" not in answer.stderr:
                print(f"{peer}: {answer.stderr[-200:] or 'out of time'}", file=sys.stderr)
                return None
    return None


def plain(values):
    """As lists, which any version of NumPy can read back."""
    if isinstance(values, pd.DataFrame):
        return {name: (values[name].tolist(), values[name].dtype == "category") for name in values}
    if sp.issparse(values):
        return tuple(own.tolist() for own in (values.data, values.indices, values.indptr))
    return None if values is None else np.asarray(values).tolist()


def compare(loss: str, shape: str, options) -> None:
    if shape == "motor":
        X, y, weights = motor(loss)
    else:
        (X, y), weights = simulate(loss, *SHAPES[shape], shape == "sparse"), None
    model = model_for(loss)
    top = model.set_params(alpha=riata.CV(2)).fit(X, y, sample_weight=weights).path_.alphas[0]
    alphas = top * np.geomspace(1, 0.05 if shape in ("wide", "sparse") else 0.01, 50)
    model.set_params(alpha=riata.CV(np.arange(len(y)) % N_FOLDS, alphas=alphas))
    forms, fits, predictions = list(forms_of(X).values()), [], []
    for form in forms if options.interfaces else forms[:1]:
        fits.append(timed(lambda: model.fit(form, y, sample_weight=weights))[0])  # noqa: B023
        predictions.append(timed(lambda: model.predict(form), 0.1)[0])  # noqa: B023
    job = {"loss": loss, "alphas": alphas.tolist(), "known": model.loss_.parameters}
    job |= {"X": plain(X), "y": plain(y), "weights": plain(weights)}
    peers = [name for name, losses in PEERS.items() if loss in losses and name in options.peers]
    seconds = {}
    for peer in peers:
        job["limit"] = min([PEER_SECONDS, *filter(None, seconds.values())])
        seconds[peer] = time_peer(peer, job, [sys.executable, *options.also])
    print(loss, shape, np.round(fits, 3), seconds, file=sys.stderr)
    best = min(filter(seconds.get, seconds), key=seconds.get, default=None)
    cells = [loss, f"{len(y):,} x {model.coef_.shape[-1]:,}" + " sparse" * sp.issparse(X)]
    cells += [f"{max(fits):.3g}", f"{1e3 * max(predictions):.2g}", best or "none in time"]
    cells += [f"{seconds[best]:.3g}", f"{seconds[best] / max(fits):.1f}x"] if best else ["", ""]
    print_row(*cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    # lasso.py and estimators.py have the first two.
    parser.add_argument("losses", nargs="*", metavar="LOSS", default=list(LOSSES)[2:])
    parser.add_argument("--shapes", nargs="+", default=[*SHAPES, "motor"])
    parser.add_argument("--peers", nargs="*", default=list(PEERS))
    parser.add_argument("--also", nargs=1, default=[], metavar="PYTHON")
    parser.add_argument("--interfaces", action="store_true", help="give the slowest form of X")
    options = parser.parse_args()
    theirs = "<Fastest peer", "Its s", "Ratio"
    print_header("<Loss", "<Rows x terms", "`fit`, s", "`predict`, ms", *theirs)
    for loss in options.losses:
        for shape in options.shapes:
            has_claims = loss in ("poisson", "gamma", "tweedie") and data_file("motor").exists()
            if shape != "motor" or has_claims:
                compare(loss, shape, options)
