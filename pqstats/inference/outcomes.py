"""How the estimates depend on each patient's final outcome Y.

Y is the last stage's reward; earlier rewards are held fixed. To first order a contrast is Σ aᵢ·Yᵢ,
with aᵢ = contrast'·J⁻¹·∂sᵢ/∂Yᵢ, for the J and the stacked scores sᵢ of sandwich.py. The
small-sample guard needs two things from that: the floor F = Σ aᵢ²·σᵢ², and the degrees of freedom ν
of satterthwaite.py. The residual variance σᵢ² and the leverage hᵢ are those of the last stage for
which patient i was eligible. See "The small-sample guard" in docs/mathematics.md.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pqstats.arrays import ALL, Array, gram
from pqstats.estimation.meat import inflation, row_blocks
from pqstats.estimation.recursion import Recursion
from pqstats.estimation.trial import Trial
from pqstats.inference.satterthwaite import OutcomeWeights, Satterthwaite


def floor_and_df(recursion: Recursion, contrasts: Array) -> tuple[Array, Array]:
    """The meat (batch, terms, terms) whose sandwich is F, and ν for each of the `contrasts`.

    The meat is Σ σᵢ²·(∂sᵢ/∂Yᵢ)(∂sᵢ/∂Yᵢ)'. `contrasts` (batch, k, terms) include J⁻¹.
    """
    meat, sums = np.zeros(()), Satterthwaite(contrasts, recursion.trial.n_clusters)
    for rows in row_blocks(recursion.fits):
        weights = outcome_weights(recursion, rows)
        meat = meat + gram(weights.slopes, weights.count * outcome_variance(recursion, rows))
        sums.add(weights)
        del weights  # before the next block is made
    return meat, sums.df()


def pseudo_observation_meat(recursion: Recursion) -> Array | float:
    """The floor's meat, with the variance that a link's bias reduction adds in place of σᵢ².

    Without it, a group with no events would have residuals near 0, and so an SE near 0.
    """
    added = [fit.bias_reduction.variance for fit in recursion.fits if fit.bias_reduction]
    if not added:
        return 0.0
    total, parts = np.max(added, axis=0) * recursion.trial.count, row_blocks(recursion.fits)
    return sum(gram(outcome_weights(recursion, rows).slopes, total[:, rows]) for rows in parts)


def outcome_weights(recursion: Recursion, rows: slice = ALL) -> OutcomeWeights:
    """∂sᵢ/∂Yᵢ (batch, terms, rows) for all stages, with the rows' counts and 1/(1 − hᵢ)."""
    trial, last = recursion.trial, len(recursion.fits) - 1
    count = trial.count[:, rows]
    slopes = np.empty((len(count), trial.slices[-1].stop, count.shape[1]))
    for fit, terms in zip(recursion.fits, trial.slices):
        fit.score_slopes(rows, fit.response.slope(last, rows), out=slopes[:, terms])
    cluster = None if trial.cluster is None else trial.cluster[rows]
    return OutcomeWeights(slopes, count, inflation(outcome_leverage(recursion, rows)), cluster)


def outcome_variance(recursion: Recursion, rows: slice = ALL) -> Array:
    return at_last_stage(recursion.trial, lambda t: recursion.fits[t].variance(rows), rows)


def outcome_leverage(recursion: Recursion, rows: slice = ALL) -> Array:
    fits = recursion.fits
    return at_last_stage(recursion.trial, lambda t: fits[t].normal.leverage[:, rows], rows)


def at_last_stage(trial: Trial, value: Callable[[int], Array | float], rows: slice = ALL) -> Array:
    """Each row's `value` (batch, rows) at the last stage for which it was eligible, or else 0."""
    last = np.zeros_like(trial.count[:, rows])
    first = max(t for t, stage in enumerate(trial.stages) if stage.all_eligible or t == 0)
    for t, stage in enumerate(trial.stages[first:], first):
        np.copyto(last, value(t), where=stage.all_eligible or stage.eligible[:, rows])
    return last
