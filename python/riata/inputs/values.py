"""What one column holds: its kind and its numbers."""

import datetime
import re
from enum import IntEnum
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from riata.support.types import Floats
from riata.support.warn import warn
from riata.support.wording import some_of

Values: TypeAlias = NDArray[Any]


class Kind(IntEnum):
    """How a column is read."""

    NUMBER = 0
    TEXT = 1
    CATEGORY = 2
    TIME = 3
    OTHER = 4


NUMERIC = Kind.NUMBER, Kind.TIME
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d(?:[T ]\d\d:.*|\s*)")
_MOST_NAMED = 20


def kind_of_dtype(dtype: np.dtype[Any]) -> Kind:
    """The kind of a NumPy dtype other than `object`."""
    if dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if dtype.kind in "biuf":
        return Kind.NUMBER
    if dtype.kind in "mM":
        return Kind.TIME
    return Kind.TEXT if dtype.kind in "UST" else Kind.OTHER


def kind_of_objects(values: Values) -> Kind:
    """The kind of a column of Python objects."""
    types = {type(value) for value in values.tolist() if not is_missing(value)}
    if all(issubclass(held, Number | np.bool_) for held in types):
        imaginary = any(issubclass(held, complex | np.complexfloating) for held in types)
        return Kind.OTHER if imaginary else Kind.NUMBER
    if all(issubclass(held, Number | np.bool_ | str | bytes) for held in types):
        return Kind.TEXT
    times = (datetime.date, datetime.time, datetime.timedelta, np.datetime64)
    return Kind.TIME if all(issubclass(held, times) for held in types) else Kind.OTHER


def starts_with_dates(head: Values) -> bool:
    """Whether the first value that is not missing is an ISO date, held as text."""
    first = next((value for value in head.tolist() if not is_missing(value)), None)
    return isinstance(first, str) and bool(_ISO_DATE.fullmatch(first))


def warn_of_stand_ins(counts: dict[str, int]) -> None:
    """Say in how many rows of each column a prediction has used an average."""
    if listed := [f"{name!r} ({n:,} row{'s' * (n != 1)})" for name, n in counts.items()]:
        warn(
            f"New levels or missing values in {some_of(listed, _MOST_NAMED)} were given "
            "the column's average from the training rows"
        )


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, NaT, `pandas.NA` or blank text."""
    if isinstance(value, str):
        return not value.strip()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Number) and value != value


def to_numbers(values: Values) -> Floats:
    """A column of kind `NUMBER` as floats, with NaN where it is missing."""
    if values.dtype == object:
        return np.array([np.nan if is_missing(value) else float(value) for value in values])
    return values.astype(np.float64)


def describe_rows(flags: NDArray[np.bool_], what: str, first_row: int = 0) -> str:
    """How many rows are flagged, and the first of them, if they are numbered from `first_row`."""
    return describe_count(what, int(np.count_nonzero(flags)), first_row + int(flags.argmax()))


def describe_count(what: str, count: int, first: int) -> str:
    return f"{what} in {count} row{'s' * (count != 1)}, first at row {first}"
