"""The meat of every robust covariance: Σ SᵤSᵤ', over independent units u.

A unit is a patient or a cluster. Sᵤ stacks the unit's scores at each stage, corrected for small
samples, plus what the unit does to them through any fitted probabilities:

    Sᵤ = (c₁ᵤ·s₁ᵤ, ..., c_Tᵤ·s_Tᵤ) + (∂U/∂γ)·(u's influence on γ).

For patients, c² is 1 (HC0), n/(n − p) (HC1), 1/(1 − h) (HC2) or 1/(1 − h)² (HC3), as in MacKinnon
and White (1985), Journal of Econometrics 29. clusters.py has the corrections for clusters.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, blocks, consecutive, outer_sum, sum_by
from pqstats.estimation.clusters import cluster_scores
from pqstats.estimation.normal import NormalEquations
from pqstats.estimation.stage_model import StageFit

# A row with a leverage this close to 1 fits itself, and adds nothing to a sandwich.
SELF_FITTED = 1e-7
# Fewer rows than this in a block would leave more overhead than arithmetic.
FEWEST_ROWS = 1024


@dataclass
class System:
    """Some stages' fits, whose equations are solved together."""

    fits: Sequence[StageFit]
    nuisance_slope: Array | None = None  # (terms, nuisance parameters): ∂U/∂γ'
    # Whether c² is also multiplied by (1 − mean h)/(1 − h), for the small-sample guard.
    stress_leverage: bool = False


def meat(systems: Sequence[System], cov_type: str, influence: Array | None = None) -> Array:
    """The meat (systems, batch, terms, terms) of each system: the same stages, fitted its way.

    `influence` (nuisance parameters, rows) is each patient's influence on γ.
    """
    trial, size = systems[0].fits[0].trial, sum(fit.stage.n_terms for fit in systems[0].fits)
    if trial.cluster is None:
        parts = _patient_scores(systems, cov_type)
    else:
        parts = cluster_scores([system.fits for system in systems], cov_type)
        if influence is not None:
            influence = sum_by(trial.cluster, influence, trial.n_clusters)
    total = np.zeros((len(systems), len(trial.count), size, size))
    for number, units, scores in parts:
        if influence is not None:
            shift = systems[number].nuisance_slope @ influence[:, units]
            scores = np.add(shift, scores[0], out=shift)[None]
        total[number] += outer_sum(scores)
    return total


def inflation(leverage: Array) -> Array:
    """1 / (1 − h), and 0 for a row that fits itself."""
    room = 1 - leverage
    room[room <= SELF_FITTED] = np.inf
    return np.reciprocal(room, out=room)


def row_blocks(fits: Sequence[StageFit]) -> list[slice]:
    """Blocks of rows for which these stages' scores stay in the processor's cache."""
    count = fits[0].trial.count
    width = len(count) * sum(fit.stage.n_terms for fit in fits)
    return blocks(count.shape[1], width, least=FEWEST_ROWS)


def _patient_scores(
    systems: Sequence[System], cov_type: str
) -> Iterator[tuple[int, slice | Array, Array]]:
    """Yield a system's number, a block of rows, and their corrected scores (batch, terms, rows)."""
    first = systems[0].fits
    slices = consecutive([fit.stage.n_terms for fit in first])
    parts, counts = row_blocks(first), first[0].trial.count
    space = np.empty((len(counts), slices[-1].stop, counts[:, parts[0]].shape[1]))
    for rows in parts:
        # A row that stands for n patients adds its outer product n times.
        count = counts[:, rows]
        scores = space[..., : count.shape[1]]
        # Systems share much: a stage's leverages, and often the whole of its fit.
        factors: dict[NormalEquations, Array] = {}
        in_place: dict[int, StageFit] = {}
        for number, system in enumerate(systems):
            for stage, (fit, terms) in enumerate(zip(system.fits, slices)):
                if fit.normal not in factors:
                    factors[fit.normal] = np.sqrt(count * _correction(fit, cov_type, rows))
                if in_place.get(stage) is not fit:
                    fit.scores(rows, factors[fit.normal], out=scores[:, terms])
                    in_place[stage] = fit
                if system.stress_leverage:
                    scores[:, terms] *= np.sqrt(_relative_inflation(fit, rows))[:, None]
                    del in_place[stage]
            yield number, rows, scores


def _relative_inflation(fit: StageFit, rows: slice) -> Array:
    mean_leverage = fit.stage.n_terms / fit.normal.nobs[:, None]
    return inflation(fit.normal.leverage[:, rows]) * np.maximum(1 - mean_leverage, 0.0)


def _correction(fit: StageFit, cov_type: str, rows: slice) -> Array | float:
    """c²."""
    if cov_type == "HC0":
        return 1.0
    if cov_type == "HC1":
        nobs = fit.normal.nobs[:, None]
        return nobs / np.maximum(nobs - fit.stage.n_terms, 1)
    inflated = inflation(fit.normal.leverage[:, rows])
    return inflated**2 if cov_type == "HC3" else inflated
