"""The lasso, the square-root lasso and the elastic net."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riata._checks import require_number
from riata.direct.ridge import can_decompose, solve_ridge
from riata.engine import Paths, Request, Split
from riata.estimators.penalised import Penalised, PenalisedRegressor
from riata.problem import Problem
from riata.rules import Rule, Selection
from riata.streams.problem import StreamedProblem


class Lasso(PenalisedRegressor):
    """Minimises `RSS / (2 n) + alpha * sum(factor * sd * abs(coef))`."""


class SqrtLasso(PenalisedRegressor):
    """Minimises `sqrt(RSS / n) + alpha * sum(factor * sd * abs(coef))`.

    Its alpha has no units, so the plug-in rule needs no estimate of the noise. After `fit`,
    `interpolates_` says whether alpha was so small that the residuals vanished.
    """

    def __init__(self, alpha: float | str | Rule = "plugin", **shared: Any) -> None:
        super().__init__(alpha, **shared)

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        return [replace(request, square_root=True)]

    def _report(self, selection: Selection, problem: Problem) -> None:
        super()._report(selection, problem)
        self.interpolates_ = bool(selection.path.saturated[selection.index])
        if self.interpolates_:
            warnings.warn(
                f"The square-root lasso interpolates the data at alpha={self.alpha_:.4g}, so its "
                "sigma was held at 1e-4 of the null model's. Unless y has no noise, raise alpha",
                UserWarning,
                stacklevel=4,
            )


class Mixed(Penalised):
    """An estimator whose penalty mixes the lasso's with ridge's."""

    def __init__(
        self, alpha: float | str | Rule = "cv", *, l1_ratio: Any = 1, **shared: Any
    ) -> None:
        super().__init__(alpha, **shared)
        self.l1_ratio = l1_ratio

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        given = self.l1_ratio
        ratios = list(given) if np.ndim(given) == 1 and len(given) else [given]
        checked = [require_number("l1_ratio", ratio, 0, 1) for ratio in ratios]
        if request.post and 0 in checked:
            raise ValueError("post=True has no meaning with l1_ratio=0, which selects every term")
        return [replace(request, penalty=("elastic net", ratio)) for ratio in checked]

    def _report(self, selection: Selection, problem: Problem) -> None:
        super()._report(selection, problem)
        self.l1_ratio_ = selection.request.penalty[1]


class ElasticNet(PenalisedRegressor, Mixed):
    """`l1_ratio` of the lasso's penalty, plus the rest of ridge's.

    Parameters
    ----------
    l1_ratio : float or list
        A list is searched along with alpha, and `l1_ratio_` is the choice.
    """

    def __init__(
        self, alpha: float | str | Rule = "cv", *, l1_ratio: Any = 0.5, **shared: Any
    ) -> None:
        super().__init__(alpha, l1_ratio=l1_ratio, **shared)

    def _solve(self, problem: Problem, request: Request, splits: Sequence[Split]) -> Paths:
        # Descent on every one of more terms than rows is far slower than ridge's kernel.
        is_wide = not isinstance(problem, StreamedProblem) and problem.n_terms > problem.n_rows
        is_ridge = request.penalty[1] == 0 and (request.alphas is None or request.alphas.any())
        if is_wide and is_ridge and can_decompose(problem, request):
            return solve_ridge(problem, request, splits)
        return super()._solve(problem, request, splits)
