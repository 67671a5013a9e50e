"""The sums behind the jackknife and Bell and McCaffrey's variance, over rows or clusters.

A cluster that lies within one block is finished there. Of the others, only Gram matrices travel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from riata import _core
from riata.data.clusters import summing
from riata.data.keyed import Keyed
from riata.data.labels import Labels
from riata.data.problem import Problem
from riata.data.rows import Rows
from riata.support.types import Floats, Ints

# On sorted rows of a block: orthonormal regressors, the effects' influences, and the residual.
Values: TypeAlias = Callable[[Rows, Ints], Floats]

_CELLS_AT_ONCE = 1 << 19
_MOST_GRAM_ENTRIES = 1 << 24
_NARROW = 16


class Scores(NamedTuple):
    """Sums over the clusters. The first two are matrices over the effects, and the rest vectors."""

    unbiased: Floats
    jackknife: Floats
    size: Floats
    """Of the squared influences."""
    noise: Floats
    """`size ** 2 / noise` is at most the degrees of freedom of the unbiased variance."""
    unseen: Floats
    """The part of `size` at which the regressors leave no residual."""

    @classmethod
    def of(cls, values: Floats, n_effects: int, order: Ints, ends: Ints, threads: int) -> Scores:
        each = _core.cluster_scores(np.ascontiguousarray(values), n_effects, order, ends, threads)
        unbiased, jackknife, *rest = np.moveaxis(each.reshape(len(ends), n_effects, 5), 2, 0)
        return cls(
            unbiased.T @ unbiased, jackknife.T @ jackknife, *(own.sum(axis=0) for own in rest)
        )

    def merged(self, other: Scores) -> Scores:
        return Scores(*map(np.add, self, other))


def has_room(problem: Problem, width: int) -> bool:
    """Whether the clusters that span several blocks can each have a Gram matrix this wide."""
    ways = (*problem.dependence.groups, problem.dependence.cells)
    counts = [own.is_scattered.sum() for own in ways if own is not None]
    return bool(max(counts, default=0) * width**2 <= _MOST_GRAM_ENTRIES)


def sum_scores(
    problem: Problem, values: Values, shape: tuple[int, int], clusters: Labels | None
) -> Scores:
    """`shape` is the number of regressors and of effects."""
    task = partial(_on_block, values, shape, clusters, problem.weight)
    scores, scattered = problem.rows.reduce(task, _merged)
    if not len(scattered.keys):
        return scores
    # Any rows that have a cluster's Gram matrix stand for that cluster.
    sizes, vectors = np.linalg.eigh(scattered.fields[0])
    roots = np.sqrt(sizes.clip(0))[:, :, None] * vectors.transpose(0, 2, 1)
    count, width = sizes.shape
    places = np.arange(count * width), width * np.arange(1, count + 1)
    return scores.merged(Scores.of(roots.reshape(-1, width), shape[1], *places, problem.threads))


def _merged(first: tuple[Scores, Keyed], second: tuple[Scores, Keyed]) -> tuple[Scores, Keyed]:
    return first[0].merged(second[0]), first[1].merged(second[1])


def _on_block(
    values: Values, shape: tuple[int, int], clusters: Labels | None, weight: float, rows: Rows
) -> tuple[Scores, Keyed]:
    width = sum(shape) + 1
    threads = rows.part.threads
    order = np.flatnonzero(rows.weights)
    codes = order if clusters is None else clusters.codes(rows.part)[order].astype(np.int64)
    by_cluster = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
    order, codes = order[by_cluster], codes[by_cluster]
    ends = np.flatnonzero(np.diff(codes, append=-1)) + 1
    none = np.zeros(0, dtype=np.int64)
    total = Scores.of(np.zeros((0, width)), shape[1], none, none, 1), Keyed(none, (), ())
    start = 0
    batches = np.flatnonzero(np.diff(ends * width // _CELLS_AT_ONCE)) + 1
    for own_ends in np.split(ends, batches) if len(ends) else ():
        batch, own_ends, keys = order[start : own_ends[-1]], own_ends - start, codes[own_ends - 1]
        start, chosen = start + len(batch), np.sort(batch)
        matrix = values(rows, chosen)
        matrix *= np.sqrt(rows.weights[chosen, None] / weight)
        places = np.empty(len(rows.weights), dtype=np.int64)
        places[chosen] = np.arange(len(chosen))
        places, sizes = places[batch], np.diff(own_ends, prepend=0)
        is_apart = (
            np.zeros(len(keys), dtype=bool) if clusters is None else clusters.is_scattered[keys]
        )
        travels = np.repeat(is_apart, sizes)
        scores = Scores.of(matrix, shape[1], places[~travels], sizes[~is_apart].cumsum(), threads)
        grams = _grams(matrix[places[travels]], sizes[is_apart])
        total = _merged(total, (scores, Keyed(keys[is_apart], (grams,), (np.add,))))
    return total


def _grams(values: Floats, sizes: Ints) -> Floats:
    """The Gram matrix of each run of rows."""
    if values.shape[1] > _NARROW:
        return np.array([own.T @ own for own in np.split(values, sizes.cumsum())[:-1]])
    sums = summing(np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    return np.stack([sums @ (values * column[:, None]) for column in values.T], axis=1)
