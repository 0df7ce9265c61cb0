"""Sum coding of a stage's arms, and the choice among them.

Q(h, a) = β'S₁ + ψ'(S₂ ⊗ c_a), where c_a is −1 throughout for the first arm and a unit vector for
each other. A pair's half-effect is f = ψ'(S₂ ⊗ (c_b − c_a)) / 2: the paper's ψ'S₂ with two arms.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from pqstats.arrays import Array


class ArmCoding:
    """The linear map from a tailoring profile to each arm's effect columns.

    Attributes
    ----------
    lift : (arms, tailoring terms, effect columns)
        A subject with profile v on arm a has effect columns ``v @ lift[a]``.
    first, second : (pairs,)
        Every pair of arms, in order.
    pair_lift : (pairs, tailoring terms, effect columns)
        As `lift`, for half of the second arm's Q minus the first's.
    kept : (effect columns,)
        Which tailoring-by-arm products are in the model. Arms that are closed to some
        subjects can leave others without meaning.
    """

    def __init__(self, n_arms: int, n_tailoring: int, kept: Array | None = None) -> None:
        self._codes = np.eye(n_arms, n_arms - 1, k=-1)
        self._codes[0] = -1.0
        lift = np.eye(n_tailoring)[None, :, :, None] * self._codes[:, None, None, :]
        self.n_arms, self.arms = n_arms, np.arange(n_arms)
        self.kept = np.arange(n_tailoring * (n_arms - 1)) if kept is None else kept
        self.lift = lift.reshape(n_arms, n_tailoring, -1).take(self.kept, axis=2)
        self.first, self.second = np.array(list(combinations(range(n_arms), 2))).T
        self.pair_lift: Array = (self.lift[self.second] - self.lift[self.first]) / 2

    def columns(self, tailoring: Array, mix: Array) -> Array:
        """Effect columns (..., columns, subjects) of a mix of arms (..., arms, subjects)."""
        every = (self._codes.T @ mix)[..., None, :, :] * tailoring[..., None, :]
        every = every.reshape(*every.shape[:-3], -1, every.shape[-1])
        return every if every.shape[-2] == len(self.kept) else every.take(self.kept, axis=-2)

    def indicators(self, arm: Array) -> Array:
        """The mix (..., arms, subjects) that gives each subject one arm."""
        return (arm[..., None, :] == self.arms[:, None]).astype(float)

    def arm_effects(self, tailoring: Array, psi: Array) -> Array:
        """Each arm's Q less the main effects, as (batch, arms, profiles)."""
        return _apply(self.lift, tailoring, psi)

    def half_effects(self, tailoring: Array, psi: Array) -> Array:
        """Half of each pair's difference in Q, as (batch, pairs, profiles)."""
        return _apply(self.pair_lift, tailoring, psi)

    def open_pairs(self, is_open: Array) -> Array:
        return is_open.take(self.first, axis=-2) & is_open.take(self.second, axis=-2)


def _apply(lift: Array, tailoring: Array, psi: Array) -> Array:
    slopes = psi @ lift.reshape(-1, lift.shape[2]).T
    values = slopes.reshape(*tailoring.shape[:-2], -1, lift.shape[1]) @ tailoring
    return values.reshape(len(psi), len(lift), -1)


def best_arms(merit: Array, candidates: Array, tie: Array | float) -> Array:
    """Mark the candidates (..., arms, profiles) whose half-gap to the best is within `tie`."""
    merit = merit if candidates.all() else np.where(candidates, merit, -np.inf)
    enough = merit.max(axis=-2, keepdims=True)
    enough -= 2 * tie
    return merit >= enough


def shares(policy: Array) -> Array:
    """Relative weights (..., arms, profiles), scaled to add up to 1 over the arms."""
    weights = policy.astype(float)
    # Every profile has a best arm, so only ties can make the count larger.
    if policy.dtype != bool or np.count_nonzero(policy) * policy.shape[-2] > policy.size:
        weights /= np.einsum("...ak->...k", weights)[..., None, :]
    return weights


def recommended_arm(merit: Array, tiebreak: Array, is_open: Array, tie: Array | float) -> Array:
    """The best open arm; among tied arms, the one that `tiebreak` favours."""
    return np.where(best_arms(merit, is_open, tie), tiebreak, -np.inf).argmax(axis=-2)
