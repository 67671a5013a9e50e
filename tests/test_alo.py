"""Approximate leave-one-out, against its formula in NumPy and against leaving each row out."""

import numpy as np
import pandas as pd
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from riata import CV, ElasticNet, Lasso, Ridge, basis
from riata.rules import leave_one_out
from scipy.special import expit, xlogy

# The deviance, and the slope and curvature of half of it.
FORMULAS = {
    "squared": lambda y, eta: ((y - eta) ** 2, eta - y, 1 + 0 * eta),
    "logistic": lambda y, eta: (
        2 * (np.logaddexp(0, eta) - y * eta),
        expit(eta) - y,
        expit(eta) * expit(-eta),
    ),
    "poisson": lambda y, eta: (
        2 * (xlogy(y, y) - y * eta - y + np.exp(eta)),
        np.exp(eta) - y,
        np.exp(eta),
    ),
    "gamma": lambda y, eta: (
        2 * (y * np.exp(-eta) - 1 + eta - np.log(y)),
        1 - y * np.exp(-eta),
        y * np.exp(-eta),
    ),
}


def simulate(n, p, loss="squared", seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    signal = X[:, :6] @ [0.8, -0.6, 0.5, -0.4, 0.3, -0.3]
    draws = {
        "logistic": 1.0 * (rng.random(n) < expit(2 * signal)),
        "poisson": rng.poisson(np.exp(signal / 2)),
        "gamma": rng.gamma(3, np.exp(signal / 2)),
    }
    draws |= dict.fromkeys(["tweedie", "negative binomial"], draws["poisson"])
    X = X * rng.uniform(0.5, 20, p) + rng.uniform(-5, 5, p)
    return X, draws.get(loss, signal + noise * rng.standard_normal(n))


def by_formula(model, X, y, weights=None, offset=0, ridges=0, low=-np.inf):
    """The left-out loss, the sum of the leverages and the largest, by a solve at each alpha."""
    weights = np.ones(len(y)) if weights is None else weights
    weights, formulas, found = weights / weights.sum(), FORMULAS[model.loss], []
    if model.standardize:
        ridges = ridges * (weights @ (X - model.fit_intercept * weights @ X) ** 2)
    ridges, Z = np.append(0, ridges * np.ones(X.shape[1])), np.column_stack([np.ones(len(y)), X])
    path = model.path_
    for alpha, coefs, intercept in zip(
        path.alphas, path.coefs.toarray(), path.intercepts, strict=True
    ):
        eta, is_free = X @ coefs + intercept + offset, (coefs != 0) & (coefs > low)
        _, slopes, curvatures = np.multiply(formulas(y, eta), weights)
        own = Z[:, is_free := np.append(model.fit_intercept, is_free)]
        hessian = own.T * curvatures @ own + np.diag(alpha * ridges[is_free])
        q = np.sum(own * np.linalg.solve(hessian, own.T).T, axis=1)
        loss = weights @ formulas(y, eta + slopes * q / (1 - curvatures * q))[0]
        found.append((loss, curvatures @ q - model.fit_intercept, np.max(curvatures * q)))
    return np.transpose(found)


def assert_formula(model, *data, rtol=1e-7, **given):
    losses, dof, leverages = by_formula(model, *data, **given)
    is_plain = np.maximum.accumulate(leverages) < 0.8
    assert is_plain.sum() > 20
    assert_allclose(model.ic_.values[is_plain], losses[is_plain], rtol=rtol)
    assert_allclose(model.ic_.dof[is_plain], dof[is_plain], rtol=10 * rtol, atol=10 * rtol)


@pytest.mark.parametrize("shape", [(300, 200), (150, 700)], ids=["tall", "wide"])
def test_the_lasso_has_the_formula_as_terms_come_and_go(shape):
    X, y = simulate(*shape)
    model = Lasso("alo").fit(X, y)
    is_selected = model.path_.coefs.toarray() != 0
    assert (is_selected[:-1] & ~is_selected[1:]).any()
    assert_formula(model, X, y)
    assert model.alpha_ == model.ic_.alphas[model.ic_.values.argmin()]


@pytest.mark.parametrize("l1_ratio", [1, 0.3, 0])
@pytest.mark.parametrize("loss", FORMULAS)
def test_each_loss_has_the_formula_with_every_option(loss, l1_ratio, monkeypatch):
    (X, y), rng = simulate(300, 25, loss), np.random.default_rng(1)
    weights, offset = rng.integers(4, size=300) * 1.0, 0.2 * rng.standard_normal(300)
    factors, stretches = np.append(0, rng.uniform(0.5, 2, 24)), rng.uniform(0.5, 2, 25)
    model = ElasticNet("alo", l1_ratio=l1_ratio, loss=loss, keep=[0], bounds=(-0.02, np.inf))
    model.set_params(penalty_factor=factors, ridge_factor=stretches)
    given = {"ridges": (1 - l1_ratio) * factors * stretches, "low": -0.02 + 1e-12}
    model.fit(X, y, sample_weight=weights, offset=offset)
    assert_formula(model, X, y, weights, offset, rtol=5e-3, **given)
    monkeypatch.setattr(leave_one_out, "_MOST_DRIFT", 0)
    model.fit(X, y, sample_weight=weights, offset=offset)
    assert_formula(model, X, y, weights, offset, **given)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("option", ["fit_intercept", "standardize"])
def test_it_needs_no_intercept_and_no_scaling(loss, option):
    X, y = simulate(200, 20, loss)
    model = ElasticNet("alo", l1_ratio=0.5, loss=loss, **{option: False}).fit(X, y)
    assert_formula(model, X, y, ridges=0.5, rtol=5e-3)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [(Lasso, loss) for loss in [*FORMULAS, "tweedie", "negative binomial", "huber", "quantile"]]
    + [(ElasticNet, "squared"), (ElasticNet, "poisson"), (Ridge, "logistic")],
)
def test_it_is_near_to_leaving_each_row_out(kind, loss):
    X, y = simulate(150, 15, loss)
    model = kind("alo", loss=loss).fit(X, y)
    points = np.union1d(np.arange(0, len(model.ic_.alphas), 8), model.path_.chosen)
    exact = kind(CV("loo", alphas=model.ic_.alphas[points]), loss=loss).fit(X, y).cv_.mean
    assert_allclose(model.ic_.values[points], exact, rtol=0.05)
    assert exact[points == model.path_.chosen] < 1.02 * exact.min()


@pytest.mark.parametrize("p", [20, 300])
def test_ridge_is_exact(p):
    (X, y), weights = simulate(60, p), np.resize([1.0, 3.0], 60)
    model = Ridge("alo").fit(X, y, sample_weight=weights)
    exact = Ridge(CV("loo")).fit(X, y, sample_weight=weights)
    assert_allclose(model.ic_.values, exact.cv_.mean, rtol=1e-9)


def test_ridge_with_more_terms_than_rows_has_the_formula():
    X, y = simulate(50, 120, "logistic")
    model = Ridge("alo", loss="logistic").fit(X, y)
    assert_formula(model, X, y, ridges=1, rtol=1e-2)
    assert model.path_.chosen < len(model.ic_.alphas) - 5


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_storage_and_threads_change_nothing(loss):
    X, y = simulate(700, 8, loss)
    X[:, 3:] *= np.random.default_rng(1).random((700, 5)) < 0.3
    terms, model = basis.polynomial(2, center=False), Lasso("alo", loss=loss, tol=1e-8, n_jobs=1)
    stored = model.fit(Z := terms.fit_transform(X), y).ic_.values
    assert_array_equal(model.set_params(n_jobs=2).fit(Z, y).ic_.values, stored)
    assert_allclose(model.fit(sp.csr_array(Z), y).ic_.values, stored, rtol=1e-5)
    for form in (X, sp.csc_array(X)):
        assert_allclose(model.set_params(basis=terms).fit(form, y).ic_.values, stored, rtol=1e-5)


def test_a_table_with_factors_and_the_automatic_basis_have_the_formula():
    X, y = simulate(400, 6)
    table = (
        pd.DataFrame(X).add_prefix("x").assign(kind=np.resize(list("abcdefghijklmnopqrst"), 400))
    )
    y = y + np.resize([1, 0, 0, -1, 0], 400) + (X[:, 0] > X[:, 0].mean())
    for terms in (basis.linear(), basis.steps(8, ["x0", "x1"]) + basis.categorical("kind")):
        model = Lasso("alo", basis=terms).fit(table, y)
        stored = terms.fit_transform(table)
        assert_formula(model, sp.csr_array(stored).toarray(), y, rtol=1e-6)
    automatic = Lasso("alo", basis="auto").fit(table, y)
    exact = Lasso(CV(20, alphas=[automatic.alpha_]), basis="auto").fit(table, y).cv_.mean
    assert_allclose(automatic.ic_.values.min(), exact, rtol=0.1)


def test_a_term_that_rests_on_one_row_does_not_end_the_search():
    X, y = simulate(120, 10, noise=0.3)
    X, y = np.column_stack([X, np.eye(120)[:, :3]]), y + 3 * (np.arange(120) < 3)
    model = Lasso("alo").fit(X, y)
    assert model.coef_[-3:].all()
    exact = Lasso(CV("loo", alphas=model.ic_.alphas)).fit(X, y).cv_.mean
    assert exact[model.path_.chosen] < 1.03 * exact.min()


def test_copies_of_a_term_count_once():
    X, y = simulate(100, 8)
    copied = Lasso("alo", tol=1e-8).fit(np.hstack([X, X[:, :3]]), y).ic_.values
    assert_allclose(copied, Lasso("alo", tol=1e-8).fit(X, y).ic_.values, rtol=1e-5)


def test_the_grid_goes_on_while_the_loss_falls():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 120))
    y = X[:, :45].sum(axis=1) + 0.05 * rng.standard_normal(100)
    model = Lasso("alo").fit(X, y)
    assert len(model.selected_) > 50
    assert model.coef_[:45].min() > 0.8
    assert model.path_.chosen < len(model.ic_.alphas) - 5


@pytest.mark.parametrize("kind", [Lasso, ElasticNet, Ridge])
@pytest.mark.parametrize("p", [38, 42])
def test_noise_is_never_interpolated(kind, p):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        model = kind("alo").fit(rng.standard_normal((40, p)), rng.standard_normal(40))
        assert model.ic_.dof[model.path_.chosen] < 34


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_likelihood_is_not_fitted_to_saturation(loss):
    for seed in range(20):
        X, y = simulate(2060, 55, loss, seed)
        path = Lasso("alo", loss=loss).fit(X[:60], y[:60]).path_
        eta = (X[60:] @ path.coefs.T + path.intercepts).clip(max=50)
        errors = FORMULAS[loss](y[60:, None], eta)[0].mean(axis=0)
        assert errors[path.chosen] < 1.5 * errors.min()


def test_y_with_nothing_or_everything_to_explain():
    X = simulate(50, 6)[0]
    assert not Lasso("alo").fit(X, np.ones(50)).selected_
    assert_allclose(Lasso("alo").fit(X, X[:, 0]).coef_, np.eye(6)[0], atol=1e-6)


def test_it_chooses_among_penalties_and_takes_the_square_root():
    X, y = simulate(100, 30)
    alone = {own: ElasticNet("alo", l1_ratio=own).fit(X, y).ic_.values.min() for own in (0, 0.5, 1)}
    assert ElasticNet("alo", l1_ratio=list(alone)).fit(X, y).l1_ratio_ == min(alone, key=alone.get)
    assert_allclose(riata.SqrtLasso("alo").fit(X, y).ic_.values.min(), alone[1], rtol=0.03)


def test_it_is_reported_and_saved(tmp_path):
    X, y = simulate(500, 10)
    model = Lasso(riata.ALO()).fit(X[:250], y[:250])
    assert model.summary().facts["ALO"] == model.ic_.values.min()
    low, high = model.predict_interval(X[250:], 0.8).T
    assert np.mean((low < y[250:]) & (y[250:] < high)) == pytest.approx(0.8, abs=0.08)
    model.save(tmp_path / "model.riata")
    loaded = riata.load(tmp_path / "model.riata")
    assert isinstance(loaded.alpha, riata.ALO)
    assert_array_equal(loaded.ic_.values, model.ic_.values)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    assert_array_equal(loaded.ic_.plot().lines[0].get_ydata(), model.ic_.values)
    pyplot.close("all")


X, Y = simulate(60, 6)
GROUPS = np.arange(60) % 10


@pytest.mark.parametrize(
    ("model", "given", "cause"),
    [
        (Lasso("alo"), {"clusters": GROUPS}, "clusters"),
        (Lasso("alo"), {"clusters": riata.NeweyWest(np.arange(60))}, "clusters"),
        (Lasso("alo"), {"absorb": GROUPS}, "absorb"),
        (Lasso("alo"), {"y": X[:, :2]}, "one response"),
        (Lasso("alo", loss="logistic"), {"y": GROUPS % 3}, "two classes"),
        (Lasso("alo", loss="cox"), {"y": np.column_stack([np.exp(Y), GROUPS > 2])}, "cox"),
        (Lasso("alo", post=True), {}, "post=True"),
        (Lasso("alo", screen=riata.SIS(3)), {}, "screening"),
        (riata.MCP("alo"), {}, "MCP"),
        (riata.AdaptiveLasso("alo"), {}, "adaptive"),
        (riata.GroupLasso("alo", groups=[0, 0, 1, 1, 2, 2]), {}, "group"),
        (riata.FusedLasso("alo"), {}, "fused"),
        (riata.Lava("alo"), {}, "lava"),
        (Lasso("alo"), {"X": riata.Chunks(lambda: [pd.DataFrame(X)]), "y": 0}, "'cv'.*a stream"),
    ],
)
def test_where_it_would_be_wrong_it_says_what_to_use(model, given, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        model.fit(**{"X": X, "y": Y} | given)
    assert "'cv'" in str(caught.value)


def test_kept_terms_that_interpolate_are_refused():
    with pytest.raises(ValueError, match="fit every row exactly"):
        Lasso("alo", keep=[0, 1, 2, 3]).fit(X[:5], Y[:5])
