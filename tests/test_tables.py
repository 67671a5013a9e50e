"""Reading users' tables: the same numbers from every container, and clear errors for the rest."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from riata.inputs import Schema, read_data, read_table, read_weights
from riata.support.limits import require_memory
from sklearn.exceptions import DataConversionWarning

X = np.array([[1.0, 0, 3], [0, 5, 6], [7, 0, 0], [2, 4, 0], [0, 0, 9]])
ALL = np.arange(3)
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


def named(values):
    return dict(zip("abc", values.T, strict=True))


def misaligned(values):
    moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(np.float64).reshape(values.shape)
    moved[:] = values
    return moved


def untidy(values):
    """CSC with every entry split in two, rows in reverse, stored zeros and 64-bit indices."""
    n, k = values.shape
    data = np.repeat(values[::-1].T.ravel() / 2, 2)
    matrix = sp.csc_matrix(
        (data, np.tile(np.repeat(np.arange(n)[::-1], 2), k), np.arange(k + 1) * 2 * n)
    )
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


CONTAINERS = {
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "big-endian": lambda x: x.astype(">f8"),
    "misaligned": misaligned,
    "masked": np.ma.masked_invalid,
    **{dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in ("f2", "f4", "i1", "u8", "O")},
    **{form: lambda x, form=form: sp.coo_array(x).asformat(form) for form in ("coo", "csr", "lil")},
    "untidy": untidy,
    "pandas": lambda x: pd.DataFrame(named(x)),
    "pandas mixed": lambda x: pd.DataFrame(named(x)).astype({"a": "i1", "b": "Int64", "c": "O"}),
    "pandas arrow": lambda x: pd.DataFrame(named(x)).convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": lambda x: pd.DataFrame(named(x)).astype(pd.SparseDtype(float, 0.0)),
    "pandas decimal": lambda x: pd.DataFrame(named(x)).map(Decimal),
    "polars": lambda x: pl.DataFrame(named(x)),
    "polars mixed": lambda x: pl.DataFrame(named(x)).cast({"a": pl.Int8, "b": pl.Decimal(5, 2)}),
    "arrow": lambda x: pa.concat_tables([pa.table(named(x[:2])), pa.table(named(x[2:]))]),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_numbers(container):
    table = read_table(CONTAINERS[container](X))
    assert (table.n_rows, table.n_columns) == X.shape
    assert_array_equal(table.numbers([2]), X[:, [2]])
    assert_array_equal(table.numbers([2, 0, 1]), X[:, [2, 0, 1]])
    assert_array_equal(table.nonzeros(ALL).toarray(), X)
    codes, levels = table.labels(1)
    assert_array_equal(levels[codes], X[:, 1])


def test_the_callers_objects_are_untouched():
    matrix = untidy(X)
    before = [part.copy() for part in (matrix.data, matrix.indices, matrix.indptr)]
    read_table(matrix).numbers(ALL)
    for old, new in zip(before, (matrix.data, matrix.indices, matrix.indptr), strict=True):
        assert_array_equal(old, new)
    array = np.asfortranarray(X)
    assert not np.shares_memory(read_table(array).numbers(ALL), array)


def test_duplicate_integer_entries_do_not_wrap():
    matrix = sp.coo_array((np.array([100, 100], np.int8), ([0, 0], [0, 0])), shape=(2, 1))
    assert read_table(matrix).numbers([0])[0, 0] == 200


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_arrays_and_memory_maps_are_borrowed(dtype, order, tmp_path):
    array = np.array(X, dtype, order=order)
    np.save(tmp_path / "x.npy", array)
    for given in (array, np.load(tmp_path / "x.npy", mmap_mode="r")):
        (block,), numbers = read_table(given).borrow(np.array([2, 0]))
        assert np.shares_memory(block, given)
        assert numbers.tolist() == [2, 0]


@pytest.mark.parametrize("make", FRAMES)
def test_the_float_columns_of_a_tall_frame_are_borrowed(make):
    frame = make({"text": ["u"] * 5000} | named(np.tile(X, (1000, 1))))
    blocks, _ = read_table(frame).borrow(ALL + 1)
    for name in "abc":
        assert any(np.shares_memory(block, frame[name].to_numpy()) for block in blocks)


@pytest.mark.parametrize("make", [*FRAMES, "array", "sparse"])
def test_each_bad_column_is_named_with_its_count_and_first_row(make):
    bad = X.copy()
    bad[[1, 3], 0], bad[4, 2] = np.nan, -np.inf
    given = make(named(bad)) if callable(make) else bad if make == "array" else sp.csr_array(bad)
    table = read_table(given)
    assert_array_equal(table.numbers([1]), X[:, [1]])
    first, last = (table.schema.name(position) for position in (0, 2))
    message = rf"(?s)'{first}'.*NaN.* 2 rows, first at row 1.*'{last}'.*infinity in 1 row, .* row 4"
    with pytest.raises(ValueError, match=message):
        table.numbers(ALL)


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame({"a": pd.array([1, pd.NA, 2], "Int64")}),
        pd.DataFrame({"a": pd.array([True, pd.NA, False], "boolean")}),
        pd.DataFrame({"a": [1, None, 2]}, dtype=object),
        pd.DataFrame({"a": ["u", None, "v"]}),
        pd.DataFrame({"a": ["u", " ", "v"]}),
        pd.DataFrame({"a": pd.Categorical([1, None, 2])}),
        pl.DataFrame({"a": [1, None, 2]}),
        pl.DataFrame({"a": [True, None, False]}),
        pl.DataFrame({"a": ["u", None, "v"]}, schema={"a": pl.Categorical}),
        pa.table({"a": [1, None, 2]}),
        pa.table({"a": pa.array(["u", None, "v"]).dictionary_encode()}),
        pa.table({"a": pa.array([1, None, 2]).dictionary_encode()}),
        np.ma.masked_equal([[1], [9], [2]], 9),
    ],
)
def test_every_spelling_of_missing_is_refused(given):
    with pytest.raises(ValueError, match=r"missing value .* in 1 row, first at row 1"):
        read_table(given).labels(0)
    with pytest.raises(ValueError, match=r"missing value .* row 1|where numbers are needed"):
        read_table(given).numbers([0])


def test_huge_finite_values_are_not_taken_for_infinity():
    assert read_table(np.full((4, 1), 3e38, np.float32)).numbers([0]).min() > 2e38


@pytest.mark.parametrize("make", FRAMES)
def test_dates_are_days(make):
    table = read_table(make({"when": [datetime.datetime(2020, 1, 1)] * 2, "x": [1.0, 2.0]}))
    assert table.numbers([1]).sum() == 3
    assert (table.numbers([0]) == 18262).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (X[0], "Reshape your data"),
        (X[None], "Expected a 2D array"),
        (X[:0], r"0 sample\(s\)"),
        (X[:, :0], r"0 feature\(s\)"),
        (X + 1j, "Complex data not supported"),
        (pd.DataFrame(X, columns=["a", "b", "a"]), r"duplicated: \['a'\]"),
    ],
)
def test_malformed_tables(given, message):
    with pytest.raises(ValueError, match=message):
        read_table(given).numbers([0])


def test_integer_column_names_are_never_mistaken_for_positions():
    schema = read_table(pd.DataFrame(X, columns=[1, 2, 3])).schema
    assert schema.positions(["1", "3"]).tolist() == [0, 2]
    with pytest.raises(ValueError, match="ambiguous"):
        schema.positions([1])


@pytest.mark.parametrize("make", FRAMES)
def test_frames_are_matched_by_name(make):
    schema = read_table(pd.DataFrame(named(X))).schema
    table = read_table(make({"c": X[:, 2], "new": X[:, 1], "a": X[:, 0]})).aligned(schema, "Lasso")
    assert_array_equal(table.numbers([0, 2]), X[:, [0, 2]])
    with pytest.raises(ValueError, match=r"missing 1 column.*'b'"):
        table.numbers(ALL)


def test_arrays_are_matched_by_position():
    table, _ = read_data(pd.DataFrame(named(X)), y="b")
    schema = Schema.from_state(table.schema.to_state())
    for given in (X, X[:, [0, 2]]):
        assert_array_equal(read_table(given).aligned(schema, "Lasso").numbers([0, 2]), X[:, [0, 2]])
    with pytest.raises(ValueError, match="X has 1 features, but Lasso is expecting 2 features"):
        read_table(X[:, :1]).aligned(schema, "Lasso")


@pytest.mark.parametrize("make", FRAMES)
def test_named_columns_stop_being_inputs(make):
    frame = make(named(X) | {"firm": list("vuvwu"), "z": X[:, 0]})
    table, vectors = read_data(frame, y="b", clusters="firm", instruments=["c", "a"], offset=None)
    assert table.schema.inputs.tolist() == [4]
    assert vectors["offset"] is None
    assert_array_equal(vectors["y"].numbers(), X[:, 1])
    assert_array_equal(vectors["instruments"].matrix(), X[:, [2, 0]])
    assert (*vectors["clusters"].names, vectors["instruments"].names) == ("firm", ["c", "a"])
    assert [part.tolist() for part in vectors["clusters"].labels()] == [[1, 0, 1, 2, 0], [*"uvw"]]


@pytest.mark.parametrize(
    "make",
    [list, np.array, pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array],
)
@pytest.mark.parametrize(
    "labels", [[*"babab"], [2**60 + 1, 2**60] * 2 + [2**60 + 1], [True, False] * 2 + [True]]
)
def test_labels_come_from_any_container(make, labels):
    codes, levels = read_data(X, clusters=make(labels))[1]["clusters"].labels()
    assert (codes.tolist(), levels.tolist()) == ([1, 0, 1, 0, 1], sorted(set(labels)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1, 2], "X has 5 rows, but y has 2"),
        ([1, 2, np.nan, 4, 5], "y has a missing value .* row 2"),
        (["1,5"] * 5, r"y has text .*'1,5'"),
        (X, "y should be a 1d array"),
        (3.0, "a value for each row"),
        ("cc", "no column 'cc'. Did you mean 'c'"),
    ],
)
def test_bad_targets(y, message):
    with pytest.raises(ValueError, match=message):
        read_data(pd.DataFrame(named(X)), y=y)[1]["y"].numbers()


@pytest.mark.parametrize("pair", [[(1, "a"), (2, "a")], pd.period_range("2020", periods=2)])
def test_clusters_may_be_labelled_by_any_objects(pair):
    clusters = pd.Series(pair).iloc[[0, 1, 1, 0, 1]]
    assert read_data(X, clusters=clusters)[1]["clusters"].labels()[0].tolist() == [0, 1, 1, 0, 1]


def test_a_column_vector_target_warns():
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        assert read_data(X, y=X[:, :1])[1]["y"].numbers().shape == (5,)


def test_an_index_in_another_order_is_refused():
    frame = pd.DataFrame(named(X))
    with pytest.raises(ValueError, match="y is not aligned with X"):
        read_data(frame, y=frame["a"][::-1])
    with pytest.raises(ValueError, match="sample_weight is not aligned with y"):
        read_data(X, y=frame["a"], sample_weight=frame["b"][::-1])
    unrelated = pd.Series(X[:, 0], index=[*"vwxyz"])
    assert_array_equal(read_data(frame, y=unrelated)[1]["y"].numbers(), X[:, 0])


def test_weights():
    def read(weights):
        return read_weights(read_data(X, sample_weight=weights)[1]["sample_weight"], 5).tolist()

    assert read(None) == [1] * 5
    assert read([3, 1, 0, 2, 1]) == [3, 1, 0, 2, 1]
    with pytest.raises(ValueError, match="negative value in 1 row, first at row 2"):
        read([1, 1, -1, 1, 1])
    with pytest.raises(ValueError, match="zero in every row"):
        read([0] * 5)


def test_impossible_amounts_of_memory_are_refused():
    require_memory(10**6, "A little")
    with pytest.raises(MemoryError, match=r"A lot would need about [\d,]+ GB") as caught:
        require_memory(10**30, "A lot")
    assert isinstance(caught.value, ValueError)
