"""Ordinary inputs on which a fit could be confidently wrong, with the right values."""

import datetime
import io
import json
import sys
import threading

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import H, h, respond, simulate
from riata import (
    MCP,
    AdaptiveLasso,
    Chunks,
    ElasticNet,
    FusedLasso,
    Lasso,
    LogisticLasso,
    PoissonLasso,
    Ridge,
    basis,
)
from riata.support.threads import blas_threads
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from threadpoolctl import threadpool_info, threadpool_limits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


# Predictions


@pytest.mark.parametrize(
    "terms", [basis.polynomial(2), basis.linear("t") * basis.categorical("g")], ids=repr
)
@pytest.mark.parametrize("kind", [Lasso, Ridge, riata.Stepwise])
def test_lines_within_groups_go_on_for_ever(rng, terms, kind):
    table = pd.DataFrame({"t": np.linspace(0, 10, 400), "g": rng.choice(["slow", "fast"], 400)})
    y = np.where(table.g == "slow", 1, 3) * table.t + 0.01 * rng.standard_normal(400)
    ahead = pd.DataFrame({"t": [-20, 40, 40], "g": ["fast", "fast", "slow"]})
    assert_allclose(kind(basis=terms).fit(table, y).predict(ahead), [-60, 120, 40], rtol=0.02)


@pytest.mark.parametrize(
    "model", [Lasso(1e-3), Ridge(1e-3), PoissonLasso(1e-3), riata.Stepwise(9)], ids=repr
)
def test_unseen_corners_of_the_training_ranges_give_no_absurd_prediction(rng, model):
    X = rng.standard_normal((300, 1)) + 0.02 * rng.standard_normal((300, 3))
    y = np.exp(0.3 * X[:, 0] + 20 * (X[:, 0] - X[:, 1]))
    corners = np.where(rng.random((50, 3)) < 0.5, X.min(axis=0), X.max(axis=0))
    model = clone(model).set_params(basis=basis.polynomial(2))
    assert (
        np.abs(model.fit(X, y).predict(corners) - (y.max() + y.min()) / 2).max()
        <= np.ptp(y) * 1.0001
    )
    assert np.abs(model.set_params(extrapolate=None).fit(X, y).predict(corners)).max() > 3 * y.max()


def test_terms_suffice_to_predict_elsewhere(rng):
    X, y = simulate(200, 3)
    model = Lasso(0.01, basis=basis.polynomial(2)).fit(X, y + X[:, 0] * X[:, 1])
    new, total, beyond = 6 * rng.standard_normal((200, 3)), model.intercept_, 0
    for term in json.loads(json.dumps(model.terms_)):
        value = np.prod(
            [(new[:, f["position"]] - f["centre"]) ** f["power"] for f in term["factors"]], axis=0
        )
        total += term["coefficient"] * (value.clip(*term["limits"]) if term["limits"] else value)
        beyond += term["coefficient"] * (value - value.clip(*term["range"])) if term["range"] else 0
    low, high = term["sum_limits"]
    held = total.clip(low + beyond.clip(max=0), high + beyond.clip(min=0))
    assert (held != total).any()
    assert_allclose(model.predict(new), held)


# Fits that do not exist


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.05, keep=["rare"]),
        Lasso(0.02, post=True),
        Lasso(0),
        MCP(0.02),
        Ridge(0),
        Lasso(keep=["rare"]),
    ],
    ids=repr,
)
def test_the_term_that_separates_is_named(rng, loss, model):
    table = pd.DataFrame({"x": rng.standard_normal(200), "rare": np.arange(200) < 30})
    model = clone(model).set_params(loss=loss)
    y = respond(model, table.x.to_numpy())
    with pytest.warns(ConvergenceWarning, match="since rare separates"):
        model.fit(table, y * ~table.rare)
    model.fit(table, y)


def test_huge_counts_are_fitted():
    X, signal = simulate(60, 3)
    y = respond(PoissonLasso(), signal)
    assert_allclose(
        PoissonLasso().fit(X, 1e135 * y).coef_, PoissonLasso().fit(X, y).coef_, atol=1e-3
    )


# Criteria


def test_a_kept_column_does_not_split_a_fused_run(rng):
    X = rng.standard_normal((300, 7))
    model = FusedLasso("bic", keep=[3]).fit(
        X, X @ [1, 1, 1, -2, 1, 1, 1] + rng.standard_normal(300)
    )
    assert model.ic_.dof[0] == 2


@pytest.mark.parametrize(
    "model", [Lasso("aic"), ElasticNet("bic"), Ridge("aic"), riata.Stepwise("bic")], ids=repr
)
def test_criteria_do_not_interpolate_noise_yet_find_dense_signal(rng, model):
    X = rng.standard_normal((60, 57))
    for _ in range(5):
        assert model.fit(X, rng.standard_normal(60)).ic_.dof[model.path_.chosen] <= 30
    y = X @ rng.choice([-1, 1], 57) + 1e-3 * rng.standard_normal(60)
    assert model.fit(X, y).score(X, y) > 0.999


def test_logistic_degrees_of_freedom_use_the_hessian():
    X, signal = simulate(200, 20)
    model = Ridge("aic", loss="logistic").fit(X, respond(LogisticLasso(), signal))
    scaled, variances = X / X.std(axis=0), model.predict_proba(X).prod(axis=1)
    scaled -= variances @ scaled / variances.sum()
    spectrum = np.linalg.eigvalsh(scaled.T * variances @ scaled / 200)
    assert model.ic_.dof[model.path_.chosen] == pytest.approx(
        np.sum(spectrum / (spectrum + model.alpha_))
    )


# Tables


@pytest.mark.parametrize("share", [0.35, 0.6, 0.97])
@pytest.mark.parametrize("n_bins", [3, 5, 10])
@pytest.mark.parametrize("streams", [False, True])
def test_a_top_coded_column_and_its_mirror_image_get_the_same_bins(rng, share, n_bins, streams):
    x = np.where(np.arange(201) < share * 201, 50, rng.integers(40, size=201))[:, None]
    y, model = rng.standard_normal(201), Lasso(0, basis=basis.bins(n_bins))
    wrap = (lambda own: Chunks(lambda: np.split(own, 3))) if streams else np.asarray
    assert_allclose(*(model.fit(wrap(own), y).predict(own) for own in (x, -x)))
    assert len(model.coef_) > 1


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["1", "2", "A"], [1, 2]),
        (["01", "02", "A"], [1.0, 2.0]),
        ([1, 2, 3], ["1", "2"]),
        ([True, False, False], ["True", "False"]),
    ],
)
def test_levels_read_as_another_type_are_the_same_levels(trained, given):
    table, y = pd.DataFrame({"g": trained * 3, "x": 0}), [10, 20, 20] * 3
    new = pd.DataFrame({"g": given, "x": 0})
    assert_allclose(Lasso(0, basis=basis.categorical("g")).fit(table, y).predict(new), [10, 20])
    assert_allclose(Lasso(0).fit(table, y, absorb="g").predict(new), [10, 20])
    assert_allclose(riata.CellMeans().fit(table, y).predict(new), [10, 20])


def test_a_number_that_could_be_two_codes_is_refused():
    model = Lasso(0, basis=basis.categorical("g")).fit(
        pd.DataFrame({"g": ["7", "07"] * 2}), [1, 2, 1, 2]
    )
    with pytest.raises(ValueError, match=r"'g' has the level 7.*type"):
        model.predict(pd.DataFrame({"g": [7]}))


@pytest.mark.parametrize(
    "cell", ["{} kg", "{}.5cm", "USD {}", "{}/3/2020", "{} Mar 2021", "March {}, 2021"]
)
def test_quantities_and_dates_are_no_factors(cell):
    table = pd.DataFrame({"size": [cell.format(k) for k in range(1, 9)] * 2, "x": range(16)})
    with pytest.raises(ValueError, match=r"'size' has (quantities|dates) held as text"):
        Lasso(0.1).fit(table, table.x)
    assert len(Lasso(0.1, basis=basis.categorical("size")).fit(table, table.x).coef_) == 8


@pytest.mark.parametrize(
    "levels", [["36 months", "60 months"], ["1st", "2nd", "3rd", "4th", "5th"]]
)
def test_ordinary_levels_with_digits_are_factors(levels):
    table = pd.DataFrame({"g": levels * 2})
    assert len(Lasso(0.1).fit(table, range(len(table))).coef_) == len(levels)


def test_a_labelled_number_is_no_factor():
    table = pd.DataFrame({"children": pd.Categorical([*range(8), "eight or more"] * 2)})
    with pytest.raises(ValueError, match=r"'children' has a label among its numbers.*eight"):
        Lasso(0.1).fit(table, range(18))


def test_absorbed_dates_match_in_any_form(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2021-06-30"] * 3)
    model = Lasso(0).fit(pd.DataFrame({"x": 0, "t": days.as_unit("ns")}), [1, 5] * 3, absorb="t")
    assert list(model.fixed_effects_) == [
        datetime.datetime(2020, 1, 1),
        datetime.datetime(2021, 6, 30),
    ]
    model.save(tmp_path / "model")
    for form in days.as_unit("s"), days.date, days.strftime("%Y-%m-%d"), days.tz_localize("UTC"):
        for own in model, riata.load(tmp_path / "model"):
            assert_allclose(own.predict(pd.DataFrame({"x": 0, "t": form})), [1, 5] * 3)


@pytest.mark.parametrize("dtype", ["Int64", "float64", "category", "int64[pyarrow]"])
def test_indexes_are_compared_by_value(dtype):
    y = pd.Series(h, pd.Index(range(4), dtype="int64").astype(dtype))
    assert_allclose(Lasso(1).fit(pd.DataFrame(H), y).coef_, [2, -1, 0])
    with pytest.raises(ValueError, match="not aligned"):
        Lasso(1).fit(pd.DataFrame(H), y.iloc[::-1])


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: pl.DataFrame({"id": ids}),
        lambda ids: pl.DataFrame({"id": ids}, schema={"id": pl.Int128}),
        lambda ids: pa.table({"id": ids}),
        lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}),
    ],
)
def test_long_ids_beside_a_null_stay_apart(make):
    table = make([2**60, 2**60 + 1, None] * 2)
    model = Lasso(0, basis=basis.categorical("id", missing="level")).fit(table, [1, 2, 3] * 2)
    assert_allclose(model.predict(table), [1, 2, 3] * 2)


def test_wide_integers_are_numbers():
    table = pl.DataFrame(H.astype(int)).cast(pl.Int128)
    assert_allclose(Lasso(1).fit(table, h).coef_, [2, -1, 0])


def test_score_takes_what_fit_takes():
    table = pd.DataFrame({"x": H[:, 0], "g": [0, 1, 0, 1], "w": [1, 2, 3, 4], "o": H[:, 2]})
    table["y"] = 2 * table.x + 5 * table.g + table.o
    given = {"sample_weight": "w", "absorb": "g", "offset": "o"}
    model = Lasso(0).fit(table, "y", **given)
    assert model.score(table, "y", **given) == pytest.approx(1)
    assert model.score(Chunks(lambda: [table[:1], table[1:]]), "y") == pytest.approx(1)
    assert riata.KNN(1).fit(table, "y").score(table, "y", "w") == 1


# Dask


@pytest.fixture
def paired(rng):
    table = pd.DataFrame(
        {"key": rng.permutation(900), "x": rng.standard_normal(900), "chunks": 1.0}
    )
    return dd.from_pandas(table.assign(y=2 * table.x, text="some words"), 5)


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda frame: frame.merge(frame[["key"]].repartition(npartitions=4), on="key"),
        lambda frame: frame.shuffle("key"),
        lambda frame: frame.shuffle("key", shuffle_method="disk"),
        lambda frame: frame.set_index("key"),
        lambda frame: frame.sort_values("key"),
        lambda frame: frame.repartition(partition_size="6kB"),
    ],
)
def test_rows_stay_paired_however_a_frame_is_rearranged(paired, rearrange):
    frame = rearrange(paired)
    for alpha in "cv", "plugin":
        assert Lasso(alpha, post=True).fit(frame[["x", "chunks"]], frame.y).coef_[
            0
        ] == pytest.approx(2)


def test_arrays_from_an_unordered_shuffle_are_refused(paired):
    frame = paired.shuffle("key", shuffle_method="disk")
    with pytest.raises(ValueError, match="no fixed order"):
        Lasso().fit(frame[["x", "chunks"]].values, frame.y.values)


def test_a_lazy_prediction_holds_the_model_as_it_was():
    X, signal = simulate(100, 3)
    model, blocks = LogisticLasso(0.01).fit(X, signal > 0), da.from_array(X, (40, 3))
    lazy, expected = model.predict_proba(blocks), model.predict_proba(X)
    model.fit(X, signal < 0)
    assert_allclose(lazy.compute(), expected)


@pytest.mark.parametrize("make", [pa.array, lambda y: pa.chunked_array([y[:1], y[1:]]), pl.Series])
def test_any_series_goes_with_chunks(make):
    assert_allclose(Lasso(1).fit(Chunks(lambda: np.split(H, 2)), make(h)).coef_, [2, -1, 0])


# Other libraries


def count_blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_threads_are_capped_and_restored():
    with threadpool_limits(1), blas_threads(2, 10**12):
        assert count_blas_threads() == {1}
    X, y = simulate(300, 100)
    with threadpool_limits(2):
        fits = [threading.Thread(target=Ridge(n_jobs=1).fit, args=(X, y)) for _ in range(4)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, fits))
        assert count_blas_threads() == {2}


def test_sparse_output_has_narrow_indices():
    matrix = basis.polynomial(2).fit_transform(sp.csr_array(H))
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32


def test_integer_labels_match_columns_but_do_not_name_them():
    model = Lasso(1).fit(pd.DataFrame(H), h)
    assert not hasattr(model, "feature_names_in_")
    assert model.selected_ == ["x0", "x1"]
    assert list(model.get_feature_names_out(list("abc"))) == list("abc")
    assert_allclose(model.predict(pd.DataFrame(H)[[2, 0, 1]]), model.predict(H))


@pytest.mark.parametrize(
    "model", [Lasso(1), MCP(1), ElasticNet(1, l1_ratio=0.9), riata.Stepwise(2)], ids=repr
)
def test_select_from_model_keeps_what_was_selected(model):
    selector = SelectFromModel(model).fit(H * [1e9, 1, 1], h)
    assert_array_equal(selector.get_support(), [True, True, False])
    assert selector.estimator_.coef_[0] < 1e-8


def test_stderr_need_not_know_whether_it_is_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", type("Log", (), {"write": io.StringIO().write})())
    assert_allclose(Lasso(1).fit(H, h).coef_, [2, -1, 0])


def test_the_engine_takes_32_bit_indices():
    dictionary = basis.linear().fit(H).dictionary_
    design = dictionary.design(riata.inputs.read_table(H))
    assert_array_equal(design.columns(np.array([2, 0], np.int32)), H[:, [2, 0]])


# Small untruths


def test_least_squares_reports_its_real_violation():
    assert 0 < Lasso(0).fit(*simulate(200, 30)).kkt_ < 1e-12


def test_an_initial_fit_may_not_differ_deep_in_a_long_array():
    X, y = simulate(20, 1500)
    factors, other = np.ones(1500), np.where(np.arange(1500) == 700, 2.0, 1)
    AdaptiveLasso(0.1, initial=Ridge(1, penalty_factor=factors.copy()), penalty_factor=factors).fit(
        X, y
    )
    with pytest.raises(ValueError, match="takes its penalty_factor from"):
        AdaptiveLasso(0.1, initial=Ridge(1, penalty_factor=other), penalty_factor=factors).fit(X, y)


@pytest.mark.parametrize("alpha", ["cv", "plugin", "bic", 0])
def test_a_term_that_is_constant_within_levels_is_dropped_quietly(alpha):
    (X, y), levels = simulate(120, 3), np.arange(120) % 12
    X[:, 2] = levels
    model = Lasso(alpha, basis=basis.polynomial(2)).fit(X, y, absorb=levels)
    assert "x0" in model.selected_
    assert not {"x2", "c(x2)^2"}.intersection(model.selected_)
