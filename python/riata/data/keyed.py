"""Figures by key, such as counts by level, in a form that merges over partitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riata.inputs.values import Values


class Keyed(NamedTuple):
    """Sorted, distinct keys. Each field has an entry for each, and a ufunc that combines two."""

    keys: Values
    fields: tuple[Values, ...]
    combiners: Sequence[np.ufunc]

    @classmethod
    def of(cls, keys: Values, fields: Sequence[Values], combiners: Sequence[np.ufunc]) -> Keyed:
        """From entries whose keys may repeat."""
        # A stable sort merges sorted runs in linear time.
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        pairs = zip(combiners, fields, strict=True)
        return cls(
            keys[starts], tuple(how.reduceat(f[order], starts) for how, f in pairs), combiners
        )

    def merged(self, other: Keyed) -> Keyed:
        if not (len(self.keys) and len(other.keys)):
            return self if len(self.keys) else other
        fields = [np.concatenate(pair) for pair in zip(self.fields, other.fields, strict=True)]
        return Keyed.of(np.concatenate([self.keys, other.keys]), fields, self.combiners)

    def where(self, chosen: Values) -> Keyed:
        return Keyed(self.keys[chosen], tuple(f[chosen] for f in self.fields), self.combiners)
