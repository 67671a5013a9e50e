"""Hands atoms to the engine, each stored in the way that makes its terms cheapest."""

import numpy as np

from riata import _core
from riata._types import Bools, Floats, Ints
from riata.basis.atoms import Atoms, Terms
from riata.basis.terms import is_product, singles, stack
from riata.inputs import Table
from riata.inputs.sources import Block

# Shares of nonzero rows. The engine does not centre sparse atoms, so they can have no large mean.
_ALWAYS_DENSE = 0.5
_DENSE_IN_PRODUCTS = 0.15
_SPARSE_IN_PRODUCTS = 0.05


def build_design(
    table: Table, atoms: Atoms, terms: Terms, stored: Floats | None = None
) -> _core.Design:
    """The design of `terms` on `table`, holding only the atoms that they use, then of `stored`."""
    width, used = atoms.n_columns, atoms.used(terms)
    first, second = used.searchsorted([width, 2 * width])
    raw, centred, encoded = used[:first], used[first:second], used[second:]
    blocks: list[Block] = []
    numbers = np.full(atoms.count + 1, -1, dtype=np.int32)

    def next_number() -> int:
        return sum(block.shape[1] for block in blocks)

    def add_block(block: Block, held: Ints) -> None:
        numbers[held] = next_number() + np.arange(len(held))
        blocks.append(block)

    if not table.is_sparse:
        thin = _thin_factors(table, atoms, raw, terms)
        blocks, numbers[raw[~thin]] = table.borrow(raw[~thin])
        raw = raw[thin]
    if len(centred):
        values = table.numbers(centred - width)
        values -= atoms.profile.centres[centred - width]
        add_block(values, centred)
    sparse, last = None, next_number() + np.arange(0 if stored is None else stored.shape[1])
    if stored is not None and len(last):
        blocks.append(np.asfortranarray(stored))
    if len(rest := np.concatenate([raw, encoded])):
        matrix = atoms.nonzeros(table, rest)
        dense = _better_dense(atoms, rest, np.diff(matrix.indptr) / table.n_rows, terms)
        if dense.any():
            add_block(matrix[:, np.flatnonzero(dense)].toarray(order="F"), rest[dense])
            # Unused columns cost linear terms nothing, but would keep equal rows from merging.
            if terms.shape[1] > 1:
                matrix, rest, dense = matrix[:, np.flatnonzero(~dense)], rest[~dense], dense[~dense]
        numbers[rest[~dense]] = next_number() + np.flatnonzero(~dense)
        if not dense.all():
            indices = matrix.indices.astype(np.int32, copy=False)
            sparse = (matrix.indptr.astype(np.int64), indices, matrix.data)
    numbered = stack([numbers.take(terms), singles(last)]) if len(last) else numbers.take(terms)
    return _core.Design(table.n_rows, blocks, sparse, numbered)


def _thin_factors(table: Table, atoms: Atoms, columns: Ints, terms: Terms) -> Bools:
    """Which dense-stored columns are factors of products and almost all zeros."""
    if terms.shape[1] == 1:
        return np.zeros(len(columns), dtype=bool)
    profile = atoms.profile
    thin: Bools = profile.spread(profile.summary.mostly_zero)[columns]
    if thin.any():
        thin &= np.isin(columns, atoms.used(terms[is_product(terms)]))
    if thin.any():
        counts = [np.count_nonzero(chunk, axis=0) for chunk in table.chunks(columns[thin])]
        thin[thin.copy()] = np.concatenate(counts) < _SPARSE_IN_PRODUCTS * table.n_rows
    return thin


def _better_dense(atoms: Atoms, among: Ints, shares: np.ndarray, terms: Terms) -> Bools:
    """Which sparse-stored atoms are mostly nonzero, or in products with no really sparse factor."""
    dense: Bools = shares > _ALWAYS_DENSE
    if terms.shape[1] > 1 and (~dense & (shares > _DENSE_IN_PRODUCTS)).any():
        thick = np.ones(atoms.count + 1, dtype=bool)
        thick[among] = shares > _DENSE_IN_PRODUCTS
        dense |= np.isin(among, atoms.used(terms[is_product(terms) & thick[terms].all(axis=1)]))
    return dense
