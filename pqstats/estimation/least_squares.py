"""The linear stage model: Q = x'θ, with θ = G⁻¹·Σ W·x·Y."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import ALL, Array, cross_sum, matvec, transpose, vecmat
from pqstats.estimation.policies import Policy
from pqstats.estimation.stage_model import Response, StageFit, StageModel


class LeastSquares(StageModel):
    supports_cells = supports_stacking = True

    def fit(self, response: Response) -> StageFit:
        normal = self.normal
        moments = vecmat(normal.weigh(response.values), transpose(self.stage.x))
        if self.fallback is not None:
            moments += normal.ridge[:, None] * self.fallback
        return LeastSquaresFit(self, response, normal, matvec(normal.root, moments))


class LeastSquaresFit(StageFit):
    def fitted(self, rows: slice = ALL) -> Array:
        return vecmat(self.coef, self.stage.x[..., rows])

    def fitted_slope(self, left: Array, rows: slice) -> Array:
        return cross_sum(left, self.stage.x[..., rows])

    def gain(self, policy: Policy) -> Array:
        # The main effects are the same under every arm, and cancel.
        choice = self.stage.choice
        advantages = choice.on_rows(choice.coding.advantages(choice.tailoring, self.psi))
        return np.einsum("bar,bar->br", self._switch(policy, ALL), advantages)

    def gain_slope(self, policy: Policy, left: Array, rows: slice) -> Array:
        stage, choice = self.stage, self.stage.choice
        tailoring = choice.on_rows(choice.tailoring, rows)
        by_arm = self._switch(policy, rows)[:, :, None] * tailoring[:, None]
        moments = cross_sum(left, by_arm.reshape(len(by_arm), -1, by_arm.shape[-1]))
        return moments @ choice.coding.against_first @ stage.basis[:, stage.effects]

    def link_slope(self, policy: Policy, rows: slice) -> Array:
        return self.stage.eligible[:, rows]

    def variance(self, rows: slice = ALL) -> Array:
        return self.scale[:, None]

    def _switch(self, policy: Policy, rows: slice) -> Array:
        """The policy's `switch`, and 0 for those with no choice."""
        switch, stage = policy.switch[..., rows], self.stage
        switch = switch if stage.all_eligible else switch * stage.eligible[:, None, rows]
        return switch.astype(float, copy=False)
