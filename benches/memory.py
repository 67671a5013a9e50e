"""Time and added peak memory of the largest jobs, each in a process of its own (Linux).

    python benches/memory.py [JOB ...]

RIATA_DATA names the folder that holds the census and we8there data.
"""

import sys

import numpy as np
import workloads
from harness import apart, print_header, print_row, weighed
from lasso_peers import riata_estimator
from riata import Lasso, basis


def expansion(n_rows, n_inputs, automatic=False):
    job = workloads.expansion(np.random.default_rng(0), n_rows, n_inputs, noise=0.1, rho=0.0, k=10)
    if automatic:
        return Lasso(basis=basis.polynomial(2)), job.X, job.y
    # The largest alpha belongs to one of the first inputs' terms.
    alphas = workloads.Workload(job.X[:, :5], job.y, quadratic=True).alpha_grid()
    return riata_estimator(job, job.folds, alphas), job.X, job.y


def census():
    table = workloads.local("ak80")
    school, age, state = (basis.categorical([name]) for name in ("education", "age", "sob"))
    return Lasso(basis=school * age * state), table[["education", "age", "sob"]], table["lwage"]


def word_pairs(min_count):
    job = workloads.reviews(np.random.default_rng(0))
    return Lasso(basis=basis.polynomial(2, min_count=min_count)), job.X, job.y


JOBS = {
    "expansion-large": lambda: expansion(5000, 200),
    "expansion-large-defaults": lambda: expansion(5000, 200, automatic=True),
    "two-million": lambda: expansion(2000, 2000),
    "two-million-defaults": lambda: expansion(2000, 2000, automatic=True),
    "census": census,
    "word-pairs": lambda: word_pairs(1),
    "word-pairs-with-empty": lambda: word_pairs(0),
}


def measure(name):
    model, X, y = JOBS[name]()
    cost = weighed(lambda: model.fit(X, y))[0]
    sizes = f"{len(y):,} x {len(model.coef_):,}", len(model.path_.alphas)
    return *sizes, f"{cost.seconds:.3g}", f"{cost.added:,.0f}", f"{cost.peak:,.0f}"


if __name__ == "__main__":
    print_header("<Job", "<Rows x terms", "Alphas", "Seconds", "Added MB", "Process MB")
    for job in sys.argv[1:] or JOBS:
        print_row(job, *apart(measure, job))
