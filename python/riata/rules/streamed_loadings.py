"""The plug-in rule's scores on a stream, for least squares. See `loadings` for the mathematics.

Each regression comes from moments, and each set of robust loadings takes a pass.
"""

from __future__ import annotations

from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from riata import _core
from riata._limits import require_memory
from riata._types import Bools, Floats, Ints
from riata.results.path import Path
from riata.rules.loadings import (
    CANCELLATION,
    SPANNED,
    Scores,
    Spread,
    count_clusters,
    expand_squares,
    fourth_powers,
)
from riata.streams.clusters import Clusters, Squares
from riata.streams.columns import Columns, column_blocks
from riata.streams.folds import Fold, training_weights
from riata.streams.partitions import Part
from riata.streams.problem import StreamedProblem
from riata.streams.regression import Factor, regress
from riata.streams.summaries import Combinations

# The most totals of scattered clusters that one pass gathers.
_MOST_TOTALS = 1 << 23


class StreamedScores(Scores):
    _problem: StreamedProblem

    def __init__(self, problem: StreamedProblem, kept: Ints, robust: bool) -> None:
        self._problem, self._kept, self._robust = problem, kept, robust
        self.n_clusters = count_clusters(problem) if robust else None
        what = f"Partialling {len(kept):,} kept terms out of {problem.n_terms:,} terms"
        require_memory(24 * (len(kept) + 1) * problem.n_terms, what)
        centres, covariances = problem.centred(kept)
        factor = Factor.of(centres[:-1], covariances[:-1, :-1])
        rank, coefs = len(factor.kept), factor.coefs(np.eye(len(factor.kept)))
        targets = np.zeros((problem.columns.n_targets, rank))
        self._basis = Combinations(kept[factor.kept], coefs, targets, -centres[factor.kept] @ coefs)
        self._coefs = (
            problem.covariances_of(self._basis) if rank else np.zeros((0, problem.n_terms))
        )
        whole = problem.scales[1] ** 2
        variances = whole - np.einsum("kj,kj->j", self._coefs, self._coefs)
        self._deviations = np.sqrt(np.where(variances > SPANNED**2 * whole, variances, 0))

    @property
    def deviations(self) -> Floats:
        return self._deviations

    @cached_property
    def y_deviation(self) -> float:
        return float(np.sqrt(self._problem.centred(self._kept[:0])[1].item()))

    def covariances(self) -> Floats:
        return self._problem.covariances_of(self._errors(self._kept)[0]).ravel()

    def kurtoses(self, terms: Ints) -> Floats:
        problem = self._problem
        scales = [values[terms] for values in problem.scales]
        where = problem.columns, problem.in_dictionary(terms), problem.without
        sums: Floats = problem.stream.reduce(partial(_fourth_powers, *where, scales), add)
        return sums / problem.pooled(terms[:0]).moments[0][0]

    def spread(self, fit: Ints | Path) -> Spread:
        assert not isinstance(fit, Path)
        problem, is_usable = self._problem, self.deviations > 0
        errors, sigma = self._errors(np.union1d(self._kept, fit))
        if not self._robust:
            return Spread(sigma * self.deviations * np.sqrt(self._inflation), sigma)
        squares = self._squares(errors, problem.clusters_in_parts)
        return Spread(np.sqrt(problem.n_rows * np.where(is_usable, squares, 0)), sigma)

    @cached_property
    def _inflation(self) -> Floats:
        """By how much unequal weights raise the variance of each score under iid errors."""
        problem = self._problem
        if not problem.stream.has("sample_weight"):
            return np.ones(problem.n_terms)
        zeros = np.zeros((problem.columns.n_targets, 1))
        ones = Combinations(self._kept[:0], zeros[:0], zeros, np.ones(1))
        variances: Floats = np.where(self.deviations > 0, self.deviations**2, np.inf)
        return np.asarray(problem.n_rows * self._squares(ones, None).clip(0) / variances)

    def _errors(self, terms: Ints) -> tuple[Combinations, float]:
        """The residuals of a regression, and their root mean square."""
        used, coefs, intercept, loss = regress(self._problem, terms)
        return self._problem.errors_of(used, coefs[:, None], np.array([intercept])), loss**0.5

    def _squares(self, errors: Combinations, clusters: Clusters | None) -> Floats:
        problem = self._problem
        total = problem.pooled(self._kept[:0]).moments[0][0]
        where = problem.columns, problem.subset, problem.without
        scores = _Scores(*where, total, errors, self._basis, self._coefs, problem.scales[0])
        if clusters is None:
            return problem.stream.reduce(partial(scores.by_row, self.deviations > 0), add)
        n_passes = 1 + int(clusters.is_scattered.sum()) * problem.n_terms // _MOST_TOTALS
        batches = np.array_split(np.arange(problem.n_terms), min(n_passes, problem.n_terms))
        tasks = (partial(scores.by_cluster, clusters, terms) for terms in batches)
        return np.concatenate(
            [problem.stream.reduce(task, Squares.merged).finish(_square) for task in tasks]
        )


class _Scores(NamedTuple):
    """Term j's score on a row is its share, times its error, times `z - centre - basis @ coefs`."""

    columns: Columns
    subset: Ints | None
    without: Fold | None
    total_weight: float
    errors: Combinations
    basis: Combinations
    coefs: Floats
    centres: Floats

    def by_row(self, is_usable: Bools, part: Part) -> Floats:
        design, vector, basis = self._on(part)
        totals = np.column_stack([basis * vector[:, None], vector])
        coefs = np.vstack([self.coefs, self.centres - design.shifts()])
        squares, parts = expand_squares(design, totals, coefs, vector, None)
        doubtful = np.flatnonzero(is_usable & (squares < CANCELLATION * parts))
        for span, block in column_blocks(design, doubtful):
            terms = doubtful[span]
            squares[terms] = (
                vector**2 @ (block - self.centres[terms] - basis @ coefs[:-1, terms]) ** 2
            )
        return squares

    def by_cluster(self, clusters: Clusters, terms: Ints, part: Part) -> Squares:
        (design, vector, basis), own = self._on(part), clusters.of(part)
        sums = own.groups.summing(vector)
        explained, squares = np.asarray(sums @ basis), np.empty(len(terms))
        rest = np.empty((len(own.scattered), len(terms)))
        for span, block in column_blocks(design, terms):
            block -= self.centres[terms[span]]
            complete, rest[:, span] = own.divide(
                sums @ block - explained @ self.coefs[:, terms[span]]
            )
            squares[span] = _square(complete)
        return own.squares(squares, rest)

    def _on(self, part: Part) -> tuple[_core.Design, Floats, Floats]:
        design, targets = self.columns.design(self.subset, part), self.columns.targets(part)
        shares = training_weights(part, [self.without])[0] / self.total_weight
        errors = self.errors.values(design, targets)[:, 0]
        return design, np.where(shares > 0, shares * errors, 0), self.basis.values(design, targets)


def _fourth_powers(
    columns: Columns, terms: Ints, without: Fold | None, scales: list[Floats], part: Part
) -> Floats:
    values = columns.design(terms, part).columns(np.arange(len(terms)))
    return fourth_powers((values - scales[0]) / scales[1], training_weights(part, [without])[0])


def _square(totals: Floats) -> Floats:
    return np.asarray(np.einsum("gj,gj->j", totals, totals))
