"""A regression: its terms, loss, weights, groups and folds, and all that can be asked of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add, methodcaller
from typing import Any, NamedTuple

import numpy as np

from riata import _core
from riata.basis import Dictionary
from riata.basis.atoms import Terms
from riata.basis.terms import distinct, find
from riata.data.blocks import Blocks, Dataset, Whole
from riata.data.covariances import Covariances
from riata.data.dependence import Dependence
from riata.data.engine import Engine, Facts
from riata.data.labels import Labels
from riata.data.large_factor import FEW_LEVELS, FactorCovariances
from riata.data.rows import Folds, ListedFolds, Rows, TermList
from riata.data.shortlist import Shortlist
from riata.data.variables import Variables
from riata.losses import Cox, Loss, Squared
from riata.support.types import Bools, Floats, Ints

# On a stream, up to these, the moments of all terms cost less than the passes of a working set.
MOST_STREAMED_TERMS = 1500
_MOST_STREAMED_BYTES = 1 << 27
# Past this many values, means are taken from moments that are known, and not from the rows.
_MANY_VALUES = 1 << 21
_UNCOUNTED_ROWS = 1 << 31
_FEW_FOLDS = 32
_LEAST_CURVATURE = 1e-12
_CANCELLATION = 1e-5


class Scales(NamedTuple):
    """The total weight and, over the terms and then y, what centring subtracts and leaves."""

    weight: float
    centres: Floats
    deviations: Floats
    """Exactly 0 for a constant."""


@dataclass(frozen=True, eq=False)
class Problem:
    data: Dataset
    terms: TermList
    rows: Blocks[Rows]
    loss: Loss
    threads: int
    intercept: bool
    extrapolate: float | None
    absorbed: tuple[Labels, ...]
    dependence: Dependence
    n_singletons: int = 0
    """The rows that were dropped because their fixed effects fit them exactly."""
    is_weighted: bool = False
    """Whether the weights are uneven, apart from a curvature that is the residuals' variance."""
    shortlist: Shortlist | None = None
    """If X has generated terms, of which `terms` are only some."""
    is_linearised: bool = False
    folds: Folds | None = None
    count_rows: Callable[[], int] | None = None
    """Counts the rows with weight, if they are not those of the data set."""
    origin: tuple[Problem, Callable[[_core.Cells], _core.Cells]] | None = None
    """The problem that this one is derived from, and how its moments give this one's."""
    projection: dict[str, _core.Effects | None] = field(default_factory=dict)
    """The solver of the fixed effects, shared by the variations that have the same weights."""
    _known: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def dictionary(self) -> Dictionary:
        """That of X."""
        return self.terms.sources[0][1]

    @property
    def clusters(self) -> tuple[Labels, ...]:
        """Those that the user named, or the periods."""
        return () if self.dependence.is_implied else self.dependence.groups

    @property
    def n_terms(self) -> int:
        return len(self.terms)

    @property
    def n_all_terms(self) -> int:
        """With those that are not listed."""
        return self.n_terms + self.n_unlisted

    @property
    def n_unlisted(self) -> int:
        return 0 if self.shortlist is None else self.shortlist.n_unlisted

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs

    @property
    def n_coefs(self) -> int:
        return self.n_outputs * self.n_terms

    def coefs_of(self, terms: Ints) -> Ints:
        """The numbers of some terms' coefficients. Output k's on term j is `k * n_terms + j`."""
        return np.add.outer(np.arange(self.n_outputs) * self.n_terms, terms).ravel()

    def terms_of(self, numbers: Ints) -> Ints:
        """The sorted, distinct terms of some sorted coefficients."""
        return numbers if self.n_outputs == 1 else np.unique(numbers % self.n_terms)

    @property
    def fits_intercepts(self) -> bool:
        """Whether the loss depends on intercepts that are its own to fit."""
        return self.intercept and not (self.absorbed or isinstance(self.loss, Cox))

    @property
    def y(self) -> Variables:
        return Variables.of(self.n_terms + np.arange(self.n_outputs))

    @property
    def n_folds(self) -> int:
        return 0 if self.folds is None else self.folds.count

    @cached_property
    def n_rows(self) -> int:
        """The rows that have weight."""
        if self.count_rows is not None:
            return self.count_rows()
        if self.data.size is None:
            self.read_moments()
        return int(self._engine.counts[-1]) if self.data.size is None else self.data.size[1]

    @cached_property
    def weight(self) -> float:
        is_known = "scales" in vars(self) or self._cells is not None
        return self.scales.weight if is_known else self.rows.reduce(Rows.total_weight, add)

    @cached_property
    def effective_rows(self) -> float:
        """As many rows of equal weight would give as precise a mean (Kish, 1965)."""
        if not self.is_weighted:
            return self.n_rows
        return float(self.weight**2 / self.rows.reduce(Rows.squared_weight, add))

    @cached_property
    def n_absorbed(self) -> int:
        """The parameters that centring fits: the fixed effects, or the intercept."""
        return self.intercept + sum(int(self.has_weight(own).sum()) - 1 for own in self.absorbed)

    @property
    def largest_size(self) -> int:
        """The most terms worth trying: all or, if they could interpolate, half the rows."""
        free = self.n_rows - self.n_absorbed
        return self.n_terms if self.n_all_terms < free else free // 2

    def has_weight(self, labels: Labels) -> Bools:
        """Which levels of clusters or fixed effects have rows with weight."""
        if self.count_rows is None:
            return labels.has_weight
        return np.asarray(self.rows.reduce(methodcaller("has_weight", labels), np.logical_or))

    @property
    def has_all_rows(self) -> bool:
        """Whether a solver may work on all rows at once."""
        return self.rows.whole is not None

    @property
    def large_factor(self) -> Bools | None:
        """Which terms are the levels of a factor that least squares can eliminate, if any."""
        is_plain = self.loss.is_quadratic and self.n_outputs == 1 and not self.absorbed
        return self.terms.large_factor if is_plain else None

    @property
    def affords_pass(self) -> bool:
        """Whether one more pass is cheap beside the fit. A linear stream may need only one."""
        return self.has_all_rows or self._cells is None or self.terms.is_learnt

    @property
    def has_plain_folds(self) -> bool:
        """Whether a few folds predict each row once, by their coefficients alone."""
        is_partition = self.folds is not None and self.folds.is_partition
        return is_partition and self.n_folds <= _FEW_FOLDS and not self.absorbed

    @property
    def has_windows(self) -> bool:
        """Whether each fold learns the centres and cuts of its terms."""
        return self.folds is not None and self.folds.relearns and self.terms.is_learnt

    @property
    def leaves_one_out(self) -> bool:
        is_partition = self.folds is not None and self.folds.is_partition
        return is_partition and self.has_all_rows and self.n_folds == self.n_rows

    @property
    def has_limits(self) -> bool:
        """Whether `extrapolate` applies. A model with no curved terms is left exactly linear."""
        return self.extrapolate is not None and any(own.is_curved for _, own in self.terms.sources)

    def in_memory(self, what: str) -> Rows:
        """All rows, for `what` cannot do without them."""
        if self.rows.whole is None:
            raise needs_memory(what)
        return self.rows.whole

    # Variations

    def with_terms(self, terms: TermList) -> Problem:
        return replace(
            self, terms=terms, rows=self.rows.map(methodcaller("with_terms", terms)), origin=None
        )

    def with_table(self, table: Terms) -> Problem:
        """With other terms over the same atoms."""
        own = self.with_terms(replace(self.terms, table=table))
        return own if self.shortlist is None else replace(own, shortlist=None)

    def restricted(self, terms: Ints) -> Problem:
        """The problem on some of its terms."""
        own = self.with_table(self.terms.table[terms])
        derive = partial(_transformed, terms, self.y, self.n_terms + 1)
        return replace(own, origin=(self, derive)) if self.n_outputs == 1 else own

    def with_loss(self, loss: Loss) -> Problem:
        """With other parameters of its loss."""
        own = replace(self, loss=loss, rows=self.rows.map(partial(replace, loss=loss)), origin=None)
        vars(own).update({name: vars(self)[name] for name in ("scales",) if name in vars(self)})
        return own

    def with_response(self, variable: Variables, loss: Loss | None = None) -> Problem:
        """With a combination of the terms and y in the place of y; by default, least squares."""
        loss = loss or Squared()
        is_weighted = self.is_weighted or self.is_linearised
        rows = self.rows.map(methodcaller("with_response", variable, loss))
        derive = partial(
            _transformed, np.arange(self.n_terms), variable, self.n_terms + self.n_outputs
        )
        origin = (self, derive) if loss.is_quadratic else None
        return replace(self, rows=rows, loss=loss, is_weighted=is_weighted, origin=origin)

    def with_dependence(self, dependence: Dependence) -> Problem:
        return replace(self, dependence=dependence, origin=(self, _unchanged))

    def reweighted(self, weights: Callable[[Rows], Floats]) -> Problem:
        """With other weights, which are 0 wherever the present ones are."""
        rows = self.rows.map(methodcaller("reweighted", weights))
        count = partial(_count_rows, rows)
        return replace(self, rows=rows, count_rows=count, origin=None, projection={})

    def with_folds(self, folds: Folds) -> Problem:
        rows = self.rows.map(folds.apply)
        return replace(self, folds=folds, rows=rows, origin=None)

    def training(self, fold: int | None) -> Problem:
        """The problem on a fold's training rows, or on all rows, with no folds of its own."""
        if self.folds is None:
            return self
        owner, own = self._owner(fold)
        count = self.count_rows if own is None else partial(owner._count_training, own)
        rows = owner.rows.map(methodcaller("training", own))
        origin = (owner, methodcaller("pooled", own))
        is_derived = own is None or (owner._folds_merge and not self.absorbed)
        owner = owner if own is None else replace(owner, projection={})
        return replace(
            owner, folds=None, rows=rows, count_rows=count, origin=origin if is_derived else None
        )

    def linearised(self, predictor: Variables, output: int = 0) -> Problem:
        """The weighted least squares that a Newton step in one output solves."""
        predictor = self.with_effects(predictor)
        total = self.rows.reduce(methodcaller("total_curvature", predictor, output), add)
        mean = total / self.weight or 1
        # Under a robust loss a row's own curvature is mostly noise, so each gets the mean.
        limits = (mean, mean) if self.loss.is_robust else (_LEAST_CURVATURE * mean, np.inf)
        rows = self.rows.map(methodcaller("linearised", predictor, output, limits))
        return replace(
            self, rows=rows, loss=Squared(), is_linearised=True, origin=None, projection={}
        )

    def without_fixed_effects(self) -> Problem:
        rows = self.rows.map(partial(replace, levels=[], n_levels=0))
        return replace(self, rows=rows, absorbed=(), origin=None, projection={})

    def with_metric(self, metric: Floats) -> Problem:
        """Generalised least squares; see `Rows.metric`."""
        rows = replace(self.in_memory("Lava with more terms than rows"), metric=metric)
        return replace(self, rows=Whole(rows), origin=None)

    # Questions about all rows

    @cached_property
    def scales(self) -> Scales:
        if self.rows.whole is None:
            self.read_moments()
        return Scales(*self.source().scales())

    def means(self, table: Terms) -> Floats:
        """Those of any terms over its atoms."""
        if not len(table):
            return np.zeros(0)
        is_costly = not self.has_all_rows or self.n_rows * len(table) > _MANY_VALUES
        if is_costly and self.intercept and self.terms.table.shape[1] == 1 and self._cells:
            return self.scales.centres[find(self.terms.table, table)]
        firsts, numbers = distinct(table)
        sums = self.with_table(table[firsts]).rows.reduce(Rows.weighted_sums, add)
        return np.asarray(sums[1:][numbers] / sums[0])

    @property
    def term_deviations(self) -> Floats:
        return self.scales.deviations[: self.n_terms]

    def deviations(self, numbers: Ints) -> Floats:
        """Those of some coefficients' terms, without the work for all if they are few."""
        terms = self.terms_of(numbers)
        return self._scales_of(terms)[1][terms.searchsorted(numbers % (self.n_terms or 1))]

    def covariances(self, terms: Ints | None = None, fold: int | None = None) -> Covariances:
        """Of some terms, by default all, and y: on all rows, or on a fold's training rows."""
        wanted = np.arange(self.n_terms + 1) if terms is None else np.union1d(terms, [self.n_terms])
        last: Covariances | None = self._known.get("covariances")
        if fold is None and last is not None and np.isin(wanted, last.terms).all():
            return last
        owner, own = self._owner(fold)
        if terms is None or self.rows.whole is None:
            owner.read_moments(always=terms is None)
        if fold is None and self.large_factor is not None and len(wanted) > FEW_LEVELS:
            covariances: Covariances = self._beside_factor(np.append(self.large_factor, False))
        else:
            known = owner.source().covariances(owner.n_folds if own is None else own, wanted)
            covariances = Covariances(wanted, *known, self.threads)
        if fold is None:
            self._known["covariances"] = covariances
        return covariances

    def _beside_factor(self, is_level: Bools) -> FactorCovariances:
        others, (_, centres, deviations) = np.flatnonzero(~is_level), self.scales
        rows = self.scan(Variables.of(others))
        rows = np.column_stack([rows, np.append(rows[-1, others[:-1]], deviations[-1] ** 2)])
        rows *= np.outer(deviations[others] > 0, deviations > 0)
        terms = np.arange(len(is_level))
        return FactorCovariances(terms, centres, rows, self.threads, is_level, deviations)

    def moments(self, variables: Variables) -> Floats:
        """The covariance matrix of some variables: from the rows, if digits would cancel else."""
        if self._cells is not None:
            known, coefs = self.covariances(variables.terms), variables.matrix
            matrix = known.between(variables, variables)
            parts = known.deviations[known.places(variables.terms)] @ np.abs(coefs)
            if (np.diag(matrix) >= _CANCELLATION * parts**2).all():
                return np.asarray(matrix)
        return self.source().covariances_of(self.centred(variables, absorb=False))[1]

    def centred(self, variables: Variables, *, absorb: bool = True) -> Variables:
        """The variables less their means and, if `absorb`, their fixed effects."""
        centres = self._scales_of(variables.terms)[0]
        if variables.coefs is None:
            variables = replace(variables, constants=-centres)
        else:
            variables = replace(variables, centres=centres)
        if not (absorb and self.absorbed):
            return variables
        return replace(variables, effects=self.source().effects(variables, False))

    def scan(self, variables: Variables) -> Floats:
        """Variables by terms: the covariance of each with every term."""
        if not len(variables):
            return np.zeros((0, self.n_terms))
        weight, centres, _ = self.scales
        variables = replace(variables, coefs=variables.matrix)
        variables = self.centred(variables, absorb=self._cells is None)
        return self.source().scan(variables, centres, weight)

    def absorb(self, weighted: Floats) -> Floats:
        """Vectors over the rows in memory, times their weights, less their fixed effects."""
        if not self.absorbed:
            return weighted
        rows = self.in_memory("A simulated quantile")
        effects = self.source().fixed_effects()
        assert effects is not None
        for vector in weighted:
            sums = sum(np.bincount(levels, vector, rows.n_levels) for levels in rows.levels)
            fitted = effects.solve(np.asarray(sums, dtype=np.float64))
            vector -= rows.weights * sum(fitted[levels] for levels in rows.levels)
        return weighted

    def fixed_effects(self, predictors: Variables) -> Floats:
        """Levels by predictors: the effects that fit best what each leaves of y."""
        return self.source().effects(predictors, True)

    def with_effects(self, predictors: Variables) -> Variables:
        """Linear predictors with their best fixed effects, if there are any."""
        if not self.absorbed or predictors.effects is not None:
            return predictors
        return replace(predictors, effects=self.fixed_effects(predictors))

    def limits(self, terms: Ints) -> tuple[Floats, Floats] | None:
        """`Variables.limits` and `sum_limits` for predictions, if `extrapolate` sets any."""
        return self.source().limits(terms) if self.has_limits else None

    # Folds

    def score(self, fold: int, predictors: Variables) -> tuple[Floats, float]:
        """The held-out loss of each linear predictor, and the weight of the rows scored."""
        owner, own = self._owner(fold)
        assert own is not None
        return owner.source().score(own, predictors)

    def held_out(self, fold: int, predictors: Variables) -> tuple[Blocks[Rows], int, Variables]:
        """The rows that have a fold, its number there, and predictors as `score` completes them."""
        owner, own = self._owner(fold)
        assert own is not None
        (limits, sum_limits), effects = owner.source().held_out(own, predictors)
        predictors = replace(predictors, limits=limits, sum_limits=sum_limits)
        return owner.rows, own, replace(predictors, effects=effects if len(effects) else None)

    # The engine's view

    def sources(self, *, eliminates: bool = True) -> list[_core.Source]:
        """The source of each fold that learns its own terms, and last that of all other samples.

        Unless a solver `eliminates` a large factor, its moments would become a vast Gram matrix.
        """
        owners = [*self._windows, self.training(None)] if self._windows else [self]
        if eliminates or self.large_factor is None or not self.has_all_rows:
            owners[-1].read_moments()
        else:
            owners[-1] = replace(owners[-1], origin=None)
        return [owner.source(owner.n_rows) for owner in owners]

    def read_moments(self, *, always: bool = False) -> None:
        """Read the moments of all terms, if they can serve every fold and are worth their cost."""
        if self.origin is not None:
            self.origin[0].read_moments()
        if self._cells is not None or not (self.loss.is_quadratic and self._folds_merge):
            return
        n_bytes = 8 * max(self.n_folds, 1) * self.n_terms**2
        is_small = self.n_terms <= MOST_STREAMED_TERMS and n_bytes <= _MOST_STREAMED_BYTES
        source = self.source()
        if self.large_factor is not None and getattr(self.rows.whole, "metric", None) is None:
            self._known["cells"] = source.read_cells(np.flatnonzero(~self.large_factor))
        elif always or (is_small if self.rows.whole is None else source.prefers_moments()):
            self._known["cells"] = source.read_cells(None)

    @property
    def _cells(self) -> _core.Cells | None:
        if "cells" not in self._known and self.origin is not None:
            parent, derive = self.origin
            if parent._cells is not None:
                self._known["cells"] = derive(parent._cells)
        return self._known.get("cells")

    def source(self, n_rows: int | None = None) -> _core.Source:
        """Only a fit needs the exact number of rows, which may take a pass."""
        facts = Facts(
            n_rows=n_rows or (self.data.size or (0, _UNCOUNTED_ROWS))[1],
            n_terms=self.n_terms,
            n_folds=self.n_folds,
            n_levels=sum(len(own.levels) for own in self.absorbed),
            intercept=self.intercept,
            folds_merge=self._folds_merge,
            extrapolate=self.extrapolate if self.has_limits else None,
            cells=self._cells,
            threads=self.threads,
        )
        return self._engine.source(self.loss, facts)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.rows, self.data, self.folds, self.projection)

    @cached_property
    def _folds_merge(self) -> bool:
        if self.folds is None or not self.absorbed:
            return self.folds is None or self.folds.is_partition
        return self.folds.is_partition and all(
            self.split_level(own) is None for own in self.absorbed
        )

    def split_level(self, labels: Labels) -> int | None:
        """One of the folds of a partition that hold out only part of some level, if any do."""
        first, last = self.rows.reduce(methodcaller("fold_ranges", labels), np.maximum) * [
            [-1],
            [1],
        ]
        return next(iter(first[first < last].tolist()), None)

    def _count_training(self, fold: int) -> int:
        return int(self._engine.counts[fold])

    @cached_property
    def _windows(self) -> list[Problem]:
        """Folds such as windows in time, each with the centres and cuts of its training rows."""
        rows = self.rows.whole
        if not self.has_windows:
            return []
        assert rows is not None
        windows = []
        for split in rows.splits:
            terms = self.terms.relearnt(rows.part, split.training_weights(rows.weights))
            own = Whole(replace(rows.with_terms(terms), splits=[split]))
            windows.append(
                replace(self, terms=terms, rows=own, folds=ListedFolds([split], False), origin=None)
            )
        return windows

    def _owner(self, fold: int | None) -> tuple[Problem, int | None]:
        """The problem that has a fold's terms, and the fold's number there."""
        return (self._windows[fold], 0) if fold is not None and self._windows else (self, fold)

    def _scales_of(self, terms: Ints) -> tuple[Floats, Floats]:
        """The centres and deviations of some terms, which may end with y."""
        last: Covariances | None = self._known.get("covariances")
        if last is not None and np.isin(terms, last.terms).all():
            return last.centres[last.places(terms)], last.deviations[last.places(terms)]
        if "scales" in vars(self) or self._cells is not None or 2 * len(terms) > self.n_terms:
            return self.scales.centres[terms], self.scales.deviations[terms]
        own, y = np.split(terms, [terms.searchsorted(self.n_terms)])
        places = np.append(np.arange(len(own)), y - self.n_terms + len(own))
        _, centres, deviations = self.restricted(own).scales
        return centres[places], deviations[places]


def needs_memory(what: str) -> ValueError:
    return ValueError(
        f"{what} needs the rows in memory, so it cannot take a stream or a Dask collection"
    )


def _count_rows(rows: Blocks[Rows]) -> int:
    return int(rows.reduce(Rows.counts, add)[-1])


def _unchanged(cells: _core.Cells) -> _core.Cells:
    return cells


def _transformed(terms: Ints, response: Variables, size: int, cells: _core.Cells) -> _core.Cells:
    return cells.transformed(terms, response.over(np.arange(size))[:, 0])
