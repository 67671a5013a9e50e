"""Each plot draws the numbers that it claims to, and shows names as they are."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from matplotlib import pyplot
from numpy.testing import assert_allclose
from oracles import H, h, respond, simulate
from riata import CV, Lasso, LogisticLasso, Stepwise, basis, plot_constraints, plot_penalties

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def figures_render():
    yield
    try:
        for number in pyplot.get_fignums():
            pyplot.figure(number).canvas.draw()
    finally:
        pyplot.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_path_is_standardised_and_its_leading_terms_are_named():
    model = Lasso(CV(2, alphas=[2.5, 1, 0.25])).fit(np.tile(H * [100, 1, 1], (9, 1)), np.tile(h, 9))
    ax = pyplot.subplots()[1]
    assert model.path_.plot(n_names=2, ax=ax) is ax
    drawn = [line.get_ydata() for line in ax.lines[:3]]
    assert_allclose(drawn, [[0.5, 2, 2.75], [0, -1, -1.75], [0, 0, 0.25]], atol=1e-9)
    assert texts(ax.get_legend().get_texts()) == ["x0", "x1", "chosen alpha"]
    assert ax.lines[-1].get_xdata()[0] == model.alpha_


def test_the_curves_mark_their_choices():
    X, y = simulate(80, 10)
    cv = Lasso().fit(X, y).cv_
    ax = cv.plot()
    points, _, (bars,) = ax.containers[0]
    assert_allclose(points.get_xydata(), np.column_stack([cv.alphas, cv.mean]))
    assert_allclose([np.ptp(bar[:, 1]) for bar in bars.get_segments()], 2 * cv.se)
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [cv.alpha_min, cv.alpha_1se]
    model = Lasso("bic").fit(X, y)
    curve, choice = model.ic_.plot().lines
    assert_allclose(curve.get_xydata()[:, 1], model.ic_.values)
    assert choice.get_xdata()[0] == model.alpha_


def test_a_path_of_subsets_runs_over_their_sizes():
    model = Stepwise().fit(*simulate(80, 6))
    for ax in (model.path_.plot(), model.cv_.plot()):
        assert (ax.get_xlabel(), ax.get_xscale(), ax.xaxis_inverted()) == ("size", "linear", False)


def test_the_largest_coefficients_come_first():
    ax = Lasso(0.25).fit(H[:, ::-1] * [1, 1, 100], h).plot_coefs(n_terms=2)
    assert texts(ax.get_yticklabels()) == ["x2", "x1"]
    assert_allclose([bar.get_width() for bar in ax.patches], [2.75, -1.75])
    assert ax.get_title() == "The largest 2 of 3 selected terms"


@pytest.mark.parametrize("alpha", [100, 0, CV(alphas=[1, 0])], ids=repr)
def test_null_and_unpenalised_models_are_drawn(alpha):
    X, y = simulate(40, 3)
    model = Lasso(alpha).fit(X, y)
    assert len(model.path_.plot().lines) == len(model.selected_) + 1
    assert len(model.plot_coefs().patches) == len(model.selected_)
    assert np.ptp(model.plot_effect(0, X).lines[0].get_ydata()) == pytest.approx(
        model.coef_[0] * np.ptp(X[:, 0])
    )


@pytest.mark.parametrize("column", ["a", "b", "flag", "g", "k"])
def test_an_effect_is_the_mean_prediction_with_the_column_set(column):
    X, y = simulate(120, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "flag": np.resize([True, False], 120)})
    frame = frame.assign(g=np.resize(["u", "v", None], 120), k=np.resize([3, 5, 8, 9, 12], 120))
    terms = basis.polynomial(3) + basis.spline(2, "a") * basis.bins(3, "b")
    terms += basis.categorical(["g", "k"], missing="level")
    model = Lasso(0.01, basis=terms, extrapolate=0).fit(frame, y + X[:, 0] ** 2 * X[:, 1])
    values, effect = model.plot_effect(column, frame).lines[0].get_xydata().T
    levels = {"flag": [False, True], "g": ["u", "v", None], "k": [3, 5, 8, 9, 12]}
    values, step = levels.get(column, values), 1 if column in levels else 57
    expected = [model.predict(frame.assign(**{column: value})).mean() for value in values[::step]]
    assert_allclose(effect[::step], expected, rtol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, pl.from_numpy])
def test_an_effect_is_on_the_scale_of_the_linear_predictor(container):
    X, y = simulate(120, 3, density=0.4)
    model = LogisticLasso(0.01, basis=basis.polynomial(2))
    ax = model.fit(container(X), respond(model, y)).plot_effect(0, container(X))
    X[:, 0] = X[:, 0].max()
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(model.decision_function(X).mean())
    assert ax.get_ylabel() == "average log-odds"


def test_an_effect_needs_one_column_of_the_basis():
    model = Lasso(1, basis=basis.linear([0, 1])).fit(H, h)
    with pytest.raises(ValueError, match="uses column 'x2'"):
        model.plot_effect(2, H)
    with pytest.raises(ValueError, match="a column and then X"):
        model.plot_effect(H, 0)


def test_names_stay_text():
    # Typeset as mathematics, the first of these would raise when it is drawn.
    names = [r"$\oops$", "_hidden", "<b>x</b>"]
    frame = pd.DataFrame(H, columns=names)
    model = Lasso(0.25).fit(frame, h)
    assert texts(model.path_.plot().get_legend().get_texts())[:3] == names
    assert texts(model.plot_coefs().get_yticklabels()) == names
    assert model.plot_effect(0, frame).get_xlabel() == names[0]
    levels = pd.DataFrame({"g": names[:2] * 2})
    assert texts(Lasso(1).fit(levels, h).plot_effect("g", levels).get_xticklabels()) == names[:2]


def test_matplotlib_is_needed_only_to_draw():
    code = "import sys; sys.modules['matplotlib'] = None; import riata; "
    code += "riata.Lasso(1).fit([[0], [1]], [0, 1]).plot_coefs()"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.endswith("Plots need matplotlib: pip install matplotlib\n")


@pytest.mark.parametrize("alpha", [0.3, 1])
def test_each_shrinkage_is_a_minimum_under_the_penalty_beside_it(alpha):
    left, right = plot_penalties(alpha)
    assert len(left.lines) == 7
    for penalty, shrinkage in zip(left.lines, right.lines[1:], strict=True):
        values, estimates = shrinkage.get_xydata().T
        objective = (values[:, None] - values) ** 2 / 2 + penalty.get_ydata()
        assert penalty.get_label() == shrinkage.get_label()
        assert_allclose(estimates, values[objective.argmin(axis=1)], atol=values[1] - values[0])
    assert plot_penalties(ax=(left, right)) == (left, right)
    with pytest.raises(ValueError, match="pair of axes"):
        plot_penalties(ax=left)


def test_each_constrained_fit_is_where_a_contour_touches_its_region():
    for ax, norm in zip(plot_constraints(0.8), (1, 2), strict=True):
        contour, (fit,) = ax.lines[0].get_xydata(), ax.lines[4].get_xydata()
        assert_allclose(np.linalg.norm(ax.patches[0].get_xy(), norm, axis=1), 0.8)
        sizes = np.linalg.norm(contour, norm, axis=1)
        assert_allclose([sizes.min(), *contour[sizes.argmin()]], [0.8, *fit], atol=0.02)
        assert (fit[0] == 0) == (norm == 1)


def readable_labels(axis):
    """Those within view, which must not overlap."""
    axis.figure.canvas.draw()
    low, high = sorted(axis.get_view_interval())
    ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
    shown = [own for own in ticks if own.label1.get_text() and low <= own.get_loc() <= high]
    boxes = [own.label1.get_window_extent() for own in shown]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    return {own.get_loc(): own.label1 for own in shown}


@pytest.mark.parametrize("ends", [(0.09, 0.011), (0.5, 0.04), (0.0034, 0.0021), (2e-5, 1.5e-6)])
def test_a_short_grid_is_readable_in_a_narrow_panel(ends):
    model = Lasso(CV(2, alphas=np.geomspace(*ends, 5))).fit(*simulate(80, 5))
    labels = readable_labels(model.cv_.plot(ax=pyplot.subplots(figsize=(2.5, 3))[1]).xaxis)
    assert len(labels) >= 2
    assert_allclose(
        [float(text.replace("\N{MINUS SIGN}", "-")) for text in texts(labels.values())],
        list(labels),
    )


@pytest.mark.parametrize(
    ("n_levels", "width", "fewest"), [(300, 2.5, 5), (300, 12, 30), (8, 2.5, 8)]
)
def test_many_levels_are_readable(n_levels, width, fewest):
    names = [f"$g{number:03}$" for number in range(n_levels)]
    X = pd.DataFrame({"g": names * 2})
    model = Lasso(0.01).fit(X, np.arange(len(X)) % 4)
    ax = model.plot_effect("g", X, ax=pyplot.subplots(figsize=(width, 3))[1])
    labels = readable_labels(ax.xaxis)
    assert len(labels) >= fewest
    assert texts(labels.values()) == [names[round(place)] for place in labels]
    assert not any(label.get_parse_math() for label in labels.values())
