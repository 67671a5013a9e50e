"""Ridge regression at every alpha from one eigendecomposition.

Let X be the penalised terms, centred, with the unpenalised ones partialled out, each divided by
`unit * sqrt(factor)`, and each row times the root of its share of the weight. Then the coefficients
of X are `inv(X'X + alpha) X'y`, which is also `X' inv(XX' + alpha) y`. The Gram matrix X'X and the
kernel XX' have the same nonzero eigenvalues, and the smaller of the two is decomposed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from riata.data import Covariances, Problem, Span, Variables
from riata.data.covariances import EPSILON
from riata.results.path import Path
from riata.solvers.kernel import ScaledTerms, WeightedRows
from riata.solvers.request import Request
from riata.support.threads import interruptibly
from riata.support.types import Floats, Ints

# Squares that differ by more than this lose too many digits in one eigendecomposition.
GRADED = 1e7


class Spectrum(ABC):
    """Ridge on one sample."""

    span: Span
    """That of the unpenalised terms."""
    values: Floats
    """The eigenvalues that are not 0."""

    def __init__(self, deviations: Floats, request: Request, fold: int | None) -> None:
        self.deviations = deviations
        self.free, self.penalised = request.divide_terms(deviations, fold)
        self.units = penalty_scales(deviations, request, self.penalised, fold)

    @abstractmethod
    def solve(self, alphas: Floats) -> tuple[Variables, Floats, Floats]:
        """The predictors, their losses, and their violations as shares of the null model's."""

    @abstractmethod
    def left_vectors(self, rows: WeightedRows) -> Floats:
        """The kernel's eigenvectors, for the shortcut that leaves one row out."""

    def dof(self, alphas: Floats) -> Floats:
        shares = self.values[:, None] / (self.values[:, None] + alphas)
        return np.asarray(self.span.rank + shares.sum(axis=0))

    def path(self, alphas: Floats) -> Path:
        predictors, losses, kkt = self.solve(alphas)
        path = Path.exact(alphas, predictors, len(self.deviations), losses)
        return replace(path, kkt=kkt, dof=self.dof(alphas), deviations=self.deviations[path.used()])


class GramRidge(Spectrum):
    """For no more terms than rows."""

    def __init__(self, covariances: Covariances, request: Request, fold: int | None = None) -> None:
        super().__init__(covariances.deviations[:-1], request, fold)
        self.covariances, self.span = covariances, covariances.span(self.free)
        partial, self.slopes = covariances.partial_out(self.span, self.penalised)
        scales = self.deviations[self.penalised]
        self.values, vectors = _decompose(partial[:-1, :-1], scales, self.units)
        self.directions = vectors / self.units[:, None]
        self.projections = partial[-1, :-1] @ self.directions

    def solve(self, alphas: Floats) -> tuple[Variables, Floats, Floats]:
        covariances = self.covariances
        terms = np.append(self.span.terms, self.penalised)
        shrunk = self.directions @ (self.projections[:, None] / (self.values[:, None] + alphas))
        coefs = np.vstack([self.slopes[:, -1:] - self.slopes[:, :-1] @ shrunk, shrunk])
        null = covariances.matrix[terms, -1:]
        explained = covariances.block(terms, terms) @ coefs
        gradients = null - explained
        losses = covariances.matrix[-1, -1] - np.einsum("ij,ij->j", coefs, null + gradients)
        gradients[self.span.rank :] -= alphas * (self.units[:, None] ** 2 * shrunk)
        kkt = _relative(
            gradients / self.deviations[terms, None], null / self.deviations[terms, None]
        )
        return covariances.with_intercepts(Variables.of(terms, coefs)), losses.clip(0), kkt

    def left_vectors(self, rows: WeightedRows) -> Floats:
        directions = self.directions / np.sqrt(self.values)
        coefs = np.vstack([-self.slopes[:, :-1] @ directions, directions])
        return rows.values(Variables.of(np.append(self.span.terms, self.penalised), coefs))


class KernelRidge(Spectrum):
    """For more terms than rows."""

    def __init__(self, problem: Problem, request: Request, fold: int | None = None) -> None:
        super().__init__(problem.scales.deviations[:-1], request, fold)
        self.problem = problem
        self.span = problem.covariances(self.free).span(self.free)
        self.rows = rows = WeightedRows(problem, self.span.basis)
        self.scaled = ScaledTerms(rows, self.penalised, self.units)
        self.raw = self.scaled.kernel()
        self.kernel = rows.residuals(rows.residuals(self.raw).T)
        self.y = rows.values(problem.y) * (problem.scales.deviations[-1] > 0)
        self.values, vectors = eigenpairs(self.kernel, float(np.diag(self.raw).max()))
        # Rounding mixes the free terms into the weakest directions, whose duals are the largest.
        self.vectors = rows.residuals(vectors)

    def duals(self, targets: Floats, alphas: Floats | float) -> Floats:
        return self.vectors @ (self.vectors.T @ targets / (self.values[:, None] + alphas))

    def with_intercepts(self, predictors: Variables) -> Variables:
        centres = self.problem.scales.centres
        return replace(
            predictors, constants=centres[-1] - centres[predictors.terms] @ predictors.matrix
        )

    def solve(self, alphas: Floats) -> tuple[Variables, Floats, Floats]:
        rows, duals = self.rows, self.duals(self.y, alphas)
        errors = rows.residuals(self.y) - self.kernel @ duals
        shrunk = self.scaled.products(duals) / self.units[:, None]
        free = self.span.basis.matrix @ (rows.free.T @ (self.y - self.raw @ duals))
        predictors = Variables.of(
            np.append(self.span.terms, self.penalised), np.vstack([free, shrunk])
        )
        # The part of y that no term can reach is in the errors, but in no gradient. No
        # standardised term's gradient exceeds the norm of the rest.
        misses = self.vectors @ (self.vectors.T @ errors) - alphas * duals
        kkt = _relative(
            np.linalg.norm(misses, axis=0, keepdims=True), np.linalg.norm(self.y, axis=0)
        )
        return self.with_intercepts(predictors), np.einsum("ij,ij->j", errors, errors), kkt

    def left_vectors(self, rows: WeightedRows) -> Floats:
        return self.vectors


def penalty_scales(
    deviations: Floats, request: Request, terms: Ints, fold: int | None = None
) -> Floats:
    """What some terms are divided by, to make the penalty a plain sum of squares."""
    factors = request.factors_of(len(deviations), fold)[terms]
    return request.units(deviations[terms]) * np.sqrt(factors)


def penalised_variances(problem: Problem, request: Request) -> Floats:
    """The variance of each penalised term, once it is divided by its `penalty_scales`."""
    deviations = problem.scales.deviations[:-1]
    terms = request.divide_terms(deviations)[1]
    return (deviations[terms] / penalty_scales(deviations, request, terms)) ** 2


def eigenpairs(matrix: Floats, size: float) -> tuple[Floats, Floats]:
    """Those that stand out from the rounding of a matrix that came from entries up to `size`."""
    values, vectors = interruptibly(lambda: np.linalg.eigh(matrix), 10 * len(matrix) ** 3)
    noise = 4 * EPSILON * max(len(values) * size, values.max(initial=0))
    first = np.count_nonzero(values <= noise)
    return values[first:], vectors[:, first:]


def _decompose(covariances: Floats, scales: Floats, units: Floats) -> tuple[Floats, Floats]:
    """The eigenpairs of the covariances of terms that are divided by `units`."""
    sizes = (scales / units) ** 2
    if sizes.max(initial=0) <= GRADED * sizes.min(initial=np.inf):
        return eigenpairs(covariances / units / units[:, None], sizes.max(initial=0))
    # A square root of the matrix spans half as many orders of magnitude, and sorted, loses none.
    values, vectors = eigenpairs(covariances / scales / scales[:, None], 1.0)
    order = np.argsort(-sizes)
    root = (np.sqrt(sizes)[:, None] * vectors * np.sqrt(values))[order]
    left, singular, _ = interruptibly(lambda: np.linalg.svd(root, False), 20 * len(root) ** 3)
    return singular**2, left[np.argsort(order)]


def _relative(gradients: Floats, null: Floats) -> Floats:
    """The largest entry of each column of gradients, as a share of the null model's."""
    largest = np.maximum(gradients.max(axis=0, initial=0), -gradients.min(axis=0, initial=0))
    return np.asarray(largest / (np.abs(null).max(initial=0) or 1))
