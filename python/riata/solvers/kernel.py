"""The n x n matrix of inner products between rows, from a few terms at a time.

Vectors here run over the rows that have weight, each times the root of its share of that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from riata.data import Problem, Variables
from riata.support.limits import require_memory
from riata.support.types import Floats, Ints

Block: TypeAlias = "Floats | sp.csc_array[np.float64]"

_CELLS_AT_ONCE = 1 << 20
_LEAST_BLOCK = 256
# Below this share of nonzeros, a sparse product is quicker than a dense one.
_SPARSE = 0.03
_TERMS_TO_PROBE = 32


class WeightedRows:
    """The rows of a problem, and an orthonormal basis of its intercept and some free variables."""

    def __init__(self, problem: Problem, free: Variables) -> None:
        self.problem = problem
        self.all = problem.in_memory("A fit with more terms than rows")
        self.numbers = np.flatnonzero(self.all.weights)
        self.roots = np.sqrt(self.all.weights[self.numbers] / self.all.weights.sum())[:, None]
        self.free = self.values(free)
        self.unpenalised = np.hstack([self.roots, self.free]) if problem.intercept else self.free

    def values(self, variables: Variables) -> Floats:
        values = self.all.values(self.problem.centred(variables))
        values = values if len(self.numbers) == len(values) else values[self.numbers]
        values *= self.roots
        return values

    def residuals(self, vectors: Floats) -> Floats:
        return vectors - self.unpenalised @ (self.unpenalised.T @ vectors)


class ScaledTerms:
    """`Z[:, terms] / units`, never stored. A sparse column is yet to be centred."""

    def __init__(self, rows: WeightedRows, terms: Ints, units: Floats) -> None:
        self.rows, self.terms, self.units = rows, terms, units
        probe = self._sparse(terms[:: max(1, len(terms) // _TERMS_TO_PROBE)])
        self.density = (probe.nnz + 1) / (probe.shape[0] * probe.shape[1] + 1)

    def kernel(self) -> Floats:
        n_rows = len(self.rows.numbers)
        require_memory(48 * n_rows**2, f"The kernel matrix of {n_rows:,} rows")
        kernel = np.zeros((n_rows, n_rows))
        for _, block in self._blocks():
            product = block @ block.T
            kernel += product if isinstance(product, np.ndarray) else product.toarray()
        return kernel

    def products(self, vectors: Floats) -> Floats:
        """Terms by columns of `vectors`, which must be centred wherever terms are."""
        require_memory(32 * len(self.terms) * vectors.shape[1], "The coefficients of the path")
        products = np.empty((len(self.terms), vectors.shape[1]))
        for places, block in self._blocks():
            products[places] = np.asarray(block.T @ vectors)
        return products

    def _blocks(self) -> Iterator[tuple[Ints, Block]]:
        rows, n_rows = self.rows, len(self.rows.all.weights)
        _, means, deviations = rows.problem.scales
        # Staying sparse means no centring before the product.
        is_sparse = np.abs(means[self.terms]) <= deviations[self.terms]
        is_sparse &= self.density < _SPARSE and not rows.problem.absorbed
        for places in _pieces(is_sparse, 8 * _CELLS_AT_ONCE / n_rows / self.density):
            matrix = self._sparse(self.terms[places])[rows.numbers]
            matrix.data *= rows.roots[matrix.indices, 0] / np.repeat(
                self.units[places], np.diff(matrix.indptr)
            )
            yield places, matrix
        for places in _pieces(~is_sparse, _CELLS_AT_ONCE / n_rows):
            columns = rows.values(Variables.of(self.terms[places]))
            columns /= self.units[places]
            yield places, columns

    def _sparse(self, terms: Ints) -> sp.csc_array[np.float64]:
        design = self.rows.all.design
        starts, rows, values = design.sparse_columns(terms)
        return sp.csc_array((values, rows, starts), shape=(design.n_rows, len(terms)))


def _pieces(is_chosen: np.ndarray, size: float) -> Iterator[Ints]:
    places, step = np.flatnonzero(is_chosen), max(int(size), _LEAST_BLOCK)
    return (places[start : start + step] for start in range(0, len(places), step))
