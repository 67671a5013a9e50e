"""The regression behind an effect: its controls, treatments and instruments are all terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from riata.basis import Basis, Dictionary, learn, linear
from riata.basis.atoms import Terms
from riata.basis.terms import canonical, is_product, stack
from riata.data import Problem, Variables, open_data, read_problem
from riata.data.clusters import clusters_of, count_clusters, is_nested, outer_square, sum_squares
from riata.data.covariances import SPANNED
from riata.data.rows import Rows, TermList
from riata.losses import Squared
from riata.support.limits import require_memory
from riata.support.types import Floats, Ints

EXTRAPOLATE = 0.5


def read_controls(
    model: Any, X: Any, given: dict[str, Any], in_memory_for: str | None, *others: Basis | None
) -> Problem:
    """The regression of y on the controls, under a model's `basis`, `keep` and `n_jobs`."""
    bases = model.basis, model.keep
    data = open_data(X, given, model.n_jobs, bases=bases + others, in_memory_for=in_memory_for)
    return read_problem(data, Squared(), *bases, extrapolate=EXTRAPOLATE)


@dataclass(frozen=True, eq=False)
class Sample:
    """The terms are the controls, any moderators or instruments, and last those of the effects."""

    problem: Problem
    treatments: Variables
    """A variable for each effect."""
    names: list[str]
    kept: Ints
    """The terms that are in every regression."""
    instruments: Ints

    @classmethod
    def of(
        cls,
        problem: Problem,
        instruments: Dictionary | None = None,
        effect_basis: Basis | None = None,
    ) -> Sample:
        terms, kept, data = problem.terms, problem.dictionary.kept, problem.data
        if instruments is not None:
            terms = terms.joined("instruments", instruments, instruments.terms)
        chosen = np.arange(problem.n_terms, len(terms))
        columns = linear(list(range(data.layout.schemas["treatment"].n_columns)))
        data.statistics("treatment").validate(np.array(columns.columns), [], [])
        own = learn(columns, data.statistics("treatment"), for_products=effect_basis is not None)
        names = list(own.schema.names or ())
        if effect_basis is None:
            first, terms = len(terms), terms.joined("treatment", own, own.terms)
            return cls(
                problem.with_terms(terms),
                Variables.of(np.arange(first, len(terms))),
                names,
                kept,
                chosen,
            )._checked()

        dictionary, moderators, means = _moderators(problem, effect_basis)
        kept = np.append(kept, len(terms) + np.arange(len(moderators)))
        terms = terms.joined("X", dictionary, _as_factors(dictionary, moderators))
        factors = np.pad(
            terms.table[len(terms) - len(moderators) :], ((1, 0), (0, 0)), constant_values=-1
        )
        first, terms = (
            len(terms),
            terms.joined("treatment", own, _as_factors(own, np.arange(len(names)))),
        )
        products = np.hstack(
            [
                np.repeat(terms.table[first:], len(factors), axis=0),
                np.tile(factors, (len(names), 1)),
            ]
        )
        terms = replace(terms, table=stack([terms.table[:first], canonical(products)]))
        # A treatment alone, and then its product with each moderator less that one's mean.
        centring = np.eye(len(factors))
        centring[0, 1:] = -means
        treatments = Variables.of(
            np.arange(first, len(terms)), block_diag(*[centring] * len(names))
        )
        labels = ["", *(f"*{name}" for name in dictionary.names(moderators))]
        names = [name + label for name in names for label in labels]
        return cls(problem.with_terms(terms), treatments, names, kept, chosen)._checked()

    @property
    def controls(self) -> Ints:
        return np.setdiff1d(np.arange(self.treatments.terms[0]), self.instruments)

    @property
    def n_clusters(self) -> int | None:
        return count_clusters(self.problem)

    @property
    def n_unclustered_means(self) -> int:
        """The means that cost degrees of freedom: those of levels within clusters do not."""
        problem, clusters = self.problem, clusters_of(self.problem)
        is_within = clusters is None or all(
            is_nested(problem, own, clusters) for own in problem.absorbed
        )
        return 1 if is_within else problem.n_absorbed

    def independent(self, terms: Ints) -> Variables:
        """Some terms, less any that the others span."""
        return Variables.of(self.problem.covariances(terms).span(terms).terms)

    def residuals(self, variables: Variables, terms: Ints) -> tuple[Variables, int]:
        """What least squares on `terms` leaves of the variables, and the rank of those terms."""
        wanted = np.concatenate([terms, variables.terms, self.treatments.terms])
        span = self.problem.covariances(wanted).span(terms)
        return span.residuals(variables), span.rank

    def moments(self, left: Variables, right: Variables) -> Floats:
        """The covariance of each left variable with each right one."""
        return self.problem.moments(Variables.stack([left, right]))[: len(left), len(left) :]

    def variances(self, variables: Variables) -> Floats:
        return self.problem.covariances(variables.terms).variances(variables)

    def score_covariance(self, left: Variables, right: Variables) -> Floats:
        """The robust covariance of the means of `left * right`, whose expectations are 0."""
        problem = self.problem
        scores = partial(_scores, problem.centred(Variables.stack([left, right])), len(left))
        return sum_squares(problem, scores, outer_square, clusters_of(problem)) / problem.weight**2

    def _checked(self) -> Sample:
        for effect in np.flatnonzero(self.variances(self.treatments) == 0):
            where = " within each absorbed level" * bool(self.problem.absorbed)
            raise ValueError(
                f"The treatment {self.names[effect]!r} is constant{where}, "
                "so its effect is not identified"
            )
        return self


def _scores(pairs: Variables, n_left: int, rows: Rows) -> Iterator[Floats]:
    left, right = np.hsplit(rows.values(pairs), [n_left])
    yield left * right * rows.weights[:, None]


def _as_factors(dictionary: Dictionary, terms: Ints) -> Terms:
    """Some terms with the linear ones centred, which keeps their products well conditioned."""
    table = dictionary.terms[terms]
    is_linear = ~is_product(table) & (table[:, 0] < dictionary.atoms.n_columns)
    table[is_linear, 0] = dictionary.atoms.factors(table[is_linear, 0].astype(np.int64))
    return table


def _moderators(problem: Problem, basis: Basis) -> tuple[Dictionary, Ints, Floats]:
    """The independent terms of `basis`, without the first level of each factor, and their means."""
    dictionary = learn(basis, problem.data.statistics(), for_products=True)
    if (count := dictionary.n_terms) >= problem.n_rows / 2:
        raise ValueError(
            f"effect_basis has {count:,} terms, too many for {problem.n_rows:,} rows: each has an "
            "effect of its own and is never penalised"
        )
    require_memory(64 * count**2, f"The effects of {count:,} moderators")
    terms = TermList((("X", dictionary),), _as_factors(dictionary, np.arange(count)))
    covariances = problem.with_terms(terms).without_fixed_effects().covariances()
    _, firsts, groups = np.unique(dictionary.groups(), return_index=True, return_inverse=True)
    # Taken from the last, the member of a group that turns out to be redundant is its first.
    order = np.lexsort((-np.arange(count), firsts[groups]))
    left, chosen = covariances.matrix.copy(), []
    for term in order:
        if left[term, term] > SPANNED**2 * covariances.matrix[term, term]:
            left -= np.outer(left[term], left[term] / left[term, term])
            chosen.append(term)
    moderators = np.array(sorted(chosen), dtype=np.int64)
    return dictionary, moderators, covariances.centres[moderators]
