"""What all bases share, and how they combine. A basis holds parameters, and nothing learnt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from riata.basis.algebra import Algebra
from riata.basis.atoms import Profile, Terms
from riata.basis.encodings import EncodingRequest, Levels
from riata.basis.statistics import TableStatistics
from riata.basis.terms import singles, stack
from riata.inputs import Schema, read_data, read_table, read_weights
from riata.inputs.sources import Kinds
from riata.inputs.values import NUMERIC, Kind, Values
from riata.storage import record
from riata.support.limits import require_memory
from riata.support.types import Bools, Ints

_SMALLEST = {"degree": 1, "n_bins": 2, "n_knots": 0, "min_count": 0}
_LARGEST = {"degree": 100, "n_bins": 10**6, "min_count": 2**62}
_CHOICES: dict[str, tuple[object, ...]] = {
    "center": (True, False),
    "increasing": (True, False),
    "interaction_only": (True, False),
    "curvature": (None, "convex", "concave"),
    "missing": ("error", "level"),
    "pairs": (True, False),
    "unknown": ("average", "error", "zero"),
}


@record("basis")
@dataclass(eq=False, repr=False)
class Basis(TransformerMixin, BaseEstimator):
    """A dictionary of terms. `a + b` has the terms of both, and `a * b` their products too.

    An estimator never stores the terms. As a scikit-learn transformer, a basis does.

    References
    ----------
    Wilkinson and Rogers (1973). Symbolic description of factorial models for analysis of
    variance. *Applied Statistics*.

    Examples
    --------
    >>> import pandas as pd
    >>> from riata import basis
    >>> people = pd.DataFrame({"age": [23, 31, 45, 52, 60], "sex": list("FMFFM")})
    >>> terms = basis.linear("age") * basis.categorical()
    >>> terms.fit(people).get_feature_names_out().tolist()
    ['age', 'sex[F]', 'sex[M]', 'c(age)*sex[F]', 'c(age)*sex[M]']
    """

    _KINDS: ClassVar[dict[str, type[Basis]]] = {}
    _LARGEST_KNOTS: ClassVar[int] = 1000

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._KINDS.setdefault(cls.__name__, cls)

    def __add__(self, other: Basis) -> Basis:
        return Sum(self, other) if isinstance(other, Basis) else NotImplemented

    def __radd__(self, other: object) -> Basis:
        # The built-in sum() starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Basis) -> Basis:
        return Crossing(self, other) if isinstance(other, Basis) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Basis) and self.to_state() == other.to_state()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown: list[str] = []
        for place, field in enumerate(fields(self)):
            value = getattr(self, field.name)
            text = repr(value if isinstance(value, Basis | slice) else _plain(value))
            if not field.kw_only and place == len(shown) and value is not None:
                shown.append(text)
            elif text != repr(field.default):
                shown.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Learn centres, knots and levels from X; y is ignored."""
        from riata.basis.dictionary import learn  # which is built on this module

        table, vectors = read_data(X, sample_weight=sample_weight)
        weights = read_weights(vectors["sample_weight"], table.n_rows)
        table.schema.require_inputs()
        self.dictionary_ = learn(self, TableStatistics(table, weights))
        self.n_features_in_ = table.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if table.schema.feature_names is not None:
            self.feature_names_in_ = np.array(table.names, dtype=object)
        return self

    def transform(self, X: Any) -> Any:
        """The matrix of all terms, which is sparse if X is."""
        check_is_fitted(self)
        table = read_table(X).aligned(self.dictionary_.schema, type(self).__name__)
        design = self.dictionary_.design(table)
        n_terms = self.dictionary_.n_terms
        if table.is_sparse:
            starts, rows, values = design.sparse_columns(np.arange(n_terms))
            starts = starts.astype(np.int32) if len(rows) < 2**31 else starts
            container = sp.csc_matrix if isinstance(X, sp.spmatrix) else sp.csc_array
            return container((values, rows, starts), shape=(table.n_rows, n_terms))
        require_memory(8 * table.n_rows * n_terms, f"A {table.n_rows:,} x {n_terms:,} matrix")
        return design.columns(np.arange(n_terms))

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> Values:
        """The names of all terms."""
        check_is_fitted(self)
        return np.array(self.dictionary_.renamed(input_features).names(), dtype=object)

    def leaves(self, multiplied: bool = False) -> Iterator[tuple[Leaf, bool]]:
        """The simple bases within, checked, each with whether it is a factor of a product."""
        raise NotImplementedError

    def expand(self, algebra: Algebra) -> Terms:
        """The table of terms."""
        raise NotImplementedError

    def to_state(self) -> dict[str, Any]:
        """The recipe as JSON-able values."""
        own = {field.name: _plain(getattr(self, field.name)) for field in fields(self)}
        return {"basis": type(self).__name__, **own}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Basis:
        """The inverse of `to_state`."""
        own = {name: value for name, value in state.items() if name != "basis"}
        for name, value in own.items():
            if isinstance(value, dict):
                own[name] = slice(*value["slice"]) if "slice" in value else Basis.from_state(value)
        return Basis._KINDS[state["basis"]](**own)

    def _check(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _SMALLEST:
                largest = _LARGEST.get(name, self._LARGEST_KNOTS)
                whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
                sound = _SMALLEST[name] <= value <= largest if whole else value is field.default
                wanted = f"an integer from {_SMALLEST[name]} to {largest:,}"
            elif name in _CHOICES:
                sound = _plain(value) in _CHOICES[name]
                wanted = f"one of {_CHOICES[name]}"
            else:
                sound = name == "columns" or isinstance(value, Basis)
                wanted = "a basis"
            if not sound:
                raise ValueError(f"In {self!r}, {name} must be {wanted}, not {value!r}")


class Leaf(Basis):
    """A basis that is made from columns: by default, the numeric ones with over two values."""

    columns: Any
    default_kinds: ClassVar[tuple[Kind, ...]] = NUMERIC

    def leaves(self, multiplied: bool = False) -> Iterator[tuple[Leaf, bool]]:
        self._check()
        yield self, multiplied

    def candidates(self, schema: Schema, kinds: Kinds) -> Ints:
        """The columns that it may use, as far as their kinds tell."""
        if self.columns is None:
            wanted = np.zeros(len(Kind), dtype=bool)
            wanted[list(self.default_kinds)] = True
            usable = wanted[kinds]
            usable[list(schema.reserved)] = False
            return np.flatnonzero(usable)
        positions = schema.positions(self.columns)
        for position in set(schema.reserved).difference(schema.groupings) & set(positions.tolist()):
            raise ValueError(
                f"{self!r} uses column {schema.name(position)!r}, which is not an input: "
                "another argument of fit names it"
            )
        return positions

    def chosen(self, profile: Profile) -> Ints:
        """The columns that it uses."""
        columns = self.candidates(profile.schema, profile.kinds)
        if self.columns is None and self.default_kinds == NUMERIC:
            return columns.compress(profile.spread(profile.summary.varied)[columns])
        return columns

    def as_levels(self, kinds: Kinds) -> Bools:
        """Which of its columns, of these kinds, it reads as levels rather than as numbers."""
        return np.zeros(len(kinds), dtype=bool)

    def needs_summary(self, multiplied: bool) -> bool:
        """Whether it must know its numeric columns' means and values."""
        return True

    def request(self, column: int) -> EncodingRequest | None:
        """How it cuts up a numeric column, if it does."""
        return None

    def requests(self, profile: Profile, factors: list[Levels]) -> list[EncodingRequest]:
        """Those for all of its columns."""
        columns = self.chosen(profile).tolist() if self.request(0) else []
        return [request for column in columns if (request := self.request(column))]

    def expand(self, algebra: Algebra) -> Terms:
        columns = self.chosen(algebra.atoms.profile).tolist()
        return stack([self._of_column(algebra, column) for column in columns])

    def _of_column(self, algebra: Algebra, column: int) -> Terms:
        return singles(
            algebra.atoms.members(self.request(column) or EncodingRequest("level", column))
        )


class AnyColumns(Leaf):
    """A basis that takes all columns by default, and text and categorical ones as indicators."""

    default_kinds = tuple(Kind)

    def as_levels(self, kinds: Kinds) -> Bools:
        levels: Bools = (kinds == Kind.TEXT) | (kinds == Kind.CATEGORY)
        return levels

    def _inputs(self, algebra: Algebra, center: bool) -> Ints:
        atoms = algebra.atoms
        columns = self.chosen(atoms.profile)
        factors, pieces, start = atoms.factors(columns, center), [], 0
        for place in np.flatnonzero(self.as_levels(atoms.profile.kinds[columns])).tolist():
            pieces += [
                factors[start:place],
                atoms.members(EncodingRequest("level", int(columns[place]))),
            ]
            start = place + 1
        return np.concatenate([*pieces, factors[start:]])


@dataclass(eq=False, repr=False)
class Pair(Basis):
    """A basis that is made from two others."""

    a: Basis
    b: Basis

    def leaves(self, multiplied: bool = False) -> Iterator[tuple[Leaf, bool]]:
        self._check()
        for part in (self.a, self.b):
            yield from part.leaves(multiplied or not isinstance(self, Sum))


class Sum(Pair):
    """`a + b`: the terms of both."""

    def __repr__(self) -> str:
        return f"{self.a!r} + {_bracketed(self.b, Sum)}"

    def expand(self, algebra: Algebra) -> Terms:
        return algebra.add([self.a.expand(algebra), self.b.expand(algebra)])


class Crossing(Pair):
    """`a * b`: the terms of both, and their products."""

    def __repr__(self) -> str:
        return f"{_bracketed(self.a, Sum)} * {_bracketed(self.b, Sum, Crossing)}"

    def expand(self, algebra: Algebra) -> Terms:
        with algebra.listing():
            left, right = self.a.expand(algebra), self.b.expand(algebra)
        return algebra.add([left, right, algebra.multiply(left, right, min_count=1)])


@dataclass(eq=False, repr=False)
class products(Pair):
    """Each term of `a` times each term of `b`, if that is nonzero on at least `min_count` rows.

    Parameters
    ----------
    a, b : basis
        The factors. Unlike `a * b`, the result does not hold their own terms.
    min_count : int
        A product that is nonzero on fewer rows is left out. 0 keeps empty products too.

    Examples
    --------
    >>> import pandas as pd
    >>> from riata import basis
    >>> people = pd.DataFrame({"age": [23, 31, 45, 52, 60], "sex": list("FMFFM")})
    >>> terms = basis.products(basis.linear("age"), basis.categorical()).fit(people)
    >>> terms.get_feature_names_out().tolist()
    ['c(age)*sex[F]', 'c(age)*sex[M]']
    """

    _: KW_ONLY
    min_count: int = 1

    def expand(self, algebra: Algebra) -> Terms:
        with algebra.listing():
            left, right = self.a.expand(algebra), self.b.expand(algebra)
        return algebra.multiply(left, right, int(self.min_count))


def _bracketed(basis: Basis, *loose: type[Basis]) -> str:
    return f"({basis!r})" if isinstance(basis, loose) else repr(basis)


def _plain(value: Any) -> Any:
    """A parameter as JSON holds it."""
    if isinstance(value, Basis):
        return value.to_state()
    if isinstance(value, slice):
        return {"slice": _plain([value.start, value.stop, value.step])}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | Iterator):
        return [_plain(entry) for entry in value]
    return value
