"""From a linear model's parameters, and the arguments of its `fit`, to a problem."""

from dataclasses import replace
from typing import Any

from riata.basis.dictionary import recipes_of
from riata.data import Intake, Problem, impute, open_data, read_problem
from riata.data.class_weights import weigh_classes
from riata.data.reading import require_absorbable
from riata.inputs.row_numbers import warn_of_row_numbers
from riata.losses import Cox, Loss
from riata.support.checks import require_flag, require_number


def read_for(
    model: Any,
    X: Any,
    given: dict[str, Any],
    loss: Loss,
    in_memory_for: str | None,
    expects_holes: bool,
    may_generate: bool = False,
) -> Problem:
    """The problem, under a model's `basis`, `keep`, `fit_intercept`, `extrapolate` and `n_jobs`."""
    intercept = require_flag("fit_intercept", model.fit_intercept)
    extrapolate = model.extrapolate
    if extrapolate is not None:
        extrapolate = require_number("extrapolate, unless None,", extrapolate, 0)
    in_memory_for = require_absorbable(loss, given["absorb"], intercept) or in_memory_for
    if isinstance(loss, Cox):
        # Its terms are centred, whatever is asked, since no constant changes its likelihood.
        in_memory_for, intercept = "The cox loss", True
    elif given.get("strata") is not None:
        raise ValueError("strata needs loss='cox'. For fixed effects, use absorb")
    bases = {"X": recipes_of(model.basis, model.keep)}
    intake = Intake(model.missing, bases, loss.is_classifier, model.feature_names, expects_holes)
    settings = {"clusters": given["clusters"], "intercept": intercept, "extrapolate": extrapolate}
    data = open_data(X, given, model.n_jobs, intake, in_memory_for)
    if model._allows_outputs:
        loss = loss.with_columns(list(data.layout.schemas["y"].names or ()))
    class_weight = getattr(model, "class_weight", None)
    data, fills = impute(weigh_classes(data, loss, class_weight), intake)
    problem = read_problem(
        data, loss, model.basis, model.keep, fills=fills, may_generate=may_generate, **settings
    )
    if class_weight is not None:
        problem = replace(problem, is_weighted=True)
    if data.whole is not None and intake.picks_by_kind:
        warn_of_row_numbers(data.whole.table, problem.dictionary.numeric)
    return problem
