"""Plug-in fits on 5,000 rows and 20,300 terms, beside the same loop around a stored design.

    python benches/plugin.py [--peers scikit-learn celer] [--cases robust square-root]

The peers' clock starts once their 812 MB design is built and centred, and they get warm starts.
"""

import argparse
from functools import partial

import numpy as np
from harness import timed, weighed
from riata import Lasso, SqrtLasso, basis
from scipy.stats import norm
from workloads import expansion

ROWS, INPUTS, CLUSTER_SIZE = 5000, 200, 10
FIRMS = np.arange(ROWS) // CLUSTER_SIZE
CASES = {
    "robust": (Lasso, {}),
    "square-root": (SqrtLasso, {}),
    "clustered": (Lasso, {"clusters": FIRMS}),
    "fixed-effects": (Lasso, {"absorb": FIRMS}),
    "crossed": (Lasso, {"absorb": FIRMS, "clusters": np.arange(ROWS) % 500}),
}


def centred(values: np.ndarray, case: str) -> np.ndarray:
    """In place; the rows are the last axis."""
    size = CLUSTER_SIZE if "absorb" in CASES[case][1] else ROWS
    grouped = values.reshape(*values.shape[:-1], -1, size)
    grouped -= grouped.mean(axis=-1, keepdims=True)
    return values


def stored_fit(peer: str, case: str, Z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The plug-in loop on centred columns. scikit-learn has no loadings, so they are rescaled."""
    if peer == "celer":
        from celer import Lasso as Solver

        solver = Solver(fit_intercept=False, warm_start=True, tol=1e-6)
    else:
        from sklearn.linear_model import Lasso as Solver

        solver = Solver(fit_intercept=False, warm_start=True, tol=1e-6, copy_X=False)
    (n, p), (kind, given) = Z.shape, CASES[case]
    alpha = 1.1 * norm.isf(0.1 / np.log(n // CLUSTER_SIZE if given else n) / (2 * p)) / np.sqrt(n)
    deviations, scales, seen = np.sqrt(np.einsum("ij,ij->j", Z, Z) / n), np.ones(p), []
    selected, coefs = np.argsort(-np.abs(y @ Z) / deviations)[:5], np.zeros(p)
    while len(seen) < 15:
        errors = y - Z[:, selected] @ np.linalg.lstsq(Z[:, selected], y, rcond=None)[0]
        if not given:
            squares = np.einsum("ij,ij,i->j", Z, Z, errors**2)
        else:
            shape, groups = ((-1, 500), "jig,ig") if case == "crossed" else ((500, -1), "jgi,gi")
            sums = np.einsum(f"{groups}->jg", Z.T.reshape(p, *shape), errors.reshape(shape))
            squares = np.einsum("jg,jg->j", sums, sums)
        loadings, sigma = scales * np.sqrt(squares / n), errors.std()
        if kind is SqrtLasso:
            loadings = np.maximum(loadings / sigma, deviations)
        if peer == "celer":
            solver.set_params(weights=loadings)
        else:
            Z *= scales / loadings
            scales = loadings
        solver.coef_, solver.intercept_ = coefs * scales, 0.0
        while True:
            solver.set_params(alpha=alpha * (sigma if kind is SqrtLasso else 1))
            solver.fit(Z, y, **({} if peer == "celer" else {"check_input": False}))
            selected = np.flatnonzero(solver.coef_)
            last, sigma = sigma, np.std(y - Z[:, selected] @ solver.coef_[selected])
            if kind is Lasso or abs(sigma - last) < 1e-4 * sigma:
                break
        coefs = solver.coef_ / scales
        if selected.tolist() in seen:
            break
        seen.append(selected.tolist())
    return coefs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peers", nargs="*", choices=["scikit-learn", "celer"], default=[])
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    options, fits = parser.parse_args(), {}
    job = expansion(np.random.default_rng(0), ROWS, INPUTS, noise=0.1, rho=0.0, k=1)
    X, y = job.X, job.y
    for case in options.cases:
        kind, given = CASES[case]
        fit = partial(kind("plugin", basis=basis.polynomial(2)).fit, X, y, **given)
        added, (seconds, model) = weighed(fit)[0].added, timed(fit)
        fits[case] = model.coef_, seconds
        print(f"{case}: riata {seconds:.3f} s, {added:.0f} MB, {len(model.selected_)} terms")
    for case, (coefs, ours) in fits.items():
        for peer in options.peers:
            Z = centred(np.ascontiguousarray(basis.polynomial(2).fit_transform(X).T), case).T
            seconds, theirs = timed(partial(stored_fit, peer, case, Z, centred(y.copy(), case)), 0)
            gap = np.abs(theirs - coefs).max()
            print(f"{case}: {peer} {seconds:.2f} s, {seconds / ours:.1f}x, within {gap:.0e}")
            del Z


if __name__ == "__main__":
    main()
