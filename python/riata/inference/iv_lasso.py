"""Instrumental variables among many (Chernozhukov, Hansen and Spindler, 2015).

When instruments are selected, a lasso of the treatment d on controls and instruments gives a
first-stage fit. What a lasso on the controls leaves of that fit is the instrument v, and what it
explains is taken from d. When only controls are selected, y, d and each instrument are replaced by
their residuals, for two-stage least squares.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from riata.basis import Basis, learn
from riata.data import Variables
from riata.data.covariances import SPANNED
from riata.inference.effects import (
    Effects,
    correction,
    require_unspanned,
    require_variation,
    significance_of,
)
from riata.inference.sample import Sample, read_controls
from riata.inference.sup_score import accepted_effects, describe_set, score_lines
from riata.rules import Rule, as_rule
from riata.storage import public
from riata.support.checks import require_choice
from riata.support.types import Floats, Ints


@public
@dataclass(eq=False, repr=False)
class IVLasso(Effects):
    """Estimates the effect of an endogenous treatment, with many controls or instruments.

    Parameters
    ----------
    select : "both", "controls" or "instruments"
        What the lasso chooses among; all of the other kind are used.
    alpha : float, str or rule
        For each lasso. The theory is for "plugin".
    basis : riata.basis expression or None
        The candidate controls, from X.
    keep : columns, basis or None
        Controls that are always in.
    instrument_basis : riata.basis expression or None
        The candidate instruments, from the columns of `instruments`; an array's are z0, z1, ...
    n_jobs : int or None
        Threads; by default, all the cores that this process may use.

    Attributes
    ----------
    effect_, se_, cov_, effect_names_
        An entry for each treatment.
    selected_, selected_instruments_ : list of str
        The controls and the instruments that were used.
    first_stage_f_ : array
        Each treatment's effective F (Montiel Olea and Pflueger), given the controls. Selection
        inflates it. If it is small, trust `conf_set` and not `conf_int`.
    """

    select: str = "both"
    _: KW_ONLY
    alpha: float | str | Rule = "plugin"
    basis: Basis | None = None
    keep: Any = None
    instrument_basis: Basis | None = None
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        instruments: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        absorb: Any = None,
    ) -> Self:
        """Each argument after X may name columns of X, which are then no controls.

        Standard errors are robust, and cluster on `clusters` or else on `absorb`.
        """
        self._forget()
        require_choice("select", self.select, ("both", "controls", "instruments"))
        given = {"sample_weight": sample_weight, "clusters": clusters, "absorb": absorb}
        given |= {"y": y, "treatment": treatment, "instruments": instruments}
        if treatment is None or instruments is None:
            raise ValueError(
                "fit needs treatment= and instruments=: values, or the names of columns in X"
            )
        problem = read_controls(self, X, given, as_rule(self.alpha).needs_all_rows())
        dictionary = learn(self.instrument_basis, problem.data.statistics("instruments"))
        self._estimate(Sample.of(problem, dictionary))
        return self

    def conf_set(self, level: float = 0.95) -> Floats:
        """The effects that no instrument rejects, as rows of (low, high).

        It holds however weak the instruments are, and may then be unbounded. It has no rows if
        the instruments contradict each other.
        """
        check_is_fitted(self)
        if len(self.effect_) > 1:
            raise ValueError("conf_set is for one treatment; for several there is only conf_int")
        return accepted_effects(self._fitted, significance_of(level))

    def _estimate(self, sample: Sample) -> None:
        n_controls, d = sample.problem.dictionary.n_terms, sample.treatments
        controls, instruments = sample.controls, sample.instruments
        kept = controls if self.select == "instruments" else sample.kept
        require_unspanned(sample, controls)
        used = [kept]

        def explain(variables: Variables, candidates: Ints = controls) -> Variables:
            """Each variable's residual on the terms that its own lasso selects."""
            left = []
            for variable in (variables[k] for k in range(len(variables))):
                used.append(self._select(sample, variable, candidates, kept))
                left.append(sample.residuals(variable, used[-1])[0])
            return Variables.stack(left)

        y_left, d_left = explain(sample.problem.y), explain(d)
        require_variation(sample, np.arange(len(d)), np.diag(sample.problem.moments(d_left)))
        if self.select == "controls":
            chosen = instruments
            self._require_room(sample, len(instruments))
            z = sample.independent(instruments)
            self._require_strength(sample, len(z) > 0, _among(used, n_controls))
            z_left = explain(z)
            v = z_left @ _whitening(sample, z_left, z)
            v = v @ sample.moments(v, d_left)
        else:
            fitted = d - explain(d, np.concatenate([controls, instruments]))
            chosen = np.intersect1d(np.concatenate(used), instruments)
            v = explain(fitted)
            d_left = d - fitted + v

        selected = _among(used, n_controls)
        strengths = _strengths(sample, chosen, selected)
        v_beyond, rank = sample.residuals(v, selected)
        is_identified = _whitening(sample, v_beyond, d).shape[1] == len(d)
        self._require_strength(sample, is_identified and len(chosen) > 0, selected)
        # In standard units, so that the treatments' own cannot make the system look singular.
        units = np.sqrt(sample.variances(d))
        slopes = sample.moments(v, d_left) / units / units[:, None]
        influences = v @ (np.linalg.inv(slopes).T / units / units[:, None])
        effects = sample.moments(influences, y_left)[:, 0]
        covariance = sample.score_covariance(influences, y_left - d_left @ effects[:, None])
        self._store(sample, effects, covariance * correction(sample, rank, len(units)), selected)
        self.selected_instruments_ = sample.problem.terms.names(chosen)
        self.n_instruments_, self.first_stage_f_ = len(instruments), strengths
        if len(effects) == 1:
            self._fitted = score_lines(sample, selected)

    def _require_room(self, sample: Sample, n_instruments: int) -> None:
        if n_instruments >= sample.problem.n_rows - sample.problem.n_absorbed:
            raise ValueError(
                f"select='controls' uses all {n_instruments:,} instruments, too many for "
                f"{sample.problem.n_rows:,} sample(s): use select='both'"
            )

    def _require_strength(self, sample: Sample, is_identified: bool, controls: Ints) -> None:
        if is_identified:
            return
        cause = "the instruments are constant or spanned by the controls"
        if self.select != "controls":
            cause = (
                "the lasso selected no instrument that adds to the controls. The instruments are "
                "weak; select='controls' or alpha=0 uses them all"
            )
        if len(sample.names) > 1:
            raise ValueError(
                f"The first stage is empty for some of the {len(sample.names)} treatments, each of "
                f"which needs an instrument of its own: there are too few, or {cause}"
            )
        accepted = describe_set(accepted_effects(score_lines(sample, controls), 0.05))
        raise ValueError(
            f"The first stage is empty: {cause}. The 95% confidence set that survives weak "
            f"instruments is {accepted}"
        )

    def _facts(self, level: float) -> dict[str, Any]:
        facts = super()._facts(level)
        facts["instruments"] = f"{len(self.selected_instruments_):,} of {self.n_instruments_:,}"
        facts["first-stage F"] = ", ".join(f"{value:.4g}" for value in self.first_stage_f_)
        if len(self.effect_) == 1:
            facts["weak-instrument set"] = describe_set(self.conf_set(level))
        return facts


def _among(selections: list[Ints], n_controls: int) -> Ints:
    """The controls that are in any selection."""
    terms = np.unique(np.concatenate(selections))
    return terms[terms < n_controls]


def _whitening(sample: Sample, left: Variables, whole: Variables) -> Floats:
    """W that makes `left @ W` orthonormal, without what is mere rounding of `whole`."""
    units = np.sqrt(sample.variances(whole))
    values, vectors = np.linalg.eigh(sample.problem.moments(left) / units / units[:, None])
    is_real = values > SPANNED**2 * max(1, values.max(initial=0))
    return np.asarray(vectors[:, is_real] / np.sqrt(values[is_real]) / units[:, None])


def _strengths(sample: Sample, instruments: Ints, controls: Ints) -> Floats:
    """With orthonormal instruments, the sum of squared slopes over the sum of their variances."""
    z = sample.independent(instruments)
    left, rank = sample.residuals(Variables.stack([sample.treatments, z]), controls)
    d, z_left = left[: len(sample.names)], left[len(sample.names) :]
    z = z_left @ _whitening(sample, z_left, z)
    slopes = sample.moments(z, d)
    errors = d - z @ slopes
    noise = np.array([np.trace(sample.score_covariance(z, errors[k])) for k in range(len(d))])
    noise *= correction(sample, rank + len(z), 0)
    signal = np.sum(slopes**2, axis=0)
    return np.asarray(np.divide(signal, noise, out=np.full(len(noise), np.inf), where=noise > 0))
