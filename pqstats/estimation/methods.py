"""The estimators. Each says how a stage is fitted, and which arms its subjects are then given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pqstats.arrays import Array, transpose, vecmat
from pqstats.estimation.arms import best_arms, shares
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.penalized import PenalizedProblem
from pqstats.estimation.penalties import LQA_ZERO, Penalty, PenaltyPath
from pqstats.estimation.tuning import Ratio, Tuning, choose


@dataclass
class Estimate:
    coef: Array  # (batch, terms), on the orthonormal columns
    params: Array
    tie: Array  # (batch,): half-effects up to this size are zero
    tuning: Tuning | None = None


class HardMax:
    """Least squares, then the best arm."""

    def estimate(self, ols: LeastSquares) -> Estimate:
        return Estimate(ols.coef, ols.params, ols.tie)

    def policy(self, ols: LeastSquares, merit: Array, tie: Array) -> Array:
        """The arms' relative weights (batch, arms, profiles) in the pseudo-outcome."""
        return best_arms(merit, ols.stage.choice.is_open, tie[:, None, None])

    def score(self, ols: LeastSquares, scores: Array, policy: Array) -> Array:
        """The score (batch, cells) of what each subject would be given."""
        mixed = np.einsum("bak,bak->bk", shares(policy), scores)
        return ols.stage.choice.on_cells(mixed)


@dataclass
class Penalized(HardMax):
    """Penalized Q-learning. `rules` holds the choice of λ for each penalized stage."""

    penalty: Penalty
    rules: dict[int, str | float | Ratio]
    seed: int

    def estimate(self, ols: LeastSquares) -> Estimate:
        if ols.index not in self.rules:
            return super().estimate(ols)
        path = PenaltyPath(ols, self.penalty)
        tuning = choose(path, self.rules[ols.index], self.seed)
        estimate = _shrunk(ols, path.solve(tuning.lam))
        estimate.tuning = tuning
        if not self.penalty.exact:
            estimate.tie = np.where(tuning.lam > 0, LQA_ZERO, ols.tie)
        return estimate


@dataclass
class Oracle(HardMax):
    """Least squares with no effect in the profiles that `zero` marks at each stage."""

    zero: dict[int, Array]

    def estimate(self, ols: LeastSquares) -> Estimate:
        if ols.index not in self.zero:
            return super().estimate(ols)
        marked = (self.zero[ols.index] & ols.stage.choice.open_pairs).reshape(1, -1)
        weights = np.where(marked, np.inf, 0.0).repeat(len(ols.coef), axis=0)
        return _shrunk(ols, PenalizedProblem(ols).exact(weights))


@dataclass
class Threshold(HardMax):
    """Hard thresholding at level `alpha`, or soft thresholding where it is None.

    Keeping a share ρ of |f| is the same as giving the worse arm (1 - ρ)/(1 + ρ) of the best
    arm's share, and that form extends to any number of arms.
    """

    alpha: float | None

    def policy(self, ols: LeastSquares, merit: Array, tie: Array) -> Array:
        choice = ols.stage.choice
        noise = ols.effect_variance / (ols.half_effects**2 + 1e-200)
        if self.alpha is None:
            kept = np.maximum(1 - 3 * noise, 0.0)
        else:
            kept = noise * ndtri(1 - self.alpha / 2) ** 2 < 1
        rival = (1.0 - kept) / (1.0 + kept) * choice.open_pairs
        best = super().policy(ols, merit, tie)
        coding = choice.coding
        first = coding.indicators(coding.first) @ (rival * best[:, coding.second])
        return best + first + coding.indicators(coding.second) @ (rival * best[:, coding.first])


class Optimistic(HardMax):
    """Least squares, then the arm with the best Q + 2·SE(Q)."""

    def policy(self, ols: LeastSquares, merit: Array, tie: Array) -> Array:
        choice = ols.stage.choice
        main = choice.typical_main[..., None, :, :] @ ols.to_params[:, None, : ols.stage.n_main]
        maps = main + choice.coding.lift @ ols.to_params[:, None, ols.effects]
        bound = choice.variances(maps, 4 * ols.noise[:, None])[:, 0]
        np.sqrt(bound, out=bound)
        bound += merit
        return super().policy(ols, bound, tie)


@dataclass
class Following(HardMax):
    """Least squares, then the arm (batch, cells) that `arms` gives each subject at each stage."""

    arms: dict[int, Array]

    def score(self, ols: LeastSquares, scores: Array, policy: Array) -> Array:
        each = np.arange(len(scores))[:, None]
        return scores[each, self.arms[ols.index], ols.stage.choice.profile_numbers]


def _shrunk(ols: LeastSquares, rotated: Array) -> Estimate:
    coef = ols.unrotate(rotated)
    params = vecmat(coef, transpose(ols.stage.basis))
    # The change of basis leaves rounding error where the solver found an exact zero.
    effects = ols.rotated[:, ols.effects]
    rounding = 1e-13 * np.abs(ols.stage.basis).sum(axis=-1) * np.abs(effects).max(axis=1)[:, None]
    return Estimate(coef, np.where(np.abs(params) > rounding, params, 0.0), ols.tie)
