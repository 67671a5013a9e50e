"""The baseline hazard of a Cox model, and the survival curves that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from riata.data import Problem, Variables
from riata.inputs import Vector
from riata.inputs.levels import as_objects, match_levels, plain_level
from riata.storage import record
from riata.support.types import Floats, Ints


@record("baseline")
@dataclass(frozen=True, eq=False)
class Baseline:
    """For each stratum, the times of its events after minus infinity, and the hazard up to each."""

    times: list[Floats]
    log_hazards: list[Floats]
    levels: list[Any] | None
    """Those of the strata, if there are any, and the column of X that had them."""
    column: str | None

    @classmethod
    def of(cls, problem: Problem, predictor: Variables) -> Baseline:
        rows = problem.in_memory("The cox loss")
        assert rows.risk_sets is not None
        times, logs = rows.risk_sets.times(), rows.block.own_effects(rows.values(predictor)[:, 0])
        starts = np.flatnonzero(np.isinf(times))[1:]
        hazards = [np.logaddexp.accumulate(own) for own in np.split(logs, starts)]
        if (strata := rows.part.vectors.get("strata")) is None:
            return cls([times], hazards, None, None)
        codes, levels = strata.labels()
        kept = np.flatnonzero(np.bincount(codes.clip(0), rows.weights))
        each = [[own[k] for k in kept] for own in (np.split(times, starts), hazards)]
        return cls(each[0], each[1], as_objects(levels[kept]), problem.data.layout.column("strata"))

    def argument(self, strata: Any) -> Any:
        """What stands for the strata of new rows."""
        if (strata is None and self.column is None) != (self.levels is None):
            needs = "without strata" if self.levels is None else "with strata, and so needs strata="
            raise ValueError(f"The model was fitted {needs}")
        return self.column if strata is None else strata

    def places(self, strata: Vector | None, n_rows: int) -> Ints:
        """Each row's stratum."""
        if strata is None or self.levels is None:
            return np.zeros(n_rows, dtype=np.int64)
        codes, levels = strata.labels()
        places = match_levels(self.levels, as_objects(levels), "strata")
        if (places < 0).any():
            new = as_objects(levels[places < 0])[:5]
            raise ValueError(f"The strata {new} were not in the training rows, and have no hazard")
        return places[codes]

    def survival(self, linear: Floats, places: Ints, times: Floats) -> Floats:
        """Rows by times: the chance of lasting beyond each."""
        used, places = np.unique(places, return_inverse=True)
        logs = [self.log_hazards[k][self.times[k].searchsorted(times, "right") - 1] for k in used]
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(-np.exp(np.array(logs)[places] + linear[:, None])))

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {"levels": self.levels and list(map(plain_level, self.levels))}
