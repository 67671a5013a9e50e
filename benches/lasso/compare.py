"""Times the cross-validated lasso beside whichever peers are installed, as a Markdown table.

    python benches/lasso/compare.py [WORKLOAD ... | headline | wider] [--solvers glmnet ...]

Off the clock, each answer's optimality conditions are recomputed over all terms and alphas. The
variable RSCRIPT names R's Rscript, and RIATA_DATA a folder with the data that no package carries.
"""

import argparse
import os
import shutil
import warnings
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from solvers import SOLVERS, THREADS, Fit, moments
from threadpoolctl import threadpool_limits
from workloads import HEADLINE, WIDER, WORKLOADS, Workload


def alpha_grid(job: Workload) -> np.ndarray:
    Z = job.design()
    largest = np.abs(Z.T @ (job.y - job.y.mean()) / moments(Z)[1]).max() / len(job.y)
    return np.geomspace(largest, largest * job.alpha_min_ratio, 100)


def kkt_violation(job: Workload, alphas: np.ndarray, fit: Fit) -> float:
    """The worst violation over all alphas and columns, as a share of alpha."""
    if fit.coefs is None:
        return np.nan
    if len(fit.coefs) < len(alphas):
        return np.inf
    Z = job.design()
    eta = Z @ fit.coefs.T + fit.intercepts
    residuals = job.y[:, None] - (expit(eta) if job.logistic else eta)
    mean, scale = moments(Z)
    gradient = (Z.T @ residuals).T / len(job.y) - np.outer(residuals.mean(axis=0), mean)
    score = gradient / scale / alphas[:, None]
    slack = np.where(fit.coefs == 0, np.abs(score) - 1, np.abs(score - np.sign(fit.coefs)))
    return float(max(slack.max(), (np.abs(residuals.mean(axis=0)) / alphas).max()))


def is_installed(solver: str) -> bool:
    if solver == "glmnet":
        return shutil.which(os.environ.get("RSCRIPT", "Rscript")) is not None
    return find_spec(solver) is not None


def fastest(solver: str, job: Workload, alphas: np.ndarray) -> Fit:
    """The best of up to five runs, as many as fit in a second."""
    fits = [SOLVERS[solver](job, alphas)]
    while len(fits) < 5 and sum(fit.seconds for fit in fits) < 1:
        fits.append(SOLVERS[solver](job, alphas))
    return min(fits, key=lambda fit: fit.seconds)


def compare(name: str, peers: list[str], seed: int) -> str:
    job = WORKLOADS[name](np.random.default_rng(seed))
    alphas = alpha_grid(job)
    unable = ["sklearn", "celer"] * job.logistic + ["pycasso"] * sp.issparse(job.X)
    peers = [peer for peer in peers if peer not in unable]
    fits = {solver: fastest(solver, job, alphas) for solver in ["riata", *peers]}
    ours = fits.pop("riata")
    cells = [
        name,
        f"{len(job.y):,} x {ours.coefs.shape[1]:,}",
        f"{ours.seconds:.3g}",
        f"{kkt_violation(job, alphas, ours):.0e}",
    ]
    if fits:
        peer, fit = min(fits.items(), key=lambda item: item[1].seconds)
        cells += [
            peer,
            f"{fit.seconds:.3g}",
            f"{kkt_violation(job, alphas, fit):.0e}",
            f"{fit.seconds / ours.seconds:.1f}x",
        ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["headline"])
    parser.add_argument("--solvers", nargs="*", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sets = {"headline": HEADLINE, "wider": WIDER}
    peers = [solver for solver in args.solvers if solver != "riata" and is_installed(solver)]
    warnings.filterwarnings("ignore", module="sklearn|celer")
    print("| Workload | Rows x terms | riata, s | KKT | Fastest peer | Its s | Its KKT | Ratio |")
    print("|---|---|--:|--:|---|--:|--:|--:|")
    with threadpool_limits(THREADS):
        # Imports and the start of worker processes stay off the clock.
        compare("hitters", peers, args.seed)
        for name in (name for given in args.workloads for name in sets.get(given, [given])):
            try:
                print(compare(name, peers, args.seed), flush=True)
            except FileNotFoundError as error:
                print(f"| {name} | skipped: no {error.filename} |")
