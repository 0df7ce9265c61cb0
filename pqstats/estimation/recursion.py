"""The backward recursion of Q-learning, for any stage model and estimator.

From the last stage to the first, stage t fits Q to Yₜ = Rₜ + Vₜ₊₁ and hands back Vₜ. Stage 0 then
averages V₁, which estimates the regime's value. With censored times, Yₜ = Rₜ + dₜ·Vₜ₊₁.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.policies import Policy
from pqstats.estimation.pseudo_outcomes import PseudoOutcome
from pqstats.estimation.stage_model import Response, StageFit, StageModel
from pqstats.estimation.trial import Trial


@dataclass(frozen=True)
class Estimator:
    """How a stage's unpenalized fit is shrunk, if at all, and which arms are then handed back."""

    policy: Callable[[StageFit], Policy]
    observed: bool  # see PseudoOutcome
    shrink: Callable[[StageFit], StageFit] | None = None


@dataclass(eq=False)
class Recursion:
    """Each stage's fit from stage 0, and each pseudo-outcome from stage 1."""

    fits: list[StageFit]
    pseudo_outcomes: dict[int, PseudoOutcome]

    @property
    def trial(self) -> Trial:
        return self.fits[0].trial

    @property
    def params(self) -> Array:
        """All stages' parameters (batch, terms), the regime's value first."""
        return np.concatenate([fit.params for fit in self.fits], axis=1)

    def resampled_models(self, resamples: Trial, keep_effects: bool) -> list[StageModel]:
        """The same models on `resamples`, falling back on this fit where they lose rank."""
        return [resampled_model(fit, resamples, keep_effects) for fit in self.fits]


def resampled_model(fit: StageFit, resamples: Trial, keep_effects: bool) -> StageModel:
    """A training fold must not borrow the study's effects; a bootstrap resample may."""
    fallback = fit.coef[0].copy()
    if not keep_effects:
        fallback[fit.stage.effects] = 0.0
    return type(fit.model)(resamples, fit.model.index, fallback)


def recurse(
    models: Sequence[StageModel], estimator: Estimator, last: StageFit | None = None
) -> Recursion:
    """Fit every stage. `last` is the last stage's unpenalized fit, which all estimators share."""
    final = models[-1]
    assert final.stage.reward is not None
    fit = last or final.fit(Response(final.stage.reward, {final.index: 1.0}))
    pseudo_outcomes = {}
    for earlier in reversed(models[:-1]):
        fit = estimator.shrink(fit) if estimator.shrink else fit
        pseudo_outcome = PseudoOutcome(fit, estimator.policy(fit), estimator.observed)
        pseudo_outcomes[fit.model.index] = pseudo_outcome
        later = pseudo_outcome.value().times(earlier.stage.carry)
        fit = earlier.fit(later.plus(earlier.index, earlier.stage.reward))
    in_time_order = dict(reversed(pseudo_outcomes.items()))
    return Recursion([fit, *(handed.fit for handed in in_time_order.values())], in_time_order)
