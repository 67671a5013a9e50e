"""Every penalty against something that shares no code with it: CVXPY, ncvreg, or a formula."""

import json

import cvxpy as cp
import numpy as np
import pytest
import riata
from oracles import dataset, demean, minimum, respond, shared_file, simulate
from riata import CV, basis
from scipy.linalg import hadamard
from scipy.optimize import brentq
from scipy.special import comb
from sklearn.base import clone

GROUPS = np.arange(30) // 3


def convex_penalty(model, b, units, factors):
    """The penalty over alpha, on coefficients `b`."""
    kind, t = type(model).__name__, cp.multiply(units, b)
    lasso, ridge = factors @ cp.abs(t), factors @ cp.square(t) / 2
    if kind == "Ridge":
        return ridge
    if kind == "Bridge":
        return factors @ cp.power(cp.abs(t), model.q)
    if kind == "Lava":
        dense = cp.Variable(len(units))
        share = model.ridge / model.alpha
        return factors @ cp.abs(t - dense) + share * factors @ cp.square(dense) / 2
    if kind == "GroupLasso":
        members = [np.flatnonzero((model.groups == g) & (factors > 0)) for g in set(model.groups)]
        sizes = cp.multiply(factors, t)
        return sum(np.sqrt(len(own)) * cp.norm(sizes[own]) for own in members if len(own))
    ratio = getattr(model, "l1_ratio", 1)
    if kind == "FusedLasso":
        return ratio * lasso + (1 - ratio) * cp.norm1(cp.diff(b[np.flatnonzero(factors)]))
    return ratio * lasso + (1 - ratio) * ridge


def cvxpy_fit(model, X, y, weights, factors, bounds):
    """The coefficients and the intercept that minimise the model's documented objective."""
    shares, (b, intercept) = weights / weights.sum(), (cp.Variable(X.shape[1]), cp.Variable())
    centred = X - model.fit_intercept * (shares @ X)
    units = np.sqrt(shares @ centred**2) if model.standardize else np.ones(X.shape[1])
    eta, kind = X @ b + intercept, type(model).__name__
    if kind == "LogisticLasso":
        loss = shares @ (cp.logistic(eta) - cp.multiply(y, eta))
    elif kind == "PoissonLasso":
        loss = shares @ (cp.exp(eta) - cp.multiply(y, eta))
    elif kind == "SqrtLasso":
        loss = cp.norm(cp.multiply(np.sqrt(shares), y - eta))
    else:
        loss = shares @ cp.square(y - eta) / 2
    is_out = np.isinf(factors)
    constraints = [b[np.flatnonzero(is_out)] == 0] if is_out.any() else []
    constraints += [] if model.fit_intercept else [intercept == 0]
    constraints += [] if bounds is None else [b >= bounds[0], b <= bounds[1]]
    penalty = convex_penalty(model, b, units, np.where(is_out, 0, factors))
    problem = cp.Problem(cp.Minimize(loss + model.alpha * penalty), constraints)
    minimum(problem, tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    return b.value, intercept.value


CONVEX = [
    riata.Lasso(0.1),
    riata.SqrtLasso(0.15),
    riata.ElasticNet(0.1, l1_ratio=0.3),
    riata.Ridge(0.3),
    riata.Lava(0.15, ridge=1.5),
    riata.AdaptiveLasso(0.02, initial=riata.Ridge(0.5)),
    riata.Bridge(0.1, q=1.5),
    riata.GroupLasso(0.05),
    riata.FusedLasso(0.1, l1_ratio=0.3),
    riata.LogisticLasso(0.04, l1_ratio=0.8),
    riata.PoissonLasso(0.08),
]
CASES = {
    "plain": {},
    "factors": {},
    "bounds": {},
    "raw": {"standardize": False, "fit_intercept": False},
}


@pytest.mark.parametrize("model", CONVEX, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("shape", [(50, 9), (24, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("case", CASES)
def test_convex_estimators_match_cvxpy(model, shape, case):
    (n, p), rng, kind = shape, np.random.default_rng(1), type(model).__name__
    X, y = simulate(n, p)
    y, weights, factors, bounds = respond(model, y), np.ones(n), np.ones(p), None
    if case != "plain":
        weights, factors = rng.uniform(0.2, 3, n), rng.uniform(0.5, 2, p)
        weights[0], factors[[4, 7]] = 0, [0, np.inf]
    if case == "bounds":
        bounds = np.full(p, -0.15), np.full(p, 0.25)
        bounds[0][5], bounds[1][6] = 0.05, 0
    model = clone(model).set_params(penalty_factor=factors, bounds=bounds, tol=1e-8, **CASES[case])
    if kind == "GroupLasso":
        model.set_params(groups=GROUPS[:p])
    model.fit(X, y, sample_weight=weights)
    if kind == "AdaptiveLasso":
        first = clone(model.initial).set_params(fit_intercept=model.fit_intercept)
        sizes = np.abs(cvxpy_fit(first, X, y, weights, factors, bounds)[0])
        if model.standardize:
            sizes *= np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
        factors = np.where(sizes > 1e-7, factors / np.maximum(sizes, 1e-7), np.inf)
    coefs, intercept = cvxpy_fit(model, X, y, weights, factors, bounds)
    assert np.count_nonzero(model.coef_) > 1
    np.testing.assert_allclose(model.coef_, coefs, atol=2e-4)
    assert model.intercept_ == pytest.approx(intercept, abs=3e-4)


@pytest.mark.parametrize("name", ["prostate", "riboflavin"])
@pytest.mark.parametrize("kind", ["SCAD", "MCP"])
def test_concave_paths_match_ncvreg(name, kind):
    reference = json.loads(shared_file(f"reference/ncvreg_{name}.json").read_text())
    table, columns, fit = dataset(name), reference["data"]["X"], reference["fits"][kind]
    alphas = fit["lambda"][: fit["convex_min"]]
    model = getattr(riata, kind)(CV(2, alphas=alphas), gamma=fit["gamma"], tol=1e-9)
    path = model.fit(table[columns], table[reference["data"]["y"]]).path_
    for index in range(len(alphas)):
        expected, point = np.zeros(len(columns)), fit["path"][index]
        expected[[columns.index(term) for term in point["selected"]]] = point["coefficients"]
        np.testing.assert_allclose(path.dense(index), expected, atol=1e-6)
    np.testing.assert_allclose(path.intercepts, fit["intercept"][: len(alphas)], atol=1e-5)


def soft(z, threshold):
    return np.sign(z) * np.maximum(np.abs(z) - threshold, 0)


def scad(z, gamma=3.7):
    middle = soft(z, gamma / (gamma - 1)) * (gamma - 1) / (gamma - 2)
    return np.select([np.abs(z) <= 2, np.abs(z) <= gamma], [soft(z, 1), middle], z)


def half_power(z):
    """The half-thresholding rule of Xu and others (2012), for the penalty `sqrt(abs(b))`."""
    angle = np.arccos(np.minimum((np.abs(z) / 3) ** -1.5 / 4, 1))
    return np.where(np.abs(z) > 1.5, 2 / 3 * z * (1 + np.cos(2 / 3 * (np.pi - angle))), 0)


def square_root(z):
    """The lasso at alpha times sigma, whose square is what is shrunk away plus noise of 1."""
    sigma = brentq(lambda s: np.sum(np.minimum(np.abs(z), 0.3 * s) ** 2) + 1 - s**2, 1, 100)
    return soft(z, 0.3 * sigma)


def in_threes(z):
    norms = np.repeat(np.linalg.norm(z.reshape(-1, 3), axis=1), 3)
    return z * np.maximum(1 - np.sqrt(3) / norms, 0)


def before_any_fusion(z):
    """While no neighbours meet, each coefficient moves by alpha towards each of its own."""
    return z + 0.1 * np.diff(np.sign(np.diff(z)), prepend=0, append=0)


def largest(z, count):
    return np.where(np.abs(z) >= np.sort(np.abs(z))[-count], z, 0)


SHRINKAGE = [
    (riata.Lasso(1), lambda z: soft(z, 1)),
    (riata.Lasso(1, post=True), lambda z: z * (np.abs(z) > 1)),
    (riata.SqrtLasso(0.3), square_root),
    (riata.Ridge(3), lambda z: z / 4),
    (riata.ElasticNet(2, l1_ratio=0.25), lambda z: soft(z, 0.5) / 2.5),
    (riata.SCAD(1), scad),
    (riata.MCP(1), lambda z: np.where(np.abs(z) > 3, z, 1.5 * soft(z, 1))),
    (riata.Bridge(1, q=0.5), half_power),
    (riata.Bridge(1, q=1.5), lambda z: np.sign(z) * (np.sqrt(0.75**2 + np.abs(z)) - 0.75) ** 2),
    (riata.Bridge(1, q=2), lambda z: z / 3),
    (riata.AdaptiveLasso(1, initial=riata.Lasso(0)), lambda z: soft(z, 1 / np.abs(z))),
    (riata.Lava(1, ridge=2), lambda z: z / 3 + 2 / 3 * soft(z, 1.5)),
    (riata.GroupLasso(1, groups=GROUPS[:12].tolist()), in_threes),
    (riata.FusedLasso(0.1), before_any_fusion),
    (riata.FusedLasso(0.5, l1_ratio=0.8), lambda z: soft(before_any_fusion(z), 0.4)),
    (riata.FusedLasso(100), lambda z: np.full(len(z), z.mean())),
    (riata.Stepwise(4), lambda z: largest(z, 4)),
    (riata.BestSubset(4), lambda z: largest(z, 4)),
]


@pytest.mark.parametrize(("model", "rule"), SHRINKAGE, ids=lambda part: type(part).__name__)
def test_shrinkage_on_an_orthonormal_design(model, rule):
    z = np.array([0.2, -0.7, 0.3, 1.2, -1.45, 1.6, -1.9, 2.4, -2.9, 3.3, -3.9, 6])
    columns = hadamard(16).astype(float)
    X, noise = columns[:, 1:13], columns[:, 15]
    model = clone(model)
    if "tol" in model.get_params():
        model.set_params(tol=1e-9)
    model.fit(X, 10 + X @ z + noise)
    np.testing.assert_allclose(model.coef_, rule(z), atol=1e-7)
    assert model.intercept_ == pytest.approx(10)


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "ebic"])
@pytest.mark.parametrize("kind", ["Lasso", "ElasticNet", "Ridge", "Stepwise", "BestSubset"])
@pytest.mark.parametrize("n_levels", [1, 5])
def test_criteria_match_their_formulas(criterion, kind, n_levels):
    (n, p), levels = (60, 10), np.arange(60) % n_levels
    X, y = simulate(n, p)
    weights = np.random.default_rng(0).uniform(0.5, 2, n)
    model = getattr(riata, kind)(criterion)
    model.fit(X, y, sample_weight=weights, absorb=levels if n_levels > 1 else None)
    X, y, shares = demean(X, weights, levels), demean(y, weights, levels), weights / weights.sum()
    coefs, correlations = model.path_.coefs.toarray(), np.cov(X.T, aweights=weights)
    correlations /= np.sqrt(np.outer(correlations.diagonal(), correlations.diagonal()))
    ridges = model.path_.alphas * {"Ridge": 1, "ElasticNet": 0.5}.get(kind, 0)
    values = [np.linalg.eigvalsh(correlations[np.ix_(b != 0, b != 0)]) for b in coefs]
    dof = np.array([np.sum(own / (own + ridge)) for own, ridge in zip(values, ridges, strict=True)])
    k = dof + n_levels
    cost = {
        "aic": 2 * k,
        "aicc": 2 * k * n / (n - k - 1),
        "bic": k * np.log(n),
        "ebic": k * np.log(n) + 2 * np.log(comb(p, dof)),
    }
    expected = n * np.log((y - coefs @ X.T) ** 2 @ shares) + cost[criterion]
    np.testing.assert_allclose(model.ic_.values, expected, atol=1e-7)
    np.testing.assert_array_equal(model.coef_, coefs[np.argmin(expected)])


@pytest.mark.parametrize("kind", ["Lasso", "Ridge", "MCP", "AdaptiveLasso"])
@pytest.mark.parametrize("increasing", [True, False])
@pytest.mark.parametrize("curvature", [None, "convex", "concave"])
def test_monotone_fits_keep_their_shape(kind, increasing, curvature):
    rng, sign = np.random.default_rng(0), 1 if increasing else -1
    x = rng.uniform(-2, 2, 150)
    y = sign * (x + np.sin(3 * x)) + 0.2 * rng.standard_normal(150)
    terms = basis.monotone(6, increasing=increasing, curvature=curvature)
    model = getattr(riata, kind)(1e-3, basis=terms).fit(x[:, None], y)
    steps = np.diff(model.predict(np.linspace(-4, 4, 200)[:, None]))
    assert (sign * steps).min() > -1e-12
    assert sign * steps.sum() > 2
    if curvature is not None:
        assert (np.diff(steps) * (1 if curvature == "convex" else -1)).min() > -1e-12
