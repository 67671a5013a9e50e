"""Times the cross-validated lasso beside the fastest of the peers that are installed.

    python benches/lasso.py [WORKLOAD ... | headline | wider] [--peers glmnet ...] [--seeds 1 2 3]

By default a headline workload meets the one peer that is known to be fastest there, and any other
meets all that suit its shape. A row gives the seed with the worst ratio, and with several seeds the
best ratio too. Off the clock, each answer's optimality conditions are recomputed over all terms and
alphas. The variable RSCRIPT names R's Rscript, and RIATA_DATA a folder with the data that no
package carries.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from harness import THREADS, is_installed, print_header, print_row
from lasso_peers import PEERS, Fit, time_riata
from scipy.special import expit
from threadpoolctl import threadpool_limits
from workloads import HEADLINE, WIDER, WORKLOADS, Workload, moments

# On the other headline workloads, it is glmnet.
FASTEST = {"expansion-large": "adelie", "expansion-small": "celer", "dense-tall": "sklearn"}


def rivals(name: str, n_rows: int, n_terms: int) -> list[str]:
    if name in HEADLINE:
        return [FASTEST.get(name, "glmnet")]
    return ["glmnet", "adelie", "pycasso", "sklearn" if n_rows > n_terms else "celer"]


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


def compare(name: str, peers: list[str] | None, seed: int) -> tuple[float, list[str]]:
    """The ratio, or 0 if there is no peer, and the other cells."""
    job = WORKLOADS[name](np.random.default_rng(seed))
    alphas = job.alpha_grid()
    unable = ["sklearn", "celer"] * job.logistic + ["pycasso"] * sp.issparse(job.X)
    seconds, ours = time_riata(job, alphas)
    cells = [name, f"{len(job.y):,} x {ours.coefs.shape[1]:,}", f"{seconds:.3g}"]
    cells.append(f"{kkt_violation(job, alphas, ours):.0e}")
    peers = rivals(name, len(job.y), ours.coefs.shape[1]) if peers is None else peers
    fits = {
        own: PEERS[own](job, alphas) for own in filter(is_installed, peers) if own not in unable
    }
    if not fits:
        return 0, cells
    peer, (theirs, fit) = min(fits.items(), key=lambda item: item[1][0])
    violation = f"{kkt_violation(job, alphas, fit):.0e}".replace("nan", "")
    return theirs / seconds, [*cells, peer, f"{theirs:.3g}", violation]


def row(name: str, peers: list[str] | None, seeds: list[int]) -> list[str]:
    try:
        runs = [compare(name, peers, seed) for seed in seeds]
    except FileNotFoundError as error:
        return [name, f"skipped: no {Path(error.filename).name}"]
    (worst, cells), (best, _) = min(runs), max(runs)
    return [*cells, f"{worst:.1f}x" + f" to {best:.1f}x" * (len(runs) > 1)] if worst else cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["headline"])
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options, sets = parser.parse_args(), {"headline": HEADLINE, "wider": WIDER}
    warnings.filterwarnings("ignore", module="sklearn|celer")
    theirs = "<Fastest peer", "Its s", "Its KKT"
    print_header("<Workload", "<Rows x terms", "riata, s", "KKT", *theirs, "Ratio")
    with threadpool_limits(THREADS):
        # Imports and the start of worker processes stay off the clock.
        compare("hitters", list(PEERS), 0)
        for name in (name for given in options.workloads for name in sets.get(given, [given])):
            print_row(*row(name, options.peers, options.seeds))
