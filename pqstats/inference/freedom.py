"""Degrees of freedom of a sandwich variance, from how few patients a contrast rests on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, blocks, sum_by

# A row with a leverage this close to 1 fits itself, and adds nothing to a sandwich.
SELF_FITTED = 1e-7


def inflation(leverage: Array) -> Array:
    """1 / (1 - leverage), and 0 for a row that fits itself."""
    room = 1 - leverage
    return np.divide(1.0, room, out=np.zeros_like(room), where=room > SELF_FITTED)


@dataclass
class Reliance:
    """The derivatives ``contrast @ slopes`` of an estimate in each patient's outcome."""

    slopes: Array  # (terms, cells)
    count: Array
    inflation: Array
    cluster: Array | None

    def sums(self, contrasts: Array, n_clusters: int) -> Array:
        """Sums over these cells, which add up across blocks of cells."""
        squares = contrasts @ self.slopes
        squares *= squares
        if self.cluster is not None:
            return sum_by(self.cluster, squares * self.count, n_clusters).T
        second = squares @ (self.count * (self.inflation > 0))
        squares *= squares
        return np.array([second, squares @ (self.count * self.inflation)])

    def df(self, contrasts: Array) -> Array:
        n_clusters = 0 if self.cluster is None else int(self.cluster.max()) + 1
        parts = blocks(len(contrasts), self.slopes.shape[1])
        sums = (self.sums(contrasts[part], n_clusters) for part in parts)
        return np.concatenate([satterthwaite(own, bool(n_clusters)) for own in sums])


def satterthwaite(sums: Array, clustered: bool) -> Array:
    """(Σa²)² / Σ[a⁴/(1 - leverage)] or, with v = Σa² per cluster, (Σv)²/Σv² - 1."""
    second, fourth = (sums.sum(axis=0), (sums**2).sum(axis=0)) if clustered else sums
    df = np.divide(second**2, fourth, out=np.full(len(second), np.inf), where=fourth > 0)
    return np.maximum(df - clustered, 1.0)
