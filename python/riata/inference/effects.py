"""What the estimators of effects share: selection, sandwich errors, intervals and the summary.

Each effect solves `mean(v * (y - effect * d)) = 0`, where controls have been taken out of y, the
treatment d and its instrument v. With s controls, the sandwich variance is scaled by
`n / (n - s - 1)`, or with G clusters by `G / (G - 1) * (n - 1) / (n - s - 1)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtr
from sklearn.utils.validation import check_is_fitted

from riata.data import Problem, Variables
from riata.data.covariances import SPANNED
from riata.inference.sample import Sample
from riata.models.estimator import Estimator
from riata.results.summary import Summary
from riata.rules import Rule, as_rule
from riata.rules.plugin import bonferroni
from riata.solvers import Paths, Request
from riata.solvers.descent import descend
from riata.support.checks import require_flag, require_number
from riata.support.types import Floats, Ints

_JOINT_DRAWS = 50, 2000
# Up to this many operations, a treatment is also regressed on all of the controls at once.
_CHEAP_REGRESSION = 3e8


class Effects(Estimator):
    """An estimator of a few effects among many controls."""

    alpha: float | str | Rule

    def conf_int(self, level: float = 0.95, joint: bool = False) -> Floats:
        """A row of (low, high) for each effect. With `joint`, all of them hold at once."""
        check_is_fitted(self)
        quantile = bonferroni(significance_of(level), 1)
        if require_flag("joint", joint) and len(self.se_) > 1:
            scales = np.where(self.se_ > 0, self.se_, 1)
            values, vectors = np.linalg.eigh(self.cov_ / scales / scales[:, None])
            root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
            random, (blocks, size) = np.random.default_rng(0), _JOINT_DRAWS
            draws = (random.standard_normal((size, len(root))) @ root for _ in range(blocks))
            maxima = [np.abs(block).max(axis=1) for block in draws]
            quantile = max(quantile, float(np.quantile(maxima, level)))
        return np.asarray(self.effect_[:, None] + np.outer(self.se_, [-quantile, quantile]))

    def summary(self, level: float = 0.95) -> Summary:
        """The effects, with their standard errors, p-values and intervals."""
        low, high = self.conf_int(level).T
        z = self.effect_ / np.where(self.se_ > 0, self.se_, np.nan)
        columns = {"treatment": self.effect_names_, "effect": self.effect_, "se": self.se_, "z": z}
        columns |= {"p": 2 * ndtr(-np.abs(z)), "low": low, "high": high}
        facts = {**self._facts(level), "confidence level": float(level)}
        return Summary(type(self).__name__, facts, columns)

    def _facts(self, level: float) -> dict[str, Any]:
        clusters = self.n_clusters_
        return {
            "rows": self.n_rows_,
            "controls": f"{len(self.selected_):,} of {self.n_controls_:,}",
            "errors": "robust" if clusters is None else f"robust, {clusters:,} clusters",
        }

    def _select(self, sample: Sample, variable: Variables, candidates: Ints, kept: Ints) -> Ints:
        """The kept terms, and the candidates that a lasso of `variable` selects beside them."""
        rule, factors = as_rule(self.alpha), np.full(sample.problem.n_terms, np.inf)
        factors[candidates], factors[kept] = 1, 0
        if not (factors == 1).any() or self.alpha == 0:
            return np.union1d(candidates, kept)
        request = Request(post=True, factors=factors)
        selection = rule.select(_solve, sample.problem.with_response(variable), [request])
        return np.union1d(selection.path.row(selection.index)[0], kept)

    def _store(self, sample: Sample, effects: Floats, covariance: Floats, controls: Ints) -> None:
        dictionary = sample.problem.dictionary
        self._remember(dictionary.schema)
        self.effect_, self.cov_, self.se_ = effects, covariance, np.sqrt(np.diag(covariance))
        self.effect_names_ = sample.names
        self.selected_ = dictionary.names(controls[controls < dictionary.n_terms])
        self.n_rows_, self.n_controls_ = sample.problem.n_rows, dictionary.n_terms
        self.n_clusters_ = sample.n_clusters


def significance_of(level: object) -> float:
    """One less a confidence level."""
    if (checked := require_number("level", level, 0, 1, above=True)) == 1:
        raise ValueError("level must be below 1")
    return 1 - checked


def correction(sample: Sample, n_controls: int, n_effects: int = 1) -> float:
    """The factor on a sandwich variance for the degrees of freedom that were used."""
    n, n_means = sample.problem.n_rows, sample.problem.n_absorbed
    if n <= n_means + n_controls + n_effects:
        raise ValueError(
            f"{n_controls:,} control(s), {n_means:,} mean(s) and {n_effects:,} more coefficient(s) "
            f"leave no degrees of freedom in {n:,} sample(s). Keep fewer terms, or raise alpha"
        )
    clusters = sample.n_clusters or n
    return clusters / (clusters - 1) * (n - 1) / (n - n_controls - sample.n_unclustered_means)


def require_variation(sample: Sample, effects: Ints, left: Floats) -> None:
    """Refuse a treatment of which the controls leave only rounding, given the variances `left`."""
    for effect in effects[left <= SPANNED**2 * sample.variances(sample.treatments[effects])]:
        others = " and the other treatments" * (len(sample.names) > 1)
        raise ValueError(
            f"The treatment {sample.names[effect]!r} is spanned by the controls{others}, so its "
            "effect is not identified. If it is a column of X, give its name as treatment"
        )


def require_unspanned(sample: Sample, controls: Ints) -> None:
    """Refuse a treatment that needs more controls to span it than a lasso might find."""
    problem = sample.problem
    is_cheap = problem.n_rows * len(controls) ** 2 <= _CHEAP_REGRESSION
    if is_cheap and len(controls) < problem.n_rows - problem.n_absorbed - 1:
        left = sample.residuals(sample.treatments, controls)[0]
        require_variation(sample, np.arange(len(left)), np.diag(problem.moments(left)))


def _solve(problem: Problem, request: Request) -> Paths:
    paths = descend(problem, request)
    paths.warn_if_unconverged(request.tol)
    return paths
