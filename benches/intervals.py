"""How often 95% intervals cover the true effect, for each estimator and each kind of error.

    python benches/intervals.py [--runs 1000] [--designs logistic ate]

There are 600 rows and 100 controls, correlated as 0.5^|j - k|, with coefficients that fall as
1 / j^2 in both the treatment and y. The noise grows with the first control and with the treatment's
own noise. Where rows are dependent, half the variance of every control and error is shared.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from riata import DoubleLasso, IVLasso, Lasso, NeweyWest, TreatmentEffect, basis, sup_score_test
from scipy.signal import lfilter
from scipy.special import expit

ROWS, CONTROLS, INSTRUMENTS, EFFECT = 600, 100, 50, 0.5
DECAY = 1 / np.arange(1, CONTROLS + 1) ** 2
UNIT, PERIOD = np.divmod(np.arange(ROWS), 15)
LONG = np.arange(ROWS) // 5
ROLES = {
    "independent": {},
    "clusters": {"clusters": UNIT},
    "two-way": {"clusters": np.column_stack([UNIT, PERIOD])},
    "fixed effects": {"absorb": np.column_stack([UNIT, PERIOD])},
    "time series": {"clusters": NeweyWest(np.arange(ROWS))},
    "long panel": {"clusters": NeweyWest(LONG)},
}


def normal(rng: np.random.Generator, count: int, rows: str) -> np.ndarray:
    own, first, second = rng.standard_normal((3, ROWS, count))
    persistent = lfilter([0.8], [1, -0.6], first, axis=0)
    crossed = (first[UNIT] + second[PERIOD]) / np.sqrt(2)
    shared = {"clusters": first[UNIT], "two-way": crossed, "fixed effects": crossed}
    shared |= {"time series": persistent, "long panel": persistent[LONG], "independent": second}
    return (own + shared[rows]) / np.sqrt(2)


class Draw:
    def __init__(self, rng: np.random.Generator, rows: str = "independent") -> None:
        self.X = lfilter([np.sqrt(0.75)], [1, -0.5], normal(rng, CONTROLS + 10, rows))[:, 10:]
        self.index, (self.u, self.v) = self.X @ DECAY, normal(rng, 2, rows).T
        spread = 1 + np.abs(self.X[:, 0]) + np.abs(self.v)
        self.spread, self.roles = spread / np.sqrt(np.mean(spread**2)), ROLES[rows]
        self.d, self.rest = self.index + self.v, 0.2 * self.index + self.u * self.spread

    def fit(self, model, y: np.ndarray, d: np.ndarray, **roles):
        return model.set_params(n_jobs=1).fit(self.X, y, treatment=d, **self.roles, **roles)


def covers(intervals: np.ndarray, truth: float = EFFECT) -> bool:
    return any(low <= truth <= high for low, high in intervals)


def linear(rng, rows="independent", method="selection") -> dict[str, bool]:
    data = Draw(rng, rows)
    model = data.fit(DoubleLasso(method), EFFECT * data.d + data.rest, data.d)
    return {"": covers(model.conf_int())}


def naive(rng) -> dict[str, bool]:
    data = Draw(rng)
    y = EFFECT * data.d + data.rest
    lasso = Lasso("plugin", keep=[0]).fit(np.column_stack([data.d, data.X]), y)
    data.X = np.column_stack([np.ones(ROWS), data.X[:, lasso.coef_[1:] != 0]])
    return {"": covers(data.fit(DoubleLasso(alpha=0), y, data.d).conf_int())}


def varying(rng) -> dict[str, bool]:
    data = Draw(rng)
    effects = EFFECT + 0.3 * data.X[:, 5] ** 2
    model = DoubleLasso(effect_basis=basis.powers(2, [5]))
    data.fit(model, effects * data.d + data.rest, data.d)
    _, low, high = model.effect_at(data.X[:100], joint=True).T
    return {"uniform band": ((low <= effects[:100]) & (effects[:100] <= high)).all()}


def joint(rng) -> dict[str, bool]:
    data = Draw(rng, "clusters")
    d = data.d[:, None] / 2 + normal(rng, 4, "clusters")
    model = data.fit(DoubleLasso(), EFFECT * d.sum(axis=1) + data.rest, d)
    return {"": all(covers([own]) for own in model.conf_int(joint=True))}


def likelihood(rng, loss, rows="independent") -> dict[str, bool]:
    data = Draw(rng, rows)
    predictor = EFFECT * data.d - 0.3 * data.index
    if loss == "logistic":
        y = rng.random(ROWS) < expit(predictor)
    else:
        y = rng.poisson(np.exp(predictor + data.u * data.spread / 2 - data.spread**2 / 8))
    model = data.fit(DoubleLasso(loss=loss), y, data.d)
    results = {"": covers(model.conf_int())}
    if rows == "independent":
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        covariances = 0.5 ** np.abs(np.subtract.outer(*[np.arange(CONTROLS)] * 2))
        nodes *= np.sqrt(EFFECT**2 + (EFFECT - 0.3) ** 2 * DECAY @ covariances @ DECAY)
        slopes = expit(nodes) * expit(-nodes) if loss == "logistic" else np.exp(nodes)
        error = model.marginal_effect_[0] - EFFECT * np.average(slopes, weights=weights)
        results["marginal effect"] = abs(error) <= 1.96 * model.marginal_se_[0]
    return results


def instrumented(rng, rows="independent", count=INSTRUMENTS, strength=1.0) -> dict[str, bool]:
    data = Draw(rng, rows)
    Z = normal(rng, count, rows) + 0.5 * data.X[:, :count]
    d = data.d + strength * Z @ DECAY[:count]
    y = EFFECT * d + 0.2 * data.index + (0.6 * data.v + 0.8 * data.u) * data.spread
    model = data.fit(IVLasso("both" if count > 5 else "controls"), y, d, instruments=Z)
    return {"": covers(model.conf_int()), "conf_set": covers(model.conf_set())}


def average(rng, estimand, rows="independent") -> dict[str, bool]:
    """The effect varies with a control that bears on nothing else, so all averages are equal."""
    data = Draw(rng, rows)
    z = data.index / 2 + rng.logistic(size=ROWS) > 0
    d, roles = z, {}
    if estimand == "late":
        d, roles = z & (data.v + data.u / 2 + data.X[:, 1] / 2 > -0.7), {"instruments": z}
    y = (EFFECT + data.X[:, -1] / 2) * d + 0.5 * data.index + data.rest
    return {"": covers(data.fit(TreatmentEffect(estimand), y, d, **roles).conf_int())}


def null(rng, rows) -> dict[str, bool]:
    data = Draw(rng, rows)
    y, options = data.u * data.spread, {"n_jobs": 1, "n_draws": 399}
    return {
        "sup_score_test accepts": sup_score_test(data.X, y, **data.roles, **options).p_value > 0.05,
        "plug-in selects nothing": not Lasso("plugin").fit(data.X, y, **data.roles).selected_,
    }


DESIGNS: dict[str, Callable] = {
    **{rows: partial(linear, rows=rows) for rows in ROLES},
    "partialling": partial(linear, method="partialling"),
    "crossfit": partial(linear, method="crossfit"),
    "crossfit, clusters": partial(linear, rows="clusters", method="crossfit"),
    "joint, clusters": joint,
    "effect_basis": varying,
    "logistic": partial(likelihood, loss="logistic"),
    "poisson": partial(likelihood, loss="poisson"),
    "poisson, fixed effects": partial(likelihood, loss="poisson", rows="fixed effects"),
    **{estimand: partial(average, estimand=estimand) for estimand in ("ate", "att", "late")},
    "ate, clusters": partial(average, estimand="ate", rows="clusters"),
    "iv": instrumented,
    "iv, clusters": partial(instrumented, rows="clusters"),
    "weak iv": partial(instrumented, count=5, strength=0.05),
    "noise": partial(null, rows="independent"),
    "noise, clusters": partial(null, rows="clusters"),
    "naive": naive,
}


def allowed(label: str) -> tuple[float, float]:
    """The percentages that pass. What is built on a bound may be safer than it says."""
    is_bound = any(word in label for word in ("conf_set", "weak", "nothing"))
    return 0 if "naive" in label else 92, 100 if is_bound else 98


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    options, has_failed = parser.parse_args(), False
    warnings.filterwarnings("ignore", "The instruments are weak|Overlap is poor")
    for design in options.designs:
        runs = [DESIGNS[design](np.random.default_rng(seed)) for seed in range(options.runs)]
        for name in runs[0]:
            share, label = 100 * np.mean([run[name] for run in runs]), f"{design} {name}"
            print(f"{label:48}{share:5.1f}%", flush=True)
            has_failed |= not allowed(label)[0] <= share <= allowed(label)[1]
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
