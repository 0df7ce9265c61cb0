"""Regimes' survival curves, with pointwise bands.

At each time t, a curve is the regime's IPW value for the outcome Yₜ = 1(T > t),

    S(t) = Σ ωᵢ·Y*ₜᵢ / Σ ωᵢ,   with ω = w·Πₖ 1(Aₖ = dₖ)/pₖ

and Y* from censoring.py. Y* is linear in the outcome, so the curve ends at the regime's "survival"
value and its area is the "rmst" value. With one stage and equal ω it is Kaplan–Meier's.

The band is Clopper and Pearson's at the effective sample size S(1 − S)/SE² (Korn and Graubard,
1998, Survey Methodology 24), so it has a width before the first event too. The SE takes G and the
treatments' probabilities as known.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pqstats.arrays import Array, divide, sum_by
from pqstats.errors import DataError
from pqstats.nuisance.censoring import Censoring
from pqstats.regimes.scoring import LARGEST_LEVERAGE

# Each time costs a pass over the patients. No plot shows more steps than this.
MOST_TIMES = 200
# A curve this near 0 or 1 is there but for rounding error.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Curves:
    """`time` is (times,), and the other arrays (regimes, times)."""

    time: Array
    survival: Array
    se: Array
    size: Array  # the effective sample size
    at_risk: Array  # patients followed to that time or later, and on the regime until then
    alpha: float

    @property
    def lower(self) -> Array:
        return _lower_limit(self.size * self.survival, self.size, self.alpha)

    @property
    def upper(self) -> Array:
        return 1 - _lower_limit(self.size * (1 - self.survival), self.size, self.alpha)


def survival_curves(
    censoring: Censoring,
    ratios: Array,
    times: Array | None = None,
    cluster: Array | None = None,
    alpha: float = 0.05,
) -> Curves:
    """The curves of regimes with these `ratios` (regimes, stages, patients).

    A ratio is 1(Aₖ = dₖ)/pₖ, and 1 for a patient with no choice at that stage. `times` rise from 0
    or later to the horizon or earlier. `cluster` (patients,) counts from 0.
    """
    follow_up = censoring.follow_up
    times = event_times(censoring) if times is None else times
    if times[0] < 0 or times[-1] > censoring.horizon or np.any(np.diff(times) < 0):
        raise DataError(
            f"The times must rise, and lie from 0 to the horizon of {censoring.horizon:.15g}."
        )
    share = censoring.weight * ratios.prod(axis=1)
    if not share.any(axis=1).all():
        raise DataError("No patient followed one of the regimes, so it has no curve. Leave it out.")
    share /= share.sum(axis=1, keepdims=True)

    def by_unit(values: Array) -> Array:
        return values if cluster is None else sum_by(cluster, values, int(cluster.max()) + 1)

    # As for regimes' values: HC2 for patients, and CR3 for clusters.
    unit_share = by_unit(share)
    inflation = (1 - np.minimum(unit_share, LARGEST_LEVERAGE)) ** (-1 if cluster is None else -2)
    estimate, variance, kish = np.empty((3, len(share), len(times)))
    for j, time in enumerate(times):
        transformed = censoring.transform(follow_up.outcome(time, "survival"))[1][0]
        estimate[:, j] = share @ transformed
        influence = by_unit(share * (transformed - estimate[:, j, None]))
        variance[:, j] = (inflation * influence**2).sum(axis=1)
        seen = share * ~follow_up.lost(time)
        kish[:, j] = divide(seen.sum(axis=1) ** 2, (seen**2).sum(axis=1))
    # Those off the regime share in m, so the estimate can rise by a trace at their events.
    survival = np.minimum.accumulate(estimate.clip(0, 1), axis=1)
    spread = survival * (1 - survival)
    size = np.minimum(divide(spread, variance, np.inf), 1 / (share**2).sum(axis=1, keepdims=True))
    # At 0 and 1 there is no SE to go by, so Kish's count of those not yet lost stands in.
    size = np.where(spread > ROUNDING, size, kish)
    df = np.maximum(1 / (unit_share**2).sum(axis=1, keepdims=True) - 1, 1)
    at_risk = np.array([_at_risk(censoring, regime, times) for regime in ratios])
    return Curves(times, survival, np.sqrt(variance), _for_df(size, df, alpha), at_risk, alpha)


def pooled(each: list[Curves]) -> Curves:
    """Rubin's rules, for the curves of imputed frames. The sample size falls as the SE grows."""
    if (count := len(each)) == 1:
        return each[0]
    survival, se, size, at_risk = (
        np.array([getattr(curves, name) for curves in each])
        for name in ("survival", "se", "size", "at_risk")
    )
    between = (1 + 1 / count) * survival.var(axis=0, ddof=1)
    total, alpha = (se**2).mean(axis=0) + between, each[0].alpha
    imputed = divide(between, total)
    df = (count - 1) / np.maximum(imputed**2, ROUNDING)
    size = _for_df(size.mean(axis=0) * (1 - imputed), df, alpha)
    at_risk = at_risk.mean(axis=0).round().astype(int)
    return Curves(each[0].time, survival.mean(axis=0), np.sqrt(total), size, at_risk, alpha)


def event_times(censoring: Censoring) -> Array:
    """0, the horizon, and the events' times between them, thinned evenly if there are many."""
    time, event = censoring.follow_up.time, censoring.follow_up.event
    times = np.union1d([0.0, censoring.horizon], time[event & (time < censoring.horizon)])
    return times[np.linspace(0, len(times) - 1, min(len(times), MOST_TIMES)).round().astype(int)]


def _for_df(size: Array, df: Array, alpha: float) -> Array:
    """The sample size at which a normal interval is as wide as a t interval on `df`."""
    return size * (special.ndtri(alpha / 2) / special.stdtrit(df, alpha / 2)) ** 2


def _lower_limit(successes: Array, size: Array, alpha: float) -> Array:
    limit, some = np.zeros_like(size), successes > ROUNDING
    limit[some] = special.betaincinv(successes[some], (size - successes + 1)[some], alpha / 2)
    return limit


def _at_risk(censoring: Censoring, ratios: Array, times: Array) -> Array:
    follow_up = censoring.follow_up
    departure = np.where(ratios == 0, follow_up.start, np.inf).min(axis=0)
    until = np.sort(np.minimum(follow_up.time, departure)[ratios[0] > 0])
    return len(until) - until.searchsorted(times)
