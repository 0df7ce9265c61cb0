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

from pqstats.arrays import ALL, Array, blocks, consecutive, divide, sum_by, transpose
from pqstats.estimation.normal import NormalEquations
from pqstats.estimation.stage_model import StageFit

# Added to (I − ZZ')², so that a direction which one cluster alone determines adds nothing.
DAMPING = 1e-11
# Below this total leverage, a few terms of I + H + H² + ... give (I − H)⁻¹ to within
# DAMPING, in a third of a solver's time.
SERIES_BELOW = 0.01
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
    batches = list(_by_size(trial.cluster, max(stage.n_terms for stage in trial.stages)))
    slices = consecutive([len(rows) for rows in batches])
    scores = np.empty((len(systems), 1, trial.slices[-1].stop, trial.n_clusters))
    for (stage, _), members in groups.items():
        jackknife = _Jackknife([systems[k][stage] for k in members])
        for rows, clusters in zip(batches, slices):
            scores[members, 0, trial.slices[stage], clusters] = jackknife.scores(rows)
        del jackknife  # it holds a copy of the stage's columns
    order = np.concatenate([trial.cluster[rows[:, 0]] for rows in batches])
    for system, stacked in enumerate(scores):
        yield system, order, stacked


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
        columns = normal.rotated_columns()[0]
        self._lower = np.linalg.inv(normal.root[0])
        # Each row's z and residuals lie together, to be gathered at once. The last row is padding.
        self._table = np.zeros((columns.shape[1] + 1, len(columns) + len(fits)))
        for part in blocks(columns.shape[1], self._table.shape[1]):
            root = np.sqrt(normal.row_weight[0, part])
            # Scaled so that a patient's score is L·z·residual.
            resid = np.vstack([fit.resid(part) for fit in fits])
            resid *= divide(prior.row_weight[0, part], root)
            # Straight into the table, since this is where a clustered fit's memory peaks.
            np.concatenate([columns[:, part] * root, resid], out=self._table[:-1][part].T)

    def scores(self, rows: Array) -> Array:
        """The scores (fits, terms, clusters), given each cluster's `rows` (clusters, places)."""
        table, terms = self._table.take(rows, axis=0), len(self._lower)
        z, resid = transpose(table[..., :terms]), table[..., terms:]
        # (I − ZZ')⁻¹Z = Z(I − Z'Z)⁻¹, so solve in the smaller of the two dimensions.
        if rows.shape[1] < terms:
            return self._lower @ (z @ _left_out(transpose(z) @ z, resid)).T
        products = z @ table
        return self._lower @ _left_out(products[..., :terms], products[..., terms:]).T


def _left_out(leverage: Array, values: Array) -> Array:
    """Apply the damped inverse of I − H, for each cluster's `leverage` H."""
    largest = np.einsum("gii->g", leverage).max(initial=DAMPING)
    if largest < SERIES_BELOW:
        total = values = np.ascontiguousarray(values)
        for _ in range(int(np.log(DAMPING) / np.log(largest))):
            total = values + leverage @ total
        return total
    identity = np.eye(leverage.shape[-1])
    rest = identity - leverage
    return rest @ np.linalg.solve(rest @ rest + DAMPING * identity, values)


def _by_size(cluster: Array, terms: int) -> Iterator[Array]:
    """The rows (clusters, places) of some clusters of similar size, padded with −1."""
    sizes = np.bincount(cluster)
    order, starts = np.append(np.argsort(cluster), -1), sizes.cumsum() - sizes
    classes = np.ceil(CLASSES_PER_DOUBLING * np.log2(sizes))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[members].max())
        for part in blocks(len(members), 2 * terms * (len(places) + 2), least=1):
            clusters = members[part]
            is_real = places < sizes[clusters, None]
            yield order[np.where(is_real, starts[clusters, None] + places, -1)]
