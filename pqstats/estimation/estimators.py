"""The estimators, each as a way to shrink a stage's fit and a way to choose its arms.

=============== ==================== ==================================
Estimator       Shrinkage            Arms handed back
=============== ==================== ==================================
Hard-max        none                 the best
Penalized       `Penalized`          the best
Oracle          `Oracle`             the best
Thresholding    none                 `Thresholded`
Selection       `Selected`           the best
Optimistic      none                 `optimistic_arms`
A given regime  none                 `Following`
=============== ==================== ==================================

The first four are those of the paper's simulations.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from scipy.special import ndtri

from pqstats.arrays import Array, divide
from pqstats.estimation.arms import best_arms
from pqstats.estimation.penalized import PenalizedProblem
from pqstats.estimation.penalties import LQA_ZERO, Penalty, PenaltyPath
from pqstats.estimation.policies import FixedPolicy, Policy, ProfilePolicy
from pqstats.estimation.precision import classical_covariance, effect_variance, q_forms
from pqstats.estimation.recursion import Estimator
from pqstats.estimation.selection.stage import selection_curve, term_penalty
from pqstats.estimation.selection.terms import Terms
from pqstats.estimation.stage_model import StageFit, Tuning
from pqstats.estimation.tuning import Ratio, choose, lowest_point

# Soft thresholding keeps the share 1 − SOFT_THRESHOLD·σ²/f̃² of an effect, as in the paper.
SOFT_THRESHOLD = 3.0
# The optimistic fit takes the arm with the best Q plus this many SEs.
OPTIMISM = 2.0
# Arms are equally precise where each one's variance of Q is within this share of their mean.
# Optimism would then favour one of them by a tenth of an SE at most.
EQUAL_PRECISION = 0.05
# The change of basis leaves this much relative error where the solver found an exact zero.
BASIS_ROUNDING = 1e-13


def hard_max(observed: bool) -> Estimator:
    return Estimator(best_policy, observed)


def merit(fit: StageFit) -> Array:
    """The arms' effects (batch, arms, profiles), signed so that more is better."""
    effects = fit.arm_effects()
    return effects if fit.trial.sense > 0 else -effects


def best_policy(fit: StageFit) -> ProfilePolicy:
    """The best open arms, in equal shares."""
    return _highest(fit, merit(fit))


def optimistic_arms(fit: StageFit) -> Policy:
    """The open arms with the best Q plus its `optimism`."""
    bound = fit.stage.choice.variances(optimism(fit))
    np.sqrt(bound, out=bound)
    bound += merit(fit)
    return _highest(fit, bound)


def optimism(fit: StageFit) -> Array:
    """The forms of (2·SE(Q))², as `q_forms` has them, and 0 where the arms are equally precise."""
    forms = q_forms(fit)
    mean = forms.mean(axis=1, keepdims=True)
    # For any profile z, |z'(F − mean)z| ≤ ‖F − mean‖·|z|², and z'·mean·z ≥ least·|z|².
    least = np.linalg.eigvalsh(mean)[..., :1, None]
    spread = np.linalg.norm(divide(forms - mean, least, np.inf), axis=(2, 3))
    is_unequal = spread.max(axis=1) > EQUAL_PRECISION
    return OPTIMISM**2 * is_unequal[:, None, None, None] * forms


@dataclass
class Thresholded:
    """Hard thresholding at level `alpha`, or soft thresholding where it is None.

    Keeping a share ρ of |f| is the same as giving the worse arm (1 − ρ)/(1 + ρ) of the best
    arm's share, and that form extends to any number of arms.
    """

    alpha: float | None

    def __call__(self, fit: StageFit) -> Policy:
        choice, variance = fit.stage.choice, effect_variance(fit, classical_covariance(fit))
        noise_to_signal = divide(variance, fit.half_effects() ** 2, np.inf)
        if self.alpha is None:
            kept = np.maximum(1 - SOFT_THRESHOLD * noise_to_signal, 0.0)
        else:
            kept = noise_to_signal * ndtri(1 - self.alpha / 2) ** 2 < 1
        rival = (1.0 - kept) / (1.0 + kept) * choice.open_pairs
        best, coding = best_policy(fit).weights, choice.coding
        first = coding.indicators(coding.first) @ (rival * best[:, coding.second])
        second = coding.indicators(coding.second) @ (rival * best[:, coding.first])
        return ProfilePolicy(choice, best + first + second)


@dataclass
class Following:
    """The arm (batch, rows) that `arms` gives each row at each stage."""

    arms: dict[int, Array]

    def __call__(self, fit: StageFit) -> Policy:
        return FixedPolicy(fit.stage.choice, self.arms[fit.model.index])


@dataclass
class Penalized:
    """The paper's penalty on subjects' effects. `rules` chooses λ at each penalized stage."""

    penalty: Penalty
    rules: dict[int, str | float | Ratio]
    seed: int

    def __call__(self, fit: StageFit) -> StageFit:
        if fit.model.index not in self.rules:
            return fit
        path = PenaltyPath(fit, self.penalty)
        tuning = choose(path, self.rules[fit.model.index], self.seed)
        shrunk = _shrunk(fit, path.solve(tuning.lam))
        shrunk.tuning = tuning
        if not self.penalty.exact:
            shrunk.tie = np.where(tuning.lam > 0, LQA_ZERO, fit.tie)
        return shrunk


@dataclass
class Selected:
    """The lasso on whole terms, at every stage.

    By stage, `terms` has the layout of each study in the batch, or one for all its resamples.
    `multipliers` scales the rule's penalty on the tailoring terms; None cross-validates that.
    """

    terms: dict[int, list[Terms]]
    multipliers: dict[int, float | None]
    seed: int

    def __call__(self, fit: StageFit) -> StageFit:
        layouts, batch = self.terms[fit.model.index], len(fit.coef)
        multiplier, curve = self.multipliers[fit.model.index], None
        if multiplier is None:
            curve = selection_curve(fit, layouts[0], self.seed)
            multiplier = float(curve[0, lowest_point(curve[1])])
        params, kept = [], []
        for member, terms in zip(range(batch), cycle(layouts)):
            selection = term_penalty(fit, terms, member).fit(multiplier)
            params.append(selection.params)
            kept.append(selection.kept[terms.term])
        shrunk = fit.with_params(np.array(params))
        shrunk.tie, shrunk.is_shrunk, shrunk.kept = fit.tie, True, np.array(kept)
        shrunk.tuning = Tuning(np.full(batch, multiplier), np.zeros(batch), curve)
        return shrunk


@dataclass
class Oracle:
    """The fit under f = 0 in the profiles that `zero` marks at each stage."""

    zero: dict[int, Array]

    def __call__(self, fit: StageFit) -> StageFit:
        if fit.model.index not in self.zero:
            return fit
        marked = (self.zero[fit.model.index] & fit.stage.choice.open_pairs).reshape(1, -1)
        weights = np.where(marked, np.inf, 0.0).repeat(len(fit.coef), axis=0)
        return _shrunk(fit, PenalizedProblem(fit).exact(weights))


def _highest(fit: StageFit, values: Array) -> ProfilePolicy:
    choice = fit.stage.choice
    return ProfilePolicy(choice, best_arms(values, choice.is_open, fit.tie[:, None, None]))


def _shrunk(fit: StageFit, rotated: Array) -> StageFit:
    shrunk = fit.at(rotated)
    size = np.abs(fit.rotated[:, fit.stage.effects]).max(axis=1)[:, None]
    rounding = BASIS_ROUNDING * np.abs(fit.stage.basis).sum(axis=-1) * size
    shrunk.params = np.where(np.abs(shrunk.params) > rounding, shrunk.params, 0.0)
    shrunk.tie, shrunk.is_shrunk = fit.tie, True
    return shrunk
