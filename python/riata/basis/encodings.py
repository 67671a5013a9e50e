"""Ways to turn one column into several atoms: its levels, its bins, or splines of it.

With B_0, ..., B_m the B-splines on a knot vector, I_j = B_j + ... + B_m rises from 0 to 1 (I_0 is
1), so a sum of I_1, ..., I_m with non-negative coefficients rises. The integrals of I_j rise and
are convex; those of 1 and of 1 - I_j rise and are concave. Negative coefficients mirror all three.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.interpolate import BSpline

from riata.inputs import Table
from riata.inputs.levels import Level, as_objects, match_levels, plain_level
from riata.support.types import Floats, Ints

Sparse: TypeAlias = "sp.csc_array[np.float64]"


class Request(NamedTuple):
    """An encoding before anything is learnt. Quantiles cut the column into `n_parts`."""

    kind: str
    column: int
    n_parts: int = 0
    degree: int = 0
    shape: str = ""


@dataclass(frozen=True, eq=False)
class Encoding(ABC):
    """A request, and what was learnt for it."""

    request: Request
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


@dataclass(frozen=True, eq=False)
class Levels(Encoding):
    """An indicator per level. None is the missing level; `weightless` ones have no indicator."""

    levels: tuple[Level, ...]
    weightless: tuple[Level, ...]
    allow_unknown: bool
    allow_missing: bool

    @property
    def size(self) -> int:
        return len(self.levels)

    def evaluate(self, table: Table) -> Sparse:
        return _indicators(self.members(table), self.size)

    def record(self, member: int) -> dict[str, Any]:
        return {"kind": "level", "level": self.levels[member]}

    def members(self, table: Table) -> Ints:
        """The indicator that is 1 in each row, or a negative number if none is."""
        column = self.request.column
        name = table.schema.name(self.request.column)
        codes, found = table.labels(column, allow_missing=self.allow_missing)
        levels = as_objects(found) + [None] * bool(codes.min() < 0)
        members = match_levels(self.levels + self.weightless, levels, f"Column {name!r}")[codes]
        unseen = members < 0
        if unseen.any() and not self.allow_unknown:
            examples = [plain_level(levels[code]) for code in np.unique(codes[unseen])[:10]]
            raise ValueError(
                f"Column {name!r} has "
                f"{table.describe_rows(unseen, 'a level unseen at fit time')}: {examples}. To give "
                "unknown levels no effect, add basis.categorical(unknown='zero') to the basis"
            )
        return np.where(members < self.size, members, -1)


@dataclass(frozen=True, eq=False)
class Cut(Encoding):
    """An encoding by `cuts`: the column's minimum, its distinct inner quantiles, its maximum."""

    cuts: Floats


class Bins(Cut):
    """Indicators of intervals that are closed on the right; the outer two are unbounded."""

    @property
    def size(self) -> int:
        return len(self.cuts) - 1

    def evaluate(self, table: Table) -> Sparse:
        values = table.numbers([self.request.column])[:, 0]
        return _indicators(np.searchsorted(self.cuts[1:-1], values), self.size)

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


CUT_KINDS: dict[str, type[Cut]] = {"bin": Bins, "spline": Spline, "monotone": Monotone}


def _indicators(members: Ints, size: int) -> Sparse:
    present = members >= 0
    starts = np.concatenate([[0], np.cumsum(present)])
    rows = (np.ones(starts[-1]), members[present], starts)
    return sp.csr_array(rows, shape=(len(members), size)).tocsc()
