"""The slope and the curvature of a problem's loss in its coefficients, at any linear predictor."""

from typing import NamedTuple

import numpy as np

from riata.data.problem import Problem
from riata.data.variables import Variables
from riata.support.types import Floats, Ints


class Model(NamedTuple):
    """Some coefficients by number, and then the intercepts, as the engine takes them."""

    slots: Ints
    centres: Floats
    coefs: Floats

    @classmethod
    def of(cls, problem: Problem, numbers: Ints, predictor: Variables) -> "Model":
        outputs, terms = np.divmod(numbers, problem.n_terms or 1)
        every = np.arange(problem.n_terms)
        centres, coefs = problem.scales.centres[terms], predictor.over(every)[terms, outputs]
        intercepts = predictor.constants + np.bincount(outputs, centres * coefs, len(predictor))
        slots = np.append(numbers, problem.n_coefs + np.arange(len(predictor)))
        return cls(slots, np.append(centres, 0 * intercepts), np.append(coefs, intercepts))


def gradient(problem: Problem, predictor: Variables) -> Floats:
    """Outputs by terms: minus the slope of the loss in each centred term."""
    if problem.loss.is_quadratic:
        return problem.scan(problem.y - predictor)
    weight, centres, _ = problem.scales
    model = Model.of(problem, problem.coefs_of(predictor.terms), predictor)
    return problem.source().gradient(model, centres).reshape(len(predictor), -1) / weight


def hessian(problem: Problem, numbers: Ints, predictor: Variables) -> Floats:
    """The loss's curvature in some coefficients, with the intercepts and all others held best."""
    if problem.loss.is_quadratic:
        outputs, terms = np.divmod(numbers, problem.n_terms)
        return np.asarray(problem.covariances().block(terms, terms) * (outputs[:, None] == outputs))
    others = np.setdiff1d(
        problem.coefs_of(predictor.terms)[predictor.matrix.T.ravel() != 0], numbers
    )
    upper = np.triu(
        problem.source().hessian(Model.of(problem, np.append(numbers, others), predictor))
    )
    whole = (upper + np.triu(upper, 1).T) / problem.scales.weight
    size, first = len(numbers), len(numbers) + len(others)
    if not problem.fits_intercepts:
        return np.asarray(whole[:size, :size])
    # The intercepts of several classes have a common shift that changes nothing.
    inverse = np.linalg.pinv(whole[first:, first:], 1e-10, hermitian=True)
    return np.asarray(whole[:size, :size] - whole[:size, first:] @ inverse @ whole[first:, :size])
