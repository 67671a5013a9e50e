"""Public names are imported on first use. Each case is a new process, with nothing imported yet."""

import ast
import subprocess
import sys
from pathlib import Path

import riata


def run(script, *arguments):
    command = [sys.executable, "-W", "error", "-c", script, *arguments]
    return subprocess.check_output(command, text=True).split()


def test_nothing_is_imported_before_it_is_needed():
    script = """
import sys, riata
print("numpy" in sys.modules)
riata.Lasso().fit([[k, k % 3] for k in range(20)], list(range(20)))
print(*sys.modules)
"""
    had_numpy, *modules = run(script)
    assert had_numpy == "False"
    assert "riata.models.lasso" in modules
    unused = {"riata.inference", "riata.baselines", "sklearn.metrics", "matplotlib", "tqdm", "dask"}
    assert not unused & set(modules)


def test_any_kept_model_can_be_the_first_thing_that_is_loaded():
    script = "import sys, riata; print(*(type(riata.load(own)).__name__ for own in sys.argv[1:]))"
    names = ["KNN", "DoubleLasso", "GroupLasso"]
    folder = Path(__file__).parent / "saved" / "version_2"
    assert run(script, *(folder / f"{name}.riata" for name in names)) == names


def test_type_checkers_see_the_names_that_are_there():
    tree = ast.parse(Path(riata.__file__).read_text())
    declared = next(node for node in tree.body if isinstance(node, ast.If)).body
    imports = [node for node in declared if isinstance(node, ast.ImportFrom)]
    assert sorted(alias.asname for node in imports for alias in node.names) == riata.__all__
    assert all(hasattr(riata, name) for name in dir(riata))
    assert not hasattr(riata, "Lassoo")
