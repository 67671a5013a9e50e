"""Loadings: `sqrt(n)` times the standard error of each term's score, at some residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riata.data import Variables
from riata.data.clusters import clusters_of
from riata.data.labels import Labels
from riata.data.scores import Multiplier, Partialled, residual_deviation
from riata.support.types import Floats, Ints


@dataclass(frozen=True)
class Spread:
    loadings: Floats
    sigma: float
    """The root mean square of the residuals."""
    terms: Partialled
    multiplier: Multiplier
    scale: float
    """What the multiplier is to be multiplied by."""
    clusters: Labels | None

    @classmethod
    def of_regression(cls, terms: Partialled, selected: Ints, robust: bool) -> Spread:
        """At the residuals of least squares on some terms, beside the kept ones."""
        problem, used = terms.problem, np.union1d(terms.kept, selected)
        covariances = problem.covariances(used)
        errors = covariances.span(used).residuals(problem.y)
        sigma = float(np.sqrt(covariances.variances(errors)[0]))
        if not robust:
            loadings = sigma * np.sqrt(problem.n_rows * terms.iid_squares())
            return cls(loadings, sigma, terms, terms.iid(), sigma, None)
        multiplier, clusters = terms.robust(errors), clusters_of(problem)
        loadings = np.sqrt(problem.n_rows * terms.squares(multiplier, clusters))
        return cls(loadings, sigma, terms, multiplier, 1, clusters)

    @classmethod
    def of_likelihood(cls, terms: Partialled, predictor: Variables, robust: bool) -> Spread:
        """At a linear predictor. Fitting the kept terms projects a score under the curvature."""
        problem, model = terms.problem, terms.problem.linearised(predictor)
        terms, sigma = Partialled(model, terms.kept), residual_deviation(model, model.y)
        curvature = model.weight / problem.weight
        scale = sigma * np.sqrt(curvature)
        multiplier, clusters, squares = terms.iid(), None, scale**2 * terms.iid_squares()
        if robust:
            multiplier, clusters, scale = terms.robust(model.y), clusters_of(problem), curvature
            # Where events are rare, a term often meets none, and its robust loading is too small.
            squares = np.maximum(squares, scale**2 * terms.squares(multiplier, clusters))
        return cls(np.sqrt(problem.n_rows * squares), sigma, terms, multiplier, scale, clusters)

    def maxima(self, loadings: Floats, n_draws: int, seed: Any) -> Floats:
        """Gaussian draws of the largest `sqrt(n) |score| / loading`, over loadings above 0."""
        maxima = self.terms.maxima(self.multiplier, self.clusters, loadings, n_draws, seed)
        return np.asarray(maxima * self.scale * np.sqrt(self.terms.problem.n_rows))
