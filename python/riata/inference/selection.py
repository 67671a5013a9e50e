"""Chooses the controls that predict a variable.

With `alpha="auto"` they are those of the plug-in rule and of cross-validation together: the first
finds strong controls among very many, and the second finds many faint ones. For a treatment it
selects widely, near the least held-out loss, since a control too many only widens the interval.
For y it keeps to one standard error, since noise that is chosen for y biases the effect.

Rows count as independent here, unless whole clusters are treated: then noise that a cluster shares
would let the controls span the treatment.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riata.data import Problem, Variables
from riata.data.dependence import Dependence
from riata.data.folds import split
from riata.results.curves import pool
from riata.results.path import Path
from riata.rules import PlugIn, Rule, as_rule
from riata.solvers import Paths, Request
from riata.solvers.descent import descend
from riata.support.types import Floats, Ints

_FOLDS = 5
# Cross-validation may add one term for each so many free rows, or clusters.
_ROWS_PER_TERM = 3
# For a treatment, the margin with as many candidates as rows. With fewer it is less.
_WIDE_MARGIN = 1 / 3
_ROUGH = 1e-3


def rule_of(alpha: object) -> Rule:
    """The rule that `alpha` stands for, or for "auto" the first of its two."""
    return PlugIn() if is_auto(alpha) else as_rule(alpha)


def is_auto(alpha: object) -> bool:
    return isinstance(alpha, str) and alpha == "auto"


def is_published(alpha: object) -> bool:
    return isinstance(alpha, PlugIn) and not alpha.small_sample


@dataclass(frozen=True, eq=False)
class Selector:
    """The lassos on one problem, which share its folds and its moments."""

    alpha: float | str | Rule
    given: Problem
    by_cluster: bool = False
    """Whether to heed the dependence of the rows, as any rule but the guarded plug-in does."""

    def selects(self, candidates: Ints, kept: Ints) -> bool:
        return self.alpha != 0 and len(np.setdiff1d(candidates, kept)) > 0

    @cached_property
    def problem(self) -> Problem:
        """The given one, with any moments that its folds have."""
        return self._whole.with_dependence(self.given.dependence)

    def select(
        self, variable: Variables | None, candidates: Ints, kept: Ints, *, widely: bool = False
    ) -> Ints:
        """The kept terms, and the candidates that predict a variable, or y under the loss."""
        return self.fit(variable, candidates, kept, widely=widely)[0]

    def select_each(self, variables: Variables, candidates: Ints, kept: Ints) -> list[Ints]:
        """For y, and then for each treatment."""
        each = range(len(variables))
        return [self.select(variables[k], candidates, kept, widely=k > 0) for k in each]

    def fit(
        self, variable: Variables | None, candidates: Ints, kept: Ints, *, widely: bool = False
    ) -> tuple[Ints, Path | None]:
        """Those terms, and a penalised fit of the variable unless none was needed."""
        if not self.selects(candidates, kept):
            return np.union1d(candidates, kept), None
        factors = np.full(self.given.n_terms, np.inf)
        factors[candidates], factors[kept] = 1, 0
        whole = self._whole if variable is None else self._whole.with_response(variable)
        request = Request(post=whole.loss.is_quadratic, factors=factors)
        selection = rule_of(self.alpha).select(_solve, whole, [request])
        path = selection.path.at(selection.index)
        terms = np.union1d(path.row(0)[0], kept)
        if (folded := self._folded) is None:
            return terms, path
        folded = folded if variable is None else folded.with_response(variable)
        margin = (
            min((len(candidates) + whole.n_unlisted) / whole.n_rows, 1) * _WIDE_MARGIN
            if widely
            else 1
        )
        path = self._cross_validate(folded, factors, margin) or path
        return np.union1d(terms, path.row(0)[0]), path

    def _cross_validate(self, folded: Problem, factors: Floats, margin: float) -> Path | None:
        """The smallest model whose loss is within `margin` standard errors of the least."""
        whole, n_kept = self._whole, int(np.sum(factors == 0))
        free = folded.dependence.count or whole.effective_rows - whole.n_absorbed - n_kept
        limit = n_kept + int(max(free, 0)) // _ROWS_PER_TERM
        paths = descend(folded, Request(factors=factors, max_terms=limit, tol=_ROUGH), warns=False)
        if not paths.fold_weights.any():
            return None
        losses = np.where(paths.path.sizes <= limit, paths.fold_losses, np.inf)
        mean, se = pool(losses, paths.fold_weights)
        best = np.argmin(mean)
        return paths.path.at(int(np.argmax(mean <= mean[best] + margin * se[best])))

    @cached_property
    def _base(self) -> Problem:
        rule = rule_of(self.alpha)
        by_row = isinstance(rule, PlugIn) and rule.small_sample and not self.by_cluster
        return self.given.with_dependence(Dependence()) if by_row else self.given

    @cached_property
    def _folded(self) -> Problem | None:
        count = min(_FOLDS, self._base.dependence.count or self._base.n_rows // 2)
        if not is_auto(self.alpha) or count < 2:
            return None
        folded = split(self._base, count, 0)
        folded.read_moments()
        return folded

    @cached_property
    def _whole(self) -> Problem:
        if self._folded is None:
            self._base.read_moments()
        return self._base if self._folded is None else self._folded.training(None)


def _solve(problem: Problem, request: Request) -> Paths:
    paths = descend(problem, request, warns=False)
    paths.warn_if_unconverged(request.tol)
    return paths
