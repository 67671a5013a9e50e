"""Which alphas a path that is led from Python solves, and where it ends.

The rules are the solver's, so that a stream gets the path that a table in memory does. One is
added: once the working set is costly, an automatic grid ends as soon as the curve has turned up.
"""

from itertools import pairwise

import numpy as np

from riata import _core
from riata._types import Floats, Ints
from riata.engine import Paths

# A costly path goes on at least to this share of the best alpha.
_PAST_MINIMUM = 0.85
# With no folds the curve is AIC, the last of the criteria to turn, and this is a clear rise in it.
_AIC_RISE = 20


class GivenGrid:
    """Given alphas and, down from `alpha_max`, those that a non-convex fit passes on the way."""

    def __init__(self, given: Floats, penalty: tuple[str, float], alpha_max: float) -> None:
        runs = [
            [*_core.hidden_alphas(penalty, alpha_max, solved, wanted), wanted]
            for solved, wanted in pairwise([alpha_max, *given])
        ]
        self.alphas: Floats = np.concatenate(runs)
        self._given = np.cumsum([len(run) for run in runs]) - 1

    def finish(self, paths: Paths, is_costly: bool) -> Ints | None:
        """The points to report, if the path is complete."""
        return self._given if len(paths.path.alphas) == len(self.alphas) else None


class AutomaticGrid:
    """Down from the null model."""

    def __init__(self, alpha_max: float, n_rows: int, n_terms: int, max_terms: int | None) -> None:
        self._n_rows = n_rows
        self._grid = _core.Grid(
            alpha_max, n_rows, n_terms, n_terms if max_terms is None else max_terms
        )
        self.alphas = self._grid.alphas()

    def finish(self, paths: Paths, is_costly: bool) -> Ints | None:
        """The points to report, if the path is complete."""
        path = paths.path
        points = list(zip(path.sizes, path.losses, path.saturated, strict=True))
        if (count := self._grid.end(points, paths)) is not None:
            return np.arange(count)
        return np.arange(len(points)) if is_costly and self._has_turned(paths) else None

    def _has_turned(self, paths: Paths) -> bool:
        path = paths.path
        if len(paths.fold_weights):
            best, _, has_risen = _core.curve_minimum(paths)
            return has_risen and bool(path.alphas[-1] < _PAST_MINIMUM * path.alphas[best])
        criterion = self._n_rows * np.log(path.losses.clip(1e-300)) + 2 * path.sizes
        return bool(criterion[-1] > criterion.min() + _AIC_RISE)
