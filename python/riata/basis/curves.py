"""Sums a column's splines into one piecewise polynomial, so that a prediction stores none."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import factorial

from riata.basis.atoms import Atoms, Terms
from riata.basis.binned import MOST_BINS
from riata.basis.design import build_design
from riata.basis.encodings import Spline
from riata.basis.terms import is_product, singles
from riata.inputs import Table
from riata.support.types import Bools, Floats

_FEWEST_ROWS = 2000
# Higher powers would lose digits.
_HIGHEST_DEGREE = 5
# On so many points of each piece, a spline comes within the share of its peak.
_POINTS, _PEAK_SHARE = 64, 0.99


def add_splines(
    table: Table, atoms: Atoms, terms: Terms, coefs: Floats, limits: Floats, out: Floats
) -> Bools:
    """Add to `out` the splines that never reach their limits, and say which terms those are."""
    is_added = np.zeros(len(terms), dtype=bool)
    if table.n_rows < _FEWEST_ROWS or table.is_sparse:
        return is_added
    alone, columns, curves = np.flatnonzero(~is_product(terms)), [], []
    alone, start = alone[terms[alone, 0].argsort()], 0
    alone = alone[terms[alone, 0] >= atoms.starts[0]]
    for encoding, members in atoms.by_encoding(terms[alone, 0].astype(np.int64)):
        own, start = alone[start : start + len(members)], start + len(members)
        degree, is_plain = encoding.request.degree, type(encoding) is Spline
        if isinstance(encoding, Spline) and is_plain and degree <= _HIGHEST_DEGREE:
            breaks, pieces = np.unique(encoding.cuts), _pieces(encoding)[:, :, members]
            powers = np.linspace(0, 1, _POINTS)[:, None] ** np.arange(degree, -1, -1)
            is_free = (powers @ pieces).max(axis=(0, 1)) <= _PEAK_SHARE * limits[own, 1]
            is_free &= limits[own, 0] <= 0
            if len(breaks) <= MOST_BINS and np.isfinite(pieces).all():
                is_added[own[is_free]] = True
                columns.append(encoding.request.column)
                curves.append((breaks, (pieces @ (coefs[own] * is_free)).ravel()))
    if curves:
        design = build_design([(table, atoms)], singles(np.array(columns)))
        design.use_threads(table.threads)
        design.add_curves(curves, out)
    return is_added


def _pieces(spline: Spline) -> Floats:
    """Pieces by falling powers by splines: each one's polynomial in the share of the way across."""
    knots, degree = spline.knots - spline.knots[0], spline.request.degree
    breaks, powers = np.unique(spline.cuts) - spline.knots[0], np.arange(degree, -1, -1)
    curves, breaks = BSpline(knots / knots[-1], np.eye(spline.size), degree), breaks / knots[-1]
    derivatives = np.stack([curves(breaks[:-1], power) for power in powers.tolist()], axis=1)
    return np.asarray(
        derivatives * (np.diff(breaks)[:, None] ** powers / factorial(powers))[..., None]
    )
