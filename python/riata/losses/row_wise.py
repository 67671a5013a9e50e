"""The losses that are sums over the rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riata.inputs import Vector
from riata.inputs.levels import as_objects, match_levels
from riata.inputs.values import Values
from riata.losses.loss import Loss
from riata.support.types import Floats, Ints


@dataclass(repr=False)
class Squared(Loss):
    """Least squares."""

    name = "squared"
    is_quadratic = has_dispersion = absorbs = True
    measure, predictor = "MSE", "prediction"


@dataclass(repr=False)
class Logistic(Loss):
    """Logistic regression for any two labels, of which the second is the event."""

    name = "logistic"
    is_classifier = True
    predictor = "log-odds"

    classes: Values | None = None

    def with_classes(self, classes: Values) -> Self:
        if len(classes) > 2:
            is_continuous = classes.dtype.kind == "f" and (classes % 1).any()
            raise ValueError(
                ("Unknown label type: y is continuous. " if is_continuous else "")
                + f"Only binary classification is supported, but y has {len(classes)} classes"
            )
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, but needs two")
        return replace(self, classes=classes)

    def read(self, y: Vector) -> Floats:
        return np.asarray(self.number(*y.labels())[:, None] == 1, dtype=np.float64)

    def number(self, codes: Ints, levels: Values) -> Ints:
        """Each row's place among the classes, or -1."""
        assert self.classes is not None
        return np.append(match_levels(as_objects(self.classes), as_objects(levels), "y"), -1)[codes]

    def predict(self, predictor: Floats) -> Values:
        assert self.classes is not None
        return self.classes[(predictor > 0).astype(np.int64)]

    def probabilities(self, predictor: Floats) -> Floats:
        return np.column_stack([self.mean(-predictor), self.mean(predictor)])

    def strata(self, y: Floats) -> Ints:
        return y[:, 0].astype(np.int64)


@dataclass(repr=False)
class Poisson(Loss):
    """Poisson regression with a log link. y may be any numbers from 0 up."""

    name = "poisson"
    needs_positive_y = absorbs = True

    def read(self, y: Vector) -> Floats:
        counts = y.numbers()
        self._refuse(y, counts < 0, "from 0 up", "a negative value")
        return counts[:, None]


@dataclass(repr=False)
class Gamma(Loss):
    """Gamma regression with a log link, for amounts whose spread grows with their mean."""

    name = "gamma"
    needs_positive_y = has_dispersion = True

    def read(self, y: Vector) -> Floats:
        amounts = y.numbers()
        self._refuse(y, amounts <= 0, "above 0", "zero or a negative value")
        return amounts[:, None]
