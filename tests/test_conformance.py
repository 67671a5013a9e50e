"""Every loss with every penalty, on every kind of data: optimal, and the same on a stream."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import RESIDUALS, WITH_OUTPUTS, draw, kkt_violation, minimum, respond, simulate
from riata import (
    CV,
    MCP,
    SCAD,
    AdaptiveLasso,
    Bridge,
    Chunks,
    ElasticNet,
    FusedLasso,
    GroupLasso,
    Lasso,
    Ridge,
    basis,
)
from scipy.special import expit
from sklearn.base import clone, is_classifier

TOL = 1e-7
X, SIGNAL = simulate(400, 4, density=0.6, noise=1)
TERMS = basis.polynomial(2, [0, 1, 2, 3])
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X))
OFFSET = 0.3 * np.random.default_rng(2).standard_normal(len(X))
Z = clone(TERMS).fit(X, None, WEIGHTS).transform(X)
GROUPS = np.arange(Z.shape[1]) // 3
PENALTIES = [
    Lasso(),
    Lasso(post=True),
    Ridge(),
    ElasticNet(),
    SCAD(),
    MCP(),
    Bridge(q=0.5),
    Bridge(q=1.5),
    AdaptiveLasso(initial=Ridge(0.1, tol=1e-10)),
    GroupLasso(groups=GROUPS),
    FusedLasso(l1_ratio=0.3),
]
STORED = {"dense": Z, "by column": np.asfortranarray(Z), "sparse": sp.csr_array(Z)}
STREAMS = {
    "chunks": Chunks(lambda: np.split(X, [1, 150, 150])),
    "dask": da.from_array(X, (250, 4)),
}

each_loss = pytest.mark.parametrize("loss", RESIDUALS)
each_streamed_loss = pytest.mark.parametrize("loss", [own for own in RESIDUALS if own != "cox"])
each_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=lambda model: repr(model)[:22])


def offset_for(loss):
    return np.outer(OFFSET, [1, 0, -1]) if loss in WITH_OUTPUTS else OFFSET


def fit(model, loss, data):
    model = clone(model).set_params(loss=WITH_OUTPUTS.get(loss, loss))
    return model.fit(data, draw(loss, SIGNAL), sample_weight=WEIGHTS, offset=offset_for(loss))


def assert_optimal(model, loss):
    factors = 1.0
    if isinstance(model, AdaptiveLasso):
        deviations = np.sqrt(np.cov(Z.T, fweights=WEIGHTS, ddof=0).diagonal())
        factors = 1 / np.abs(fit(model.initial, loss, Z).coef_ * deviations).ravel()
    options = {"offset": offset_for(loss), "groups": getattr(model, "groups", None)}
    options |= {"factors": factors, "unit": np.maximum(model.path_.alphas, 0.01)}
    assert kkt_violation(model, Z, draw(loss, SIGNAL), WEIGHTS, **options) < 1e-4
    assert model.path_.sizes[-1] > 0


def configured(penalty, rule):
    return clone(penalty).set_params(alpha=rule, tol=TOL, extrapolate=None)


def comparable(model, loss):
    """The path's coefficients. Among classes, a flat penalty leaves their common level open."""
    coefs = model.path_.coefs.toarray().reshape(len(model.path_.alphas), -1, Z.shape[1])
    return coefs - coefs.mean(axis=1, keepdims=True) * (loss == "multinomial")


@each_loss
@each_penalty
@pytest.mark.parametrize("rule", [CV(3), "bic"], ids=["cv", "bic"])
def test_paths_in_memory_are_optimal(loss, penalty, rule):
    model = configured(penalty, rule)
    lazy = fit(clone(model).set_params(basis=TERMS), loss, X)
    assert_optimal(lazy, loss)
    for data in STORED.values():
        assert_optimal(stored := fit(model, loss, data), loss)
        assert_allclose(
            *(comparable(own, loss)[own.path_.chosen] for own in (stored, lazy)), atol=1e-4
        )
    assert is_classifier(lazy) == hasattr(lazy, "predict_proba") == (lazy.loss == "logistic")


@each_streamed_loss
@each_penalty
def test_a_stream_gives_the_fit_in_memory(loss, penalty, monkeypatch):
    # With no room for the moments of all terms, least squares takes passes too.
    monkeypatch.setattr("riata.data.problem.MOST_STREAMED_TERMS", 0)
    rule = CV(3, alphas=[0.2, 0.1, 0.04])
    model = configured(penalty, rule).set_params(basis=TERMS, extrapolate=0.1)
    stored, streamed = fit(model, loss, X), fit(model, loss, STREAMS["chunks"])
    assert_optimal(streamed, loss)
    assert_allclose(comparable(streamed, loss), comparable(stored, loss), atol=1e-4)
    assert_allclose(streamed.cv_.mean, stored.cv_.mean, rtol=1e-4)


@each_streamed_loss
@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("model", [Lasso("plugin"), MCP("plugin"), ElasticNet("bic")], ids=repr)
def test_other_rules_stream(loss, stream, model):
    if stream == "dask" and isinstance(model, ElasticNet):
        model = Lasso(0.05)
    model = clone(model).set_params(basis=TERMS, keep=[3], tol=1e-6)
    stored, streamed = fit(model, loss, X), fit(model, loss, STREAMS[stream])
    assert len(stored.selected_) > 1
    assert_allclose(streamed.coef_, stored.coef_, atol=1e-4)
    assert_allclose(
        *(own.predict(X, offset=offset_for(loss)) for own in (streamed, stored)), atol=1e-3
    )


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "model",
    [Lasso(CV(3)), Lasso(CV(np.arange(400) % 3)), Lasso("plugin"), Ridge("aic"), Lasso(0)],
    ids=lambda model: repr(model)[:24],
)
def test_fixed_effects_stream(stream, is_wide, model, monkeypatch):
    if is_wide:
        monkeypatch.setattr("riata.data.problem.MOST_STREAMED_TERMS", 0)
    levels = np.random.default_rng(3).integers(40, size=len(X))
    model, y = clone(model).set_params(basis=TERMS, tol=TOL), SIGNAL + levels
    stored, streamed = (
        clone(model).fit(data, y, sample_weight=WEIGHTS, absorb=levels)
        for data in (X, STREAMS[stream])
    )
    assert_allclose(streamed.coef_, stored.coef_, atol=1e-5)
    assert streamed.fixed_effects_ == pytest.approx(stored.fixed_effects_, abs=1e-4)


def test_the_logistic_group_lasso_matches_cvxpy():
    model = GroupLasso(0.02, loss="logistic", groups=GROUPS, tol=1e-8)
    model.fit(Z, y := respond(model, SIGNAL))
    coefs, intercept, scaled = cp.Variable(Z.shape[1]), cp.Variable(), Z / Z.std(axis=0)
    eta = scaled @ coefs + intercept
    norms = [np.sqrt(np.sum(g == GROUPS)) * cp.norm(coefs[g == GROUPS]) for g in set(GROUPS)]
    loss = cp.sum(cp.logistic(eta) - cp.multiply(y, eta)) / len(y)
    minimum(cp.Problem(cp.Minimize(loss + 0.02 * cp.sum(norms))))
    assert 0 < len(model.selected_) < Z.shape[1]
    assert_allclose(model.coef_ * Z.std(axis=0), coefs.value, atol=1e-4)


@pytest.mark.parametrize("gamma", [3, 12])
def test_logistic_mcp_matches_proximal_gradient_descent(gamma):
    inputs = np.random.default_rng(4).standard_normal((600, 12))
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    y = respond(MCP(loss="logistic"), inputs[:, :4] @ [1.5, -1, 0.6, 0.3])
    coefs, intercept, alphas = np.zeros(12), 0.0, 0.03 / 0.9 ** np.arange(25)[::-1]
    for alpha in alphas:
        for _ in range(1500):
            errors = y - expit(inputs @ coefs + intercept)
            target, intercept = coefs + inputs.T @ errors / len(y), intercept + errors.mean()
            shrunk = np.sign(target) * (np.abs(target) - alpha).clip(0) / (1 - 1 / gamma)
            coefs = np.where(np.abs(target) > gamma * alpha, target, shrunk)
    model = MCP(0.03, gamma=gamma, loss="logistic", tol=1e-8).fit(inputs, y)
    assert 3 <= len(model.selected_) < 12
    assert_allclose(model.coef_, coefs, atol=1e-5)
