"""Finds a column that merely numbers the rows, as a saved index does."""

import re

import numpy as np

from riata.inputs.table import Table
from riata.inputs.values import Kind
from riata.support.types import Ints
from riata.support.warn import warn

_FEWEST_ROWS, _HEAD = 30, 8
_ID = re.compile(r"(?i:unnamed.*|index|row.?(names?|num.*|no)?|(.*[\W_])?id)|.*[a-z]I[dD]")
# Such a column is meant as a trend.
_TIME = re.compile(
    r"t|.*(time|trend|period|year|quarter|month|week|day|date|hour).*", re.IGNORECASE
)


def warn_of_row_numbers(table: Table, columns: Ints) -> None:
    """Distinct whole numbers count if they fill half of their range, or have the name of an id."""
    if table.schema.feature_names is None or table.n_rows < _FEWEST_ROWS or len(columns) < 2:
        return
    columns, found = columns[table.kinds[columns] == Kind.NUMBER], []
    blocks, places = table.borrow(columns)
    head = np.sort(
        np.hstack([np.zeros((_HEAD, 0)), *(own[:_HEAD] for own in blocks)])[:, places], axis=0
    )
    is_suspect = (head == head.round()).all(axis=0) & (np.diff(head, axis=0) > 0).all(axis=0)
    for column in columns[is_suspect].tolist():
        name, values = table.schema.name(column), table.numbers([column])[:, 0]
        is_dense = table.n_rows - 1 <= np.ptp(values) < 2 * table.n_rows and not _TIME.fullmatch(
            name
        )
        if (is_dense or _ID.fullmatch(name)) and len(np.unique(values.round())) == table.n_rows:
            found.append(name)
    if found:
        warn(
            f"{', '.join(map(repr, found))} merely numbers the rows, yet is used as an input. Drop "
            "it, unless the order of the rows has a meaning; then name the columns in the basis"
        )
