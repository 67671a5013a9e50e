"""The estimators keep scikit-learn's conventions, and work inside its tools and DoubleML."""

import numpy as np
import pandas as pd
import pytest
import riata
import sklearn
from numpy.testing import assert_allclose
from oracles import respond, simulate
from riata import CV, Lasso, LogisticLasso, basis
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

PUBLIC = [getattr(riata, name) for name in riata.__all__]
# DoubleLasso and IVLasso cannot be fitted on X and y alone, and predict nothing.
# SmoothingSpline takes one input, and the checks give it several.
PREDICTORS = [
    cls() for cls in PUBLIC if hasattr(cls, "predict") and cls is not riata.SmoothingSpline
]

PREDICTORS += [Lasso(loss=loss) for loss in ("logistic", "tweedie", "negative binomial", "huber")]
PREDICTORS += [Lasso(loss="quantile"), riata.GroupLasso(loss="logistic")]

WEIGHT_CHECKS = [
    f"check_sample_weight_equivalence_on_{storage}_data" for storage in ("dense", "sparse")
]
TUNED = (
    "Tuning treats weights as sampling weights: copies of a row can fall in different folds, and "
    "add to the n of a plug-in rule. test_weights_are_copies_at_a_given_setting covers the rest"
)


def run_checks(model, expected_failures):
    results = check_estimator(
        model, expected_failed_checks=expected_failures, on_skip=None, on_fail=None
    )
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    return {result["check_name"] for result in results if result["status"] == "passed"}


# Some of the checks fit a y that has no noise.
@pytest.mark.filterwarnings("ignore:The square-root lasso interpolates")
@pytest.mark.filterwarnings("ignore:X has an empty cell")
@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_estimator_checks(model):
    expected_failures = dict.fromkeys(WEIGHT_CHECKS, TUNED)
    if isinstance(model, riata.Lava):
        assert "check_regressors_train" in run_checks(riata.Lava(ridge=0.01), expected_failures)
        expected_failures["check_regressors_train"] = "It fixes alpha, which then needs a ridge"
    assert len(run_checks(model, expected_failures)) > 35


def test_the_smoothing_spline_fails_only_checks_that_give_it_several_inputs():
    results = check_estimator(riata.SmoothingSpline(), on_skip=None, on_fail=None)
    for error in (result["exception"] for result in results if result["status"] == "failed"):
        assert "one input" in f"{error} {error.__cause__} {error.__context__}"
    assert sum(result["status"] == "passed" for result in results) > 10


@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_weights_are_copies_at_a_given_setting(model):
    if is_classifier(model) and sklearn.__version__.startswith("1.6."):
        pytest.skip("This version's check gives its two fits different labels, by their first rows")
    given = {
        "alpha": 0.4,
        "size": 2,
        "bandwidth": 1,
        "k": 1,
        "empty": "mean",
        "ridge": 1,
        "tol": 1e-11,
    }
    model = clone(model).set_params(**{k: v for k, v in given.items() if k in model.get_params()})
    # On wide data a pilot fit is tuned, which counts the rows.
    known = {"huber": riata.Huber(0.5), "quantile": riata.Quantile(bandwidth=0.1)}
    if getattr(model, "loss", None) in known:
        model.loss = known[model.loss]
    checks = {check.func.__name__: check for _, check in estimator_checks_generator(model)}
    checks[WEIGHT_CHECKS[0]](model)
    if get_tags(model).input_tags.sparse:
        checks[WEIGHT_CHECKS[1]](model)


def test_a_pipeline_equals_its_steps():
    X, y = simulate(100, 4)
    frame = pd.DataFrame(X, columns=list("abcd"))
    scaled = make_pipeline(StandardScaler().set_output(transform="pandas"), Lasso(0.1, tol=1e-10))
    alone = Lasso(0.1, tol=1e-10).fit(frame, y)
    assert_allclose(scaled.fit(frame, y).predict(frame), alone.predict(frame))
    assert scaled[-1].selected_ == alone.selected_
    stored = make_pipeline(basis.polynomial(2), Lasso(0.1, tol=1e-10)).fit(frame, y)
    lazy = Lasso(0.1, basis=basis.polynomial(2), tol=1e-10).fit(frame, y)
    assert_allclose(stored.predict(frame), lazy.predict(frame))


def test_a_grid_search_reaches_into_rules_and_bases():
    X, y = simulate(150, 3)
    y += 2 * X[:, 0] * X[:, 1]
    model = Lasso(CV(3), basis=basis.polynomial(1))
    grid = {"alpha__rule": ["min", "1se"], "basis__degree": [1, 2]}
    search = GridSearchCV(model, grid, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_["basis__degree"] == 2
    for settings, score in zip(
        search.cv_results_["params"], search.cv_results_["split0_test_score"], strict=True
    ):
        rule, terms = CV(3, settings["alpha__rule"]), basis.polynomial(settings["basis__degree"])
        assert score == Lasso(rule, basis=terms).fit(X[50:], y[50:]).score(X[:50], y[:50])
    assert (model.alpha.rule, model.basis.degree) == ("min", 1)


@pytest.mark.parametrize("model", [Lasso(0.05), LogisticLasso(0.05)], ids=repr)
def test_cross_val_score_routes_weights(model):
    X, y = simulate(90, 4)
    frame, y = pd.DataFrame(X).assign(g=np.resize(["u", "v"], 90)), respond(model, y)
    frame.columns, weights = list("abcdg"), np.resize([1.0, 3, 2], 90)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(model).set_fit_request(sample_weight=True)
        routed.set_score_request(sample_weight=False)
        scores = cross_val_score(routed, frame, y, cv=KFold(3), params={"sample_weight": weights})
    fitted = clone(model).fit(frame[30:], y[30:], sample_weight=weights[30:])
    assert scores[0] == fitted.score(frame[:30], y[:30])


def test_they_serve_as_doubleml_learners():
    doubleml = pytest.importorskip("doubleml")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 4))
    confounder = X[:, 0] * X[:, 1]
    treated = (confounder + rng.logistic(size=1000) > 0).astype(float)
    y = treated + 2 * confounder + rng.standard_normal(1000)
    data = doubleml.DoubleMLData.from_arrays(X, y, treated)
    outcome, propensity = (cls(CV(3), basis=basis.polynomial(2)) for cls in (Lasso, LogisticLasso))
    for method in (doubleml.DoubleMLPLR, doubleml.DoubleMLIRM):
        study = method(data, outcome, propensity, draw_sample_splitting=False)
        study.set_sample_splitting(list(KFold(3).split(X))).fit()
        # Without the product among the terms, the estimate would be above 2.
        assert study.coef[0] == pytest.approx(1, abs=0.25)
