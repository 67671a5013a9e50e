"""Alpha from theory (Belloni, Chen, Chernozhukov and Hansen, 2012).

With n rows and p penalised terms that vary, term j is penalised by `alpha * loading_j * |b_j|`:

    alpha = c * Phi^-1(1 - significance / (2 p)) / sqrt(n)

A loading is `sqrt(n)` times the standard error of the term's score, so that noise alone passes the
penalty of any term with probability under `significance`. Loadings need residuals, so the two are
found in turn, until a set of selected terms comes up for the second time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from riata.basis.terms import find
from riata.data import Problem
from riata.data.clusters import count_clusters
from riata.data.scores import Partialled
from riata.rules.loadings import Spread
from riata.rules.rule import Rule, Selection, Solver, only
from riata.rules.screening import largest
from riata.solvers import Request
from riata.solvers.descent import descend
from riata.storage import public
from riata.support.checks import require_choice, require_count, require_number
from riata.support.threads import blas_threads
from riata.support.types import Bools, Floats, Ints

_INITIAL_TERMS = 5
# A term is rare if its kurtosis is that of an indicator of under this share and number of rows.
_RARE_SHARE, _RARE_ROWS = 0.05, 50
# The default margin `c` covers robust loadings down to this share of the iid ones.
_HARMLESS_SHARE = 0.9
_DRAWS = 2000
# Below this share of y's own deviation, residuals are rounding, and cannot set a penalty.
_LEAST_NOISE = 1e-7


@public
@dataclass(eq=False, repr=False)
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
        and none for any loss but least squares.
    max_iter : int
        The most fits.
    random_state : int, RandomState or None
        Seeds the simulated quantile.
    """

    errors: str = "robust"
    c: float = 1.1
    significance: float | None = None
    quantile: str = "normal"
    initial: Any = None
    max_iter: int = 15
    random_state: Any = 0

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
        terms, is_linear = (
            Partialled(problem, np.flatnonzero(given == 0)),
            problem.loss.is_quadratic,
        )
        is_candidate = (given > 0) & np.isfinite(given) & (terms.deviations > 0)
        first = self._first_terms(terms, is_candidate)
        if is_linear:
            spread = Spread.of_regression(terms, first, robust)
        else:
            factors = np.full(problem.n_terms, np.inf)
            factors[terms.kept] = factors[first] = 0
            start = descend(problem, Request(factors=factors).at(0)).path
            spread = Spread.of_likelihood(terms, start.predictor(0), robust)
        if robust and self.initial is None:
            spread = _wary_of_rare(spread, first, terms)

        seen: set[bytes] = set()
        for step in range(self.max_iter, 0, -1):
            loadings, alpha = self._penalty(terms, spread, is_candidate, request)
            trial = _loaded(request, problem, loadings, alpha)
            # A refit of a likelihood may separate the data, and leave no residuals to go by.
            path = solve(problem, replace(trial, post=trial.post and is_linear)).path
            selected = path.row(0)[0]
            if selected.tobytes() in seen or step == 1 or (request.square_root and not robust):
                break
            seen.add(selected.tobytes())
            if is_linear:
                spread = Spread.of_regression(terms, selected, robust)
            else:
                spread = Spread.of_likelihood(terms, path.predictor(0), robust)
        if trial.post and not is_linear:
            path = solve(problem, trial).path
        return Selection(problem, trial, replace(path, alphas=np.array([alpha])), loadings=loadings)

    def needs_all_rows(self) -> str | None:
        return "quantile='simulated'" if self.quantile == "simulated" else None

    def _check(self, requests: Sequence[Request]) -> None:
        require_number("c", self.c, 0, above=True)
        if self.significance is not None:
            require_number("significance, unless None,", self.significance, 0, 0.5, above=True)
        require_choice("quantile", self.quantile, ("normal", "simulated", "log"))
        require_count("max_iter", self.max_iter)
        for penalty in (request.penalty for request in requests):
            if not penalty.starts_as_lasso:
                raise ValueError(
                    f"The plug-in rule has no meaning for {penalty.description}. Use alpha='cv' "
                    "or a number, or else Lasso, SqrtLasso, SCAD, MCP or l1_ratio=1"
                )

    def _first_terms(self, terms: Partialled, is_candidate: Bools) -> Ints:
        problem, n_kept = terms.problem, len(terms.kept)
        if self.initial is not None:
            names = [self.initial] if isinstance(self.initial, str) else self.initial
            if not (np.iterable(names) and all(isinstance(name, str) for name in names)):
                raise ValueError(f"initial must be None or names of terms, not {self.initial!r}")
            named = problem.dictionary.terms[problem.dictionary.index(names)]
            return np.setdiff1d(find(problem.terms.table, named), [-1])
        candidates = np.flatnonzero(is_candidate)
        if not problem.loss.is_quadratic:
            return candidates[:0]
        # With very few rows, five terms would leave no residuals.
        count = np.clip((problem.n_rows - problem.n_absorbed - n_kept) // 2, 0, _INITIAL_TERMS)
        correlations = np.abs(terms.covariances()[candidates]) / terms.deviations[candidates]
        return candidates[largest(correlations, int(count))]

    def _penalty(
        self, terms: Partialled, spread: Spread, is_candidate: Bools, request: Request
    ) -> tuple[Floats, float]:
        """The loadings and alpha at a fit's residuals, given their spread."""
        problem = terms.problem
        n, p = problem.n_rows, max(int(is_candidate.sum()), 1)
        loadings = np.where(is_candidate, spread.loadings, 0)
        n_units = n if spread.clusters is None else count_clusters(problem) or n
        significance = self.significance or 0.1 / np.log(max(n_units, 2))
        quantile = self.c * bonferroni(significance, p)
        if self.quantile == "log":
            quantile = np.sqrt(2 * np.log(max(p * n, 2)))
        elif self.quantile == "simulated" and loadings.any():
            maxima = spread.maxima(loadings, _DRAWS, self.random_state)
            quantile = self.c * np.quantile(maxima, 1 - significance)
        least = np.where(is_candidate, terms.deviations, 0)
        if request.square_root:
            loadings = loadings / (spread.sigma or 1)
        else:
            least *= (
                _LEAST_NOISE
                * (problem.scales.deviations[-1] if problem.loss.is_quadratic else spread.sigma)
                or 1
            )
        return np.maximum(loadings, least), float(quantile / np.sqrt(n))


def bonferroni(significance: float, count: int) -> float:
    """The size that any of `count` standard normals passes with at most this probability."""
    return -float(ndtri(significance / (2 * count)))


def is_robust(errors: object, problem: Problem) -> bool:
    """Whether a value of `errors` asks for robust loadings."""
    robust = require_choice("errors", errors, ("robust", "iid")) == "robust"
    if not robust and problem.clusters:
        raise ValueError("errors='iid' contradicts clusters: use errors='robust', or omit clusters")
    return robust


def _wary_of_rare(spread: Spread, first: Ints, terms: Partialled) -> Spread:
    """At least the iid loadings, if the first regression has a rare one among its terms.

    Such a term fits its own few rows. That shrinks the robust loadings of all terms on those rows,
    until even noise would select them.
    """
    iid = spread.sigma * terms.deviations
    if not len(first) or (spread.loadings >= _HARMLESS_SHARE * iid).all():
        return spread
    is_rare = terms.kurtoses(np.sort(first)) > max(
        1 / _RARE_SHARE, terms.problem.n_rows / _RARE_ROWS
    )
    return replace(spread, loadings=np.maximum(spread.loadings, iid)) if is_rare.any() else spread


def _loaded(request: Request, problem: Problem, loadings: Floats, alpha: float) -> Request:
    """The request whose penalty is `alpha * factor * loading * |b|`."""
    given, is_loaded = request.factors_of(problem.n_terms), loadings > 0
    ratios = loadings[is_loaded] / problem.scales.deviations[:-1][is_loaded]
    # The solver's tolerance is a share of its alpha, which must therefore carry the units of y.
    unit = float(np.median(ratios)) if len(ratios) else 1.0
    factors = np.where(given == 0, 0, np.inf)
    factors[is_loaded] = given[is_loaded] * (ratios if request.standardize else loadings[is_loaded])
    if request.bounds is not None:
        # A term that its bounds hold away from 0 cannot be left out.
        is_forced = ~is_loaded & ((request.bounds[0] > 0) | (request.bounds[1] < 0))
        factors[is_forced] = given[is_forced] * unit
    return replace(request, factors=factors / unit).at(alpha * unit)
