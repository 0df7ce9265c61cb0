"""How the estimates depend on each patient's final outcome Y.

Y is the last stage's reward; earlier rewards are held fixed. To first order a contrast is Σ aᵢ·Yᵢ,
with aᵢ = contrast'·J⁻¹·∂sᵢ/∂Yᵢ, for the J and the stacked scores sᵢ of sandwich.py. The
small-sample guard needs two things from that: the floor F = Σ aᵢ²·σᵢ², and the degrees of freedom ν
of satterthwaite.py. The residual variance σᵢ² and the leverage hᵢ are those of the last stage for
which patient i was eligible. See "The small-sample guard" in docs/mathematics.md.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pqstats.arrays import ALL, Array, outer_sum
from pqstats.estimation.meat import inflation, row_blocks
from pqstats.estimation.recursion import Recursion
from pqstats.estimation.trial import Trial
from pqstats.inference.satterthwaite import OutcomeWeights


def floor_meat(recursion: Recursion) -> Array:
    """Σ σᵢ²·(∂sᵢ/∂Yᵢ)(∂sᵢ/∂Yᵢ)', as (batch, terms, terms): the meat whose sandwich is F."""
    return _meat(recursion, partial(outcome_variance, recursion))


def pseudo_observation_meat(recursion: Recursion) -> Array | float:
    """As `floor_meat`, with the variance that a link's bias reduction adds in place of σᵢ².

    Without it, a group with no events would have residuals near 0, and so an SE near 0.
    """
    added = [fit.bias_reduction.variance for fit in recursion.fits if fit.bias_reduction]
    if not added:
        return 0.0
    largest = np.max(added, axis=0)
    return _meat(recursion, lambda rows: largest[:, rows])


def outcome_weights(recursion: Recursion) -> Iterator[OutcomeWeights]:
    """What ν needs, for each block of rows in turn: ∂sᵢ/∂Yᵢ, the counts and 1/(1 − hᵢ)."""
    trial = recursion.trial
    for rows in row_blocks(recursion.fits):
        inflated = inflation(outcome_leverage(recursion, rows))
        cluster = None if trial.cluster is None else trial.cluster[rows]
        slopes = _score_slopes(recursion, rows, 1.0)
        yield OutcomeWeights(slopes, trial.count[:, rows], inflated, cluster)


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


def _meat(recursion: Recursion, variance: Callable[[slice], Array]) -> Array:
    total = np.zeros(())
    for rows in row_blocks(recursion.fits):
        sd = np.sqrt(variance(rows) * recursion.trial.count[:, rows])
        total = total + outer_sum(_score_slopes(recursion, rows, sd))
    return total


def _score_slopes(recursion: Recursion, rows: slice, factor: Array | float) -> Array:
    """∂sᵢ/∂Yᵢ (batch, terms, rows) for all stages, each times its `factor`."""
    trial, last = recursion.trial, len(recursion.fits) - 1
    batch, length = trial.count[:, rows].shape
    slopes = np.empty((batch, trial.slices[-1].stop, length))
    for fit, terms in zip(recursion.fits, trial.slices):
        fit.score_slopes(rows, fit.response.slope(last, rows) * factor, out=slopes[:, terms])
    return slopes
