"""A small fitted model of each class, and what a user can read from it.

`python tests/saved/models.py 2` saves in format 2 those that have no such file yet. The files stand
for users' own, which every later version must open, so none is ever rewritten.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import riata
from riata import CV, IC, SIS, PlugIn, basis

FOLDERS = {version: Path(__file__).parent / f"version_{version}" for version in (1, 2)}
# Simulated: y is a + a * b - (g is "u") + d / 2 + normal noise, and z moves d.
DATA = pd.read_csv(Path(__file__).parent / "data.csv")
X, y = DATA[["a", "b", "c", "g"]], DATA.y
FEW = CV(3, alphas=[0.5, 0.1, 0.02])
EVERY_BASIS = (
    basis.polynomial(2, ["a", "b", "g"])
    + basis.powers(3, "a") * basis.categorical(unknown="zero")
    + basis.piecewise(2, "b")
    + basis.products(basis.spline(1, "a"), basis.linear("b"))
    + basis.monotone(1, "c", curvature="convex")
)
RARE_PRODUCTS = basis.bins(8) + basis.products(basis.bins(8, "a"), basis.bins(8, "b"), min_count=2)
DATED = X.assign(g=pd.to_datetime(X.g.rank(method="dense"), unit="D").dt.as_unit("ns"))
SIDED = X.assign(c=X.c > 0)
HOLED = X.assign(a=X.a.mask(X.index % 4 == 1), g=X.g.mask(X.index % 9 == 2))
CLASSES = pd.qcut(y, 3, ["low", "mid", "high"])
NUMBERED = X.set_axis([3, 1, 2, 0], axis=1)
# What some models are asked, in the place of the first rows of X.
ROWS = {
    "Lasso-dated": DATED[:5],
    "Lasso-automatic": HOLED[:5],
    "Lasso-two-factors": SIDED[:5],
    "Lasso-numbered": NUMBERED[:5].sort_index(axis=1),
    "Lasso-far": X[:5].assign(a=40.0, b=-9.0),
}

MODELS = {
    "Lasso-dated": lambda: riata.Lasso(0.1).fit(DATED, y, absorb="g"),
    "Lasso-numbered": lambda: riata.Lasso(0.1).fit(NUMBERED, y),
    "Lasso-far": lambda: riata.Lasso(0.01, basis=basis.polynomial(2)).fit(X, y),
    "Lasso": lambda: riata.Lasso(FEW, basis=EVERY_BASIS, keep="b").fit(X, y),
    "Lasso-pruned": lambda: riata.Lasso(0.1, basis=RARE_PRODUCTS, screen=SIS(10)).fit(X, y),
    "Lasso-absorbed": lambda: riata.Lasso(PlugIn(c=0.5), post=True).fit(X, y, absorb="g"),
    "SqrtLasso": lambda: riata.SqrtLasso(basis=basis.polynomial(2)).fit(X, y),
    "ElasticNet": lambda: riata.ElasticNet(FEW, l1_ratio=[0.2, 0.8]).fit(X, y),
    "SCAD": lambda: riata.SCAD(IC("bic"), penalty_factor={"c": np.inf}).fit(X, y),
    "MCP": lambda: riata.MCP(0.1, bounds=(0, None)).fit(X, y),
    "Bridge": lambda: riata.Bridge(0.05, q=0.7).fit(X, y),
    "LogisticLasso": lambda: riata.LogisticLasso(FEW).fit(X, np.where(y > 0, "high", "low")),
    "PoissonLasso": lambda: riata.PoissonLasso(0.05).fit(X, y.abs().round(), offset="c"),
    "Ridge": lambda: riata.Ridge(FEW).fit(X, y),
    "GroupLasso": lambda: riata.GroupLasso(FEW, groups=[["a", "b"]]).fit(X, y),
    "FusedLasso": lambda: riata.FusedLasso(FEW, l1_ratio=0.2).fit(X, y),
    "Lava": lambda: riata.Lava(0.1, ridge=1).fit(X, y),
    "AdaptiveLasso": lambda: riata.AdaptiveLasso(FEW, initial=riata.Ridge(0.1)).fit(X, y),
    "Stepwise": lambda: riata.Stepwise(CV(3), basis=basis.polynomial(2, ["a", "b"])).fit(X, y),
    "BestSubset": lambda: riata.BestSubset("bic").fit(X, y),
    "DoubleLasso": lambda: riata.DoubleLasso().fit(X, y, treatment=DATA.d),
    "IVLasso": lambda: riata.IVLasso().fit(X, y, treatment=DATA.d, instruments=DATA.z),
    "DoubleLasso-logistic": lambda: riata.DoubleLasso(
        loss="logistic", effect_basis=basis.linear("a")
    ).fit(X, y > 0, treatment=DATA.d),
    "TreatmentEffect": lambda: riata.TreatmentEffect(trim=0).fit(X, y, treatment=DATA.z > 0),
    "Lasso-two-factors": lambda: riata.Lasso(0.1).fit(SIDED, y, absorb=["g", "c"]),
    "Lasso-automatic": lambda: riata.Lasso(CV(3), basis=basis.auto(n_knots=3)).fit(HOLED, y),
    "Lasso-responses": lambda: riata.Lasso(FEW).fit(X, DATA[["y", "d"]], absorb="g"),
    "Lasso-multinomial": lambda: riata.LogisticLasso(CV(3, scoring="auc")).fit(X, CLASSES),
    "Lasso-cox": lambda: riata.Lasso(0.05, loss="cox").fit(X, (np.exp(y), DATA.z > 0), strata="g"),
    "Lasso-tweedie": lambda: riata.Lasso(0.05, loss=riata.Tweedie(1.3)).fit(X, y.clip(0)),
    "Lasso-counts": lambda: riata.Lasso(0.05, loss=riata.NegativeBinomial()).fit(X, y.round() ** 2),
    "Lasso-huber": lambda: riata.Lasso(0.05, loss="huber").fit(X, y),
    "Lasso-quantile": lambda: riata.Lasso(0.05, loss=riata.Quantile(0.8)).fit(X, y),
    "CellMeans": lambda: riata.CellMeans().fit(X[["g"]], y),
    "KNN": lambda: riata.KNN().fit(X, y),
    "KernelRegression": lambda: riata.KernelRegression().fit(X, y),
    "SeriesRegression": lambda: riata.SeriesRegression(basis.powers(2)).fit(X, y),
    "SmoothingSpline": lambda: riata.SmoothingSpline().fit(X[["a"]], y),
}


def outputs(model, name):
    """What the model answers, as JSON holds it."""
    answers = {key: getattr(model, key, None) for key in ("coef_", "selected_", "effect_", "se_")}
    for method in ("predict", "predict_proba"):
        if hasattr(model, method):
            answers[method] = getattr(model, method)(ROWS.get(name, X[:5]))
    if hasattr(model, "predict_survival"):
        answers["predict_survival"] = model.predict_survival(X[:5], [0.5, 2])
    for method in ("conf_int", "conf_set"):
        if hasattr(model, method):
            answers[method] = getattr(model, method)()
    return {key: np.ravel(value).tolist() for key, value in answers.items() if value is not None}


if __name__ == "__main__":
    folder = FOLDERS[int(sys.argv[1])]
    record = folder / "outputs.json"
    expected = json.loads(record.read_text()) if record.exists() else {}
    for name in sorted(MODELS.keys() - expected.keys()):
        model = MODELS[name]()
        model.save(folder / f"{name}.riata")
        expected[name] = outputs(model, name)
    lines = (f"{json.dumps(name)}: {json.dumps(expected[name])}" for name in expected)
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
