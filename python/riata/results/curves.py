"""The curves from which an alpha is chosen."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from riata.results import plots
from riata.results.measures import Measure
from riata.storage import record
from riata.support.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@record("cv curve")
@dataclass(frozen=True, eq=False)
class CVCurve:
    """The pooled held-out loss at each alpha, and its standard error across the folds."""

    alphas: Floats = field(repr=False)
    mean: Floats = field(repr=False)
    se: Floats = field(repr=False)
    alpha_min: float
    alpha_1se: float
    """The largest alpha whose loss is within one standard error of the least."""
    measure: str | None = None
    """What `CV.scoring` put in the place of the loss. `alpha_min` is then where that is best."""

    @classmethod
    def of(
        cls, alphas: Floats, values: Floats, weights: Floats, measure: Measure | None = None
    ) -> CVCurve:
        """From folds by alphas of values, and each fold's weight."""
        sign = -1 if measure is not None and measure.is_gain else 1
        losses, se = pool(sign * values, weights)
        best = first_minimum(losses)
        within = int(np.argmax(losses <= losses[best] + se[best]))
        chosen = float(alphas[best]), float(alphas[within])
        return cls(alphas, sign * losses, se, *chosen, None if measure is None else measure.name)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the loss, with bars of one standard error and both choices of alpha."""
        choices = {"best" if self.measure else "min": self.alpha_min, "1se": self.alpha_1se}
        label = f"held-out {self.measure or 'loss'}"
        return plots.plot_curve(self.alphas, self.mean, self.se, label, choices, ax)


@record("criterion curve")
@dataclass(frozen=True, eq=False)
class CriterionCurve:
    """An information criterion at each alpha, and the degrees of freedom behind it."""

    criterion: str
    alphas: Floats = field(repr=False)
    values: Floats = field(repr=False)
    dof: Floats = field(repr=False)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the criterion, and the alpha at which it is least."""
        choices = {"min": self.alphas[np.argmin(self.values)]}
        label = self.criterion.upper()
        return plots.plot_curve(self.alphas, self.values, None, label, choices, ax)


def first_minimum(values: Floats) -> int:
    """Ties up to rounding, as where SCAD or MCP keeps one fit for a while, go to the first."""
    least = values.min()
    return int(np.argmax(values <= least + 1e-12 * abs(least)))


def pool(fold_losses: Floats, fold_weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean over folds and its standard error. A loss that is not finite never wins."""
    losses = fold_losses[fold_weights > 0]
    shares = fold_weights[fold_weights > 0, None]
    shares = shares / shares.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (shares * losses).sum(axis=0)
        # Relative to their size, losses cannot overflow or underflow when they are squared.
        size = np.abs(losses).max(axis=0, initial=0)
        variance = (shares * ((losses - mean) / size) ** 2).sum(axis=0) / max(len(shares) - 1, 1)
        se = size * np.sqrt(variance)
    return np.where(np.isfinite(mean), mean, np.inf), np.where(np.isfinite(se), se, 0.0)
