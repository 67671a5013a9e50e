"""One job, several solvers: K-fold CV over a given grid, plus the path on all rows.

A clock covers all that a user waits for once the raw data is in memory, so it includes
building and standardising the design where a solver needs that done. Every solver may use
two threads. Two things favour the peers: they keep their loose default tolerances, and
scikit-learn and celer refit at the chosen alpha only.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import riata
import scipy.sparse as sp
from harness import THREADS, timed
from r_peers import run_in_r
from sklearn.model_selection import PredefinedSplit
from workloads import Matrix, Workload, moments


@dataclass(frozen=True)
class Fit:
    cv_loss: np.ndarray  # per alpha: mean squared error, or mean deviance
    coefs: np.ndarray | None = None  # (alphas, columns), on the scale of the raw columns
    intercepts: np.ndarray | None = None


def total_loss(job: Workload, rows: np.ndarray, eta: np.ndarray) -> np.ndarray:
    y = job.y[rows, None]
    return (2 * (np.logaddexp(0, eta) - y * eta) if job.logistic else (y - eta) ** 2).sum(axis=0)


def scaled_design(job: Workload) -> tuple[Matrix, np.ndarray]:
    Z = job.design()
    _, scale = moments(Z)
    if sp.issparse(Z):
        return sp.csc_matrix(Z @ sp.diags(1 / scale)), scale
    return np.divide(Z, scale, out=Z if job.quadratic else None), scale


def riata_estimator(job: Workload, folds: np.ndarray, alphas: np.ndarray):
    """Set to solve exactly the peers' problem: raw products, and no limit on extrapolation."""
    return (riata.LogisticLasso if job.logistic else riata.Lasso)(
        alpha=riata.CV(folds=folds, alphas=alphas),
        basis=riata.basis.polynomial(2, center=False) if job.quadratic else job.basis,
        extrapolate=None,
        n_jobs=THREADS,
    )


def time_riata(job: Workload, alphas: np.ndarray) -> tuple[float, Fit]:
    model = riata_estimator(job, job.folds, alphas)
    seconds = timed(partial(model.fit, job.container(job.X), job.y))[0]
    return seconds, Fit(model.cv_.mean, model.path_.coefs.toarray(), model.path_.intercepts)


def time_glmnet(job: Workload, alphas: np.ndarray) -> tuple[float, Fit]:
    building, Z = timed(job.design, 0)
    loss = "logistic" if job.logistic else "squared"
    found = run_in_r(loss, Z, job.y, alphas=alphas, folds=job.folds)
    coefs = found["coefs"].reshape(len(found["intercepts"]), -1)
    return building + found["seconds"][0], Fit(found["losses"], coefs, found["intercepts"])


def fit_adelie(job: Workload, alphas: np.ndarray) -> Fit:
    """Folds as zero weights, as in adelie's own CV, but two at a time, which is faster."""
    import adelie
    from joblib import Parallel, delayed

    Z, scale = scaled_design(job)
    Z = Z if sp.issparse(Z) else np.asfortranarray(Z)
    family = adelie.glm.binomial if job.logistic else adelie.glm.gaussian

    def path(rows: np.ndarray) -> tuple[sp.csr_matrix, np.ndarray]:
        matrix = adelie.matrix.sparse(Z) if sp.issparse(Z) else Z
        glm = family(job.y, weights=rows / rows.sum())
        state = adelie.grpnet(matrix, glm, lmda_path=alphas, early_exit=False, progress_bar=False)
        return state.betas, state.intercepts

    masks = [job.folds != k for k in range(job.n_folds + 1)]  # the last keeps every row
    *paths, (coefs, intercepts) = Parallel(THREADS, mmap_mode="c")(map(delayed(path), masks))
    loss = np.zeros(len(alphas))
    for rows, (betas, offsets) in zip(masks, paths, strict=False):
        used = np.unique(betas.indices)
        eta = Z[:, used][~rows] @ betas[:, used].toarray().T + offsets
        loss += total_loss(job, ~rows, eta)
    return Fit(loss / len(job.y), coefs.toarray() / scale, intercepts)


def fit_pycasso(job: Workload, alphas: np.ndarray) -> Fit:
    """Folds in threads, since it has no CV of its own. A path that stops early stays there."""
    import pycasso

    Z, family = job.design(), "binomial" if job.logistic else "gaussian"

    def path(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        solver = pycasso.Solver(Z[rows], job.y[rows], lambdas=alphas, family=family)
        solver.train()
        reached = np.minimum(np.arange(len(alphas)), len(solver.coef()["beta"]) - 1)
        coefs, intercepts = (solver.coef()[name][reached] for name in ("beta", "intercept"))
        return coefs, intercepts, total_loss(job, ~rows, Z[~rows] @ coefs.T + intercepts)

    with ThreadPoolExecutor(THREADS) as pool:
        paths = list(pool.map(path, [job.folds != k for k in range(job.n_folds + 1)]))
    loss = sum(own[2] for own in paths) / len(job.y)
    return Fit(loss, *paths[-1][:2])


def fit_lasso_cv(module: str, job: Workload, alphas: np.ndarray) -> Fit:
    estimator = import_module(module).LassoCV
    model = estimator(alphas=alphas, cv=PredefinedSplit(job.folds), n_jobs=THREADS)
    return Fit(model.fit(scaled_design(job)[0], job.y).mse_path_.mean(axis=1))


def on_clock(fit: Callable[[Workload, np.ndarray], Fit]) -> Callable:
    return lambda job, alphas: timed(partial(fit, job, alphas))


PEERS = {
    "glmnet": time_glmnet,
    "adelie": on_clock(fit_adelie),
    "pycasso": on_clock(fit_pycasso),
    "sklearn": on_clock(partial(fit_lasso_cv, "sklearn.linear_model")),
    "celer": on_clock(partial(fit_lasso_cv, "celer")),
}
