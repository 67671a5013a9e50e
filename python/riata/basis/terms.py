"""Operations on tables of terms. A term is a multiset of atoms, so order within a row is free."""

from collections.abc import Sequence

import numpy as np

from riata.basis.atoms import Terms
from riata.support.limits import TooLargeError, format_bytes, require_memory
from riata.support.types import Bools, Ints

_MOST_TERMS = 2**31 - 1
_BYTES_PER_TERM = 100


def require_terms(count: int, qualifier: str = "") -> None:
    """Refuse a dictionary of `count` terms if it could not be fitted."""
    what = f"A basis of {qualifier}{count:,} terms"
    n_bytes = count * _BYTES_PER_TERM
    if count > _MOST_TERMS:
        raise TooLargeError(
            f"{what} would need about {format_bytes(n_bytes)} of memory, and the limit is "
            f"{_MOST_TERMS:,} terms: lower the degree or use fewer columns"
        )
    require_memory(n_bytes, what)


def singles(atoms: Ints) -> Terms:
    """Each atom as a term."""
    return atoms.astype(np.int32)[:, None]


def stack(tables: Sequence[Terms]) -> Terms:
    """The terms of all the tables, in order."""
    width = max((table.shape[1] for table in tables if len(table)), default=1)
    terms = np.full((sum(map(len, tables)), width), -1, dtype=np.int32)
    start = 0
    for table in tables:
        terms[start : start + len(table), : table.shape[1]] = table[:, :width]
        start += len(table)
    return terms


def canonical(terms: Terms) -> Terms:
    """The terms with their atoms in descending order, and no more padding than they need."""
    ordered = np.sort(terms, axis=1)[:, ::-1]
    width = np.count_nonzero(ordered.max(axis=0, initial=-1) >= 0)
    return np.ascontiguousarray(ordered[:, : max(width, 1)])


def keys(terms: Terms) -> Ints:
    """A number for each term, equal for equal terms and for no others."""
    base = int(terms.max(initial=0)) + 2
    packed = np.zeros(len(terms), dtype=np.int64)
    for atoms in canonical(terms).T:
        if (int(packed.max(initial=0)) + 1) * base >= 2**63:
            packed = np.unique(packed, return_inverse=True)[1]
        packed = packed * base + (atoms + 1)
    return packed


def distinct(terms: Terms) -> tuple[Ints, Ints]:
    """The rows on which terms first arise, ascending, and each row's place among those."""
    _, first, inverse = np.unique(keys(terms), return_index=True, return_inverse=True)
    order = np.argsort(first)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return first[order], places[inverse]


def find(terms: Terms, wanted: Terms) -> Ints:
    """The row of each wanted term among distinct `terms`, or -1."""
    rows = np.flatnonzero(np.isin(terms[:, 0], wanted))
    places = distinct(stack([terms[rows], wanted]))[1][len(rows) :]
    return np.append(rows, -1).take(places, mode="clip")


def is_product(terms: Terms) -> Bools:
    """Whether each term has more than one atom."""
    return terms[:, 1] >= 0 if terms.shape[1] > 1 else np.zeros(len(terms), dtype=bool)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, end to end."""
    shifts: Ints = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))
