"""The baselines against direct NumPy, statsmodels, scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from riata import KNN, CellMeans, KernelRegression, SeriesRegression, SmoothingSpline, basis
from scipy.interpolate import make_smoothing_spline
from sklearn.neighbors import KNeighborsRegressor

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-2, 2, size=(600, 2)), rng.uniform(-1.5, 1.5, size=(30, 2))
y, WEIGHTS = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=600), rng.uniform(0.2, 3, 600)
TIED = np.round(4 * X)
KERNELS = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "uniform": lambda u: u < 1,
    "epanechnikov": lambda u: (1 - u**2).clip(0),
    "triangular": lambda u: (1 - u).clip(0),
}


def masses(kernel, targets, points, widths):
    return KERNELS[kernel](np.abs(targets[:, None] - points) / widths).prod(axis=2) * WEIGHTS


def test_cell_means_equal_pandas_and_report_empty_cells():
    frame = pd.DataFrame({"a": TIED[:, 0], "b": np.where(TIED.sum(axis=1) > 0, "up", "down")})
    model = CellMeans().fit(frame, y)
    expected = frame.assign(y=y).groupby(["a", "b"])["y"].agg(["count", "mean", "sem"])
    assert model.cells_ == list(expected.index)
    assert_allclose(model.to_frame().query("count > 0"), expected)
    assert model.n_empty_ == 34 - len(expected) > 0
    new = pd.DataFrame({"b": ["up", "up"], "a": [-8, 8]})
    with pytest.warns(UserWarning, match="empty cell in 1 row"):
        assert_allclose(model.predict(new), [np.nan, expected["mean"][8, "up"]])


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernels_equal_numpy(kernel):
    model = KernelRegression(kernel, [0.3, 0.5]).fit(X, y, sample_weight=WEIGHTS)
    widths = np.sqrt(np.diag(np.cov(X.T, aweights=WEIGHTS, ddof=0))) * [0.3, 0.5]
    mass = masses(kernel, NEW, X, widths)
    assert_allclose(model.predict(NEW), mass @ y / mass.sum(axis=1))


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_bandwidth_minimises_the_leave_one_out_error(kernel):
    def loss(widths):
        mass = masses(kernel, TIED, TIED, widths) * (1 - np.eye(600))
        return np.average((y - mass @ y / mass.sum(axis=1)) ** 2, weights=WEIGHTS)

    model = KernelRegression(kernel, scale=None).fit(TIED, y, sample_weight=WEIGHTS)
    assert_allclose(model.cv_error_, loss(model.bandwidth_))
    assert model.cv_error_ <= min(loss([a, b]) for a in (1.5, 3) for b in (3, 20)) * 1.001


def test_the_gaussian_equals_statsmodels_and_takes_a_matrix():
    theirs = sm.nonparametric.KernelReg(y, X, "cc", "lc", bw=[0.2, 0.4], rng=0).fit(NEW)[0]
    assert_allclose(
        KernelRegression(bandwidth=[0.2, 0.4], scale=None).fit(X, y).predict(NEW), theirs
    )
    matrix, gaps = np.array([[0.1, 0.05], [0.05, 0.2]]), NEW[:, None] - X
    mass = np.exp(-(gaps @ np.linalg.inv(matrix) * gaps).sum(axis=2) / 2)
    model = KernelRegression(bandwidth=matrix, scale=None).fit(X, y)
    assert_allclose(model.predict(NEW), mass @ y / mass.sum(axis=1))


def test_a_point_far_from_the_data():
    x = X[:, :1]
    assert_allclose(KernelRegression(bandwidth=0.01).fit(x, y).predict([[1e4]]), y[x.argmax()])
    with pytest.warns(UserWarning, match="no neighbours"):
        assert np.isnan(KernelRegression("uniform", 1).fit(x, y).predict([[9]]))
    with pytest.raises(ValueError, match="no neighbours"):
        KernelRegression("uniform", 1, empty="error").fit(x, y).predict([[9]])


def test_neighbours_equal_scikit_learn_and_include_ties():
    ranges = np.ptp(X, axis=0)
    theirs = KNeighborsRegressor(7).fit(X / ranges, y).predict(NEW / ranges)
    assert_allclose(KNN(7, scale="minmax").fit(X, y).predict(NEW), theirs)
    distances = ((TIED[:, None] - TIED) ** 2).sum(axis=2) + np.diag([np.inf] * 600)
    losses = []
    for radius in np.sort(distances).T[:49]:
        mass = (distances <= radius[:, None]) * WEIGHTS
        losses.append(np.average((y - mass @ y / mass.sum(axis=1)) ** 2, weights=WEIGHTS))
    model = KNN(scale=None).fit(TIED / 10, y, sample_weight=WEIGHTS)
    assert_allclose([model.k_, model.cv_error_], [np.argmin(losses) + 1, min(losses)])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "mahalanobis", 3])
def test_each_metric_equals_scikit_learn(metric):
    mixed, new = X @ [[1, 0.8], [0, 3]], NEW @ [[1, 0.8], [0, 3]]
    options = {"p": 3} if metric == 3 else {"metric": metric}
    if metric == "mahalanobis":
        options["metric_params"] = {"V": np.cov(mixed.T)}
    model = KNN(metric=metric, scale=None).fit(mixed, y)
    theirs = KNeighborsRegressor(model.k_, algorithm="ball_tree", **options).fit(mixed, y)
    assert_allclose(model.predict(new), theirs.predict(new))
    assert_allclose(model.cv_error_, np.mean((y - y[theirs.kneighbors()[1]].mean(axis=1)) ** 2))


def test_mahalanobis_ignores_repeated_and_constant_columns():
    plain, padded = KNN(5, metric="mahalanobis").fit(X, y), KNN(5, metric="mahalanobis")
    mix = np.array([[1, 0, 1e6, 0], [0, 1, 1e6, 0]])
    assert_allclose(padded.fit(X @ mix, y).predict(NEW @ mix), plain.predict(NEW))
    for metric in "cosine", 0.5:
        with pytest.raises(ValueError, match="metric"):
            KNN(metric=metric).fit(X, y)


def test_series_equal_statsmodels():
    x, new = X[:, :1], NEW[:, :1]
    model = SeriesRegression().fit(x, y, sample_weight=WEIGHTS)
    size = model.basis_.degree + 1
    fit = sm.WLS(y, np.vander(x[:, 0], size), WEIGHTS).fit(cov_type="HC1")
    theirs = fit.get_prediction(np.vander(new[:, 0], size))
    assert size > 5
    assert_allclose(model.predict(new, return_std=True), [theirs.predicted_mean, theirs.se_mean])
    chosen = SeriesRegression([basis.spline(0), basis.linear()]).fit(x, y)
    line = SeriesRegression(basis.linear()).fit(X, y).summary().to_frame()
    assert_allclose(line["se"], sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").bse)
    press = [sm.OLS(y, np.vander(x[:, 0], k)).fit().get_influence().resid_press for k in (4, 2)]
    assert_allclose(chosen.cv_errors_, np.mean(np.square(press), axis=1))


def test_the_smoothing_spline_equals_scipy_in_any_units():
    x, new = np.linspace(-2, 2, 80), NEW[:, :1]
    noisy = np.sin(2 * x) + X[:80, 1] / 4
    weights = WEIGHTS[:80]
    theirs = make_smoothing_spline(x, noisy, weights, 1e-3 * weights.sum())
    model = SmoothingSpline(1e-3).fit(x[:, None], noisy, sample_weight=weights)
    assert_allclose(model.predict(new), theirs(new[:, 0]), atol=1e-8)
    assert 2 <= SmoothingSpline().fit([[0], [1], [2]], [0, 2, 1]).dof_ < 3
    chosen = make_smoothing_spline(x, noisy)(new[:, 0])
    for unit in (1e-6, 1, 1e6):
        model = SmoothingSpline().fit(unit * x[:, None], noisy)
        assert_allclose(model.predict(unit * new), chosen, atol=1e-3)


@pytest.mark.parametrize("kind", [KNN, KernelRegression, SeriesRegression, SmoothingSpline])
def test_zero_weights_delete_rows_and_the_origin_does_not_matter(kind):
    x, new, weights = X[:, :1], NEW[:, :1], 7.0 * (WEIGHTS > 1)
    expected = kind().fit(x[weights > 0], y[weights > 0]).predict(new)
    model = kind().fit(x + 1e4, y, sample_weight=weights)
    assert_allclose(model.predict(new + 1e4), expected, atol=1e-4)
