"""Each penalty, and the shrinkage that it gives: the estimate against the least-squares one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from riata.models.lasso import ElasticNet, Lasso, Ridge
from riata.models.nonconvex import MCP, SCAD, Bridge
from riata.models.penalised import Penalised
from riata.results.plots import new_axes
from riata.support.checks import require_number
from riata.support.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 301


def plot_penalties(alpha: float = 1.0, *, ax: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Draw the penalties, at their default shapes, and their shrinkage. `ax` is a pair of axes."""
    alpha = require_number("alpha", alpha, 0, above=True)
    axes: Sequence[Axes] = new_axes(2, size=(9, 4.2)) if ax is None else ax
    if not (np.iterable(axes) and len(axes) == 2):
        raise ValueError("ax must be a pair of axes: one for the penalties, one for the shrinkage")
    # Wide enough to show SCAD's last bend and, at a small alpha, the bridge's jump.
    values = np.linspace(-4.6, 4.6, _POINTS) * max(alpha, alpha ** (2 / 3))
    # On this orthonormal design, least squares gives `values`.
    X = np.sqrt(_POINTS) * np.eye(_POINTS)
    axes[1].plot(values, values, color="0.6", linestyle=":", label="least squares")
    for model, penalty in _penalties(alpha, np.abs(values)):
        shrunk = model.set_params(fit_intercept=False).fit(X, X @ values).coef_
        axes[0].plot(values, penalty, label=type(model).__name__)
        axes[1].plot(values, shrunk, label=type(model).__name__)
    axes[0].set(xlabel="coefficient", ylabel="penalty", ylim=(0, 1.05 * alpha * values[-1]))
    axes[1].set(xlabel="least-squares estimate", ylabel="penalised estimate")
    axes[1].legend(frameon=False)
    return axes


def _penalties(alpha: float, size: Floats) -> list[tuple[Penalised, Floats]]:
    net = ElasticNet(alpha)
    scad = SCAD(alpha)
    mcp = MCP(alpha)
    bridge = Bridge(alpha)
    lasso, ridge = alpha * size, alpha * size**2 / 2

    def levelled(gamma: float, start: float) -> Floats:
        """The lasso's up to `start`, and then with a slope that falls to 0 at gamma * alpha."""
        held = np.minimum(size, gamma * alpha)
        bend = np.maximum(held - start, 0) ** 2 / (2 * (gamma - start / alpha))
        return np.asarray(alpha * held - bend)

    return [
        (Lasso(alpha), lasso),
        (Ridge(alpha), ridge),
        (net, net.l1_ratio * lasso + (1 - net.l1_ratio) * ridge),
        (scad, levelled(scad.gamma, alpha)),
        (mcp, levelled(mcp.gamma, 0)),
        (bridge, alpha * size**bridge.q),
    ]
