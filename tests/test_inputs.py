"""Awkward input that has a right answer, on every estimator, rule and design that it applies to."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import riata
import scipy.sparse as sp
from catalogue import (
    CROSS_VALIDATED,
    ERROR,
    FOLDS,
    INFERENCE,
    LINEAR,
    MODELS,
    PENALISED,
    ROWS,
    WEIGHTS,
    D,
    N,
    X,
    Y,
    Z,
    assert_usual,
    fit,
    frame,
    inputs,
    make,
    outcome,
    over,
    response,
    scales_with_y,
    setting,
)
from numpy.testing import assert_allclose, assert_array_equal
from oracles import RESIDUALS, H, h, kkt_violation, simulate
from riata import CV, Chunks, Lasso, basis
from scipy.special import xlogy
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError


def test_every_estimator_is_here():
    public = (getattr(riata, name) for name in riata.__all__)
    kinds = {kind for kind in public if isinstance(kind, type) and hasattr(kind, "fit")}
    # It needs more rows than these, and test_treatment_effects.py tries it on every input.
    assert kinds - {riata.TreatmentEffect} == {type(model) for model in MODELS.values()}


@pytest.mark.parametrize("unit", [1, 1e-6, 1e60])
@pytest.mark.parametrize("shift", [0, 1e8])
@pytest.mark.parametrize(
    ("kind", "slopes"),
    [("Lasso", [2, -1, 0]), ("Ridge", [1.5, -1, 0.25]), ("MCP", [3, -1.5, 0])],
)
def test_known_slopes_in_any_units_and_from_any_origin(kind, slopes, unit, shift):
    model = make(kind, 1 if kind == "Ridge" else unit).fit(H + shift, h * unit)
    assert_allclose(model.coef_ / unit, slopes, rtol=1e-9)
    assert_allclose(model.predict(H + shift).mean() / unit, 10, rtol=1e-6)


@over(MODELS)
@pytest.mark.parametrize("unit", [2.0**-70, 2.0**70])
def test_units_change_nothing(name, unit):
    y_unit = 1 / unit if scales_with_y(name) else 1
    scaled = inputs(name) * unit
    assert_usual(name, outcome(fit(name, scaled, response(name) * y_unit), scaled) / y_unit)


@over(MODELS)
@pytest.mark.parametrize(("shift", "dtype"), [(1e8, np.float64), (1e4, np.float32)])
def test_a_distant_origin_changes_nothing(name, shift, dtype):
    shifted = (inputs(name) + shift).astype(dtype)
    assert_usual(name, outcome(fit(name, shifted), shifted))


@over(["Lasso", "Ridge", "Lava", "Stepwise", "products", "plugin", "DoubleLasso"])
@pytest.mark.parametrize("form", ["sparse", "chunks"])
def test_a_distant_origin_survives_sparse_columns_and_merged_chunks(name, form):
    if form == "sparse":
        model, shifted = fit(name, sp.csc_array(X + 1e8)), X + 1e8
    else:
        shifted = frame(name) + 1e8
        table = shifted.assign(y=Y, **({"d": D} if name in INFERENCE else {}))
        chunks = Chunks(lambda: (table[start : start + 7] for start in range(0, N, 7)))
        model = fit(name, chunks, "y", **({"treatment": "d"} if name in INFERENCE else {}))
    assert_usual(name, outcome(model, shifted))


@over(MODELS, but=["SmoothingSpline"])
def test_a_constant_column_changes_nothing(name):
    weights, wider = np.random.default_rng(0).uniform(0.1, 3, N), np.c_[X, np.full(N, 0.1)]
    plain, model = (fit(name, table, sample_weight=weights) for table in (X, wider))
    if hasattr(model, "selected_"):
        assert not [term for term in model.selected_ if "x4" in term]
    assert_allclose(outcome(model, wider), outcome(plain, X), rtol=1e-5, atol=1e-5)


def untidy(matrix):
    """Unsorted entries with 64-bit indices, each split into two that must be summed."""
    rows, columns = np.nonzero(matrix)
    order = np.lexsort([-np.tile(columns, 2), np.tile(rows, 2)])
    starts = np.append(0, 2 * np.count_nonzero(matrix, axis=1).cumsum())
    arrays = np.tile(matrix[rows, columns] / 2, 2)[order], np.tile(columns, 2)[order], starts
    return sp.csr_array(arrays, shape=matrix.shape)


@over(MODELS)
def test_storage_changes_nothing_and_is_left_untouched(name):
    for form in sp.csr_matrix, sp.csc_array, sp.coo_array, untidy:
        stored = form(inputs(name))
        before = pickle.dumps(stored.data)
        assert_usual(name, outcome(fit(name, stored), stored))
        assert pickle.dumps(stored.data) == before


@over(MODELS)
def test_the_layout_of_memory_changes_nothing(name, tmp_path):
    def mapped(values):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", values)
        return np.load(path, mmap_mode="r")

    forms = [
        lambda values: np.flip(np.flip(values).copy()),
        lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
        lambda values: values.astype(">f8"),
        lambda values: np.frombuffer(b"x" + values.tobytes(), offset=1).reshape(values.shape),
        mapped,
    ]
    expected = outcome(fit(name), inputs(name))
    for form in forms:
        table, y, weights = map(form, (inputs(name), response(name), np.full(N, 2.0)))
        found = outcome(fit(name, table, y, sample_weight=weights), table)
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
        assert_array_equal(table, inputs(name))
        assert_array_equal(y, response(name))
        assert (weights == 2).all()


@over(MODELS)
def test_a_fit_shares_no_memory_with_its_inputs_or_with_the_next_fit(name):
    table, y = inputs(name).copy(), response(name).copy()
    model = fit(name, table, y)
    table[:], y[:] = 0, 0
    assert_usual(name, outcome(model, inputs(name)))
    earlier = {key: value for key, value in vars(model).items() if isinstance(value, np.ndarray)}
    before = copy.deepcopy(earlier)
    arguments = {"treatment": D} if name in INFERENCE else {}
    arguments |= {"instruments": Z} if name == "IVLasso" else {}
    model.fit(inputs(name), response(name), sample_weight=WEIGHTS, **arguments)
    np.testing.assert_equal(earlier, before)


@over(MODELS)
def test_narrow_integers_do_not_wrap(name):
    narrow = (3 * inputs(name)).astype(np.int8)
    assert 11 < np.abs(3 * inputs(name)).max() < 128
    assert_usual(name, outcome(fit(name, narrow), narrow))


@over(CROSS_VALIDATED)
def test_weights_are_copies(name):
    def options(rows):
        chosen = {setting(name): CV(FOLDS[rows])}
        # The default first fit is tuned by a criterion, to which a copy is a further row.
        return chosen | ({"initial": Lasso(0)} if name == "AdaptiveLasso" else {})

    weighted = fit(name, sample_weight=WEIGHTS, options=options(ROWS))
    copies = np.repeat(ROWS, WEIGHTS)
    copied = fit(name, rows=copies, options=options(copies))
    if not name.startswith("wide") or name == "wide Stepwise":
        shared = min(len(weighted.cv_.alphas), len(copied.cv_.alphas), 8)
        assert_allclose(weighted.cv_.alphas[:shared], copied.cv_.alphas[:shared])
        assert_allclose(weighted.cv_.mean[:shared], copied.cv_.mean[:shared], rtol=1e-5)
    # The spacing of the grid depends on whether terms outnumber rows, so one alpha is fixed.
    fixed = options(copies) | {setting(name): getattr(weighted, f"{setting(name)}_")}
    found = outcome(fit(name, rows=copies, options=fixed), X)
    assert_allclose(found, outcome(weighted, X), rtol=1e-4, atol=1e-4)


@over(MODELS)
def test_weights_have_no_scale_and_a_row_without_weight_is_absent(name):
    present = np.flatnonzero(WEIGHTS)
    options = {}
    if name in CROSS_VALIDATED:
        options = {setting(name): CV(FOLDS)}
    wild = np.where(WEIGHTS[:, None] > 0, inputs(name), 1e9)
    table = inputs(name)[present]
    found = [
        outcome(fit(name, wild, sample_weight=WEIGHTS * scale, options=options), table)
        for scale in (1e-200, 1e200)
    ]
    options = dict.fromkeys(options, CV(FOLDS[present]))
    fewer = fit(name, rows=present, sample_weight=WEIGHTS[present], options=options)
    assert_allclose(found, [outcome(fewer, table)] * 2, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("factors", "slopes"),
    [([1, 1, 0], [2, -1, 0.5]), ([np.inf, 1, 1], [0, -1, 0]), ([2, 2, 2], [1, 0, 0])],
)
@pytest.mark.parametrize(
    "model",
    [Lasso(1), riata.ElasticNet(1, l1_ratio=1), riata.Bridge(1, q=1), riata.GroupLasso(1)],
    ids=repr,
)
def test_penalty_factors_are_not_rescaled(model, factors, slopes):
    assert_allclose(clone(model).set_params(penalty_factor=factors).fit(H, h).coef_, slopes)


@over(PENALISED, but=["Ridge", "Lava", "FusedLasso"])
def test_the_grid_starts_from_the_true_null_model(name):
    options = {"penalty_factor": [0, 2, 0.5, np.inf]}
    path = fit(name, options=options).path_
    assert path.row(0)[0].tolist() == [0]
    assert len(fit(name, options=options | {"alpha": 0.99 * path.alphas[0]}).selected_) > 1
    assert not path.coefs.toarray()[:, 3].any()


@over(PENALISED)
def test_every_alpha_is_solved_as_given(name):
    rising = [0.0123, 0.05, 0.3]
    model = fit(name, options={"alpha": CV(3, alphas=rising)})
    assert model.path_.alphas.tolist() == rising[::-1]
    for index, alpha in enumerate(model.path_.alphas):
        alone = fit(name, options={"alpha": alpha})
        assert_allclose(alone.coef_, model.path_.dense(index), atol=1e-6)
    with pytest.raises(ValueError, match="not on the path"):
        model.predict(X, 0.1)


@over(LINEAR, but=["AdaptiveLasso"])
def test_alpha_0_is_least_squares(name):
    expected = np.linalg.lstsq(np.c_[X, np.ones(N)], Y, rcond=None)[0]
    for alpha in 0, CV(3, alphas=[0]):
        model = fit(name, options={"alpha": alpha})
        assert_allclose([*model.coef_, model.intercept_], expected, atol=1e-6)


@over(["SCAD", "MCP"])
@pytest.mark.parametrize("seed", range(3))
def test_one_non_convex_fit_is_the_one_on_the_path(name, seed):
    X, y = simulate(60, 150, seed)
    path = fit(name, X, y).path_
    for index in 10, 20, 30:
        alone = fit(name, X, y, options={"alpha": path.alphas[index]})
        assert_allclose(alone.coef_, path.dense(index), atol=1e-4)
        assert kkt_violation(alone, X, y) < 1e-6


@over(MODELS, but=["LogisticLasso", "plugin LogisticLasso", "multinomial", "cox"])
def test_a_constant_response_gives_the_null_model(name):
    if name in INFERENCE:
        with pytest.raises(ValueError, match="y is constant"):
            fit(name, y=np.full(N, 0.1))
        return
    model = fit(name, y=np.full(N, 0.1))
    assert_allclose(outcome(model, inputs(name)), 0.1, atol=1e-12)
    assert not getattr(model, "selected_", [])
    assert str(model.summary()).startswith(type(model).__name__)


@over(MODELS, but=["SmoothingSpline", "splines", "pieces"])
def test_constant_inputs_give_the_null_model(name):
    model, mean = fit(name, np.full(X.shape, 0.1)), response(name).mean(axis=0)
    assert not getattr(model, "selected_", [])
    if name.endswith("LogisticLasso"):
        assert_allclose(model.predict_proba(X)[:, 1], mean)
    elif name == "multinomial":
        assert_allclose(model.predict_proba(X)[0], np.bincount(response(name).astype(int)) / N)
    elif name in ("huber", "quantile"):
        residuals = RESIDUALS[name](response(name), model.predict(X), model.loss_, None)
        assert residuals.mean() == pytest.approx(0, abs=1e-9)
    elif name not in [*INFERENCE, "cox"]:
        assert_allclose(model.predict(np.full(X.shape, 0.1))[0], mean)


@over(PENALISED, but=["Ridge", "Lava", "FusedLasso"])
def test_a_refit_copes_with_duplicate_columns_and_with_nothing_selected(name):
    options, doubled = {"alpha": 1e-3, "post": True, "keep": ["x0", "x1", "x2", "x3"]}, np.c_[X, X]
    expected = outcome(fit(name, options=options), X)
    found = outcome(fit(name, doubled, options=options | {"keep": [0, 1, 2, 3, 4]}), doubled)
    assert_allclose(found, expected, atol=1e-5)
    assert fit(name, options={"alpha": 1e6, "post": True}).selected_ == []


# Terms are learnt once, from all rows, so a separate fit of a basis would have other terms.
@over([name for name, model in CROSS_VALIDATED.items() if model.basis is None])
@pytest.mark.parametrize("n_noise", [0, 36])
def test_each_fold_is_a_separate_fit(name, n_noise):
    n_noise = min(n_noise, 6) if name == "BestSubset" else n_noise
    constant_in_a_fold = np.where(FOLDS == 0, ERROR, 0.1)
    table = np.c_[X, constant_in_a_fold, np.random.default_rng(1).standard_normal((N, n_noise))]
    grid, value = (None, 2) if setting(name) == "size" else ([0.4, 0.25], 0.25)
    curve = fit(name, table, options={setting(name): CV(FOLDS, alphas=grid)}).cv_
    y, losses = response(name), np.zeros(N)
    for held in (fold == FOLDS for fold in range(3)):
        alone = fit(name, table[~held], y[~held], options={setting(name): value})
        found = outcome(alone, table[held])
        if name == "LogisticLasso":
            losses[held] = 2 * (np.logaddexp(0, found) - y[held] * found)
        elif name == "PoissonLasso":
            losses[held] = 2 * (xlogy(y[held], y[held] / found) - y[held] + found)
        else:
            losses[held] = (y[held] - found) ** 2
    assert curve.mean[curve.alphas == value] == pytest.approx(losses.mean(), rel=1e-5)


def test_a_loss_that_overflows_never_wins():
    wild = X.copy()
    wild[0, 0] = 1e100
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = fit("PoissonLasso", wild)
    assert model.cv_.mean[model.path_.chosen] == model.cv_.mean.min() < np.inf


@over(MODELS, but=INFERENCE)
def test_the_schema_is_remembered(name):
    table = frame(name)
    if name != "SmoothingSpline":
        table["town"] = np.where(np.median(Y) < Y, "Ely", "Rye")
    model = fit(name, table)
    batch = outcome(model, table)
    assert_array_equal(outcome(model, table[table.columns[::-1]]), batch)
    assert_allclose([outcome(model, table[row : row + 1])[0] for row in (0, 7)], batch[[0, 7]])
    with pytest.raises(ValueError, match="is missing"):
        model.predict(table.add_prefix("other "))
    if name not in ("SmoothingSpline", "CellMeans") and "town" in str(
        getattr(model, "selected_", "town")
    ):
        with pytest.warns(UserWarning, match=r"New levels .* 'town' \(48 rows\)"):
            assert np.isfinite(outcome(model, table.assign(town="Wye"))).all()


@pytest.mark.parametrize("common", [-99, 0, 99])
@pytest.mark.parametrize("terms", [basis.bins(5), basis.piecewise(5), basis.spline(5)], ids=repr)
@over(["Lasso", "Ridge", "GroupLasso", "Stepwise"])
def test_tied_quantiles_still_fit_the_common_value(name, terms, common):
    column = np.where(ROWS % 4, common, Z)[:, None]
    model = type(MODELS[name])(CV(3), basis=terms).fit(column, 1.0 * (column[:, 0] == common))
    assert np.isfinite(model.predict(column)).all()
    assert np.ptp(model.predict(column)[column[:, 0] == common]) < 1e-12
    if repr(terms).startswith("bins"):
        indicators = clone(terms).fit_transform(column)
        assert indicators.shape[1] < 5
        assert (indicators.sum(axis=1) == 1).all()


@over(MODELS)
def test_a_model_is_plain_data(name):
    model = fit(name)
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_array_equal(outcome(twin, inputs(name)), outcome(model, inputs(name)))
    with pytest.raises(NotFittedError):
        clone(model).summary()


@over(MODELS, but=["GroupLasso"])
def test_names_are_text(name):
    table = frame(name)
    table.columns = ["<b>x</b>", "$a_1$", "$a_1$*<b>x</b>", "c(<b>x</b>)^2"][: table.shape[1]]
    model = fit(name, table)
    assert_usual(name, outcome(model, table))
    assert "<b>" not in model.summary()._repr_html_()
    if hasattr(model, "get_feature_names_out"):
        names = model.get_feature_names_out()
        assert len(set(names)) == len(names)
