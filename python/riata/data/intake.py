"""Lets a block of rows in: drops the incomplete ones if asked, and reports all faults at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from riata.basis import Basis, linear
from riata.basis.learning import Uses
from riata.data.blocks import Part
from riata.inputs import Table, read_data, read_weights
from riata.inputs.table import refuse
from riata.inputs.vectors import GROUPINGS
from riata.support.checks import require_choice
from riata.support.types import Ints


class UnexpectedHolesError(Exception):
    """A stream that was taken to be complete has a missing number."""


@dataclass(frozen=True)
class Intake:
    missing: str = "error"
    bases: Mapping[str, Sequence[Basis]] = field(default_factory=dict)
    """What reads X, and any argument that has terms of its own."""
    has_classes: bool = False
    """Whether y holds labels."""
    names: Any = None
    """For the columns of an X that has none."""
    expects_holes: bool = False
    """Whether a stream's holes will be looked for, which takes a pass, before they are met."""

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, ("impute", "error", "drop"))

    @property
    def picks_by_kind(self) -> bool:
        """Whether a basis takes whatever columns of X are of some kind."""
        return any(
            leaf.columns is None for own in self.bases.get("X", ()) for leaf, _ in own.leaves()
        )

    def read(self, X: Any, given: dict[str, Any], threads: int = 1) -> Part:
        """The rows as they come, with no weights yet."""
        table, vectors = read_data(X, self.names, **given)
        table.threads = threads
        return Part(table, vectors, np.ones(table.n_rows), threads)

    def admit(self, part: Part, *, checks: bool = False, is_whole: bool = False) -> Part:
        """The part with its weights. With `checks`, one error lists the faults of all arguments."""
        if self.missing == "drop":
            part = self._without_incomplete_rows(part)
        if self.missing == "impute" and not (is_whole or self.expects_holes) and self.holes(part):
            raise UnexpectedHolesError
        if checks:
            self._check(part, is_whole)
        if (given := part.vectors.get("sample_weight")) is None:
            return part
        weights = read_weights(given, part.table.n_rows, allow_zero=True)
        return replace(part, weights=part.weights * weights)

    def holes(self, part: Part) -> dict[int, Ints]:
        """Those in the columns of X that are read as numbers."""
        is_plain = self.bases.get("X") is not None and all(map(_takes_all, self.bases["X"]))
        return part.table.numeric_holes(
            part.table.schema.inputs if is_plain else self._reads(part, "X")[0]
        )

    def _reads(self, part: Part, role: str) -> tuple[Ints, list[int], list[int]]:
        """The columns that are read as numbers, as labels, and as labels only by their kind."""
        table = part.table_of(role)
        if role in self.bases or role == "X":
            leaves = [leaf for own in self.bases.get(role, ()) for leaf in own.leaves()]
            return Uses.of(leaves, table.schema, table.kinds).checks()
        columns = np.arange(table.n_columns)
        is_labelled = role in GROUPINGS or (role == "y" and self.has_classes)
        return (columns[:0], columns.tolist(), []) if is_labelled else (columns, [], [])

    def _check(self, part: Part, is_whole: bool) -> None:
        def faults_of(role: str, table: Table) -> list[str]:
            numbers, labels, guessed = self._reads(part, role)
            if role == "X" and self.missing == "impute":
                table, labels = table.filled(dict.fromkeys(self.holes(part), 0.0)), []
            return table.faults(numbers, labels, guessed if is_whole else ())

        faults = {role: faults_of(role, own.table) for role, own in part.vectors.items() if own}
        # If X alone has faults, they come up when its terms are learnt.
        if any(faults.values()):
            refuse(faults | {"X": faults_of("X", part.table)})

    def _without_incomplete_rows(self, part: Part) -> Part:
        """Such rows lose their weight, and their holes get values that do no harm."""
        weights = part.weights.copy()

        def excused(role: str, table: Table) -> Table:
            numbers, labels, _ = self._reads(part, role)
            holes, fills = table.holes(np.union1d(numbers, labels)), {}
            for position, rows in holes.items():
                weights[rows] = 0
                if table.are_numeric(np.array([position]))[0]:
                    total, count = table.known_sums(position, part.weights)
                    fills[position] = total / count if count else 1.0
            table = table.filled(fills)
            table.is_excused = True
            return table

        vectors = {
            role: own and replace(own, table=excused(role, own.table))
            for role, own in part.vectors.items()
        }
        return replace(part, table=excused("X", part.table), vectors=vectors, weights=weights)


def _takes_all(basis: Basis) -> bool:
    return isinstance(basis, linear) and basis.columns is None
