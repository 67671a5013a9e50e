"""Dask collections, on Dask's own threads and on a cluster of two processes."""

import os
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose
from oracles import simulate
from riata import CV, KNN, DoubleLasso, Lasso, basis
from sklearn.base import clone
from test_streams import DATA, EDGES, QUADRATIC, TOL, assert_same, pieces

X, y = simulate(300, 6)
SIZES = tuple(np.diff(EDGES).tolist())


def lazy(data):
    return dd.from_map(lambda piece: piece, pieces(data), meta=data[:0])


@pytest.mark.parametrize(
    "model",
    [Lasso(CV(3), basis=basis.piecewise(3) + basis.categorical()), Lasso("plugin", post=True)],
    ids=repr,
)
def test_a_frame_gives_the_fit_in_memory(model):
    model, given = clone(model).set_params(tol=TOL), {"sample_weight": "w", "clusters": "firm"}
    streamed, stored = (clone(model).fit(data, "y", **given) for data in (lazy(DATA), DATA))
    assert_same(streamed, stored, DATA)


def test_series_go_with_a_frame():
    frame, model = lazy(DATA), DoubleLasso(basis=basis.polynomial(2))
    streamed, stored = (
        clone(model).fit(d[list("bcde")], d.y, treatment=d.a, sample_weight=d.w, clusters=d.firm)
        for d in (frame, DATA)
    )
    assert_allclose(streamed.conf_int(), stored.conf_int())
    recut = Lasso().fit(frame[["a", "b"]], frame.y.repartition(npartitions=2))
    assert_allclose(recut.coef_, Lasso().fit(DATA[["a", "b"]], DATA.y).coef_)
    with pytest.raises(ValueError, match="not aligned"):
        Lasso().fit(frame[["a", "b"]], frame.y.sample(frac=1, random_state=0))


def test_an_array_in_any_blocks_gives_the_fit_in_memory():
    model, weights = Lasso(CV(4), tol=TOL), DATA.w.to_numpy()
    stored = clone(model).fit(X, y, sample_weight=weights)
    blocks = da.from_array(X, chunks=(SIZES, 4))
    assert_same(clone(model).fit(blocks, da.from_array(y, 77), sample_weight=weights), stored, X)
    # A filter leaves the sizes of the blocks unknown.
    rows = da.from_array(weights > 0, chunks=(SIZES,))
    given = [da.from_array(vector, (SIZES,))[rows] for vector in (y, weights)]
    assert_same(clone(model).fit(blocks[rows], given[0], sample_weight=given[1]), stored, X)
    with pytest.raises(ValueError, match="X has 300 rows, but y has 299"):
        model.fit(blocks, da.from_array(y[1:]))


def test_predict_stays_lazy():
    def forbid(*args, **kwargs):
        raise AssertionError("something was computed")

    on_array, on_frame = Lasso().fit(X, y), Lasso(basis=QUADRATIC).fit(DATA, "y")
    blocks, frame = da.from_array(X, chunks=(SIZES, 4)), lazy(DATA)
    with dask.config.set(scheduler=forbid):
        array, series = on_array.predict(blocks, "1se"), on_frame.predict(frame)
    assert array.chunks == (SIZES,)
    assert_allclose(array.compute(), on_array.predict(X, "1se"))
    assert_allclose(series.compute(), on_frame.predict(DATA))
    assert series.compute().index.equals(DATA.index)


def test_nothing_is_loaded_silently():
    with pytest.raises(TypeError, match="X is a Dask collection"):
        KNN().fit(da.from_array(X), y)
    with pytest.raises(TypeError, match="y is a Dask collection"):
        Lasso().fit(X, da.from_array(y))


def read_and_die_once(folder, number):
    """A partition. The worker that is the third to read number 6 is gone at once."""
    with open(folder / f"reads {number}", "a") as log:
        print(get_worker().address, file=log)
    if number == 6 and len((folder / "reads 6").read_text().split()) == 3:
        os._exit(1)
    return pieces(DATA)[number]


def test_a_worker_may_die_in_mid_fit(tmp_path):
    model = Lasso(CV(3), basis=QUADRATIC + basis.categorical(), tol=TOL)
    frame = dd.from_map(partial(read_and_die_once, tmp_path), range(len(SIZES)), meta=DATA[:0])
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    quiet["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.nthreads())
        streamed = clone(model).fit(frame, "y", sample_weight="w")
        readers = (tmp_path / "reads 6").read_text().split()
        assert len(workers) == 2
        assert readers[2] in workers - set(client.nthreads())
        with pytest.raises(ValueError, match="first at row 7"):
            Lasso().fit(da.from_array(np.where(np.arange(300)[:, None] == 7, np.inf, X), 5), y)
    assert_same(streamed, model.fit(DATA, "y", sample_weight="w"), DATA)


def test_columns_of_a_parquet_folder(tmp_path):
    """Dask fuses the files of a narrow projection, so X and y could be partitioned differently."""
    dd.from_pandas(DATA, 12).to_parquet(tmp_path)
    frame, model = dd.read_parquet(tmp_path), Lasso(CV(3), tol=TOL)
    streamed, stored = (
        clone(model).fit(data.drop(columns=["y", "w"]), data.y, sample_weight=data.w)
        for data in (frame, DATA)
    )
    assert_same(streamed, stored, DATA)
    assert_allclose(stored.predict(frame).compute(), stored.predict(DATA))
