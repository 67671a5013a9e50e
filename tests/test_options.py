"""Each pair of options, in each class: both have their effect, or one is refused by name."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
import riata
from numpy.testing import assert_allclose
from oracles import demean, kkt_violation, respond, simulate
from riata import CV, SIS, PlugIn, basis
from sklearn.base import clone

N, P = 300, 7
X, Y = simulate(N, P, seed=1, rho=0.2, noise=0.5)
Y = Y + 0.6 * ((X[:, 0] - X[:, 0].mean()) / X[:, 0].std()) ** 2
LEVELS, CLUSTERS = np.arange(N) // 3, np.arange(N) // 6
WEIGHTS = np.resize([3, 1, 0, 2, 1], N)
FIXED = 0.04

RULES = {"cv": CV(3), "1se": CV(3, rule="1se"), "plugin": PlugIn(), "bic": "bic"}
# What each option sets, in the estimator and in `fit`.
OPTIONS = {
    **{name: ({"alpha": rule}, {}) for name, rule in RULES.items()},
    "post": ({"post": True}, {}),
    "screen": ({"screen": SIS(1)}, {}),
    "keep": ({"keep": [6]}, {}),
    "bounds": ({"bounds": {"x0": (-0.01, 0.01)}}, {}),
    "penalty_factor": ({"penalty_factor": {"x1": np.inf, "x5": 0}}, {}),
    "basis": ({"basis": basis.linear() + basis.powers(2, [0, 2])}, {}),
    "standardize": ({"standardize": False}, {}),
    "fit_intercept": ({"fit_intercept": False}, {}),
    "sample_weight": ({}, {"sample_weight": WEIGHTS}),
    "clusters": ({}, {"clusters": CLUSTERS}),
    "absorb": ({}, {"absorb": LEVELS}),
}
PAIRS = [pair for pair in combinations(OPTIONS, 2) if not set(pair) <= set(RULES)]

# For each class, the options that it refuses.
REFUSED = {
    "Lasso": [],
    "SqrtLasso": [],
    "SCAD": [],
    "MCP": [],
    "Ridge": ["post", "plugin"],
    "ElasticNet": ["plugin"],
    "AdaptiveLasso": ["plugin"],
    "Bridge": ["plugin"],
    "Lava": ["post", "plugin"],
    "GroupLasso": ["plugin"],
    "FusedLasso": ["post", "plugin", "screen"],
    "LogisticLasso": ["absorb"],
    "PoissonLasso": [],
}
OWN = {"Lava": {"ridge": 1.0}, "GroupLasso": {"groups": [["x2", "x3"]]}}


@cache
def fit(kind, names, **changes):
    options, arguments = {"alpha": FIXED, **OWN.get(kind, {})}, {}
    for name in names:
        options, arguments = options | OPTIONS[name][0], arguments | OPTIONS[name][1]
    if kind in ("Stepwise", "BestSubset"):
        options["size"] = 3 if (rule := options.pop("alpha")) == FIXED else rule
    model = getattr(riata, kind)(**options | changes)
    return model.fit(X, respond(model, Y), **arguments)


def terms_of(model, names):
    weights = WEIGHTS if "sample_weight" in names else None
    return X if model.basis is None else clone(model.basis).fit(X, None, weights).transform(X)


def check_optimal(model, names):
    """The fit solves the problem that all of its options describe."""
    kind, Z = type(model).__name__, terms_of(model, names)
    factors, (low, high) = np.ones(Z.shape[1]), np.outer([-1, 1], np.full(Z.shape[1], np.inf))
    if "penalty_factor" in names:
        factors[[1, 5]] = np.inf, 0
    if "keep" in names:
        factors[6] = 0
    if "bounds" in names:
        low[0], high[0] = -0.01, 0.01
    groups = np.r_[0, 1, 2, 2, 4 : len(factors)] if kind == "GroupLasso" else None
    weights = WEIGHTS if "sample_weight" in names else np.ones(N)
    levels = LEVELS if "absorb" in names else None
    is_used = np.isin(np.arange(len(factors)), model.path_.used())
    assert is_used[factors == 0].all()
    if "screen" in names:
        # The adaptive lasso's first fit may drop the survivor.
        assert (kind != "AdaptiveLasso") <= is_used[factors > 0].sum() <= 1
        if groups is not None:
            # A term that is screened out still counts towards its group's size.
            factors[2:4] *= 1 if is_used[2:4].all() else np.sqrt(2)
        factors[~is_used] = np.inf
    owners = np.zeros(N, int) if levels is None else levels
    centred = demean(Z, weights, owners) if model.fit_intercept else Z
    scale = np.sqrt(np.average(centred**2, 0, weights)) if model.standardize else 1
    if kind == "AdaptiveLasso" and not model.post:
        first = fit("Lasso", names, alpha="aicc")
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = np.where(factors == 0, 0, factors / np.abs(first.coef_ * scale))
    if "plugin" in names:
        factors = np.where(factors == 1, model.loadings_ / scale, factors)
    options = {"factors": factors, "bounds": (low, high), "levels": levels, "groups": groups}
    assert kkt_violation(model, Z, respond(model, Y), weights, unit=1, **options) < 1e-3


def check_rule(model, names):
    if "cv" in names or "1se" in names:
        chosen = model.cv_.alpha_min if "cv" in names else model.cv_.alpha_1se
        assert model.path_.alphas[model.path_.chosen] == chosen
    elif "bic" in names:
        assert model.path_.chosen == model.ic_.values.argmin()
    elif "plugin" in names:
        # It is c times a quantile between 2 and 4, over the root of the rows that count.
        assert 1.1 * 2 / np.sqrt(N) < model.alpha_ < 1.1 * 4 / np.sqrt(N / 2)
        assert model.loadings_[0] > 0
    else:
        assert getattr(model, "alpha_", FIXED) == FIXED


def evidence(model):
    """All that an option could change."""
    curve = model.cv_.mean if hasattr(model, "cv_") else []
    return np.concatenate([model.path_.coefs.data, [model.intercept_], curve])


def check_each_has_an_effect(model, kind, pair):
    for name, other in pair, pair[::-1]:
        if name in ("keep", "screen"):
            continue  # The terms that these let in have been counted.
        with_it, without = evidence(model), evidence(fit(kind, (other,)))
        is_same = with_it.shape == without.shape and np.allclose(with_it, without)
        if name == "clusters":
            assert is_same == (other not in ("cv", "1se", "plugin"))
        elif name == "standardize" and (other == "plugin" or kind == "FusedLasso"):
            # Loadings take the place of standard deviations, and differences never have them.
            assert kind in ("SCAD", "MCP") or np.allclose(with_it, without, rtol=1e-3)
        elif name == "post":
            # These two leave large coefficients unshrunk already.
            assert not is_same or kind in ("SCAD", "MCP")
        elif other not in ("post", "screen"):
            # A refit, or a screen that one term survives, may rightly be the same. So may the
            # adaptive lasso, whose factors cancel the scales of the terms.
            assert not is_same or (kind, name) == ("AdaptiveLasso", "standardize"), name


def refusals(kind, pair):
    names = [name for name in pair if name in REFUSED.get(kind, [])]
    return list(pair) if set(pair) == {"absorb", "fit_intercept"} else names


@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
@pytest.mark.parametrize("kind", REFUSED)
def test_a_pair_works_or_is_refused_by_name(kind, pair):
    if names := refusals(kind, pair):
        with pytest.raises(ValueError, match="|".join(names).replace("plugin", "plug-in")):
            fit(kind, pair)
        return
    model = fit(kind, pair)
    check_rule(model, pair)
    check_optimal(model, pair)
    check_each_has_an_effect(model, kind, pair)


SUBSET_OPTIONS = {"cv", "1se", "bic", "keep", "basis", "fit_intercept"}
SUBSET_OPTIONS |= {"sample_weight", "clusters", "absorb"}


@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
@pytest.mark.parametrize("kind", ["Stepwise", "BestSubset"])
def test_a_pair_works_or_is_refused_for_subsets(kind, pair):
    if names := sorted(set(pair) - SUBSET_OPTIONS) or refusals(kind, pair):
        with pytest.raises(
            (TypeError, ValueError), match="|".join(names).replace("plugin", "PlugIn")
        ):
            fit(kind, pair)
        return
    model = fit(kind, pair)
    check_rule(model, pair)
    check_each_has_an_effect(model, kind, pair)
    selected = terms_of(model, pair)[:, model.coef_ != 0]
    means = np.eye(N // 3)[LEVELS] if "absorb" in pair else np.ones((N, int(model.fit_intercept)))
    roots = np.sqrt(WEIGHTS if "sample_weight" in pair else np.ones(N))
    expected = np.linalg.lstsq(np.c_[selected, means] * roots[:, None], Y * roots, rcond=None)[0]
    assert_allclose(model.coef_[model.coef_ != 0], expected[: selected.shape[1]])
    assert selected.shape[1] == model.size_ + ("keep" in pair)


INFERENCE_OPTIONS = ["cv", "bic", "keep", "basis", "sample_weight", "clusters", "absorb"]


@pytest.mark.parametrize(
    "pair", [pair for pair in PAIRS if set(pair) <= set(INFERENCE_OPTIONS)], ids="+".join
)
def test_a_pair_works_for_effects(pair):
    """The effect is least squares on the selected controls, whatever the options."""
    treatment = X[:, 0] + np.random.default_rng(0).standard_normal(N)
    y, options, arguments = Y + treatment, {}, {"treatment": treatment}
    for name in pair:
        options, arguments = options | OPTIONS[name][0], arguments | OPTIONS[name][1]
    model = riata.DoubleLasso(**options).fit(X, y, **arguments)
    terms = clone(model.basis or basis.linear())
    Z = terms.fit(X, None, arguments.get("sample_weight")).transform(X)
    controls = Z[:, np.isin(terms.get_feature_names_out(), model.selected_)]
    means = np.eye(N // 3)[LEVELS] if "absorb" in pair else np.ones((N, 1))
    roots = np.sqrt(arguments.get("sample_weight", np.ones(N)))
    design = np.c_[treatment, controls, means] * roots[:, None]
    assert_allclose(model.effect_, np.linalg.lstsq(design, y * roots, rcond=None)[0][0])
    assert ("x6" in model.selected_) >= ("keep" in pair)
    assert ("c(x0)^2" in model.selected_) == ("basis" in pair)
    assert model.n_clusters_ == (
        N // 6 if "clusters" in pair else N // 3 if "absorb" in pair else None
    )

    # With an instrument that is the treatment but for a control, two stages are one.
    plain = riata.DoubleLasso(**options | {"alpha": 0}).fit(X, y, **arguments)
    staged = riata.IVLasso(**options | {"alpha": 0})
    staged.fit(X, y, instruments=treatment + X[:, 0], **arguments)
    assert_allclose([staged.effect_, staged.se_], [plain.effect_, plain.se_])
