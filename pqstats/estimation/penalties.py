"""The adaptive lasso and SCAD on subjects' effects, solved exactly or by the paper's LQA.

A penalized stage minimises Σ wᵢ(Yᵢ − Qᵢ)² + Σ wᵢ Σ over open pairs p(|fᵢ|), as in the paper.
The adaptive lasso is p = λ|f| / |f̃|^φ (Zou, 2006, JASA 101). SCAD has slope λ up to λ, falling to 0
at 3.7λ (Fan and Li, 2001, JASA 96). Both are solved through weighted sums of |f|; see penalized.py.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, divide, dot
from pqstats.errors import SolverError
from pqstats.estimation.memory import StageShape, check_folds
from pqstats.estimation.penalized import PenalizedProblem
from pqstats.estimation.precision import classical_covariance, typical_se
from pqstats.estimation.stage_model import StageFit

# Fan and Li's value.
SCAD_SHAPE = 3.7
# SCAD has settled when a step is this small a share of the effects' size.
SCAD_SETTLED, MAX_SCAD_STEPS = 1e-9, 2000
# LQA gives no exact zeros, so the paper counts half-effects up to this as zero.
LQA_ZERO = 1e-3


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

    def __init__(self, fit: StageFit, penalty: Penalty) -> None:
        self.fit, self.penalty, choice = fit, penalty, fit.stage.choice
        shape = StageShape(fit.stage.n_terms, choice.coding.n_arms, choice.n_profiles)
        check_folds(len(fit.coef), shape)
        self._problem = PenalizedProblem(fit, penalty.main)
        self._subjects = choice.by_profile(fit.normal.row_weight)[:, None]
        self._power = 1.0 if penalty.scad else penalty.phi + 1
        # The loss spreads over J arms as (4/J²)·Σ over pairs, while the penalty is a plain sum.
        study = fit.trial.study or fit.trial
        subjects = choice.by_profile(study.stages[fit.model.index].weight * study.count)
        has_choice = 1.0 * (choice.n_open > 1)
        self._per_pair = (
            8 * dot(subjects, has_choice / choice.n_open**2) / dot(subjects, has_choice)
        )

    @cached_property
    def covariance(self) -> Array:
        return classical_covariance(self.fit)

    @cached_property
    def typical_se(self) -> Array:
        """s (batch,)."""
        return typical_se(self.fit, self.covariance)

    def lam(self, threshold: Array) -> Array:
        return self._per_pair * threshold**self._power

    def threshold(self, lam: Array) -> Array:
        return (lam / self._per_pair) ** (1 / self._power)

    def solve(self, lam: Array) -> Array:
        """The rotated coordinates at `lam` (batch,)."""
        if not lam.any():
            return self.fit.rotated
        problem = self._problem
        weights = self._weights(lam, self.fit.rotated)
        if not self.penalty.exact:
            curvature = divide(weights, 2 * np.abs(problem.values(self.fit.rotated)), np.inf)
            return problem.ridge(np.where(weights > 0, curvature, 0.0))
        rotated = problem.exact(weights)
        return self._relinearize(lam, rotated) if self.penalty.scad else rotated

    def along(self, grid: Array) -> Iterator[Array]:
        """The rotated coordinates at each λ of `grid`, which rises and which the batch shares."""
        weighed_at = 0.0
        for lam in grid:
            # The lasso's weights are proportional to λ, so they are worked out once.
            if weighed_at and self.penalty.exact and not self.penalty.scad:
                yield self._problem.rescaled(lam / weighed_at)
            else:
                weighed_at = lam
                yield self.solve(np.full(len(self.fit.coef), lam))

    def _relinearize(self, lam: Array, rotated: Array) -> Array:
        """SCAD is concave in |f|, so solving again with its new slopes can only improve it."""
        problem, effects = self._problem, self.fit.rotated[:, self.fit.stage.effects]
        for _ in range(MAX_SCAD_STEPS):
            previous, rotated = rotated, problem.exact(self._weights(lam, rotated))
            step = rotated - previous
            if (dot(step, step) <= SCAD_SETTLED**2 * dot(effects, effects)).all():
                return rotated
        raise SolverError("The SCAD fit did not settle. Use penalty='adaptive-lasso'.")

    def _weights(self, lam: Array, rotated: Array) -> Array:
        """The penalty's slope at the half-effects of `rotated`, times their subjects' weight."""
        # Pairs times profiles can be far more numbers than the design has, so this works in place.
        choice, level = self.fit.stage.choice, lam[:, None, None]
        effects = self._problem.values(rotated)[:, : self._problem.contrasts.n_effects]
        size = np.abs(effects, out=effects).reshape(len(lam), -1, choice.n_profiles)
        if self.penalty.scad:
            weights = np.subtract(SCAD_SHAPE * level, size, out=size)
            weights /= SCAD_SHAPE - 1
            np.clip(weights, 0.0, level, out=weights)
            weights *= self._subjects
        else:
            tie = self.fit.tie[:, None, None]
            weights = _adaptive(self._subjects * level, size, tie, self.penalty.phi)
        if not choice.all_open:
            np.copyto(weights, 0.0, where=~choice.open_pairs)
        weights = weights.reshape(len(lam), -1)
        if not self.penalty.main:
            return weights
        return np.concatenate([weights, self._main_weights(lam)], axis=1)

    def _main_weights(self, lam: Array) -> Array:
        """Adaptive-lasso weights whose threshold is as many SEs as the effects' threshold."""
        fit, n_main, phi = self.fit, self._problem.contrasts.n_main, self.penalty.phi
        rows = fit.normal.to_params[:, :n_main]
        se = np.sqrt(np.maximum(dot(rows @ self.covariance, rows), 0.0))
        threshold = se * divide(self.threshold(lam), self.typical_se)[:, None]
        level = 2 * threshold ** (phi + 1) / dot(rows, rows)
        level[:, : fit.stage.has_intercept] = 0.0
        return _adaptive(level, np.abs(fit.params[:, :n_main]), 0.0, phi)


def _adaptive(level: Array, size: Array, zero: Array | float, phi: float) -> Array:
    """``level / size**phi``, and a constraint where the size is zero. It overwrites `size`."""
    np.copyto(size, 0.0, where=size <= zero)
    size **= phi
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.divide(level, size, out=size)
    return np.fmax(weights, 0.0, out=weights)  # 0/0, where there are no subjects, is no weight
