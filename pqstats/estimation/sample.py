"""A batch of reweightings of a study's rows, reduced to what least squares needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pqstats.arrays import Array, gram, vecmat
from pqstats.estimation.trial import Trial

# The study's own cross-product is the identity, so these are relative to it.
SINGULAR = 1e-8
RIDGE = 1e-4


@dataclass
class Normal:
    """One stage's factored normal equations."""

    unit_weight: Array  # (batch or 1, cells): the weight of one row
    weight: Array  # (batch, cells): the weight of all of a cell's rows
    gram: Array  # (batch, terms, terms)
    root: Array  # inverse of the lower Cholesky factor of gram
    ridge: Array  # (batch,), positive where the resample lost rank
    total: Array  # (batch,) total weight
    nobs: Array  # (batch,)


class Sample:
    """The study itself, each study of a stack, or one resample for each row of `counts`.

    Parameters
    ----------
    counts : (batch, rows) or (batch, cells), optional
        How often each row, or each whole cell, is drawn.
    anchors : list of arrays, optional
        Per stage, coefficients to fall back on in directions that a resample leaves undetermined.
    """

    def __init__(
        self, trial: Trial, counts: Array | None = None, anchors: list[Array] | None = None
    ) -> None:
        self.trial, self.anchors, self.resampled = trial, anchors, counts is not None
        self.count, self.mean, self.scatter = np.atleast_2d(trial.count), trial.mean, trial.scatter
        if counts is not None and counts.shape[1] > trial.n_cells:
            self.count, self.mean, self.scatter = _cell_moments(trial, counts)
        elif counts is not None:
            self.count = counts * trial.count
            self.scatter = None if trial.scatter is None else counts * trial.scatter
        self._normal: dict[int, Normal] = {}

    def normal(self, index: int) -> Normal:
        if index not in self._normal:
            self._normal[index] = self._factor(index)
        return self._normal[index]

    def _factor(self, index: int) -> Normal:
        stage = self.trial.stages[index]
        unit_weight = self._unit_weight(index)
        one_row_each = self.trial.cell is None and not self.resampled
        weight = unit_weight if one_row_each else self.count * unit_weight
        products = gram(stage.x, weight)
        ridge = np.zeros(len(weight))
        if self.resampled:
            identity = np.eye(stage.n_terms)
            lower = np.linalg.cholesky(products + 1e-12 * identity)
            lost = np.einsum("bii->bi", lower).min(axis=1) ** 2 < SINGULAR
            ridge[lost] = RIDGE
            lower[lost] = np.linalg.cholesky(products[lost] + RIDGE * identity)
        else:
            lower = np.linalg.cholesky(products)
        total = np.maximum(weight.sum(axis=1), RIDGE)
        nobs = vecmat(self.count, stage.eligible.astype(float)[..., None])[:, 0]
        return Normal(unit_weight, weight, products, np.linalg.inv(lower), ridge, total, nobs)

    def _unit_weight(self, index: int) -> Array:
        """The stage's weights, with their probability models refitted by one Newton step."""
        weight = np.atleast_2d(self.trial.stages[index].weight)
        for nuisance in self.trial.nuisances if self.resampled else ():
            if index in nuisance.stages:
                change = self.count / self.count.mean(axis=1, keepdims=True) - 1
                step = change @ nuisance.influence.T @ nuisance.log_slope
                weight = weight * np.exp(np.clip(step, -3, 3))
        return weight


def _cell_moments(trial: Trial, counts: Array) -> tuple[Array, Array, Array]:
    deviations, rows, cells = trial.deviations, trial.n_rows, trial.n_cells
    n_rewards = len(deviations)
    products = (deviations[:, None] * deviations).reshape(-1, rows)
    powers = np.vstack([np.ones(rows), deviations, products])
    places = trial.on_rows(np.arange(len(powers) * cells).reshape(-1, cells))
    adder = sparse.csc_array(
        (powers.T.ravel(), places.T.ravel(), np.arange(rows + 1) * len(powers)),
        shape=(len(powers) * cells, rows),
    )
    sums = (adder @ counts.T).reshape(len(powers), cells, -1).swapaxes(1, 2).copy()
    count, first = sums[0], sums[1 : 1 + n_rewards]
    shift = first / np.where(count > 0, count, 1.0)
    scatter = sums[1 + n_rewards :].reshape(n_rewards, *first.shape) - first[:, None] * shift
    return count, trial.mean + shift, scatter
