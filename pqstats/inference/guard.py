"""The small-sample guard, for contrasts that rest on few patients.

Their sandwich variance S is noisy, and too small when an influential patient pulls the fit
towards their own outcome. With ν a contrast's Satterthwaite degrees of freedom, F its variance
if the noise were constant (the floor), and L its sandwich with extra weight on high leverage,

    w   = clip((50 - ν)/25, 0, 1),
    e   = clip(4·(L/S - 1.005 - 1/ν - 10/ν²), 0, 0.5),
    v   = max(w, clip(2 - 4·S/F, 0, 1)),
    SE² = max(S + v·max((1 + 1/ν)·F - S, 0), (1 + e)·S),
    1/df = w/ν + (1 - w)/(residual df), with df at most the residual df.

Where later arms nearly tie, a contrast has a bias allowance B, and SE² is also at least

    S + clip(1000·B/√S, 0, 1)·min(F - S, 4·F/√ν).

An ordinary contrast has B = w = v = e = 0, and keeps S and the residual df. The constants were
set by simulation: see "The default interval" in docs/mathematics.md.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, divide

# From here up, a 95% interval that ignores the sandwich's noise loses about half a point at most.
UNGUARDED_DF = 50.0
# From here down it would lose over a point. The guard fades in between, so no interval jumps.
FULLY_GUARDED_DF = 25.0
# Chance seldom puts S/F below these. A group with no events does, or one that fits itself.
COLLAPSED, UNCOLLAPSED = 0.25, 0.5
# With constant noise and light tails, L/S seldom passes 1 + 1/ν by more than this.
LEVERAGE_NOISE = 0.005
# Below about this many df, t is so wide that it already allows for the leverage.
LEVERAGE_DF = 10.0
# L/S makes up the sandwich's bias, but not its noise. This multiple of it restored 94% coverage
# with a log-normal tailoring variable whose noise grows with it.
LEVERAGE_MULTIPLE = 4.0
# One patient with a leverage near 1 makes L/S huge. Widening past this added no coverage.
LARGEST_LEVERAGE_EXCESS = 0.5
# An allowance of this many SEs means that some later arms lie within about three SEs of a tie.
NEAR_TIE = 0.001
# With skewed noise, choosing an arm lowers S by up to about this times F/√ν.
SELECTION_DROP = 4.0
# A joint test's guard fades between these η. Above them, Hotelling's correction keeps the size.
JOINT_FULLY_GUARDED_DF, JOINT_UNGUARDED_DF = 15.0, 25.0
# One tiny group can dominate a test of many terms and hardly lower η. The combination that is
# tested then has a ν below these.
TINY_GROUP_DF, SMALL_GROUP_DF = 4.0, 8.0
# η assumes constant noise. With three times the SD on a small arm, the size needed this much less.
JOINT_DF_DISCOUNT = 1 / 3


def fade(value: Array | float, full: float, none: float) -> Array:
    """A guard's weight: 1 for a `value` up to `full`, falling to 0 at `none`."""
    return np.minimum(np.maximum((none - value) / (none - full), 0.0), 1.0)


def guard(
    sandwich: Array,
    floor: Array,
    satterthwaite_df: Array,
    resid_df: Array | float,
    leveraged: Array | None = None,
) -> tuple[Array, Array, Array]:
    """The variance and degrees of freedom to use, and whether they widen each interval.

    `sandwich` and `floor` are (parts, contrasts), for the interval's unpenalized fit and then its
    optimistic one, if any. The rest are (contrasts,). `leveraged` is the unpenalized fit's L;
    without it e = 0.
    """
    weight = fade(satterthwaite_df, FULLY_GUARDED_DF, UNGUARDED_DF)
    inverse_df = 1 / satterthwaite_df
    collapse = fade(divide(sandwich[0], floor[0], otherwise=1.0), COLLAPSED, UNCOLLAPSED)
    # The floor pools the noise over all patients, and a small group's may well be larger.
    shortfall = np.maximum((1 + inverse_df) * floor - sandwich, 0.0)
    variance = sandwich + np.maximum(weight, collapse) * shortfall
    if leveraged is not None:
        expected = 1 + LEVERAGE_NOISE + inverse_df * (1 + LEVERAGE_DF * inverse_df)
        excess = LEVERAGE_MULTIPLE * (divide(leveraged, sandwich[0]) - expected)
        variance = np.maximum(
            variance, (1 + np.minimum(excess, LARGEST_LEVERAGE_EXCESS)) * sandwich
        )
    df = resid_df / (1 + weight * np.maximum(resid_df * inverse_df - 1, 0.0))
    return variance, df, (variance[0] > sandwich[0]) | (df < resid_df)


def variance_near_ties(
    sandwich: Array, floor: Array, satterthwaite_df: Array, allowance: Array
) -> Array:
    """The least variance (parts, contrasts) for contrasts that rest on a choice among close arms.

    Where the bad outcomes have the long tail, the arm that missed them by luck looks best and also
    looks least noisy. The floor pools the noise over the arms, so it does not fall as far.
    """
    weight = np.minimum(divide(allowance, NEAR_TIE * np.sqrt(sandwich[0])), 1.0)
    drop = np.minimum(floor - sandwich, SELECTION_DROP * floor / np.sqrt(satterthwaite_df))
    return sandwich + weight * drop


def joint_guard(df: float, clustered: bool, earlier_stage: bool | np.bool_) -> tuple[float, float]:
    """The η for a joint test to use, and the weight of its floor."""
    weight = float(fade(df, JOINT_FULLY_GUARDED_DF, JOINT_UNGUARDED_DF))
    # An earlier stage's variance depends on which later arms looked best, which η knows nothing of.
    floor_weight = 1.0 if earlier_stage else weight
    # With few clusters, CR3 is already large enough to need no discount.
    return df if clustered else df * (1 - JOINT_DF_DISCOUNT * weight), floor_weight


def joint_variance(sandwich: Array, floor: Array, satterthwaite_df: Array, weight: float) -> Array:
    """The variance (parts, 1) of the combination that a joint test judges."""
    tiny_group = fade(satterthwaite_df, TINY_GROUP_DF, SMALL_GROUP_DF)
    return sandwich + np.maximum(weight, tiny_group) * np.maximum(floor - sandwich, 0.0)
