"""Names of terms, such as `c(age)^2*state[TX]`. Text that could be misread goes in backticks."""

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from riata.basis.atoms import Atoms, Terms
from riata.basis.encodings import EncodingRequest, Holes, Levels
from riata.inputs.levels import Level

_MISSING = "<missing>"
_RISKY_COLUMN = re.compile(
    r"[*^`\[]|^(c|(bin|spline|monotone|step|ramp|band)\w*)\(|^$"
    r"|^\((intercept|offset|fixed effects)\)$"
)
_RISKY_LEVEL = re.compile(f"[*`]|^{_MISSING}$")
_FACTOR = re.compile(r"(?:`[^`]*`|[^*`])+")
_POWER = re.compile(r"(.*)\^([1-9][0-9]{0,3})", re.DOTALL)


def factor_powers(atoms: Atoms, terms: Terms) -> list[list[tuple[int, int]]]:
    """Each term's atoms with their powers, in the order of the columns."""
    return [
        [(atom, len(list(run))) for atom, run in groupby(row) if atom >= 0]
        for row in _in_order(atoms, terms).tolist()
    ]


def term_names(atoms: Atoms, terms: Terms) -> list[str]:
    """The name of each term."""
    used, ordered = atoms.used(terms), _in_order(atoms, terms)
    name_of, names = (
        np.full(atoms.count + 1, "", dtype=object),
        np.full(len(terms), "", dtype=object),
    )
    name_of[used] = list(_atom_names(atoms, used.tolist()).values())
    powers, following = np.ones(len(terms), dtype=np.int64), np.roll(ordered, -1, axis=1)
    following[:, -1] = -1
    exponents = np.array(["", "", *(f"^{k}" for k in range(2, terms.shape[1] + 1))], dtype=object)
    for own, after in zip(ordered.T, following.T, strict=True):
        ends = np.flatnonzero((own >= 0) & (own != after))
        names[ends] += name_of[own[ends]]
        raised, inner = ends[powers[ends] > 1], ends[after[ends] >= 0]
        names[raised] += exponents[powers[raised]]
        names[inner] += "*"
        powers = np.where((own >= 0) & (own == after), powers + 1, 1)
    return list(names.tolist())


def _in_order(atoms: Atoms, terms: Terms) -> Terms:
    """Each term's atoms in the order of the columns, after any padding."""
    return np.take_along_axis(terms, np.lexsort((-terms, atoms.column[terms]), axis=1), axis=1)


def parse_names(atoms: Atoms, known: Terms, names: Sequence[str]) -> Terms:
    """The terms that `names` spell with the atoms of `known`; other names give an empty term."""
    atom_of = {name: atom for atom, name in _atom_names(atoms, atoms.used(known).tolist()).items()}
    terms = np.full((len(names), known.shape[1]), -1, dtype=np.int32)
    for term, name in zip(terms, names, strict=True):
        factors = _FACTOR.findall(name) if isinstance(name, str) else []
        spelt = []
        for factor in factors:
            powered = _POWER.fullmatch(factor)
            base, power = powered.groups() if powered else (factor, 1)
            spelt += [atom_of.get(base, -1)] * int(power)
        if "*".join(factors) == name and -1 not in spelt and len(spelt) <= len(term):
            term[: len(spelt)] = spelt
    return terms


def _atom_names(atoms: Atoms, wanted: list[int]) -> dict[int, str]:
    width, names = atoms.n_columns, {}
    first_of_kind = {e.request[:2]: e.request for e in reversed(atoms.encodings)}
    for atom, position in zip(wanted, atoms.column[wanted].tolist(), strict=True):
        column = column_name(atoms, position)
        if atom < 2 * width:
            names[atom] = column if atom < width else f"c({column})"
            continue
        encoding, member = atoms.locate(atom)
        request = encoding.request
        if isinstance(encoding, Levels):
            names[atom] = f"{column}[{_level_name(encoding.levels[member])}]"
        elif isinstance(encoding, Holes):
            names[atom] = f"{column}[{_MISSING}]"
        else:
            function = request.kind if request == first_of_kind[request[:2]] else _spelt(request)
            names[atom] = f"{function}({column})[{member}]"
    return names


def column_name(atoms: Atoms, position: int) -> str:
    return _quoted(atoms.profile.schema.name(position), _RISKY_COLUMN)


def _spelt(request: EncodingRequest) -> str:
    """A function name that tells a second cut of a column from the first: `bin_10`."""
    if request.kind == "bin":
        return f"bin_{request.n_parts}"
    if request.kind in ("step", "ramp", "band"):
        knots = (
            request.degree if (request.kind, request.shape) == ("ramp", "") else request.n_parts - 1
        )
        return "_".join(filter(None, [request.kind, request.shape, str(knots)]))
    return f"{request.kind}_{request.n_parts - 1}_{request.shape or request.degree}"


def _level_name(level: Level) -> str:
    return _MISSING if level is None else _quoted(str(level), _RISKY_LEVEL)


def _quoted(text: str, risky: re.Pattern[str]) -> str:
    return "`" + text.replace("`", "``") + "`" if risky.search(text) else text
