"""A simulated two-stage cancer trial of overall survival, in whole days, with exact truths.

Patients aged 40 to 80 get standard (A1 = 0) or intensive (1) induction. The intensive arm delays
progression, and its toxicity grows with age. Those who progress have a marker read, and get
chemotherapy (A2 = 0) or a targeted drug (1), which works only with the marker. Patients enter over
two years and the trial closes after four and a half. Older patients drop out sooner.

Each wait is exponential, rounded up to a day. With the daily hazards p of progression, d of death
before it and μ of death after it, and a = exp(−p − d), b = exp(−μ),

    P(T > t) = aᵗ + (1 − exp(−p))·exp(−d)·(aᵗ − bᵗ)/(a − b).

The Q-functions are not linear, so the truths are regimes' curves and values, not coefficients.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import exprel

from pqstats.arrays import Array

AGES = np.arange(40, 81)
MARKER_SHARE = 0.4
SHORTEST_FOLLOW_UP, LONGEST_FOLLOW_UP = 913, 1643
HORIZON = 1095
ARMS = {"A1": ("standard", "intensive"), "A2": ("chemotherapy", "targeted")}

Rule = Callable[[Array], Array] | int


def load_cancer(*, n: int = 600, seed: int = 0) -> pd.DataFrame:
    """Simulate a two-stage cancer trial of overall survival. No row is a real patient.

    Parameters
    ----------
    n : int
        The number of patients.
    seed : int
        Seeds the simulation.

    Returns
    -------
    DataFrame
        `age`, and the induction `A1`: standard or intensive. For those seen to progress, the day
        `day2`, a 0/1 `marker` and the salvage `A2`: chemotherapy or targeted. `days` is the
        follow-up, and `died` whether it ended in death.

    Examples
    --------
    >>> import pqstats
    >>> pqstats.simulation.load_cancer().shape
    (600, 7)
    """
    trial = pd.DataFrame(sample(n, np.random.default_rng(seed)))
    for name, arms in ARMS.items():
        trial[name] = pd.Categorical.from_codes(trial[name].fillna(-1).astype(int), arms)
    return trial


def sample(n: int, rng: np.random.Generator) -> dict[str, Array]:
    """The columns age, A1, day2, marker, A2, days and died; NaN where nobody saw a progression."""
    age, (first, second) = rng.choice(AGES, n), rng.integers(2, size=(2, n))
    marker = rng.random(n) < MARKER_SHARE
    hazards = np.array([*_hazards(age, first, marker, second), np.exp(0.04 * (age - 60)) / 3000])
    progression, early_death, remaining, dropout = np.ceil(rng.exponential(1 / hazards))
    censored = np.minimum(dropout, rng.integers(SHORTEST_FOLLOW_UP, LONGEST_FOLLOW_UP + 1, n))
    death = np.where(progression < early_death, progression + remaining, early_death)
    reached = (progression < early_death) & (progression <= censored)
    later = {"day2": progression, "marker": marker, "A2": second}
    return {
        "age": age,
        "A1": first,
        **{name: np.where(reached, values, np.nan) for name, values in later.items()},
        "days": np.minimum(death, censored),
        "died": death <= censored,
    }


def survival(first: Rule, second: Rule, days: Array) -> Array:
    """P(T > t) at `days`. Each rule is an arm, or a function: of age, then of the marker."""
    age, marker, t = AGES[:, None, None], np.array([0, 1])[:, None], np.floor(days)
    arms = [rule(x) if callable(rule) else rule for rule, x in ((first, age), (second, marker))]
    p, d, mu = _hazards(age, arms[0], marker, arms[1])
    # (aᵗ − bᵗ)/(a − b), in a form that holds where a = b.
    ratio = t * np.exp(-mu * (t - 1)) * exprel(t * (mu - p - d)) / exprel(mu - p - d)
    alive = np.exp(-(p + d) * t) - np.expm1(-p) * np.exp(-d) * ratio
    return np.array([1 - MARKER_SHARE, MARKER_SHARE]) @ alive.mean(axis=0)


def rmst(first: Rule, second: Rule, horizon: int = HORIZON) -> float:
    """The regime's mean days alive up to the horizon."""
    return float(survival(first, second, np.arange(horizon)).sum())


def _hazards(
    age: Array, first: Array | int, marker: Array, second: Array | int
) -> tuple[Array, Array, Array]:
    """p, d and μ."""
    decades = (age - 60) / 10
    progression = np.exp(0.05 * decades - 0.7 * first) / 330
    early_death = np.exp(0.3 * decades + first * (0.7 + 0.9 * decades)) / 4000
    late_death = np.exp(0.15 * decades + second * (0.4 - 1.4 * marker)) / 480
    return progression, early_death, late_death
