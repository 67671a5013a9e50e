"""The main kernels beside the machine's limits, and the gain from a second thread.

python benches/kernels.py
"""

import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from riata import Lasso, _core, basis
from threadpoolctl import threadpool_limits

sys.path.append(str(Path(__file__).with_name("lasso")))
import compare
import solvers
import workloads

rng = np.random.default_rng(0)

STRAIGHT = np.zeros(0, dtype=np.uint8)


def best(job, repeats=7):
    return min(timeit.repeat(job, number=1, repeat=repeats))


def linear(X):
    return _core.Design(len(X), [X], None, np.arange(X.shape[1], dtype=np.int32)[:, None], STRAIGHT)


def kernels():
    """One thread each. Only the products that are wanted count as riata's work."""
    peaks = {}
    for precision in "single", "double":
        square = rng.standard_normal((2000, 2000)).astype(precision)
        peaks[precision] = 2 * 2000**3 / best(partial(np.matmul, square, square), 3)
        print(f"NumPy matrix product, {precision}: {peaks[precision] / 1e9:.0f} GFLOP/s")

    def report(name, flops, seconds, precision="double"):
        rate = flops / seconds
        print(f"{name}, {precision}: {rate / 1e9:.0f} GFLOP/s, {rate / peaks[precision]:.0%}")

    for n, d in (5000, 200), (2000, 1000):
        X, pairs = np.asfortranarray(rng.standard_normal((n, d))), np.triu_indices(d)
        design = _core.Design(n, [X], None, np.column_stack(pairs).astype(np.int32), STRAIGHT)
        for precision in peaks:
            seconds = best(partial(design.scan, [X[:, 0]], rough=precision == "single"), 20)
            report(f"Lazy scan of {n} x {d} inputs", 2 * n * design.n_terms, seconds, precision)
    X, rows = rng.standard_normal((50_000, 400)), np.arange(50_000, dtype=np.uint32)
    seconds = best(lambda: linear(X).moments(np.arange(400), [], np.ones(len(X)), [rows]), 3)
    report("Gram matrix of 50,000 x 400", len(X) * 400 * 401, seconds)
    for order in "CF":
        X, vector = np.asarray(rng.standard_normal((2000, 20_000)), order=order), rng.random(2000)
        jobs = partial(linear(X).scan, [vector]), partial(np.matmul, vector, X)
        ours, theirs = (X.nbytes / best(job) / 1e9 for job in jobs)
        print(f"Stored scan, order {order}: {ours:.0f} GB/s; NumPy {theirs:.0f}")


def threads():
    job = workloads.HEADLINE["expansion-large"](rng)
    alphas = compare.alpha_grid(job)
    models = {
        "10 folds": solvers.riata_estimator(job, job.folds, alphas),
        "2 folds": solvers.riata_estimator(job, job.folds % 2, alphas),
        "one alpha": Lasso(alphas[-1], basis=basis.polynomial(2)),
    }
    for name, model in models.items():
        one, two = (
            best(lambda m=model, n=n: m.set_params(n_jobs=n).fit(job.X, job.y), 3) for n in (1, 2)
        )
        print(f"expansion-large, {name}: {one:.3f} s on one thread, {one / two:.2f}x faster on two")


if __name__ == "__main__":
    with threadpool_limits(1):
        kernels()
        threads()
