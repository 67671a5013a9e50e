"""Atoms: the columns of numbers that terms are products of.

With K columns, atom j is column j as it is, atom K + j is that column centred, and the members of
each encoding follow from 2 K on. A table of terms has a row of atoms per term, padded with -1, so
arrays over atoms end with an entry for the padding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from riata.basis.binned import Binned
from riata.basis.encodings import (
    Encoding,
    EncodingRequest,
    Holes,
    Indicators,
    Levels,
    Monotone,
    Sparse,
)
from riata.inputs import Schema, Table
from riata.inputs.sources import Kinds
from riata.support.types import Bools, Floats, Ints

Terms: TypeAlias = NDArray[np.int32]


class ColumnSummary(NamedTuple):
    """What is known of numeric columns, on the rows with weight."""

    mean: Floats
    mostly_zero: Bools
    never_zero: Bools
    binary: Bools
    """Whether every value is 0 or 1."""
    varied: Bools
    """Whether there are over two values."""


@dataclass(frozen=True, eq=False)
class Profile:
    """The columns of a table, and a summary of those at `summarised`."""

    schema: Schema
    kinds: Kinds
    summarised: Ints
    summary: ColumnSummary
    n_rows: int = 0
    """Those with weight, or 0 if they had not been counted."""

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """A field of the summary over all columns, with zeros for those that it leaves out."""
        everywhere = np.zeros(self.schema.n_columns, dtype=values.dtype)
        everywhere[self.summarised] = values
        return everywhere

    @cached_property
    def centres(self) -> Floats:
        return self.spread(self.summary.mean)

    @cached_property
    def centred(self) -> Bools:
        """Whether each column is centred when it is a factor of a product."""
        return self.spread(~(self.summary.binary | self.summary.mostly_zero))


@dataclass(frozen=True, eq=False)
class Atoms:
    """Every atom that a dictionary may use."""

    profile: Profile
    encodings: tuple[Encoding, ...]
    sizes: tuple[int, ...] = ()
    """The atoms of each encoding, where they must be as many as on other rows."""

    @property
    def n_columns(self) -> int:
        return self.profile.schema.n_columns

    @property
    def count(self) -> int:
        return int(self.starts[-1]) if self.encodings else 2 * self.n_columns

    @cached_property
    def starts(self) -> Ints:
        """Each encoding's first atom, and then the number of atoms."""
        sizes = self.sizes or [encoding.size for encoding in self.encodings]
        return np.cumsum([2 * self.n_columns, *sizes])

    def members(self, request: EncodingRequest) -> Ints:
        """The atoms of one encoding."""
        place = self._place_of[request]
        return np.arange(self.starts[place], self.starts[place + 1])

    def factors(self, columns: Ints, center: bool = True) -> Ints:
        """The atoms that stand for numeric columns in products."""
        return columns + self.n_columns * (self.profile.centred[columns] & center)

    def locate(self, atom: int) -> tuple[Encoding, int]:
        """The encoding that an atom from 2 K on belongs to, and its number within it."""
        place = int(np.searchsorted(self.starts, atom, side="right")) - 1
        return self.encodings[place], atom - int(self.starts[place])

    def used(self, terms: Terms) -> Ints:
        """The distinct atoms of `terms`, ascending."""
        flags = np.zeros(self.count + 1, dtype=bool)
        flags[terms] = True
        return flags[:-1].nonzero()[0]

    def nonzeros(self, table: Table, atoms: Ints) -> Sparse:
        """The values of ascending atoms, none of them centred, as a sparse matrix."""
        parts = [table.nonzeros(atoms[atoms < self.n_columns])]
        for encoding, members in self.by_encoding(atoms):
            if isinstance(encoding, Indicators):
                parts.append(encoding.some(table, members))
                continue
            values = encoding.evaluate(table) if encoding.size else sp.csc_array((table.n_rows, 0))
            if (n_absent := int(members[-1]) + 1 - encoding.size) > 0:
                values = sp.hstack([values, sp.csc_array((table.n_rows, n_absent))], format="csc")
            parts.append(values if len(members) == values.shape[1] else values[:, members])
        return parts[0] if len(parts) == 1 else sp.hstack(parts, format="csc")

    def over_atoms(self, raw: Any, centred: Any, encoded: list[Any], padding: Any) -> NDArray[Any]:
        """An array over atoms, from values for columns (or one for all) and for encodings."""
        values = np.full(self.count + 1, padding)
        values[: self.n_columns], values[self.n_columns : self.starts[0]] = raw, centred
        values[self.starts[0] : -1] = np.repeat(encoded, np.diff(self.starts))
        return values

    @cached_property
    def column(self) -> Ints:
        """The column that each atom is a function of."""
        columns = np.arange(self.n_columns)
        encoded = [e.request.column for e in self.encodings]
        return self.over_atoms(columns, columns, encoded, -1)

    @cached_property
    def family(self) -> Ints:
        """The first atom of each atom's encoding, or the atom itself."""
        columns = np.arange(self.n_columns)
        return self.over_atoms(columns, columns + self.n_columns, list(self.starts[:-1]), -1)

    @cached_property
    def is_indicator(self) -> Bools:
        binary = self.profile.spread(self.profile.summary.binary)
        return self.over_atoms(binary, False, [e.indicators for e in self.encodings], False)

    @cached_property
    def growths(self) -> NDArray[np.uint8]:
        """0 for a bounded atom, 1 if it goes on as a straight line, 2 for a spline."""
        # Holding a convex spline would bend it the wrong way, and it is straight out there anyway.
        curved = [not (e.indicators or isinstance(e, Monotone)) for e in self.encodings]
        growths = 1 + self.over_atoms(False, False, curved, False) - self.is_indicator
        growths[self.is_binned] = 0
        return np.append(growths[:-1], 0).astype(np.uint8)

    @cached_property
    def is_binned(self) -> Bools:
        return self.over_atoms(False, False, [isinstance(e, Binned) for e in self.encodings], False)

    @cached_property
    def leaders(self) -> Ints:
        """For each atom, the first of its column's steps and ramps that rise at the same place."""
        leaders = np.arange(self.count)
        firsts: dict[tuple[object, int], int] = {}
        for encoding in (own for own in self.encodings if isinstance(own, Binned)):
            members, key = self.members(encoding.request).tolist(), encoding.code_key
            for atom, stretch in zip(members, encoding.stretches().tolist(), strict=False):
                leaders[atom] = firsts.setdefault((key, stretch), atom)
        return leaders

    @cached_property
    def fills(self) -> dict[int, float]:
        """What stands in the holes of each numeric column that had any."""
        return {e.request.column: e.fill for e in self.encodings if isinstance(e, Holes)}

    @cached_property
    def is_level(self) -> Bools:
        return self.over_atoms(False, False, [isinstance(e, Levels) for e in self.encodings], False)

    @cached_property
    def everywhere(self) -> Bools:
        """Whether each atom counts as nonzero on every row."""
        binned = [isinstance(e, Binned) for e in self.encodings]
        never_zero = self.profile.spread(self.profile.summary.never_zero)
        return self.over_atoms(never_zero, True, binned, True)

    @cached_property
    def _place_of(self) -> dict[EncodingRequest, int]:
        return {encoding.request: place for place, encoding in enumerate(self.encodings)}

    def by_encoding(self, atoms: Ints) -> Iterator[tuple[Encoding, Ints]]:
        """The encodings of some ascending atoms, each with the numbers of those within it."""
        ends = np.searchsorted(atoms, self.starts)
        for place in np.flatnonzero(np.diff(ends)).tolist():
            yield self.encodings[place], atoms[ends[place] : ends[place + 1]] - self.starts[place]
