"""What a fit takes from the training rows once it has its coefficients, so that it can be read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from riata.basis.terms import singles, stack
from riata.data import Problem, Variables
from riata.data.rows import Rows
from riata.results.fitted import Fitted
from riata.results.intervals import Intervals, held_out_sample
from riata.results.parts import Measured, factors_of
from riata.support.types import Floats

# The most errors and inputs that intervals are learnt from. Automatic fits can afford more.
_SAMPLES = (2000, 4), (20_000, 30)


class HeldOut(NamedTuple):
    """The problem with its folds, their loss at the chosen alpha, and any fits that were kept."""

    problem: Problem
    loss: float
    fits: Variables | None


def reviewed(
    model: Fitted, problem: Problem, held_out: HeldOut | None, allows_holes: bool
) -> Fitted:
    """With what holes, `explain`, `importances_` and `predict_interval` need."""
    model = _with_means(model, problem, allows_holes)
    if not problem.affords_pass:
        return model
    tasks, columns = [own.parts.measurer(problem) for own in model.outputs], []
    if held_out is not None and not model.loss.is_stratified:
        n_rows, n_columns = _SAMPLES[model.dictionary.is_automatic]
        problem, (predictors, scale) = held_out.problem, _predictors(model, held_out)
        for output, own in enumerate(model.outputs):
            columns.append(_leading_numbers(own)[:n_columns])
            fits = replace(predictors[output :: problem.n_outputs], sum_limits=own.sum_limits)
            share = n_rows / problem.n_rows
            tasks.append(partial(held_out_sample, fits, scale, output, columns[-1], share))
    answers = list(zip(*problem.rows.reduce(partial(_each, tasks), add), strict=True))
    sums = [np.sum(own, axis=0) for own in answers[: problem.n_outputs]]
    samples = [np.hstack(own) for own in answers[problem.n_outputs :]]
    pairs = zip(model.measured, sums, strict=True)
    measured = [replace(own, sizes=totals[1:] / totals[0]) for own, totals in pairs]
    intervals = map(Intervals.of, samples, columns) if all(own.size for own in samples) else ()
    return replace(model, measured=measured, intervals=list(intervals))


def _each(tasks: Sequence[Callable[[Rows], Floats]], rows: Rows) -> list[list[Floats]]:
    return [[task(rows) for task in tasks]]


def _with_means(model: Fitted, problem: Problem, allows_holes: bool) -> Fitted:
    dictionary, path = model.dictionary, model.path
    atoms, tables = dictionary.atoms, []
    for own in model.outputs:
        terms = dictionary.terms[own.path.row(model.index)[0]]
        tables.append(stack([terms, factors_of(atoms, terms)[0]]))
    is_used = np.zeros(atoms.n_columns + 1, dtype=bool)
    is_used[atoms.column[dictionary.terms[model.used]]] = True
    columns = dictionary.numeric[is_used[dictionary.numeric]]
    is_used[atoms.profile.summarised] = False
    unknown = columns[is_used[columns]]
    means = problem.means(stack([singles(unknown), *tables]))
    if allows_holes:
        centres = atoms.profile.centres.copy()
        centres[unknown] = means[: len(unknown)]
        known = dict(zip(columns.tolist(), centres[columns].tolist(), strict=True))
        path = replace(path, dictionary=replace(dictionary, means=known))
    starts = np.cumsum([len(unknown), *map(len, tables[:-1])])
    return replace(model, path=path, measured=list(map(Measured, np.split(means, starts)[1:])))


def _leading_numbers(model: Fitted) -> list[int]:
    """The numeric inputs of the selected terms, by the sum of their standardised coefficients."""
    dictionary, sizes = model.dictionary, np.abs(model.standardised())
    columns = dictionary.atoms.column[dictionary.terms[model.path.row(model.index)[0]]]
    totals = np.zeros(dictionary.schema.n_columns + 1)
    np.add.at(totals, columns, sizes[:, None])
    numeric = dictionary.numeric[totals[dictionary.numeric] > 0]
    return list(numeric[np.argsort(-totals[numeric], kind="stable")].tolist())


def _predictors(model: Fitted, held_out: HeldOut) -> tuple[Variables, float]:
    """The folds' fits. Without those, the model's own, and what scales its errors up to theirs."""
    predictors, scale = held_out.fits, 1.0
    if predictors is None:
        predictors = held_out.problem.with_effects(model.path.predictor(model.index))
        scale = np.sqrt(held_out.loss / (model.path.losses[model.index] or held_out.loss or 1))
    return predictors, scale
