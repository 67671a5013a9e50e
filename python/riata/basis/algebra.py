"""Sums, products and polynomials of tables of terms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from math import comb

import numpy as np
import scipy.sparse as sp

from riata.basis.atoms import Atoms, Terms
from riata.basis.families import MOST_LISTED, Family, count_monomials, require_generated
from riata.basis.statistics import Statistics
from riata.basis.terms import canonical, distinct, is_product, ranges, require_terms, singles, stack
from riata.support.types import Ints

# Sparser products cost less to list, since their scans then read only the nonzeros.
_LEAST_DENSITY = 1 / 8


class Algebra:
    """Combines terms over `atoms`. Without `statistics`, no product is dropped for being rare.

    Until `finish`, a linear term holds the atom that it would bring to a product, centred or not.
    With `may_generate`, very many dense products go into `families`, and not into any table.
    """

    def __init__(
        self, atoms: Atoms, statistics: Statistics | None, may_generate: bool = False
    ) -> None:
        self.atoms = atoms
        self.statistics = statistics
        self.may_generate = may_generate
        self.pruned = False
        self.families: list[Family] = []

    @contextmanager
    def listing(self) -> Iterator[None]:
        """For terms that must all be in their table, such as the factors of a product."""
        may_generate, self.may_generate = self.may_generate, False
        yield
        self.may_generate = may_generate

    def finish(self, terms: Terms) -> Terms:
        """The terms with the linear ones uncentred."""
        terms, width = terms.copy(), self.atoms.n_columns
        rows = np.flatnonzero(~is_product(terms))
        first = terms[rows, 0]
        terms[rows[(first >= width) & (first < 2 * width)], 0] -= width
        return terms

    def add(self, tables: Sequence[Terms]) -> Terms:
        """All the terms, each where it first arises."""
        terms = stack(tables)
        require_terms(len(terms))
        return terms[distinct(self.finish(terms))[0]]

    def multiply(self, left: Terms, right: Terms, min_count: int) -> Terms:
        """Each left term times each right term."""
        if self._generates(len(left) * len(right), min_count, left, right):
            self.families.append(Family(left, right))
            return left[:0]
        first, second = self._pairs(left, right, min_count, np.zeros(len(left), dtype=np.int64))
        terms = canonical(np.hstack([left[first], right[second]]))
        return self.add([terms[self.irreducible(terms)]])

    def polynomial(self, inputs: Ints, degree: int, repeats: bool, min_count: int) -> Terms:
        """The monomials of `inputs` by degree, and then in lexicographic order."""
        tables, last = [singles(inputs)], np.arange(len(inputs))
        degrees = range(2, degree + 1)
        counts = {own: count_monomials(len(inputs), own, repeats) for own in degrees}
        if self._generates(len(inputs) + sum(counts.values()), min_count, tables[0]):
            self.families += [Family(tables[0], tables[0], k, repeats) for k in counts if counts[k]]
            return tables[0]
        self._require_polynomial(inputs, degree, repeats, min_count)
        while len(tables) < degree and len(last):
            first, last = self._pairs(tables[-1], tables[0], min_count, last + (not repeats))
            terms = np.hstack([tables[-1].take(first, axis=0), tables[0].take(last, axis=0)])
            sound = self.irreducible(terms)
            tables.append(terms[sound])
            last = last[sound]
        return stack(tables)

    def _generates(self, count: int, min_count: int, *factors: Terms) -> bool:
        if not (self.may_generate and count > MOST_LISTED and min_count <= 1):
            return False
        assert self.statistics is not None
        for used in map(self.atoms.used, factors):
            thin = used[~self.atoms.everywhere[used]]
            n_dense, wanted = len(used) - len(thin), _LEAST_DENSITY * len(used)
            if (
                n_dense < wanted
                and n_dense + self.statistics.fullest_row(self.atoms, thin) < wanted
            ):
                return False
        require_generated(count + sum(map(len, self.families)))
        return True

    def _require_polynomial(self, inputs: Ints, degree: int, repeats: bool, min_count: int) -> None:
        """Refuse a polynomial that is sure to be too large before any of it is listed."""
        atoms = self.atoms
        if min_count and self.statistics is not None:
            free = inputs[atoms.everywhere[inputs]]
        else:
            free = inputs[~atoms.is_level[inputs]]
        powered = int(np.count_nonzero(~atoms.is_indicator[free])) * repeats
        count = comb(powered + degree, degree) - 1
        together = len(free)
        if degree > 2 and min_count == 1 and self.statistics and together < len(inputs):
            together += self.statistics.fullest_row(atoms, inputs[~atoms.everywhere[inputs]])
        if powered < together:
            sizes = range(1, min(degree, together) + 1)
            count = max(count, sum(comb(together, size) for size in sizes))
        require_terms(count, "" if powered == len(inputs) else "at least ")

    def _pairs(self, left: Terms, right: Terms, min_count: int, starts: Ints) -> tuple[Ints, Ints]:
        """The pairs (i, j), with j from `starts[i]` on, whose product is nonzero often enough."""
        lengths = len(right) - starts
        common = self._common(left, right, min_count)
        if common is None:
            require_terms(int(lengths.sum()))
            return np.repeat(np.arange(len(left)), lengths), ranges(starts, lengths)
        first = np.repeat(np.arange(len(left)), np.diff(common.indptr))
        wanted = common.indices >= starts[first]
        self.pruned |= bool(np.count_nonzero(wanted) < lengths.sum())
        return first[wanted], common.indices[wanted].astype(np.int64)

    def _common(self, left: Terms, right: Terms, min_count: int) -> "sp.csr_array[np.bool_] | None":
        """Which products are nonzero on `min_count` rows, or None if all of them are."""
        if self.statistics is None or not (min_count and len(left) and len(right)):
            return None
        everywhere = self.atoms.everywhere
        if min_count == 1 and everywhere[left].all() and everywhere[right].all():
            return None
        # Terms that differ only in factors that are never zero share their rows: count them once.
        patterns, places = [], []
        for terms in (left, right):
            reduced = canonical(np.where(everywhere[terms], np.int32(-1), terms))
            first, place = distinct(reduced)
            patterns.append(reduced[first])
            places.append(place)
        common = self.statistics.overlaps(self.atoms, patterns[0], patterns[1], min_count)
        if common.nnz == len(patterns[0]) * len(patterns[1]):
            return None
        rows, columns = common.nonzero()
        count = int(np.bincount(places[0])[rows] @ np.bincount(places[1])[columns])
        # One product can arise once for each of its factors.
        require_terms(count // (left.shape[1] + right.shape[1]), "at least ")
        expanded: sp.csr_array[np.bool_] = common[:, places[1]].sorted_indices()[places[0]]
        return expanded

    def irreducible(self, terms: Terms) -> Ints | slice:
        """The terms with no indicator twice, two bins of a column, or a level and its column."""
        atoms = self.atoms
        if not atoms.is_indicator.any():
            return slice(None)
        redundant = np.zeros(len(terms), dtype=bool)
        for one, other in combinations(terms.T, 2):
            rows = np.flatnonzero(atoms.column[one] == atoms.column[other])
            one, other = one[rows], other[rows]
            siblings = atoms.is_indicator[one] & (atoms.family[one] == atoms.family[other])
            redundant[rows] |= siblings | atoms.is_level[one] | atoms.is_level[other]
        return np.flatnonzero(~redundant)
