"""Least squares on subsets of the terms: a path over sizes, and the exact search for the best."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from riata import _core
from riata._limits import TooLargeError
from riata._types import Floats, Ints
from riata.direct.moments import Covariances, MomentSamples, eigenpairs
from riata.direct.samples import Fold, divide_terms, gather
from riata.engine import Paths, Request, Split
from riata.problem import Problem
from riata.results.path import Path, spread_out

# Standardised terms with a singular value below this depend on each other.
_DEPENDENT = 1e-6
MOST_TERMS = 40
_MOST_UNBOUNDED_SUBSETS = 10**7
# This much of a ridge gives dependent terms the full rank that the search needs.
_RIDGE = 1e-14


class Model(NamedTuple):
    terms: Ints
    coefs: Floats
    intercept: float
    loss: float


def at_sizes(models: Sequence[Model], sizes: range) -> list[Model]:
    """A sample that has run out of independent terms stays at its largest model."""
    return [models[min(size, len(models) - 1)] for size in sizes]


def tabulate(models: Sequence[Model]) -> tuple[Ints, Floats, Floats]:
    """The terms that any model uses, their coefficients as terms by models, and the intercepts."""
    listed = np.concatenate([model.terms for model in models])
    terms = np.array(sorted(set(listed.tolist())), dtype=np.int64)
    places = terms.searchsorted(listed)
    owners = np.repeat(np.arange(len(models)), [len(model.terms) for model in models])
    coefs = np.zeros((len(terms), len(models)))
    coefs[places, owners] = np.concatenate([model.coefs for model in models])
    return terms, coefs, np.array([model.intercept for model in models])


def path_of(models: Sequence[Model], n_terms: int) -> Path:
    """The path whose alphas are the sizes 0, 1, ..."""
    terms, coefs, intercepts = tabulate(models)
    losses, sizes = np.array([model.loss for model in models]), np.arange(float(len(models)))
    return Path.exact(sizes, spread_out(coefs, terms, n_terms), intercepts, losses)


def solve_best_subsets(problem: Problem, request: Request, splits: Sequence[Split]) -> Paths:
    """The best subset of each size up to `request.max_terms`, and each split's losses."""
    assert request.max_terms is not None
    factors = request.factors_of(problem.n_terms)
    _require_feasible(problem, int(np.count_nonzero(factors)), request.max_terms)
    samples = MomentSamples(problem, splits)
    covariances = [samples.covariances(fold) for fold in (*range(len(splits)), None)]
    searches = [_Search(sample, factors) for sample in covariances]
    triangles = [search.triangle for search in searches]
    found = _core.best_subsets(triangles, request.max_terms, problem.threads, request.progress)
    *others, models = (search.models(own) for search, own in zip(searches, found, strict=True))
    sizes, exact = range(len(models)), np.zeros(len(models))
    folds = [
        Fold(samples.score(k, *tabulate(at_sizes(own, sizes))), exact, samples.weight(k))
        for k, own in enumerate(others)
    ]
    return gather(path_of(models, problem.n_terms), folds)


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

    def __init__(self, covariances: Covariances, factors: Floats) -> None:
        self.covariances = covariances
        self.kept, self.candidates = divide_terms(covariances.deviations, factors)
        partial, self.slopes = covariances.partial_out(self.kept, self.candidates)
        spread = np.sqrt(covariances.matrix[-1, -1]) or 1
        self.scales = np.append(covariances.deviations[self.candidates], spread)
        values, vectors = eigenpairs(partial / self.scales / self.scales[:, None], 1.0)
        self.root = (vectors * np.sqrt(values)).T
        ridge = np.diag(np.append(np.full(len(self.candidates), np.sqrt(_RIDGE)), 0))
        self.triangle = np.asarray(np.linalg.qr(np.vstack([self.root, ridge]), mode="r"))

    def models(self, subsets: Sequence[int]) -> list[Model]:
        """The regressions on subsets of rising size, as far as their terms are independent."""
        bits = np.arange(len(self.candidates))
        models = []
        for subset in subsets:
            own = np.flatnonzero(subset >> bits & 1)
            solution, _, _, singular = np.linalg.lstsq(self.root[:, own], self.root[:, -1], None)
            if np.count_nonzero(singular > _DEPENDENT) < len(own):
                break
            errors = self.root[:, -1] - self.root[:, own] @ solution
            coefs: Floats = solution * self.scales[-1] / self.scales[own]
            terms = np.concatenate([self.kept, self.candidates[own]])
            coefs = np.concatenate([self.slopes[:, -1] - self.slopes[:, own] @ coefs, coefs])
            intercept = float(self.covariances.intercepts(terms, coefs))
            models.append(Model(terms, coefs, intercept, errors @ errors * self.scales[-1] ** 2))
        return models
