"""Times the lasso's leave-one-out CV beside a separate path for each row, on one thread.

    python benches/lasso/leave_one_out.py

One separate path is timed, without reading its input or scoring its row, and scaled up.
"""

import timeit
from functools import partial

import numpy as np
from compare import alpha_grid
from riata import CV, Lasso
from riata.data import open_data, read_problem
from riata.losses import Squared
from riata.solvers import Request, solve
from workloads import dense


def best(job):
    return min(timeit.repeat(job, number=1, repeat=3))


print("| Rows x terms | Leave-one-out, s | Separate paths, s | Ratio |")
print("|---|--:|--:|--:|")
for n, p in (250, 20), (2000, 50), (71, 4000), (300, 1000):
    job = dense(np.random.default_rng(0), n, p, rho=0.5)
    alphas = alpha_grid(job)
    model = Lasso(CV("loo", alphas=alphas), n_jobs=1)
    together = best(partial(model.fit, job.X, job.y))
    problem = read_problem(open_data(job.X[1:], {"y": job.y[1:]}, 1), Squared(), None, None)
    apart = n * best(partial(solve, problem, Request(alphas=alphas)))
    print(f"| {n:,} x {p:,} | {together:.3g} | {apart:.3g} | {apart / together:.1f}x |")
