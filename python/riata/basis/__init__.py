"""Dictionaries of terms: polynomials, bins, splines, factors, and their sums and products."""

from riata.basis.automatic import auto
from riata.basis.dictionary import Dictionary, learn
from riata.basis.leaves import (
    bins,
    categorical,
    linear,
    monotone,
    piecewise,
    polynomial,
    powers,
    ramps,
    spline,
    steps,
)
from riata.basis.recipes import Basis, products
from riata.basis.statistics import Statistics, TableStatistics

__all__ = [
    "Basis",
    "Dictionary",
    "Statistics",
    "TableStatistics",
    "auto",
    "bins",
    "categorical",
    "learn",
    "linear",
    "monotone",
    "piecewise",
    "polynomial",
    "powers",
    "products",
    "ramps",
    "spline",
    "steps",
]
