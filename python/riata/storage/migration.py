"""Turns the list of objects in a file of an earlier format into that of the present one."""

from typing import Any

_RECORDS_1 = {
    "Cells": "cells",
    "CriterionCurve": "criterion curve",
    "CVCurve": "cv curve",
    "Dictionary": "terms",
    "Fitted": "linear fit",
    "FixedEffects": "fixed effects",
    "Path": "path",
    "Schema": "columns",
    "Unsaved": "unsaved",
}
_STATE_1 = {
    "_fitted": "fit",
    "_schema_": "columns",
    "_dictionary_": "terms",
    "_cells_": "cells",
    "_coefs_": "spline coefficients",
    "_terms_": "independent terms",
    "_root_": "covariance root",
    "_centres_": "centres",
}
_LOSSES_1 = {"LogisticLasso": "logistic", "PoissonLasso": "poisson"}


def upgrade(version: int, objects: list[Any]) -> list[Any]:
    if version == 1:
        objects = [_from_version_1(entry, objects) for entry in objects]
    return objects


def _from_version_1(entry: dict[str, Any], objects: list[Any]) -> dict[str, Any]:
    ((tag, content),) = entry.items()
    if tag == "basis":
        return {tag: dict(content["dict"])}
    if not (isinstance(content, dict) and "state" in content):
        return {_RECORDS_1.get(tag, tag): content}
    state = {_STATE_1.get(name, name): value for name, value in content["state"].items()}
    if "path_" in state:
        fit = objects[state["fit"]["object"]]["Fitted"]
        loss = {"name": _LOSSES_1.get(tag, "squared")}
        if "classes_" in state:
            loss["classes"] = state["classes_"]
        # Version 1 held every product within its limits, and put no limits on their sum.
        record = {name: fit[name] for name in ("limits", "n_rows", "has_offset", "offset_column")}
        effects = [fit["fixed_effects"]] if fit["fixed_effects"] else []
        record |= {"path": state["path_"], "loss": {"loss": loss}, "fixed_effects": effects}
        # These now follow from the fit.
        for name in ("path_", "coef_", "intercept_", "fixed_effects_", "classes_"):
            state.pop(name, None)
        state["fit"] = {"linear fit": record}
    if "effect_" in state:
        state |= _effects_1(state)
        return {tag: {"parameters": content["parameters"] | {"variance": "hc1"}, "state": state}}
    return {tag: {"parameters": content["parameters"], "state": state}}


def _effects_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had normal quantiles, and kept no names but those of the terms."""
    count, size = state["n_clusters_"], len(state["effect_names_"])
    errors = "robust" if count is None else f"robust, {count:,} clusters"
    about = {"outcome": "y", "dropped": {"dict": []}, "absorbed": [], "errors": errors}
    about |= {"kind": "robust" if count is None else "clustered", "clusters": count}
    added = {
        "about": {"dict": list(map(list, about.items()))},
        "dof_": {"floats": [{"float": "inf"}] * size},
    }
    return added | (
        {"fit": {"weak instruments": dict(state["fit"]["dict"])}} if "fit" in state else {}
    )
