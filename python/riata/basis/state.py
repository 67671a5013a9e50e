"""Learnt atoms and pruned tables of terms as plain data, checked when it is read back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata.basis.atoms import Atoms, ColumnSummary, Profile, Terms
from riata.basis.binned import MOST_BINS, Bands, Binned, Ramps, Steps
from riata.basis.encodings import (
    Bins,
    Cut,
    Encoding,
    EncodingRequest,
    Holes,
    Levels,
    Monotone,
    Spline,
)
from riata.inputs import Schema
from riata.inputs.values import Kind
from riata.support.limits import require_memory

_BYTES_PER_COLUMN = 100
CUT_KINDS: dict[str, type[Cut]] = {"bin": Bins, "spline": Spline, "monotone": Monotone}
CUT_KINDS |= {"step": Steps, "ramp": Ramps, "band": Bands}


def atoms_to_state(atoms: Atoms) -> dict[str, Any]:
    """JSON-able values and arrays, which grow only with what was learnt."""
    profile = atoms.profile
    others = np.flatnonzero(profile.kinds != Kind.NUMBER)
    return {
        "schema": profile.schema.to_state(),
        "non_numeric": np.column_stack([others, profile.kinds[others]]).astype(np.int64),
        "summarised": np.diff(profile.summarised, prepend=0),
        **profile.summary._asdict(),
        "n_rows": profile.n_rows,
        "encodings": [_encoding_to_state(encoding) for encoding in atoms.encodings],
    }


def atoms_from_state(state: dict[str, Any]) -> Atoms:
    """The inverse of `atoms_to_state`."""
    schema = Schema.from_state(state["schema"])
    width = schema.n_columns
    require_memory(width * _BYTES_PER_COLUMN, f"A model of {width:,} columns")
    others, other_kinds = _array(state, "non_numeric", np.int64, 2).T
    summarised = np.cumsum(_array(state, "summarised", np.int64, 1))
    _check(_within(others, width) and _within(other_kinds, len(Kind)), "kinds")
    _check(_within(summarised, width), "summarised columns")
    kinds = np.zeros(width, dtype=np.int8)
    kinds[others] = other_kinds
    flags = (_array(state, name, np.bool_, 1) for name in ColumnSummary._fields[1:])
    summary = ColumnSummary(_array(state, "mean", np.float64, 1), *flags)
    _check(all(len(field) == len(summarised) for field in summary), "summaries")
    _check(np.isfinite(summary.mean).all(), "centres")
    encodings = tuple(_encoding_from_state(entry, width) for entry in state["encodings"])
    return Atoms(
        Profile(schema, kinds, summarised, summary, int(state.get("n_rows", 0))), encodings
    )


def terms_to_state(terms: Terms) -> Terms:
    """Each term's difference from the one before, slot by slot, which compresses well."""
    return np.ascontiguousarray(np.diff(terms, axis=0, prepend=np.int32(0)).T)


def terms_from_state(state: dict[str, Any], atoms: Atoms) -> Terms:
    """The inverse of `terms_to_state`."""
    terms = np.cumsum(_array(state, "terms", np.int32, 2).T, axis=0)
    present = terms >= 0
    _check(terms.shape[1] and _within(terms + 1, atoms.count + 1), "terms")
    _check(present[:, 0].all() and (present[:, 1:] <= present[:, :-1]).all(), "terms")
    return np.ascontiguousarray(terms, dtype=np.int32)


def _encoding_to_state(encoding: Encoding) -> dict[str, Any]:
    state = encoding.request._asdict()
    if isinstance(encoding, Levels):
        state |= {"levels": list(encoding.levels), "weightless": list(encoding.weightless)}
        state |= {"allow_unknown": encoding.allow_unknown, "allow_missing": encoding.allow_missing}
        state |= {"shares": list(encoding.shares), "is_averaged": encoding.is_averaged}
    elif isinstance(encoding, Holes):
        state["fill"] = encoding.fill
    elif isinstance(encoding, Cut):
        state["cuts"] = encoding.cuts.tolist()
    return state


def _encoding_from_state(state: dict[str, Any], width: int) -> Encoding:
    request = EncodingRequest(*(state[name] for name in EncodingRequest._fields))
    _check(list(map(type, request)) == [str, int, int, int, str], "encodings")
    _check(0 <= request.column < width and 0 <= request.degree < MOST_BINS, "encodings")
    if request.kind == "level":
        levels, weightless = tuple(state["levels"]), tuple(state["weightless"])
        known = levels + weightless
        _check(all(isinstance(level, str | int | float | None) for level in known), "levels")
        _check(len(set(known)) == len(known), "levels")
        options = bool(state["allow_unknown"]), bool(state["allow_missing"])
        shares, is_averaged = tuple(state.get("shares", ())), state.get("is_averaged")
        _check(all(isinstance(share, int | float) for share in shares), "levels")
        _check(len(shares) == len(levels) or not is_averaged, "shares")
        return Levels(request, levels, weightless, *options, shares, bool(is_averaged))
    if request.kind == "hole":
        return Holes(request, float(state["fill"]))
    cuts = np.array(state["cuts"], dtype=np.float64)
    _check(cuts.ndim == 1 and 2 <= len(cuts) <= request.n_parts + 1, "knots")
    _check(np.isfinite(cuts).all() and (cuts[1:] >= cuts[:-1]).all(), "knots")
    _check(len(cuts) <= MOST_BINS + 1 or not issubclass(CUT_KINDS[request.kind], Binned), "knots")
    return CUT_KINDS[request.kind](request, cuts)


def _array(state: dict[str, Any], name: str, dtype: type, ndim: int) -> NDArray[Any]:
    array: NDArray[Any] = state[name]
    _check(isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == ndim, name)
    return array


def _within(values: NDArray[Any], end: int) -> bool:
    return bool(((values >= 0) & (values < end)).all())


def _check(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} are not valid")
