"""How a stage's arms were assigned, and what estimating that adds to a regime's error."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.trial import Nuisance, Trial


@dataclass
class Assignment:
    """Arrays hold the value for one row of each cell. Rows with no choice have probability 1."""

    probability: Array  # of the arm given
    leverage: Array | float = 0.0
    models: list[Nuisance] = field(default_factory=list)  # slopes are of the log probability
    stratum: Array | None = None  # where probabilities are the shares within these strata

    @classmethod
    def from_shares(cls, trial: Trial, index: int, stratum: Array) -> Assignment:
        stage = trial.stages[index]
        weight = trial.stages[0].weight * stage.eligible
        on_arm, in_all = (
            np.bincount(group, weight * trial.count)[group] + 1e-300
            for group in _groups(trial, index, stratum)
        )
        return cls(np.where(stage.eligible, on_arm / in_all, 1.0), weight / on_arm, stratum=stratum)

    def correction(self, trial: Trial, index: int, slope: Array) -> Array | float:
        """Each row's influence through the probabilities, given the slope in each one's log."""
        if self.stratum is None:
            return sum((model.log_slope @ slope) @ model.influence for model in self.models)
        eligible = trial.stages[index].eligible
        weight = trial.stages[0].weight * eligible
        slopes, weights = slope * eligible * trial.count, weight * trial.count
        on_arm, in_all = (
            (np.bincount(group, slopes) / (np.bincount(group, weights) + 1e-300))[group]
            for group in _groups(trial, index, self.stratum)
        )
        return weight * (on_arm - in_all)


def _groups(trial: Trial, index: int, stratum: Array) -> tuple[Array, Array]:
    """Each cell's number by stratum and arm, and by stratum alone."""
    choice = trial.stages[index].choice
    return stratum * choice.coding.n_arms + choice.arm, stratum
