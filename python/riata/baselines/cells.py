"""Rows with equal inputs, collapsed into weighted cells; and predictions where there are none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riata.inputs import Table, read_data, read_weights
from riata.inputs.values import describe_rows
from riata.storage import record
from riata.support.checks import require_choice
from riata.support.limits import require_magnitude
from riata.support.types import Floats, Ints
from riata.support.warn import warn


@record("cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """Distinct points in sorted order, each with its rows' count, total weight and mean y."""

    points: Floats
    counts: Ints
    weights: Floats
    means: Floats

    @property
    def grand_mean(self) -> float:
        return float(np.average(self.means, weights=self.weights))


@dataclass(frozen=True, eq=False)
class CellRows:
    """The rows that have weight, and the cell that owns each."""

    cells: Cells
    owners: Ints
    y: Floats
    weights: Floats

    @classmethod
    def of(cls, points: Floats, y: Floats, weights: Floats) -> CellRows:
        present = weights > 0
        y, weights = y[present], weights[present]
        points, owners = distinct_rows(points[present])
        totals = np.bincount(owners, weights).astype(np.float64)
        means = np.bincount(owners, weights / totals[owners] * y).astype(np.float64)
        return cls(Cells(points, np.bincount(owners), totals, means), owners, y, weights)

    def loss(self, errors: Floats) -> float:
        """The weighted mean squared error; infinite if a row has no prediction."""
        loss = float(np.average(errors**2, weights=self.weights))
        return np.inf if np.isnan(loss) else loss


def read_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Table, Floats, Floats]:
    """The table, y, and weights of at most 1."""
    table, vectors = read_data(X, y=y, sample_weight=sample_weight)
    table.schema.require_inputs()
    assert vectors["y"] is not None
    weights = read_weights(vectors["sample_weight"], table.n_rows)
    y = vectors["y"].numbers()
    require_magnitude(y[weights > 0], "y")
    return table, y, weights / weights.max()


def distinct_rows(points: Floats) -> tuple[Floats, Ints]:
    """`np.unique(points, axis=0, return_inverse=True)`, which is several times slower."""
    order = np.lexsort(points.T[::-1])
    points = points[order]
    is_first = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    owners = np.empty(len(order), dtype=np.int64)
    owners[order] = np.cumsum(is_first) - 1
    return points[is_first], owners


def check_empty(empty: object) -> str:
    return require_choice("empty", empty, ("nan", "error", "mean"))


def report_empty(predictions: Floats, empty: str, cells: Cells, fault: str) -> Floats:
    """The predictions, with those that are NaN dealt with as `empty` says."""
    is_empty = np.isnan(predictions)
    if check_empty(empty) == "mean":
        return np.where(is_empty, cells.grand_mean, predictions)
    if is_empty.any():
        message = f"X has {describe_rows(is_empty, fault)}"
        if empty == "error":
            raise ValueError(message)
        advice = "The prediction there is NaN; empty='mean' would give the mean of y"
        warn(f"{message}. {advice}")
    return predictions
