"""Simultaneous inference from the largest of several correlated t statistics.

Each statistic is taken to the normal scale through its own p-value, so that each keeps its degrees
of freedom. There they are Z = L·u·ρ, for a root L (contrasts, rank) of their correlations, a
uniform direction u, and ρ² ~ χ² on `rank` degrees of freedom. For c > 0,

    P(max Z ≥ c) = E[ P(ρ² ≥ c²/m(u)²) ],    where m(u) = max(L·u, 0).

The mean is over a fixed set of directions, so the answer is the same every time. This is the
spherical-radial form in Genz and Bretz (2009), Computation of Multivariate Normal and t
Probabilities. A two-sided family has the rows of both L and −L.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import optimize, special, stats

from pqstats.arrays import Array, blocks, divide, dot
from pqstats.inference.uncertainty import Inference

DIRECTIONS = 2**13
# The values of m(u) are averaged within this many equal bins, which changes a p-value by far less
# than the choice of directions does.
BINS = 128
# A variance below this share of the largest is rounding error.
SINGULAR = 1e-12


class MaxT:
    """The null distribution of the largest statistic, among `contrasts` (contrasts, estimates)."""

    def __init__(self, covariance: Array, contrasts: Array, sides: int) -> None:
        self._sides, self._count = sides, len(contrasts)
        root = _correlation_root(covariance, contrasts)
        self._rank = root.shape[1]
        directions, largest = _directions(self._rank), np.zeros(DIRECTIONS)
        for part in blocks(len(root), DIRECTIONS):
            statistics = root[part] @ directions
            if sides == 2:
                np.abs(statistics, out=statistics)
            np.maximum(largest, statistics.max(axis=0), out=largest)
        largest = largest[largest > 0]
        place = (largest * BINS).astype(int)
        counts = np.bincount(place)
        self._largest = np.bincount(place, largest)[counts > 0] / counts[counts > 0]
        self._shares = counts[counts > 0] / DIRECTIONS

    def adjusted(self, pvalues: Array) -> Array:
        """The chance that the family's least p-value is at most each of these."""
        z = np.maximum(-special.ndtri(pvalues / self._sides), 0.0)
        chance = special.chdtrc(self._rank, (z[..., None] / self._largest) ** 2) @ self._shares
        # The exact chance lies between these, whatever the error of integration.
        return np.clip(chance, pvalues, np.minimum(self._count * pvalues, 1.0))

    def level(self, alpha: float) -> float:
        """The level for each contrast that gives the family the level `alpha`."""

        def excess(share: float) -> float:
            return float(self.adjusted(np.array(share * alpha))) / alpha - 1

        bonferroni = 1 / self._count
        if excess(bonferroni) >= 0:
            return alpha * bonferroni
        return alpha * optimize.brentq(excess, bonferroni, 1.0)


def could_be_best(inference: Inference, sense: float, alpha: float) -> Array:
    """Mark each estimate that no other beats, in one-sided max-t tests against it.

    This is the confidence set of multiple comparisons with the best (Edwards and Hsu, 1983, JASA
    78). Each truly best mean is in it with a chance of 1 − `alpha` or more.
    """
    covariance, count = inference.covariance(), len(inference.params)
    if count == 1:
        return np.ones(1, dtype=bool)
    identity = np.eye(count)
    candidate, rival = np.nonzero(1 - identity)
    leads = sense * (identity[rival] - identity[candidate])
    contrasts = inference.contrasts(leads.T)
    one_sided = np.where(contrasts.estimate > 0, contrasts.pvalues() / 2, 1.0)
    least, families = one_sided.reshape(count, -1).min(axis=1), leads.reshape(count, -1, count)
    kept = least > alpha
    # Only between Bonferroni's level and the unadjusted one do the correlations decide.
    for k in np.flatnonzero(~kept & (least * (count - 1) > alpha)):
        kept[k] = MaxT(covariance, families[k], sides=1).adjusted(least[k]) > alpha
    return kept


def _correlation_root(covariance: Array, contrasts: Array) -> Array:
    """L. A contrast with no variance, as between two names for one regime, has a row of zeros."""
    values, vectors = np.linalg.eigh(covariance)
    negligible = SINGULAR * values[-1]
    root = contrasts @ vectors * np.sqrt(np.where(values > negligible, values, 0.0))
    variance = dot(root, root)
    root *= divide(variance > negligible, np.sqrt(variance))[:, None]
    left, singular, _ = np.linalg.svd(root, full_matrices=False)
    rank = max(np.count_nonzero(singular**2 > SINGULAR * singular[0] ** 2), 1)
    return left[:, :rank] * singular[:rank]


@lru_cache(maxsize=8)
def _directions(rank: int) -> Array:
    """Unit vectors (rank, directions), spread evenly by Sobol's sequence."""
    points = stats.qmc.Sobol(rank, scramble=False).random(DIRECTIONS) + 0.5 / DIRECTIONS
    normal = special.ndtri(np.ascontiguousarray(points.T))
    return normal / np.linalg.norm(normal, axis=0)
