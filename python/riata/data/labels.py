"""The levels of a column of labels, over all blocks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from riata.data.blocks import Blocks, Part
from riata.data.keyed import Keyed
from riata.inputs.levels import Level, Tally
from riata.inputs.values import Values
from riata.support.types import Bools, Codes, Floats, Ints

# The rows, the first row, the weight and the blocks of each level.
_COMBINERS = (np.add, np.minimum, np.add, np.add)
# Past this, the levels of an id column would fill the memory before they could be refused.
_MOST_STREAMED_LEVELS = 1_000_000


class Labels(NamedTuple):
    role: str
    position: int
    name: str
    found: Keyed
    n_missing: int
    missing_weight: float
    declared: list[Level]

    @classmethod
    def of(cls, part: Part, role: str, position: int) -> Labels:
        """Only a column of X may have missing values."""
        table = part.table if role == "X" else part.vector(role).table
        codes, levels = table.labels(position, allow_missing=role == "X")
        tally = Tally.of(codes, levels)
        totals = np.bincount(codes + 1, part.weights, len(levels) + 1)
        fields = tally.counts, tally.firsts + table.first_row, totals[1:], np.ones(len(levels))
        name = part.table_of(role).schema.name(position)
        found = Keyed(levels, fields, _COMBINERS)
        missing = len(codes) - tally.counts.sum(), totals[0]
        return cls(role, position, name, found, *missing, table.declared(position))

    def merged(self, other: Labels) -> Labels:
        examples = [*self.levels[:1].tolist(), *other.levels[:1].tolist()]
        if len({isinstance(level, str) for level in examples}) > 1:
            raise ValueError(
                f"Column {self.name!r} holds text in some chunks and not in others ({examples[0]!r}"
                f" and {examples[1]!r}), so their levels cannot be matched: give the reader a dtype"
            )
        found = self.found.merged(other.found)
        if self.role == "X" and len(found.keys) > _MOST_STREAMED_LEVELS:
            raise ValueError(
                f"Column {self.name!r} has over {_MOST_STREAMED_LEVELS:,} levels, the limit in a "
                "stream: drop it if it is an id, or convert it to numbers"
            )
        missing = self.n_missing + other.n_missing, self.missing_weight + other.missing_weight
        return Labels(*self[:3], found, *missing, self.declared or other.declared)

    @property
    def levels(self) -> Values:
        return self.found.keys

    @property
    def n_rows(self) -> int:
        return int(self.tally.counts.sum()) + self.n_missing

    @property
    def tally(self) -> Tally:
        return Tally(self.levels, *self.found.fields[:2])

    @property
    def weights(self) -> Floats:
        return self.found.fields[2]

    @property
    def has_weight(self) -> Bools:
        return self.weights > 0

    @property
    def is_scattered(self) -> Bools:
        """Whether each level is in several blocks."""
        return self.found.fields[3] > 1

    def locate(self, part: Part) -> tuple[Ints, Ints]:
        """Each row's place among the part's own levels, and the places of those among all."""
        codes, own = part.vector(self.role).table.labels(self.position)
        if not (len(own) and codes.min() >= 0):
            # A row with no label has been dropped, so any level will do for it.
            codes, own = codes.clip(0), own if len(own) else self.levels[:1]
        if len(own) == len(self.levels):
            return codes, np.arange(len(own))
        # A new level means that the stream has changed, which the end of the pass reports.
        return codes, np.searchsorted(self.levels, own).clip(max=len(self.levels) - 1)

    def codes(self, part: Part) -> Codes:
        """Each row's place among all levels."""
        codes, places = self.locate(part)
        return places.astype(np.uint32)[codes]


def read_labels(parts: Blocks[Part], columns: Sequence[tuple[str, int]]) -> list[Labels]:
    """The labels of each (role, position), in one pass."""
    return parts.reduce(partial(_read, columns), _merge) if columns else []


def _read(columns: Sequence[tuple[str, int]], part: Part) -> list[Labels]:
    return [Labels.of(part, *column) for column in columns]


def _merge(first: list[Labels], second: list[Labels]) -> list[Labels]:
    return list(map(Labels.merged, first, second))
