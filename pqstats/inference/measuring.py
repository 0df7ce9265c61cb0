"""From several fits of a study to the `Uncertainty` of its parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from pqstats.arrays import Array, matvec, transpose
from pqstats.estimation.recursion import StageFit
from pqstats.inference.bias import allowance
from pqstats.inference.sandwich import Sandwich
from pqstats.inference.satterthwaite import OutcomeWeights, satterthwaite
from pqstats.inference.uncertainty import Uncertainty

# Up to this many cells, every contrast gets its own degrees of freedom. Beyond it the
# coefficients do, and a contrast averages theirs: n effects would otherwise cost n².
EXACT_DF_CELLS = 2048


def measure(
    fits: list[list[StageFit]], plain: int, observed: bool, cov_type: str, bias_aware: bool
) -> list[Uncertainty]:
    """The uncertainty of each study in the fits' batch."""
    sandwich = Sandwich(fits, plain, observed, cov_type)
    trial, basis = sandwich.trial, np.zeros_like(sandwich.bread)
    for stage, own in zip(trial.stages, trial.slices):
        basis[:, own, own] = stage.basis
    estimates = [np.concatenate([stage.estimate.params for stage in fit], axis=1) for fit in fits]
    fields: dict[str, Any] = {
        "estimates": np.stack(estimates, axis=1),
        "basis": basis,
        "sandwich": sandwich.covariance,
        "resid_df": _resid_df(fits[plain]),
    }
    if bias_aware:
        fields["floor"] = sandwich.floor
        if trial.cluster is None:
            fields["leveraged"] = sandwich.leveraged
        fields["coef_df"], fields["reliance"] = _freedom(sandwich, basis)
        fields["bias_net"], fields["bias_form"] = _bias(sandwich, fits[plain], plain)
    return [Uncertainty(plain=plain, **dict(zip(fields, own))) for own in zip(*fields.values())]


def _resid_df(fit: list[StageFit]) -> Array:
    trial, by_stage = fit[0].ols.sample.trial, []
    for own in fit:
        stage = own.ols.stage
        df = own.ols.normal.nobs - stage.n_terms
        if trial.cluster is not None:
            clusters = np.count_nonzero(np.bincount(trial.cluster, stage.eligible))
            df = np.maximum(np.minimum(clusters - 1, df), 1)
        by_stage.append(df)
    return np.transpose(by_stage).repeat([stage.n_terms for stage in trial.stages], axis=1)


def _bias(sandwich: Sandwich, fit: list[StageFit], plain: int) -> tuple[Array, Array]:
    trial, (studies, size, _) = sandwich.trial, sandwich.bread.shape
    nets = np.empty((studies, len(sandwich.carried), size))
    forms = np.empty((*nets.shape, size))
    for index, (stage, own) in enumerate(zip(fit[1:], trial.slices[1:])):
        effects = slice(own.start + stage.ols.stage.n_main, own.stop)
        covariances = np.stack(
            [own[:, plain, effects, effects] for own in (sandwich.covariance, sandwich.floor)],
            axis=1,
        )
        net, form = allowance(stage, sandwich.carried[index], covariances)
        bread = sandwich.bread[..., : own.start]
        nets[:, index] = trial.sense * matvec(bread, net)
        forms[:, index] = bread @ form @ transpose(bread)
    return nets, forms


def _freedom(sandwich: Sandwich, basis: Array) -> tuple[Array, list[OutcomeWeights | None]]:
    trial, bread = sandwich.trial, sandwich.bread
    if trial.n_cells > EXACT_DF_CELLS:
        df = satterthwaite(basis @ bread, sandwich.reliance(), trial.n_clusters)
        return df, [None] * len(basis)
    cells = list(sandwich.reliance())
    df = satterthwaite(basis @ bread, cells, trial.n_clusters)
    slopes, count, inflation = (
        np.concatenate([getattr(block, name) for block in cells], axis=-1)
        for name in ("slopes", "count", "inflation")
    )
    del cells
    return df, [
        OutcomeWeights(*own, trial.cluster) for own in zip(bread @ slopes, count, inflation)
    ]
