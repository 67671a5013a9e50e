"""The scores of average treatment effects, from cross-fitted outcomes and propensities.

With g1 and g0 the fits of y in the two arms of z, and m the chance that z is 1, let

    A(y; z) = g1 - g0 + z (y - g1) / m - (1 - z) (y - g0) / (1 - m)

Each effect is `mean(b) / mean(a)`, and a row's influence is `(b - effect a) / mean(a)`.

    ATE     a = 1          b = A(y; d)
    ATT     a = d          b = d (y - g0) - m (1 - d) (y - g0) / (1 - m)
    LATE    a = A(d; z)    b = A(y; z)
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from riata.data import Problem, Variables
from riata.data.clusters import sum_squares
from riata.data.rows import Rows
from riata.inference.crossfit import OutOfFold, held, partition
from riata.inference.sample import Sample
from riata.inference.selection import is_auto
from riata.inference.variance import plain_covariance
from riata.losses import Logistic, Squared
from riata.solvers.descent import fit_unpenalised
from riata.solvers.least_squares import regress
from riata.support.types import Bools, Floats, Ints

_BINS = 50
# Log-odds that stand for certainty.
_CERTAIN = 700.0
# An arm's outcome takes the propensity's controls too, if it has so many rows for each control.
_ROWS_PER_TERM = 5


class Estimate(NamedTuple):
    effect: float
    variance: float
    dof: float
    strength: float
    """The F statistic of `mean(a)`."""
    controls: Ints
    overlap: Floats
    """For each arm, the share of its weight in each of some equal bins of the propensity."""
    n_trimmed: int


@dataclass(frozen=True, eq=False)
class Trial:
    """A binary z that is as good as random given the controls, and what it may move."""

    sample: Sample
    estimand: str
    name: str
    z: Variables
    targets: Variables
    """y, and for the LATE the treatment."""
    is_binary: Bools

    @classmethod
    def of(cls, sample: Sample, estimand: str) -> Trial:
        problem = sample.problem
        z = sample.treatments
        name = sample.names[0]
        targets = [sample.problem.y]
        _require_binary(sample, z, "treatment", sample.names)
        if estimand == "late":
            own = sample.instruments
            # A factor of two levels has an indicator for each.
            is_pair = len(own) == 2 and len(sample.independent(own)) == 1
            z, targets = Variables.of(own[is_pair:]), [*targets, z]
            _require_binary(sample, z, "instrument", names := problem.terms.names(z.terms))
            name = names[0]
        return cls(
            sample,
            estimand,
            name,
            z,
            stacked := Variables.stack(targets),
            sample.are_binary(stacked),
        )

    def estimate(self, alpha: Any, folds: Any, trim: float, random_state: Any) -> Estimate:
        problem = self.sample.problem
        dealt = partition(problem.with_response(self.z, Logistic()), folds, random_state).folds
        assert dealt is not None
        folded = problem.with_folds(dealt)
        fits = [self._fit(folded.training(fold), alpha, fold) for fold in range(dealt.count)]
        scores = _Scores(self.estimand, self.z, self.targets, self.is_binary, OutOfFold(fits), trim)
        (a, b, n_trimmed), overlap = np.split(folded.rows.reduce(scores.sums, add), [3])
        if not (np.isfinite(b) and a):
            raise ValueError(
                f"The controls predict {self.name!r} with certainty in some rows, or it moves "
                "nobody. Raise trim, or leave out such rows"
            )
        n, dependence = problem.n_rows, problem.dependence
        factor, most = dependence.correction() if dependence.groups else (n / (n - 1), n - 1)
        influences = partial(scores.influences, a / folded.weight, b / a)
        variance, relative = np.diag(plain_covariance(folded, influences, dependence)) * factor
        # Bell and McCaffrey's degrees of freedom, with the inverse propensities as the design.
        total, square = sum_squares(
            folded, scores.squared_weights, _sum_and_square, dependence.coarsest
        )
        dof = float(np.clip(total**2 / square - 1, 1, most))
        overlap = overlap.reshape(2, _BINS)
        controls = np.unique(np.concatenate([own.terms for each in fits for own in each]))
        shares = overlap / overlap.sum(axis=1, keepdims=True)
        return Estimate(
            b / a, variance, dof, 1 / max(relative, 1e-300), controls, shares, int(n_trimmed)
        )

    def _fit(self, training: Problem, alpha: Any, fold: int) -> list[Variables]:
        """The predictors of z, and then of each target in each arm."""
        arms = [training.reweighted(partial(_in_arm, self.z, value)) for value in (0, 1)]
        for value, arm in enumerate(arms):
            if not arm.n_rows:
                raise ValueError(
                    f"No row that fold {fold} trains on has {self.name!r} = {value}: too few rows, "
                    "or clusters, are in that arm"
                )
        fits = [
            self._predictor(training.with_response(self.z, Logistic()), alpha, self.sample.kept)
        ]
        shared = fits[0].terms if is_auto(alpha) else self.sample.kept
        for target, is_binary in enumerate(self.is_binary):
            loss = Logistic() if is_binary else Squared()
            for arm in arms[: 1 if self.estimand == "att" else 2]:
                fits.append(
                    self._predictor(arm.with_response(self.targets[target], loss), alpha, shared)
                )
        return fits

    def _predictor(self, problem: Problem, alpha: Any, shared: Ints) -> Variables:
        """A refit of the controls that a lasso selects, or the lasso itself if that separates."""
        _, (mean,), (deviation,) = problem.restricted(none := np.zeros(0, dtype=np.int64)).scales
        if not deviation:
            constant = mean if problem.loss.is_quadratic else _CERTAIN * (2 * mean - 1)
            return Variables(none, np.zeros((0, 1)), np.array([constant]))
        selector = self.sample.selector(alpha, problem)
        terms, penalised = selector.fit(None, self.sample.controls, self.sample.kept)
        if len(both := np.union1d(terms, shared)) * _ROWS_PER_TERM <= problem.n_rows:
            terms = both
        if problem.loss.is_quadratic:
            return held(problem, regress(problem, terms).predictor)
        refit, separating = fit_unpenalised(problem, terms)
        return held(
            problem, (refit if separating is None or penalised is None else penalised).predictor(0)
        )


@dataclass(frozen=True, eq=False)
class _Scores:
    estimand: str
    z: Variables
    targets: Variables
    is_binary: Bools
    fits: OutOfFold
    trim: float

    def _on(self, rows: Rows) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """For each row: a, b, the weight on its residual, z, and the propensity before trimming."""
        fits = self.fits.values(rows, np.arange(len(rows.weights)))
        (z,) = rows.values(self.z).T
        chance, targets = expit(fits[:, 0]), rows.values(self.targets).T
        m = chance.clip(0 if self.estimand == "att" else self.trim, 1 - self.trim)
        averages = []
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = np.where(z > 0, 1 / m, -1 / (1 - m))
            if self.estimand == "att":
                weights = np.where(z > 0, 1, m * weights)
            each = np.split(fits[:, 1:].T, len(targets))
            for target, is_binary, arms in zip(targets, self.is_binary, each, strict=True):
                low, high = (expit(arms) if is_binary else arms)[[0, -1]]
                averages.append(high - low + weights * (target - np.where(z > 0, high, low)))
        a = {"ate": np.ones(len(z)), "att": z, "late": averages[-1]}[self.estimand]
        return a, averages[0], weights, z, chance

    def sums(self, rows: Rows) -> Floats:
        """Those of a and b, the rows that are trimmed, and a histogram of the propensities."""
        a, b, _, z, chance = self._on(rows)
        is_trimmed = (chance > 1 - self.trim) | ((chance < self.trim) & (self.estimand != "att"))
        bins = (chance * _BINS).astype(np.int64).clip(max=_BINS - 1) + _BINS * (z > 0)
        totals = rows.weights @ a, rows.weights @ b, np.sum(is_trimmed & (rows.weights > 0))
        return np.append(totals, np.bincount(bins, rows.weights, 2 * _BINS))

    def influences(self, mean: float, effect: float, rows: Rows, chosen: Ints) -> Floats:
        """On the effect, and on the log of the mean of a."""
        a, b, *_ = self._on(rows)
        return np.asarray(np.column_stack([b - effect * a, a - mean])[chosen] / mean)

    def squared_weights(self, rows: Rows) -> list[Floats]:
        return [(rows.weights * self._on(rows)[2])[:, None] ** 2]


def _sum_and_square(totals: Floats) -> Floats:
    return np.array([totals.sum(), np.sum(totals**2)])


def _in_arm(z: Variables, value: int, rows: Rows) -> Floats:
    return np.asarray(rows.weights * (rows.values(z)[:, 0] == value))


def _require_binary(sample: Sample, variables: Variables, role: str, names: list[str]) -> None:
    if len(variables) != 1 or not sample.are_binary(variables).all():
        raise ValueError(
            f"TreatmentEffect needs one {role} that is 0 or 1, or has two levels, not {names[:5]}. "
            "Compare two levels at a time, or use DoubleLasso or IVLasso"
        )
