"""The engine's path, and what is said when a fit does not exist."""

from dataclasses import replace
from operator import add

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from riata import _core
from riata.data import Problem
from riata.data.rows import Rows
from riata.losses import Cox
from riata.results.path import Path
from riata.solvers.generated import certified
from riata.solvers.outputs import centred_over_classes
from riata.solvers.request import Paths, Request
from riata.support.types import Ints
from riata.support.warn import warn

_MOST_NAMED = 10


def descend(problem: Problem, request: Request, *, warns: bool = True) -> Paths:
    request, separating = replace(request, neighbourhoods=problem.terms.neighbourhoods), {}

    def solve(request: Request) -> Paths:
        answer = _core.fit_paths(problem.sources(), problem.n_folds + 1, request)
        separating.update(answer["separating"] * warns)
        return Paths.from_native(answer, problem.n_terms, problem.n_outputs)

    is_listed = problem.shortlist is None or request.entries is None
    paths = solve(request) if is_listed else certified(solve, problem, request)
    if (terms := separating.pop(problem.n_folds, None)) is not None:
        _warn(
            f"No finite coefficients are best, since {describe_separation(problem, terms)}. Those "
            "of this fit are merely large. Penalise such terms, or leave them out"
        )
    elif separating:
        fold, terms = next(iter(separating.items()))
        cause = describe_separation(problem.training(fold), terms)
        _warn(
            f"{len(separating)} fold(s) have no finite fit: in the training rows of fold {fold}, "
            f"{cause}. Held-out rows that depend on this were not scored"
        )
    if problem.loss.is_classifier and problem.n_outputs > 1:
        return replace(paths, path=centred_over_classes(paths.path, request))
    if isinstance(problem.loss, Cox):
        return replace(paths, path=replace(paths.path, intercepts=np.zeros(len(paths.path.alphas))))
    return paths


def _unpenalised(problem: Problem, numbers: Ints, request: Request) -> tuple[Ints, Request]:
    """The terms of some coefficients, and the request that leaves just those free among them."""
    terms = problem.terms_of(numbers)
    every = problem.coefs_of(terms)
    factors = np.where(np.isin(every, numbers), 0, np.inf)
    own = Request(factors=factors, tol=request.tol, max_iter=request.max_iter)
    return terms, replace(own, bounds=request.restricted(every).bounds).at(1)


def fit_unpenalised(
    problem: Problem, numbers: Ints, tol: float = 1e-4
) -> tuple[Path, list[int] | None]:
    """The fit of some sorted coefficients and, if it does not exist, the terms that separate."""
    terms, request = _unpenalised(problem, numbers, Request(tol=tol))
    answer = _core.fit_paths(problem.restricted(terms).sources(), 1, request)
    path = Paths.from_native(answer, len(terms), problem.n_outputs).path
    found = (terms.take(own, mode="wrap").tolist() for _, own in answer["separating"])
    return path.widened(terms, problem.n_terms), next(found, None)


def warn_if_separated(problem: Problem, request: Request, path: Path, index: int) -> None:
    """Check the selected terms that a penalty no longer holds back, as in a refit."""
    if not problem.loss.may_separate:
        return
    # The plug-in rule reports alpha in other units than it asks for.
    alphas = path.alphas if request.alphas is None else request.alphas
    (numbers, coefs), alpha = path.row(index), alphas[index]
    factors = request.factors_of(problem.n_coefs)[numbers]
    deviations = path.known_deviations(problem.deviations)[path.used().searchsorted(numbers)]
    sizes = np.abs(coefs) * request.units(deviations)
    is_free = request.penalty.is_flat(alpha * factors, sizes) | request.post
    if (is_free & (factors > 0)).any():
        terms, own = _unpenalised(problem, numbers[is_free], replace(request, tol=Request.tol))
        descend(problem.restricted(terms), own)


def describe_separation(problem: Problem, numbers: list[int]) -> str:
    """Why a problem has no fit, given the coefficients that grow for ever."""
    loss = problem.loss
    if not numbers and loss.outputs is not None:
        absent = np.flatnonzero(problem.rows.reduce(Rows.total_y, add) == 0)
        rare = ", ".join(repr(loss.outputs[output]) for output in absent[:_MOST_NAMED])
        return f"y lacks the class {rare}, which is too rare for the folds"
    if not numbers:
        return "y has only one class" if loss.is_classifier else "y is always 0"
    terms = np.unique(np.array(numbers) % problem.n_terms)
    names = ", ".join(problem.terms.names(terms[:_MOST_NAMED]))
    names += f" and {len(terms) - _MOST_NAMED} more" * (len(terms) > _MOST_NAMED)
    return f"{names} separate{'s' * (len(terms) == 1)} {loss.separated} on some rows"


def _warn(message: str) -> None:
    warn(message, ConvergenceWarning)
