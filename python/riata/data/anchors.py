"""Proves that no unlisted term should enter, with far fewer scans than there are residuals.

Residuals here are scaled so that a term enters once its gradient passes 1. A scan at one residual,
an *anchor*, keeps its leading terms and a bound on all others. The gradient is linear, so at
`s a + t b + rest` those others are bounded by `|s| bound(a) + |t| bound(b) + norm(rest)`, by Cauchy
and Schwarz. Only the leading terms of a and b are then left to be checked one by one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from riata.support.types import Bools, Floats, Ints

# A proof leaves room for the solver's tolerance, and a new one for the next fit to differ a little.
_PROVED, NEAR, _HOPED = 0.995, 0.96, 0.93
_FARTHEST = 24


class Anchor(NamedTuple):
    residual: Floats
    bound: float
    leaders: Ints


@dataclass
class Anchors:
    """All that is known of one sample's gradients."""

    scans: list[Anchor] = field(default_factory=list)
    has_missed: bool = False
    """Whether the last scan was too far ahead to bound the first residual."""
    _checked: list[Floats] = field(default_factory=list)
    _bounds: list[float] = field(default_factory=list)

    def are_proved(self, residuals: Floats) -> Bools:
        """Whether each row is close enough to a multiple of one that has been checked."""
        squares = np.einsum("ij,ij->i", residuals, residuals)
        bounds = np.sqrt(squares)
        if self._checked:
            checked = np.array(self._checked)
            products = residuals @ checked.T
            shares = products / np.einsum("ij,ij->i", checked, checked)
            rests = _norms(squares[:, None], shares * products)
            bounds = np.minimum(bounds, (np.abs(shares) * self._bounds + rests).min(axis=1))
        return np.asarray(bounds <= _PROVED)

    def add_checked(self, residuals: Floats, bounds: Floats) -> None:
        self._checked += list(residuals)
        self._bounds += bounds.tolist()

    def near(self, residuals: Floats) -> tuple[Floats, list[Anchor]]:
        """The bounds of the first rows, as far as the scans give any, and the scans that do."""
        if not self.scans:
            return np.zeros(0), []
        bounds, pairs = _reach(residuals, self.scans)
        count = int(np.logical_and.accumulate(bounds <= NEAR).sum())
        return bounds[:count], [self.scans[k] for k in np.unique(pairs[:count]).tolist()]

    def next_to_scan(self, residuals: Floats) -> int:
        """The last row whose scan is likely to bound all those before it."""
        if self.has_missed or not self.scans:
            return 0
        nearest = [self.scans[k] for k in np.unique(_reach(residuals[:1], self.scans)[1]).tolist()]
        share = min(own.bound / np.linalg.norm(own.residual) for own in nearest)
        for place, residual in enumerate(residuals[1:_FARTHEST], 1):
            hoped = Anchor(residual, float(share * np.linalg.norm(residual)), np.arange(0))
            if _reach(residuals[: place + 1], [*nearest, hoped])[0].max() > _HOPED:
                return place - 1
        return min(len(residuals), _FARTHEST) - 1


def _reach(residuals: Floats, scans: list[Anchor]) -> tuple[Floats, Ints]:
    """For each row, the least bound that a pair of scans gives, and that pair."""
    vectors, bounds = np.array([own.residual for own in scans]), [own.bound for own in scans]
    i, j = pairs = np.triu_indices(len(scans))
    gram, products = vectors @ vectors.T, residuals @ vectors.T
    a, b, between = gram[i, i], gram[j, j], gram[i, j]
    # The slight ridge lets a scan pair with itself.
    first, second = a * (1 + 1e-7), b * (1 + 1e-7)
    determinants = first * second - between**2
    s = (second * products[:, i] - between * products[:, j]) / determinants
    t = (first * products[:, j] - between * products[:, i]) / determinants
    explained = s * (2 * products[:, i] - s * a - 2 * t * between) + t * (
        2 * products[:, j] - t * b
    )
    rests = _norms(np.einsum("ij,ij->i", residuals, residuals)[:, None], explained)
    totals = np.abs(s) * np.take(bounds, i) + np.abs(t) * np.take(bounds, j) + rests
    return totals.min(axis=1), np.transpose(pairs)[totals.argmin(axis=1)]


def _norms(squares: Floats, explained: Floats) -> Floats:
    """The roots of differences, with room for their rounding."""
    return np.asarray(np.sqrt((squares - explained).clip(0) + 1e-12 * squares))
