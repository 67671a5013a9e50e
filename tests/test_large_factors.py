"""The shortcuts for a factor with many levels, and for many rows, change no answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import draw, kkt_violation
from riata import (
    CV,
    MCP,
    Bridge,
    Chunks,
    DoubleLasso,
    ElasticNet,
    GroupLasso,
    IVLasso,
    Lasso,
    Lava,
    PlugIn,
    Ridge,
    SqrtLasso,
    basis,
)
from sklearn.base import clone

N, LEVELS = 2400, 300


def panel():
    """A table with one large factor, some levels of it rare, and the matrix of its terms."""
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(LEVELS), rng.integers(LEVELS - 20, size=N - LEVELS))
    table = pd.DataFrame(rng.standard_normal((N, 3)) * [1, 1e3, 1] + 5, columns=list("abc"))
    effects = rng.standard_normal(LEVELS)[codes]
    table["c"] += effects
    y = (table.a + 2 * effects + rng.standard_normal(N)).to_numpy()
    return table.assign(g=pd.Categorical(codes)), np.hstack([table, np.eye(LEVELS)[codes]]), y


FOLDS = np.arange(N) % 3
MODELS = [
    Ridge(CV(FOLDS, alphas=[10, 0.1, 1e-4])),
    Ridge(CV(FOLDS, alphas=[10, 0.1]), fit_intercept=False, standardize=False),
    Ridge(CV(FOLDS, alphas=[1, 0.01]), keep=[0]),
    Lasso(CV(FOLDS, alphas=[0.1, 0.03, 0.01]), tol=1e-8),
    Lasso(CV(FOLDS, alphas=[0.1, 0.03, 0.02]), post=True, tol=1e-8),
    ElasticNet(CV(FOLDS, alphas=[0.1, 0.01]), fit_intercept=False, tol=1e-8),
    ElasticNet("bic", tol=1e-8),
    Lava(CV(FOLDS, alphas=[0.1, 0.02]), ridge=0.5, tol=1e-8),
    Lasso(CV(np.arange(N) % 40, alphas=[0.1, 0.02]), bounds=(0, None), tol=1e-8),
    SqrtLasso(CV(FOLDS, alphas=[0.1, 0.02]), standardize=False, tol=1e-8),
    Bridge(CV(FOLDS, alphas=[0.1, 0.02]), q=1.5, tol=1e-8),
    GroupLasso(CV(FOLDS, alphas=[0.3, 0.1, 0.01]), groups=[[0], [1], [2], range(3, 303)], tol=1e-8),
]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_factor_equals_its_stored_indicators(model, is_weighted):
    table, matrix, y = panel()
    weights = 1.0 + np.arange(N) % 4 if is_weighted else None
    found, stored = (clone(model).fit(X, y, sample_weight=weights) for X in (table, matrix))
    assert found.alpha_ == pytest.approx(stored.alpha_)
    assert_allclose(found.predict(table), stored.predict(matrix), atol=1e-5)
    assert_allclose(found.path_.losses, stored.path_.losses, rtol=1e-6)
    if hasattr(found, "cv_"):
        assert_allclose(found.cv_.mean, stored.cv_.mean, rtol=1e-5)
    else:
        assert_allclose(found.ic_.dof, stored.ic_.dof, rtol=1e-6)


def awkward_panel():
    """With a term that the levels span, two near copies, and one giant level."""
    table, _, y = panel()
    codes = np.where(np.arange(N) < N // 2, table.g.cat.codes, 0)
    indicators = np.eye(LEVELS)[codes]
    table = table.assign(b=np.sin(codes), c=table.a + 1e-5 * table.c, g=pd.Categorical(codes))
    return table, np.hstack([table[list("abc")], indicators]), y


@pytest.mark.parametrize("model", [Lasso(), ElasticNet(), Ridge(), MCP()], ids=repr)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_terms_that_the_levels_span_are_solved(model, is_streamed):
    table, matrix, y = awkward_panel()
    whole = table.assign(y=y)
    source = Chunks(lambda: [whole[:700], whole[700:]]) if is_streamed else whole
    model = clone(model).fit(source, "y")
    assert model.path_.kkt.max() <= 1e-4
    assert kkt_violation(model, matrix, y) <= 1.01e-4


@pytest.mark.parametrize("make", [panel, awkward_panel])
@pytest.mark.parametrize("keeps", [False, True])
def test_unpenalised_levels_are_fixed_effects(make, keeps):
    table, matrix, y = make()
    model = Lasso(1e3, keep=["g", "a"]) if keeps else Lasso(0)
    columns = np.delete(matrix, [1, 2] if keeps else [], axis=1)
    expected = columns @ np.linalg.lstsq(columns, y, rcond=1e-13)[0]
    assert_allclose(model.fit(table, y).predict(table), expected, atol=1e-5)


@pytest.mark.parametrize("make", [panel, awkward_panel])
@pytest.mark.parametrize("alpha", ["plugin", 0.01, 0])
@pytest.mark.parametrize("clusters", [None, np.arange(N) // 40], ids=["rows", "clusters"])
def test_an_effect_beside_a_factor_equals_one_beside_its_indicators(make, alpha, clusters):
    table, matrix, y = make()
    table, matrix = table.drop(columns="c"), np.delete(matrix, 2, axis=1)
    rng = np.random.default_rng(3)
    z = rng.standard_normal(N)
    d = z + 5 * matrix[:, 2:] @ rng.standard_normal(LEVELS) + rng.standard_normal(N)
    given = {"treatment": d, "clusters": clusters, "sample_weight": 1.0 + np.arange(N) % 4}
    for model, more in (DoubleLasso(alpha=alpha), {}), (IVLasso(alpha=alpha), {"instruments": z}):
        found, stored = (clone(model).fit(X, y + d, **given, **more) for X in (table, matrix))
        assert_allclose(found.conf_int(), stored.conf_int(), rtol=1e-4)


def test_ridge_has_its_degrees_of_freedom_on_a_stream():
    table, matrix, y = panel()
    table["y"] = y
    model = Ridge("aic").fit(Chunks(lambda: [table[:1000], table[1000:]]), "y")
    values = np.linalg.eigvalsh(np.corrcoef(matrix.T)).clip(0)[1:, None]
    assert_allclose(model.ic_.dof, (values / (values + model.ic_.alphas)).sum(axis=0), rtol=1e-6)
    assert 0 < model.ic_.values.argmin() < len(model.ic_.values) - 1


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_gradient_steps_reach_the_optimum(loss):
    table, matrix, y = panel()
    y, groups = draw(loss, y), np.arange(3 + LEVELS).clip(max=3)
    model = GroupLasso(0.004, groups=groups, loss=loss, tol=1e-7).fit(table, y)
    assert len(model.selected_) > LEVELS
    assert kkt_violation(model, matrix, y, groups=groups) < 2e-7


@pytest.mark.parametrize("degree", [1, 3])
def test_splines_on_many_rows_equal_those_on_few(degree):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((300, 3)) * [1, 1e-60, 1] + [1e6, 0, 0]
    X[:, 2] = rng.choice([0, 0.01, 0.02, 1, 1.01, 5], 300)
    y = np.sin(2 * X[:, 0]) + np.abs(X[:, 1]) * 1e60 + X[:, 2] + rng.standard_normal(300) / 9
    terms = basis.spline(4, degree=degree) + basis.polynomial(2)
    model = Lasso(0.001, basis=terms).fit(X, y)
    new = X.mean(axis=0) + 2 * X.std(axis=0) * rng.standard_normal((3000, 3))
    by_hundreds = np.concatenate([model.predict(part) for part in np.split(new, 30)])
    assert_allclose(model.predict(new), by_hundreds, atol=1e-9)


@pytest.mark.parametrize("clusters", [None, np.arange(N) // 4], ids=["rows", "clusters"])
def test_a_quantile_drawn_by_term_equals_one_drawn_by_row(clusters, monkeypatch):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((N, 20)) + 3 * rng.standard_normal((N, 1))
    y = X[:, 0] + rng.standard_normal(N)
    model = Lasso(PlugIn(quantile="simulated"))
    by_term = model.fit(X, y, clusters=clusters).alpha_
    monkeypatch.setattr("riata.data.scores._MOST_SCORES", 0)
    assert by_term == pytest.approx(model.fit(X, y, clusters=clusters).alpha_, rel=0.06)
    assert by_term < 0.9 * Lasso("plugin").fit(X, y, clusters=clusters).alpha_
