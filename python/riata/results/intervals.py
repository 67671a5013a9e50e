"""Prediction intervals from held-out errors (Papadopoulos, Gammerman and Vovk, 2008).

Errors are divided by a scale, which is a product of curves in the prediction and in some inputs.
An interval is the prediction plus that scale times two quantiles of those ratios.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from riata.data import Variables
from riata.data.rows import Rows
from riata.storage import record
from riata.support.threads import weighted_sum
from riata.support.types import Floats, Ints

PREDICTION = -1
_MOST_CURVES, _MOST_KNOTS, _ROWS_PER_KNOT = 3, 10, 40
_MOST_QUANTILES = 1000
# A curve must be this unlikely by chance.
_SIGNIFICANCE = 0.02


@record("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    columns: list[int]
    """What each curve is a function of: a column's position, or `PREDICTION`."""
    curves: list[Floats]
    """Knots, and the values there."""
    ratios: Floats
    """Sorted, and equally likely."""
    n_errors: int

    @classmethod
    def of(cls, sample: Floats, columns: Sequence[int]) -> Intervals:
        """The rows of `sample` are the weights, the errors, the predictions and the columns."""
        weights, errors, features = sample[0] / sample[0].sum(), sample[1], sample[2:]
        n_knots = min(len(errors) // _ROWS_PER_KNOT, _MOST_KNOTS)
        used: list[int] = []
        curves: list[Floats] = []
        codes = [_codes(own, n_knots) for own in features] if n_knots > 1 else []
        while codes and len(curves) < _MOST_CURVES and (sizes := np.abs(errors)).any():
            sizes = sizes / weighted_sum(weights, sizes)
            found = [_curve(*own, sizes, weights) for own in zip(codes, features, strict=True)]
            best = int(np.argmax([evidence for evidence, _ in found]))
            if found[best][0] < chdtri(n_knots - 1, _SIGNIFICANCE / len(found)) / (n_knots - 1):
                break
            used.append([PREDICTION, *columns][best])
            curves.append(found[best][1])
            errors = errors / np.interp(features[best], *curves[-1])
        order, count = np.argsort(errors), min(len(errors), _MOST_QUANTILES)
        places = weights[order].cumsum().searchsorted((np.arange(count) + 0.5) / count)
        return cls(used, curves, errors[order[places]], len(errors))

    def around(self, predictions: Floats, read: Callable[[int], Floats], level: float) -> Floats:
        """Rows of (low, high). `read` gives a column."""
        tail, n = (1 - level) / 2, self.n_errors
        if tail * (n + 1) < 1 - 1e-9:
            raise ValueError(
                f"{n:,} held-out errors are too few for level={level:g}: they allow a level up to "
                f"{1 - 2 / (n + 1):.4g}"
            )
        # A new error is as likely to fall in any of the n + 1 gaps among the known ones.
        share, count = (tail * (n + 1) - 0.5) / n, len(self.ratios)
        ends = np.interp([share, 1 - share], (np.arange(count) + 0.5) / count, self.ratios)
        scales = np.ones(len(predictions))
        for column, curve in zip(self.columns, self.curves, strict=True):
            scales *= np.interp(predictions if column == PREDICTION else read(column), *curve)
        return predictions[:, None] + scales[:, None] * ends


def held_out_sample(
    predictors: Variables,
    scale: float,
    output: int,
    columns: Sequence[int],
    share: float,
    rows: Rows,
) -> Floats:
    """As `Intervals.of` takes it. With a predictor for each fold, a row gets that of its own."""
    chosen, folds = rows.sample(share), np.zeros(len(rows.weights), dtype=np.int64)
    for fold, (test, _) in enumerate(rows.splits if len(predictors) > 1 else ()):
        folds[test] = fold
    linear = rows.values(predictors, chosen)[np.arange(len(chosen)), folds[chosen]]
    y, table = rows.y[chosen, output], rows.part.table
    errors = y - rows.loss.mean(linear + (0 if rows.offset is None else rows.offset[chosen, 0]))
    # Least squares has taken any offset from its own y.
    predictions = rows.part.vector("y").table.column_at(output, chosen) - errors
    features = [table.column_at(column, chosen) for column in columns]
    sample = np.array([rows.weights[chosen], scale * errors, predictions, *features])
    return sample[:, np.isfinite(sample).all(axis=0)]


def _codes(values: Floats, n_bins: int) -> Ints:
    ordered = np.sort(values)
    cuts = np.unique(ordered[len(values) * np.arange(1, n_bins) // n_bins])
    return np.asarray(cuts.searchsorted(values, "left" if cuts[0] == ordered[0] else "right"))


def _curve(codes: Ints, values: Floats, sizes: Floats, weights: Floats) -> tuple[float, Floats]:
    """The F statistic of some bins for sizes whose mean is 1, and their means, shrunk by it."""
    totals = np.bincount(codes, weights)
    sums = np.array([np.bincount(codes, weights * own) for own in (values, sizes)], np.float64)
    (knots, means), totals = sums[:, totals > 0] / totals[totals > 0], totals[totals > 0]
    noise = weighted_sum(weights, (sizes - 1) ** 2) * weighted_sum(weights, weights)
    noise *= max(len(totals) - 1, 1)
    evidence = float(totals @ (means - 1) ** 2 / (noise or np.inf))
    return evidence, np.array([knots, 1 + (means - 1) * np.clip(1 - 1 / (evidence or 1), 0, 0.98)])
