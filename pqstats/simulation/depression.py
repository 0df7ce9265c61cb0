"""A simulated depression trial in the shape of the paper's example."""

from __future__ import annotations

import numpy as np
import pandas as pd

# The penalized column of the supplement's Table 2: intercept, O1, A1 and O2, then each times A2.
MAIN = np.array([-13.185, -1.124, -0.046, -0.554])
EFFECT = np.array([-1.266, -1.300, 0.052, 0.017])
# Gives intervals about as wide as that table's.
NOISE_SD = 5.0
ARMS = {"A1": ("bupropion", "sertraline"), "A2": ("mirtazapine", "nortriptyline")}


def load_depression(labels: bool = False, *, n: int = 110, seed: int = 0) -> pd.DataFrame:
    """Simulate a two-stage depression trial. No row is a real patient.

    The true stage-2 coefficients are the penalized ones that Song et al. (2015) report for a
    subgroup of the STAR*D trial, whose data is not public.

    Parameters
    ----------
    labels : bool
        Whether the arms are drug names, or -1 and +1 in the same order.
    n : int
        The number of patients.
    seed : int
        Seeds the simulation.

    Returns
    -------
    DataFrame
        `O1` and `O2` are +1 where symptoms worsened before that stage, and otherwise -1. `A1` is
        bupropion or sertraline, and `A2` mirtazapine or nortriptyline. `R2` is the final
        depression score with its sign changed, so that higher is better.

    Examples
    --------
    >>> import pqstats
    >>> pqstats.load_depression().shape
    (110, 5)
    """
    rng = np.random.default_rng(seed)
    o1, a1, o2, a2 = 2 * rng.integers(2, size=(4, n)) - 1
    history = np.array([np.ones(n), o1, a1, o2])
    outcome = MAIN @ history + a2 * (EFFECT @ history) + NOISE_SD * rng.standard_normal(n)
    trial = pd.DataFrame({"O1": o1, "A1": a1, "O2": o2, "A2": a2, "R2": outcome})
    for name, (low, high) in ARMS.items() if labels else ():
        trial[name] = np.where(trial[name] > 0, high, low)
    return trial
