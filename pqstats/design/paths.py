"""Weights that keep each path's share of a trial while incomplete rows are dropped.

A patient on a longer path needs more values, and so is dropped more often even where values are
missing completely at random. So the record is followed in time order, and at each gap the dropped
patients hand their weight to the others who have come the same way. Arrays are (rows,).
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.data.conditions import FALSE, TRUE, UNKNOWN, Condition
from pqstats.data.table import Table
from pqstats.design.compound import steps_of
from pqstats.grouping import Codes, combine


class Paths:
    """The `weight` of each row: at first 1, and 0 once it is dropped."""

    def __init__(self, table: Table) -> None:
        self._everyone, self.weight = table.everyone(), np.ones(len(table))
        # Each row's path so far, after each fork.
        self._paths: list[Codes] = [(np.zeros(len(table), dtype=int), 1)]

    def fork(self, branch: Array, count: int = 2) -> None:
        self._paths.append(combine([self._paths[-1], (branch, count)], len(branch)))

    def drop(self, lacking: Array, at_risk: Array, conditions: list[Condition]) -> None:
        """Drop those `lacking` a step of the record, which evaluates these `conditions`."""
        for condition in conditions:
            self._decide(condition, at_risk)
        self._hand_over(lacking, at_risk)

    def _hand_over(self, lacking: Array, at_risk: Array) -> None:
        """Where a path has nobody left, those who were on it before its last fork stand in."""
        before = self.weight * at_risk
        if not before[lacking].any():
            return
        after = before * ~lacking
        for path, _ in reversed(self._paths):
            after *= divide(np.bincount(path, before), np.bincount(path, after))[path]
        self.weight = np.where(at_risk, after, self.weight)

    def _decide(self, condition: Condition, at_risk: Array) -> None:
        """Drop those for whom the condition is unknown, with a fork at each of its tests."""
        unknown = condition.truth(self._everyone) == UNKNOWN
        set_aside = []
        for step in steps_of(condition, self._everyone, at_risk & (self.weight > 0)):
            lacking = step.at_risk & (step.truth == UNKNOWN) & (self.weight > 0)
            if (lacking & unknown).any():
                # Some who lack this test are decided by the others, and stay in the trial. They
                # will share the weight of those who have it and could have done without it.
                alike = step.at_risk & step.needless & ~(lacking | unknown) & (self.weight > 0)
                path = self._paths[-1][0]
                staying = lacking & ~unknown & np.isin(path, path[alike])
                dropped = lacking & unknown | staying
                pool = step.at_risk if self.weight[step.at_risk & ~lacking].any() else at_risk
                self._hand_over(dropped, pool & ~lacking | dropped)
                set_aside.append((path, alike, staying))
            self.fork(step.truth - FALSE, TRUE - FALSE + 1)
        for path, alike, staying in reversed(set_aside):
            self._share(path, alike, staying)

    def _share(self, path: Array, giving: Array, taking: Array) -> None:
        """Move weight between two random samples of each path, the same amount from each giver."""
        least = np.full(path.max() + 1, self.weight.max())
        np.minimum.at(least, path[giving], self.weight[giving])
        givers = divide(np.bincount(path, giving), np.bincount(path, giving | taking))
        self.weight += (giving | taking) * least[path] * (givers[path] - giving)
