"""The adaptive lasso (Zou, 2006)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riata._checks import require_count, require_flag, require_number
from riata._types import Floats, Ints
from riata.direct.samples import each_fold, penalty_units
from riata.engine import LASSO, Paths, Request, Split
from riata.estimators.lasso import Lasso
from riata.estimators.penalised import PenalisedRegressor
from riata.problem import Problem
from riata.rules import Rule, as_rule

# What both stages share: the terms, the data and the run.
_INHERITED = (
    "basis",
    "keep",
    "penalty_factor",
    "bounds",
    "extrapolate",
    "fit_intercept",
    "progress",
    "n_jobs",
)


class AdaptiveLasso(PenalisedRegressor):
    """The lasso, with each factor divided by a first fit's `abs(sd * coef) ** power`.

    A term that the first fit leaves out stays out. Each CV fold has a first fit of its own.

    Parameters
    ----------
    power : float, above 0
        How much more lightly terms with large first coefficients are penalised.
    initial : penalised regressor or None
        The first fit, such as `Ridge("aicc")` or `Lasso(0)`; `Lasso("aicc")` by default. It gets
        this estimator's terms, factors and bounds.
    """

    def __init__(
        self,
        alpha: float | str | Rule = "cv",
        *,
        power: float = 1,
        initial: PenalisedRegressor | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(alpha, **shared)
        self.power = power
        self.initial = initial

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        power = require_number("power", self.power, 0, above=True)
        return [replace(request, penalty=("adaptive lasso", power))]

    def _first_stage(self) -> PenalisedRegressor:
        if self.initial is None:
            return Lasso("aicc", standardize=self.standardize, tol=self.tol, max_iter=self.max_iter)
        if not isinstance(self.initial, PenalisedRegressor):
            raise ValueError(
                "initial must be None or one of riata's penalised regressors, such as "
                f"Ridge('aicc'), not {self.initial!r}"
            )
        default = Lasso()
        for name in _INHERITED:
            if repr(getattr(self.initial, name)) not in (
                repr(getattr(owner, name)) for owner in (default, self)
            ):
                raise ValueError(f"initial takes its {name} from AdaptiveLasso: set it there")
        return self.initial

    def _solve(self, problem: Problem, request: Request, splits: Sequence[Split]) -> Paths:
        first, power, samples = self._first_stage(), request.penalty[1], (*splits, None)
        given = [request.factors_of(problem.n_terms, k) for k in (*range(len(splits)), None)]
        settings = Request(
            standardize=require_flag("standardize", first.standardize),
            post=require_flag("post", first.post),
            tol=require_number("tol", first.tol, 0, 1, above=True),
            max_iter=require_count("max_iter", first.max_iter),
        )

        def first_fit(sample: int) -> tuple[Ints, Floats]:
            """The terms that a sample's first fit selects, and their sizes."""
            training = problem.training(samples[sample])
            own = replace(settings, factors=given[sample], bounds=request.bounds)
            chosen = first._select(as_rule(first.alpha), training, first._requests(own, training))
            terms, coefs = chosen.path.row(chosen.index)
            places = chosen.path.used().searchsorted(terms)
            deviations = chosen.path.known_deviations(training.deviations)[places]
            return terms, np.abs(coefs) * penalty_units(deviations, request)

        work = 100 * problem.n_rows * problem.n_terms
        fits = each_fold(first_fit, len(samples), request, problem, work)
        union = np.unique(np.concatenate([np.flatnonzero(given[-1] == 0), *(f[0] for f in fits)]))
        # The solver's tolerance is a share of alpha, so factors must not carry the units of y.
        terms, sizes = fits[-1]
        unit = float(sizes[given[-1][terms] > 0].max(initial=0)) or 1.0

        def adapt(factors: Floats, terms: Ints, sizes: Floats) -> Floats:
            strengths = np.zeros(len(union))
            strengths[np.searchsorted(union, terms)] = (sizes / unit) ** power
            adapted = np.where(factors[union] == 0, 0, np.inf)
            np.divide(factors[union], strengths, out=adapted, where=strengths > 1e-100)
            return adapted

        *folds, factors = (adapt(own, *fit) for own, fit in zip(given, fits, strict=True))
        alphas = None if request.alphas is None else request.alphas / unit**power
        second = replace(request.restricted(union), factors=factors, fold_factors=folds)
        second = replace(second, penalty=LASSO, alphas=alphas)
        paths = super()._solve(problem.restricted(union), second, splits)
        alphas = paths.path.alphas * unit**power if request.alphas is None else request.alphas
        paths = replace(paths, path=replace(paths.path, alphas=alphas))
        return paths.widened(union, problem.n_terms)
