"""What a basis learns from a stream."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
import scipy.sparse as sp

from riata.basis.atoms import Atoms, ColumnSummary, Terms
from riata.basis.cuts import Quantiles
from riata.basis.statistics import Found, Measures, TableStatistics
from riata.data.blocks import Blocks, Dataset, Merge, Part, T
from riata.data.labels import Labels, read_labels
from riata.data.quantiles import find_quantiles
from riata.inputs.doubts import doubt_about_factor
from riata.inputs.levels import Tally
from riata.inputs.values import Kind
from riata.support.types import Ints


class StreamStatistics:
    """The `Statistics` of a stream. A question about no columns costs no pass."""

    def __init__(self, data: Dataset, role: str) -> None:
        self.schema = data.layout.schemas[role]
        self.kinds = data.layout.kinds[role]
        self._parts: Blocks[Part] = data.map(partial(_as_table, role))
        self._data, self._role = data, role
        self._labels: dict[int, Labels] = {}

    def validate(self, numbers: Ints, labels: Sequence[int], guessed: Sequence[int]) -> None:
        # Faults in single values are found by whichever pass comes first.
        self._parts = self._parts.map(partial(_validated, numbers, labels))
        self._count(sorted({*labels, *guessed}))
        faults = [
            f"column {own.name!r} has {doubt}"
            for own in self._count(guessed)
            if (doubt := doubt_about_factor(Kind(self.kinds[own.position]), own.tally, own.n_rows))
        ]
        if faults:
            raise ValueError(f"Input {self._role} cannot be used: " + ";\n  ".join(faults))

    def summarise(self, columns: Ints) -> ColumnSummary:
        if not len(columns):
            return Measures.empty().summary()
        found: tuple[float, Measures] | None = self._parts.reduce(
            partial(_measure, columns), partial(_merge_present, _merge_measures)
        )
        assert found is not None
        return found[1].summary()

    @property
    def n_rows(self) -> int:
        return (self._data.size or (0, 0))[1]

    def levels(self, columns: Sequence[int]) -> list[Found]:
        answers = []
        for labels in self._count(columns):
            is_seen = np.append(labels.tally.counts, labels.n_missing) > 0
            weights = np.append(labels.weights, labels.missing_weight)
            answers.append(Found.of(labels.levels, is_seen, weights, labels.declared))
        return answers

    def tallies(self, columns: Sequence[int]) -> list[Tally]:
        return [labels.tally for labels in self._count(columns)]

    def quantiles(self, requests: Sequence[tuple[int, int]]) -> list[Quantiles]:
        return find_quantiles(self._parts, requests)

    def overlaps(
        self, atoms: Atoms, left: Terms, right: Terms, min_count: int
    ) -> "sp.csr_array[np.bool_]":
        counts = self._ask(lambda own: own.count_overlaps(atoms, left, right, min_count), add)
        return sp.csr_array(counts >= min_count)

    def fullest_row(self, atoms: Atoms, among: Ints) -> int:
        return self._ask(lambda own: own.fullest_row(atoms, among), max)

    def _ask(self, question: Callable[[TableStatistics], T], merge: Merge[T]) -> T:
        answer: T | None = self._parts.reduce(
            partial(_answer, question), partial(_merge_present, merge)
        )
        assert answer is not None
        return answer

    def _count(self, columns: Sequence[int]) -> list[Labels]:
        new = [("X", column) for column in columns if column not in self._labels]
        self._labels |= {own.position: own for own in read_labels(self._parts, new)}
        return [self._labels[column] for column in columns]


def _as_table(role: str, part: Part) -> Part:
    return replace(part, table=part.table_of(role))


def _validated(numbers: Ints, labels: Sequence[int], part: Part) -> Part:
    part.table.validate(numbers, labels)
    return part


def _answer(question: Callable[[TableStatistics], T], part: Part) -> T | None:
    return question(TableStatistics(part.table, part.weights)) if part.weights.any() else None


def _merge_present(merge: Merge[T], first: T | None, second: T | None) -> T | None:
    return second if first is None else first if second is None else merge(first, second)


def _measure(columns: Ints, part: Part) -> tuple[float, Measures] | None:
    return _answer(lambda own: (float(part.weights.sum()), own.measure(columns)), part)


def _merge_measures(
    first: tuple[float, Measures], second: tuple[float, Measures]
) -> tuple[float, Measures]:
    weight = first[0] + second[0]
    return weight, first[1].merged(second[1], second[0] / weight)
