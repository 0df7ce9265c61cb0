"""A batch of resamples or training folds, as counts on the rows of the study."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.trial import Trial

# One Newton step can overshoot in a small resample, so it moves a log weight by at most this.
LARGEST_STEP = 3.0


def resample_patients(trial: Trial, draws: Array) -> Trial:
    """The resamples in which each patient is drawn `draws` (batch, patients) times."""
    if trial.cells is None:
        return resample_rows(trial, draws)
    count, rewards = trial.cells.resampled_rows(draws)
    return _resampled(trial, count, dict(zip(trial.rewards, rewards)))


def resample_rows(trial: Trial, draws: Array) -> Trial:
    """The resamples in which all of a row's patients are drawn `draws` (batch, rows) times."""
    return _resampled(trial, draws if trial.cells is None else draws * trial.count, trial.rewards)


def training_draws(fold: Array, folds: int) -> Array:
    """For each split in `fold` (splits, rows) and each of its folds, 1 for the rows outside it."""
    return (fold[:, None] != np.arange(folds)[:, None]).reshape(-1, fold.shape[1]).astype(float)


def draw_folds(unit: Array, used: Array, folds: int, rng: np.random.Generator) -> Array:
    """A fold for each patient. Units stay whole, and those with a `used` patient spread evenly."""
    is_used = np.bincount(unit, used) > 0
    order = rng.permutation(len(is_used))
    order = order[np.argsort(~is_used[order], kind="stable")]
    fold = np.empty(len(order), dtype=int)
    fold[order] = np.arange(len(order)) % folds
    return fold[unit]


def split_count(patients: int, most: int, stable_from: int = 2000) -> int:
    """How many random splits to average. One split is unstable at the size of a trial."""
    return max(1, min(most, stable_from * most // patients))


def _resampled(trial: Trial, count: Array, rewards: dict[int, Array]) -> Trial:
    stages = [
        replace(stage, weight=_weight(trial, index, count), reward=rewards.get(index))
        for index, stage in enumerate(trial.stages)
    ]
    return replace(trial, stages=stages, count=count, study=trial)


def _weight(trial: Trial, index: int, count: Array) -> Array:
    """A stage's weights, with their probability models refitted by one Newton step."""
    weight = trial.stages[index].weight
    for nuisance in trial.nuisances:
        if index in nuisance.stages:
            change = count / count.mean(axis=1, keepdims=True) - 1
            step = change @ nuisance.influence.T @ nuisance.log_slope
            weight = weight * np.exp(np.clip(step, -LARGEST_STEP, LARGEST_STEP))
    return weight
