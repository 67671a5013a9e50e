"""The loss for classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from riata.inputs import Vector
from riata.inputs.levels import as_objects, match_levels
from riata.inputs.values import Values
from riata.losses.loss import Loss
from riata.support.types import Floats, Ints

MOST_CLASSES = 1000


@dataclass(repr=False)
class Logistic(Loss):
    """Logistic regression. Of two classes the second is the event; more have an output each."""

    name = "logistic"
    is_classifier = is_stratified = True
    predictor, separated = "log-odds", "the classes"

    classes: Values | None = None
    has_proportions: bool = False
    """Whether y is the share of events among each row's trials."""

    @property
    def parameters(self) -> list[float]:
        return [] if self.outputs is None else [self.n_outputs]

    @property
    def outputs(self) -> list[Any] | None:
        return None if self.n_outputs == 1 else as_objects(np.asarray(self.classes))

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)

    def with_classes(self, classes: Values, is_weighted: bool) -> Self:
        is_continuous = classes.dtype.kind == "f" and bool((classes % 1).any())
        are_shares = is_continuous and bool(classes[0] >= 0 and classes[-1] <= 1)
        if are_shares and is_weighted:
            return replace(self, classes=np.arange(2), has_proportions=True)
        if is_continuous and len(classes) > 2:
            raise ValueError(
                "Unknown label type: continuous. The logistic loss needs a y of classes"
                + ". For proportions, give each row's trials as sample_weight" * are_shares
            )
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, but needs two")
        if len(classes) > MOST_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes, but the limit is {MOST_CLASSES:,}")
        return replace(self, classes=classes)

    def read(self, y: Vector, weights: Floats) -> Floats:
        if self.has_proportions:
            shares = y.numbers()
            is_outside = (shares.clip(0, 1) != shares) & (weights > 0)
            self._refuse(y, is_outside, "proportions from 0 to 1", "another value")
            return shares.clip(0, 1)[:, None]
        wanted = [1] if self.n_outputs == 1 else np.arange(self.n_outputs)
        return np.equal.outer(wanted, self.number(*y.labels())).T.astype(np.float64)

    def number(self, codes: Ints, levels: Values) -> Ints:
        """Each row's place among the classes, or -1."""
        assert self.classes is not None
        return np.append(match_levels(as_objects(self.classes), as_objects(levels), "y"), -1)[codes]

    def mean(self, predictor: Floats) -> Floats:
        return super().mean(predictor) if self.n_outputs == 1 else softmax(predictor, axis=-1)

    def likeliest(self, predictor: Floats) -> Ints:
        """The number of each row's likeliest class."""
        return (
            (predictor > 0).astype(np.int64) if self.n_outputs == 1 else predictor.argmax(axis=-1)
        )

    def prediction(self, predictor: Floats) -> Values:
        assert self.classes is not None
        return self.classes[self.likeliest(predictor)]

    def probabilities(self, predictor: Floats) -> Floats:
        if self.n_outputs > 1:
            return self.mean(predictor)
        return np.column_stack([self.mean(-predictor), self.mean(predictor)])

    def strata(self, y: Floats) -> Ints:
        return np.ceil(y[:, 0]).astype(np.int64) if self.n_outputs == 1 else y.argmax(axis=1)
