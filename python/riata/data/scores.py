"""The spread of each term's score: all that the plug-in rule needs from the rows.

With shares s, residuals e and a term x that is centred and has the kept terms partialled out, the
score is `sum(s e x)`. Its variance is estimated by `sum_g (u_g @ x_g)^2` over clusters or single
rows g, where u is `s e` for robust errors and `s sigma` for iid ones.

As a rule no x is formed. It is `z - Q b` for the term z as a scan sees it and a few columns Q, so
the square expands into one scan of squares and one scan for each column of Q.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from operator import add
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from riata.data.clusters import (
    column_squares,
    is_nested,
    moving_sums,
    outer_square,
    sum_squares,
    summing,
    with_lags,
)
from riata.data.covariances import SPANNED
from riata.data.dependence import Dependence
from riata.data.labels import Labels
from riata.data.problem import Problem
from riata.data.rows import Rows
from riata.data.shortlist import Scale
from riata.data.tasks import run_tasks
from riata.data.variables import Variables
from riata.support.limits import require_memory
from riata.support.types import Bools, Codes, Floats, Ints

# Gives u, on one block.
Multiplier: TypeAlias = Callable[[Rows], Floats]
# Gives independent draws with mean 0 and variance 1, in some shape.
Draw: TypeAlias = Callable[[tuple[int, int]], Floats]

# A difference of squares below this share of its parts has lost too many digits.
_CANCELLATION = 1e-6
_CELLS_AT_ONCE, _CELLS_IN_CACHE = 1 << 19, 1 << 18
# The most sums within levels, and totals of scattered clusters, that one pass gathers.
_MOST_TOTALS = 1 << 23
# With so many kept terms, one Gram matrix costs less than a scan for each.
_TERMS_PER_KEPT = 16
# With so many rows or clusters for each term, a simulation draws by term, if it has the room.
_UNITS_PER_TERM, _MOST_SCORES = 16, 1 << 26


class Partialled:
    """The matrix X of all terms, centred and less their projections on the kept ones."""

    def __init__(self, problem: Problem, kept: Ints) -> None:
        self.problem, self.kept = problem, kept
        weight = problem.scales.weight
        self._weight, self._span = weight, problem.covariances(kept).span(kept)
        what = f"Partialling {self._span.rank:,} kept terms out of {problem.n_terms:,} terms"
        require_memory(24 * (self._span.rank + 1) * problem.n_terms, what)
        if self._has_many_kept:
            problem.read_moments(always=True)
        self._slopes = problem.scan(self._span.basis)
        self._basis = problem.centred(self._span.basis)
        # The terms whose fixed effects were last taken out.
        self._centred = Variables.of([])
        whole = problem.term_deviations**2
        variances = whole - column_squares(self._slopes)
        self.deviations: Floats = np.sqrt(np.where(variances > SPANNED**2 * whole, variances, 0))
        """Each term's standard deviation beyond the kept terms: exactly 0 if they span it."""

    @property
    def _has_many_kept(self) -> bool:
        return self.problem.n_terms <= _TERMS_PER_KEPT * (self._span.rank - 2)

    def covariances(self) -> Floats:
        """Each term's covariance with y, beyond the kept terms."""
        return np.asarray(self.problem.scan(self._span.residuals(self.problem.y))[0])

    def robust(self, errors: Variables) -> Multiplier:
        return partial(_robust, self.problem.centred(errors), self._weight)

    def iid(self) -> Multiplier:
        """For errors whose variance is 1, or in a likelihood's quadratic model the curvature."""
        return partial(_iid, self._weight)

    @cached_property
    def iid_squares(self) -> Floats:
        """`squares` under `iid`, which with equal weights needs no scan."""
        if self.problem.is_weighted:
            return self.squares(self.iid(), Dependence())
        return self.deviations**2 / self._weight

    def iid_scale(self) -> Scale:
        """One under which no term's sum of squares exceeds its `iid_squares`."""
        rows = self.problem.in_memory("A generated basis")
        ones = np.ones((len(rows.weights), int(self.problem.intercept)))
        key = self.problem.terms.table[self.kept].tobytes() or None
        return Scale(self.iid()(rows) ** 2, np.hstack([ones, rows.values(self._basis)]), key)

    def squares(self, multiplier: Multiplier, dependence: Dependence) -> Floats:
        """`sum((u[g] @ X[g]) ** 2 for g in clusters)`, and never less with two ways than one."""
        if dependence.cells is None:
            return self._squares(multiplier, dependence.coarsest, dependence.lags)
        ways = (*dependence.groups, dependence.cells)
        first, second, cells = (self._squares(multiplier, own, 0) for own in ways)
        return np.asarray(np.maximum(first + second - cells, np.maximum(first, second)))

    def _squares(self, multiplier: Multiplier, clusters: Labels | None, lags: int) -> Floats:
        problem, is_usable = self.problem, self.deviations > 0
        has_one_factor = problem.has_all_rows and len(problem.absorbed) == 1
        if has_one_factor and clusters is not None and (lags or not self._can_expand(clusters)):
            return np.where(is_usable, self._across_levels(multiplier, clusters, lags), 0)
        squares, is_known = np.zeros(problem.n_terms), ~is_usable
        n_totals = 0 if clusters is None else int(np.sum(clusters.is_scattered | (lags > 0)))
        if not n_totals and self._can_expand(clusters):
            is_plain = clusters is None and not problem.absorbed
            if is_plain and self._has_many_kept:
                squares, parts = self._from_moments(multiplier)
            else:
                squares, parts = self._expanded(multiplier, clusters)
            is_known |= squares >= _CANCELLATION * parts
        unknown = np.flatnonzero(~is_known)
        n_totals += 1 + sum(len(own.levels) for own in problem.absorbed)
        for start in range(0, len(unknown), step := max(1, _MOST_TOTALS // n_totals)):
            terms = unknown[start : start + step]
            if not np.array_equal(terms, self._centred.terms):
                self._centred = problem.centred(Variables.of(terms))
            scores = partial(
                _scores, self._centred, self._basis, self._slopes[:, terms], multiplier
            )
            squares[terms] = sum_squares(problem, scores, column_squares, clusters, lags)
        return np.where(is_usable, squares, 0)

    def _can_expand(self, clusters: Labels | None) -> bool:
        problem = self.problem
        if clusters is None:
            return len(problem.absorbed) <= problem.has_all_rows
        # Residuals sum to 0 within each level, so its means drop out of a cluster that holds it.
        return all(is_nested(problem, own, clusters) for own in problem.absorbed)

    def _across_levels(self, multiplier: Multiplier, clusters: Labels, lags: int) -> Floats:
        """For clusters that cut across one absorbed factor, in memory.

        One product sums a term within clusters and averages it within levels. Its fixed effects
        and the kept terms then come off the clusters' totals, and not off each row.
        """
        problem = self.problem
        rows = problem.in_memory("Summing across fixed effects")
        (levels,), has_weight = rows.levels, np.flatnonzero(clusters.has_weight)
        by_level = summing(levels.astype(np.int64), rows.n_levels)
        by_cluster = summing(clusters.codes(rows.part).astype(np.int64), len(clusters.levels))
        totals = sp.csr_array(by_cluster * multiplier(rows))[has_weight]
        means = sp.csr_array(by_level * divided(rows.weights, _within(levels, rows.weights)))
        both = sp.csc_array(sp.vstack([totals, means]))
        # Rows with no weight may hold anything.
        both.eliminate_zeros()
        of_levels, of_basis = totals @ by_level.T, totals @ rows.values(self._basis)
        step = max(8, _CELLS_IN_CACHE // len(levels))

        def squares(batch: int) -> Floats:
            terms = np.arange(batch * step, min((batch + 1) * step, problem.n_terms))
            own, effects = np.split(both @ rows.design.columns(terms), [len(has_weight)])
            own -= of_levels @ effects
            own -= of_basis @ self._slopes[:, terms]
            return column_squares(with_lags(own, lags))

        count, work = -(-problem.n_terms // step), len(levels) * problem.n_terms
        return np.concatenate([np.zeros(0), *run_tasks(problem, squares, count, work, None)])

    def _from_moments(self, multiplier: Multiplier) -> tuple[Floats, Floats]:
        """As `_expanded`, from the moments of all terms with the weights `u^2`."""
        problem = self.problem.reweighted(partial(_squared, multiplier))
        kept = self._basis.terms
        if not problem.weight:
            return np.zeros(problem.n_terms), np.zeros(problem.n_terms)
        moments = problem.covariances()
        slopes = self._basis.matrix @ self._slopes
        gaps = moments.centres - self.problem.scales.centres[: problem.n_terms + 1]
        raw = problem.weight * (moments.matrix + np.outer(gaps, gaps))[:-1, :-1]
        parts = np.diag(raw) + np.einsum("kj,kj->j", slopes, raw[np.ix_(kept, kept)] @ slopes)
        return parts - 2 * np.einsum("kj,kj->j", slopes, raw[kept]), parts

    def _expanded(self, multiplier: Multiplier, clusters: Labels | None) -> tuple[Floats, Floats]:
        """The squares, and the size of the parts that cancel in them."""
        problem, basis, slopes = self.problem, self._basis, self._slopes
        task = partial(
            _expand, basis, problem.scales.centres[: problem.n_terms], multiplier, clusters
        )
        squares, parts, *rest = problem.rows.reduce(task, add)
        crosses = np.reshape(rest, slopes.shape)
        explained = np.einsum("kj,kj->j", slopes, crosses[:, basis.terms] @ basis.matrix @ slopes)
        return squares - 2 * np.einsum("kj,kj->j", slopes, crosses) + explained, parts + explained

    def maxima(
        self,
        multiplier: Multiplier,
        dependence: Dependence,
        draw: Draw,
        n_draws: int,
        among: Bools,
        is_normal: bool = True,
    ) -> Floats:
        """The largest standardised score, with each row or cluster times a draw, `n_draws` times.

        Of two ways of clustering, the one with fewer clusters gives the scores' correlations.
        """
        problem = self.problem
        clusters = dependence.coarsest
        lags = dependence.lags
        rows = problem.in_memory("A simulated quantile")
        vector, basis = multiplier(rows), rows.values(self._basis)
        has_weight = rows.weights > 0 if clusters is None else clusters.has_weight
        owners = has_weight.cumsum().clip(1) - 1
        owners = owners if clusters is None else owners[clusters.codes(rows.part)]
        gaps = rows.design.shifts() - problem.scales.centres[: problem.n_terms]
        squares = self._squares(multiplier, clusters, lags)
        inverse = 1 / np.sqrt(np.where(among & (squares > 0), squares, np.inf))
        n_units = int(has_weight.sum())
        is_narrow = _UNITS_PER_TERM * problem.n_terms <= min(n_units, _UNITS_PER_TERM * n_draws)
        if is_normal and is_narrow and len(vector) * problem.n_terms <= _MOST_SCORES:
            # The sums are then normal too, and few enough to be drawn from their covariances.
            terms = problem.centred(Variables.of(np.arange(problem.n_terms)))
            scores = np.hstack(list(_scores(terms, self._basis, self._slopes, multiplier, rows)))
            covariances = sum_squares(
                problem, lambda _: [scores * inverse], outer_square, clusters, lags
            )
            values, vectors = np.linalg.eigh(covariances)
            root = vectors * np.sqrt(values.clip(0)) @ vectors.T
            return np.asarray(np.abs(draw((n_draws, len(root))) @ root).max(axis=1))
        step = max(1, _CELLS_AT_ONCE // max(len(vector), problem.n_terms))
        maxima = []
        for start in range(0, n_draws, step):
            draws = draw((min(step, n_draws - start), n_units + lags))
            draws = moving_sums(draws.T, lags).T if lags else draws
            draws = problem.absorb(np.multiply(draws[:, owners], vector, order="C"))
            sums = np.array(rows.design.scan(list(draws))) + draws.sum(axis=1)[:, None] * gaps
            maxima.append((np.abs(sums - draws @ basis @ self._slopes) * inverse).max(axis=1))
        return np.concatenate(maxima)


def residual_deviation(problem: Problem, errors: Variables) -> float:
    """The root mean square of a centred variable. In a quadratic model, that of the residuals."""
    sums = problem.rows.reduce(partial(_residual_squares, errors), add)
    return float(np.sqrt(sums[1] / sums[0]))


def _residual_squares(errors: Variables, rows: Rows) -> Floats:
    curvature = 1.0 if rows.curvature is None else rows.curvature
    weights = rows.weights / curvature
    return np.array([weights.sum(), weights @ (curvature * rows.values(errors)[:, 0]) ** 2])


def _robust(errors: Variables, weight: float, rows: Rows) -> Floats:
    return rows.weights / weight * rows.values(errors)[:, 0]


def _squared(multiplier: Multiplier, rows: Rows) -> Floats:
    return multiplier(rows) ** 2


def _iid(weight: float, rows: Rows) -> Floats:
    return np.asarray(
        rows.weights / weight / (1 if rows.curvature is None else np.sqrt(rows.curvature))
    )


def _expand(
    basis: Variables, centres: Floats, multiplier: Multiplier, clusters: Labels | None, rows: Rows
) -> Floats:
    """On one block: the centred terms' squares, their parts, and their products with the basis."""
    design, vector = rows.design, multiplier(rows)
    gaps = centres - design.shifts()
    if clusters is None:
        parts = design.scan([vector**2], squared=True)[0]
    else:
        codes, places = clusters.locate(rows.part)
        parts = design.group_squares(vector, codes.astype(np.uint32))
        sums = summing(codes, len(places))

    def images(columns: Floats) -> Floats:
        """As rows, the vectors whose scans are the columns' products with the terms."""
        columns = columns * vector[:, None]
        totals = columns if clusters is None else np.asarray(sums @ columns)[codes]
        return np.multiply(totals.T, vector, order="C")

    if has_means := bool(rows.levels) and clusters is None:
        # What the level means m add is `sum(u^2 (m^2 - 2 m z))`, a difference of two squares.
        (levels,) = rows.levels
        shares = divided(rows.weights, _within(levels, rows.weights))
        roots = np.sqrt(_within(levels, vector**2))
        own = divided(vector**2, roots)
        parts += design.group_squares(shares * roots - own, levels)
        results = [parts - design.group_squares(own, levels), parts]
    else:
        (ones,) = images(np.ones((len(vector), 1)))
        parts += gaps**2 * ones.sum()
        results = [parts - 2 * gaps * design.scan([ones])[0], parts]
    for start in range(0, len(basis), step := max(8, _CELLS_AT_ONCE // len(vector))):
        vectors = images(rows.values(basis[start : start + step]))
        for each in vectors if has_means else ():
            each -= shares * _within(levels, each)
        results += list(design.scan(list(vectors)) - np.outer(vectors.sum(axis=1), gaps))
    return np.array(results)


def _within(levels: Codes, values: Floats) -> Floats:
    """For each row, the sum over its level."""
    return np.asarray(np.bincount(levels, values)[levels], dtype=np.float64)


def divided(values: Floats, by: Floats) -> Floats:
    """0 where `by` is."""
    return np.asarray(values / np.where(by > 0, by, np.inf))


def _scores(
    terms: Variables, basis: Variables, slopes: Floats, multiplier: Multiplier, rows: Rows
) -> Iterator[Floats]:
    vector, explained = multiplier(rows)[:, None], rows.values(basis)
    step = max(1, _CELLS_AT_ONCE // len(vector))
    for start in range(0, len(terms), step):
        some = slice(start, start + step)
        values = rows.values(terms[some])
        if len(basis):
            # Both are then stored by column.
            values -= (slopes[:, some].T @ explained.T).T
        yield np.multiply(values, vector, out=values)
