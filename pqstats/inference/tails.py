"""Degrees of freedom of a sandwich variance, from the fourth moments of the influence itself.

satterthwaite.py assumes normal and constant noise. With skewed noise, rare events or uneven
weights the sandwich is noisier than that. Let φᵤ be the influence of unit u, of n, on r contrasts,
scaled so that Σ φᵤφᵤ' = I. The total variance of the sandwich's entries is estimated by
Σ|φᵤ|⁴ − r/n, and matching it to a Wishart's gives

    η = r(r + 1) / (Σ|φᵤ|⁴ − r/n).

For the mean of n normal outcomes that is about n. `influence` is (estimates, units).
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, blocks, divide, dot
from pqstats.estimation.trial import Trial

# Eigenvalues of the constraints' covariance below this share of the largest are rounding error.
SINGULAR = 1e-12
# A cell's rewards vary along a direction by less than this share of the most by rounding alone.
FLAT = 1e-10


def tail_df(influence: Array, contrasts: Array) -> Array:
    """η for each row of `contrasts` (contrasts, estimates) alone."""
    units, fourth = influence.shape[1], np.empty(len(contrasts))
    for part in blocks(len(contrasts), units):
        squares = (contrasts[part] @ influence) ** 2
        squares *= divide(1.0, squares.sum(axis=1, keepdims=True))
        fourth[part] = dot(squares, squares)
    return _wishart_df(fourth, 1, units)


def joint_tail_df(influence: Array, constraints: Array) -> float:
    """η for the rows of `constraints` (constraints, estimates) together."""
    values, vectors = np.linalg.eigh(constraints @ (influence @ influence.T) @ constraints.T)
    varies = values > SINGULAR * values[-1]
    scaled = (vectors[:, varies] / np.sqrt(values[varies])).T @ constraints @ influence
    squares = (scaled**2).sum(axis=0)
    return float(_wishart_df(squares @ squares, len(scaled), len(squares)))


def influence_of_units(trial: Trial, influence: Array) -> Array:
    """Each patient's or cluster's influence, from the rows' or clusters' (..., rows).

    A cell's rows have only the first two moments of its rewards. But a patient's rewards are an
    affine combination of those rows', and so their influence is the same combination.
    """
    if (cells := trial.cells) is None or trial.cluster is not None:
        return influence

    def corner_and_edges(values: Array) -> tuple[Array, Array]:
        by_cell = values.reshape(*values.shape[:-1], -1, cells.size)
        return by_cell[..., 0, :], by_cell[..., 1:, :] - by_cell[..., :1, :]

    corner, edges = corner_and_edges(np.concatenate(list(trial.rewards.values())))
    inverse = np.linalg.pinv(edges.transpose(2, 0, 1), FLAT).transpose(1, 2, 0)
    offsets = cells.rewards - trial.on_patients(corner)
    corner, edges = corner_and_edges(influence / np.sqrt(trial.count[0]))
    patients = trial.on_patients(corner)
    for k, row in enumerate(inverse):
        steps = (trial.on_patients(row) * offsets).sum(axis=0)
        patients += trial.on_patients(edges[..., k, :]) * steps
    return patients


def _wishart_df(fourth: Array, rank: int, units: int) -> Array:
    return divide(rank * (rank + 1), np.maximum(fourth - rank / units, 0.0), otherwise=np.inf)
