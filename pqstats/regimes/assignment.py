"""How a stage's arms were assigned, and what estimating that adds to a regime's error.

If an estimate has slope gᵢ in ln pᵢ, the log probability of the arm given, a patient who moves the
probabilities' parameters γ by dγ moves it by Σ gᵢ·(∂ ln pᵢ/∂γ')·dγ. For shares within strata that
is wᵢ·(Σg/Σw over the patient's stratum and arm, less Σg/Σw over the stratum).
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.estimation.trial import Nuisance, Trial


@dataclass
class Assignment:
    """Arrays are (rows,). Rows with no choice have probability 1."""

    probability: Array  # of the arm given
    leverage: Array | float = 0.0
    models: list[Nuisance] = field(default_factory=list)  # slopes are of the log probability
    stratum: Array | None = None  # where probabilities are the shares within these strata

    @classmethod
    def from_shares(cls, trial: Trial, index: int, stratum: Array) -> Assignment:
        eligible = trial.stages[index].eligible[0]
        weight = trial.stages[0].weight[0] * eligible
        on_arm, in_all = _totals(trial, index, stratum, weight)
        probability = np.where(eligible, divide(on_arm, in_all), 1.0)
        return cls(probability, divide(weight, on_arm), stratum=stratum)

    def correction(self, trial: Trial, index: int, slope: Array) -> Array | float:
        """Each row's influence through the probabilities, given the slope in each one's log."""
        if self.stratum is None:
            return sum((model.log_slope @ slope) @ model.influence for model in self.models)
        eligible = trial.stages[index].eligible[0]
        weight = trial.stages[0].weight[0] * eligible
        groups = _groups(trial, index, self.stratum)
        slopes, weights = slope * eligible * trial.count[0], weight * trial.count[0]
        on_arm, in_all = (
            divide(np.bincount(group, slopes), np.bincount(group, weights))[group]
            for group in groups
        )
        return weight * (on_arm - in_all)


def _totals(trial: Trial, index: int, stratum: Array, weight: Array) -> list[Array]:
    """For each row, the weight of its stratum and arm, and of its stratum."""
    total = weight * trial.count[0]
    return [np.bincount(group, total)[group] for group in _groups(trial, index, stratum)]


def _groups(trial: Trial, index: int, stratum: Array) -> tuple[Array, Array]:
    """Each row's number by stratum and arm, and by stratum alone."""
    choice = trial.stages[index].choice
    return stratum * choice.coding.n_arms + choice.arm[0], stratum
