"""Fits large enough for single precision and for borders, on data that could mislead either."""

import numpy as np
import pytest
from oracles import kkt_violation, respond, simulate
from riata import CV, ElasticNet, GroupLasso, Lasso, LogisticLasso, PoissonLasso

TOL = 1.01e-4
GRID = np.geomspace(0.3, 0.004, 14)


def plain(X, rng):
    return X


def far_from_zero(X, rng):
    return X + 10 ** rng.uniform(0, 7, X.shape[1])


def badly_scaled(X, rng):
    return X * 10 ** rng.uniform(-30, 30, X.shape[1])


def near_copies(X, rng):
    X[:, 1::2] = X[:, ::2] + X[:, 1::2] * 10 ** rng.uniform(-7, -1, X.shape[1] // 2)
    return X


def outliers(X, rng):
    X[rng.integers(0, len(X), 50), rng.integers(0, X.shape[1], 50)] *= 1e4
    return X


def one_hot(X, rng):
    return np.eye(4)[rng.integers(0, 4, (len(X), X.shape[1] // 4))].reshape(X.shape)


FAULTS = [plain, far_from_zero, badly_scaled, near_copies, outliers, one_hot]


def table(shape, fault=plain):
    X, y = simulate(*shape, 3)
    return fault(X, np.random.default_rng(0)), y


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("shape", [(600, 1800), (700, 600)])
@pytest.mark.parametrize("kind", [Lasso, LogisticLasso])
def test_large_faces_are_optimal(kind, shape, fault):
    X, y = table(shape, fault)
    model = kind(CV(2, alphas=GRID / (3 if kind is LogisticLasso else 1)))
    y = respond(model, y)
    assert kkt_violation(model.fit(X, y), X, y) < TOL
    assert model.path_.sizes[-1] > 200


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize("kind", [Lasso, ElasticNet, PoissonLasso])
def test_the_certificate_is_the_true_violation_or_more(kind, tol):
    X, y = table((600, 1800))
    model = kind(0.01, tol=tol)
    y = respond(model, y)
    assert kkt_violation(model.fit(X, y), X, y) - 1e-11 <= model.kkt_ <= tol


@pytest.mark.parametrize("kind", [Lasso, LogisticLasso])
def test_large_faces_keep_every_option(kind):
    (X, y), rng = table((800, 1400)), np.random.default_rng(1)
    weights = rng.integers(0, 4, len(y))
    factors = np.r_[0, 0, np.inf, 10 ** rng.uniform(-0.5, 0.5, 1397)]
    bounds = rng.choice([-np.inf, -0.02, 0], 1400), rng.choice([np.inf, 0.03], 1400)
    model = kind(CV(2, alphas=GRID), penalty_factor=factors, bounds=bounds)
    y = respond(model, y)
    model.fit(X, y, sample_weight=weights)
    assert kkt_violation(model, X, y, weights, factors=factors, bounds=bounds) < TOL
    assert model.path_.sizes[-1] > 200


@pytest.mark.parametrize("shape", [(600, 900), (1000, 400), (60, 100), (200, 100)])
@pytest.mark.parametrize("kind", [Lasso, LogisticLasso])
def test_the_first_of_two_equal_terms_takes_the_coefficient(kind, shape):
    X, y = table(shape)
    model, both = kind(CV(2, alphas=GRID / 2)), np.hstack([X, X])
    y = respond(model, y)
    assert kkt_violation(model.fit(both, y), both, y) < TOL
    assert model.path_.sizes[-1] > min(shape) / 3
    assert model.path_.coefs[:, shape[1] :].nnz == 0


@pytest.mark.parametrize("kind", [Lasso, LogisticLasso, GroupLasso])
@pytest.mark.parametrize("shape", [(600, 1800), (40_000, 30)])
def test_threads_change_nothing_in_one_large_fit(kind, shape):
    X, y = table(shape)
    y = np.column_stack([y, y[::-1], y**2]) if kind is GroupLasso else respond(kind(), y)
    alpha = 0.05 if kind is GroupLasso else 0.005
    one, three = (kind(alpha, n_jobs=n_jobs).fit(X, y).coef_ for n_jobs in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("seed", range(4))
def test_gradient_steps_on_rough_columns_end_within_the_tolerance(seed):
    X, y = simulate(300, 1500, seed, rho=0.0)
    classes = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))
    model = GroupLasso(CV(4), loss="logistic").fit(X, classes)
    assert model.path_.kkt.max() <= 1e-4
    assert {"x0", "x1"} <= set(model.selected_)
