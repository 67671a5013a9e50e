"""Every basis against a twin built in NumPy and scikit-learn, and the rules of the algebra."""

import copy
import json
import pickle
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from riata import Lasso
from riata.basis import (
    Dictionary,
    TableStatistics,
    bins,
    categorical,
    learn,
    linear,
    monotone,
    piecewise,
    polynomial,
    powers,
    products,
    spline,
)
from riata.inputs import read_data, read_table
from scipy.interpolate import BSpline
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer
from sklearn.utils.estimator_checks import check_estimator

DATA = Path(__file__).parents[2] / "shared" / "data"
N = 120
rng = np.random.default_rng(0)
AGE, PAY = rng.uniform(20, 60, N).round(1), rng.normal(5, 2, N).astype(np.float32).astype(float)
WORDS, RARE = rng.poisson(0.3, N) * 1.0, np.isin(np.arange(N), [3, 40, 77]) * 2.0
UNION, GRADE = rng.integers(0, 2, N) * 1.0, rng.integers(1, 4, N) * 1.0
COLUMNS = {"age": AGE, "pay": PAY, "words": WORDS, "rare": RARE, "union": UNION, "grade": GRADE}
X = np.column_stack(list(COLUMNS.values()))
STATE = rng.choice(["CA", "NY", "TX"], N)
FRAME = pd.DataFrame({"age": AGE, "state": STATE, "union": UNION > 0})
STORAGES = {
    "rows": lambda: X,
    "columns": lambda: np.asfortranarray(X),
    "csr": lambda: sp.csr_matrix(X),
    "coo": lambda: sp.coo_array(X),
    "pandas": lambda: pd.DataFrame(COLUMNS).astype({"pay": "f4", "union": bool, "grade": "i1"}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
}


def fit(basis, data, weights=None, keep=None):
    return learn(basis, TableStatistics(read_table(data), weights), keep)


def stored(dictionary, data, index=None):
    design = dictionary.design(read_table(data).aligned(dictionary.schema, "test"), index)
    return design.columns(np.arange(design.n_terms))


def c(values):
    return values - values.mean()


def quantiles(values, n_parts):
    return np.sort(values)[np.maximum(-(-np.arange(n_parts + 1) * len(values) // n_parts) - 1, 0)]


def dummies(values):
    return [1.0 * (values == level) for level in np.unique(values)]


def binned(values, n_bins):
    return dummies((values[:, None] > quantiles(values, n_bins)[1:-1]).sum(axis=1))


def splined(values, n_knots, degree=3):
    """B-splines with repeated outer knots, by de Boor's recursion."""
    t = np.pad(np.unique(quantiles(values, n_knots + 1)), degree, mode="edge")
    interval = np.minimum((values[:, None] >= t).sum(axis=1) - 1, len(t) - degree - 2)
    curves = [1.0 * (interval == j) for j in range(len(t) - 1)]
    for k in range(1, degree + 1):
        ramps = [(values - t[j]) / (t[j + k] - t[j] or 1) for j in range(len(curves))]
        curves = [
            ramps[j] * curves[j] + (1 - ramps[j + 1]) * curves[j + 1]
            for j in range(len(curves) - 1)
        ]
    return curves


def times(left, right, min_count=1):
    return [a * b for a in left for b in right if np.count_nonzero(a * b) >= min_count]


def monomials(degree, center=True, min_count=1, **options):
    factors = np.column_stack([c(AGE), c(PAY), WORDS, RARE, UNION, c(GRADE)]) if center else X
    features = PolynomialFeatures(degree, include_bias=False, **options)
    higher = list(zip(features.fit_transform(factors).T, features.powers_, strict=True))[6:]
    return [*X.T, *(t for t, power in higher if power[4] < 2 and np.count_nonzero(t) >= min_count)]


TWINS = [
    (linear(), lambda: list(X.T)),
    (linear([3, 0]), lambda: [RARE, AGE]),
    (linear(slice(1, 3)), lambda: [PAY, WORDS]),
    (polynomial(1), lambda: list(X.T)),
    (polynomial(2), lambda: monomials(2)),
    (polynomial(4), lambda: monomials(4)),
    (polynomial(3, center=False), lambda: monomials(3, center=False)),
    (polynomial(3, interaction_only=True), lambda: monomials(3, interaction_only=True)),
    (polynomial(3, min_count=0), lambda: monomials(3, min_count=0)),
    (polynomial(3, min_count=20), lambda: monomials(3, min_count=20)),
    (polynomial(2, [0, 1], min_count=N + 1), lambda: [AGE, PAY]),
    (
        powers(3, [0, 4, 2]),
        lambda: [AGE, c(AGE) ** 2, c(AGE) ** 3, UNION, WORDS, WORDS**2, WORDS**3],
    ),
    (powers(2, center=False), lambda: [x**k for x in (AGE, PAY, WORDS, GRADE) for k in (1, 2)]),
    (bins(5), lambda: [b for x in (AGE, PAY, WORDS, GRADE) for b in binned(x, 5)]),
    (
        piecewise(3, 0, degree=2),
        lambda: binned(AGE, 3) + times(binned(AGE, 3), [c(AGE), c(AGE) ** 2]),
    ),
    (piecewise(4, 2), lambda: binned(WORDS, 4) + times(binned(WORDS, 4), [WORDS])),
    (spline(3, [0, 1, 2]), lambda: splined(AGE, 3) + splined(PAY, 3) + splined(WORDS, 3)),
    (spline(0, 1, degree=1), lambda: splined(PAY, 0, degree=1)),
    (monotone(2, 0), lambda: [sum(splined(AGE, 2)[j:]) for j in range(1, 6)]),
    (categorical([5, 4]), lambda: dummies(GRADE) + dummies(UNION)),
    (
        linear(1) + polynomial(2, [0, 1]),
        lambda: [PAY, AGE, c(AGE) ** 2, c(AGE) * c(PAY), c(PAY) ** 2],
    ),
    (linear(0) * categorical(5), lambda: [AGE, *dummies(GRADE), *times([c(AGE)], dummies(GRADE))]),
    (categorical(5) * (categorical(5) + linear(5)), lambda: [*dummies(GRADE), GRADE]),
    (
        products(spline(1, 0), bins(3, 1), min_count=25),
        lambda: times(splined(AGE, 1), binned(PAY, 3), 25),
    ),
    (products(bins(2, 0), bins(4, 0)), lambda: times(binned(AGE, 2), binned(AGE, 4))),
    (
        products(products(bins(6, 0), categorical(5)), piecewise(5, 1)),
        lambda: times(
            times(binned(AGE, 6), dummies(GRADE)), binned(PAY, 5) + times(binned(PAY, 5), [c(PAY)])
        ),
    ),
]
SHAPES = [
    monotone(3, 0, increasing=increasing, curvature=curvature)
    for increasing in (True, False)
    for curvature in (None, "convex", "concave")
]
BASES = [basis for basis, _ in TWINS] + SHAPES


@pytest.mark.parametrize(("basis", "twin"), TWINS, ids=[repr(basis) for basis, _ in TWINS])
def test_each_basis_equals_its_twin_in_every_storage(basis, twin):
    expected = np.column_stack(twin())
    for storage, make in STORAGES.items():
        matrix = clone(basis).fit_transform(make())
        assert sp.issparse(matrix) == sp.issparse(make())
        matrix = matrix.toarray() if sp.issparse(matrix) else matrix
        assert_allclose(matrix, expected, rtol=1e-9, atol=1e-9, err_msg=storage)


def test_splines_span_what_scikit_learns_do():
    theirs = SplineTransformer(knots=quantiles(AGE, 5)[:, None]).fit_transform(X[:, :1])
    ours = spline(4, 0).fit_transform(X)
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs, rcond=None)[0], theirs, atol=1e-10)


def evaluate(factor, values):
    if factor["kind"] == "number":
        return values - factor["centre"]
    if factor["kind"] == "level":
        return values == factor["level"]
    if factor["kind"] == "bin":
        low, high = factor["edges"]
        return (values > (-np.inf if low is None else low)) & (high is None or values <= high)
    inside = np.clip(values, factor["knots"][0], factor["knots"][-1])
    curve = BSpline(factor["knots"], factor["coefficients"], factor["degree"])
    return curve(inside) + (values - inside) * np.where(values < inside, *factor["slopes"])


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_records_names_subsets_and_state_all_give_the_same_terms(basis):
    dictionary, new = fit(basis, pd.DataFrame(COLUMNS)), pd.DataFrame(COLUMNS)
    new[["age", "pay"]] = 3 * new[["age", "pay"]] - [80, 10]
    matrix, everything = stored(dictionary, new), np.arange(dictionary.n_terms)
    records = json.loads(json.dumps(dictionary.records(everything), allow_nan=False))
    rebuilt = [
        np.prod([evaluate(f, new[f["column"]].to_numpy()) ** f["power"] for f in r["factors"]], 0)
        for r in records
    ]
    assert_allclose(np.column_stack(rebuilt), matrix, rtol=1e-9, atol=1e-9)
    assert_array_equal(dictionary.index([record["name"] for record in records]), everything)
    some = everything[::-3]
    assert_allclose(stored(dictionary, new[7:8], some), matrix[7:8, some], rtol=1e-12)
    assert stored(dictionary, new, []).shape == (N, 0)
    state = {
        key: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for key, value in dictionary.to_state().items()
    }
    for twin in (Dictionary.from_state(state), pickle.loads(pickle.dumps(dictionary))):
        assert twin.names() == dictionary.names()
        assert_array_equal(stored(twin, new), matrix)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_a_recipe_is_plain_data_that_prints_as_it_is_written(basis):
    for twin in (clone(basis), copy.deepcopy(basis), pickle.loads(pickle.dumps(basis))):
        assert twin == basis
    assert eval(repr(basis)) == basis
    assert basis != basis + linear()


@pytest.mark.parametrize("scale", [1, 0.1, 1e-200, 7e200])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_weights_are_copies_and_have_no_scale(scale, form):
    counts = np.random.default_rng(1).integers(0, 4, N)
    basis = polynomial(2) + piecewise(10) + spline(4) + bins(3, 0) * categorical(5)
    weighted, repeated = fit(basis, form(X), scale * counts), fit(basis, X.repeat(counts, axis=0))
    assert weighted.names() == repeated.names()
    assert_allclose(stored(weighted, X), stored(repeated, X), atol=1e-9)


@pytest.mark.parametrize("basis", SHAPES, ids=repr)
def test_monotone_keeps_its_shape_far_outside_the_data(basis):
    dictionary, grid = fit(basis + linear(1), X), np.tile(np.linspace(-100, 200, 600)[:, None], 6)
    low, high = dictionary.bounds()
    assert (low[-1], high[-1]) == (-np.inf, np.inf)
    assert ((low if basis.increasing else high)[:-1] == 0).all()
    assert not dictionary.is_curved
    sign = 1 if basis.increasing else -1
    curves = sign * stored(dictionary, grid)[:, :-1]
    assert (sign * np.diff(curves, axis=0) > -1e-10).all()
    bend = {None: 0, "convex": 1, "concave": -1}[basis.curvature]
    assert (bend * np.diff(curves, 2, axis=0) > -1e-10).all()
    assert np.linalg.matrix_rank(curves) == curves.shape[1] == 6


def test_names_groups_and_which_terms_are_held():
    dictionary = fit(polynomial(2), FRAME)
    states = ["state[CA]", "state[NY]", "state[TX]"]
    assert dictionary.names() == [
        *["age", *states, "union", "c(age)^2"],
        *(f"c(age)*{other}" for other in [*states, "union"]),
        *(f"{state}*union" for state in states),
    ]
    assert dictionary.groups().tolist() == [0, 1, 1, 1, 2, 3, 4, 4, 4, 5, 6, 6, 6]
    assert dictionary.is_curved
    assert not fit(polynomial(2, interaction_only=True), FRAME).is_curved
    assert dictionary.inputs([0, 9]) == {0, 2}
    assert dictionary.index(["union*c(age)"]).tolist() == [9]
    assert dictionary.bounds() is None
    for unknown in ("c(age)", "age^2", "age*", "c(age)^3", "state[WA]", "", 3):
        with pytest.raises(ValueError, match="Unknown term"):
            dictionary.index(["age", unknown])
    cuts = fit(bins(2) + bins(3) + spline(0, degree=1), FRAME)
    assert cuts.names([1, 2, 6]) == ["bin(age)[1]", "bin_3(age)[0]", "spline(age)[1]"]
    assert np.flatnonzero(cuts.atoms.growths[cuts.terms] > 1).tolist() == [5, 6]


def test_awkward_names_are_never_confused():
    names = [
        "a",
        "b",
        "a*b",
        "c(a)",
        "a^2",
        "`",
        "s[u]",
        "bin(a)",
        "<b>x</b>",
        "$a_1$",
        "",
        "x (k)",
    ]
    frame = pd.DataFrame(np.random.default_rng(2).normal(size=(N, len(names))), columns=names)
    frame["s"] = np.resize(["u", "u]*s[v", "<missing>", "`", None], N)
    basis = polynomial(2, center=False) + polynomial(2) + bins(2) + categorical(missing="level")
    dictionary = fit(basis, frame)
    spelt = dictionary.names()
    assert {"`a*b`", "a*b", "<b>x</b>", "$a_1$", "x (k)", "s[<missing>]"} <= set(spelt)
    assert_array_equal(dictionary.index(spelt), np.arange(dictionary.n_terms))


def test_keep_finds_its_terms_or_appends_them():
    dictionary = fit(powers(2), FRAME, keep=["state", "age"])
    assert dictionary.names(dictionary.kept) == ["state[CA]", "state[NY]", "state[TX]", "age"]
    assert dictionary.kept.tolist() == [2, 3, 4, 0]
    dictionary = fit(polynomial(2), FRAME, keep=powers(3))
    assert dictionary.names(dictionary.kept) == ["age", "c(age)^2", "c(age)^3"]
    assert_array_equal(Dictionary.from_state(dictionary.to_state()).kept, dictionary.kept)
    assert fit(None, X, keep=0).kept.tolist() == [0]
    assert fit(None, X, keep=[]).kept.tolist() == []


def test_products_do_not_depend_on_origin_or_integer_width():
    terms = [polynomial(3).fit_transform(X[:, :2] + shift)[:, 2:] for shift in (0, 1e8)]
    assert_allclose(*terms, atol=1e-4)
    squares = polynomial(2, center=False).fit_transform(np.array([[12], [100]], np.int8))
    assert squares[:, 1].tolist() == [144, 10000]


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_constant_centres_to_exactly_zero(form):
    data = form(np.column_stack([np.full(N, 0.1), AGE]))
    dictionary = fit(polynomial(2), data, np.random.default_rng(3).random(N))
    assert not stored(dictionary, data, dictionary.index(["c(x0)*c(x1)"])).any()


@pytest.mark.parametrize("common", [-9.0, 0.0, 9.0])
def test_tied_quantiles_merge(common):
    column = np.concatenate([np.full(95, common), [-2, -1, 1, 2, 3]])[:, None]
    indicators = bins(10).fit_transform(column)
    assert indicators.shape[1] == 2
    assert indicators.any(axis=0).all()
    assert (indicators.sum(axis=1) == 1).all()
    assert_allclose(spline(5).fit_transform(column).sum(axis=1), 1)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_levels_are_frozen(make):
    old, new = make({"s": [*"uvuv"], "x": [1.0, 2, 3, 4]}), make({"x": [5.0, 6], "s": [*"vw"]})
    with pytest.raises(ValueError, match=r"'s' has a level unseen .* row 1: \['w'\]"):
        stored(fit(linear() + categorical(unknown="error"), old), new)
    with pytest.warns(UserWarning, match=r"'s' \(1 row\)"):
        assert stored(fit(None, old), new).tolist() == [[0, 1, 5], [0.5, 0.5, 6]]
    lenient = fit(linear() + categorical(unknown="zero"), old)
    assert stored(lenient, new).tolist() == [[0, 1, 5], [0, 0, 6]]
    gaps = make({"s": ["u", None, "v", "u"]})
    with pytest.raises(ValueError, match="'s' has a missing value"):
        fit(None, gaps)
    assert categorical(missing="level").fit_transform(gaps).argmax(axis=1).tolist() == [0, 2, 1, 0]


def test_a_level_without_weight_has_no_term():
    dictionary = fit(None, FRAME, 1.0 * (STATE != "NY"))
    assert dictionary.names() == ["age", "state[CA]", "state[TX]", "union"]
    with pytest.warns(UserWarning, match="New levels"):
        values = stored(dictionary, FRAME)[:, 1:3]
    assert np.allclose(values[STATE == "NY"], values[STATE != "NY"].mean(axis=0))


def test_all_garbled_columns_are_reported_together_and_only_if_used():
    frame = FRAME.assign(
        price=np.resize(["1,5", "2,25", "?"], N), id=[f"p{i}" for i in range(N)], gap=np.nan
    )
    message = r"(?s)'price' has numbers held as text in 80 rows.*'id' has unique.*'gap' has a miss"
    with pytest.raises(ValueError, match=message):
        fit(None, frame)
    assert fit(linear("age") + categorical(["price", "id"]), frame).n_terms == 1 + 3 + N


def test_columns_that_other_arguments_name_are_not_inputs():
    statistics = TableStatistics(read_data(FRAME, y="age")[0], np.ones(N))
    assert learn(None, statistics).inputs() == {1, 2}
    with pytest.raises(ValueError, match="'age', which is not an input"):
        learn(linear(0), statistics)
    with pytest.raises(ValueError, match="no inputs"):
        Lasso().fit(FRAME[["age"]], "age")


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (polynomial(0), "degree must be an integer"),
        (bins(2.5), "n_bins must be an integer"),
        (monotone(curvature="up"), "curvature must be one of"),
        (products(linear(), "age"), "b must be a basis"),
        ("polynomial", "basis must be"),
        (linear("agee"), "Did you mean 'age'"),
        (linear(3), "no column 3"),
        (linear(iter(["age"])), "Give columns as a list"),
        (spline(3, "state"), "'state' has text"),
        (linear() * (monotone() + bins()), "cannot be a factor"),
        (products(categorical(), categorical()), "has no terms"),
    ],
)
def test_meaningless_bases_are_refused(basis, message):
    with pytest.raises(ValueError, match=message):
        fit(basis, FRAME)


def test_too_many_terms_are_refused_with_their_count():
    wide = np.random.default_rng(4).normal(size=(20, 1000))
    with pytest.raises(MemoryError, match=r"8,459,043,543,950 terms would need about [\d,]+ GB"):
        fit(polynomial(5), wide)
    for basis, data in [(polynomial(5), wide > 0), (polynomial(2) * polynomial(2), wide)]:
        with pytest.raises(ValueError, match=r"[\d,]{14,} terms would need"):
            fit(basis, data)


def test_sparse_products_are_found_from_the_nonzeros():
    codes = np.random.default_rng(5).integers(0, 10_000, (30_000, 2))
    dictionary = fit(products(categorical(0), categorical(1)), codes)
    assert dictionary.n_terms == len(np.unique(codes, axis=0))
    assert (dictionary.groups() == 0).all()


def test_counts_of_rows_add_up_over_chunks():
    flags = np.random.default_rng(6).random((6000, 14)) < np.linspace(0.05, 0.95, 14)
    subsets = [subset for size in (2, 3) for subset in combinations(range(14), size)]
    common = [s for s in subsets if flags[:, s].all(axis=1).sum() >= 400]
    names = fit(polynomial(3, min_count=400), flags).names()[14:]
    assert names == ["*".join(f"x{j}" for j in subset) for subset in common]


def test_state_does_not_grow_with_the_terms():
    sizes = [len(pickle.dumps(fit(polynomial(k), X[:, :2]).to_state())) for k in (2, 20)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("basis", [piecewise(3, 0) + spline(2) + linear(), polynomial(2)], ids=repr)
def test_damaged_state_is_refused(basis):
    state = fit(basis, FRAME).to_state()
    damages = [{key: "?"} for key in state]
    damages += [{"mean": state["mean"] * np.nan}, {"summarised": state["summarised"] + 9}]
    damages += [{"terms": np.full((2, state["n_terms"]), 99, np.int32), "kept": []}]
    for damage in damages:
        with pytest.raises(ValueError, match="damaged"):
            Dictionary.from_state(state | damage)


@pytest.mark.skipif(not DATA.exists(), reason="needs the census data")
def test_the_census_has_a_term_for_each_cell_with_a_man_in_it():
    factors = ["education", "age", "sob"]
    census = pd.read_csv(DATA / "ak80.csv.gz", usecols=factors)
    cells = [list(subset) for size in (1, 2, 3) for subset in combinations(factors, size)]
    dictionary = fit(categorical("education") * categorical("age") * categorical("sob"), census)
    assert dictionary.n_terms == sum(len(census[cell].drop_duplicates()) for cell in cells)


@pytest.mark.parametrize("basis", [polynomial(2), linear() + spline(2) * bins(2)], ids=repr)
def test_scikit_learn_accepts_a_basis_as_a_transformer(basis):
    results = check_estimator(basis, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_an_arrays_columns_can_be_named_and_the_output_can_be_a_frame():
    fitted = powers(2).fit(X[:, :1])
    assert fitted.get_feature_names_out(["age"]).tolist() == ["age", "c(age)^2"]
    frame = powers(2).set_output(transform="pandas").fit_transform(FRAME)
    assert frame.columns.tolist() == ["age", "c(age)^2"]


def test_no_basis_learns_the_same_as_linear():
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((9, 3)), columns=[*"ayb"])
    plain, named = (
        Lasso(0.1, basis=terms).fit(frame, "y").path_.dictionary for terms in (None, linear())
    )
    np.testing.assert_equal(plain.to_state(), named.to_state())
    for field in "terms", "kept", "numeric":
        np.testing.assert_array_equal(getattr(plain, field), getattr(named, field), strict=True)
