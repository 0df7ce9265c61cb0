"""How a stage's arms were assigned, and what estimating that adds to an estimate's error.

If an estimate has slope gᵢ in ln pᵢ, the log probability of the arm given, a patient who moves the
probabilities' parameters γ by dγ moves it by Σ gᵢ·(∂ ln pᵢ/∂γ')·dγ. For shares within strata that
is wᵢ·(Σg/Σw over the patient's stratum and arm, less Σg/Σw over the stratum). That is also the
slope in ln wᵢ, so a model behind the weights acts through the shares as well.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pqstats.arrays import Array, divide, sum_by
from pqstats.estimation.trial import Nuisance, Trial


@dataclass
class Assignment:
    """Arrays are (rows,). Rows with no choice have probability 1."""

    probability: Array  # of the arm given
    leverage: Array | float = 0.0
    models: list[Nuisance] = field(default_factory=list)  # slopes are of the log probability
    stratum: Array | None = None  # where probabilities are the shares within these strata
    weight: Array | float = 0.0  # of each patient in those shares
    columns: list[str] = field(default_factory=list)  # that the strata are made of

    @classmethod
    def from_shares(cls, trial: Trial, index: int, stratum: Array, weight: Array) -> Assignment:
        eligible = trial.stages[index].eligible[0]
        weight = weight * eligible
        total = weight * trial.count[0]
        on_arm, in_all = (np.bincount(g, total)[g] for g in _groups(trial, index, stratum))
        probability = np.where(eligible, divide(on_arm, in_all), 1.0)
        return cls(probability, divide(weight, on_arm), stratum=stratum, weight=weight)

    def through_models(self, slope: Array) -> Array | float:
        """Each row's influence through fitted propensities, given slopes (..., rows) in ln p."""
        return sum(slope @ model.log_slope.T @ model.influence for model in self.models)

    def through_shares(self, trial: Trial, index: int, slope: Array) -> Array:
        """The same through the arms' shares."""
        if self.stratum is None:
            return np.zeros_like(slope)
        count, eligible = trial.count[0], trial.stages[index].eligible[0]
        slopes, weights = slope * eligible * count, self.weight * count

        def ratio(group: Array) -> Array:
            totals = np.bincount(group, weights)
            return divide(sum_by(group, slopes, len(totals)), totals).take(group, axis=-1)

        on_arm, in_all = map(ratio, _groups(trial, index, self.stratum))
        return self.weight * (on_arm - in_all)


def through_dropout(trial: Trial, slope: Array) -> Array | float:
    """Each row's influence through the models of staying, given the slope in each ln w."""
    staying = (model for model in trial.nuisances if 0 in model.stages)
    return sum(slope @ model.log_slope.T @ model.influence for model in staying)


def _groups(trial: Trial, index: int, stratum: Array) -> tuple[Array, Array]:
    """Each row's number by stratum and arm, and by stratum alone."""
    choice = trial.stages[index].choice
    return stratum * choice.coding.n_arms + choice.arm[0], stratum
