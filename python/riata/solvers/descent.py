"""The engine's path, and what is said when a fit does not exist."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from riata import _core
from riata.data import Problem
from riata.results.path import Path
from riata.solvers.request import Paths, Request
from riata.support.types import Ints

_MOST_NAMED = 10


def descend(problem: Problem, request: Request, *, warns: bool = True) -> Paths:
    request = replace(request, neighbourhoods=problem.terms.neighbourhoods)
    answer = _core.fit_paths(problem.sources(), problem.n_folds + 1, request)
    separating = dict(answer["separating"] * warns)
    if (terms := separating.pop(problem.n_folds, None)) is not None:
        _warn(
            f"No finite coefficients are best, since {describe_separation(problem, terms)}. Those "
            "of this fit are merely large. Penalise such terms, or leave them out"
        )
    elif separating:
        fold, terms = next(iter(separating.items()))
        _warn(
            f"{len(separating)} fold(s) have no finite fit: in the training rows of fold {fold}, "
            f"{describe_separation(problem, terms)}. Held-out rows that depend on this were not "
            "scored"
        )
    return Paths.from_native(answer, problem.n_terms)


def fit_unpenalised(
    problem: Problem, terms: Ints, tol: float = 1e-4
) -> tuple[Path, list[int] | None]:
    """The fit of some sorted terms and, if it does not exist, those of them that separate."""
    own = problem.restricted(terms)
    request = Request(factors=np.zeros(len(terms)), tol=tol)
    answer = _core.fit_paths(own.sources(), 1, request.at(1))
    path = Paths.from_native(answer, len(terms)).path.widened(terms, problem.n_terms)
    return path, next((terms[found].tolist() for _, found in answer["separating"]), None)


def warn_if_separated(problem: Problem, request: Request, path: Path, index: int) -> None:
    """Check the selected terms that a penalty no longer holds back, as in a refit."""
    if problem.loss.is_quadratic:
        return
    # The plug-in rule reports alpha in other units than it asks for.
    alphas = path.alphas if request.alphas is None else request.alphas
    (terms, coefs), alpha = path.row(index), alphas[index]
    factors = request.factors_of(problem.n_terms)[terms]
    sizes = np.abs(coefs) * request.units(problem.deviations(terms))
    is_free = request.penalty.is_flat(alpha * factors, sizes) | request.post
    if (is_free & (factors > 0)).any():
        own = Request(
            factors=np.zeros(is_free.sum()), bounds=request.restricted(terms[is_free]).bounds
        )
        descend(problem.restricted(terms[is_free]), replace(own.at(1), max_iter=request.max_iter))


def describe_separation(problem: Problem, terms: list[int]) -> str:
    if not terms:
        return "y has only one class" if problem.loss.is_classifier else "y is always 0"
    names = ", ".join(problem.terms.names(np.array(terms[:_MOST_NAMED])))
    names += f" and {len(terms) - _MOST_NAMED} more" * (len(terms) > _MOST_NAMED)
    what = "classes" if problem.loss.is_classifier else "zeros of y"
    return f"{names} separate{'s' * (len(terms) == 1)} the {what} on some rows"


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
