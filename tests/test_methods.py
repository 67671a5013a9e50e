"""Ridge, lava, the adaptive lasso, stepwise selection and best subsets."""

from itertools import combinations

import numpy as np
import pytest
import riata
import scipy.sparse as sp
from oracles import H, h, kkt_violation, separate_fits, simulate
from riata import CV, IC, SIS, AdaptiveLasso, BestSubset, Lasso, Lava, Ridge, Stepwise, basis
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

SHAPES = [(60, 8), (24, 40)]


def weights_with_zeros(n, seed=1):
    weights = np.random.default_rng(seed).uniform(0.2, 3, n)
    weights[[3, 10]] = 0
    return weights


def mixed_factors(p):
    factors = np.random.default_rng(2).uniform(0.5, 2, p)
    factors[[1, 4, 5]] = 0, np.inf, 0
    return factors


def splits_of(labels):
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("centring", ["none", "mean", "levels"])
def test_the_ridge_path_is_optimal(shape, standardize, centring):
    X, y = simulate(*shape)
    X[:, 6], X[:, 7] = 0.1, X[:, 2]
    weights, factors = weights_with_zeros(len(y)), mixed_factors(shape[1])
    levels = np.arange(len(y)) % 4 if centring == "levels" else None
    settings = {"standardize": standardize, "fit_intercept": centring != "none"}
    model = Ridge(CV(3), penalty_factor=factors, **settings)
    model.fit(X, y, sample_weight=weights, absorb=levels)
    assert kkt_violation(model, X, y, weights, factors=factors, levels=levels) < 1e-6
    assert model.path_.kkt.max() < 1e-10


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_ridge_leaves_one_out_exactly(shape, standardize, intercept, weighted):
    X, y = simulate(shape[0] // 2, shape[1])
    n = len(y)
    X[:, 5] = np.arange(n) == 7
    weights = weights_with_zeros(n) if weighted else np.ones(n)
    alphas, factors = [3, 0.01], mixed_factors(shape[1])
    settings = {"fit_intercept": intercept, "standardize": standardize, "penalty_factor": factors}
    model = Ridge(CV("loo", alphas=alphas), **settings).fit(X, y, sample_weight=weights)
    centred = X - intercept * np.average(X, axis=0, weights=weights)
    frozen = X / np.sqrt(np.average(centred**2, axis=0, weights=weights)) if standardize else X
    models = [Ridge(alpha, **settings | {"standardize": False}) for alpha in alphas]
    expected = separate_fits(models, frozen, y, weights, splits_of(np.arange(n)))
    np.testing.assert_allclose(model.cv_.mean, expected, rtol=1e-8)


@pytest.mark.parametrize("shape", [(20, 2), (12, 5)])
def test_ridge_holds_an_outlying_row_when_it_is_left_out(shape):
    X, y = simulate(*shape)
    X[0, 0] = 40
    settings = {"basis": basis.polynomial(2, center=False), "standardize": False}
    model = Ridge(CV("loo", alphas=[0.1]), **settings).fit(X, y)
    splits = splits_of(np.arange(len(y)))
    expected = separate_fits([Ridge(0.1, **settings)], X, y, np.ones(len(y)), splits)
    np.testing.assert_allclose(model.cv_.mean, expected, rtol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_counts_its_degrees_of_freedom(shape):
    X, y = simulate(*shape)
    model = Ridge("aicc", keep=[0]).fit(X, y)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    gram, penalty = Z.T @ Z / len(y), np.diag(np.arange(shape[1]) > 0) * model.alpha_
    index = np.argmin(model.ic_.values)
    assert model.ic_.dof[index] == pytest.approx(np.trace(np.linalg.solve(gram + penalty, gram)))
    assert model.path_.losses[index] == pytest.approx(np.mean((y - model.predict(X)) ** 2))


@pytest.mark.parametrize("shape", SHAPES)
def test_unstandardised_ridge_survives_very_different_scales(shape):
    X, y = simulate(*shape)
    X[:, 3] *= 1e9
    model = Ridge(0.1, standardize=False, tol=1e-6).fit(X, y)
    Z, scales = (X - X.mean(axis=0)) / X.std(axis=0), X.std(axis=0)
    exact = np.linalg.solve(Z.T @ Z / len(y) + np.diag(0.1 / scales**2), Z.T @ y / len(y))
    np.testing.assert_allclose(model.coef_ * scales, exact, atol=1e-5)


def test_ridge_at_zero_is_the_shortest_interpolant():
    X, y = simulate(10, 30)
    model = Ridge(0, standardize=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(axis=0)) @ y, atol=1e-10)


def test_lava_splits_its_coefficients():
    model = Lava(1, ridge=1).fit(H, h)
    np.testing.assert_allclose(model.dense_coef_, [1, -1, 0.25], atol=1e-9)
    np.testing.assert_allclose(model.sparse_coef_, [1, 0, 0], atol=1e-9)
    assert model.sparse_coef_[1] == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_lava_searches_its_ridge(shape):
    X, y = simulate(*shape)
    rule, ridges = CV(3, alphas=[0.5, 0.1, 0.02]), [30, 1, 0.03]
    alone = [Lava(rule, ridge=ridge).fit(X, y) for ridge in ridges]
    best = min(alone, key=lambda model: model.cv_.mean.min())
    searched = Lava(rule, ridge=ridges).fit(X, y)
    assert (searched.ridge_, searched.alpha_) == (best.ridge_, best.alpha_)
    np.testing.assert_allclose(searched.coef_, best.coef_)


@pytest.mark.parametrize("shape", SHAPES)
def test_lava_counts_its_degrees_of_freedom(shape):
    X, y = simulate(*shape, noise=0.3)
    model = Lava("bic", ridge=20, tol=1e-9).fit(X, y)
    assert model.sparse_coef_.any()
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    gram, penalty = Z.T @ Z / len(y), np.diag(20.0 * (model.sparse_coef_ == 0))
    dof = model.ic_.dof[np.argmin(model.ic_.values)]
    assert dof == pytest.approx(np.trace(np.linalg.solve(gram + penalty, gram)))


def test_lava_beats_both_its_parts_on_a_sparse_plus_dense_signal():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 80))
    truth = np.append([4, -4], np.zeros(78)) + 0.15 * rng.standard_normal(80)
    y = X @ truth + rng.standard_normal(100)
    lava, *parts = (
        np.sum((kind(CV(5)).fit(X, y).coef_ - truth) ** 2) for kind in (Lava, Lasso, Ridge)
    )
    assert lava < min(parts)


@pytest.mark.parametrize("initial", [None, Ridge(CV(3)), Lasso("plugin", post=True)], ids=repr)
def test_the_adaptive_lasso_is_a_lasso_with_learnt_factors(initial):
    X, y = simulate(40, 50, noise=0.3)
    first = (initial or Lasso("aicc")).fit(X, y)
    with np.errstate(divide="ignore"):
        factors = 1 / np.abs(first.coef_ * X.std(axis=0)) ** 2
    model = AdaptiveLasso(0.01, power=2, initial=initial, tol=1e-8).fit(X, y)
    expected = Lasso(0.01, penalty_factor=factors, tol=1e-8).fit(X, y)
    assert model.coef_.any()
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)


def least_squares_loss(Z, y, weights, terms, intercept=True):
    columns = np.column_stack([np.full(len(y), float(intercept)), Z[:, list(terms)]])
    roots = np.sqrt(weights / weights.sum())
    coefs = np.linalg.lstsq(roots[:, None] * columns, roots * y, rcond=1e-10)[0]
    return np.sum((roots * (y - columns @ coefs)) ** 2)


@pytest.mark.parametrize("shape", [(60, 4), (24, 7)])
@pytest.mark.parametrize("intercept", [True, False])
def test_forward_selection_is_greedy_in_the_residual_sum_of_squares(shape, intercept):
    X, y = simulate(*shape)
    weights, terms = weights_with_zeros(len(y)), basis.polynomial(2, center=False)
    model = Stepwise(6, basis=terms, keep=[3], fit_intercept=intercept)
    model.fit(X, y, sample_weight=weights)
    Z, chosen = clone(terms).fit_transform(X), [3]
    for size in range(1, 7):
        losses = [
            least_squares_loss(Z, y, weights, [*chosen, j], intercept) for j in range(len(Z.T))
        ]
        chosen.append(int(np.argmin(losses)))
        assert model.path_.row(size)[0].tolist() == sorted(chosen)
        assert model.path_.losses[size] == pytest.approx(min(losses))
        errors = y - model.predict(X, size)
        assert np.average(errors**2, weights=weights) == pytest.approx(min(losses))


@pytest.mark.parametrize("p", [6, 250])
def test_both_directions_drop_a_term_that_others_make_useless(p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, p))
    X[:, 0] = X[:, 1] + X[:, 2] + 0.4 * X[:, 0]
    y = X[:, 1] + X[:, 2] + 0.05 * rng.standard_normal(200)
    assert "x0" in Stepwise(2).fit(X, y).selected_
    model = Stepwise(5, direction="both").fit(X, y)
    assert model.path_.row(2)[0].tolist() == [1, 2]
    for size in range(6):
        expected = least_squares_loss(X, y, np.ones(200), model.path_.row(size)[0])
        assert np.mean((y - model.predict(X, size)) ** 2) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [40, 12])
def test_best_subsets_match_brute_force(seed, n):
    X, y = simulate(n, 11, seed, rho=0.9, noise=3)
    X[:, 8], X[:, 9] = X[:, 0] - X[:, 1], 0.1
    weights = weights_with_zeros(n)
    model = BestSubset(6, keep=[10]).fit(X, y, sample_weight=weights)
    for size in range(7):
        subsets = combinations(range(9), size)
        least = min(least_squares_loss(X, y, weights, [*terms, 10]) for terms in subsets)
        errors = y - model.predict(X, size)
        assert np.average(errors**2, weights=weights) == pytest.approx(least)
        assert model.path_.losses[size] == pytest.approx(least)
        assert model.path_.sizes[size] == size + 1


@pytest.mark.parametrize("kind", [Stepwise, BestSubset])
@pytest.mark.parametrize("size", ["cv", "bic", IC("ebic"), CV(5, rule="1se")], ids=repr)
def test_subsets_stop_at_an_exact_fit(kind, size):
    model = kind(size).fit(*simulate(50, 12, noise=0))
    assert (model.size_, model.selected_) == (3, ["x0", "x1", "x2"])


def test_stepwise_goes_on_until_its_minimum_is_inside():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 120))
    y = X[:, :45].sum(axis=1) + 0.1 * rng.standard_normal(300)
    for size in ("ebic", CV(3)):
        model = Stepwise(size).fit(X, y)
        assert model.coef_[:45].all()
        assert model.size_ + 10 < len(model.path_.alphas) < 120


# Each method, and its parameter that CV chooses.
METHODS = {
    "ridge": (Ridge(), "alpha"),
    "lava": (Lava(ridge=2, tol=1e-9), "alpha"),
    "adaptive": (AdaptiveLasso(tol=1e-9), "alpha"),
    "stepwise": (Stepwise(direction="both"), "size"),
    "best": (BestSubset(), "size"),
}
each_method = pytest.mark.parametrize("name", METHODS)


def method(name, value, **settings):
    model, parameter = METHODS[name]
    return clone(model).set_params(**{parameter: value}, **settings)


def data_for(name, shape, **settings):
    return simulate(shape[0], min(shape[1], 12) if name == "best" else shape[1], **settings)


@each_method
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("case", ["plain", "no intercept", "absorb", "held", "screen", "in time"])
def test_each_fold_is_a_separate_fit(name, shape, case):
    X, y = data_for(name, shape)
    n, is_sized = len(y), METHODS[name][1] == "size"
    weights, labels, settings = weights_with_zeros(n), np.arange(n) % 3, {"keep": [1]}
    levels = np.arange(n) // 6 if case == "absorb" else None
    X[labels > 0, 4] = 0.3
    if case == "no intercept":
        settings["fit_intercept"] = False
    if case == "held":
        X = X[:, : 3 if name == "best" else 7]
        X[0, 0] = 30
        y = y + 0.1 * np.minimum(X[:, 0] ** 2, 30)
        settings["basis"] = basis.polynomial(2, center=False)
    if case == "screen":
        settings |= {"keep": None} if is_sized else {"screen": SIS(5)}
    splits = list(TimeSeriesSplit(2).split(X)) if case == "in time" else splits_of(labels)
    values = [1, 3] if is_sized else [0.3, 0.03]
    rule = CV(splits, alphas=None if is_sized else values)
    model = method(name, rule, **settings).fit(X, y, sample_weight=weights, absorb=levels)
    models = [method(name, value, **settings) for value in values]
    expected = separate_fits(models, X, y, weights, splits, levels)
    np.testing.assert_allclose(model.cv_.mean[values if is_sized else [0, 1]], expected, rtol=1e-5)


@each_method
@pytest.mark.parametrize("shape", [(60, 8), (100, 300)])
def test_storage_units_and_threads_change_nothing(name, shape):
    X, y = data_for(name, shape, density=0.02 if shape[1] > 100 else 0.6, noise=0.1)
    X[:, 0] += np.arange(len(y)) % 7
    model = method(name, CV(3), n_jobs=1).fit(X, y)
    variants = [(sp.csr_array(X), y, 1), (X + 1e5, y, 1), (X, 1e-8 * y, 1e-8), (X, 1e8 * y, 1e8)]
    for inputs, response, unit in variants:
        other = method(name, CV(3), n_jobs=2).fit(inputs, response)
        np.testing.assert_allclose(other.predict(inputs) / unit, model.predict(X), atol=1e-5)


@pytest.mark.parametrize("kind", [Ridge, Lava, AdaptiveLasso, Stepwise, BestSubset])
@pytest.mark.parametrize("shape", [(30, 4), (12, 15)])
def test_degenerate_data_gives_the_null_model(kind, shape):
    X, y = simulate(*shape)
    for inputs, response in ((X, np.full(len(y), 0.1)), (np.full(shape, 0.3), y)):
        model = kind().fit(inputs, response)
        assert not model.coef_.any()
        assert model.intercept_ == pytest.approx(response.mean())


@pytest.mark.parametrize("kind", [Ridge, Lava, AdaptiveLasso, Stepwise, BestSubset])
def test_a_saved_model_predicts_the_same(kind, tmp_path):
    X, y = simulate(40, 3)
    model = kind(CV(3), basis=basis.polynomial(2)).fit(X, y)
    model.save(tmp_path / "model")
    loaded = riata.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X, "1se"), model.predict(X, "1se"))
    assert str(loaded.summary()) == str(model.summary())


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (Ridge("plugin"), (30, 4), "plug-in rule has no meaning for this ridge"),
        (Ridge(post=True), (30, 4), "post=True has no meaning"),
        (Lava("plugin", ridge=1), (30, 4), "plug-in rule has no meaning for this lava"),
        (Lava(post=True), (30, 4), "post=True has no meaning"),
        (Lava(ridge=0), (30, 4), "ridge must be"),
        (Lava(0.1), (30, 4), "give that parameter as one number"),
        (AdaptiveLasso("plugin"), (30, 4), "no meaning for this adaptive lasso"),
        (AdaptiveLasso(power=0), (30, 4), "power must be"),
        (AdaptiveLasso(initial="ridge"), (30, 4), "initial must be"),
        (AdaptiveLasso(initial=Ridge(keep=[0])), (30, 4), "takes its keep from"),
        (Stepwise(direction="backward"), (30, 4), "direction must be"),
        (Stepwise("plugin"), (30, 4), "size, unless"),
        (Stepwise(True), (30, 4), "size must be"),
        (Stepwise(CV(alphas=[1])), (30, 4), "no meaning for size"),
        (Stepwise(5), (30, 4), "only 4 term"),
        (Stepwise(12), (10, 20), "only 9 term"),
        (BestSubset(5), (30, 4), "only 4 term"),
        (BestSubset(), (200, 41), "at most 40 terms"),
        (BestSubset(), (30, 40), "as many terms as rows"),
    ],
)
def test_what_has_no_meaning_is_refused(model, shape, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*simulate(*shape))


@pytest.mark.parametrize("seed", range(12))
def test_no_bound_rules_out_the_best_subset(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 12)) @ (np.eye(12) + 0.2 * (seed % 3) * rng.normal(size=(12, 12)))
    y = X @ rng.choice([-1, 1], 12) + (0.1, 5)[seed % 2] * rng.standard_normal(30)
    losses, moments = BestSubset(12).fit(X, y).path_.losses, np.cov(X.T, y, ddof=0)
    for size in range(1, 13):
        subsets = np.array(list(combinations(range(12), size)))
        grams, products = moments[subsets[..., None], subsets[:, None]], moments[subsets, -1:]
        gains = (np.linalg.solve(grams, products) * products).sum(axis=(1, 2))
        assert losses[size] == pytest.approx(y.var() - gains.max())


@pytest.mark.parametrize("folds", [4, "loo"])
def test_a_wide_elastic_net_with_no_lasso_part_equals_the_iterated_one(folds):
    X, y = simulate(16, 40)
    rule = riata.CV(folds, alphas=[3.0, 0.3])
    direct, iterated = (
        riata.ElasticNet(rule, l1_ratio=0, bounds=bounds, tol=1e-8).fit(X, y)
        for bounds in (None, (-1e9, 1e9))
    )
    np.testing.assert_allclose(direct.cv_.mean, iterated.cv_.mean, rtol=1e-7)
    np.testing.assert_allclose(direct.coef_, iterated.coef_, atol=1e-8)
    assert direct.path_.iterations.max() == 1


def test_default_screening_of_products_starts_with_the_simplest_terms():
    """The powers of a skewed column are near copies, and would crowd out the other two."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=400), rng.random((400, 9))])
    y = X[:, 0] + X[:, 1] - X[:, 2] + 0.1 * rng.standard_normal(400)
    model = riata.Lasso(0.01, basis=riata.basis.polynomial(5), screen=riata.SIS()).fit(X, y)
    assert {"x0", "x1", "x2"} <= set(model.selected_)
