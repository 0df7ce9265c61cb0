"""The adaptive lasso and SCAD on subjects' effects, solved exactly or by the paper's LQA."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, dot
from pqstats.errors import SolverError
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.penalized import PenalizedProblem

SCAD_SHAPE = 3.7
LQA_ZERO = 1e-3
MAX_SCAD_STEPS = 2000


@dataclass(frozen=True)
class Penalty:
    """What is penalized, and how the problem is solved."""

    scad: bool
    phi: float
    exact: bool
    main: bool


class PenaltyPath:
    """One stage's penalized fits, for any λ.

    λ is tied to a threshold τ: with balanced arms, a lone profile is set to zero when its
    unpenalized half-effect is at most τ.
    """

    def __init__(self, ols: LeastSquares, penalty: Penalty) -> None:
        self.ols, self.penalty = ols, penalty
        self._problem = PenalizedProblem(ols, penalty.main)
        self._subjects = ols.subjects.reshape(len(ols.coef), -1)
        self._power = 1.0 if penalty.scad else penalty.phi + 1
        # The loss spreads over J arms as (4/J²)·Σ over pairs, while the penalty is a plain sum.
        choice = ols.stage.choice
        arms = choice.is_open.sum(axis=-2)
        subjects = choice.by_profile(ols.stage.weight * ols.sample.trial.count) * (arms > 1)
        self._per_pair = 8 * dot(subjects, arms**-2.0) / subjects.sum(axis=-1)

    def lam(self, threshold: Array) -> Array:
        return self._per_pair * threshold**self._power

    def threshold(self, lam: Array) -> Array:
        return (lam / self._per_pair) ** (1 / self._power)

    def solve(self, lam: Array) -> Array:
        """The rotated coordinates at `lam` (batch,)."""
        if not lam.any():
            return self.ols.rotated
        problem = self._problem
        weights = self._weights(lam, problem.unpenalized)
        if not self.penalty.exact:
            return problem.ridge(
                np.minimum(weights, 1e150) / (2 * np.abs(problem.unpenalized) + 1e-150)
            )
        rotated = problem.exact(weights)
        return self._relinearize(lam, rotated) if self.penalty.scad else rotated

    def _relinearize(self, lam: Array, rotated: Array) -> Array:
        """SCAD is concave in |f|, so solving again with its new slopes can only improve it."""
        problem, effects = self._problem, self.ols.rotated[:, self.ols.effects]
        for _ in range(MAX_SCAD_STEPS):
            previous, rotated = rotated, problem.exact(self._weights(lam, problem.values(rotated)))
            if (dot(rotated - previous, rotated - previous) <= 1e-18 * dot(effects, effects)).all():
                return rotated
        raise SolverError("The SCAD fit did not settle. Use penalty='adaptive-lasso'.")

    def _weights(self, lam: Array, values: Array) -> Array:
        """The penalty's slope at the half-effects among `values`, times their subjects' weight."""
        level, size = lam[:, None], np.abs(values[:, : self._problem.n_effects])
        if self.penalty.scad:
            slope = np.clip((SCAD_SHAPE * level - size) / (SCAD_SHAPE - 1), 0.0, level)
            weights = self._subjects * slope
        else:
            weights = _adaptive(self._subjects * level, size, self.ols.tie, self.penalty.phi)
        if not self.penalty.main:
            return weights
        return np.concatenate([weights, self._main_weights(lam)], axis=1)

    def _main_weights(self, lam: Array) -> Array:
        """Adaptive-lasso weights whose threshold is as many SEs as the effects' threshold."""
        ols, n_main, phi = self.ols, self._problem.n_main, self.penalty.phi
        rows = ols.to_params[:, :n_main]
        se = np.sqrt(np.maximum(dot(rows @ ols.noise, rows), 0.0))
        threshold = se * (self.threshold(lam) / (ols.typical_se + 1e-300))[:, None]
        level = 2 * threshold ** (phi + 1) / dot(rows, rows)
        level[:, : ols.stage.has_intercept] = 0.0
        return _adaptive(level, np.abs(ols.params[:, :n_main]), np.zeros(len(lam)), phi)


def _adaptive(level: Array, size: Array, zero: Array, phi: float) -> Array:
    """``level / size**phi``, and a constraint where the size is zero."""
    if phi == 0:
        return level
    scale = size**phi
    weights = np.where(level > 0, np.inf, 0.0)
    return np.divide(level, scale, out=weights, where=(size > zero[:, None]) & (scale > 0))
