"""Learns the atoms that some bases need, asking each kind of question of the data once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riata.basis.atoms import Atoms, Profile
from riata.basis.encodings import CUT_KINDS, Cut, Encoding, Levels, Request
from riata.basis.recipes import Leaf, categorical
from riata.basis.statistics import TIE, Quantiles, Statistics
from riata.inputs import Schema
from riata.inputs.doubts import doubt_about_numbers
from riata.inputs.sources import Kinds
from riata.inputs.values import Kind
from riata.support.types import Bools, Floats, Ints

# A value with this share of the weight would swallow the bins on one side of it.
_HEAVY_TIE = 0.3 - TIE


class Uses(NamedTuple):
    """How some bases read each column."""

    numeric: Bools
    summarised: Bools
    labelled: Bools
    declared: Bools
    """Whether `categorical` names it, so that it is a factor whatever it looks like."""
    allow_unknown: Bools
    allow_missing: Bools

    @classmethod
    def of(cls, leaves: Sequence[tuple[Leaf, bool]], schema: Schema, kinds: Kinds) -> "Uses":
        uses = cls(*np.zeros((6, schema.n_columns), dtype=bool))
        for leaf, multiplied in leaves:
            columns = leaf.candidates(schema, kinds)
            as_levels = leaf.as_levels(kinds[columns])
            uses.numeric[columns[~as_levels]] = uses.labelled[columns[as_levels]] = True
            uses.summarised[columns[~as_levels]] |= leaf.needs_summary(multiplied)
            if isinstance(leaf, categorical):
                uses.declared[columns] |= leaf.columns is not None
                uses.allow_unknown[columns] |= leaf.unknown == "zero"
                uses.allow_missing[columns] |= leaf.missing == "level"
        return uses

    def checks(self) -> tuple[Ints, list[int], list[int]]:
        """The arguments of `Table.validate`."""
        labels = self.labelled & ~self.allow_missing
        guessed = self.labelled & ~self.declared
        return (
            self.numeric.nonzero()[0],
            labels.nonzero()[0].tolist(),
            guessed.nonzero()[0].tolist(),
        )


def learn_atoms(leaves: Sequence[tuple[Leaf, bool]], statistics: Statistics) -> Atoms:
    """Validate the columns of `leaves`, and learn their centres, levels and cuts."""
    schema, kinds = statistics.schema, statistics.kinds
    uses = Uses.of(leaves, schema, kinds)
    _, summarised, labelled, _, allow_unknown, allow_missing = uses
    statistics.validate(*uses.checks())
    if any(leaf.columns is None and leaf.default_kinds == (Kind.NUMBER,) for leaf, _ in leaves):
        _refuse_numbers_as_text(statistics, schema.inputs[~labelled[schema.inputs]])
    columns = np.flatnonzero(summarised)
    profile = Profile(schema, kinds, columns, statistics.summarise(columns))

    factors = np.flatnonzero(labelled).tolist()
    encodings: list[Encoding] = []
    for column, (levels, weightless) in zip(factors, statistics.levels(factors), strict=True):
        options = bool(allow_unknown[column]), bool(allow_missing[column])
        encodings.append(Levels(Request("level", column), (*levels,), (*weightless,), *options))
    requests = list(
        dict.fromkeys(
            request
            for leaf, _ in leaves
            if leaf.request(0) is not None
            for column in leaf.chosen(profile).tolist()
            if (request := leaf.request(column))
        )
    )
    return Atoms(profile, (*encodings, *_cut(requests, statistics)))


def relearn_atoms(atoms: Atoms, statistics: Statistics) -> Atoms:
    """The same atoms, in the same places, with the centres and cuts of other rows."""
    profile = atoms.profile
    own = statistics.summarise(profile.summarised)
    centres = np.where(own.binary | own.mostly_zero, 0, own.mean)
    profile = replace(profile, summary=profile.summary._replace(mean=centres))
    cuts = iter(_cut([e.request for e in atoms.encodings if isinstance(e, Cut)], statistics))
    encodings = tuple(next(cuts) if isinstance(e, Cut) else e for e in atoms.encodings)
    return Atoms(profile, encodings, tuple(np.diff(atoms.starts)))


def _cut(requests: Sequence[Request], statistics: Statistics) -> list[Encoding]:
    found = statistics.quantiles([(request.column, request.n_parts) for request in requests])
    return [
        CUT_KINDS[request.kind](request, _cuts(quantiles, request.kind == "bin"))
        for request, quantiles in zip(requests, found, strict=True)
    ]


def _refuse_numbers_as_text(statistics: Statistics, unused: Ints) -> None:
    """A basis of all numeric columns would leave out, unnoticed, one that was read as text."""
    texts = unused[statistics.kinds[unused] == Kind.TEXT].tolist()
    pairs = zip(texts, statistics.tallies(texts), strict=True)
    if garbled := [column for column, tally in pairs if doubt_about_numbers(tally)]:
        statistics.validate(unused[:0], labels=[], guessed=garbled)


def numeric_columns(leaves: Sequence[tuple[Leaf, bool]], profile: Profile) -> Ints:
    """The columns that `leaves` read as numbers."""
    numeric = np.zeros(profile.schema.n_columns, dtype=bool)
    for leaf, _ in leaves:
        columns = leaf.chosen(profile)
        numeric[columns[~leaf.as_levels(profile.kinds[columns])]] = True
    return np.flatnonzero(numeric)


def _cuts(quantiles: Quantiles, are_bins: bool) -> Floats:
    """The minimum, the distinct inner cuts and the maximum. Bins are closed on the right.

    If a heavy tie lies in the upper half, they are closed on the left instead. Such a column and
    its mirror image then get the same bins.
    """
    values, below, through = (field[1:-1] for field in quantiles)
    tie = np.argmax(through - below) if are_bins else None
    if (
        tie is not None
        and through[tie] - below[tie] > _HEAVY_TIE
        and below[tie] > 1 - through[tie] + TIE
    ):
        is_split = through > np.linspace(0, 1, len(values) + 2)[1:-1] + TIE
        gaps, firsts = np.unique(np.where(is_split, below, through), return_index=True)
        values = np.where(is_split, np.nextafter(values, -np.inf), values)[firsts[gaps > 0]]
    inner = np.unique(values[values < quantiles.values[-1]])
    return np.concatenate([quantiles.values[:1], inner, quantiles.values[-1:]])
