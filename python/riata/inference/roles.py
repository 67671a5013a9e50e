"""Finds columns that were given in two roles, by their values."""

from collections.abc import Iterable
from functools import partial
from itertools import combinations
from operator import add
from typing import Any

import numpy as np

from riata.basis import Dictionary
from riata.data.blocks import Dataset, Part
from riata.inputs.values import Kind
from riata.support.types import Floats, Ints

_ROLES = {"X": "a control", "y": "y", "treatment": "a treatment", "instruments": "an instrument"}


def require_one_role(data: Dataset, dictionaries: dict[str, Dictionary]) -> Ints:
    """Refuse a column that is two of y, a treatment and an instrument.

    Returns the columns of the instruments, if there are any, that are in X too.
    """
    columns = {role: np.array(sorted(own.inputs())) for role, own in dictionaries.items()}
    columns["y"] = np.zeros(1, dtype=np.int64)
    shared = np.zeros(0, dtype=np.int64)
    if "instruments" not in columns:
        del columns["X"]
    ends = np.cumsum([len(own) for own in columns.values()])
    sums = dict(
        zip(columns, np.split(data.reduce(partial(_sums, columns), add), ends), strict=False)
    )
    for first, second in combinations(columns, 2):
        left, right = np.nonzero(np.isclose(sums[first][:, None], sums[second], rtol=1e-11, atol=0))
        if (first, second) == ("X", "instruments"):
            shared = columns[second][right]
        elif first != "X" and sums[first][left].any():
            raise ValueError(
                f"Column {data.layout.schemas[first].name(columns[first][left[0]])!r} is both "
                f"{_ROLES[first]} and {_ROLES[second]}, but can have only one role. A variable "
                "that needs no instrument is a control: name it in keep"
            )
    return shared


def _sums(columns: dict[str, Ints], part: Part) -> Floats:
    """Each column's sum under random weights, which only equal columns share."""
    draws = np.random.default_rng(part.table.first_row).random(part.table.n_rows)
    draws = np.where(
        part.weights > 0, draws - np.average(draws, weights=1e-300 + (part.weights > 0)), 0
    )
    sums: list[float] = []
    for role, positions in columns.items():
        table, own = part.table_of(role), np.zeros(len(positions))
        numeric = positions[is_number := table.kinds[positions] == Kind.NUMBER]
        chunks: Iterable[Any] = (
            [table.nonzeros(numeric)] if table.is_sparse else table.chunks(numeric)
        )
        own[is_number] = [total for chunk in chunks for total in draws @ chunk]
        own[~is_number] = [
            draws @ table.labels(k, allow_missing=True)[0] for k in positions[~is_number]
        ]
        sums.extend(own)
    return np.array(sums)
