"""Patients' times and treatment histories, and the horizons that they support."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.errors import DataError
from pqstats.grouping import combine

# In a later treatment history with fewer patients, the longest follow-up often ends in censoring
# by chance alone. Such a history borrows the rest of its curve, and does not limit the horizon.
SMALL_HISTORY = 30


@dataclass(frozen=True)
class FollowUp:
    """Times from the first decision: none negative, and each patient's in order.

    Attributes
    ----------
    time : (patients,)
    event : (patients,), True where the event was seen
    start : (stages, patients)
        Each decision's time: 0 at the first stage, and NaN where it was skipped or never reached.
    arm : (stages, patients)
        The arm given, from 0, or −1 for a patient who had no choice.
    left_first : (patients,), optional
        True where a censoring came before the decisions made at the same time, and not after.
    """

    time: Array
    event: Array
    start: Array
    arm: Array
    left_first: Array | None = None

    def reached(self, horizon: float) -> Array:
        """Whether each decision came before the horizon (stages, patients)."""
        return self.start < horizon

    def lost(self, horizon: float) -> Array:
        """Whether censoring hid the outcome (patients,)."""
        return ~self.event & (self.time < horizon)

    def outcome(self, horizon: float, estimand: str) -> Array:
        """Y (patients,), which means nothing for those who were lost."""
        if estimand == "rmst":
            return np.minimum(self.time, horizon, dtype=float)
        return 1.0 - (self.event & (self.time <= horizon))

    def histories(self, horizon: float) -> list[Array]:
        """For each stage, a number (patients,) for the treatments given up to and at it."""
        size = len(self.time)
        codes, histories = (np.zeros(size, dtype=int), 1), []
        for arm, reached in zip(self.arm, self.reached(horizon)):
            given = (arm + 2) * reached
            codes = combine([codes, (given, int(given.max()) + 1)], size)
            histories.append(codes[0])
        return histories

    def require_support(self, horizon: float) -> None:
        """Refuse a horizon past follow-up, and name the largest that works."""
        limit = self._limit(horizon)
        if limit is None:
            return
        stage, patient = limit
        raise DataError(
            f"Stage {stage + 1}: the longest follow-up after one sequence of treatments ends in "
            f"censoring at {self.time[patient]:.15g}, before the horizon of {horizon:.15g}. The "
            f"largest horizon that works is {self.largest_horizon(horizon)!r}."
        )

    def largest_horizon(self, at_most: float = np.inf) -> float:
        """The largest supported horizon up to `at_most`; infinite if all curves fall to 0."""
        horizon = at_most
        # A shorter horizon leaves out later decisions, so the histories must be checked again.
        while (limit := self._limit(horizon)) is not None:
            horizon = self.time[limit[1]]
        return float(horizon)

    def _limit(self, horizon: float) -> tuple[int, int] | None:
        """The stage and patient whose censoring first ends a history's follow-up, if any does."""
        lost, limits = self.lost(horizon), []
        for stage, (history, reached) in enumerate(
            zip(self.histories(horizon), self.reached(horizon))
        ):
            patients = np.bincount(history)
            longest = np.zeros(len(patients))
            np.maximum.at(longest, history, self.time)
            ends = np.flatnonzero(lost & reached & (self.time == longest[history]))
            if stage:
                ends = ends[patients[history[ends]] >= SMALL_HISTORY]
            if len(ends):
                limits.append((stage, int(ends[self.time[ends].argmin()])))
        return min(limits, key=lambda limit: self.time[limit[1]], default=None)
