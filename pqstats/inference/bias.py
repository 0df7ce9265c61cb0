"""A bound on the bias that maximising over noisy estimates passes to earlier stages."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from pqstats.arrays import Array, blocks, dot, matvec, transpose
from pqstats.estimation.arms import shares
from pqstats.estimation.recursion import StageFit

# κ/ln(1 + q). Set by simulation, to keep 94% coverage with up to 20 tailoring variables a stage.
MARGIN_PER_LOG_TERM = 0.42


def profile_overshoot(fit: StageFit, covariances: Array, profiles: slice) -> Array:
    """Bound, for some profiles, how far the fitted max Q lies above the true one on average.

    `covariances` (studies, 2, terms, terms) holds the effects' sandwich and its floor.
    """
    ols, choice = fit.ols, fit.ols.stage.choice
    coding = choice.coding
    maps = coding.pair_lift @ ols.stage.basis[..., None, ols.effects, ols.effects]
    se = np.sqrt(choice.variances(maps, covariances, profiles).max(axis=1))
    effects = coding.half_effects(choice.tailoring[..., profiles], ols.params[:, ols.effects])
    # The true gap may be `margin` SEs smaller than it looks. With more effect terms the overshoot
    # is larger beside the SE of its mean, so what the bound misses of it has to be smaller.
    terms = sum(stage.n_terms - stage.n_main for stage in ols.sample.trial.stages)
    margin = MARGIN_PER_LOG_TERM * np.log1p(terms)
    gap = np.clip(np.abs(effects) / (se + 1e-150) - margin, 0.0, 10.0)
    excess = np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) - gap * ndtr(-gap)
    best = shares(fit.policy[..., profiles])
    with_best = (best[:, coding.first] + best[:, coding.second]) * choice.open_pairs[..., profiles]
    return 2 * np.einsum("bpk,bpk,bpk->bk", with_best, se, excess)


def allowance(fit: StageFit, carried: Array, covariances: Array) -> tuple[Array, Array]:
    """Summarise a stage's overshoot for all contrasts of the earlier estimating equations.

    A subject's overshoot depends on the tailoring variables alone, so only the part of a
    contrast's weights that they explain can turn it into bias. Call that part aₖ for profile k.

    Returns
    -------
    net : vector
        Gives Σ aₖ·overshootₖ.
    form : matrix
        Its quadratic form bounds (Σ |aₖ|·overshootₖ)², by the Cauchy–Schwarz inequality. Unlike
        the sum itself it holds no patient's values, and costs the same at any number of them.
    """
    choice = fit.ols.stage.choice
    explained = carried @ choice.tailoring_basis
    subjects = choice.by_profile(fit.ols.normal.weight)
    metric = transpose(explained) @ explained
    first, second, total = np.zeros(metric.shape[:2]), np.zeros_like(metric), np.zeros(len(metric))
    width = len(metric) * (2 * metric.shape[1] + 4 * choice.coding.n_arms**2)
    for part in blocks(choice.n_profiles, width):
        amount = subjects[:, part] * profile_overshoot(fit, covariances, part)
        tailoring = transpose(choice.tailoring_basis) @ choice.tailoring[..., part]
        # The bound is tight for contrasts whose |aₖ| is proportional to this.
        squares = np.einsum("...ik,...ik->...k", metric @ tailoring, tailoring)
        size = np.sqrt(np.abs(squares)) + 1e-150
        first += matvec(tailoring, amount)
        second += (tailoring * (amount / size)[:, None]) @ transpose(tailoring)
        total += dot(amount, size)
    form = total[:, None, None] * explained @ second @ transpose(explained)
    return matvec(explained, first), form
