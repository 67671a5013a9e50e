"""Exact weighted quantiles of a stream, by refinement.

Floats map, in order, to 64-bit integers. A column is held as buckets of those, each with its least
and greatest value and its weight. Every pass splits the buckets that hold a wanted quantile a
thousandfold, until each holds one value: three passes as a rule, and never more than six.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from riata.basis.cuts import Quantiles, quantile_places
from riata.data.blocks import B, Blocks, Part
from riata.data.keyed import Keyed
from riata.support.types import Floats, Ints

Keys: TypeAlias = NDArray[np.uint64]
Reader: TypeAlias = Callable[[Any, int], Floats]

_SIGN = np.uint64(1 << 63)
_BITS_PER_PASS = 10
# Sign, exponent and two more bits, of which real data takes few values.
_FIRST_SHIFT = 50
# A bucket with this few rows is split into its values.
_FEW_ROWS = 2048
# The least and greatest key, the weight and the rows.
_COMBINERS = (np.minimum, np.maximum, np.add, np.add)


class _Intervals(NamedTuple):
    """Disjoint ranges of keys, each to be split into buckets `1 << shift` wide."""

    lows: Keys
    highs: Keys
    shifts: Keys


def quantiles_of(blocks: Blocks[B], values: Callable[[B], Floats], n_parts: int) -> Floats:
    """The quantiles, from the least value on, that cut values on weighted blocks into parts."""
    whole: Any = blocks.whole
    if whole is None:
        return find_quantiles(blocks, [(0, n_parts)], partial(_regardless, values))[0].values
    own, weights = values(whole)[whole.weights > 0], whole.weights[whole.weights > 0]
    if not np.ptp(weights):
        return Quantiles.of(np.sort(own), weights, n_parts).values
    order = own.argsort()
    return Quantiles.of(own[order], weights[order], n_parts).values


def _regardless(values: Callable[[B], Floats], block: B, column: int) -> Floats:
    return values(block)


def _column(part: Part, column: int) -> Floats:
    return part.table.numbers([column])[:, 0]


def find_quantiles(
    parts: Blocks[Any], requests: Sequence[tuple[int, int]], read: Reader = _column
) -> list[Quantiles]:
    """For each (column, n), the quantiles that cut it into n parts."""
    everything = _Intervals(*np.array([[0], [2**64 - 1], [_FIRST_SHIFT]], dtype=np.uint64))
    wanted = {column: everything for column, _ in requests}
    buckets: dict[int, Keyed] = {}
    while wanted:
        for column, finer in parts.reduce(partial(_split, read, wanted), _merge).items():
            found = buckets[column] = finer.merged(buckets[column]) if column in buckets else finer
            lows, highs, _, counts = found.fields
            is_open = np.zeros(len(lows), dtype=bool)
            for n_parts in (n_parts for own, n_parts in requests if own == column):
                is_open[_places(found, n_parts)] = True
            is_open &= lows < highs
            wanted = {other: intervals for other, intervals in wanted.items() if other != column}
            if is_open.any():
                bits = np.frexp((highs - lows).astype(np.float64))[1] - _BITS_PER_PASS
                shifts = np.where(counts > _FEW_ROWS, bits.clip(0), 0).astype(np.uint64)
                wanted[column] = _Intervals(lows[is_open], highs[is_open], shifts[is_open])
                buckets[column] = found.where(~is_open)
    answers = []
    for column, n_parts in requests:
        lows, highs, weights, _ = buckets[column].fields
        quantiles = Quantiles.of(_to_floats(lows), weights, n_parts)
        quantiles.values[-1] = _to_floats(highs[-1:])[0]
        answers.append(quantiles)
    return answers


def _places(buckets: Keyed, n_parts: int) -> Ints:
    return quantile_places(buckets.fields[2], n_parts)


def _split(read: Reader, wanted: dict[int, _Intervals], part: Any) -> dict[int, Keyed]:
    rows, found = np.flatnonzero(part.weights), {}
    for column, (lows, highs, shifts) in wanted.items():
        keys = _to_keys(read(part, column)[rows])
        owners = np.searchsorted(lows, keys, side="right") - 1
        inside = np.flatnonzero((owners >= 0) & (keys <= highs[owners]))
        inside = inside[np.argsort(keys[inside])]
        keys = keys[inside]
        low = lows[owners[inside]]
        shift = shifts[owners[inside]]
        fields = keys, keys, part.weights[rows[inside]], np.ones(len(keys), dtype=np.int64)
        found[column] = Keyed.of(low + ((keys - low) >> shift << shift), fields, _COMBINERS)
    return found


def _merge(first: dict[int, Keyed], second: dict[int, Keyed]) -> dict[int, Keyed]:
    return {column: buckets.merged(second[column]) for column, buckets in first.items()}


def _to_keys(values: Floats) -> Keys:
    # Adding 0 turns -0 into 0.
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _to_floats(keys: Keys) -> Floats:
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
