"""Rows that their fixed effects fit exactly, and which therefore say nothing (Correia, 2015)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from riata.data.blocks import Dataset, Part
from riata.data.labels import Labels
from riata.losses import Loss
from riata.support.types import Bools, Floats


def without_singletons(
    data: Dataset, absorbed: Sequence[Labels], loss: Loss
) -> tuple[Dataset, int]:
    """The data without levels of one row, or of counts that are all 0, and how many rows go."""
    is_dropped = [np.zeros(len(own.levels), dtype=bool) for own in absorbed]
    starts, n_rows = np.cumsum([len(own.levels) for own in absorbed]), []
    while True:
        counts, events = data.reduce(partial(_count, absorbed, is_dropped, loss), add)
        n_rows.append(int(counts[: starts[0]].sum()))
        is_exact = (counts == 1) | ((counts > 0) & (events == 0))
        if not is_exact.any():
            break
        is_dropped = list(map(np.logical_or, is_dropped, np.split(is_exact, starts[:-1])))
    if not n_rows[-1]:
        raise ValueError(
            "The fixed effects fit every row exactly: each row is in an absorbed level that has "
            "no other" + ", or whose y is always 0" * loss.needs_positive_y
        )
    if len(n_rows) > 1:
        data = data.transformed(partial(_drop, absorbed, is_dropped))
    return data, n_rows[0] - n_rows[-1]


def _drop(absorbed: Sequence[Labels], is_dropped: Sequence[Bools], part: Part) -> Part:
    weights = part.weights
    for labels, flags in zip(absorbed, is_dropped, strict=True):
        weights = weights * ~flags[labels.codes(part)] if flags.any() else weights
    return replace(part, weights=weights)


def _count(
    absorbed: Sequence[Labels], is_dropped: Sequence[Bools], loss: Loss, part: Part
) -> Floats:
    """Over all levels: the rows that are left, and of those the ones with events."""

    def within_levels(flags: Bools) -> Floats:
        sums = [np.bincount(own.codes(part), flags, len(own.levels)) for own in absorbed]
        return np.concatenate(sums, dtype=np.float64)

    counts = within_levels(is_left := _drop(absorbed, is_dropped, part).weights > 0)
    if not loss.needs_positive_y:
        return np.array([counts, counts])
    return np.array(
        [counts, within_levels(is_left & (loss.read(part.vector("y"), part.weights)[:, 0] > 0))]
    )
