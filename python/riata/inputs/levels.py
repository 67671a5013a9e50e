"""The levels of a column, and how those of a later table are matched with them."""

import datetime
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from riata.inputs.values import Values, describe_count, is_missing
from riata.support.types import Bools, Floats, Ints

Level: TypeAlias = str | float | None

_EPOCH = datetime.datetime(1970, 1, 1)


def to_labels(values: Values) -> tuple[Ints, Values]:
    """Each row's place among the sorted levels (-1 if it is missing), and those levels."""
    if values.dtype.kind in "iu" and len(values) and _span(values) <= 4 * len(values):
        offsets = (values - values.min()).astype(f"u{values.itemsize}").astype(np.int64)
        is_seen = np.bincount(offsets) > 0
        levels = values.min() + np.flatnonzero(is_seen).astype(values.dtype)
        return (np.cumsum(is_seen) - 1)[offsets], levels
    if values.dtype.kind in "biufmM":
        present = np.isfinite(values)
        codes = np.full(len(values), -1, dtype=np.int64)
        levels, codes[present] = np.unique(values[present], return_inverse=True)
        return codes, levels
    rows = values.tolist()
    code_of = dict.fromkeys(rows, -1)
    seen = [value for value in code_of if not is_missing(value)]
    if any(isinstance(value, str | bytes | tuple) for value in seen):
        texts = [value.decode() if isinstance(value, bytes) else str(value) for value in seen]
        distinct = np.array(texts, dtype=object)
    elif (distinct := np.array(seen)).dtype.kind == "f" and distinct.tolist() != seen:
        # Some integers have more digits than a float.
        distinct = np.array(seen, dtype=object)
    levels, places = np.unique(distinct, return_inverse=True)
    code_of.update(zip(seen, places.tolist(), strict=True))
    return np.fromiter(map(code_of.__getitem__, rows), np.int64, len(rows)), levels


def _span(integers: Values) -> int:
    return int(integers.max()) - int(integers.min())


def as_objects(levels: Values) -> list[Any]:
    """Levels as Python's own values. NumPy would give times in nanoseconds as integers."""
    if levels.dtype.kind in "mM":
        coarse = levels.astype(f"{levels.dtype.kind}8[us]")
        return list(
            coarse.tolist() if (coarse == levels).all() else levels.astype(np.int64).tolist()
        )
    return list(levels.tolist())


def plain_level(level: Any) -> Level:
    """A level as JSON holds it, with 12.0 and 12 alike."""
    if isinstance(level, str | int | None):
        return level
    if hasattr(level, "__float__"):
        return int(level) if float(level).is_integer() else float(level)
    return str(level)


def plain_levels(levels: Values) -> list[Level]:
    return list(map(plain_level, as_objects(levels)))


def in_order(levels: list[Level], declared: Sequence[Level]) -> list[Level]:
    """The levels in their declared order, and then any others as they were."""
    place_of = {level: place for place, level in enumerate(declared)}
    return (
        sorted(levels, key=lambda level: place_of.get(level, len(place_of))) if declared else levels
    )


def match_levels(known: Sequence[Any], found: Sequence[Any], column: str) -> Ints:
    """The place of each found level among the known ones, or -1.

    A level that has been read as another type, such as 7 for "07", is still the same level.
    """
    place_of = {plain_level(level): place for place, level in enumerate(known)}
    places = np.array([place_of.get(plain_level(level), -1) for level in found], dtype=np.int64)
    if (places >= 0).all():
        return places
    by_meaning: dict[Hashable, list[int]] = {}
    for place, level in enumerate(known):
        by_meaning.setdefault(_meaning(level), []).append(place)
    for new in np.flatnonzero(places < 0).tolist():
        level = found[new]
        # As text, "07" and "7" are two codes.
        is_code = isinstance(level, str) and _time_in(level) is None
        alike = by_meaning.get(_meaning(level), [])
        alike = [place for place in alike if not (is_code and isinstance(known[place], str))]
        if len(alike) > 1:
            raise ValueError(
                f"{column} has the level {level!r}, which in another type could be any of "
                f"{[known[place] for place in alike]}. Give the column the type that it had in fit"
            )
        places[new] = alike[0] if alike else -1
    return places


def _meaning(level: Any) -> Hashable:
    """A number for a level that spells one, and nanoseconds for a time."""
    if isinstance(level, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(level)
        level = _time_in(level) or {"true": 1, "false": 0}.get(level.lower(), level)
    if isinstance(level, datetime.date):
        time = datetime.datetime(*level.timetuple()[:6], getattr(level, "microsecond", 0))
        zone = level.utcoffset() if isinstance(level, datetime.datetime) else None
        level = time - _EPOCH - (zone or datetime.timedelta())
    if isinstance(level, datetime.timedelta):
        return level // datetime.timedelta(microseconds=1) * 1000
    return plain_level(level)


def to_days(levels: Values) -> Floats:
    """Dates as days since 1970, and durations as days. Anything else is NaN."""
    if levels.dtype.kind in "mM":
        start = np.zeros((), dtype=levels.dtype)
        return np.asarray((levels - start).astype("m8[us]") / np.timedelta64(1, "D"))
    times = (_time_in(own.strip()) if isinstance(own, str) else own for own in levels.tolist())
    kinds = datetime.date, datetime.timedelta
    nanoseconds: list[Any] = [_meaning(own) if isinstance(own, kinds) else np.nan for own in times]
    return np.array([own / 86_400_000_000_000 for own in nanoseconds])


def _time_in(text: str) -> datetime.datetime | None:
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text) if "-" in text else None
    return None


class Tally(NamedTuple):
    """A column's sorted levels, how many rows have each, and the first row that does."""

    levels: Values
    counts: Ints
    firsts: Ints

    @classmethod
    def of(cls, codes: Ints, levels: Values) -> "Tally":
        # Of repeated assignments the last stands, and missing values go to a place of their own.
        firsts = np.full(len(levels) + 1, len(codes))
        firsts[codes[::-1]] = np.arange(len(codes))[::-1]
        return cls(levels, np.bincount(codes + 1, minlength=len(firsts))[1:], firsts[:-1])

    def describe(self, chosen: Bools, what: str) -> str:
        """The rows that have the chosen levels, with an example."""
        firsts = self.firsts[chosen]
        example = self.levels[chosen][firsts.argmin()]
        return f"{describe_count(what, int(self.counts[chosen].sum()), firsts.min())} ({example!r})"
