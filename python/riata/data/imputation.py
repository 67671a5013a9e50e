"""Puts each numeric column's mean in its holes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add, or_

import numpy as np

from riata.data.blocks import Dataset, Part
from riata.data.intake import Intake, UnexpectedHolesError
from riata.inputs.values import NUMERIC
from riata.support.types import Bools, Floats, Ints


def hoping_for_no_holes(fit: Callable[[bool], None]) -> None:
    """`fit(expects_holes)`. Looking for holes costs a stream a pass, so it waits for the first."""
    with suppress(UnexpectedHolesError):
        return fit(False)
    fit(True)


def impute(data: Dataset, intake: Intake) -> tuple[Dataset, dict[int, float] | None]:
    """The data with its holes filled, and the fill of each column that has holes with weight.

    There are no fills, not even empty ones, if holes are an error.
    """
    if intake.missing != "impute" or (data.whole is None and not intake.expects_holes):
        return data, None if intake.missing == "error" else {}
    has_any, has_weighted = data.reduce(partial(_find, intake), or_)
    if not has_any.any():
        return data, {}
    # In a chunk where it is blank, a column of text passes for numbers.
    has_any &= np.isin(data.layout.kinds["X"], NUMERIC)
    if not has_any.any():
        return data, {}
    totals, weights = data.reduce(partial(_known_sums, columns := has_any.nonzero()[0]), add)
    fills = dict(
        zip(columns.tolist(), (totals / np.where(weights, weights, 1)).tolist(), strict=True)
    )
    filled = data.transformed(partial(_filled, fills))
    return filled, {column: fill for column, fill in fills.items() if has_weighted[column]}


def _find(intake: Intake, part: Part) -> Bools:
    flags = np.zeros((2, part.table.n_columns), dtype=bool)
    for column, rows in intake.holes(part).items():
        flags[:, column] = True, part.weights[rows].any()
    return flags


def _known_sums(columns: Ints, part: Part) -> Floats:
    part.table.numeric_holes(columns)
    is_read = part.table.are_numeric(columns)
    each = zip(columns.tolist(), is_read, strict=True)
    return np.transpose(
        [part.table.known_sums(k, part.weights) if own else (0, 0) for k, own in each]
    )


def _filled(fills: dict[int, float], part: Part) -> Part:
    holes = part.table.numeric_holes(np.array(list(fills)))
    return replace(part, table=part.table.filled({column: fills[column] for column in holes}))
