"""The outcome from one stage on, where rewards add up or times are censored. Arrays are (rows,)."""

from __future__ import annotations

from math import prod

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.trial import Trial


def carry(trial: Trial, number: int) -> Array | float:
    """dₜ of nuisance/censoring.py, which is 1 where times are not censored."""
    values = trial.stages[number].carry
    return 1.0 if values is None else values[0]


def uncensored_weight(trial: Trial, number: int) -> Array | float:
    """1/G at this stage's start: how many patients each one who was seen there stands for."""
    return prod(carry(trial, t) for t in range(1, number))


def outcome_from(trial: Trial, number: int) -> Array:
    """The sum of the rewards from this stage on or, with censored times, Y* at its start."""
    outcome = np.zeros(())
    for t in range(len(trial.stages) - 1, number - 1, -1):
        reward = trial.stages[t].reward
        outcome = carry(trial, t) * outcome + (0.0 if reward is None else reward[0])
    return outcome


def outcome_range(trial: Trial, number: int) -> tuple[float, float]:
    """The least and largest of the patients' outcomes from this stage on."""
    if trial.cells is None:
        outcome = outcome_from(trial, number)
    else:
        outcome = np.sum([r for t, r in trial.patients_rewards.items() if t >= number], axis=0)
    return outcome.min(), outcome.max()
