"""Cross-validation by another measure than the loss equals separate fits that are scored by it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import draw, simulate
from riata import CV, SIS, AdaptiveLasso, Chunks, Lasso, Lava, LogisticLasso, Ridge, Stepwise, basis
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, roc_auc_score

X, SIGNAL = simulate(240, 6)
FOLDS, ALPHAS = np.arange(240) % 3, [0.3, 0.1, 0.02]
WEIGHTS = np.random.default_rng(0).integers(0, 4, 240)


def worst_error(y, prediction, weights):
    return np.abs(y - prediction).max()


def surprise(y, chances, weights):
    return log_loss(y, chances, sample_weight=weights)


def auc(model, X, y, weights):
    chances = model.predict_proba(X)
    if chances.shape[1] == 2:
        return roc_auc_score(y, chances[:, 1], sample_weight=weights)
    return roc_auc_score(y, chances, sample_weight=weights, multi_class="ovr")


EXPECTED = {
    "auc": auc,
    "accuracy": lambda model, X, y, w: accuracy_score(y, model.predict(X), sample_weight=w),
    "mae": lambda model, X, y, w: (
        mean_absolute_error(y, model.predict(X), sample_weight=w) * y[0].size
    ),
    "concordance": lambda model, X, y, w: model.score(X, y, w),
    worst_error: lambda model, X, y, w: worst_error(y, model.predict(X), w),
    surprise: lambda model, X, y, w: surprise(y, model.predict_proba(X), w),
}
CASES = [
    *(
        (LogisticLasso(), loss, name)
        for loss in ("logistic", "multinomial")
        for name in ("auc", "accuracy", surprise)
    ),
    *(
        (model, "squared", "mae")
        for model in (Ridge(), Lava(ridge=1), Lasso(screen=SIS(3)), AdaptiveLasso())
    ),
    (Lasso(), "responses", "mae"),
    (Ridge(), "responses", worst_error),
    (Lasso(loss="tweedie"), "tweedie", "mae"),
    (Lasso(loss="cox"), "cox", "concordance"),
]


@pytest.mark.parametrize(
    ("model", "loss", "scoring"), CASES, ids=lambda own: getattr(own, "__name__", str(own))
)
def test_the_curve_is_that_of_separate_fits(model, loss, scoring):
    y, rule = draw(loss, SIGNAL), CV(FOLDS, alphas=ALPHAS, scoring=scoring)
    model = clone(model).set_params(alpha=rule, tol=1e-9)
    curve = model.fit(X, y, sample_weight=WEIGHTS).cv_
    values, weights = np.zeros((3, 3)), np.zeros(3)
    for fold in range(3):
        train, test = fold != FOLDS, (fold == FOLDS) & (WEIGHTS > 0)
        weights[fold] = WEIGHTS[test] @ (y[test, 1] if loss == "cox" else np.ones(test.sum()))
        for place, alpha in enumerate(ALPHAS):
            own = (
                clone(model)
                .set_params(alpha=alpha)
                .fit(X[train], y[train], sample_weight=WEIGHTS[train])
            )
            values[fold, place] = EXPECTED[scoring](own, X[test], y[test], WEIGHTS[test])
    assert_allclose(curve.mean, weights @ values / weights.sum(), rtol=1e-6)
    best = np.argmax if scoring in ("auc", "accuracy", "concordance") else np.argmin
    assert model.alpha_ == ALPHAS[best(curve.mean)]
    assert curve.measure in curve.plot().get_ylabel()
    assert curve.measure in str(model.summary())
    if loss != "cox":
        streamed = clone(model).fit(Chunks(lambda: np.split(X, [1, 100])), y, sample_weight=WEIGHTS)
        assert_allclose(streamed.cv_.mean, curve.mean, rtol=1e-6)


@pytest.mark.parametrize(
    "model", [Lasso(basis=basis.polynomial(4), extrapolate=0), Stepwise()], ids=repr
)
@pytest.mark.parametrize(
    "arguments", [{}, {"absorb": np.arange(240) // 4}], ids=["plain", "absorbed"]
)
def test_a_function_sees_the_predictions_that_the_loss_sees(model, arguments):
    def squares(y, prediction, weights):
        return np.average((y - prediction) ** 2, weights=weights)

    setting = "size" if isinstance(model, Stepwise) else "alpha"
    usual, own = (
        clone(model).set_params(**{setting: CV(3, scoring=scoring)}).fit(X, SIGNAL, **arguments)
        for scoring in (None, squares)
    )
    assert_allclose(own.cv_.mean, usual.cv_.mean, rtol=1e-8)
    assert_allclose(*(each.predict_interval(X, **arguments) for each in (own, usual)), rtol=1e-6)


def test_a_measure_must_suit_the_loss():
    with pytest.raises(ValueError, match="'auc' has no meaning under the squared loss"):
        Lasso(CV(scoring="auc")).fit(X, SIGNAL)
    with pytest.raises(ValueError, match="scoring, unless it is None or a function, must"):
        Lasso(CV(scoring="r2")).fit(X, SIGNAL)
    with pytest.raises(ValueError, match="no pair of rows to rank"):
        LogisticLasso(CV("loo", scoring="auc")).fit(X[:30], SIGNAL[:30] > 0)
