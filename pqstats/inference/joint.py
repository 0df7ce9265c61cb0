"""Joint tests, on the unpenalized fit."""

from __future__ import annotations

import numpy as np
from scipy import special

from pqstats.arrays import Array
from pqstats.inference.uncertainty import Inference


def joint_test(
    inference: Inference, constraints: Array, null: Array, terms: slice
) -> tuple[float, int, float]:
    """Return F and its two degrees of freedom for ``constraints @ params == null``.

    A Wald statistic is the largest squared t statistic over all combinations of the
    constraints. Judging that combination as a single contrast brings in the floor and the
    bias allowance, and by Scheffé's argument keeps the size.
    """
    rank = int(np.linalg.matrix_rank(constraints))
    # One constraint is a t test, which must agree with the interval.
    source = inference if rank == 1 else inference.unpenalized()
    covariance = constraints @ source.covariance()[terms, terms] @ constraints.T
    scale = 1 / (np.sqrt(np.abs(covariance.diagonal())) + 1e-150)
    gap = constraints @ source.params[terms] - null
    worst = scale * (np.linalg.pinv(covariance * scale * scale[:, None], 1e-12) @ (scale * gap))
    if not worst.any():
        worst = np.eye(len(null))[0]
    worst /= np.abs(worst).max()
    evidence = source.contrasts((worst @ constraints)[:, None], terms)
    sides = evidence.statistics(worst @ null)[..., 0]
    statistic = np.maximum(sides[sides.min(axis=1).argmax()], 0.0) ** 2 / rank
    df = np.broadcast_to(evidence.df[:, 0], statistic.shape)
    if inference.bias_aware:
        # Hotelling's correction for a covariance matrix estimated on few degrees of freedom.
        reduced = np.maximum(df - rank + 1, 1.0)
        statistic, df = statistic * reduced / np.maximum(df, rank), reduced
    weakest = special.fdtrc(rank, df, statistic).argmax()
    return float(statistic[weakest]), rank, float(df[weakest])
