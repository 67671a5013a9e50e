"""Unpenalised least squares, with the accuracy of a QR factorisation.

Covariances have half the digits of the columns. So only terms that are clearly independent are
taken from them. What those leave of the others is measured again on the rows, and factorised in
turn (as in CholeskyQR2: Fukaya et al., 2014).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riata.data import Covariances, Problem, Variables
from riata.data.covariances import EPSILON, whiten
from riata.results.path import Path
from riata.support.types import Floats, Ints

# The shares of its deviation that a term must keep beyond the others: in one round, and in all.
_CLEARLY_INDEPENDENT, _INDEPENDENT = 1e-3, 1e-9


class Regression(NamedTuple):
    basis: Variables
    """Uncorrelated variables with variance 1, over the independent terms."""
    predictor: Variables
    loss: float


def regress(problem: Problem, terms: Ints) -> Regression:
    covariances = problem.covariances(terms)
    span = covariances.span(terms, _CLEARLY_INDEPENDENT)
    varying = terms[covariances.deviations[covariances.places(terms)] > 0]
    basis, doubtful = span.basis, np.setdiff1d(varying, span.terms)
    predictor = Variables.of(span.terms, span.slopes(problem.y))
    loss = float(covariances.losses(predictor)[0])
    if len(doubtful):
        left = span.residuals(Variables.of(doubtful))
        least = (_INDEPENDENT * covariances.deviations[covariances.places(doubtful)]) ** 2
        basis = _extended(problem, covariances, basis, left, least)
    if len(basis) > span.rank or loss < (_CLEARLY_INDEPENDENT * covariances.deviations[-1]) ** 2:
        basis, slopes, rest = _orthonormalised(problem, basis, problem.y - predictor)
        predictor, loss = predictor + basis @ slopes, max(rest.item(), 0)
    return Regression(basis, covariances.with_intercepts(predictor), loss)


def fit_least_squares(problem: Problem, terms: Ints) -> Path:
    """The regression of y on `terms`, as a path with the one alpha 0."""
    _, predictor, loss = regress(problem, terms)
    covariances, each = problem.covariances(terms), Variables.of(terms)
    deviations = covariances.deviations[covariances.places(terms)]
    gradients = covariances.between(each, Variables.stack([problem.y - predictor, problem.y]))
    now, null = np.abs(gradients[deviations > 0].T / deviations[deviations > 0]).max(
        axis=1, initial=0
    )
    path = Path.exact(np.zeros(1), predictor, problem.n_terms, np.array([loss]))
    return replace(
        path, kkt=np.array([now / max(null, 1e-6 * covariances.deviations[-1]) if now else 0.0])
    )


def _extended(
    problem: Problem, covariances: Covariances, basis: Variables, left: Variables, least: Floats
) -> Variables:
    """`basis`, and the directions of `left` that have more than their `least` variance."""
    sizes = np.hypot(covariances.centres, covariances.deviations)

    def is_real(variances: Floats) -> Ints:
        rounding = 16 * EPSILON * sizes[covariances.places(left.terms)] @ np.abs(left.matrix)
        return np.flatnonzero(variances > least + rounding**2)

    while len(real := is_real(np.diag(problem.moments(left)))):
        left, least = left[real], least[real]
        basis, slopes, rest = _orthonormalised(problem, basis, left)
        left = left - basis @ slopes
        left = left[real := is_real(np.diag(rest))]
        least = least[real]
        rest = rest[np.ix_(real, real)]
        order, change = whiten(rest, np.full(len(rest), _CLEARLY_INDEPENDENT**2), problem.threads)
        new = left[order] @ change
        others = np.setdiff1d(np.arange(len(rest)), order)
        basis = Variables.stack([basis, new])
        left = left[others] - new @ (change.T @ rest[np.ix_(order, others)])
        least = least[others]
        if not len(left):
            break
    is_used = basis.matrix.any(axis=1)
    return Variables.of(basis.terms[is_used], basis.matrix[is_used])


def _orthonormalised(
    problem: Problem, basis: Variables, others: Variables
) -> tuple[Variables, Floats, Floats]:
    """From the rows: a corrected basis, the slopes of others on it, and their covariances then."""
    matrix = problem.moments(Variables.stack([basis, others]))
    size = len(basis)
    order, change = whiten(matrix[:size, :size], np.zeros(size), problem.threads)
    slopes = change.T @ matrix[order, size:]
    return basis[order] @ change, slopes, matrix[size:, size:] - slopes.T @ slopes
