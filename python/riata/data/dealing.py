"""Deals rows, or clusters, into folds by their position alone.

Each run of k consecutive positions is dealt to the k folds in a random order. So the folds are
balanced, and any stretch of a stream can be dealt without seeing the rest.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from riata.support.types import Codes, Ints


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def deal(seed: int, n_folds: int, start: int, count: int) -> Ints:
    """The folds of `count` positions from `start` on."""
    skipped = start % n_folds
    n_runs = -(-(skipped + count) // n_folds)
    generator = np.random.PCG64(seed)
    generator.advance(start - skipped)
    draws = generator.random_raw((n_runs, n_folds))
    return np.argsort(draws, axis=1).ravel()[skipped : skipped + count]


def deal_strata(seed: int, n_folds: int, strata: Ints, starts: Ints, totals: Ints) -> Ints:
    """The folds of some rows, given how many of each stratum come before them, and in all.

    Each stratum is dealt by itself. What is left of its last run goes to the folds in turn.
    """
    labels = np.empty(len(strata), dtype=np.int64)
    leftovers = totals % n_folds
    for stratum, rows in enumerate(rows_by_label(strata, len(totals))):
        start, turn = int(starts[stratum]), leftovers[:stratum].sum()
        beyond = start + np.arange(len(rows)) - (totals[stratum] - leftovers[stratum])
        dealt = deal(seed + stratum, n_folds, start, len(rows))
        labels[rows] = np.where(beyond < 0, dealt, (turn + beyond) % n_folds)
    return labels


def rows_by_label(labels: Ints, n_labels: int) -> list[Codes]:
    """For each label, from 0 up, the rows that have it."""
    # A stable sort of small integers is a radix sort.
    order = labels.astype(np.min_scalar_type(n_labels)).argsort(kind="stable").astype(np.uint32)
    ends = np.bincount(labels, minlength=n_labels).cumsum().tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def require_enough(n_folds: int | None, n_units: int, unit: str) -> None:
    """Refuse more folds than there are rows or clusters. None is one fold for each."""
    if n_units < (n_folds or 2):
        raise ValueError(
            f"Cross-validation has more folds ({n_folds or 'at least 2'}) than the data has rows "
            f"or clusters with weight: {n_units} {unit}(s). Use fewer folds, or give alpha as a "
            "number"
        )
