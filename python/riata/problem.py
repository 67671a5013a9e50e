"""A regression on a table in memory: its terms, response, weights and groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from riata import _core
from riata._limits import require_magnitude, require_memory
from riata._types import Bools, Codes, Floats, Ints
from riata.basis import Basis, Dictionary, TableStatistics, learn
from riata.engine import Paths, Request, Rows, Split
from riata.inputs import Table, Vector, read_weights
from riata.inputs.values import Values
from riata.results.path import Path

# What each fit that is in progress keeps for each term.
_BYTES_PER_TERM = 48
_MOST_FITS_AT_ONCE = 32
_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Groups:
    """A label for each row: clusters, or the levels of fixed effects."""

    codes: Codes
    levels: Values
    column: str | None
    """The column of X that they came from."""

    @classmethod
    def of(cls, vector: Vector | None) -> Groups | None:
        if vector is None:
            return None
        codes, levels = vector.labels()
        return cls(codes.astype(np.uint32), levels, vector.column)

    def sums(self, values: Floats) -> Floats:
        """The sums of a vector, or of each column of a matrix, within each group."""
        return np.asarray(self.summing(np.ones(len(self.codes))) @ values)

    def summing(self, weights: Floats) -> sp.csc_array[np.float64]:
        """The matrix that takes weighted sums within each group."""
        arrays = weights, self.codes.astype(np.int64), np.arange(len(weights) + 1)
        return sp.csc_array(arrays, shape=(len(self.levels), len(weights)))

    def means(self, values: Floats, weights: Floats) -> Floats:
        """Weighted means within each group; 0 for a group with no weight."""
        totals = self.sums(weights)
        return self.sums((values.T * (weights / np.where(totals > 0, totals, 1)[self.codes])).T)


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that rules and estimators ask of the data. `replace` gives variations of it."""

    table: Table
    dictionary: Dictionary
    design: _core.Design
    y: Floats
    weights: Floats
    threads: int
    family: str = "least squares"
    offset: Floats | None = None
    intercept: bool = True
    clusters: Groups | None = None
    absorb: Groups | None = None
    extrapolate: float | None = None
    subset: Ints | None = None
    """Which of the dictionary's terms the design has, if not all."""

    @classmethod
    def of(
        cls,
        table: Table,
        vectors: dict[str, Vector | None],
        y: Floats,
        *,
        basis: Basis | None,
        keep: Any,
        threads: int,
        **settings: Any,
    ) -> Problem:
        """Learn the terms from what `read_data` returned. `settings` are further fields."""
        weights = read_weights(vectors.get("sample_weight"), table.n_rows)
        weights = weights / weights.max()
        clusters, absorb = Groups.of(vectors.get("clusters")), Groups.of(vectors.get("absorb"))
        offset = vectors.get("offset")
        settings["offset"] = None if offset is None else np.ascontiguousarray(offset.numbers())
        require_magnitude(y[weights > 0], "y")
        table.threads = threads
        dictionary = learn(basis, TableStatistics(table, weights), keep)
        design = dictionary.design(table)
        design.use_threads(threads)
        y = np.ascontiguousarray(y)
        settings |= {"clusters": clusters, "absorb": absorb}
        return cls(table, dictionary, design, y, weights, threads, **settings)

    @property
    def n_terms(self) -> int:
        return self.design.n_terms

    @cached_property
    def n_rows(self) -> int:
        """The rows that have weight."""
        return int(np.count_nonzero(self.weights))

    @cached_property
    def shares(self) -> Floats:
        """The weights, summing to 1."""
        return self.weights / float(self.weights.sum())

    @property
    def is_clustered(self) -> bool:
        return self.clusters is not None

    @property
    def n_clusters(self) -> int | None:
        """How many groups with weight robust errors cluster on: `clusters`, or else `absorb`."""
        groups = self.clusters or self.absorb
        return None if groups is None else int(np.count_nonzero(groups.sums(self.weights)))

    @property
    def levels(self) -> Codes | None:
        return None if self.absorb is None else self.absorb.codes

    @property
    def n_absorbed(self) -> int:
        """The parameters that centring fits: the fixed effects, or the intercept."""
        if self.absorb is None:
            return int(self.intercept)
        return int(np.count_nonzero(self.absorb.sums(self.weights)))

    @cached_property
    def scales(self) -> tuple[Floats, Floats]:
        """Each term's mean, and its standard deviation after centring: exactly 0 if constant."""
        return self.design.scales(self.weights, self.intercept, self.levels)

    def in_dictionary(self, terms: Ints) -> Ints:
        return terms if self.subset is None else self.subset[terms]

    def is_nonlinear(self, terms: Ints) -> Bools:
        return self.dictionary.nonlinear[self.in_dictionary(terms)]

    def restricted(self, terms: Ints) -> Problem:
        """The problem on some of its terms."""
        subset = self.in_dictionary(terms)
        design = self.dictionary.design(self.table, subset)
        design.use_threads(self.threads)
        return replace(self, design=design, subset=subset)

    def training(self, split: Split | None) -> Problem:
        """The problem on a fold's training rows, or on all rows."""
        return (
            self if split is None else replace(self, weights=split.training_weights(self.weights))
        )

    def rows(self) -> Rows:
        held = None
        if self.extrapolate is not None:
            nonlinear = self.dictionary.nonlinear[
                slice(None) if self.subset is None else self.subset
            ]
            held = (nonlinear, self.extrapolate) if nonlinear.any() else None
        return Rows(
            self.design,
            self.y,
            self.weights,
            self.family,
            self.offset,
            self.intercept,
            self.levels,
            held=held,
        )

    def solve(self, request: Request, splits: Sequence[Split] = ()) -> Paths:
        """The path on all rows, and each split's held-out losses."""
        n_fits = min(len(splits) + 1, _MOST_FITS_AT_ONCE)
        what = f"Fitting {self.n_terms:,} terms on {len(splits) + 1} set(s) of rows"
        require_memory(_BYTES_PER_TERM * self.n_terms * n_fits, what)
        answer = _core.fit_rows(self.rows(), splits, request)
        return Paths.from_native(answer, self.n_terms, answer["deviations"])

    def centre(self, values: Floats) -> Floats:
        """A vector or columns, less their weighted means within levels or over all rows."""
        if self.absorb is None and not self.intercept:
            return values
        # The second pass removes what rounding leaves of a large mean.
        for _ in range(2):
            if self.absorb is None:
                values = values - self.shares @ values
            else:
                values = values - self.absorb.means(values, self.weights)[self.absorb.codes]
        return values

    def residuals(self, path: Path, index: int = 0) -> Floats:
        """y less its fitted mean at one point of a path, on all rows."""
        terms, coefs = path.row(index)
        fitted = self.design.predict(terms, coefs[:, None])[:, 0] + path.intercepts[index]
        if self.family == "least squares":
            return self.centre(self.y - fitted)
        return self.y - inverse_link(
            self.family, fitted + (0 if self.offset is None else self.offset)
        )

    def covariances(self, vectors: Sequence[Floats]) -> list[Floats]:
        """For each vector, the weighted mean of its product with each centred term."""
        weighted = [self.shares * self.centre(vector) for vector in vectors]
        sums = self.design.scan(weighted)
        if self.intercept:
            return sums
        shifts = self.design.shifts()
        return [part + vector.sum() * shifts for part, vector in zip(sums, weighted, strict=True)]

    def residual_covariances(self, terms: Ints, path: Path | None = None, index: int = 0) -> Floats:
        """Each term's covariance with y or, given a `path` over `terms`, with its residuals."""
        errors = self.y if path is None else self.restricted(terms).residuals(path, index)
        return self.covariances([errors])[0]

    def gram(self, terms: Ints) -> Floats:
        """The weighted covariance matrix of some centred terms."""
        require_memory(72 * len(terms) ** 2, f"The Gram matrix of {len(terms):,} terms")
        if self.absorb is not None:
            columns = self.centre(self.design.columns(terms))
            return (columns.T * self.shares) @ columns
        rows = np.arange(len(self.y), dtype=np.uint32)
        ((_, means, products),) = self.design.moments(terms, [], self.shares, [rows])
        return products if self.intercept else products + np.outer(means, means)

    def ranges(self, terms: Ints) -> tuple[Floats, Floats]:
        """The least and greatest values of some nonlinear terms."""
        return self.design.ranges(terms, self.weights)

    def limits(self, terms: Ints, ranges: tuple[Floats, Floats] | None = None) -> Floats:
        """The (low, high) within which `extrapolate` holds each term, given `ranges` if known."""
        limits = np.full((len(terms), 2), [-np.inf, np.inf])
        if self.extrapolate is not None and (held := self.is_nonlinear(terms)).any():
            low, high = self.ranges(terms[held]) if ranges is None else np.array(ranges)[:, held]
            margin = self.extrapolate * (high - low)
            limits[held] = np.column_stack([low - margin, high + margin])
        return limits

    def deviations(self, terms: Ints) -> Floats:
        """The standard deviations of some terms, without the work for all if they are few."""
        if "scales" in vars(self) or 2 * len(terms) > self.n_terms:
            return self.scales[1][terms]
        return self.restricted(terms).scales[1] if len(terms) else np.zeros(0)

    def fixed_effects(self, path: Path) -> Floats:
        """Each level's effect at each alpha, beyond the intercept; NaN if it has no weight."""
        assert self.absorb is not None
        terms, step = path.used(), max(1, _CELLS_AT_ONCE // len(self.y))
        coefs, parts = path.coefs[:, terms].toarray().T, []
        for start in range(0, len(path.alphas), step):
            fitted = self.design.predict(terms, coefs[:, start : start + step])
            errors = self.y[:, None] - fitted - path.intercepts[start : start + step]
            parts.append(self.absorb.means(errors, self.weights))
        return np.where(self.absorb.sums(self.weights)[:, None] > 0, np.hstack(parts), np.nan)


def inverse_link(family: str, predictor: Floats) -> Floats:
    """The mean of y at a linear predictor."""
    if family == "logistic":
        return np.asarray(expit(predictor))
    # Capped as in the engine, so that a wild row with no weight cannot become 0 times infinity.
    return np.exp(np.minimum(predictor, 300)) if family == "poisson" else predictor
