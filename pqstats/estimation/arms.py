"""Sum coding of a stage's arms, and the choice among them.

Q(h, a) = β'S₁ + ψ'(S₂ ⊗ c_a), where c_a is −1 throughout for the first arm and a unit vector for
each other. A pair's half-effect is f = ψ'(S₂ ⊗ (c_b − c_a)) / 2: the paper's ψ'S₂ with two arms.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from pqstats.arrays import ALL, Array, apply


class ArmCoding:
    """The linear map from a tailoring profile to each arm's effect columns.

    Attributes
    ----------
    lift : (arms, tailoring terms, effect columns)
        A subject with profile v on arm a has effect columns ``v @ lift[a]``.
    against_first : ((arms − 1) · tailoring terms, effect columns)
        `lift` for each later arm, less that of the first.
    first, second : (pairs,)
        Every pair of arms, in order.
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
        self.against_first = (self.lift[1:] - self.lift[0]).reshape(-1, len(self.kept))
        self.first, self.second = np.array(list(combinations(range(n_arms), 2))).T

    def columns(self, tailoring: Array, mix: Array) -> Array:
        """Effect columns (..., columns, subjects) of a mix of arms (..., arms, subjects)."""
        return self._times_codes(tailoring, self._codes.T @ mix)

    def columns_of(self, tailoring: Array, arm: Array) -> Array:
        """Effect columns (columns, subjects) of one `arm` (subjects,) for each subject."""
        return self._times_codes(tailoring, self._codes.T.take(arm, axis=1))

    def indicators(self, arm: Array) -> Array:
        """The mix (..., arms, subjects) that gives each subject one arm."""
        return (arm[..., None, :] == self.arms[:, None]).astype(float)

    def arm_effects(self, tailoring: Array, psi: Array) -> Array:
        """Each arm's Q less the main effects, as (batch, arms, profiles)."""
        return _on_profiles(self._slopes(psi), tailoring)

    def advantages(self, tailoring: Array, psi: Array) -> Array:
        """Each later arm's Q less the first's, as (batch, arms − 1, profiles)."""
        slopes = psi @ self.against_first.T
        return _on_profiles(slopes.reshape(len(psi), self.n_arms - 1, -1), tailoring)

    def half_effects(self, tailoring: Array, psi: Array, pairs: Array | slice = ALL) -> Array:
        """Half of the second arm's Q less the first's, as (batch, pairs, profiles)."""
        halves = self._slopes(psi / 2)
        slopes = halves.take(self.second[pairs], axis=1) - halves.take(self.first[pairs], axis=1)
        return _on_profiles(slopes, tailoring)

    def sum_of_half_effects(self, moments: Array) -> Array:
        """The gradient in ψ (batch, effect columns) of Σ amount·f.

        `moments` (batch, pairs, tailoring terms) holds each pair's Σ amount·S₂.
        """
        by_arm = (self.indicators(self.second) - self.indicators(self.first)) @ moments / 2
        return by_arm.reshape(len(moments), -1) @ self.lift.reshape(-1, len(self.kept))

    def _times_codes(self, tailoring: Array, codes: Array) -> Array:
        every = codes[..., None, :, :] * tailoring[..., None, :]
        every = every.reshape(*every.shape[:-3], -1, every.shape[-1])
        return every if every.shape[-2] == len(self.kept) else every.take(self.kept, axis=-2)

    def _slopes(self, psi: Array) -> Array:
        """Each arm's coefficients (batch, arms, tailoring terms)."""
        return (psi @ self.lift.reshape(-1, len(self.kept)).T).reshape(-1, *self.lift.shape[:2])

    def open_pairs(self, is_open: Array, pairs: Array | slice = ALL) -> Array:
        return is_open.take(self.first[pairs], axis=-2) & is_open.take(self.second[pairs], axis=-2)


def _on_profiles(slopes: Array, tailoring: Array) -> Array:
    values = apply(slopes.reshape(*tailoring.shape[:-2], -1, slopes.shape[2]), tailoring)
    return values.reshape(*slopes.shape[:2], -1)


def best_arms(merit: Array, candidates: Array, tie: Array | float) -> Array:
    """Mark the candidates (..., arms, profiles) whose half-gap to the best is within `tie`."""
    merit = merit if candidates.all() else np.where(candidates, merit, -np.inf)
    enough = merit.max(axis=-2, keepdims=True)
    enough -= 2 * tie
    return merit >= enough


def shares(policy: Array) -> Array:
    """Relative weights (..., arms, profiles), scaled to add up to 1 over the arms."""
    # Every profile has a best arm, so only ties can make the count larger.
    if policy.dtype == bool and np.count_nonzero(policy) * policy.shape[-2] == policy.size:
        return policy.view(np.int8)
    weights = policy.astype(float)
    weights /= np.einsum("...ak->...k", weights)[..., None, :]
    return weights


def recommended_arm(merit: Array, tiebreak: Array, is_open: Array, tie: Array | float) -> Array:
    """The best open arm; among tied arms, the one that `tiebreak` favours."""
    return np.where(best_arms(merit, is_open, tie), tiebreak, -np.inf).argmax(axis=-2)
