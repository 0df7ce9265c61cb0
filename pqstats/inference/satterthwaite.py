"""Degrees of freedom of a sandwich variance, from how few patients a contrast rests on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, add_by, blocks, dot, matvec

# A row with a leverage this close to 1 fits itself, and adds nothing to a sandwich.
SELF_FITTED = 1e-7


def inflation(leverage: Array) -> Array:
    """1 / (1 - leverage), and 0 for a row that fits itself."""
    room = 1 - leverage
    return np.divide(1.0, room, out=np.zeros_like(room), where=room > SELF_FITTED)


@dataclass
class OutcomeWeights:
    """The derivatives ``contrast @ slopes`` of an estimate in each patient's outcome."""

    slopes: Array  # (terms, cells), or a stack of them
    count: Array
    inflation: Array
    cluster: Array | None

    def df(self, contrasts: Array) -> Array:
        n_clusters = 0 if self.cluster is None else int(self.cluster.max()) + 1
        parts = blocks(len(contrasts), self.slopes.shape[1])
        return np.concatenate(
            [satterthwaite(contrasts[part], [self], n_clusters) for part in parts]
        )


def satterthwaite(contrasts: Array, cells: Iterable[OutcomeWeights], n_clusters: int) -> Array:
    """(Σa²)² / Σ[a⁴/(1 - leverage)] or, with v = Σa² per cluster, (Σv)²/Σv² - 1.

    The sums run over all blocks of `cells`.
    """
    second, fourth = np.zeros((2, *contrasts.shape[:-1]))
    by_cluster = np.zeros((*contrasts.shape[:-1], n_clusters))
    for block in cells:
        squares = contrasts @ block.slopes
        squares *= squares
        if block.cluster is None:
            second += matvec(squares, block.count * (block.inflation > 0))
            squares *= squares
            fourth += matvec(squares, block.count * block.inflation)
        else:
            add_by(by_cluster, block.cluster, np.multiply(squares, block.count, out=squares))
    if n_clusters:
        second, fourth = by_cluster.sum(axis=-1), dot(by_cluster, by_cluster)
    df = np.divide(second**2, fourth, out=np.full_like(second, np.inf), where=fourth > 0)
    return np.maximum(df - bool(n_clusters), 1.0)
