"""Kernel regression with a cross-validated bandwidth: against statsmodels, or on the census.

python benches/kernel_regression.py [census]

Both have one thread. RIATA_DATA names the folder that holds the census.
"""

import sys

import numpy as np
import pandas as pd
from harness import data_file, timed, weighed
from riata import KernelRegression
from threadpoolctl import threadpool_limits


def census():
    men = pd.read_csv(data_file("ak80"), usecols=["education", "age", "lwage"])
    for rows in (men[: len(men) // share] for share in (4, 2, 1)):
        model = KernelRegression(n_jobs=1)
        cost = weighed(lambda model=model, rows=rows: model.fit(rows, "lwage").predict(rows))[0]
        print(f"{len(rows):,} rows: {cost.seconds:.2f} s, process peak {cost.peak:.0f} MB")


def against_statsmodels():
    from statsmodels.nonparametric.kernel_regression import KernelReg

    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    y = np.sin(2 * X[:, 0]) + 0.5 * rng.normal(size=2000)
    fits = {
        "riata": lambda: KernelRegression(scale=None, n_jobs=1).fit(X, y).bandwidth_,
        "statsmodels": lambda: KernelReg(y, X, "c", "lc", bw="cv_ls").bw,
    }
    for name, fit in fits.items():
        seconds, bandwidths = timed(fit)
        print(f"{name}: bandwidth {bandwidths[0]:.4f} in {seconds:.3f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        census() if "census" in sys.argv[1:] else against_statsmodels()
