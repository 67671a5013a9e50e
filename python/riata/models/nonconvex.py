"""Penalties that shrink large coefficients less than the lasso does.

A non-convex objective can have several local minima. The fit at any alpha is the one that a
warm-started path from the null model reaches.
"""

from dataclasses import dataclass, replace

from riata import penalties
from riata.data import Problem
from riata.models.penalised import AnyLoss
from riata.solvers import Request
from riata.storage import public
from riata.support.checks import require_number


@public
@dataclass(eq=False, repr=False, kw_only=True)
class SCAD(AnyLoss):
    """Fan and Li's smoothly clipped absolute deviation.

    Parameters
    ----------
    gamma : float, above 2
        A standardised coefficient beyond `gamma * alpha` is not shrunk.
    """

    gamma: float = 3.7

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        gamma = require_number("gamma", self.gamma, 2, above=True)
        return [replace(request, penalty=penalties.SCAD(gamma))]


@public
@dataclass(eq=False, repr=False, kw_only=True)
class MCP(AnyLoss):
    """Zhang's minimax concave penalty.

    Parameters
    ----------
    gamma : float, above 1
        A standardised coefficient beyond `gamma * alpha` is not shrunk.
    """

    gamma: float = 3

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        gamma = require_number("gamma", self.gamma, 1, above=True)
        return [replace(request, penalty=penalties.MCP(gamma))]


@public
@dataclass(eq=False, repr=False, kw_only=True)
class Bridge(AnyLoss):
    """The penalty `alpha * sum(factor * abs(sd * coef) ** q)`.

    Parameters
    ----------
    q : float, above 0 and at most 2
        Up to 1 it selects terms, and from 1 up it is convex.
    """

    q: float = 0.5

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        q = require_number("q", self.q, 0, 2, above=True)
        return [replace(request, penalty=penalties.LASSO if q == 1 else penalties.Bridge(q))]
