"""What all rules for alpha share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sklearn.base import BaseEstimator

from riata.data import Problem
from riata.results.curves import CriterionCurve, CVCurve
from riata.results.path import Path
from riata.results.review import HeldOut
from riata.solvers import Paths, Request
from riata.support.types import Floats

# An estimator's way of computing paths, screening included.
Solver: TypeAlias = Callable[[Problem, Request], Paths]


@dataclass(frozen=True)
class Selection:
    """A path, the point on it that was chosen, and the evidence for that choice."""

    problem: Problem
    """On all rows. It may have moments that the rule has read."""
    request: Request
    path: Path
    index: int = 0
    cv: CVCurve | None = None
    ic: CriterionCurve | None = None
    loadings: Floats | None = None
    held_out: HeldOut | None = None

    def settled(self, solve: Solver) -> Selection:
        """With the chosen point as a fit at that alpha alone gives it, if paths could differ."""
        if self.request.penalty.is_convex or len(self.path.alphas) == 1:
            return self
        alone = solve(self.problem, self.request.at(self.path.alphas[self.index])).path
        return replace(self, path=self.path.with_point(self.index, alone))


class Rule(BaseEstimator):
    """A way to choose alpha. Its parameters can be searched, as `alpha__rule` and the like."""

    def select(self, solve: Solver, problem: Problem, requests: Sequence[Request]) -> Selection:
        """Choose alpha and, if there are several `requests`, one of them."""
        raise NotImplementedError

    def needs_all_rows(self) -> str | None:
        """The setting, if any, for which a stream is to be refused before it is read."""
        return None

    def allows_screening(self) -> bool:
        """Whether it stays valid if `screen` has picked the terms."""
        return True


def only(requests: Sequence[Request]) -> Request:
    """The one request of a rule that cannot compare several."""
    if len(requests) > 1:
        raise ValueError(
            "Choosing among several values of a penalty's own parameter needs alpha='cv' or a "
            "criterion; with this alpha, give that parameter as one number"
        )
    return requests[0]


@dataclass(eq=False, repr=False)
class Fixed(Rule):
    """An alpha that is given."""

    alpha: float

    def select(self, solve: Solver, problem: Problem, requests: Sequence[Request]) -> Selection:
        request = only(requests).at(self.alpha)
        return Selection(problem, request, solve(problem, request).path)
