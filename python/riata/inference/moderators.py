"""The terms along which an effect varies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from riata.basis import Basis, Dictionary, learn
from riata.basis.atoms import Terms
from riata.basis.design import build_design
from riata.basis.terms import is_product
from riata.data import Problem
from riata.data.covariances import SPANNED
from riata.data.rows import TermList
from riata.inputs import Table
from riata.inputs.values import warn_of_stand_ins
from riata.results.effects import averaged_terms, sample_of
from riata.storage import record
from riata.support.limits import require_memory
from riata.support.types import Floats, Ints


@record("moderators")
@dataclass(frozen=True, eq=False)
class Moderators:
    """The independent terms of a basis, without the first level of each factor, and their means."""

    dictionary: Dictionary
    terms: Ints
    means: Floats

    @classmethod
    def of(cls, problem: Problem, basis: Basis) -> Moderators:
        dictionary = learn(basis, problem.data.statistics(), for_products=True)
        if (count := dictionary.n_terms) >= problem.n_rows / 2:
            raise ValueError(
                f"effect_basis has {count:,} terms, too many for {problem.n_rows:,} rows: each has "
                "an effect of its own and is never penalised"
            )
        require_memory(64 * count**2, f"The effects of {count:,} moderators")
        terms = TermList((("X", dictionary),), as_factors(dictionary, np.arange(count)))
        covariances = problem.with_terms(terms).without_fixed_effects().covariances()
        _, firsts, groups = np.unique(dictionary.groups(), return_index=True, return_inverse=True)
        # Taken from the last, the member of a group that turns out to be redundant is its first.
        order = np.lexsort((-np.arange(count), firsts[groups]))
        left, chosen = covariances.matrix.copy(), []
        for term in order:
            if left[term, term] > SPANNED**2 * covariances.matrix[term, term]:
                left -= np.outer(left[term], left[term] / left[term, term])
                chosen.append(term)
        return cls(
            dictionary, own := np.array(sorted(chosen), dtype=np.int64), covariances.centres[own]
        )

    @property
    def factors(self) -> Terms:
        return as_factors(self.dictionary, self.terms)

    def contrasts(self, table: Table) -> Floats:
        """For each row, what one treatment's effects are multiplied by."""
        table, stand_ins = self.dictionary.completed(table, self.factors)
        warn_of_stand_ins(stand_ins)
        design = build_design([(table, self.dictionary.atoms)], self.factors)
        return self._with_ones(design.columns(np.arange(len(self.terms))))

    def mean_contrasts(self, table: Table, position: int, values: Floats | list[object]) -> Floats:
        """The mean of `contrasts` over the rows, with one column set to each of some values."""
        table, grids = self.dictionary.completed(table, self.factors)[0], {position: values}
        own, rest = averaged_terms(self.dictionary, self.factors, table, grids, sample_of(table))
        return self._with_ones(own.T * rest.mean(axis=1))

    def _with_ones(self, values: Floats) -> Floats:
        return np.column_stack([np.ones(len(values)), values - self.means])


def as_factors(dictionary: Dictionary, terms: Ints) -> Terms:
    """Some terms with the linear ones centred, which keeps their products well conditioned."""
    table = dictionary.terms[terms]
    is_linear = ~is_product(table) & (table[:, 0] < dictionary.atoms.n_columns)
    table[is_linear, 0] = dictionary.atoms.factors(table[is_linear, 0].astype(np.int64))
    return table
