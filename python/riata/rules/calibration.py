"""Estimates a loss's own parameter, such as Huber's threshold, from a pilot fit.

The pilot is an unpenalised fit: of all terms if they are few, and else of those that a lasso picks
at a penalty which noise seldom passes. It and the parameter are found in turn. The pilot does not
depend on the penalty or the rule, so all folds share one loss, as does a refit at `alpha_`.

The estimate allows for the pilot's degrees of freedom, except in a model with no penalty, where it
is the textbook one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from riata.data import Problem, Variables
from riata.data.quantiles import quantiles_of
from riata.data.rows import Rows
from riata.results.path import Path
from riata.solvers import Request
from riata.solvers.descent import descend, fit_unpenalised
from riata.support.threads import weighted_sum
from riata.support.types import Floats

# All terms are fitted if they are no more than this many, and this share of the rows.
_FEW_TERMS = 50, 0.2
_MOST_ROUNDS = 15
# The parameter has settled once it moves by this share: as a rule, and in a model with no penalty.
_SETTLED, _EXACT = 0.2, 1e-6
# The least size of the errors, as a share of those of a constant, and of their own median.
_LEAST_SIZE, _LEAST_SHARE = 1e-4, 0.1
_PARTS = 400
# However many terms are fitted, they count as no more than this share of the rows.
_MOST_SPENT = 0.9


class _Fitted(NamedTuple):
    """One block of a pilot fit."""

    weights: Floats
    y: Floats
    means: Floats

    @classmethod
    def of(cls, predictor: Variables, rows: Rows) -> "_Fitted":
        linear = rows.values(predictor) + (0 if rows.offset is None else rows.offset)
        return cls(rows.weights, rows.y[:, 0], rows.loss.mean(linear[:, 0]))

    def errors(self) -> Floats:
        return self.y - self.means

    def sizes(self) -> Floats:
        return np.abs(self.y - self.means)

    def total(self, function: Callable[[Floats, Floats], Floats]) -> Floats:
        rows = self.weights > 0
        values = function(self.y[rows], self.means[rows])
        return np.array([weighted_sum(self.weights[rows], values), self.weights.sum()])


class _Pilot:
    """As `riata.losses.loss.Pilot`."""

    def __init__(
        self, problem: Problem, predictor: Variables, floor: float = 0, spent: float = 0
    ) -> None:
        self.predictor, self._floor, self.spent = predictor, floor, spent
        self.blocks = problem.rows.map(partial(_Fitted.of, predictor))

    @cached_property
    def _quantiles(self) -> Floats:
        return quantiles_of(self.blocks, _Fitted.sizes, _PARTS)

    def size(self, level: float) -> float:
        # If most of y is one value, its other values must give the scale.
        median = self._quantiles[_PARTS // 2] or self.mean(_distance) or 1e-9 * self.mean(_larger)
        share = 1 if level >= 0.5 else _LEAST_SHARE
        own = self._quantiles[max(round(level * _PARTS), 1)]
        return float(max(own, share * median, self._floor) or 1e-9)

    def mean(self, function: Callable[[Floats, Floats], Floats]) -> float:
        total, weight = self.blocks.reduce(partial(_total, function), add)
        return float(total / weight)


def calibrated(problem: Problem, factors: Floats | None, is_unpenalised: bool) -> Problem:
    """The problem with a loss whose parameters are all known. `factors` are the user's."""
    given = problem.loss
    if (name := given.unknown) is None:
        return problem
    factors = np.ones(problem.n_terms) if factors is None else factors
    factors = np.where((factors > 0) & np.isfinite(factors), 1, factors)
    terms = np.flatnonzero(np.isfinite(factors))
    fits_all = is_unpenalised or len(terms) + problem.n_unlisted <= min(
        _FEW_TERMS[0], _FEW_TERMS[1] * problem.n_rows
    )
    pilot, floor = _null_pilot(problem), 0.0
    if given.is_robust:
        floor = _LEAST_SIZE * pilot.size(0.5)
    loss, lasso = given.estimated(pilot), pilot.predictor
    for _ in range(_MOST_ROUNDS):
        problem = problem.with_loss(loss)
        if not fits_all:
            # A refit of noise terms would lower the penalty and admit more, without end. Under a
            # robust loss it cannot, since the residuals are clipped at their own scale.
            path = _lasso(problem, factors, pilot.predictor if given.is_robust else lasso)
            lasso, terms = path.predictor(0), np.union1d(path.used(), np.flatnonzero(factors == 0))
        path = fit_unpenalised(problem, terms, 1e-7 if is_unpenalised else 1e-4)[0]
        spent = 0 if is_unpenalised else len(path.used()) / problem.effective_rows
        pilot = _Pilot(problem, path.predictor(0), floor, min(spent, _MOST_SPENT))
        old, loss = getattr(loss, name), given.estimated(pilot)
        if abs(getattr(loss, name) - old) <= (_EXACT if is_unpenalised else _SETTLED) * old:
            break
    return problem.with_loss(loss)


def _null_pilot(problem: Problem) -> _Pilot:
    """The fit of a constant. A robust loss has no parameter yet, and takes a quantile of y."""
    none = Variables.of([], np.zeros((0, 1)))
    if not problem.loss.is_robust:
        return _Pilot(problem, fit_unpenalised(problem, none.terms)[0].predictor(0))
    quantiles = quantiles_of(_Pilot(problem, none).blocks, _Fitted.errors, _PARTS)
    centre = quantiles[[round(getattr(problem.loss, "q", 0.5) * _PARTS)]] * problem.intercept
    return _Pilot(problem, replace(none, constants=centre))


def _lasso(problem: Problem, factors: Floats, predictor: Variables) -> Path:
    """At a penalty that about two noise terms pass, given these residuals (Sun and Zhang, 2013)."""
    squares = problem.rows.reduce(partial(_residual_squares, predictor), add) / problem.weight
    alpha = -ndtri(1 / max(problem.n_all_terms, 10)) * np.sqrt(squares / problem.effective_rows)
    return descend(problem, Request(factors=factors, tol=1e-2).at(alpha), warns=False).path


def _residual_squares(predictor: Variables, rows: Rows) -> float:
    return float(weighted_sum(rows.weights, rows.derivatives(predictor)[0] ** 2))


def _total(function: Callable[[Floats, Floats], Floats], block: _Fitted) -> Floats:
    return block.total(function)


def _distance(y: Floats, means: Floats) -> Floats:
    return np.abs(y - means)


def _larger(y: Floats, means: Floats) -> Floats:
    return np.asarray(np.maximum(np.abs(y), np.abs(means)))
