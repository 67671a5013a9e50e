"""Reading a model by input: parts, importances, effects, the summary and prediction intervals."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import riata
import scipy.sparse as sp
from matplotlib import pyplot
from numpy.testing import assert_allclose
from riata import CV, Lasso, LogisticLasso, PoissonLasso, basis
from scipy.special import expit

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((n, 3)) + 2, columns=["a", "b", "c"])
    table["kind"] = rng.choice(["usual", "rare"], n, p=[0.9, 0.1])
    mean = table.a * table.b + table.c**2 + 3 * (table.kind == "rare") * table.a
    return table.assign(c=table.c.mask(np.arange(n) % 9 == 0)), mean, rng.standard_normal(n)


TABLE, MEAN, NOISE = draw(500)
Y, WEIGHTS = MEAN + NOISE, np.resize([1.0, 2, 0, 3], 500)
BASES = [None, basis.polynomial(3), basis.spline(2) * basis.categorical(), "auto"]


@pytest.mark.parametrize("terms", BASES, ids=repr)
@pytest.mark.parametrize("kind", [Lasso, LogisticLasso, riata.Stepwise])
def test_parts_are_centred_and_sum_to_the_predictor(kind, terms):
    y = Y.median() < Y if kind is LogisticLasso else Y
    model = kind(CV(3), basis=terms).fit(TABLE, y, sample_weight=WEIGHTS)
    predict = getattr(model, "decision_function", model.predict)
    for table in TABLE, TABLE.assign(a=TABLE.a * 30, b=-TABLE.b * 9)[::-1]:
        parts = model.explain(table)
        assert_allclose(parts.sum(axis=1), predict(table), atol=1e-9)
        assert parts.index.equals(table.index)
    parts = model.explain(TABLE).drop(columns="(intercept)")
    assert list(parts) == list(model.importances_)
    assert_allclose(
        np.average(parts, 0, WEIGHTS), 0, atol=1e-2 if model.path_.dictionary.is_curved else 1e-9
    )
    sizes = list(model.importances_.values())
    assert_allclose(np.average(parts.abs(), 0, WEIGHTS), sizes, rtol=1e-2)
    assert sizes == sorted(sizes, reverse=True)


def test_a_main_effect_does_not_hide_in_a_product():
    terms = basis.products(basis.linear("a"), basis.categorical())
    model = Lasso(0, basis=terms).fit(TABLE, 2 * TABLE.a)
    assert_allclose(model.explain(TABLE)["a"], 2 * (TABLE.a - TABLE.a.mean()))
    assert model.importances_["a*kind"] < 1e-9


def test_sparse_terms_fixed_effects_and_offsets():
    X = sp.random(400, 30, density=0.1, format="csr", random_state=0)
    firms, offset = np.arange(400) % 20, NOISE[:400]
    given = {"absorb": firms, "offset": offset}
    model = Lasso(0.01).fit(X, X @ np.arange(30.0) + firms + offset, **given)
    parts = model.explain(X, **given)
    assert_allclose(parts.sum(axis=1), model.predict(X, **given))
    assert_allclose(parts[list(model.importances_)].abs().mean(), list(model.importances_.values()))
    assert list(parts)[-2:] == ["(fixed effects)", "(offset)"]


def test_a_model_with_no_terms():
    model = Lasso(1e9).fit(TABLE, Y)
    assert model.importances_ == {}
    assert_allclose(model.explain(TABLE), Y.mean())
    assert model.plot_importances().get_title() == "No term is selected"


@pytest.mark.parametrize("terms", BASES[1:], ids=repr)
def test_a_heat_map_and_a_curve_are_mean_predictions(terms):
    model, rows = LogisticLasso(0.01, basis=terms).fit(TABLE, Y.median() < Y), TABLE[:40]
    mesh = model.plot_effect(["a", "kind"], rows).collections[0]
    last = rows.assign(a=rows.a.max(), kind="usual")
    assert_allclose(mesh.get_array()[1, -1], model.decision_function(last).mean())
    grid, curve = model.plot_effect("c", rows, scale="response").lines[0].get_data()
    assert_allclose(curve[9], expit(model.decision_function(rows.assign(c=grid[9]))).mean())


def test_the_summary_is_short_and_shows_in_a_notebook():
    table = TABLE.rename(columns={"a": "<b>$a$"})
    for terms in basis.spline(20) * basis.linear(), "auto":
        model = Lasso(0.003, basis=terms).fit(table, Y)
        assert len(str(model.summary()).splitlines()) < 50 < len(model.selected_)
        assert len(model.summary().to_frame()) == len(model.selected_) + 1
        shown = model._repr_mimebundle_()["text/html"]
        assert "&lt;b&gt;$a$*b" in shown
        assert "<b>" not in shown
    assert "Lasso" in Lasso()._repr_html_()


@pytest.mark.parametrize(
    "model",
    [Lasso(basis="auto"), Lasso(basis=basis.polynomial(2)), riata.Ridge(basis=basis.polynomial(2))],
    ids=repr,
)
def test_intervals_cover_and_are_wider_where_errors_are_larger(model):
    (table, mean, noise), (new, new_mean, new_noise) = draw(3000), draw(6000, seed=1)
    model.fit(table, mean + noise * 3 * np.exp(table.b - 2))
    y, (low, high) = new_mean + new_noise * 3 * np.exp(new.b - 2), model.predict_interval(new).T
    is_inside = (low <= y) & (y <= high)
    assert 0.88 < is_inside.mean() < 0.92
    assert 0.84 < is_inside[new.b > 2.5].mean() < 0.95
    assert np.median((high - low)[new.b > 3]) > 3 * np.median((high - low)[new.b < 1])


def test_intervals_for_counts_with_an_offset():
    rng = np.random.default_rng(0)
    X, exposure = rng.standard_normal((6000, 3)), rng.uniform(2, 5, 6000)
    y = rng.poisson(np.exp(X[:, 0] / 2 + exposure))
    model = PoissonLasso().fit(X[:3000], y[:3000], offset=exposure[:3000])
    low, high = model.predict_interval(X, 0.8, offset=exposure).T
    assert 0.77 < np.mean(((low <= y) & (y <= high))[3000:]) < 0.83
    assert low.min() >= 0


def test_refusals():
    for model, y in (Lasso("bic"), Y), (LogisticLasso(), Y > 8):
        with pytest.raises(ValueError, match="cross-validated"):
            model.fit(TABLE, y).predict_interval(TABLE)
    model = Lasso().fit(TABLE[:50], Y[:50])
    with pytest.raises(ValueError, match="too few"):
        model.predict_interval(TABLE, 0.99)
    with pytest.raises(ValueError, match="scale"):
        model.plot_effect("a", TABLE, scale="log")
