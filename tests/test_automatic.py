"""Steps, ramps and the automatic basis: the kernels against stored columns, and truths."""

import numpy as np
import pandas as pd
import pytest
import riata
from numpy.testing import assert_allclose, assert_array_equal
from oracles import kkt_violation, respond
from riata import CV, Chunks, DoubleLasso, Lasso, TreatmentEffect, basis
from riata.basis.automatic import penalty_factors
from riata.inputs import read_table
from scipy.special import expit
from sklearn.base import clone


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.random(n), "b": rng.lognormal(size=n), "c": rng.poisson(1, n)})
    table = table.assign(flag=rng.random(n) < 0.3, kind=rng.choice([*"uvw"], n), one=1.0)
    truth = np.sin(6 * table.a) + (table.a > 0.5) * (table.b < 1) + (table.kind == "u") * table.a
    return table, truth.to_numpy(), truth.to_numpy() + 0.3 * rng.standard_normal(n)


TABLE, TRUTH, Y = draw(600)
SMALL = basis.auto(n_knots=4)
MIXED = (
    basis.steps(5) * basis.ramps(2) * basis.categorical()
    + basis.steps(3) * basis.linear("b")
    + basis.bins(3) * basis.steps(3)
)


def evaluated(records, table):
    """Terms by rows, from what `terms_` says of them."""

    def value(factor):
        column = table[factor["column"]].to_numpy()
        if factor["kind"] == "table":
            return np.array(factor["values"])[np.searchsorted(factor["edges"], column)]
        if factor["kind"] == "bin":
            low, high = factor["edges"]
            return (low is None or column > low) & (high is None or column <= high)
        return column == factor["level"] if factor["kind"] == "level" else column - factor["centre"]

    return np.array([np.prod([value(own) for own in term["factors"]], axis=0) for term in records])


@pytest.mark.parametrize("terms", [SMALL, MIXED, basis.auto(n_knots=1)], ids=["auto", "mixed", "1"])
@pytest.mark.parametrize("n_vectors", [1, 3, 11])
def test_scans_and_columns_are_those_of_the_records(terms, n_vectors):
    dictionary = clone(terms).fit(TABLE).dictionary_
    Z, design = evaluated(dictionary.records(), TABLE).T, dictionary.design(read_table(TABLE))
    vectors = np.random.default_rng(1).standard_normal((n_vectors, len(Z)))
    assert_allclose(design.columns(np.arange(Z.shape[1])), Z, atol=1e-12)
    assert_allclose(design.scan(list(vectors)), vectors @ (Z - design.shifts()), atol=1e-9)
    squares = np.array(design.scan(list(vectors), squared=True))
    assert_allclose(squares, vectors @ (Z - design.shifts()) ** 2, atol=1e-9)
    assert not squares[:, ~Z.any(axis=0)].any()
    assert len(set(dictionary.names())) == Z.shape[1]


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma"])
def test_the_path_is_optimal_over_all_terms(loss):
    model, weights = Lasso(basis=SMALL, loss=loss), np.resize([1.0, 2, 0, 3], len(Y))
    model.fit(TABLE, y := respond(model, Y), sample_weight=weights)
    dictionary = model.path_.dictionary
    Z = evaluated(dictionary.records(), TABLE).T
    deviations = np.sqrt(np.average((Z - np.average(Z, 0, weights)) ** 2, 0, weights))
    factors = penalty_factors(dictionary.atoms, dictionary.terms, deviations)
    assert len(model.selected_) > 5
    assert kkt_violation(model, Z, y, weights, factors=factors) < 2e-4


def test_it_finds_curves_and_surfaces():
    (table, _, y), (new, truth, _) = draw(3000), draw(2000, seed=1)
    model = Lasso(basis="auto").fit(table, y)
    assert np.std(model.predict(new) - truth) < 0.12
    assert set(list(model.importances_)[:5]) == {"a", "b", "kind", "a*b", "a*kind"}
    assert "Resolution" in model.summary().facts
    assert not [
        name for name in Lasso(basis=basis.auto(pairs=False)).fit(table, y).selected_ if "*" in name
    ]
    coefs = [term["coefficient"] for term in model.terms_]
    assert_allclose(coefs @ evaluated(model.terms_, new) + model.intercept_, model.predict(new))
    far = model.predict(new.assign(b=1e30, a=-1e30))
    assert y.min() < far.min() < far.max() < y.max()


@pytest.mark.parametrize(
    "model",
    [
        Lasso("plugin", post=True),
        Lasso("bic"),
        Lasso(CV(3), screen=riata.SIS()),
        riata.SqrtLasso(),
        riata.MCP(CV(3)),
        riata.ElasticNet(CV(3)),
        riata.AdaptiveLasso(CV(3)),
        riata.GroupLasso(CV(3)),
        riata.Ridge(),
        riata.Stepwise(CV(3)),
    ],
    ids=repr,
)
def test_every_rule_and_penalty_takes_it(model):
    new, truth, _ = draw(500, seed=1)
    assert np.std(clone(model).set_params(basis=SMALL).fit(TABLE, Y).predict(new) - truth) < 0.4


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_stream_gives_what_memory_gives(loss):
    model = Lasso(basis=SMALL, loss=loss, tol=1e-7)
    table = TABLE.assign(y=respond(model, Y))
    chunks = Chunks(lambda: (table[start : start + 250] for start in range(0, 600, 250)))
    streamed, stored = clone(model).fit(chunks, "y"), model.fit(table, "y")
    assert_allclose(
        streamed.explain(TABLE).sum(axis=1), stored.explain(TABLE).sum(axis=1), atol=1e-4
    )
    assert_allclose(streamed.importances_["a"], stored.importances_["a"], rtol=1e-2)


def test_units_origins_and_the_names_of_levels_change_nothing():
    other = TABLE.assign(
        a=TABLE.a * 1e-9, b=TABLE.b + 1e6, kind=TABLE.kind.map(dict(zip("uvw", "cab", strict=True)))
    )
    first, second = (Lasso(basis="auto", tol=1e-7).fit(X, Y).predict(X) for X in (TABLE, other))
    assert_allclose(first, second, atol=1e-4)


def test_a_loose_tolerance_converges_among_dependent_terms():
    table, truth, _ = draw(4000)
    events = np.random.default_rng(0).random(4000) < expit(4 * truth)
    assert riata.LogisticLasso(basis="auto", tol=0.05, max_iter=300).fit(table, events).kkt_ <= 0.05


def test_a_heavy_tie_takes_one_bin():
    column = np.where(np.arange(1000) % 10, 0, np.arange(1000.0))[:, None]
    for values in column, -column:
        steps = basis.steps(20).fit_transform(values)
        assert steps.shape[1] == 20
        assert_array_equal(np.unique(steps), [0, 1])
        assert np.sum((steps == steps[1]).all(axis=1)) == 901


def test_many_inputs_get_a_coarser_resolution_and_still_every_pair():
    X = np.random.default_rng(0).random((300, 250))
    y = 4 * (X[:, 7] - 0.5) * (X[:, 200] - 0.5)
    model = Lasso(basis="auto").fit(X, y)
    dictionary = model.path_.dictionary
    columns = dictionary.atoms.column[dictionary.terms]
    assert len(np.unique(columns[columns[:, 1] >= 0], axis=0)) == 250 * 249 // 2
    assert next(iter(model.importances_)) == "x7*x200"
    assert "coarse" in model.summary().facts["Resolution"]


def test_constant_inputs_give_the_null_model_and_too_many_are_refused():
    assert_allclose(Lasso(basis="auto").fit(np.ones((600, 2)), Y).predict([[3, 4]]), Y.mean())
    with pytest.raises(MemoryError, match="at least"):
        Lasso(basis="auto").fit(np.random.default_rng(0).random((10, 70_000)), Y[:10])


def test_as_controls():
    table, truth, y = draw(2000)
    d = np.random.default_rng(2).random(2000) < expit(truth - truth.mean())
    for model in DoubleLasso(basis="auto"), TreatmentEffect(basis=SMALL, folds=3):
        model.fit(table, y + 0.5 * d, treatment=d)
        assert abs(model.effect_[0] - 0.5) < 2.5 * model.se_[0] < 0.06
