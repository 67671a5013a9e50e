"""Cross-validation tells the truth: it equals separate fits, and its grid misses no minimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import respond, separate_fits, simulate
from riata import (
    CV,
    MCP,
    SCAD,
    Bridge,
    Lasso,
    Lava,
    LogisticLasso,
    PoissonLasso,
    Ridge,
    Stepwise,
    basis,
)
from sklearn import model_selection as splitters
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

N = 120
SPLITTERS = [
    splitters.KFold(4),
    splitters.KFold(5, shuffle=True, random_state=0),
    splitters.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    splitters.ShuffleSplit(3, test_size=0.2, train_size=0.6, random_state=0),
    splitters.TimeSeriesSplit(5),
    splitters.TimeSeriesSplit(3, gap=4, max_train_size=50),
    splitters.GroupKFold(4),
    splitters.LeaveOneGroupOut(),
    splitters.PredefinedSplit(np.where(np.arange(N) < 90, -1, 0)),
    splitters.LeaveOneOut(),
]


def hard_design(rng):
    """Signal that the lasso reaches late: in differences of close columns, or beside a giant."""
    n, p = [(60, 20), (300, 40), (80, 200), (600, 260), (200, 190)][rng.integers(5)]
    X, gaps = rng.standard_normal((n, p)), rng.standard_normal((n, 3))
    y, width = X[:, 10] + rng.standard_normal(n), rng.choice([0.3, 0.05, 0.01])
    for pair in range(rng.integers(4)):
        X[:, 2 * pair + 1] = X[:, 2 * pair] + width * gaps[:, pair]
        y += 2 * gaps[:, pair]
    return X, y + rng.choice([0, 0, 1e3]) * X[:, 11]


@pytest.mark.parametrize("seed", range(40))
def test_the_automatic_grid_is_as_good_as_a_full_one(seed):
    X, y = hard_design(np.random.default_rng(seed))
    model = [Lasso, Lasso, Lasso, LogisticLasso][seed % 4](CV(5))
    y = 1.0 * (y > 0) if seed % 4 == 3 else y
    automatic = model.fit(X, y).cv_
    depth = 1e-4 if seed % 4 == 3 else 1e-4 * min(1, automatic.mean.min() ** 0.5 / y.std())
    full = model.set_params(alpha__alphas=automatic.alphas[0] * np.geomspace(1, depth, 120))
    assert automatic.mean.min() < 1.03 * full.fit(X, y).cv_.mean.min()


@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: repr(splitter)[:24])
@pytest.mark.parametrize("layout", ["none", "by period", "by unit", "ragged"])
@pytest.mark.parametrize("kind", [Lasso, Ridge, Stepwise])
def test_each_fold_is_a_separate_fit(splitter, layout, kind):
    rng = np.random.default_rng(len(repr(splitter)) + len(layout))
    (X, y), weights = simulate(N, 6, rng.integers(100)), rng.integers(0, 4, N).astype(float)
    levels = {"by period": np.arange(N) % 20, "by unit": np.arange(N) // 6}.get(layout)
    levels = rng.integers(50, size=N) if layout == "ragged" else levels
    has_groups = "Group" in repr(splitter)
    groups = (np.arange(N) % 7 if levels is None else levels) if has_groups else None
    y, values = (
        y + (0 if levels is None else np.sin(levels)),
        [0, 1] if kind is Stepwise else [0.3, 0.03],
    )
    rule = CV(splitter, alphas=None if kind is Stepwise else values)
    # Ridge's leave-one-out keeps the scales of all rows, so here it has none.
    options = {Lasso: {"tol": 1e-9}, Ridge: {"standardize": False}, Stepwise: {}}[kind]
    given = {"absorb": levels, "clusters": groups if levels is None else None}
    model = kind(rule, **options).fit(X, y, sample_weight=weights, **given)
    splits, models = list(splitter.split(X, y, groups)), [kind(own, **options) for own in values]
    expected = separate_fits(models, X, y, weights, splits, levels)
    assert_allclose(model.cv_.mean[values if kind is Stepwise else [0, 1]], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "terms", [basis.polynomial(3), basis.spline(3), basis.piecewise(3)], ids=repr
)
@pytest.mark.parametrize(
    "model", [Lasso(tol=1e-9), Ridge(), Lava(ridge=1, tol=1e-9), MCP(tol=1e-9)], ids=repr
)
def test_windows_learn_their_terms_from_their_own_rows(terms, model):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.linspace(0, 1, N), rng.standard_normal(N)])
    y = 4 * X[:, 0] ** 2 + np.abs(X[:, 1]) + 0.2 * rng.standard_normal(N)
    windows, model = splitters.TimeSeriesSplit(3), clone(model).set_params(basis=terms)
    tuned = clone(model).set_params(alpha=CV(windows, alphas=[0.05])).fit(X, y)
    alone = [model.set_params(alpha=0.05)]
    assert_allclose(
        tuned.cv_.mean, separate_fits(alone, X, y, np.ones(N), list(windows.split(X))), rtol=1e-5
    )


@pytest.mark.parametrize("kind", [LogisticLasso, PoissonLasso])
def test_a_fold_with_no_fit_is_named_and_not_scored(kind):
    X, signal = simulate(N, 3)
    y, splits = (
        respond(kind(), signal) * (np.arange(N) >= 20),
        list(splitters.TimeSeriesSplit(5).split(X)),
    )
    with pytest.warns(
        ConvergenceWarning, match="training rows of fold 0, y (has only one|is always 0)"
    ):
        with_it = kind(CV(splits, alphas=[0.1, 0.02])).fit(X, y)
    assert_allclose(
        with_it.cv_.mean, kind(CV(splits[1:], alphas=[0.1, 0.02])).fit(X, y).cv_.mean, rtol=1e-4
    )


def test_folds_of_single_row_levels_are_refused():
    with pytest.raises(ValueError, match="No fold could be scored"):
        Lasso().fit(*simulate(30, 2), absorb=np.arange(30))


@pytest.mark.parametrize(
    "model", [MCP(), SCAD("bic"), Bridge(), MCP(CV(alphas=[2, 0.5, 0.1]))], ids=repr
)
def test_a_refit_at_the_chosen_alpha_is_the_chosen_model(model):
    for seed in range(10):
        X, y = simulate(40, 50, seed, rho=0.85)
        tuned = model.fit(X, y)
        assert_allclose(
            clone(model).set_params(alpha=tuned.alpha_).fit(X, y).coef_, tuned.coef_, atol=1e-6
        )


def test_a_splitter_gets_x_and_the_absorbed_levels():
    class Recording(splitters.GroupKFold):
        def split(self, X, y=None, groups=None):
            seen.extend([X, groups])
            return super().split(X, y, groups)

    seen, (X, y), firms = [], simulate(N, 2), np.array(list("abcdef"))[np.arange(N) % 6]
    Lasso(CV(Recording(3))).fit(X, y, absorb=firms)
    assert seen[0] is X
    assert list(seen[1]) == list(firms)


def test_each_fold_gets_its_share_of_a_rare_class():
    X = simulate(103, 2)[0]
    for seed in range(20):
        y = np.isin(np.arange(103), np.random.default_rng(seed).choice(103, 2, replace=False))
        # Were both events in one fold, its training rows would have one class, and warn.
        assert np.isfinite(LogisticLasso(CV(random_state=seed)).fit(X, y).cv_.mean).all()
