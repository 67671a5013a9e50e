"""Where to cut a column, given its quantiles."""

from typing import NamedTuple

import numpy as np

from riata.support.types import Floats, Ints

# Shares of the weight that differ by less than this are ties, however the weights were scaled.
TIE = 1e-10
# A value with this share of the weight would swallow the bins on one side of it.
_HEAVY_TIE = 0.3 - TIE
# The cuts of steps and ramps are picked from these many quantiles.
FINE_PARTS = 4096
# A cut lies between two values, just off the middle, where a third value could be.
_BETWEEN = 0.5 - 2.0**-20


class Quantiles(NamedTuple):
    """The inverted-CDF quantiles at 0, 1 / n, ..., 1."""

    values: Floats
    below: Floats
    through: Floats
    """The shares of the weight on smaller values, and on values that are no larger."""

    @classmethod
    def of(cls, values: Floats, weights: Floats, n_parts: int) -> "Quantiles":
        """From sorted values, which may repeat."""
        chosen = values[np.r_[0, quantile_places(weights, n_parts), -1]]
        shares = np.append(0, np.cumsum(weights)) / weights.sum()
        ends = (values.searchsorted(chosen, "left"), values.searchsorted(chosen, "right"))
        return cls(chosen, shares[ends[0]], shares[ends[1]])


def quantile_places(weights: Floats, n_parts: int) -> Ints:
    """Where the inner quantiles are among sorted values that have these weights."""
    totals = np.cumsum(weights)
    return np.asarray(np.searchsorted(totals, (np.arange(1, n_parts) / n_parts - TIE) * totals[-1]))


def quantile_cuts(quantiles: Quantiles, are_bins: bool) -> Floats:
    """The minimum, the distinct inner cuts and the maximum. Bins are closed on the right.

    If a heavy tie lies in the upper half, they are closed on the left instead. Such a column and
    its mirror image then get the same bins.
    """
    values, below, through = (field[1:-1] for field in quantiles)
    tie = np.argmax(through - below) if are_bins else None
    if (
        tie is not None
        and through[tie] - below[tie] > _HEAVY_TIE
        and below[tie] > 1 - through[tie] + TIE
    ):
        is_split = through > np.linspace(0, 1, len(values) + 2)[1:-1] + TIE
        gaps, firsts = np.unique(np.where(is_split, below, through), return_index=True)
        values = np.where(is_split, np.nextafter(values, -np.inf), values)[firsts[gaps > 0]]
    inner = np.unique(values[values < quantiles.values[-1]])
    return np.concatenate([quantiles.values[:1], inner, quantiles.values[-1:]])


def spread_cuts(quantiles: Quantiles, n_bins: int, ends: float) -> Floats:
    """The minimum, up to `n_bins - 1` cuts and the maximum.

    A value that many rows share takes one bin, and leaves the others to the rest. With `ends` at 0
    the bins have equal weights; towards 1, those near both ends have less.
    """
    values, firsts = np.unique(quantiles.values, return_index=True)
    chosen = np.arange(len(values) - 1)
    if len(values) > n_bins:
        edges = (quantiles.through[firsts[:-1]] + quantiles.below[firsts[1:]]) / 2
        arcsines = np.arcsin(np.sqrt(edges.clip(0, 1))) * 2 / np.pi
        masses = np.diff(np.r_[0, edges + ends * (arcsines - edges), 1])
        ordered = np.sort(masses)[::-1]
        rests = (1 - np.cumsum(ordered) + ordered)[:n_bins] / (n_bins - np.arange(n_bins))
        totals = np.cumsum(masses.clip(max=rests.min()))
        middles = (totals[:-2] + totals[1:-1]) / 2 / totals[-1]
        chosen = np.unique(middles.searchsorted(np.arange(1, n_bins) / n_bins - TIE))
    low, high = values[chosen], values[chosen + 1]
    inner = np.minimum(low + _BETWEEN * (high - low), np.nextafter(high, low))
    return np.concatenate([values[:1], inner, values[-1:]])
