"""The arms that a stage would give its patients: π(a), each arm's share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from pqstats.arrays import ALL, Array
from pqstats.estimation.arms import shares
from pqstats.estimation.trial import Choice


class Policy(Protocol):
    def on_rows(self, rows: slice = ALL) -> Array:
        """π (batch, arms, rows)."""


@dataclass
class ProfilePolicy:
    """Shares in proportion to `weights` (batch, arms, profiles), such as 1 for each best arm."""

    choice: Choice
    weights: Array

    def on_rows(self, rows: slice = ALL) -> Array:
        return shares(self.choice.on_rows(self.weights, rows))


@dataclass
class FixedPolicy:
    """One `arm` (batch, rows) for each row."""

    choice: Choice
    arm: Array

    def on_rows(self, rows: slice = ALL) -> Array:
        return self.choice.coding.indicators(self.arm[:, rows])
