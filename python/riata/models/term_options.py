"""Reads the parameters that have a value for each term."""

from typing import Any

import numpy as np

from riata.basis import Dictionary
from riata.data import Problem
from riata.support.checks import by_name
from riata.support.types import Floats


def read_factors(given: Any, dictionary: Dictionary) -> Floats | None:
    """`penalty_factor`, with 0 for the kept terms. None if all are 1."""
    if given is None and not len(dictionary.kept):
        return None
    factors = _multipliers("penalty_factor", given, dictionary)
    if not (factors >= 0).all():
        raise ValueError(
            f"penalty_factor must be 0 or more, but is not for {_some(dictionary, ~(factors >= 0))}"
        )
    if np.isinf(factors[dictionary.kept]).any():
        raise ValueError(
            "A term is in keep, yet has an infinite penalty_factor, which leaves it out"
        )
    factors[dictionary.kept] = 0
    return factors


def read_ridge_factors(given: Any, problem: Problem) -> Floats | None:
    """`ridge_factor`, for each coefficient of each output."""
    if given is None:
        return None
    factors = _multipliers("ridge_factor", given, problem.dictionary)
    if not (is_valid := np.isfinite(factors) & (factors > 0)).all():
        faulty = _some(problem.dictionary, ~is_valid)
        raise ValueError(f"ridge_factor must be above 0 and finite, but is not for {faulty}")
    return np.tile(factors, problem.n_outputs)


def _multipliers(name: str, given: Any, dictionary: Dictionary) -> Floats:
    """An array over the terms, or a dict by name in which the other terms get 1."""
    factors = np.ones(dictionary.n_terms)
    if (named := by_name(given)) is not None:
        factors[dictionary.index(named)] = _numbers(name, list(named.values()), [(len(named),)])
    elif given is not None:
        factors[:] = _numbers(name, given, [factors.shape], dictionary)
    return factors


def read_bounds(
    given: Any, dictionary: Dictionary, factors: Floats | None
) -> tuple[Floats, Floats] | None:
    """`bounds`, together with those of monotone terms. None if there are none."""
    shaped = dictionary.bounds()
    if given is None:
        return shaped
    n_terms = dictionary.n_terms
    low, high = np.full(n_terms, -np.inf), np.full(n_terms, np.inf)
    if (named := by_name(given)) is not None:
        index = dictionary.index(named)
        low[index], high[index] = _pairs(list(named.values()), len(named), None)
    elif _is_one_pair(given, n_terms):
        for side, limit in zip((low, high), given, strict=True):
            if limit is not None:
                side[:] = _numbers("bounds", limit, [(), (n_terms,)], dictionary)
    else:
        low[:], high[:] = _pairs(given, n_terms, dictionary)
    if shaped is not None:
        low, high = np.maximum(low, shaped[0]), np.minimum(high, shaped[1])
    if not (is_valid := (low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise ValueError(f"bounds allow no value, or are NaN, for {_some(dictionary, ~is_valid)}")
    if factors is not None and (clash := np.isinf(factors) & ((low > 0) | (high < 0))).any():
        raise ValueError(
            f"bounds exclude 0, but penalty_factor is infinite, for {_some(dictionary, clash)}"
        )
    return low, high


def _is_one_pair(given: Any, n_terms: int) -> bool:
    """Whether `given` is (low, high), each a number or an array, rather than a pair per term."""
    if not hasattr(given, "__len__") or len(given) != 2:
        return False
    if n_terms != 2 or not all(np.ndim(side) for side in given):
        return True
    # With two terms, only the containers tell (lows, highs) from a list of two pairs.
    is_pair = isinstance(given, tuple), all(isinstance(side, tuple) for side in given)
    if is_pair[0] == is_pair[1]:
        raise ValueError(
            "With two terms, bounds is ambiguous: give a tuple of two arrays (lows, highs), a list "
            "of two (low, high) tuples, or a dict by term name"
        )
    return is_pair[0]


def _pairs(given: Any, count: int, dictionary: Dictionary | None) -> Floats:
    pairs = np.array(given, dtype=object)
    if pairs.shape == (count, 2):
        pairs = np.where(np.equal(pairs, np.array(None)), np.array([-np.inf, np.inf]), pairs)
    return (
        _numbers("bounds, as (low, high) pairs,", pairs, [(count, 2), (0,)], dictionary)
        .reshape(-1, 2)
        .T
    )


def _numbers(
    name: str, given: Any, shapes: list[tuple[int, ...]], dictionary: Dictionary | None = None
) -> Floats:
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if values.shape not in shapes:
        count = "" if dictionary is None else f" of the {dictionary.n_terms} terms"
        raise ValueError(
            f"{name} needs an entry for each{count or ' name'}, but has shape {values.shape}"
        )
    return values


def _some(dictionary: Dictionary, mask: Any) -> str:
    return ", ".join(dictionary.names(np.flatnonzero(mask)[:5]))
