"""The generated terms that a fit has had to list, and the search for more.

A fit sees only listed terms. Each of its solutions is then checked against all the others. If some
of those could enter, they are listed, and the fit starts again.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riata import _core
from riata.basis import Dictionary
from riata.basis.algebra import Algebra
from riata.basis.design import build_design
from riata.basis.families import MOST_LISTED, divided, generate
from riata.basis.terms import distinct, singles, stack
from riata.data.anchors import NEAR, Anchor, Anchors
from riata.data.blocks import Part
from riata.support.types import Floats, Ints

# A leading term costs a hundred times as much to check as one in a tile, so a scan keeps few.
_TERMS_PER_LEADER, _FEWEST_LEADERS, _MOST_LEADERS = 400, 2000, 200_000
_FIRST_LISTED, _LISTED_AT_ONCE = 64, 1000
# Terms are listed once their gradient is this share of their entry, also so many alphas ahead.
_LIKELY, _LOOKAHEAD = 0.97, 6
# A fit at one alpha has nothing ahead to go by, and takes more if it must start again anyway.
_POSSIBLE = 0.8
# A sample's bounds serve another whose weights are at least this share of its own.
_SIMILAR = 0.9


class MoreTermsError(Exception):
    """The shortlist has grown, so the fit must start again."""


class NeedsListError(Exception):
    """What it names cannot do without a list of all terms."""


class Scale(NamedTuple):
    """How an unlisted term's deviation is measured: under weights, beyond some columns."""

    weights: Floats
    columns: Floats
    key: Hashable
    """Equal for columns with the same span."""


@dataclass(eq=False)
class SieveScale:
    """A `Scale` as the sieve takes it, and what has been learnt there."""

    rows: Ints
    weights: Floats
    basis: list[Floats]
    anchors: Anchors = field(default_factory=Anchors)

    def whitened(self, residuals: Floats) -> Floats:
        """Weighted residuals, as rows whose norms bound every standardised gradient."""
        roots = np.sqrt(self.weights)
        own, columns = residuals[:, self.rows] / roots, np.reshape(self.basis, (-1, len(roots)))
        return np.asarray(own - own @ (columns / roots).T @ (columns / roots))

    def weighted(self, whitened: Floats) -> Floats:
        return np.ascontiguousarray(whitened * np.sqrt(self.weights))


class Shortlist:
    """Numbers here count from the first generated term."""

    def __init__(self, whole: Dictionary, part: Part) -> None:
        self.whole, self._part = whole, part
        self._firsts = np.cumsum([0, *map(len, whole.families)])
        self._listed = self._seen = np.arange(0)
        self._n_leaders = min(int(self._firsts[-1]) // _TERMS_PER_LEADER, _MOST_LEADERS)
        self._measures: dict[Hashable, list[SieveScale]] = {}
        self._ranked: list[tuple[SieveScale, Floats, tuple[int, float]]] = []
        self.most_terms, self.n_alphas = 0, 0
        """How far a path is worth solving, given how far it has been proved."""
        # A few of each family give the list the shape of the whole.
        each = zip(self._firsts, self._firsts[1:] - 1, strict=False)
        self._list(np.ravel([np.linspace(*ends, _FIRST_LISTED, dtype=np.int64) for ends in each]))

    @property
    def dictionary(self) -> Dictionary:
        """That of the listed terms."""
        terms = stack([self.whole.terms, generate(self.whole.families, self._listed)])
        return replace(self.whole, terms=terms, families=(), pruned=True)

    @property
    def numbers(self) -> Ints:
        """Those of its terms in the whole dictionary."""
        count = len(self.whole.terms)
        return np.append(np.arange(count), count + self._listed)

    @property
    def n_unlisted(self) -> int:
        return int(self._firsts[-1]) - len(self._listed)

    def measure(self, scale: Scale) -> tuple[SieveScale, float]:
        """One whose deviations, times the number, are at most those of `scale`."""
        rows = np.flatnonzero(scale.weights > 0)
        weights = scale.weights[rows] / scale.weights.sum()
        known = self._measures.setdefault((rows.tobytes(), scale.key), [])
        for own in known:
            if (share := (weights / own.weights).min()) >= _SIMILAR:
                return own, float(np.sqrt(share))
        roots = np.sqrt(weights)[:, None]
        basis = np.linalg.qr(roots * scale.columns[rows])[0] * roots
        known.append(own := SieveScale(rows, weights, list(np.ascontiguousarray(basis.T))))
        for family, first in enumerate(self._firsts[:-1]):
            if (doubtful := self._sieve.admit(family, own, _MOST_LEADERS)) is None:
                raise NeedsListError("A basis with many nearly constant terms")
            self._list(first + doubtful)
        return own, 1.0

    def prove(self, measure: SieveScale, residuals: Floats) -> int | None:
        """Take a step along whitened residuals, in units of the gradient at which terms enter.

        Returns how far it got, or None if no unlisted term could enter at any of them.
        """
        anchors, n_unlisted, is_alone = measure.anchors, self.n_unlisted, len(residuals) == 1
        places = np.flatnonzero(~anchors.are_proved(residuals))
        if not len(places):
            return None
        bounds, scans = anchors.near(residuals := residuals[places])
        if not scans:
            anchors.scans.append(self._scan(measure, residuals[anchors.next_to_scan(residuals)]))
            bounds, scans = anchors.near(residuals)
            anchors.has_missed = not scans
        leaders = np.sort(np.concatenate([own.leaders for own in scans or anchors.scans[-1:]]))
        leaders = leaders[np.diff(leaders, prepend=-1) > 0]
        leaders = np.setdiff1d(leaders, self._seen, assume_unique=True)
        gradients = self._gradients(measure, leaders, residuals[: len(bounds) + _LOOKAHEAD])
        # Those that are needed now go before those that may be needed later.
        scores, now = gradients.max(axis=1), gradients[:, : len(bounds)].max(axis=1, initial=0)
        is_generous = is_alone and (scores > _LIKELY).any()
        likely = np.flatnonzero(scores > (_POSSIBLE if is_generous else _LIKELY))
        order = np.lexsort((-scores[likely], now[likely] <= _LIKELY))
        n_needed = min(np.sum(now > _LIKELY), len(measure.rows))
        likely = likely[order[: max(_LISTED_AT_ONCE * (1 + 3 * is_alone), n_needed)]]
        self._list(leaders[likely])
        gradients[likely] = 0
        worst = gradients[:, : len(bounds)].max(axis=0, initial=0)
        anchors.add_checked(residuals[: len(bounds)], np.maximum(bounds, worst))
        if self.n_unlisted == n_unlisted and not scans and anchors.scans[-1].bound > NEAR:
            self._keep_more_leaders()
        return int(places[max(len(bounds), 1) - 1])

    def list_leading(
        self, measure: SieveScale, residual: Floats, count: int, degree: float
    ) -> None:
        """List the terms, up to a degree, that correlate most with a whitened residual."""
        residual = residual / (np.linalg.norm(residual) or np.inf)
        for own, earlier, asked in self._ranked:
            if own is measure and asked == (count, degree) and earlier @ residual > 1 - 1e-6:
                return
        if residual.any():
            self._ranked.append((measure, residual, (count, degree)))
            leaders = self._scan(measure, residual, 16 * count, degree).leaders
            gradients = self._gradients(measure, leaders, residual[None])[:, 0]
            self._list(leaders[np.argsort(-gradients, kind="stable")[: 2 * count]])

    @cached_property
    def _sieve(self) -> _core.Sieve:
        whole, halves = self.whole, [family.halves for family in self.whole.families]
        used = whole.atoms.used(stack([own for each in halves for own in each[:2]]))
        places = np.full(whole.atoms.count + 1, -1, dtype=np.int32)
        places[used] = np.arange(len(used))
        design = build_design([(self._part.table, whole.atoms)], singles(used))
        design.use_threads(self._part.threads)
        families = [(places[left], places[right], starts) for left, right, starts in halves]
        return _core.Sieve(design, np.flatnonzero(self._part.weights > 0), families)

    def _scan(
        self, measure: SieveScale, residual: Floats, fewest: int = 0, degree: float = np.inf
    ) -> Anchor:
        leaders, bound, vector = [np.arange(0)], 0.0, measure.weighted(residual)
        for place, family in enumerate(self.whole.families):
            if family.width <= degree:
                share = self._n_leaders * len(family) // int(self._firsts[-1])
                count = max(share, fewest, _FEWEST_LEADERS)
                numbers, own = self._sieve.leading(place, measure.rows, vector, count)
                leaders.append(self._firsts[place] + numbers)
                bound = max(bound, own)
        error = self._sieve.error * float(np.linalg.norm(residual))
        return Anchor(residual, bound + error, np.concatenate(leaders))

    def _gradients(self, measure: SieveScale, numbers: Ints, residuals: Floats) -> Floats:
        """Terms by residuals: the most that each gradient can be."""
        vectors, each = list(measure.weighted(residuals)), divided(self.whole.families, numbers)
        parts = [self._sieve.gradients(k, own, measure, vectors) for k, own in enumerate(each)]
        return np.asarray(np.vstack(parts) + self._sieve.error * np.linalg.norm(residuals, axis=1))

    def _keep_more_leaders(self) -> None:
        self._n_leaders = 2 * max(self._n_leaders, _FEWEST_LEADERS)
        if self._n_leaders > 2 * MOST_LISTED:
            raise NeedsListError("A fit with so many terms that are about to enter")

    def _list(self, numbers: Ints) -> None:
        """List those that are new, are no copies of listed terms, and are not redundant."""
        numbers = np.setdiff1d(np.unique(numbers), self._seen, assume_unique=True)
        if not len(numbers):
            return
        self._seen, known = np.sort(np.append(self._seen, numbers)), self.dictionary.terms
        terms = generate(self.whole.families, numbers)
        is_sound = np.zeros(len(numbers), dtype=bool)
        is_sound[Algebra(self.whole.atoms, None).irreducible(terms)] = True
        firsts = distinct(stack([known, terms[is_sound]]))[0][len(known) :] - len(known)
        self._listed = np.sort(np.append(self._listed, numbers[is_sound][firsts]))
