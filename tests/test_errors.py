"""Fixed effects and standard errors, against pyfixest, statsmodels and plain NumPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
import riata
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from riata import Chunks, DoubleLasso, IVLasso, Lasso, NeweyWest, basis
from scipy.special import expit
from scipy.stats import t

STATA = {"alpha": 0, "variance": "hc1"}
CONTROLS = ["a", "b", "c"]


def panel(n=900, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((n, 4)), columns=[*CONTROLS, "z"])
    sizes = {"firm": 40, "year": 12, "town": 7}
    data = data.assign(**{name: rng.integers(size, size=n) for name, size in sizes.items()})
    shared = sum(rng.standard_normal(size)[data[name]] for name, size in sizes.items()) / 3
    data["d"] = data.a + data.z + shared + rng.standard_normal(n)
    index = 0.3 * data.d + 0.4 * data.a - 0.2 * data.b + shared
    data["y"] = index + rng.standard_normal(n) * (1 + data.c.abs())
    data["count"], data["event"] = rng.poisson(np.exp(index)), rng.binomial(1, expit(index))
    return data.assign(w=rng.uniform(0.5, 2, n))


PANEL = panel()


def fit(model, y, data=PANEL, **roles):
    names = [role.time if isinstance(role, NeweyWest) else role for role in roles.values()]
    named = dict.fromkeys(name for role in names if role for name in np.ravel(role).tolist())
    columns = list({*CONTROLS, "d", y, *named})
    return model.fit(data[sorted(columns)], y, **{"treatment": "d"} | roles)


def pyfixest(kind, formula, clusters, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Given a name that is also absorbed, pyfixest 0.60 can take the wrong factor for nested.
        data = PANEL.assign(by_firm=PANEL.firm, by_year=PANEL.year)
        vcov = {"CRV1": "+".join(f"by_{name}" for name in clusters)} if clusters else "HC1"
        model = getattr(pytest.importorskip("pyfixest"), kind)(formula, data, vcov, **options)
    return model.coef()["d"], model.se()["d"]


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"], ["firm", "year", "town"]], ids=str)
@pytest.mark.parametrize("clusters", [False, ["firm"], ["year"], ["firm", "year"]], ids=str)
@pytest.mark.parametrize("kind", ["plain", "weighted", "poisson", "instrumented"])
def test_pyfixest(kind, absorb, clusters):
    roles, y = {"absorb": absorb, "clusters": clusters}, "count" if kind == "poisson" else "y"
    formula, options = f"{y} ~ d + a + b + c | {'+'.join(absorb)}", {}
    model = DoubleLasso(**STATA, loss="poisson" if kind == "poisson" else "squared")
    if kind == "weighted":
        roles["sample_weight"] = options["weights"] = "w"
    if kind == "instrumented":
        model, roles["instruments"] = IVLasso(**STATA), "z"
        formula = formula.replace("d + ", "") + " | d ~ z"
    expected = pyfixest("fepois" if kind == "poisson" else "feols", formula, clusters, **options)
    fit(model, y, **roles)
    assert_allclose([*model.effect_, *model.se_], expected, rtol=2e-5)


@pytest.mark.parametrize("lags", [0, 1, 6])
def test_newey_west_and_driscoll_kraay_in_statsmodels(lags):
    data = PANEL.assign(day=np.random.default_rng(0).permutation(len(PANEL)))
    ordered = data.sort_values("day")
    ols = sm.OLS(ordered.y, sm.add_constant(ordered[["d", *CONTROLS]]))
    model = fit(DoubleLasso(**STATA), "y", data, clusters=NeweyWest("day", lags))
    expected = ols.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True})
    assert_allclose(model.se_, expected.bse["d"])
    model = fit(DoubleLasso(**STATA), "y", data, clusters=NeweyWest("year", lags))
    options = {"maxlags": lags, "time": ordered.year.to_numpy()}
    assert_allclose(model.se_, ols.fit(cov_type="hac-groupsum", cov_kwds=options).bse["d"])
    assert "Driscoll-Kraay" in str(model.summary())


@pytest.mark.parametrize(("loss", "y"), [("logistic", "event"), ("poisson", "count")])
@pytest.mark.parametrize("is_binary", [False, True])
def test_marginal_effects_in_statsmodels(loss, y, is_binary):
    data = PANEL.assign(d=1.0 * (PANEL.d > 0)) if is_binary else PANEL
    model = fit(DoubleLasso(**STATA, loss=loss), y, data)
    kind = sm.Logit if loss == "logistic" else sm.Poisson
    theirs = kind(data[y], sm.add_constant(data[["d", *CONTROLS]])).fit(disp=0, cov_type="HC0")
    margins, factor = theirs.get_margeff(dummy=True), np.sqrt(900 / 895)
    assert_allclose([*model.effect_, *model.se_ / factor], [theirs.params.d, theirs.bse.d], 1e-5)
    expected = [margins.margeff[0], margins.margeff_se[0] * factor]
    assert_allclose([*model.marginal_effect_, *model.marginal_se_], expected, rtol=1e-5)


@pytest.mark.parametrize("n_treated", [3, 12])
@pytest.mark.parametrize("size", [1, 10])
def test_the_default_is_the_wider_of_the_jackknife_and_bell_mccaffrey(n_treated, size):
    data, groups = PANEL[: 24 * size], np.arange(24 * size) // size
    data = data.assign(d=1.0 * (groups < n_treated), group=groups)
    model = fit(DoubleLasso(alpha=0), "y", data, clusters="group")
    design = np.column_stack([data[["d", *CONTROLS]], np.ones(len(data))])
    influence = np.linalg.pinv(design)
    left = np.eye(len(data)) - design @ influence
    errors, half_widths = left @ data.y, []
    for power in 1, 0.5:
        adjusted = np.zeros((24, len(data)))
        for own, rows in zip(adjusted, np.split(np.arange(len(data)), 24), strict=True):
            values, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
            own[rows] = vectors / values**power @ vectors.T @ influence[0, rows]
        gram = adjusted @ left @ adjusted.T
        dof = min(23, len(data) - 5) if power == 1 else np.trace(gram) ** 2 / np.sum(gram**2)
        half_widths.append(np.linalg.norm(adjusted @ errors) * t.isf(0.025, dof))
    # The degrees of freedom are a bound from below, which needs no matrix of clusters by clusters.
    assert 0.97 <= np.ptp(model.conf_int()) / 2 / max(half_widths) <= 1.15


def test_one_treated_cluster_has_no_standard_error():
    with pytest.warns(UserWarning, match="single cluster"):
        model = fit(DoubleLasso(), "y", PANEL.assign(d=1.0 * (PANEL.firm == 0)), clusters="firm")
    assert_array_equal(model.conf_int(), [[-np.inf, np.inf]])


def test_only_a_factor_with_many_levels_implies_clusters():
    assert fit(DoubleLasso(), "y", absorb=["firm", "year"]).n_clusters_ == 40
    assert fit(DoubleLasso(), "y", absorb=["year", "firm"]).n_clusters_ is None
    assert fit(DoubleLasso(), "y", absorb="firm", clusters=False).n_clusters_ is None


def test_singletons_and_incomplete_rows_are_dropped_and_counted():
    extra = PANEL[:5].assign(firm=[90, 91, 0, 0, 0], a=[0, 0, np.nan, 0, 0])
    extra = extra.assign(y=[0, 0, 0, np.nan, 0], year=[0, 0, 0, 0, None])
    data = pd.concat([PANEL, extra], ignore_index=True)
    model = fit(DoubleLasso(alpha=0, missing="drop"), "y", data, absorb=["firm", "year"])
    clean = fit(DoubleLasso(alpha=0), "y", absorb=["firm", "year"])
    assert_allclose(model.conf_int(), clean.conf_int(), rtol=1e-6)
    assert_array_equal(model.rows_used_, np.arange(905) < 900)
    facts = model.summary().facts
    assert (facts["singletons dropped"], facts["incomplete rows dropped"]) == (2, 3)
    with pytest.raises(ValueError, match=r"(?s)(?=.*'a')(?=.*'y')(?=.*'year')"):
        fit(DoubleLasso(), "y", data, absorb=["firm", "year"])


@pytest.mark.parametrize(("loss", "y"), [("squared", "y"), ("poisson", "count")])
def test_several_fixed_effects_are_unpenalised_indicators(loss, y):
    data, factors = PANEL[[*CONTROLS, "d", "firm", "year", y]], ["firm", "year"]
    options = {"loss": loss, "standardize": False, "tol": 1e-7}
    absorbed = Lasso(0.05, **options).fit(data, y, absorb=factors)
    terms = basis.linear([*CONTROLS, "d"])
    kept = Lasso(0.05, basis=terms, keep=basis.categorical(factors), **options).fit(data, y)
    assert_allclose(absorbed.coef_, kept.coef_[:4], atol=1e-5)
    assert_allclose(absorbed.predict(data), kept.predict(data), atol=1e-4, rtol=1e-4)
    assert list(absorbed.fixed_effects_) == factors


def test_trends_beside_fixed_effects():
    trends = basis.categorical("town") * basis.linear("year")
    model = DoubleLasso(**STATA, basis=basis.linear(CONTROLS), keep=trends)
    fit(model, "y", absorb=["town", "year"])
    expected = pyfixest("feols", "y ~ d + a + b + c + C(town):year | town + year", False)
    assert_allclose(model.effect_, expected[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "roles"),
    [
        (DoubleLasso(alpha="plugin"), "y", {"absorb": ["firm", "year"]}),
        (DoubleLasso(alpha="plugin"), "y", {"clusters": ["firm", "year"]}),
        (DoubleLasso(alpha="plugin"), "y", {"clusters": NeweyWest("year", 2)}),
        (DoubleLasso(alpha="plugin", loss="logistic"), "event", {"clusters": "firm"}),
        (IVLasso(alpha="plugin"), "y", {"instruments": "z", "absorb": "firm"}),
    ],
)
def test_chunks_give_what_memory_gives(model, y, roles):
    expected = fit(model, y, **roles).conf_int()
    names = [role.time if isinstance(role, NeweyWest) else role for role in roles.values()]
    data = PANEL[sorted({*CONTROLS, "d", y, *np.hstack(names).tolist()})]
    chunks = Chunks(lambda: (data[start : start + 250] for start in range(0, 900, 250)))
    assert_allclose(model.fit(chunks, y, treatment="d", **roles).conf_int(), expected, rtol=1e-5)


def test_a_factor_as_the_treatment():
    arms = pd.Categorical(
        np.array(["none", "low", "high"])[PANEL.town % 3], ["none", "low", "high"]
    )
    model = fit(DoubleLasso(**STATA), "y", PANEL.assign(d=arms))
    assert model.effect_names_ == ["d[low]", "d[high]"]
    design = pd.get_dummies(arms, drop_first=True, dtype=float).join(PANEL[CONTROLS])
    expected = sm.OLS(PANEL.y, sm.add_constant(design)).fit(cov_type="HC1")
    found = [model.effect_, model.se_, model.p_values_]
    assert_allclose(found, np.array([expected.params, expected.bse, expected.pvalues])[:, 1:3])


def test_an_effect_curve_has_a_uniform_band():
    data = PANEL.assign(y=PANEL.y + PANEL.d * PANEL.b**2)
    model = fit(DoubleLasso(effect_basis=basis.powers(2, "b")), "y", data)
    rows = data[:30].assign(b=np.linspace(-2, 2, 30))
    (effect, low, high), band = model.effect_at(rows).T, model.effect_at(rows, joint=True)
    assert ((band[:, 1] < 0.3 + rows.b**2) & (0.3 + rows.b**2 < band[:, 2])).all()
    assert ((band[:, 1] < low) & (low < effect) & (effect < high) & (high < band[:, 2])).all()
    assert_allclose(model.effect_at(data)[:, 0].mean(), model.effect_[0])


def test_a_table_of_models_keeps_text_as_text():
    data = PANEL.assign(**{"<b>d_1%": PANEL.d}).drop(columns="d")
    first = fit(DoubleLasso(), "y", absorb=["firm", "year"])
    second = DoubleLasso().fit(data[[*CONTROLS, "<b>d_1%", "y"]], "y", treatment="<b>d_1%")
    table = riata.table({"A & B": first, "(2)": second}, digits=2)
    assert f"({first.se_[0]:.2f})" in str(table)
    assert "firm fixed effects" in str(table)
    assert "<b>" not in table._repr_html_()
    assert r"A \& B" in table.to_latex()
    assert r"d\_1\%" in table.to_latex()
