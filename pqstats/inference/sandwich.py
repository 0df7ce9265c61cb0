"""The sandwich covariance of all stages' coefficients.

The stages' equations Uₜ(θ) = Σ sₜᵢ = 0 form one system, whose solution has the covariance

    J⁻¹·M·J⁻ᵀ,   with J = −∂U/∂θ' and M the meat (Stefanski and Boos, 2002, Am. Stat. 56).

J is block upper triangular. Its diagonal holds each stage's information. Above that, an earlier
stage s depends on a later stage t through the pseudo-outcome Vₜ:

    Jₛₜ = −Σᵢ (∂sₛᵢ/∂Vₜᵢ)·(∂Vₜᵢ/∂θₜ').

The penalty's curvature, Σ in Theorem 3 of the paper, is left out of J.

Several recursions of one trial are treated together, as they share most of the work. Matrices are
(recursions, batch, terms, terms), over all stages' terms, on the stages' orthonormal columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from pqstats.arrays import Array, transpose
from pqstats.estimation.meat import System, meat, row_blocks
from pqstats.estimation.recursion import Recursion
from pqstats.inference.outcomes import pseudo_observation_meat


def jacobian(recursions: Sequence[Recursion], hard_max: int) -> tuple[Array, dict[int, Array]]:
    """J and, for bias.py, each stage's P (batch, terms before it, tailoring terms).

    P is the slope of the earlier equations in a shift of the best arm's linear predictor along
    each orthonormal tailoring term, in recursion number `hard_max`.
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
        step = recursions[hard_max].pseudo_outcomes[t]
        moments = slopes @ transpose(tailoring * step.fit.link_slope(step.policy, rows)[:, None])
        projections[t] = projections.get(t, 0.0) + moments @ stage.choice.tailoring_basis
    return matrices, projections


def covariances(
    recursions: Sequence[Recursion], bread: Array, cov_type: str, hard_max: int, stressed: bool
) -> Array:
    """J⁻¹·M·J⁻ᵀ for each recursion.

    If `stressed`, recursion number `hard_max` gets a second one at the end, with extra weight
    on rows of high leverage: the L of guard.py.
    """
    nuisances = recursions[0].trial.nuisances
    influence = np.concatenate([model.influence for model in nuisances]) if nuisances else None
    systems = [System(recursion.fits, _nuisance_slope(recursion)) for recursion in recursions]
    if stressed:
        systems.append(replace(systems[hard_max], stress_leverage=True))
        bread = np.concatenate([bread, bread[[hard_max]]])
    middle = meat(systems, cov_type, influence) + pseudo_observation_meat(recursions[hard_max])
    return bread @ middle @ transpose(bread)


def _earlier_score_slopes(recursion: Recursion) -> Iterator[tuple[slice, int, Array]]:
    """Yield a block of rows, a stage t, and ∂sₛ/∂Vₜ (batch, terms before t, rows) for all s < t.

    A row's slope is that of all its patients. It does not depend on the estimates, so it serves
    every recursion. The array is overwritten at the next step.
    """
    trial = recursion.trial
    for rows in row_blocks(recursion.fits):
        count = trial.count[:, rows]
        slopes = np.empty((len(count), trial.slices[-1].start, count.shape[1]))
        for stage, pseudo_outcome in recursion.pseudo_outcomes.items():
            # Vₜ is part of stage t − 1's response, and reaches the stages before that through it.
            previous = trial.slices[stage - 1]
            recursion.fits[stage - 1].score_slopes(rows, count, out=slopes[:, previous])
            yield rows, stage, slopes[:, : previous.stop]
            pseudo_outcome.times_response_slope(slopes[:, : previous.stop], rows)


def _nuisance_slope(recursion: Recursion) -> Array | None:
    """∂U/∂γ' = Σ sᵢ·(∂ ln wᵢ/∂γ'), over the parameters γ of all probability models."""
    trial, slopes = recursion.trial, []
    for nuisance in trial.nuisances:
        slopes.append(np.zeros((trial.slices[-1].stop, len(nuisance.influence))))
        for rows, t in product(row_blocks(recursion.fits), nuisance.stages):
            scores = recursion.fits[t].scores(rows, 1.0)[0]
            slopes[-1][trial.slices[t]] += scores @ nuisance.log_slope[:, rows].T
    return np.hstack(slopes) if slopes else None
