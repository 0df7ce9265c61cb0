"""The linear stage model: Q = x'θ, with θ = G⁻¹·Σ W·x·Y."""

from __future__ import annotations

from pqstats.arrays import ALL, Array, matvec, transpose, vecmat
from pqstats.estimation.policies import Policy
from pqstats.estimation.stage_model import Response, StageFit, StageModel


class LeastSquares(StageModel):
    supports_cells = supports_stacking = True

    def fit(self, response: Response) -> StageFit:
        normal = self.normal
        moments = vecmat(normal.row_weight * response.values, transpose(self.stage.x))
        if self.fallback is not None:
            moments += normal.ridge[:, None] * self.fallback
        return LeastSquaresFit(self, response, normal, matvec(normal.root, moments))


class LeastSquaresFit(StageFit):
    def fitted(self, rows: slice = ALL) -> Array:
        return vecmat(self.coef, self.stage.x[..., rows])

    def fitted_slope(self, left: Array, rows: slice) -> Array:
        return left @ transpose(self.stage.x[..., rows])

    def gain(self, policy: Policy) -> Array:
        # The main effects are the same under every arm, and cancel.
        choice, effects = self.stage.choice, self.arm_effects()
        gain = policy.average(effects)
        gain -= choice.at_arm(effects, choice.arm)
        gain *= self.stage.eligible
        return gain

    def gain_slope(self, policy: Policy, left: Array, rows: slice) -> Array:
        stage, choice = self.stage, self.stage.choice
        switch = policy.on_rows(rows)
        switch -= choice.arm[:, None, rows] == choice.coding.arms[:, None]
        if not stage.eligible[:, rows].all():
            switch *= stage.eligible[:, None, rows]
        by_psi = choice.coding.columns(choice.on_rows(choice.tailoring, rows), switch)
        return left @ transpose(by_psi) @ stage.basis[:, stage.effects]

    def link_slope(self, policy: Policy, rows: slice) -> Array:
        return self.stage.eligible[:, rows]

    def variance(self, rows: slice = ALL) -> Array:
        return self.scale[:, None]
