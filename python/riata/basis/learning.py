"""Learns the atoms that some bases need, asking each kind of question of the data once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from riata.basis.atoms import Atoms, Profile
from riata.basis.binned import Binned
from riata.basis.cuts import FINE_PARTS, quantile_cuts, spread_cuts
from riata.basis.encodings import Cut, Encoding, EncodingRequest, Holes, Levels
from riata.basis.leaves import categorical
from riata.basis.recipes import Leaf
from riata.basis.state import CUT_KINDS
from riata.basis.statistics import Statistics
from riata.inputs import Schema
from riata.inputs.doubts import doubt_about_numbers
from riata.inputs.sources import Kinds
from riata.inputs.values import NUMERIC, Kind
from riata.support.types import Bools, Floats, Ints

# The automatic basis has more cuts near both ends of a column.
_END_EMPHASIS = 0.25


class Uses(NamedTuple):
    """How some bases read each column."""

    numeric: Bools
    summarised: Bools
    labelled: Bools
    declared: Bools
    """Whether `categorical` names it, so that it is a factor whatever it looks like."""
    allow_unknown: Bools
    refuse_unknown: Bools
    allow_missing: Bools

    @classmethod
    def of(cls, leaves: Sequence[tuple[Leaf, bool]], schema: Schema, kinds: Kinds) -> "Uses":
        uses = cls(*np.zeros((7, schema.n_columns), dtype=bool))
        for leaf, multiplied in leaves:
            columns = leaf.candidates(schema, kinds)
            as_levels = leaf.as_levels(kinds[columns])
            uses.numeric[columns[~as_levels]] = uses.labelled[columns[as_levels]] = True
            uses.summarised[columns[~as_levels]] |= leaf.needs_summary(multiplied)
            if isinstance(leaf, categorical):
                uses.declared[columns] |= leaf.columns is not None
                uses.allow_unknown[columns] |= leaf.unknown == "zero"
                uses.refuse_unknown[columns] |= leaf.unknown == "error"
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


def learn_atoms(
    leaves: Sequence[tuple[Leaf, bool]], statistics: Statistics, fills: Mapping[int, float] | None
) -> Atoms:
    """Validate the columns of `leaves`, and learn their centres, levels and cuts."""
    schema, kinds = statistics.schema, statistics.kinds
    uses = Uses.of(leaves, schema, kinds)
    _, summarised, labelled, _, allow_unknown, refuse_unknown, allow_missing = uses
    allow_missing |= fills is not None
    statistics.validate(*uses.checks())
    if any(leaf.columns is None and leaf.default_kinds == NUMERIC for leaf, _ in leaves):
        _refuse_numbers_as_text(statistics, schema.inputs[~labelled[schema.inputs]])
    columns = np.flatnonzero(summarised)
    summary, columns_of_levels = statistics.summarise(columns), np.flatnonzero(labelled).tolist()
    factors = []
    for column, found in zip(columns_of_levels, statistics.levels(columns_of_levels), strict=True):
        options = bool(allow_unknown[column]), bool(allow_missing[column])
        is_averaged = not (allow_unknown[column] or refuse_unknown[column])
        request = EncodingRequest("level", column)
        factors.append(Levels(request, *found[:2], *options, found.shares, is_averaged))
    profile = Profile(schema, kinds, columns, summary, statistics.n_rows)
    requests = [own for leaf, _ in leaves for own in leaf.requests(profile, factors)]
    holes = [Holes(EncodingRequest("hole", column), fill) for column, fill in (fills or {}).items()]
    return Atoms(profile, (*factors, *_cut(list(dict.fromkeys(requests)), statistics), *holes))


def relearn_atoms(atoms: Atoms, statistics: Statistics) -> Atoms:
    """The same atoms, in the same places, with the centres and cuts of other rows."""
    profile = atoms.profile
    own = statistics.summarise(profile.summarised)
    centres = np.where(own.binary | own.mostly_zero, 0, own.mean)
    profile = replace(profile, summary=profile.summary._replace(mean=centres))
    cuts = iter(_cut([e.request for e in atoms.encodings if isinstance(e, Cut)], statistics))
    encodings = tuple(next(cuts) if isinstance(e, Cut) else e for e in atoms.encodings)
    return Atoms(profile, encodings, tuple(np.diff(atoms.starts)))


def _cut(requests: Sequence[EncodingRequest], statistics: Statistics) -> list[Encoding]:
    def question(request: EncodingRequest) -> tuple[int, int]:
        is_binned = issubclass(CUT_KINDS[request.kind], Binned)
        return request.column, FINE_PARTS if is_binned else request.n_parts

    questions = list(dict.fromkeys(map(question, requests)))
    found = dict(zip(questions, statistics.quantiles(questions), strict=True))

    @cache
    def spread(column: int, n_parts: int, shape: str) -> Floats:
        return spread_cuts(found[column, FINE_PARTS], n_parts, _END_EMPHASIS * bool(shape))

    return [
        kind(own, spread(own.column, own.n_parts, own.shape))
        if issubclass(kind := CUT_KINDS[own.kind], Binned)
        else kind(own, quantile_cuts(found[question(own)], own.kind == "bin"))
        for own in requests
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
