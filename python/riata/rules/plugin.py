"""Alpha from theory (Belloni, Chen, Chernozhukov and Hansen, 2012).

With n rows and p penalised terms that vary, term j is penalised by `alpha * loading_j * |b_j|`:

    alpha = c * Phi^-1(1 - significance / (2 p)) / sqrt(n)

A loading is `sqrt(n)` times the standard error of the term's score, so that noise alone passes the
penalty of any term with probability under `significance`. Loadings need residuals, so the two are
found in turn, until a set of selected terms comes up for the second time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from riata._checks import require_choice, require_count, require_number
from riata._runtime import blas_threads
from riata._types import Bools, Floats, Ints
from riata.engine import LASSO, Request
from riata.problem import Problem
from riata.results.path import Path
from riata.rules.loadings import Scores, Spread
from riata.rules.rule import Rule, Selection, Solver, only
from riata.rules.screening import _largest
from riata.rules.streamed_loadings import StreamedScores
from riata.streams.problem import StreamedProblem

_INITIAL_TERMS = 5
# A term is rare if its kurtosis is that of an indicator of under this share and number of rows.
_RARE_SHARE, _RARE_ROWS = 0.05, 50
# The default margin `c` covers robust loadings down to this share of the iid ones.
_HARMLESS_SHARE = 0.9
_DRAWS = 2000
# Below this share of y's own deviation, residuals are rounding, and cannot set a penalty.
_LEAST_NOISE = 1e-7


class PlugIn(Rule):
    """Choose the smallest penalty that, with high probability, noise alone cannot pass.

    Parameters
    ----------
    errors : "robust" or "iid"
        Robust loadings allow any heteroskedasticity, and cluster on `clusters` or else `absorb`.
    c : float
        A margin on the quantile.
    significance : float or None
        The chance that noise may pass; by default 0.1 / log n, or 0.1 / log G with G clusters.
    quantile : "normal", "simulated" or "log"
        "simulated" draws the largest score, and is smaller when terms are correlated. "log" is
        `sqrt(2 log(p n))`, with no `c` or `significance`.
    initial : term names or None
        The terms of the first regression. By default they are the five most correlated with y,
        and none for a logistic or Poisson model.
    max_iter : int
        The most fits.
    random_state : int, RandomState or None
        Seeds the simulated quantile.
    """

    def __init__(
        self,
        errors: str = "robust",
        c: float = 1.1,
        significance: float | None = None,
        quantile: str = "normal",
        initial: Any = None,
        max_iter: int = 15,
        random_state: Any = 0,
    ) -> None:
        self.errors = errors
        self.c = c
        self.significance = significance
        self.quantile = quantile
        self.initial = initial
        self.max_iter = max_iter
        self.random_state = random_state

    def select(self, solve: Solver, problem: Problem, requests: Sequence[Request]) -> Selection:
        self._check(requests)
        request = only(requests)
        n_kept = int(np.sum(request.factors_of(problem.n_terms) == 0))
        # After each small regression, BLAS threads would spin on the cores that the scans need.
        with blas_threads(problem.threads, problem.n_rows * n_kept**2):
            return self._iterate(solve, problem, request)

    def _iterate(self, solve: Solver, problem: Problem, request: Request) -> Selection:
        robust = is_robust(self.errors, problem)
        given = request.factors_of(problem.n_terms)
        kept, is_linear = np.flatnonzero(given == 0), problem.family == "least squares"
        scores = (
            StreamedScores(problem, kept, robust)
            if isinstance(problem, StreamedProblem)
            else Scores(problem, kept, robust)
        )
        is_candidate = (given > 0) & np.isfinite(given) & (scores.deviations > 0)
        first = self._first_terms(problem, scores, is_candidate, len(kept))
        fit: Ints | Path = first
        if not is_linear:
            factors = np.full(problem.n_terms, np.inf)
            factors[kept] = factors[first] = 0
            fit = problem.solve(Request(factors=factors).at(0)).path

        seen: set[bytes] = set()
        for _ in range(1 if request.square_root and not robust else self.max_iter):
            spread = scores.spread(fit)
            if robust and self.initial is None and not seen:
                spread = _wary_of_rare(spread, first, scores, problem.n_rows)
            loadings, alpha = self._penalty(problem, scores, (fit, spread), is_candidate, request)
            trial = _loaded(request, problem, loadings, alpha)
            # A refit of a likelihood may separate the data, and leave no residuals to go by.
            path = solve(problem, replace(trial, post=trial.post and is_linear), ()).path
            selected = path.row(0)[0]
            if selected.tobytes() in seen:
                break
            seen.add(selected.tobytes())
            fit = selected if is_linear else path
        if trial.post and not is_linear:
            path = solve(problem, trial, ()).path
        return Selection(trial, replace(path, alphas=np.array([alpha])), loadings=loadings)

    def require_streamable(self) -> None:
        if self.quantile == "simulated":
            raise ValueError(
                "quantile='simulated' needs the rows in memory. On a stream or a Dask collection, "
                "use 'normal', which it nears unless terms are highly correlated"
            )

    def _check(self, requests: Sequence[Request]) -> None:
        require_number("c", self.c, 0, above=True)
        if self.significance is not None:
            require_number("significance, unless None,", self.significance, 0, 0.5, above=True)
        require_choice("quantile", self.quantile, ("normal", "simulated", "log"))
        require_count("max_iter", self.max_iter)
        for name, parameter in (request.penalty for request in requests):
            if (name, parameter) != LASSO and name not in ("scad", "mcp"):
                raise ValueError(
                    f"The plug-in rule has no meaning for this {name} penalty. Use alpha='cv' or a "
                    "number, or else Lasso, SqrtLasso, SCAD, MCP or l1_ratio=1"
                )

    def _first_terms(
        self, problem: Problem, scores: Scores, is_candidate: Bools, n_kept: int
    ) -> Ints:
        if self.initial is not None:
            names = [self.initial] if isinstance(self.initial, str) else self.initial
            if not (np.iterable(names) and all(isinstance(name, str) for name in names)):
                raise ValueError(f"initial must be None or names of terms, not {self.initial!r}")
            everything = problem.in_dictionary(np.arange(problem.n_terms))
            return np.flatnonzero(np.isin(everything, problem.dictionary.index(names)))
        candidates = np.flatnonzero(is_candidate)
        if problem.family != "least squares":
            return candidates[:0]
        # With very few rows, five terms would leave no residuals.
        count = np.clip((problem.n_rows - problem.n_absorbed - n_kept) // 2, 0, _INITIAL_TERMS)
        pulls = np.abs(scores.covariances()[candidates]) / scores.deviations[candidates]
        return candidates[_largest(pulls, int(count))]

    def _penalty(
        self,
        problem: Problem,
        scores: Scores,
        regression: tuple[Ints | Path, Spread],
        is_candidate: Bools,
        request: Request,
    ) -> tuple[Floats, float]:
        """The loadings and alpha at a fit's residuals, given their spread."""
        n, p = problem.n_rows, max(int(is_candidate.sum()), 1)
        fit, (loadings, sigma) = regression
        loadings = np.where(is_candidate, loadings, 0)
        significance = self.significance or 0.1 / np.log(max(scores.n_clusters or n, 2))
        quantile = self.c * bonferroni(significance, p)
        if self.quantile == "log":
            quantile = np.sqrt(2 * np.log(max(p * n, 2)))
        elif self.quantile == "simulated" and loadings.any():
            maxima = scores.maxima(fit, loadings, _DRAWS, self.random_state)
            quantile = self.c * np.quantile(maxima, 1 - significance)
        least = np.where(is_candidate, scores.deviations, 0)
        if request.square_root:
            loadings = loadings / (sigma or 1)
        else:
            least *= _LEAST_NOISE * scores.y_deviation or 1
        return np.maximum(loadings, least), float(quantile / np.sqrt(n))


def bonferroni(significance: float, count: int) -> float:
    """The size that any of `count` standard normals passes with at most this probability."""
    return -float(ndtri(significance / (2 * count)))


def is_robust(errors: object, problem: Problem) -> bool:
    """Whether a value of `errors` asks for robust loadings."""
    robust = require_choice("errors", errors, ("robust", "iid")) == "robust"
    if not robust and problem.is_clustered:
        raise ValueError("errors='iid' contradicts clusters: use errors='robust', or omit clusters")
    return robust


def _wary_of_rare(spread: Spread, terms: Ints, scores: Scores, n_rows: int) -> Spread:
    """At least the iid loadings, if the first regression has a rare one among its `terms`.

    Such a term fits its own few rows. That shrinks the robust loadings of all terms on those rows,
    until even noise would select them.
    """
    iid = spread.sigma * scores.deviations
    if not len(terms) or (spread.loadings >= _HARMLESS_SHARE * iid).all():
        return spread
    is_rare = scores.kurtoses(np.sort(terms)) > max(1 / _RARE_SHARE, n_rows / _RARE_ROWS)
    return Spread(np.maximum(spread.loadings, iid), spread.sigma) if is_rare.any() else spread


def _loaded(request: Request, problem: Problem, loadings: Floats, alpha: float) -> Request:
    """The request whose penalty is `alpha * factor * loading * |b|`."""
    given, is_loaded = request.factors_of(problem.n_terms), loadings > 0
    ratios = loadings[is_loaded] / problem.scales[1][is_loaded]
    # The solver's tolerance is a share of its alpha, which must therefore carry the units of y.
    unit = float(np.median(ratios)) if len(ratios) else 1.0
    factors = np.where(given == 0, 0, np.inf)
    factors[is_loaded] = given[is_loaded] * (ratios if request.standardize else loadings[is_loaded])
    if request.bounds is not None:
        # A term that its bounds hold away from 0 cannot be left out.
        is_forced = ~is_loaded & ((request.bounds[0] > 0) | (request.bounds[1] < 0))
        factors[is_forced] = given[is_forced] * unit
    return replace(request, factors=factors / unit).at(alpha * unit)
