"""All that a linear model keeps of its fit, and its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from riata.basis import Dictionary
from riata.basis.curves import add_splines
from riata.basis.design import build_design
from riata.data import Problem, Variables
from riata.inputs import Table, Vector, read_data, read_table
from riata.inputs.levels import as_objects, match_levels, plain_level
from riata.inputs.product import finite_product
from riata.inputs.values import warn_of_stand_ins
from riata.inputs.vectors import Constant
from riata.losses import Cox, Loss
from riata.results.intervals import Intervals
from riata.results.parts import Measured, Parts
from riata.results.path import Path
from riata.results.survival import Baseline
from riata.storage import record
from riata.support.limits import require_memory
from riata.support.threads import threads_for
from riata.support.types import Floats, Ints

INTERCEPT, _FIXED_EFFECTS, _OFFSET = "(intercept)", "(fixed effects)", "(offset)"
_NO_LIMITS = -np.inf, np.inf


class Caller(NamedTuple):
    """The estimator that predicts: its name, for errors, and its threads."""

    name: str
    n_jobs: int | None


@record("fixed effects")
@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The absorbed levels of one factor that had weight, and their effects, as levels by alphas.

    Several outputs add a last axis.
    """

    column: str | None
    levels: list[Any]
    effects: Floats

    def by_level(self, index: int) -> dict[Any, Any]:
        return dict(zip(self.levels, self.effects[:, index].tolist(), strict=True))

    def at(self, given: Vector, position: int, index: int, allows_holes: bool) -> Floats:
        """Each row's effect, or NaN for a level that has none."""
        codes, levels = given.table.labels(position, allow_missing=allows_holes)
        where = f"column {given.names[position]!r}" if given.is_from_x else "absorb"
        places = np.append(match_levels(self.levels, as_objects(levels), where), -1)
        own = self.effects[:, index]
        return np.asarray(np.concatenate([own, np.nan * own[:1]])[places][codes])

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
    offset_column: str | list[str] | None
    limits: Floats
    """For each term that the path uses, the (low, high) within which it is held."""
    ranges: Floats | None = None
    """Likewise, the training range of a straight term."""
    sum_limits: Floats | None = None
    measured: Sequence[Measured] = ()
    intervals: Sequence[Intervals] = ()
    """The last three have an entry for each output, if they have any."""
    baseline: Baseline | None = None

    @classmethod
    def of(cls, problem: Problem, path: Path, index: int) -> Fitted:
        used, data, fixed_effects = path.used_terms(), problem.data, []
        effects = problem.fixed_effects(path.predictors()) if problem.absorbed else np.zeros(0)
        for factor in problem.absorbed:
            (own, effects) = np.split(effects, [len(factor.levels)])
            seen = factor.has_weight
            column = data.layout.column("absorb", factor.position)
            # A level whose counts are all 0 has an effect of minus infinity.
            is_finite = seen & np.isfinite(own).all(axis=1)
            means = np.average(own[is_finite], axis=0, weights=factor.weights[is_finite])
            path = replace(path, intercepts=path.intercepts + means.reshape(path.intercepts.shape))
            own = (own[seen] - means).reshape(-1, *path.intercepts.shape)
            fixed_effects.append(FixedEffects(column, as_objects(factor.levels[seen]), own))
        deviations = path.known_deviations(problem.deviations)
        path = replace(path, dictionary=problem.dictionary, deviations=deviations, chosen=index)
        if (outputs := problem.loss.outputs) is not None:
            path = replace(path, outputs=list(map(str, outputs)))
        limits: tuple[Any, ...] = (np.full((len(used), 2), _NO_LIMITS),)
        if (found := problem.limits(used)) is not None:
            limits = found[0][:, :2].copy(), found[0][:, 2:].copy(), found[1]
        named: str | list[str] | None = data.layout.column("offset")
        if named is not None and len(names := data.layout.schemas["offset"].names or ()) > 1:
            named = list(names)
        offset = data.has("offset"), named
        model = cls(path, problem.loss, problem.n_rows, fixed_effects, *offset, *limits)
        if isinstance(problem.loss, Cox):
            return replace(model, baseline=Baseline.of(problem, path.predictor(index)))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Without what has been cached, such as the coefficients of all terms."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def widened(self, whole: Dictionary, numbers: Ints) -> Fitted:
        """A model of some terms, as one of a whole dictionary where they have these numbers."""
        path, whole = (
            self.path.widened(numbers, whole.n_terms),
            replace(whole, means=self.dictionary.means),
        )
        return replace(self, path=replace(path, dictionary=whole))

    @property
    def outputs(self) -> list[Fitted]:
        """Each output as a model of its own, whose linear predictor is that output's."""
        return [self] if self.path.n_outputs == 1 else self._outputs

    @cached_property
    def _outputs(self) -> list[Fitted]:
        return list(map(self._output, range(self.path.n_outputs)))

    def _output(self, output: int) -> Fitted:
        path, own = self.path.output(output), slice(output, output + 1)
        places = self.places(path.used())
        effects = [replace(one, effects=one.effects[:, :, output]) for one in self.fixed_effects]
        return replace(
            self,
            path=path,
            fixed_effects=effects,
            limits=self.limits[places],
            ranges=None if self.ranges is None else self.ranges[places],
            sum_limits=None if self.sum_limits is None else self.sum_limits[own],
            measured=self.measured[own],
            intervals=self.intervals[own],
        )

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
        return self.path.dense(self.index).reshape(*self.shape, -1)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row's linear predictor."""
        return self.path.intercepts.shape[1:]

    @cached_property
    def used(self) -> Ints:
        """The terms that are selected anywhere on the path."""
        return self.path.used_terms()

    @cached_property
    def parts(self) -> Parts:
        if not self.measured:
            raise ValueError("This model was saved without the means of its terms: fit it again")
        (terms, coefs), dictionary = self.path.row(self.index), self.dictionary
        return Parts.of(dictionary.atoms, dictionary.rows(terms), coefs, self.measured[0].means)

    @property
    def ranking(self) -> Ints:
        """The parts, from the largest if their sizes are known."""
        sizes = self.measured[0].sizes if self.measured else None
        return np.arange(len(self.parts.ends)) if sizes is None else (-sizes).argsort(kind="stable")

    @property
    def importances(self) -> dict[str, float] | None:
        """With several outputs, the mean over those."""
        totals: dict[str, float] = {}
        for own in self.outputs:
            if not own.measured or (sizes := own.measured[0].sizes) is None:
                return None
            for name, size in zip(own.parts.names(self.dictionary), sizes.tolist(), strict=True):
                totals[name] = totals.get(name, 0) + size / self.path.n_outputs
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

    def places(self, terms: Ints) -> Ints:
        """Where some of the used terms are among them."""
        return np.searchsorted(self.used, terms).astype(np.int64)

    def limits_of(self, terms: Ints) -> Floats:
        """As `Variables.limits`."""
        ranges = np.full(self.limits.shape, _NO_LIMITS) if self.ranges is None else self.ranges
        return np.hstack([self.limits, ranges])[self.places(terms)]

    def standardised(self) -> Floats:
        """Each selected term's coefficient times its standard deviation."""
        assert self.path.deviations is not None
        terms, coefs = self.path.row(self.index)
        return coefs * self.path.deviations[self.path.used().searchsorted(terms)]

    def records(self) -> list[dict[str, Any]]:
        """The selected terms, with all that it takes to predict from them."""
        if (names := self.loss.outputs) is not None and self.shape:
            pairs = zip(names, self.outputs, strict=True)
            return [record | {"output": name} for name, own in pairs for record in own.records()]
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
        if isinstance(offset, Real) and not isinstance(offset, bool):
            offset = Constant(float(offset), self.path.n_outputs)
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
            coefs = self.path.dense(index).reshape(*self.shape, -1)
            product = finite_product(X, coefs, caller.n_jobs)
            if product is not None:
                product += self.path.intercepts[index]
                return product
        return self.on_table(X, {}, index, caller)

    def on_table(
        self, X: Any, vectors: dict[str, Vector | None], index: int, caller: Caller
    ) -> Floats:
        table, added = self._read(X, vectors, index, caller)
        out = self._sum_of_terms(table, index, added.pop(_FIXED_EFFECTS, 0))
        return np.asarray(out + added[_OFFSET]) if added else out

    def explain(self, X: Any, vectors: dict[str, Vector | None], caller: Caller) -> dict[Any, Any]:
        """The columns whose sum is the linear predictor. Several outputs come first in the keys."""
        table, added = self._read(X, vectors, self.index, caller)
        if (names := self.loss.outputs) is None:
            return self._explain(table, added)
        columns: dict[Any, Any] = {}
        for output, (name, own) in enumerate(zip(names, self.outputs, strict=True)):
            parts = own._explain(table, {key: added[key][:, output] for key in added})
            columns |= {(name, key): parts[key] for key in parts}
        return columns

    def _explain(self, table: Table, added: dict[str, Floats]) -> dict[str, Floats]:
        parts, (terms, coefs) = self.parts, self.path.row(self.index)
        require_memory(16 * table.n_rows * len(parts.ends), "The parts of these predictions")
        design = build_design([(table, self.dictionary.atoms)], parts.table)
        design.use_threads(table.threads)
        values = parts.values(design, self.limits_of(terms))
        intercept = self.path.intercepts[self.index] + coefs @ self.measured[0].means[: len(terms)]
        if self.sum_limits is not None and len(values):
            # Where the sum has been held, each part gives up its share.
            effects, sizes = added.get(_FIXED_EFFECTS, 0), np.abs(values)
            excess = values.sum(axis=0) + intercept + effects
            excess -= self._sum_of_terms(table, self.index, effects)
            values -= sizes * (np.nan_to_num(excess) / sizes.sum(axis=0).clip(1e-300))
        names = parts.names(self.dictionary)
        columns = {names[part]: values[part] for part in self.ranking.tolist()}
        return {INTERCEPT: np.full(table.n_rows, intercept), **columns, **added}

    def interval(self, X: Any, level: float, caller: Caller, **given: Any) -> Floats:
        """Rows of (low, high), or with several outputs rows of those pairs."""
        X, vectors = read_data(X, **given)
        table, added = self._read(X, vectors, self.index, caller)
        linear = self._sum_of_terms(table, self.index, added.get(_FIXED_EFFECTS, 0))
        predictions = self.loss.mean(linear + added.get(_OFFSET, 0))
        each = zip(self.intervals, predictions.reshape(table.n_rows, -1).T, strict=True)
        pairs = [own.around(mean, lambda k: table.numbers([k])[:, 0], level) for own, mean in each]
        ends = np.stack(pairs, axis=1).reshape(table.n_rows, *self.shape, 2)
        return ends.clip(0) if self.loss.needs_positive_y else ends

    def survival(self, X: Any, times: Floats, caller: Caller, **given: Any) -> Floats:
        """Rows by times."""
        assert self.baseline is not None
        table, vectors = read_data(X, **given)
        places = self.baseline.places(vectors["strata"], table.n_rows)
        return self.baseline.survival(
            self.on_table(table, vectors, self.index, caller), places, times
        )

    def _read(
        self, X: Any, vectors: dict[str, Vector | None], index: int, caller: Caller
    ) -> tuple[Table, dict[str, Floats]]:
        """The table with its holes filled, and any fixed effects and offsets."""
        table = read_table(X).aligned(self.dictionary.schema, caller.name)
        terms, added = self.dictionary.rows(self.path.predictor(index).terms), {}
        table.threads = threads_for(table.n_rows * max(len(terms), table.n_columns), caller.n_jobs)
        table, stand_ins = self.dictionary.completed(table, terms)
        if (levels := vectors.get("absorb")) is not None:
            if levels.table.n_columns != len(self.fixed_effects):
                raise ValueError(
                    f"The model has {len(self.fixed_effects)} set(s) of fixed effects, but absorb "
                    f"has {levels.table.n_columns} column(s)"
                )
            added[_FIXED_EFFECTS] = np.zeros((table.n_rows, *self.shape))
            for place, (own, name) in enumerate(zip(self.fixed_effects, levels.names, strict=True)):
                effects = own.at(levels, place, index, self.dictionary.means is not None)
                if count := int(np.isnan(effects).sum()) // self.path.n_outputs:
                    stand_ins[name] = count
                # The effects have a mean of 0.
                added[_FIXED_EFFECTS] += np.where(np.isnan(effects), 0, effects)
        if (offsets := vectors.get("offset")) is not None:
            every = np.broadcast_to(
                self.loss.read_offset(offsets), (table.n_rows, self.path.n_outputs)
            )
            added[_OFFSET] = every.reshape(table.n_rows, *self.shape)
        warn_of_stand_ins(stand_ins)
        return table, added

    def _sum_of_terms(self, table: Table, index: int, effects: Floats | float) -> Floats:
        """With the intercept and the fixed effects, and within the limits."""
        predictor, atoms = self.path.predictor(index), self.dictionary.atoms
        terms, limits = self.dictionary.rows(predictor.terms), self.limits_of(predictor.terms)
        coefs, out = (
            predictor.matrix,
            np.full((table.n_rows, *self.shape), self.path.intercepts[index]),
        )
        if not self.shape:
            left = ~add_splines(table, atoms, terms, coefs[:, 0], limits, out)
            terms, coefs, limits = terms[left], coefs[left], limits[left]
        design = build_design([(table, atoms)], terms)
        design.use_threads(table.threads)
        own = Variables(np.arange(len(terms)), coefs, predictor.constants, limits=limits)
        out += effects
        design.predict(
            replace(own, sum_limits=self.sum_limits), out.reshape(table.n_rows, len(own))
        )
        return out


def _plain(limits: Floats) -> list[float | None] | None:
    """(low, high) as JSON holds it, with None for no limit."""
    ends = [end if np.isfinite(end) else None for end in limits.tolist()]
    return None if ends == [None, None] else ends
