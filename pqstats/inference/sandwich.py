"""The sandwich covariance of all stages' coefficients.

Stage t solves Uₜ(θ) = Σᵢ sₜᵢ = 0, where sₜᵢ is patient i's score (estimation/stage_model.py) and θ
stacks all stages' coefficients. Stage 0 comes first: its one coefficient is the regime's value.
Together they form one system, whose solution has the covariance

    J⁻¹·M·J⁻ᵀ,   with J = −∂U/∂θ' and M the meat (Stefanski and Boos, 2002, Am. Stat. 56).

J⁻¹ is the `bread`, and estimation/meat.py makes M. J is block upper triangular. Its diagonal holds
each stage's information. Above that, an earlier stage k depends on a later stage t through the
pseudo-outcome Vₜ:

    Jₖₜ = −Σᵢ (∂sₖᵢ/∂Vₜᵢ)·(∂Vₜᵢ/∂θₜ').

The penalty's curvature, Σ in Theorem 3 of the paper, is left out of J.

A trial's recursions (the reported one, hard-max and the optimistic one) are treated together, as
they share most of the work; `hard_max` is that one's position. Matrices are (recursions, batch,
terms, terms), over all stages' terms, on the stages' orthonormal columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from pqstats.arrays import Array, cross_sum, transpose
from pqstats.estimation.meat import System, meat, row_blocks
from pqstats.estimation.recursion import Recursion
from pqstats.estimation.stage_model import StageFit
from pqstats.inference.outcomes import pseudo_observation_meat


def jacobian(recursions: Sequence[Recursion], hard_max: int) -> tuple[Array, dict[int, Array]]:
    """J and, for bias.py, each stage's P (batch, terms before it, tailoring terms).

    P = Σ (∂sᵢ/∂Vᵢ)·zᵢ' is how the earlier equations move when the hard-max V moves along each
    orthonormal tailoring term z. It is made here since it needs the same ∂s/∂V as J.
    """
    trial = recursions[0].trial
    size = trial.slices[-1].stop
    matrices = np.zeros((len(recursions), len(trial.count), size, size))
    for matrix, recursion in zip(matrices, recursions):
        for fit, terms in zip(recursion.fits, trial.slices):
            matrix[:, terms, terms] = fit.normal.information
    projections: dict[int, Array] = {}
    for rows, t, slopes in _earlier_score_slopes(recursions[0]):
        stage, terms = trial.stages[t], trial.slices[t]
        for matrix, recursion in zip(matrices, recursions):
            pseudo_outcome = recursion.pseudo_outcomes[t]
            matrix[:, : terms.start, terms] -= pseudo_outcome.coef_slope(slopes, rows)
        tailoring = stage.choice.on_rows(stage.choice.tailoring, rows)
        maximum = recursions[hard_max].pseudo_outcomes[t]
        link_slope = maximum.fit.link_slope(maximum.policy, rows)
        moments = cross_sum(slopes, tailoring * link_slope[:, None])
        projections[t] = projections.get(t, 0.0) + moments @ stage.choice.tailoring_basis
    return matrices, projections


def covariances(
    recursions: Sequence[Recursion], bread: Array, cov_type: str, hard_max: int, leveraged: bool
) -> Array:
    """J⁻¹·M·J⁻ᵀ for each recursion.

    If `leveraged`, the L of guard.py follows them: hard-max's again, with extra weight on rows
    of high leverage.
    """
    systems, influence = [System(recursion.fits) for recursion in recursions], None
    if nuisances := recursions[0].trial.nuisances:
        influence = np.concatenate([model.influence for model in nuisances])
        slope_of = cache(_nuisance_slope)  # recursions share their last stage's fit
        for system in systems:
            system.nuisance_slope = np.vstack([slope_of(fit) for fit in system.fits])
    if leveraged:
        systems.append(replace(systems[hard_max], stress_leverage=True))
        bread = np.concatenate([bread, bread[[hard_max]]])
    meats = meat(systems, cov_type, influence) + pseudo_observation_meat(recursions[hard_max])
    return bread @ meats @ transpose(bread)


def _earlier_score_slopes(recursion: Recursion) -> Iterator[tuple[slice, int, Array]]:
    """Yield a block of rows, a stage t, and ∂sₖ/∂Vₜ (batch, terms before t, rows) for all k < t.

    A row may stand for several patients, and its slope is their sum. It does not depend on the
    estimates, so it serves every recursion. The array is overwritten at the next step.
    """
    trial = recursion.trial
    for rows in row_blocks(recursion.fits):
        count = trial.count[:, rows]
        slopes = np.empty((len(count), trial.slices[-1].start, count.shape[1]))
        for stage, pseudo_outcome in recursion.pseudo_outcomes.items():
            # Vₜ is part of stage t − 1's response, and reaches the stages before that through it.
            previous = trial.slices[stage - 1]
            recursion.fits[stage - 1].score_slopes(rows, count, out=slopes[:, previous])
            if (carry := trial.stages[stage - 1].carry) is not None:
                slopes[:, : previous.stop] *= carry[:, None, rows]
            yield rows, stage, slopes[:, : previous.stop]
            # The chain rule, for the next stage: ∂s/∂Vₜ₊₁ = (∂s/∂Vₜ)·(∂Vₜ/∂Yₜ).
            pseudo_outcome.times_response_slope(slopes[:, : previous.stop], rows)


def _nuisance_slope(fit: StageFit) -> Array:
    """One stage's ∂U/∂γ' = Σ sᵢ·(∂ ln wᵢ/∂γ'), over the parameters γ of all probability models.

    Those models give the weights wᵢ. A trial that has any is fitted alone, in a batch of one.
    """
    x, resid = fit.stage.x[0], fit.stage.weight[0] * fit.resid()[0]
    slopes = [np.zeros((len(x), len(model.log_slope))) for model in fit.trial.nuisances]
    for slope, model in zip(slopes, fit.trial.nuisances):
        for rows in row_blocks([fit]) if fit.model.index in model.stages else ():
            slope += cross_sum(x[:, rows], resid[rows] * model.log_slope[:, rows])
    return np.hstack(slopes)
