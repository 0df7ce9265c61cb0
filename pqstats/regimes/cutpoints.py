"""Where some advice changes along one continuous variable."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pqstats.arrays import Array

# Each round splits a bracket in 16, so 13 rounds use up the 52 bits of a float.
SPLITS, ROUNDS = 16, 13
# Advice that changes in more places than this is no list of cut-points.
MOST_CHANGES = 100
# Rounding may move a cut-point by this share of the variable's spread, and past no patient.
ROUNDING = 5e-4
# A float has no more significant digits than this.
FLOAT_DIGITS = 17


class Cut(NamedTuple):
    """A cut-point, and whether the value itself belongs to the stretch below it."""

    value: float
    in_lower: bool


@dataclass(frozen=True)
class Line:
    """A continuous variable, with a `grid` to search and the patients' distinct `values`."""

    name: str
    grid: Array
    spread: float
    values: Array

    def cuts(self, advise: Callable[[Array], Array]) -> list[Cut] | None:
        """Where `advise`, which maps points to codes (cases, points), changes; None if often."""
        brackets = _changes(self.grid[None], advise)
        for _ in range(ROUNDS):
            if len(brackets) > MOST_CHANGES:
                return None
            if len(brackets):
                points = np.linspace(brackets[:, 0], brackets[:, 1], SPLITS + 1, axis=1)
                brackets = _changes(points, advise)
            # Rounding error can make the advice flicker at a boundary: keep a few brackets only.
            place = np.round((brackets[:, 0] - self.grid[0]) / (ROUNDING * self.spread))
            first = np.unique(place, return_index=True)[1]
            last = len(place) - 1 - np.unique(place[::-1], return_index=True)[1]
            brackets = brackets[np.union1d(first, last)]
        return sorted({self._rounded(below, above) for below, above in brackets.tolist()})

    def representatives(self, cuts: list[Cut]) -> Array:
        """A point in each stretch: a patient's value if there is one, or else its middle."""
        ends = np.array([self.grid[0], *(cut.value for cut in cuts), self.grid[-1]])
        points = (ends[:-1] + ends[1:]) / 2
        stretch, first, count = np.unique(
            stretches(self.values, cuts), return_index=True, return_counts=True
        )
        points[stretch] = self.values[first + count // 2]
        return points

    def _rounded(self, below: float, above: float) -> Cut:
        """The shortest number for a change between two neighbouring points."""
        tolerance, n_below = ROUNDING * self.spread, self.values.searchsorted(below, "right")
        coarsest = -math.ceil(math.log10(self.spread))
        for decimals in range(coarsest, coarsest + FLOAT_DIGITS):
            nearest = round(below, decimals)
            beyond = round(nearest + math.copysign(10.0**-decimals, below - nearest), decimals)
            for value in (nearest, beyond):
                # Adding 0.0 turns -0.0 into 0.0.
                cut = Cut(value + 0.0, value < above)
                n_lower = self.values.searchsorted(value, "right" if cut.in_lower else "left")
                if abs(value - below) <= tolerance and n_lower == n_below:
                    return cut
        return Cut(below, True)


def stretches(values: Array, cuts: list[Cut]) -> Array:
    """For each value, the number of cuts below it."""
    passed = np.zeros(len(values), dtype=int)
    for cut in cuts:
        passed += values > cut.value if cut.in_lower else values >= cut.value
    return passed


def _changes(points: Array, advise: Callable[[Array], Array]) -> Array:
    """The pairs (changes, 2) of neighbours in a row of `points` whose advice differs."""
    codes = advise(points.ravel()).reshape(-1, *points.shape)
    differs = (codes[..., 1:] != codes[..., :-1]).any(axis=0)
    return np.column_stack([points[:, :-1][differs], points[:, 1:][differs]])
