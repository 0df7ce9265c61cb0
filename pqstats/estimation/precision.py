"""How precisely one stage's unpenalized fit knows its effects, taking its response as given.

Penalties, thresholds and pretests are scaled by these. Intervals use the sandwich through all
stages instead.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, apply, divide, gram, transpose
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
    return fit.stage.choice.variances(_effect_forms(fit, covariance))


def q_forms(fit: StageFit) -> Array:
    """The matrices F (batch, arms, tailoring terms, the same) of the classical Var(Q(a)) = z'Fz.

    z holds a profile's orthonormal tailoring terms, and Q is at its typical main effects.
    """
    choice, to_params = fit.stage.choice, fit.normal.to_params[:, None]
    main = choice.typical_main[:, None] @ to_params[:, :, : fit.stage.n_main]
    maps = main + choice.coding.lift @ to_params[:, :, fit.stage.effects]
    maps = choice.tailoring_factor[:, None] @ maps
    return maps @ classical_covariance(fit)[:, None] @ transpose(maps)


def typical_se(fit: StageFit, covariance: Array) -> Array:
    """s (batch,): the root mean square, over subjects and their open pairs, of f̃'s SE."""
    choice, forms = fit.stage.choice, _effect_forms(fit, covariance)
    # Σ w·z'Fz is the inner product of F and Σ w·zz', which is I under the study's own weights.
    if choice.all_open and fit.normal.is_identity:
        total, subjects = np.einsum("bpii->b", forms), fit.normal.total * forms.shape[1]
    else:
        z = apply(transpose(choice.tailoring_basis), choice.tailoring)
        weights = choice.by_profile(fit.normal.row_weight)[:, None]
        weights = weights if choice.all_open else weights * choice.open_pairs
        moments = np.stack([gram(z, pair) for pair in weights.swapaxes(0, 1)], axis=1)
        total = np.einsum("bpij,bpij->b", forms, moments)
        subjects = np.einsum("bpk->b", weights) * forms.shape[1] / weights.shape[1]
    return np.sqrt(divide(np.abs(total), subjects))


def _effect_forms(fit: StageFit, covariance: Array) -> Array:
    effects = fit.stage.effects
    to_psi = fit.normal.to_params[:, effects, effects]
    return fit.stage.choice.pair_forms(to_psi, covariance[:, effects, effects])
