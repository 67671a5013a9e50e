"""The native module. It releases the GIL while it works, and Ctrl-C interrupts it."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from riata._types import Bools, Codes, Floats, Ints
from riata.engine import Paths, Request, Rows

__all__ = [
    "Design",
    "Grid",
    "Stepwise",
    "best_subsets",
    "count_cores",
    "curve_minimum",
    "entries",
    "fit_moments",
    "fit_rows",
    "hidden_alphas",
    "kernel_means",
    "merge_moments",
    "multiply",
    "non_finite_columns",
]

_Sparse: TypeAlias = tuple[Ints, NDArray[np.int32], Floats]
# The total weight, the means, and the weighted sums of products of deviations from them.
_Moments: TypeAlias = tuple[float, Floats, Floats]

@final
class Design:
    """A matrix Z of terms, each a product of atoms. Arrays are borrowed, and must not change.

    The atoms are the columns of the contiguous `dense` blocks, then those of the canonical CSC
    matrix `sparse`. Each row of `terms` lists a term's atoms, padded with -1.
    """

    def __new__(
        cls,
        n_rows: int,
        dense: Sequence[NDArray[np.floating[Any]]],
        sparse: _Sparse | None,
        terms: NDArray[np.int32],
    ) -> Self: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_terms(self) -> int: ...
    def use_threads(self, threads: int) -> None:
        """Set the threads for later calls; one at first."""
    def columns(self, index: Ints) -> Floats:
        """`Z[:, index]`"""
    def sparse_columns(self, index: Ints) -> _Sparse:
        """`Z[:, index]` as CSC arrays."""
    def shifts(self) -> Floats:
        """What scans subtract from each term, so that a large mean costs them no precision."""
    def scan(
        self, vectors: Sequence[Floats], squared: bool = False, rough: bool = False
    ) -> list[Floats]:
        """`[v @ (Z - shifts) ** (1 + squared) for v in vectors]`; if `rough`, to 5 digits."""
    def group_squares(self, vector: Floats, groups: Codes) -> Floats:
        """`sum((vector[g] @ (Z - shifts)[g]) ** 2 for g in groups)`, given each row's group."""
    def scales(
        self, weights: Floats, intercept: bool, levels: Codes | None
    ) -> tuple[Floats, Floats]:
        """Each term's mean, and its standard deviation within levels: exactly 0 if constant."""
    def ranges(self, index: Ints, weights: Floats) -> tuple[Floats, Floats]:
        """The least and greatest of `Z[weights > 0][:, index]`."""
    def predict(self, index: Ints, coefs: Floats, limits: Floats | None = None) -> Floats:
        """`Z[:, index].clip(*limits.T) @ coefs`, for a matrix `coefs`."""
    def moments(
        self, index: Ints, extras: Sequence[Floats], weights: Floats, cells: Sequence[Codes]
    ) -> list[_Moments]:
        """The moments of `Z[:, index]` and then `extras`, on each cell's sorted rows."""

def count_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""

def multiply(block: NDArray[np.floating[Any]], coefs: Floats, threads: int) -> Floats:
    """`block @ coefs` for a contiguous block, in double precision. No zero is skipped."""

def non_finite_columns(dense: Sequence[NDArray[np.floating[Any]]], threads: int) -> Bools:
    """`~isfinite(hstack(dense)).all(axis=0)`, for contiguous blocks."""

def merge_moments(first: _Moments, second: _Moments) -> _Moments:
    """The moments of the union of two sets of rows."""

def fit_rows(
    rows: Rows, splits: Sequence[tuple[Codes, Codes | None]], request: Request
) -> dict[str, Any]:
    """The path on all rows, and the held-out losses of each (test, train) split."""

def fit_moments(
    cells: Sequence[_Moments], intercept: bool, n_rows: int, request: Request, threads: int
) -> dict[str, Any]:
    """As `fit_rows`, from moments whose last column is y. Two or more cells are folds."""

def entries(penalty: tuple[str, float], strengths: Floats, units: Floats) -> Floats:
    """The gradient at which each standardised term leaves 0."""

def hidden_alphas(
    penalty: tuple[str, float], alpha_max: float, solved: float, wanted: float
) -> list[float]:
    """The alphas that the solver passes between `solved` and `wanted`."""

def curve_minimum(paths: Paths) -> tuple[int, float, bool]:
    """The place and value of the least held-out loss, and whether the last is clearly more."""

@final
class Grid:
    """The automatic grid."""

    def __new__(cls, alpha_max: float, n_rows: int, n_terms: int, max_terms: int) -> Self: ...
    def alphas(self) -> Floats:
        """Every alpha that it may come to."""
    def end(self, points: Sequence[tuple[int, float, bool]], paths: Paths) -> int | None:
        """How many alphas complete it, given each solution's size, loss and saturation so far."""

@final
class Stepwise:
    """A stepwise search for each sample of a fit. `exchanges` lets it drop terms too."""

    @staticmethod
    def of_covariances(
        samples: Sequence[tuple[Floats, Floats]], kept: Sequence[int], exchanges: bool
    ) -> Stepwise:
        """From each sample's centres and covariance matrix, whose last column is y."""
    @staticmethod
    def of_rows(
        design: Design,
        y: Floats,
        weights: Sequence[Floats],
        intercept: bool,
        levels: Codes | None,
        kept: Sequence[int],
        exchanges: bool,
    ) -> Stepwise:
        """From each sample's weights."""
    def advance(self, count: int) -> list[list[tuple[Ints, Floats, float, float]]]:
        """Each sample's new (terms, coefs, intercept, loss), until it has `count` from size 0."""

def best_subsets(
    triangles: Sequence[Floats],
    largest: int,
    threads: int,
    progress: Callable[[int, int], None] | None,
) -> list[list[int]]:
    """For each R of `[X, y] = QR`, the best subset of each size from 0, as a bit for each term."""

def kernel_means(
    kernel: str, arrays: Sequence[Floats], leave_out: bool, threads: int
) -> list[Floats]:
    """The kernel-weighted mean (NaN without neighbours) and the total mass at each target.

    `arrays` are the points (by column, sorted on the first), widths, weights, values and targets
    (by row), all flat. With `leave_out`, target i does not see point i.
    """
