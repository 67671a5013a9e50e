"""The covariance of some effects, each of which errs by about `mean(influence * residual)`.

"hc1" is the sandwich with Stata's factor, `G / (G - 1) * (n - 1) / (n - K)`, and normal quantiles.
"auto" gives each effect the wider of two 95% intervals. The jackknife with t(G - 1) is right when
clusters are few (MacKinnon, Nielsen and Webb, 2023), and Bell and McCaffrey's variance with their
degrees of freedom when few of them are treated (Imbens and Kolesar, 2016).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from riata.data import Problem, Span, Variables
from riata.data.clusters import column_squares, is_nested, outer_square, sum_squares
from riata.data.dependence import Dependence
from riata.data.labels import Labels
from riata.data.leverage import Values, has_room, sum_scores
from riata.data.rows import Rows
from riata.rules.plugin import upper_quantile
from riata.support.types import Bools, Floats, Ints
from riata.support.warn import warn

VARIANCES = "auto", "hc1"
_CELLS_AT_ONCE = 1 << 19
# An effect rests on one cluster if this share of it leaves no residual, or with so few degrees.
_MOST_UNSEEN, _FEWEST_DOF = 0.5, 0.3


class Uncertainty(NamedTuple):
    covariance: Floats
    """Infinite on the diagonal for an effect that rests on one cluster."""
    dof: Floats

    def scaled(self, units: Floats) -> Uncertainty:
        return self._replace(covariance=self.covariance * units * units[:, None])

    def some(self, chosen: slice) -> Uncertainty:
        return Uncertainty(self.covariance[chosen, chosen], self.dof[chosen])


@dataclass(frozen=True)
class Sandwich:
    problem: Problem
    values: Values
    n_regressors: int
    n_effects: int
    n_coefs: int
    """All that were fitted, but for the intercept and the fixed effects."""
    n_unlisted: int = 0
    """Those of them that are not among the regressors in `values`."""
    inflation: float = 1.0
    """For what the scores do not show. Stata's errors have none."""

    def estimate(self, variance: str) -> Uncertainty:
        problem, dependence = self.problem, self.problem.dependence
        if variance == "hc1":
            dependence = dependence.with_textbook_lags()
            covariance = self.plain(dependence) * stata_factor(problem, self.n_coefs)
            return Uncertainty(covariance, np.full(self.n_effects, np.inf))
        if dependence.is_serial:
            return self._serial(dependence)
        way = self._one_way(dependence.groups[0] if dependence.groups else None)
        if dependence.cells is not None:
            way = _two_way(
                way, self._one_way(dependence.groups[1]), self._one_way(dependence.cells)
            )
        free = problem.n_rows - self.n_coefs - problem.n_absorbed
        most = float(min(dependence.correction()[1], free))
        dof = way.dof.clip(1, most)
        unbiased, jackknife = np.diag(way.unbiased), np.diag(way.jackknife)
        ratio = upper_quantile(0.025, dof) / upper_quantile(0.025, most)
        is_wider = unbiased * ratio**2 > jackknife
        variances = np.where(is_wider, unbiased, jackknife)
        covariance = _with_variances(way.jackknife, way.is_blind, variances)
        return Uncertainty(covariance, np.where(is_wider, dof, most))

    def _serial(self, dependence: Dependence) -> Uncertainty:
        """Where few periods are treated, the degrees of freedom fall as they do for clusters."""
        by_period = self._one_way(dependence.coarsest)
        factor, most = dependence.correction()
        covariance = self.plain(dependence)
        # The controls take as large a share of the variance as they do between whole periods.
        shrunk = np.diag(self.plain(Dependence(dependence.groups))).clip(1e-300)
        variances = np.diag(covariance) * factor * np.diag(by_period.jackknife) / shrunk
        covariance = _with_variances(covariance, by_period.is_blind, variances)
        return Uncertainty(covariance, by_period.dof.clip(1, most))

    def plain(self, dependence: Dependence) -> Floats:
        """With no correction at all."""
        return plain_covariance(
            self.problem, partial(_scores, self.values, self.n_effects), dependence
        )

    def _one_way(self, clusters: Labels | None) -> _Way:
        problem, shape = self.problem, (self.n_regressors, self.n_effects)
        scores = sum_scores(problem, self.values, shape, clusters)
        # Fixed effects that cut across clusters count by their number, not by their leverage.
        free = problem.n_rows - self.n_coefs + self.n_unlisted
        n_means = _n_means(problem, () if clusters is None else (clusters,)) - 1
        factor = free / max(free - n_means - self.n_unlisted, 1)
        if n_means and clusters is not None:
            factor = max(factor, Dependence((clusters,)).correction()[0])
        factor *= self.inflation
        size = scores.size.clip(np.finfo(np.float64).tiny)
        unseen = scores.unseen / size
        dof = 1 / (scores.noise / size / size).clip(1e-300)
        roots = np.sqrt(factor / (1 - unseen.clip(max=_MOST_UNSEEN)))
        unbiased, jackknife = (own * roots * roots[:, None] for own in scores[:2])
        return _Way(unbiased, jackknife, dof, (unseen > _MOST_UNSEEN) | (dof < _FEWEST_DOF))


class _Way(NamedTuple):
    unbiased: Floats
    jackknife: Floats
    dof: Floats
    is_blind: Bools


def _two_way(first: _Way, second: _Way, cells: _Way) -> _Way:
    """Each variance is at least that of either way alone."""
    matrices = []
    for one, other, both in zip(first[:2], second[:2], cells[:2], strict=True):
        variances = np.max([np.diag(own) for own in (one, other, one + other - both)], axis=0)
        matrices.append(_with_variances(one + other, np.zeros(len(one), dtype=bool), variances))
    return _Way(
        matrices[0],
        matrices[1],
        np.minimum(first.dof, second.dof),
        first.is_blind | second.is_blind,
    )


def _with_variances(covariance: Floats, is_blind: Bools, variances: Floats | None = None) -> Floats:
    """The same correlations with other variances, which are infinite for the blind effects."""
    own = np.diag(covariance)
    variances = own if variances is None else variances
    roots = np.sqrt(variances / np.where(own > 0, own, np.inf)) * ~is_blind
    scaled = covariance * roots * roots[:, None]
    np.fill_diagonal(scaled, np.where(is_blind, np.inf, variances))
    return np.asarray(scaled)


def plain_covariance(problem: Problem, scores: Values, dependence: Dependence) -> Floats:
    """The robust covariance of the means of some scores whose expectations are 0."""
    dependence.require_enough()
    task = partial(_weighted, scores, problem.weight)
    ways = [
        sum_squares(problem, task, outer_square, own, dependence.lags)
        for own in dependence.groups or (None,)
    ]
    if dependence.cells is None:
        return ways[0]
    covariance = ways[0] + ways[1] - sum_squares(problem, task, outer_square, dependence.cells)
    if (np.diag(covariance) > 0).all():
        return covariance
    # A negative variance says that at most one of the ways matters.
    larger = np.maximum(*map(np.diag, ways))
    variances = np.where(np.diag(covariance) > 0, np.diag(covariance), larger)
    return _with_variances(ways[0] + ways[1], larger < 0, variances)


def summed_variances(
    problem: Problem, left: Variables, errors: Variables, dependence: Dependence
) -> float:
    """The trace of `plain_covariance` for the products of some variables with one residual."""
    ways = (*dependence.groups, *filter(None, [dependence.cells])) or (None,)
    sums = [score_variances(problem, left, errors, own, dependence.lags).sum() for own in ways]
    return float(sums[0] if len(sums) == 1 else max(sums[0] + sums[1] - sums[2], *sums[:2]))


def score_variances(
    problem: Problem, left: Variables, errors: Variables, clusters: Labels | None, lags: int
) -> Floats:
    """Variables by residuals: the robust variance of the mean of each product."""
    given = problem.centred(left), problem.centred(errors), problem.weight
    if clusters is None:
        return problem.rows.reduce(partial(_squared_products, *given), add)
    squares = sum_squares(problem, partial(_products, *given), column_squares, clusters, lags)
    return squares.reshape(len(left), -1)


def _squared_products(left: Variables, errors: Variables, weight: float, rows: Rows) -> Floats:
    total = np.zeros((len(left), len(errors)))
    for chosen in np.array_split(
        np.arange(len(rows.weights)), 1 + len(rows.weights) * len(left) // _CELLS_AT_ONCE
    ):
        values = rows.values(left, chosen) * (rows.weights[chosen, None] / weight)
        total += np.square(values, out=values).T @ rows.values(errors, chosen) ** 2
    return total


def _products(left: Variables, errors: Variables, weight: float, rows: Rows) -> Iterator[Floats]:
    weighted = rows.values(errors).T.copy() * (rows.weights / weight)
    for start in range(0, len(left), step := max(1, _CELLS_AT_ONCE // weighted.size)):
        values = rows.values(left[start : start + step]).T.copy()
        yield (values[:, None] * weighted).reshape(-1, values.shape[1]).T


def _weighted(scores: Values, weight: float, rows: Rows) -> Iterator[Floats]:
    yield scores(rows, np.arange(len(rows.weights))) * (rows.weights / weight)[:, None]


def _scores(values: Values, n_effects: int, rows: Rows, chosen: Ints) -> Floats:
    own = values(rows, chosen)
    return own[:, -1 - n_effects : -1] * own[:, -1:]


def _n_means(problem: Problem, clusters: Sequence[Labels]) -> int:
    """The intercept, and the fixed effects that are not nested within clusters."""
    apart = [
        own for own in problem.absorbed if not any(is_nested(problem, own, way) for way in clusters)
    ]
    return 1 + sum(int(own.has_weight.sum()) - 1 for own in apart)


def stata_factor(problem: Problem, n_coefs: int) -> float:
    n, dependence = problem.n_rows, problem.dependence
    dependence.require_enough()
    count = dependence.count or n
    return count / (count - 1) * (n - 1) / (n - n_coefs - _n_means(problem, dependence.groups))


def require_freedom(problem: Problem, n_controls: int, n_effects: int) -> None:
    n, n_means = problem.n_rows, problem.n_absorbed
    if n <= n_means + n_controls + n_effects:
        raise ValueError(
            f"{n_controls:,} control(s), {n_means:,} mean(s) and {n_effects:,} more coefficient(s) "
            f"leave no degrees of freedom in {n:,} sample(s). Keep fewer terms, or raise alpha"
        )


def of_regression(
    problem: Problem,
    regressors: tuple[Span, Variables],
    influences: Variables,
    errors: Variables,
    variance: str,
    *,
    constants: Floats | None = None,
    n_coefs: int | None = None,
) -> Uncertainty:
    """For controls, and orthonormal treatments. `constants` are added to the centred influences."""
    (controls, treatments), count = regressors, len(influences)
    problem.dependence.require_enough()
    require_freedom(problem, controls.rank, len(treatments))
    is_listed = variance == "auto" and has_room(problem, controls.rank + 2 * count + 2)
    basis, constant, mean = treatments[:0], treatments[0] * 0.0, 1.0
    if is_listed and problem.dependence.groups:
        basis = controls.basis
    elif is_listed:
        basis, constant, mean = controls.row_basis()
    # Fixed effects include the constant.
    listed = [basis, treatments, constant[:0] if problem.absorbed else constant]
    listed = listed if variance == "auto" else []
    scores = Variables.stack([influences, errors])
    constants = np.append(np.zeros(count) if constants is None else constants, 0)
    units = np.sqrt(problem.covariances(scores.terms).variances(scores) + constants**2)
    units[units == 0] = 1
    variables = problem.centred(Variables.stack([*listed, scores * (1 / units)]))
    size = sum(map(len, listed))
    added = np.append(np.zeros(size), constants / units)
    added[size - 1 : size] += mean * (not problem.absorbed)
    n_all = controls.rank + len(treatments)
    sandwich = Sandwich(
        problem,
        partial(_values, replace(variables, constants=added)),
        size,
        count,
        n_all if n_coefs is None else n_coefs,
        controls.rank * (variance == "auto" and not is_listed),
    )
    return sandwich.estimate(variance).scaled(units[:-1] * units[-1])


def _values(variables: Variables, rows: Rows, chosen: Ints) -> Floats:
    return rows.values(variables, chosen)


def warn_if_blind(problem: Problem, names: Sequence[str], uncertainty: Uncertainty) -> None:
    if blind := [
        name
        for name, own in zip(names, np.diag(uncertainty.covariance), strict=True)
        if np.isinf(own)
    ]:
        unit = (
            "period"
            if problem.dependence.is_serial
            else "cluster"
            if problem.dependence.groups
            else "row"
        )
        warn(
            f"The effect of {', '.join(map(repr, blind[:10]))} rests on a single {unit}, so the "
            f"data cannot tell how far off it is: its standard error is infinite. More {unit}s "
            "must differ in their treatment"
        )
