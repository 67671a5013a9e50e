"""All that a linear model keeps of its fit, and its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from riata.basis import Dictionary
from riata.data import Problem
from riata.inputs import Vector, read_data, read_table
from riata.inputs.levels import as_objects, match_levels, plain_level
from riata.inputs.product import finite_product
from riata.losses import Loss
from riata.results.path import Path
from riata.storage import record
from riata.support.threads import threads_for
from riata.support.types import Floats, Ints

_NO_LIMITS = -np.inf, np.inf


class Caller(NamedTuple):
    """The estimator that predicts: its name, for errors, and its threads."""

    name: str
    n_jobs: int | None


@record("fixed effects")
@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The absorbed levels of one factor that had weight, and their effects, as levels by alphas."""

    column: str | None
    levels: list[Any]
    effects: Floats

    def by_level(self, index: int) -> dict[Any, float]:
        return dict(zip(self.levels, self.effects[:, index].tolist(), strict=True))

    def at(self, given: Vector, position: int, index: int) -> Floats:
        codes, levels = given.table.labels(position)
        where = f"column {given.names[position]!r}" if given.is_from_x else "absorb"
        places = match_levels(self.levels, found := as_objects(levels), where)
        if new := [plain_level(found[code]) for code in np.flatnonzero(places < 0)]:
            raise ValueError(f"{where} has {len(new)} level(s) with no fixed effect: {new[:10]}")
        return np.asarray(self.effects[places, index][codes])

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {"levels": list(map(plain_level, self.levels))}


@record("linear fit")
@dataclass(frozen=True, eq=False)
class Fitted:
    """It never changes, so a lazy prediction can hold it. Only `path.coefs` spans all terms."""

    path: Path
    loss: Loss
    n_rows: int
    fixed_effects: Sequence[FixedEffects]
    has_offset: bool
    offset_column: str | None
    limits: Floats
    """For each term that the path uses, the (low, high) within which it is held."""
    ranges: Floats | None = None
    """Likewise, the training range of a straight term."""
    sum_limits: Floats | None = None

    @classmethod
    def of(cls, problem: Problem, path: Path, index: int) -> Fitted:
        used, data, fixed_effects = path.used(), problem.data, []
        effects = problem.fixed_effects(path.predictors()) if problem.absorbed else np.zeros(0)
        for factor in problem.absorbed:
            (own, effects) = np.split(effects, [len(factor.levels)])
            seen = factor.has_weight
            column = data.layout.column("absorb", factor.position)
            # A level whose counts are all 0 has an effect of minus infinity.
            is_finite = seen & np.isfinite(own).all(axis=1)
            means = np.average(own[is_finite], axis=0, weights=factor.weights[is_finite])
            path = replace(path, intercepts=path.intercepts + means)
            own = own[seen] - means
            fixed_effects.append(FixedEffects(column, as_objects(factor.levels[seen]), own))
        deviations = path.known_deviations(problem.deviations)
        path = replace(path, dictionary=problem.dictionary, deviations=deviations, chosen=index)
        limits: tuple[Floats, ...] = (np.full((len(used), 2), _NO_LIMITS),)
        if (found := problem.limits(used)) is not None:
            limits = found[0][:, :2].copy(), found[0][:, 2:].copy(), found[1]
        offset = data.has("offset"), data.layout.column("offset")
        return cls(path, problem.loss, problem.n_rows, fixed_effects, *offset, *limits)

    @property
    def dictionary(self) -> Dictionary:
        assert self.path.dictionary is not None
        return self.path.dictionary

    @property
    def index(self) -> int:
        """The point of the path that was chosen."""
        assert self.path.chosen is not None
        return self.path.chosen

    @cached_property
    def coefs(self) -> Floats:
        return self.path.dense(self.index)

    @cached_property
    def _used(self) -> Ints:
        return self.path.used()

    def places(self, terms: Ints) -> Ints:
        """Where some of the used terms are among them."""
        return np.searchsorted(self._used, terms).astype(np.int64)

    def limits_of(self, terms: Ints) -> Floats:
        """As `Variables.limits`."""
        ranges = np.full(self.limits.shape, _NO_LIMITS) if self.ranges is None else self.ranges
        return np.hstack([self.limits, ranges])[self.places(terms)]

    def standardised(self) -> Floats:
        """Each selected term's coefficient times its standard deviation."""
        assert self.path.deviations is not None
        terms, coefs = self.path.row(self.index)
        return coefs * self.path.deviations[self.places(terms)]

    def records(self) -> list[dict[str, Any]]:
        """The selected terms, with all that it takes to predict from them."""
        terms, coefs = self.path.row(self.index)
        records = self.dictionary.records(terms)
        for own, limits, coef in zip(records, self.limits_of(terms), coefs.tolist(), strict=True):
            own["limits"], own["range"] = _plain(limits[:2]), _plain(limits[2:])
            own["sum_limits"] = None if self.sum_limits is None else _plain(self.sum_limits[0])
            own["coefficient"] = coef
        return records

    def arguments(self, absorb: Any, offset: Any) -> dict[str, Any]:
        """What predictions are to use for the arguments that go with the rows."""
        if absorb is not None and not self.fixed_effects:
            raise ValueError("absorb was given, but the model was fitted without fixed effects")
        given = {"absorb": absorb, "offset": offset}
        columns: dict[str, Any] = {"offset": self.offset_column} if self.has_offset else {}
        if self.fixed_effects:
            names = [own.column for own in self.fixed_effects]
            columns["absorb"] = names if all(names) and len(names) > 1 else names[0]
        for role, column in columns.items():
            if given[role] is None and column is None:
                raise ValueError(f"The model was fitted with {role}, so predict needs {role}= too")
        return {role: columns.get(role) if own is None else own for role, own in given.items()}

    def linear_predictor(self, X: Any, index: int, caller: Caller, **given: Any) -> Floats:
        """At one point of the path, for a table in memory and the `arguments`."""
        if any(value is not None for value in given.values()):
            return self.on_table(*read_data(X, **given), index, caller)
        if self.dictionary.is_plain:
            product = finite_product(X, self.path.dense(index), caller.n_jobs)
            if product is not None:
                product += self.path.intercepts[index]
                return product
        return self.on_table(X, {}, index, caller)

    def on_table(
        self, X: Any, vectors: dict[str, Vector | None], index: int, caller: Caller
    ) -> Floats:
        table = read_table(X).aligned(self.dictionary.schema, caller.name)
        predictor = self.path.predictor(index)
        terms = predictor.terms
        table.threads = threads_for(table.n_rows * max(len(terms), table.n_columns), caller.n_jobs)
        design = self.dictionary.design(table, terms)
        design.use_threads(table.threads)
        out = np.full(table.n_rows, predictor.constants[0])
        if (levels := vectors.get("absorb")) is not None:
            if levels.table.n_columns != len(self.fixed_effects):
                raise ValueError(
                    f"The model has {len(self.fixed_effects)} set(s) of fixed effects, but absorb "
                    f"has {levels.table.n_columns} column(s)"
                )
            out += sum(own.at(levels, k, index) for k, own in enumerate(self.fixed_effects))
        limits = self.limits_of(terms)
        own = replace(
            predictor, terms=np.arange(len(terms)), limits=limits, sum_limits=self.sum_limits
        )
        design.predict(own, out[:, None])
        if (offsets := vectors.get("offset")) is not None:
            out += offsets.numbers()
        return out


def _plain(limits: Floats) -> list[float | None] | None:
    """(low, high) as JSON holds it, with None for no limit."""
    ends = [end if np.isfinite(end) else None for end in limits.tolist()]
    return None if ends == [None, None] else ends
