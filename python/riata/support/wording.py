"""Pieces that several messages share."""

from collections.abc import Sequence


def some_of(names: Sequence[str], most: int) -> str:
    """The first few names, and a count of the rest."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
