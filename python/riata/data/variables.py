"""Linear combinations of the terms and y, such as predictions and residuals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riata.support.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Variables:
    """`(Z[:, terms] - centres) @ coefs + constants + effects[levels]`, a column for each variable.

    Terms are sorted, and y counts as the term after the last. Arithmetic drops all but the terms
    and their coefficients: `Problem.centred` then restores the rest.
    """

    terms: Ints
    coefs: Floats | None
    """None makes each term a variable."""
    constants: Floats
    centres: Floats | None = None
    effects: Floats | None = None
    limits: Floats | None = None
    """For each term: the (low, high) that it is held within, then its range if it is straight."""
    sum_limits: Floats | None = None

    @classmethod
    def of(cls, terms: Any, coefs: Floats | None = None) -> Variables:
        """From distinct terms in any order. By default each is a variable."""
        terms = np.asarray(terms, dtype=np.int64)
        if (np.diff(terms) < 0).any():
            order = terms.argsort()
            terms, coefs = terms[order], (np.eye(len(terms)) if coefs is None else coefs)[order]
        return cls(terms, coefs, np.zeros(len(terms) if coefs is None else coefs.shape[1]))

    @classmethod
    def stack(cls, parts: Sequence[Variables]) -> Variables:
        terms = np.unique(np.concatenate([part.terms for part in parts]))
        return cls.of(terms, np.hstack([part.over(terms) for part in parts]))

    def over(self, terms: Ints) -> Floats:
        """The coefficients of some sorted terms, which include its own."""
        coefs = np.zeros((len(terms), len(self)))
        coefs[terms.searchsorted(self.terms)] = self.matrix
        return coefs

    @property
    def matrix(self) -> Floats:
        return np.eye(len(self)) if self.coefs is None else self.coefs

    def __len__(self) -> int:
        return len(self.constants)

    def __getitem__(self, chosen: int | slice | Ints) -> Variables:
        """Some of the variables, whole."""
        chosen = np.atleast_1d(np.arange(len(self))[chosen])
        effects = None if self.effects is None else self.effects[:, chosen]
        own = replace(self, constants=self.constants[chosen], effects=effects)
        if self.coefs is None:
            return replace(own, terms=self.terms[chosen])
        return replace(own, coefs=self.coefs[:, chosen])

    def __matmul__(self, matrix: Floats) -> Variables:
        return Variables.of(self.terms, matrix if self.coefs is None else self.coefs @ matrix)

    def __mul__(self, factors: Floats | float) -> Variables:
        return Variables.of(self.terms, self.matrix * factors)

    def __add__(self, other: Variables) -> Variables:
        terms = np.union1d(self.terms, other.terms)
        return Variables.of(terms, self.over(terms) + other.over(terms))

    def __sub__(self, other: Variables) -> Variables:
        return self + other * -1.0
