"""The value of a regime d, by inverse probability weighting and its augmented form.

With rₜ = 1(Aₜ = dₜ)/pₜ, IPW is the mean outcome under the weights Πrₜ. Augmented IPW is the mean
of V₁, from

    Vₜ = Qₜ(dₜ) + rₜ·(Rₜ + Vₜ₊₁ − Qₜ(dₜ))

(Zhang, Tsiatis, Laber and Davidian, 2013, Biometrika 100). Arrays are (rows,) or, for several
regimes at once, (batch, rows). They hold the value for one of a row's patients. A regime maps each
stage to the arm that it gives each row. With censored times, the outcome is Y* and Vₜ₊₁ is
multiplied by the carry; see nuisance/censoring.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from pqstats.arrays import Array, blocks, consecutive, sum_by, transpose
from pqstats.errors import DataError
from pqstats.estimation.arms import recommended_arm
from pqstats.estimation.estimators import Following, Selected, hard_max, merit
from pqstats.estimation.families import stage_models
from pqstats.estimation.links import Link
from pqstats.estimation.policies import Policy
from pqstats.estimation.quasi_likelihood import QuasiLikelihood
from pqstats.estimation.recursion import Estimator, Recursion, recurse
from pqstats.estimation.resamples import resample_rows, training_draws
from pqstats.estimation.stage_model import StageFit, StageModel
from pqstats.estimation.trial import Trial
from pqstats.inference.estimates import Estimates
from pqstats.inference.outcomes import at_last_stage, outcome_leverage, outcome_variance
from pqstats.regimes.assignment import Assignment, through_dropout
from pqstats.regimes.outcomes import carry, outcome_from, outcome_range, uncensored_weight

# A patient or cluster that is all of a regime's followers would otherwise get an infinite SE.
LARGEST_LEVERAGE = 0.5


@dataclass
class Scored:
    """One regime's estimate, with what its uncertainty is made of."""

    estimate: float
    influence: Array  # its squares add up to the variance, inflated for leverage
    slopes: Array  # the estimate's derivative in each outcome


class Evaluator:
    """Scores regimes on one study."""

    def __init__(
        self, model: type[StageModel], trial: Trial, assignments: list[Assignment]
    ) -> None:
        self.trial, self.assignments = trial, dict(enumerate(assignments, 1))
        self._models, self._count = stage_models(model, trial), trial.count[0]
        self._hard_max = recurse(self._models, hard_max(observed=True))
        self._weight = trial.stages[0].weight[0] / (trial.stages[0].weight[0] @ self._count)
        self._variance = outcome_variance(self._hard_max)[0]
        leverages = [0.0, *(assignment.leverage for assignment in assignments)]
        self._share_leverage = at_last_stage(trial, lambda t: leverages[t])[0]
        self._leverage = np.maximum(self._share_leverage, outcome_leverage(self._hard_max)[0])

    def score(self, regimes: list[dict[int, Array]], augmented: bool) -> list[Scored]:
        scored, parts = [], blocks(len(regimes), self.trial.n_rows, least=1)
        if isinstance(self._models[-1], QuasiLikelihood):
            # Under a link, each regime's Q has weights of its own, so no work is shared.
            parts = consecutive([1] * len(regimes))
        for part in parts:
            arms = {t: np.array([regime[t] for regime in regimes[part]]) for t in regimes[0]}
            if augmented:
                scored += self._score(arms, self._q_under(arms), self._leverage)
            else:
                scored += self._score(arms, None, self._share_leverage)
        return scored

    def cross_fit(
        self, estimator: Estimator, fold: Array, others: list[dict[int, Array]]
    ) -> list[list[Scored]]:
        """Score the regime learned without each row's fold, and `others` in the same way.

        `fold` is (splits, rows), and the result has a list for each split.
        """
        folds = fold.max() + 1
        training = resample_rows(self.trial, training_draws(fold, folds))
        models = self._hard_max.resampled_models(training, keep_effects=False)
        unpenalized = recurse(models, hard_max(estimator.observed))
        last = unpenalized.fits[-1]
        learned = _recommended(recurse(models, estimator, last), unpenalized)
        # For each split and row, the member of the batch that was fitted without it.
        held_out = fold + folds * np.arange(len(fold))[:, None], np.arange(self.trial.n_rows)
        splits: list[list[Scored]] = [[] for _ in fold]
        # Among many terms, the selected Q predicts held-out patients better than the full one.
        selection = estimator.shrink if isinstance(estimator.shrink, Selected) else None
        # Any Q leaves the value unbiased, but one that extrapolates can make it very noisy.
        ranges = {t: outcome_range(self.trial, t) for t in learned}
        for regime in [learned, *others]:
            arms = {t: np.broadcast_to(arm, training.count.shape) for t, arm in regime.items()}
            following = Estimator(Following(arms), True, selection)
            steps = recurse(models, following, last).pseudo_outcomes
            q = {t: _q(step.fit, step.policy) for t, step in steps.items()}
            given = {t: arm[held_out] for t, arm in arms.items()}
            fitted = {t: values[held_out].clip(*ranges[t]) for t, values in q.items()}
            for split, scored in zip(splits, self._score(given, fitted, 0.0)):
                split.append(scored)
        return splits

    def estimates(self, splits: list[list[Scored]], link: Link | None) -> Estimates:
        """The values of regimes that were scored on one or more splits."""
        values, influence, slopes = (
            np.array([[getattr(scored, name) for scored in split] for split in splits])
            for name in ("estimate", "influence", "slopes")
        )
        if link is not None:
            # Augmentation can take a mean just outside the outcome's range.
            values = np.clip(values, 0, link.highest)
        inflation = 1 / (1 - np.minimum(self._share_leverage, LARGEST_LEVERAGE))
        return Estimates.from_influence(
            self.trial, values, influence, slopes, self._variance, inflation, self.trial.n_units - 1
        )

    def shared_followers(self, splits: list[list[Scored]]) -> Array:
        """The patients (regimes, regimes) who followed both of two regimes."""
        follows = np.array([[scored.slopes != 0 for scored in split] for split in splits])
        return (follows * self._count @ transpose(follows)).mean(axis=0)

    def _q_under(self, regime: dict[int, Array]) -> dict[int, Array]:
        following = Following(regime)
        # Stage 0 would only average the first stage's Q, so it is left out.
        fits = recurse(self._models[1:], Estimator(following, True), self._hard_max.fits[-1]).fits
        return {t: _q(fit, following(fit)) for t, fit in enumerate(fits, 1)}

    def _score(
        self, regime: dict[int, Array], q: dict[int, Array] | None, leverage: Array | float
    ) -> list[Scored]:
        trial, count = self.trial, self._count
        rewards = {t: reward[0] for t, reward in trial.rewards.items()}
        eligible = {t: trial.stages[t].eligible[0] for t in regime}
        ratios = following_ratios(trial, list(self.assignments.values()), regime)
        weights = list(accumulate(ratios.values(), np.multiply, initial=self._weight))
        if not weights[-1].any(axis=1).all():
            raise DataError(
                "No patient followed the learned regime, so its value cannot be checked. That "
                "needs more patients, or fewer stages and arms."
            )
        # `direct` is the influence at known probabilities, and `by_log_p` the slope in each ln pₜ.
        if q is None:
            slopes, outcome = weights[-1] / (weights[-1] @ count)[:, None], outcome_from(trial, 1)
            estimate = (slopes * count) @ outcome
            direct = slopes * (outcome - estimate[:, None])
            by_log_p = dict.fromkeys(ratios, -direct)
        else:
            slopes, value, by_log_p = weights[-1], np.zeros(()), {}
            for t in reversed(ratios):
                value = carry(trial, t) * value + rewards.get(t, 0.0)
                correction = ratios[t] * (value - q[t]) * eligible[t]
                value = np.where(eligible[t], q[t] + correction, value)
                by_log_p[t] = -weights[t - 1] * uncensored_weight(trial, t) * correction
            estimate = value @ (self._weight * count)
            direct = self._weight * (value - estimate[:, None])
        slopes = slopes * uncensored_weight(trial, len(ratios))
        assigned = self.assignments.items()
        by_weight = direct + sum(a.through_shares(trial, t, by_log_p[t]) for t, a in assigned)
        influence = by_weight + through_dropout(trial, by_weight)
        influence += sum(a.through_models(by_log_p[t]) for t, a in assigned)
        influence = self._by_unit(influence, slopes / (slopes @ count)[:, None], leverage)
        return list(map(Scored, estimate.tolist(), influence, slopes))

    def _by_unit(self, influence: Array, share: Array, leverage: Array | float) -> Array:
        """`Scored.influence`, from each patient's influence and `share` of the outcomes' weight."""
        trial = self.trial
        if trial.cluster is not None:
            totals = np.array([influence, share]) * self._count
            influence, share = sum_by(trial.cluster, totals, trial.n_clusters)
            return influence / (1 - np.minimum(share, LARGEST_LEVERAGE))
        leverage = np.minimum(np.maximum(leverage * (share > 0), share), LARGEST_LEVERAGE)
        return influence * np.sqrt(self._count / (1 - leverage))


def following_ratios(
    trial: Trial, assignments: list[Assignment], regime: dict[int, Array]
) -> dict[int, Array]:
    """Each stage's rₜ, which is 1 for a row with no choice."""
    return {
        t: ((stage.choice.arm[0] == regime[t]) | ~stage.eligible[0]) / assigned.probability
        for t, (stage, assigned) in enumerate(zip(trial.stages[1:], assignments), 1)
    }


def _recommended(fitted: Recursion, unpenalized: Recursion) -> dict[int, Array]:
    """The arm (batch, rows) that each stage recommends."""
    arms = {}
    for fit, tiebreak in zip(fitted.fits[1:], unpenalized.fits[1:]):
        choice, tie = fit.stage.choice, fit.tie[:, None, None]
        best = recommended_arm(merit(fit), merit(tiebreak), choice.is_open, tie)
        arms[fit.model.index] = choice.on_rows(best)
    return arms


def _q(fit: StageFit, policy: Policy) -> Array:
    """The fitted Q (batch, rows) at the policy's arms."""
    return fit.fitted() + fit.gain(policy)
