"""The names that a saved file may hold. They are the format, so none of them may change.

A public class is stored under its own name, with its parameters and its fitted attributes. The
parts of a fit are *records*, whose names and fields are listed here. The class that implements a
record may move or be renamed. A new field needs a default; any other change needs a new format
version, and a step in `migration`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

_FIELDS = {
    "basis": """basis a b columns degree n_bins n_knots center interaction_only min_count
        increasing curvature unknown missing pairs""",
    "baseline": "times log_hazards levels column",
    "cells": "points counts weights means",
    "columns": "n_columns names reserved is_numbered groupings",
    "criterion curve": "criterion alphas values dof",
    "cv curve": "alphas mean se alpha_min alpha_1se measure",
    "fixed effects": "column levels effects",
    "intervals": "columns curves ratios n_errors",
    "linear fit": """path loss limits ranges sum_limits n_rows fixed_effects has_offset
        offset_column measured intervals baseline""",
    "loss": "name classes has_proportions responses power dispersion threshold q bandwidth ties",
    "moderators": "dictionary terms means",
    "parts": "means sizes",
    "path": """alphas coefs intercepts losses kkt iterations saturated dof dictionary deviations
        chosen outputs""",
    "terms": """recipes schema non_numeric summarised mean mostly_zero never_zero binary varied
        encodings n_terms terms kept means n_rows families""",
    "unsaved": "description",
    "weak instruments": "scale scores variances dof",
}
FIELDS = {name: fields.split() for name, fields in _FIELDS.items()}

# What a file calls each private attribute of an estimator.
PRIVATE_STATE = {
    "_fitted": "fit",
    "_schema_": "columns",
    "_dictionary_": "terms",
    "_cells_": "cells",
    "_coefs_": "spline coefficients",
    "_terms_": "independent terms",
    "_root_": "covariance root",
    "_centres_": "centres",
    "_about_": "about",
    "_moderators_": "moderators",
    "_overlap_": "overlap",
}

# A file can name no other class than these.
PUBLIC_CLASSES: dict[str, Any] = {}
RECORD_CLASSES: dict[str, Any] = {}


def record(name: str) -> Callable[[C], C]:
    """Store a class as this record: through `to_state` and `from_state`, or else by its fields."""

    def register(cls: C) -> C:
        RECORD_CLASSES[name] = cls
        return cls

    return register


def public(cls: C) -> C:
    """Store an estimator or a rule under its name."""
    PUBLIC_CLASSES[cls.__name__] = cls
    return cls
