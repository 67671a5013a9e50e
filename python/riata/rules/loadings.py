"""Loadings: `sqrt(n)` times the standard error of each term's score, at some residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riata.data import Variables
from riata.data.dependence import Dependence
from riata.data.scores import Multiplier, Partialled, residual_deviation
from riata.results.path import Path
from riata.solvers.descent import fit_unpenalised
from riata.support.types import Floats, Ints

# However many terms are fitted, the residuals count as having this share of their variance left.
_LEAST_FREEDOM = 0.1


@dataclass(frozen=True)
class Spread:
    find_loadings: Callable[[], Floats]
    sigma: float
    """The root mean square of the residuals."""
    scores: list[tuple[Partialled, Multiplier]]
    """What makes the scores of each output."""
    kept: Ints
    used: Ints
    """The coefficients that the residuals are from, with the kept ones."""
    loss: float
    floors: list[float]
    """For each output, the least loading as a multiple of the root of `Partialled.iid_squares`."""
    is_refit: bool = True

    @cached_property
    def loadings(self) -> Floats:
        """They take a pass over all terms, which a fit that is judged by its loss can spare."""
        return self.find_loadings()

    def is_of(self, selected: Ints) -> bool:
        """Whether a fit that selects these terms would lead to these very loadings."""
        return self.is_refit and np.array_equal(np.union1d(selected, self.kept), self.used)


@dataclass(frozen=True)
class Noise:
    """A way to estimate the variances of the scores."""

    terms: Partialled
    is_robust: bool
    small_sample: bool

    @property
    def dependence(self) -> Dependence:
        return self.terms.problem.dependence if self.is_robust else Dependence()

    @property
    def kept(self) -> Ints:
        return self.terms.problem.coefs_of(self.terms.kept)

    @property
    def is_pivotal(self) -> bool:
        """Whether loadings need no residuals, as for quantiles (Belloni and Chernozhukov, 2011)."""
        return self.terms.problem.loss.residual_deviation is not None and not self.dependence.groups

    def pivotal(self) -> Spread:
        terms, sigma = self.terms, self.terms.problem.loss.residual_deviation or 1
        floor = sigma * np.sqrt(terms.problem.n_rows)
        loadings, scores = floor * np.sqrt(terms.iid_squares), [(terms, terms.iid())]
        return Spread(lambda: loadings, sigma, scores, self.kept, self.kept, np.nan, [floor])

    def after(self, path: Path) -> Spread:
        """At a refit of what a penalised fit selected. A likelihood may have to do without."""
        problem = self.terms.problem
        used = np.union1d(self.kept, path.row(0)[0])
        if problem.loss.is_quadratic:
            return self.of_refit(used)
        if self.small_sample:
            refit, separating = fit_unpenalised(problem, used)
            if separating is None:
                return self._of_likelihood(refit, used)
        return replace(self._of_likelihood(path, used), is_refit=False)

    def of_refit(self, selected: Ints) -> Spread:
        """At the residuals of an unpenalised fit of some terms, beside the kept ones."""
        problem = self.terms.problem
        used = np.union1d(self.kept, selected)
        if not problem.loss.is_quadratic or problem.n_outputs > 1:
            return replace(
                self._of_likelihood(fit_unpenalised(problem, used)[0], used),
                is_refit=self.small_sample,
            )
        covariances = problem.covariances(used)
        errors = covariances.span(used).residuals(problem.y)
        variance = float(covariances.variances(errors)[0])
        return self._spread(self.terms, errors, used, (np.sqrt(variance), 1), variance)

    def _of_likelihood(self, path: Path, used: Ints) -> Spread:
        """Fitting the kept terms projects a score under the curvature."""
        problem, each = self.terms.problem, []
        for output in range(problem.n_outputs):
            model = problem.linearised(path.predictor(0), output)
            scales = residual_deviation(model, model.y), model.weight / problem.weight
            terms = Partialled(model, self.terms.kept)
            each.append(self._spread(terms, model.y, used, scales, path.losses[0]))
        return replace(
            each[0],
            find_loadings=lambda: np.concatenate([own.loadings for own in each]),
            sigma=max(own.sigma for own in each),
            scores=[own.scores[0] for own in each],
            floors=[own.floors[0] for own in each],
        )

    def _spread(
        self,
        terms: Partialled,
        errors: Variables,
        used: Ints,
        scales: tuple[float, float],
        loss: float,
    ) -> Spread:
        """`scales` are the size of the residuals and the mean curvature."""
        problem = self.terms.problem
        dependence = self.dependence
        (sigma, curvature) = scales
        fitted = (
            len(used) / (problem.n_outputs * problem.effective_rows) if self.small_sample else 0
        )
        absorbed = problem.n_absorbed / problem.n_rows if self.small_sample else 0
        inflation = 1 / max(1 - fitted - absorbed, _LEAST_FREEDOM)
        multiplier = terms.robust(errors) if self.is_robust else terms.iid()

        def loadings() -> Floats:
            squares = terms.squares(multiplier, dependence) if self.is_robust else np.zeros(1)
            if self.small_sample and dependence.groups:
                # Uncentred, no score could pass the root of the number of clusters.
                squares -= dependence.share * terms.problem.scan(errors)[0] ** 2
                squares *= dependence.correction()[0] / max(1 - fitted, _LEAST_FREEDOM)
            else:
                squares *= inflation
            # A rare term may meet no large residual, and its robust loading is then too small.
            if self.small_sample or not (self.is_robust and problem.loss.is_quadratic):
                squares = np.maximum(squares, inflation * sigma**2 / curvature * terms.iid_squares)
            return np.asarray(curvature * np.sqrt(problem.n_rows * squares))

        size = sigma * np.sqrt(inflation)
        floor = size * np.sqrt(problem.n_rows * curvature)
        return Spread(loadings, size, [(terms, multiplier)], self.kept, used, float(loss), [floor])
