"""The arguments that go with X row by row: y, weights, clusters, treatments and the like."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from sklearn.exceptions import DataConversionWarning

from riata.inputs.chunks import refuse_streamed
from riata.inputs.schema import Schema
from riata.inputs.sources import (
    ArraySource,
    ColumnsSource,
    Source,
    SparseSource,
    open_frame,
    to_array,
)
from riata.inputs.table import Table, read_table
from riata.inputs.values import Values
from riata.support.types import Floats, Ints
from riata.support.warn import warn

GROUPINGS = "absorb", "clusters", "strata"
NO_WEIGHT = "No row is left: sample_weight is zero in every row that has not been dropped"


@dataclass(frozen=True)
class Vector:
    """One argument with a value, or several, for each row."""

    table: Table
    is_from_x: bool = False
    given_as_matrix: bool = False

    @property
    def names(self) -> list[str]:
        """Its columns' own names, or else the argument's name, numbered if there are several."""
        role, count = self.table.role, self.table.n_columns
        if (names := self.table.schema.feature_names) is not None:
            return list(names)
        if role == "instruments":
            return [f"z{position}" for position in range(count)]
        return [role] if count == 1 else [f"{role}{position}" for position in range(count)]

    def numbers(self) -> Floats:
        """Its one column, as finite floats."""
        self._require_one_column()
        return self.matrix()[:, 0]

    def matrix(self) -> Floats:
        """All its columns, as finite floats."""
        return self.table.numbers(np.arange(self.table.n_columns))

    def labels(self) -> tuple[Ints, Values]:
        """Each row's place among the sorted levels of its one column, and those levels."""
        self._require_one_column()
        return self.table.labels(0)

    def _require_one_column(self) -> None:
        role, count = self.table.role, self.table.n_columns
        if count != 1:
            raise ValueError(f"{role} should be a 1d array or one column, but has {count} columns")
        if role == "y" and self.given_as_matrix:
            warn(
                "A column-vector y was passed when a 1d array was expected. "
                "Please change the shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
            )


@dataclass(frozen=True)
class Constant:
    """An argument that is one number in each of its columns, however many rows X has."""

    value: float
    n_columns: int


def read_data(
    X: Any, names: Any = None, /, **vectors: Any
) -> tuple[Table, dict[str, Vector | None]]:
    """X and the arguments that go with it; those that name columns of X take them out of it."""
    table = read_table(X)
    if names is not None and table.schema.feature_names is None:
        table = table.rearranged(table.schema.named(names))
    if "y" in vectors and vectors["y"] is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    read: dict[str, Vector | None] = dict.fromkeys(vectors)
    named: dict[str, list[int]] = {"X": list(table.schema.reserved)}
    for role, given in vectors.items():
        if _names_columns(given, table):
            try:
                positions = table.schema.positions(given)
            except ValueError as error:
                raise ValueError(f"{role} names a column, but {error}") from None
            own = tuple(map(table.schema.name, positions.tolist()))
            columns = table.rearranged(Schema(len(own), own), positions, role)
            read[role] = Vector(columns, is_from_x=True)
            named[role] = positions.tolist()
        elif given is not None:
            read[role] = _read_vector(given, role, table.n_rows)
    listed = {
        f"{role}[{k}]": own
        for role in vectors
        if _are_columns(vectors[role], role, table.n_rows)
        for k, own in enumerate(vectors[role])
    }
    _check_indexes({"X": X, **vectors, **listed})
    groupings = {position for role in GROUPINGS for position in named.pop(role, ())}
    others = {position for positions in named.values() for position in positions}
    reserved, groupings = sorted(groupings | others), groupings - others
    schema = replace(table.schema, reserved=tuple(reserved), groupings=tuple(sorted(groupings)))
    return table.rearranged(schema), read


def read_weights(vector: Vector | None, n_rows: int, *, allow_zero: bool = False) -> Floats:
    """Validated weights, or ones. Only a part of the rows may have none at all."""
    if vector is None:
        return np.ones(n_rows)
    weights = vector.numbers()
    if (weights < 0).any():
        fault = vector.table.describe_rows(weights < 0, "a negative value")
        raise ValueError(f"sample_weight has {fault}")
    if not (allow_zero or weights.any()):
        raise ValueError(NO_WEIGHT)
    return weights


def _names_columns(given: object, table: Table) -> bool:
    """Whether `given` is column names rather than values, such as a text label for each row."""
    if isinstance(given, str):
        return True
    if not isinstance(given, list | tuple) or not given:
        return False
    if not all(isinstance(entry, str) for entry in given):
        return False
    if len(given) == table.n_rows:
        return len(set(given).intersection(table.names or ())) == len(given)
    return len(given) <= table.n_columns


def _read_vector(given: Any, role: str, n_rows: int) -> Vector:
    refuse_streamed(given, role)
    if isinstance(given, Constant):
        given = np.full((n_rows, given.n_columns), given.value)
    if names := getattr(getattr(given, "dtype", None), "names", None):
        # scikit-survival puts the event, which is boolean, before the time.
        given = [given[name] for name in sorted(names, key=lambda own: given[own].dtype == bool)]
    if names or _are_columns(given, role, n_rows):
        source: Source = ColumnsSource([_open(own, role)[0] for own in given], role)
        is_matrix = True
    else:
        source, is_matrix = _open(given, role)
    if source.shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {role} has {source.shape[0]}"
        )
    if source.shape[1] == 0:
        raise ValueError(f"{role} has no columns")
    return Vector(Table(source, role), given_as_matrix=is_matrix)


def _are_columns(given: Any, role: str, n_rows: int) -> bool:
    """Whether an argument is a list of arrays or series, which are not its rows."""
    is_listed = isinstance(given, list | tuple) and len(given) > 0
    is_listed = is_listed and (role in GROUPINGS or len(given) != n_rows)
    return is_listed and all(len(getattr(own, "shape", ())) == 1 for own in given)


def _open(given: Any, role: str) -> tuple[Source, bool]:
    """The source of a vector's values, and whether they came in two dimensions."""
    if getattr(given, "ndim", None) == 2 and sp.issparse(given):
        return SparseSource(given), True
    if not isinstance(given, np.ndarray):
        series: object = nw.from_native(given, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series):
            name = role if series.name in (None, "") else str(series.name)
            source = open_frame(series.alias(name).to_frame().to_native())
        else:
            source = open_frame(given)
        if source is not None:
            return source, not isinstance(series, nw.Series)
    array = to_array(given)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{role} must be a column name or have a value for each row, "
            f"but is a {array.ndim}D {type(given).__name__}"
        )
    return ArraySource(array if array.ndim == 2 else array[:, None]), array.ndim == 2


def are_equal(index: Any, other: Any) -> bool:
    """Whether two pandas indexes have the same values, in whatever types."""
    if index.equals(other):
        return True
    return bool(index.to_flat_index().astype(object).equals(other.to_flat_index().astype(object)))


def _check_indexes(arguments: dict[str, Any]) -> None:
    """Refuse pandas objects that hold the same rows in different orders."""
    indexes = [
        (role, given.index)
        for role, given in arguments.items()
        if hasattr(given, "index") and (is_pandas_dataframe(given) or is_pandas_series(given))
    ]
    for role, index in indexes[1:]:
        first, reference = indexes[0]
        if not are_equal(index, reference) and index.isin(reference).all():
            raise ValueError(
                f"{role} is not aligned with {first}: it has the same index in another order. "
                f"Pass {role}.loc[{first}.index] to match rows by label, or {role}.to_numpy() "
                "to match them by position"
            )
