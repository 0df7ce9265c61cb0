"""The arms that a stage would give its patients: π(a), each arm's share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import ALL, Array
from pqstats.estimation.arms import shares
from pqstats.estimation.trial import Choice


@dataclass
class Policy(ABC):
    choice: Choice

    @abstractmethod
    def on_rows(self, rows: slice = ALL) -> Array:
        """π (batch, arms, rows), in bytes where it is all 0 or 1."""

    @cached_property
    def switch(self) -> Array:
        """π less the arm given (batch, arms − 1, rows). The first arm's is minus their sum."""
        return self.on_rows()[:, 1:] - self.choice.given[:, 1:]


@dataclass
class ProfilePolicy(Policy):
    """Shares in proportion to `weights` (batch, arms, profiles), such as 1 for each best arm."""

    weights: Array

    def on_rows(self, rows: slice = ALL) -> Array:
        return shares(self.choice.on_rows(self.weights, rows))


@dataclass
class FixedPolicy(Policy):
    """One `arm` (batch, rows) for each row."""

    arm: Array

    def on_rows(self, rows: slice = ALL) -> Array:
        return (self.arm[:, None, rows] == self.choice.coding.arms[:, None]).view(np.int8)
