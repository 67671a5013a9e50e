"""The solutions of a fit at each alpha."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from riata.basis import Dictionary
from riata.data import Variables
from riata.results import plots
from riata.storage import record
from riata.support.types import Bools, Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Up to this many coefficients, counting is quicker than sorting.
_MOST_COUNTED = 1 << 17


@record("path")
@dataclass(frozen=True, eq=False)
class Path:
    """Each array has an entry, or a row, for each alpha, from the largest down."""

    alphas: Floats
    coefs: sp.csr_array[np.float64] = field(repr=False)
    """With several outputs, a row has all the terms of one output after another."""
    intercepts: Floats = field(repr=False)
    """With several outputs, a column for each."""
    losses: Floats = field(repr=False)
    """The mean squared error, or the mean deviance, on the rows that were fitted."""
    kkt: Floats = field(repr=False)
    iterations: Ints = field(repr=False)
    saturated: Bools = field(repr=False)
    """Whether a square-root fit interpolates, so that its sigma was held at a floor."""
    dof: Floats | None = field(default=None, repr=False)
    """Degrees of freedom, from a solver for which they are not the count of selected terms."""
    dictionary: Dictionary | None = field(default=None, repr=False)
    """The terms, once the path belongs to an estimator."""
    deviations: Floats | None = field(default=None, repr=False)
    """The standard deviations of the `used` terms, likewise, or sooner if the solver had them."""
    chosen: int | None = field(default=None, repr=False)
    """The point that the estimator chose."""
    outputs: list[str] | None = field(default=None, repr=False)
    """The names of several outputs, likewise."""

    @property
    def n_outputs(self) -> int:
        return 1 if self.intercepts.ndim == 1 else self.intercepts.shape[1]

    @property
    def n_terms(self) -> int:
        return self.coefs.shape[1] // self.n_outputs

    @classmethod
    def exact(cls, alphas: Floats, predictors: Variables, n_terms: int, losses: Floats) -> Path:
        """The path of a direct solver, which has nothing to iterate."""
        zeros = np.zeros(len(alphas))
        ones = np.ones(len(alphas), dtype=np.int64)
        values, size = predictors.matrix.T.flatten(), len(predictors.terms)
        starts = (np.arange(len(alphas) + 1) * size).astype(
            np.min_scalar_type(-len(values) - 2**16)
        )
        places = np.tile(predictors.terms.astype(np.int32), len(alphas))
        coefs = sp.csr_array((values, places, starts), shape=(len(alphas), n_terms))
        coefs.eliminate_zeros()
        return cls(alphas, coefs, predictors.constants, losses, zeros, ones, zeros > 0)

    def plot(self, *, n_names: int = 10, ax: Axes | None = None) -> Axes:
        """Draw the standardised coefficients, naming the `n_names` terms that lead."""
        return plots.plot_path(self, n_names, ax)

    def row(self, index: int) -> tuple[Ints, Floats]:
        """The numbers of the nonzero coefficients at one alpha, in order, and their values."""
        span = slice(*self.coefs.indptr[index : index + 2].tolist())
        return self.coefs.indices[span].astype(np.int64), self.coefs.data[span]

    def predictor(self, index: int) -> Variables:
        """The linear predictor at one alpha."""
        if self.n_outputs > 1:
            return self.at(index).predictors()
        terms, coefs = self.row(index)
        return Variables(terms, coefs[:, None], self.intercepts[[index]])

    def predictors(self) -> Variables:
        """A variable for each output at each alpha."""
        terms, (outputs, own) = self.used_terms(), np.divmod(self.coefs.indices, self.n_terms or 1)
        coefs = np.zeros((len(terms), self.intercepts.size))
        points = np.repeat(np.arange(len(self.alphas)), self.sizes)
        coefs[terms.searchsorted(own), points * self.n_outputs + outputs] = self.coefs.data
        return Variables(terms, coefs, self.intercepts.ravel())

    def output(self, output: int) -> Path:
        """One of several outputs, as a path of its own."""
        start, end = output * self.n_terms, (output + 1) * self.n_terms
        own = slice(*self.used().searchsorted([start, end]))
        deviations = None if self.deviations is None else self.deviations[own]
        coefs, intercepts = self.coefs[:, start:end], self.intercepts[:, output]
        return replace(
            self, coefs=coefs, intercepts=intercepts, deviations=deviations, outputs=None
        )

    def names(self, numbers: Ints) -> list[str]:
        """Those of some coefficients: the term, and then any output."""
        assert self.dictionary is not None
        if self.outputs is None:
            return self.dictionary.names(numbers)
        outputs, terms = np.divmod(numbers, self.n_terms)
        pairs = zip(self.dictionary.names(terms), outputs.tolist(), strict=True)
        return [f"{name} ({self.outputs[output]})" for name, output in pairs]

    def at(self, index: int) -> Path:
        """One point, as a path of its own."""
        arrays: tuple[Any, ...] = (
            self.intercepts,
            self.losses,
            self.kkt,
            self.iterations,
            self.saturated,
        )
        return Path(self.alphas[[index]], self.coefs[[index]], *(own[[index]] for own in arrays))

    def with_point(self, index: int, other: Path) -> Path:
        """This path with the only point of another in the place of one of its own."""
        names = "intercepts", "losses", "kkt", "saturated"
        fields: dict[str, Any] = {name: getattr(self, name).copy() for name in names}
        for name, values in fields.items():
            values[index] = getattr(other, name)[0]
        coefs = sp.vstack([self.coefs[:index], other.coefs, self.coefs[index + 1 :]], format="csr")
        return replace(self, coefs=sp.csr_array(coefs), deviations=None, **fields)

    def dense(self, index: int) -> Floats:
        """The coefficients of all terms at one alpha."""
        coefs = np.zeros(self.coefs.shape[1])
        terms, values = self.row(index)
        coefs[terms] = values
        return coefs

    @property
    def sizes(self) -> Ints:
        """How many terms are selected at each alpha."""
        return np.diff(self.coefs.indptr).astype(np.int64)

    def used(self) -> Ints:
        """The numbers of the coefficients that are nonzero at any alpha."""
        numbers = self.coefs.indices
        if self.coefs.shape[1] > _MOST_COUNTED:
            return np.unique(numbers).astype(np.int64)
        return np.bincount(numbers).nonzero()[0]

    def used_terms(self) -> Ints:
        return self.used() if self.n_outputs == 1 else np.unique(self.used() % self.n_terms)

    def known_deviations(self, measure: Callable[[Ints], Floats]) -> Floats:
        """`deviations`, or else what `measure` gives for the used terms."""
        return measure(self.used()) if self.deviations is None else self.deviations

    def widened(self, terms: Ints, n_terms: int) -> Path:
        """This path over sorted `terms`, as one over all `n_terms`."""
        numbers = np.add.outer(np.arange(self.n_outputs) * n_terms, terms).ravel()
        arrays = self.coefs.data, numbers[self.coefs.indices], self.coefs.indptr
        shape = len(self.alphas), self.n_outputs * n_terms
        return replace(self, coefs=sp.csr_array(arrays, shape=shape))
