"""Log wages by cell, and smoothed, for men born 1930-39 in the 1980 US census.

The data is Angrist and Krueger's (1991), published as ak80 in the R package ManyIV
(github.com/kolesarm/ManyIV). Save it as CSV, with lwage, education, age, black and married.
"""

import numpy as np
import pandas as pd
from _common import finish, new_axes, read_options
from riata import CellMeans, KernelRegression

options = read_options(__doc__, needs_data=True)
men = pd.read_csv(options.data, nrows=20_000 if options.quick else None)
both = ["education", "age"]
for columns in (["education"], ["age"], both, [*both, "black", "married"]):
    counts = CellMeans().fit(men[columns], men["lwage"]).to_frame()["count"]
    print(
        f"{', '.join(columns)}: {len(counts)} cells of {counts.min()} to {counts.max()} men; "
        f"{(counts == 0).sum()} empty, {(counts <= 2).sum()} with at most two"
    )

axes = new_axes(4, 2)
for ax, column in zip(axes[0, :2], both, strict=True):
    cells = CellMeans().fit(men[[column]], men["lwage"]).to_frame()
    smooth = KernelRegression().fit(men[[column]], men["lwage"])
    ax.errorbar(cells.index, cells["mean"], 1.96 * cells["se"], fmt=".", label="cell mean, 95%")
    ax.plot(cells.index, smooth.predict(cells.index.to_frame()), label="Gaussian kernel")
    ax.set(xlabel=column, ylabel="log wage")
    ax.legend()


def draw_surface(ax, means, title):
    """A mean for each schooling and age. Empty cells stay white."""
    grid = means.unstack("education")
    low, high = np.quantile(men["lwage"], [0.1, 0.9])
    ax.set(title=title, xlabel="education", ylabel="age")
    return ax.pcolormesh(grid.columns, grid.index, grid, vmin=low, vmax=high)


means = CellMeans().fit(men[both], men["lwage"]).to_frame()["mean"]
smooth = KernelRegression().fit(men[both], men["lwage"]).predict(means.index.to_frame())
draw_surface(axes[0, 2], means, "cell means")
draw_surface(axes[0, 3], pd.Series(smooth, means.index), "Gaussian kernel")
for ax, ((black, married), own) in zip(axes[1], men.groupby(["black", "married"]), strict=True):
    cells = CellMeans().fit(own[both], own["lwage"]).to_frame()["mean"]
    mesh = draw_surface(ax, cells, f"black = {black:d}, married = {married:d}")
ax.figure.colorbar(mesh, ax=axes[:, -1], label="mean log wage")
finish(options)
