"""Rows' outcomes beside their predictions, which is what a measure of fit compares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from riata.data.blocks import Part
from riata.data.problem import Problem
from riata.data.rows import Rows
from riata.data.variables import Variables
from riata.losses import Loss
from riata.support.types import Floats, Ints


class Outcomes(NamedTuple):
    y: Floats
    """As the loss reads it."""
    weights: Floats
    strata: Ints
    linear: Floats
    """Rows by models by outputs: the linear predictor, with any offset."""

    @classmethod
    def of(cls, loss: Loss, part: Part, rows: Ints, linear: Floats) -> Outcomes:
        y, strata = loss.read(part.vector("y"), part.weights), part.strata()
        strata = np.zeros(len(rows), dtype=np.int64) if strata is None else strata[rows]
        return cls(y[rows], part.weights[rows], strata, linear)

    @classmethod
    def joined(cls, parts: Sequence[Outcomes]) -> Outcomes:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def held_out_outcomes(problem: Problem, fold: int, predictors: Variables) -> Outcomes:
    """Those of a fold's held-out rows, with the limits and effects that its own fit would have."""
    rows, own, predictors = problem.held_out(fold, predictors)
    return Outcomes.joined(rows.reduce(partial(_held_out, own, predictors), add))


def _held_out(fold: int, predictors: Variables, rows: Rows) -> list[Outcomes]:
    held, part, loss = rows.splits[fold].test.astype(np.int64), rows.part, rows.loss
    held = held[rows.weights[held] > 0]
    shape = len(held), len(predictors) // loss.n_outputs, loss.n_outputs
    linear = rows.values(predictors, held).reshape(shape)
    if part.vectors.get("offset") is not None:
        linear += loss.read_offset(part.vector("offset"))[held, None]
    return [Outcomes.of(loss, part, held, linear)]
