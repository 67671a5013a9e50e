"""The spread of each term's score: all that the plug-in rule needs from the rows.

With shares s, residuals e and a term x that is centred and has the kept terms partialled out, the
score is `sum(s e x)`. Its loading is `sqrt(n sum_g (u_g @ x_g)^2)` over clusters or single rows g,
where u is `s e` for robust errors and `s sigma` for iid ones.

No x is formed. It is `z - Q b` for the term z as a scan sees it and a few columns Q, so the square
expands into one scan of squares and one scan for each column of Q.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from riata import _core
from riata._limits import require_memory
from riata._types import Floats, Ints
from riata.least_squares import Span
from riata.problem import Groups, Problem
from riata.results.path import Path

# A difference of squares below this share of its parts has lost too many digits.
CANCELLATION = 1e-6
# A term is spanned by the kept ones if they leave only this share of its deviation.
SPANNED = 1e-6
_CELLS_AT_ONCE = 1 << 18
_LEAST_VARIANCE = 1e-12


class Spread(NamedTuple):
    """Each term's loading, and the root mean square of the residuals behind them."""

    loadings: Floats
    sigma: float


def clusters_of(problem: Problem) -> Groups | None:
    """The groups on which robust errors cluster."""
    return problem.absorb if problem.clusters is None else problem.clusters


def count_clusters(problem: Problem) -> int | None:
    """The clusters that have weight; None if rows are independent."""
    if (count := problem.n_clusters) is not None and count < 2:
        raise ValueError(
            "Cluster-robust errors need at least two clusters, but clusters (or absorb, without "
            "it) has one level with weight"
        )
    return count


def levels_are_nested(problem: Problem) -> bool:
    """Whether each absorbed level lies within one cluster."""
    if problem.absorb is None or problem.clusters is None:
        return True
    rows = problem.weights > 0
    levels, clusters = problem.absorb.codes[rows], problem.clusters.codes[rows]
    owners = np.zeros(len(problem.absorb.levels), dtype=np.uint32)
    owners[levels] = clusters
    return bool((owners[levels] == clusters).all())


class Scores:
    """The scores of a problem's terms. No result has an entry for each row.

    A `fit` gives the residuals: for least squares, the terms to regress on beside the kept ones,
    and for a likelihood, a path of one point.
    """

    def __init__(self, problem: Problem, kept: Ints, robust: bool) -> None:
        self._problem, self._kept = problem, kept
        self._robust, self._groups = robust, clusters_of(problem) if robust else None
        self._terms = Partialled(problem, kept)
        self.n_clusters = count_clusters(problem) if robust else None

    @property
    def deviations(self) -> Floats:
        """Each term's standard deviation beyond the kept terms: exactly 0 if they span it."""
        return self._terms.deviations

    @cached_property
    def y_deviation(self) -> float:
        """The root mean square of centred y."""
        return self._size(self._problem.centre(self._problem.y))

    def covariances(self) -> Floats:
        """Each term's covariance with y, beyond the kept terms."""
        return self._problem.covariances([self._terms.span.residuals(self._problem.y)])[0]

    def kurtoses(self, terms: Ints) -> Floats:
        """The mean fourth power of a few sorted terms, once they are standardised."""
        problem = self._problem
        values = problem.centre(problem.design.columns(terms)) / problem.scales[1][terms]
        return fourth_powers(values, problem.shares)

    def spread(self, fit: Ints | Path) -> Spread:
        """The loadings at the residuals of `fit`."""
        problem = self._problem
        terms, errors, modelled = self._residuals(fit)
        if self._robust:
            squares = terms.squares(problem.shares * errors, self._groups)
        if not self._robust or isinstance(fit, Path):
            # Where events are rare, a term often meets none, and its robust loading is too small.
            least = terms.iid_squares(problem.shares * modelled)
            squares = np.maximum(squares, least) if self._robust else least
        return Spread(np.sqrt(problem.n_rows * squares), self._size(errors))

    def maxima(self, fit: Ints | Path, loadings: Floats, n_draws: int, seed: object) -> Floats:
        """Gaussian draws of the largest `sqrt(n) |score| / loading`, over loadings above 0."""
        problem, random = self._problem, check_random_state(seed)
        terms, errors, modelled = self._residuals(fit)
        vector = problem.shares * (errors if self._robust else modelled)
        owners = np.arange(len(vector)) if self._groups is None else self._groups.codes
        has_weight = np.bincount(owners, problem.weights) > 0
        inverse = np.sqrt(problem.n_rows) / np.where(loadings > 0, loadings, np.inf)
        step, maxima = max(1, _CELLS_AT_ONCE // max(len(vector), problem.n_terms)), []
        for start in range(0, n_draws, step):
            draws = np.zeros((min(step, n_draws - start), len(has_weight)))
            draws[:, has_weight] = random.standard_normal((len(draws), has_weight.sum()))
            sums = terms.products((draws[:, owners] * vector).T)
            maxima += [np.max(np.abs(scores) * inverse) for scores in sums]
        return np.array(maxima)

    def _residuals(self, fit: Ints | Path) -> tuple[Partialled, Floats, Floats]:
        """The partialled terms, the residuals, and their deviations under iid errors."""
        problem = self._problem
        if not isinstance(fit, Path):
            errors = Span.of_terms(problem, np.union1d(self._kept, fit)).residuals(problem.y)
            return self._terms, errors, np.full(len(errors), self._size(errors))
        errors = np.where(problem.weights > 0, problem.residuals(fit), 0)
        means = problem.y - errors
        variances = means * (1 - means) if problem.family == "logistic" else means
        variances = variances / (float(problem.shares @ variances) or 1)
        variances = np.maximum(variances, _LEAST_VARIANCE)
        # Fitting the unpenalised terms projects a score under the variances as weights.
        terms = Partialled(replace(problem, weights=problem.weights * variances), self._kept)
        return terms, errors, self._size(errors) * np.sqrt(variances)

    def _size(self, values: Floats) -> float:
        return float(np.linalg.norm(np.sqrt(self._problem.shares) * values))


class Partialled:
    """The matrix X of all terms, centred and less their projections on the kept ones."""

    def __init__(self, problem: Problem, kept: Ints) -> None:
        self.problem, self.span = problem, Span.of_terms(problem, kept)
        what = f"Partialling {self.span.rank:,} kept terms out of {problem.n_terms:,} terms"
        require_memory(24 * (self.span.rank + 1) * problem.n_terms, what)
        # Unlike the span's own factor, these are free of the weights, which may be 0.
        self.columns = self.span.columns @ np.linalg.inv(self.span.triangle).astype(np.float64)
        self.coefs = np.reshape(problem.covariances(list(self.columns.T)), (-1, problem.n_terms))
        explained = np.einsum("kj,kj->j", self.coefs, self.coefs)
        if problem.absorb is None:
            self.columns = np.column_stack([self.columns, np.ones(len(problem.y))])
            self.coefs = np.vstack([self.coefs, problem.scales[0] - problem.design.shifts()])

        whole = problem.scales[1] ** 2
        variances = whole - explained
        for terms, block in self._blocks(np.flatnonzero(variances < CANCELLATION * whole)):
            variances[terms] = problem.shares @ self.span.residuals(block) ** 2
        self.deviations = np.sqrt(np.where(variances > SPANNED**2 * whole, variances, 0))

    def products(self, vectors: Floats) -> list[Floats]:
        """`vectors.T @ X`"""
        shares = self.problem.shares[:, None]
        unweighted = np.divide(vectors, shares, out=np.zeros_like(vectors), where=shares > 0)
        return self.problem.covariances(list(self.span.residuals(unweighted).T))

    def iid_squares(self, vector: Floats) -> Floats:
        """`vector ** 2 @ X ** 2`, with no scan if that is a multiple of the variances."""
        rows = self.problem.weights > 0
        ratios = vector[rows] ** 2 / self.problem.shares[rows]
        if np.ptp(ratios) <= 1e-12 * ratios.max():
            return np.asarray(ratios.max() * self.deviations**2)
        return self.squares(vector, None)

    def squares(self, vector: Floats, groups: Groups | None) -> Floats:
        """`sum((vector[g] @ X[g]) ** 2 for g in groups)`; None makes each row a group."""
        problem, is_usable, rows = self.problem, self.deviations > 0, np.arange(len(vector))
        owners = rows if groups is None else groups.codes.astype(np.int64)
        sums: sp.csr_array[np.float64] = sp.csr_array((vector, (owners, rows)))
        totals = np.asarray(sums @ self.columns)
        # Residuals sum to 0 within each level, so its means drop out of a cluster that holds it.
        if problem.absorb is None or (groups is not None and levels_are_nested(problem)):
            squares, parts = expand_squares(problem.design, totals, self.coefs, vector, groups)
        else:
            squares, parts = self._squares_across_levels(sums, totals)
        is_doubtful = is_usable & (squares < CANCELLATION * parts)
        for terms, block in self._blocks(np.flatnonzero(is_doubtful)):
            squares[terms] = np.sum(np.asarray(sums @ self.span.residuals(block)) ** 2, axis=0)
        return np.where(is_usable, squares, 0)

    def _squares_across_levels(
        self, sums: sp.csr_array[np.float64], totals: Floats
    ) -> tuple[Floats, Floats]:
        """The column sums of `(sums @ X) ** 2`, and the size of the parts that cancel in them."""
        problem, absorb = self.problem, self.problem.absorb
        assert absorb is not None
        places = absorb.codes.astype(np.int64), np.arange(len(problem.y))
        weights = absorb.sums(problem.weights)[absorb.codes]
        means = sp.csr_array((problem.weights / np.where(weights > 0, weights, 1), places))
        of_levels = sums @ sp.csr_array((np.ones(len(weights)), places[::-1]))
        squares, parts = np.zeros((2, problem.n_terms))
        for terms, block in self._blocks(np.flatnonzero(self.deviations)):
            block = np.ascontiguousarray(block)
            whole = np.asarray(sums @ block)
            left = whole - of_levels @ (means @ block) - totals @ self.coefs[:, terms]
            squares[terms], parts[terms] = (np.einsum("gj,gj->j", a, a) for a in (left, whole))
        return squares, parts

    def _blocks(self, terms: Ints) -> Iterator[tuple[Ints, Floats]]:
        """The values of some terms, a few at a time."""
        step = max(1, _CELLS_AT_ONCE // len(self.problem.y))
        for start in range(0, len(terms), step):
            some = terms[start : start + step]
            yield some, self.problem.design.columns(some)


def fourth_powers(values: Floats, weights: Floats) -> Floats:
    """The weighted sum of each column's fourth powers. Rows with no weight may hold anything."""
    return np.asarray(weights[weights > 0] @ np.square(np.square(values[weights > 0])))


def expand_squares(
    design: _core.Design, totals: Floats, coefs: Floats, vector: Floats, groups: Groups | None
) -> tuple[Floats, Floats]:
    """`Partialled.squares` for `X = Z - shifts - Q @ coefs`, and the size of the parts that cancel.

    `totals` are the sums of `vector` times Q within groups.
    """
    if groups is None:
        parts, spread = design.scan([vector**2], squared=True)[0], totals
    else:
        parts, spread = design.group_squares(vector, groups.codes), totals[groups.codes]
    parts += np.einsum("kj,kj->j", coefs, totals.T @ totals @ coefs)
    crosses = design.scan([vector * column for column in spread.T])
    return parts - 2 * sum(map(np.multiply, coefs, crosses)), parts
