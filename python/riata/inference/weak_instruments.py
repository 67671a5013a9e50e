"""The effects at which `y - effect * d` is uncorrelated with every instrument.

That set holds however weak the instruments are (Belloni, Chen, Chernozhukov and Hansen, 2012).
Each instrument accepts the effects that satisfy a quadratic inequality, so it needs no grid.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from riata.data import Span, Variables
from riata.data.covariances import SPANNED
from riata.data.dependence import Dependence
from riata.data.scores import Partialled, divided
from riata.inference.effects import p_values
from riata.inference.sample import Sample
from riata.inference.variance import VARIANCES, of_regression, score_variances, stata_factor
from riata.rules.plugin import upper_quantile
from riata.rules.screening import largest
from riata.storage import record
from riata.support.types import Floats, Ints

_FEW_INSTRUMENTS, _MOST_INSTRUMENTS, _MOST_ROUNDS = 8, 200, 10
# Controls may be added until there is one for each so many rows.
_ROWS_PER_TERM = 4


@record("weak instruments")
@dataclass(frozen=True, eq=False)
class ScoreLines:
    """At `effect = scale[0] + scale[1] * t`, each instrument's score is `scores @ [1, -t]`."""

    scale: Floats
    scores: Floats
    variances: Floats
    """Likewise, its variance is `variances @ [1, -2 t, t^2]`."""
    dof: float = np.inf

    @classmethod
    def of(cls, sample: Sample, controls: Ints, variance: str) -> ScoreLines:
        problem, dependence = sample.problem, sample.problem.dependence
        dependence = dependence.with_textbook_lags() if variance == "hc1" else dependence
        span = sample.span(controls := _with_confounders(sample, controls))
        left = span.residuals(Variables.stack([problem.y, sample.treatments]))
        (yy, yd), (_, dd) = problem.moments(left)
        y_size = np.sqrt(max(yy - yd**2 / dd, 1e-16 * yy) or dd)
        d_size = np.sqrt(dd)
        y = (left[0] - left[1] * (yd / dd)) * (1 / y_size)
        d = left[1] * (1 / d_size)
        chosen = sample.instruments
        yy, dd, both = _variances(sample, controls, Variables.stack([y, d, y + d]), dependence).T
        variances = np.column_stack([yy, (both - yy - dd) / 2, dd])
        varies = variances[:, ::2].sum(axis=1) > 0
        chosen, variances = chosen[varies], variances[varies]
        scores = problem.scan(Variables.stack([y, d])).T[chosen]
        sizes, dof = variances[:, ::2].sum(axis=1, keepdims=True), np.inf
        factor = stata_factor(problem, span.rank)
        if variance == "auto" and dependence.groups:
            variances -= dependence.share * scores[:, [0, 0, 1]] * scores[:, [0, 1, 1]]
            unbiased, dof = dependence.correction()
            factor *= unbiased * (1 - 1 / (dependence.count or 2))
            factor *= _shrinkage(sample, span, chosen, d, y)
        scale = np.array([yd / d_size**2, y_size / d_size])
        return cls(scale, scores / np.sqrt(sizes), variances * factor / sizes, float(dof))

    def accepted(self, significance: float) -> Floats:
        """The intervals of effects at which no instrument's score passes the Bonferroni bound."""
        (y, d), (origin, unit) = self.scores.T, self.scale
        yy, yd, dd = (
            self.variances.T * upper_quantile(significance / 2 / max(len(y), 1), self.dof) ** 2
        )
        # Each instrument accepts the t with a t^2 - 2 b t + c <= 0.
        a, b, c = d * d - dd, y * d - yd, y * y - yy
        a = np.where(a == 0, np.finfo(np.float64).eps, a)
        reach = np.sqrt(np.maximum(b * b - a * c, 0)) / np.abs(a)
        lows, highs = b / a - reach, b / a + reach
        low = lows[a > 0].max(initial=-np.inf)
        high = highs[a > 0].min(initial=np.inf)
        # A weak instrument instead rejects what lies between its roots.
        is_gap, pieces = (a < 0) & (reach > 0), []
        for start, end in sorted(zip(lows[is_gap], highs[is_gap], strict=True)):
            pieces.append((low, min(start, high)))
            low = max(low, end)
        pieces = [piece for piece in [*pieces, (low, high)] if piece[0] <= piece[1]]
        return np.asarray(origin + unit * np.reshape(pieces, (-1, 2)))

    def p_value(self) -> float:
        """For the hypothesis that the effect is 0."""
        t = -self.scale[0] / self.scale[1]
        se = np.sqrt((self.variances @ [1, -2 * t, t * t]).clip(1e-300))
        return float(
            len(se)
            * p_values(self.scores @ [1, -t], se, np.array(self.dof)).min(
                initial=1 / max(len(se), 1)
            )
        )


def _variances(sample: Sample, controls: Ints, errors: Variables, dependence: Dependence) -> Floats:
    """Instruments by residuals: the variances of the scores, with the controls taken out."""
    problem, chosen = sample.problem, sample.instruments
    # The sum over two ways of clustering errs on the safe side, and stays a quadratic.
    ways = [Dependence((own,)) for own in dependence.groups] if dependence.cells else [dependence]
    if len(chosen) > _FEW_INSTRUMENTS:
        terms = Partialled(problem, controls)
        each = [terms.robust(errors[k]) for k in range(len(errors))]
        squares = [[terms.squares(own, way)[chosen] for own in each] for way in ways]
        return np.asarray(np.sum(squares, axis=0).T)
    left = sample.residuals(whole := Variables.of(chosen), controls)
    is_real = np.diag(problem.moments(left)) > SPANNED**2 * sample.variances(whole)
    parts = [score_variances(problem, left, errors, way.coarsest, way.lags) for way in ways]
    return np.asarray(np.sum(parts, axis=0) * is_real[:, None])


def _shrinkage(sample: Sample, controls: Span, chosen: Ints, d: Variables, y: Variables) -> float:
    """By how much the controls shrink the variance of a typical instrument's cluster sums."""
    some = sample.residuals(Variables.of(chosen[:: len(chosen) // 8 + 1]), controls.terms)
    if not len(some):
        return 1.0
    careful, plain = (
        np.diag(of_regression(sample.problem, (controls, d), some, y, own).covariance)
        for own in VARIANCES
    )
    is_known = np.isfinite(careful) & (plain > 0)
    return max(float(np.median(careful[is_known] / plain[is_known])), 1) if is_known.any() else 1


def _with_confounders(sample: Sample, controls: Ints) -> Ints:
    """The controls, and any others that clearly predict some instrument.

    An instrument that was not selected is tested too, and so needs its controls. One scan serves
    all instruments, where a lasso for each would not.
    """
    problem, instruments = sample.problem, sample.instruments
    if not len(candidates := np.setdiff1d(sample.controls, controls)):
        return controls
    deviations = problem.scales.deviations
    limit = (problem.n_rows - problem.n_absorbed) // _ROWS_PER_TERM
    if len(instruments) > _MOST_INSTRUMENTS:
        scores = problem.scan(sample.residuals(problem.y, controls))[0, instruments]
        instruments = instruments[
            largest(divided(np.abs(scores), deviations[instruments]), _MOST_INSTRUMENTS)
        ]
    least = upper_quantile(0.025 / (len(candidates) * len(instruments))) / np.sqrt(problem.n_rows)
    for _ in range(_MOST_ROUNDS):
        left = sample.residuals(Variables.of(instruments), controls)
        sizes = np.sqrt(sample.variances(left))
        sizes[sizes < 1e-6 * deviations[instruments]] = 0
        covariances = divided(np.abs(problem.scan(left)[:, candidates]), sizes[:, None])
        correlations = divided(covariances.max(axis=0), deviations[candidates])
        count = min(
            int(np.sum(correlations > least)), limit - len(controls), max(len(controls), 10)
        )
        if count <= 0:
            break
        controls = np.union1d(controls, candidates[largest(correlations, count)])
    return controls


def describe_set(intervals: Floats) -> str:
    """A union of intervals, as text."""
    return " and ".join(f"[{low:.5g}, {high:.5g}]" for low, high in intervals) or "empty"
