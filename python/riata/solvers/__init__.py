"""Solvers: the engine's path, decompositions for ridge and lava, and searches over subsets."""

import numpy as np

from riata.data import Problem
from riata.penalties import ElasticNet, Lava, Ridge, Size
from riata.solvers.descent import descend
from riata.solvers.generated import require_sparse
from riata.solvers.lava import solve_lava
from riata.solvers.least_squares import fit_least_squares
from riata.solvers.outputs import by_output
from riata.solvers.request import Paths, Request
from riata.solvers.ridge import can_decompose, solve_ridge
from riata.solvers.subsets import solve_best_subsets, solve_stepwise

__all__ = ["Paths", "Request", "solve"]

# With more terms than rows, and more than this, their Gram matrix costs more than a path to 0.
_LARGEST_WIDE_GRAM = 2000


def solve(problem: Problem, request: Request) -> Paths:
    """The path on all rows and each fold's held-out losses, by the solver that suits them."""
    penalty = request.penalty
    require_sparse(problem, request)
    if isinstance(penalty, Size):
        search = solve_best_subsets if penalty.search == "best" else solve_stepwise
        return search(problem, request)
    # Bounds do not survive a decomposition.
    if not problem.loss.is_quadratic or request.bounds is not None:
        return descend(problem, request)
    is_ridge = isinstance(penalty, Ridge)
    if problem.n_outputs > 1:
        is_direct = request.is_unpenalised or (is_ridge and not request.fold_factors)
        return by_output(solve, problem, request) if is_direct else descend(problem, request)
    if request.is_unpenalised and not problem.n_folds and len(request.alphas) == 1:  # type: ignore[arg-type]
        terms = np.flatnonzero(np.isfinite(request.factors_of(problem.n_terms)))
        if len(terms) <= max(problem.n_rows - 1, 0 if is_ridge else _LARGEST_WIDE_GRAM):
            return Paths.of(fit_least_squares(problem, terms))
    if isinstance(penalty, Lava) and problem.large_factor is None:
        return solve_lava(problem, request)
    # Descent on every one of more terms than rows is far slower than ridge's kernel.
    is_smooth = isinstance(penalty, ElasticNet) and not (penalty.selects or request.is_unpenalised)
    if (is_ridge or (is_smooth and problem.n_terms > problem.n_rows)) and can_decompose(
        problem, request
    ):
        return solve_ridge(problem, request)
    return descend(problem, request)
