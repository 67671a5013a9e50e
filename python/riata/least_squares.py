"""Unpenalised least squares on a few terms, by a QR factorisation that knows its rank."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from riata._limits import require_magnitude, require_memory
from riata._types import Floats, Ints
from riata.problem import Problem
from riata.results.path import Path, spread_out
from riata.streams.problem import StreamedProblem
from riata.streams.regression import regress

# A standardised column that the others explain to within this depends on them.
_RANK_TOLERANCE = 1e-9
_ROUNDING = 16 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Span:
    """The space that some centred columns span. Of equal columns, the first is the one kept."""

    problem: Problem
    kept: Ints
    """Which of the columns are independent, in the order of the factors."""
    columns: Floats
    """Those columns, centred."""
    orthonormal: Floats
    triangle: Floats
    """`orthonormal @ triangle` is `columns` times the roots of the rows' shares."""

    @classmethod
    def of_terms(cls, problem: Problem, terms: Ints) -> Span:
        what = f"Least squares on {len(terms):,} terms"
        require_memory(32 * len(problem.y) * len(terms), what)
        columns = problem.design.columns(terms)
        require_magnitude(columns[problem.weights > 0], "Each term")
        return cls.of(problem, columns)

    @classmethod
    def of(cls, problem: Problem, columns: Floats) -> Span:
        roots = np.sqrt(problem.shares)[:, None]
        centred = problem.centre(columns)
        sizes, scales = (np.linalg.norm(roots * values, axis=0) for values in (columns, centred))
        varying = np.flatnonzero(scales > _ROUNDING * sizes)
        if not len(varying):
            return cls(problem, varying, centred[:, :0], centred[:, :0], np.zeros((0, 0)))
        # Pivoting takes the longest column, so a slight taper settles ties for the first.
        scales = scales[varying] * (1 + 1e-6 * np.linspace(0, 1, len(varying)))
        scaled = roots * centred[:, varying] / scales
        orthonormal, triangle, order = qr(scaled, mode="economic", pivoting=True, overwrite_a=True)
        # A column far from 0 has only so many digits left once it is centred.
        noise = np.maximum.accumulate((_ROUNDING * sizes[varying] / scales)[order])
        pivots = np.abs(np.diag(triangle))
        is_independent = pivots > np.maximum(noise[: len(pivots)], _RANK_TOLERANCE)
        rank = int(np.logical_and.accumulate(is_independent).sum())
        kept, triangle = varying[order[:rank]], triangle[:rank, :rank] * scales[order[:rank]]
        return cls(problem, kept, centred[:, kept], orthonormal[:, :rank], triangle)

    @property
    def rank(self) -> int:
        return len(self.kept)

    def coefs(self, targets: Floats) -> Floats:
        """The coefficients of the kept columns for a target, or for each column of targets."""
        weighted = (self.problem.centre(targets).T * np.sqrt(self.problem.shares)).T
        projections = self.orthonormal.T @ weighted
        return (
            np.asarray(solve_triangular(self.triangle, projections)) if self.rank else projections
        )

    def residuals(self, targets: Floats) -> Floats:
        return self.problem.centre(targets) - self.columns @ self.coefs(targets)


def fit_least_squares(problem: Problem, terms: Ints) -> Path:
    """The regression of y on `terms`, as a path with the one alpha 0."""
    used, values, intercept, loss = (
        regress(problem, terms)
        if isinstance(problem, StreamedProblem)
        else _regress(problem, terms)
    )
    coefs = spread_out(values[:, None], used, problem.n_terms)
    return Path.exact(np.zeros(1), coefs, np.array([intercept]), np.array([loss]))


def _regress(problem: Problem, terms: Ints) -> tuple[Ints, Floats, float, float]:
    span = Span.of_terms(problem, terms)
    used, coefs = terms[span.kept], span.coefs(problem.y)
    fitted = problem.design.predict(used, coefs[:, None])[:, 0]
    intercept = problem.shares @ (problem.y - fitted) if problem.intercept else 0.0
    return used, coefs, float(intercept), float(problem.shares @ span.residuals(problem.y) ** 2)
