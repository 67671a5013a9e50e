"""One job, several solvers: K-fold CV over a given grid, plus the path on all rows.

A clock covers all that a user waits for once the raw data is in memory, so it includes
building and standardising the design where a solver needs that done. Every solver may use
two threads. Two things favour the peers: they keep their loose default tolerances, and
scikit-learn and celer refit at the chosen alpha only.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import riata
import scipy.sparse as sp
from workloads import Matrix, Workload

THREADS = 2


@dataclass(frozen=True)
class Fit:
    seconds: float
    cv_loss: np.ndarray  # per alpha: mean squared error, or mean deviance
    coefs: np.ndarray | None = None  # (alphas, columns), on the scale of the raw columns
    intercepts: np.ndarray | None = None


def moments(Z: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Column means and standard deviations; a constant column's is infinite, which mutes it."""
    mean = np.asarray(Z.mean(axis=0)).ravel()
    squares = Z.power(2).sum(axis=0) if sp.issparse(Z) else np.einsum("ij,ij->j", Z, Z)
    variance = np.asarray(squares).ravel() / Z.shape[0] - mean**2
    return mean, np.sqrt(np.where(variance > 1e-13 * mean**2, variance, np.inf))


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


def fit_riata(job: Workload, alphas: np.ndarray) -> Fit:
    model = riata_estimator(job, job.folds, alphas)
    X = job.container(job.X)
    start = time.perf_counter()
    model.fit(X, job.y)
    loss, coefs, intercepts = model.cv_.mean, model.path_.coefs, model.path_.intercepts
    return Fit(time.perf_counter() - start, loss, coefs.toarray(), intercepts)


def fit_glmnet(job: Workload, alphas: np.ndarray) -> Fit:
    start = time.perf_counter()
    Z = job.design()
    building = time.perf_counter() - start
    arrays = {"y": job.y, "alphas": alphas, "folds": job.folds + 1}
    if sp.issparse(Z):
        arrays |= {"data": Z.data, "indices": Z.indices, "indptr": Z.indptr}
    else:
        arrays["dense"] = Z.ravel(order="F")
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).tofile(Path(folder, name))
        script = Path(__file__).with_name("glmnet_cv.R")
        family = "binomial" if job.logistic else "gaussian"
        rscript = os.environ.get("RSCRIPT", "Rscript")
        subprocess.run([rscript, script, folder, family, str(THREADS)], check=True)
        seconds, loss, coefs, intercepts = (
            np.fromfile(Path(folder, name)) for name in ("seconds", "loss", "coefs", "intercepts")
        )
    return Fit(building + seconds[0], loss, coefs.reshape(len(intercepts), -1), intercepts)


def fit_adelie(job: Workload, alphas: np.ndarray) -> Fit:
    """Folds as zero weights, as in adelie's own CV, but two at a time, which is faster."""
    import adelie
    from joblib import Parallel, delayed

    start = time.perf_counter()
    Z, scale = scaled_design(job)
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
    return Fit(time.perf_counter() - start, loss / len(job.y), coefs.toarray() / scale, intercepts)


def fit_pycasso(job: Workload, alphas: np.ndarray) -> Fit:
    """Folds in threads, since it has no CV of its own. A path that stops early stays there."""
    import pycasso

    start = time.perf_counter()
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
    return Fit(time.perf_counter() - start, loss, *paths[-1][:2])


def fit_lasso_cv(module: str) -> Callable[[Workload, np.ndarray], Fit]:
    def fit(job: Workload, alphas: np.ndarray) -> Fit:
        from importlib import import_module

        from sklearn.model_selection import PredefinedSplit

        if job.logistic:
            raise NotImplementedError("least squares only")
        estimator = import_module(module).LassoCV
        start = time.perf_counter()
        Z, _ = scaled_design(job)
        model = estimator(alphas=alphas, cv=PredefinedSplit(job.folds), n_jobs=THREADS)
        model.fit(Z, job.y)
        return Fit(time.perf_counter() - start, model.mse_path_.mean(axis=1))

    return fit


SOLVERS = {
    "riata": fit_riata,
    "glmnet": fit_glmnet,
    "adelie": fit_adelie,
    "pycasso": fit_pycasso,
    "sklearn": fit_lasso_cv("sklearn.linear_model"),
    "celer": fit_lasso_cv("celer"),
}
