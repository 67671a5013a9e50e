"""One block of a regression, as the engine takes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riata import _core
from riata.basis import Dictionary, TableStatistics
from riata.basis.atoms import Terms
from riata.basis.design import build_design
from riata.basis.encodings import Cut
from riata.basis.learning import relearn_atoms
from riata.basis.names import term_names
from riata.basis.terms import canonical, stack
from riata.data.blocks import Part
from riata.data.labels import Labels
from riata.data.variables import Variables
from riata.losses import Cox, Loss, Squared
from riata.losses.cox import risk_sets
from riata.support.limits import require_magnitude
from riata.support.threads import weighted_sum
from riata.support.types import Bools, Codes, Floats, Ints

_FEWEST_LEVELS, _LEVELS_PER_OTHER_TERM = 200, 8
# Beside a large factor, each Newton step factors the other terms and reads their products with it.
_MOST_OTHER_TERMS, _MOST_CROSSED = 300, 1 << 22
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class TermList:
    """The terms of a regression. Each source is X, or an argument such as the instruments."""

    sources: tuple[tuple[str, Dictionary], ...]
    table: Terms
    """Over the atoms of all sources, in order."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def starts(self) -> Ints:
        """The first atom of each source, and then the number of atoms."""
        return np.cumsum([0, *(dictionary.atoms.count for _, dictionary in self.sources)])

    def joined(self, role: str, dictionary: Dictionary, own: Terms) -> TermList:
        """These terms, and then some of another source's."""
        shifted = np.where(own < 0, own, own + np.int32(self.starts[-1]))
        return TermList((*self.sources, (role, dictionary)), stack([self.table, shifted]))

    def growths(self) -> Ints:
        """For each term: 0 if it is an indicator, 1 if it is straight, and more if it is curved."""
        growths = np.append(
            np.concatenate([d.atoms.growths[:-1] for _, d in self.sources]), np.int64(0)
        )
        return np.asarray(sum(growths[atoms] for atoms in self.table.T))

    @cached_property
    def neighbourhoods(self) -> Codes | None:
        """Among steps and ramps, a number that each term shares with its near copies."""
        each = [dictionary.atoms for _, dictionary in self.sources]
        if not any(atoms.is_binned.any() for atoms in each):
            return None
        leaders = [own.leaders + start for own, start in zip(each, self.starts, strict=False)]
        by_atom, numbers = np.concatenate([*leaders, [-1]]).astype(np.uint32), np.uint32(0)
        for atoms in self.table.T:
            numbers = numbers * np.uint32(self.starts[-1] + 1) + by_atom[atoms]
        return np.asarray(numbers)

    @cached_property
    def large_factor(self) -> Bools | None:
        """Which terms are the levels of the factor that outnumbers the rest, if there is one."""
        atoms, table = self.sources[0][1].atoms, self.table
        if not atoms.encodings or len(table) < _FEWEST_LEVELS:
            return None
        first = table[:, 0].clip(max=atoms.count - 1)
        is_alone = (table[:, 1:] < 0).all(axis=1) & (table[:, 0] == first) & atoms.is_level[first]
        families = np.where(is_alone, atoms.family[first], 0)
        is_level: Bools = is_alone & (families == np.bincount(families, is_alone).argmax())
        n_levels = int(is_level.sum())
        n_others = len(table) - n_levels
        is_large = n_levels >= max(_FEWEST_LEVELS, _LEVELS_PER_OTHER_TERM * n_others)
        is_thin = n_others <= _MOST_OTHER_TERMS and n_others * n_levels <= _MOST_CROSSED
        return is_level if is_large and is_thin else None

    def names(self, terms: Ints) -> list[str]:
        names: list[list[str]] = []
        for (_, dictionary), start in zip(self.sources, self.starts, strict=False):
            own = self.table[terms] - np.int32(start)
            own[(own < 0) | (own >= dictionary.atoms.count)] = -1
            names.append(term_names(dictionary.atoms, canonical(own)))
        return ["*".join(filter(None, parts[::-1])) for parts in zip(*names, strict=True)]

    @property
    def is_learnt(self) -> bool:
        """Whether the values of the terms depend on centres or cuts."""
        each = [dictionary.atoms for _, dictionary in self.sources]
        has_cuts = any(isinstance(own, Cut) for atoms in each for own in atoms.encodings)
        return has_cuts or (self.table.shape[1] > 1 and any(a.profile.centred.any() for a in each))

    def relearnt(self, part: Part, weights: Floats) -> TermList:
        sources = []
        for role, own in self.sources:
            atoms = relearn_atoms(own.atoms, TableStatistics(part.table_of(role), weights))
            sources.append((role, replace(own, atoms=atoms)))
        return TermList(tuple(sources), self.table)


class Columns:
    """The terms on one part. Their design is built when it is first needed."""

    def __init__(self, terms: TermList, part: Part) -> None:
        self.terms, self.part = terms, part
        self._design: _core.Design | None = None

    @property
    def design(self) -> _core.Design:
        if self._design is None:
            sources = []
            for role, dictionary in self.terms.sources:
                dictionary.validate(table := self.part.table_of(role))
                sources.append((table, dictionary.atoms))
            design = build_design(sources, self.terms.table)
            design.use_threads(self.part.threads)
            self._design = design
        return self._design


class Split(NamedTuple):
    """A fold's sorted held-out rows, and its training rows if they are not all the others."""

    test: Codes
    train: Codes | None = None

    def training_weights(self, weights: Floats) -> Floats:
        if self.train is not None:
            return weights * np.bincount(self.train, minlength=len(weights))
        training = weights.copy()
        training[self.test] = 0
        return training


@dataclass(frozen=True, eq=False)
class Rows:
    columns: Columns
    loss: Loss
    y: Floats
    """Rows by outputs, stored by column. For a quadratic loss it is net of the offset."""
    weights: Floats
    offset: Floats | None
    levels: list[Codes]
    """For each absorbed factor, each row's level. Levels are numbered across the factors."""
    n_levels: int
    splits: Sequence[Split] = ()
    curvature: Floats | None = None
    """If these rows stand for a likelihood's quadratic model, what it multiplied the weights by."""
    metric: Floats | None = None
    """A symmetric M that makes the loss `e @ M @ e / 2`, for centred errors e."""
    risk_sets: _core.RiskSets | None = None
    """The times of survival data, whose y is then the events."""

    @classmethod
    def of(cls, terms: TermList, loss: Loss, absorbed: Sequence[Labels], part: Part) -> Rows:
        y, offset, sets = loss.read(part.vector("y"), part.weights), None, None
        if isinstance(loss, Cox):
            y, sets = y[:, -1:], risk_sets(y, part.strata())
        if part.vectors.get("offset") is not None:
            offset = np.asfortranarray(loss.read_offset(part.vector("offset")))
            y, offset = (y - offset, None) if loss.is_quadratic else (y, offset)
        require_magnitude(y if part.weights.all() else y[part.weights > 0], "y")
        starts = np.cumsum([0, *(len(factor.levels) for factor in absorbed)]).tolist()
        levels = [
            own.codes(part) + np.uint32(at) for own, at in zip(absorbed, starts, strict=False)
        ]
        y, columns = np.asfortranarray(y), Columns(terms, part)
        return cls(columns, loss, y, part.weights, offset, levels, starts[-1], risk_sets=sets)

    @property
    def part(self) -> Part:
        return self.columns.part

    @property
    def design(self) -> _core.Design:
        return self.columns.design

    @property
    def block(self) -> _core.Block:
        return _core.Block(self, self.splits)

    def values(self, variables: Variables, rows: Ints | None = None) -> Floats:
        """Rows by variables; 0 on the rows that have no weight, where they could be anything."""
        values = self._plain.values(variables, rows)
        values[(self.weights if rows is None else self.weights[rows]) == 0] = 0
        return values

    @cached_property
    def _plain(self) -> _core.Block:
        return _core.Block(self, ())

    def derivatives(self, predictor: Variables, output: int = 0) -> list[Floats]:
        """Each row's residual and curvature at a predictor that includes any fixed effects."""
        values = self.values(predictor).T.ravel().clip(-np.finfo(np.float64).max)
        return replace(self, levels=[], n_levels=0)._plain.derivatives(values, output)

    def residuals(self, predictors: Variables) -> Floats:
        """Models by outputs by rows: each residual times its row's share of the weight."""
        count = self.loss.n_outputs
        each = np.ascontiguousarray(self.values(predictors).T).reshape(-1, count * len(self.y))
        weighted = np.array([self._plain.residuals(own) for own in each])
        return weighted.reshape(len(each), count, -1) / self.total_weight()

    def with_terms(self, terms: TermList) -> Rows:
        return replace(self, columns=Columns(terms, self.part))

    def with_response(self, variable: Variables, loss: Loss) -> Rows:
        y = np.asfortranarray(self.values(variable))
        return replace(self, loss=loss, y=y, offset=None, curvature=None, risk_sets=None)

    def reweighted(self, weights: Callable[[Rows], Floats]) -> Rows:
        return replace(self, weights=weights(self))

    def training(self, fold: int | None) -> Rows:
        weights = self.weights if fold is None else self.splits[fold].training_weights(self.weights)
        return replace(self, weights=weights, splits=())

    def linearised(self, predictor: Variables, output: int, limits: tuple[float, float]) -> Rows:
        residual, curvature = self.derivatives(predictor, output)
        curvature = curvature.clip(*limits)
        y = np.asfortranarray((residual / curvature)[:, None])
        weights = self.weights * curvature
        own = replace(self, loss=Squared(), y=y, offset=None, risk_sets=None)
        return replace(own, weights=weights, curvature=curvature)

    def sample(self, share: float) -> Ints:
        """About this share of the rows with weight. Golden steps cannot match a panel's period."""
        rows = np.flatnonzero(self.weights > 0)
        if share >= 1:
            return rows
        places = np.modf(np.arange(np.ceil(share * len(rows))) * _GOLDEN)[0] * len(rows)
        is_chosen = np.zeros(len(rows), dtype=bool)
        is_chosen[places.astype(np.int64)] = True
        return rows[is_chosen]

    def weighted_sums(self) -> Floats:
        """The total weight, and then the weighted sum of each term."""
        total = self.total_weight()
        return np.append(total, self.design.scan([self.weights])[0] + total * self.design.shifts())

    def total_weight(self) -> float:
        return float(self.weights.sum())

    def squared_weight(self) -> float:
        return float(weighted_sum(self.weights, self.weights))

    def total_y(self) -> Floats:
        return np.asarray(weighted_sum(self.weights, self.y))

    def total_curvature(self, predictor: Variables, output: int) -> float:
        return float(weighted_sum(self.weights, self.derivatives(predictor, output)[1]))

    def counts(self) -> Ints:
        """The rows with weight that each fold trains on, and then all of those."""
        has_weight = self.weights > 0
        total = has_weight.sum()
        trained = (
            total - has_weight[test].sum() if train is None else has_weight[train].sum()
            for test, train in self.splits
        )
        return np.array([*trained, total])

    def has_weight(self, labels: Labels) -> Bools:
        return np.bincount(labels.codes(self.part), self.weights, len(labels.levels)) > 0

    def fold_ranges(self, labels: Labels) -> Ints:
        """Minus the first fold that holds out rows of each level, and then the last."""
        codes = labels.codes(self.part)
        ranges = np.full((2, len(labels.levels)), -len(self.splits))
        for fold, (test, _) in enumerate(self.splits):
            held = codes[test[self.weights[test] > 0]]
            ranges[:, held] = np.maximum(ranges[:, held], [[-fold], [fold]])
        return ranges


class Folds:
    """Folds that each block can work out for itself."""

    count: int
    is_partition: bool = True
    """Whether every row is held out once, by a fold that trains on all the others."""
    relearns: bool = False
    """Whether each fold learns the centres and cuts of the terms from its own training rows."""

    def splits(self, rows: Rows) -> Sequence[Split]:
        raise NotImplementedError

    def apply(self, rows: Rows) -> Rows:
        return replace(rows, splits=self.splits(rows))

    def check(self, n_rows: int, n_weighted: int) -> None:
        """Refuse folds that do not suit the rows, once those have been counted."""


@dataclass(frozen=True, eq=False)
class ListedFolds(Folds):
    """Splits of a table in memory."""

    listed: Sequence[Split]
    is_partition: bool
    relearns: bool = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.listed)

    def splits(self, rows: Rows) -> Sequence[Split]:
        return self.listed
