"""Input that cannot be fitted gets an error that names the cause, from every estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catalogue import (
    CROSS_VALIDATED,
    INFERENCE,
    MODELS,
    ROWS,
    WEIGHTS,
    D,
    N,
    X,
    Y,
    assert_usual,
    fit,
    frame,
    inputs,
    outcome,
    over,
    response,
    scales_with_y,
    setting,
)
from riata import CV, Chunks, Lasso, basis


@over(INFERENCE)
def test_a_treatment_that_the_controls_span_is_refused(name):
    with pytest.raises(ValueError, match="spanned by the controls"):
        fit(name, treatment=X[:, 0] - 2 * X[:, 1])


@over(["LogisticLasso", "plugin LogisticLasso"])
def test_one_class_is_refused(name):
    with pytest.raises(ValueError, match="only one class"):
        fit(name, sample_weight=response(name))


@over(CROSS_VALIDATED)
def test_more_folds_than_rows_are_refused(name):
    with pytest.raises(ValueError, match=r"more folds \(49\)"):
        fit(name, options={setting(name): CV(N + 1)})


@over(MODELS)
def test_missing_and_garbled_values_are_named(name):
    def spoilt(value, dtype):
        column = frame(name)["x0"].astype(dtype)
        column[[5, 9]] = value
        return frame(name).assign(x0=column)

    options = {"missing": "error"} if "missing" in MODELS[name].get_params() else {}
    model = fit(name, frame(name), options=options)
    tables = [spoilt(np.nan, float), spoilt(-np.inf, float), spoilt(pd.NA, "Int64")]
    for table in [*tables, spoilt(None, object)]:
        with pytest.raises(ValueError, match=r"(?s)x0.*2 rows, first at row 5"):
            fit(name, table, options=options)
        if name not in INFERENCE and "x0" in str(getattr(model, "selected_", "x0")):
            with pytest.raises(ValueError, match=r"(?s)x0.*2 rows, first at row 5"):
                model.predict(table)
    for argument, values in ("y", response(name)), ("sample_weight", WEIGHTS):
        with pytest.raises(ValueError, match=rf"(?s){argument}.*1 row, first at row 3"):
            fit(name, **{argument: np.where(ROWS == 3, np.nan, values.T).T})


# To CellMeans every value is a label, and by default cuts take no column of words.
@over(MODELS, but=["CellMeans"])
def test_numbers_held_as_text_and_identifiers_are_named(name):
    texts = [f"{row % 9},5" for row in ROWS], [f"id-{row}" for row in ROWS]
    for text in texts[: 1 if name in ("splines", "pieces") else 2]:
        with pytest.raises(ValueError, match=r"(?s)x0.*48 rows, first at row 0"):
            fit(name, frame(name).assign(x0=text))


@pytest.mark.parametrize("slip", ["são", "São ", "São.", "Sa\u0303o", "\uff33ão"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_two_spellings_of_a_level_are_refused_unless_the_factor_is_named(slip, is_streamed):
    towns = ["São", "Aa", "aa"] * (N // 3)
    towns[6] = slip
    table = pd.DataFrame({"town": towns, "y": Y})
    data = Chunks(lambda: [table[:5], table[5:]]) if is_streamed else table
    with pytest.raises(ValueError, match=r"'town' has another spelling .* 1 row, first at row 6"):
        Lasso(0.1).fit(data, "y")
    assert len(Lasso(0.1, basis=basis.categorical("town")).fit(data, "y").coef_) == 4


def test_a_file_read_with_the_wrong_separator_shows_its_columns():
    with pytest.raises(ValueError, match=r"no column 'y'. Its columns are \['rooms;area;y'\]"):
        Lasso().fit(pd.DataFrame({"rooms;area;y": ["3;70;1", "4;90;2"]}), "y")


@over(MODELS)
def test_rows_in_another_order_are_refused(name):
    given = {"y": response(name), "sample_weight": WEIGHTS}
    if "n_jobs" in (options := MODELS[name].get_params()) and "keep" in options:
        given["clusters"] = ROWS // 4
    if name in INFERENCE:
        given["treatment"] = D
    for argument, values in given.items():
        with pytest.raises(ValueError, match=rf"(?s){argument}.*order"):
            fit(name, frame(name), **{argument: pd.DataFrame(values).squeeze()[::-1]})


@over([name for name, model in MODELS.items() if "basis" in model.get_params()])
def test_too_many_terms_are_refused_with_their_count(name):
    table = np.random.default_rng(0).standard_normal((N, 1000))
    with pytest.raises(ValueError, match=r"8,459,043,543,950 terms.*GB") as caught:
        fit(name, table, options={"basis": basis.polynomial(5)})
    assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)


@over(MODELS)
@pytest.mark.parametrize("size", [1e-170, 1e170])
def test_values_past_the_limits_are_refused_or_fitted(name, size):
    for table, y_unit in [(inputs(name) * size, 1)] + [(inputs(name), size)] * scales_with_y(name):
        try:
            model = fit(name, table, response(name) * y_unit)
        except ValueError as error:
            message = str(error)
        else:
            assert_usual(name, outcome(model, table) / y_unit)
            continue
        assert "rescale" in message


@pytest.mark.parametrize("size", [1e-170, 1e170])
@pytest.mark.parametrize("column", ["x0", "y"])
@pytest.mark.parametrize(
    ("name", "width"), [("Lasso", 4), ("Ridge", 4), ("Stepwise", 4), ("plugin", 4), ("Lasso", 1600)]
)
def test_values_past_the_limits_are_refused_in_a_stream(name, size, column, width):
    table = pd.DataFrame(np.resize(X, (width, N)).T).add_prefix("x").assign(y=Y)
    table[column] *= size
    with pytest.raises(ValueError, match="rescale"):
        fit(name, Chunks(lambda: [table[:20], table[20:]]), "y")
