"""The meat of the sandwich where whole clusters are sampled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pqstats.arrays import Array, blocks, outer_sum, sum_by, transpose
from pqstats.estimation.recursion import StageFit


def cluster_meat(
    fits: list[list[StageFit]], corrections: list[tuple[Array, Array]], cov_type: str
) -> Array:
    """The sum (fits, terms, terms) of the outer products of the clusters' scores.

    Each of `corrections` is the equations' slope in a probability model, and its influence.
    """
    trial = fits[0][0].ols.sample.trial
    assert trial.cluster is not None
    size, count = trial.slices[-1].stop, trial.n_clusters
    through_models = [(slope, sum_by(trial.cluster, own, count)) for slope, own in corrections]
    meat = np.zeros((len(fits), size, size))
    for clusters, cells, is_real in _by_size(trial.cluster, size):
        scores = np.empty((len(fits), size, len(clusters)))
        for stage, own in zip(zip(*fits), trial.slices):
            ols = stage[0].ols
            scores[:, own] = _scores(stage, cells, is_real, cov_type in ("HC2", "HC3")).T
            if cov_type == "HC1":
                nobs, terms = ols.normal.nobs[0], ols.stage.n_terms
                scores[:, own] *= np.sqrt(count / (count - 1) * (nobs - 1) / (nobs - terms))
        for slope, influence in through_models:
            scores += slope @ influence[:, clusters]
        meat += outer_sum(scores)
    return meat


def _scores(fits: tuple[StageFit, ...], cells: Array, is_real: Array, jackknife: bool) -> Array:
    """One stage's scores (clusters, terms, fits), for `cells` (clusters, places).

    With `jackknife` (CR3), each is what leaving that cluster out would change.
    """
    ols = fits[0].ols
    root = np.sqrt(ols.normal.weight[0].take(cells)) * is_real
    x = ols.stage.x.take(cells, axis=1)
    resid = np.array([fit.ols.response[0].take(cells) for fit in fits])
    resid -= np.tensordot(np.concatenate([fit.estimate.coef for fit in fits]), x, 1)
    x *= root
    x, resid = x.swapaxes(0, 1), np.moveaxis(resid * root, 0, -1)
    if not jackknife:
        return x @ resid
    # The correction can act on the cluster's cells or on the terms, so take the fewer.
    if cells.shape[1] < ols.stage.n_terms:
        return x @ _left_out(transpose(x) @ x, resid)
    return _left_out(x @ transpose(x), x @ resid)


def _left_out(leverage: Array, values: Array) -> Array:
    """Apply (I - leverage)⁻¹, damped so that what a cluster alone determines adds nothing."""
    identity = np.eye(leverage.shape[-1])
    rest = identity - leverage
    return rest @ np.linalg.solve(rest @ rest + 1e-11 * identity, values)


def _by_size(cluster: Array, terms: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of clusters of similar size, with their cells padded to one length."""
    sizes = np.bincount(cluster)
    order, starts = np.argsort(cluster), sizes.cumsum() - sizes
    classes = np.ceil(4 * np.log2(sizes))
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[members].max())
        for part in blocks(len(members), 2 * terms * (len(places) + 2), least=1):
            clusters = members[part]
            is_real = places < sizes[clusters, None]
            yield clusters, order[starts[clusters, None] + places * is_real], is_real
