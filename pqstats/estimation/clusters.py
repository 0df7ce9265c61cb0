"""Scores of whole clusters, for the meat.

A cluster's score at a stage is s_g = Σ sᵢ over its patients (CR0). With G clusters, n patients and
p terms, CR1 multiplies it by √(G/(G − 1) · (n − 1)/(n − p)). CR3, the cluster jackknife, takes

    L·(I − Z_g·Z_g')⁻¹·L⁻¹·s_g,

where Z_g holds the cluster's columns √W·L⁻¹x, with L as in normal.py. That is what leaving the
cluster out would change (Bell and McCaffrey, 2002, Survey Methodology 28).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pqstats.arrays import ALL, Array, blocks, divide, sum_by, transpose
from pqstats.estimation.normal import NormalEquations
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
    trial = systems[0][0].trial
    assert trial.cluster is not None
    # Fits that share their normal equations share the costly part.
    groups: dict[tuple[int, NormalEquations], list[int]] = defaultdict(list)
    for system, fits in enumerate(systems):
        for stage, fit in enumerate(fits):
            groups[stage, fit.normal].append(system)
    jackknives = [
        (members, trial.slices[stage], _Jackknife([systems[k][stage] for k in members]))
        for (stage, _), members in groups.items()
    ]
    for clusters, rows, is_real in _by_size(trial.cluster, trial.slices[-1].stop):
        scores = np.empty((len(systems), 1, trial.slices[-1].stop, len(clusters)))
        for members, terms, jackknife in jackknives:
            scores[members, 0, terms] = jackknife.scores(rows, is_real)
        for system, stacked in enumerate(scores):
            yield system, clusters, stacked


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


class _Jackknife:
    """CR3 for some fits of one stage, which share their normal equations."""

    def __init__(self, fits: Sequence[StageFit]) -> None:
        normal, prior = fits[0].normal, fits[0].model.normal
        self._columns, self._root = normal.rotated_columns()[0], np.sqrt(normal.row_weight[0])
        self._lower = np.linalg.inv(normal.root[0])
        # So that a patient's score is L·z·residual.
        self._resid = np.concatenate([fit.resid() for fit in fits])
        self._resid *= divide(prior.row_weight, self._root)

    def scores(self, rows: Array, is_real: Array) -> Array:
        """The scores (fits, terms, clusters).

        `rows` (clusters, places) holds each cluster's rows, padded where `is_real` is false.
        """
        z = (self._columns.take(rows, axis=1) * (self._root.take(rows) * is_real)).swapaxes(0, 1)
        resid = np.moveaxis(self._resid.take(rows, axis=1), 0, -1)
        # (I − ZZ')⁻¹Z = Z(I − Z'Z)⁻¹, so solve in the smaller of the two dimensions.
        if rows.shape[1] < len(self._columns):
            return self._lower @ (z @ _left_out(transpose(z) @ z, resid)).T
        return self._lower @ _left_out(z @ transpose(z), z @ resid).T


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
