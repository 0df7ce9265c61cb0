"""The small-sample guard, for contrasts that rest on few patients.

Their sandwich variance is noisy, and can be near zero by chance. With ν a contrast's
Satterthwaite degrees of freedom and w = clip((50 - ν)/25, 0, 1),

    SE² = sandwich + w·max(floor - sandwich, 0),      1/df = w/ν + (1 - w)/residual df.

The floor is the variance that the contrast would have if the noise were constant. The rule was
set by simulation: see "The small-sample guard" in docs/mathematics.md.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array

# From here up, a 95% interval that ignores the sandwich's noise loses about half a point at most.
UNGUARDED_DF = 50.0
# From here down it would lose over a point. The guard fades in between, so no interval jumps.
FULLY_GUARDED_DF = 25.0


def guard(
    sandwich: Array, floor: Array, satterthwaite_df: Array, resid_df: Array | float
) -> tuple[Array, Array, Array]:
    """The variance and degrees of freedom to use, and whether they widen each interval.

    The variances are (parts, contrasts), and the rest (contrasts,).
    """
    weight = np.clip((UNGUARDED_DF - satterthwaite_df) / (UNGUARDED_DF - FULLY_GUARDED_DF), 0, 1)
    variance = sandwich + weight * np.maximum(floor - sandwich, 0.0)
    df = resid_df / (1 + weight * np.maximum(resid_df / satterthwaite_df - 1, 0.0))
    return variance, df, (variance[0] > sandwich[0]) | (df < resid_df)
