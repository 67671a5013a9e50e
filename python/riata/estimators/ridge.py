"""Ridge regression."""

from collections.abc import Sequence
from dataclasses import replace

from riata.direct.ridge import can_decompose, solve_ridge
from riata.engine import Paths, Request, Split
from riata.estimators.penalised import PenalisedRegressor
from riata.problem import Problem


class Ridge(PenalisedRegressor):
    """Minimises `RSS / (2 n) + alpha * sum(factor * (sd * coef) ** 2) / 2`.

    The whole path comes exactly from one decomposition, and so does `CV("loo")`, whose folds keep
    the standard deviations of all rows. With `bounds`, or with over 4,000 rows and over 4,000
    terms, it is solved by iteration, to `tol`.
    """

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        if request.post:
            raise ValueError("post=True has no meaning for Ridge, which selects every term")
        is_direct = can_decompose(problem, request)
        return [replace(request, penalty=("ridge" if is_direct else "elastic net", 0.0))]

    def _solve(self, problem: Problem, request: Request, splits: Sequence[Split]) -> Paths:
        is_least_squares = request.alphas is not None and not request.alphas.any() and not splits
        if request.penalty[0] != "ridge" or (is_least_squares and problem.n_terms < problem.n_rows):
            return super()._solve(problem, request, splits)
        return solve_ridge(problem, request, splits)
