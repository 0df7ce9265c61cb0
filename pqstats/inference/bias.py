"""A bound on the bias that maximising over noisy estimates passes to earlier stages.

**One patient.** Let a rival arm lie d below the best in the unpenalized fit, with SE σ. If that is
the true gap, the larger of the two estimates exceeds the larger true Q by σ·g(d/σ) on average,
where g(x) = φ(x) − x·Φ(−x). The true gap may be smaller than it looks, so we take κ SEs off it.
The patient's *overshoot* is then

    b = Σ over open rivals of σ·g(max(d/σ − κ, 0)).

**One contrast.** Let it rise by cᵢ when patient i's pseudo-outcome rises by 1. If each overshoot
lies between 0 and bᵢ, the contrast's bias lies within (Σ cᵢbᵢ ± Σ |cᵢ|bᵢ) / 2. Since bᵢ depends on
the tailoring terms alone, cᵢ is first projected on them: cᵢ = contrast'·J⁻¹·P·zᵢ, for
orthonormal tailoring terms zᵢ and P = Σ (∂sᵢ/∂Vᵢ)·zᵢ'. Under a link, d, σ and b are on its
scale, and P's terms are multiplied by dQ/dη.

**Every contrast.** Σ cᵢbᵢ is linear in the contrast. For any uᵢ > 0, Cauchy and Schwarz give

    (Σ |cᵢ|bᵢ)² ≤ (Σ uᵢbᵢ)·(Σ cᵢ²bᵢ/uᵢ) = U²,

a quadratic form in it, which is tight where |cᵢ| is proportional to uᵢ = |P·zᵢ|. So one vector and
one matrix per stage serve all contrasts, and hold no patient's values. `Uncertainty` keeps them
as `bias_net` and `bias_form`, and turns them into a contrast's allowances B⁺ and B⁻.

The bound and κ are our own: see "The bias allowance" in docs/mathematics.md.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import erfc

from pqstats.arrays import (
    Array,
    apply,
    blocks,
    cross_sum,
    divide,
    dot,
    matvec,
    quadratic,
    transpose,
)
from pqstats.estimation.arms import ArmCoding, shares
from pqstats.estimation.policies import ProfilePolicy
from pqstats.estimation.pseudo_outcomes import PseudoOutcome
from pqstats.estimation.recursion import Recursion

# κ is this times ln(1 + effect terms in all stages), as set by simulation. More terms make the
# overshoot larger beside the SE of its mean, so the bound has to miss less of it.
MARGIN_PER_LOG_TERM = 0.42
# Past this many SEs g is zero to rounding error. In a large study, most rivals are that far off.
LARGEST_GAP = 10.0
# Keeps each bound above 0, since `Uncertainty` tells the earlier stages' terms by their having one.
LEAST_SUM = 1e-100
# About how many arrays `_overshoots` holds at once for each rival arm, which sizes its blocks.
NUMBERS_PER_RIVAL = 6


def bias_bounds(
    recursion: Recursion, bread: Array, projections: dict[int, Array], covariances: Array
) -> tuple[Array, Array]:
    """The vectors (batch, stages, terms) for Σ cᵢbᵢ, and the matrices (..., terms, terms) for U².

    `recursion` is the unpenalized one, with its `bread` (batch, terms, terms). `projections` holds
    each stage's P, as `sandwich.jacobian` gives it. `covariances` (2, batch, terms, terms) are
    the sandwich and the floor, and σ is the larger that they give.
    """
    trial, vectors, matrices = recursion.trial, [], []
    for stage, projection in projections.items():
        maximum, terms = recursion.pseudo_outcomes[stage], trial.slices[stage]
        effects = slice(terms.start + maximum.fit.stage.n_main, terms.stop)
        vector, matrix = _stage_bound(maximum, projection, covariances[..., effects, effects])
        # So far these bound the shift in the earlier equations; J⁻¹ turns it into one in θ.
        to_coef = bread[..., : terms.start]
        # Where lower is better, `sense` is −1: a minimum undershoots.
        vectors.append(trial.sense * matvec(to_coef, vector))
        matrices.append(to_coef @ matrix @ transpose(to_coef))
    return np.stack(vectors, axis=1), np.stack(matrices, axis=1)


def overshoot(gap: Array, se: Array, margin: float) -> Array:
    """σ·g(max(d/σ − κ, 0)), for one rival."""
    x = np.clip(divide(gap, se) - margin, 0.0, LARGEST_GAP)
    return se * (np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi) - 0.5 * x * erfc(np.sqrt(0.5) * x))


def _stage_bound(
    maximum: PseudoOutcome, projection: Array, covariances: Array
) -> tuple[Array, Array]:
    """P·Σ zᵢbᵢ, and (Σ uᵢbᵢ)·P·(Σ zᵢzᵢ'bᵢ/uᵢ)·P'. The sums are weighted, and run over profiles."""
    gram = transpose(projection) @ projection  # uᵢ² = zᵢ'·P'P·zᵢ
    batch, size, _ = gram.shape
    sum_zb, sum_ub = np.zeros((batch, size)), np.full(batch, LEAST_SUM)
    sum_zzb = np.zeros_like(gram) + LEAST_SUM * np.eye(size)
    for z, b in _overshoots(maximum, covariances):
        u = np.sqrt(np.abs(np.einsum("bik,bik->bk", apply(gram, z), z)))
        sum_zb += matvec(z, b)
        sum_ub += dot(u, b)
        sum_zzb += cross_sum(z * divide(b, u)[:, None], z)
    matrix = sum_ub[:, None, None] * projection @ sum_zzb @ transpose(projection)
    return matvec(projection, sum_zb), matrix


def _overshoots(maximum: PseudoOutcome, covariances: Array) -> Iterator[tuple[Array, Array]]:
    """Yield z and the weighted b (batch, profiles), for blocks of profiles that have a near rival.

    `covariances` (2, batch, terms, terms) are those of the stage's effect coefficients.
    """
    fit, stage, choice = maximum.fit, maximum.fit.stage, maximum.fit.stage.choice
    assert isinstance(maximum.policy, ProfilePolicy)
    coding, subjects = choice.coding, choice.by_profile(fit.model.normal.row_weight)
    psi, to_psi = fit.params[:, stage.effects], stage.basis[:, stage.effects, stage.effects]
    # d and σ are twice those of a half-effect.
    forms = choice.pair_forms(2 * to_psi, covariances).swapaxes(0, 1)
    effect_terms = sum(each.n_terms - each.n_main for each in fit.trial.stages)
    margin = MARGIN_PER_LOG_TERM * np.log1p(effect_terms)
    for share, pairs, profiles in _rivals(coding, maximum.policy.weights):
        tailoring, weight = choice.tailoring[..., profiles], share * subjects[:, profiles]
        se = np.sqrt(quadratic(choice.tailoring_basis, forms[:, :, pairs], tailoring).max(axis=1))
        gap = np.abs(coding.half_effects(tailoring, 2 * psi, pairs))
        if not choice.all_open:
            se *= coding.open_pairs(choice.is_open[..., profiles], pairs)
        near = np.flatnonzero((gap < (LARGEST_GAP + margin) * se).any(axis=(0, 1)))
        if len(near) < gap.shape[-1]:
            gap, se, tailoring, weight = (
                a.take(near, axis=-1) for a in (gap, se, tailoring, weight)
            )
        z = apply(transpose(choice.tailoring_basis), tailoring)
        yield z, np.einsum("bk,bpk->bk", weight, overshoot(gap, se, margin))


def _rivals(
    coding: ArmCoding, is_best: Array
) -> Iterator[tuple[Array | float, Array, Array | slice]]:
    """Yield an arm's share of being best, its pairs, and a block of profiles where it is best.

    So J arms cost J − 1 pairs for each profile, not J(J − 1)/2. Tied arms have equal shares.
    """
    batch, n_arms, n_profiles = is_best.shape
    width = NUMBERS_PER_RIVAL * batch * n_arms
    if n_arms == 2:
        yield from ((1.0, np.arange(1), part) for part in blocks(n_profiles, width))
        return
    share = shares(is_best)
    for arm in range(n_arms):
        pairs = np.flatnonzero((coding.first == arm) | (coding.second == arm))
        led = np.flatnonzero(is_best[:, arm].any(axis=0))
        for part in blocks(len(led), width) if len(led) else ():
            yield share[:, arm, led[part]], pairs, led[part]
