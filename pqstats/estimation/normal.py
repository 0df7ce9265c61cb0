"""A stage's normal equations, factored once for every response.

The information is G = Σ W·xx' = LL', where W is a row's total weight. In the *rotated*
coordinates z = L'·coef, the loss is |z − z̃|² plus a constant, for the unpenalized solution z̃.
L is triangular with the main effects first, so changing only the effects' coordinates refits the
main effects.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array, gram, transpose, vecmat
from pqstats.estimation.trial import Trial

# The study's own information is the identity, so these are relative to it. A resample has lost
# rank if a squared pivot is below SINGULAR, and then gets RIDGE on its diagonal.
SINGULAR = 1e-8
RIDGE = 1e-4
# Lets Cholesky's method finish on a singular matrix, so that its pivots can be read.
PIVOT_FLOOR = 1e-12


class NormalEquations:
    """The equations of stage `index`, under the weights `weight` (batch, rows) for one patient.

    Attributes
    ----------
    row_weight : (batch, rows)
        W, the weight of all of a row's patients.
    information, root : (batch, terms, terms)
        G and L⁻¹.
    ridge : (batch,)
        Positive where a resample lost rank.
    total, nobs : (batch,)
        Σ W, and the number of eligible patients.
    """

    def __init__(self, trial: Trial, index: int, weight: Array) -> None:
        self.stage = stage = trial.stages[index]
        self.weight, is_resampled = weight, trial.study is not None
        one_patient_each = trial.cells is None and not is_resampled
        self.row_weight = weight if one_patient_each else trial.count * weight
        self.information = gram(stage.x, self.row_weight)
        self.ridge = np.zeros(len(self.row_weight))
        if is_resampled:
            identity = np.eye(stage.n_terms)
            lower = np.linalg.cholesky(self.information + PIVOT_FLOOR * identity)
            lost = np.einsum("bii->bi", lower).min(axis=1) ** 2 < SINGULAR
            self.ridge[lost] = RIDGE
            lower[lost] = np.linalg.cholesky(self.information[lost] + RIDGE * identity)
        else:
            lower = np.linalg.cholesky(self.information)
        self.root: Array = np.linalg.inv(lower)
        self.total = np.maximum(np.einsum("bi->b", self.row_weight), RIDGE)
        self.nobs = np.rint(vecmat(trial.count, stage.eligible[..., None].astype(float))[:, 0])

    def unrotate(self, rotated: Array) -> Array:
        """The coefficients on the stage's orthonormal columns."""
        return vecmat(rotated, self.root)

    def rotate(self, meat: Array) -> Array:
        """The covariance of z̃, given that of the scores' sum."""
        return self.root @ meat @ transpose(self.root)

    @cached_property
    def to_params(self) -> Array:
        """The map (batch, terms, terms) from rotated coordinates to parameters."""
        return self.stage.basis @ transpose(self.root)

    @cached_property
    def weighted_covariance(self) -> Array:
        """The covariance of z̃ if every patient's response has variance 1."""
        if not self.stage.weighted:
            return np.eye(self.stage.n_terms)[None]
        return self.rotate(gram(self.stage.x, self.row_weight * self.weight))

    @cached_property
    def leverage(self) -> Array:
        """h = w·x'G⁻¹x (batch, rows), for a study, whose G is the identity."""
        leverage = np.einsum("bir,bir->br", self.stage.x, self.stage.x)
        leverage *= self.weight
        return leverage
