"""Intervals and p-values, as the smallest interval that holds several t intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pqstats.arrays import Array
from pqstats.checks import check_alpha


@dataclass
class Contrasts:
    """What is known about some contrasts.

    Each part is the interval from ``centre - below - t·se`` to ``centre + above + t·se``.
    Part 0 is the estimate with its sandwich SE. Arrays are (parts, contrasts), but all parts may
    share one row of `df`.
    """

    centre: Array
    se: Array
    df: Array
    below: Array
    above: Array

    @property
    def estimate(self) -> Array:
        return self.centre[0]

    @property
    def bse(self) -> Array:
        return self.se[0]

    def interval(self, alpha: float) -> tuple[Array, Array]:
        check_alpha(alpha)
        margin = _t_quantile(self.df, 1 - alpha / 2) * self.se
        lower = (self.centre - self.below - margin).min(axis=0)
        return lower, (self.centre + self.above + margin).max(axis=0)

    def with_interval(self, alpha: float) -> Array:
        """The estimates, their SEs, and their intervals' lower and upper ends, as four rows."""
        return np.array([self.estimate, self.bse, *self.interval(alpha)])

    def statistics(self, null: Array | float) -> Array:
        """By how many SEs each part lies wholly above the null, and wholly below it."""
        gaps = np.array([self.centre - self.below - null, null - self.centre - self.above])
        return gaps / (self.se + 1e-150)

    def pvalues(self, null: Array | float = 0.0) -> Array:
        """The smallest α at which the interval excludes the null."""
        tails = special.stdtr(self.df, -self.statistics(null))
        return np.minimum(2 * tails.max(axis=1).min(axis=0), 1.0)


def _t_quantile(df: Array, level: float) -> Array:
    if df.size <= 4096:
        return special.stdtrit(df, level)
    # The quantile is slow to invert, and its logarithm is almost linear in 1/df.
    grid = np.linspace(1 / df.max(), 1 / df.min(), 2048)
    return np.exp(np.interp(1 / df, grid, np.log(special.stdtrit(1 / grid, level))))
