"""Passes over the chunks of a table, whatever holds them."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Sized
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray

from riata.basis import Statistics
from riata.data.blocks import Dataset, Layout, Merge, Part, T
from riata.data.intake import Intake
from riata.data.statistics import StreamStatistics
from riata.inputs.chunks import is_streamed
from riata.inputs.sources import Kinds
from riata.inputs.values import Kind
from riata.inputs.vectors import NO_WEIGHT, are_equal

Opener: TypeAlias = Callable[["Chunk"], Part]

NO_ROWS = "X has 0 sample(s) while a minimum of 1 is required."
CHANGED = (
    "X changed between passes: {}. Every pass must give the same chunks in the same order, so do "
    "not shuffle, sample or write to the data, and start the stream afresh each time"
)
_BLANK = -1


class Chunk(NamedTuple):
    """Some rows of X and of the arguments that go with it, as the user's library holds them."""

    X: Any
    given: dict[str, Any]
    first_row: int
    first_weighted: int = 0


class _Rules(NamedTuple):
    """What all chunks must share, taken from the first."""

    intake: Intake
    layout: Layout
    weight_unit: float
    threads: int
    compares_kinds: bool
    """Whether a basis picks columns by kind, so that even an unused column's kind matters."""
    steps: tuple[Callable[[Part], Part], ...] = ()


class Census(NamedTuple):
    """What a pass saw, for comparison with other passes."""

    n_rows: int
    n_weighted: int
    checksums: NDArray[np.uint64]
    is_read: NDArray[np.bool_]

    @classmethod
    def of(cls, part: Part) -> Census:
        own = [v.table for v in part.vectors.values() if v is not None and not v.is_from_x]
        sums = np.hstack([table.checksums() for table in (part.table, *own)])
        placed = sums * np.uint64(2 * part.table.first_row + 1)
        return cls(part.table.n_rows, int(np.count_nonzero(part.weights)), placed, sums > 0)

    def merged(self, other: Census) -> Census:
        counts = self.n_rows + other.n_rows, self.n_weighted + other.n_weighted
        return Census(*counts, self.checksums + other.checksums, self.is_read & other.is_read)

    def confirmed_by(self, later: Census) -> Census:
        """All that the two passes saw, if they agree."""
        if later.n_rows != self.n_rows:
            raise ValueError(CHANGED.format(f"it had {self.n_rows:,} rows, then {later.n_rows:,}"))
        if (self.is_read & later.is_read & (self.checksums != later.checksums)).any():
            raise ValueError(CHANGED.format("its values, or their order, differ"))
        checksums = np.where(self.is_read, self.checksums, later.checksums)
        return self._replace(checksums=checksums, is_read=self.is_read | later.is_read)


class Stream(Dataset):
    def __init__(self, X: Any, given: dict[str, Any], threads: int, intake: Intake) -> None:
        self.X, self.threads = X, threads
        self._given, self._intake = given, intake
        self._threads_per_chunk = threads
        self._census: Census | None = None

    @abstractmethod
    def _peek(self, look: Callable[[Chunk], T]) -> T:
        """`look` at the first chunk that has rows."""

    @abstractmethod
    def _run(self, opener: Opener, task: Callable[[Part], T], merge: Merge[T]) -> T | None:
        """`task` on each chunk that has rows, merged in order. None if there are none."""

    @property
    def layout(self) -> Layout:
        return self._rules.layout

    @property
    def size(self) -> tuple[int, int] | None:
        return None if self._census is None else self._census[:2]

    def statistics(self, role: str = "X") -> Statistics:
        return StreamStatistics(self, role)

    def transformed(self, step: Callable[[Part], Part]) -> Dataset:
        rules, stream = self._rules, copy.copy(self)
        vars(stream)["_rules"] = rules._replace(steps=(*rules.steps, step))
        stream._census, stream.counts_weighted = None, False
        return stream

    def reduce(self, task: Callable[[Part], T], merge: Merge[T]) -> T:
        return self._pass(self._rules, task, merge)

    @cached_property
    def _rules(self) -> _Rules:
        layout, unit, kinds = self._peek(partial(_survey, self._intake))
        rules = _Rules(self._intake, layout, unit, self._threads_per_chunk, compares_kinds=False)
        if (kinds == _BLANK).any():
            kinds = self._pass(rules, _kinds, lambda one, two: np.where(one == _BLANK, two, one))
        layout.kinds["X"] = np.where(kinds == _BLANK, layout.kinds["X"], kinds)
        return rules._replace(compares_kinds=self._intake.picks_by_kind)

    def _pass(self, rules: _Rules, task: Callable[[Part], T], merge: Merge[T]) -> T:
        opener = partial(_open, rules)
        outcome: tuple[T, Census] | None = self._run(
            opener, partial(_counted, task), partial(_merge_counted, merge)
        )
        if outcome is None:
            raise ValueError(CHANGED.format("it gave rows, and then none"))
        result, census = outcome
        self._census = census if self._census is None else self._census.confirmed_by(census)
        for role, given in self._given.items():
            if is_in_memory(given) and len(given) != census.n_rows:
                raise ValueError(
                    f"Found inconsistent numbers of samples: X has {census.n_rows} rows, "
                    f"but {role} has {len(given)}"
                )
        if not census.n_weighted:
            raise ValueError(NO_WEIGHT)
        return result


def is_in_memory(given: Any) -> bool:
    """Whether an argument holds a value for each row of the stream, rather than naming columns."""
    if isinstance(given, list | tuple):
        return not all(isinstance(entry, str) for entry in given) or len(set(given)) < len(given)
    return isinstance(given, Sized) and not (isinstance(given, str) or is_streamed(given))


def rows_of(given: Any, start: int, count: int) -> Any:
    """What an argument holds for some rows."""
    return getattr(given, "iloc", given)[start : start + count] if is_in_memory(given) else given


def _read(intake: Intake, chunk: Chunk) -> Part:
    part = intake.read(chunk.X, chunk.given)
    _require_same_order(chunk)
    for each in (
        part.table,
        *(vector.table for vector in part.vectors.values() if vector is not None),
    ):
        each.first_row = chunk.first_row
    return replace(part, first_weighted=chunk.first_weighted)


def _require_same_order(chunk: Chunk) -> None:
    """One chunk cannot show that two indexes hold the same rows, only that one was reordered."""
    for role, given in chunk.given.items():
        if is_pandas_dataframe(chunk.X) and (is_pandas_series(given) or is_pandas_dataframe(given)):
            indexes = chunk.X.index, given.index
            if not (are_equal(*indexes) or all(i.is_monotonic_increasing for i in indexes)):
                raise ValueError(
                    f"{role} is not aligned with X: its index is in another order. Make it a "
                    f"column of X, or pass {role}.to_numpy() to match rows by position"
                )


def _survey(intake: Intake, chunk: Chunk) -> tuple[Layout, float, Kinds]:
    part = intake.admit(_read(intake, chunk), checks=True)
    return Layout.of(part), float(part.weights.max()) or 1.0, _kinds(part)


def _kinds(part: Part) -> Kinds:
    """The kinds of the columns, where their values show them."""
    table, kinds = part.table, part.table.kinds.copy()
    if table.names is not None:
        kinds[[position for position in table.schema.inputs if table.is_blank(position)]] = _BLANK
    return kinds


def _open(rules: _Rules, chunk: Chunk) -> Part:
    part = _read(rules.intake, chunk)
    where = f"The chunk that starts at row {chunk.first_row:,}"
    table = part.table
    schema = rules.layout.schemas["X"]
    expected = rules.layout.kinds["X"]
    if table.n_columns != schema.n_columns or set(table.names or ()) != set(schema.names or ()):
        odd = sorted(set(table.names or ()) ^ set(schema.names or ()))[:10]
        raise ValueError(
            f"{where} has other columns than the first chunk: {table.n_columns} against "
            f"{schema.n_columns}" + (f", and only one of them has {odd}" if odd else "")
        )
    table = table.aligned(schema, "the first chunk")
    if rules.compares_kinds:
        inputs = schema.inputs
        for position in inputs[table.kinds[inputs] != expected[inputs]].tolist():
            kinds = Kind(table.kinds[position]), Kind(expected[position])
            if set(kinds) != {Kind.TEXT, Kind.CATEGORY} and not table.is_blank(position):
                raise ValueError(
                    f"{where} has values of kind {kinds[0].name.lower()} in column "
                    f"{schema.name(position)!r}, where earlier ones are of kind "
                    f"{kinds[1].name.lower()}. Correct the values, or give the reader a dtype"
                )
    part = rules.intake.admit(replace(part, table=table, threads=rules.threads))
    part = replace(part, weights=part.weights / rules.weight_unit)
    for step in rules.steps:
        part = step(part)
    return part


def _counted(task: Callable[[Part], T], part: Part) -> tuple[T, Census]:
    # The census comes second, to cover the columns that the task has read.
    return task(part), Census.of(part)


def _merge_counted(
    merge: Merge[T], first: tuple[T, Census], second: tuple[T, Census]
) -> tuple[T, Census]:
    return merge(first[0], second[0]), first[1].merged(second[1])
