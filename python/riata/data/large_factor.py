"""Least squares on terms that are mostly the levels of one factor.

No two levels share a row, so their own covariances are a diagonal less `outer(centres, centres)`.
That has a closed-form inverse, and the other terms, which are few, are regressed on the levels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riata.data.covariances import SPANNED, Covariances, Span, whiten
from riata.data.variables import Variables
from riata.support.limits import require_memory
from riata.support.types import Bools, Floats, Ints

# With fewer levels than this, their whole matrix costs no more.
FEW_LEVELS = 64


@dataclass(frozen=True, eq=False)
class FactorCovariances(Covariances):
    """Only the terms that are no levels have `rows`."""

    is_level: Bools
    all_deviations: Floats

    @property
    def deviations(self) -> Floats:
        return self.all_deviations

    @cached_property
    def matrix(self) -> Floats:
        return self.block(self.terms, self.terms)

    @cached_property
    def _levels(self) -> tuple[Floats, Floats]:
        """The centre and the mean square of each level that varies; 0 for the other terms."""
        centres = np.where(self.is_level & (self.deviations > 0), self.centres, 0)
        return centres, self.is_level * self.deviations**2 + centres**2

    def block(self, rows: Ints, columns: Ints) -> Floats:
        require_memory(24 * len(rows) * len(columns), "A Gram matrix")
        rows, columns, (centres, squares) = self.places(rows), self.places(columns), self._levels
        out = (rows[:, None] == columns) * squares[columns] - np.outer(
            centres[rows], centres[columns]
        )
        stored = np.cumsum(~self.is_level) - 1
        for own, first, second in (out, rows, columns), (out.T, columns, rows):
            is_other = ~self.is_level[first]
            own[is_other] = self.rows[stored[first[is_other]]][:, second]
        return np.asarray(out)

    def between(self, left: Variables, right: Variables) -> Floats:
        coefs, (centres, squares) = right.over(self.terms), self._levels
        images = self.rows.T @ coefs[~self.is_level]
        images += squares[:, None] * coefs - np.outer(centres, centres @ coefs)
        images[~self.is_level] = self.rows @ coefs
        images = images[self.places(left.terms)]
        return images if left.coefs is None else left.coefs.T @ images

    def span(self, terms: Ints, least: float = SPANNED) -> Span:
        if self.is_level[self.places(terms)].sum() < FEW_LEVELS:
            return super().span(terms, least)
        return self._eliminated(terms, np.zeros(len(self.terms)), least)

    def dof(self, terms: Ints, ridges: Floats) -> float:
        """Those of the regression on some terms, with these added to their variances."""
        added = np.zeros(len(self.terms))
        added[self.places(terms)] = ridges
        span = self._eliminated(terms, added, SPANNED)
        levels = 1 / span.squares + (span.centres / span.squares) ** 2 / span.rest
        others = added[self.places(span.beyond.terms)] @ (span.beyond.matrix**2).sum(axis=1)
        return float(span.rank - added[self.places(span.levels)] @ levels - others)

    def _eliminated(self, terms: Ints, ridges: Floats, least: float) -> FactorSpan:
        places = np.sort(self.places(terms))
        places = places[self.deviations[places] > 0]
        levels, others = places[self.is_level[places]], places[~self.is_level[places]]
        centres, squares = self._levels[0][levels], self._levels[1][levels] + ridges[levels]
        if 1 - centres @ (centres / squares) <= SPANNED**2:
            levels, centres, squares = levels[:-1], centres[:-1], squares[:-1]
        span = FactorSpan(self, Variables.of([]), self.terms[levels], centres, squares)
        crossed = self.block(span.levels, self.terms[others])
        slopes = span.level_slopes(crossed)
        within = self.block(self.terms[others], self.terms[others]) - crossed.T @ slopes
        within += np.diag(ridges[others])
        floors = self.floors(self.terms[others], least) * self.deviations[others] ** 2
        order, root = whiten(within, floors / np.diag(within).clip(1e-300), self.threads)
        own = self.terms[np.append(levels, others[order])]
        beyond = Variables.of(own, np.vstack([-slopes[:, order] @ root, root]))
        return FactorSpan(self, beyond, span.levels, centres, squares)


@dataclass(frozen=True, eq=False)
class FactorSpan(Span):
    """Its `beyond` are only what the other terms add to the levels."""

    levels: Ints
    centres: Floats
    squares: Floats

    @cached_property
    def rest(self) -> float:
        """The share of the weight that the intercept has to itself; 1 if there is none."""
        return float(1 - self.centres @ (self.centres / self.squares))

    @cached_property
    def basis(self) -> Variables:
        """Each level beyond those before it, as in Helmert's contrasts, and then the others."""
        require_memory(32 * self.rank**2, f"Least squares on {self.rank:,} terms")
        slopes = self.centres / self.squares
        rests = 1 - np.append(0, np.cumsum(self.centres * slopes))
        coefs = np.triu(np.outer(slopes, self.centres / rests[:-1]), 1) + np.eye(len(slopes))
        coefs /= np.sqrt(self.squares * rests[1:] / rests[:-1])
        return Variables.stack([Variables.of(self.levels, coefs), self.beyond])

    def level_slopes(self, covariances: Floats) -> Floats:
        slopes = self.centres / self.squares
        return covariances / self.squares[:, None] + np.outer(
            slopes, slopes @ covariances / self.rest
        )

    def slopes(self, targets: Variables) -> Floats:
        slopes = super().slopes(targets)
        covariances = self.covariances.between(Variables.of(self.levels), targets)
        slopes[self.terms.searchsorted(self.levels)] += self.level_slopes(covariances)
        return slopes

    def row_basis(self) -> tuple[Variables, Variables, float]:
        """A row's leverage needs only its own level's column, so one variable serves for all."""
        inverses, rest = 1 / np.sqrt(self.squares), 1 / np.sqrt(self.rest)
        mean = self.centres @ inverses + np.sqrt(self.rest)
        return self.beyond, Variables.of(self.levels, (inverses - rest)[:, None]), float(mean)
