"""The regression behind an effect: its controls, treatments and instruments are all terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from riata.basis import Basis, Dictionary, learn, linear
from riata.basis.dictionary import recipes_of
from riata.basis.terms import canonical, stack
from riata.data import Intake, Problem, Span, Variables, open_data, read_problem
from riata.data.clusters import column_squares, sum_squares
from riata.data.covariances import SPANNED
from riata.data.reading import require_absorbable
from riata.data.rows import Rows, TermList
from riata.inference.moderators import Moderators, as_factors
from riata.inference.roles import require_one_role
from riata.inference.selection import Selector, is_published, rule_of
from riata.losses import Loss
from riata.support.checks import require_choice
from riata.support.types import Bools, Floats, Ints

_EXTRAPOLATE = 0.5
# A variable with this share of its variance between clusters is one of whole clusters.
_CLUSTER_LEVEL = 0.9
# Up to this many operations, a treatment is also regressed on all of the controls at once.
_CHEAP_REGRESSION = 3e8


def read_sample(
    model: Any, X: Any, given: dict[str, Any], loss: Loss, in_memory_for: str | None = None
) -> Sample:
    """Under a model's `alpha`, `basis`, `keep`, `missing`, `n_jobs` and any further bases."""
    problem, instruments = read_controls(model, X, given, loss, in_memory_for), None
    if given.get("instruments") is not None:
        instruments = recipes_of(getattr(model, "instrument_basis", None))[0]
    return Sample.of(problem, instruments, getattr(model, "effect_basis", None))


def read_controls(
    model: Any,
    X: Any,
    given: dict[str, Any],
    loss: Loss,
    in_memory_for: str | None,
    may_generate: bool = False,
) -> Problem:
    """The regression of y on the controls, whose data has the other arguments too."""
    if given["treatment"] is None:
        raise ValueError("fit needs treatment=: its values, or the names of its columns in X")
    bases = {"X": recipes_of(model.basis, model.keep), "treatment": [linear()]}
    if (effect_basis := getattr(model, "effect_basis", None)) is not None:
        bases["X"] += recipes_of(effect_basis, name="effect_basis")
    if given.get("instruments") is not None:
        bases["instruments"] = recipes_of(
            getattr(model, "instrument_basis", None), name="instrument_basis"
        )
    needs = (
        require_absorbable(loss, given.get("absorb")),
        rule_of(model.alpha).needs_all_rows(),
        in_memory_for,
    )
    missing = require_choice("missing", model.missing, ("error", "drop"))
    intake = Intake(missing, bases, loss.is_classifier)
    data = open_data(X, given, model.n_jobs, intake, next(filter(None, needs), None))
    problem = read_problem(
        data,
        loss,
        model.basis,
        model.keep,
        clusters=given["clusters"],
        extrapolate=_EXTRAPOLATE,
        drops_singletons=True,
        may_have_no_inputs=True,
        may_generate=may_generate,
    )
    if problem.n_outputs > 1:
        raise ValueError(f"An effect needs a y of two classes, but it has {problem.n_outputs}")
    problem.dependence.require_enough()
    return problem


@dataclass(frozen=True, eq=False)
class Sample:
    """The terms are the controls, any instruments or moderators, and last those of the effects."""

    problem: Problem
    treatments: Variables
    """A variable for each effect: a treatment, and then its product with each moderator."""
    names: list[str]
    columns: Ints
    """The column of `treatment` that each treatment comes from. A factor gives several."""
    kept: Ints
    """The terms that are in every regression."""
    instruments: Ints
    moderators: Moderators | None = None

    @classmethod
    def of(
        cls, problem: Problem, instrument_basis: Basis | None, effect_basis: Basis | None
    ) -> Sample:
        terms = problem.terms
        kept = problem.dictionary.kept
        data = problem.data
        own = learn(linear(), data.statistics("treatment"), for_products=effect_basis is not None)
        dictionaries = {"X": problem.dictionary, "treatment": own}
        if instrument_basis is not None:
            dictionaries["instruments"] = learn(instrument_basis, data.statistics("instruments"))
        shared = require_one_role(data, dictionaries)
        if instrument_basis is not None:
            terms = terms.joined(
                "instruments",
                dictionaries["instruments"],
                _excluded(dictionaries["instruments"], shared),
            )
        instruments = np.arange(problem.n_terms, len(terms))
        chosen = _without_references(own)
        names = [
            own.schema.name(k) if k < len(own.schema.inputs) else name
            for k, name in zip(own.terms[chosen, 0], own.names(chosen), strict=True)
        ]
        columns, moderators = own.atoms.column[own.terms[chosen, 0]], None
        if effect_basis is None:
            first = len(terms)
            terms = terms.joined("treatment", own, own.terms[chosen])
            treatments = Variables.of(np.arange(first, len(terms)))
        else:
            moderators = Moderators.of(problem, effect_basis)
            kept = np.append(kept, len(terms) + np.arange(len(moderators.terms)))
            terms, treatments = _moderated(terms, moderators, own, chosen)
            labels = ["", *(f"*{name}" for name in moderators.dictionary.names(moderators.terms))]
            names = [name + label for name in names for label in labels]
        return cls(
            problem.with_terms(terms), treatments, names, columns, kept, instruments, moderators
        )

    @property
    def controls(self) -> Ints:
        return np.setdiff1d(np.arange(self.treatments.terms[0]), self.instruments)

    def selector(self, alpha: Any, problem: Problem | None = None) -> Selector:
        """For this problem, or for a variation of it."""
        by_cluster = not is_published(alpha) and alpha != 0 and self._treats_clusters()
        return Selector(alpha, self.problem if problem is None else problem, by_cluster)

    def with_moments(self, selector: Selector, kept: Ints) -> Sample:
        """With the moments of all terms, if they pay. Those of any folds serve for all rows."""
        if selector.selects(self.controls, kept):
            return replace(self, problem=selector.problem)
        self.problem.read_moments()
        return self

    def _treats_clusters(self) -> bool:
        """Whether some treatment hardly varies within clusters."""
        problem, clusters = self.problem, self.problem.dependence.coarsest
        if (
            clusters is None
            or problem.dependence.is_implied
            or len(self.kept) == len(self.controls)
        ):
            return False
        shares = partial(_cluster_shares, problem.centred(self.treatments), clusters)
        between = sum_squares(problem, shares, column_squares, clusters) / problem.weight
        return bool((between > _CLUSTER_LEVEL * self.variances(self.treatments)).any())

    def span(self, terms: Ints, *others: Variables) -> Span:
        """That of some terms, with covariances that cover the treatments and other variables."""
        wanted = np.concatenate([terms, *(own.terms for own in (self.treatments, *others))])
        return self.problem.covariances(wanted).span(terms)

    def independent(self, terms: Ints) -> Variables:
        """Some terms, less any that the others span."""
        return Variables.of(self.span(terms).terms)

    def residuals(self, variables: Variables, terms: Ints) -> Variables:
        """What least squares on `terms` leaves of the variables."""
        return self.span(terms, variables).residuals(variables)

    def moments(self, left: Variables, right: Variables) -> Floats:
        """The covariance of each left variable with each right one."""
        return self.problem.moments(Variables.stack([left, right]))[: len(left), len(left) :]

    def variances(self, variables: Variables) -> Floats:
        return self.problem.covariances(variables.terms).variances(variables)

    def are_binary(self, variables: Variables) -> Bools:
        return np.asarray(self.problem.rows.reduce(partial(_count_others, variables), add) == 0)

    def require_identified(self) -> None:
        """Refuse a treatment that is constant, or that more controls span than a lasso may find."""
        problem, controls = self.problem, self.controls
        is_cheap = problem.n_rows * len(controls) ** 2 <= _CHEAP_REGRESSION
        span = (
            self.span(controls)
            if is_cheap and len(controls) < problem.n_rows - problem.n_absorbed - 1
            else None
        )
        for effect in np.flatnonzero(self.variances(self.treatments) == 0):
            where = " within each absorbed level, or spanned by them" * bool(problem.absorbed)
            raise ValueError(
                f"The treatment {self.names[effect]!r} is constant{where}, so its effect is not "
                "identified"
            )
        if span is not None:
            self.require_variation(np.diag(problem.moments(span.residuals(self.treatments))))

    def require_variation(self, left: Floats) -> None:
        """Refuse a treatment of whose variance the controls have `left` only rounding."""
        for effect in np.flatnonzero(left <= SPANNED**2 * self.variances(self.treatments)):
            others = " and the other treatments" * (len(self.names) > 1)
            raise ValueError(
                f"The treatment {self.names[effect]!r} is spanned by the controls{others}, so its "
                "effect is not identified. If it is a column of X, give its name as treatment"
            )

    def require_unexplained_y(self, left: float) -> None:
        if left <= SPANNED**2 * self.variances(self.problem.y)[0]:
            raise ValueError(
                "y is constant, or the controls and fixed effects span it, so nothing is left for "
                "a treatment to explain. If y is a column of X, give its name as y"
            )


def _cluster_shares(variables: Variables, clusters: Any, rows: Rows) -> list[Floats]:
    totals = clusters.weights[clusters.codes(rows.part)]
    return [
        rows.values(variables) * (rows.weights / np.sqrt(np.where(totals > 0, totals, 1)))[:, None]
    ]


def _count_others(variables: Variables, rows: Rows) -> Ints:
    values = rows.values(variables)
    return np.asarray(np.count_nonzero((values != 0) & (values != 1), axis=0))


def _without_references(treatments: Dictionary) -> Ints:
    """All terms but the first level of each factor."""
    atoms, own = treatments.atoms, treatments.terms[:, 0]
    chosen = np.flatnonzero(~(atoms.is_level[own] & (atoms.family[own] == own)))
    for column in set(treatments.schema.inputs.tolist()) - treatments.inputs(chosen):
        raise ValueError(
            f"The treatment {treatments.schema.name(column)!r} is constant, so its effect is "
            "not identified"
        )
    return chosen


def _excluded(instruments: Dictionary, controls: Ints) -> Any:
    """The terms that depend on some column which is no control."""
    columns = instruments.atoms.column[instruments.terms]
    terms = instruments.terms[((columns >= 0) & ~np.isin(columns, controls)).any(axis=1)]
    if not len(terms):
        raise ValueError(
            "Every instrument is a column of X, or a function of such, and so is a control. Give "
            "instruments by name, which takes them out of the controls"
        )
    return terms


def _moderated(
    terms: TermList, moderators: Moderators, treatments: Dictionary, chosen: Ints
) -> tuple[TermList, Variables]:
    """The terms with the moderators and the effects' products, and a variable for each effect."""
    first = len(terms)
    terms = terms.joined("X", moderators.dictionary, moderators.factors)
    factors = np.pad(terms.table[first:], ((1, 0), (0, 0)), constant_values=-1)
    first = len(terms)
    terms = terms.joined("treatment", treatments, as_factors(treatments, chosen))
    pairs = np.repeat(terms.table[first:], len(factors), axis=0), np.tile(factors, (len(chosen), 1))
    terms = replace(terms, table=stack([terms.table[:first], canonical(np.hstack(pairs))]))
    # A treatment alone, and then its product with each moderator less that one's mean.
    centring = np.eye(len(factors))
    centring[0, 1:] = -moderators.means
    return terms, Variables.of(np.arange(first, len(terms)), block_diag(*[centring] * len(chosen)))
