"""Ticks that suit the room an axis has when it is drawn. This module imports matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import Locator, MaxNLocator

from riata.support.types import Floats

# In font sizes: the width of a character, and the room for a line of text.
_CHARACTER, _LINE = 0.65, 1.4


def room_on(axis: Any) -> float:
    """The length of an axis, in font sizes of its labels."""
    box = axis.axes.bbox
    pixels = box.width if axis.axis_name == "x" else box.height
    return float(pixels * 72 / axis.figure.dpi / axis.get_major_ticks(1)[0].label1.get_size())


def width_of(labels: Sequence[str]) -> float:
    """The room that the widest label needs beside its neighbour."""
    return _CHARACTER * (max(map(len, labels)) + 1)


class LevelLocator(Locator):
    """Every level, or every k-th, so that labels of this size do not touch."""

    def __init__(self, count: int, most: int, size: float | None) -> None:
        self._count, self._most, self._size = count, most, size or _LINE

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        shown = np.arange(max(np.ceil(low), 0), min(np.floor(high) + 1, self._count))
        fitting = np.clip(room_on(self.axis) // self._size, 1, self._most)
        return shown[:: max(int(np.ceil(len(shown) / fitting)), 1)]


class RoundLocator(Locator):
    """On a log scale of a few decades at most, as many round numbers as can be labelled."""

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        choices = [np.outer(decades, own).ravel() for own in ([1, 2, 5], [1, 3], [1])]
        even = [np.asarray(MaxNLocator(count).tick_values(low, high)) for count in (5, 3, 2)]
        choices = [own[(low <= own) & (own <= high)] for own in (*choices, *even)]
        fitting = [own for own in choices if len(own) > 1 and self._fits(own, high / low)]
        return fitting[0] if fitting else [float(f"{np.sqrt(low * high):.2g}")]

    def _fits(self, ticks: Floats, ratio: float) -> bool:
        gap = np.diff(np.log(ticks)).min() / np.log(ratio) * room_on(self.axis)
        return bool(gap >= width_of([f"{tick:g}" for tick in ticks]))
