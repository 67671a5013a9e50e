"""`alpha="alo"`: its cost beside a path, and its choices beside those of exact leave-one-out.

    python benches/leave_one_out.py cost|choices [--runs 20]

"One path" is the same fit with no estimate made: from reading X to the fitted model, on the alphas
that "alo" came to. A rule's *regret* is how far the exact leave-one-out loss at its alpha is above
the least on that grid. "New rows" is the deviance of the fit on 5,000 more, over that of the fit
that exact leave-one-out chose, less 1.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from defaults import NEW_ROWS, deviance
from harness import THREADS, print_header, print_row, timed
from losses import simulate
from riata import CV, ElasticNet, Lasso, Ridge
from riata.rules import Rule, Selection

# The estimator, the loss, rows, terms, and whether they are sparse.
COSTS = [
    *(
        (Lasso, loss, *shape, False)
        for loss in ("squared", "logistic", "poisson")
        for shape in [(300, 20), (500, 5000), (3000, 600), (50_000, 100)]
    ),
    (Lasso, "squared", 8000, 4000, True),
    (Lasso, "logistic", 8000, 4000, True),
    (ElasticNet, "squared", 500, 5000, False),
    (ElasticNet, "logistic", 3000, 600, False),
    (Ridge, "squared", 3000, 600, False),
    (Ridge, "logistic", 3000, 100, False),
    (Ridge, "logistic", 100, 500, False),
]
CHOICES = [
    *((Lasso, loss, 200, 30, False) for loss in ("squared", "logistic", "poisson", "gamma")),
    *((Lasso, loss, 100, 300, False) for loss in ("squared", "logistic", "poisson")),
    (Lasso, "squared", 60, 55, False),
    (Lasso, "squared", 200, 300, True),
    (ElasticNet, "squared", 100, 300, False),
    (Ridge, "logistic", 100, 30, False),
]


@dataclass(eq=False, repr=False)
class OnePath(Rule):
    """Solves a grid, and takes a given point of it."""

    alphas: np.ndarray
    index: int

    def select(self, solve, problem, requests):
        request = replace(requests[0], alphas=self.alphas)
        return Selection(problem, request, solve(problem, request).path, self.index)


def describe(kind, loss, n, p, is_sparse) -> list[str]:
    return [kind.__name__, loss, f"{n:,} x {p:,}" + " sparse" * is_sparse]


def cost(kind, loss, *shape) -> list[str]:
    X, y = simulate(loss, *shape)

    def fit(rule):
        return timed(lambda: kind(rule, loss=loss, n_jobs=THREADS).fit(X, y), 0.3)

    seconds, model = fit("alo")
    path, folds = (fit(own)[0] for own in (OnePath(model.path_.alphas, model.path_.chosen), "cv"))
    times = (f"{1e3 * own:,.1f}" for own in (path, seconds, folds))
    return [*times, f"{seconds / path:.2f}x"]


def choose(kind, loss, n, p, is_sparse, seed) -> list[float]:
    """The regrets of "alo" and of ten folds, the errors of both on new rows, and the estimate's."""
    X, y = simulate(loss, n + NEW_ROWS, p, is_sparse, seed)
    model = kind("alo", loss=loss).fit(X[:n], y[:n])
    path = model.path_
    exact, folded = (
        kind(CV(folds, alphas=path.alphas), loss=loss).fit(X[:n], y[:n]).cv_.mean
        for folds in ("loo", 10)
    )
    points = [path.chosen, folded.argmin(), exact.argmin()]
    eta = X[n:] @ path.coefs[points].toarray().T + path.intercepts[points]
    errors = np.array([deviance(loss, y[n:], own[:, None], 0) for own in eta.T])
    miss = abs(model.ic_.values[path.chosen] / exact[path.chosen] - 1)
    return [*(exact[points[:2]] / exact.min() - 1), *(errors[:2] / errors[2] - 1), miss]


def choices(case, runs: int) -> list[str]:
    found = np.array([choose(*case, seed) for seed in range(runs)])
    ours, folds, *errors, miss = found.mean(axis=0)
    regrets = (f"{own:.1%}" for own in (miss, ours, found[:, 0].max(), folds))
    return [*regrets, *(f"{own:+.1%}" for own in errors)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["cost", "choices"])
    parser.add_argument("--runs", type=int, default=20, help="data sets in each row of choices")
    options, case_headings = parser.parse_args(), ("<Estimator", "<Loss", "<Rows x terms")
    if options.table == "cost":
        print_header(*case_headings, "One path, ms", '"alo", ms', '"cv", ms', '"alo" in paths')
        for case in COSTS:
            print_row(*describe(*case), *cost(*case))
    else:
        regrets = "Mean regret", "Worst", "Ten folds' mean"
        print_header(*case_headings, "Error of the estimate", *regrets, "New rows", "Ten folds'")
        for case in CHOICES:
            print_row(*describe(*case), *choices(case, options.runs))
