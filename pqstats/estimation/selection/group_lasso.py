"""A certified solver for the group lasso with a ridge part.

It minimises, over b (columns,),

    ½ ‖y − D'b‖² + Σ_g ( t_g ‖b_g‖ + ½ ρ_g ‖b_g‖² ),

with D (columns, k) and ρ_g > 0, so that the minimum is unique. With the score
r = D (y − D'b) − ρ b, a point is that minimum exactly when

    r_g = t_g b_g / ‖b_g‖  where b_g ≠ 0,     ‖r_g‖ ≤ t_g  where b_g = 0

(Yuan and Lin, 2006, JRSS B 68, 49-67). The method is Newton's on the non-zero groups. Groups that
break the second condition enter several at a time, a group that a step takes through zero leaves,
and every step lowers the objective.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from pqstats.arrays import Array
from pqstats.errors import SolverError

# The conditions must hold to this share of ‖y‖, which bounds every score at b = 0.
TOLERANCE = 1e-11
# Far more than any tested problem takes; reaching it raises.
MAX_STEPS = 1000
# After this many halvings a step is lost in rounding.
MAX_HALVINGS = 60
# This many groups may enter at once, or as many as are in: it keeps Newton's systems small.
MIN_ENTRANTS = 16
# A norm's curvature is infinite at zero. The cap keeps Newton's systems well conditioned.
MAX_CURVATURE = 1e6


@dataclass(frozen=True)
class GroupLasso:
    """One problem.

    Parameters
    ----------
    design : (columns, k)
        D, whose rows have length at most 1.
    response : (k,)
    group : (columns,) int
    threshold, ridge : (groups,)
        t ≥ 0 and ρ > 0.
    """

    design: Array
    response: Array
    group: Array
    threshold: Array
    ridge: Array

    def solve(self, start: Array | None = None) -> Array:
        """Return the minimum (columns,). `start` changes only the time that this takes.

        Raises
        ------
        SolverError
            If no point was found that meets the optimality conditions.
        """
        coef = np.zeros(len(self.group)) if start is None else start.copy()
        tolerance = TOLERANCE * np.sqrt(self.response @ self.response)
        may_enter = True
        for _ in range(MAX_STEPS):
            score, size = self._score(coef), self._norms(coef)
            direction, violation = self._conditions(coef, score, size)
            if violation.max() <= tolerance:
                return coef
            if not np.isfinite(violation).all():
                break
            working = size > 0
            # Settling the groups that are in first stops one from leaving and entering in turn.
            if may_enter or violation[working].max(initial=0) <= tolerance:
                working |= _entrants(violation, working, tolerance)
            columns, step = self._newton_step(working, size, direction, score)
            coef[columns], may_enter = self._line_search(
                columns, coef[columns], step, direction[columns], score[columns], size
            )
        raise SolverError(
            f"The group lasso misses its optimality conditions by {violation.max():.1e}, where "
            f"{tolerance:.1e} is allowed. Remove terms that nearly repeat others."
        )

    def entry_scores(self, coef: Array) -> Array:
        """‖r_g‖ (groups,): a group at zero enters when its threshold falls below this."""
        return self._norms(self._score(coef))

    def _score(self, coef: Array) -> Array:
        return self.design @ (self.response - coef @ self.design) - self.ridge[self.group] * coef

    def _norms(self, values: Array) -> Array:
        return np.sqrt(np.bincount(self.group, values * values, len(self.threshold)))

    def _conditions(self, coef: Array, score: Array, size: Array) -> tuple[Array, Array]:
        """Unit directions (columns,) of b_g, or of r_g at zero, and violations (groups,)."""
        active, score_size = size > 0, self._norms(score)
        length = np.where(active, size, score_size)
        length[length == 0] = 1.0
        direction = np.where(active[self.group], coef, score) / length[self.group]
        imbalance = self._norms(score - self.threshold[self.group] * direction)
        return direction, np.where(active, imbalance, score_size - self.threshold)

    def _newton_step(
        self, working: Array, size: Array, direction: Array, score: Array
    ) -> tuple[Array, Array]:
        """The columns that move, and their step. The Hessian adds t (I − u u') / ‖b‖ per group."""
        columns = working[self.group].nonzero()[0]
        group, unit, design = self.group[columns], direction[columns], self.design[columns]
        threshold, length = self.threshold[group], size[group]
        hessian = design @ design.T
        diagonal = self.ridge[group]
        if len(columns) > np.count_nonzero(working):
            curvature = np.full(len(columns), MAX_CURVATURE)
            np.divide(threshold, length, out=curvature, where=threshold < MAX_CURVATURE * length)
            hessian -= (group[:, None] == group) * np.outer(curvature * unit, unit)
            diagonal += curvature
        hessian.flat[:: len(columns) + 1] += diagonal
        descent = score[columns] - threshold * unit
        while True:
            _, step, failed = lapack.dposv(hessian, descent)
            if failed:
                raise SolverError("The group lasso's Hessian is singular; its ridge is too small.")
            # An entrant that would move against its own score stays out for now.
            moves = (length > 0) | (np.bincount(group, unit * step)[group] > 0)
            if moves.all() or not moves.any():
                return columns, step * moves
            columns, group, unit, length = columns[moves], group[moves], unit[moves], length[moves]
            hessian, descent = hessian[moves][:, moves], descent[moves]

    def _line_search(
        self, columns: Array, coef: Array, step: Array, unit: Array, score: Array, size: Array
    ) -> tuple[Array, bool]:
        """A lower point along the step, and whether it is the whole step with no group leaving."""
        group, design = self.group[columns], self.design[columns]
        length, inward = size[group], -np.bincount(group, unit * step)[group]
        # The share of the step at which each column's group passes through zero.
        crossing = np.divide(length, inward, out=np.full(len(step), np.inf), where=inward > 0)
        first, share = crossing.min(), 1.0
        for _ in range(MAX_HALVINGS):
            moved = np.where(crossing <= share, 0.0, coef + share * step)
            change = moved - coef
            fitted = change @ design
            # ‖new‖ − ‖old‖ = (new − old)'(new + old) / (‖new‖ + ‖old‖), which does not cancel.
            lengths = np.sqrt(np.bincount(group, moved * moved))[group] + length
            slope = self.threshold[group] * (moved + coef) / lengths - score
            if change @ (slope + self.ridge[group] * change / 2) + fitted @ fitted / 2 < 0:
                return moved, share == 1 and first > 1
            share = max(share / 2, first) if share > first else share / 2
        return coef, False


def _entrants(violation: Array, active: Array, tolerance: float) -> Array:
    """Mark the groups at zero that break their condition most."""
    entering = ~active & (violation > tolerance)
    most = max(MIN_ENTRANTS, int(np.count_nonzero(active)))
    if np.count_nonzero(entering) > most:
        entering &= violation >= np.partition(violation[entering], -most)[-most]
    return entering
