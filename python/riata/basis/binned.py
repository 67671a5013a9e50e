"""Steps and ramps: bounded functions of a column's bin, which the engine reads as one byte a row.

A bin's rank runs from 0 in the first bin to 1 in the last. No atom exceeds 1 in size.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from riata import _core
from riata.basis.encodings import Coding, Cut, Sparse
from riata.inputs import Table
from riata.support.types import Floats, Ints

MOST_BINS = 256
# The shapes of the automatic basis's requests.
ALONE, PAIRS = "alone", "pairs"


class Binned(Cut):
    indicators = False

    @property
    def n_bins(self) -> int:
        return len(self.cuts) - 1

    @property
    def size(self) -> int:
        return len(self.tables)

    @cached_property
    def tables(self) -> Floats:
        """Atoms by bins."""
        return self._tables() if self.n_bins > 1 else np.zeros((0, 1))

    @abstractmethod
    def _tables(self) -> Floats: ...

    @property
    def code_key(self) -> object:
        return self.request.column, self.cuts.tobytes()

    def coding(self, table: Table, members: Ints) -> Coding:
        def codes() -> Any:
            values = table.numbers([self.request.column])[:, 0]
            return _core.bin_codes(values, self.cuts[1:-1], table.threads)

        tables = np.zeros((len(members), self.n_bins))
        tables[members < self.size] = self.tables[members[members < self.size]]
        return Coding(codes, tables)

    def evaluate(self, table: Table) -> Sparse:
        codes = self.coding(table, np.arange(0)).codes()
        return sp.csr_array(self.tables.T)[codes].tocsc()

    def stretches(self) -> Ints:
        """A number for each atom, shared by those that rise, or fall, at about the same place."""
        changes, count = np.diff(self.tables), 4 if self.request.shape == PAIRS else 8
        places = np.abs(changes) @ np.arange(self.n_bins - 1) / np.abs(changes).sum(axis=1)
        return np.asarray(2 * (places * count // self.n_bins) + (changes.sum(axis=1) > 0), np.int64)

    def record(self, member: int) -> dict[str, Any]:
        values = self.tables[member]
        changes = np.flatnonzero(np.diff(values))
        edges = self.cuts[1:-1][changes].tolist()
        return {"kind": "table", "edges": edges, "values": values[np.r_[changes, -1]].tolist()}


class Steps(Binned):
    """For each cut, the indicator of being above it. In pairs, that of the other side follows."""

    indicators = True

    def _tables(self) -> Floats:
        above = 1 - np.tri(self.n_bins - 1, self.n_bins)
        return np.vstack([above, 1 - above]) if self.request.shape == PAIRS else above


class Bands(Binned):
    """The indicator of each bin but the outer two."""

    indicators = True

    def _tables(self) -> Floats:
        return np.eye(self.n_bins)[1:-1]


class Ramps(Binned):
    """Hinges of the rank, up and then down from `degree` knots, and the rank itself.

    In pairs the rank is centred, so that a product of two is no main effect. Alone, the column's
    own value follows it.
    """

    @cached_property
    def _knots(self) -> Floats:
        return np.unique(np.linspace(0, self.n_bins - 1, self.request.degree + 2).round())[1:-1]

    @property
    def n_hinges(self) -> int:
        return 2 * len(self._knots)

    def _tables(self) -> Floats:
        last, shape = self.n_bins - 1, self.request.shape
        ranks, knots = np.arange(self.n_bins) / last, self._knots[:, None] / last
        hinges = np.vstack([(ranks - knots) / (1 - knots), 1 - ranks / knots]).clip(0)
        lines = [2 * ranks - 1 if shape == PAIRS else ranks]
        return np.vstack([hinges, *lines, *([self._values()] if shape == ALONE else [])])

    def _values(self) -> Floats:
        """The middle of each bin. The outer ones count as no wider than twice their neighbours."""
        edges, widths = self.cuts.copy(), np.diff(self.cuts)
        edges[0] = max(edges[0], edges[1] - 2 * widths[1])
        edges[-1] = min(edges[-1], edges[-2] + 2 * widths[-2])
        middles = edges[:-1] + np.diff(edges) / 2
        return np.asarray((middles - middles[0]) / (middles[-1] - middles[0]))
