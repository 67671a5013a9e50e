"""Turns each way of naming folds into splits of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import add
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from riata.data.dealing import deal, deal_strata, draw_seed, require_enough, rows_by_label
from riata.data.labels import Labels
from riata.data.problem import Problem
from riata.data.rows import Folds, ListedFolds, Rows, Split
from riata.inputs import read_data, read_table
from riata.inputs.sources import to_array
from riata.support.checks import require_count
from riata.support.types import Codes, Floats, Ints

# On a stream each fold has a Gram matrix of its own.
_MOST_STREAMED_FOLDS = 32


class _Partition(Folds):
    def labels(self, rows: Rows) -> Ints:
        """The fold of each row."""
        raise NotImplementedError

    def splits(self, rows: Rows) -> Sequence[Split]:
        return [Split(own) for own in rows_by_label(self.labels(rows), self.count)]


@dataclass(eq=False)
class _Dealt(_Partition):
    """Rows with weight are dealt by their position, within their stratum if they have one."""

    count: int
    seed: int
    earlier: dict[int, Ints] | None = None
    """By the first row of each block, or -1 for the end: the earlier rows of each stratum."""

    def labels(self, rows: Rows) -> Ints:
        labels = np.zeros(len(rows.weights), dtype=np.int64)
        has_weight = rows.weights > 0
        start = rows.part.first_weighted
        if self.earlier is not None:
            # An unknown block means that the stream has changed, which the end of the pass reports.
            starts = self.earlier.get(rows.part.table.first_row, self.earlier[0])
            if rows.loss.is_stratified:
                strata, totals = rows.loss.strata(rows.y)[has_weight], self.earlier[-1]
                labels[has_weight] = deal_strata(self.seed, self.count, strata, starts, totals)
                return labels
            start = int(starts[0])
        labels[has_weight] = deal(self.seed, self.count, start, int(has_weight.sum()))
        return labels

    def check(self, n_rows: int, n_weighted: int) -> None:
        require_enough(self.count, n_weighted, "sample")


@dataclass(eq=False)
class _ByRow(_Partition):
    count: int
    of_rows: Ints

    def labels(self, rows: Rows) -> Ints:
        # Too few labels are reported once the rows have been counted.
        first = rows.part.table.first_row
        return self.of_rows.take(np.arange(first, first + len(rows.weights)), mode="clip")

    def check(self, n_rows: int, n_weighted: int) -> None:
        if len(self.of_rows) != n_rows:
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {n_rows} rows, "
                f"but folds has {len(self.of_rows)}"
            )


@dataclass(eq=False)
class _ByLevel(_Partition):
    count: int
    groups: Labels
    of_levels: Ints

    def labels(self, rows: Rows) -> Ints:
        return self.of_levels[self.groups.codes(rows.part)]


def needs_all_rows(folds: Any) -> str | None:
    """What a value of `CV.folds` needs the rows in memory for, if anything."""
    if isinstance(folds, Integral):
        is_many = int(folds) > _MOST_STREAMED_FOLDS
        return f"Cross-validation with over {_MOST_STREAMED_FOLDS} folds" if is_many else None
    is_listed = isinstance(folds, list | tuple) and all(map(np.isscalar, folds))
    if is_listed or getattr(folds, "ndim", 0) == 1:
        return None
    return "Cross-validation by 'loo', a splitter or a list of splits"


def split(problem: Problem, folds: Any, random_state: Any) -> Problem:
    """The problem with the folds that `CV.folds` names. Rows with no weight count as absent."""
    if isinstance(folds, Integral) or (isinstance(folds, str) and folds == "loo"):
        count = None if isinstance(folds, str) else require_count("folds", folds, 2)
        chosen = _deal(problem, count, random_state)
    elif isinstance(folds, str | float) or folds is None:
        raise ValueError(
            "folds must be a count, 'loo', a label for each row, a scikit-learn splitter or a "
            f"list of (train, test) rows, not {folds!r}"
        )
    elif problem.rows.whole is None:
        chosen = _labelled(folds)
    else:
        chosen = _listed(problem, problem.rows.whole, folds)
    if (what := needs_all_rows(chosen.count)) is not None:
        problem.in_memory(what)
    if problem.data.size is not None:
        chosen.check(problem.data.size[0], problem.n_rows)
    problem = problem.with_folds(chosen)
    is_unchecked = (
        isinstance(chosen, _ByRow) and problem.clusters and not problem.dependence.is_serial
    )
    if is_unchecked and (fold := problem.split_level(problem.clusters[0])) is not None:
        raise _split_cluster(fold)
    return problem


def _deal(problem: Problem, count: int | None, random_state: Any) -> Folds:
    """Rows or clusters are dealt out like cards, and periods in runs. None leaves one out."""
    # Levels that stay whole need only one demeaning for all folds.
    many = (own for own in problem.absorbed if problem.has_weight(own).sum() >= (count or 2))
    if (groups := next(iter([*problem.clusters, *many]), None)) is not None:
        return _deal_levels(problem, groups, count, random_state)
    if count is None:
        rows = np.flatnonzero(problem.in_memory("Leaving one out").weights).astype(np.uint32)
        require_enough(None, len(rows), "sample")
        return ListedFolds([Split(own) for own in rows[:, None]], is_partition=True)
    is_counted = problem.data.counts_weighted and problem.count_rows is None
    if is_counted and not problem.loss.is_stratified:
        return _Dealt(count, draw_seed(random_state))
    firsts, counts = zip(*problem.rows.reduce(_count_strata, add), strict=True)
    table = np.array([np.pad(own, (0, max(map(len, counts)) - len(own))) for own in counts])
    earlier = np.vstack([0 * table[0], table.cumsum(axis=0)])
    return _Dealt(count, draw_seed(random_state), dict(zip([*firsts, -1], earlier, strict=True)))


def _count_strata(rows: Rows) -> list[tuple[int, Ints]]:
    counts = np.bincount(rows.loss.strata(rows.y)[rows.weights > 0], minlength=1)
    return [(rows.part.table.first_row, counts)]


def _deal_levels(problem: Problem, groups: Labels, count: int | None, random_state: Any) -> Folds:
    units = np.flatnonzero(problem.has_weight(groups))
    require_enough(count, len(units), "cluster")
    labels = np.zeros(len(groups.levels), dtype=np.int64)
    if count is None:
        labels[units] = np.arange(len(units))
    elif problem.dependence.is_serial:
        labels[units] = np.arange(len(units)) * count // len(units)
    elif problem.loss.is_stratified:
        units = check_random_state(random_state).permutation(units)
        events = problem.rows.reduce(partial(_sum_strata, groups), add)
        labels[units[np.argsort(events[units], kind="stable")]] = np.arange(len(units)) % count
    else:
        labels[units] = deal(draw_seed(random_state), count, 0, len(units))
    return _ByLevel(count or len(units), groups, labels)


def _sum_strata(groups: Labels, rows: Rows) -> Floats:
    strata = np.where(rows.weights > 0, rows.loss.strata(rows.y), 0)
    return np.bincount(groups.codes(rows.part), strata, len(groups.levels)).astype(np.float64)


def _labelled(folds: Any) -> _ByRow:
    table = read_table(to_array(folds)[:, None])
    codes = table.rearranged(table.schema, role="folds").labels(0)[0]
    return _ByRow(require_count("The number of folds", int(codes.max()) + 1, 2), codes)


def _listed(problem: Problem, rows: Rows, folds: Any) -> Folds:
    n_rows = len(rows.weights)
    if hasattr(folds, "get_n_splits"):
        groups = next(iter([*problem.clusters, *problem.absorbed]), None)
        # scikit-learn's other splitters warn that they ignore groups.
        kind = type(folds)
        ignores = kind.__module__.startswith("sklearn.") and "Group" not in kind.__name__
        given = None if groups is None or ignores else groups.levels[groups.codes(rows.part)]
        y = rows.loss.strata(rows.y) if rows.loss.is_stratified else rows.y[:, 0]
        folds = list(folds.split(problem.data.X, y, given))
    elif not hasattr(folds, "__len__"):
        raise ValueError("folds can be read only once: give list(folds), or the splitter itself")
    if needs_all_rows(folds) and isinstance(folds, list | tuple) and np.iterable(folds[0]):
        splits = [_given_split(pair, n_rows) for pair in folds]
    else:
        labels = read_data(rows.part.table, folds=folds)[1]["folds"]
        assert labels is not None
        codes = labels.labels()[0]
        splits = [Split(own) for own in rows_by_label(codes, int(codes.max()) + 1)]
    splits = [own for own in splits if rows.weights[own.test].any()]
    _check(splits, rows, () if problem.dependence.is_serial else problem.clusters[:1])
    times_held = np.bincount(np.concatenate([own.test for own in splits]), minlength=n_rows)
    is_partition = all(own.train is None for own in splits) and bool(
        (times_held == 1)[rows.weights > 0].all()
    )
    # Windows in time must learn nothing from their future.
    return ListedFolds(splits, is_partition, relearns=not is_partition)


def _given_split(pair: Any, n_rows: int) -> Split:
    if len(pair) != 2:
        raise ValueError("Each entry of a list of folds must be a pair of (train, test) rows")
    train, test = (_row_numbers(rows, n_rows) for rows in pair)
    counts = np.bincount(train, minlength=n_rows)
    if counts[test].any():
        raise ValueError("A split in folds trains on rows that it also holds out")
    held = np.unique(test)
    counts[held] = 1
    return Split(held, None if (counts == 1).all() else train)


def _row_numbers(given: Any, n_rows: int) -> Codes:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= n_rows)).any():
        raise ValueError(f"A split in folds must list row numbers from 0 to {n_rows - 1}")
    return rows.astype(np.uint32)


def _check(splits: list[Split], rows: Rows, clusters: Sequence[Labels]) -> None:
    if not splits:
        raise ValueError("No fold holds out any rows with weight")
    owners = [labels.codes(rows.part) for labels in clusters]
    for fold, own in enumerate(splits):
        training = own.training_weights(rows.weights)
        if not training.any():
            raise ValueError(f"Fold {fold} has no rows to train on: at least two folds are needed")
        held = own.test[rows.weights[own.test] > 0]
        if any(np.bincount(codes, training)[codes[held]].any() for codes in owners):
            raise _split_cluster(fold)


def _split_cluster(fold: int) -> ValueError:
    return ValueError(
        f"Fold {fold} splits a cluster between its training and held-out rows. Give folds as a "
        "count, or as folds that keep clusters whole, such as GroupKFold"
    )
