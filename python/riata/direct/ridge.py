"""The ridge path and its cross-validation, with a shortcut for leaving one row out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riata._runtime import blas_threads
from riata._types import Bools, Floats, Ints
from riata.direct.moments import MomentSamples
from riata.direct.samples import Fold, each_fold, gather, penalty_units
from riata.direct.spectra import GRADED, GramRidge, KernelRidge, penalised_variances
from riata.engine import Paths, Request, Split
from riata.least_squares import Span
from riata.problem import Problem
from riata.results.path import Path

_N_ALPHAS = 100
# With more rows and more terms than this, iterating is quicker than decomposing.
_LARGEST_DECOMPOSITION = 4000


def can_decompose(problem: Problem, request: Request) -> bool:
    if request.bounds is not None or min(problem.n_rows, problem.n_terms) > _LARGEST_DECOMPOSITION:
        return False
    if problem.n_terms <= problem.n_rows:
        return True
    # In a kernel, a few very large terms would round the others away.
    sizes = penalised_variances(problem, request)
    return not len(sizes) or bool(sizes.max() <= GRADED * np.median(sizes) * len(sizes))


def _grid(values: Floats) -> Floats:
    """From an alpha that shrinks every direction a thousandfold to one that shrinks none."""
    if not len(values):
        return np.zeros(1)
    return np.geomspace(1e3 * values.max(), 1e-4 * values.min(), _N_ALPHAS)


def solve_ridge(problem: Problem, request: Request, splits: Sequence[Split]) -> Paths:
    """The path on all rows, and each split's held-out losses."""
    is_tall = problem.n_terms <= problem.n_rows
    work = min(problem.n_terms, problem.n_rows) ** 2 * problem.n_terms
    # The shortcut keeps the scales of all rows, which only `Ridge` says that it does.
    may_keep_scales = request.penalty[0] == "ridge" and not request.fold_factors
    has_shortcut = may_keep_scales and _leaves_one_out(problem, splits)
    samples = MomentSamples(problem, () if has_shortcut else splits) if is_tall else None
    with blas_threads(problem.threads, work + has_shortcut * problem.n_rows * problem.n_terms**2):
        fit = (
            GramRidge(samples.covariances(), request) if samples else KernelRidge(problem, request)
        )
        alphas = _grid(fit.values) if request.alphas is None else request.alphas
        path = fit.path(alphas)
        if has_shortcut:
            return _leave_one_out(problem, request, splits, fit, path)
    return gather(path, _solve_folds(problem, request, splits, alphas, samples))


def _solve_folds(
    problem: Problem,
    request: Request,
    splits: Sequence[Split],
    alphas: Floats,
    samples: MomentSamples | None,
) -> list[Fold]:
    def solve(fold: int) -> Fold:
        if samples is None:
            split = splits[fold]
            return KernelRidge(problem.training(split), request, fold).score(split, problem, alphas)
        fit = GramRidge(samples.covariances(fold), request, fold)
        coefs, intercepts, kkt = fit.solve(alphas)
        return Fold(samples.score(fold, fit.terms, coefs, intercepts), kkt, samples.weight(fold))

    work = min(problem.n_terms, problem.n_rows) ** 2 * problem.n_terms
    return each_fold(solve, len(splits), request, problem, work)


def _leaves_one_out(problem: Problem, splits: Sequence[Split]) -> bool:
    """Whether the splits hold out each row with weight in turn, and train on all the others."""
    if len(splits) != problem.n_rows or problem.absorb is not None:
        return False
    if any(split.train is not None for split in splits):
        return False
    rows = _held_rows(problem, splits)
    return np.array_equal(np.sort(rows), np.flatnonzero(problem.weights))


def _held_rows(problem: Problem, splits: Sequence[Split]) -> Ints:
    rows = np.concatenate([split.test for split in splits]).astype(np.int64)
    return rows[problem.weights[rows] > 0]


def _leave_one_out(
    problem: Problem,
    request: Request,
    splits: Sequence[Split],
    fit: GramRidge | KernelRidge,
    path: Path,
) -> Paths:
    """A row's error when it is left out is its residual over one less its leverage.

    That holds for a fixed penalty, so the terms keep the scales that they have on all rows. The
    other rows' weights sum to `1 - share`, which is the same as multiplying alpha by that.
    """
    rows = np.flatnonzero(problem.weights)
    span, shares = Span.of_terms(problem, fit.free), problem.shares[rows]
    vectors, y = fit.left_vectors(problem), np.sqrt(shares) * span.residuals(problem.y)[rows]
    projections = y @ vectors
    # What is left of each row's leverage, and of y, when nothing is penalised.
    room = 1 - problem.intercept * shares - (span.orthonormal[rows] ** 2).sum(axis=1)
    slack = room - np.einsum("ij,ij->i", vectors, vectors)
    residuals = np.where(slack > 1e-9, y - vectors @ projections, 0)
    slack[slack <= 1e-9] = 0
    losses = np.empty((len(rows), len(path.alphas)))
    order = np.argsort(shares, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(shares[order])) + 1):
        share, own = shares[alike[0]], vectors if len(alike) == len(rows) else vectors[alike]
        alphas = path.alphas * (1 - share)
        shrinkage = alphas / (fit.values[:, None] + alphas)
        errors = own @ (projections[:, None] * shrinkage) + residuals[alike, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            errors /= own**2 @ shrinkage + slack[alike, None]
        losses[alike] = errors**2 / share

    # The formula fails for a row that is fitted exactly, or that `extrapolate` would hold.
    is_apart = (room <= 1e-9) | ~np.isfinite(losses).all(axis=1) | _is_outlying(problem, rows)
    places = np.searchsorted(rows, _held_rows(problem, splits))
    if is_apart.any():
        apart = np.flatnonzero(is_apart[places]).tolist()
        losses[places[apart]] = _refit(problem, request, [splits[k] for k in apart], path.alphas)
    kkt = np.broadcast_to(path.kkt, losses.shape)
    return Paths(path, losses[places], kkt, problem.weights[rows[places]])


def _is_outlying(problem: Problem, rows: Ints) -> Bools:
    """Which rows take a nonlinear term beyond the limits that the other rows would set."""
    is_outlying = np.zeros(len(rows), dtype=bool)
    if (held := problem.rows().held) is None:
        return is_outlying
    terms = np.flatnonzero(held[0])
    for block in np.array_split(terms, 1 + len(terms) * len(rows) // 2**20):
        columns = problem.design.columns(block)[rows]
        low, high = np.partition(columns, [1, -2], axis=0)[[1, -2]]
        least, greatest = columns.min(axis=0), columns.max(axis=0)
        is_outlying |= (columns > high + held[1] * (high - least)).any(axis=1)
        is_outlying |= (columns < low - held[1] * (greatest - low)).any(axis=1)
    return is_outlying


def _refit(problem: Problem, request: Request, splits: Sequence[Split], alphas: Floats) -> Floats:
    """The held-out losses of separate fits that keep the scales of all rows."""
    deviations, factors = problem.scales[1], request.factors_of(problem.n_terms)
    squares = np.where(deviations > 0, penalty_units(deviations, request), 1) ** 2
    frozen = replace(request, standardize=False, factors=factors * squares)
    samples = MomentSamples(problem, splits) if problem.n_terms <= problem.n_rows else None
    return np.array(
        [fold.losses for fold in _solve_folds(problem, frozen, splits, alphas, samples)]
    )
