"""Hands rows to the engine: a block in memory, or a pass that answers its questions on a stream."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import Any, NamedTuple

from riata import _core
from riata.data.blocks import Blocks, Dataset
from riata.data.rows import Folds, Rows
from riata.losses import Loss, Squared
from riata.support.types import Floats, Ints


class Facts(NamedTuple):
    """What the engine must know of a regression, beside its rows."""

    n_rows: int
    n_terms: int
    n_folds: int = 0
    n_levels: int = 0
    intercept: bool = True
    folds_merge: bool = True
    """Whether each fold's moments are the merger of those of the other folds' held-out rows."""
    extrapolate: float | None = None
    cells: _core.Cells | None = None
    """The moments of all terms and y, on each fold's held-out rows or on all rows."""
    effects: _core.Effects | None = None
    threads: int = 1


@dataclass(eq=False)
class Engine:
    """The engine's access to one problem's rows."""

    rows: Blocks[Rows]
    data: Dataset
    folds: Folds | None
    projection: dict[str, _core.Effects | None]
    """See `Problem.projection`."""

    def source(self, loss: Loss, facts: Facts) -> _core.Source:
        rows = self._ask if self._block is None else self._block
        if facts.n_levels and not self.projection:
            self.projection["effects"] = _core.Source(rows, loss, facts).fixed_effects()
        return _core.Source(rows, loss, facts._replace(effects=self.projection.get("effects")))

    @cached_property
    def counts(self) -> Ints:
        """The rows with weight in each fold's training set, and last in all."""
        return self.rows.reduce(Rows.counts, add)

    @cached_property
    def _block(self) -> _core.Block | None:
        return None if self.rows.whole is None else self.rows.whole.block

    def _ask(self, questions: _core.Questions) -> _core.Answers:
        """One pass over a stream, which counts the rows too."""
        answers, self.counts = self.rows.reduce(partial(_answer, questions), _merge_answers)
        if self.folds is not None and self.data.size is not None:
            self.folds.check(*self.data.size)
        return answers


def source_of_covariances(matrix: Floats, n_rows: int) -> _core.Source:
    """Least squares that is known only by the covariances of its terms and y."""
    return _core.Source(None, Squared(), Facts(n_rows, len(matrix) - 1, cells=_core.Cells(matrix)))


def _answer(questions: _core.Questions, rows: Rows) -> tuple[_core.Answers, Ints]:
    return rows.block.answer(questions), rows.counts()


def _merge_answers(first: tuple[Any, Ints], second: tuple[Any, Ints]) -> tuple[Any, Ints]:
    return first[0].merged(second[0]), first[1] + second[1]
