"""`Budget` and `ridge_factor`, against CVXPY and against the fits that they must equal."""

import cvxpy as cp
import numpy as np
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import simulate
from riata import CV, Budget, ElasticNet, Lasso, Lava, Ridge
from sklearn.base import clone
from test_oracles import convex_penalty

X, Y = simulate(60, 9, seed=2)
FACTORS = np.array([1, 2, 0, 1, 0.5, 1, 1, 3, 1])
STRETCHES = np.array([0.1, 8, 5, 1, 30, 0.02, 1, 2, 0.5])


def solved(objective, *constraints):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


def mean_loss(model, X, y, b):
    eta = X @ b + cp.Variable()
    if getattr(model, "loss", "squared") == "logistic":
        return cp.sum(cp.logistic(eta) - cp.multiply(y, eta)) / len(y)
    return cp.sum_squares(y - eta) / (2 * len(y))


@pytest.mark.parametrize(
    "model",
    [
        Lasso(),
        Lasso(loss="logistic"),
        riata.SqrtLasso(),
        Ridge(),
        ElasticNet(l1_ratio=0.3),
        riata.Bridge(q=1.5),
        riata.GroupLasso(groups=np.arange(9) // 3),
        riata.FusedLasso(l1_ratio=0.3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("standardize", [True, False])
def test_a_budget_solves_the_constrained_problem(model, standardize):
    y = 1.0 * (np.median(Y) < Y) if getattr(model, "loss", None) == "logistic" else Y
    options = {"penalty_factor": FACTORS, "standardize": standardize, "tol": 1e-8}
    model = clone(model).set_params(alpha=Budget(0.4), **options).fit(X, y)
    b, units = cp.Variable(9), X.std(axis=0) if standardize else np.ones(9)
    solved(mean_loss(model, X, y, b), convex_penalty(model, b, units, FACTORS) <= 0.4)
    assert_allclose(model.coef_ * X.std(axis=0), b.value * X.std(axis=0), atol=2e-4)
    assert_allclose(model.set_params(alpha=model.alpha_).fit(X, y).coef_, b.value, atol=1e-3)


@pytest.mark.parametrize("limit", [1e-3, 0.5, 2])
def test_a_budget_is_spent_on_several_outputs_and_on_streams(limit, tmp_path):
    y = np.column_stack([Y, X[:, 4] - Y])
    model = Lasso(Budget(limit), tol=1e-8).fit(X, y)
    assert_allclose(np.sum(np.abs(model.coef_) * X.std(axis=0)), limit, rtol=1e-5)
    streamed = clone(model).fit(riata.Chunks(lambda: iter([X[:25], X[25:]])), y)
    assert_allclose(streamed.coef_, model.coef_, atol=1e-6)
    model.save(tmp_path / "model")
    assert riata.load(tmp_path / "model").alpha.limit == limit


def test_a_budget_that_does_not_bind_gives_least_squares():
    for kind in Lasso, Ridge:
        model = kind(Budget(1e4)).fit(X, Y)
        assert model.alpha_ == 0
        assert_allclose(model.coef_, Lasso(0).fit(X, Y).coef_)
    assert_allclose(Lasso(Budget(1e4)).fit(X[:6], Y[:6]).predict(X[:6]), Y[:6], atol=1e-4)


def test_post_refits_the_terms_that_a_budget_selects():
    shrunk, refit = (Lasso(Budget(1), post=post).fit(X, Y) for post in (False, True))
    assert refit.selected_ == shrunk.selected_
    is_in = shrunk.coef_ != 0
    assert_allclose(refit.coef_[is_in], Lasso(0).fit(X[:, is_in], Y).coef_)


@pytest.mark.parametrize("case", ["tall", "wide", "sparse", "bounded", "raw"])
@pytest.mark.parametrize(
    "model",
    [
        ElasticNet(0.2),
        ElasticNet(0.2, l1_ratio=0),
        ElasticNet(0.03, loss="logistic"),
        Lava(0.15, ridge=1.5),
    ],
    ids=repr,
)
def test_each_part_has_its_own_loadings(model, case):
    rows = 8 if case == "wide" else 60
    x, y = X[:rows] * (X[:rows] > 0 if case == "sparse" else 1), Y[:rows]
    if getattr(model, "loss", None) == "logistic":
        y = np.resize([1.0, 0], rows) if case == "wide" else 1.0 * (np.median(y) < y)
    model = clone(model).set_params(penalty_factor=FACTORS, ridge_factor=STRETCHES, tol=1e-8)
    model.set_params(bounds=(0, None) if case == "bounded" else None, standardize=case != "raw")
    model.fit(sp.csc_array(x) if case == "sparse" else x, y)

    b, dense, units = cp.Variable(9), cp.Variable(9), np.ones(9) if case == "raw" else x.std(axis=0)
    t, second = cp.multiply(units, b), FACTORS * STRETCHES / 2
    if isinstance(model, Lava):
        penalty = 0.15 * FACTORS @ cp.abs(t - dense) + 1.5 * second @ dense**2
    else:
        ratio = model.l1_ratio
        penalty = model.alpha * (ratio * FACTORS @ cp.abs(t) + (1 - ratio) * second @ t**2)
    solved(mean_loss(model, x, y, b) + penalty, *[b >= 0] * (case == "bounded"))
    assert_allclose(model.coef_ * units, b.value * units, atol=2e-4)
    if isinstance(model, Lava):
        assert_allclose(
            (model.dense_coef_ * units)[FACTORS > 0], dense.value[FACTORS > 0], atol=2e-4
        )


def test_folds_screens_criteria_and_budgets_see_the_ridge_factors():
    # Three times the ridge part of an even mix is the mix 1 to 3 at twice the alpha.
    ours, same = (
        ElasticNet(ridge_factor=np.full(9, 3), tol=1e-9),
        ElasticNet(l1_ratio=0.25, tol=1e-9),
    )
    alphas = np.array([0.5, 0.1, 0.02])
    for model, scale in (ours, 1), (same, 2):
        model.set_params(alpha=CV(3, alphas=scale * alphas), screen=riata.SIS(5)).fit(X, Y)
    assert_allclose(ours.cv_.mean, same.cv_.mean, rtol=1e-6)
    for model in ours, same:
        model.set_params(alpha="bic", screen=None).fit(X, Y)
    assert_allclose(ours.ic_.dof[1:20], same.ic_.dof[1:20], rtol=1e-6)
    for model, scale in (ours, 2), (same, 1):
        model.set_params(alpha=Budget(scale * 0.5)).fit(X, Y)
    assert_allclose(ours.coef_, same.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(Budget(0)), "limit"),
        (Lasso(Budget(0.1), bounds={"x0": (5, 6)}), "within bounds"),
        (riata.MCP(Budget(1)), "convex"),
        (Lava(Budget(1), ridge=1), "lava"),
        (riata.AdaptiveLasso(Budget(1)), "adaptive"),
        (ElasticNet(ridge_factor={"x3": 0}), "ridge_factor.*x3"),
        (Lava(ridge_factor=[1, 2]), "ridge_factor needs an entry for each of the 9"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
