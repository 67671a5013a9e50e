"""Time, memory and passes of fits on streams.

python benches/streams.py write FILE [--plain]   4.2 GB of numbers in Parquet: 50 inputs and y
python benches/streams.py tall FILE [--cold]     its cross-validation, against reading it
python benches/streams.py dask FILE              the same on two worker processes
python benches/streams.py passes                 passes and bytes of several kinds of fit
python benches/streams.py wide [--rows 20000]    20,300 terms, against the fit in memory
"""

import argparse
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import timed, weighed
from riata import Chunks, DoubleLasso, Lasso, basis
from riata.data.stream import Stream
from sklearn.base import clone

N_INPUTS, N_GROUPS, GROUP_ROWS = 50, 103, 100_000


def simulate(n_rows, n_inputs, seed=0):
    """Correlated inputs, and y from ten of them and five of their products."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_inputs, n_rows)) + 0.5 * rng.standard_normal(n_rows)
    y = np.linspace(1, 0.1, 10) @ X[:10] + 0.5 * (X[:5] * X[5:10]).sum(axis=0)
    columns = {f"x{number}": column for number, column in enumerate(X)}
    return pa.table({**columns, "y": y + 2 * rng.standard_normal(n_rows)})


def write(options):
    """With pyarrow's defaults or, for the quickest reading, with no encoding or compression."""
    plain = {"use_dictionary": False, "compression": "none"} if options.plain else {}
    with pq.ParquetWriter(options.file, simulate(1, N_INPUTS).schema, **plain) as writer:
        for seed in range(N_GROUPS):
            writer.write_table(simulate(GROUP_ROWS, N_INPUTS, seed))


def uncache(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def tall(options):
    """With `cold`, the file is dropped from the page cache before each run."""
    prepare = uncache if options.cold else os.stat
    file = pq.ParquetFile(options.file)
    for n_groups in (file.num_row_groups // share for share in (10, 3, 1)):

        def groups(n_groups=n_groups):
            return map(file.read_row_group, range(n_groups))

        reads, costs = [], []
        for _ in range(3):
            prepare(options.file)
            seconds, n_rows = timed(lambda: sum(group.num_rows for group in groups()), 0)
            reads.append(seconds)
            prepare(options.file)
            costs.append(weighed(lambda: Lasso().fit(Chunks(groups), "y"))[0])
        read, (fit, peak, _) = np.median(reads), np.median(costs, axis=0)
        print(
            f"{n_rows:>11,} rows: read {read:.2f} s, fit {fit:.2f} s, ratio {fit / read:.2f}, "
            f"{1e9 * fit / n_rows:.0f} ns a row, peak {peak:.0f} MB"
        )


def dask(options):
    import dask.dataframe as dd
    from dask.distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "1GB"}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        frame = dd.read_parquet(options.file, split_row_groups=True)
        Lasso().fit(frame.partitions[:4], "y")
        read = timed(lambda: frame.map_partitions(lambda part: part[:1]).compute(), 0)[0]
        fit = timed(lambda: Lasso().fit(frame, "y"), 0)[0]
    print(f"{frame.npartitions} partitions: read {read:.1f} s, fit {fit:.1f} s")


def traced(model, table, n_chunks, **given):
    """The fit on chunks of a table, and its cost: seconds, passes and the sizes of summaries."""
    sizes, reduce = [], Stream.reduce

    def measured(stream, task, merge):
        summary = reduce(stream, task, merge)
        sizes.append(len(pickle.dumps(summary)))
        return summary

    chunks = Chunks(lambda: table.to_batches(-(-table.num_rows // n_chunks)))
    Stream.reduce = measured
    try:
        (seconds, peak, _), fitted = weighed(lambda: clone(model).fit(chunks, "y", **given))
    finally:
        Stream.reduce = reduce
    cost = f"{len(sizes)} passes, summaries up to {max(sizes) / 1e6:.3f} MB"
    return fitted, f"{seconds:.1f} s, {cost}, {sum(sizes) / 1e6:.3f} MB in all, peak {peak:.0f} MB"


def passes(options):
    table = simulate(options.rows, N_INPUTS)
    for model, given in [
        (Lasso(), {}),
        (Lasso("bic", post=True), {}),
        (Lasso("plugin", post=True), {}),
        (DoubleLasso(), {"treatment": "x0"}),
        (Lasso(basis=basis.polynomial(2, list(range(20)))), {}),
        (Lasso(basis=basis.spline(4)), {}),
    ]:
        print(" ".join(repr(model).split())[:60], traced(model, table, 4, **given)[1], sep=": ")


def wide(options):
    table, model = simulate(options.rows, 200), Lasso(options.alpha, basis=basis.polynomial(2))
    streamed, cost = traced(model, table, max(1, options.rows // 10_000))
    print(f"{options.rows:,} rows: {cost}")
    print(f"{len(streamed.path_.alphas)} alphas, {len(streamed.selected_)} terms selected")
    seconds, stored = timed(lambda: model.fit(table, "y"), 0)
    gap = np.abs(streamed.coef_ - stored.coef_).max()
    print(f"in memory: {seconds:.1f} s, {len(stored.path_.alphas)} alphas, coef_ within {gap:.1e}")


if __name__ == "__main__":
    benches = {bench.__name__: bench for bench in (write, tall, dask, passes, wide)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bench", choices=benches)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--alpha", default="cv")
    options = parser.parse_args()
    benches[options.bench](options)
