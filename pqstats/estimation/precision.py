"""How precisely one stage's unpenalized fit knows its effects, taking its response as given.

Penalties, thresholds and pretests are scaled by these. Intervals use the sandwich through all
stages instead.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.estimation.meat import System, meat
from pqstats.estimation.stage_model import StageFit


def classical_covariance(fit: StageFit) -> Array:
    """The covariance (batch, terms, terms) of the rotated estimate, for a constant variance.

    It allows for weights. With clusters it is the robust one.
    """
    if fit.trial.cluster is not None:
        return robust_covariance(fit)
    return fit.scale[:, None, None] * fit.normal.weighted_covariance


def robust_covariance(fit: StageFit) -> Array:
    """The same by HC1 or, with G clusters, by CR0 times G / (G − 1)."""
    if clusters := fit.trial.n_clusters:
        return fit.normal.rotate(meat([System([fit])], "HC0")[0]) * clusters / (clusters - 1)
    return fit.normal.rotate(meat([System([fit])], "HC1")[0])


def effect_variance(fit: StageFit, covariance: Array) -> Array:
    """The variance (batch, pairs, profiles) of each half-effect f̃."""
    choice, effects = fit.stage.choice, fit.stage.effects
    maps = choice.coding.pair_lift @ fit.normal.to_params[:, None, effects, effects]
    return choice.variances(maps, covariance[:, None, effects, effects])[:, 0]


def pair_weights(fit: StageFit) -> Array:
    """The weight (batch, pairs, profiles) of the subjects to whom a pair of arms was open."""
    choice = fit.stage.choice
    return choice.by_profile(fit.normal.row_weight)[:, None] * choice.open_pairs


def typical_se(fit: StageFit, covariance: Array) -> Array:
    """s (batch,): the root mean square, over subjects and their open pairs, of f̃'s SE."""
    weights = pair_weights(fit)
    total = np.einsum("bpk,bpk->b", weights, effect_variance(fit, covariance))
    return np.sqrt(divide(total, np.einsum("bpk->b", weights)))
