"""Fits of a problem whose terms are generated, and its residuals as a shortlist takes them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riata.data.problem import Problem
from riata.data.rows import Rows, TermList
from riata.data.shortlist import MoreTermsError, NeedsListError, Scale, SieveScale
from riata.data.variables import Variables
from riata.support.limits import TooLargeError
from riata.support.types import Floats


class Entry(NamedTuple):
    """No unlisted term enters before its gradient is `level` times its deviation."""

    scale: Scale
    level: float


def with_enough_terms(read: Callable[[bool], Problem], fit: Callable[[Problem], None]) -> None:
    """`fit(read(may_generate))`, again for as long as it finds that it lacks terms."""
    problem = read(True)
    while True:
        try:
            return fit(problem)
        except MoreTermsError:
            assert problem.shortlist is not None
            listed = problem.shortlist.dictionary
            problem = problem.with_terms(TermList((("X", listed),), listed.terms))
        except NeedsListError as error:
            cause = str(error)
            break
    try:
        problem = read(False)
    except TooLargeError as error:
        raise TooLargeError(f"{cause} needs a list of all terms. {error}") from None
    fit(problem)


def require_list(problem: Problem, **causes: object) -> None:
    """Give up on generated terms if a value is true. Its key is the parameter at fault."""
    for cause, holds in causes.items():
        if holds and problem.shortlist is not None:
            raise NeedsListError(f"This {cause}")


def require_current(problem: Problem) -> None:
    if (
        problem.shortlist is not None
        and len(problem.shortlist.numbers) > problem.dictionary.n_terms
    ):
        raise MoreTermsError


def sample_of(problem: Problem, fold: int | None = None) -> Rows:
    require_list(problem, splitter=problem.has_windows)
    return problem.in_memory("A generated basis").training(fold)


def plain_scale(problem: Problem, rows: Rows) -> Scale:
    """That by which the solver standardises."""
    return Scale(rows.weights, np.ones((len(rows.weights), int(problem.intercept))), None)


def whitened(problem: Problem, scale: Scale, residuals: Floats) -> tuple[SieveScale, Floats]:
    """Rows of weighted residuals, as `Shortlist.prove` takes them if terms enter at 1."""
    assert problem.shortlist is not None
    measure, share = problem.shortlist.measure(scale)
    return measure, measure.whitened(residuals) / share


def require_leading(
    problem: Problem, predictor: Variables, count: int, degree: float = np.inf
) -> None:
    """Have the terms, up to a degree, that correlate most with a predictor's residuals."""
    if problem.shortlist is None or not count:
        return
    rows = sample_of(problem)
    measure, residuals = whitened(problem, plain_scale(problem, rows), rows.residuals(predictor)[0])
    for own in residuals:
        problem.shortlist.list_leading(measure, own, count, degree)
    require_current(problem)
