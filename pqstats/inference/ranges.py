"""Intervals for risks and rates, which stay in the outcome's range.

**A mean** m with standard error s gets the score interval of Wilson (1927, JASA 22): all μ with

    (m − μ)² ≤ t²·k·v(μ),    where k = s²/v(m) and v is the link's variance function.

**A difference** of two means gets its interval from theirs, by the method of variance estimates
recovery (Zou and Donner, 2008, Statistics in Medicine 27). With correlation r,

    lower = m₁ − m₂ − √(a² + b² − 2rab),    for a = m₁ − lower₁ and b = upper₂ − m₂,

and the upper end likewise. Arrays are (contrasts,), or (parts, contrasts).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.estimation.links import Link
from pqstats.inference.intervals import Contrasts


@dataclass
class _Bounded(Contrasts):
    """Estimates and intervals on the outcome's scale, cut to the range that they can have."""

    link: Link

    @staticmethod
    def _range(link: Link) -> tuple[float, float]:
        return 0.0, link.highest

    @classmethod
    def of(cls, contrasts: Contrasts, link: Link | None) -> Contrasts:
        if link is None:
            return contrasts
        estimate = np.clip(contrasts.estimate, *cls._range(link))
        return cls(**{**vars(contrasts), "estimate": estimate}, link=link)

    def interval(self, alpha: float) -> tuple[Array, Array]:
        lower, upper = np.clip(super().interval(alpha), *self._range(self.link))
        return lower, upper


class BoundedDifferences(_Bounded):
    """Differences of means."""

    @staticmethod
    def _range(link: Link) -> tuple[float, float]:
        return -link.highest, link.highest


class Means(_Bounded):
    """Means on the outcome's scale."""

    def _part_intervals(self, quantile: Array) -> tuple[Array, Array]:
        highest = self.link.highest
        mean = np.clip(self.centre, 0, highest)
        # A mean of 0 has no variance to scale, so it is taken one SE, about one event, inside.
        margin = np.minimum(self.se, highest / 2)
        k = divide(self.se**2, self.link.variance(np.clip(mean, margin, highest - margin)))
        spread = quantile**2 * k
        half_width = np.sqrt(spread * self.link.variance(mean) + spread**2 / 4)
        middle, shrinkage = mean + spread / 2, 1 + spread / highest
        return (middle - half_width) / shrinkage, (middle + half_width) / shrinkage


def difference_interval(first: Array, second: Array, correlation: Array) -> tuple[Array, Array]:
    """For the `first` mean less the `second`. Each has rows of means, lower ends and upper ends."""

    def margin(a: Array, b: Array) -> Array:
        return np.sqrt(np.maximum(a**2 + b**2 - 2 * correlation * a * b, 0.0))

    difference = first[0] - second[0]
    below = margin(first[0] - first[1], second[2] - second[0])
    return difference - below, difference + margin(first[2] - first[0], second[0] - second[1])
