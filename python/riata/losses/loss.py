"""What Python needs to know of any loss: how to read y, and what to call its results."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from riata import _core
from riata.inputs import Vector
from riata.inputs.values import Values
from riata.storage import record
from riata.support.checks import require_choice
from riata.support.types import Bools, Floats, Ints

_BY_NAME: dict[str, type[Loss]] = {}


@record("loss")
@dataclass(repr=False)
class Loss(BaseEstimator):
    """A subclass is known by its `name`, to users, to the engine and in saved files."""

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    is_classifier: ClassVar[bool] = False
    needs_positive_y: ClassVar[bool] = False
    absorbs: ClassVar[bool] = False
    """Whether it takes fixed effects."""
    has_dispersion: ClassVar[bool] = False
    """Whether the noise has a scale of its own, which criteria must estimate."""
    measure: ClassVar[str] = "deviance"
    predictor: ClassVar[str] = "log mean"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _BY_NAME[cls.name] = cls

    @property
    def parameters(self) -> list[float]:
        """Its checked parameters, as the engine takes them."""
        return []

    def with_classes(self, classes: Values) -> Self:
        """A classifier, once it knows the levels of y that have weight."""
        return self

    def read(self, y: Vector) -> Floats:
        """y, checked, as rows by outputs."""
        return y.numbers()[:, None]

    def strata(self, y: Floats) -> Ints | None:
        """Numbers, from 0, for the kinds of row that folds should share out evenly."""
        return None

    def mean(self, predictor: Floats) -> Floats:
        """The mean of y at each value of the linear predictor."""
        return predictor if self.is_quadratic else _core.inverse_link(self, predictor)

    def predict(self, predictor: Floats) -> Values:
        """The mean, or the likeliest class."""
        return self.mean(predictor)

    def to_state(self) -> dict[str, Any]:
        return {"name": self.name, **vars(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Loss:
        return _BY_NAME[state["name"]](**{name: state[name] for name in state if name != "name"})

    def _refuse(self, y: Vector, flags: Bools, wanted: str, found: str) -> None:
        if np.any(flags):
            fault = y.table.describe_rows(flags, found)
            raise ValueError(f"The {self.name} loss needs y {wanted}, but y has {fault}")


def as_loss(loss: object) -> Loss:
    """The loss that a value of `loss` stands for, as a copy."""
    if isinstance(loss, Loss):
        return replace(loss)
    return _BY_NAME[require_choice("loss", loss, _BY_NAME)]()


def kind_of(loss: object) -> type[Loss]:
    """The class of a value of `loss` that is yet to be checked."""
    return type(loss) if isinstance(loss, Loss) else _BY_NAME.get(str(loss), Loss)
