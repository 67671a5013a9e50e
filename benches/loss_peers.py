"""Times one peer on a job that `losses.py` has pickled, and prints its seconds."""

import pickle
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import THREADS, timed
from r_peers import run_in_r
from threadpoolctl import threadpool_limits

N_FOLDS = 5
AMOUNTS = ["poisson", "gamma", "tweedie", "negative-binomial"]
PEERS = {
    "adelie": ["grouped-classes", "responses", "cox", "poisson"],
    "sksurv": ["cox"],
    "glum": AMOUNTS,
    "glmnet": ["multinomial", "grouped-classes", "responses", "cox", *AMOUNTS],
    "skglm": ["responses", "cox", "poisson", "gamma", "huber"],
    "conquer": ["quantile"],
}


def adelie(loss, X, y, weights, alphas, known):
    import adelie

    options = {"lmda_path": alphas, "early_exit": False, "progress_bar": False}
    if loss == "grouped-classes":
        # Its loss is divided by the number of outputs.
        family, options["lmda_path"] = adelie.glm.multinomial(np.eye(4)[y.astype(int)]), alphas / 4
    elif loss == "responses":
        family, options["lmda_path"] = adelie.glm.multigaussian(y), alphas / y.shape[1]
    elif loss == "cox":
        family = adelie.glm.cox(np.zeros(len(y)), y[:, 0].copy(), y[:, 1].copy())
    else:
        family = adelie.glm.poisson(y, weights=weights)
    adelie.grpnet(adelie.matrix.sparse(X) if sp.issparse(X) else X, family, **options)


def glum(loss, X, y, weights, alphas, known):
    import glum

    family = {"tweedie": "tweedie (1.5)", "negative-binomial": f"negative.binomial ({known})"}
    options = {"l1_ratio": 1, "alpha_search": True, "alpha": list(alphas), "link": "log"}
    model = glum.GeneralizedLinearRegressor(family=family.get(loss, loss), **options)
    model.set_params(scale_predictors=isinstance(X, pd.DataFrame)).fit(X, y, sample_weight=weights)


def skglm(loss, X, y, weights, alphas, known):
    from skglm import datafits, penalties, solvers

    solver, penalty, coefs = solvers.ProxNewton(warm_start=True), penalties.L1, None
    if loss == "responses":
        solver, penalty, alphas = solvers.MultiTaskBCD(), penalties.L2_1, alphas * y.shape[1] ** 0.5
        datafit = datafits.QuadraticMultiTask()
    elif loss == "huber":
        solver, datafit = solvers.AndersonCD(), datafits.Huber(known)
    elif loss == "cox":
        solver, datafit = solvers.ProxNewton(fit_intercept=False), datafits.Cox(use_efron=True)
    else:
        datafit = datafits.Poisson() if loss == "poisson" else datafits.Gamma()
    for alpha in alphas:
        fitted = None
        if coefs is not None:
            fitted = X @ coefs[: X.shape[1]] + (coefs[-1] if solver.fit_intercept else 0)
        coefs = solver.solve(X, y, datafit, penalty(alpha), coefs, fitted)[0]


def sksurv(loss, X, y, weights, alphas, known):
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    outcomes = Surv.from_arrays(y[:, 1] > 0, y[:, 0])
    CoxnetSurvivalAnalysis(l1_ratio=1.0, alphas=alphas).fit(
        X.toarray() if sp.issparse(X) else X, outcomes
    )


def read_inputs(peer, given, n_rows):
    """Scaled. glum takes a frame with its factors, and the others their sparse indicators."""
    if isinstance(given, list):
        X = np.array(given)
        return (X - X.mean(axis=0)) / X.std(axis=0)
    if isinstance(given, tuple):
        X = sp.csc_matrix(given, shape=(n_rows, len(given[2]) - 1))
    else:
        table = {
            name: pd.Series(own, dtype="category" if is_factor else float)
            for name, (own, is_factor) in given.items()
        }
        if peer == "glum":
            return pd.DataFrame(table)
        X = sp.hstack(
            [sp.csc_matrix(pd.get_dummies(own.to_frame(), dtype=float)) for own in table.values()]
        )
    variances = np.asarray(X.power(2).mean(axis=0) - np.square(X.mean(axis=0))).ravel()
    return sp.csc_matrix(X @ sp.diags(variances**-0.5)).sorted_indices()


def main(peer: str, job: dict) -> float:
    loss, y, alphas = job["loss"], np.array(job["y"], dtype=float), np.array(job["alphas"])
    X, known = read_inputs(peer, job["X"], len(y)), [0, *job["known"]][-1]
    weights = np.array(job["weights"] or np.ones(len(y)))
    folds = np.arange(len(y)) % N_FOLDS
    if peer in ("glmnet", "conquer"):
        given = {"weights": weights, "alphas": alphas, "folds": folds, "parameter": known}
        return run_in_r(loss, X, y, peer=peer, limit=job["limit"] + 4, **given)["seconds"][0]
    samples = []
    for fold in range(N_FOLDS + 1):
        rows = folds != fold
        own = X[rows] if not isinstance(X, np.ndarray) else np.asfortranarray(X[rows])
        samples.append((own, y[rows], weights[rows]))
    path = globals()[peer]
    path(loss, *samples[0], alphas[:2], known)
    signal.alarm(int(job["limit"]) + 2)
    with ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
        paths = partial(pool.map, lambda own: path(loss, *own, alphas, known), samples)
        return timed(lambda: list(paths()))[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(main(sys.argv[1], pickle.loads(Path(sys.argv[2]).read_bytes())))
