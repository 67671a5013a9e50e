"""Pictures of the penalties: their shapes, their shrinkage and their constraint regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from riata.models.lasso import ElasticNet, Lasso, Ridge
from riata.models.lava import Lava
from riata.models.nonconvex import MCP, SCAD, Bridge
from riata.models.penalised import Penalised
from riata.results.plots import new_axes
from riata.rules.budget import Budget
from riata.support.checks import require_number
from riata.support.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 301
# The regression of `plot_constraints`: its least-squares estimate and its inputs' covariance.
_ESTIMATE = np.array([0.7, 2.2])
_COVARIANCE = np.array([[1, 0.3], [0.3, 1]])


def plot_penalties(alpha: float = 1.0, *, ax: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Draw each penalty, and the shrinkage that it gives.

    The shrinkage is the penalised estimate as a function of the least-squares one, on an
    orthonormal design. Each class has its default shape, and lava has `ridge=1`.

    Parameters
    ----------
    alpha : float, above 0
        The strength of every penalty.
    ax : pair of axes or None
        Where to draw. None makes a new figure. The pair is returned.

    References
    ----------
    Fan and Li (2001). Variable selection via nonconcave penalized likelihood and its oracle
    properties. *Journal of the American Statistical Association*.

    Examples
    --------
    >>> import riata
    >>> penalties, shrinkage = riata.plot_penalties()
    >>> [line.get_label() for line in penalties.lines]
    ['Lasso', 'Ridge', 'ElasticNet', 'SCAD', 'MCP', 'Bridge', 'Lava']
    """
    alpha = require_number("alpha", alpha, 0, above=True)
    axes = _pair(ax, "one for the penalties, one for the shrinkage")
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


def plot_constraints(radius: float = 1.0, *, ax: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Draw why the lasso selects terms and ridge does not, for two coefficients.

    Each panel shades the coefficients that a `Budget` allows, and draws contours of the squared
    error around the least-squares estimate. The fit is where a contour first touches the region.
    The lasso's region has corners, at which a coefficient is exactly 0.

    Parameters
    ----------
    radius : float, above 0
        How far each region reaches along the axes.
    ax : pair of axes or None
        Where to draw. None makes a new figure. The pair is returned.

    References
    ----------
    Tibshirani (1996). Regression shrinkage and selection via the lasso. *Journal of the Royal
    Statistical Society B*.

    Examples
    --------
    >>> import riata
    >>> [ax.get_title() for ax in riata.plot_constraints()]
    ['Lasso', 'Ridge']
    """
    radius = require_number("radius", radius, 0, above=True)
    axes = _pair(ax, "one for the lasso, one for ridge")
    root = np.linalg.cholesky(_COVARIANCE).T
    X = np.sqrt(2) * root
    angles = np.linspace(0, 2 * np.pi, _POINTS)
    circle = np.array([np.cos(angles), np.sin(angles)])
    regions = [
        (Lasso(Budget(radius)), circle / np.abs(circle).sum(axis=0)),
        (Ridge(Budget(radius**2 / 2)), circle),
    ]
    for own, (model, outline) in zip(axes, regions, strict=True):
        fit = model.set_params(fit_intercept=False, tol=1e-8).fit(X, X @ _ESTIMATE).coef_
        own.fill(*(radius * outline), alpha=0.3, label="allowed")
        touching = np.linalg.solve(root, circle) * np.linalg.norm(root @ (fit - _ESTIMATE))
        for share in (1, 2 / 3, 1 / 3):
            own.plot(*(_ESTIMATE[:, None] + share * touching), color="0.5", linewidth=0.8)
        own.plot(*_ESTIMATE, "+", color="0.2", label="least squares")
        own.plot(*fit, "o", color="C3", label="fit")
        own.axhline(0, color="0.8", zorder=0)
        own.axvline(0, color="0.8", zorder=0)
        own.set(title=type(model).__name__, aspect="equal", adjustable="datalim")
        own.set(xlabel="first coefficient", ylabel="second coefficient")
    axes[1].legend(frameon=False, loc="lower right")
    return axes


def _pair(ax: Sequence[Axes] | None, purposes: str) -> Sequence[Axes]:
    axes: Sequence[Axes] = new_axes(2, size=(9, 4.2)) if ax is None else ax
    if not (np.iterable(axes) and len(axes) == 2):
        raise ValueError(f"ax must be a pair of axes: {purposes}")
    return axes


def _penalties(alpha: float, size: Floats) -> list[tuple[Penalised, Floats]]:
    net = ElasticNet(alpha)
    scad = SCAD(alpha)
    mcp = MCP(alpha)
    bridge = Bridge(alpha)
    lasso, ridge = alpha * size, alpha * size**2 / 2
    dense = np.minimum(size, alpha)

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
        (Lava(alpha, ridge=1), alpha * (size - dense) + dense**2 / 2),
    ]
