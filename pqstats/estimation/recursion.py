"""The backward recursion, for any number of stages, arms and resamples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, pick, vecmat
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.methods import Estimate, HardMax
from pqstats.estimation.sample import Sample


@dataclass
class StageFit:
    ols: LeastSquares
    estimate: Estimate
    policy: Array  # (batch, arms, profiles): the arms' relative weights in the pseudo-outcome

    def resid(self, cells: slice = slice(None)) -> Array:
        fitted = vecmat(self.estimate.coef, self.ols.stage.x[..., cells])
        return self.ols.response[:, cells] - fitted


def recurse(
    sample: Sample, method: HardMax, observed: bool, last: LeastSquares | None = None
) -> list[StageFit]:
    """Fit every stage, last first. Item 0 of the result is the value of the regime.

    Parameters
    ----------
    observed : bool
        Whether the pseudo-outcome builds on the observed response, or on the fitted one.
    last : LeastSquares, optional
        The last stage's least squares, which all methods share.
    """
    trial = sample.trial
    fits: list[StageFit] = []
    response = np.zeros(0)
    loading = np.zeros((len(trial.reward_stages), 1, 1))
    for index in reversed(range(len(trial.stages))):
        stage = trial.stages[index]
        if index in trial.reward_stages:
            reward = trial.reward_stages.index(index)
            response = response + sample.mean[reward] if fits else sample.mean[reward]
            loading = loading.copy()
            loading[reward] = 1.0
        ols = last if last and not fits else LeastSquares(sample, index, response, loading)
        if stage.decision is None:
            nothing = np.zeros(0)
            fits.append(StageFit(ols, Estimate(ols.coef, ols.params, nothing), nothing))
            break
        fit, gain = _decide(ols, method)
        fits.append(fit)
        if not observed:
            response = np.where(stage.eligible, vecmat(fit.estimate.coef, stage.x), response)
            loading = loading * ~stage.eligible
        response = np.add(gain, response, out=gain)
    return fits[::-1]


def _decide(ols: LeastSquares, method: HardMax) -> tuple[StageFit, Array]:
    """The stage's fit, and what each subject would gain (batch, cells) from the arms it picks."""
    choice, estimate = ols.stage.choice, method.estimate(ols)
    scores = choice.coding.scores(choice.tailoring, estimate.params[:, ols.effects])
    policy = method.policy(ols, scores if ols.sample.trial.sense > 0 else -scores, estimate.tie)
    gain = method.score(ols, scores, policy)
    gain -= pick(scores.reshape(len(scores), -1), choice.given)
    gain *= ols.stage.eligible
    return StageFit(ols, estimate, policy), gain
