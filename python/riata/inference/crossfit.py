"""Cross-fitting: each row is predicted from the other folds (Chernozhukov et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from riata.data import Problem, Variables
from riata.data.folds import split
from riata.data.rows import Rows
from riata.inference.regression import inverse_root, unexplained
from riata.inference.sample import Sample
from riata.inference.selection import Selector
from riata.inference.variance import Sandwich, require_freedom
from riata.support.types import Floats, Ints


def partition(problem: Problem, folds: Any, random_state: Any) -> Problem:
    """The problem with folds that hold out every row once, and that keep any clusters whole."""
    folded = split(problem, folds, random_state)
    assert folded.folds is not None
    if not folded.folds.is_partition:
        raise ValueError(
            "Cross-fitting needs folds that hold out every row once, and train on all others"
        )
    return folded


def held(problem: Problem, predictor: Variables) -> Variables:
    """A predictor that stays within the limits of the rows that it was fitted on."""
    if (limits := problem.limits(predictor.terms)) is None:
        return predictor
    return replace(predictor, limits=limits[0], sum_limits=limits[1])


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """For each fold, some variables that were fitted without it."""

    by_fold: Sequence[Sequence[Variables]]

    def values(self, rows: Rows, chosen: Ints) -> Floats:
        values = np.zeros((len(chosen), len(self.by_fold[0])))
        for (test, _), variables in zip(rows.splits, self.by_fold, strict=True):
            own, places, _ = np.intersect1d(chosen, test, assume_unique=True, return_indices=True)
            values[places] = np.hstack([rows.values(variable, own) for variable in variables])
        return values


def partial_out(sample: Sample, alpha: Any, folds: Any) -> tuple[Floats, Sandwich, Floats, Ints]:
    """The effects, their sandwich in units of the third result, and the controls of any fold."""
    folded = partition(sample.problem, folds, 0)
    count = len(sample.treatments)
    variables = Variables.stack([folded.y, sample.treatments])
    by_fold = []
    used, rank = sample.kept, 0
    for fold in range(folded.n_folds):
        # The held-out clusters are new ones, so the controls must be chosen for such.
        selector = Selector(alpha, folded.training(fold), by_cluster=True)
        chosen = selector.select_each(variables, sample.controls, sample.kept)
        controls = np.unique(np.concatenate(chosen))
        training = replace(sample, problem=selector.problem)
        span, used = training.span(controls), np.union1d(used, controls)
        require_freedom(training.problem, span.rank, 0)
        rank += span.rank
        fits = Variables.of(span.terms, span.slopes(variables))
        by_fold.append(
            [_residual(folded, training.problem, variables[k], fits[k]) for k in range(count + 1)]
        )
    residuals = partial(
        _differences, OutOfFold([[own for pair in each for own in pair] for each in by_fold])
    )
    moments = folded.rows.reduce(partial(_products, residuals), add) / folded.weight
    sample.require_variation(unexplained(moments[1:, 1:]))
    sample.require_unexplained_y(moments[0, 0])
    root = inverse_root(moments[1:, 1:])
    effects = root @ root.T @ moments[1:, 0]
    units = np.linalg.norm(root, axis=1)
    # From the residuals of y and the treatments to the regressors, the influences and the errors.
    change = np.zeros((count + 1, 2 * count + 1))
    change[1:, :-1] = np.hstack([root, root @ root.T / units])
    change[:, -1] = np.append(1, -effects) / np.sqrt(moments[0, 0])
    # Each fold's noise is in the other folds' fits, which correlates their scores. A control
    # counts twice, since it was both chosen and fitted.
    share = 2 * rank / (folded.n_folds - 1) / (folded.dependence.count or folded.n_rows)
    values = partial(_changed, residuals, change)
    sandwich = Sandwich(folded, values, count, count, count, inflation=1 + min(share, 1))
    return effects, sandwich, units * np.sqrt(moments[0, 0]), used


def _residual(
    whole: Problem, training: Problem, variable: Variables, fit: Variables
) -> list[Variables]:
    """Two variables whose difference is what a fit leaves."""
    if whole.absorbed:
        return [whole.centred(variable - fit), fit * 0.0]
    covariances = training.covariances(np.union1d(variable.terms, fit.terms))
    means = [
        covariances.centres[covariances.places(own.terms)] @ own.matrix for own in (variable, fit)
    ]
    return [
        variable * 1.0,
        held(training.with_response(variable), replace(fit, constants=means[0] - means[1])),
    ]


def _differences(pairs: OutOfFold, rows: Rows, chosen: Ints) -> Floats:
    values = pairs.values(rows, chosen)
    return values[:, ::2] - values[:, 1::2]


def _products(values: Any, rows: Rows) -> Floats:
    own = values(rows, np.arange(len(rows.weights)))
    return np.asarray(own.T * rows.weights @ own)


def _changed(values: Any, change: Floats, rows: Rows, chosen: Ints) -> Floats:
    return np.asarray(values(rows, chosen) @ change)
