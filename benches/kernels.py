"""The main kernels beside the machine's limits, and the gain from a second thread.

python benches/kernels.py [kernels threads]
"""

import sys
from functools import partial

import numpy as np
import workloads
from harness import print_header, print_row, timed
from lasso_peers import riata_estimator
from riata import Lasso, _core, basis
from riata.losses import Squared
from riata.models.reading import read_for
from threadpoolctl import threadpool_limits

rng = np.random.default_rng(0)

STRAIGHT = np.zeros(0, dtype=np.uint8)


def linear(X):
    return _core.Design(
        len(X), [X], None, [], np.arange(X.shape[1], dtype=np.int32)[:, None], STRAIGHT
    )


def gram(X):
    given = {"y": X[:, 0], "sample_weight": None, "clusters": None, "absorb": None}
    return read_for(Lasso(n_jobs=1), X, given, Squared(), None, False).covariances()


def kernels():
    """One thread each. Only the products that are wanted count as riata's work."""
    print_header("<Kernel", "Rate", "NumPy's matrix product", "Share")
    peaks = {}
    for precision in "single", "double":
        square = rng.standard_normal((2000, 2000)).astype(precision)
        peaks[precision] = 2 * 2000**3 / timed(partial(np.matmul, square, square), 0.5)[0]

    def report(name, job, work, peak, unit="GFLOP/s"):
        rate = work / timed(job, 0.5)[0]
        print_row(name, *(f"{own / 1e9:.0f} {unit}" for own in (rate, peak)), f"{rate / peak:.0%}")

    for n, d in (5000, 200), (2000, 1000):
        X, pairs = np.asfortranarray(rng.standard_normal((n, d))), np.triu_indices(d)
        design = _core.Design(n, [X], None, [], np.column_stack(pairs).astype(np.int32), STRAIGHT)
        for precision, peak in peaks.items():
            job = partial(design.scan, [X[:, 0]], rough=precision == "single")
            report(f"Lazy scan of {n:,} x {d:,}, {precision}", job, 2 * n * design.n_terms, peak)
    X = rng.standard_normal((50_000, 400))
    name = "Gram matrix of 50,000 x 400, with the check of the input"
    report(name, partial(gram, X), len(X) * 400 * 401, peaks["double"])
    for order, name in {"C": "by row", "F": "by column"}.items():
        X, vector = np.asarray(rng.standard_normal((2000, 20_000)), order=order), rng.random(2000)
        peak = X.nbytes / timed(partial(np.matmul, vector, X), 0.5)[0]
        report(f"Stored scan {name}", partial(linear(X).scan, [vector]), X.nbytes, peak, "GB/s")


def one_alpha(job, place: int):
    """The job's estimator at one alpha of its grid."""
    alpha = job.alpha_grid()[place]
    return job, riata_estimator(job, job.folds, [alpha]).set_params(alpha=alpha)


def threads():
    """With one thread's time at 1, two take `serial + (1 - serial) / 2`, by Amdahl's law."""
    job = workloads.HEADLINE["expansion-large"](rng)
    alphas, pairs = job.alpha_grid(), basis.polynomial(2)
    larger = workloads.expansion(rng, 20_000, 400, noise=0.1, rho=0.0, k=2)
    fits = {
        "expansion-large, 10 folds": (job, riata_estimator(job, job.folds, alphas)),
        "expansion-large, one alpha": (job, Lasso(alphas[-1], basis=pairs)),
        "20,000 x 80,600 pairs, one alpha": (larger, Lasso(alphas[-1], basis=pairs)),
        "20,000 x 80,600 pairs, plug-in": (larger, Lasso("plugin", basis=pairs)),
        "dense-tall, one alpha": one_alpha(workloads.HEADLINE["dense-tall"](rng), 50),
        "expansion-mid, one alpha": one_alpha(workloads.HEADLINE["expansion-mid"](rng), -1),
        "20,000 x 5,000 logistic, one alpha": one_alpha(workloads.logistic(rng, 20_000, 5000), 80),
    }
    print_header("<Fit", "One thread, s", "Two, s", "Gain", "Serial share", "Gain on 16, at most")
    for name, (job, model) in fits.items():
        # In turns, so that both meet the same spells of a shared machine.
        runs = [
            [timed(partial(model.set_params(n_jobs=n).fit, job.X, job.y), 0.3)[0] for n in (1, 2)]
            for _ in range(4)
        ]
        one, two = np.min(runs, axis=0)
        serial = max(2 * two / one - 1, 0)
        gains = f"{one / two:.2f}x", f"{serial:.0%}", f"{1 / (serial + (1 - serial) / 16):.1f}x"
        print_row(name, f"{one:.3f}", f"{two:.3f}", *gains)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (kernels, threads)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or jobs:
            jobs[name]()
