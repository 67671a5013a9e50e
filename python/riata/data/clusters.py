"""Sums of squares of scores, which are first summed within clusters if there are any.

A cluster that lies within one block is squared there. Only the totals of the others travel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from riata.data.keyed import Keyed
from riata.data.labels import Labels
from riata.data.problem import Problem
from riata.data.rows import Rows
from riata.support.types import Floats, Ints

# A block's scores as rows by columns, a few columns at a time.
Scores: TypeAlias = Callable[[Rows], Iterable[Floats]]
Square: TypeAlias = Callable[[Floats], Floats]


def is_nested(problem: Problem, inner: Labels, outer: Labels) -> bool:
    """Whether each inner level lies within one outer level."""
    if inner is outer:
        return True
    return bool((problem.rows.reduce(partial(_owners, inner, outer), _agreed) != -2).all())


def _owners(inner: Labels, outer: Labels, rows: Rows) -> Ints:
    """Each inner level's outer one: -1 if it has none, and -2 if it has several."""
    levels, clusters = (own.codes(rows.part)[rows.weights > 0] for own in (inner, outer))
    owners = np.full(len(inner.levels), -1)
    owners[levels] = clusters
    owners[levels[owners[levels] != clusters]] = -2
    return owners


def _agreed(first: Ints, second: Ints) -> Ints:
    return np.where(first == -1, second, np.where((second == -1) | (second == first), first, -2))


def summing(codes: Ints, n_groups: int) -> sp.csc_array[np.float64]:
    """The matrix that takes sums within groups."""
    arrays = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return sp.csc_array(arrays, shape=(n_groups, len(codes)))


def column_squares(totals: Floats) -> Floats:
    return np.asarray(np.einsum("gj,gj->j", totals, totals))


def outer_square(totals: Floats) -> Floats:
    return totals.T @ totals


def sum_squares(
    problem: Problem, scores: Scores, square: Square, clusters: Labels | None, lags: int = 0
) -> Floats:
    """`square` of all rows' scores, or of their totals by cluster. It must be a sum over those.

    With `lags` the clusters are periods.
    """
    sums = problem.rows.reduce(partial(_Sums.of, scores, square, clusters, lags > 0), _Sums.merged)
    totals = sums.scattered.fields[0]
    if clusters is None or not lags:
        return sums.complete + square(totals)
    return square(with_lags(totals[clusters.has_weight[sums.scattered.keys]], lags))


def with_lags(totals: Floats, lags: int) -> Floats:
    """From the totals of consecutive periods, rows whose squares have Bartlett's weights."""
    return moving_sums(np.pad(totals, ((lags, lags), (0, 0))), lags) if lags else totals


def moving_sums(values: Floats, lags: int) -> Floats:
    """The sums of each `lags + 1` consecutive rows, over the root of that count."""
    running = np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0)
    return np.asarray((running[lags + 1 :] - running[: -lags - 1]) / np.sqrt(lags + 1))


class _Sums(NamedTuple):
    complete: Floats
    scattered: Keyed

    @classmethod
    def of(
        cls, scores: Scores, square: Square, clusters: Labels | None, keeps_all: bool, rows: Rows
    ) -> _Sums:
        squares, rest, scattered = [], [], np.zeros(0, dtype=np.int64)
        if clusters is not None:
            codes, places = clusters.locate(rows.part)
            sums = summing(codes, len(places))
            is_scattered = clusters.is_scattered[places] | keeps_all
            scattered = places[is_scattered]
        for totals in scores(rows):
            if clusters is not None:
                totals = np.asarray(sums @ totals)
            rest.append(totals[is_scattered] if len(scattered) else totals[:0])
            squares.append(square(totals[~is_scattered] if len(scattered) else totals))
        return cls(np.concatenate(squares), Keyed(scattered, (np.hstack(rest),), (np.add,)))

    def merged(self, other: _Sums) -> _Sums:
        return _Sums(self.complete + other.complete, self.scattered.merged(other.scattered))
