"""What a fit takes from the training rows once it has its coefficients, so that it can be read."""

from dataclasses import replace

import numpy as np

from riata.basis.terms import singles, stack
from riata.data import Problem, Variables
from riata.results.fitted import Fitted
from riata.results.intervals import Intervals, held_out_sample
from riata.results.parts import Measured, factors_of

# The most errors and inputs that intervals are learnt from. Automatic fits can afford more.
_SAMPLES = (2000, 4), (20_000, 30)


def with_parts(model: Fitted, problem: Problem, allows_holes: bool) -> Fitted:
    """With the means that `explain` and any holes need, and the sizes of the parts."""
    dictionary, path = model.dictionary, model.path
    atoms, terms = dictionary.atoms, dictionary.terms[path.row(model.index)[0]]
    is_used = np.zeros(atoms.n_columns + 1, dtype=bool)
    is_used[atoms.column[dictionary.terms[model.used]]] = True
    columns = dictionary.numeric[is_used[dictionary.numeric]]
    is_used[atoms.profile.summarised] = False
    unknown = columns[is_used[columns]]
    means = problem.means(stack([singles(unknown), terms, factors_of(atoms, terms)[0]]))
    if allows_holes:
        centres = atoms.profile.centres.copy()
        centres[unknown] = means[: len(unknown)]
        known = dict(zip(columns.tolist(), centres[columns].tolist(), strict=True))
        path = replace(path, dictionary=replace(dictionary, means=known))
    model = replace(model, path=path, measured=Measured(means[len(unknown) :]))
    if not problem.affords_pass:
        return model
    return replace(model, measured=Measured(means[len(unknown) :], model.parts.sizes(problem)))


def with_intervals(
    model: Fitted, folded: Problem, folds: Variables | None, held_out: float
) -> Fitted:
    """From the folds' own fits. Without those, from training errors scaled to the held-out loss."""
    if model.loss.is_classifier or not folded.affords_pass:
        return model
    if folds is not None:
        predictors, scale = folds, 1.0
    else:
        predictors = folded.with_effects(model.path.predictor(model.index))
        scale = np.sqrt(held_out / (model.path.losses[model.index] or held_out or 1))
    predictors = replace(predictors, sum_limits=model.sum_limits)
    n_rows, n_columns = _SAMPLES[model.dictionary.is_automatic]
    inputs = model.parts.inputs[model.ranking[: 4 * n_columns]].ravel()
    numeric = inputs[np.isin(inputs, model.dictionary.numeric)]
    columns = list(dict.fromkeys(numeric.tolist()))[:n_columns]
    sample = held_out_sample(folded, predictors, columns, n_rows / folded.n_rows)
    sample[1] *= scale
    sample = sample[:, np.isfinite(sample).all(axis=0)]
    return replace(model, intervals=Intervals.of(sample, columns)) if sample.size else model
