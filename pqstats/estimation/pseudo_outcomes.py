"""What a stage hands back to the one before it, and the derivatives of that.

    V = B + Σ π(a)·Q(a) − Q(arm given)

B is the stage's response Y or, in the paper's form, Q(arm given). A patient with no choice hands
back Y. π is the policy's weight on each arm: 1 on the best, under hard-max. It is held fixed
in the derivatives, so tied best arms are averaged over.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.policies import Policy
from pqstats.estimation.stage_model import Response, StageFit


@dataclass
class PseudoOutcome:
    fit: StageFit
    policy: Policy
    observed: bool  # whether B is Y

    def value(self) -> Response:
        """V (batch, rows)."""
        fit, response, values = self.fit, self.fit.response, self.fit.gain(self.policy)
        reduced = False if fit.bias_reduction is None else fit.bias_reduction.applied
        if self.observed:
            values += response.values
            return Response(values, response.slopes, reduced)
        values += np.where(fit.stage.eligible, fit.fitted(), response.values)
        kept = ~fit.stage.eligible
        return Response(values, {t: kept * slope for t, slope in response.slopes.items()}, reduced)

    def coef_slope(self, left: Array, rows: slice) -> Array:
        """Σ leftᵢ·∂Vᵢ/∂θ' (batch, k, terms), for `left` (batch, k, rows)."""
        slope = self.fit.gain_slope(self.policy, left, rows)
        return slope if self.observed else slope + self.fit.fitted_slope(left, rows)

    def times_response_slope(self, left: Array, rows: slice) -> None:
        """Multiply `left` (batch, k, rows) by ∂Vᵢ/∂Yᵢ, in place."""
        if not self.observed:
            left *= ~self.fit.stage.eligible[:, None, rows]
