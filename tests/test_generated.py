"""Terms that are generated give the fits that listed terms give."""

import pickle
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
import riata
from numpy.testing import assert_allclose
from oracles import RESIDUALS, WITH_OUTPUTS, draw
from riata import CV, MCP, SIS, DoubleLasso, ElasticNet, Lasso, PlugIn, SqrtLasso, basis
from riata.basis.families import Family
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

N = 120
SQUARE = basis.polynomial(2)


@pytest.fixture
def generating(monkeypatch):
    """Fits a copy of a model with generated terms, of which scans keep and list very few."""

    def fit(model, *arguments, **named):
        with monkeypatch.context() as patch:
            patch.setattr("riata.basis.algebra.MOST_LISTED", 100)
            patch.setattr("riata.data.shortlist._FEWEST_LEADERS", 60)
            patch.setattr("riata.data.shortlist._FIRST_LISTED", 3)
            patch.setattr("riata.data.shortlist._LISTED_AT_ONCE", 10)
            return clone(model).fit(*arguments, **named)

    return fit


def planted(n_columns=50, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, n_columns)) + 0.4 * rng.standard_normal((N, 1))
    signal = X[:, 0] + X[:, 1] * X[:, 7] - X[:, 20] * X[:, -1]
    return X * rng.uniform(0.01, 100, n_columns), signal, signal + rng.standard_normal(N) / 2


def is_generated(model):
    return bool(model.path_.dictionary.families)


def assert_same(model, listed, X):
    assert is_generated(model)
    assert model.selected_ == listed.selected_
    assert model.alpha_ == pytest.approx(listed.alpha_, rel=1e-5)
    predict = getattr(type(model), "decision_function" if hasattr(model, "classes_") else "predict")
    assert_allclose(predict(model, X), predict(listed, X), atol=1e-4)


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("degree", [2, 3, 4, 5])
def test_monomials_are_numbered_in_lexicographic_order(degree, repeats):
    atoms = np.array([[3], [9], [4], [7], [1], [8]], dtype=np.int32)
    family = Family(atoms, atoms, degree, repeats)
    wanted = list((combinations_with_replacement if repeats else combinations)(atoms[:, 0], degree))
    assert np.array_equal(family[np.arange(len(family))], wanted)


MODELS = [
    Lasso(0.05),
    Lasso(0.05, fit_intercept=False),
    Lasso(0.1, keep=[3, 4], post=True),
    Lasso(CV(3, alphas=np.geomspace(1, 0.02, 40))),
    Lasso(CV(3, alphas=np.geomspace(1, 0.05, 20)), post=True),
    ElasticNet(0.2, l1_ratio=0.5),
    MCP(0.3),
    SqrtLasso(0.3),
    SqrtLasso("plugin"),
    Lasso("plugin"),
    Lasso("plugin", keep=[3, 4], post=True),
    Lasso(PlugIn("iid", small_sample=False)),
    Lasso(0.05, screen=SIS(30)),
    Lasso(CV(3, alphas=[0.2, 0.1]), screen=SIS()),
]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_penalty_and_rule(model, is_weighted, generating):
    X, _, y = planted()
    weights = np.random.default_rng(1).integers(0, 4, N) if is_weighted else None
    model = clone(model).set_params(basis=SQUARE, tol=1e-7)
    found = generating(model, X, y, sample_weight=weights)
    assert_same(found, model.fit(X, y, sample_weight=weights), X)
    assert_allclose(found.path_.coefs.toarray(), model.path_.coefs.toarray(), atol=1e-4, rtol=1e-4)
    if hasattr(model, "cv_"):
        assert_allclose(found.cv_.mean, model.cv_.mean, rtol=1e-4)


@pytest.mark.parametrize("alpha", [CV(3, alphas=[0.2, 0.1, 0.07]), "plugin"], ids=repr)
@pytest.mark.parametrize("loss", RESIDUALS)
def test_each_loss(loss, alpha, generating):
    X, signal, _ = planted(40)
    y = draw(loss, signal / 2)
    model = Lasso(alpha, loss=WITH_OUTPUTS.get(loss, loss), basis=SQUARE, tol=1e-7)
    assert_same(generating(model, X, y), model.fit(X, y), X)


@pytest.mark.parametrize("alpha", [CV(3), "bic", "ebic", "alo", riata.Budget(2.0)], ids=repr)
def test_the_automatic_grid_finds_the_same_minimum(alpha, generating):
    X, _, y = planted()
    model = Lasso(alpha, basis=SQUARE, tol=1e-7)
    assert_same(generating(model, X, y), model.fit(X, y), X)


@pytest.mark.parametrize(
    "terms",
    [
        basis.polynomial(3, interaction_only=True),
        basis.polynomial(4, [*"abcdefgh", "town"]) + basis.spline(3, ["a"]),
        basis.linear() * basis.linear(),
        basis.products(basis.spline(2), basis.linear(["i", "town"])),
    ],
    ids=repr,
)
def test_a_table_with_holes_levels_and_copies(terms, generating):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.standard_normal((N, 12)), columns=list("abcdefghijkl"))
    table = table.assign(town=rng.choice(list("WXYZ"), N, p=[0.5, 0.3, 0.18, 0.02]), m=table.l)
    table = table.assign(rare=rng.random(N) < 0.05, sign=rng.choice([-1, 1], N), same=3.0)
    y = table.a * table.b * table.c + 3 * table.d * (table.town == "X") + rng.standard_normal(N)
    table.loc[::9, "b"] = np.nan
    model = Lasso(CV(3, alphas=[0.3, 0.2, 0.1]), basis=terms, tol=1e-8)
    found = generating(model, table, y)
    assert is_generated(found)
    assert_allclose(found.predict(table), model.fit(table, y).predict(table), atol=1e-4)
    assert_allclose(found.explain(table).sum(axis=1), found.predict(table))


def test_optimality_over_all_of_four_million_terms():
    rng = np.random.default_rng(3)
    X = rng.standard_normal((100, 2900))
    y = 2 * X[:, 5] * X[:, 2000] + X[:, 7] + rng.standard_normal(100) / 3
    model = Lasso(0.2, basis=basis.polynomial(2, center=False), extrapolate=None).fit(X, y)
    assert is_generated(model)
    assert {"x5*x2000", "x7"} <= set(model.selected_)
    errors = y - model.predict(X)
    deviations = np.sqrt((X**2).T @ X**2 / 100 - (X.T @ X / 100) ** 2)
    gradients = (X.T @ (errors[:, None] * X) / 100 / deviations)[np.triu_indices(2900)]
    coefs = model.coef_[2900:]
    assert np.abs(gradients).max() < 0.2 * (1 + 1e-4)
    assert_allclose(gradients[coefs != 0], 0.2 * np.sign(coefs[coefs != 0]), rtol=1e-4)
    assert len(pickle.dumps(model)) < 400_000


@pytest.mark.parametrize("alpha", [CV(3), "plugin"], ids=repr)
def test_a_saved_model_answers_as_it_did(alpha, generating, tmp_path):
    X, _, y = planted()
    model = generating(Lasso(alpha, basis=SQUARE), X, y)
    model.save(tmp_path / "model")
    for copy in riata.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(X), model.predict(X))
        assert str(copy.summary()) == str(model.summary())
        assert list(copy.get_feature_names_out()[copy.coef_ != 0]) == model.selected_
    assert list(model.get_feature_names_out()) == list(SQUARE.fit(X).get_feature_names_out())
    assert model.plot_effect("x1", X).lines
    assert model.path_.plot()


@pytest.mark.parametrize("method", ["selection", "crossfit"])
def test_a_confounder_that_is_a_product(method, generating):
    X, signal, y = planted()
    d = signal + np.random.default_rng(4).standard_normal(N)
    model = DoubleLasso(method, alpha="plugin", basis=SQUARE, folds=2)
    found = generating(model, X, y + d, treatment=d)
    model.fit(X, y + d, treatment=d)
    assert (found.selected_, found.n_controls_) == (model.selected_, model.n_controls_)
    assert_allclose([found.effect_, found.se_], [model.effect_, model.se_], rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        riata.Ridge(1.0),
        riata.GroupLasso(0.3),
        riata.AdaptiveLasso(0.3),
        Lasso(0.3, standardize=False),
        Lasso(0.3, penalty_factor={"c(x1)*c(x7)": 0}),
        Lasso(CV(TimeSeriesSplit(2), alphas=[0.5, 0.3])),
    ],
    ids=repr,
)
def test_what_needs_a_list_gets_one(model, generating):
    X, _, y = planted(25)
    model = clone(model).set_params(basis=SQUARE)
    found = generating(model, X, y)
    assert not is_generated(found)
    assert np.array_equal(found.coef_, model.fit(X, y).coef_)


@pytest.mark.parametrize("min_count", [0, 1])
def test_sparse_inputs_are_listed(min_count, generating):
    X = np.eye(60)[np.arange(N) % 60] + 2 * np.eye(60)[np.arange(N) // 2]
    model = Lasso(0.1, basis=basis.polynomial(2, min_count=min_count))
    assert not is_generated(generating(model, X, planted()[2]))


def test_too_many_terms_are_refused_at_once():
    X = np.random.default_rng(5).standard_normal((10, 3000))
    with pytest.raises(ValueError, match="past the limit of 30,000,000,000"):
        Lasso(basis=basis.polynomial(4)).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="This penalty needs a list of all terms"):
        riata.Ridge(basis=basis.polynomial(3)).fit(X, X[:, 0])


@pytest.mark.parametrize("alpha", [CV(3), "plugin", 0.01], ids=repr)
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_a_fit_with_almost_no_noise(alpha, noise, generating):
    X, signal, y = planted()
    X -= X.mean(axis=0)
    y = X[:, 1] * X[:, 7] / X[:, 1].std() / X[:, 7].std() + noise * (y - signal)
    model = generating(Lasso(alpha, basis=SQUARE), X, y)
    assert is_generated(model)
    assert_allclose(model.predict(X), y, atol=0.1)
    assert not generating(Lasso(alpha, basis=SQUARE), X, np.ones(N)).selected_
