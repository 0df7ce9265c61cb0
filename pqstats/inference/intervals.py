"""Intervals and p-values for linear contrasts.

With θ̂ the reported estimate, the interval is the smallest one that holds θ̂ and every part

    [centre - B⁺ - t·SE,  centre + B⁻ + t·SE],

where t is the 1 - α/2 quantile on that part's degrees of freedom. The default interval's first
part is the unpenalized fit, with the bias allowance B±. Its second, if any, is the optimistic
fit, with none. A Wald interval has one part, at θ̂. A p-value is the smallest α whose interval
excludes the null. See "The default interval" in docs/mathematics.md.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pqstats.arrays import Array, divide
from pqstats.checks import check_alpha

# A distance of fewer SEs than this is the solver's tolerance or rounding error.
NEGLIGIBLE = 1e-7
# Inverting the t distribution is slow, so more quantiles than this are interpolated.
EXACT_QUANTILES = 4096


@dataclass
class Contrasts:
    """Some contrasts' estimates, and the parts of their intervals.

    Attributes
    ----------
    estimate, bse : (contrasts,)
        The reported estimates and their sandwich SEs.
    centre, se : (parts, contrasts)
        Each part's estimate, and its SE after the small-sample guard.
    df : (parts, contrasts), or one row for all parts
    below, above : (contrasts,)
        B⁺ and B⁻, by which the first part is extended down and up.
    guarded : (contrasts,) of bool
        Whether the small-sample guard widened the interval.
    """

    estimate: Array
    bse: Array
    centre: Array
    se: Array
    df: Array
    below: Array
    above: Array
    guarded: Array

    @classmethod
    def wald(cls, estimate: Array, bse: Array, df: Array) -> Contrasts:
        """Intervals that are the estimate ± t·SE."""
        zero = np.zeros_like(estimate)
        return cls(estimate, bse, estimate[None], bse[None], df[None], zero, zero, zero > 0)

    @property
    def interval_se(self) -> Array:
        """The SE that the unpenalized part used."""
        return self.se[0]

    @property
    def interval_df(self) -> Array:
        """The degrees of freedom that the unpenalized part used."""
        return self.df[0]

    @property
    def bias_allowed(self) -> Array:
        """Whether the bias allowance or the optimistic part widened the interval."""
        optimism = np.abs(self.centre - self.centre[0]) + np.maximum(self.se - self.se[0], 0.0)
        return self.below + self.above + optimism.max(axis=0) > NEGLIGIBLE * self.se[0]

    def stretched(self, alpha: float) -> Array:
        """Whether the interval was extended to hold the estimate."""
        lower, upper = self._span_of_parts(alpha)
        held = self._held_estimate()
        return (held < lower) | (held > upper)

    def normal(self) -> Contrasts:
        """The same contrasts, with the normal distribution in place of t."""
        return replace(self, df=np.full_like(self.df, np.inf, dtype=float))

    def interval(self, alpha: float) -> tuple[Array, Array]:
        lower, upper = self._span_of_parts(alpha)
        held = self._held_estimate()
        return np.minimum(lower, held), np.maximum(upper, held)

    def with_interval(self, alpha: float) -> Array:
        """The estimates, their SEs, and their intervals' lower and upper ends, as four rows."""
        return np.array([self.estimate, self.bse, *self.interval(alpha)])

    def statistics(self, null: Array | float) -> Array:
        """By how many SEs (2, parts, contrasts) each part lies above the null, and below it."""
        gaps = np.array([self.centre - null, null - self.centre])
        gaps[:, 0] -= [self.below, self.above]
        # With an SE of zero, any gap is conclusive.
        return np.where((self.se == 0) & (gaps > 0), np.inf, divide(gaps, self.se))

    def pvalues(self, null: Array | float = 0.0) -> Array:
        """The smallest α at which the interval excludes the null."""
        one_sided = special.stdtr(self.df, -self.statistics(null)).max(axis=1)
        held = self._held_estimate()
        one_sided[np.array([held <= null, held >= null])] = 1.0
        return np.minimum(2 * one_sided.min(axis=0), 1.0)

    def _span_of_parts(self, alpha: float) -> tuple[Array, Array]:
        check_alpha(alpha)
        lower, upper = self._part_intervals(_t_quantile(self.df, 1 - alpha / 2))
        lower[0] -= self.below
        upper[0] += self.above
        return lower.min(axis=0), upper.max(axis=0)

    def _part_intervals(self, quantile: Array) -> tuple[Array, Array]:
        margin = quantile * self.se
        return self.centre - margin, self.centre + margin

    def _held_estimate(self) -> Array:
        """The estimate, with the sign that rounding gave a penalized zero removed."""
        return np.where(np.abs(self.estimate) < NEGLIGIBLE * self.se[0], 0.0, self.estimate)


def _t_quantile(df: Array, level: float) -> Array:
    if df.size <= EXACT_QUANTILES:
        return special.stdtrit(df, level)
    # The quantile's logarithm is almost linear in 1/df.
    grid = np.linspace(1 / df.max(), 1 / df.min(), EXACT_QUANTILES // 2)
    quantiles = special.stdtrit(divide(1.0, grid, otherwise=np.inf), level)
    return np.exp(np.interp(1 / df, grid, np.log(quantiles)))
