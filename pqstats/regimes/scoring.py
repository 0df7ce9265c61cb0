"""The value of a regime, by inverse probability weighting and its augmented form.

A cell's rows agree in everything here but their rewards. Arrays hold the value for one of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from pqstats.arrays import Array, outer_sum, sum_by
from pqstats.errors import DataError
from pqstats.estimation.arms import recommended_arm
from pqstats.estimation.methods import Following, HardMax
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.trial import Trial
from pqstats.estimation.tuning import training_counts
from pqstats.inference.block import Block
from pqstats.inference.guard import guard
from pqstats.inference.intervals import Contrasts
from pqstats.inference.satterthwaite import OutcomeWeights
from pqstats.regimes.assignment import Assignment


@dataclass
class Scored:
    """One regime's estimate, with what its uncertainty is made of."""

    estimate: float
    followers: int
    influence: Array  # its squares add up to the variance, inflated for leverage
    slopes: Array  # (cells,): the estimate's derivative in each outcome


class Evaluator:
    """Scores regimes. A regime maps each stage to the arm (cells,) that it gives each cell."""

    def __init__(self, trial: Trial, assignments: list[Assignment]) -> None:
        self.trial, self._assignments = trial, dict(enumerate(assignments, 1))
        self._sample = Sample(trial)
        self._plain = recurse(self._sample, HardMax(), True)
        self._weight = trial.stages[0].weight / (trial.stages[0].weight @ trial.count)
        self._scatter_roots = [root[:, 0] for root in trial.scatter_roots()]
        block = Block(self._plain, slice(None))
        self._variance = block.variance[0]
        self._model_leverage = block.at_last_stage(block.leverage)[0]
        self._cell_leverage = block.at_last_stage([0.0, *(own.leverage for own in assignments)])[0]

    def score(self, regime: dict[int, Array], augmented: bool) -> Scored:
        if not augmented:
            return self._score(regime, None, self._cell_leverage)
        following = Following({index: arm[None] for index, arm in regime.items()})
        fits = recurse(self._sample, following, True, self._plain[-1].ols)
        leverage = np.maximum(self._cell_leverage, self._model_leverage)
        return self._score(regime, {index: _q(fits, index)[0] for index in regime}, leverage)

    def cross_fit(
        self, method: HardMax, observed: bool, fold: Array, others: list[dict[int, Array]]
    ) -> list[list[Scored]]:
        """Score the regime learned without each cell's fold, and `others` in the same way.

        `fold` is (splits, cells), and the result has a list for each split.
        """
        trial, folds = self.trial, fold.max() + 1
        counts = training_counts(fold, folds)
        without = fold + folds * np.arange(len(fold))[:, None], np.arange(trial.n_cells)
        sample = Sample(trial, counts, [fit.ols.without_effects for fit in self._plain])
        plain = recurse(sample, HardMax(), observed)
        last, learned = plain[-1].ols, {}
        for own, unpenalized in zip(recurse(sample, method, observed, last)[1:], plain[1:]):
            choice, effects = own.ols.stage.choice, own.ols.effects
            merit, tiebreak = (
                trial.sense
                * choice.coding.scores(choice.tailoring, fit.estimate.params[:, effects])
                for fit in (own, unpenalized)
            )
            arm = recommended_arm(merit, tiebreak, choice.is_open, own.estimate.tie[:, None, None])
            learned[own.ols.index] = choice.on_cells(arm)
        splits: list[list[Scored]] = [[] for _ in fold]
        for regime in [learned, *others]:
            arms = {index: np.broadcast_to(arm, counts.shape) for index, arm in regime.items()}
            fits = recurse(sample, Following(arms), True, last)
            held_out = zip(*(arm[without] for arm in arms.values()))
            fitted = zip(*(_q(fits, index)[without] for index in arms))
            for scored, given, q in zip(splits, held_out, fitted):
                scored.append(self._score(dict(zip(arms, given)), dict(zip(arms, q)), 0.0))
        return splits

    def contrasts(self, splits: list[list[Scored]], contrasts: Array) -> Contrasts:
        """For `contrasts` (contrasts, regimes) of regimes scored on one or more splits."""
        values = np.array([[own.estimate for own in split] for split in splits])
        estimates = values @ contrasts.T
        # Regimes that treat everyone alike differ by rounding error alone, which is no evidence.
        estimates[np.abs(estimates) < 1e-13 * np.abs(self.trial.mean).max()] = 0.0
        sandwich, floor, df = np.mean([self._spread(split, contrasts) for split in splits], axis=0)
        estimate, between = estimates.mean(axis=0), estimates.var(axis=0)
        variance, df, guarded = guard(sandwich[None], floor[None], df, self.trial.n_units - 1)
        wald = Contrasts.wald(estimate, np.sqrt(sandwich + between), df)
        return replace(wald, se=np.sqrt(variance + between), guarded=guarded)

    def _spread(self, scored: list[Scored], contrasts: Array) -> Array:
        influence = np.array([own.influence for own in scored])
        slopes = np.array([own.slopes for own in scored])
        floor = slopes * np.sqrt(self._variance * self.trial.count)
        products = np.array([outer_sum(influence), outer_sum(floor)])
        variances = np.maximum(np.einsum("ci,vij,cj->vc", contrasts, products, contrasts), 0.0)
        inflation = 1 / (1 - np.minimum(self._cell_leverage, 0.5))
        df = OutcomeWeights(slopes, self.trial.count, inflation, self.trial.cluster).df(contrasts)
        return np.array([*variances, df])

    def _score(
        self, regime: dict[int, Array], q: dict[int, Array] | None, leverage: Array | float
    ) -> Scored:
        trial, count, mean = self.trial, self.trial.count, self.trial.mean[:, 0]
        ratios = {}
        for index, assignment in self._assignments.items():
            stage = trial.stages[index]
            follows = (stage.choice.arm == regime[index]) | ~stage.eligible
            ratios[index] = follows / assignment.probability
        reached = list(accumulate(ratios.values(), np.multiply, initial=self._weight))
        if not reached[-1].any():
            raise DataError(
                "No patient followed the learned regime, so its value cannot be checked. That "
                "needs more patients, or fewer stages and arms."
            )
        slopes = reached[-1] / (reached[-1] @ count if q is None else 1.0)
        by_reward = [slopes if q is None else reached[index] for index in trial.reward_stages]
        if q is None:
            outcome = mean.sum(axis=0)
            estimate = (slopes * count) @ outcome
            direct = slopes * (outcome - estimate)
            by_stage = dict.fromkeys(ratios, -direct)
        else:
            rewards, value, by_stage = dict(zip(trial.reward_stages, mean)), 0.0, {}
            for index in reversed(ratios):
                value = value + rewards.get(index, 0.0)
                surprise = ratios[index] * (value - q[index]) * trial.stages[index].eligible
                value = np.where(trial.stages[index].eligible, q[index] + surprise, value)
                by_stage[index] = -reached[index - 1] * surprise
            estimate = (self._weight * count) @ value
            direct = self._weight * (value - estimate)
        influence = direct.copy()
        for index, assignment in self._assignments.items():
            influence += assignment.correction(trial, index, by_stage[index])
        for dropout in (nuisance for nuisance in trial.nuisances if 0 in nuisance.stages):
            influence += (dropout.log_slope @ direct) @ dropout.influence
        influence = self._by_unit(influence, by_reward, slopes / (slopes @ count), leverage)
        return Scored(float(estimate), int(count @ (slopes != 0)), influence, slopes)

    def _by_unit(
        self, at_mean: Array, by_reward: list[Array], share: Array, leverage: Array | float
    ) -> Array:
        """Turn the influence of a cell's mean row, and its slopes, into `Scored.influence`."""
        trial = self.trial
        if trial.cluster is not None:
            totals = np.array([at_mean, share]) * trial.count
            influence, share = sum_by(trial.cluster, totals, trial.n_clusters)
            return influence / (1 - np.minimum(share, 0.5))
        within = [(root * by_reward).sum(axis=0) for root in self._scatter_roots]
        room = 1 - np.minimum(np.maximum(leverage * (share > 0), share), 0.5)
        return (np.array([at_mean * np.sqrt(trial.count), *within]) / np.sqrt(room)).ravel()


def _q(fits: list[StageFit], index: int) -> Array:
    """Fitted Q (batch, cells) at the regime's arm: what the stage hands back, less its residual."""
    sample, earlier = fits[index].ols.sample, fits[index - 1].ols.response
    reward = dict(zip(sample.trial.reward_stages, sample.mean)).get(index - 1, 0.0)
    return earlier - reward - fits[index].resid()
