"""Measures of fit other than the loss, for `score` and for cross-validation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from riata.data.outcomes import Outcomes
from riata.losses import Cox, Logistic, Loss
from riata.losses.cox import risk_sets
from riata.support.checks import require_choice
from riata.support.types import Floats


class Measure(NamedTuple):
    name: str
    is_gain: bool
    """Whether more is better."""
    compute: Callable[[Loss, Outcomes], tuple[Floats, float]]
    """Its value for each model, and the weight behind that: 0 if these rows cannot give it."""


def measure_of(scoring: Any, loss: Loss) -> Measure:
    """What a value of `CV.scoring` stands for, if it suits the loss."""
    if callable(scoring):
        return Measure(getattr(scoring, "__name__", "score"), False, partial(_custom, scoring))
    name = require_choice("scoring, unless it is None or a function,", scoring, _MEASURES)
    suitable = {Logistic: ("auc", "accuracy", "mae"), Cox: ("concordance",)}.get(
        type(loss), ["mae"]
    )
    if name not in suitable:
        raise ValueError(
            f"scoring={name!r} has no meaning under the {loss.name} loss: use None, a function, or "
            + " or ".join(map(repr, suitable))
        )
    return _MEASURES[name]


def accuracy(loss: Loss, own: Outcomes) -> tuple[Floats, float]:
    assert isinstance(loss, Logistic)
    shares = own.y if loss.n_outputs > 1 else np.hstack([1 - own.y, own.y])
    chosen = loss.likeliest(own.linear).reshape(own.linear.shape[:2])
    return _mean(np.take_along_axis(shares, chosen, axis=1), own.weights)


def concordance(loss: Loss, own: Outcomes) -> tuple[Floats, float]:
    """Harrell's, within strata. It rests on the events."""
    share, has_pairs = _agreement(own.y, own.strata, own.weights, own.linear[:, :, 0])
    return share, float(has_pairs * own.weights @ own.y[:, -1])


def _auc(loss: Loss, own: Outcomes) -> tuple[Floats, float]:
    """With several classes, the mean over those that occur of each against the rest."""
    scores, areas = own.linear if loss.n_outputs == 1 else loss.mean(own.linear), []
    for output, shares in enumerate(own.y.T):
        # Each row counts as an event and as a survivor, by its shares, all at one time.
        weights = np.concatenate([own.weights * shares, own.weights * (1 - shares)])
        events, rows = np.divmod(np.flatnonzero(weights), len(shares))
        y = np.column_stack([0 * rows, 0 * rows + 1.0, 1 - events])
        area, has_pairs = _agreement(y, None, weights[weights > 0], scores[rows, :, output])
        areas += [area] * has_pairs
    if not areas:
        return np.zeros(scores.shape[1]), 0
    return np.mean(areas, axis=0), float(own.weights.sum())


def _agreement(y: Floats, strata: Any, weights: Floats, risks: Floats) -> tuple[Floats, bool]:
    """The share of pairs that each column of risks puts in order, and whether there are any."""
    sums = risk_sets(y, strata).concordance(weights, np.ascontiguousarray(risks.T), 1)
    has_pairs = bool(sums[0, 1] > 1e-12 * weights.sum() * (weights @ y[:, -1]))
    return (sums[:, 0] / sums[:, 1] if has_pairs else 0 * sums[:, 0]), has_pairs


def _means(loss: Loss, own: Outcomes) -> Floats:
    flat = own.linear.reshape(-1, *[loss.n_outputs] * (loss.n_outputs > 1))
    return (flat if isinstance(loss, Cox) else loss.mean(flat)).reshape(own.linear.shape)


def _mae(loss: Loss, own: Outcomes) -> tuple[Floats, float]:
    return _mean(np.abs(own.y[:, None] - _means(loss, own)).sum(axis=2), own.weights)


def _mean(values: Floats, weights: Floats) -> tuple[Floats, float]:
    return weights @ values / weights.sum(), float(weights.sum())


def _custom(function: Callable[..., float], loss: Loss, own: Outcomes) -> tuple[Floats, float]:
    y, predictions = own.y, np.moveaxis(_means(loss, own), 1, 0)
    if isinstance(loss, Logistic) and not loss.has_proportions:
        y = loss.strata(y)[:, None]  # type: ignore[assignment]
    elif isinstance(loss, Cox) and np.isinf(y[0, 0]):
        y = y[:, 1:]
    y, predictions = (
        array[..., 0] if array.shape[-1] == 1 else array for array in (y, predictions)
    )
    values = [float(function(y, each, own.weights)) for each in predictions]
    return np.array(values), float(own.weights.sum())


_MEASURES = {
    "auc": Measure("AUC", True, _auc),
    "accuracy": Measure("accuracy", True, accuracy),
    "mae": Measure("MAE", False, _mae),
    "concordance": Measure("concordance", True, concordance),
}
