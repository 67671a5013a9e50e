"""The covariances of terms that are mostly the levels of one factor, and ridge systems in them.

No two levels share a row, so their own block is a diagonal less `outer(centres, centres)`. With one
more unknown for that product it is diagonal, and is eliminated. What is left is small.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from riata.data.problem import Problem
from riata.data.variables import Variables
from riata.support.types import Bools, Floats, Ints

_FEWEST_LEVELS, _LEVELS_PER_OTHER_TERM = 200, 8
# Each alpha costs the levels times the square of the other terms.
_MOST_OTHER_TERMS = 100
_DEPENDENT = 1e-13


def find_levels(problem: Problem) -> Bools | None:
    """Which terms are the levels of the factor that outnumbers all other terms, if there is one."""
    atoms, table = problem.dictionary.atoms, problem.terms.table
    is_plain = problem.loss.is_quadratic and problem.n_outputs == 1 and not problem.absorbed
    if not (is_plain and atoms.encodings and len(problem.terms.sources) == 1 and len(table)):
        return None
    is_alone = (table[:, 1:] < 0).all(axis=1) & atoms.is_level[table[:, 0]]
    families = np.where(is_alone, atoms.family[table[:, 0]], 0)
    is_level: Bools = is_alone & (families == np.bincount(families, is_alone).argmax())
    n_levels = int(is_level.sum())
    n_others = len(table) - n_levels
    is_large = n_levels >= max(_FEWEST_LEVELS, _LEVELS_PER_OTHER_TERM * n_others)
    return is_level if is_large and n_others <= _MOST_OTHER_TERMS else None


@dataclass(frozen=True, eq=False)
class LargeFactor:
    """All is in terms of standardised variables."""

    is_level: Bools
    means: Floats
    crossed: Floats
    """The other terms and y, by all terms: their covariances. Those of y are in its own units."""

    @classmethod
    def of(cls, problem: Problem, is_level: Bools) -> LargeFactor:
        _, centres, deviations = problem.scales
        others, inverses = np.flatnonzero(~is_level), 1 / np.where(deviations, deviations, np.inf)
        crossed = problem.scan(Variables.of([*others, problem.n_terms])) * inverses[:-1]
        crossed[:-1] *= inverses[others, None]
        crossed[-1] *= deviations[-1] > 0
        return cls(is_level, (centres * inverses)[:-1], crossed)

    def restricted(self, terms: Ints) -> LargeFactor:
        """To some sorted terms, none of them constant."""
        rows = (np.cumsum(~self.is_level) - 1)[terms[~self.is_level[terms]]]
        crossed = self.crossed[np.append(rows, -1)][:, terms]
        return LargeFactor(self.is_level[terms], self.means[terms], crossed)

    def multiply(self, coefs: Floats) -> Floats:
        """The correlation matrix times some columns."""
        is_level, crossed = self.is_level, self.crossed[:-1]
        means, out = self.means[is_level, None], crossed.T @ coefs[~is_level]
        out[is_level] += (1 + means**2) * coefs[is_level] - means * (means.T @ coefs[is_level])
        out[~is_level] = crossed @ coefs
        return out

    def solve(self, ridges: Floats) -> tuple[Floats, float]:
        """The regression of y with these added to the diagonal, and its degrees of freedom."""
        is_level, crossed, null = self.is_level, self.crossed[:-1], self.crossed[-1]
        means, own = self.means[is_level], ridges[~is_level]
        diagonal = 1 + means**2 + ridges[is_level]
        border = np.vstack([crossed[:, is_level], means])
        slopes, corner = border / diagonal, np.diag(np.append(own, 1))
        corner[:-1, :-1] += crossed[:, ~is_level]
        sizes = np.sqrt(np.diag(corner))
        values, vectors = np.linalg.eigh((corner - slopes @ border.T) / sizes / sizes[:, None])
        root = (vectors / sizes[:, None])[:, values > _DEPENDENT] / np.sqrt(
            values[values > _DEPENDENT]
        )
        small = root @ (root.T @ (np.append(null[~is_level], 0) - slopes @ null[is_level]))
        coefs = np.empty(len(ridges))
        coefs[is_level], coefs[~is_level] = null[is_level] / diagonal - small @ slopes, small[:-1]
        shrunk = ridges[is_level] @ (1 / diagonal + ((root.T @ slopes) ** 2).sum(axis=0))
        shrunk += own @ (root[:-1] ** 2).sum(axis=1)
        return coefs, float(len(means) + root.shape[1] - 1 - shrunk)
