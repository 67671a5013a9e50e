"""Blocks of rows, and the data set whose only block is a table in memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from riata.basis import Statistics, TableStatistics
from riata.inputs import Schema, Table, Vector
from riata.inputs.sources import Kinds
from riata.inputs.vectors import NO_WEIGHT
from riata.support.types import Bools, Floats, Ints

B = TypeVar("B")
T = TypeVar("T")
Merge: TypeAlias = Callable[[T, T], T]


class Blocks(ABC, Generic[B]):
    """Tasks and merges must be pure functions that can be pickled."""

    @abstractmethod
    def reduce(self, task: Callable[[B], T], merge: Merge[T]) -> T:
        """One pass: `task` on every block, with the results merged in the order of the rows."""

    @property
    def whole(self) -> B | None:
        """The only block, if it stays in memory."""
        return None

    def map(self, function: Callable[[B], T]) -> Blocks[T]:
        """`function` of each block: at once in memory, and else in every pass."""
        return _Mapped(self, function) if self.whole is None else Whole(function(self.whole))


class Whole(Blocks[B]):
    def __init__(self, block: B) -> None:
        self._block = block

    def reduce(self, task: Callable[[B], T], merge: Merge[T]) -> T:
        return task(self._block)

    @property
    def whole(self) -> B:
        return self._block


@dataclass(frozen=True)
class _Mapped(Blocks[B]):
    source: Blocks[Any]
    function: Callable[[Any], B]

    def reduce(self, task: Callable[[B], T], merge: Merge[T]) -> T:
        return self.source.reduce(partial(_composed, task, self.function), merge)


def _composed(outer: Callable[[B], T], inner: Callable[[Any], B], block: Any) -> T:
    return outer(inner(block))


@dataclass(frozen=True)
class Part:
    """Some rows of X and of the arguments that go with it. Perhaps none of them has weight."""

    table: Table
    vectors: dict[str, Vector | None]
    weights: Floats
    threads: int
    first_weighted: int = 0
    """How many earlier rows have weight, if the data set counts them."""

    def vector(self, role: str) -> Vector:
        vector = self.vectors[role]
        assert vector is not None
        return vector

    def strata(self) -> Ints | None:
        """Each row's place among the levels of `strata`, if that was given."""
        return None if (own := self.vectors.get("strata")) is None else own.labels()[0]

    def table_of(self, role: str) -> Table:
        """X, or an argument with a name for each of its columns."""
        if role == "X":
            return self.table
        vector = self.vector(role)
        return vector.table.rearranged(Schema(len(vector.names), tuple(vector.names)))


@dataclass(frozen=True)
class Layout:
    """The columns of X and of each argument that was given, by role."""

    schemas: dict[str, Schema]
    kinds: dict[str, Kinds]
    from_x: frozenset[str]
    """The arguments that name columns of X."""

    @classmethod
    def of(cls, part: Part) -> Layout:
        given = {role: own for role, own in part.vectors.items() if own is not None}
        tables = {role: part.table_of(role) for role in ("X", *given)}
        return cls(
            {role: table.schema for role, table in tables.items()},
            {role: table.kinds for role, table in tables.items()},
            frozenset(role for role, vector in given.items() if vector.is_from_x),
        )

    def column(self, role: str, position: int = 0) -> str | None:
        """The column of X that an argument came from, if any."""
        return self.schemas[role].name(position) if role in self.from_x else None


class Dataset(Blocks[Part]):
    """X and the arguments of `fit` that go with it."""

    X: Any
    """As the user gave it."""
    threads: int
    counts_weighted: bool = True
    """Whether parts know their `first_weighted`."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def size(self) -> tuple[int, int] | None:
        """The number of rows, and of those with weight, once they have been counted."""

    @abstractmethod
    def statistics(self, role: str = "X") -> Statistics: ...

    @abstractmethod
    def transformed(self, step: Callable[[Part], Part]) -> Dataset:
        """The same rows after a step, which may take weight from some or add a vector."""

    def rows_with_weight(self) -> Bools:
        return np.concatenate(self.reduce(_has_weight, add))

    def has(self, role: str) -> bool:
        return role in self.layout.schemas


def _has_weight(part: Part) -> list[Bools]:
    return [part.weights > 0]


class InMemory(Whole[Part], Dataset):
    def __init__(self, X: Any, part: Part) -> None:
        if not (largest := part.weights.max()):
            raise ValueError(NO_WEIGHT)
        super().__init__(replace(part, weights=part.weights / largest))
        self.X, self.threads, self._layout = X, part.threads, Layout.of(part)
        self._size = part.table.n_rows, int((self.whole.weights > 0).sum())

    def transformed(self, step: Callable[[Part], Part]) -> Dataset:
        return InMemory(self.X, step(self.whole))

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def size(self) -> tuple[int, int]:
        return self._size

    def statistics(self, role: str = "X") -> Statistics:
        return TableStatistics(self.whole.table_of(role), self.whole.weights)
