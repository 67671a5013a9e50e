"""Alpha by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riata.data import Problem
from riata.data.folds import needs_all_rows, split
from riata.results.curves import CVCurve
from riata.rules.rule import Rule, Selection, Solver
from riata.solvers import Request
from riata.storage import public
from riata.support.checks import require_choice
from riata.support.types import Floats


@public
@dataclass(eq=False, repr=False)
class CV(Rule):
    """Choose alpha by its loss on held-out rows.

    Parameters
    ----------
    folds : int, "loo", array, splitter or list of (train, test) rows
        A count deals rows, or whole clusters, at random into that many folds, stratified for a
        classifier. An array has a fold label for each row.
    rule : "min" or "1se"
        The alpha with the least loss, or the largest one within a standard error of that.
    alphas : array or None
        Every one is solved. By default the grid runs down from the null model, at least as far as
        glmnet's and for as long as the held-out loss falls.
    random_state : int, RandomState or None
        Seeds the shuffle.
    """

    folds: Any = 10
    rule: str = "min"
    alphas: Any = None
    random_state: Any = 0

    def select(self, solve: Solver, problem: Problem, requests: Sequence[Request]) -> Selection:
        require_choice("rule", self.rule, ("min", "1se"))
        alphas = self._grid()
        problem = split(problem, self.folds, self.random_state)
        candidates, keeps = [], problem.has_plain_folds and not problem.loss.is_classifier
        for request in requests:
            paths = solve(problem, replace(request, alphas=alphas, keep_folds=keeps))
            if not paths.fold_weights.any():
                raise ValueError(
                    "No fold could be scored: each has no fit, or holds out only absorbed levels "
                    "of one row. Use other folds, or give alpha as a number or a criterion"
                )
            curve = CVCurve.of(paths.path.alphas, paths.fold_losses, paths.fold_weights)
            chosen = curve.alpha_min if self.rule == "min" else curve.alpha_1se
            index = int(np.argmax(curve.alphas == chosen))
            selection = Selection(problem.training(None), request, paths.path, index, cv=curve)
            selection = replace(selection, folded=problem, fold_fits=paths.fold_fits)
            candidates.append((curve.mean.min(), selection))
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def needs_all_rows(self) -> str | None:
        return needs_all_rows(self.folds)

    def _grid(self) -> Floats | None:
        if self.alphas is None:
            return None
        alphas = np.asarray(self.alphas)
        is_list = alphas.ndim == 1 and alphas.size and alphas.dtype.kind in "iuf"
        if not (is_list and (np.isfinite(alphas) & (alphas >= 0)).all()):
            raise ValueError(
                f"alphas must be a list of finite numbers, 0 or more, not {self.alphas!r}"
            )
        return -np.sort(-alphas.astype(np.float64))
