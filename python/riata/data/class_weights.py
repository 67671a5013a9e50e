"""Weights by class, which multiply those of the rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from riata.data.blocks import Dataset, Part
from riata.data.labels import read_labels
from riata.inputs.levels import as_objects, match_levels
from riata.losses import Logistic, Loss
from riata.support.checks import by_name, require_number
from riata.support.types import Floats


def weigh_classes(data: Dataset, loss: Loss, given: Any) -> Dataset:
    """The data under a value of `class_weight`."""
    if given is None:
        return data
    if not isinstance(loss, Logistic):
        raise ValueError("class_weight needs loss='logistic'. Give sample_weight instead")
    (labels,) = read_labels(data, [("y", 0)])
    loss = loss.with_classes(labels.levels[labels.has_weight], data.has("sample_weight"))
    if loss.has_proportions:
        raise ValueError("class_weight needs a y of classes, not of proportions")
    classes, factors = as_objects(np.asarray(loss.classes)), 1 / labels.weights[labels.has_weight]
    if (named := by_name(given)) is not None:
        places = match_levels(classes, list(named), "class_weight")
        if (places < 0).any() and len(set(places.tolist()) - {-1}) < len(classes):
            stranger = list(named)[places.argmin()]
            raise ValueError(f"class_weight names {stranger!r}, but the classes of y are {classes}")
        own = [require_number("A class_weight", value, 0, above=True) for value in named.values()]
        factors = np.ones(len(classes))
        factors[places[places >= 0]] = np.array(own)[places >= 0]
    elif not (isinstance(given, str) and given == "balanced"):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by class, not {given!r}")
    return data.transformed(partial(_weighed, loss, factors / factors.max()))


def _weighed(loss: Logistic, factors: Floats, part: Part) -> Part:
    return replace(part, weights=part.weights * factors[loss.number(*part.vector("y").labels())])
