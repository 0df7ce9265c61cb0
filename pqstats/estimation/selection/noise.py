"""The variance s_g² of a term's score, per dimension, which is the unit of its penalty.

Each class answers for one kind of study, from a fit at coordinates `coef` (columns,) that spent
`n_params` degrees of freedom. D_g (dimensions, rows) is the term's basis, with D_g W D_g' = I.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.selection.subspaces import Subspaces


class Noise(Protocol):
    """A way to estimate the variance of each term's score."""

    @property
    def nobs(self) -> float:
        """The number of patients."""

    @property
    def needs_sparse_fit(self) -> bool:
        """Whether the residuals of a fit with every term would understate the variance."""

    def variance(self, space: Subspaces, coef: Array, n_params: float) -> Array:
        """s² (terms,)."""


@dataclass(frozen=True)
class Independent:
    """Independent patients whose weights, if any, are counts or precisions: s² = RSS / (n − p)."""

    nobs: float
    needs_sparse_fit: ClassVar[bool] = False

    def variance(self, space: Subspaces, coef: Array, n_params: float) -> Array:
        residual = space.residual(coef)
        return np.full(len(space.terms), residual @ residual / max(self.nobs - n_params, 1))


@dataclass(frozen=True)
class Weighted:
    """Sampling, propensity or dropout weights: s_g² = σ² tr(D_g W² D_g') / d_g.

    Parameters
    ----------
    total_weight : float
    meat_root : (columns, any)
        Any R with R R' = X'W²X, such as the columns times the weights.
    """

    nobs: float
    total_weight: float
    meat_root: Array
    needs_sparse_fit: ClassVar[bool] = False

    def variance(self, space: Subspaces, coef: Array, n_params: float) -> Array:
        scale = Independent(self.nobs).variance(space, coef, n_params)
        return scale * self.nobs / self.total_weight * _score_squares(space, self.meat_root)


@dataclass(frozen=True)
class Clustered:
    """The CR1 variance of each term's score, or its variance without clusters if that is larger.

    With few clusters CR1 is noisy, and the floor keeps a chance low value from admitting a term.

    Parameters
    ----------
    unclustered : Noise
    scores : callable
        From coefficients (columns,) to each cluster's sum of w x (y − x'β), (columns, clusters).
    """

    unclustered: Noise
    scores: Callable[[Array], Array]
    # Terms that are constant within clusters absorb the clusters' shared errors.
    needs_sparse_fit: ClassVar[bool] = True

    @property
    def nobs(self) -> float:
        return self.unclustered.nobs

    def variance(self, space: Subspaces, coef: Array, n_params: float) -> Array:
        scores = self.scores(space.params(coef))
        n_clusters = scores.shape[1]
        correction = n_clusters / (n_clusters - 1) * (self.nobs - 1) / max(self.nobs - n_params, 1)
        # Away from least squares the scores do not sum to zero, and their mean is no noise.
        robust = correction * _score_squares(space, scores - scores.mean(axis=1, keepdims=True))
        return np.maximum(robust, self.unclustered.variance(space, coef, n_params))


def _score_squares(space: Subspaces, scores: Array) -> Array:
    standardized = space.standardize(scores)
    return space.mean_square(np.einsum("cu,cu->c", standardized, standardized))
