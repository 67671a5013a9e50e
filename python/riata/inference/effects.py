"""What the estimators of effects share: intervals, p-values and the summary."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr
from sklearn.utils.validation import check_is_fitted

from riata.inference.sample import Sample
from riata.inference.variance import Uncertainty, warn_if_blind
from riata.models.estimator import Estimator
from riata.results.comparison import Column
from riata.results.summary import Summary
from riata.rules.plugin import upper_quantile
from riata.support.checks import require_flag, require_probability
from riata.support.types import Floats, Ints
from riata.support.wording import some_of

_JOINT_DRAWS = 50, 2000
_MOST_NAMED = 40


class Effects(Estimator):
    """An estimator of a few effects among many controls.

    Attributes
    ----------
    effect_, se_, dof_, p_values_, effect_names_
        An entry for each effect. `dof_` are those of its t distribution, or infinite for a normal.
    cov_ : array
        The effects' covariance.
    selected_ : list of str
        The controls that were kept, or that any lasso selected.
    rows_used_ : array of bool
        With `missing="drop"`, the rows that were fitted.
    """

    missing: str

    @property
    def p_values_(self) -> Floats:
        """Each effect's two-sided p-value, for the hypothesis that it is 0."""
        check_is_fitted(self)
        return p_values(self.effect_, self.se_, self.dof_)

    def conf_int(self, level: float = 0.95, joint: bool = False) -> Floats:
        """A row of (low, high) for each effect. With `joint`, all of them hold at once."""
        check_is_fitted(self)
        return self._intervals(np.eye(len(self.se_)), level, require_flag("joint", joint))[:, 1:]

    def _intervals(self, contrasts: Floats, level: float, joint: bool) -> Floats:
        """Rows of (value, low, high) for combinations of the effects."""
        tail, is_blind = significance_of(level) / 2, np.isinf(self.se_)
        scales = np.where(is_blind | (self.se_ == 0), 1, self.se_)
        correlations = np.where(np.isinf(self.cov_), 0, self.cov_) / scales / scales[:, None]
        parts = contrasts * scales
        se = np.sqrt(np.einsum("ij,ij->i", parts @ correlations, parts).clip(0))
        # Satterthwaite's degrees of freedom, as if the effects were uncorrelated.
        shares = parts**2 / (parts**2).sum(axis=1, keepdims=True).clip(1e-300)
        with np.errstate(divide="ignore"):
            dof = (1 / (shares**2 / self.dof_).sum(axis=1)).clip(max=self.dof_.max())
        if joint and len(contrasts) > 1:
            tail = min(tail, _joint_tail(parts, correlations, self.dof_.max(), level))
        reach = np.where(contrasts[:, is_blind].any(axis=1), np.inf, se * upper_quantile(tail, dof))
        return np.asarray(
            (contrasts @ self.effect_)[:, None] + np.column_stack([0 * se, -reach, reach])
        )

    def summary(self, level: float = 0.95) -> Summary:
        """The effects, with their standard errors, p-values and intervals."""
        (low, high) = self.conf_int(level).T
        is_normal = np.isinf(self.dof_).all()
        ratios = self.effect_ / np.where(self.se_ > 0, self.se_, np.nan)
        columns: dict[str, Any] = {
            "treatment": self.effect_names_,
            "effect": self.effect_,
            "se": self.se_,
        }
        columns |= {"z": ratios} if is_normal else {"t": ratios, "dof": self.dof_.round(1)}
        columns |= {"p": self.p_values_, "low": low, "high": high, **self._more_columns()}
        facts = {**self._facts(level), "confidence level": float(level)}
        return Summary(type(self).__name__, facts, columns, self._note())

    def _more_columns(self) -> dict[str, Any]:
        return {}

    def _facts(self, level: float) -> dict[str, Any]:
        about = self._about_
        facts = {"outcome": about["outcome"], "rows": self.n_rows_, **about["dropped"]}
        if about["absorbed"]:
            facts["fixed effects"] = ", ".join(
                f"{name} ({count:,})" for name, count in about["absorbed"]
            )
        facts["errors"] = about["errors"]
        return facts | {"controls": f"{len(self.selected_):,} of {self.n_controls_:,}"}

    def _note(self) -> str:
        return listed("Controls", self.selected_)

    def _column(self) -> Column:
        """Its column in `riata.table`."""
        check_is_fitted(self)
        about, facts = self._about_, self._facts(0.95)
        rows = zip(self.effect_, self.se_, self.p_values_, strict=True)
        shown = {"Controls": facts["controls"]}
        shown |= {f"{name} fixed effects": "Yes" for name, _ in about["absorbed"]}
        shown |= {
            "Errors": about["kind"],
            "Clusters": about["clusters"],
            "Observations": self.n_rows_,
        }
        return Column(about["outcome"], dict(zip(self.effect_names_, rows, strict=True)), shown)

    def _store(
        self,
        sample: Sample,
        effects: Floats,
        uncertainty: Uncertainty,
        controls: Ints,
        variance: str,
    ) -> None:
        problem, dictionary = sample.problem, sample.problem.dictionary
        warn_if_blind(problem, sample.names, uncertainty)
        self._remember(dictionary.schema)
        self.effect_, self.effect_names_ = effects, sample.names
        self.cov_, self.dof_ = uncertainty
        self.se_ = np.sqrt(np.diag(self.cov_))
        self.selected_ = dictionary.names(controls[controls < dictionary.n_terms])
        self.n_rows_, self.n_controls_ = problem.n_rows, dictionary.n_terms + problem.n_unlisted
        dependence = (
            problem.dependence.with_textbook_lags() if variance == "hc1" else problem.dependence
        )
        self.n_clusters_ = None if dependence.is_serial else dependence.count
        dropped = {"singletons dropped": problem.n_singletons}
        if self.missing == "drop":
            self.rows_used_ = problem.data.rows_with_weight()
            dropped["incomplete rows dropped"] = (
                int(np.sum(~self.rows_used_)) - problem.n_singletons
            )
        method = {
            "hc1": " (HC1)",
            "auto": "" if dependence.is_serial else " (jackknife or Bell-McCaffrey)",
        }
        self._about_: dict[str, Any] = {
            "outcome": problem.data.layout.schemas["y"].name(0),
            "dropped": {name: count for name, count in dropped.items() if count},
            "absorbed": [[own.name, int(own.has_weight.sum())] for own in problem.absorbed],
            "errors": dependence.describe() + method.get(variance, ""),
            "kind": dependence.kind,
            "clusters": None if dependence.is_serial else dependence.counts,
        }


def p_values(effects: Floats, se: Floats, dof: Floats) -> Floats:
    sizes = -np.abs(effects) / np.where(se > 0, se, np.nan)
    return np.asarray(2 * np.where(np.isinf(dof), ndtr(sizes), stdtr(np.minimum(dof, 1e9), sizes)))


def significance_of(level: object) -> float:
    """One less a confidence level."""
    return 1 - require_probability("level", level)


def listed(what: str, names: list[str]) -> str:
    return f"{what}: {some_of(names, _MOST_NAMED) or 'none'}."


def _joint_tail(parts: Floats, correlations: Floats, dof: float, level: float) -> float:
    """The chance to leave in each tail, so that normal combinations all hold at this level."""
    # Few clusters overstate how alike the effects are.
    trust = max(1 - (len(correlations) - 1) / dof, 0)
    values, vectors = np.linalg.eigh(trust * correlations + (1 - trust) * np.eye(len(correlations)))
    root = vectors * np.sqrt(values.clip(0)) @ vectors.T @ parts.T
    root /= np.linalg.norm(root, axis=0).clip(1e-300)
    random, (blocks, size) = np.random.default_rng(0), _JOINT_DRAWS
    maxima = np.zeros((blocks, size))
    for own in maxima:
        draws = random.standard_normal((size, len(root)))
        for some in np.array_split(root, -(-root.shape[1] // 2048), axis=1):
            np.maximum(own, np.abs(draws @ some).max(axis=1), out=own)
    return float(ndtr(-np.quantile(maxima, level)))
