"""Penalties. The engine has the formulas that solve them, under the same names."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from riata.support.types import Bools, Codes, Floats, Ints


@dataclass(frozen=True)
class Penalty:
    """A function of the standardised coefficients, whose sizes are `t` below."""

    name: ClassVar[str]
    is_convex: ClassVar[bool] = True

    parameter: float = 0
    groups: Codes | None = field(default=None, compare=False)

    @property
    def parameters(self) -> list[float]:
        return [self.parameter]

    @property
    def description(self) -> str:
        """What errors call it."""
        return f"this {self.name} penalty"

    @property
    def selects(self) -> bool:
        """Whether it sets coefficients to 0."""
        return True

    @property
    def starts_as_lasso(self) -> bool:
        """Whether a term enters once its own gradient passes alpha, as the plug-in rule needs."""
        return False

    def curvature(self, alpha: float, factors: Floats, t: Floats) -> Floats | None:
        """Its second derivative, if that can be positive and so cost degrees of freedom."""
        return None

    def is_flat(self, strengths: Floats, t: Floats) -> Bools:
        """Where it no longer holds a coefficient back, given alpha times each factor."""
        return strengths <= 0

    def count_parameters(self, coefs: Floats, is_penalised: Bools) -> int:
        """The free parameters among some selected coefficients, in the order of their terms."""
        return len(coefs)

    def restricted(self, terms: Ints) -> Penalty:
        return self if self.groups is None else replace(self, groups=self.groups[terms])


class ElasticNet(Penalty):
    """The parameter is the lasso's share."""

    name = "elastic net"

    @property
    def description(self) -> str:
        return f"the elastic net with l1_ratio={self.parameter:g}"

    @property
    def selects(self) -> bool:
        return self.parameter > 0

    @property
    def starts_as_lasso(self) -> bool:
        return self.parameter == 1

    def curvature(self, alpha: float, factors: Floats, t: Floats) -> Floats | None:
        return None if self.parameter == 1 else alpha * (1 - self.parameter) * factors


LASSO = ElasticNet(1)


class Ridge(ElasticNet):
    """The elastic net with no lasso, where leave-one-out may keep the scales of all rows."""

    description = "this ridge penalty"


class Adaptive(Penalty):
    """Stands for a lasso whose factors are yet to be learnt. The parameter is their power."""

    name = "adaptive lasso"


class _Folded(Penalty):
    """Concave penalties that level off at `parameter * alpha`."""

    is_convex = False
    starts_as_lasso = True

    def is_flat(self, strengths: Floats, t: Floats) -> Bools:
        return t >= self.parameter * strengths


class SCAD(_Folded):
    name = "SCAD"


class MCP(_Folded):
    name = "MCP"


class Bridge(Penalty):
    """The parameter is the power."""

    name = "bridge"

    @property
    def description(self) -> str:
        return f"the bridge with q={self.parameter:g}"

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return self.parameter >= 1

    @property
    def selects(self) -> bool:
        return self.parameter <= 1

    def curvature(self, alpha: float, factors: Floats, t: Floats) -> Floats | None:
        q = self.parameter
        return None if q <= 1 else np.asarray(alpha * factors * q * (q - 1) * t ** (q - 2))


@dataclass(frozen=True)
class Lava(Penalty):
    """The parameter is the strength of the dense part's ridge."""

    name = "lava"
    selects = False

    decompositions: list[Any] = field(default_factory=list, compare=False)
    """Shared by the penalties of one fit, so that they decompose each sample once."""

    def curvature(self, alpha: float, factors: Floats, t: Floats) -> Floats:
        return self.parameter * factors * (self.parameter * t < alpha)


class Group(Penalty):
    """Its factors include the root of each group's size."""

    name = "group"

    @property
    def parameters(self) -> list[float]:
        return []


class Fused(Penalty):
    """The parameter is the lasso's share."""

    name = "fused"

    @property
    def description(self) -> str:
        return f"the fused lasso with l1_ratio={self.parameter:g}"

    @property
    def selects(self) -> bool:
        return self.parameter > 0

    def count_parameters(self, coefs: Floats, is_penalised: Bools) -> int:
        runs = np.count_nonzero(np.diff(coefs[is_penalised], prepend=0))
        return int(runs + np.count_nonzero(~is_penalised))


@dataclass(frozen=True)
class Size(Penalty):
    """The number of terms, for which a search finds a model: "forward", "both" or "best"."""

    name = "size"

    search: str = "forward"
