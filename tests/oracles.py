"""Independent checks, in NumPy alone, that the tests share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn.base import clone

SHARED = Path(__file__).parents[2] / "shared"

# Orthogonal columns with mean 0 and variance 1, and a response that they explain exactly.
H = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1.0]])
h = 10 + H @ [3, -2, 0.5]


def minimum(problem, **tolerances):
    """Solves a CVXPY problem. Clarabel's default steps can stall on the edge of a cone."""
    return problem.solve("CLARABEL", max_step_fraction=0.8, **tolerances)


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    return SHARED / name


def dataset(name):
    return pd.read_csv(shared_file(f"data/{name}.csv.gz"))


def reviews():
    counts = dataset("we8there_counts")
    X = sp.csc_array((counts["count"].to_numpy(float), (counts["row"], counts["col"])))
    return X, dataset("we8there_ratings")["Overall"].to_numpy(float)


def simulate(n, p, seed=0, *, rho=0.5, density=1.0, noise=1.0):
    """Correlated columns on different scales, and a response that the first three explain."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.standard_normal((n, p)) + np.sqrt(rho) * rng.standard_normal((n, 1))
    X = (X + rng.uniform(-1, 1, p)) * (rng.random((n, p)) < density)
    y = X[:, :3] @ [1.5, -1, 0.5][:p] + noise * rng.standard_normal(n)
    return X * rng.uniform(0.3, 3, p), y


def cox_residuals(y, eta, w, ties="efron", strata=0):
    """From the risk sets, one by one. eta may have rows of predictors."""
    starts, stops, events = np.column_stack([np.full(len(y), -np.inf), y])[:, -3:].T
    risks, expected = np.exp(eta - eta.max(axis=-1, keepdims=True)), 0
    for stratum, time in set(zip((strata + 0 * stops)[events > 0], stops[events > 0], strict=True)):
        at_risk = (strata == stratum) & (starts < time) & (stops >= time)
        tied = at_risk & (stops == time) & (events > 0)
        for share in np.arange(tied.sum()) / tied.sum() * (ties == "efron"):
            own = risks * (at_risk - share * tied)
            expected += own / (own @ w)[..., None] * w[tied].mean()
    return events - expected


def survival_times(rng, z):
    """Rounded, so that some are tied."""
    death, leaving = rng.exponential(np.exp(-z)), rng.exponential(2, len(z))
    return np.column_stack([np.minimum(death, leaving).round(1), death <= leaving])


# For each loss: minus its slope in the linear predictor, and a draw of y at a standardised signal.
# Predictors are points of a path by outputs by rows.
RESIDUALS = {
    "squared": lambda y, eta, loss, w: y.T - eta,
    "logistic": lambda y, eta, loss, w: y - expit(eta),
    "poisson": lambda y, eta, loss, w: y - np.exp(eta),
    "gamma": lambda y, eta, loss, w: y * np.exp(-eta) - 1,
    "tweedie": lambda y, eta, loss, w: (y - np.exp(eta)) * np.exp((1 - loss.power) * eta),
    "negative binomial": lambda y, eta, loss, w: (
        (y - np.exp(eta)) / (1 + loss.dispersion * np.exp(eta))
    ),
    "huber": lambda y, eta, loss, w: (y - eta).clip(-loss.threshold, loss.threshold),
    "quantile": lambda y, eta, loss, w: loss.q - expit((eta - y) / loss.bandwidth),
    "cox": lambda y, eta, loss, w: cox_residuals(y, eta, w, loss.ties),
    "responses": lambda y, eta, loss, w: y.T - eta,
    "multinomial": lambda y, eta, loss, w: (y == loss.classes[:, None]) - softmax(eta, axis=1),
}
DRAWS = {
    "logistic": lambda rng, z: 1.0 * (rng.random(len(z)) < expit(2 * z)),
    "poisson": lambda rng, z: 1.0 * rng.poisson(np.exp(0.7 * z)),
    "gamma": lambda rng, z: rng.gamma(3, np.exp(0.7 * z)),
    "tweedie": lambda rng, z: rng.gamma(rng.poisson(np.exp(0.35 * z)), np.exp(0.35 * z)),
    "negative binomial": lambda rng, z: 1.0 * rng.poisson(rng.gamma(2, np.exp(0.7 * z))),
    "huber": lambda rng, z: 2 * z + rng.standard_t(2, len(z)),
    "quantile": lambda rng, z: 2 * z + rng.standard_t(2, len(z)),
    "cox": survival_times,
    "responses": lambda rng, z: np.outer(z, [2, -1, 0.3]) + rng.standard_normal((len(z), 3)),
    "multinomial": lambda rng, z: (np.outer(z, [2, -1, 0]) + rng.gumbel(size=(len(z), 3))).argmax(
        1
    ),
}
# The losses that y makes of others.
WITH_OUTPUTS = {"responses": "squared", "multinomial": "logistic"}


def loss_of(model):
    named = {"LogisticLasso": "logistic", "PoissonLasso": "poisson"}
    loss = named.get(type(model).__name__, getattr(model, "loss", "squared"))
    return getattr(loss, "name", loss)


def draw(loss, y, seed=0):
    """A response of the kind that a loss takes, from a continuous one."""
    if loss == "squared":
        return y
    return DRAWS[loss](np.random.default_rng(seed), (y - y.mean()) / y.std())


def respond(model, y, seed=0):
    return draw(loss_of(model), y, seed)


def demean(values, weights, levels):
    totals = np.bincount(levels, weights)
    members = sp.csr_array(
        (weights / np.where(totals > 0, totals, 1)[levels], (levels, np.arange(len(levels))))
    )
    return values - (members @ values)[levels]


def penalty_slope(model, alpha, factors, t):
    """The derivative of the penalty in t >= 0."""
    kind, a = type(model).__name__, alpha * factors
    if kind == "MCP":
        return np.maximum(a - t / model.gamma, 0)
    if kind == "SCAD":
        return np.minimum(a, np.maximum(model.gamma * a - t, 0) / (model.gamma - 1))
    if kind == "Bridge":
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(a > 0, a * model.q * t ** (model.q - 1), 0)
    if kind == "Lava":
        return np.minimum(a, factors * model.ridge_ * t)
    if kind == "FusedLasso":
        return a * model.l1_ratio
    ratio = 0 if kind == "Ridge" else getattr(model, "l1_ratio_", 1)
    return a * (ratio + (1 - ratio) * t)


def kkt_violation(model, Z, y, weights=None, **options):
    """The worst violation of optimality along the whole path, as a share of alpha."""
    return kkt_violations(model, Z, y, weights, **options).max()


def kkt_violations(
    model,
    Z,
    y,
    weights=None,
    *,
    factors=1.0,
    bounds=(-np.inf, np.inf),
    levels=None,
    offset=0.0,
    groups=None,
    unit=None,
    rounding=0.0,
    nudge=0.0,
):
    """The worst violation at each alpha, as a share of `unit`, or else of alpha.

    What a relative error of `rounding` in each part of the fitted values could cause is forgiven.
    So is a standardised coefficient within `nudge` of its optimum, where a penalty is very steep.
    """
    Z = Z.toarray() if sp.issparse(Z) else np.asarray(Z, float)
    w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    has_weight, kind = w > 0, type(model).__name__
    Z, y, w = Z[has_weight], np.asarray(y)[has_weight], w[has_weight] / w.sum()
    offset = np.asarray(offset)[has_weight] if np.ndim(offset) else np.array(offset)
    owners = np.zeros(len(y), int) if levels is None else levels[has_weight]
    centred = demean(demean(Z, w, owners), w, owners) if model.fit_intercept else Z
    sd = np.sqrt(w @ centred**2)
    coefs, alphas, loss = model.path_.coefs.toarray(), model.path_.alphas[:, None], loss_of(model)
    intercepts = model.path_.intercepts.reshape(len(alphas), -1, 1)
    if (count := intercepts.shape[1]) > 1:
        loss = {base: name for name, base in WITH_OUTPUTS.items()}[loss]
    by_output = coefs.reshape(len(alphas), count, -1)

    eta = by_output @ Z.T + intercepts + offset.T
    if levels is not None and loss == "poisson":
        members = np.eye(owners.max() + 1)[owners] * w[:, None]
        eta += np.log(np.maximum(y @ members, 1e-300) / (np.exp(eta) @ members))[..., owners]
    errors = RESIDUALS[loss](y, eta, model.loss_, w)
    parts = np.abs(by_output) @ np.abs(Z.T) + np.abs(intercepts)
    parts = (np.abs(y) if y.ndim == 1 else 0) + parts * (np.exp(eta) if loss == "poisson" else 1)
    noise = rounding * np.sqrt(parts**2 @ w).max(axis=1, keepdims=True)
    unit = alphas if unit is None else np.broadcast_to(unit, len(alphas))[:, None]
    drift = np.maximum(np.abs(errors @ w) - noise, 0) * model.fit_intercept
    errors = errors.reshape(-1, len(y))
    if levels is not None:
        errors = demean(errors.T, w, owners).T
    gradient = ((errors * w) @ centred).reshape(coefs.shape)

    def tiled(values):
        return np.tile(values, count) if np.size(values) < len(gradient.T) else values

    each = (own if np.ndim(own) else np.full(len(sd), own) for own in (factors, *bounds))
    factors, low, high = map(tiled, map(np.asarray, each))
    sd, groups = tiled(sd), None if groups is None else tiled(groups)
    usable = (sd > 1e-14 * tiled(np.sqrt(w @ Z**2))) & np.isfinite(factors)
    outputs = np.repeat(np.arange(count), Z.shape[1])[usable]
    gradient, low, high = gradient[:, usable], low[usable], high[usable]
    assert not coefs[:, ~usable].any()
    if kind == "SqrtLasso":
        sigma = np.maximum(np.sqrt(errors**2 @ w)[:, None], 1e-150)
        gradient, noise, drift = gradient / sigma, noise / sigma, drift / sigma

    if groups is not None:
        sizes = np.bincount(groups, np.isfinite(factors) & (factors > 0))
        factors = factors * np.sqrt(np.maximum(sizes, 1))[groups]
    factors = factors[usable]
    sd, coefs = sd[usable], coefs[:, usable]
    assert ((coefs >= low) & (coefs <= high)).all()
    scale = sd if model.standardize else np.ones(len(sd))
    gradient, noise = gradient / scale, noise * sd / scale
    # The intercept is held to the standard of a term on the same scale as the others.
    drift = drift * min(1, (sd / scale).max(initial=0) or 1)
    if model.post:
        slope = np.where(coefs == 0, np.inf, 0)
    elif groups is not None:
        slope = _group_slopes(alphas, factors, groups[usable], coefs * scale)
    else:
        slope = penalty_slope(model, alphas, factors, np.abs(coefs) * scale)
    # At an optimum, 0 lies between these two.
    least = np.where(coefs < high, gradient - np.where(coefs < 0, -slope, slope), -np.inf) - noise
    most = np.where(coefs > low, gradient + np.where(coefs > 0, -slope, slope), np.inf) + noise
    if nudge:
        for side, direction, bound in (least, 1, high), (most, -1, low):
            t = (coefs + direction * nudge / sd) * scale
            side[np.abs(coefs - bound) <= nudge / sd] = -direction * np.inf
            side += np.sign(coefs) * slope
            side -= np.sign(t) * penalty_slope(model, alphas, factors, np.abs(t))
    misses = np.maximum(np.maximum(least, -most), 0)
    if kind == "FusedLasso" and not model.post:
        for tied in (factors > 0) & (outputs == np.arange(count)[:, None]):
            chain = (values[:, tied] for values in (least * scale, most * scale, coefs))
            widths = (model.l1_ratio * scale + 1 - model.l1_ratio)[tied]
            misses[:, tied] = _chain_miss(*chain, alphas * (1 - model.l1_ratio), widths, unit)
    elif groups is not None and not model.post:
        for members in _members(groups[usable], factors):
            # A group at 0 may pull as hard as its penalty, in any direction.
            pull = np.linalg.norm(misses[:, members] / factors[members], axis=1, keepdims=True)
            excess = np.maximum(pull - alphas, 0) / np.maximum(pull, 1e-300)
            misses[:, members] *= np.where(coefs[:, members].any(axis=1)[:, None], 1, excess)
    return (np.hstack([drift, misses]) / unit).max(axis=1)


def _members(groups, factors):
    return [np.flatnonzero((groups == g) & (factors > 0)) for g in np.unique(groups[factors > 0])]


def _group_slopes(alphas, factors, groups, t):
    slopes = np.zeros(t.shape)
    for members in _members(groups, factors):
        sizes = np.abs(t[:, members]) * factors[members]
        norms = np.maximum(np.linalg.norm(sizes, axis=1, keepdims=True), 1e-300)
        slopes[:, members] = alphas * factors[members] * (sizes / norms)
    return slopes


def _chain_miss(least, most, coefs, strengths, widths, unit):
    """The least slack, in `widths`, with which the links between neighbours balance each term."""
    steps, ends = np.diff(coefs, axis=1), np.zeros((len(coefs), 1))
    # Neighbours whose bounds differ by rounding alone are still tied.
    signs = np.sign(steps) * (np.abs(steps) > 1e-14 * np.abs(coefs[:, 1:]))
    floors = np.hstack([np.where(signs < 0, 1, -1), ends]) * strengths
    ceilings = np.hstack([np.where(signs > 0, -1, 1), ends]) * strengths
    slacks = unit * np.geomspace(1e-8, 1e2, 101)
    low, high, is_balanced = np.zeros(slacks.shape), np.zeros(slacks.shape), slacks > 0
    for j, width in enumerate(widths):
        low = np.maximum(low + least[:, [j]] - width * slacks, floors[:, [j]])
        high = np.minimum(high + most[:, [j]] + width * slacks, ceilings[:, [j]])
        is_balanced &= low <= high
    return np.where(is_balanced, slacks, np.inf).min(axis=1, keepdims=True)


def separate_fits(models, X, y, weights, splits, levels=None):
    """The pooled held-out squared error of each model, fitted to each fold's training rows alone.

    A level with no fixed effect gets the one that suits its held-out rows, if it has several.
    """
    losses, total = np.zeros(len(models)), 0
    for train, test in splits:
        test, given, trained = test[weights[test] > 0], {}, {}
        is_new = np.zeros(len(test), dtype=bool)
        if levels is not None:
            seen = levels[train[weights[train] > 0]]
            if len(set(seen)) == len(seen):
                continue
            test = test[np.isin(levels[test], seen) | (np.bincount(levels[test]) > 1)[levels[test]]]
            is_new, trained = ~np.isin(levels[test], seen), {"absorb": levels[train]}
            given = {"absorb": np.where(is_new, seen[0], levels[test])}
        for place, model in enumerate(models if len(test) else []):
            fit = clone(model).fit(X[train], y[train], sample_weight=weights[train], **trained)
            errors = y[test] - fit.predict(X[test], **given)
            if is_new.any():
                errors[is_new] = demean(errors, weights[test], levels[test])[is_new]
            losses[place] += weights[test] @ errors**2
        total += weights[test].sum()
    return losses / total
