"""Terms that are too many to list. They are numbered, and generated from two short tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from riata.basis.atoms import Terms
from riata.basis.terms import ranges, require_terms, singles, stack
from riata.support.limits import TooLargeError, format_bytes
from riata.support.types import Ints

# A polynomial, or a product of bases, is generated if it has more terms than this.
MOST_LISTED = 3_000_000
MOST_GENERATED = 30_000_000_000


@dataclass(frozen=True, eq=False)
class Family:
    """Each left term times the right ones from its start on, in that order.

    With a `degree`, `first` and `last` are the same atoms, and the terms are their monomials.
    """

    first: Terms
    last: Terms
    degree: int = 0
    repeats: bool = True

    def __len__(self) -> int:
        if self.degree:
            return count_monomials(len(self.first), self.degree, self.repeats)
        return len(self.first) * len(self.last)

    @property
    def width(self) -> int:
        return int(self.degree or self.first.shape[1] + self.last.shape[1])

    @cached_property
    def halves(self) -> tuple[Terms, Terms, Ints]:
        """The left terms, the right ones, and each left's start."""
        if not self.degree:
            return self.first, self.last, np.zeros(len(self.first), dtype=np.int64)
        left, right = (self._places(k) for k in (self.degree - self.degree // 2, self.degree // 2))
        starts = right[:, 0].searchsorted(left[:, -1] + (not self.repeats))
        return self.first[left, 0], self.first[right, 0], starts

    def __getitem__(self, numbers: Ints) -> Terms:
        left, right, starts = self.halves
        ends = np.cumsum(len(right) - starts)
        lefts = ends.searchsorted(numbers, side="right")
        return np.hstack([left[lefts], right[numbers - ends[lefts] + len(right)]])

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (self.first, self.last, self.degree, self.repeats)

    def to_state(self) -> list[Any]:
        return [self.first.tolist(), self.last.tolist(), self.degree, self.repeats]

    @classmethod
    def from_state(cls, state: list[Any], n_atoms: int) -> Family:
        *tables, degree, repeats = state
        first, last = (np.array(own, dtype=np.int32) for own in tables)
        for own in first, last:
            if own.ndim != 2 or own[:, 0].min() < 0 or own.min() < -1 or own.max() >= n_atoms:
                raise ValueError("its terms are not valid")
        if degree not in (0, *range(2, 101)):
            raise ValueError("its terms are not valid")
        return cls(first, last, degree, bool(repeats))

    def _places(self, degree: int) -> Terms:
        """The monomials of the atoms' places, in lexicographic order."""
        count = len(self.first)
        require_terms(count_monomials(count, degree, self.repeats))
        table = singles(np.arange(count))
        for _ in range(degree - 1):
            starts = table[:, -1].astype(np.int64) + (not self.repeats)
            following = singles(ranges(starts, count - starts))
            table = np.hstack([table.repeat(count - starts, axis=0), following])
        return table


def count_monomials(n_atoms: int, degree: int, repeats: bool) -> int:
    return comb(n_atoms + repeats * (degree - 1), degree)


def require_generated(count: int) -> None:
    if count > MOST_GENERATED:
        raise TooLargeError(
            f"A basis of {count:,} terms is past the limit of {MOST_GENERATED:,}. Its coefficients "
            f"would need about {format_bytes(8 * count)}: lower the degree or use fewer columns"
        )


def divided(families: Sequence[Family], numbers: Ints) -> list[Ints]:
    """Sorted numbers over all families, as the numbers within each."""
    firsts = np.cumsum([0, *map(len, families)])
    parts = np.split(numbers, numbers.searchsorted(firsts[1:-1]))
    return [own - first for own, first in zip(parts, firsts, strict=False)]


def generate(families: Sequence[Family], numbers: Ints) -> Terms:
    """The terms with some sorted numbers over all families."""
    return stack([own[k] for own, k in zip(families, divided(families, numbers), strict=True)])
