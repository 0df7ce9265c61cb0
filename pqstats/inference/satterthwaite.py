"""Degrees of freedom of a sandwich variance, from how few patients a contrast rests on.

Let aᵢ be a contrast's derivative in patient i's outcome, and hᵢ that patient's leverage. If the
noise is normal and constant, matching the sandwich's first two moments to a χ² (Satterthwaite,
1946) gives about

    ν = (Σ aᵢ²)² / Σ[aᵢ⁴/(1 - hᵢ)]    or, with A = Σ aᵢ² in each cluster,    ν = (ΣA)²/ΣA² - 1.

For r contrasts, aᵢ is a vector, scaled so that Σ aᵢaᵢ' = I. Matching the total variance of
their sandwich's entries to a Wishart's (Pustejovsky and Tipton, 2018) gives

    η = r(r + 1) / Σ[2|aᵢ|⁴/(1 - hᵢ)]    or    η = r(r + 1) / Σ[tr(A)² + tr(A²)] - 1,

with A = Σ aᵢaᵢ' in each cluster. For one contrast, η = ν. Patients who share a row of the
design form a cell, and the sums run over cells, each times its count.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, add_by, blocks, divide, dot, matvec


@dataclass
class OutcomeWeights:
    """The derivatives aᵢ = ``contrast @ slopes`` of an estimate in each patient's outcome."""

    slopes: Array  # (terms, cells), or a stack of them
    count: Array  # (cells,): the patients in each
    inflation: Array  # (cells,): 1/(1 - hᵢ)
    cluster: Array | None  # (cells,)

    @property
    def noisiness(self) -> Array:
        """1/(1 - hᵢ). A patient who fits themselves counts as one degree of freedom."""
        return np.maximum(self.inflation, 1.0)

    def df(self, contrasts: Array) -> Array:
        """ν for each row of `contrasts` (contrasts, terms)."""
        n_clusters = 0 if self.cluster is None else int(self.cluster.max()) + 1
        parts = blocks(len(contrasts), self.slopes.shape[1])
        return np.concatenate(
            [Satterthwaite(contrasts[part], n_clusters).add(self).df() for part in parts]
        )

    def joint_df(self, constraints: Array, rank: int) -> float:
        """η for the rows of `constraints` (constraints, terms) together."""
        slopes = constraints @ self.slopes * np.sqrt(self.count)
        slopes = divide(slopes, np.linalg.norm(slopes, axis=1, keepdims=True))
        scaled = np.linalg.svd(slopes, full_matrices=False)[2][:rank]
        squares = (scaled**2).sum(axis=0)
        if self.cluster is None:
            variance = 2 * divide(squares**2, self.count) @ self.noisiness
        else:
            products = (scaled.T @ scaled)[self.cluster[:, None] == self.cluster]
            traces = np.bincount(self.cluster, squares)
            variance = traces @ traces + products @ products
        df = divide(rank * (rank + 1), variance, otherwise=np.inf) - (self.cluster is not None)
        return max(float(df), 1.0)


def approximate_joint_df(each_df: Array, rank: int, resid_df: float) -> float:
    """η from the constraints' own ν, where the aᵢ are not kept.

    The sandwich's r diagonal entries have variance 2/ν. The others are given the 2/n that they
    have where the constraints rest on different traits of the same patients.
    """
    variance = 2 * rank * (np.mean(1 / each_df) + (rank - 1) / resid_df)
    return max(float(rank * (rank + 1) / variance), 1.0)


class Satterthwaite:
    """ν for each row of `contrasts`, from sums that run over one block of cells at a time."""

    def __init__(self, contrasts: Array, n_clusters: int) -> None:
        self._contrasts, self._n_clusters = contrasts, n_clusters
        self._second, self._fourth = np.zeros((2, *contrasts.shape[:-1]))
        self._by_cluster = np.zeros((*contrasts.shape[:-1], n_clusters))

    def add(self, cells: OutcomeWeights) -> Satterthwaite:
        squares = self._contrasts @ cells.slopes
        squares *= squares
        if cells.cluster is None:
            self._second += matvec(squares, cells.count)
            squares *= squares
            self._fourth += matvec(squares, cells.count * cells.noisiness)
        else:
            add_by(self._by_cluster, cells.cluster, np.multiply(squares, cells.count, out=squares))
        return self

    def df(self) -> Array:
        second, fourth = self._second, self._fourth
        if self._n_clusters:
            second, fourth = self._by_cluster.sum(axis=-1), dot(self._by_cluster, self._by_cluster)
        df = divide(second**2, fourth, otherwise=np.inf)
        return np.maximum(df - bool(self._n_clusters), 1.0)
