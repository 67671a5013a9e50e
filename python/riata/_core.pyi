"""The native module. It releases the GIL while it works, and Ctrl-C interrupts it."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from riata.basis.atoms import Terms
from riata.data import Variables
from riata.data.derivatives import Model
from riata.data.engine import Facts
from riata.data.rows import Rows, Split
from riata.data.shortlist import SieveScale
from riata.losses import Loss
from riata.rules.leave_one_out import Slots
from riata.solvers import Request
from riata.support.progress import Progress
from riata.support.types import Bools, Codes, Floats, Ints

__all__ = [
    "Answers",
    "Block",
    "Cells",
    "Design",
    "Effects",
    "FoldPaths",
    "Questions",
    "RiskSets",
    "Sieve",
    "Source",
    "best_subsets",
    "bin_codes",
    "cluster_scores",
    "count_cores",
    "fit_paths",
    "has_memory",
    "inverse_link",
    "kernel_means",
    "leave_one_out",
    "multiply",
    "non_finite_columns",
    "pivoted_cholesky",
    "stepwise_paths",
]

_Sparse: TypeAlias = tuple[Ints, NDArray[np.int32], Floats]

@final
class Design:
    """A matrix Z of terms, each a product of atoms. Arrays are borrowed, and must not change.

    The atoms are the columns of the contiguous `dense` blocks, then those of the canonical CSC
    matrix `sparse`, then the rows of each `coded` table, which has their values in each bin.
    Coded atoms go alone or in pairs. Each row of `terms` lists a term's atoms, padded with -1. An
    atom's growth is 0 if it is bounded, 1 if it goes on as a straight line, and 2 if it is curved.
    """

    def __new__(
        cls,
        n_rows: int,
        dense: Sequence[NDArray[np.floating[Any]]],
        sparse: _Sparse | None,
        coded: Sequence[tuple[NDArray[np.uint8], Floats]],
        terms: NDArray[np.int32],
        growths: NDArray[np.uint8],
    ) -> Self: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_terms(self) -> int: ...
    def dense_terms_and_sparse_work(self) -> tuple[int, int]:
        """How many terms are dense, and the numbers that a scan of the others reads."""
    def use_threads(self, threads: int) -> None:
        """Set the threads for later calls; one at first."""
    def columns(self, index: Ints) -> Floats:
        """`Z[:, index]`"""
    def sparse_columns(self, index: Ints) -> _Sparse:
        """`Z[:, index]` as CSC arrays."""
    def mean_sizes(
        self, sample: tuple[Ints, Floats], coefs: Floats, ends: Ints, constants: Floats
    ) -> Floats:
        """For each run of terms, the mean of `|Z @ coefs + constant|` on rows, under weights."""
    def shifts(self) -> Floats:
        """What scans subtract from each term, so that a large mean costs them no precision."""
    def scan(
        self, vectors: Sequence[Floats], squared: bool = False, rough: bool = False
    ) -> list[Floats]:
        """`[v @ (Z - shifts) ** (1 + squared) for v in vectors]`; if `rough`, to 5 digits."""
    def group_squares(self, vector: Floats, groups: Codes) -> Floats:
        """`sum((vector[g] @ (Z - shifts)[g]) ** 2 for g in groups)`, given each row's group."""
    def add_curves(self, curves: Sequence[tuple[Floats, Floats]], out: Floats) -> None:
        """Add a piecewise polynomial of each term, given by its breaks and coefficients."""
    def predict(self, predictors: Variables, out: Floats) -> None:
        """Add the terms' part of each predictor to `out`, and hold the sums within their limits."""

@final
class Questions:
    """What the engine asks of every block in one pass. It can be pickled, as can `Answers`."""

    def __new__(cls, bytes: bytes) -> Self: ...

@final
class Answers:
    def __new__(cls, bytes: bytes) -> Self: ...
    def merged(self, other: Answers) -> Answers: ...

@final
class Block:
    def __new__(cls, rows: Rows, splits: Sequence[Split]) -> Self: ...
    def answer(self, questions: Questions) -> Answers: ...
    def values(self, variables: Variables, rows: Ints | None = None) -> Floats: ...
    def derivatives(self, predictor: Floats, output: int) -> list[Floats]:
        """Each row's residual and curvature, without its weight. The offset is added first."""
    def residuals(self, predictor: Floats) -> Floats:
        """Each row's residual times its weight, in each output."""
    def own_effects(self, predictor: Floats) -> Floats:
        """What the loss fits for itself: under Cox's, the log hazard at each of the times."""

@final
class Sieve:
    """Bounds on the standardised gradients of generated terms. Numbers count within a family."""

    def __new__(
        cls, atoms: Design, rows: Ints, families: Sequence[tuple[Terms, Terms, Ints]]
    ) -> Self: ...
    @property
    def error(self) -> float:
        """What each bound must be raised by, per unit of the whitened residual's norm."""
    def admit(self, family: int, sample: SieveScale, limit: int) -> Ints | None:
        """Prepare for a sample. Returns the terms that have no bound there, up to a limit."""
    def leading(self, family: int, rows: Ints, residual: Floats, count: int) -> tuple[Ints, float]:
        """The terms that may have the largest gradients, and a bound on all others."""
    def gradients(
        self, family: int, terms: Ints, sample: SieveScale, residuals: Sequence[Floats]
    ) -> NDArray[np.float32]: ...

@final
class RiskSets:
    def __new__(cls, starts: Floats, stops: Floats, events: Bools, strata: Codes) -> Self: ...
    def times(self) -> Floats:
        """Stratum by stratum: minus infinity, and then the distinct times of its events."""
    def concordance(self, weights: Floats, risks: Floats, threads: int) -> Floats:
        """For each row of `risks`, the weight of the pairs that it puts in order, and of all."""

@final
class Cells:
    """The moments of all terms and y on each fold's held-out rows, or on all rows."""

    def __new__(cls, covariances: Floats) -> Self: ...
    def pooled(self, without: int | None) -> Cells: ...
    def transformed(self, terms: Ints, response: Floats) -> Cells:
        """Those of some terms, with a combination of all terms and y in the place of y."""

@final
class Effects:
    def solve(self, sums: Floats) -> Floats:
        """The fixed effects of a variable that has these weighted sums within the levels."""

@final
class Source:
    """A block, a function that makes a pass, or only moments. `Problem` describes the methods."""

    def __new__(
        cls, rows: Block | Callable[[Questions], Answers] | None, loss: Loss, facts: Facts
    ) -> Self: ...
    def prefers_moments(self) -> bool: ...
    def read_cells(self, beside_factor: Ints | None) -> Cells: ...
    def fixed_effects(self) -> Effects | None: ...
    def scales(self) -> tuple[float, Floats, Floats]: ...
    def covariances(self, sample: int, terms: Ints) -> tuple[Floats, Floats]: ...
    def covariances_of(self, variables: Variables) -> tuple[Floats, Floats]: ...
    def scan(self, variables: Variables, centres: Floats, weight: float) -> Floats: ...
    def effects(self, variables: Variables, of_fit: bool) -> Floats: ...
    def limits(self, terms: Ints) -> tuple[Floats, Floats]: ...
    def held_out(
        self, fold: int, predictors: Variables
    ) -> tuple[tuple[Floats, Floats], Floats]: ...
    def gradient(self, model: Model, centres: Floats) -> Floats: ...
    def hessian(self, model: Model) -> Floats:
        """Only its upper triangle is filled."""
    def score(self, fold: int, predictors: Variables) -> tuple[Floats, float]: ...

def fit_paths(sources: Sequence[Source], n_samples: int, request: Request) -> dict[str, Any]:
    """The path on all rows of the last source, and the held-out losses of every fold."""

def stepwise_paths(
    sources: Sequence[Source],
    kept: Sequence[int],
    exchanges: bool,
    max_size: int,
    costs: Floats | None,
    progress: Progress | None,
) -> dict[str, Any]:
    """As `fit_paths`, over sizes. `costs` are what a criterion adds to `n log(MSE)` at each."""

def leave_one_out(
    block: Block, slots: Slots, most_drift: float, least_slack: float
) -> tuple[Floats, Floats]:
    """At each alpha, the approximate left-out mean deviance, and the sum of the leverages.

    The Hessian is factored afresh once it has changed by `most_drift` over the root of the mean
    leverage. A row whose own is within `least_slack` of 1 keeps its last prediction.
    """

def inverse_link(loss: Loss, predictor: Floats) -> Floats: ...
def has_memory(n_bytes: int) -> bool: ...
def pivoted_cholesky(matrix: Floats, floors: Floats, threads: int) -> Ints:
    """The columns whose pivots pass their floors. The factor replaces the upper triangle."""

def cluster_scores(values: Floats, n_effects: int, order: Ints, ends: Ints, threads: int) -> Floats:
    """For each cluster and effect, the five fields of `riata.data.leverage.Scores`.

    Each row holds orthonormal regressors, the effects' influences and the residual. `order` lists
    the rows cluster by cluster, and `ends` are where the clusters end in it.
    """

def count_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""

def multiply(block: NDArray[np.floating[Any]], coefs: Floats, threads: int) -> Floats:
    """`block @ coefs` for each output's, in double precision, and flat. No zero is skipped."""

def non_finite_columns(dense: Sequence[NDArray[np.floating[Any]]], threads: int) -> Bools:
    """`~isfinite(hstack(dense)).all(axis=0)`, for contiguous blocks."""

def best_subsets(
    triangles: Sequence[Floats],
    largest: int,
    threads: int,
    progress: Progress | None,
) -> list[list[int]]:
    """For each R of `[X, y] = QR`, the best subset of each size from 0, as a bit for each term."""

def kernel_means(
    kernel: str, arrays: Sequence[Floats], leave_out: bool, threads: int
) -> list[Floats]:
    """The kernel-weighted mean (NaN without neighbours) and the total mass at each target.

    `arrays` are the points (by column, sorted on the first), widths, weights, values and targets
    (by row), all flat. With `leave_out`, target i does not see point i.
    """

@final
class FoldPaths:
    def at(self, index: int, n_terms: int) -> tuple[Ints, Floats, Floats]:
        """At one alpha: the terms of any fold, their coefficients by fold, and the intercepts."""
    def of(self, fold: int, n_terms: int) -> tuple[Ints, Floats, Floats]:
        """The same for one fold, by alpha."""

def bin_codes(values: Floats, cuts: Floats, threads: int) -> NDArray[np.uint8]:
    """For each value, how many of fewer than 256 sorted cuts lie below it."""
