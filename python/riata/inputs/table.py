"""A table of columns, each read and validated when it is first used."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from riata import _core
from riata.inputs.chunks import refuse_streamed
from riata.inputs.doubts import doubt_about_factor
from riata.inputs.levels import Level, Tally, as_objects, plain_levels, to_days, to_labels
from riata.inputs.schema import Schema
from riata.inputs.sources import (
    ArraySource,
    Block,
    Kinds,
    Source,
    SparseSource,
    as_block,
    open_frame,
    open_record,
    to_array,
)
from riata.inputs.values import Kind, Values, describe_rows, is_missing
from riata.support.types import Bools, Floats, Ints

_MISSING = "a missing value (NaN or null)"
_MOST_FAULTS_SHOWN = 30
_CELLS_PER_CHUNK = 1 << 20
_ROWS_SAMPLED = 256
# A block is searched whole if one in this many of its columns is wanted.
_LEAST_READ_WHOLE = 16


def read_table(X: Any) -> Table:
    """An array, array-like, sparse matrix or data frame as a `Table`; X is never changed."""
    if isinstance(X, Table):
        return X
    refuse_streamed(X, "X")
    source = (
        None if isinstance(X, np.ndarray) or sp.issparse(X) else open_record(X) or open_frame(X)
    )
    if source is None:
        matrix: Any = X if sp.issparse(X) else to_array(X)
        if matrix.ndim != 2:
            raise ValueError(
                f"Expected a 2D array or a table for X, got a {matrix.ndim}D {type(X).__name__}. "
                "Reshape your data with X.reshape(-1, 1) if it has a single feature, or "
                "X.reshape(1, -1) if it is a single sample"
            )
        source = SparseSource(matrix) if sp.issparse(matrix) else ArraySource(matrix)
    for size, unit in zip(source.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={source.shape}) while a minimum of 1 is required."
            )
    return Table(source)


def refuse(faults: dict[str, list[str]]) -> None:
    """Raise one error for the faults of some tables, by role, if there are any."""
    if lines := [line for own in faults.values() for line in own]:
        if len(lines) > _MOST_FAULTS_SHOWN:
            lines[_MOST_FAULTS_SHOWN:] = [f"and {len(lines) - _MOST_FAULTS_SHOWN} more"]
        roles = " and ".join(role for role, own in faults.items() if own)
        raise ValueError(f"Input {roles} cannot be used: " + ";\n  ".join(lines))


class Table:
    """Columns by position. `role` names the table in errors."""

    def __init__(self, source: Source, role: str = "X") -> None:
        self.n_rows, width = source.shape
        self.schema = Schema(width, source.names, is_numbered=source.is_numbered)
        self.role = role
        # What errors call the first row, which is not 0 in the middle of a stream.
        self.first_row = 0
        # For validation, which reads every value.
        self.threads = 1
        # Whether its missing labels lie on rows that have been dropped, and so are no fault.
        self.is_excused = False
        # Whether these rows are to be predicted, so that a new level gets the average.
        self.is_new = False
        self._source = source
        self._filled_rows: dict[int, Ints] = {}
        # Where each column is in the source, or -1 if it is not there.
        self._places = np.arange(width)
        # By place in the source, and shared among rearrangements of the table:
        self._blocks: list[Block] = []
        self._block_of = np.full(width, -1)
        self._offset = np.zeros(width, dtype=np.int64)
        self._finite = np.zeros(width, dtype=bool)
        self._labels: dict[int, tuple[Ints, Values]] = {}

    @property
    def n_columns(self) -> int:
        return self.schema.n_columns

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.schema.names

    @property
    def is_sparse(self) -> bool:
        return isinstance(self._source, SparseSource)

    @property
    def kinds(self) -> Kinds:
        """The `Kind` of each column."""
        return self._source.kinds[self._places]

    def rearranged(
        self, schema: Schema, positions: Ints | None = None, role: str | None = None
    ) -> Table:
        """All columns, or those at `positions` (-1 for an absent one), under another schema."""
        table = copy.copy(self)
        table.schema, table.role = schema, role or self.role
        if positions is not None:
            table._places = np.where(positions < 0, -1, self._places[positions])
        return table

    def aligned(self, schema: Schema, owner: str) -> Table:
        """The table with its columns where `schema` has them; `owner` is named in errors."""
        return self.rearranged(schema, schema.places_in(self.schema, owner))

    def numbers(self, positions: ArrayLike) -> Floats:
        """The given columns as a new matrix of finite floats."""
        places = self._valid_places(positions)
        if isinstance(self._source, SparseSource):
            return np.asarray(self._source.matrix[:, places].toarray(order="F"))
        groups = list(self._by_block(places))
        if len(groups) == 1:
            block, chosen = groups[0]
            return _take(block, self._offset[places]).astype(np.float64, order="F")
        numbers = np.empty((self.n_rows, len(places)), order="F")
        for block, chosen in groups:
            numbers[:, chosen] = _take(block, self._offset[places[chosen]])
        return numbers

    def column_at(self, position: int, rows: Ints) -> Floats:
        """A numeric column on some rows."""
        self._valid_places([position])
        return self._loaded(position)[rows].astype(np.float64)

    def has_dates(self, position: int) -> bool:
        """Whether a column of times holds dates, rather than durations."""
        first = as_objects(self.labels(position, allow_missing=True)[1][:1])
        return not any(isinstance(own, timedelta) for own in first)

    def chunks(self, positions: Ints) -> Iterator[Floats]:
        """`numbers(positions)`, a few columns at a time."""
        step = max(8, _CELLS_PER_CHUNK // self.n_rows)
        for start in range(0, len(positions), step):
            yield self.numbers(positions[start : start + step])

    def nonzeros(self, positions: Ints) -> sp.csc_array[np.float64]:
        """The given columns as a canonical sparse matrix of finite floats."""
        if isinstance(self._source, SparseSource):
            matrix, places = self._source.matrix, self._valid_places(positions)
            whole = np.array_equal(places, np.arange(matrix.shape[1]))
            return matrix if whole else matrix[:, places]
        parts = [sp.csc_array(chunk) for chunk in self.chunks(positions)]
        return sp.hstack(parts, format="csc") if parts else sp.csc_array((self.n_rows, 0))

    def borrow(self, positions: Ints) -> tuple[list[Block], Ints]:
        """Dense blocks, not copied, and each given column's number among all their columns."""
        return self._borrow(self._valid_places(positions))

    def _borrow(self, places: Ints) -> tuple[list[Block], Ints]:
        blocks, numbers, start = [], self._offset[places], 0
        for block, chosen in self._by_block(places):
            blocks.append(block)
            numbers[chosen] += start
            start += block.shape[1]
        return blocks, numbers

    def labels(self, position: int, *, allow_missing: bool = False) -> tuple[Ints, Values]:
        """Each row's place among the column's sorted levels (-1 if missing), and those levels."""
        self._require(np.array([position]))
        place = int(self._places[position])
        if place not in self._labels:
            # Clusters and folds may be labelled by anything, such as periods or tuples.
            if self._source.kinds[place] == Kind.OTHER and self.role == "X":
                raise self._unreadable(position)
            self._labels[place] = self._source.labels(place)
        if not (allow_missing or self.is_excused) and self._labels[place][0].min() < 0:
            self.validate(labels=[position])
        return self._labels[place]

    def declared(self, position: int) -> list[Level]:
        """A categorical column's levels in their declared order, unless that is the sorted one."""
        place = int(self._places[position])
        levels = (
            self._source.declared(place) if self._source.kinds[place] == Kind.CATEGORY else None
        )
        if levels is None:
            return []
        codes, ordered = to_labels(levels)
        is_sorted = (np.diff(codes := codes[codes >= 0]) > 0).all()
        return [] if is_sorted else plain_levels(ordered[codes])

    def validate(
        self, numbers: ArrayLike = (), labels: Iterable[int] = (), guessed: Iterable[int] = ()
    ) -> None:
        """Raise one error that lists the `faults`."""
        refuse({self.role: self.faults(numbers, labels, guessed)})

    def faults(
        self, numbers: ArrayLike = (), labels: Iterable[int] = (), guessed: Iterable[int] = ()
    ) -> list[str]:
        """A line for each fault in the given columns.

        `numbers` must be finite numbers and `labels` must have no missing values. `guessed` columns
        are about to be taken for factors only because of their kind, so they must look like ones.
        """
        positions, labels = np.asarray(numbers, dtype=np.int64), list(labels)
        self._require(np.append(positions, labels) if labels else positions)
        faults = list(self._number_faults(positions[~self._finite[self._places[positions]]]))
        for position in labels:
            missing = self.labels(position, allow_missing=True)[0] < 0
            if missing.any() and not self.is_excused:
                faults.append((position, self.describe_rows(missing, _MISSING)))
        for position in guessed:
            tally = Tally.of(*self.labels(position, allow_missing=True))
            kind = Kind(self._source.kinds[self._places[position]])
            doubt = doubt_about_factor(kind, tally, self.n_rows)
            faults += [(position, doubt)] if doubt else []
        return [f"{self._subject(position)} has {fault}" for position, fault in sorted(faults)]

    def holes(self, positions: ArrayLike) -> dict[int, Ints]:
        """The rows at which each of the given columns is missing, for those that have any."""
        positions = np.asarray(positions, dtype=np.int64)
        found = self.numeric_holes(positions)
        for position in positions[~self.are_numeric(positions)].tolist():
            found[position] = np.flatnonzero(self.labels(position, allow_missing=True)[0] < 0)
        return {position: rows for position, rows in found.items() if len(rows)}

    def numeric_holes(self, positions: Ints) -> dict[int, Ints]:
        """As `holes`, for those of the columns that hold numbers or dates."""
        self._require(positions)
        numeric = positions[self.are_numeric(positions) & ~self._finite[self._places[positions]]]
        if len(numeric):
            self._finite[self._places[numeric]] = ~self._are_faulty(self._places[numeric])
        faulty = numeric[~self._finite[self._places[numeric]]].tolist()
        found = ((own, np.flatnonzero(np.isnan(self._loaded(own)))) for own in faulty)
        return {position: rows for position, rows in found if len(rows)}

    def are_numeric(self, positions: Ints) -> Bools:
        """Only X may have dates in the place of numbers."""
        kinds = self._source.kinds[self._places[positions]]
        return np.asarray((kinds == Kind.NUMBER) | ((kinds == Kind.TIME) & (self.role == "X")))

    def filled_rows(self, position: int) -> Ints:
        """Where a column had holes before it was `filled`."""
        return self._filled_rows.get(self._places[position], np.arange(0))

    def known_sums(self, position: int, weights: Floats) -> tuple[float, float]:
        """The weighted sum of the finite values of a column with `holes`, and their weight."""
        values = self._loaded(position)
        is_known = np.isfinite(values)
        return float(weights[is_known] @ values[is_known]), float(weights @ is_known)

    def filled(self, fills: dict[int, float]) -> Table:
        """The table with these values in the `holes` of some numeric columns."""
        table, places = copy.copy(self), self._places[list(fills)]
        if not fills:
            return table
        holes = (np.flatnonzero(np.isnan(self._loaded(position))) for position in fills)
        table._filled_rows = self._filled_rows | dict(zip(places.tolist(), holes, strict=True))
        table._finite = self._finite.copy()
        if isinstance(self._source, SparseSource):
            matrix = self._source.matrix.copy()
            by_place = np.full(len(self._finite), np.nan)
            by_place[places] = list(fills.values())
            entries = np.flatnonzero(np.isnan(matrix.data))
            matrix.data[entries] = by_place[matrix.indptr.searchsorted(entries, side="right") - 1]
            table._source = SparseSource(matrix)
            return table
        block = np.empty((self.n_rows, len(fills)), order="F")
        for column, (position, fill) in zip(block.T, fills.items(), strict=True):
            column[:] = self._loaded(position)
            column[np.isnan(column)] = fill
        table._block_of = self._block_of.copy()
        table._offset = self._offset.copy()
        table._block_of[places] = len(self._blocks)
        table._offset[places] = np.arange(len(places))
        table._blocks = [*self._blocks, block]
        return table

    def describe_rows(self, flags: NDArray[np.bool_], what: str) -> str:
        return describe_rows(flags, what, self.first_row)

    def is_blank(self, position: int) -> bool:
        """Whether every value of a column is missing, so that its kind is anyone's guess."""
        return all(map(is_missing, self._source.column(int(self._places[position]))))

    def checksums(self) -> NDArray[np.uint64]:
        """For each column, odd checksums of its numbers and of its labels, or 0 if not yet read."""
        sums = np.zeros((2, len(self._block_of)), dtype=np.uint64)
        if isinstance(self._source, SparseSource):
            matrix = self._source.matrix
            sums[0] = 2 * zlib.crc32(matrix.data.data, zlib.crc32(matrix.indices.data)) + 1
        read = np.flatnonzero(self._block_of >= 0)
        for block, chosen in self._by_block(read):
            sums[0, read[chosen]] = _checksums(block)[self._offset[read[chosen]]]
        for place, (codes, levels) in self._labels.items():
            text = repr(levels.tolist()).encode()
            sums[1, place] = 2 * zlib.crc32(codes.data, zlib.crc32(text)) + 1
        return sums[:, self._places]

    def _subject(self, position: int) -> str:
        if self.names is None and self.role != "X":
            return self.role if self.n_columns == 1 else f"column {position}"
        return f"column {self.schema.name(position)!r}"

    def _unreadable(self, position: int) -> TypeError:
        return TypeError(
            f"Input {self.role} cannot be used: each value in this argument must be a string or a "
            f"real number, and {self._subject(position)} holds something else"
        )

    def _require(self, positions: Ints) -> None:
        if absent := sorted(set(positions[self._places[positions] < 0].tolist())):
            names = [self.schema.name(position) for position in absent[:_MOST_FAULTS_SHOWN]]
            raise ValueError(f"X is missing {len(absent)} column(s) seen at fit time: {names}")

    def _valid_places(self, positions: ArrayLike) -> Ints:
        places = self._places[np.asarray(positions, dtype=np.int64)]
        if not (self._finite[places] & (places >= 0)).all():
            self.validate(positions)
        return places

    def _by_block(self, places: Ints) -> Iterator[tuple[Block, Ints]]:
        """The blocks that hold `places`, each with the entries of `places` that it holds."""
        if len(places) and len(self._blocks) == 1:
            yield self._blocks[0], np.arange(len(places))
        elif len(places):
            owners = self._block_of[places]
            order = np.argsort(owners, kind="stable")
            for chosen in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
                yield self._blocks[owners[chosen[0]]], chosen

    def _number_faults(self, positions: Ints) -> Iterator[tuple[int, str]]:
        if not len(positions):
            return
        numeric = self.are_numeric(positions)
        for position in positions[~numeric].tolist():
            yield position, self._why_not_numbers(position)
        positions = positions[numeric]
        places = self._places[positions]
        faulty = self._are_faulty(places)
        self._finite[places] = ~faulty
        for position in positions[faulty].tolist():
            values = self._loaded(position)
            if np.isnan(values).any():
                yield position, self.describe_rows(np.isnan(values), _MISSING)
            if np.isinf(values).any():
                yield position, self.describe_rows(np.isinf(values), "infinity")

    def _loaded(self, position: int) -> Values:
        """A numeric column that has been looked at, with any faults."""
        place = self._places[position]
        if isinstance(self._source, SparseSource):
            return self._source.column(place)
        return np.asarray(self._blocks[self._block_of[place]][:, self._offset[place]])

    def _why_not_numbers(self, position: int) -> str:
        kind = self._source.kinds[self._places[position]]
        if kind == Kind.TIME:
            return "dates or times: turn them into numbers, such as days since some date"
        codes, levels = self.labels(position, allow_missing=True)
        if not len(levels):
            return self.describe_rows(codes < 0, _MISSING)
        held = {Kind.TEXT: "text", Kind.CATEGORY: "categories"}.get(kind, "objects")
        first = levels.tolist()[codes[codes >= 0][0]]
        return f"{self.describe_rows(codes >= 0, held)} ({first!r}), where numbers are needed"

    def _days(self, place: int) -> Block:
        """A column of dates as a block of numbers."""
        position = int(np.argmax(self._places == place))
        codes, levels = self.labels(position, allow_missing=True)
        if (is_odd := np.isnan(days := to_days(levels))).any():
            fault = Tally.of(codes, levels).describe(is_odd, "a value that is no date")
            refuse({self.role: [f"{self._subject(position)} has {fault}: parse or correct it"]})
        return np.append(days, np.nan)[codes, None]

    def _are_faulty(self, places: Ints) -> Bools:
        """Load numeric columns, and flag those that hold NaN or infinity."""
        if isinstance(self._source, SparseSource):
            matrix = self._source.matrix
            flags = np.zeros(len(self._finite), dtype=bool)
            if _core.non_finite_columns([matrix.data[:, None]], self.threads)[0]:
                entries = np.flatnonzero(~np.isfinite(matrix.data))
                flags[matrix.indptr.searchsorted(entries, side="right") - 1] = True
            return flags[places]
        wanted = np.zeros(len(self._block_of), dtype=bool)
        wanted[places] = True
        if len(unread := (wanted & (self._block_of < 0)).nonzero()[0]):
            is_date = self._source.kinds[unread] == Kind.TIME
            with np.errstate(all="ignore"):
                loaded = [] if is_date.all() else self._source.blocks(unread[~is_date])
            loaded += [(self._days(int(own[0])), own) for own in unread[is_date, None]]
            for block, held in loaded:
                self._block_of[held] = len(self._blocks)
                self._offset[held] = np.arange(len(held))
                self._blocks.append(block)
        blocks, numbers = self._borrow(places)
        if len(blocks) == 1 and len(places) * _LEAST_READ_WHOLE < blocks[0].shape[1]:
            blocks = [as_block(blocks[0][:, numbers])]
            numbers = np.arange(len(places))
        return _core.non_finite_columns(blocks, self.threads)[numbers]


def _checksums(block: Block) -> NDArray[np.uint64]:
    """A sum of bits sees any one change. A weighted sample sees new orders, signs and scales."""
    bits = block.view(f"u{block.itemsize}")
    sample = bits[:: max(1, len(bits) // _ROWS_SAMPLED)] >> 20
    totals = bits.sum(axis=0, dtype=np.uint64) + np.arange(len(sample), dtype=np.uint64) @ sample
    return np.asarray(2 * totals + 1)


def _take(block: Block, offsets: Ints) -> Block:
    """`block[:, offsets]`, as a view if they are a run."""
    if len(offsets) == 1 or (np.diff(offsets) == 1).all():
        return block[:, offsets[0] : offsets[-1] + 1]
    return block[:, offsets]
