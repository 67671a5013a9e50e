"""The spread of each term's score: all that the plug-in rule needs from the rows.

With shares s, residuals e and a term x that is centred and has the kept terms partialled out, the
score is `sum(s e x)`. Its variance is estimated by `sum_g (u_g @ x_g)^2` over clusters or single
rows g, where u is `s e` for robust errors and `s sigma` for iid ones.

As a rule no x is formed. It is `z - Q b` for the term z as a scan sees it and a few columns Q, so
the square expands into one scan of squares and one scan for each column of Q.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from riata.data.clusters import column_squares, is_nested, sum_squares, summing
from riata.data.covariances import SPANNED
from riata.data.labels import Labels
from riata.data.problem import Problem
from riata.data.rows import Rows
from riata.data.variables import Variables
from riata.support.limits import require_memory
from riata.support.types import Floats, Ints

# Gives u, on one block.
Multiplier: TypeAlias = Callable[[Rows], Floats]

# A difference of squares below this share of its parts has lost too many digits.
_CANCELLATION = 1e-6
_CELLS_AT_ONCE = 1 << 19
# The most sums within levels, and totals of scattered clusters, that one pass gathers.
_MOST_TOTALS = 1 << 23


class Partialled:
    """The matrix X of all terms, centred and less their projections on the kept ones."""

    def __init__(self, problem: Problem, kept: Ints) -> None:
        self.problem, self.kept = problem, kept
        weight, _, deviations = problem.scales
        self._weight, self._span = weight, problem.covariances(kept).span(kept)
        what = f"Partialling {self._span.rank:,} kept terms out of {problem.n_terms:,} terms"
        require_memory(24 * (self._span.rank + 1) * problem.n_terms, what)
        self._slopes = problem.scan(self._span.basis)
        self._basis = problem.centred(self._span.basis)
        whole = deviations[:-1] ** 2
        variances = whole - column_squares(self._slopes)
        self.deviations: Floats = np.sqrt(np.where(variances > SPANNED**2 * whole, variances, 0))
        """Each term's standard deviation beyond the kept terms: exactly 0 if they span it."""

    def covariances(self) -> Floats:
        """Each term's covariance with y, beyond the kept terms."""
        return np.asarray(self.problem.scan(self._span.residuals(self.problem.y))[0])

    def robust(self, errors: Variables) -> Multiplier:
        return partial(_robust, self.problem.centred(errors), self._weight)

    def iid(self) -> Multiplier:
        """For errors whose variance is 1, or in a likelihood's quadratic model the curvature."""
        return partial(_iid, self._weight)

    def iid_squares(self) -> Floats:
        """`squares` under `iid`, which with equal weights needs no scan."""
        if self.problem.data.has("sample_weight"):
            return self.squares(self.iid(), None)
        return self.deviations**2 / self._weight

    def squares(self, multiplier: Multiplier, clusters: Labels | None) -> Floats:
        """`sum((u[g] @ X[g]) ** 2 for g in clusters)`; None makes each row a cluster."""
        problem, is_usable = self.problem, self.deviations > 0
        n_scattered = 0 if clusters is None else int(clusters.is_scattered.sum())
        squares, is_known = np.zeros(problem.n_terms), ~is_usable
        # Residuals sum to 0 within each level, so its means drop out of a cluster that holds it.
        nested = (
            clusters is not None and is_nested(problem, own, clusters) for own in problem.absorbed
        )
        if not n_scattered and all(nested):
            known = self._basis, self._slopes, problem.scales.centres[:-1]
            squares, parts = problem.rows.reduce(
                partial(_expand, *known, multiplier, clusters), add
            )
            is_known |= squares >= _CANCELLATION * parts
        unknown = np.flatnonzero(~is_known)
        step = max(
            1, _MOST_TOTALS // (1 + n_scattered + sum(len(own.levels) for own in problem.absorbed))
        )
        for start in range(0, len(unknown), step):
            terms = unknown[start : start + step]
            centred = problem.centred(Variables.of(terms))
            scores = partial(_scores, centred, self._basis, self._slopes[:, terms], multiplier)
            squares[terms] = sum_squares(problem, scores, column_squares, clusters)
        return np.where(is_usable, squares, 0)

    def maxima(
        self,
        multiplier: Multiplier,
        clusters: Labels | None,
        units: Floats,
        n_draws: int,
        seed: Any,
    ) -> Floats:
        """Gaussian draws of the largest `abs(score) / unit`, over the units above 0."""
        problem, random = self.problem, check_random_state(seed)
        rows = problem.in_memory("A simulated quantile")
        vector, basis = multiplier(rows), rows.values(self._basis)
        owners = np.arange(len(vector)) if clusters is None else clusters.codes(rows.part)
        has_weight = np.bincount(owners, rows.weights) > 0
        gaps = rows.design.shifts() - problem.scales.centres[:-1]
        inverse = 1 / np.where(units > 0, units, np.inf)
        step, maxima = max(1, _CELLS_AT_ONCE // max(len(vector), problem.n_terms)), []
        for start in range(0, n_draws, step):
            draws = np.zeros((min(step, n_draws - start), len(has_weight)))
            draws[:, has_weight] = random.standard_normal((len(draws), has_weight.sum()))
            draws = problem.absorb(np.multiply(draws[:, owners], vector, order="C"))
            sums = np.array(rows.design.scan(list(draws))) + draws.sum(axis=1)[:, None] * gaps
            maxima.append((np.abs(sums - draws @ basis @ self._slopes) * inverse).max(axis=1))
        return np.concatenate(maxima)

    def kurtoses(self, terms: Ints) -> Floats:
        """The mean fourth power of a few sorted terms, once they are standardised."""
        problem = self.problem
        standardised = problem.centred(Variables.of(terms) * (1 / problem.scales.deviations[terms]))
        sums: Floats = problem.rows.reduce(partial(_fourth_powers, standardised), add)
        return sums / self._weight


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


def _iid(weight: float, rows: Rows) -> Floats:
    return np.asarray(
        rows.weights / weight / (1 if rows.curvature is None else np.sqrt(rows.curvature))
    )


def _expand(
    basis: Variables,
    slopes: Floats,
    centres: Floats,
    multiplier: Multiplier,
    clusters: Labels | None,
    rows: Rows,
) -> Floats:
    """The squares on one block, and the size of the parts that cancel in them."""
    design, vector = rows.design, multiplier(rows)
    spread = totals = np.column_stack([rows.values(basis) * vector[:, None], vector])
    coefs = np.vstack([slopes, centres - design.shifts()])
    if clusters is None:
        parts = design.scan([vector**2], squared=True)[0]
    else:
        codes, places = clusters.locate(rows.part)
        totals = np.asarray(summing(codes, len(places)) @ totals)
        parts, spread = design.group_squares(vector, codes.astype(np.uint32)), totals[codes]
    parts += np.einsum("kj,kj->j", coefs, totals.T @ totals @ coefs)
    crosses = design.scan([vector * column for column in spread.T])
    return np.array([parts - 2 * sum(map(np.multiply, coefs, crosses)), parts])


def _scores(
    terms: Variables, basis: Variables, slopes: Floats, multiplier: Multiplier, rows: Rows
) -> Iterator[Floats]:
    vector, explained = multiplier(rows)[:, None], rows.values(basis)
    step = max(1, _CELLS_AT_ONCE // len(vector))
    for start in range(0, len(terms), step):
        some = slice(start, start + step)
        yield vector * (rows.values(terms[some]) - explained @ slopes[:, some])


def _fourth_powers(variables: Variables, rows: Rows) -> Floats:
    return np.asarray(rows.weights @ np.square(np.square(rows.values(variables))))
