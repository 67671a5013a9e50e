"""Optimality, and the identities between ways of storing and splitting the same problem."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from oracles import dataset, demean, kkt_violation, respond, reviews, simulate
from riata import (
    CV,
    MCP,
    SCAD,
    SIS,
    Bridge,
    ElasticNet,
    Lasso,
    LogisticLasso,
    PoissonLasso,
    SqrtLasso,
    basis,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.preprocessing import PolynomialFeatures

TOL = 1.01e-4
CLASSES = [Lasso, ElasticNet, SqrtLasso, SCAD, MCP, LogisticLasso, PoissonLasso]
GRID = np.geomspace(0.6, 0.03, 12)
SHAPES = {"tall": (400, 12, 1.0), "wide": (60, 300, 1.0), "sparse": (500, 600, 0.02)}


def stored(shape, seed=0):
    n, p, density = SHAPES[shape]
    X, y = simulate(n, p, seed, density=density)
    return (sp.csc_array(X) if density < 1 else X), y


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", CLASSES)
def test_paths_are_optimal(kind, shape):
    X, y = stored(shape)
    grid = GRID[:5] if kind is SqrtLasso and shape == "wide" else GRID
    model = kind(CV(3, alphas=grid))
    y = respond(model, y)
    assert kkt_violation(model.fit(X, y), X, y) < TOL
    assert model.path_.kkt.max() <= 1e-4
    assert model.path_.sizes[-1] > 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [Lasso, ElasticNet, MCP, LogisticLasso])
@pytest.mark.parametrize(("standardize", "intercept"), [(True, False), (False, True)])
def test_paths_are_optimal_with_every_option(kind, shape, standardize, intercept):
    X, y = stored(shape, 1)
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 4, len(y))
    factors = np.r_[0, np.inf, rng.uniform(0.5, 2, X.shape[1] - 2)]
    bounds = rng.choice([-np.inf, -0.05, 0], X.shape[1]), rng.choice([np.inf, 0.1], X.shape[1])
    options = {"penalty_factor": factors, "bounds": bounds, "standardize": standardize}
    model = kind(CV(3, alphas=GRID / 3), fit_intercept=intercept, **options)
    y = respond(model, y)
    with warnings.catch_warnings():
        # The few nonzeros of the unpenalised column may have one class in a fold.
        warnings.filterwarnings("ignore", r"1 fold\(s\) have no finite fit")
        model.fit(X, y, sample_weight=weights)
    assert kkt_violation(model, X, y, weights, factors=factors, bounds=bounds) < TOL


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("q", [0.3, 0.8, 1.3, 2])
def test_bridge_is_stationary(q, shape):
    X, y = stored(shape)
    model = Bridge(CV(3, alphas=GRID / 2), q=q, tol=1e-7).fit(X, y)
    assert kkt_violation(model, X, y) < 1e-3


@pytest.mark.parametrize("name", ["riboflavin", "colon", "we8there"])
def test_real_paths_are_optimal(name):
    if name == "we8there":
        X, y = reviews()
    else:
        frame = dataset(name)
        y = frame.pop("y" if name == "riboflavin" else "tumor").to_numpy(float)
        X = frame.to_numpy()
    largest = Lasso(CV(3)).fit(X, y).path_.alphas[0]
    least = 1e-2 if name == "we8there" else 1e-5
    model = Lasso(CV(3, alphas=np.geomspace(largest, least * largest, 30))).fit(X, y)
    assert kkt_violation(model, X, y) < TOL


@pytest.mark.parametrize("ratio", [1, 0.4])
@pytest.mark.parametrize("shape", SHAPES)
def test_agrees_with_scikit_learn(shape, ratio):
    X, y = stored(shape)
    X = X.toarray() if sp.issparse(X) else X
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    ours = ElasticNet(0.02, l1_ratio=ratio, standardize=False, tol=1e-8).fit(
        X, y, sample_weight=weights
    )
    theirs = sklearn.linear_model.ElasticNet(0.02, l1_ratio=ratio, tol=1e-13, max_iter=10**6)
    theirs.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-6)


@pytest.mark.parametrize(
    ("n", "d", "degree", "density"),
    [
        (80, 40, 2, 1),
        (9000, 70, 2, 1),
        (70, 9, 3, 1),
        (60, 5, 6, 1),
        (300, 25, 2, 0.04),
        (300, 9, 3, 0.1),
    ],
)
def test_lazy_equals_stored(n, d, degree, density):
    X, y = simulate(n, d, density=density)
    y = y + X[:, 0] * X[:, 1] / 2
    Z = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    options = {"alpha": CV(3, alphas=GRID), "extrapolate": None, "tol": 1e-7}
    terms = basis.polynomial(degree, center=False, min_count=0)
    lazy = Lasso(basis=terms, **options).fit(sp.csr_array(X) if density < 1 else X, y)
    plain = Lasso(**options).fit(Z, y)
    assert kkt_violation(lazy, Z, y) < 1e-6
    np.testing.assert_allclose(lazy.predict(X, GRID[-1]), plain.predict(Z, GRID[-1]), atol=1e-5)
    if density == 1:
        np.testing.assert_allclose(lazy.cv_.mean, plain.cv_.mean, rtol=1e-5)


@pytest.mark.parametrize("kind", [Lasso, ElasticNet, LogisticLasso, PoissonLasso])
def test_sparse_equals_dense(kind):
    X, y = simulate(900, 700, density=0.03)
    X[:, 0] += 1e4
    model = kind(CV(4, alphas=np.geomspace(0.1, 0.01, 10)), tol=1e-7)
    y = respond(model, y)
    model.fit(X, y)
    dense = model.path_.coefs.toarray(), model.cv_.mean
    model.fit(sp.csr_array(X), y)
    assert model.path_.sizes[-1] > 150
    np.testing.assert_allclose(model.path_.coefs.toarray(), dense[0], atol=1e-5)
    np.testing.assert_allclose(model.cv_.mean, dense[1], rtol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "options",
    [{}, {"post": True}, {"screen": SIS(8)}, {"screen": SIS(8, rounds=2)}, {"keep": [5]}],
    ids=str,
)
@pytest.mark.parametrize("folds", [ShuffleSplit(2, random_state=0), TimeSeriesSplit(2), None])
def test_cross_validation_equals_separate_fits(shape, options, folds):
    X, y = stored(shape)
    X, rows = (X.tocsr() if sp.issparse(X) else X), np.arange(len(y))
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    splits = (
        list(folds.split(rows)) if folds else [(rows[rows % 3 != k], rows[k::3]) for k in range(3)]
    )
    grid = [0.5, 0.3, 0.15]
    model = Lasso(CV(folds or rows % 3, alphas=grid), tol=1e-8, **options).fit(
        X, y, sample_weight=weights
    )
    for alpha, pooled in zip(grid, model.cv_.mean, strict=True):
        errors = []
        for train, test in splits:
            alone = Lasso(alpha, tol=1e-8, **options).fit(
                X[train], y[train], sample_weight=weights[train]
            )
            errors.append((y[test] - alone.predict(X[test])) ** 2)
        held = np.concatenate([test for _, test in splits])
        assert pooled == pytest.approx(
            np.average(np.concatenate(errors), weights=weights[held]), rel=1e-6
        )


def test_held_out_terms_are_limited_to_the_training_range():
    X, y = simulate(90, 3)
    X[0, 0], y = 40, y + X[:, 0] ** 2
    terms, folds = basis.polynomial(3, center=False), np.arange(90) % 3
    model = Lasso(CV(folds, alphas=[0.05]), basis=terms, tol=1e-8).fit(X, y)
    errors = [
        y[folds == k]
        - Lasso(0.05, basis=terms, tol=1e-8)
        .fit(X[folds != k], y[folds != k])
        .predict(X[folds == k])
        for k in range(3)
    ]
    assert model.cv_.mean[0] == pytest.approx(np.mean(np.concatenate(errors) ** 2))
    assert model.cv_.mean[0] < 0.1 * model.set_params(extrapolate=None).fit(X, y).cv_.mean[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_absorbing_equals_demeaning(shape):
    X, y = stored(shape)
    Z, rng = X.toarray() if sp.issparse(X) else X, np.random.default_rng(0)
    levels, weights = np.arange(len(y)) // 6, rng.uniform(0.5, 2, len(y))
    y, rule = y + 5 * np.sin(levels), CV(levels % 3, alphas=GRID)
    absorbed = Lasso(rule, tol=1e-8).fit(X, y, sample_weight=weights, absorb=levels)
    within = [demean(values, weights, levels) for values in (Z, y)]
    plain = Lasso(rule, tol=1e-8).fit(*within, sample_weight=weights)
    np.testing.assert_allclose(
        absorbed.path_.coefs.toarray(), plain.path_.coefs.toarray(), atol=1e-6
    )
    np.testing.assert_allclose(absorbed.cv_.mean, plain.cv_.mean, rtol=1e-6)
    np.testing.assert_allclose(
        y - absorbed.predict(X, absorb=levels), within[1] - plain.predict(within[0]), atol=1e-6
    )
    with pytest.warns(UserWarning, match="New levels"):
        average = absorbed.predict(X, absorb=-1 - levels)
    np.testing.assert_allclose(weights @ average, weights @ y)
    with pytest.raises(ValueError, match="needs absorb"):
        absorbed.predict(X)


@pytest.mark.parametrize("shape", SHAPES)
def test_post_is_least_squares_on_the_selected_terms(shape):
    X, y = stored(shape)
    selected = np.flatnonzero(Lasso(0.08).fit(X, y).coef_)
    Z = (X.toarray() if sp.issparse(X) else X)[:, selected]
    expected = np.linalg.lstsq(np.column_stack([Z, np.ones(len(y))]), y, rcond=None)[0]
    model = Lasso(0.08, post=True).fit(X, y)
    np.testing.assert_allclose([*model.coef_[selected], model.intercept_], expected, atol=1e-8)


@pytest.mark.parametrize("shape", [*SHAPES, "lazy"])
def test_threads_change_nothing(shape):
    X, y = simulate(1500, 50) if shape == "lazy" else stored(shape)
    terms = basis.polynomial(2) if shape == "lazy" else None
    one, many = (Lasso(basis=terms, n_jobs=threads).fit(X, y) for threads in (1, 5))
    np.testing.assert_array_equal(one.path_.coefs.toarray(), many.path_.coefs.toarray())
    np.testing.assert_array_equal(one.cv_.mean, many.cv_.mean)


def test_screening_does_not_flatter_pure_noise():
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((100, 60)), rng.standard_normal(100)
        curve = Lasso(basis=basis.polynomial(2), screen=SIS(30)).fit(X, y).cv_
        ratios.append([curve.mean.min() / y.var(), curve.mean[-1] / y.var()])
    best, last = np.mean(ratios, axis=0)
    assert best > 0.97
    assert last > 1.2


def test_iterated_screening_finds_a_term_that_matters_only_jointly():
    rng = np.random.default_rng(0)
    common, X = rng.standard_normal((200, 1)), rng.standard_normal((200, 500))
    X = np.column_stack([common, X + common])
    y = X[:, 1:4].sum(axis=1) - 3 * X[:, 0] + 0.1 * rng.standard_normal(200)
    assert "x0" not in Lasso(0.02, screen=SIS(20)).fit(X, y).selected_
    assert "x0" in Lasso(0.02, screen=SIS(20, rounds=3)).fit(X, y).selected_


@pytest.mark.parametrize(("n", "p", "noise"), [(200, 40, 0.01), (100, 400, 0.02), (100, 400, 3)])
def test_the_automatic_grid_holds_the_minimum(n, p, noise):
    X, y = simulate(n, p, noise=noise)
    model = Lasso().fit(X, y)
    assert model.path_.sizes[0] == 0 < Lasso(0.999 * model.path_.alphas[0]).fit(X, y).coef_.any()
    assert model.alpha_ > model.cv_.alphas[-1]
    assert model.cv_.alpha_1se >= model.cv_.alpha_min == model.alpha_


def test_failing_to_converge_says_where():
    X, y = stored("wide")
    with pytest.warns(ConvergenceWarning, match=r"alpha=0\.0\d+ on (fold \d|all rows)"):
        model = Lasso(CV(3, alphas=[0.01]), max_iter=1).fit(X, y)
    assert model.kkt_ > 1e-4


def test_square_root_reports_where_it_interpolates():
    X, y = stored("wide")
    assert not SqrtLasso(0.4).fit(X, y).interpolates_
    with pytest.warns(UserWarning, match="interpolates"):
        model = SqrtLasso(0.01).fit(X, y)
    assert model.interpolates_
    np.testing.assert_allclose(model.predict(X), y, atol=1e-3)


@pytest.mark.parametrize(("n", "p"), [(70, 6), (40, 90)])
def test_leave_one_out_equals_separate_fits(n, p):
    X, y = simulate(n, p)
    X[3, 1] = 1e5
    model = Lasso(CV("loo", alphas=[0.3, 0.1]), tol=1e-8).fit(X, y)
    alone = Lasso(0.1, tol=1e-8)
    errors = [
        y[k] - alone.fit(np.delete(X, k, 0), np.delete(y, k)).predict(X[[k]]) for k in range(n)
    ]
    assert model.cv_.mean[1] == pytest.approx(np.mean(np.square(errors)), rel=1e-6)


def test_products_of_factors_on_many_equal_rows():
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=(9000, 3))
    y = np.sin(codes.prod(axis=1)) + rng.standard_normal(9000)
    a, b, c = (basis.categorical([column]) for column in range(3))
    model = Lasso(CV(3, alphas=[0.05, 0.03]), basis=a * b * c).fit(codes, y)
    assert model.path_.sizes[-1] > 20
    assert kkt_violation(model, model.basis.fit_transform(codes), y) < TOL


def test_many_folds_share_one_automatic_grid():
    X, y = simulate(120, 200)
    automatic = Lasso(CV(40)).fit(X, y).cv_
    given = Lasso(CV(40, alphas=automatic.alphas)).fit(X, y).cv_
    np.testing.assert_allclose(automatic.mean, given.mean, rtol=1e-4)
    assert automatic.alpha_min > automatic.alphas[-1]


@pytest.mark.parametrize("shape", [(1, 3), (5, 1), (9, 70_000), (4_100, 131)])
@pytest.mark.parametrize(
    "store", [np.asarray, np.asfortranarray, np.float32, sp.csr_array, sp.csc_matrix]
)
def test_predict_multiplies_and_minds_faults_only_in_the_columns_that_it_uses(shape, store):
    rng, width = np.random.default_rng(0), shape[1]
    training = rng.standard_normal((12, width))
    factors = np.append(np.ones(width - 1), np.inf)
    model = Lasso(0.1, penalty_factor=factors, missing="error").fit(training, training[:, 0])
    X = np.round(4 * rng.standard_normal(shape))
    np.testing.assert_allclose(
        model.predict(store(X)), X @ model.coef_ + model.intercept_, atol=1e-12
    )
    for value, fault in (np.nan, "a missing value"), (-np.inf, "infinity"):
        spoilt = X.copy()
        spoilt[-1, -1] = value
        np.testing.assert_allclose(model.predict(store(spoilt)), model.predict(X), atol=1e-12)
        spoilt[-1, 0] = value
        if model.coef_[0]:
            with pytest.raises(ValueError, match=f"'x0' has {fault}.* row {len(X) - 1}$"):
                model.predict(store(spoilt))


@pytest.mark.parametrize("shape", [(80, 6), (20, 40)])
@pytest.mark.parametrize("options", [{}, {"post": True}, {"screen": SIS(4)}, {"alpha": "plugin"}])
def test_the_path_knows_the_deviations_of_its_terms(shape, options):
    X, y = simulate(*shape, noise=0.1)
    X = X * np.arange(1, shape[1] + 1)
    path = Lasso(**options).fit(X, y, sample_weight=np.arange(len(y)) % 2).path_
    np.testing.assert_allclose(path.deviations, X[1::2, path.used()].std(axis=0))
