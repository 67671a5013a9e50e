"""Refusal of work that cannot fit in memory or in floating point, before any of it is done."""

import sys

import numpy as np

from riata import _core
from riata.support.types import Floats


class TooLargeError(ValueError, MemoryError):
    """The problem, as it was posed, is too large for this machine."""


def require_memory(n_bytes: int, what: str) -> None:
    """Raise `TooLargeError` unless the machine, or the container, has `n_bytes` for `what`."""
    if not _core.has_memory(min(n_bytes, sys.maxsize)):
        raise TooLargeError(
            f"{what} would need about {format_bytes(n_bytes)} of memory, which is not available"
        )


def require_magnitude(values: Floats, what: str, digits: int = 140) -> None:
    """Refuse a vector, or any column, whose squares could overflow or all round to 0."""
    sizes = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
    if ((sizes >= 10.0**digits) | ((sizes > 0) & (sizes <= 10.0**-digits))).any():
        raise ValueError(f"{what} must lie between 1e-{digits} and 1e{digits} in size: rescale it")


def format_bytes(n_bytes: int) -> str:
    """`n_bytes` in GB, or in MB when that would round to nothing."""
    return f"{n_bytes // 10**9:,} GB" if n_bytes >= 10**10 else f"{n_bytes // 10**6:,} MB"
