"""Ridge regression at every alpha from one eigendecomposition.

Let X be the penalised terms, centred, with the unpenalised ones partialled out, each divided by
`unit * sqrt(factor)`, and each row times the root of its share of the weight. Then the coefficients
of X are `inv(X'X + alpha) X'y`, which is also `X' inv(XX' + alpha) y`. The Gram matrix X'X and the
kernel XX' have the same nonzero eigenvalues, and the smaller of the two is decomposed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from riata._types import Floats, Ints
from riata.direct.kernel import ScaledTerms
from riata.direct.moments import Covariances, eigenpairs
from riata.direct.samples import (
    Fold,
    centred_response,
    divide_terms,
    held_weight,
    penalty_units,
    score_errors,
)
from riata.engine import Request, Split
from riata.least_squares import Span
from riata.problem import Problem
from riata.results.path import Path, spread_out

# Squares that differ by more than this lose too many digits in one eigendecomposition.
GRADED = 1e7


class GramRidge:
    """Ridge on one sample with no more terms than rows."""

    def __init__(self, covariances: Covariances, request: Request, fold: int | None = None) -> None:
        deviations = covariances.deviations
        factors = request.factors_of(len(deviations), fold)
        self.covariances = covariances
        self.free, self.penalised = divide_terms(deviations, factors)
        self.terms = np.concatenate([self.free, self.penalised])
        self.units = _units(deviations, factors, request, self.penalised)
        partial, self.slopes = covariances.partial_out(self.free, self.penalised)
        scales = deviations[self.penalised]
        self.values, vectors = _decompose(partial[:-1, :-1], scales, self.units)
        self.directions = vectors / self.units[:, None]
        self.projections = partial[-1, :-1] @ self.directions
        self.n_free = len(self.free) and np.linalg.matrix_rank(
            covariances.block(self.free, self.free) / np.outer(*[deviations[self.free]] * 2)
        )

    def solve(self, alphas: Floats) -> tuple[Floats, Floats, Floats]:
        """The coefficients of `terms`, as terms by alphas, the intercepts and the violations."""
        shrunk = self.directions @ (self.projections[:, None] / (self.values[:, None] + alphas))
        coefs = np.vstack([self.slopes[:, -1:] - self.slopes[:, :-1] @ shrunk, shrunk])
        null = self.covariances.matrix[self.terms, -1:]
        gradients = null - self.covariances.block(self.terms, self.terms) @ coefs
        gradients[len(self.free) :] -= alphas * (self.units[:, None] ** 2 * shrunk)
        scales = self.covariances.deviations[self.terms, None]
        kkt = _relative(gradients / scales, null / scales)
        return coefs, self.covariances.intercepts(self.terms, coefs), kkt

    def path(self, alphas: Floats) -> Path:
        coefs, intercepts, kkt = self.solve(alphas)
        losses = self.covariances.losses(self.terms, coefs)
        return _path(self, alphas, coefs, intercepts, losses, kkt, len(self.covariances.deviations))

    def left_vectors(self, problem: Problem) -> Floats:
        """The kernel's eigenvectors, on the rows with weight."""
        directions = self.directions / np.sqrt(self.values)
        directions = np.vstack([-self.slopes[:, :-1] @ directions, directions])
        columns = problem.design.columns(self.terms)
        columns -= self.covariances.centres[self.terms]
        scores = columns @ directions
        scores *= np.sqrt(problem.shares)[:, None]
        return scores if problem.n_rows == len(scores) else scores[problem.weights > 0]


class KernelRidge:
    """Ridge on one sample with more terms than rows. Rows with no weight are predicted."""

    def __init__(self, problem: Problem, request: Request, fold: int | None = None) -> None:
        deviations, factors = problem.scales[1], request.factors_of(problem.n_terms, fold)
        self.problem = problem
        self.free, self.penalised = divide_terms(deviations, factors)
        units = _units(deviations, factors, request, self.penalised)
        self.scaled = ScaledTerms(problem, self.penalised, units)
        self.raw = self.scaled.kernel()
        limits = problem.limits(self.free)
        self.span = Span.of(problem, problem.design.columns(self.free).clip(*limits.T))
        self.terms = np.concatenate([self.free[self.span.kept], self.penalised])
        self.n_free = self.span.rank
        self.rows = np.flatnonzero(problem.weights)
        self.roots = np.sqrt(problem.shares[self.rows])[:, None]
        residuals = self.span.residuals if self.n_free else problem.centre
        self.response = centred_response(problem)[:, None]
        self.y = residuals(self.response)
        # All rows by the rows with weight.
        self.kernel = residuals(residuals(self.raw)[self.rows].T) * self.roots.T
        size = float((self.roots[:, 0] ** 2 * np.diag(self.raw)[self.rows]).max())
        self.values, vectors = eigenpairs(self.roots * self.kernel[self.rows], size)
        # Rounding mixes the free terms into the weakest directions, whose duals are the largest.
        directions = np.zeros((len(problem.y), len(self.values)))
        directions[self.rows] = vectors / self.roots
        self.vectors = self.roots * residuals(directions)[self.rows]
        self.projections = self.vectors.T @ (self.roots * self.y[self.rows])

    def solve(self, alphas: Floats) -> tuple[Floats, Floats, Floats]:
        """As columns for each alpha: the duals, the errors of all rows, and what the duals miss."""
        duals = self.vectors @ (self.projections / (self.values[:, None] + alphas))
        errors = self.y - self.kernel @ duals
        # The part of y that no term can reach is in the errors, but in no gradient.
        reachable = self.vectors @ (self.vectors.T @ (self.roots * errors[self.rows]))
        return duals, errors, reachable - alphas * duals

    def score(self, split: Split, whole: Problem, alphas: Floats) -> Fold:
        _, errors, misses = self.solve(alphas)
        # No standardised term's gradient exceeds this norm, which costs no pass over the terms.
        spread = np.linalg.norm(self.roots * self.response[self.rows], axis=0)
        kkt = _relative(np.linalg.norm(misses, axis=0, keepdims=True), spread)
        return Fold(score_errors(whole, split, errors[split.test]), kkt, held_weight(whole, split))

    def path(self, alphas: Floats) -> Path:
        problem, count = self.problem, len(alphas)
        duals, errors, _ = self.solve(alphas)
        misses = self.roots * errors[self.rows] - alphas * duals
        vectors = np.zeros((len(problem.y), 2 * count + 1))
        null = self.roots * self.response[self.rows]
        vectors[self.rows] = self.roots * np.hstack([duals, misses, null])
        products, units = self.scaled.products(vectors), self.scaled.units[:, None]
        means, deviations = problem.scales
        gradients = products[:, count:]
        gradients *= units / deviations[self.penalised, None]
        kkt = _relative(gradients[:, :-1], gradients[:, -1:])
        free = self.span.coefs(self.response - self.raw @ vectors[:, :count])
        coefs = np.vstack([free, products[:, :count] / units])
        intercepts = problem.intercept * (problem.shares @ problem.y) - means[self.terms] @ coefs
        losses = problem.shares[self.rows] @ errors[self.rows] ** 2
        return _path(self, alphas, coefs, intercepts, losses, kkt, problem.n_terms)

    def left_vectors(self, problem: Problem) -> Floats:
        return self.vectors


def penalised_variances(problem: Problem, request: Request) -> Floats:
    """The variance of each penalised term, once it is divided by `unit * sqrt(factor)`."""
    deviations, factors = problem.scales[1], request.factors_of(problem.n_terms)
    terms = divide_terms(deviations, factors)[1]
    return (deviations[terms] / _units(deviations, factors, request, terms)) ** 2


def _units(deviations: Floats, factors: Floats, request: Request, terms: Ints) -> Floats:
    return penalty_units(deviations[terms], request) * np.sqrt(factors[terms])


def _decompose(covariances: Floats, scales: Floats, units: Floats) -> tuple[Floats, Floats]:
    """The eigenpairs of the covariances of terms that are divided by `units`."""
    sizes = (scales / units) ** 2
    if sizes.max(initial=0) <= GRADED * sizes.min(initial=np.inf):
        return eigenpairs(covariances / units / units[:, None], sizes.max(initial=0))
    # A square root of the matrix spans half as many orders of magnitude, and sorted, loses none.
    values, vectors = eigenpairs(covariances / scales / scales[:, None], 1.0)
    order = np.argsort(-sizes)
    root = (np.sqrt(sizes)[:, None] * vectors * np.sqrt(values))[order]
    left, singular, _ = np.linalg.svd(root, full_matrices=False)
    return singular**2, left[np.argsort(order)]


def _relative(gradients: Floats, null: Floats) -> Floats:
    """The largest entry of each column of gradients, as a share of the null model's."""
    largest = np.maximum(gradients.max(axis=0, initial=0), -gradients.min(axis=0, initial=0))
    return np.asarray(largest / (np.abs(null).max(initial=0) or 1))


def _path(
    fit: GramRidge | KernelRidge,
    alphas: Floats,
    coefs: Floats,
    intercepts: Floats,
    losses: Floats,
    kkt: Floats,
    n_terms: int,
) -> Path:
    dof = fit.n_free + (fit.values[:, None] / (fit.values[:, None] + alphas)).sum(axis=0)
    path = Path.exact(alphas, spread_out(coefs, fit.terms, n_terms), intercepts, losses)
    return replace(path, kkt=kkt, dof=dof)
