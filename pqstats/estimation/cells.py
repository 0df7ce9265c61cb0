"""Standing a few weighted rows in for many patients.

Patients who agree in everything but their rewards form a *cell*. A fit and its sandwich depend on
a cell's rewards through their count n, mean m and covariance LL' alone. With r rewards, so do the
r + 1 rows

    m + L·hₖ,  each counted n / (r + 1) times,

where the hₖ have mean 0 and covariance I. So those rows replace the cell, and nothing after this
module needs to know. Row k·cells + c is cell c's k-th.
"""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np
from scipy import linalg, sparse

from pqstats.arrays import Array, divide, sum_by


class Cells:
    """Each patient's `cell` (patients,), numbered from 0, and `rewards` (rewards, patients)."""

    def __init__(self, cell: Array, size: int, rewards: Array) -> None:
        self.cell, self.size, self.rewards = cell, size, rewards
        self._count = np.bincount(cell).astype(float)
        self._mean = sum_by(cell, rewards, size) / self._count

    def on_rows(self, values: Array) -> Array:
        """Give each row its cell's values."""
        return np.concatenate([values] * (len(self.rewards) + 1), axis=-1)

    def rows(self) -> tuple[Array, Array]:
        """The study's counts (1, rows) and rewards (rewards, 1, rows)."""
        deviations = self._deviations()
        covariance = sum_by(self.cell, deviations[:, None] * deviations, self.size) / self._count
        return self._matching(self._count[None], self._mean[:, None], covariance[:, :, None])

    def resampled_rows(self, draws: Array) -> tuple[Array, Array]:
        """The same for a batch in which each patient is drawn `draws` (batch, patients) times."""
        n_rewards = len(self.rewards)
        sums = (self._moment_map @ draws.T).reshape(-1, self.size, len(draws)).swapaxes(1, 2).copy()
        count, moments = sums[0], sums[1:] / np.where(sums[0] > 0, sums[0], 1.0)
        shift, products = moments[:n_rewards], moments[n_rewards:]
        covariance = products.reshape(n_rewards, *shift.shape) - shift[:, None] * shift
        return self._matching(count, self._mean[:, None] + shift, covariance)

    def _deviations(self) -> Array:
        return self.rewards - self._mean.take(self.cell, axis=1)

    @cached_property
    def _moment_map(self) -> sparse.csc_array:
        """The linear map from draws to each cell's count, sums and cross-products."""
        deviations, patients = self._deviations(), len(self.cell)
        products = (deviations[:, None] * deviations).reshape(-1, patients)
        powers = np.vstack([np.ones(patients), deviations, products])
        places = self.cell[:, None] + self.size * np.arange(len(powers))
        starts = np.arange(patients + 1) * len(powers)
        shape = (len(powers) * self.size, patients)
        return sparse.csc_array((powers.T.ravel(), places.ravel(), starts), shape=shape)

    def _matching(self, count: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Rows with these moments, of shapes (batch, cells), (r, ...) and (r, r, ...)."""
        points = mean[:, :, None]
        # Cholesky's steps, for every cell at once. A cell's covariance is often singular.
        for j, corners in enumerate(_simplex(len(mean))):
            column = divide(covariance[j], np.sqrt(np.maximum(covariance[j, j], 0.0)))
            covariance = covariance - column[:, None] * column
            points = points + column[:, :, None] * corners[:, None]
        return self.on_rows(count / (len(mean) + 1)), points.reshape(*mean.shape[:2], -1)


def worth_merging(cells: int, patients: int) -> bool:
    """A cell takes two rows or more, so it has to hold two patients on average."""
    return 2 * cells <= patients


def counts_and_rewards(cells: Cells | None, rewards: Array) -> tuple[Array, Array]:
    """A study's counts (1, rows) and rewards (rewards, 1, rows), with or without cells."""
    return (np.ones((1, rewards.shape[1])), rewards[:, None]) if cells is None else cells.rows()


@cache
def _simplex(dimensions: int) -> Array:
    """The points hₖ, as columns."""
    return linalg.helmert(dimensions + 1) * np.sqrt(dimensions + 1)
