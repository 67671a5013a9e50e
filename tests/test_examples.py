"""Every example runs at its reduced size, and shows what it is there to show."""

import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

matplotlib.use("agg")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script, perhaps on a table that stands in for its file, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.gcf().canvas.draw())

    def run(name, table=None):
        arguments = [str(EXAMPLES / f"{name}.py"), "--quick"]
        if table is not None:
            table.to_csv("data.csv", index=False)
            arguments.append("data.csv")
        monkeypatch.setattr(sys, "argv", arguments)
        return runpy.run_path(arguments[0], run_name="__main__")

    yield run
    pyplot.close("all")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("[!_]*.py")} <= set(globals())


def test_main_job(run):
    found = run("main_job")
    assert found["credit"]['basis="auto"'] < found["credit"]["linear lasso"] < 0.5
    linear, *flexible = found["houses"].values()
    assert max(flexible) < linear


def test_boston(run):
    errors = run("boston")["table"].loc["mean"]
    assert errors.drop("OLS").max() < errors["OLS"]


def test_hitters(run):
    table = run("hitters")["table"].loc[["AtBat", "Hits", "RBI", "CHits", "CRuns", "CRBI"]]
    # The lecture's rows.
    assert_allclose(table["OLS"], [-291.6, 338.5, -27.0, 86.9, 481.7, 261.2], atol=0.051)
    assert_allclose(table["ridge"], [-258.0, 278.4, -3.3, 138.2, 276.2, 132.2], atol=11)
    assert_allclose(table["lasso"], [-286.4, 310.1, 0, 0, 389.9, 192.5], atol=5.3)


def test_census(run):
    rng = np.random.default_rng(0)
    levels = {"education": 21, "age": 10, "black": 2, "married": 2}
    men = pd.DataFrame({name: rng.integers(size, size=2000) for name, size in levels.items()})
    men["lwage"] = 0.1 * men["education"] + rng.normal(size=2000)
    found = run("census", men)
    means = found["means"]
    assert_allclose(means.dropna(), men.groupby(["education", "age"])["lwage"].mean())
    truth = 0.1 * means.index.get_level_values("education")
    assert np.std(found["smooth"] - truth) < np.std(means - truth) / 2


def test_riboflavin(run):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame(rng.normal(size=(40, 100))).add_prefix("gene")
    found = run("riboflavin", samples.assign(y=2 * samples["gene7"] + rng.normal(size=40)))
    assert (found["coefs"].idxmax() == "gene7").all()


def test_simulations(run):
    tables = run("simulations")["tables"]
    # The noise has the variance 1 / 16 in the first design.
    assert_allclose(tables[1, 100].loc["lasso"], 1 / 16, rtol=0.35)
    errors = tables[2, 200].xs(20, axis=1, level="inputs")
    assert (errors.loc["nonlinear lasso"] < errors.loc["lasso"] / 4).all()


def test_theory(run):
    found = run("theory")
    assert_allclose(list(found["slopes"].values()), 1, atol=0.15)
    assert_allclose(found["oracle_ratio"], 1, atol=0.3)
    root, lasso = found["table"]["square-root lasso"], found["table"]["lasso"]
    assert_allclose(root, root[1], rtol=1e-3)
    assert lasso.max() > 10 * lasso[1]
