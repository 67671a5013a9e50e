"""The code in the README, the docs and the docstrings runs, and the studies find what they say."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import riata
from matplotlib import pyplot
from numpy.testing import assert_allclose

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
STUDIES = ROOT / "docs" / "studies"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLES = [
    docstring
    for module in pkgutil.walk_packages(riata.__path__, "riata.")
    for docstring in doctest.DocTestFinder().find(importlib.import_module(module.name))
    if docstring.examples
]
# `riata.basis` also exports what the other folders need in order to learn a basis.
INTERNAL = {"basis", "Dictionary", "Statistics", "TableStatistics", "learn"}
PUBLIC = {
    name: getattr(module, name)
    for module in (riata, riata.basis)
    for name in module.__all__
    if name not in INTERNAL
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def read(page):
    return page.read_text(encoding="utf-8")


def run(page):
    """Runs a page's blocks in order, and gives its variables."""
    text, namespace = read(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Padded, so that a traceback gives the page's own line.
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(code, str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.name)
def test_the_code_runs(page):
    run(page)


@pytest.mark.parametrize("docstring", EXAMPLES, ids=lambda docstring: docstring.name)
def test_a_docstring_gives_what_it_shows(docstring):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(docstring).failed


def test_every_study_has_a_test():
    assert {f"test_the_{page.stem}_study" for page in STUDIES.glob("*.md")} <= set(globals())


def test_the_policy_study():
    found = run(STUDIES / "policy.md")
    pooled, *others = found["models"].values()
    assert_allclose(np.expm1(pooled.effect_), -0.22, atol=0.005)
    assert_allclose([model.effect_ for model in others], -0.03, atol=0.015)
    assert min(model.p_values_ for model in others) > 0.1
    assert_allclose(found["selected"].conf_int(), [[-0.13, 0.05]], atol=0.01)
    assert found["low"].max() < 0 < found["high"].min()


def test_the_loans_study():
    found = run(STUDIES / "loans.md")
    assert_allclose(found["scores"]["test R2"], [0.32, 0.39, 0.40], atol=0.01)
    assert next(iter(found["model"].importances_)) == "term"
    assert_allclose(found["covered"], 0.9, atol=0.01)


def test_the_survival_study():
    found = run(STUDIES / "survival.md")
    scores = [found[name].score(found["german"], found["outcome"]) for name in ("lines", "curves")]
    assert_allclose(scores, [0.67, 0.68], atol=0.01)
    assert next(iter(found["curves"].importances_)) == "nodes"
    assert_allclose(found["check"]["predicted"], found["check"]["observed"], atol=0.05)


def test_the_links_of_the_readme_lead_somewhere():
    # The site's build checks those of the other pages.
    targets = re.findall(r"\]\(([\w./-]+)", read(ROOT / "README.md"))
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_in_the_reference_with_an_example(name):
    assert f"\n   {name}\n" in read(ROOT / "docs" / "api.md")
    docstring = inspect.getdoc(PUBLIC[name])
    assert ">>> " in docstring
    if name in riata.__all__ and inspect.isclass(PUBLIC[name]):
        for parameter in inspect.signature(PUBLIC[name]).parameters:
            assert re.search(rf"^{parameter} : ", docstring, re.MULTILINE), parameter
