"""Tables as they come: holes, new levels, dates, single rows and row numbers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose
from riata import CV, Chunks, Lasso, basis
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

N = 300
RNG = np.random.default_rng(0)
FULL = pd.DataFrame(RNG.standard_normal((N, 3)), columns=["age", "pay", "noise"])
FULL["town"] = RNG.choice(["Ely", "Rye", "Wye"], N, p=[0.6, 0.3, 0.1])
IS_HOLE = (np.arange(N) % 7 == 0) & (np.arange(N) > 110)
Y = 2 * FULL.age + FULL.pay + 3 * (FULL.town == "Rye") + 4 * IS_HOLE + RNG.standard_normal(N)
HOLED = FULL.assign(age=FULL.age.mask(IS_HOLE), town=FULL.town.mask(np.arange(N) % 11 == 0))
WEIGHTS = np.resize([1.0, 3, 0, 2], N)
BASES = [None, basis.polynomial(2), basis.spline(2) + basis.categorical(), "auto"]


@pytest.mark.parametrize("kind", ["Lasso", "Ridge", "GroupLasso", "MCP", "Stepwise"])
def test_a_hole_is_the_mean_and_a_term(kind):
    model = getattr(riata, kind)(CV(3)).fit(HOLED, Y, sample_weight=WEIGHTS)
    mean = np.average(FULL.age[~IS_HOLE], weights=WEIGHTS[~IS_HOLE])
    by_hand = HOLED.fillna({"age": mean, "town": "~"}).assign(hole=IS_HOLE)
    expected = clone(model).fit(by_hand, Y, sample_weight=WEIGHTS)
    assert_allclose(model.predict(HOLED), expected.predict(by_hand), atol=1e-3)
    assert {"age[<missing>]", "town[<missing>]"} < set(model.get_feature_names_out())


@pytest.mark.parametrize("terms", BASES, ids=repr)
def test_holes_in_any_storage_and_on_streams(terms):
    model, table = Lasso(0.05, basis=terms, tol=1e-8), HOLED.assign(y=Y)
    expected = clone(model).fit(table, "y").predict(HOLED)
    chunks = Chunks(lambda: (table[start : start + 100] for start in range(0, N, 100)))
    for stored in pl.from_pandas(table), table.convert_dtypes(), chunks, dd.from_pandas(table, 3):
        assert_allclose(clone(model).fit(stored, "y").predict(HOLED), expected, atol=1e-5)
    numbers = HOLED.drop(columns="town").to_numpy()
    dense, sparse = (clone(model).fit(X, Y).predict(X) for X in (numbers, sp.csr_array(numbers)))
    assert_allclose(sparse, dense, atol=1e-5)


def test_a_kept_column_keeps_its_holes_and_infinity_is_refused():
    assert Lasso(100, keep="age").fit(HOLED, Y).selected_ == ["age", "age[<missing>]"]
    with pytest.raises(ValueError, match="'pay' has infinity in 1 row"):
        Lasso().fit(HOLED.assign(pay=HOLED.pay.where(HOLED.index > 0, np.inf)), Y)
    with pytest.raises(ValueError, match=r"^Input y cannot"):
        Lasso().fit(HOLED, Y.mask(IS_HOLE))


@pytest.mark.parametrize("terms", BASES, ids=repr)
def test_new_levels_and_new_holes_get_averages_with_one_warning(terms):
    model = Lasso(0.02, basis=terms, extrapolate=None).fit(FULL, Y, sample_weight=WEIGHTS)
    shares = pd.Series(WEIGHTS).groupby(FULL.town).sum() / WEIGHTS.sum()
    rows = FULL[:4].assign(pay=np.average(FULL.pay, weights=WEIGHTS))
    expected = sum(share * model.predict(rows.assign(town=town)) for town, share in shares.items())
    with pytest.warns(UserWarning, match=r"'pay' \(4 rows\), 'town' \(4 rows\)") as caught:
        found = model.predict(rows.assign(pay=np.nan, town=["Hay", None, "Aye", " "]))
    assert len(caught) == 1
    assert_allclose(found, expected)


def test_thousands_of_levels():
    rng = np.random.default_rng(0)
    shops = np.where(rng.random(9000) < 0.3, 0, rng.integers(3000, size=9000))
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": rng.random(9000)})
    model = Lasso(basis="auto").fit(table, (shops == 0) * table.x + 0.1 * rng.normal(size=9000))
    assert np.abs(model.predict(table) - (shops == 0) * table.x).mean() < 0.01


def test_an_unused_column_is_not_read():
    model = Lasso(0.5).fit(FULL, Y)
    assert "noise" not in model.selected_
    for table in FULL.drop(columns="noise"), FULL.assign(noise="?"):
        assert_allclose(model.predict(table), model.predict(FULL))


@pytest.mark.parametrize("terms", BASES, ids=repr)
def test_one_row_from_a_dict_or_a_series(terms):
    model = Lasso(0.05, basis=terms).fit(HOLED, Y)
    for row in 1, 154:
        expected = model.predict(HOLED)[[row]]
        assert_allclose(model.predict(HOLED.iloc[row]), expected)
        assert_allclose(model.predict(HOLED.iloc[row].to_dict()), expected)


def test_dates_are_days_however_they_are_held():
    days = RNG.integers(15_000, 19_000, N)
    dates, y = pd.Series(pd.to_datetime(days, unit="D")).mask(IS_HOLE), days / 1000 + Y
    model = Lasso(0.01).fit(FULL.assign(when=np.where(IS_HOLE, np.nan, days)), y)
    forms = [dates, dates.dt.as_unit("ns"), dates.dt.date, dates.dt.strftime("%Y-%m-%d")]
    forms += [dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), dates - pd.Timestamp(0)]
    tables = [FULL.assign(when=form) for form in forms]
    for table in *tables, pl.from_pandas(tables[0]), pl.from_pandas(tables[3]):
        dated = Lasso(0.01).fit(table, y)
        assert_allclose(dated.coef_, model.coef_, atol=1e-9)
        assert_allclose(dated.predict(tables[3]), dated.predict(table))
    with pytest.raises(ValueError, match=r"'when' has dates held as text.*parse"):
        Lasso().fit(FULL.assign(when=dates.dt.strftime("%d/%m/%Y")), y)
    with pytest.raises(ValueError, match=r"'when' has a value that is no date in 1 row.*'soon'"):
        Lasso().fit(FULL.assign(when=forms[3].where(dates.index != 5, "soon")), y)
    with pytest.raises(ValueError, match="has dates, but had numbers"):
        model.predict(tables[0])


def test_a_declared_order_is_kept():
    towns = pd.Categorical(FULL.town, ["Wye", "Ely", "Rye"], ordered=True)
    names = Lasso(1).fit(FULL.assign(town=towns), Y).get_feature_names_out()
    assert names[3:].tolist() == ["town[Wye]", "town[Ely]", "town[Rye]"]


def test_row_numbers_are_pointed_out():
    shuffled = FULL.assign(rownames=np.arange(1, N + 1), year=np.arange(N)).sample(
        200, random_state=0
    )
    with pytest.warns(UserWarning, match=r"^'rownames' merely numbers the rows"):
        Lasso().fit(shuffled, "pay")
    assert (
        "rownames"
        in Lasso(0, basis=basis.linear(["rownames", "age"])).fit(shuffled, "pay").selected_
    )


def test_warnings_point_at_the_callers_line():
    model, new = Lasso(0.1).fit(FULL, Y), FULL.assign(town="Looe")
    calls = [
        lambda: model.predict(new),
        lambda: model.explain(new),
        lambda: model.score(Chunks(lambda: [new]), Y),
        lambda: make_pipeline(model).predict(new),
        lambda: Lasso(0.1).fit(FULL.assign(id=np.arange(N)), Y),
    ]
    for call in calls:
        with pytest.warns(UserWarning, match="New levels|numbers the rows") as caught:
            call()
        places = {(own.filename, own.lineno) for own in caught}
        assert places == {(__file__, call.__code__.co_firstlineno)}
