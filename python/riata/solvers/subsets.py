"""Least squares on subsets of the terms, as a path whose alphas are the sizes 0, 1, ..."""

from collections.abc import Sequence
from dataclasses import replace
from math import comb

import numpy as np

from riata import _core
from riata.data import Covariances, Problem, Variables
from riata.data.covariances import SPANNED
from riata.penalties import Size
from riata.results.path import Path
from riata.solvers.request import Fold, Paths, Request
from riata.solvers.spectra import eigenpairs
from riata.support.limits import TooLargeError
from riata.support.types import Floats

MOST_TERMS = 40
_MOST_UNBOUNDED_SUBSETS = 10**7
# This much of a ridge gives dependent terms the full rank that the search needs.
_RIDGE = 1e-14
_FEW_TERMS = 1500


def solve_stepwise(problem: Problem, request: Request) -> Paths:
    """With folds or a criterion, the search stops once it is well past their minimum."""
    assert isinstance(request.penalty, Size)
    kept = np.flatnonzero(request.factors_of(problem.n_terms) == 0).tolist()
    # Each step on the rows keeps a dense column, however sparse the terms are.
    is_few = problem.has_all_rows and problem.n_terms <= min(_FEW_TERMS, problem.n_rows)
    problem.read_moments(always=is_few)
    sources, largest = problem.sources(eliminates=is_few), _largest_size(problem, request)
    sizes = np.arange(len(kept), min(len(kept) + largest, problem.n_terms) + 1.0)
    costs = None if request.criterion is None else request.criterion(sizes)
    exchanges = request.penalty.search == "both"
    answer = _core.stepwise_paths(sources, kept, exchanges, largest, costs, request.progress)
    return _until_exact(Paths.from_native(answer, problem.n_terms))


def solve_best_subsets(problem: Problem, request: Request) -> Paths:
    largest = _largest_size(problem, request)
    _require_feasible(problem, int(np.count_nonzero(request.factors_of(problem.n_terms))), largest)
    samples = (*range(problem.n_folds), None)
    searches = [_Search(problem.covariances(fold=fold), request) for fold in samples]
    triangles = [search.triangle for search in searches]
    found = _core.best_subsets(triangles, largest, problem.threads, request.progress)
    *others, (models, losses) = (
        own.models(best) for own, best in zip(searches, found, strict=True)
    )
    sizes = np.arange(len(models))
    # A fold that has run out of independent terms stays at its largest model.
    folds = [
        Fold(*problem.score(fold, own[sizes.clip(max=len(own) - 1)]), np.zeros(len(sizes)))
        for fold, (own, _) in enumerate(others)
    ]
    path = Path.exact(sizes.astype(np.float64), models, problem.n_terms, losses)
    return _until_exact(Paths.of(path, folds))


def _largest_size(problem: Problem, request: Request) -> int:
    return problem.largest_size if request.max_terms is None else request.max_terms


def _until_exact(paths: Paths) -> Paths:
    """Once a model fits exactly, larger ones differ by rounding alone, and must not win by it."""
    losses = paths.path.losses
    is_exact = losses <= 1e-13 * losses[0]
    fold_losses = paths.fold_losses.copy()
    fold_losses[:, is_exact] = fold_losses[:, [np.argmax(is_exact)]]
    path = replace(paths.path, losses=np.where(is_exact, 0, losses))
    return replace(paths, path=path, fold_losses=fold_losses)


def _require_feasible(problem: Problem, n_candidates: int, largest: int) -> None:
    if n_candidates > MOST_TERMS:
        raise TooLargeError(
            f"BestSubset searches at most {MOST_TERMS} terms besides the kept ones, but there are "
            f"{n_candidates:,}. Use fewer terms, or Stepwise or MCP"
        )
    count = sum(comb(n_candidates, size) for size in range(min(largest, n_candidates) + 1))
    if problem.n_terms >= problem.n_rows - problem.n_absorbed and count > _MOST_UNBOUNDED_SUBSETS:
        raise TooLargeError(
            f"With as many terms as rows, few subsets can be ruled out unseen, and BestSubset "
            f"tries at most {_MOST_UNBOUNDED_SUBSETS:,} of them, not {count:,}. Give a smaller "
            "size, or use Stepwise or MCP"
        )


class _Search:
    """One sample's standardised candidates and y, with the kept terms partialled out."""

    def __init__(self, covariances: Covariances, request: Request) -> None:
        kept, self.candidates = request.divide_terms(covariances.deviations[:-1])
        self.covariances, self.span = covariances, covariances.span(kept)
        partial, self.slopes = covariances.partial_out(self.span, self.candidates)
        spread = np.sqrt(covariances.matrix[-1, -1]) or 1
        self.scales = np.append(covariances.deviations[self.candidates], spread)
        values, vectors = eigenpairs(partial / self.scales / self.scales[:, None], 1.0)
        self.root = (vectors * np.sqrt(values)).T
        ridge = np.diag(np.append(np.full(len(self.candidates), np.sqrt(_RIDGE)), 0))
        self.triangle = np.asarray(np.linalg.qr(np.vstack([self.root, ridge]), mode="r"))

    def models(self, subsets: Sequence[int]) -> tuple[Variables, Floats]:
        """The regressions on subsets of rising size, as far as their terms are independent."""
        bits, solutions = np.arange(len(self.candidates)), []
        for subset in subsets:
            own, solution = np.flatnonzero(subset >> bits & 1), np.zeros(len(bits))
            solution[own], _, _, singular = np.linalg.lstsq(
                self.root[:, own], self.root[:, -1], None
            )
            if np.count_nonzero(singular > SPANNED) < len(own):
                break
            solutions.append(solution)
        standardised = np.array(solutions).T
        errors = (self.root[:, -1:] - self.root[:, :-1] @ standardised) * self.scales[-1]
        coefs = standardised * self.scales[-1] / self.scales[:-1, None]
        coefs = np.vstack([self.slopes[:, -1:] - self.slopes[:, :-1] @ coefs, coefs])
        predictors = Variables.of(np.append(self.span.terms, self.candidates), coefs)
        return self.covariances.with_intercepts(predictors), (errors**2).sum(axis=0)
