"""Times one given alpha and `predict`, through each kind of input, as a Markdown table.

    python benches/interfaces.py [WORKLOAD ...]

Each peer that is installed gets the same object and solves the same problem, at its default
tolerance. Terms are scaled beforehand, off the clock, and alpha is a tenth of the largest.
"""

import sys
import warnings
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import riata
import scipy.sparse as sp
from harness import is_installed, print_header, print_row, timed
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from workloads import WORKLOADS, moments

PEERS = {"sklearn": "sklearn.linear_model", "skglm": "skglm", "celer": "celer"}
DENSE = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "float32": np.float32,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": lambda X: pl.from_numpy(X, orient="row"),
}
SPARSE = {"CSC": sp.csc_matrix, "CSR": sp.csr_matrix}
DEFAULT = "hitters", "riboflavin", "dense-tall", "dense-wide", "sparse-text", "expansion-small"


def models(alpha, is_quadratic):
    terms = riata.basis.polynomial(2, center=False) if is_quadratic else None
    yield "riata", riata.Lasso(alpha, basis=terms, standardize=False, extrapolate=None)
    for name, module in PEERS.items():
        if is_installed(name):
            peer, expand = (
                import_module(module).Lasso(alpha),
                PolynomialFeatures(include_bias=False),
            )
            yield name, make_pipeline(expand, peer) if is_quadratic else peer


def seconds(model, X, y):
    """For `fit`, `predict`, and `predict` on one row."""
    row = X[:1]
    jobs = lambda: model.fit(X, y), lambda: model.predict(X), lambda: model.predict(row)
    # A first fit is off the clock, since a peer may compile its code then.
    jobs[0]()
    return [timed(job, 0.5)[0] for job in jobs]


def compare(name):
    job = WORKLOADS[name](np.random.default_rng(0))
    alpha, scales = 0.1 * job.alpha_grid()[0], moments(job.X)[1]
    scaled = job.X @ sp.diags(1 / scales) if sp.issparse(job.X) else job.X / scales
    for form, convert in (SPARSE if sp.issparse(scaled) else DENSE).items():
        X = convert(scaled)
        times = {who: seconds(model, X, job.y) for who, model in models(alpha, job.quadratic)}
        cells = [name, form]
        for step, own in enumerate(times.pop("riata")):
            least, peer = min((theirs[step], peer) for peer, theirs in times.items())
            cells += [f"{1e3 * own:.3g}", f"{least / own:.1f}x ({peer})"]
        print_row(*cells)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|skglm|celer")
    steps = "`fit`, ms", "<Ratio", "`predict`, ms", "<Ratio", "One row, ms", "<Ratio"
    print_header("<Workload", "<Input", *steps)
    for workload in sys.argv[1:] or DEFAULT:
        compare(workload)
