"""Validation of parameters."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np


def require_number(
    name: str, value: object, low: float, high: float = np.inf, *, above: bool = False
) -> float:
    """`value` as a finite float from `low` (exclusive if `above`) to `high`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if np.isfinite(number) and (number > low if above else number >= low) and number <= high:
            return number
    limits = f"{'above' if above else 'at least'} {low:g}"
    limits += f" and at most {high:g}" if np.isfinite(high) else ""
    raise ValueError(f"{name} must be a finite number, {limits}, not {value!r}")


def require_probability(name: str, value: object) -> float:
    """`value` as a float strictly between 0 and 1."""
    if (number := require_number(name, value, 0, 1, above=True)) == 1:
        raise ValueError(f"{name} must be below 1")
    return number


def require_count(name: str, value: object, low: int = 1) -> int:
    """`value` as an integer of at least `low`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise ValueError(f"{name} must be a whole number, at least {low}, not {value!r}")


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, which must be one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_flag(name: str, value: object) -> bool:
    """`value`, which must be True or False."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False, not {value!r}")


def one_or_more(given: Any) -> list[Any]:
    """The values of a parameter that may be a list to search."""
    return list(given) if np.ndim(given) == 1 and len(given) else [given]


def by_name(given: Any) -> dict[str, Any] | None:
    """A mapping, or a pandas Series that is indexed by names, as a dict."""
    is_series = hasattr(given, "to_dict") and getattr(given, "ndim", 0) == 1
    is_named = is_series and all(isinstance(key, str) for key in given.index)
    return dict(given) if is_named or isinstance(given, Mapping) else None
