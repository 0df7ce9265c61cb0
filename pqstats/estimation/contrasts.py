"""The quantities under a stage's penalty, as linear functions dₖ·z of its rotated coordinates.

They lie along one axis: each pair of arms' half-effect for every profile, then each penalized main
effect. There are far too many dₖ to store, so products with all of them go through the arms.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, blocks, matvec, pick, transpose, vecmat
from pqstats.estimation.arms import ArmCoding


@dataclass
class Contrasts:
    coding: ArmCoding
    tailoring: Array  # (batch, tailoring terms, profiles)
    to_params: Array  # (batch, unknowns, unknowns): from z to the penalized main effects and ψ
    n_main: int

    @property
    def n_effects(self) -> int:
        return len(self.coding.first) * self.tailoring.shape[-1]

    def __len__(self) -> int:
        return self.n_effects + self.n_main

    def of(self, members: Array | slice) -> Contrasts:
        """Those of some of the batch."""
        tailoring, to_params = (
            array if len(array) == 1 else array[members]
            for array in (self.tailoring, self.to_params)
        )
        return Contrasts(self.coding, tailoring, to_params, self.n_main)

    def values(self, point: Array) -> Array:
        """Every dₖ·z (batch, contrasts)."""
        params = matvec(self.to_params, point)
        effects = self.coding.half_effects(self.tailoring, params[:, self.n_main :])
        flat = effects.reshape(len(point), -1)
        return np.concatenate([flat, params[:, : self.n_main]], axis=1) if self.n_main else flat

    def blocks(self, point: Array) -> Iterator[tuple[slice, Array]]:
        """The same, a few pairs at a time, each block with its place among the contrasts."""
        params, profiles = matvec(self.to_params, point), self.tailoring.shape[-1]
        for pairs in blocks(len(self.coding.first), len(point) * profiles, least=1):
            effects = self.coding.half_effects(self.tailoring, params[:, self.n_main :], pairs)
            start = pairs.start * profiles
            yield slice(start, start + effects[0].size), effects.reshape(len(point), -1)
        if self.n_main:
            yield slice(self.n_effects, len(self)), params[:, : self.n_main]

    def rows(self, index: Array) -> Array:
        """The dₖ (batch, places, unknowns) at `index` (batch, places)."""
        coding, n_effects = self.coding, self.n_effects
        pair, profile = np.divmod(np.minimum(index, n_effects - 1), self.tailoring.shape[-1])
        halves = coding.indicators(coding.second[pair]) - coding.indicators(coding.first[pair])
        rows = transpose(coding.columns(pick(self.tailoring, profile), halves / 2))
        if self.n_main:
            main = (index - n_effects)[..., None] == np.arange(self.n_main)
            effect = rows * (index < n_effects)[..., None]
            to_main, to_effects = np.split(self.to_params, [self.n_main], axis=1)
            return main @ to_main + effect @ to_effects
        return rows @ self.to_params

    def sum(self, amounts: Array) -> Array:
        """Σ amountₖ·dₖ (batch, unknowns)."""
        by_pair = amounts[:, : self.n_effects].reshape(len(amounts), len(self.coding.first), -1)
        psi = self.coding.sum_of_half_effects(by_pair @ transpose(self.tailoring))
        return vecmat(np.concatenate([amounts[:, self.n_effects :], psi], axis=1), self.to_params)
