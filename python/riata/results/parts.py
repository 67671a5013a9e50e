"""A linear predictor as a sum of parts: one for each input, and one for each product of inputs.

A term is a product of factors, one for each of its inputs. With the others at their means, each
factor is a function of one input. Those margins go to the inputs' own parts, so that a main effect
cannot hide in a product. Every part is centred on the training rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riata import _core
from riata.basis import Dictionary
from riata.basis.atoms import Atoms, Terms
from riata.basis.names import column_name
from riata.basis.terms import canonical, distinct, stack
from riata.data import Problem, Variables
from riata.data.rows import Rows, TermList
from riata.storage import record
from riata.support.types import Floats, Ints

# Sizes are measured on this many rows, or on more if that takes no more than so many values.
_LEAST_ROWS, _MOST_CELLS = 10_000, 1 << 21


def factors_of(atoms: Atoms, terms: Terms) -> tuple[Terms, Ints]:
    """The factors of those terms that have several inputs, and the term that each is from."""
    if terms.shape[1] == 1:
        return terms[:0], np.arange(0)
    columns = atoms.column[terms]
    is_same = columns[:, :, None] == columns[:, None, :]
    is_first = (is_same.argmax(axis=2) == np.arange(terms.shape[1])) & (columns >= 0)
    owners, slots = np.nonzero(is_first & (is_first.sum(axis=1, keepdims=True) > 1))
    return canonical(np.where(is_same[owners, slots], terms[owners], np.int32(-1))), owners


@record("parts")
@dataclass(frozen=True, eq=False)
class Measured:
    """What the parts need from the training rows."""

    means: Floats
    """Of the selected terms, and then of their `factors_of`."""
    sizes: Floats | None = None
    """Each part's mean absolute value."""


@dataclass(frozen=True, eq=False)
class Parts:
    """Part k is `table[ends[k - 1] : ends[k]] @ coefs[...] + constants[k]`."""

    inputs: Terms
    """The columns of each part, padded with -1."""
    table: Terms
    coefs: Floats
    ends: Ints
    constants: Floats
    origins: Ints
    """The selected term that each row of the table is, or -1 for a margin."""

    @classmethod
    def of(cls, atoms: Atoms, terms: Terms, coefs: Floats, means: Floats) -> Parts:
        (factors, owners), count = factors_of(atoms, terms), len(terms)
        if terms.shape[1] == 1 and not atoms.encodings:
            # Each term is an input of its own. Finding that out would be a tenth of a small fit.
            places, inputs = np.arange(count), atoms.column[terms].astype(np.int32)
            return cls(inputs, terms, coefs, places + 1, -coefs * means, places)
        own = means[count:].copy()
        # A centred number has a mean of 0, but for rounding.
        is_centred = (factors[:, 0] // atoms.n_columns == 1) & (factors[:, 1:] < 0).all(axis=1)
        own[is_centred] = 0
        products, n_zeros = np.ones(count), np.bincount(owners, own == 0, count)
        np.multiply.at(products, owners, np.where(own == 0, 1, own))
        slopes = coefs[owners] * products[owners] / np.where(own == 0, 1, own)
        margins = np.flatnonzero(n_zeros[owners] == (own == 0))
        factors, owners = factors[margins], owners[margins]
        slopes, own = slopes[margins], own[margins]

        inputs = _inputs(atoms, stack([terms, factors]))
        firsts, numbers = distinct(inputs)
        numbers = np.append(numbers, numbers[owners])
        order = np.argsort(numbers, kind="stable")
        coefs = np.concatenate([coefs, slopes, -slopes])
        centres = np.concatenate([means[:count], own, own])
        return cls(
            inputs[firsts],
            stack([terms, factors, factors])[order],
            coefs[order],
            np.bincount(numbers).cumsum(),
            -np.bincount(numbers, coefs * centres).astype(np.float64),
            np.where(order < count, order, -1),
        )

    def names(self, dictionary: Dictionary) -> list[str]:
        """As in the names of terms, a column that could be misread is in backticks."""
        names = []
        for own in self.inputs.tolist():
            names.append("*".join(column_name(dictionary.atoms, k) for k in own[::-1] if k >= 0))
        return names

    def values(self, design: _core.Design, limits: Floats) -> Floats:
        """Parts by rows, on the design of `table`. `limits` are those of the selected terms."""
        values = np.repeat(self.constants[:, None], design.n_rows, axis=1)
        limits = np.vstack([limits, np.tile([-np.inf, np.inf], 2)])[self.origins]
        for out, own in zip(values, np.split(np.arange(len(limits)), self.ends), strict=False):
            part = Variables(own, self.coefs[own, None], np.zeros(1), limits=limits[own])
            design.predict(part, out[:, None])
        return values

    def measurer(self, problem: Problem) -> Callable[[Rows], Floats]:
        """A task for a block: its weight, and that times each part's mean absolute value there."""
        share = max(_LEAST_ROWS, _MOST_CELLS / max(len(self.ends), 1)) / problem.n_rows
        return partial(self._sizes, replace(problem.terms, table=self.table), share)

    def _sizes(self, terms: TermList, share: float, rows: Rows) -> Floats:
        sizes, sample = np.zeros(len(self.ends)), rows.sample(share)
        if len(sample) and len(sizes):
            design = rows.with_terms(terms).design
            sizes = design.mean_sizes((sample, rows.weights), self.coefs, self.ends, self.constants)
        return np.asarray(np.append(1.0, sizes) * rows.total_weight())


def _inputs(atoms: Atoms, terms: Terms) -> Terms:
    """The distinct columns of each term, from the last."""
    columns = canonical(atoms.column[terms].astype(np.int32))
    columns[:, 1:][columns[:, 1:] == columns[:, :-1]] = -1
    return canonical(columns)
