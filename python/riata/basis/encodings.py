"""Ways to turn one column into several atoms: its levels, its bins, or splines of it.

With B_0, ..., B_m the B-splines on a knot vector, I_j = B_j + ... + B_m rises from 0 to 1 (I_0 is
1), so a sum of I_1, ..., I_m with non-negative coefficients rises. The integrals of I_j rise and
are convex; those of 1 and of 1 - I_j rise and are concave. Negative coefficients mirror all three.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from riata.inputs import Table
from riata.inputs.levels import Level, as_objects, match_levels, plain_level
from riata.support.types import Floats, Ints

Sparse: TypeAlias = "sp.csc_array[np.float64]"

NONE, AVERAGE = -1, -2


class EncodingRequest(NamedTuple):
    """An encoding before anything is learnt. Quantiles cut the column into `n_parts`."""

    kind: str
    column: int
    n_parts: int = 0
    degree: int = 0
    shape: str = ""


class Coding(NamedTuple):
    """A way to get each row's code, and some atoms' values at each code."""

    codes: Callable[[], NDArray[np.uint8]]
    tables: Floats


@dataclass(frozen=True, eq=False)
class Encoding(ABC):
    """A request, and what was learnt for it."""

    request: EncodingRequest
    indicators: ClassVar[bool] = True

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of atoms."""

    @abstractmethod
    def evaluate(self, table: Table) -> Sparse:
        """The atoms' values, rows by atoms."""

    @abstractmethod
    def record(self, member: int) -> dict[str, Any]:
        """What it takes to evaluate one atom elsewhere."""

    @property
    def code_key(self) -> object:
        """Encodings with the same key have the same codes. None if it has no `coding`."""
        return None

    def coding(self, table: Table, members: Ints) -> Coding:
        raise NotImplementedError


class Indicators(Encoding):
    """At most one of its atoms is 1 in each row, unless the row is to get the average."""

    @abstractmethod
    def members(self, table: Table) -> Ints:
        """That atom for each row, or NONE, or AVERAGE."""

    def averages(self) -> Floats:
        return np.zeros(self.size)

    def evaluate(self, table: Table) -> Sparse:
        return self.some(table, np.arange(self.size))

    def some(self, table: Table, members: Ints) -> Sparse:
        codes, count = self._among(table, members), len(members)
        starts = np.append(0, np.cumsum(codes < count))
        entries = np.ones(starts[-1]), codes[codes < count], starts
        matrix = sp.csr_array(entries, shape=(len(codes), count))
        if codes.max() > count:
            is_new = sp.csr_array(1.0 * (codes > count)[:, None])
            matrix = matrix + is_new @ sp.csr_array(self._averages(members)[None])
        return sp.csc_array(matrix)

    @property
    def code_key(self) -> object:
        return self.request

    def coding(self, table: Table, members: Ints) -> Coding:
        tables = np.column_stack([np.eye(len(members), len(members) + 1), self._averages(members)])
        return Coding(lambda: self._among(table, members).astype(np.uint8), tables)

    def _averages(self, members: Ints) -> Floats:
        return np.asarray(np.append(self.averages(), 0)[members.clip(max=self.size)])

    def _among(self, table: Table, members: Ints) -> Ints:
        """Each row's place among `members`; one more for none, and two for the average."""
        places = np.full(max(self.size, members.max(initial=0)) + 3, len(members), dtype=np.int32)
        places[members], places[AVERAGE] = np.arange(len(members)), len(members) + 1
        return np.asarray(places[self.members(table)])


@dataclass(frozen=True, eq=False)
class Holes(Indicators):
    """The indicator that a number was missing, and has been replaced by `fill`."""

    fill: float

    @property
    def size(self) -> int:
        return 1

    def members(self, table: Table) -> Ints:
        members = np.full(table.n_rows, NONE)
        members[table.filled_rows(self.request.column)] = 0
        return members

    def record(self, member: int) -> dict[str, Any]:
        return {"kind": "level", "level": None}


@dataclass(frozen=True, eq=False)
class Levels(Indicators):
    """An indicator per level. None is the missing level; `weightless` ones have no indicator."""

    levels: tuple[Level, ...]
    weightless: tuple[Level, ...]
    allow_unknown: bool
    allow_missing: bool
    shares: tuple[float, ...] = ()
    """Of the weight, on each level."""
    is_averaged: bool = False
    """Whether a new level stands for the average of the known ones."""

    @property
    def size(self) -> int:
        return len(self.levels)

    def averages(self) -> Floats:
        return np.array(self.shares) if self.is_averaged else super().averages()

    def record(self, member: int) -> dict[str, Any]:
        return {"kind": "level", "level": self.levels[member]}

    def members(self, table: Table) -> Ints:
        column = self.request.column
        name = table.schema.name(self.request.column)
        codes, found = table.labels(column, allow_missing=self.allow_missing)
        levels = as_objects(found) + [None] * bool(codes.min() < 0)
        members = match_levels(self.levels + self.weightless, levels, f"Column {name!r}")
        if (members < 0).any() and not (self.allow_unknown or self.is_averaged):
            examples = [plain_level(levels[code]) for code in np.flatnonzero(members < 0)[:10]]
            rows = table.describe_rows(members[codes] < 0, "a level unseen at fit time")
            raise ValueError(
                f"Column {name!r} has {rows}: {examples}. To give such rows the average level, fit "
                "with basis.categorical(unknown='average')"
            )
        other = AVERAGE if self.is_averaged and table.is_new else NONE
        return np.where((members >= 0) & (members < self.size), members, other)[codes]


@dataclass(frozen=True, eq=False)
class Cut(Encoding):
    """An encoding by `cuts`: the column's minimum, its distinct inner quantiles, its maximum."""

    cuts: Floats


class Bins(Cut, Indicators):
    """Indicators of intervals that are closed on the right; the outer two are unbounded."""

    @property
    def size(self) -> int:
        return len(self.cuts) - 1

    def members(self, table: Table) -> Ints:
        return np.searchsorted(self.cuts[1:-1], table.numbers([self.request.column])[:, 0])

    def record(self, member: int) -> dict[str, Any]:
        edges = [None, *self.cuts[1:-1].tolist(), None]
        return {"kind": "bin", "edges": edges[member : member + 2]}


class Spline(Cut):
    """B-splines, which are constant beyond the outer knots. A constant column has none."""

    indicators = False

    @cached_property
    def knots(self) -> Floats:
        return np.pad(np.unique(self.cuts), self.request.degree, mode="edge")

    @property
    def size(self) -> int:
        return 0 if self.cuts[0] == self.cuts[-1] else len(self.knots) - self.request.degree - 1

    def evaluate(self, table: Table) -> Sparse:
        values = table.numbers([self.request.column])[:, 0].clip(self.cuts[0], self.cuts[-1])
        matrix = sp.csc_array(BSpline.design_matrix(values, self.knots, self.request.degree))
        matrix.eliminate_zeros()
        return matrix

    def record(self, member: int) -> dict[str, Any]:
        return {
            "kind": "spline",
            "knots": self.knots.tolist(),
            "degree": self.request.degree,
            "coefficients": [float(other == member) for other in range(self.size)],
            "slopes": [0.0, 0.0],
        }


class Monotone(Spline):
    """Rising splines, to be summed with coefficients of one sign; straight beyond the knots."""

    @property
    def size(self) -> int:
        return max(super().size - 1, 0)

    @property
    def increasing(self) -> bool:
        return self.request.shape.startswith("increasing")

    def evaluate(self, table: Table) -> Sparse:
        values = table.numbers([self.request.column])
        inside = values.clip(self.cuts[0], self.cuts[-1])
        coefficients, slopes = self._curves
        atoms = BSpline(self.knots, coefficients, self.request.degree)(inside[:, 0])
        beyond = values - inside
        return sp.csc_array(atoms + beyond * np.where(beyond < 0, slopes[0], slopes[1]))

    def record(self, member: int) -> dict[str, Any]:
        coefficients, slopes = self._curves
        own = {"coefficients": coefficients[:, member], "slopes": slopes[:, member]}
        return super().record(member) | {key: value.tolist() for key, value in own.items()}

    @cached_property
    def _curves(self) -> tuple[Floats, Floats]:
        """Each atom's B-spline coefficients, and its slopes below and above the knots."""
        shape, degree = self.request.shape, self.request.degree
        if "_" not in shape:
            return np.tri(self.size + 1)[:, 1:], np.zeros((2, self.size))
        derivatives = np.tri(self.size)
        if shape.endswith("convex") != self.increasing:
            derivatives = derivatives.T
        # Integrating a spline sums its coefficients, each times the area under its B-spline.
        areas = (self.knots[degree + 1 : -1] - self.knots[1 : -degree - 1]) / degree
        integrals = np.cumsum(areas[:, None] * derivatives, axis=0)
        return np.pad(integrals, ((1, 0), (0, 0))), derivatives[[0, -1]]
