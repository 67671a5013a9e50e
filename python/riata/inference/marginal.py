"""Average marginal effects: what a treatment does to the mean of y, over the rows of the sample.

For a treatment of 0 and 1, or a level of a factor, it is the change from none to that treatment.
For any other it is the slope. Each row's change depends on the coefficients through its linear
predictor, and through the effects alone; the delta method needs both parts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from riata.data import Problem, Variables
from riata.data.rows import Rows
from riata.inference.regression import EffectFit
from riata.inference.variance import plain_covariance
from riata.support.types import Bools, Floats, Ints

# The step of the linear predictor in a central difference.
_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Marginal:
    effects: Floats
    influences: Variables
    constants: Floats
    """To be added to the centred influences."""
    spread: Floats
    """The variance that comes from averaging over these rows rather than others."""

    @classmethod
    def of(cls, problem: Problem, fit: EffectFit) -> Marginal:
        """`problem` has the likelihood, which `fit` has linearised."""
        sample = fit.sample
        model = fit.sample.problem
        count = len(fit.sample.columns)
        assert fit.start is not None
        moderators = Variables.of([])
        firsts = np.arange(count) * (len(fit.effects) // count)
        if sample.moderators is not None:
            moderators = Variables.of(
                sample.kept[len(sample.kept) - len(sample.moderators.terms) :]
            )
            moderators = replace(moderators, constants=-sample.moderators.means)
        is_binary = sample.are_binary(sample.treatments[firsts])
        changes = _Changes(
            fit.start, sample.treatments, moderators, fit.effects, sample.columns, is_binary
        )
        basis = Variables.stack([fit.controls.basis, fit.treatments])
        sums = (
            problem.rows.reduce(partial(_sums, changes, model.centred(basis)), add) / problem.weight
        )
        effects, constants, slopes, direct = np.split(sums, np.cumsum([1, 1, len(basis)]))
        influences = basis @ slopes + fit.influences @ direct
        scores = partial(_deviations, changes, effects[0])
        spread = plain_covariance(problem, scores, problem.dependence)
        return cls(effects[0], influences, constants[0], np.diag(spread))


@dataclass(frozen=True, eq=False)
class _Changes:
    predictor: Variables
    treatments: Variables
    moderators: Variables
    effects: Floats
    columns: Ints
    is_binary: Bools

    def on(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Each row's changes, their slopes in its predictor, and their total slopes in effects."""
        predictor = rows.values(self.predictor)[:, 0]
        treatments = rows.values(self.treatments)
        predictor = predictor + (0 if rows.offset is None else rows.offset[:, 0])
        moderators = np.column_stack([np.ones(len(predictor)), rows.values(self.moderators)])
        owners = np.repeat(np.arange(len(self.columns)), moderators.shape[1])
        parts = []

        def slope(at: Floats) -> Floats:
            return (rows.loss.mean(at + _STEP) - rows.loss.mean(at - _STEP)) / (2 * _STEP)

        for treatment, is_binary in enumerate(self.is_binary):
            unit = np.zeros(treatments.shape)
            unit[:, owners == treatment] = moderators
            if is_binary:
                none = -treatments * (self.columns[owners] == self.columns[treatment])
                low, high = (predictor + shift @ self.effects for shift in (none, none + unit))
                change = rows.loss.mean(high) - rows.loss.mean(low)
                bend = slope(high) - slope(low)
                direct = (rows.weights * bend) @ none + (rows.weights * slope(high)) @ unit
            else:
                effect = unit @ self.effects
                bends = slope(predictor + _STEP) - slope(predictor - _STEP)
                change, bend = effect * slope(predictor), effect * bends / (2 * _STEP)
                direct = (rows.weights * slope(predictor)) @ unit
            parts.append((change, bend, direct))
        changes, bends, directs = (np.column_stack(own) for own in zip(*parts, strict=True))
        return changes, bends, directs


def _sums(changes: _Changes, basis: Variables, rows: Rows) -> Floats:
    """Of the changes; of their slopes, alone and times each regressor; and in the effects."""
    own, bends, direct = changes.on(rows)
    bends *= rows.weights[:, None]
    return np.vstack([rows.weights @ own, bends.sum(axis=0), rows.values(basis).T @ bends, direct])


def _deviations(changes: _Changes, means: Floats, rows: Rows, chosen: Ints) -> Floats:
    return np.asarray(changes.on(rows)[0][chosen] - means)
