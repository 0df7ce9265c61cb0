"""Degrees of freedom of a sandwich variance, from the fourth moments of the influence itself.

satterthwaite.py assumes normal and constant noise. With skewed noise, rare events or uneven
weights the sandwich is noisier than that. Let φᵤ be the influence of unit u, of n, on r contrasts,
scaled so that Σ φᵤφᵤ' = I. The total variance of the sandwich's entries is estimated by
Σ|φᵤ|⁴ − r/n, and matching it to a Wishart's gives

    η = r(r + 1) / (Σ|φᵤ|⁴ − r/n).

For the mean of n normal outcomes that is about n. `influence` is (estimates, points), and
`count` (points,) has the number of units that each point stands for.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, blocks, divide
from pqstats.estimation.cells import Cells
from pqstats.estimation.trial import Trial

# Eigenvalues of the constraints' covariance below this share of the largest are rounding error.
SINGULAR = 1e-12
# A cell's rewards vary along a direction by less than this share of the most by rounding alone.
FLAT = 1e-10


def tail_df(influence: Array, count: Array, contrasts: Array) -> Array:
    """η for each row of `contrasts` (contrasts, estimates) alone."""
    fourth = np.empty(len(contrasts))
    for part in blocks(len(contrasts), len(count)):
        squares = (contrasts[part] @ influence) ** 2
        squares *= divide(1.0, squares @ count)[:, None]
        fourth[part] = np.square(squares, out=squares) @ count
    return _wishart_df(fourth, 1, count.sum())


def joint_tail_df(influence: Array, count: Array, constraints: Array) -> float:
    """η for the rows of `constraints` (constraints, estimates) together."""
    values, vectors = np.linalg.eigh(
        constraints @ (influence * count @ influence.T) @ constraints.T
    )
    varies = values > SINGULAR * values[-1]
    scaled = (vectors[:, varies] / np.sqrt(values[varies])).T @ constraints @ influence
    squares = (scaled**2).sum(axis=0)
    return float(_wishart_df(squares**2 @ count, len(scaled), count.sum()))


def influence_of_units(trial: Trial, influence: Array) -> tuple[Array, Array]:
    """The patients' or clusters' influence and `count`, from the rows' or clusters' (..., rows).

    A cell's rows have only the first two moments of its rewards. But a patient's rewards are an
    affine combination of those rows', and so their influence is the same combination.
    """
    if (cells := trial.cells) is None or trial.cluster is not None:
        return influence, np.ones(influence.shape[-1])

    def corner_and_edges(values: Array) -> tuple[Array, Array]:
        by_cell = values.reshape(*values.shape[:-1], -1, cells.size)
        return by_cell[..., 0, :], by_cell[..., 1:, :] - by_cell[..., :1, :]

    rows = np.concatenate(list(trial.rewards.values()))
    corner, edges = corner_and_edges(rows)
    if len(rows) == 1:
        cell, rewards, count = _three_points(cells, rows, trial.count[0])
        inverse = divide(1.0, edges)
    else:
        cell, rewards, count = cells.cell, cells.rewards, np.ones(len(cells.cell))
        inverse = np.linalg.pinv(edges.transpose(2, 0, 1), FLAT).transpose(1, 2, 0)
    offsets = rewards - corner.take(cell, axis=-1)
    corner, edges = corner_and_edges(influence / np.sqrt(trial.count[0]))
    points = corner.take(cell, axis=-1)
    for k, row in enumerate(inverse):
        steps = (row.take(cell, axis=-1) * offsets).sum(axis=0)
        points += edges[..., k, :].take(cell, axis=-1) * steps
    return points, count


def _three_points(cells: Cells, rows: Array, count: Array) -> tuple[Array, Array, Array]:
    """The cells, rewards and counts of points with the first four moments of a lone reward.

    With skewness γ and kurtosis κ, they lie at the mean and z SDs from it, for the two roots of
    z² − γz = κ − γ². The share of the patients at a root is 1/(z·(2z − γ)).
    """
    above, below = rows.reshape(2, -1)
    mean, sd, patients = (above + below) / 2, np.abs(above - below) / 2, 2 * count[: cells.size]
    scores = cells.rewards[0] - mean.take(cells.cell)
    scores *= divide(1.0, sd).take(cells.cell)
    cubes = scores * scores * scores
    skewness, kurtosis = (np.bincount(cells.cell, x) / patients for x in (cubes, cubes * scores))
    # κ − γ² is at least 1, except in a cell with no spread.
    z = skewness / 2 + [[1], [-1]] * np.sqrt(
        skewness**2 / 4 + np.maximum(kurtosis - skewness**2, 1)
    )
    shares = 1 / (z * (2 * z - skewness))
    rewards = np.concatenate([mean, *(mean + sd * z)])
    counts = np.concatenate([patients * (1 - shares.sum(axis=0)), *(patients * shares)])
    return np.tile(np.arange(cells.size), 3), rewards[None], counts


def _wishart_df(fourth: Array, rank: int, units: float) -> Array:
    return divide(rank * (rank + 1), np.maximum(fourth - rank / units, 0.0), otherwise=np.inf)
