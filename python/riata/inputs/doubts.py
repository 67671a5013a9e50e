"""Columns that would be taken for factors, but hold garbled numbers, dates or ids."""

import re
import unicodedata

import numpy as np

from riata.inputs.levels import Tally
from riata.inputs.values import Kind, Values
from riata.support.types import Bools

_NUMBER = r"\s*[-+\u2212(]?[$€£¥]?\s*[.,]?\d[\d.,'_\s]*(?:[eE][-+]?\d+)?[%$€£)]?\s*"
_NUMBER_AS_TEXT = re.compile(_NUMBER)
_QUANTITY = re.compile(
    rf"(?:[A-Z]{{3}} )?(?P<number>{_NUMBER})(?P<unit>[^\W\d_][^\d\s]{{0,11}}|°\w?)?"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"""\s*(?: \d{{4}} [-/.] \d\d? [-/.] \d\d? | \d\d? [-/.] \d\d? [-/.] \d{{4}}
        | \d\d? [-/] \d\d? [-/] \d\d | \d\d? [-/. ]* {_MONTH} [-/., ]* \d\d(?:\d\d)?
        | {_MONTH} [-/. ]+ \d\d? [-/, ]+ \d{{4}} ) (?: [T, ]+ \d\d? : \d\d .* )? \s*""",
    re.IGNORECASE | re.VERBOSE,
)
# Fewer distinct strings than this are as likely to be a toy example's levels as identifiers.
_FEWEST_IDENTIFIERS = 4
# With fewer numbers, as in "36 months" and "60 months", a factor is a fair reading.
_FEWEST_QUANTITIES = 5
_MOST_UNITS = 3
_ADVICE = "or name it in basis.categorical()"


def doubt_about_factor(kind: Kind, tally: Tally, n_rows: int) -> str | None:
    """Why a text or categorical column is unlikely to be meant as a factor, if it is."""
    levels = tally.levels
    if not (len(levels) and isinstance(levels[0], str)):
        return None
    if kind == Kind.CATEGORY:
        numeric = _mostly(_NUMBER_AS_TEXT, levels)
        if numeric.all() or numeric.sum() < _FEWEST_QUANTITIES:
            return None
        fault = tally.describe(~numeric, "a label among its numbers")
        return f"{fault}: convert it to numbers, {_ADVICE}"
    return doubt_about_numbers(tally) or _doubt_about_text(tally, n_rows)


def doubt_about_numbers(tally: Tally) -> str | None:
    """The fault of a text column that mostly holds numbers, with or without a unit."""
    if (numeric := _mostly(_NUMBER_AS_TEXT, tally.levels)).any():
        fault = tally.describe(numeric, "numbers held as text")
        if not numeric.all():
            fault += f", and {tally.describe(~numeric, 'other text')}"
        return f"{fault}: convert it to numbers, {_ADVICE}"
    measured = _mostly(_QUANTITY, tally.levels)
    found = [own for level in tally.levels[measured] if (own := _QUANTITY.fullmatch(level))]
    numbers, units = ({own[part] for own in found} for part in ("number", "unit"))
    if len(numbers) >= _FEWEST_QUANTITIES and len(units) <= _MOST_UNITS:
        fault = tally.describe(measured, "quantities held as text")
        return f"{fault}: convert it to numbers, {_ADVICE}"
    return None


def _doubt_about_text(tally: Tally, n_rows: int) -> str | None:
    levels = tally.levels
    if (dates := _mostly(_DATE, levels)).any():
        fault = tally.describe(dates, "dates held as text")
        return f"{fault}: parse them, as with pandas.to_datetime(format=...), {_ADVICE}"
    if len(levels) == n_rows >= _FEWEST_IDENTIFIERS:
        return f"{tally.describe(tally.counts > 0, 'unique text')}, like an id: drop it, {_ADVICE}"
    commonest: dict[str, str] = {}
    for place in np.argsort(-tally.counts, kind="stable"):
        usual = commonest.setdefault(_spelling(levels[place]), levels[place])
        if usual != levels[place]:
            what = f"another spelling of {usual!a}"
            fault = tally.describe(np.arange(len(levels)) == place, what)
            return f"{fault}: make them the same, {_ADVICE}"
    return None


def _mostly(pattern: re.Pattern[str], levels: Values) -> Bools:
    """Which levels match, if most do."""
    matches = np.array([bool(pattern.fullmatch(level)) for level in levels], dtype=bool)
    return matches if 2 * matches.sum() > len(levels) else np.zeros_like(matches)


def _spelling(level: str) -> str:
    """What is left of a level without the slips of typing. In short codes, case has meaning."""
    plain = " ".join(unicodedata.normalize("NFKC", level).split()).removesuffix(".")
    return plain.casefold() if len(plain) > 2 else plain
