"""Least squares at one stage, for a batch of resamples."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array, dot, gram, matvec, sum_by, transpose, vecmat
from pqstats.estimation.sample import Sample


class LeastSquares:
    """The unpenalized fit of a response on one stage's terms.

    Estimates are held as `rotated` coordinates, in which the loss is the squared distance from
    the solution. Main effects come first, so changing only the effect coordinates refits the
    main effects for free.

    Parameters
    ----------
    response : (batch, cells)
        Cell means.
    loading : (rewards, studies or 1, cells or 1)
        How much of each reward is in the response, which gives its spread within cells.
    """

    def __init__(self, sample: Sample, index: int, response: Array, loading: Array) -> None:
        self.sample, self.index, self.response, self.loading = sample, index, response, loading
        self.stage = stage = sample.trial.stages[index]
        self.normal = normal = sample.normal(index)
        self.effects = slice(stage.n_main, None)
        moments = vecmat(normal.weight * response, transpose(stage.x))
        if sample.anchors is not None:
            moments += normal.ridge[:, None] * sample.anchors[index]
        self.rotated = matvec(normal.root, moments)
        self.coef = self.unrotate(self.rotated)

    @property
    def without_effects(self) -> Array:
        """The study's coefficients with no effects: what a fold assumes of a profile it lacks."""
        return self.coef[0] * (np.arange(self.coef.shape[1]) < self.stage.n_main)

    def unrotate(self, rotated: Array) -> Array:
        """Coefficients on the stage's orthonormal columns."""
        return vecmat(rotated, self.normal.root)

    @cached_property
    def to_params(self) -> Array:
        """The map (batch, terms, terms) from rotated coordinates to parameters."""
        return self.stage.basis @ transpose(self.normal.root)

    @cached_property
    def params(self) -> Array:
        return vecmat(self.coef, transpose(self.stage.basis))

    @property
    def half_effects(self) -> Array:
        choice = self.stage.choice
        return choice.coding.half_effects(choice.tailoring, self.params[:, self.effects])

    @property
    def subjects(self) -> Array:
        """The weight (batch, pairs, profiles) of the subjects to whom a pair was open."""
        choice = self.stage.choice
        return choice.by_profile(self.normal.weight)[:, None] * choice.open_pairs

    @cached_property
    def tie(self) -> Array:
        """The size (batch,) below which a half-effect is rounding error."""
        effects = self.rotated[:, self.effects]
        return np.sqrt(1e-18 * dot(effects, effects) / self.normal.total + self._rounding)

    @cached_property
    def _rounding(self) -> Array:
        """The variance (batch,) that rounding error alone could give the response."""
        return 1e-28 * dot(self.normal.weight * self.response, self.response) / self.normal.total

    @property
    def resid(self) -> Array:
        return self.response - vecmat(self.coef, self.stage.x)

    @cached_property
    def within(self) -> Array | float:
        """Each cell's sum of squares of the response about its mean."""
        if self.sample.scatter is None:
            return 0.0
        return np.einsum("rbc,sbc,rsbc->bc", self.loading, self.loading, self.sample.scatter)

    @cached_property
    def scale(self) -> Array:
        """The residual variance (batch,)."""
        normal = self.normal
        squares = dot(normal.unit_weight, self.sample.count * self.resid**2 + self.within)
        df = np.maximum(normal.nobs - self.stage.n_terms, 1.0)
        return np.maximum(squares / normal.total * normal.nobs / df, self._rounding)

    @cached_property
    def noise(self) -> Array:
        """The classical covariance of `rotated`, allowing for weights and clusters."""
        normal, x, trial = self.normal, self.stage.x, self.sample.trial
        if trial.cluster is not None:
            # A cluster drawn twice counts as two clusters.
            draws = np.sqrt(self.sample.count * trial.count)
            resid = normal.unit_weight * draws * self.resid
            sums = [sum_by(trial.cluster, resid * term, trial.n_clusters) for term in x]
            totals = normal.root @ np.stack(sums, axis=1)
            return totals @ transpose(totals) * trial.n_clusters / (trial.n_clusters - 1)
        if not self.stage.weighted:
            return self.scale[:, None, None] * np.eye(self.stage.n_terms)
        meat = gram(x, normal.weight * normal.unit_weight)
        return self.scale[:, None, None] * (normal.root @ meat @ transpose(normal.root))

    @cached_property
    def pair_maps(self) -> Array:
        """Per pair of arms, the map from a profile to its half-effect's rotated contrast."""
        return (
            self.stage.choice.coding.pair_lift @ self.to_params[:, None, self.effects, self.effects]
        )

    @property
    def effect_variance(self) -> Array:
        """The classical variance of each half-effect."""
        noise = self.noise[:, None, self.effects, self.effects]
        return self.stage.choice.variances(self.pair_maps, noise)[:, 0]

    @cached_property
    def typical_se(self) -> Array:
        """The root mean square (batch,), over subjects, of a half-effect's classical SE."""
        subjects = self.subjects
        total = np.einsum("bpk,bpk->b", subjects, self.effect_variance)
        return np.sqrt(total / np.maximum(np.einsum("bpk->b", subjects), 1e-300))
