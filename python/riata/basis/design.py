"""Hands atoms to the engine, each stored in the way that makes its terms cheapest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from riata import _core
from riata.basis.atoms import Atoms, Terms
from riata.basis.encodings import Coding, Indicators
from riata.basis.terms import is_product
from riata.inputs import Table
from riata.inputs.sources import Block
from riata.support.types import Bools, Floats, Ints

# Shares of nonzero rows. The engine does not centre sparse atoms, so they can have no large mean.
_ALWAYS_DENSE = 0.5
_DENSE_IN_PRODUCTS = 0.15
_SPARSE_IN_PRODUCTS = 0.05
# Beside a code for none of them, and one for their average.
_MOST_CODED_LEVELS = 254
# With fewer atoms than this to a column, a matrix product beats histograms, if it has the room.
_FEWEST_CODED_ATOMS, _MOST_DENSE_CELLS = 2.5, 1 << 24


def build_design(sources: Sequence[tuple[Table, Atoms]], terms: Terms) -> _core.Design:
    """The design of `terms`, holding only the atoms that they use.

    The atoms of each table are numbered on from those of the tables before it.
    """
    n_rows = sources[0][0].n_rows
    starts = np.cumsum([0, *(own.count for _, own in sources)])
    is_used, is_factor = np.zeros((2, starts[-1] + 1), dtype=bool)
    coded, coded_numbers = _code(sources, terms)
    is_coded = np.zeros(len(terms), dtype=bool)
    if coded:
        is_coded = _are_coded(coded_numbers >= 0, terms)
    others = terms[~is_coded] if coded else terms
    is_used[others] = is_factor[others[is_product(others)]] = True
    blocks: list[Block] = []
    numbers = np.full(len(is_used), -1, dtype=np.int32)
    matrices = []
    sparse_atoms = []

    def add_blocks(new: list[Block], atoms: Ints, places: Ints | None = None) -> None:
        first = sum(block.shape[1] for block in blocks)
        numbers[atoms] = first + (np.arange(len(atoms)) if places is None else places)
        blocks.extend(new)

    for (table, atoms), start in zip(sources, starts, strict=False):
        width = atoms.n_columns
        used = np.flatnonzero(is_used[start : start + atoms.count])
        raw, centred, encoded = np.split(used, used.searchsorted([width, 2 * width]))
        if not table.is_sparse:
            thin = _thin_factors(table, atoms, raw, is_factor[start + raw])
            borrowed, places = table.borrow(raw[~thin])
            add_blocks(borrowed, start + raw[~thin], places)
            raw = raw[thin]
        if len(centred):
            values = table.numbers(centred - width)
            values -= atoms.profile.centres[centred - width]
            add_blocks([values], start + centred)
        if len(rest := np.concatenate([raw, encoded])):
            matrices.append(atoms.nonzeros(table, rest))
            sparse_atoms.append(start + rest)
    sparse, n_sparse = None, 0
    if matrices:
        matrix = matrices[0] if len(matrices) == 1 else sp.hstack(matrices, format="csc")
        rest = np.concatenate(sparse_atoms)
        dense = _better_dense(len(is_used), rest, np.diff(matrix.indptr) / n_rows, others)
        if dense.any():
            add_blocks([matrix[:, np.flatnonzero(dense)].toarray(order="F")], rest[dense])
            # Unused columns cost linear terms nothing, but would keep equal rows from merging.
            if terms.shape[1] > 1:
                matrix = matrix[:, np.flatnonzero(~dense)]
                rest = rest[~dense]
                dense = dense[~dense]
        add_blocks([], rest[~dense], np.flatnonzero(~dense))
        if not dense.all():
            indices = matrix.indices.astype(np.int32, copy=False)
            n_sparse = matrix.shape[1]
            sparse = (matrix.indptr.astype(np.int64), indices, matrix.data)
    growths = np.ones(sum(block.shape[1] for block in blocks) + n_sparse, dtype=np.uint8)
    used = np.flatnonzero(is_used[:-1])
    growths[numbers[used]] = np.concatenate([own.growths[:-1] for _, own in sources])[used]
    table_of_terms = numbers.take(others)
    if coded:
        coded_numbers[coded_numbers >= 0] += len(growths)
        growths = np.pad(growths, (0, sum(len(tables) for _, tables in coded)))
        table_of_terms, rest_of_table = coded_numbers.take(terms), table_of_terms
        table_of_terms[~is_coded] = rest_of_table
    return _core.Design(n_rows, blocks, sparse, coded, table_of_terms, growths)


def _are_coded(has_code: Bools, terms: Terms) -> Bools:
    """Whether each term is one or two atoms that have codes. The padding counts as having one."""
    has_code[-1] = True
    is_coded: Bools = has_code[terms[:, 0]]
    for place in range(1, terms.shape[1]):
        is_coded &= has_code[terms[:, 1]] if place == 1 else terms[:, place] < 0
    return is_coded


def _code(sources: Sequence[tuple[Table, Atoms]], terms: Terms) -> tuple[list[Any], Any]:
    """The codes and tables of the atoms that histograms can serve, and each atom's number there.

    There are none unless some atom is a step or a ramp.
    """
    if not any(atoms.is_binned.any() for _, atoms in sources):
        return [], None
    is_used, is_factor = np.zeros((2, sum(atoms.count for _, atoms in sources) + 1), dtype=bool)
    is_used[terms] = is_factor[terms[is_product(terms)]] = True
    groups: dict[object, list[tuple[Ints, Coding]]] = {}
    start = 0
    for source, (table, atoms) in enumerate(sources):
        own = atoms.by_encoding(np.flatnonzero(is_used[start : start + atoms.count]))
        for encoding, members in sorted(own, key=lambda pair: pair[0].request.column):
            places = start + atoms.members(encoding.request)[members]
            is_chosen = np.full(len(members), encoding.code_key is not None)
            if isinstance(encoding, Indicators):
                # Rare levels that are in no product would only enlarge the histograms.
                is_chosen = is_factor[places] | (len(members) <= _MOST_CODED_LEVELS // 4)
                is_chosen &= is_chosen.sum() <= _MOST_CODED_LEVELS
            if is_chosen.any():
                coding = encoding.coding(table, members[is_chosen])
                groups.setdefault((source, encoding.code_key), []).append(
                    (places[is_chosen], coding)
                )
        start += atoms.count
    each = [np.concatenate([places for places, _ in own]) for own in groups.values()]
    counts = np.array([count for places in each if (count := is_factor[places].sum())])
    n_products = np.count_nonzero(is_product(terms))
    is_thin = len(counts) and counts.mean() < _FEWEST_CODED_ATOMS and n_products > 50 * counts.sum()
    stays_dense = is_thin and counts.sum() * sources[0][0].n_rows <= _MOST_DENSE_CELLS
    numbers = np.full(len(is_used), -1, dtype=np.int32)
    order = np.concatenate([np.arange(0), *each])
    numbers[order] = np.arange(len(order))
    numbers[is_factor & bool(stays_dense)] = -1
    codings = ([coding for _, coding in own] for own in groups.values())
    return [(own[0].codes(), np.vstack([c.tables for c in own])) for own in codings], numbers


def _thin_factors(table: Table, atoms: Atoms, columns: Ints, is_factor: Bools) -> Bools:
    """Which dense-stored columns are factors of products and almost all zeros."""
    if not is_factor.any():
        return is_factor
    thin: Bools = is_factor & atoms.profile.spread(atoms.profile.summary.mostly_zero)[columns]
    if thin.any():
        counts = [np.count_nonzero(chunk, axis=0) for chunk in table.chunks(columns[thin])]
        thin[thin.copy()] = np.concatenate(counts) < _SPARSE_IN_PRODUCTS * table.n_rows
    return thin


def _better_dense(n_atoms: int, among: Ints, shares: Floats, terms: Terms) -> Bools:
    """Which sparse-stored atoms are mostly nonzero, or in products with no really sparse factor."""
    dense: Bools = shares > _ALWAYS_DENSE
    if terms.shape[1] > 1 and (~dense & (shares > _DENSE_IN_PRODUCTS)).any():
        thick = np.ones(n_atoms, dtype=bool)
        is_factor = np.zeros(n_atoms, dtype=bool)
        thick[among] = shares > _DENSE_IN_PRODUCTS
        is_factor[terms[is_product(terms) & thick[terms].all(axis=1)]] = True
        dense |= is_factor[among]
    return dense
