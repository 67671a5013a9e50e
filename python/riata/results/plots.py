"""The pictures of a fit. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from riata.results.summary import as_text
from riata.support.checks import require_count
from riata.support.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Names come from users, and must never be typeset as mathematics.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_LINES = 500
_MOST_TICKS = 40
_LONGEST_LEVEL = 24
# From this ratio of the ends of a log scale on, its powers of ten are labels enough.
_WIDE_RATIO = 100
_MOST_DOTS = 1500


def new_axes(n_columns: int = 1, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    """The axes of a new figure."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(1, n_columns, figsize=size, layout="constrained")[1]


def plot_path(path: Any, n_names: int, ax: Axes | None) -> Axes:
    """Standardised coefficients against alpha, for the `Path` of an estimator."""
    n_names, used = require_count("n_names", n_names, 0), path.used()
    places = np.searchsorted(used, path.coefs.indices)
    sizes = np.abs(path.coefs.data) * path.deviations[places]
    # Terms lead by their largest size down to the chosen alpha, and then on the whole path.
    peaks = np.zeros((2, len(used)))
    for peak, end in zip(peaks, (None, path.coefs.indptr[path.chosen + 1]), strict=True):
        np.maximum.at(peak, places[:end], sizes[:end])
    order = np.lexsort(-peaks)[:_MOST_LINES]
    lines = path.coefs[:, used[order]].toarray() * path.deviations[order]

    ax = ax or new_axes(size=(7.6, 4.2))
    marker = "o" if len(path.alphas) == 1 else ""
    named = ax.plot(path.alphas, lines[:, :n_names], marker=marker, zorder=3) if n_names else []
    if len(order) > n_names:
        ax.plot(path.alphas, lines[:, n_names:], marker=marker, color="0.8", linewidth=0.6)
    choice = _mark(ax, path.alphas[path.chosen], "chosen", "--")
    names = [*path.names(used[order[:n_names]]), f"chosen {_setting(path.alphas)}"]
    _legend(ax, [*named, choice], names)
    _alpha_axis(ax, path.alphas, "standardised coefficient")
    return ax


def plot_curve(
    alphas: Floats,
    values: Floats,
    errors: Floats | None,
    label: str,
    choices: dict[str, float],
    ax: Axes | None,
) -> Axes:
    """A loss against alpha, with a line at each of `choices`."""
    ax, shown = ax or new_axes(), np.isfinite(values)
    bars = None if errors is None else errors[shown]
    ax.errorbar(alphas[shown], values[shown], bars, fmt=".", ecolor="0.7", elinewidth=0.8)
    for (name, alpha), style in zip(choices.items(), ("--", ":"), strict=False):
        _mark(ax, alpha, f"{name}: {alpha:.3g}", style)
    ax.legend()
    _alpha_axis(ax, alphas, label)
    return ax


def plot_bars(
    names: Sequence[str], values: Floats, total: tuple[int, str], label: str, ax: Axes | None
) -> Axes:
    """The largest of `total` things, the first at the top."""
    ax = ax or new_axes(size=(6.4, 1.4 + 0.22 * len(names)))
    places = -np.arange(len(names))
    ax.barh(places, values, color=["C0" if value > 0 else "C3" for value in values])
    ax.set_yticks(places, list(map(as_text, names)), **_LITERAL)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.margins(y=0.02)
    ax.set_xlabel(label)
    if len(names) < total[0]:
        ax.set_title(f"The largest {len(names)} of {total[0]:,} {total[1]}")
    elif not names:
        ax.set_title("No term is selected")
    return ax


class Axis(NamedTuple):
    """A column, the numbers or the list of levels that it is set to, and any numbers in X."""

    name: str
    grid: Floats | list[Any]
    observed: Floats | None = None
    is_dated: bool = False

    @property
    def places(self) -> Floats:
        return np.arange(len(self.grid), dtype=float) if isinstance(self.grid, list) else self.grid

    def label(self, axis: Any) -> None:
        axis.set_label_text(as_text(self.name), **_LITERAL)
        if self.is_dated and not isinstance(self.grid, list):
            dates: Any = import_module("matplotlib.dates")

            # matplotlib, too, counts days from 1970.
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif isinstance(grid := self.grid, list):
            _label_levels(axis, ["<missing>" if own is None else str(own) for own in grid])


def _label_levels(axis: Any, levels: list[str]) -> None:
    """As many names as there is room for."""
    from riata.results.ticks import LevelLocator, room_on, width_of

    names = [_shortened(as_text(level)) for level in levels]
    if len(set(names)) < len(names):
        names = list(map(as_text, levels))
    is_across = axis.axis_name == "x"
    # The layout may yet take some of the room.
    is_turned = is_across and width_of(names) * len(names) > 0.8 * room_on(axis)
    # Only the ticks that exist now can be made literal, and the locator never needs more.
    count = min(len(names), _MOST_TICKS)
    axis.set_ticks(range(count), names[:count], rotation=90 * is_turned, **_LITERAL)
    size = width_of(names) if is_across and not is_turned else None
    axis.set_major_locator(LevelLocator(len(names), count, size))
    axis.set_major_formatter(lambda place, _: names[np.clip(round(place), 0, len(names) - 1)])


def _shortened(name: str) -> str:
    """Both ends stay, since long names often share one of them."""
    half = _LONGEST_LEVEL // 2
    return name if len(name) <= _LONGEST_LEVEL else f"{name[: half - 1]}…{name[-half:]}"


def plot_effect(
    column: Axis, effect: Floats, label: str, ax: Axes | None, outputs: Sequence[str] = ()
) -> Axes:
    """A curve over numbers, with a tick at each of their percentiles, or a point for each level."""
    ax = ax or new_axes()
    lines = ax.plot(column.places, effect, "o" if isinstance(column.grid, list) else "-")
    if outputs:
        _legend(ax, lines, outputs)
    if column.observed is None:
        ax.set_xlim(-0.5, len(effect) - 0.5)
    else:
        ticks = np.quantile(column.observed, np.linspace(0, 1, 101), method="inverted_cdf")
        ticks = ticks.clip(column.places[0], column.places[-1])
        ax.vlines(ticks, 0, 0.03, color="0.4", linewidth=0.6, transform=ax.get_xaxis_transform())
    column.label(ax.xaxis)
    ax.set_ylabel(as_text(label), **_LITERAL)
    return ax


def plot_surface(across: Axis, up: Axis, effect: Floats, label: str, ax: Axes | None) -> Axes:
    """A heat map. Dots show where some of the rows are, if both columns are complete numbers."""
    ax = ax or new_axes(size=(6.4, 4.8))
    mesh = ax.pcolormesh(across.places, up.places, effect.T, shading="nearest", rasterized=True)
    x, y = across.observed, up.observed
    if x is not None and y is not None and len(x) == len(y):
        step = -(-len(x) // _MOST_DOTS)
        ax.plot(
            x[::step],
            y[::step],
            ".",
            color="white",
            markersize=1.5,
            alpha=0.6,
            scalex=False,
            scaley=False,
        )
    across.label(ax.xaxis)
    up.label(ax.yaxis)
    ax.figure.colorbar(mesh, ax=ax).set_label(as_text(label), **_LITERAL)
    return ax


def add_band(ax: Axes, grid: Floats | list[Any], ends: Floats, label: str) -> None:
    """Intervals around what `plot_effect` has drawn, and a line at 0."""
    if isinstance(grid, list):
        ax.vlines(np.arange(len(grid)), *ends.T, label=label)
    else:
        ax.fill_between(grid, *ends.T, alpha=0.25, linewidth=0, label=label)
    ax.axhline(0, color="0.2", linewidth=0.8)
    ax.legend(frameon=False)


def plot_overlap(name: str, shares: Floats, trim: float, ax: Axes | None) -> Axes:
    """Histograms of the propensity: up for the arm that is 1, and down for the other."""
    ax, edges = ax or new_axes(), np.linspace(0, 1, shares.shape[1] + 1)
    for value, sign in (1, 1), (0, -1):
        ax.stairs(
            sign * shares[value], edges, fill=True, alpha=0.8, label=("untreated", "treated")[value]
        )
    for start in (0, 1 - trim) if trim else ():
        ax.axvspan(
            start,
            start + trim,
            color="0.5",
            alpha=0.3,
            linewidth=0,
            label=None if start else "trimmed",
        )
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * abs(share):.3g}%")
    ax.set(xlim=(0, 1), ylabel="share of the arm")
    ax.set_xlabel(as_text(f"propensity of {name}"), **_LITERAL)
    ax.legend(frameon=False)
    return ax


def plot_survival(times: Floats, curves: Floats, names: Sequence[str], ax: Axes | None) -> Axes:
    """A step curve for each row."""
    ax = ax or new_axes()
    _legend(ax, ax.step(times, curves.T, where="post"), names)
    ax.set(xlabel="time", ylabel="chance of no event so far", xlim=(0, None), ylim=(0, 1.02))
    return ax


def _legend(ax: Axes, lines: Sequence[Any], names: Sequence[str]) -> None:
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(lines, ["-"] * len(names), **where)
    # Set afterwards, since a legend may drop a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=as_text(name), fontsize="small", **_LITERAL)


def _mark(ax: Axes, alpha: float, label: str, style: str) -> Any:
    return ax.axvline(alpha, color="0.2", linestyle=style, linewidth=1, label=label)


def _setting(alphas: Floats) -> str:
    """What a path runs over. From the null model on, alphas fall, and a subset's size rises."""
    return "size" if alphas[0] < alphas[-1] else "alpha"


def _alpha_axis(ax: Axes, alphas: Floats, label: str) -> None:
    """A scale on which the model grows from left to right, and which can show alpha = 0."""
    positive, setting = alphas[alphas > 0], _setting(alphas)
    if setting == "size":
        ax.locator_params("x", integer=True)
    elif alphas.min() == alphas.max():
        ax.set_xticks(alphas[:1], [f"{alphas[0]:.3g}"])
    elif len(positive) == len(alphas):
        ax.set_xscale("log")
        if alphas.max() < _WIDE_RATIO * alphas.min():
            from riata.results.ticks import RoundLocator

            ax.xaxis.set_major_locator(RoundLocator())
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("")
    else:
        ax.set_xscale("symlog", linthresh=positive.min())
        ax.set_xlim(-0.2 * positive.min(), 1.5 * positive.max())
    ax.xaxis.set_inverted(setting == "alpha")
    ax.set_xlabel(setting)
    ax.set_ylabel(as_text(label), **_LITERAL)
