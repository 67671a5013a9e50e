"""Lava (Chernozhukov, Hansen and Liao, 2017), as a lasso with the ridge part profiled out.

Whatever the sparse part leaves of y, ridge fits it with a hat matrix P. What remains to minimise is
the lasso's objective with the loss `e' (I - P) e / 2`. With few terms, that changes their
covariances; with many, it is a metric over the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from riata import _core
from riata._limits import require_memory
from riata._runtime import blas_threads
from riata._types import Floats
from riata.direct.moments import MomentSamples
from riata.direct.samples import Fold, each_fold, gather, held_weight, penalty_units, score_errors
from riata.direct.spectra import GramRidge, KernelRidge
from riata.engine import LASSO, Paths, Request, Split
from riata.problem import Problem
from riata.results.path import Path, spread_out


def _lasso_part(request: Request, n_terms: int, fold: int | None) -> Request:
    factors = request.factors_of(n_terms, fold)
    return replace(request, penalty=LASSO, factors=factors, fold_factors=(), progress=None)


def _ridge_part(request: Request, n_terms: int, fold: int | None) -> Request:
    """Unpenalised terms belong to the sparse part."""
    factors = request.factors_of(n_terms, fold)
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
    def __init__(self, samples: MomentSamples, request: Request, fold: int | None) -> None:
        self.samples, self.fold, self.n_terms = samples, fold, samples.problem.n_terms
        self.covariances = samples.covariances(fold)
        self.ridge = GramRidge(self.covariances, _ridge_part(request, self.n_terms, fold))
        # The covariances of ridge's principal components with the terms and y.
        self.loadings = self.ridge.directions.T @ self.covariances.matrix[self.ridge.penalised]

    def _solve(self, request: Request) -> tuple[Path, Floats, Floats, Floats]:
        """The sparse path, the whole coefficients and intercepts, and the profiled covariances."""
        slopes = self.loadings / (self.ridge.values + request.penalty[1])[:, None]
        profiled = self.covariances.matrix - self.loadings.T @ slopes
        units = np.append(penalty_units(self.covariances.deviations, request), 1)
        units[units == 0] = 1
        scaled = profiled / units / units[:, None]
        scaled = (scaled + scaled.T) / 2
        np.fill_diagonal(scaled, np.maximum(np.diag(scaled), 0))
        lasso = replace(_lasso_part(request, self.n_terms, self.fold), standardize=False)
        cell, n_rows = (1.0, np.zeros(len(units)), scaled), self.samples.problem.n_rows
        answer = _core.fit_moments([cell], True, n_rows, lasso, 1)
        sparse = Paths.from_native(answer, self.n_terms).path
        coefs = sparse.coefs.toarray().T / units[:-1, None]
        dense = self.ridge.directions @ (slopes[:, -1:] - slopes[:, :-1] @ coefs)
        coefs[self.ridge.penalised] += dense
        return sparse, coefs, self.covariances.intercepts(np.arange(self.n_terms), coefs), profiled

    def score(self, request: Request) -> Fold:
        assert self.fold is not None
        sparse, coefs, intercepts, _ = self._solve(request)
        losses = self.samples.score(self.fold, np.arange(self.n_terms), coefs, intercepts)
        return Fold(losses, sparse.kkt, self.samples.weight(self.fold))

    def path(self, request: Request, counts_dof: bool) -> Path:
        sparse, coefs, intercepts, profiled = self._solve(request)
        losses, dof = self.covariances.losses(np.arange(self.n_terms), coefs), None
        if counts_dof:
            used, shifted = sparse.used(), self.ridge.values + request.penalty[1]
            once, slopes = profiled[np.ix_(used, used)], self.loadings[:, used] / shifted[:, None]
            twice = once - request.penalty[1] * slopes.T @ slopes
            dof = _degrees_of_freedom(sparse, self.ridge.values / shifted, once, twice)
        whole = spread_out(coefs, np.arange(self.n_terms), self.n_terms)
        return replace(sparse, coefs=whole, intercepts=intercepts, losses=losses, dof=dof)


class _KernelLava:
    def __init__(
        self, whole: Problem, splits: Sequence[Split], request: Request, fold: int | None
    ) -> None:
        self.whole, self.fold, self.split = whole, fold, None if fold is None else splits[fold]
        self.problem = whole.training(self.split)
        self.ridge = KernelRidge(self.problem, _ridge_part(request, whole.n_terms, fold))

    def _solve(self, request: Request) -> tuple[Path, Floats, Floats]:
        """The sparse path and, as columns for each alpha, ridge's duals and the errors."""
        problem, ridge = self.problem, self.ridge
        shifted = ridge.values + request.penalty[1]
        components = np.zeros((len(problem.y), len(shifted)))
        components[ridge.rows] = ridge.roots * ridge.vectors
        root = components * np.sqrt(ridge.values / shifted)
        rows = replace(problem.rows(), metric=np.diag(problem.shares) - root @ root.T)
        answer = _core.fit_rows(rows, (), _lasso_part(request, problem.n_terms, self.fold))
        sparse = Paths.from_native(answer, problem.n_terms).path
        used = sparse.used()
        coefs = sparse.coefs[:, used].toarray().T
        fitted = problem.design.predict(used, coefs, problem.limits(used))
        left = ridge.response - problem.centre(fitted)
        duals = ridge.vectors @ (components.T @ left / shifted[:, None])
        return sparse, duals, left - ridge.kernel @ duals

    def score(self, request: Request) -> Fold:
        assert self.split is not None
        sparse, _, errors = self._solve(request)
        losses = score_errors(self.whole, self.split, errors[self.split.test])
        return Fold(losses, sparse.kkt, held_weight(self.whole, self.split))

    def path(self, request: Request, counts_dof: bool) -> Path:
        problem, ridge = self.problem, self.ridge
        sparse, duals, errors = self._solve(request)
        vectors = np.zeros_like(errors)
        vectors[ridge.rows] = ridge.roots * duals
        dense = ridge.scaled.products(vectors) / ridge.scaled.units[:, None]
        coefs = sparse.coefs.toarray()
        coefs[:, ridge.penalised] += dense.T
        intercepts = problem.intercept * (problem.shares @ problem.y) - coefs @ problem.scales[0]
        losses, dof = problem.shares[ridge.rows] @ errors[ridge.rows] ** 2, None
        if counts_dof:
            hats = ridge.values / (ridge.values + request.penalty[1])
            columns = problem.centre(problem.design.columns(sparse.used()))
            columns = ridge.roots * columns[ridge.rows]
            left = columns - (ridge.vectors * hats) @ (ridge.vectors.T @ columns)
            dof = _degrees_of_freedom(sparse, hats, columns.T @ left, left.T @ left)
        whole = spread_out(coefs.T, np.arange(problem.n_terms), problem.n_terms)
        return replace(sparse, coefs=whole, intercepts=intercepts, losses=losses, dof=dof)


class LavaSamples:
    """The decompositions of a problem's samples, which serve every strength of the ridge part."""

    def __init__(self, problem: Problem, request: Request, splits: Sequence[Split]) -> None:
        self.problem, self.n_folds = problem, len(splits)
        is_tall = problem.n_terms <= problem.n_rows
        size = problem.n_terms if is_tall else len(problem.y)
        require_memory(40 * (len(splits) + 2) * size**2, f"Lava on {size:,} by {size:,} matrices")
        moments = MomentSamples(problem, splits) if is_tall else None
        self.work = min(problem.n_terms, problem.n_rows) ** 2 * problem.n_terms

        @cache
        def sample(fold: int | None) -> _GramLava | _KernelLava:
            if moments is None:
                return _KernelLava(problem, splits, request, fold)
            return _GramLava(moments, request, fold)

        self.sample = sample

    def solve(self, request: Request) -> Paths:
        """The path on all rows, and each split's held-out losses."""
        problem = self.problem
        with blas_threads(problem.threads, self.work):
            path = self.sample(None).path(request, counts_dof=request.max_terms is not None)
        given = replace(request, alphas=path.alphas)
        folds = each_fold(
            lambda fold: self.sample(fold).score(given), self.n_folds, request, problem, self.work
        )
        return gather(path, folds)
