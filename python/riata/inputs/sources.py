"""The storage behind a table: an array, a sparse matrix or a data frame. Nothing is validated."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray

from riata.inputs.levels import to_labels
from riata.inputs.values import (
    Kind,
    Values,
    kind_of_dtype,
    kind_of_objects,
    starts_with_dates,
    to_numbers,
)
from riata.support.types import Ints

Block: TypeAlias = NDArray[np.floating[Any]]
Kinds: TypeAlias = NDArray[np.int8]

# From this many rows on, borrowing a frame's columns one by one is cheaper than copying them.
_TALL = 4096
# Whether text holds dates is judged by so many rows.
_HEAD = 1024
# NumPy has no such types.
_WIDE_INTEGERS = nw.Int128, nw.UInt128


def as_block(values: Values) -> Block:
    """`values` as the engine can borrow them, copied only if they must be."""
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    return values if values.flags.aligned and values.flags.forc else values.copy(order="K")


class Source(ABC):
    """Columns addressed by their position in the user's object."""

    shape: tuple[int, int]
    names: tuple[str, ...] | None = None
    is_numbered = False

    @property
    @abstractmethod
    def kinds(self) -> Kinds:
        """The `Kind` of every column."""

    @abstractmethod
    def column(self, position: int) -> Values:
        """One column, in its own dtype."""

    def labels(self, position: int) -> tuple[Ints, Values]:
        """`to_labels` of one column."""
        return to_labels(self.column(position))

    def head(self, position: int) -> Values:
        return self.column(position)[:_HEAD]

    def _with_dates(self, kinds: Kinds) -> Kinds:
        """The kinds, with ISO dates that are held as text counted as dates."""
        for position in np.flatnonzero(kinds == Kind.TEXT).tolist():
            kinds[position] = Kind.TIME if starts_with_dates(self.head(position)) else Kind.TEXT
        return kinds

    def declared(self, position: int) -> Values | None:
        """The levels of a categorical column in their declared order, if it has such."""
        return None

    def blocks(self, positions: Ints) -> list[tuple[Block, Ints]]:
        """Blocks that hold the given numeric columns (ascending), and the positions in each."""
        block = np.empty((self.shape[0], len(positions)), order="F")
        for place, position in enumerate(positions.tolist()):
            block[:, place] = to_numbers(self.column(position))
        return [(block, positions)]


class ArraySource(Source):
    """A two-dimensional NumPy array or memory map."""

    def __init__(self, array: Values) -> None:
        self.array = array
        self.shape = array.shape

    @cached_property
    def kinds(self) -> Kinds:
        if self.array.dtype == object:
            return self._with_dates(np.array(list(map(kind_of_objects, self.array.T)), np.int8))
        return self._with_dates(np.full(self.shape[1], kind_of_dtype(self.array.dtype), np.int8))

    def column(self, position: int) -> Values:
        return self.array[:, position]

    def blocks(self, positions: Ints) -> list[tuple[Block, Ints]]:
        array = self.array
        if array.dtype == object:
            return super().blocks(positions)
        borrowed = array.dtype in (np.float32, np.float64) and array.flags.forc
        if borrowed or len(positions) == self.shape[1]:
            return [(as_block(array), np.arange(self.shape[1]))]
        return [(as_block(array[:, positions]), positions)]


class SparseSource(Source):
    """A SciPy sparse matrix, held in canonical CSC form without stored zeros."""

    def __init__(self, matrix: Any) -> None:
        kind_of_dtype(matrix.dtype)
        # Floats first, so that duplicate entries of a small integer type add up without wrapping.
        as_float = matrix if matrix.dtype == bool else matrix.astype(np.float64, copy=False)
        own = sp.csc_array(as_float)
        is_lendable = all(
            part.flags.aligned and part.flags.forc for part in (own.data, own.indices)
        )
        if not (is_lendable and own.has_canonical_format and own.data.all()):
            own = own.copy() if matrix.format == "csc" else own
            own.sum_duplicates()
            own.eliminate_zeros()
        self.matrix: sp.csc_array[np.float64] = own.astype(np.float64, copy=False)
        self.shape = matrix.shape

    @cached_property
    def kinds(self) -> Kinds:
        return np.full(self.shape[1], Kind.NUMBER, dtype=np.int8)

    def column(self, position: int) -> Values:
        return np.ravel(self.matrix[:, [position]].toarray())


class ColumnsSource(Source):
    """Sources of one column each, side by side."""

    def __init__(self, parts: list[Source], role: str) -> None:
        if len(lengths := {part.shape[0] for part in parts}) > 1:
            raise ValueError(f"The vectors of {role} differ in length: {sorted(lengths)}")
        self.parts, self.shape = parts, (lengths.pop(), len(parts))
        names = tuple(name for part in parts for name in part.names or ())
        self.names = names if len(set(names)) == len(parts) else None

    @cached_property
    def kinds(self) -> Kinds:
        return np.concatenate([part.kinds for part in self.parts])

    def column(self, position: int) -> Values:
        return self.parts[position].column(0)

    def labels(self, position: int) -> tuple[Ints, Values]:
        return self.parts[position].labels(0)

    def declared(self, position: int) -> Values | None:
        return self.parts[position].declared(0)


class FrameSource(Source):
    """A data frame, whose float columns are borrowed where its library allows."""

    def blocks(self, positions: Ints) -> list[tuple[Block, Ints]]:
        blocks = []
        storage = self._storage[positions]
        for code in np.unique(storage):
            chosen = positions[storage == code]
            if code == 0:
                blocks += super().blocks(chosen)
            elif self.shape[0] < _TALL or self._adjoin(chosen):
                blocks.append((as_block(self._matrix(chosen)), chosen))
            else:
                for one in chosen[:, None]:
                    blocks.append((as_block(self.column(int(one[0]))[:, None]), one))
        return blocks

    def _adjoin(self, positions: Ints) -> bool:
        """Whether the columns are a run of one two-dimensional array."""
        first, last = int(positions[0]), int(positions[-1])
        start, end = self.column(first), self.column(last)
        shared = start.base is not None and start.base is end.base
        return shared and (last - first < len(positions) or not start.flags.forc)

    def _read_dtypes(self, tokens: list[Any], dtype_at: Callable[[int], Any]) -> None:
        """Set the kinds, and number the dtypes that convert as a matrix (0 for the rest).

        Columns whose tokens are one object share a dtype, so a wide frame has few to look at.
        """
        identities = np.fromiter(map(id, tokens), np.uint64, len(tokens))
        _, first, inverse = np.unique(identities, return_index=True, return_inverse=True)
        numbering: dict[Any, int] = {}
        described = []
        for dtype in map(dtype_at, first.tolist()):
            kind, plain = self._describe(dtype)
            code = numbering.setdefault(dtype, len(numbering) + 1) if plain else 0
            described.append((-1 if kind is None else kind, code))
        kinds, self._storage = np.array(described, dtype=np.int8).reshape(-1, 2)[inverse].T
        for position in np.flatnonzero(kinds < 0).tolist():
            kinds[position] = kind_of_objects(self.column(position))
        self._kinds: Kinds = self._with_dates(kinds)

    @property
    def kinds(self) -> Kinds:
        return self._kinds

    @abstractmethod
    def _describe(self, dtype: Any) -> tuple[Kind | None, bool]:
        """A dtype's kind (None if the values decide), and whether it is a plain number type."""

    @abstractmethod
    def _matrix(self, positions: Ints) -> Values:
        """Columns of one plain dtype as a matrix."""


class PandasSource(FrameSource):
    """A pandas frame, read directly: its names need not be text, and it has 2-D blocks to lend."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.shape = frame.shape
        labels = frame.columns.tolist()
        self.names = _distinct(tuple(map(str, labels)))
        self.is_numbered = all(type(label) is int for label in labels)
        dtypes = frame.dtypes.tolist()
        self._read_dtypes(dtypes, dtypes.__getitem__)

    def column(self, position: int) -> Values:
        return _from_pandas(self.frame.iloc[:, position])

    def head(self, position: int) -> Values:
        return _from_pandas(self.frame.iloc[:_HEAD, position])

    def labels(self, position: int) -> tuple[Ints, Values]:
        series = self.frame.iloc[:, position]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
            return super().labels(position)
        codes, distinct = series.factorize()
        return _relabelled(codes, _from_pandas(distinct))

    def declared(self, position: int) -> Values | None:
        levels = getattr(self.frame.dtypes.iloc[position], "categories", None)
        return None if levels is None else _from_pandas(levels)

    def _describe(self, dtype: Any) -> tuple[Kind | None, bool]:
        if dtype.name.startswith(("category", "dictionary")):
            return Kind.CATEGORY, False
        if dtype.name in ("str", "string"):
            return Kind.TEXT, False
        if dtype.kind == "O":
            return None, False
        kind = Kind.OTHER if dtype.kind == "c" else kind_of_dtype(dtype)
        return kind, kind == Kind.NUMBER and isinstance(dtype, np.dtype)

    def _matrix(self, positions: Ints) -> Values:
        whole = len(positions) == self.shape[1]
        return np.asarray((self.frame if whole else self.frame.iloc[:, positions]).to_numpy())


class NarwhalsSource(FrameSource):
    """A Polars, Arrow or other eager frame."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.frame = frame
        self.shape = frame.shape
        self.names = self._names = tuple(frame.columns)
        if frame.implementation.is_polars():
            # Several times faster than translating the whole schema.
            tokens: list[Any] = list(map(type, frame.to_native().dtypes))
        else:
            tokens = list(frame.schema.values())
        self._read_dtypes(tokens, lambda position: frame.get_column(self._names[position]).dtype)

    def column(self, position: int) -> Values:
        series = self.frame.get_column(self._names[position])
        is_wide = series.dtype in _WIDE_INTEGERS
        values = (series.cast(nw.Float64) if is_wide else series).to_numpy()
        if series.null_count() and values.dtype.kind != "f":
            # Arrow turns the nulls of a dictionary column into one of its values.
            return np.where(series.is_null().to_numpy(), np.array(None), values)
        return (
            np.where(series.is_null().to_numpy(), np.nan, values) if series.null_count() else values
        )

    def head(self, position: int) -> Values:
        head = self.frame.get_column(self._names[position]).head(_HEAD)
        return np.array(head.to_list(), dtype=object)

    def labels(self, position: int) -> tuple[Ints, Values]:
        series = self.frame.get_column(self._names[position])
        # Without its nulls, a column of integers does not pass through floats.
        present, codes = series.drop_nulls(), np.full(len(series), -1)
        is_text = series.dtype in (nw.Categorical, nw.Enum) and series.implementation.is_polars()
        if len(present) and (is_text or series.dtype == nw.String):
            distinct = (present := present.cast(nw.String)).unique().to_list()
            places = present.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int64)
            found = _relabelled(places.to_numpy(), np.array(distinct, dtype=object))
        elif series.dtype in _WIDE_INTEGERS:
            found = to_labels(np.array(present.to_list(), dtype=object))
        else:
            found = to_labels(present.to_numpy())
        codes[~series.is_null().to_numpy()] = found[0]
        return codes, found[1]

    def declared(self, position: int) -> Values | None:
        series = self.frame.get_column(self._names[position])
        if not nw.is_ordered_categorical(series):
            return None
        return np.array(series.cat.get_categories().to_list(), dtype=object)

    def _describe(self, dtype: Any) -> tuple[Kind | None, bool]:
        if dtype.is_float() or dtype.is_integer():
            return Kind.NUMBER, dtype not in _WIDE_INTEGERS
        if dtype.is_decimal() or dtype == nw.Boolean:
            return Kind.NUMBER, False
        if dtype in (nw.Categorical, nw.Enum):
            return Kind.CATEGORY, False
        if dtype.is_temporal() or dtype.is_nested():
            return Kind.TIME if dtype.is_temporal() else Kind.OTHER, False
        return Kind.TEXT if dtype == nw.String else None, False

    def _matrix(self, positions: Ints) -> Values:
        whole = len(positions) == self.shape[1]
        return (self.frame if whole else self.frame[:, positions.tolist()]).to_numpy()


def _from_pandas(values: Any) -> Values:
    """A series or an index as an array, of objects if NumPy has no type for it."""
    is_plain = values.dtype.kind in "biuf" and not values.hasnans
    if is_plain or isinstance(values.dtype, np.dtype):
        return np.asarray(values.to_numpy())
    return np.asarray(values.astype(object).to_numpy())


def _relabelled(codes: Ints, distinct: Values) -> tuple[Ints, Values]:
    """`to_labels`, given each row's place (or -1) among distinct values in any order."""
    places, levels = to_labels(distinct)
    return np.append(places, -1)[codes], levels


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"Column names must be unique, but these are duplicated: {repeated}")
    return names


def open_frame(data: object) -> Source | None:
    """The source for `data` if it is a data frame."""
    if is_pandas_dataframe(data):
        return PandasSource(data)
    if (pyarrow := get_pyarrow()) is not None and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    frame: object = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"A lazy {type(data).__name__} cannot be read here: collect it first")
    return NarwhalsSource(frame) if isinstance(frame, nw.DataFrame) else None


def open_record(data: Any) -> Source | None:
    """The source for a dict, or for a series that is indexed by names: one row, as a rule."""
    is_series = is_pandas_series(data) and all(isinstance(key, str) for key in data.index)
    if not (is_series or isinstance(data, Mapping)):
        return None
    columns = [np.atleast_1d(np.array(value, dtype=object)) for _, value in data.items()]
    if len({column.shape for column in columns}) != 1 or columns[0].ndim > 1:
        raise ValueError("A dict as X must have one value, or as many values, for each column")
    source = ArraySource(np.column_stack(columns))
    source.names = _distinct(tuple(str(name) for name, _ in data.items()))
    return source


def to_array(data: Any) -> Values:
    """`data` as an array, with masked entries missing and numbers beside text left as numbers."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    array = np.asarray(data)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)
    return array
