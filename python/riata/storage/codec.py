"""Estimators to and from JSON values and one buffer of array data.

Whatever JSON has no value for is `{tag: content}`. Arrays and instances are listed once each, and
are referred to as `{"object": place}`.
"""

from __future__ import annotations

import math
import re
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from riata.storage.schema import FIELDS, PRIVATE_STATE, PUBLIC_CLASSES, RECORD_CLASSES, record
from riata.support.checks import by_name
from riata.support.limits import require_memory

_DTYPE = re.compile(r"[<|]([biufSU][1-9]\d*|[Mm]8\[\w+\])")
_SHORT = reprlib.Repr()
_SHORT.maxother = 200


@record("unsaved")
@dataclass(frozen=True)
class Unsaved:
    """In a loaded model, stands for a parameter that only code could have restored."""

    description: str


class UnsavableError(TypeError):
    """A value that only code could restore."""


class Encoder:
    """Collects `objects` and `buffers`. The last object is the one that `encode` was given."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.buffers: list[bytes] = []
        self._size = 0
        # Each value is held beside its place, so that no other can be given its id.
        self._seen: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, int | float | str | None):
            return value
        if isinstance(value, list | range):
            return [self.encode(entry) for entry in value]
        if type(value) is tuple:
            return {"tuple": self.encode(list(value))}
        if isinstance(value, slice):
            return {"slice": self.encode([value.start, value.stop, value.step])}
        if (named := by_name(value)) is not None:
            return {"dict": [[self.encode(key), self.encode(named[key])] for key in named]}
        if id(value) not in self._seen:
            self.objects.append(self._object(value))
            self._seen[id(value)] = len(self.objects) - 1, value
        return {"object": self._seen[id(value)][0]}

    def _object(self, value: Any) -> dict[str, Any]:
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if isinstance(value, sp.csr_array):
            parts = [list(value.shape), value.data, value.indices, value.indptr]
            return {"csr": self.encode(parts)}
        if not type(value).__module__.startswith("riata."):
            raise UnsavableError(
                f"A {type(value).__name__} cannot be saved: a file holds only plain data and "
                "riata's own classes. pickle can store it, but runs code when it is read"
            )
        for tag, cls in RECORD_CLASSES.items():
            if isinstance(value, cls):
                state = value.to_state() if hasattr(value, "to_state") else vars(value)
                return {tag: self._named({n: state[n] for n in FIELDS[tag] if n in state})}
        given = value.get_params(deep=False)
        parameters = {name: self._parameter(given[name]) for name in given}
        state = getattr(value, "_state_to_save", dict)()
        state = self._named({PRIVATE_STATE.get(name, name): state[name] for name in state})
        return {type(value).__name__: {"parameters": parameters, "state": state}}

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}

    def _parameter(self, value: Any) -> Any:
        try:
            return self.encode(value)
        except UnsavableError:
            return self.encode(Unsaved(_SHORT.repr(value)))

    def _array(self, array: NDArray[Any]) -> dict[str, Any]:
        shape, flat = list(array.shape), array.ravel()
        dtype = array.dtype.newbyteorder("<") if array.dtype.kind in "iufUMm" else array.dtype
        if not _DTYPE.fullmatch(dtype.str):
            return {"objects": [shape, self.encode(flat.tolist())]}
        if array.dtype == np.float64:
            for fill, differs in ((0.0, flat != 0), (math.nan, ~np.isnan(flat))):
                if 3 * np.count_nonzero(differs) < flat.size:
                    places = np.flatnonzero(differs)
                    return {"filled": self.encode([shape, fill, places, flat[places]])}
        self.buffers.append(flat.astype(dtype, copy=False).tobytes())
        self._size += flat.nbytes
        return {"array": [shape, dtype.str, self._size - flat.nbytes]}


class Decoder:
    """The inverse of `Encoder`. It builds nothing but plain values and the listed classes."""

    def __init__(self, objects: list[Any], buffer: bytes) -> None:
        self._entries, self._buffer = objects, buffer
        self._unread = len(buffer)
        self._objects: dict[int, Any] = {}

    def object(self, place: int) -> Any:
        if place not in self._objects:
            self._objects[place] = self._decode(self._entries[place])
        return self._objects[place]

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(entry) for entry in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in PUBLIC_CLASSES:
            return self._instance(PUBLIC_CLASSES[tag], content)
        if tag in RECORD_CLASSES and set(content) <= set(FIELDS[tag]):
            cls, state = RECORD_CLASSES[tag], self._named(content)
            return cls.from_state(state) if hasattr(cls, "from_state") else cls(**state)
        match tag, self._decode(content):
            case "object", int(place):
                return self.object(place)
            case "float", ("inf" | "-inf" | "nan") as text:
                return float(text)
            case "tuple", list(entries):
                return tuple(entries)
            case "slice", [start, stop, step]:
                return slice(start, stop, step)
            case "dict", list(pairs):
                return dict(pairs)
            case "array", [list(shape), str(dtype), int(start)] if _DTYPE.fullmatch(dtype):
                return self._array(shape, np.dtype(dtype), start)
            case "floats", list(entries):
                return np.array(entries, dtype=np.float64)
            case "objects", [list(shape), list(entries)]:
                return np.fromiter(entries, dtype=object, count=len(entries)).reshape(shape)
            case "filled", [list(shape), float(fill), np.ndarray() as places, np.ndarray() as rest]:
                require_memory(8 * _count(shape), "An array of this model")
                array = np.zeros(shape) if fill == 0 else np.full(shape, fill)
                array.put(places, rest)
                return array
            case "csr", [[int(rows), int(width)], data, indices, starts]:
                return _sparse((rows, width), data, indices, starts)
        raise ValueError(f"it holds a {tag!r} that is damaged, or that needs a newer riata")

    def _array(self, shape: list[int], dtype: np.dtype[Any], start: int) -> NDArray[Any]:
        flat = np.frombuffer(self._buffer, dtype, _count(shape), start)
        self._unread -= flat.nbytes
        if self._unread < 0:
            raise ValueError("its arrays overlap")
        return flat.astype(dtype.newbyteorder("=")).reshape(shape)

    def _instance(self, cls: Any, content: dict[str, Any]) -> Any:
        model = cls(**self._named(content["parameters"]))
        state = self._named(content["state"])
        if state:
            attributes = {stored: name for name, stored in PRIVATE_STATE.items()}
            model._restore({attributes.get(name, name): state[name] for name in state})
        return model

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self._decode(value) for name, value in values.items()}


def _sparse(shape: tuple[int, int], data: Any, indices: Any, starts: Any) -> Any:
    """A matrix whose indices have been checked, since SciPy's compiled loops trust them."""
    kinds = [part.dtype.kind for part in (data, indices, starts)]
    if kinds != ["f", "i", "i"] or (starts[1:] < starts[:-1]).any():
        raise ValueError("a sparse matrix in it is damaged")
    matrix = sp.csr_array((data, indices, starts), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def _count(shape: list[int]) -> int:
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("the shape of an array in it is damaged")
    return math.prod(shape)
