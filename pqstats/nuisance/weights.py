"""What a nuisance model hands to the fit."""

from __future__ import annotations

from dataclasses import dataclass, field

from pqstats.arrays import Array
from pqstats.estimation.trial import Nuisance


@dataclass
class Weights:
    """A weight for each of the trial's rows, with the influence of the models that it rests on."""

    values: Array
    nuisances: list[Nuisance] = field(default_factory=list)

    def __mul__(self, other: Weights) -> Weights:
        return Weights(self.values * other.values, self.nuisances + other.nuisances)
