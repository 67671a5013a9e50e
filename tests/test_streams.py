"""Fits on chunks and on Dask collections equal the fit in memory, and cost what they should."""

import sqlite3
import tracemalloc
from contextlib import closing
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import kkt_violation, simulate
from riata import (
    CV,
    MCP,
    SCAD,
    SIS,
    Bridge,
    Chunks,
    DoubleLasso,
    ElasticNet,
    Lasso,
    PlugIn,
    SqrtLasso,
    basis,
)
from sklearn.base import clone
from sklearn.model_selection import KFold

TOL = 1e-9
# Empty and one-row partitions, at either end too.
EDGES = [0, 0, 1, 38, 38, 39, 170, 299, 300, 300]


def frame(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X, y = simulate(n, 5, seed)
    data = pd.DataFrame(X, columns=list("abcde"))
    data["far"] = 1e8 + rng.standard_normal(n)
    data["flag"] = (rng.random(n) < 0.3).astype(int)
    data["state"] = rng.choice(["CA", "NY", "TX"], n)
    data.loc[40:60, "state"] = "WY"
    data["y"] = y + (data.far - 1e8) + data.a * data.b + (data.state == "WY")
    data["w"] = rng.integers(0, 4, n) * 0.7
    data.loc[0, "w"] = 0
    data["firm"] = np.where(np.arange(n) < n // 2, np.arange(n) // 7, rng.integers(30, 50, n))
    return data


DATA = frame()
PLAIN = DATA.drop(columns=["w", "firm"])


def pieces(data, edges=EDGES):
    return [getattr(data, "iloc", data)[start:end] for start, end in pairwise(edges)]


def chunked(data, edges=EDGES):
    return Chunks(lambda: pieces(data, edges))


class Counted:
    """A stream that counts the passes over it."""

    def __init__(self, tables):
        self.tables, self.passes = tables, 0

    def __call__(self):
        self.passes += 1
        return iter(self.tables)


def assert_same(streamed, stored, data, atol=1e-5):
    assert list(streamed.get_feature_names_out()) == list(stored.get_feature_names_out())
    assert_allclose(streamed.path_.alphas, stored.path_.alphas, rtol=1e-6)
    assert streamed.path_.chosen == stored.path_.chosen
    assert_allclose(streamed.predict(data), stored.predict(data), atol=atol)
    assert_allclose(streamed.path_.losses, stored.path_.losses, rtol=atol)
    if hasattr(stored, "cv_"):
        assert_allclose(streamed.cv_.mean, stored.cv_.mean, rtol=atol)
        assert_allclose(streamed.cv_.se, stored.cv_.se, rtol=100 * atol)
    if hasattr(stored, "loadings_"):
        assert_allclose(streamed.loadings_, stored.loadings_, rtol=atol)


def compare(model, data, stream=None, atol=1e-5, **given):
    streamed = clone(model).fit(stream or chunked(data), "y", **given)
    stored = clone(model).fit(data, "y", **given)
    assert_same(streamed, stored, data, atol)
    return streamed, stored


@pytest.fixture
def wide(monkeypatch):
    """Makes a few dozen terms count as too many for one Gram matrix."""
    monkeypatch.setattr("riata.data.problem.MOST_STREAMED_TERMS", 0)


NUMBERS = ["a", "b", "c", "d", "e", "far"]
QUADRATIC = basis.polynomial(2, NUMBERS)
MODELS = [
    Lasso(),
    Lasso(0.05),
    Lasso(0),
    Lasso(CV(4, rule="1se", alphas=[0.5, 0.01, 0.1])),
    Lasso("bic", post=True),
    Lasso(CV(3), post=True, keep=["e"]),
    Lasso(CV(3), standardize=False, penalty_factor={"a": 3, "b": np.inf}),
    Lasso(CV(3), bounds={"a": (0, 0.2), "d": (0.1, None), "b": (0, None)}),
    Lasso(0.1, basis=basis.polynomial(2, list("abcde")), fit_intercept=False),
    Lasso(CV(3), screen=SIS(4, rounds=2)),
    ElasticNet(CV(3), l1_ratio=[0.3, 0.9]),
    ElasticNet("aic"),
    SqrtLasso(CV(3)),
    SCAD(0.05),
    MCP(CV(3)),
    Bridge(0.05),
    Lasso("plugin", post=True),
    Lasso("plugin", keep=["a", "state"]),
    SqrtLasso(screen=SIS(5)),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_setting_gives_the_fit_in_memory(model):
    model = clone(model).set_params(tol=TOL)
    compare(model, PLAIN)
    compare(model, DATA, sample_weight="w", clusters="firm")


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_working_set_gives_the_fit_in_memory(model, wide):
    model = clone(model).set_params(tol=TOL, basis=model.basis or QUADRATIC)
    data = DATA.drop(columns="firm")
    streamed, stored = compare(model, data, chunked(data, [0, 0, 1, 170, 300]), sample_weight="w")
    assert_allclose(streamed.coef_, stored.coef_, atol=1e-5)
    assert streamed.kkt_ <= TOL


@pytest.mark.parametrize(
    "terms",
    [
        basis.polynomial(2),
        basis.polynomial(3, ["a", "flag", "state"], min_count=12),
        basis.piecewise(4) + basis.categorical(),
        basis.spline(3) + basis.monotone(2, ["a"]),
        basis.bins(7, ["a", "far", "flag"]) * basis.categorical(["state"]),
    ],
    ids=repr,
)
def test_bases_are_learnt_across_partitions(terms):
    model = Lasso(CV(3, alphas=[0.3, 0.1, 0.05]), basis=terms, tol=TOL)
    streamed, stored = compare(model, DATA.drop(columns="firm"), sample_weight="w")
    for ours, theirs in zip(streamed.terms_, stored.terms_, strict=True):
        assert ours["limits"] == pytest.approx(theirs["limits"], abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        riata.Ridge(CV(3)),
        riata.Ridge("bic", keep=["a"]),
        riata.Lava(CV(3), ridge=[0.1, 1], tol=TOL),
        riata.AdaptiveLasso(CV(3), tol=TOL),
        riata.AdaptiveLasso(CV(3), initial=Lasso("plugin", tol=TOL), tol=TOL),
        riata.Stepwise(CV(3), direction="both"),
        riata.BestSubset("bic"),
        riata.GroupLasso(CV(3), groups=np.arange(10) // 3, tol=TOL),
        riata.FusedLasso(CV(3), l1_ratio=0.5, tol=TOL),
    ],
    ids=repr,
)
def test_the_other_least_squares_estimators(model):
    data = DATA.assign(a=DATA.a.where(DATA.index != 101, 40))
    model = clone(model).set_params(basis=basis.polynomial(2, list("abc")) + basis.linear(["far"]))
    streamed = compare(model, data, sample_weight="w", clusters="firm")[0]
    assert_allclose(streamed.predict(chunked(data)), streamed.predict(data))


def test_a_working_set_with_nothing_to_select(wide):
    for model, data in [
        (Lasso(CV(3), basis=QUADRATIC), PLAIN.assign(y=3.3)),
        (Lasso(CV(3), basis=QUADRATIC, penalty_factor=[np.inf] * 27), PLAIN),
    ]:
        assert not compare(model, data)[0].selected_


def test_iid_loadings_allow_for_weights():
    model = Lasso(PlugIn("iid"), keep=["a"], tol=TOL)
    compare(model, PLAIN)
    compare(model, DATA.drop(columns="firm"), sample_weight="w")
    with pytest.raises(ValueError, match="contradicts clusters"):
        model.fit(chunked(DATA), "y", clusters="firm")


def test_clusters_that_span_partitions_are_gathered_a_few_terms_at_a_time(wide, monkeypatch):
    monkeypatch.setattr("riata.data.scores._MOST_TOTALS", 200)
    data = DATA.assign(firm=DATA.firm.map("firm {}".format))
    model = Lasso("plugin", basis=QUADRATIC, keep=["flag"], tol=TOL)
    compare(model, data, sample_weight="w", clusters="firm")


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    ("model", "given"),
    [
        (DoubleLasso(), {"treatment": "a"}),
        (DoubleLasso("partialling", keep=["state"]), {"treatment": "far", "clusters": "firm"}),
        (DoubleLasso(alpha=CV(3, "1se")), {"treatment": ["a", "flag"], "sample_weight": "w"}),
        (
            DoubleLasso(effect_basis=basis.linear(["b", "state"])),
            {"treatment": "a", "sample_weight": "w", "clusters": "firm"},
        ),
    ],
)
def test_double_lasso_gives_the_effects_in_memory(model, given, is_wide, request):
    if is_wide:
        request.getfixturevalue("wide")
    model = clone(model).set_params(basis=basis.polynomial(2, list("bcde")))
    streamed, stored = (clone(model).fit(data, "y", **given) for data in (chunked(DATA), DATA))
    assert streamed.selected_ == stored.selected_
    assert streamed.effect_names_ == stored.effect_names_
    assert (streamed.n_rows_, streamed.n_clusters_) == (stored.n_rows_, stored.n_clusters_)
    assert_allclose(streamed.effect_, stored.effect_, rtol=1e-6)
    assert_allclose(streamed.cov_, stored.cov_, rtol=1e-6)


def test_an_effect_that_is_not_identified():
    for treatment, message in [(0.1, "is constant"), (DATA.a - 2 * DATA.b, "is spanned")]:
        with pytest.raises(ValueError, match=message):
            DoubleLasso().fit(chunked(PLAIN.assign(t=treatment)), "y", treatment="t")


def test_held_out_rows_are_held_as_in_memory():
    data = PLAIN.copy()
    data.loc[100, "a"] = 40
    held = compare(Lasso(CV(5), basis=QUADRATIC, tol=TOL), data)[0]
    free = compare(Lasso(CV(5), basis=QUADRATIC, tol=TOL, extrapolate=None), data)[0]
    assert held.cv_.mean[-1] < free.cv_.mean[-1] / 2


@pytest.mark.parametrize("seed", range(4))
def test_quantiles_are_exact(seed):
    rng, n = np.random.default_rng(seed), 30_000
    columns = [
        rng.standard_normal(n),
        1e8 + rng.standard_normal(n),
        rng.integers(-1, 3, n) * np.where(rng.random(n) < 0.5, -1.0, 1.0),
        np.exp(20 * rng.standard_normal(n)) * (rng.random(n) < 0.4),
        rng.standard_normal(n),
    ]
    X, weights = np.column_stack(columns), rng.integers(0, 3, n) if seed else None
    model = Lasso(0.1, basis=basis.bins(5 + seed))
    stream = chunked(X, [0, *np.sort(rng.integers(n, size=5)), n])
    fits = [clone(model).fit(data, "x4", sample_weight=weights) for data in (stream, X)]
    cuts = [[e.cuts.tolist() for e in fit.path_.dictionary.atoms.encodings] for fit in fits]
    assert cuts[0] == cuts[1]


def test_any_container_and_any_partitioning():
    numeric = PLAIN.drop(columns="state")
    model, y = Lasso(CV(4), tol=TOL), numeric["y"]
    stored = clone(model).fit(numeric, "y")
    X = numeric.drop(columns="y")
    for stream, response in [
        (chunked(numeric, range(301)), "y"),
        (chunked(numeric, [0, 300]), "y"),
        (chunked(pl.from_pandas(numeric)), "y"),
        (chunked(pa.Table.from_pandas(numeric)), "y"),
        (Chunks(lambda: [numeric[:100], numeric[100:].iloc[:, ::-1].astype(float)]), "y"),
        (chunked(numeric.to_numpy()), "x7"),
        (chunked(X), y),
        (chunked(sp.csr_array(X.to_numpy())), y.tolist()),
    ]:
        fit = clone(model).fit(stream, response)
        assert_allclose(fit.coef_, stored.coef_, atol=1e-6)
        assert_allclose(fit.cv_.mean, stored.cv_.mean, rtol=1e-6)
    assert_allclose(stored.predict(chunked(X), "1se"), stored.predict(X, "1se"))
    compare(Lasso(CV(np.arange(300) // 75), tol=TOL), PLAIN)
    compare(model, PLAIN, clusters=[f"firm {row % 40}" for row in range(300)])


def test_files_and_databases(tmp_path):
    data, model = PLAIN.assign(note=None), Lasso(CV(3), tol=TOL)
    data.loc[200:, "note"] = "late"
    model.set_params(basis=basis.linear() + basis.categorical(missing="level"))
    data.to_csv(tmp_path / "data.csv", index=False)
    compare(model, data, Chunks(lambda: pd.read_csv(tmp_path / "data.csv", chunksize=70)))
    data.to_parquet(tmp_path / "data.parquet", row_group_size=70)
    with pq.ParquetFile(tmp_path / "data.parquet") as file:
        compare(model, data, Chunks(lambda: file.iter_batches(70)))
    with closing(sqlite3.connect(":memory:")) as database:
        data.to_sql("data", database, index=False)
        query = "select * from data"
        compare(model, data, Chunks(lambda: pd.read_sql(query, database, chunksize=70)))


def test_a_memory_map_is_not_copied(tmp_path):
    X, y = simulate(20_000, 100)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    fit = Lasso().fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8
    assert_allclose(fit.coef_, Lasso().fit(X, y).coef_)


@pytest.mark.parametrize(
    "model",
    [Lasso(), Lasso("bic"), Lasso(post=True, screen=SIS(4)), ElasticNet(l1_ratio=[0.5, 1])],
    ids=repr,
)
def test_a_numeric_table_is_read_once(model):
    stream = Counted(pieces(DATA.drop(columns=["state", "firm"])))
    model.fit(Chunks(stream), "y", sample_weight="w")
    assert stream.passes == 1


def test_thousands_of_terms_take_dozens_of_passes():
    X = np.random.default_rng(0).standard_normal((400, 61))
    X[:, -1] += 2 * X[:, 0] + X[:, 1] * X[:, 2] - X[:, 3] ** 2
    stream, model = Counted(pieces(X, [0, 150, 400])), Lasso(CV(5), basis=basis.polynomial(2))
    streamed, stored = clone(model).fit(Chunks(stream), "x60"), model.fit(X, "x60")
    assert len(streamed.coef_) == 1890
    assert stream.passes < 48
    assert_same(streamed, stored, X, atol=2e-3)
    assert kkt_violation(streamed, basis.polynomial(2).fit_transform(X[:, :-1]), X[:, -1]) <= 1e-4


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-1],
        lambda data: data[::-1],
        lambda data: data.assign(c=-data.c),
        lambda data: data.assign(c=data.c.where(data.index != 77, 0.5)),
        lambda data: data.assign(state=np.roll(data.state, 1)),
        lambda data: data[:0],
    ],
)
def test_a_stream_that_changes_is_an_error(change):
    versions = iter([PLAIN, change(PLAIN)])
    with pytest.raises(ValueError, match="changed between passes"):
        Lasso().fit(Chunks(lambda: pieces(next(versions))), "y")


def test_a_refilled_buffer_is_an_error():
    X, buffer = simulate(300, 4)[0], np.zeros((100, 4))

    def refill():
        for piece in np.split(X, 3):
            buffer[:] = piece
            yield buffer

    with pytest.raises(ValueError, match="overwritten"):
        Lasso().fit(Chunks(refill), "x3")


def test_a_refilled_sparse_buffer_is_copied():
    X, buffer = simulate(3000, 4)[0], sp.csc_array(np.ones((100, 4)))

    def refill():
        for piece in np.split(X, 30):
            buffer.data[:] = piece.ravel(order="F")
            yield buffer

    expected = Lasso(0.01).fit(X, "x3").coef_
    np.testing.assert_allclose(Lasso(0.01).fit(Chunks(refill), "x3").coef_, expected, atol=1e-9)


def spoilt(column, value):
    """The data with one bad value at row 200, which changes the dtype of that chunk alone."""
    tables = pieces(DATA)
    tables[6] = tables[6].astype({column: object} if isinstance(value, str) else {})
    tables[6].loc[200, "w"] = 1
    tables[6].loc[200, column] = value
    return Chunks(lambda: tables)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (spoilt("c", np.nan), "'c' has a missing value .* first at row 200"),
        (spoilt("y", np.inf), "'y' has infinity .* first at row 200"),
        (spoilt("state", None), "'state' has a missing value .* first at row 200"),
        (spoilt("y", 1e200), "y must lie between"),
        (spoilt("w", -1), "negative value .* first at row 200"),
        (spoilt("c", "n/a"), "row 170 has values of kind text in column 'c'"),
        (spoilt("firm", "acme"), "'firm' holds text in some chunks"),
        (chunked(DATA.assign(w=0)), "zero in every row"),
        (chunked(DATA.assign(id=DATA.index.map("u{}".format))), "unique text in 300 rows"),
        (chunked(DATA.assign(c=DATA.c.map(str))), "numbers held as text in 300 rows"),
        (chunked(DATA.assign(firm=DATA.flag)), "more folds .* 2 cluster"),
        (Chunks(lambda: [DATA, DATA.drop(columns="c")]), r"row 300 has other columns.*\['c'\]"),
        (Chunks(lambda: [DATA[:0]]), "0 sample"),
    ],
)
def test_bad_data_is_named_by_its_row_in_the_whole_stream(stream, message):
    with pytest.raises(ValueError, match=message):
        Lasso(missing="error").fit(stream, "y", sample_weight="w", clusters="firm")


def test_arguments_that_do_not_match_the_stream():
    X = chunked(PLAIN.drop(columns="y"))
    for n in (299, 301):
        with pytest.raises(ValueError, match="inconsistent numbers"):
            Lasso().fit(X, np.ones(n))
        with pytest.raises(ValueError, match="inconsistent numbers"):
            Lasso(CV(np.arange(n) % 3)).fit(X, "a")
    with pytest.raises(ValueError, match=r"more folds .* 5 sample"):
        Lasso().fit(chunked(PLAIN, [0, 2, 5]), "y")
    with pytest.raises(ValueError, match="not aligned"):
        Lasso().fit(X, PLAIN.y.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="requires y"):
        Lasso().fit(X, None)
    with pytest.raises(TypeError, match="starts the stream afresh"):
        Chunks(iter([PLAIN]))
    with pytest.raises(TypeError, match="not one table"):
        Lasso().fit(Chunks(lambda: PLAIN), "y")
    with pytest.raises(TypeError, match="not a tuple"):
        Lasso().fit(Chunks(lambda: [(PLAIN, PLAIN.y)]), "y")


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (basis.polynomial(2), {}),
        (Lasso(CV("loo")), {}),
        (Lasso(CV(KFold())), {}),
        (Lasso(PlugIn(quantile="simulated")), {}),
        (riata.SeriesRegression(), {}),
    ],
)
def test_what_cannot_stream_says_so_before_any_reading(model, given):
    read = []
    stream = Chunks(lambda: (read.append(1) or DATA for _ in range(5)))
    with pytest.raises((TypeError, ValueError), match="in memory"):
        model.fit(stream, "flag", **given)
    assert not read
