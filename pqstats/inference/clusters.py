"""Each cluster's contribution to a stage's estimating equations."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pqstats.arrays import Array, blocks, transpose
from pqstats.estimation.trial import Trial


def cluster_scores(trial: Trial, index: int, resid: Array, jackknife: bool) -> Array:
    """Scores (fits, terms, clusters) for residuals (fits, cells).

    With `jackknife` (CR3), each is what leaving that cluster out would change.
    """
    x = trial.stages[index].x
    weight = trial.stages[index].weight * trial.count
    scores = np.empty((trial.n_clusters, len(x), len(resid)))
    identity = np.eye(len(x))
    for clusters, cells, is_real in _by_size(trial, len(x)):
        own = x.T[cells]
        weighted = transpose(own * (weight[cells] * is_real)[..., None])
        score = weighted @ resid.T[cells]
        if jackknife:
            # A damped inverse: what a cluster alone determines, such as its own intercept, adds 0.
            rest = identity - weighted @ own
            score = rest @ np.linalg.solve(rest @ rest + 1e-11 * identity, score)
        scores[clusters] = score
    return scores.T


def _by_size(trial: Trial, terms: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of clusters of similar size, with their cells padded to one length."""
    assert trial.cluster is not None
    sizes = np.bincount(trial.cluster)
    order, starts = np.argsort(trial.cluster), sizes.cumsum() - sizes
    classes = np.ceil(4 * np.log2(sizes))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[members].max())
        for part in blocks(len(members), terms * (terms + len(places)), least=1):
            clusters = members[part]
            is_real = places < sizes[clusters, None]
            yield clusters, order[starts[clusters, None] + places * is_real], is_real
