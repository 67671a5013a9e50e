"""`Lasso(loss=...).fit(X, y)` beside `cv.glmnet(x, y)`, each on its own grid and its own ten folds.

    python benches/defaults.py [LOSS ...] [--shapes small wide tall sparse]

Both have two threads. The error is the mean deviance on 5,000 new rows, at the alpha that each
found best: for glmnet that is `lambda.min`, and not the larger one that its `predict` takes by
default. It is given Efron's ties, and the dispersion that riata estimated on its own clock;
if that is 0, it fits a Poisson model.
"""

import argparse
import subprocess

import numpy as np
import scipy.sparse as sp
from harness import print_header, print_row, timed
from losses import LOSSES, model_for, simulate
from r_peers import run_in_r
from scipy.special import log_softmax, xlogy
from sklearn.metrics import mean_tweedie_deviance

SHAPES = {"small": (300, 20), "wide": (300, 1500), "tall": (5000, 60), "sparse": (1000, 2000)}
NEW_ROWS = 5000
IN_GLMNET = [loss for loss in LOSSES if loss not in ("huber", "quantile")]


def deviance(loss: str, y: np.ndarray, eta: np.ndarray, parameter: float) -> float:
    """From linear predictors, as rows by outputs."""
    if loss in ("squared", "responses"):
        return np.sum((y.reshape(eta.shape) - eta) ** 2) / len(y)
    if loss in ("logistic", "multinomial", "grouped-classes"):
        eta = np.column_stack([np.zeros(len(y)), eta]) if loss == "logistic" else eta
        return -2 * log_softmax(eta, axis=1)[np.arange(len(y)), y.astype(int)].mean()
    if loss == "cox":
        order = np.argsort(-y[:, 0])
        return 2 * np.mean(y[order, 1] * (np.logaddexp.accumulate(eta[order, 0]) - eta[order, 0]))
    mean = np.exp(eta[:, 0])
    if loss == "negative-binomial":
        size = 1 / parameter
        return 2 * np.mean(xlogy(y, y / mean) - xlogy(y + size, (y + size) / (mean + size)))
    return mean_tweedie_deviance(y, mean, power={"poisson": 1, "tweedie": 1.5, "gamma": 2}[loss])


def compare(loss: str, shape: str, limit: float) -> list[str]:
    n, p = SHAPES[shape]
    X, y = simulate(loss, n + NEW_ROWS, p, shape == "sparse")
    (X, new_X), (y, new_y) = (X[:n], X[n:]), (y[:n], y[n:])
    seconds, model = timed(lambda: model_for(loss).fit(X, y), 0.3)
    parameter = [0, *model.loss_.parameters][-1]
    family = "poisson" if (loss, parameter) == ("negative-binomial", 0) else loss
    eta = (new_X @ model.coef_.T + model.intercept_).reshape(NEW_ROWS, -1)
    error = deviance(family, new_y, eta, parameter)
    cells = [loss, f"{n:,} x {X.shape[1]:,}" + " sparse" * sp.issparse(X), f"{seconds:.3g}"]
    try:
        peer = run_in_r(family, X, y, new_X=new_X, parameter=parameter, limit=limit)
    except subprocess.CalledProcessError as failure:
        # That is the status with which `timeout` ends.
        is_late = failure.returncode == 124
        return [*cells, "out of time" if is_late else "failed", "", f"{error:.4f}", "", ""]
    theirs = deviance(family, new_y, peer["predictors"].reshape(-1, NEW_ROWS).T, parameter)
    cells += [f"{peer['seconds'][0]:.3g}", f"{peer['seconds'][0] / seconds:.1f}x"]
    return [*cells, f"{error:.4f}", f"{theirs:.4f}", f"{error / theirs - 1:+.2%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("losses", nargs="*", metavar="LOSS", default=IN_GLMNET)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["small", "wide", "tall"])
    parser.add_argument("--limit", type=float, default=20, help="the most seconds for each R job")
    options = parser.parse_args()
    times = "riata, s", "glmnet, s", "Ratio"
    print_header("<Loss", "<Rows x terms", *times, "riata's error", "glmnet's", "Difference")
    # Imports stay off the clock.
    model_for("squared").fit(*simulate("squared", *SHAPES["small"], False))
    for loss in options.losses:
        for shape in options.shapes:
            print_row(*compare(loss, shape, options.limit))
