"""From a trial's recursions to the `Uncertainty` of each study in its batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pqstats.arrays import Array, transpose
from pqstats.estimation.recursion import Recursion
from pqstats.inference import sandwich
from pqstats.inference.bias import bias_bounds
from pqstats.inference.guard import LEVERAGE_NOISE
from pqstats.inference.outcomes import floor_and_df, outcome_weights
from pqstats.inference.satterthwaite import OutcomeWeights
from pqstats.inference.uncertainty import Uncertainty

# Up to this many distinct rows, every contrast gets its own degrees of freedom. Beyond it the
# coefficients do, and a contrast averages theirs: n effects would otherwise cost n².
EXACT_DF_CELLS = 2048
# With no leverage above this, L/S stays within the guard's LEVERAGE_NOISE, and L is not needed.
SLIGHT_LEVERAGE = LEVERAGE_NOISE / 2


def assemble(
    recursions: Sequence[Recursion], unpenalized: int, cov_type: str, bias_aware: bool
) -> list[Uncertainty]:
    """`recursions` holds the reported fit first, and the hard-max one at `unpenalized`.

    Hard-max may come again, as the optimistic fit. It is worked out once but keeps both places:
    `Uncertainty` takes a missing optimistic fit to mean clusters, and pooling needs equal shapes.
    """
    hard_max, distinct = recursions[unpenalized], list(dict.fromkeys(recursions))
    places = [distinct.index(recursion) for recursion in recursions]
    jacobian, projections = sandwich.jacobian(distinct, unpenalized)
    bread = np.linalg.inv(jacobian)
    # With clusters, CR3 already holds what stressing the leverages would add.
    leveraged = bias_aware and hard_max.trial.cluster is None
    leveraged = leveraged and max(f.normal.leverage.max() for f in hard_max.fits) > SLIGHT_LEVERAGE
    covariance = sandwich.covariances(distinct, bread, cov_type, unpenalized, leveraged)
    basis = np.zeros_like(bread[0])
    for stage, terms in zip(hard_max.trial.stages, hard_max.trial.slices):
        basis[:, terms, terms] = stage.basis
    # Each of these has the batch first.
    fields: dict[str, Any] = {
        "estimates": np.stack([recursion.params for recursion in recursions], axis=1),
        "basis": basis,
        "sandwich": covariance[places].swapaxes(0, 1),
        "resid_df": _resid_df(hard_max),
    }
    if leveraged:
        fields["leveraged"] = covariance[-1]
    if bias_aware:
        meat, fields["coef_df"] = floor_and_df(hard_max, basis @ bread[unpenalized])
        floor = bread @ meat @ transpose(bread)
        sandwich_and_floor = np.array([covariance[unpenalized], floor[unpenalized]])
        fields["floor"] = floor[places].swapaxes(0, 1)
        fields["outcome_weights"] = _kept_weights(hard_max, bread[unpenalized])
        fields["bias_net"], fields["bias_form"] = bias_bounds(
            hard_max, bread[unpenalized], projections, sandwich_and_floor
        )
    studies = zip(*fields.values())
    return [Uncertainty(hard_max=unpenalized, **dict(zip(fields, study))) for study in studies]


def _resid_df(recursion: Recursion) -> Array:
    """For each term (batch, terms), its stage's patients less terms, or clusters less 1."""
    trial, by_stage = recursion.trial, []
    for fit in recursion.fits:
        df = fit.normal.nobs - fit.stage.n_terms
        if trial.cluster is not None:
            clusters = np.count_nonzero(np.bincount(trial.cluster, fit.stage.eligible[0]))
            df = np.maximum(np.minimum(clusters - 1, df), 1)
        by_stage.append(df)
    return np.transpose(by_stage).repeat([stage.n_terms for stage in trial.stages], axis=1)


def _kept_weights(recursion: Recursion, bread: Array) -> Sequence[OutcomeWeights | None]:
    """For each study, what any contrast's degrees of freedom need, if it is small."""
    trial = recursion.trial
    if trial.n_distinct > EXACT_DF_CELLS:
        return [None] * len(bread)
    weights = outcome_weights(recursion)
    studies = zip(bread @ weights.slopes, trial.count, weights.inflation)
    return [OutcomeWeights(*study, trial.cluster) for study in studies]
