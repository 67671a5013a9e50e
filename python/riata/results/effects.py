"""The effect of one input: the mean of the linear predictor with that input set to each value.

A term is its factors of that input times its other factors, so the first part is evaluated on the
values and the second on the rows.
"""

from typing import Any

import numpy as np

from riata.basis import Dictionary
from riata.basis.atoms import Atoms, Terms
from riata.basis.design import build_design
from riata.basis.encodings import Levels
from riata.basis.terms import canonical
from riata.inputs import Table, read_table
from riata.results.fitted import Fitted
from riata.support.types import Floats, Ints

_POINTS, _MOST_ROWS = 400, 10_000


def position_of(dictionary: Dictionary, column: Any, basis: str = "basis") -> int:
    """That of one column which some term uses."""
    if np.ndim(column):
        raise ValueError(f"plot_effect takes one column and then X, not {type(column).__name__}")
    position = int(dictionary.schema.positions(column)[0])
    if position not in dictionary.inputs():
        raise ValueError(
            f"No term of this model's {basis} uses column {dictionary.schema.name(position)!r}"
        )
    return position


def values_to_try(dictionary: Dictionary, table: Table, position: int) -> Floats | list[Any]:
    """An even grid over a column's range, or a list of its levels if it has such, or is binary."""
    encodings = [e for e in dictionary.atoms.encodings if e.request.column == position]
    if not any(isinstance(encoding, Levels) for encoding in encodings):
        numbers = table.numbers([position])
        low, high = numbers.min(), numbers.max()
        if ((numbers > low) & (numbers < high)).any():
            return np.linspace(low, high, _POINTS)
    codes, levels = table.labels(position, allow_missing=True)
    return [*levels.tolist(), *[None] * bool((codes < 0).any())]


def mean_effect(model: Fitted, table: Table, position: int, values: Floats | list[Any]) -> Floats:
    """Over all rows of the table, or over 10,000 that are evenly spaced."""
    dictionary = model.dictionary
    predictor = model.path.predictor(model.index)
    dictionary.design(table, predictor.terms)
    own, rest = averaged_terms(
        dictionary, dictionary.terms[predictor.terms], table, position, values
    )
    coefs = predictor.matrix[:, 0]
    sums = rest.T * coefs @ own + predictor.constants
    beyond = np.zeros(sums.shape)
    for term, coef in enumerate(coefs):
        extremes = np.outer([rest[term].min(), rest[term].max()], own[term])
        held, straight = model.limits_of(predictor.terms[[term]]).reshape(2, 2)
        for limits, total, sign in (held, sums, -1), (straight, beyond, 1):
            points = np.flatnonzero((extremes.clip(*limits) != extremes).any(axis=0))
            products = np.outer(rest[term], own[term, points])
            total[:, points] += sign * coef * (products - products.clip(*limits))
    if model.sum_limits is not None:
        low, high = model.sum_limits[0]
        sums = sums.clip(low + beyond.clip(max=0), high + beyond.clip(min=0))
    return np.asarray(sums.mean(axis=0))


def averaged_terms(
    dictionary: Dictionary, terms: Terms, table: Table, position: int, values: Floats | list[Any]
) -> tuple[Floats, Floats]:
    """Each term's factors of one column at each value, and its other factors on each row."""
    column = np.array(values, dtype=object) if isinstance(values, list) else values
    places = np.where(np.arange(table.n_columns) == position, 0, -1)
    grid = read_table(column[:, None]).rearranged(dictionary.schema, places)
    rows = np.unique(np.linspace(0, table.n_rows - 1, _MOST_ROWS).round().astype(np.int64))
    is_own = dictionary.atoms.column[terms] == position
    own = _products(grid, dictionary.atoms, np.where(is_own, terms, -1), np.arange(len(values)))
    return own, _products(table, dictionary.atoms, np.where(is_own, -1, terms), rows)


def _products(table: Table, atoms: Atoms, terms: Terms, rows: Ints) -> Floats:
    """Terms by rows. A term with no atoms is 1."""
    products = np.ones((len(terms), len(rows)))
    filled = np.flatnonzero((terms >= 0).any(axis=1))
    design = build_design([(table, atoms)], canonical(terms[filled]))
    for place, term in enumerate(filled):
        products[term] = design.columns(np.array([place]))[rows, 0]
    return products
