"""The group and fused lassos on problems that are hard for their solvers."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracles import minimum, simulate
from riata import CV, FusedLasso, GroupLasso, Lasso, basis


def optimum(X, y, penalty, low, high):
    coef = cp.Variable(X.shape[1])
    loss = cp.sum_squares(y - y.mean() - (X - X.mean(axis=0)) @ coef) / (2 * len(y))
    problem = cp.Problem(cp.Minimize(loss + penalty(coef)), [coef >= low, coef <= high])
    best = minimum(problem)

    def value_at(point):
        coef.value = point
        return problem.objective.value

    return best, value_at


@pytest.mark.parametrize(("n", "p"), [(30, 90), (200, 40)])
@pytest.mark.parametrize("bounds", [(-9, 9), (-0.1, 0.3), (0, 9), (0.01, 9)])
@pytest.mark.parametrize("ratio", ["group", 0, 0.4])
def test_paths_reach_the_optimum(n, p, bounds, ratio):
    X, y = simulate(n, p, rho=0.8)
    X[:, 7], labels = X[:, 6], np.random.default_rng(0).integers(0, p // 3, p)
    sd, rule = X.std(axis=0), CV(3, alphas=np.geomspace(2, 1e-3, 8))
    if ratio == "group":
        model = GroupLasso(rule, groups=labels, bounds=bounds).fit(X, y)
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]

        def penalty(b):
            return sum(np.sqrt(len(m)) * cp.norm(cp.multiply(sd[m], b[m])) for m in members)
    else:
        model = FusedLasso(rule, l1_ratio=ratio, bounds=bounds).fit(X, y)

        def penalty(b):
            return (1 - ratio) * cp.norm1(cp.diff(b)) + ratio * cp.norm1(cp.multiply(sd, b))

    for index in (2, 7):
        alpha = model.path_.alphas[index]
        best, value_at = optimum(X, y, lambda b, alpha=alpha: alpha * penalty(b), *bounds)
        assert value_at(model.path_.dense(index)) == pytest.approx(best, rel=1e-5)


def test_a_factor_is_in_or_out_whole():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(list("abcde"), 400) for name in "uvw"})
    y = (frame["v"] == "a") + 0.3 * rng.standard_normal(400)
    model = GroupLasso(CV(rule="1se")).fit(frame, y)
    assert model.selected_ == [f"v[{level}]" for level in "abcde"]
    assert list(model.path_.sizes[:2]) == [0, 5]


def test_ways_to_name_groups_agree():
    X, y = simulate(50, 5)
    ways = [
        ["a", "a", "b", "c", "b"],
        [[0, 1], ["x2", "x4"]],
        {"x0": 1, "x1": 1, "x2": 2, "x4": 2},
        {"first": ["x0", "x1"], "second": [2, 4]},
    ]
    first, *others = (GroupLasso(0.1, groups=way, tol=1e-9).fit(X, y).coef_ for way in ways)
    np.testing.assert_allclose(others, [first] * 3, atol=1e-8)
    with pytest.raises(ValueError, match="overlap"):
        GroupLasso(0.1, groups=[[0, 1], [1, 2]]).fit(X, y)


@pytest.mark.parametrize("terms", [None, basis.polynomial(2)])
def test_wide_groups_are_certified(terms):
    X, y = simulate(120, 900 if terms is None else 41, density=0.1 if terms is None else 1)
    p = 900 if terms is None else 902
    model = GroupLasso(CV(3), groups=np.arange(p) // 2, basis=terms)
    model.fit(sp.csr_array(X) if terms is None else X, y)
    Z = X if terms is None else terms.fit_transform(X)
    errors = y - model.predict(X, model.path_.alphas[-1])
    gradient = (Z.T @ errors / len(y) / Z.std(axis=0)).reshape(-1, 2)
    assert np.linalg.norm(gradient, axis=1).max() / model.path_.alphas[-1] == pytest.approx(
        np.sqrt(2), rel=2e-4
    )


def test_fused_coefficients_are_exactly_equal():
    X, _ = simulate(300, 30, rho=0)
    y = X @ np.repeat([0, 2, -1], 10) + np.random.default_rng(1).standard_normal(300)
    model = FusedLasso("bic").fit(X, y)
    assert len(np.unique(model.path_.dense(0))) == 1 < len(np.unique(model.path_.dense(1)))
    assert 3 <= len(np.unique(model.coef_)) <= 8
    np.testing.assert_allclose(
        FusedLasso(0.1, l1_ratio=1).fit(X, y).coef_, Lasso(0.1).fit(X, y).coef_
    )
