"""Everything that a basis learns from data. Each question is one pass over the rows, or a few."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from riata.basis.atoms import Atoms, ColumnSummary, Terms
from riata.basis.cuts import TIE, Quantiles
from riata.basis.overlaps import Support, count_overlaps
from riata.inputs import Schema, Table
from riata.inputs.levels import Level, Tally, in_order, plain_levels
from riata.inputs.sources import Kinds
from riata.support.threads import weighted_sum
from riata.support.types import Bools, Floats, Ints

_GLANCE = 64


class Found(NamedTuple):
    """A column's levels with weight, in order and with None last; those without; and the shares."""

    levels: tuple[Level, ...]
    weightless: tuple[Level, ...]
    shares: tuple[float, ...]

    @classmethod
    def of(cls, levels: Any, is_seen: Bools, weights: Any, declared: list[Level]) -> "Found":
        """The last of `is_seen` and of `weights` is for missing values."""
        every = np.array([*plain_levels(levels), None], dtype=object)
        share_of = dict(zip(every.tolist(), (weights / weights.sum()).tolist(), strict=True))
        ordered = in_order(every[weights > 0].tolist(), declared)
        weightless = every[is_seen & (weights == 0)].tolist()
        return cls((*ordered,), (*weightless,), (*map(share_of.__getitem__, ordered),))


class Statistics(Protocol):
    """Answers about the rows with positive weight, on which weight k counts as k copies."""

    @property
    def schema(self) -> Schema: ...

    @property
    def kinds(self) -> Kinds: ...

    @property
    def n_rows(self) -> int:
        """On a stream, 0 until some question has been answered."""

    def validate(self, numbers: Ints, labels: Sequence[int], guessed: Sequence[int]) -> None:
        """Raise for faults in the columns, as `Table.validate` does."""

    def summarise(self, columns: Ints) -> ColumnSummary:
        """The summary of numeric columns."""

    def levels(self, columns: Sequence[int]) -> list[Found]:
        """Those of each column."""

    def tallies(self, columns: Sequence[int]) -> list[Tally]:
        """Each column's levels on all rows."""

    def quantiles(self, requests: Sequence[tuple[int, int]]) -> list[Quantiles]:
        """For each (column, n), the quantiles that cut it into n parts."""

    def overlaps(
        self, atoms: Atoms, left: Terms, right: Terms, min_count: int
    ) -> "sp.csr_array[np.bool_]":
        """Which pairs of terms, distinct and uncentred, are both nonzero on `min_count` rows."""

    def fullest_row(self, atoms: Atoms, among: Ints) -> int:
        """The most of these uncentred atoms that are nonzero on one row, or a lower bound."""


class Measures(NamedTuple):
    """The figures behind a `ColumnSummary`, which can be merged over sets of rows."""

    mean: Floats
    low: Floats
    high: Floats
    zero_share: Floats
    varied: Bools

    @classmethod
    def empty(cls) -> "Measures":
        none = np.zeros(0)
        return cls(none, none, none, none, none > 0)

    def merged(self, other: "Measures", share: float) -> "Measures":
        """The measures of both sets, of whose weight `other` has `share`."""
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        ends = np.array([self.low, self.high, other.low, other.high])
        varied = self.varied | other.varied | ((ends > low) & (ends < high)).any(axis=0)
        zero_share = (1 - share) * self.zero_share + share * other.zero_share
        return Measures(self.mean + share * (other.mean - self.mean), low, high, zero_share, varied)

    def summary(self) -> ColumnSummary:
        mean, low, high, zero_share, varied = self
        return ColumnSummary(
            # A constant column must centre to exactly zero, or its products would mimic others.
            mean=mean.clip(low, high),
            mostly_zero=zero_share > 0.5 + TIE,
            never_zero=zero_share == 0,
            binary=~varied & ((low == 0) | (low == 1)) & ((high == 0) | (high == 1)),
            varied=varied,
        )


class TableStatistics:
    """The `Statistics` of a table in memory."""

    def __init__(self, table: Table, weights: Floats | None = None) -> None:
        self.table = table
        self.schema, self.kinds = table.schema, table.kinds
        weights = np.ones(table.n_rows) if weights is None else weights / weights.max()
        self._rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self._weights = weights[self._rows]
        self._shares = self._weights / weights.sum()
        self.n_rows = len(self._weights)

    def validate(self, numbers: Ints, labels: Sequence[int], guessed: Sequence[int]) -> None:
        self.table.validate(numbers, labels, guessed)

    def summarise(self, columns: Ints) -> ColumnSummary:
        return self.measure(columns).summary()

    def measure(self, columns: Ints) -> Measures:
        if not len(columns):
            return Measures.empty()
        if self.table.is_sparse:
            parts = [self._measure_sparse(self.table.nonzeros(columns)[self._rows])]
        else:
            parts = [self._measure(chunk[self._rows]) for chunk in self.table.chunks(columns)]
        return Measures(*map(np.concatenate, zip(*parts, strict=True)))

    def levels(self, columns: Sequence[int]) -> list[Found]:
        answers = []
        for column in columns:
            codes, found = self.table.labels(column, allow_missing=True)
            is_seen = np.append(np.ones(len(found), dtype=bool), codes.min() < 0)
            weights = np.roll(np.bincount(codes[self._rows] + 1, self._weights, len(is_seen)), -1)
            answers.append(Found.of(found, is_seen, weights, self.table.declared(column)))
        return answers

    def tallies(self, columns: Sequence[int]) -> list[Tally]:
        return [Tally.of(*self.table.labels(column, allow_missing=True)) for column in columns]

    def quantiles(self, requests: Sequence[tuple[int, int]]) -> list[Quantiles]:
        answers, is_even = [], (self._weights == 1).all()
        for column, n_parts in requests:
            values = self.table.numbers([column])[self._rows, 0]
            weights = self._weights
            if not is_even:
                weights = weights[np.argsort(values)]
            answers.append(Quantiles.of(np.sort(values), weights, n_parts))
        return answers

    def overlaps(
        self, atoms: Atoms, left: Terms, right: Terms, min_count: int
    ) -> "sp.csr_array[np.bool_]":
        return sp.csr_array(self.count_overlaps(atoms, left, right, min_count) >= min_count)

    def count_overlaps(self, atoms: Atoms, left: Terms, right: Terms, min_count: int) -> Support:
        used = np.union1d(atoms.used(left), atoms.used(right))
        places = np.full(atoms.count + 1, -1, dtype=np.int32)
        places[used] = np.arange(len(used))
        return count_overlaps(self._support(atoms, used), places[left], places[right], min_count)

    def fullest_row(self, atoms: Atoms, among: Ints) -> int:
        return int(np.diff(self._support(atoms, np.sort(among)).indptr).max())

    def _support(self, atoms: Atoms, among: Ints) -> Support:
        return atoms.nonzeros(self.table, among).tocsr()[self._rows]

    def _measure(self, values: Floats) -> tuple[Any, ...]:
        low, high = values.min(axis=0), values.max(axis=0)
        varied = np.zeros(len(low), dtype=bool)
        # A few rows settle most columns.
        for rows in values[:_GLANCE], values:
            own = rows[:, ~varied]
            varied[~varied] = ((own != low[~varied]) & (own != high[~varied])).any(axis=0)
        is_zero, zero_share = values == 0, np.zeros(len(low))
        if (has_zero := is_zero.any(axis=0)).any():
            zero_share[has_zero] = weighted_sum(self._shares, is_zero[:, has_zero])
        return weighted_sum(self._shares, values), low, high, zero_share, varied

    def _measure_sparse(self, values: "sp.csc_array[np.float64]") -> tuple[Any, ...]:
        n_rows, width = values.shape
        low, high = (np.ravel(end(axis=0).toarray()) for end in (values.min, values.max))
        counts = np.diff(values.indptr)
        owners = np.repeat(np.arange(width), counts)
        inner = (values.data != low[owners]) & (values.data != high[owners])
        has_zero = counts < n_rows
        varied = (np.bincount(owners, inner, width) > 0) | (has_zero & (low < 0) & (high > 0))
        nonzero_share = np.bincount(owners, self._shares[values.indices], width)
        zero_share = np.maximum(1 - nonzero_share, TIE) * has_zero
        return values.T @ self._shares, low, high, zero_share, varied
