"""Least squares from the covariances of some terms, by a factorisation that knows its rank."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from riata import _core
from riata.data.variables import Variables
from riata.support.limits import require_memory
from riata.support.threads import interruptibly
from riata.support.types import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
# A term depends on others if they leave only this share of its standard deviation.
SPANNED = 1e-6
_INVERTED_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Covariances:
    """Of sorted terms, the last of which is y. The row and column of a constant are exactly 0."""

    terms: Ints
    centres: Floats
    rows: Floats
    threads: int

    @property
    def matrix(self) -> Floats:
        return self.rows

    @cached_property
    def deviations(self) -> Floats:
        return np.sqrt(np.diag(self.matrix))

    def places(self, terms: Ints) -> Ints:
        return self.terms.searchsorted(terms).astype(np.int64)

    def block(self, rows: Ints, columns: Ints) -> Floats:
        require_memory(8 * len(rows) * (len(self.terms) + len(columns)), "A Gram matrix")
        return self.matrix.take(self.places(rows), axis=0).take(self.places(columns), axis=1)

    def between(self, left: Variables, right: Variables) -> Floats:
        """The covariance of each left variable with each right one."""
        block = self.block(left.terms, right.terms)
        block = block if right.coefs is None else block @ right.coefs
        return block if left.coefs is None else left.coefs.T @ block

    def variances(self, variables: Variables) -> Floats:
        images = self.between(Variables.of(variables.terms), variables)
        return np.asarray(np.einsum("ij,ij->j", variables.matrix, images).clip(0))

    @property
    def y(self) -> Variables:
        return Variables.of(self.terms[-1:])

    def with_intercepts(self, predictors: Variables) -> Variables:
        means = self.centres[self.places(predictors.terms)] @ predictors.matrix
        return replace(predictors, constants=self.centres[-1] - means)

    def losses(self, predictors: Variables) -> Floats:
        """The mean squared error of each predictor, given its best intercept."""
        return self.variances(self.y @ np.ones((1, len(predictors))) - predictors)

    def partial_out(self, span: Span, terms: Ints) -> tuple[Floats, Floats]:
        """The covariances of sorted `terms` and y given a span, and their slopes on its terms."""
        rest = Variables.of(np.append(terms, self.terms[-1]))
        matrix = self.between(rest, rest)
        projections = self.between(span.basis, rest)
        if span.rank:
            matrix -= projections.T @ projections
        return matrix, span.basis.matrix @ projections

    def span(self, terms: Ints, least: float = SPANNED) -> Span:
        """The span of those `terms` that keep `least` of their deviation beyond the others."""
        order, basis = whiten(self.block(terms, terms), self.floors(terms, least), self.threads)
        return Span(self, Variables.of(terms[order], basis))

    def floors(self, terms: Ints, least: float) -> Floats:
        """The share of its variance that each term must keep to count as independent."""
        centres, deviations = (own[self.places(terms)] for own in (self.centres, self.deviations))
        # The mean of a column far from 0 is rounded, and that reaches its covariances.
        noise = 16 * EPSILON * np.abs(centres) / np.where(deviations > 0, deviations, np.inf)
        return np.asarray(least**2 + noise)


@dataclass(frozen=True, eq=False)
class Span:
    """The space that some centred terms span. Of equal terms, the first is the one kept."""

    covariances: Covariances
    beyond: Variables
    """The part of `basis` that has no closed form."""

    @property
    def basis(self) -> Variables:
        """Uncorrelated variables with variance 1, over the independent terms."""
        return self.beyond

    @property
    def terms(self) -> Ints:
        return self.beyond.terms

    @property
    def rank(self) -> int:
        return len(self.terms)

    def slopes(self, targets: Variables) -> Floats:
        """Terms by targets: the coefficients of least squares."""
        return self.beyond.matrix @ self.covariances.between(self.beyond, targets)

    def row_basis(self) -> tuple[Variables, Variables, float]:
        """Centred variables, and one with this mean, whose squares sum to a row's leverage."""
        return self.basis, Variables.of([], np.zeros((0, 1))), 1.0

    def residuals(self, targets: Variables) -> Variables:
        return targets - Variables.of(self.terms, self.slopes(targets))


def whiten(covariances: Floats, floors: Floats, threads: int) -> tuple[Ints, Floats]:
    """The independent ones among some variables, and their coefficients in an orthonormal basis.

    A variable is independent if the others leave more of its variance than its floor, as a share.
    """
    varying = np.flatnonzero(np.diag(covariances) > 0)
    require_memory(32 * len(varying) ** 2, f"Least squares on {len(varying):,} terms")
    # Pivoting takes the longest column, so a slight taper settles ties for the first.
    scales = np.sqrt(np.diag(covariances)[varying]) * (1 + 1e-6 * np.linspace(0, 1, len(varying)))
    scaled = covariances.take(varying, axis=0).take(varying, axis=1)
    scaled /= scales
    scaled /= scales[:, None]
    order = _core.pivoted_cholesky(scaled, floors[varying], threads)
    # The noise in a variable reaches all that follow it.
    is_clear = np.diag(scaled)[: len(order)] ** 2 > np.maximum.accumulate(floors[varying][order])
    order = order[np.logical_and.accumulate(is_clear)]
    triangle = np.triu(scaled[: len(order), : len(order)])
    inverse = interruptibly(lambda: _inverse(triangle), len(order) ** 3)
    return varying[order], inverse / scales[order, None]


def _inverse(upper: Floats) -> Floats:
    """In place and by halves, since SciPy's solver would hold the GIL throughout."""
    if len(upper) > _INVERTED_AT_ONCE:
        half = len(upper) // 2
        first = _inverse(upper[:half, :half])
        second = _inverse(upper[half:, half:])
        upper[:half, half:] = -first @ upper[:half, half:] @ second
    elif len(upper):
        upper[:] = solve_triangular(upper, np.eye(len(upper)), check_finite=False)
    return upper
