"""The ridge path and its cross-validation, with a shortcut for leaving one row out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riata.data import Problem
from riata.data.rows import ListedFolds
from riata.data.tasks import run_tasks
from riata.penalties import Ridge
from riata.results.path import Path
from riata.solvers.kernel import WeightedRows
from riata.solvers.request import Fold, Paths, Request
from riata.solvers.spectra import (
    GRADED,
    GramRidge,
    KernelRidge,
    Spectrum,
    penalised_variances,
)
from riata.support.threads import blas_threads
from riata.support.types import Bools, Floats

_N_ALPHAS = 100
# With more rows and more terms than these, iterating is quicker on sparse terms, and on any.
_LARGEST_SPARSE, _LARGEST_DECOMPOSITION = 1000, 12_000
_FEW_DENSE = 8


def can_decompose(problem: Problem, request: Request) -> bool:
    # A path eliminates a large factor, but the shortcut for leaving one out needs eigenvectors.
    if problem.large_factor is not None and not problem.leaves_one_out:
        return False
    size, rows = min(problem.n_rows, problem.n_terms), problem.rows.whole
    if size > _LARGEST_DECOMPOSITION:
        return False
    needs_spectrum = problem.leaves_one_out or request.criterion is not None
    if size > _LARGEST_SPARSE and rows is not None and not (needs_spectrum or problem.absorbed):
        n_dense, sparse_work = rows.design.dense_terms_and_sparse_work()
        if n_dense <= _FEW_DENSE and 8 * sparse_work < size**2:
            return False
    if problem.n_terms <= problem.n_rows:
        return True
    if not problem.has_all_rows:
        return False
    # In a kernel, a few very large terms would round the others away.
    sizes = penalised_variances(problem, request)
    return not len(sizes) or bool(sizes.max() <= GRADED * np.median(sizes) * len(sizes))


def _grid(values: Floats) -> Floats:
    """From an alpha that shrinks every direction a thousandfold to one that shrinks none."""
    if not len(values):
        return np.zeros(1)
    return np.geomspace(1e3 * values.max(), 1e-4 * values.min(), _N_ALPHAS)


def solve_ridge(problem: Problem, request: Request) -> Paths:
    """The path on all rows, and each fold's held-out losses."""
    # The shortcut keeps the scales of all rows, which only `Ridge` says that it does.
    may_keep_scales = isinstance(request.penalty, Ridge) and not request.fold_factors
    has_shortcut = may_keep_scales and problem.leaves_one_out and not problem.absorbed
    work = _work(problem) + has_shortcut * problem.n_rows * problem.n_terms**2
    with blas_threads(problem.threads, work):
        fit = _spectrum(problem, request, None)
        path = fit.path(_grid(fit.values) if request.alphas is None else request.alphas)
        if has_shortcut:
            return _leave_one_out(problem, request, fit, path)
    return Paths.of(path, _solve_folds(problem, request, path.alphas))


def _work(problem: Problem) -> int:
    return min(problem.n_terms, problem.n_rows) ** 2 * problem.n_terms


def _spectrum(problem: Problem, request: Request, fold: int | None) -> Spectrum:
    if problem.n_terms <= problem.n_rows:
        return GramRidge(problem.covariances(fold=fold), request, fold)
    return KernelRidge(problem.training(fold), request, fold)


def _solve_folds(problem: Problem, request: Request, alphas: Floats) -> list[Fold]:
    def solve(fold: int) -> Fold:
        predictors, _, kkt = _spectrum(problem, request, fold).solve(alphas)
        return Fold(*problem.score(fold, predictors), kkt)

    return run_tasks(problem, solve, problem.n_folds, _work(problem), request.progress)


def _leave_one_out(problem: Problem, request: Request, fit: Spectrum, path: Path) -> Paths:
    """A row's error when it is left out is its residual over one less its leverage.

    That holds for a fixed penalty, so the terms keep the scales that they have on all rows. The
    other rows' weights sum to `1 - share`, which is the same as multiplying alpha by that.
    """
    rows = WeightedRows(problem, fit.span.basis)
    vectors = fit.left_vectors(rows)
    y = rows.residuals(rows.values(problem.y))[:, 0]
    projections, shares = y @ vectors, rows.roots[:, 0] ** 2
    # What is left of each row's leverage, and of y, when nothing is penalised.
    room = 1 - (rows.unpenalised**2).sum(axis=1)
    slack = room - np.einsum("ij,ij->i", vectors, vectors)
    residuals = np.where(slack > 1e-9, y - vectors @ projections, 0)
    slack[slack <= 1e-9] = 0
    left_out = np.empty((len(y), len(path.alphas)))
    order = np.argsort(shares, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(shares[order])) + 1):
        share = shares[alike[0]]
        own = vectors if len(alike) == len(y) else vectors[alike]
        alphas = path.alphas * (1 - share)
        shrinkage = alphas / (fit.values[:, None] + alphas)
        errors = own @ (projections[:, None] * shrinkage) + residuals[alike, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            errors /= own**2 @ shrinkage + slack[alike, None]
        left_out[alike] = errors / np.sqrt(share)

    is_apart = (room <= 1e-9) | ~np.isfinite(left_out).all(axis=1)
    if problem.has_limits:
        is_apart |= _hold(rows, left_out)
    splits, weights = rows.all.splits, rows.all.weights
    held = np.concatenate([split.test for split in splits])
    places = rows.numbers.searchsorted(held := held[weights[held] > 0])
    losses = left_out[places] ** 2
    # The formula fails for a row that is fitted exactly, or at which a term would be held.
    if len(apart := np.flatnonzero(is_apart[places])):
        folds = ListedFolds([splits[fold] for fold in apart.tolist()], is_partition=False)
        losses[apart] = _refit(problem.with_folds(folds), request, fit, path.alphas)
    return Paths(path, losses, np.broadcast_to(path.kkt, losses.shape), weights[held])


def _hold(rows: WeightedRows, errors: Floats) -> Bools:
    """Apply to each row's errors the limits on y that the other rows would set.

    Returns the rows for which that is not all that `extrapolate` does.
    """
    problem, share = rows.problem, rows.problem.extrapolate or 0.0
    y, growths = rows.all.y[rows.numbers], problem.terms.growths()
    low, high = _limits_without(y, share)
    if not problem.intercept:
        low, high = low.clip(max=0), high.clip(min=0)
    is_held = ((y - errors < low) | (y - errors > high)).any(axis=1, keepdims=True)
    errors.clip(y - high, y - low, out=errors)
    is_apart, terms = np.zeros(len(y), dtype=bool), np.flatnonzero(growths)
    for block in np.array_split(terms, 1 + len(terms) * len(y) // 2**20):
        columns = rows.all.design.columns(block)[rows.numbers]
        is_curved = growths[block] > 1
        low, high = _limits_without(columns, np.where(is_curved, share, 0.0))
        is_apart |= (((columns < low) | (columns > high)) & (is_curved | is_held)).any(axis=1)
    return is_apart


def _limits_without(values: Floats, share: Floats | float) -> tuple[Floats, Floats]:
    """For each entry, the range of the others in its column, widened by `share`."""
    least, second, next_to_last, greatest = np.partition(values, [0, 1, -2, -1], axis=0)[
        [0, 1, -2, -1]
    ]
    low = np.where(values == least, second, least)
    high = np.where(values == greatest, next_to_last, greatest)
    return low - share * (high - low), high + share * (high - low)


def _refit(problem: Problem, request: Request, fit: Spectrum, alphas: Floats) -> Floats:
    """The held-out losses of separate fits that keep the scales of all rows."""
    squares = np.where(fit.deviations > 0, request.units(fit.deviations), 1) ** 2
    frozen = replace(request, standardize=False, factors=request.factors_of(len(squares)) * squares)
    return np.array([fold.losses for fold in _solve_folds(problem, frozen, alphas)])
