"""Lava (Chernozhukov, Hansen and Liao, 2017), as a lasso with the ridge part profiled out.

Whatever the sparse part leaves of y, ridge fits it with a hat matrix P. What remains to minimise is
the lasso's objective with the loss `e' (I - P) e / 2`. With few terms, that changes their
covariances; with many, it is a metric over the rows.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from riata import _core
from riata.data import Problem, Variables
from riata.data.engine import source_of_covariances
from riata.data.tasks import run_tasks
from riata.penalties import LASSO, Lava
from riata.results.path import Path
from riata.solvers.descent import descend
from riata.solvers.request import Fold, Paths, Request
from riata.solvers.spectra import GramRidge, KernelRidge
from riata.support.limits import require_memory
from riata.support.threads import blas_threads
from riata.support.types import Floats


def solve_lava(problem: Problem, request: Request) -> Paths:
    """The path on all rows, and each fold's held-out losses."""
    assert isinstance(request.penalty, Lava)
    known = request.penalty.decompositions
    if not (known and known[0].problem is problem):
        known[:] = [_Samples(problem, request)]
    samples: _Samples = known[0]
    work = min(problem.n_terms, problem.n_rows) ** 2 * problem.n_terms
    with blas_threads(problem.threads, work):
        whole = samples.of(None)
        sparse, predictors, losses = whole.solve(request)
        dof = None if request.criterion is None else whole.dof(sparse, request.penalty.parameter)
    path = Path.exact(sparse.alphas, predictors, problem.n_terms, losses)
    path = replace(path, kkt=sparse.kkt, iterations=sparse.iterations, dof=dof)

    def score(fold: int) -> Fold:
        sparse, predictors, _ = samples.of(fold).solve(replace(request, alphas=path.alphas))
        return Fold(*problem.score(fold, predictors), sparse.kkt)

    return Paths.of(path, run_tasks(problem, score, problem.n_folds, work, request.progress))


class _Samples:
    """The decompositions of a problem's samples, which serve every strength of the ridge part."""

    def __init__(self, problem: Problem, request: Request) -> None:
        size = min(problem.n_terms, problem.n_rows)
        kind = _GramLava if size == problem.n_terms else _KernelLava
        require_memory(
            40 * (problem.n_folds + 2) * size**2, f"Lava on {size:,} by {size:,} matrices"
        )
        self.problem = problem
        self.of = cache(lambda fold: kind(problem, request, fold))


def _lasso_part(request: Request, n_terms: int, fold: int | None) -> Request:
    factors = request.factors_of(n_terms, fold)
    request = replace(request, ridge_factors=None)
    return replace(request, penalty=LASSO, factors=factors, fold_factors=(), progress=None)


def _ridge_part(request: Request, n_terms: int, fold: int | None) -> Request:
    """Unpenalised terms belong to the sparse part."""
    factors = request.factors_of(n_terms, fold)
    if request.ridge_factors is not None:
        factors = factors * request.ridge_factors
    return replace(request, factors=np.where(factors > 0, factors, np.inf), fold_factors=())


def _degrees_of_freedom(sparse: Path, hats: Floats, once: Floats, twice: Floats) -> Floats:
    """The trace of the hat matrix, given `Z' (I - P) Z` and `Z' (I - P)^2 Z` of the used terms."""
    used, dof = sparse.used(), np.full(len(sparse.alphas), hats.sum())
    scales = np.sqrt(np.diag(once))
    once, twice = (matrix / scales / scales[:, None] for matrix in (once, twice))
    once += 1e-12 * np.eye(len(used))
    for index in range(len(dof)):
        block = np.ix_(*[np.searchsorted(used, sparse.row(index)[0])] * 2)
        dof[index] += np.trace(np.linalg.solve(once[block], twice[block]))
    return dof


class _GramLava:
    def __init__(self, problem: Problem, request: Request, fold: int | None) -> None:
        self.n_rows = problem.n_rows
        self.n_terms = problem.n_terms
        self.fold = fold
        self.covariances = problem.covariances(fold=fold)
        self.ridge = GramRidge(self.covariances, _ridge_part(request, self.n_terms, fold))
        # The covariances of ridge's principal components with the terms and y.
        self.loadings = self.ridge.directions.T @ self.covariances.matrix[self.ridge.penalised]

    def solve(self, request: Request) -> tuple[Path, Variables, Floats]:
        """The path of the sparse part, and the whole predictors with their losses."""
        slopes = self.loadings / (self.ridge.values + request.penalty.parameter)[:, None]
        units = np.append(request.units(self.ridge.deviations), 1)
        units[units == 0] = 1
        scaled = (self.covariances.matrix - self.loadings.T @ slopes) / units / units[:, None]
        scaled = (scaled + scaled.T) / 2
        np.fill_diagonal(scaled, np.maximum(np.diag(scaled), 0))
        lasso = replace(_lasso_part(request, self.n_terms, self.fold), standardize=False)
        answer = _core.fit_paths([source_of_covariances(scaled, self.n_rows)], 1, lasso)
        sparse = Paths.from_native(answer, self.n_terms).path
        coefs = sparse.coefs.toarray().T / units[:-1, None]
        dense = self.ridge.directions @ (slopes[:, -1:] - slopes[:, :-1] @ coefs)
        coefs[self.ridge.penalised] += dense
        predictors = self.covariances.with_intercepts(Variables.of(np.arange(self.n_terms), coefs))
        return sparse, predictors, self.covariances.losses(predictors)

    def dof(self, sparse: Path, ridge: float) -> Floats:
        used, shifted = sparse.used(), self.ridge.values + ridge
        slopes = self.loadings[:, used] / shifted[:, None]
        once = self.covariances.block(used, used) - self.loadings[:, used].T @ slopes
        twice = once - ridge * slopes.T @ slopes
        return _degrees_of_freedom(sparse, self.ridge.values / shifted, once, twice)


class _KernelLava:
    def __init__(self, whole: Problem, request: Request, fold: int | None) -> None:
        self.problem, self.fold = whole.training(fold), fold
        self.ridge = KernelRidge(self.problem, _ridge_part(request, whole.n_terms, fold))

    def solve(self, request: Request) -> tuple[Path, Variables, Floats]:
        problem, ridge, rows = self.problem, self.ridge, self.ridge.rows
        strength, weights = request.penalty.parameter, rows.all.weights
        root = np.zeros((len(weights), len(ridge.values)))
        root[rows.numbers] = (
            rows.roots * ridge.vectors * np.sqrt(ridge.values / (ridge.values + strength))
        )
        profiled = problem.with_metric(np.diag(weights / weights.sum()) - root @ root.T)
        sparse = descend(profiled, _lasso_part(request, problem.n_terms, self.fold)).path
        left = ridge.y - rows.values(sparse.predictors() * 1.0)
        duals = ridge.duals(left, strength)
        dense = Variables.of(ridge.penalised, ridge.scaled.products(duals) / ridge.units[:, None])
        errors = left - ridge.kernel @ duals
        return sparse, ridge.with_intercepts(sparse.predictors() + dense), (errors**2).sum(axis=0)

    def dof(self, sparse: Path, ridge: float) -> Floats:
        vectors = self.ridge.vectors
        hats = self.ridge.values / (self.ridge.values + ridge)
        columns = self.ridge.rows.values(Variables.of(sparse.used()))
        left = columns - (vectors * hats) @ (vectors.T @ columns)
        return _degrees_of_freedom(sparse, hats, columns.T @ left, left.T @ left)
