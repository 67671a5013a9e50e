"""One of each estimator, rule and design, and the small data set that they are all tried on."""

import numpy as np
import pandas as pd
import pytest
import riata
from numpy.testing import assert_allclose
from oracles import draw, respond, simulate
from riata import CV, SIS, Lasso, Ridge, basis
from sklearn.base import clone

N = 48
# Small whole numbers, which every dtype and every shift below holds exactly.
X = np.round(5 * simulate(N, 4, seed=3)[0])
Z, NOISE, ERROR = np.random.default_rng(0).standard_normal((3, N))
D = X[:, 0] / 4 + 2 * Z + NOISE
Y = X @ [0.4, -0.3, 0.2, 0] + 0.02 * X[:, 0] * X[:, 1] + D / 2 + ERROR
WEIGHTS = np.resize([3, 1, 0, 2], N)
ROWS, FOLDS = np.arange(N), np.arange(N) % 3
WIDE = basis.polynomial(4)


def make(kind, *args, **options):
    return getattr(riata, kind)(*args, **options)


LINEAR = ["Lasso", "SqrtLasso", "Ridge", "ElasticNet", "AdaptiveLasso", "SCAD", "MCP", "Bridge"]
LINEAR += ["Lava", "GroupLasso", "FusedLasso"]
PENALISED = [*LINEAR, "LogisticLasso", "PoissonLasso"]
OWN = {"Lava": {"ridge": 0.5}, "GroupLasso": {"groups": {"x1": "a", "x2": "a"}}}
CROSS_VALIDATED = {
    **{kind: make(kind, CV(3), tol=1e-7, **OWN.get(kind, {})) for kind in PENALISED},
    "Stepwise": riata.Stepwise(CV(3)),
    "BestSubset": riata.BestSubset(CV(3)),
    "post": Lasso(CV(3, rule="1se"), post=True),
    "screen": Lasso(CV(3), screen=SIS(2), tol=1e-7),
    "products": Lasso(CV(3), basis=basis.polynomial(2), tol=1e-7),
    "splines": Lasso(CV(3), basis=basis.spline(2), tol=1e-7),
    "pieces": Lasso(CV(3), basis=basis.piecewise(2), tol=1e-7),
    "wide Lasso": Lasso(CV(3), basis=WIDE, tol=1e-7),
    "wide Ridge": Ridge(CV(3), basis=WIDE),
    "wide Lava": riata.Lava(CV(3), ridge=0.5, basis=WIDE, tol=1e-7),
    "wide Stepwise": riata.Stepwise(CV(3), basis=WIDE),
}
INFERENCE = {"DoubleLasso": riata.DoubleLasso(), "IVLasso": riata.IVLasso()}
OTHER_LOSSES = ["gamma", "tweedie", "negative binomial", "huber", "quantile", "cox"]
MODELS = {
    **CROSS_VALIDATED,
    **INFERENCE,
    **{loss: Lasso(CV(3), loss=loss, tol=1e-7) for loss in OTHER_LOSSES},
    "responses": riata.GroupLasso(CV(3), tol=1e-7),
    "multinomial": riata.LogisticLasso(CV(3), tol=1e-7),
    "plugin": Lasso("plugin", tol=1e-7),
    "plugin SqrtLasso": riata.SqrtLasso(tol=1e-7),
    "plugin LogisticLasso": riata.LogisticLasso("plugin", tol=1e-7),
    "bic": Lasso("bic", tol=1e-7),
    "aicc Ridge": Ridge("aicc"),
    "loo Ridge": Ridge(CV("loo")),
    "CellMeans": riata.CellMeans(),
    "KernelRegression": riata.KernelRegression(),
    "KNN": riata.KNN(),
    "SeriesRegression": riata.SeriesRegression(basis.polynomial(2)),
    "SmoothingSpline": riata.SmoothingSpline(),
}


def over(names, but=()):
    return pytest.mark.parametrize("name", [name for name in names if name not in but])


def inputs(name):
    return X[:, :1] if name == "SmoothingSpline" else X


def response(name):
    return 1.0 * draw(name, Y) if name in ("responses", "multinomial") else respond(MODELS[name], Y)


def fit(name, X=None, y=None, *, rows=ROWS, options=None, **arguments):
    """The named model, fitted to the usual data except where other data is given."""
    if name in INFERENCE:
        arguments.setdefault("treatment", D[rows])
    if name == "IVLasso":
        arguments["instruments"] = Z[rows]
    X, y = inputs(name)[rows] if X is None else X, response(name)[rows] if y is None else y
    return clone(MODELS[name]).set_params(**options or {}).fit(X, y, **arguments)


def outcome(model, X):
    """What a user takes from a fit."""
    if hasattr(model, "effect_"):
        return np.append(model.effect_, model.se_)
    values = getattr(model, "decision_function", model.predict)(X)
    # A level that all classes or all risks share means nothing.
    if len(getattr(model, "classes_", ())) > 2:
        return values - values.mean(axis=1, keepdims=True)
    if hasattr(model, "predict_survival"):
        return model.predict_survival(X, 0.5)[:, 0]
    return values


def assert_usual(name, found, rtol=1e-5):
    usual = outcome(fit(name), inputs(name))
    assert np.ptp(usual) > 0
    assert_allclose(found, usual, rtol=0, atol=rtol * np.abs(usual).max())


def scales_with_y(name):
    """The elastic net's two parts scale differently, and a likelihood's y has no units."""
    is_likelihood = name in [*OTHER_LOSSES, "multinomial"] and name not in ("huber", "quantile")
    return not (is_likelihood or name.endswith(("ElasticNet", "LogisticLasso", "PoissonLasso")))


def setting(name):
    return "size" if "size" in MODELS[name].get_params(deep=False) else "alpha"


def frame(name):
    return pd.DataFrame(inputs(name)).add_prefix("x")
