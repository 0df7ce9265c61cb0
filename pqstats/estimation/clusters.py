"""Scores of whole clusters, for the meat.

A cluster's score at a stage is s_g = Σ sᵢ over its patients (CR0). With G clusters, n patients and
p terms, CR1 multiplies it by √(G/(G − 1) · (n − 1)/(n − p)). CR3, the cluster jackknife, takes

    (I − Z_g·Z_g')⁻¹·s_g,

where Z_g holds the cluster's orthonormal columns √W·x. That is what leaving the cluster out would
change (Bell and McCaffrey, 2002, Survey Methodology 28).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pqstats.arrays import ALL, Array, blocks, divide, sum_by, transpose
from pqstats.estimation.stage_model import StageFit

# Added to (I − ZZ')², so that a direction which one cluster alone determines adds nothing.
DAMPING = 1e-11
# Clusters are padded to a common length within classes, this many for each doubling of size.
CLASSES_PER_DOUBLING = 4


def cluster_scores(
    systems: Sequence[Sequence[StageFit]], cov_type: str
) -> Iterator[tuple[int, slice | Array, Array]]:
    """Yield a system's number, some clusters, and their scores (batch, terms, clusters)."""
    if cov_type in ("HC0", "HC1"):
        for system, fits in enumerate(systems):
            yield system, ALL, np.hstack([_summed(fit, cov_type == "HC1") for fit in fits])
        return
    trial, stages = systems[0][0].trial, list(zip(*systems))
    assert trial.cluster is not None
    resids = [np.concatenate([fit.resid() for fit in fits]) for fits in stages]
    for clusters, rows, is_real in _by_size(trial.cluster, trial.slices[-1].stop):
        scores = [_jackknifed(fits[0], resid, rows, is_real) for fits, resid in zip(stages, resids)]
        for system, stacked in enumerate(np.hstack(scores).T):
            yield system, clusters, np.ascontiguousarray(stacked)[None]


def _summed(fit: StageFit, small_sample: bool) -> Array:
    trial, clusters = fit.trial, fit.trial.n_clusters
    assert trial.cluster is not None
    # A cluster drawn k times is k clusters, so its score counts √k times.
    count = trial.count if trial.study is None else np.sqrt(trial.count * trial.study.count)
    factor = fit.resid() * fit.stage.weight * count
    if small_sample:
        nobs, terms = fit.normal.nobs[:, None], fit.stage.n_terms
        factor *= np.sqrt(clusters / (clusters - 1) * divide(nobs - 1, nobs - terms))
    sums = [sum_by(trial.cluster, factor * column, clusters) for column in fit.stage.x[0]]
    return np.stack(sums, axis=1)


def _jackknifed(fit: StageFit, resid: Array, rows: Array, is_real: Array) -> Array:
    """CR3 scores (clusters, terms, systems), for `resid` (systems, all rows).

    `rows` (clusters, places) holds each cluster's rows, padded where `is_real` is false.
    """
    root = np.sqrt(fit.normal.row_weight[0].take(rows)) * is_real
    z = (fit.stage.x[0].take(rows, axis=1) * root).swapaxes(0, 1)
    resid = np.moveaxis(resid.take(rows, axis=1) * root, 0, -1)
    # (I − ZZ')⁻¹Z = Z(I − Z'Z)⁻¹, so solve in the smaller of the two dimensions.
    if rows.shape[1] < fit.stage.n_terms:
        return z @ _left_out(transpose(z) @ z, resid)
    return _left_out(z @ transpose(z), z @ resid)


def _left_out(leverage: Array, values: Array) -> Array:
    """Apply the damped inverse of I − leverage."""
    identity = np.eye(leverage.shape[-1])
    rest = identity - leverage
    return rest @ np.linalg.solve(rest @ rest + DAMPING * identity, values)


def _by_size(cluster: Array, terms: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of clusters of similar size: their numbers, their padded rows, and which are real."""
    sizes = np.bincount(cluster)
    order, starts = np.argsort(cluster), sizes.cumsum() - sizes
    classes = np.ceil(CLASSES_PER_DOUBLING * np.log2(sizes))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[members].max())
        for part in blocks(len(members), 2 * terms * (len(places) + 2), least=1):
            clusters = members[part]
            is_real = places < sizes[clusters, None]
            yield clusters, order[starts[clusters, None] + places * is_real], is_real
