"""The columns that a model was fitted on, and how later tables are matched with them."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from riata.storage import record
from riata.support.types import Ints


@record("columns")
@dataclass(frozen=True)
class Schema:
    """Column names (None for an array), and which columns are not inputs: y, weights and such."""

    n_columns: int
    names: tuple[str, ...] | None = None
    reserved: tuple[int, ...] = ()
    is_numbered: bool = False
    """Whether the names are a frame's integer labels, which match columns but do not name them."""
    groupings: tuple[int, ...] = ()
    """The reserved columns that a basis may still name: fixed effects and clusters."""

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names, if scikit-learn would take them for such."""
        return None if self.is_numbered else self.names

    @property
    def inputs(self) -> Ints:
        """The positions of the columns that a basis may use."""
        columns = np.arange(self.n_columns)
        return np.delete(columns, self.reserved) if self.reserved else columns

    def named(self, names: Any) -> Schema:
        """With these names for its columns."""
        listed = tuple(map(str, names)) if np.ndim(names) == 1 else ()
        if not len(listed) == len(set(listed)) == self.n_columns:
            raise ValueError(
                f"feature_names must list a different name for each of X's {self.n_columns} "
                f"columns, not {reprlib.repr(names)}"
            )
        return replace(self, names=listed, is_numbered=False)

    def require_inputs(self) -> Ints:
        """`inputs`, of which there must be some."""
        if not len(inputs := self.inputs):
            raise ValueError("X has no inputs: other arguments of fit name all of its columns")
        return inputs

    def name(self, position: int) -> str:
        """A column's name; an array's columns are x0, x1, ..."""
        if self.names is None:
            return f"x{position}"
        return "x" * self.is_numbered + self.names[position]

    def positions(self, columns: Any) -> Ints:
        """The distinct positions, in order, of one or several columns given by name or position."""
        if isinstance(columns, slice):
            return np.arange(self.n_columns)[columns]
        if isinstance(columns, set | frozenset | Iterator):
            # A set has no order to give the terms, and an iterator can be read only once.
            raise ValueError(f"Give columns as a list, not as a {type(columns).__name__}")
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        listed = list(columns) if several else [columns]
        if listed and all(isinstance(column, bool | np.bool_) for column in listed):
            if len(listed) != self.n_columns:
                raise ValueError(f"A mask of columns needs {self.n_columns} entries")
            return np.flatnonzero(listed)
        return np.array(list(dict.fromkeys(map(self._position, listed))), dtype=np.int64)

    def places_in(self, other: Schema, owner: str) -> Ints | None:
        """Where another table has each column, or -1; None if in the same places.

        Frames are matched by name, and a column that is absent is an error only once it is used.
        `owner` is named in errors.
        """
        if self.names is not None and other.names is not None:
            if self.names == other.names:
                return None
            return np.array([other._position_of.get(name, -1) for name in self.names])
        if other.n_columns == self.n_columns:
            return None
        inputs = self.inputs
        if other.n_columns != len(inputs):
            raise ValueError(
                f"X has {other.n_columns} features, but {owner} is expecting "
                f"{len(inputs)} features as input"
            )
        places = np.full(self.n_columns, -1)
        places[inputs] = np.arange(len(inputs))
        return places

    def to_state(self) -> dict[str, Any]:
        """The schema as JSON-able values."""
        names = None if self.names is None else list(self.names)
        state = {"n_columns": self.n_columns, "names": names, "reserved": list(self.reserved)}
        return state | {"is_numbered": self.is_numbered, "groupings": list(self.groupings)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        """The inverse of `to_state`."""
        count = state["n_columns"]
        names = state["names"]
        reserved = state["reserved"]
        if not (
            type(count) is int
            and 0 < count < 2**30
            and all(type(position) is int and 0 <= position < count for position in reserved)
            and (names is None or len(names) == len(set(names)) == count)
            and all(isinstance(name, str) for name in names or ())
        ):
            raise ValueError("The saved columns are damaged")
        names = None if names is None else tuple(names)
        groupings = tuple(state.get("groupings", ()))
        return cls(count, names, tuple(reserved), bool(state.get("is_numbered")), groupings)

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    def _position(self, column: object) -> int:
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            if self._position_of.get(str(column), column) != column:
                raise ValueError(
                    f"Column {column} is ambiguous: X has a column of that name at another "
                    f"position. Write '{column}' for the name"
                )
            if not -self.n_columns <= int(column) < self.n_columns:
                raise ValueError(f"X has no column {column}: it has {self.n_columns} columns")
            return int(column) % self.n_columns
        if not isinstance(column, str):
            raise ValueError(f"A column is given by its name or position, not by {column!r}")
        if self.names is None:
            if re.fullmatch(r"x[0-9]+", column):
                return self._position(int(column[1:]))
            raise ValueError(
                f"X has no column {column!r}: an array's columns are x0, x1, ... If another "
                "library turns your frame into an array, give the estimator feature_names"
            )
        if (column := column.removeprefix("x" * self.is_numbered)) not in self._position_of:
            close = get_close_matches(column, self.names, n=1)
            hint = f". Its columns are {reprlib.repr(list(self.names))}"
            hint = f". Did you mean {close[0]!r}?" if close else hint
            raise ValueError(f"X has no column {str(column)!r}{hint}")
        return self._position_of[column]
