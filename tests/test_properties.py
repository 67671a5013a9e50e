"""Random problems, most of them awkward, whose solutions are checked in NumPy.

A seed fixes a problem. RIATA_DRAWS=100 tries a hundred times as many seeds.
"""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import riata
import scipy.sparse as sp
from oracles import demean, kkt_violations, loss_of
from riata import CV, Lasso, basis
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

N_DRAWS = 150 * int(os.environ.get("RIATA_DRAWS", "1"))
# Problems that have found a fault, as data: a change in how problems are drawn does not touch them.
REGRESSIONS = sorted((Path(__file__).parent / "regressions").glob("*.npz"))

CLASSES = {
    "Lasso": [{}],
    "SqrtLasso": [{}],
    "Ridge": [{}],
    "ElasticNet": [{"l1_ratio": ratio} for ratio in (0, 0.05, 0.5, 0.99)],
    "AdaptiveLasso": [{"power": power} for power in (0.5, 1, 2)],
    "SCAD": [{"gamma": gamma} for gamma in (2.1, 3.7)],
    "MCP": [{"gamma": gamma} for gamma in (1.1, 3, 30)],
    "Bridge": [{"q": q} for q in (0.2, 0.5, 0.9, 1.2, 2)],
    "Lava": [{"ridge": ridge} for ridge in (0.01, 1, None)],
    "GroupLasso": [{}],
    "FusedLasso": [{"l1_ratio": ratio} for ratio in (0, 0.5)],
    "LogisticLasso": [{"l1_ratio": ratio} for ratio in (1, 1, 0.5)],
    "PoissonLasso": [{"l1_ratio": ratio} for ratio in (1, 1, 0.5)],
}
BASES = [
    basis.polynomial(2),
    basis.polynomial(3, center=False),
    basis.polynomial(2, interaction_only=True) + basis.powers(4),
    basis.linear() + basis.spline(3),
    basis.linear() + basis.piecewise(3),
    basis.linear() * basis.bins(3),
]
STORAGE = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "csr": sp.csr_array,
    "csc": sp.csc_array,
}


@dataclass
class Draw:
    model: object
    X: object
    y: np.ndarray
    arguments: dict
    """For `fit`."""
    Z: np.ndarray
    """The terms."""


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_inputs(rng, n, p):
    """Correlated, sparse or discrete columns, some of which depend on others."""
    rank = pick(rng, [1, 2, max(p // 2, 1)])
    X = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p)) / np.sqrt(rank)
    X += pick(rng, [0, 1e-3, 0.1, 1, 1, 10]) * rng.standard_normal((n, p))
    X /= np.abs(X).mean()
    X = pick(rng, [X, X, X, np.round(X), 1.0 * (X > 0), X**3])
    X *= rng.random((n, p)) < pick(rng, [1, 1, 1, 0.3, 0.05])
    for _ in range(pick(rng, [0, 0, 1, 3])):
        i, j, k = rng.integers(p, size=3)
        lone = np.arange(n) == rng.integers(n)
        X[:, i] = pick(rng, [X[:, j], -3 * X[:, j], X[:, j] + X[:, k], 0.1, 0, lone])
    if p > 2 and rng.random() < 0.2:
        count = rng.integers(2, min(p, 8) + 1)
        X[:, :count] = rng.integers(count, size=(n, 1)) == np.arange(count)
    if rng.random() < 0.1:
        X = X[rng.integers(n, size=n)]
    return X


def draw_response(rng, loss, X):
    n, p = X.shape
    signal = X @ (rng.standard_normal(p) * (rng.random(p) < pick(rng, [2 / p, 0.3, 1])))
    signal = (signal - signal.mean()) / max(signal.std(), 1e-3)
    if loss == "logistic":
        y = 1.0 * (rng.random(n) < expit(pick(rng, [0, 2, 100]) * signal + pick(rng, [0, -2])))
        return np.append([0, 1, 0, 1], y[4:])[:n]
    if loss == "poisson":
        y = rng.poisson(pick(rng, [0.3, 3, 1e4]) * np.exp(signal.clip(-4, 4)))
        return y + 1.0 * (np.arange(n) < 2)
    y = signal + pick(rng, [0, 1e-3, 0.3, 1, 10]) * rng.standard_normal(n)
    y = pick(rng, [y] * 18 + [np.round(y), np.full(n, 0.1)])
    return (y + pick(rng, [0, 0, 3, 1e5])) * pick(rng, [1, 1, 1, 1e-6, 1e6, 1e-40, 1e40])


def expand(terms, X, weights):
    Z = X if terms is None else clone(terms).fit(X, None, weights).transform(X)
    return Z.toarray() if sp.issparse(Z) else Z


def draw(seed):
    rng = np.random.default_rng(seed)
    kind = list(CLASSES)[seed % len(CLASSES)]
    options = dict(pick(rng, CLASSES[kind]))
    if "loss" in getattr(riata, kind)().get_params():
        options["loss"] = pick(rng, ["squared", "squared", "logistic", "poisson"])
    loss = loss_of(getattr(riata, kind)(**options))
    is_least_squares = loss == "squared"
    terms = pick(rng, BASES) if rng.random() < 0.3 else None
    n = pick(rng, [2, 3, 5, 9, 17, 17, 33, 33, 64, 64, 150])
    p = pick(rng, [1, 2, 3, 8, 8, 20, 20, 70] if terms is None else [1, 2, 3, 4, 5])
    X = draw_inputs(rng, n, p)
    y = draw_response(rng, loss, X)
    options["standardize"] = rng.random() < 0.7
    options["fit_intercept"] = rng.random() < 0.8
    X = X + pick(rng, [0, 0, 0, 5, 1e6 if terms is None and options["fit_intercept"] else 1])
    spread = pick(rng, [0, 0, 1, 10 if options["standardize"] and kind != "FusedLasso" else 2])
    X = X * 10 ** (spread * rng.uniform(-1, 1, p)) * pick(rng, [1, 1, 1, 1e-8, 1e8])

    weights = pick(rng, [np.ones(n), rng.integers(0, 4, n), np.exp(2 * rng.standard_normal(n))])
    weights[:4] += weights[:4] == 0
    arguments = {"sample_weight": weights * pick(rng, [1, 1e-30, 1e30])}
    if is_least_squares and options["fit_intercept"] and rng.random() < 0.2:
        arguments["absorb"] = rng.integers(pick(rng, [1, 3, n // 3 + 1]), size=n)
    if loss == "poisson" and rng.random() < 0.4:
        arguments["offset"] = rng.standard_normal(n) + pick(rng, [0, 5])

    Z = expand(terms, X, arguments["sample_weight"])
    count = Z.shape[1]
    if rng.random() < 0.35:
        factors = [0, np.inf, 1, 1, 1, 1] + [0.1, 3] * (kind != "FusedLasso")
        options["penalty_factor"] = rng.choice(factors, count)
    if kind != "Lava" and rng.random() < 0.3:
        size = (np.abs(y - y.mean()).mean() if is_least_squares else 1) / (Z.std(axis=0) + 1e-30)
        sides = rng.choice([np.inf, 0.2, 0], (2, count)) * np.maximum(size, 1e-100)
        options["bounds"] = list(zip(-sides[0], sides[1], strict=True))
    if kind == "GroupLasso":
        options["groups"] = rng.integers(count // pick(rng, [1, 3, 8]) + 1, size=count)
    if kind in ("Lasso", "SqrtLasso", "SCAD", "MCP", "GroupLasso"):
        options["post"] = rng.random() < 0.2

    # The first four rows have weight, and both classes, so every fold can be fitted.
    folds = np.arange(n) // (2 if n > 3 else 1) % pick(rng, [2, 3])
    rules = ["aic"] if loss == "logistic" and n < 4 else [CV(folds), CV(folds), "aic"]
    model = getattr(riata, kind)(pick(rng, rules), basis=terms, n_jobs=1, **options)
    X = pick(rng, list(STORAGE.values()))(X)
    return Draw(model, X, y, arguments, expand(terms, X, arguments["sample_weight"]))


def stored_draw(file):
    """A file has the arrays by name, and the class, its other options and X's storage as JSON."""
    with np.load(file) as held:
        arrays = dict(held)
    settings = json.loads(arrays.pop("settings").item())
    options, X, y = (
        settings["options"],
        STORAGE[settings["storage"]](arrays.pop("X")),
        arrays.pop("y"),
    )
    arguments = {
        name: arrays.pop(name) for name in ("sample_weight", "absorb", "offset") if name in arrays
    }
    if "folds" in arrays:
        options["alpha"] = CV(arrays.pop("folds"))
    if "bounds" in arrays:
        arrays["bounds"] = list(map(tuple, arrays["bounds"]))
    options["basis"] = BASES[options["basis"]] if "basis" in options else None
    model = getattr(riata, settings["class"])(n_jobs=1, **options, **arrays)
    return Draw(model, X, y, arguments, expand(model.basis, X, arguments["sample_weight"]))


def violations(model, case):
    """At each alpha, the violation of optimality as a share of what `tol` is a share of."""
    kind, weights = type(model).__name__, case.arguments["sample_weight"]
    factors = 1.0 if model.penalty_factor is None else model.penalty_factor
    unit = model.path_.alphas
    if kind == "AdaptiveLasso":
        shared = {name: getattr(model, name) for name in Lasso().get_params() if name != "alpha"}
        first = Lasso("aicc", **shared).fit(case.X, case.y, **case.arguments)
        sizes = np.zeros(len(first.coef_))
        sizes[first.path_.used()] = first.path_.deviations if model.standardize else 1
        strengths = (sizes * np.abs(first.coef_)) ** model.power
        unit = unit / (strengths[np.broadcast_to(factors, sizes.shape) > 0].max(initial=0) or 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = np.where(factors == 0, 0, factors / strengths)

    def size(values):
        values = values - model.fit_intercept * np.average(values, 0, weights)
        return np.sqrt(np.average(values**2, 0, weights)).max() or 1

    # Where alpha is 0, or is not in the units of a gradient, this bounds the null model's.
    null = (1 if kind == "SqrtLasso" else size(case.y)) * (1 if model.standardize else size(case.Z))
    is_smooth = kind in ("Ridge", "Bridge") or (kind == "ElasticNet" and model.l1_ratio == 0)
    # Lava's decomposition, like ridge's, leaves out directions below 1e-8 of the largest.
    least = (1e-3 if kind == "Lava" else 1e-6) * null
    unit = np.where(is_smooth | (unit == 0), null, np.maximum(unit, least))
    found = kkt_violations(
        model,
        case.Z,
        case.y,
        weights,
        factors=factors,
        bounds=(-np.inf, np.inf) if model.bounds is None else np.transpose(model.bounds),
        levels=case.arguments.get("absorb"),
        offset=case.arguments.get("offset", 0.0),
        groups=getattr(model, "groups", None),
        unit=unit,
        rounding=1e-13,
        nudge=model.tol * size(case.y) * (kind == "Bridge" and model.q > 1),
    )
    return np.where(model.path_.saturated, 0, found)


def is_ill_posed(case):
    """Whether some sample has no finite solution, or one that 16 digits cannot pin down."""
    model, weights = case.model, case.arguments["sample_weight"]
    factors = np.ones(case.Z.shape[1]) if model.penalty_factor is None else model.penalty_factor
    # Ridge's grid runs on until no term is shrunk.
    # A refit, SCAD and MCP leave a likelihood's selected terms free too.
    is_refitted = loss_of(model) != "squared" and (model.post or hasattr(model, "gamma"))
    is_free = (
        np.isfinite(factors) if is_refitted or type(model).__name__ == "Ridge" else factors == 0
    )
    folds = getattr(model.alpha, "folds", np.zeros(len(weights)) - 1)
    for fold in range(max(int(folds.max()) + 2, 1)):
        rows = (folds != fold) & (weights > 0)
        Z, y, w = case.Z[rows], case.y[rows], weights[rows] / weights[rows].sum()
        levels = case.arguments.get("absorb", np.zeros(len(rows), int))[rows]
        centred = demean(demean(Z, w, levels), w, levels) if model.fit_intercept else Z
        sd = np.sqrt(w @ centred**2)
        varies = sd > 1e-14 * np.sqrt(w @ Z**2)
        is_raw = not model.standardize or type(model).__name__ == "FusedLasso"
        if is_raw and sd[varies].max(initial=0) > 1e6 * sd[varies].min(initial=np.inf):
            return True
        free = centred[:, is_free & varies] / sd[is_free & varies]
        if type(model).__name__ == "FusedLasso" and model.l1_ratio == 0:
            # One coefficient for all tied terms costs nothing.
            free = np.c_[free, centred[:, (factors == 1) & varies].sum(axis=1) / (sd.sum() or 1)]
        singular = np.linalg.svd(np.sqrt(w)[:, None] * free, compute_uv=False) if free.size else []
        if any(1e-13 < value < 1e-4 for value in singular):
            return True
        if has_no_maximum(model, np.c_[free, model.fit_intercept + 0 * y], y):
            return True
    return False


def has_no_maximum(model, free, y):
    """Whether the likelihood rises for ever along some combination of the unpenalised terms."""
    if loss_of(model) == "squared":
        return False
    gains = free * np.where(y > 0, 1, -1)[:, None]
    level = gains[(y > 0) & (loss_of(model) == "poisson")]
    zeros = np.zeros(len(y))
    best = linprog(-gains.sum(axis=0), -gains, zeros, level, zeros[: len(level)], bounds=(-1, 1))
    return best.fun < -1e-6


def is_rightly_refused(case, message):
    """Lava and the fused lasso have limits on the scales of terms that they do not standardise."""
    if "No fold could be scored" in message:
        return len(case.y) < 10 or is_ill_posed(case)
    sizes = np.sqrt(np.mean(case.Z**2, axis=0))
    spread = np.append(case.Z.std(axis=0), sizes)
    is_graded = sizes.max() > 1e4 * spread[spread > 0].min(initial=1)
    is_lava = "is lost in the rounding" in message and not case.model.standardize
    return is_graded and (is_lava or "FusedLasso ties coefficients" in message)


def check(model, case):
    """Each solution is optimal, unless the problem is ill-posed and the fit says that it failed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The square-root lasso interpolates")
        model.fit(case.X, case.y, **case.arguments)
        found = violations(model, case)
    assert not caught or is_ill_posed(case), caught[0].message
    has_no_fit = any("No finite coefficients" in str(own.message) for own in caught)
    is_admitted = has_no_fit | bool(caught) & (model.path_.kkt > model.tol)
    assert np.where(is_admitted, 0, found).max() < 2 * model.tol
    if hasattr(model, "cv_") and not caught:
        assert np.isfinite(model.cv_.mean[model.path_.chosen])


@pytest.mark.parametrize("file", REGRESSIONS, ids=lambda file: file.stem)
def test_problems_that_once_failed(file):
    check_path_and_point(stored_draw(file), int(file.stem.partition("_")[2]))


@pytest.mark.parametrize("seed", range(N_DRAWS))
def test_solutions_are_optimal(seed):
    check_path_and_point(draw(seed), seed)


def check_path_and_point(case, seed):
    model = case.model
    try:
        check(model, case)
    except ValueError as error:
        if not is_rightly_refused(case, str(error)):
            raise
        return

    # One alpha, off the grid and with no path to start from.
    alpha = 0.9 * pick(np.random.default_rng(seed), model.path_.alphas)
    alone = clone(model).set_params(alpha=alpha)
    if hasattr(model, "ridge_"):
        alone.set_params(ridge=model.ridge_)
    check(alone, case)
