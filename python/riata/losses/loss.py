"""What Python needs to know of any loss: how to read y, and what to call its results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator

from riata import _core
from riata.inputs import Vector
from riata.inputs.values import Values
from riata.storage import record
from riata.support.checks import require_choice
from riata.support.types import Bools, Floats, Ints

_BY_NAME: dict[str, type[Loss]] = {}


class Pilot(Protocol):
    """A first fit, from which a loss estimates a parameter of its own."""

    spent: float
    """The degrees of freedom that it has used, as a share of the rows."""

    def size(self, level: float) -> float:
        """A quantile of the absolute errors, which is never 0."""

    def mean(self, function: Callable[[Floats, Floats], Floats]) -> float:
        """The weighted mean of a function of y and its fitted mean."""


@record("loss")
@dataclass(repr=False)
class Loss(BaseEstimator):
    """A subclass is known by its `name`, to users, to the engine and in saved files."""

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    is_classifier: ClassVar[bool] = False
    is_robust: ClassVar[bool] = False
    """Whether it fits y itself, and is straight far from it."""
    is_stratified: ClassVar[bool] = False
    """Whether folds should share out its `strata` evenly."""
    needs_positive_y: ClassVar[bool] = False
    absorbs: ClassVar[bool] = False
    """Whether it takes fixed effects."""
    dispersion_power: ClassVar[int] = 0
    """If the noise has a scale, which criteria must estimate: the power of the mean loss that is
    proportional to its variance."""
    measure: ClassVar[str] = "deviance"
    predictor: ClassVar[str] = "log mean"
    separated: ClassVar[str] = "the zeros of y"
    """What terms can separate, so that no finite fit exists."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _BY_NAME[cls.name] = cls

    @property
    def parameters(self) -> list[float]:
        """Its checked parameters, as the engine takes them. Any that is unknown counts as 1."""
        return []

    @property
    def outputs(self) -> list[Any] | None:
        """The names of its outputs, if it has several."""
        return None

    @property
    def n_outputs(self) -> int:
        return 1 if self.outputs is None else len(self.outputs)

    @property
    def unknown(self) -> str | None:
        """The parameter that `estimated` is to find, if there is one."""
        return None

    @property
    def residual_deviation(self) -> float | None:
        """That of the residual at the true model, if it is the same for all data."""
        return None

    @property
    def may_separate(self) -> bool:
        return not (self.is_quadratic or self.is_robust)

    def estimated(self, pilot: Pilot) -> Self:
        """With that parameter."""
        raise NotImplementedError

    def with_columns(self, names: list[str]) -> Self:
        """Once it knows the columns of y, in an estimator that allows several outputs."""
        return self

    def with_classes(self, classes: Values, is_weighted: bool) -> Self:
        """A classifier, once it knows the levels of y that have weight."""
        return self

    def read(self, y: Vector, weights: Floats) -> Floats:
        """y, checked, as rows by outputs."""
        return y.numbers()[:, None]

    def read_offset(self, offset: Vector) -> Floats:
        """As rows by outputs, or as one column for all."""
        if self.outputs is None:
            return offset.numbers()[:, None]
        count = offset.table.n_columns
        if count != self.n_outputs and not (count == 1 and self.is_quadratic):
            raise ValueError(
                f"offset needs a column for each of {self.outputs}, but has {count}"
                + ": one offset for all classes would change nothing" * (count == 1)
            )
        return offset.matrix()

    def strata(self, y: Floats) -> Ints:
        """Numbers, from 0, for the kinds of row."""
        return np.zeros(len(y), dtype=np.int64)

    def mean(self, predictor: Floats) -> Floats:
        """The mean of y at each value of the linear predictor."""
        return _core.inverse_link(self, predictor) if self.may_separate else predictor

    def prediction(self, predictor: Floats) -> Values:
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
            raise ValueError(f"The {self.name} loss needs {wanted}, but y has {fault}")


def as_loss(loss: object) -> Loss:
    """The loss that a value of `loss` stands for, as a checked copy."""
    own = (
        replace(loss)
        if isinstance(loss, Loss)
        else _BY_NAME[require_choice("loss", loss, _BY_NAME)]()
    )
    _ = own.parameters
    return own


def kind_of(loss: object) -> type[Loss]:
    """The class of a value of `loss` that is yet to be checked."""
    return type(loss) if isinstance(loss, Loss) else _BY_NAME.get(str(loss), Loss)
