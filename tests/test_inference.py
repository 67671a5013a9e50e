"""DoubleLasso, IVLasso and the sup-score test, against R's hdm and against plain NumPy."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import riata
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dataset, shared_file
from riata import CV, DoubleLasso, IVLasso, Lasso, PlugIn, basis, sup_score_test
from scipy.stats import norm
from sklearn.base import clone

PUBLISHED = {"alpha": PlugIn(small_sample=False), "variance": "hc1"}


def hdm(name):
    """The figures of a reference file, and the arguments of `fit`."""
    reference = json.loads(shared_file(f"reference/hdm_{name}.json").read_text())
    roles = reference["data"]
    data = dataset(roles["file"].removesuffix(".csv.gz"))
    X = pd.DataFrame({term: data[term.split(":")].prod(axis=1) for term in roles["X"]})
    given = {"instruments": data[roles["Z"]]} if "Z" in roles else {}
    return reference, {"X": X, "y": data[roles["y"]], "treatment": data[roles["d"]], **given}


def residuals(X, y):
    X = np.column_stack([np.ones(len(y)), X])
    return np.asarray(y - X @ np.linalg.lstsq(X, y, rcond=None)[0])


def select_as_hdm(X, y):
    """hdm halves its first penalty, counts constant terms, and goes round a cycle for 15 fits."""
    significance, selected = 0.1 / np.log(len(y)) * np.mean(X.std() > 0), None
    for c in [0.55] + 14 * [1.1]:
        rule = PlugIn(
            c=c, significance=significance, initial=selected, max_iter=1, small_sample=False
        )
        last, selected = selected, Lasso(rule).fit(X, y).selected_
        if selected == last:
            break
    return selected


@pytest.mark.parametrize("name", ["growth", "pension"])
def test_hdm_effects(name):
    reference, given = hdm(f"effect_{name}")
    model, expected = DoubleLasso(**PUBLISHED).fit(**given), reference["fits"]["double_selection"]
    assert model.selected_ == expected["selected"]
    assert_allclose([*model.effect_, *model.se_], [expected["estimate"], expected["se"]], rtol=1e-8)

    model = DoubleLasso("partialling", **PUBLISHED).fit(**given)
    expected = reference["fits"]["partialling_out"]
    assert_allclose(model.effect_, expected["estimate"], rtol=1e-8)
    y = residuals(given["X"][reference["selected_for_y"]], given["y"])
    d = residuals(given["X"][reference["selected_for_d"]], given["treatment"])
    e, n = y - model.effect_ * d, len(y)
    assert_allclose(np.sqrt(e @ e / (n - 2) / (d @ d)), expected["se"], rtol=1e-8)
    robust = np.sqrt(e**2 @ d**2 * n / (n - len(model.selected_) - 1)) / (d @ d)
    assert_allclose(model.se_, robust, rtol=1e-8)


def test_hdm_differs_on_cps_by_its_first_fit():
    reference, given = hdm("effect_cps2012")
    assert_allclose(DoubleLasso(**PUBLISHED).fit(**given).effect_, -0.281426, atol=5e-7)
    X, expected = given["X"], reference["fits"]["double_selection"]
    assert select_as_hdm(X, given["y"]) == reference["selected_for_y"]
    assert select_as_hdm(X, given["treatment"]) == reference["selected_for_d"]
    model = DoubleLasso(**PUBLISHED, keep=expected["selected"])
    model.fit(**given | {"X": X[expected["selected"]]})
    assert_allclose([*model.effect_, *model.se_], [expected["estimate"], expected["se"]], rtol=1e-8)


def test_hdm_differs_on_colonial_origins_by_where_it_leaves_a_cycle():
    reference, given = hdm("iv_ajr")
    X, expected = given["X"], reference["fits"]["select_X"]
    variables = given["y"], given["treatment"], given["instruments"].iloc[:, 0]

    def estimate(selections):
        y, d, z = (residuals(X[own], v) for own, v in zip(selections, variables, strict=True))
        e = y - d * (z @ y) / (z @ d)
        return z @ y / (z @ d), np.sqrt(e @ e / (len(e) - 1) * (z @ z)) / abs(z @ d)

    theirs = [select_as_hdm(X, variable) for variable in variables]
    assert theirs == list(expected["selection.matrix"].values())
    assert_allclose(estimate(theirs), [expected["estimate"], expected["se"]])
    ours = [Lasso(PUBLISHED["alpha"]).fit(X, variable).selected_ for variable in variables]
    with pytest.warns(UserWarning, match="instruments are weak"):
        assert_allclose(IVLasso("controls", **PUBLISHED).fit(**given).effect_, estimate(ours)[0])


@pytest.mark.filterwarnings("ignore:The instruments are weak")
def test_hdm_on_eminent_domain():
    reference, given = hdm("iv_eminent_domain")
    model, expected = IVLasso(**PUBLISHED).fit(**given), reference["fits"]["select_XZ"]
    assert_allclose(model.effect_, expected["estimate"], rtol=1e-6)
    X = given["X"][model.selected_]
    rank = np.linalg.matrix_rank(X - X.mean())
    assert_allclose(model.se_ * np.sqrt((312 - rank - 1) / 312), expected["se"], rtol=1e-6)


def test_hdm_differs_with_all_controls_by_its_pseudoinverse():
    reference, given = hdm("iv_eminent_domain")
    X, y, d, Z = given.values()
    expected = reference["fits"]["select_Z"]
    fitted = d - residuals(Z.join(X)[expected["selection.matrix"]["d1"]], d)
    A, B = np.column_stack([fitted, X]), np.column_stack([d, X])
    # R's ginv drops the singular values below this share of the largest.
    inverse = np.linalg.pinv(A.T @ B, 2**-26)
    coefs = inverse @ A.T @ y
    se = np.linalg.norm(A @ inverse[:, 0] * (y - B @ coefs))
    assert_allclose([coefs[0], se], [expected["estimate"], expected["se"]], rtol=1e-5)
    z = residuals(X, fitted)
    assert_allclose(z @ y / (z @ d), -0.01749, atol=1e-5)
    model = IVLasso("instruments", **PUBLISHED).fit(**given)
    assert model.selected_instruments_ == ["z24"]
    z = residuals(X, Z["z24"])
    assert_allclose(model.effect_, z @ y / (z @ d), rtol=1e-6)


def draw(n=400, p=8, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X, Z, (u, v) = rng.normal(size=(n, p)), rng.normal(size=(n, 5)), rng.normal(size=(2, n))
    Z[:, 0] += X[:, 1]
    d = X[:, 0] + X[:, 2] * X[:, 3] + strength * (Z[:, 0] - Z[:, 1]) + v
    return X, Z, d, 2 * d + X[:, 0] - X[:, 1] + u * (1 + np.abs(X[:, 4])) / 2, v


@pytest.mark.parametrize("case", ["plain", "clusters", "absorb", "crossed"])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["selection", "partialling", "both", "controls", "instruments"])
def test_without_a_penalty_they_are_the_textbook_estimators(case, count, kind):
    X, Z, d, y, v = draw(240)
    n, rows, w = 240, np.arange(240), np.random.default_rng(1).uniform(0.5, 2, 240)
    D = np.column_stack([d, 1e7 * (Z[:, 2] + v)])[:, :count]
    levels = rows // 6 if case in ("absorb", "crossed") else None
    clusters = {"clusters": rows // 4, "crossed": rows % 30}.get(case)
    given = {"treatment": D, "sample_weight": w, "clusters": clusters, "absorb": levels}
    if is_iv := kind in ("both", "controls", "instruments"):
        model = IVLasso(kind, alpha=0, variance="hc1").fit(X, y, instruments=Z, **given)
    else:
        model = DoubleLasso(kind, alpha=0, variance="hc1").fit(X, y, **given)

    roots, units = np.sqrt(w)[:, None], np.array([1, 1e7])[:count]
    means = np.ones((n, 1)) if levels is None else np.eye(40)[levels]
    A, B = (roots * np.column_stack([first, X, means]) for first in (D / units, Z))
    fitted = B @ np.linalg.pinv(B) @ A if is_iv else A
    influences = np.linalg.pinv(fitted)
    coefs = influences @ (roots[:, 0] * y)
    groups = {"plain": rows, "absorb": levels}.get(case, clusters)
    sums = (influences * (roots[:, 0] * y - A @ coefs))[:count] @ np.eye(n)[groups]
    used = 8 + count + (40 if case == "crossed" else 1)
    size = len(np.unique(groups))
    assert_allclose(model.effect_ * units, coefs[:count], rtol=1e-7)
    expected = sums @ sums.T * size / (size - 1) * (n - 1) / (n - used)
    assert_allclose(model.cov_ * np.outer(units, units), expected, rtol=1e-7)
    margins = np.outer(model.se_, norm.ppf([0.05, 0.95]))
    assert_allclose(model.conf_int(0.9), model.effect_[:, None] + margins)


@pytest.mark.parametrize("alpha", ["plugin", PlugIn("iid"), CV(4), "bic", 0.3])
def test_controls_are_the_union_of_two_lassos(alpha):
    X, _, d, y, _ = draw()
    settings = {"alpha": alpha, "basis": basis.polynomial(2), "keep": [7]}
    model = DoubleLasso(**settings).fit(X, y, treatment=d)
    first, second = (Lasso(post=True, **settings).fit(X, target).selected_ for target in (y, d))
    assert set(model.selected_) == {*first, *second} >= {"x0", "x7", "c(x2)*c(x3)"}
    assert abs(model.effect_[0] - 2) < 3 * model.se_[0]


@pytest.mark.parametrize("alpha", ["plugin", CV(4), "bic"])
def test_lazy_sparse_and_stored_terms_agree(alpha):
    X, Z, d, y, v = draw()
    X[:, 5:] *= X[:, 5:] > 1.5
    Z[:, 3:] *= Z[:, 3:] > 1.5
    d, terms = d + Z[:, 0] * Z[:, 2] + 3 * Z[:, 3], basis.polynomial(2)
    lazy = IVLasso(alpha=alpha, basis=terms, instrument_basis=terms)
    lazy.fit(X, y + v, treatment=d, instruments=Z)
    assert {"z0", "z3", "c(z0)*c(z2)"} <= set(lazy.selected_instruments_)
    sparse = clone(lazy).fit(sp.csr_array(X), y + v, treatment=d, instruments=sp.csr_array(Z))
    assert_allclose(sparse.effect_, lazy.effect_)
    # Cross-validation holds lazy products within their training range, unlike stored columns.
    if not isinstance(alpha, CV):
        X, Z = terms.fit_transform(X), terms.fit_transform(Z)
        stored = IVLasso(alpha=alpha).fit(X, y + v, treatment=d, instruments=Z)
        assert_allclose([stored.effect_, stored.se_], [lazy.effect_, lazy.se_])
        assert_allclose(stored.conf_set(), lazy.conf_set())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("model", [DoubleLasso(), IVLasso(), IVLasso("controls")])
def test_units_and_origins_change_nothing(model, unit):
    X, Z, d, y, _ = draw()
    fits = []
    for scale, shift in (1, 0), (unit, 1e5):
        given = {"instruments": (Z + shift) * scale} if isinstance(model, IVLasso) else {}
        given |= {"treatment": (d + shift) / scale, "sample_weight": scale * (1 + X[:, 7] ** 2)}
        fits.append(clone(model).fit((X - shift) / scale, (y + shift) * scale, **given))
    assert fits[0].selected_ == fits[1].selected_
    assert_allclose(fits[1].conf_int(), fits[0].conf_int() * unit**2, rtol=1e-7)


def test_treatments_share_one_regression_and_joint_intervals_are_wider():
    X, Z, d, y, _ = draw()
    frame = pd.DataFrame(X).add_prefix("c").assign(d=d, a=Z[:, 0], b=Z[:, 4], y=y)
    model = DoubleLasso().fit(frame, "y", treatment=["d", "a", "b"])
    assert model.effect_names_ == ["d", "a", "b"]
    for place, name in enumerate("dab"):
        controls = [*model.selected_, *"dab".replace(name, "")]
        alone = DoubleLasso(alpha=0).fit(frame[controls], y, treatment=frame[name])
        assert_allclose([*alone.effect_, *alone.se_], [model.effect_[place], model.se_[place]])
    assert_array_equal(alone.conf_int(joint=True), alone.conf_int())
    quantiles = (model.conf_int(joint=True)[:, 1] - model.effect_) / model.se_
    draws = np.random.default_rng(5).multivariate_normal(np.zeros(3), model.cov_, 100_000)
    assert_allclose(np.mean((np.abs(draws / model.se_) < quantiles).all(axis=1)), 0.95, atol=0.004)


def test_effects_that_vary():
    X, _, d, y, _ = draw(2000)
    kinds = np.array(["a", "b", "c"])[np.arange(2000) % 3]
    frame = pd.DataFrame(X).add_prefix("c").assign(kind=kinds, c5=X[:, 5] + 10)
    slopes = 0.5 * X[:, 5] + (kinds == "c")
    model = DoubleLasso(effect_basis=basis.linear(["c5", "kind"]))
    model.fit(frame, y + slopes * d, treatment=pd.Series(d, name="d"))
    assert model.effect_names_ == ["d", "d*c5", "d*kind[b]", "d*kind[c]"]
    assert (np.abs(model.effect_ - [2 + slopes.mean(), 0.5, 0, 1]) < 3 * model.se_).all()
    assert model.se_.max() < 0.05


@pytest.mark.filterwarnings("ignore:The instruments are weak")
@pytest.mark.parametrize("strength", [0, 0.05, 0.12, 1])
@pytest.mark.parametrize("count", [1, 5])
def test_the_weak_instrument_set_inverts_the_test(strength, count):
    for seed in range(5):
        X, Z, d, y, v = draw(seed=seed, strength=strength)
        y, Z, firms = y + v, Z[:, :count], np.arange(400) // 2
        model = IVLasso("controls", alpha=0, variance="hc1")
        model.fit(X, y, treatment=d, instruments=Z, clusters=firms)
        grid, z = 2 + np.tan(np.linspace(-1.55, 1.55, 301)), residuals(X, Z)
        errors = residuals(X, y[:, None] - np.outer(d, grid))
        sums = (errors[:, :, None] * z[:, None]).reshape(200, 2, len(grid), count).sum(axis=1)
        ratios = np.abs(sums.sum(axis=0)) / np.sqrt((sums**2).sum(axis=0) * 200 / 199 * 399 / 391)
        low, high = model.conf_set().T
        inside = ((low <= grid[:, None]) & (grid[:, None] <= high)).any(axis=1)
        assert_array_equal(inside, ratios.max(axis=1) <= norm.isf(0.025 / count))


def test_first_stage_strength_is_the_robust_f_of_one_instrument():
    X, Z, d, y, _ = draw()
    model = IVLasso("controls", alpha=0).fit(X, y, treatment=d, instruments=Z[:, 0])
    z, e = residuals(X, Z[:, 0]), residuals(np.column_stack([X, Z[:, 0]]), d)
    assert_allclose(model.first_stage_f_, (z @ d) ** 2 / (z**2 @ e**2) * 390 / 400)


def test_sup_score():
    X, _, d, y, _ = draw()
    result = sup_score_test(X, d, basis=basis.polynomial(2), keep=[0, 1], n_draws=500)
    assert (result.term, result.p_value, result.n_terms) == ("c(x2)*c(x3)", 1 / 501, 42)
    assert "c(x2)*c(x3)" in str(result.summary())
    x, e = X - X.mean(axis=0), y - y.mean()
    assert_allclose(sup_score_test(X, y).statistic, np.max(np.abs(e @ x) / np.sqrt(e**2 @ x**2)))
    iid = sup_score_test(X, y, errors="iid")
    assert_allclose(iid.statistic, 20 * np.abs(np.corrcoef(y, X.T)[0, 1:]).max())
    assert_allclose(iid.critical_value, norm.isf(0.025 / 8), rtol=0.04)
    with pytest.raises(ValueError, match="nothing to test"):
        sup_score_test(X, X[:, 0], keep=[0])


def test_sup_score_has_its_size_with_clusters():
    p_values, firms = [], np.arange(300) // 3
    for seed in range(200):
        own, shared = np.random.default_rng(seed).normal(size=(2, 300, 21))
        noise = own + shared[firms]
        result = sup_score_test(noise[:, 1:], noise[:, 0], clusters=firms, n_draws=99)
        p_values.append(result.p_value)
    assert 0.04 <= np.mean(np.array(p_values) <= 0.1) <= 0.15
    assert 0.42 <= np.mean(p_values) <= 0.58


@pytest.mark.parametrize("model", [DoubleLasso(), IVLasso()])
def test_fitted_models_are_plain_data(model, tmp_path):
    X, Z, d, y, _ = draw()
    given = {"instruments": Z} if isinstance(model, IVLasso) else {}
    model = clone(model).fit(X, y, treatment=pd.Series(d, name="<b>d</b>"), **given)
    assert "<b>d" not in model.summary()._repr_html_()
    assert_allclose(model.summary().to_frame()[["low", "high"]], model.conf_int())
    model.save(tmp_path / "model")
    for copy in riata.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert str(copy.summary()) == str(model.summary())


def test_refusals():
    X, Z, d, y, v = draw(p=60)
    firms = np.arange(400) // 4
    for model, given, message in [
        (DoubleLasso(), {}, "needs treatment"),
        (DoubleLasso("debiased"), {"treatment": d}, "method"),
        (DoubleLasso(), {"treatment": X[:, 3]}, "spanned by the controls"),
        (DoubleLasso(), {"treatment": X @ 0.8 ** np.arange(60)}, "spanned by the controls"),
        (DoubleLasso(basis=basis.polynomial(2)), {"treatment": X[:, 0] * X[:, 1]}, "spanned"),
        (DoubleLasso(), {"treatment": np.column_stack([d, 2 * d])}, "the other treatments"),
        (DoubleLasso(), {"treatment": np.full(400, 0.1)}, "constant"),
        (DoubleLasso(), {"treatment": d[firms], "absorb": firms}, "within each absorbed level"),
        (DoubleLasso(), {"treatment": np.where(d > 3, np.nan, d)}, "treatment"),
        (DoubleLasso(alpha=0, basis=basis.powers(8)), {"treatment": d}, "degrees of freedom"),
        (DoubleLasso(effect_basis=basis.polynomial(2)), {"treatment": d}, "too many"),
        (DoubleLasso(effect_basis=[0]), {"treatment": d}, "effect_basis must"),
        (IVLasso(), {"treatment": d}, "instruments="),
        (IVLasso(), {"treatment": v, "instruments": Z}, r"first stage is empty.*set.*\[-inf"),
        (IVLasso(), {"treatment": X[:, 0], "instruments": Z}, "spanned by the controls"),
        (IVLasso(), {"treatment": d, "instruments": X[:, 0]}, "is a control"),
        (IVLasso(), {"treatment": d, "instruments": d}, "only one role"),
        (IVLasso("instruments"), {"treatment": d, "instruments": X[:, 0] + X[:, 1]}, "is empty"),
        (IVLasso("controls"), {"treatment": d, "instruments": np.ones(400)}, "constant"),
        (IVLasso("controls"), {"treatment": d, "instruments": np.eye(400)}, "too many"),
        (IVLasso(), {"treatment": np.column_stack([d, d + v]), "instruments": Z[:, 1]}, "its own"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, **given)
    with pytest.raises(ValueError, match="level"):
        DoubleLasso().fit(X, y, treatment=d).conf_int(95)
