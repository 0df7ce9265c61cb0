"""The value of a regime, by inverse probability weighting and its augmented form.

Everything here works on a trial with one cell per row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from pqstats.arrays import Array, sum_by
from pqstats.errors import DataError
from pqstats.estimation.arms import recommended_arm
from pqstats.estimation.methods import Following, HardMax
from pqstats.estimation.probabilities import stratum_shares
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.trial import Nuisance, Trial
from pqstats.inference.freedom import Reliance
from pqstats.inference.intervals import Evidence


@dataclass
class Assignment:
    """How one stage's arms were assigned. Rows with no choice have probability 1."""

    probability: Array  # (rows,), of the arm given
    leverage: Array | float = 0.0
    models: list[Nuisance] = field(default_factory=list)  # slopes are of the log probability
    stratum: Array | None = None  # where probabilities are the shares within these strata

    @classmethod
    def from_shares(cls, trial: Trial, index: int, stratum: Array) -> Assignment:
        stage, arm = trial.stages[index], trial.stages[index].choice.arm
        n_arms, weight = stage.choice.coding.n_arms, trial.stages[0].weight * stage.eligible
        shares = stratum_shares(stratum, arm, weight, n_arms)[arm, stratum]
        cell = stratum * n_arms + arm
        leverage = weight / (np.bincount(cell, weight)[cell] + 1e-300)
        return cls(np.where(stage.eligible, shares, 1.0), leverage, stratum=stratum)

    def correction(self, trial: Trial, index: int, slope: Array) -> Array | float:
        """Each row's influence through the probabilities, given the slope in each one's log."""
        if self.stratum is None:
            return sum((model.log_slope @ slope) @ model.influence for model in self.models)
        stage, stratum = trial.stages[index], self.stratum
        weight, slope = trial.stages[0].weight * stage.eligible, slope * stage.eligible
        cell = stratum * stage.choice.coding.n_arms + stage.choice.arm
        own, shared = (
            np.bincount(g, slope) / (np.bincount(g, weight) + 1e-300) for g in (cell, stratum)
        )
        return weight * (own[cell] - shared[stratum])


@dataclass
class Scored:
    """One regime's estimate, with what its uncertainty is made of."""

    estimate: float
    followers: int
    influence: Array  # (units,), inflated for leverage
    slopes: Array  # (rows,): the estimate's derivative in each outcome


class Evaluator:
    """Scores regimes. A regime maps each stage to the arm (rows,) that it gives each row."""

    def __init__(self, trial: Trial, assignments: list[Assignment]) -> None:
        self.trial, self._assignments = trial, dict(enumerate(assignments, 1))
        self._sample = Sample(trial)
        self._plain = recurse(self._sample, HardMax(), True)
        self._weight = trial.stages[0].weight / trial.stages[0].weight.sum()
        self._variance, self._cell_leverage, self._model_leverage = np.zeros((3, trial.n_rows))
        for index, (stage, fit) in enumerate(zip(trial.stages, self._plain)):
            who = stage.eligible
            self._variance[who] = fit.ols.scale[0]
            self._model_leverage[who] = (stage.weight * np.einsum("ic,ic->c", stage.x, stage.x))[
                who
            ]
            if index:
                leverage = np.broadcast_to(assignments[index - 1].leverage, who.shape)
                self._cell_leverage[who] = leverage[who]

    def score(self, regime: dict[int, Array], augmented: bool) -> Scored:
        if not augmented:
            return self._score(regime, None, self._cell_leverage)
        following = Following({index: arm[None] for index, arm in regime.items()})
        fits = recurse(self._sample, following, True, self._plain[-1].ols)
        leverage = np.maximum(self._cell_leverage, self._model_leverage)
        return self._score(regime, {index: _q(fits, index)[0] for index in regime}, leverage)

    def cross_fit(
        self, method: HardMax, observed: bool, fold: Array, others: list[dict[int, Array]]
    ) -> list[Scored]:
        """Score the regime learned without each row's fold, and `others` in the same way."""
        trial, rows = self.trial, np.arange(self.trial.n_rows)
        counts = (fold != np.arange(fold.max() + 1)[:, None]).astype(float)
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
        scored = []
        for regime in [learned, *others]:
            arms = {index: np.broadcast_to(arm, counts.shape) for index, arm in regime.items()}
            fits = recurse(sample, Following(arms), True, last)
            held_out = {index: arm[fold, rows] for index, arm in arms.items()}
            q = {index: _q(fits, index)[fold, rows] for index in arms}
            scored.append(self._score(held_out, q, np.zeros(trial.n_rows)))
        return scored

    def evidence(self, splits: list[list[Scored]], contrasts: Array) -> Evidence:
        """For `contrasts` (contrasts, regimes) of regimes scored on one or more splits."""
        estimates = np.array([[own.estimate for own in split] for split in splits]) @ contrasts.T
        sandwich, floor, df = np.mean([self._spread(split, contrasts) for split in splits], axis=0)
        se = np.sqrt(np.array([sandwich, floor]) + estimates.var(axis=0))
        nothing = np.zeros_like(se)
        return Evidence(nothing + estimates.mean(axis=0), se, nothing + df, nothing, nothing)

    def _spread(self, scored: list[Scored], contrasts: Array) -> Array:
        influence = np.array([own.influence for own in scored])
        slopes = np.array([own.slopes for own in scored])
        products = np.array([influence @ influence.T, (slopes * self._variance) @ slopes.T])
        variances = np.maximum(np.einsum("ci,vij,cj->vc", contrasts, products, contrasts), 0.0)
        inflation = 1 / (1 - np.minimum(self._cell_leverage, 0.5))
        df = Reliance(slopes, self.trial.count, inflation, self.trial.cluster).df(contrasts)
        return np.array([*variances, np.minimum(df, self.trial.units()[1] - 1)])

    def _score(
        self, regime: dict[int, Array], q: dict[int, Array] | None, leverage: Array
    ) -> Scored:
        trial = self.trial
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
        slopes = reached[-1] / (reached[-1].sum() if q is None else 1.0)
        if q is None:
            outcome = trial.rewards.sum(axis=0)
            estimate = slopes @ outcome
            direct = slopes * (outcome - estimate)
            by_stage = dict.fromkeys(ratios, -direct)
        else:
            rewards, value, by_stage = dict(zip(trial.reward_stages, trial.rewards)), 0.0, {}
            for index in reversed(ratios):
                value = value + rewards.get(index, 0.0)
                surprise = ratios[index] * (value - q[index]) * trial.stages[index].eligible
                value = np.where(trial.stages[index].eligible, q[index] + surprise, value)
                by_stage[index] = -reached[index - 1] * surprise
            estimate = self._weight @ value
            direct = self._weight * (value - estimate)
        influence = direct.copy()
        for index, assignment in self._assignments.items():
            influence += assignment.correction(trial, index, by_stage[index])
        for dropout in (nuisance for nuisance in trial.nuisances if 0 in nuisance.stages):
            influence += (dropout.log_slope @ direct) @ dropout.influence
        share = slopes / slopes.sum()
        if trial.cluster is None:
            influence /= np.sqrt(1 - np.minimum(np.maximum(leverage * (share > 0), share), 0.5))
        else:
            influence, share = sum_by(trial.cluster, np.array([influence, share]), trial.n_clusters)
            influence /= 1 - np.minimum(share, 0.5)
        return Scored(float(estimate), int(np.count_nonzero(slopes)), influence, slopes)


def _q(fits: list[StageFit], index: int) -> Array:
    """Fitted Q (batch, rows) at the regime's arm: what the stage hands back, less its residual."""
    sample, earlier = fits[index].ols.sample, fits[index - 1].ols.response
    reward = dict(zip(sample.trial.reward_stages, sample.mean)).get(index - 1, 0.0)
    return earlier - reward - fits[index].resid()
