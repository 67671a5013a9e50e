"""The effect of some inputs: the mean prediction with those inputs set to each of their values.

A term is its factors of those inputs times its other factors, so the first part is evaluated on the
values and the second on the rows.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from riata.basis import Dictionary
from riata.basis.atoms import Atoms, Terms
from riata.basis.binned import Binned
from riata.basis.design import build_design
from riata.basis.encodings import Levels
from riata.basis.terms import canonical
from riata.data import Variables
from riata.inputs import Table, read_table
from riata.inputs.levels import as_objects, in_order, plain_level
from riata.results.fitted import Fitted
from riata.support.types import Floats, Ints

# Numbers in order, or a list of levels.
Grid: TypeAlias = Floats | list[Any]

POINTS = 400
_MOST_ROWS, _MOST_CELLS = 10_000, 1 << 22


def position_of(dictionary: Dictionary, column: Any, basis: str = "basis") -> int:
    """That of one column which some term uses."""
    if np.ndim(column):
        raise ValueError(f"plot_effect takes a column and then X, not {type(column).__name__}")
    position = int(dictionary.schema.positions(column)[0])
    if position not in dictionary.inputs():
        raise ValueError(
            f"No term of this model's {basis} uses column {dictionary.schema.name(position)!r}"
        )
    return position


def values_to_try(dictionary: Dictionary, table: Table, position: int, count: int = POINTS) -> Grid:
    """An even grid over a column's range, or a list of its levels if it has such, or is binary."""
    encodings = [e for e in dictionary.atoms.encodings if e.request.column == position]
    if not any(isinstance(encoding, Levels) for encoding in encodings):
        numbers = known_numbers(table, position)
        low, high = numbers.min(), numbers.max()
        if not ((numbers > low) & (numbers < high)).any():
            return [plain_level(own) for own in dict.fromkeys([low, high])]
        if any(isinstance(encoding, Binned) for encoding in encodings):
            # Steps are level in the tails, and finest where the rows are.
            ends = np.quantile(numbers, np.linspace(0.001, 0.999, count // 2), method="nearest")
            return (
                np.union1d(ends, np.linspace(ends[0], ends[-1], count // 2))
                if np.ptp(ends)
                else np.linspace(low, high, count)
            )
        return np.linspace(low, high, count)
    codes, levels = table.labels(position, allow_missing=True)
    return [
        *in_order(as_objects(levels), table.declared(position)),
        *[None] * bool(codes.min() < 0),
    ]


def known_numbers(table: Table, position: int) -> Floats:
    """A column without its holes."""
    holes = table.numeric_holes(np.array([position]))
    numbers = table.filled(dict.fromkeys(holes, 0.0)).numbers([position])[:, 0]
    if not len(numbers := np.delete(numbers, holes.get(position, []))):
        raise ValueError(f"Column {table.schema.name(position)!r} is missing in every row of X")
    return numbers


def mean_effect(
    model: Fitted, table: Table, grids: dict[int, Grid], scale: Callable[[Floats], Floats]
) -> Floats:
    """An axis for each column and any outputs. The mean is over the rows, or an even sample."""
    shape, count = [len(values) for values in grids.values()], model.path.n_outputs
    terms = model.dictionary.rows(model.path.predictor(model.index).terms)
    table = model.dictionary.completed(table, terms)[0]
    rows = sample_of(table, min(_MOST_ROWS, _MOST_CELLS // (count * int(np.prod(shape))) + 1))
    sums = np.stack([_sums(own, table, grids, rows) for own in model.outputs], axis=-1)
    means = scale(sums.reshape(-1, *model.shape)).reshape(-1, *shape, *model.shape)
    return np.asarray(means.mean(axis=0))


def _sums(model: Fitted, table: Table, grids: dict[int, Grid], rows: Ints) -> Floats:
    """Rows by points of the grids: the linear predictor of one output."""
    dictionary, predictor = model.dictionary, model.path.predictor(model.index)
    terms, coefs = dictionary.rows(predictor.terms), predictor.matrix[:, 0]
    limits = model.limits_of(predictor.terms)
    moves = np.isin(dictionary.atoms.column[terms], list(grids)).any(axis=1)
    moves |= np.isfinite(limits[:, 2:]).any(axis=1) & (model.sum_limits is not None)
    rest_of_sum, fixed = np.full((table.n_rows, 1), predictor.constants[0]), np.flatnonzero(~moves)
    others = Variables(np.arange(len(fixed)), coefs[fixed, None], np.zeros(1), limits=limits[fixed])
    build_design([(table, dictionary.atoms)], terms[fixed]).predict(others, rest_of_sum)
    own, rest = averaged_terms(dictionary, terms[moves], table, grids, rows)
    sums = rest.T * coefs[moves] @ own + rest_of_sum[rows]
    beyond = np.zeros(sums.shape)
    for term, (coef, ends) in enumerate(zip(coefs[moves], limits[moves], strict=True)):
        extremes = np.outer([rest[term].min(), rest[term].max()], own[term])
        for within, total, sign in (ends[:2], sums, -1), (ends[2:], beyond, 1):
            points = np.flatnonzero((extremes.clip(*within) != extremes).any(axis=0))
            products = np.outer(rest[term], own[term, points])
            total[:, points] += sign * coef * (products - products.clip(*within))
    if model.sum_limits is not None:
        low, high = model.sum_limits[0]
        sums = sums.clip(low + beyond.clip(max=0), high + beyond.clip(min=0))
    return np.asarray(sums)


def sample_of(table: Table, count: int = _MOST_ROWS) -> Ints:
    return np.unique(np.linspace(0, table.n_rows - 1, count).round().astype(np.int64))


def averaged_terms(
    dictionary: Dictionary, terms: Terms, table: Table, grids: dict[int, Grid], rows: Ints
) -> tuple[Floats, Floats]:
    """Each term's factors of some columns at each point of their grids, and its others on rows."""
    points: Sequence[Any] = list(product(*grids.values()))
    places = np.full(table.n_columns, -1)
    places[list(grids)] = np.arange(len(grids))
    grid = read_table(np.array(points, dtype=object)).rearranged(dictionary.schema, places)
    grid.is_new, is_own = True, np.isin(dictionary.atoms.column[terms], list(grids))
    own = _products(grid, dictionary.atoms, np.where(is_own, terms, -1), np.arange(len(points)))
    return own, _products(table, dictionary.atoms, np.where(is_own, -1, terms), rows)


def _products(table: Table, atoms: Atoms, terms: Terms, rows: Ints) -> Floats:
    """Terms by rows. A term with no atoms is 1."""
    products = np.ones((len(terms), len(rows)))
    filled = np.flatnonzero((terms >= 0).any(axis=1))
    design = build_design([(table, atoms)], canonical(terms[filled]))
    for place, term in enumerate(filled):
        products[term] = design.columns(np.array([place]))[rows, 0]
    return products
