"""The last step of double selection: an unpenalised fit on the treatments and chosen controls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from riata.data import Span, Variables
from riata.inference.sample import Sample
from riata.inference.variance import require_freedom
from riata.solvers.descent import describe_separation, fit_unpenalised
from riata.support.types import Floats, Ints


class SeparationError(ValueError):
    """No finite effect fits best."""


@dataclass(frozen=True, eq=False)
class EffectFit:
    """Least squares. For a likelihood, it is the last Newton step, from `start`."""

    sample: Sample
    controls: Span
    treatments: Variables
    """Orthonormal, and beyond the controls."""
    effects: Floats
    influences: Variables
    errors: Variables
    start: Variables | None = None

    @classmethod
    def of(cls, sample: Sample, controls: Ints, own_controls: Sequence[Ints] = ()) -> EffectFit:
        """With `own_controls`, y and each treatment have only their own taken out."""
        if not sample.problem.loss.is_quadratic:
            return cls._of_likelihood(sample, controls)
        problem = sample.problem
        variables = Variables.stack([sample.problem.y, sample.treatments])
        span = sample.span(controls)
        require_freedom(problem, span.rank, len(sample.treatments))
        moments = problem.moments(left := span.residuals(variables))
        sample.require_variation(unexplained(moments[1:, 1:]))
        if not problem.is_linearised:
            sample.require_unexplained_y(moments[0, 0])
        treatments = left[1:] @ inverse_root(moments[1:, 1:])
        if own_controls:
            each = [sample.residuals(variables[k], own) for k, own in enumerate(own_controls)]
            moments = problem.moments(left := Variables.stack(each))
        root = inverse_root(moments[1:, 1:])
        effects = root @ root.T @ moments[1:, 0]
        errors = left[0] - left[1:] @ effects[:, None]
        return cls(sample, span, treatments, effects, left[1:] @ (root @ root.T), errors)

    @classmethod
    def _of_likelihood(cls, sample: Sample, controls: Ints) -> EffectFit:
        problem, own = sample.problem, sample.treatments
        span = sample.span(controls)
        require_freedom(problem, span.rank, len(own))
        sample.require_variation(unexplained(problem.moments(span.residuals(own))))
        path, separating = fit_unpenalised(problem, np.union1d(span.terms, own.terms))
        if separating is not None and (not separating or np.isin(separating, own.terms).any()):
            raise SeparationError(
                f"No finite effect fits best, since {describe_separation(problem, separating)}"
            )
        start = problem.with_effects(path.predictor(0))
        step = cls.of(replace(sample, problem=problem.linearised(start)), span.terms)
        effects = np.linalg.solve(own.matrix, path.dense(0)[own.terms]) + step.effects
        return replace(step, effects=effects, start=start)


def inverse_root(covariances: Floats) -> Floats:
    """R with `R @ R.T` their inverse, whatever the units."""
    scales = np.sqrt(np.diag(covariances))
    values, vectors = np.linalg.eigh(covariances / scales / scales[:, None])
    return np.asarray(vectors / np.sqrt(values.clip(1e-300)) / scales[:, None])


def unexplained(covariances: Floats) -> Floats:
    """What the variables before it leave of each one's variance."""
    left = covariances.copy()
    for k in np.arange(len(left)):
        left[k + 1 :] -= np.outer(left[k + 1 :, k], left[k] / (left[k, k] or 1))
    return np.diag(left)
