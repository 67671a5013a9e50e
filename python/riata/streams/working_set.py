"""The terms that a streamed path is solved on, when the moments of all of them are too large.

A solution on the working set solves the whole problem if no other term's gradient passes the level
at which that term would enter. Call their ratio the term's pressure. One pass gives the gradients
at several alphas in every fold. Gradients are piecewise linear in alpha, so they also tell which
terms to admit for the alphas that come next.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riata import _core
from riata._types import Floats, Ints
from riata.engine import Paths, Request
from riata.results.path import Path
from riata.streams.folds import Fold, Folds
from riata.streams.problem import StreamedProblem, samples_of
from riata.streams.summaries import Combinations, deviations_of

# Holds every penalised coefficient where its bounds put it.
_ENDLESS_ALPHA = 1e139
# A term is admitted when its pressure is expected to reach this.
_EXPECTED_PRESSURE = 0.93
# A pass for moments is worth at least so many new terms, and one step may always take so many.
_LEAST_ADMITTED, _FREELY_ADMITTED = 100, 300
_MOST_ALPHAS = 10
_MOST_GRADIENTS = 1 << 23
# The solver's floor on sigma in the square-root lasso, as a share of the null model's.
_SIGMA_FLOOR = 1e-4


def solve_on(problem: StreamedProblem, terms: Ints, request: Request, folds: Folds | None) -> Paths:
    """The paths, those of the folds too, with all but some terms left out."""
    cells, own = problem.cells(terms, folds), replace(request.restricted(terms), keep_folds=True)
    n_rows = int(cells.counts.sum())
    answer = _core.fit_moments(cells.moments, problem.intercept, n_rows, own, problem.threads)
    return Paths.from_native(answer, len(terms)).widened(terms, problem.n_terms)


def errors_along(problem: StreamedProblem, path: Path, span: slice) -> Combinations:
    """The errors of some points of a path."""
    coefs = path.coefs[span]
    terms = np.unique(coefs.indices).astype(np.int64)
    return problem.errors_of(terms, coefs[:, terms].toarray().T, path.intercepts[span])


class WorkingSet:
    """The same terms serve every sample: each fold's training rows, and then all rows."""

    def __init__(self, problem: StreamedProblem, request: Request, folds: Folds | None) -> None:
        self._problem, self._folds = problem, folds
        self._request = request = replace(request, post=False)
        self._samples: list[Fold | None] = samples_of(folds) if folds else [problem.without]
        n_folds, n_terms = len(self._samples) - 1, problem.n_terms
        self.most_alphas = int(
            np.clip(_MOST_GRADIENTS // ((n_folds + 1) * n_terms), 1, _MOST_ALPHAS)
        )
        self._factors = np.array([request.factors_of(n_terms, k) for k in (*range(n_folds), None)])
        bounds: tuple[Floats | float, Floats | float] = request.bounds or (-np.inf, np.inf)
        self._low, self._high = bounds

        spreads = problem.spreads(self._samples[0] and self._samples[0].folds)
        rows = [-1 if sample is None else sample.number for sample in self._samples]
        self._weights = spreads.weights[rows]
        self._deviations = deviations_of(spreads.means, spreads.variances, problem.intercept)[rows]
        is_forced = (self._factors == 0).any(axis=0) | (self._low > 0) | (self._high < 0)
        self.terms: Ints = np.union1d(np.flatnonzero(is_forced), problem.known_terms(folds))

        self._null = solve_on(problem, self.terms, request.at(_ENDLESS_ALPHA), folds)
        # The alphas that were checked last, and the gradients there: samples by alphas by terms.
        self._alphas, self._gradients = np.zeros(0), np.zeros((len(rows), 0, n_terms))

    def start(self) -> float:
        """Admit the first terms to leave the null model, and return the alpha where that begins."""
        self._observe(self._null, slice(None))
        pressures = self._pressures(self._gradients[:, 0], 1.0)
        self._admit(
            np.union1d(_top(pressures[-1], 1), _top(pressures.max(axis=0), _LEAST_ADMITTED))
        )
        request = replace(self._request, alphas=None, max_terms=0)
        alpha = float(solve_on(self._problem, self.terms, request, self._folds).path.alphas[0])
        self._alphas = np.array([alpha])
        return alpha

    def prepare(self, alphas: Floats) -> int:
        """Admit the terms that the first few of `alphas` should need. Returns how many alphas."""
        if not len(self._alphas):
            return 1
        # Moments grow with the square of the set, so a large one looks less far ahead.
        size, count = len(self.terms), 0
        limit = max(_FREELY_ADMITTED, size // 4)
        expected = np.zeros(self._problem.n_terms)
        for alpha in alphas[: self.most_alphas]:
            pressures = np.maximum(expected, self._pressures(self._guess(alpha), alpha).max(axis=0))
            if count and np.count_nonzero(pressures > _EXPECTED_PRESSURE) > limit:
                break
            expected, count = pressures, count + 1
        if expected.max() > 1 or (expected.max() > _EXPECTED_PRESSURE and count > 1):
            n_likely = np.count_nonzero(expected > _EXPECTED_PRESSURE)
            self._admit(_top(expected, int(np.clip(n_likely, _LEAST_ADMITTED, limit))))
        return count

    def check(self, paths: Paths, first: int) -> Floats:
        """Samples by alphas: the violations outside the set from `first` on, while they are met."""
        self._observe(paths, slice(first, None))
        violations = np.zeros(self._gradients.shape[:2])
        scale = np.where(np.isfinite(self._factors), self._factors.clip(1), 0)
        for place, alpha in enumerate(self._alphas):
            excess = (self._pressures(self._gradients[:, place], alpha) - 1).clip(0)
            violations[:, place] = (excess * scale).max(axis=1)
        is_met = np.logical_and.accumulate((violations <= self._request.tol / 2).all(axis=0))
        return violations[:, is_met]

    def _observe(self, paths: Paths, span: slice) -> None:
        own = _by_sample(paths)
        errors = [errors_along(self._problem, path, span) for path in own]
        sums = self._problem.scan(self._samples, errors).reshape(
            len(own), -1, self._problem.n_terms
        )
        sums /= (self._weights * np.where(self._deviations > 0, self._deviations, np.inf))[:, None]
        if self._request.square_root:
            floors = [_SIGMA_FLOOR**2 * path.losses for path in _by_sample(self._null)]
            variances = np.maximum([path.losses[span] for path in own], floors)
            sums /= np.sqrt(np.where(variances > 0, variances, np.inf))[:, :, None]
        alphas = paths.path.alphas[span]
        # With the last earlier point, even one new alpha gives a direction.
        earlier = np.flatnonzero(self._alphas > alphas[0])[-1:]
        self._earlier = self._alphas[earlier], self._gradients[:, earlier]
        self._alphas, self._gradients = alphas, sums

    def _guess(self, alpha: float) -> Floats:
        """The gradients at an alpha, on a line through those at the nearest two above it."""
        points = [
            (own, gradients[:, place])
            for alphas, gradients in (self._earlier, (self._alphas, self._gradients))
            for place, own in enumerate(alphas)
            if own >= alpha
        ]
        near, gradient = points[-1] if points else (alpha, self._gradients[:, 0])
        far, before = next((pair for pair in points[::-1] if pair[0] > near), (np.inf, gradient))
        return np.asarray(gradient + (gradient - before) * ((near - alpha) / (far - near)))

    def _pressures(self, gradients: Floats, alpha: float) -> Floats:
        """Samples by terms; 0 for a term that is in the set or cannot enter."""
        pull = np.abs(gradients) * np.where(gradients > 0, self._high > 0, self._low < 0)
        pull[:, self.terms] = 0
        with np.errstate(divide="ignore", invalid="ignore"):
            units = np.ones(pull.shape) if self._request.standardize else 1 / self._deviations
            strengths = (alpha * self._factors).ravel()
            entries = _core.entries(self._request.penalty, strengths, units.ravel())
            entries = entries.reshape(pull.shape)
            # Alpha is 0 only if no term has any pull beyond rounding.
            return np.where((pull > 0) & (entries > 0), pull / entries, 0)

    def _admit(self, terms: Ints) -> None:
        self.terms = np.union1d(self.terms, terms)


def is_selective(penalty: tuple[str, float]) -> bool:
    """Whether a penalty lets each term in on its own gradient, so that a working set can serve."""
    is_separable = penalty[0] in ("elastic net", "mcp", "scad", "bridge")
    return is_separable and bool(_core.entries(penalty, np.ones(1), np.ones(1)).all())


def _by_sample(paths: Paths) -> Sequence[Path]:
    return [*paths.fold_paths, paths.path]


def _top(scores: Floats, count: int) -> Ints:
    """The places of the highest scores above 0."""
    places = np.argsort(-scores, kind="stable")[:count]
    return places[scores[places] > 0]
