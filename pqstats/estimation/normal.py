"""A stage's normal equations, factored once for every response.

The information is G = Σ W·xx' = LL', where W is a row's total weight. In the *rotated*
coordinates z = L'·coef, the loss is |z − z̃|² plus a constant, for the unpenalized solution z̃.
L is triangular with the main effects first, so changing only the effects' coordinates refits the
main effects.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array, dot, gram, transpose, vecmat
from pqstats.estimation.trial import Trial

# The study's own information is the identity, so these are relative to it. A resample has lost
# rank if a squared pivot is below SINGULAR, and then gets RIDGE on its diagonal.
SINGULAR = 1e-8
RIDGE = 1e-4
# Lets Cholesky's method finish on a singular matrix, so that its pivots can be read.
PIVOT_FLOOR = 1e-12


class NormalEquations:
    """The equations of stage `index`.

    Parameters
    ----------
    variance : (batch, rows), optional
        A link's variance function at the fit, which multiplies the stage's weights.
    ridge : (batch,), optional
        By default it is found from the equations.

    Attributes
    ----------
    weight : (batch, rows)
        The weight of one patient.
    row_weight : (batch, rows)
        W, the weight of all of a row's patients.
    information, root : (batch, terms, terms)
        G and L⁻¹.
    is_identity : bool
        Whether G is, as in a study's own least squares.
    ridge : (batch,)
        Positive where a resample lost rank.
    total, nobs : (batch,)
        Σ W, and the number of eligible patients.
    """

    def __init__(
        self, trial: Trial, index: int, variance: Array | None = None, ridge: Array | None = None
    ) -> None:
        self.stage = stage = trial.stages[index]
        self.weight = weight = stage.weight if variance is None else stage.weight * variance
        is_resampled = trial.study is not None
        self.is_identity = variance is None and not is_resampled
        one_patient_each = trial.cells is None and not is_resampled
        self.row_weight = weight if one_patient_each else trial.count * weight
        self._is_unweighted = self.row_weight is stage.weight and stage.all_eligible
        self._is_unweighted &= not (stage.weighted or is_resampled)
        self.total = np.maximum(np.einsum("bi->b", self.row_weight), RIDGE)
        self.nobs = np.rint(self.total if self._is_unweighted else dot(trial.count, stage.eligible))
        self.ridge = np.zeros(len(self.row_weight)) if ridge is None else ridge
        identity = np.eye(stage.n_terms)
        if self.is_identity:
            self.information = self.root = identity[None].repeat(len(self.row_weight), axis=0)
            return
        self.information = gram(stage.x, self.row_weight)
        if is_resampled and ridge is None:
            lower = np.linalg.cholesky(self.information + PIVOT_FLOOR * identity)
            lost = np.einsum("bii->bi", lower).min(axis=1) ** 2 < SINGULAR
            self.ridge[lost] = RIDGE
            lower[lost] = np.linalg.cholesky(self.information[lost] + RIDGE * identity)
        else:
            lower = np.linalg.cholesky(self.information + self.ridge[:, None, None] * identity)
        self.root = np.linalg.inv(lower)

    def weigh(self, values: Array) -> Array:
        """W·values (batch, rows), which may be `values` itself."""
        return values if self._is_unweighted else self.row_weight * values

    def unrotate(self, rotated: Array) -> Array:
        """The coefficients on the stage's orthonormal columns."""
        return vecmat(rotated, self.root)

    def rotated_columns(self) -> Array:
        """L⁻¹x (batch, terms, rows)."""
        return self.stage.x if self.is_identity else self.root @ self.stage.x

    def rotate(self, meat: Array) -> Array:
        """The covariance of z̃, given that of the scores' sum."""
        return self.root @ meat @ transpose(self.root)

    @cached_property
    def to_params(self) -> Array:
        """The map (batch, terms, terms) from rotated coordinates to parameters."""
        return self.stage.basis @ transpose(self.root)

    @cached_property
    def from_params(self) -> Array:
        """The inverse of `to_params`."""
        return np.linalg.inv(self.to_params)

    @cached_property
    def weighted_covariance(self) -> Array:
        """The covariance of z̃ if the response's dispersion is 1."""
        if not self.stage.weighted:
            return np.eye(self.stage.n_terms)[None]
        return self.rotate(gram(self.stage.x, self.row_weight * self.stage.weight))

    @cached_property
    def leverage(self) -> Array:
        """h = w·x'G⁻¹x (batch, rows)."""
        leverage = np.einsum("bir,bir->br", *[self.rotated_columns()] * 2)
        return leverage if self._is_unweighted else self.weight * leverage
