"""The effect of a treatment among many controls (Belloni, Chernozhukov and Hansen, 2014)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from riata.basis import Basis
from riata.data import Variables
from riata.inference.effects import Effects, correction, require_unspanned, require_variation
from riata.inference.sample import Sample, read_controls
from riata.rules import Rule, as_rule
from riata.storage import public
from riata.support.checks import require_choice
from riata.support.types import Floats


@public
@dataclass(eq=False, repr=False)
class DoubleLasso(Effects):
    """Estimates `effect` in `y = effect * treatment + g(X) + noise`, with valid intervals.

    One lasso finds the controls that predict y, and another those that predict the treatment. A
    control that both miss is weak in both, so leaving it out hardly biases the effect.

    Parameters
    ----------
    method : "selection" or "partialling"
        Regress y on the treatment and both sets of controls, or regress y's residual on the
        treatment's, each from its own set.
    alpha : float, str or rule
        For each lasso. The theory is for "plugin".
    basis : riata.basis expression or None
        The candidate controls.
    keep : columns, basis or None
        Controls that are always in.
    effect_basis : riata.basis expression or None
        Moderators. Each is centred, kept as a control and multiplied by each treatment, so that a
        treatment's first effect is its average. A factor's first level is the reference.
    n_jobs : int or None
        Threads; by default, all the cores that this process may use.

    Attributes
    ----------
    effect_, se_, cov_, effect_names_
        An entry for each effect.
    selected_ : list of str
        The controls that were kept, or that any lasso selected.
    """

    method: str = "selection"
    _: KW_ONLY
    alpha: float | str | Rule = "plugin"
    basis: Basis | None = None
    keep: Any = None
    effect_basis: Basis | None = None
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        absorb: Any = None,
    ) -> Self:
        """Each argument after X may name columns of X, which are then no controls.

        With several treatments, the others are candidate controls for each one. Standard errors
        are robust, and cluster on `clusters` or else on `absorb`.
        """
        self._forget()
        require_choice("method", self.method, ("selection", "partialling"))
        if not isinstance(self.effect_basis, Basis | None):
            raise ValueError(
                "effect_basis must be None or like riata.basis.linear(columns), "
                f"not {self.effect_basis!r}"
            )
        if treatment is None:
            raise ValueError("fit needs treatment=: its values, or the names of its columns in X")
        given = {"y": y, "treatment": treatment, "sample_weight": sample_weight}
        given |= {"clusters": clusters, "absorb": absorb}
        problem = read_controls(
            self, X, given, as_rule(self.alpha).needs_all_rows(), self.effect_basis
        )
        self._estimate(Sample.of(problem, effect_basis=self.effect_basis))
        return self

    def _estimate(self, sample: Sample) -> None:
        count, y = len(sample.names), sample.problem.y
        require_unspanned(sample, sample.controls)
        effects, influences, errors, used = np.zeros(count), [], [], sample.kept
        is_joint = self.effect_basis is not None
        for own in np.array_split(np.arange(count), 1 if is_joint else count):
            d = sample.treatments[own]
            others = np.union1d(sample.controls, np.setdiff1d(sample.treatments.terms, d.terms))
            variables = [y, *(d[k] for k in range(len(d)))]
            chosen = [self._select(sample, variable, others, sample.kept) for variable in variables]
            controls = np.unique(np.concatenate(chosen))
            left, rank = sample.residuals(Variables.stack(variables), controls)
            scale, moments = correction(sample, rank + len(d) - 1), sample.problem.moments(left)
            require_variation(sample, own, _unexplained(moments[1:, 1:]))
            if self.method == "partialling":
                left = Variables.stack(
                    [sample.residuals(*pair)[0] for pair in zip(variables, chosen, strict=True)]
                )
                moments = sample.problem.moments(left)
            scales = np.sqrt(np.diag(moments)[1:])
            inverse = (
                np.linalg.inv(moments[1:, 1:] / scales / scales[:, None]) / scales / scales[:, None]
            )
            effects[own] = inverse @ moments[1:, 0]
            influences.append(left[1:] @ inverse * np.sqrt(scale))
            errors += [left[0] - left[1:] @ effects[own, None]] * len(own)
            used = np.union1d(used, controls)
        covariance = sample.score_covariance(Variables.stack(influences), Variables.stack(errors))
        self._store(sample, effects, covariance, used)

    def _facts(self, level: float) -> dict[str, Any]:
        return {"method": self.method, **super()._facts(level)}


def _unexplained(covariances: Floats) -> Floats:
    """What the variables before it leave of each one's variance."""
    left = covariances.copy()
    for k in np.arange(len(left)):
        left[k + 1 :] -= np.outer(left[k + 1 :, k], left[k] / (left[k, k] or 1))
    return np.diag(left)
