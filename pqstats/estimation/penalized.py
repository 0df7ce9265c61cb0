"""A stage's penalized problem, for given weights on the subjects' effects.

In the rotated coordinates z of normal.py, each half-effect is a contrast fₖ = dₖ·z. So the problem

    minimise |z − z̃|² + Σ weightₖ·|dₖ·z|

is a generalized lasso (Tibshirani and Taylor, 2011, Annals of Statistics 39), which solver.py
solves. Weights and values are (batch, values), and contrasts (batch, values, unknowns).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array, divide, dot, matvec, pick, transpose, vecmat
from pqstats.estimation.solver import ActiveSet
from pqstats.estimation.stage_model import StageFit

# Past this many effects, the solver first sees only those nearest to zero.
SCREEN_ABOVE = 500
FIRST_SCREEN = 100
# A ridge weight this far above the loss's curvature is a constraint; more only adds rounding error.
LARGEST_RIDGE = 1e10
# Two sets of weights are proportional if they are to this share.
PROPORTIONAL = 1e-12


class PenalizedProblem:
    """Least squares plus a weighted sum of absolute half-effects and, if asked, main effects.

    Weights and values lie along one axis: each pair of arms for every profile, then each
    main effect. Solutions are the rotated coordinates of `fit`.
    """

    def __init__(self, fit: StageFit, with_main: bool = False) -> None:
        self.fit, self._choice = fit, fit.stage.choice
        self.n_main = fit.stage.n_main if with_main else 0
        self._free = slice(None) if with_main else fit.stage.effects
        self._to_params = fit.normal.to_params[:, self._free, self._free]
        self._target = fit.rotated[:, self._free]
        self.n_effects = len(self._choice.coding.first) * self._choice.n_profiles
        self.unpenalized = self._values(self._target)
        self._screen: _Screen | None = None

    def values(self, rotated: Array) -> Array:
        """The quantities under the penalty."""
        return self._values(rotated[:, self._free])

    def exact(self, weights: Array) -> Array:
        """Minimise under ``Σ weight·|value|``."""
        if self.n_effects <= SCREEN_ABOVE:
            return self._whole(self._solver.solve(weights))
        return self._whole(self._screened(weights))

    def ridge(self, weights: Array) -> Array:
        """Minimise under ``Σ weight·value²``."""
        system = np.eye(self._target.shape[1])
        for start in range(0, weights.shape[1], SCREEN_ABOVE):
            index = np.arange(start, min(start + SCREEN_ABOVE, weights.shape[1]))
            rows = self._rows(index[None])
            capped = np.minimum(weights[:, index], divide(LARGEST_RIDGE, dot(rows, rows)))
            system = system + (transpose(rows) * capped[:, None]) @ rows
        return self._whole(np.linalg.solve(system, self._target[..., None])[..., 0])

    @cached_property
    def _solver(self) -> ActiveSet:
        return ActiveSet(self._rows(np.arange(self.unpenalized.shape[1])[None]), self._target)

    def _whole(self, free: Array) -> Array:
        rotated = self.fit.rotated.copy()
        rotated[:, self._free] = free
        return rotated

    def _values(self, free: Array) -> Array:
        params = matvec(self._to_params, free)
        effects = self._choice.coding.half_effects(self._choice.tailoring, params[:, self.n_main :])
        flat = effects.reshape(len(free), -1)
        return np.concatenate([flat, params[:, : self.n_main]], axis=1) if self.n_main else flat

    def _rows(self, index: Array) -> Array:
        """The contrasts (batch, index, unknowns) that give the values at `index`."""
        choice = self._choice
        pair, profile = np.divmod(np.minimum(index, self.n_effects - 1), choice.n_profiles)
        coding = choice.coding
        halves = coding.indicators(coding.second[pair]) - coding.indicators(coding.first[pair])
        tailoring = pick(choice.tailoring, profile)
        rows = transpose(coding.columns(tailoring, halves / 2))
        if self.n_main:
            main = (index - self.n_effects)[..., None] == np.arange(self.n_main)
            effect = rows * (index < self.n_effects)[..., None]
            to_main, to_effects = np.split(self._to_params, [self.n_main], axis=1)
            return main @ to_main + effect @ to_effects
        return rows @ self._to_params

    def _sum_of_rows(self, amounts: Array) -> Array:
        coding, tailoring = self._choice.coding, self._choice.tailoring
        by_pair = amounts[:, : self.n_effects].reshape(len(amounts), len(coding.first), -1)
        psi = coding.sum_of_half_effects(by_pair @ transpose(tailoring))
        return vecmat(np.concatenate([amounts[:, self.n_effects :], psi], axis=1), self._to_params)

    def _screened(self, weights: Array) -> Array:
        """Solve with the values far from zero added into one row, under their present signs.

        That understates the penalty unless those values keep their signs. So a solution at
        which they do is optimal for the whole problem; otherwise more rows are let in.
        """
        last = self._screen
        if last is not None and (multiple := last.multiple(weights)) is not None:
            free = last.solve(weights, multiple)
            if last.holds(self._values(free), self.fit.tie):
                return free
        negative, distance = self.unpenalized < 0, np.abs(self.unpenalized)
        distance[weights == 0], distance[np.isinf(weights)] = np.inf, -1.0
        constraints = int(np.isinf(weights).sum(axis=1).max())
        size = max(FIRST_SCREEN, 4 * self._target.shape[1]) + constraints
        while size < weights.shape[1]:
            near = np.argpartition(distance, size, axis=1)[:, :size].copy()
            signed = weights * (1 - 2 * negative.view(np.int8))
            np.put_along_axis(signed, near, 0.0, axis=1)
            rows = np.concatenate([self._rows(near), self._sum_of_rows(signed)[:, None]], axis=1)
            self._screen = _Screen(near, signed, ActiveSet(rows, self._target))
            free = self._screen.solve(weights, np.ones(len(weights)))
            values = self._values(free)
            if self._screen.holds(values, self.fit.tie):
                return free
            below = values < 0
            clear = np.abs(values, out=values) > self.fit.tie[:, None]
            np.copyto(negative, below, where=clear)
            np.minimum(distance, values, out=distance, where=clear & (weights > 0))
            size *= 2
        return self._solver.solve(weights)


class _Screen:
    """A solver for the `near` values, and for the others added up under `signed` weights."""

    def __init__(self, near: Array, signed: Array, solver: ActiveSet) -> None:
        self._near, self._signed, self._solver = near, signed, solver

    def multiple(self, weights: Array) -> Array | None:
        """The far weights over the first ones, if that is one number, as along a lasso's path."""
        far, first = weights.copy(), np.abs(self._signed)
        np.put_along_axis(far, self._near, 0.0, axis=1)
        multiple = divide(far.sum(axis=1), first.sum(axis=1))
        proportional = np.abs(far - multiple[:, None] * first) <= PROPORTIONAL * far
        return multiple if proportional.all() else None

    def solve(self, weights: Array, multiple: Array) -> Array:
        near = np.take_along_axis(weights, self._near, axis=1)
        return self._solver.solve(np.column_stack([near, multiple]))

    def holds(self, values: Array, tie: Array) -> bool:
        tie = tie[:, None]
        crossed = ((values < -tie) & (self._signed > 0)) | ((values > tie) & (self._signed < 0))
        return not crossed.any()
