"""A basis once it has been learnt: a frozen table of terms over atoms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from riata import _core
from riata.basis.algebra import Algebra
from riata.basis.atoms import Atoms, Profile, Terms
from riata.basis.automatic import auto
from riata.basis.design import build_design
from riata.basis.encodings import AVERAGE, Holes, Levels, Monotone
from riata.basis.families import Family, generate
from riata.basis.learning import learn_atoms, numeric_columns
from riata.basis.leaves import linear
from riata.basis.names import factor_powers, parse_names, term_names
from riata.basis.recipes import Basis
from riata.basis.state import atoms_from_state, atoms_to_state, terms_from_state, terms_to_state
from riata.basis.statistics import Measures, Statistics
from riata.basis.terms import distinct, find, require_terms, singles, stack
from riata.inputs import Schema, Table
from riata.inputs.values import Kind, warn_of_stand_ins
from riata.storage import record
from riata.support.limits import TooLargeError
from riata.support.types import Floats, Ints

_NO_SUMMARY = Measures.empty().summary()


def recipes_of(basis: object, keep: Any = None, name: str = "basis") -> list[Basis]:
    """What the parameter `name` stands for, and then `keep` if it is given."""
    if isinstance(basis, str) and basis == "auto":
        basis = auto()
    if not isinstance(basis, Basis | None):
        raise ValueError(
            f"{name} must be None, 'auto' or like riata.basis.polynomial(2), not {basis!r}"
        )
    recipes = [linear() if basis is None else basis]
    return (
        recipes if keep is None else [*recipes, keep if isinstance(keep, Basis) else linear(keep)]
    )


def learn(
    basis: Basis | str | None,
    statistics: Statistics,
    keep: Any = None,
    *,
    for_products: bool = False,
    fills: Mapping[int, float] | None = None,
    may_generate: bool = False,
) -> Dictionary:
    """The terms of `basis`, then those of `keep` (columns or a basis) that it lacks.

    With `for_products`, it learns the centres of the columns even if no term needs them. Unless
    `fills` is None, factors may have holes, and it gives what has filled those of the numbers.
    """
    recipes, inputs = recipes_of(basis, keep), statistics.schema.inputs
    is_plain = basis is None and keep is None and not for_products and not fills
    if is_plain and (statistics.kinds[inputs] == Kind.NUMBER).all():
        # There is nothing to learn, and finding that out would be a quarter of a small fit.
        statistics.validate(inputs, [], [])
        none = np.zeros(0, dtype=np.int64)
        profile = Profile(statistics.schema, statistics.kinds, none, _NO_SUMMARY, statistics.n_rows)
        states = [recipes[0].to_state()]
        return Dictionary(states, Atoms(profile, ()), singles(inputs), none, inputs, pruned=False)
    leaves = [(leaf, own or for_products) for recipe in recipes for leaf, own in recipe.leaves()]
    atoms = learn_atoms(leaves, statistics, fills)
    # Steps and ramps have kernels of their own.
    dictionary = _expand(
        recipes, Algebra(atoms, statistics, may_generate and not atoms.is_binned.any())
    )
    if len(inputs) and not dictionary.n_terms:
        raise ValueError(
            f"{recipes[0]!r} has no terms on this X. By default, categorical() takes text and "
            "categorical columns, and powers, bins and splines take numeric ones with over two "
            "values, which one sample cannot have; name other columns to use them"
        )
    return dictionary


@record("terms")
@dataclass(frozen=True, eq=False)
class Dictionary:
    """Terms, as a row of atoms each. An `index` picks terms by number; None picks all."""

    recipes: list[dict[str, Any]]
    atoms: Atoms
    terms: Terms
    kept: Ints
    """The terms of `keep`."""
    numeric: Ints
    """The columns that are read as numbers."""
    pruned: bool
    """Whether rare products were left out, so that the terms cannot be listed without the data."""
    means: Mapping[int, float] | None = None
    """For holes in new rows: the means of the numeric columns in use. None refuses such holes."""
    families: tuple[Family, ...] = ()
    """Further terms, which are not listed. Their numbers follow those of `terms`."""

    @property
    def n_terms(self) -> int:
        return len(self.terms) + sum(map(len, self.families))

    @property
    def schema(self) -> Schema:
        return self.atoms.profile.schema

    @cached_property
    def is_plain(self) -> bool:
        """Whether the terms are just the columns, all of them and in order."""
        columns = np.arange(self.schema.n_columns)
        return not self.families and np.array_equal(self.terms, columns[:, None])

    @cached_property
    def is_curved(self) -> bool:
        """Whether some term is more than a straight line in one number, within a group or not."""
        if self.terms.shape[1] == 1 and not self.atoms.encodings:
            return False
        if self.atoms.is_binned.any():
            return True
        return bool(np.max(sum(self.atoms.growths[atoms] for atoms in self.terms.T)) > 1)

    def validate(self, table: Table) -> None:
        """Raise for the faults of an aligned table, in the columns that the terms read."""
        table.validate(
            self.numeric, [f.request.column for f in self._factors if not f.allow_missing]
        )

    def design(self, table: Table, index: ArrayLike | None = None) -> _core.Design:
        """The engine's view of the terms on an aligned table of new rows."""
        table, stand_ins = self.completed(table, self.rows(index))
        warn_of_stand_ins(stand_ins)
        return build_design([(table, self.atoms)], self.rows(index))

    def completed(self, table: Table, terms: Terms) -> tuple[Table, dict[str, int]]:
        """An aligned table of new rows, checked and filled in the columns that some terms read.

        For each column, it also counts the rows in which an average must stand for the value.
        """
        atoms, is_read = self.atoms, np.zeros(self.schema.n_columns + 1, dtype=bool)
        is_read[atoms.column[terms]] = True
        numeric = self.numeric[is_read[self.numeric]]
        factors = [own for own in self._factors if is_read[own.request.column]]
        holes, fills, counts = table.numeric_holes(numeric), {}, {}
        for column in numeric[(table.kinds[numeric] == Kind.TIME)].tolist():
            if atoms.profile.kinds[column] != Kind.TIME:
                raise ValueError(f"Column {self.schema.name(column)!r} has dates, but had numbers")
        for column, rows in holes.items():
            if column in atoms.fills:
                fills[column] = atoms.fills[column]
            elif self.means is not None:
                fills[column], counts[column] = self.means[column], len(rows)
        table = table.filled(fills)
        table.is_new = True
        table.validate(numeric, [own.request.column for own in factors if not own.allow_missing])
        for factor in factors:
            counts[factor.request.column] = int(np.sum(factor.members(table) == AVERAGE))
        return table, {self.schema.name(k): count for k, count in sorted(counts.items()) if count}

    @cached_property
    def is_automatic(self) -> bool:
        """Whether the automatic basis is part of it."""
        return any(isinstance(leaf, auto) for leaf, _ in Basis.from_state(self.recipes[0]).leaves())

    @property
    def _factors(self) -> list[Levels]:
        return [encoding for encoding in self.atoms.encodings if isinstance(encoding, Levels)]

    def names(self, index: ArrayLike | None = None) -> list[str]:
        """The terms' names."""
        return term_names(self.atoms, self.rows(index))

    def index(self, names: Iterable[str]) -> Ints:
        """The numbers of the named terms; a product's factors may come in any order."""
        names = [names] if isinstance(names, str) else list(names)
        found = find(self.terms, parse_names(self.atoms, self.terms, names))
        if (found < 0).any():
            unknown = [names[place] for place in np.flatnonzero(found < 0)[:10]]
            examples = self.names(np.unique(np.linspace(0, self.n_terms - 1, 4).astype(np.int64)))
            raise ValueError(f"Unknown term names: {unknown}. The terms have names like {examples}")
        return found

    def renamed(self, input_features: Iterable[str] | None) -> Dictionary:
        """The dictionary under scikit-learn's `input_features`: names for an array's columns."""
        if input_features is None:
            return self
        names, schema = tuple(map(str, input_features)), self.schema
        if schema.feature_names not in (None, names):
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != schema.n_columns:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({schema.n_columns}), got {len(names)}"
            )
        profile = replace(
            self.atoms.profile, schema=replace(schema, names=names, is_numbered=False)
        )
        return replace(self, atoms=replace(self.atoms, profile=profile))

    def records(self, index: ArrayLike | None = None) -> list[dict[str, Any]]:
        """Each term's name and factors as JSON-able values; the term is the factors' product."""
        factors = factor_powers(self.atoms, self.rows(index))
        return [
            {"name": name, "factors": [self._record(atom, power) for atom, power in term]}
            for name, term in zip(self.names(index), factors, strict=True)
        ]

    def groups(self) -> Ints:
        """Each term's group: terms that differ only in level, bin or spline share one."""
        return distinct(self.atoms.family[self.terms].astype(np.int32))[1]

    def bounds(self) -> tuple[Floats, Floats] | None:
        """The lowest and highest coefficients that keep `monotone` terms in shape, if any."""
        encodings = self.atoms.encodings
        signs = [2 * e.increasing - 1 if isinstance(e, Monotone) else 0 for e in encodings]
        if not any(signs):
            return None
        sign = self.atoms.over_atoms(0, 0, signs, 0)[self.terms[:, 0]]
        return np.where(sign > 0, 0.0, -np.inf), np.where(sign < 0, 0.0, np.inf)

    def inputs(self, index: ArrayLike | None = None) -> set[int]:
        """The positions of the columns that the terms depend on."""
        factors = [table for own in self.families for table in (own.first, own.last)]
        terms = stack([self.terms, *factors]) if index is None else self.rows(index)
        return set(self.atoms.column[self.atoms.used(terms)].tolist())

    def to_state(self) -> dict[str, Any]:
        """JSON-able values and, at the top level only, arrays. Terms are stored only if pruned."""
        state = {"recipes": self.recipes, **atoms_to_state(self.atoms), "n_terms": self.n_terms}
        if self.means is not None:
            state["means"] = np.array(list(self.means.items())).reshape(-1, 2)
        if self.pruned:
            state |= {"terms": terms_to_state(self.terms), "kept": self.kept.tolist()}
        if self.families:
            state["families"] = [family.to_state() for family in self.families]
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Dictionary:
        """The inverse of `to_state`; raises `ValueError` if `state` is damaged."""
        try:
            recipes = [Basis.from_state(recipe) for recipe in state["recipes"]]
            atoms = atoms_from_state(state)
            numeric = _numeric(recipes, atoms)
            if "terms" in state:
                terms = terms_from_state(state, atoms)
                kept = np.array(state["kept"], dtype=np.int64).reshape(-1)
                if ((kept < 0) | (kept >= len(terms))).any():
                    raise ValueError("its kept terms are not valid")
                dictionary = cls(state["recipes"], atoms, terms, kept, numeric, pruned=True)
            else:
                dictionary = _expand(recipes, Algebra(atoms, None))
            families = [Family.from_state(own, atoms.count) for own in state.get("families", ())]
            dictionary = replace(dictionary, families=tuple(families))
            if "means" in state:
                means = {int(column): float(mean) for column, mean in state["means"]}
                dictionary = replace(dictionary, means=means)
            if dictionary.n_terms != state["n_terms"]:
                raise ValueError("it has the wrong number of terms")
        except TooLargeError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"The saved basis is damaged: {error}") from error
        return dictionary

    def rows(self, index: ArrayLike | None = None) -> Terms:
        """The table of some terms."""
        if not self.families:
            return self.terms if index is None else self.terms[np.asarray(index, dtype=np.int64)]
        if index is None:
            require_terms(self.n_terms)
            index = np.arange(self.n_terms)
        numbers, places = np.unique(np.asarray(index, dtype=np.int64), return_inverse=True)
        listed, others = np.split(numbers, [numbers.searchsorted(len(self.terms))])
        return stack([self.terms[listed], generate(self.families, others - len(self.terms))])[
            places
        ]

    def _record(self, atom: int, power: int) -> dict[str, Any]:
        atoms, position = self.atoms, int(self.atoms.column[atom])
        if atom >= 2 * atoms.n_columns:
            encoding, member = atoms.locate(atom)
            own = encoding.record(member)
        else:
            centre = float(atoms.profile.centres[position]) if atom >= atoms.n_columns else 0.0
            own = {"kind": "number", "centre": centre}
        own |= {"fill": atoms.fills[position]} if position in atoms.fills else {}
        return {"column": self.schema.name(position), "position": position, **own, "power": power}


def _expand(recipes: Sequence[Basis], algebra: Algebra) -> Dictionary:
    """The dictionary of a basis and, if there is a second recipe, of the terms to keep."""
    terms = algebra.finish(recipes[0].expand(algebra))
    with algebra.listing():
        to_keep = [algebra.finish(recipe.expand(algebra)) for recipe in recipes[1:]]
    atoms, kept = algebra.atoms, np.zeros(0, dtype=np.int64)
    if holes := [atoms.members(e.request) for e in atoms.encodings if isinstance(e, Holes)]:
        # A number brings the indicator of its holes, which is kept if the number is.
        own = singles(np.concatenate(holes))
        terms = stack([terms, own[find(terms, own) < 0]])
        is_kept = [np.isin(atoms.column[own[:, 0]], atoms.column[each]) for each in to_keep]
        to_keep = [algebra.add([a, own[b]]) for a, b in zip(to_keep, is_kept, strict=True)]
    for wanted in to_keep:
        kept = find(terms, wanted)
        absent = kept < 0
        kept[absent] = len(terms) + np.arange(absent.sum())
        terms = stack([terms, wanted[absent]])
    states = [recipe.to_state() for recipe in recipes]
    numeric, pruned = _numeric(recipes, atoms), algebra.pruned or bool(algebra.families)
    return Dictionary(states, atoms, terms, kept, numeric, pruned, families=tuple(algebra.families))


def _numeric(recipes: Sequence[Basis], atoms: Atoms) -> Ints:
    return numeric_columns([leaf for recipe in recipes for leaf in recipe.leaves()], atoms.profile)
