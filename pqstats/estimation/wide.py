"""The linear stage model where there are too many terms to fit them all.

The stage's `x` then holds the intercept and the treatment alone, and the unpenalized fit is least
squares on those: each arm's mean. The formula's columns are the stage's `candidates`, and only
selection gives the rest of them a coefficient.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import ALL, Array, transpose, vecmat
from pqstats.estimation.least_squares import LeastSquares, LeastSquaresFit
from pqstats.estimation.stage_model import Response, StageFit


class Wide(LeastSquares):
    supports_cells = supports_stacking = False

    def fit(self, response: Response) -> StageFit:
        return WideFit(self, response, self.normal, super().fit(response).rotated)


class WideFit(LeastSquaresFit):
    @cached_property
    def columns(self) -> Array:
        assert self.stage.candidates is not None
        return self.stage.candidates

    @cached_property
    def params(self) -> Array:
        params = np.zeros((len(self.coef), self.columns.shape[1]))
        means, coding = vecmat(self.coef, transpose(self.stage.basis)), self.stage.choice.coding
        # The intercept leads the main effects, and the treatment's own columns lead the effects.
        treatment = params.shape[1] - len(coding.kept) + np.arange(coding.n_arms - 1)
        params[:, [0, *treatment]] = means
        return params

    def with_params(self, params: Array) -> StageFit:
        fit = self.at(self.rotated)
        fit.params = params
        return fit

    def fitted(self, rows: slice = ALL) -> Array:
        return vecmat(self.params, self.columns[..., rows])

    def loss_root(self, member: int) -> tuple[Array, Array]:
        weight = self.normal.row_weight[member]
        used = np.flatnonzero(weight)
        root = np.sqrt(weight[used])
        response = np.broadcast_to(self.response.values, self.normal.row_weight.shape)[member]
        return self.columns[0].take(used, axis=1) * root, response[used] * root

    def meat_root(self, member: int) -> Array:
        weight = (self.normal.row_weight * self.stage.weight)[member]
        return self.columns[0] * np.sqrt(weight)
