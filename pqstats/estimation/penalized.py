"""A stage's penalized problem, for given weights on the subjects' effects.

In the rotated coordinates z of normal.py, each half-effect is a contrast fₖ = dₖ·z. So the problem

    minimise |z − z̃|² + Σ weightₖ·|dₖ·z|

is a generalized lasso (Tibshirani and Taylor, 2011, Annals of Statistics 39), which solver.py
solves. Weights and values are (batch, contrasts).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array, divide, dot, transpose
from pqstats.estimation.contrasts import Contrasts
from pqstats.estimation.stage_model import StageFit
from pqstats.estimation.working_set import Lasso, WorkingSet

# Past this many effects, the solver sees only a working set of them.
SCREEN_ABOVE = 500
# A ridge weight this far above the loss's curvature is a constraint; more only adds rounding error.
LARGEST_RIDGE = 1e10


class PenalizedProblem:
    """Least squares plus a weighted sum of absolute half-effects and, if asked, main effects.

    Weights and values lie as in contrasts.py. Solutions are the rotated coordinates of `fit`.
    """

    def __init__(self, fit: StageFit, with_main: bool = False) -> None:
        self.fit, choice = fit, fit.stage.choice
        self._free = slice(None) if with_main else fit.stage.effects
        self._target = fit.rotated[:, self._free]
        to_params = fit.normal.to_params[:, self._free, self._free]
        n_main = fit.stage.n_main if with_main else 0
        self.contrasts = Contrasts(choice.coding, choice.tailoring, to_params, n_main)

    def values(self, rotated: Array) -> Array:
        """The quantities under the penalty."""
        return self.contrasts.values(rotated[:, self._free])

    def exact(self, weights: Array) -> Array:
        """Minimise under ``Σ weight·|value|``. This may overwrite `weights`."""
        self._lasso.weigh(weights)
        return self.rescaled(1.0)

    def rescaled(self, multiple: float) -> Array:
        """The same under a `multiple` of the weights that `exact` was last given."""
        return self._whole(self._lasso.solve(multiple))

    def ridge(self, weights: Array) -> Array:
        """Minimise under ``Σ weight·value²``."""
        system = np.eye(self._target.shape[1])
        for start in range(0, weights.shape[1], SCREEN_ABOVE):
            index = np.arange(start, min(start + SCREEN_ABOVE, weights.shape[1]))
            rows = self.contrasts.rows(index[None])
            capped = np.minimum(weights[:, index], divide(LARGEST_RIDGE, dot(rows, rows)))
            system = system + (transpose(rows) * capped[:, None]) @ rows
        return self._whole(np.linalg.solve(system, self._target[..., None])[..., 0])

    @cached_property
    def _lasso(self) -> Lasso:
        if self.contrasts.n_effects <= SCREEN_ABOVE:
            return Lasso(self.contrasts, self._target)
        return WorkingSet(self.contrasts, self._target, self.fit.tie)

    def _whole(self, free: Array) -> Array:
        rotated = self.fit.rotated.copy()
        rotated[:, self._free] = free
        return rotated
