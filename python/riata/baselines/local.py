"""What kernels and nearest neighbours share: rows as points, and a unit for each coordinate."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from riata.baselines.cells import CellRows, Cells, read_rows
from riata.basis import TableStatistics, learn
from riata.inputs import Table
from riata.models.estimator import Regressor
from riata.results.summary import Summary
from riata.support.checks import require_choice
from riata.support.limits import require_memory
from riata.support.types import Floats


class LocalAverage(Regressor):
    """An average of y over nearby rows. A text column has a coordinate for each level."""

    scale: str | None

    def _read(self, X: Any, y: Any, sample_weight: Any) -> CellRows:
        self._forget()
        if self.scale is not None:
            require_choice("scale, unless it is None,", self.scale, ("standard", "minmax"))
        table, y, weights = read_rows(X, y, sample_weight)
        self._dictionary_ = learn(None, TableStatistics(table, weights))
        return CellRows.of(self._points(table), y, weights)

    def _store(self, cells: Cells) -> None:
        self._cells_ = cells
        self._remember(self._dictionary_.schema)
        self.inputs_ = self._dictionary_.names()
        self.scale_ = units(cells, self.scale)

    def _summary(self, facts: dict[str, Any], columns: dict[str, Any]) -> Summary:
        facts = {"Rows": int(self._cells_.counts.sum()), "Scaling": self.scale or "none", **facts}
        if hasattr(self, "cv_error_"):
            facts["Leave-one-out MSE"] = self.cv_error_
        columns = {"input": self.inputs_, "divided by": self.scale_, **columns}
        return Summary(type(self).__name__, facts, columns)

    def _targets(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._points(self._align(X, self._dictionary_.schema))

    def _points(self, table: Table) -> Floats:
        n_rows, n_terms = table.n_rows, self._dictionary_.n_terms
        require_memory(32 * n_rows * n_terms, f"{n_rows:,} points in {n_terms:,} dimensions")
        return self._dictionary_.design(table).columns(np.arange(n_terms))


def units(cells: Cells, scale: str | None) -> Floats:
    """What each coordinate is divided by: 1 if it is constant."""
    ranges: Floats = np.ptp(cells.points, axis=0)
    if scale is None:
        return np.ones(len(ranges))
    is_constant = ranges == 0
    ranges[is_constant] = 1
    if scale == "minmax":
        return ranges
    shares = cells.weights / cells.weights.sum()
    points = (cells.points - cells.points[0]) / ranges
    return np.where(is_constant, 1, ranges * np.sqrt(shares @ (points - shares @ points) ** 2))


def require_rows_to_leave_out(n_rows: int, parameter: str) -> None:
    if n_rows < 2:
        raise ValueError(f"Cross-validation cannot choose {parameter} from 1 sample: give one")
