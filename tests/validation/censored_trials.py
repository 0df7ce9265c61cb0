"""Simulated trials with a censored time, whose Q-functions are exactly linear.

At decision k a patient has xₖ = ±1 and zₖ ~ U(−1, 1), both new, and gets Aₖ = ±1 at random. They
go on to the next decision, or after the last to the horizon, with the chance

    πₖ = base + slope·zₖ + Aₖ·(ψₖ₀ + ψₖ₁·xₖ).

Otherwise their event is uniform from the decision's time s to 2cₖ − s. Its mean is cₖ whatever s
is, so Qₖ = cₖ + πₖ·(Vₖ₊₁ − cₖ), with Vₖ₊₁ = E max Qₖ₊₁. For "survival", c is 0 and the last V is 1.
Times are whole numbers, so a short horizon gives many ties.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array

# By the number of stages, in twentieths of the horizon: each decision's earliest and latest time,
# and c. Each c is at least the latest time, and at most halfway from the earliest to the horizon.
SCHEDULES = {
    1: [(0, 0, 10)],
    2: [(0, 0, 7), (4, 12, 12)],
    3: [(0, 0, 5), (2, 6, 9), (7, 12, 13)],
}
SCHEDULE_UNITS = 20


@dataclass(frozen=True)
class SurvivalSetting:
    """A trial of one to three stages.

    Attributes
    ----------
    effects : (ψₖ₀, ψₖ₁) for each stage
    censoring : float
        The hazard of censoring, per horizon. It is multiplied by
        exp(`by_treatment`·Aₖ + `by_covariate`·zₖ) after decision k.
    horizon : int
        A multiple of 20.
    """

    effects: Sequence[tuple[float, float]] = ((0.05, 0.05), (0.05, 0.1))
    censoring: float = 0.5
    by_treatment: float = 0.0
    by_covariate: float = 0.0
    horizon: int = 1000
    base: float = 0.7
    slope: float = 0.12

    def __post_init__(self) -> None:
        if len(self.effects) not in SCHEDULES or self.horizon % SCHEDULE_UNITS:
            raise ValueError("Give one to three stages, and a horizon that is a multiple of 20.")
        largest = abs(self.slope) + np.abs(self.effects).sum(axis=1).max()
        if largest > min(self.base, 1 - self.base):
            raise ValueError("base, slope and effects give a chance outside 0 to 1.")

    @property
    def _schedule(self) -> Array:
        return np.array(SCHEDULES[len(self.effects)]) * (self.horizon // SCHEDULE_UNITS)

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients of `truth`."""
        count, names = len(self.effects), ("Intercept", "z{0}", "x{0}", "A{0}", "A{0}:x{0}")
        return [
            f"stage{k}." * (count > 1) + x.format(k) for k in range(1, count + 1) for x in names
        ]

    def model(self, estimand: str = "rmst", cox: bool = False) -> dict:
        """The arguments of `pql`, but for the data."""
        stages = range(1, len(self.effects) + 1)
        return {
            "formula": [
                "Surv(time, event) " * (k == stages[-1]) + f"~ z{k} + x{k}" for k in stages
            ],
            "treat": [f"A{k} ~ x{k}" for k in stages],
            "horizon": self.horizon,
            "estimand": estimand,
            "start": [None, *(f"start{k}" for k in stages[1:])],
            "dropout": [f"~ z{k}" for k in stages] if cox else None,
        }

    def sample(self, n: int, rng: np.random.Generator) -> dict[str, Array]:
        """The columns time and event, and startk, xk, zk and Ak, NaN where k was not reached."""
        starts = [rng.integers(low, high + 1, n) for low, high, _ in self._schedule]
        ends = [*starts[1:], np.full(n, self.horizon + 1)]
        time, event, followed = ends[-1].astype(float), np.zeros(n, bool), np.ones(n, bool)
        columns = {"time": time, "event": event}
        for k, (start, end, mean) in enumerate(zip(starts, ends, self._schedule[:, 2])):
            (x, arm), z = rng.choice([-1, 1], (2, n)), rng.uniform(-1, 1, n)
            for name, values in {"start": start, "x": x, "z": z, "A": arm}.items():
                columns[f"{name}{k + 1}"] = np.where(followed, values, np.nan)
            effect = self.effects[k][0] + self.effects[k][1] * x
            fails = rng.random(n) > self.base + self.slope * z + arm * effect
            end = np.where(fails, rng.integers(start, 2 * mean - start + 1), end)
            hazard = self.censoring * np.exp(self.by_treatment * arm + self.by_covariate * z)
            with np.errstate(divide="ignore"):
                censored_at = start + np.floor(self.horizon * rng.exponential(size=n) / hazard)
            stops = followed & (fails | (censored_at < end))
            time[stops] = np.minimum(end, censored_at)[stops]
            event[stops] = (end <= censored_at)[stops]
            followed &= ~stops
        return columns

    def truth(self, estimand: str = "rmst") -> tuple[float, Array]:
        """The best regime's value, and each Q's coefficients (stages, 5) on 1, z, x, A and A·x."""
        unit = estimand == "rmst"
        value, coefficients = float(self.horizon if unit else 1), []
        for (main, tailored), mean in zip(self.effects[::-1], unit * self._schedule[::-1, 2]):
            q = (value - mean) * np.array([self.base, self.slope, 0.0, main, tailored])
            q[0] += mean
            coefficients.append(q)
            value = q[0] + np.abs(q[3:]).max()
        return float(value), np.array(coefficients[::-1])

    def survival(self, arms: Sequence[int], times: Array) -> Array:
        """P(T > t) at `times` up to the horizon, if everyone gets these `arms` (±1)."""
        survival, going_on = np.ones(len(times)), 1.0
        for arm, (main, _), (low, high, mean) in zip(arms, self.effects, self._schedule):
            start, chance = np.arange(low, high + 1)[:, None], self.base + arm * main
            failed = ((np.floor(times) - start + 1) / (2 * (mean - start) + 1)).clip(0, 1)
            survival -= going_on * (1 - chance) * failed.mean(axis=0)
            going_on *= chance
        return survival
