"""Joint tests of r constraints Rθ = q, on the unpenalized fit.

The Wald statistic T² = (Rθ̃ - q)'(RVR')⁻¹(Rθ̃ - q) is the largest squared t statistic over all
combinations of the constraints (Scheffé). That combination is judged as one contrast, which
brings in the bias allowance and the optimistic fit, and can only lower T². With V estimated on
η degrees of freedom, Hotelling's

    F = T²·(η - r + 1)/(η·r)    has r and η - r + 1 degrees of freedom.

This is the approximate Hotelling test of Pustejovsky and Tipton (2018). With ``ci="wald"``,
F = T²/r on the residual df. R is (constraints, terms). See "Tests" in docs/mathematics.md.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from pqstats.arrays import Array, divide
from pqstats.inference.intervals import Contrasts
from pqstats.inference.uncertainty import Inference

# Eigenvalues of the constraints' correlations below this share of the largest are rounding error.
SINGULAR = 1e-12


def joint_test(
    inference: Inference, constraints: Array, null: Array, terms: slice
) -> tuple[float, int, float]:
    """Return F and its two degrees of freedom for ``constraints @ params == null``."""
    rank = int(np.linalg.matrix_rank(constraints))
    if rank == 1:
        weights = _least_favourable(inference, constraints, null, terms)
        contrast = inference.contrasts((weights @ constraints)[:, None], terms)
        return _t_test(contrast, weights @ null)
    unpenalized = inference.unpenalized()
    weights = _least_favourable(unpenalized, constraints, null, terms)
    combination = (weights @ constraints)[:, None]
    if not inference.bias_aware:
        contrast = unpenalized.contrasts(combination, terms)
        statistic = _squared_t(contrast, weights @ null)[0]
        return float(statistic / rank), rank, float(contrast.interval_df[0])
    df, floor_weight = unpenalized.joint_df(constraints, rank, terms)
    contrast = unpenalized.contrasts(combination, terms, floor_weight)
    denominator_df = max(df - rank + 1, 1.0)
    statistic = _squared_t(contrast, weights @ null).min() * denominator_df / max(df, rank)
    return float(statistic / rank), rank, denominator_df


def _least_favourable(inference: Inference, constraints: Array, null: Array, terms: slice) -> Array:
    """Weights on the constraints whose combination has the largest t statistic."""
    covariance = constraints @ inference.covariance()[terms, terms] @ constraints.T
    # Inverted as correlations, so that the terms' units do not decide what is singular.
    scale = divide(1.0, np.sqrt(np.abs(covariance.diagonal())), otherwise=1.0)
    precision = np.linalg.pinv(covariance * scale * scale[:, None], SINGULAR, hermitian=True)
    gap = constraints @ inference.params[terms] - null
    weights = scale * (precision @ (scale * gap))
    if not weights.any():
        # The estimates meet the null, or have no variance: the largest gap speaks for all.
        return np.eye(len(null))[np.abs(gap).argmax()]
    return weights / np.abs(weights).max()


def _squared_t(contrast: Contrasts, null: Array) -> Array:
    """For each part of one contrast, t² on the side of the null where all parts lie, or 0."""
    sides = contrast.statistics(null)[..., 0]
    return np.maximum(sides[sides.min(axis=1).argmax()], 0.0) ** 2


def _t_test(contrast: Contrasts, null: Array) -> tuple[float, int, float]:
    """One constraint as an F test whose p-value is the contrast's own."""
    # A p-value of 1 means that the interval holds the null at every level.
    statistic = _squared_t(contrast, null) * (contrast.pvalues(null) < 1)
    df = np.broadcast_to(contrast.df[:, 0], statistic.shape)
    weakest = special.fdtrc(1, df, statistic).argmax()
    return float(statistic[weakest]), 1, float(df[weakest])
