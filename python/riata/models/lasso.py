"""The lasso, the square-root lasso, ridge and the elastic net."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

from riata import penalties
from riata.data import Problem
from riata.losses import Logistic, Poisson
from riata.models.penalised import AnyLoss, Penalised
from riata.models.term_options import read_ridge_factors
from riata.rules import Rule, Selection
from riata.solvers import Request
from riata.storage import public
from riata.support.checks import one_or_more, require_number
from riata.support.types import Floats


@public
@dataclass(eq=False, repr=False, kw_only=True)
class Lasso(AnyLoss):
    """Minimises the mean loss plus `alpha * sum(factor * sd * abs(coef))`."""


@public
@dataclass(eq=False, repr=False, kw_only=True)
class SqrtLasso(Penalised):
    """Minimises `sqrt(RSS / n) + alpha * sum(factor * sd * abs(coef))`.

    Its alpha has no units, so the plug-in rule needs no estimate of the noise. After `fit`,
    `interpolates_` says whether alpha was so small that the residuals vanished.
    """

    alpha: float | str | Rule = field(default="plugin", kw_only=False)

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        return [replace(request, square_root=True)]

    def _report(self, selection: Selection) -> None:
        super()._report(selection)
        self.interpolates_ = bool(selection.path.saturated[selection.index])
        if self.interpolates_:
            warnings.warn(
                f"The square-root lasso interpolates the data at alpha={self.alpha_:.4g}, so its "
                "sigma was held at 1e-4 of the null model's. Unless y has no noise, raise alpha",
                UserWarning,
                stacklevel=3,
            )


@public
@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(AnyLoss):
    """Minimises the mean loss plus `alpha * sum(factor * (sd * coef) ** 2) / 2`.

    For least squares the whole path comes exactly from one decomposition, and so does `CV("loo")`,
    whose folds keep the standard deviations of all rows. With `bounds`, or with over 4,000 rows and
    over 4,000 terms, it is solved by iteration, to `tol`.
    """

    @property
    def penalty(self) -> str:
        return "l2"

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        return [replace(request, penalty=penalties.Ridge())]


def _mixed(request: Request, l1_ratio: float, ridge_factors: Floats | None) -> Request:
    request = replace(request, penalty=penalties.ElasticNet(l1_ratio))
    if ridge_factors is None or l1_ratio == 1:
        return request
    # With no lasso part they are plain factors, which ridge's direct solvers take too.
    if l1_ratio == 0:
        return replace(request, factors=request.factors_of(len(ridge_factors)) * ridge_factors)
    return replace(request, ridge_factors=ridge_factors)


class _Mixed(Penalised):
    """An estimator whose penalty mixes the lasso's with ridge's."""

    l1_ratio: Any
    ridge_factor: Any

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        ratios = [require_number("l1_ratio", own, 0, 1) for own in one_or_more(self.l1_ratio)]
        own = read_ridge_factors(self.ridge_factor, problem)
        return [_mixed(request, ratio, own) for ratio in ratios]

    def _report(self, selection: Selection) -> None:
        super()._report(selection)
        self.l1_ratio_ = selection.request.penalty.parameter


@public
@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNet(AnyLoss, _Mixed):
    """`l1_ratio` of the lasso's penalty, plus the rest of ridge's.

    Parameters
    ----------
    l1_ratio : float or list
        The lasso's share of the penalty, from 0 to 1. A list is searched along with alpha, and
        `l1_ratio_` is the choice.
    ridge_factor : array over terms, dict by term name, or None
        Multiplies only the ridge part of each term's penalty, where `penalty_factor` multiplies
        both parts. Each must be above 0 and finite.
    """

    l1_ratio: Any = 0.5
    ridge_factor: Any = None


@public
@dataclass(eq=False, repr=False, kw_only=True)
class LogisticLasso(_Mixed):
    """The elastic net with `loss="logistic"`, for any labels. By default it is the lasso.

    Parameters
    ----------
    l1_ratio : float or list
        The lasso's share of the penalty. A list is searched along with alpha.
    ridge_factor : array over terms, dict by term name, or None
        Multiplies only the ridge part of each term's penalty, where `penalty_factor` multiplies
        both parts. Each must be above 0 and finite.
    class_weight : None, "balanced" or dict by class
        Multiplies the weight of each row. "balanced" gives all classes the same total.
    """

    l1_ratio: Any = 1
    ridge_factor: Any = None
    class_weight: Any = None
    _given_loss = Logistic.name


@public
@dataclass(eq=False, repr=False, kw_only=True)
class PoissonLasso(_Mixed):
    """The elastic net with `loss="poisson"`, for any y from 0 up. By default it is the lasso.

    Parameters
    ----------
    l1_ratio : float or list
        The lasso's share of the penalty. A list is searched along with alpha.
    ridge_factor : array over terms, dict by term name, or None
        Multiplies only the ridge part of each term's penalty, where `penalty_factor` multiplies
        both parts. Each must be above 0 and finite.
    """

    l1_ratio: Any = 1
    ridge_factor: Any = None
    _given_loss = Poisson.name
