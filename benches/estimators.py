"""Times each estimator's cross-validated path beside its fastest peer, as a Markdown table.

    python benches/estimators.py [--also PYTHON] [--size small|large] [--verbose] [CASE ...]

Everyone gets the same data, five folds and grid, standardises within each fold, and fits all rows
too. Times are the best in a second of runs, after a warm-up. "Loss gap" is riata's least
held-out loss over the peer's, less 1. Peers that are not installed are skipped; `--also` names a
second Python to look for them in, and the variable RSCRIPT names R's Rscript.
"""

import argparse
import json
import subprocess
import sys
import warnings
from dataclasses import dataclass, field
from functools import partial

import estimator_peers as peers
import numpy as np
from harness import is_installed, print_header, print_row, timed
from inputs import correlated

N_FOLDS, N_ALPHAS = 5, 50
SIZES = {"small": (300, 50), "large": (600, 4000)}
FIRST_ALPHA, LAVA_RIDGE = 0.03, 10.0


@dataclass
class Case:
    estimator: str
    peers: dict
    """By a name that starts with the library's."""
    settings: dict = field(default_factory=dict)
    family: str = "gaussian"
    sizes: dict = field(default_factory=SIZES.copy)
    span: float = 0.05
    """The last alpha over the first."""


def net(l1_ratio, **others):
    return {
        "sklearn": partial(peers.sklearn_net, l1_ratio=l1_ratio),
        "adelie": partial(peers.adelie_path, l1_ratio=l1_ratio),
        "glmnet": partial(peers.glmnet_cv, l1_ratio=l1_ratio),
        **others,
    }


def glm(family):
    return {
        "adelie": partial(peers.adelie_path, family=family),
        "glmnet": partial(peers.glmnet_cv, family=family),
        "glum": partial(peers.glum_path, family=family),
        "pycasso": partial(peers.pycasso_path, family=family),
    }


def skglm(*penalty):
    return lambda X, y, alphas: peers.skglm_path(X, y, alphas, *penalty)


def on_lassos(baseline, label, **settings):
    """A baseline that is built on another library's lasso."""
    lassos = {"sklearn": peers.sklearn_net, "adelie": peers.adelie_path}
    return {f"{name} {label}": partial(baseline, own, **settings) for name, own in lassos.items()}


def concave(name, skglm_name, gamma):
    pycasso = partial(peers.pycasso_path, penalty=name, gamma=gamma)
    return {"pycasso": pycasso, "skglm": skglm(skglm_name, gamma)}


CASES = {
    "lasso": Case("Lasso", net(1.0, pycasso=peers.pycasso_path, skglm=skglm("L1"))),
    "elastic-net": Case("ElasticNet", net(0.5, skglm=skglm("L1_plus_L2", 0.5))),
    "ridge": Case("Ridge", net(0.0, sklearn=peers.sklearn_ridge), span=1e-4),
    "ridge-loo": Case("Ridge", {"sklearn RidgeCV": None}, span=1e-4),
    "sqrt": Case(
        "SqrtLasso", {"pycasso": partial(peers.pycasso_path, family="sqrtlasso")}, span=0.15
    ),
    "scad": Case("SCAD", concave("scad", "SCAD", 3.7)),
    "mcp": Case("MCP", concave("mcp", "MCPenalty", 3.0)),
    "bridge": Case("Bridge", {"skglm": skglm("L0_5")}, span=0.01),
    "adaptive": Case(
        "AdaptiveLasso", on_lassos(peers.two_lassos, "twice", first_alpha=FIRST_ALPHA)
    ),
    "lava": Case(
        "Lava", on_lassos(peers.whitened_lasso, "whitened", ridge=LAVA_RIDGE), {"ridge": LAVA_RIDGE}
    ),
    "group": Case(
        "GroupLasso",
        {"adelie": partial(peers.adelie_path, grouped=True), "skglm": peers.skglm_groups},
    ),
    "fused": Case(
        "FusedLasso",
        on_lassos(peers.fused_as_lasso, "on sums"),
        sizes={"small": (300, 50), "large": (600, 1000)},
    ),
    "logistic": Case("LogisticLasso", glm("binomial"), family="binomial"),
    "poisson": Case("PoissonLasso", glm("poisson"), family="poisson"),
    "stepwise": Case("Stepwise", {"sklearn matching pursuit": peers.sklearn_matching_pursuit}),
    "best-subset": Case(
        "BestSubset",
        {"numpy on every subset": peers.every_subset},
        sizes={"small": (300, 12), "large": (600, 17)},
    ),
}


def simulate(name, size):
    """Neighbouring terms correlate, and ten of them matter. Returns X, y, alphas and folds."""
    case, rng = CASES[name], np.random.default_rng(0)
    n, p = case.sizes[size]
    X = correlated(rng, n, p, 0.5)
    signal = X[:, :10] @ np.repeat([1.0, -0.6], 5)
    signal /= signal.std()
    if case.family == "binomial":
        y = 1.0 * (rng.random(n) < 1 / (1 + np.exp(-2 * signal)))
    elif case.family == "poisson":
        y = 1.0 * rng.poisson(np.exp(0.6 * signal))
    else:
        # glmnet's ridge part is the same as everyone's only if y has variance 1.
        y = signal + 0.5 * rng.standard_normal(n)
        y /= y.std()
    top = np.abs(standardise(X, X).T @ y).max() / n
    top *= {"elastic-net": 2, "ridge": 200, "ridge-loo": 200, "adaptive": 0.3}.get(name, 1)
    alphas = top * np.geomspace(1, case.span / (10 if name == "adaptive" else 1), N_ALPHAS)
    return X, y, alphas, rng.permutation(n) % N_FOLDS


def standardise(X, training):
    return np.asfortranarray((X - training.mean(axis=0)) / training.std(axis=0))


def held_out_loss(family, y, predictor):
    if family == "binomial":
        return 2 * (np.logaddexp(0, predictor) - y * predictor)
    if family == "poisson":
        return 2 * (y * (np.log(np.maximum(y, 1)) - predictor) - y + np.exp(predictor))
    return (y - predictor) ** 2


def cross_validate(path, family, X, y, alphas, folds):
    """The least held-out loss of a peer's path. A path that stops early stays at its last fit."""
    losses = np.zeros(len(alphas))
    for fold in range(N_FOLDS):
        training, test = X[folds != fold], folds == fold
        means, scales = training.mean(axis=0), training.std(axis=0)
        coefs, intercepts = path(np.asfortranarray((training - means) / scales), y[~test], alphas)
        predictor = coefs @ ((X[test] - means) / scales).T + np.asarray(intercepts)[:, None]
        own = held_out_loss(family, y[test], predictor).sum(axis=1)
        losses += own[np.minimum(np.arange(len(alphas)), len(own) - 1)]
    path(standardise(X, X), y, alphas)
    return losses.min() / len(y)


def sklearn_leave_one_out(X, y, alphas, folds):
    from sklearn.linear_model import RidgeCV

    return -RidgeCV((len(y) - 1) * alphas).fit(standardise(X, X), y).best_score_


def has_library(peer):
    return is_installed(peer.split()[0])


def time_peer(name, size, peer, alphas):
    case, path = CASES[name], CASES[name].peers[peer]
    X, y, _, folds = simulate(name, size)
    if peer == "glmnet":
        return path(X, y, alphas, folds)
    run = sklearn_leave_one_out if path is None else partial(cross_validate, path, case.family)
    with warnings.catch_warnings(action="ignore"):
        run(X[:, :10], y, alphas[:3], folds)
        return timed(lambda: run(X, y, alphas, folds))


def time_riata(name, size, n_jobs):
    """Also returns the grid, since stepwise selection ends its own."""
    import riata

    case, (X, y, alphas, folds) = CASES[name], simulate(name, size)
    settings = dict(case.settings)
    if name == "adaptive":
        settings["initial"] = riata.Lasso(FIRST_ALPHA)
    if name == "group":
        settings["groups"] = np.arange(X.shape[1]) // peers.GROUP_SIZE
    is_sized = name in ("stepwise", "best-subset")
    rule = riata.CV("loo" if name == "ridge-loo" else folds, alphas=None if is_sized else alphas)
    model = getattr(riata, case.estimator)(rule, n_jobs=n_jobs, progress=False, **settings)
    return *timed(lambda: model.fit(X, y).cv_.mean.min()), model.cv_.alphas


def time_peers(name, size, alphas, also):
    """Each peer's seconds and loss."""
    # glum is built for more rows than terms. On the large problems it would take most of the run.
    wanted = [peer for peer in CASES[name].peers if (peer, size) != ("glum", "large")]
    here = list(filter(has_library, wanted))
    results = {peer: time_peer(name, size, peer, alphas) for peer in here}
    if also and (missing := [peer for peer in wanted if peer not in here]):
        task = json.dumps([name, size, missing, alphas.tolist()])
        answer = subprocess.check_output([also, __file__, "--task", task], text=True)
        results |= json.loads(answer.splitlines()[-1])
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--also", metavar="PYTHON", help="a second place to look for peers")
    parser.add_argument("--verbose", action="store_true", help="list every peer on stderr")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        name, size, wanted, alphas = json.loads(options.task)
        found = filter(has_library, wanted)
        print(json.dumps({peer: time_peer(name, size, peer, np.array(alphas)) for peer in found}))
        return
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"unknown cases {unknown}: choose from {', '.join(CASES)}")

    ours, theirs = ("riata, ms", "On one thread"), ("<Fastest peer", "ms", "Ratio", "Loss gap")
    print_header("<Case", "<Rows x terms", *ours, *theirs)
    for name in options.cases or CASES:
        for size in [options.size] if options.size else SIZES:
            seconds, loss, alphas = time_riata(name, size, None)
            single = time_riata(name, size, 1)[0]
            cells = [name, "{:,} x {:,}".format(*CASES[name].sizes[size])]
            cells += [f"{1e3 * seconds:.1f}", f"{1e3 * single:.1f}"]
            if results := time_peers(name, size, alphas, options.also):
                peer = min(results, key=lambda peer: results[peer][0])
                own, gap = results[peer][0], loss / results[peer][1] - 1
                cells += [peer, f"{1e3 * own:.1f}", f"{own / seconds:.1f}x", f"{gap:+.1e}"]
            else:
                cells += ["none installed", "", "", ""]
            if options.verbose:
                print(
                    f"riata: loss {loss:.6g}; peers' seconds and loss: {results}", file=sys.stderr
                )
            print_row(*cells)


if __name__ == "__main__":
    main()
