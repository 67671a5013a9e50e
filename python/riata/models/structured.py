"""Penalties that tie coefficients together."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riata import penalties
from riata.basis import Dictionary
from riata.data import Problem
from riata.inputs.levels import to_labels
from riata.models.penalised import AnyLoss
from riata.solvers import Request
from riata.storage import public
from riata.support.checks import by_name, require_number
from riata.support.types import Ints

MOST_FUSED_TERMS = 5_000
_WIDEST_FUSED_SCALES = 1e8


@public
@dataclass(eq=False, repr=False, kw_only=True)
class GroupLasso(AnyLoss):
    """`alpha * sqrt(size) * norm(factor * sd * coef)` for each group, which is in or out whole.

    With several outputs, a group has its terms' coefficients in all of them.

    Parameters
    ----------
    groups : labels, list of lists, dict or None
        A label for each term; or lists of term names or numbers; or a dict from term names to
        labels, or from labels to lists of terms. A term that is not listed is a group of one. By
        default each factor, set of bins or spline is a group, as is each product of those.
    """

    groups: Any = None

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        labels = np.tile(_read_groups(self.groups, problem.dictionary), problem.n_outputs)
        factors = request.factors_of(problem.n_coefs)
        sizes = np.bincount(labels, np.isfinite(factors) & (factors > 0))
        if sizes.max() <= 1:
            return [request]
        factors = factors * np.sqrt(np.maximum(sizes, 1))[labels]
        penalty = penalties.Group(groups=labels.astype(np.uint32))
        return [replace(request, penalty=penalty, factors=factors)]


def _read_groups(given: Any, dictionary: Dictionary) -> Ints:
    if given is None:
        return dictionary.groups()
    if isinstance(given, str) or not np.iterable(given):
        raise ValueError(f"groups must be labels, lists of terms or a dict, not {given!r}")
    named = by_name(given)
    entries = list(given if named is None else named.values())
    if entries and all(np.iterable(entry) and not isinstance(entry, str) for entry in entries):
        members = [_terms(entry, dictionary) for entry in entries]
        terms = np.concatenate(members)
        codes = np.repeat(np.arange(len(members)), list(map(len, members)))
    else:
        terms = np.arange(dictionary.n_terms) if named is None else dictionary.index(named)
        if len(entries) != len(terms):
            raise ValueError(
                f"groups needs a label for each of the {len(terms)} terms, but has {len(entries)}"
            )
        codes = to_labels(np.array(entries, dtype=object))[0]
        if (codes < 0).any():
            raise ValueError("groups has a missing label")
    if len(shared := np.flatnonzero(np.bincount(terms) > 1)):
        raise ValueError(
            f"groups must not overlap, but {dictionary.names(shared[:5])} are listed twice"
        )
    labels = np.arange(dictionary.n_terms) + len(entries)
    labels[terms] = codes
    return labels


def _terms(listed: Any, dictionary: Dictionary) -> Ints:
    listed = list(listed)
    if all(isinstance(term, str) for term in listed):
        return dictionary.index(listed)
    terms = np.asarray(listed)
    if terms.dtype.kind not in "iu" or ((terms < 0) | (terms >= dictionary.n_terms)).any():
        raise ValueError(
            f"A group lists term names, or numbers below {dictionary.n_terms}, not {listed}"
        )
    return terms.astype(np.int64)


@public
@dataclass(eq=False, repr=False, kw_only=True)
class FusedLasso(AnyLoss):
    """`alpha * sum(abs(diff(coef)))` in term order, mixed with the lasso's penalty.

    The differences are in the units of the terms. Terms that are kept, left out or constant are
    skipped, and their neighbours are tied to each other. At most 5,000 terms are allowed.

    Parameters
    ----------
    l1_ratio : float
        The lasso's share of the penalty. Only that share has penalty factors and standardises.
    """

    l1_ratio: float = 0

    def _requests(self, request: Request, problem: Problem) -> list[Request]:
        ratio = require_number("l1_ratio", self.l1_ratio, 0, 1)
        if problem.n_coefs > MOST_FUSED_TERMS:
            raise ValueError(
                f"FusedLasso takes at most {MOST_FUSED_TERMS:,} terms over all outputs, not "
                f"{problem.n_coefs:,}"
            )
        scales = problem.term_deviations
        scales = scales[scales > 0]
        if len(scales) and scales.max() > _WIDEST_FUSED_SCALES * scales.min():
            raise ValueError(
                "FusedLasso ties coefficients in the units of the terms, but their standard "
                f"deviations run from {scales.min():.3g} to {scales.max():.3g}. Rescale them"
            )
        if self.screen is not None:
            raise ValueError(
                "screen has no meaning for FusedLasso: it would change which terms are neighbours"
            )
        if ratio == 0 and not np.isin(request.factors_of(problem.n_coefs), [0, 1, np.inf]).all():
            raise ValueError(
                "penalty_factor scales only the lasso's share, so with l1_ratio=0 it may hold "
                "only 0, 1 and infinity"
            )
        return [replace(request, penalty=penalties.LASSO if ratio == 1 else penalties.Fused(ratio))]
