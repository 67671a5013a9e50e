"""Cross-fitted effects, against Stata's ddml and against known truths."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import dataset
from riata import Chunks, DoubleLasso, Lasso, LogisticLasso, TreatmentEffect, basis
from scipy.special import expit


def halves(data):
    return np.arange(len(data)) >= len(data) // 2


@pytest.mark.parametrize(
    ("estimand", "expected"),
    [
        ("linear", [-222.323957, 22.551099]),
        ("ate", [-231.810390, 23.482049]),
        ("att", [-222.600258, 23.521231]),
    ],
)
def test_smoking_and_birth_weight(estimand, expected):
    data = dataset("cattaneo2")
    options = {"alpha": 0, "folds": halves(data)}
    model = TreatmentEffect(estimand, trim=0, **options)
    if estimand == "linear":
        model = DoubleLasso("crossfit", variance="hc1", **options)
    model.fit(data, "bweight", treatment="mbsmoke")
    assert_allclose([*model.effect_, *model.se_], expected, rtol=2e-3)


def test_job_training():
    data = dataset("jtpa")
    model = TreatmentEffect("late", alpha=0, folds=halves(data), trim=0)
    model.fit(data, "earnings", treatment="training", instruments="assignmt")
    assert_allclose([*model.effect_, *model.se_], [1767.330512, 513.354124], rtol=2e-3)


def trial(n=3000, pull=0.7):
    """The effect is 1 + a. Only the rows with b above -0.5 take a treatment that is offered."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((n, 6)), columns=list("abcefg"))
    data["z"] = rng.binomial(1, expit(pull * data.a))
    noise = data.a + data.b * data.c + rng.standard_normal(n)
    return data, noise, 1 + data.a


@pytest.mark.parametrize("estimand", ["ate", "att", "late"])
def test_each_estimand_finds_its_own_average(estimand):
    data, noise, effects = trial()
    data["d"] = data.z * (data.a > -0.5) if estimand == "late" else data.pop("z")
    among = {"ate": data.d >= 0, "att": data.d == 1, "late": data.a > -0.5}[estimand]
    roles = {"treatment": "d", "instruments": "z" if estimand == "late" else None}
    model = TreatmentEffect(estimand, basis=basis.polynomial(2), repeats=2)
    model.fit(data, noise + effects * data.d, **roles)
    assert abs(model.effect_[0] - effects[among].mean()) < 2.5 * model.se_[0] < 0.2


def test_every_kind_of_input_gives_the_same():
    data, noise, effects = trial(600)
    y, z, folds = (noise + effects * data.z).to_numpy(), data.pop("z").to_numpy(), data.index % 3
    X, weights = data.to_numpy(), np.resize([1.0, 2, 0, 3], 600)

    def fit(X, y=y, treatment=z, folds=folds, **roles):
        model = TreatmentEffect(alpha="plugin", folds=folds)
        return model.fit(X, y, treatment=treatment, **roles).conf_int()

    expected = fit(X)
    for other in sp.csr_array(X), np.asfortranarray(X), (X + 1e6) * 1e-9, np.c_[X, z * 0 + 0.1]:
        assert_allclose(fit(other), expected, rtol=1e-4)
    assert_allclose(fit(data, y * 1e-9 + 1e-5, np.where(z, "yes", "no")), expected * 1e-9, 1e-4)
    present = weights > 0
    fewer = fit(X[present], y[present], z[present], folds[present], sample_weight=weights[present])
    assert_allclose(fit(X, sample_weight=1e9 * weights), fewer, rtol=1e-4)
    table = data.assign(y=y, z=z)
    chunks = Chunks(lambda: (table[start : start + 250] for start in range(0, 600, 250)))
    assert_allclose(fit(chunks, "y", "z", 3), fit(table, "y", "z", 3), atol=0.1)


def test_poor_overlap_is_counted():
    data, noise, _ = trial(1000, pull=4)
    with pytest.warns(UserWarning, match=r"Overlap is poor: in \d+ of 1,000 rows"):
        model = TreatmentEffect().fit(data, noise, treatment="z")
    assert_allclose(model.n_trimmed_, np.sum(expit(-4 * data.a.abs()) < 0.01), rtol=0.35)


def test_refusals():
    data, y, _ = trial(200)
    for model, roles, message in [
        (TreatmentEffect(), {"treatment": "a"}, "0 or 1"),
        (TreatmentEffect("late"), {"treatment": "z"}, "instruments="),
        (TreatmentEffect("atc"), {"treatment": "z"}, "estimand"),
        (TreatmentEffect(), {"treatment": np.arange(200) == 0}, "too few"),
        (TreatmentEffect(folds=halves(data), repeats=2), {"treatment": "z"}, "count"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(data, y, **roles)


def test_learners_that_name_columns_work_in_doubleml():
    doubleml = pytest.importorskip("doubleml")
    data, noise, effects = trial(800)
    given = doubleml.DoubleMLData(data.assign(y=noise + effects * data.z), "y", "z")
    options = {"basis": basis.polynomial(2, ["a", "b", "c"]), "feature_names": given.x_cols}
    model = doubleml.DoubleMLIRM(given, Lasso(**options), LogisticLasso(**options), n_folds=2)
    model.fit(store_models=True)
    assert abs(model.coef[0] - 1) < 4 * model.se[0]
    assert "c(b)*c(c)" in model.models["ml_g0"]["z"][0][0].selected_
