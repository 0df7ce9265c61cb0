"""Everything needed for an interval on any linear contrast c'θ of a fit's parameters.

Each variance is a quadratic form u'Mu in u = basis'·c, so a contrast needs no patient's values.
So is the bound U in the bias allowance, which sums over the later stages:

    B± = ½ Σ (U ± Σ cᵢbᵢ),      U² = u'·bias_form·u,      Σ cᵢbᵢ = bias_net'·u.

See "The default interval" in docs/mathematics.md.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pqstats.arrays import Array, divide, quadratic
from pqstats.inference.guard import guard, joint_guard, joint_variance, variance_near_ties
from pqstats.inference.intervals import Contrasts
from pqstats.inference.satterthwaite import OutcomeWeights, approximate_joint_df


class Inference(Protocol):
    """The parameters of all stages, the regime's value first."""

    @property
    def params(self) -> Array: ...

    @property
    def bias_aware(self) -> bool: ...

    def covariance(self) -> Array: ...

    def contrasts(
        self, contrasts: Array | None = None, terms: slice = ..., floor_weight: float | None = None
    ) -> Contrasts: ...

    def joint_df(self, constraints: Array, rank: int, terms: slice) -> tuple[float, float]: ...

    def unpenalized(self) -> Inference: ...

    def without_rows(self) -> Inference: ...


@dataclass
class Uncertainty:
    """The estimates and covariances of the reported, unpenalized and optimistic fits.

    The reported fit is number 0, and the unpenalized one number `hard_max`. An optimistic one, if
    any, comes last. Covariances and biases are on orthonormal columns, which keeps them well
    conditioned; the parameters are ``basis @`` those.
    """

    estimates: Array  # (fits, terms)
    hard_max: int
    basis: Array  # (terms, terms)
    sandwich: Array  # (fits, terms, terms)
    resid_df: Array  # (terms,)
    # The rest is None for Wald intervals.
    floor: Array | None = None  # (fits, terms, terms): the covariance under constant noise
    coef_df: Array | None = None  # (terms,): each parameter's ν
    bias_net: Array | None = None  # (stages, terms)
    bias_form: Array | None = None  # (stages, terms, terms)
    outcome_weights: OutcomeWeights | None = None  # None too in large studies, and without the data
    # The unpenalized fit's L. None too with clusters, with slight leverages, and in format 1.
    leveraged: Array | None = None  # (terms, terms)

    @property
    def params(self) -> Array:
        return self.estimates[0]

    @property
    def bias_aware(self) -> bool:
        return self.floor is not None

    @property
    def clustered(self) -> bool:
        """Of a bias-aware fit, where only clusters leave out the optimistic fit."""
        return len(self.estimates) == self.hard_max + 1

    def covariance(self) -> Array:
        return self.basis @ self.sandwich[0] @ self.basis.T

    def unpenalized(self) -> Uncertainty:
        rest = slice(self.hard_max, None)
        floor = None if self.floor is None else self.floor[rest]
        return replace(
            self,
            estimates=self.estimates[rest],
            hard_max=0,
            sandwich=self.sandwich[rest],
            floor=floor,
        )

    def without_rows(self) -> Uncertainty:
        return replace(self, outcome_weights=None)

    def contrasts(
        self,
        contrasts: Array | None = None,
        terms: slice = slice(None),
        floor_weight: float | None = None,
    ) -> Contrasts:
        """For `contrasts` (terms, contrasts), or each parameter. `terms` ends with a stage.

        A joint test has its own guard, and gives the `floor_weight` to use in place of this one.
        """
        basis, is_each = self.basis[terms, terms], contrasts is None
        contrasts = np.eye(len(basis)) if contrasts is None else contrasts
        estimates = self.estimates[:, terms] @ contrasts
        df = self._resid_df(contrasts, terms)
        sandwich = quadratic(basis, self.sandwich[:, terms, terms], contrasts)
        bse = np.sqrt(sandwich[0])
        if self.floor is None:
            return Contrasts.wald(estimates[0], bse, df)
        assert self.coef_df is not None
        parts = slice(self.hard_max, None)
        floor = quadratic(basis, self.floor[parts, terms, terms], contrasts)
        contrast_df = self.coef_df[terms] if is_each else self._contrast_df(contrasts, terms)
        below, above = self._allowance(contrasts, terms)
        if floor_weight is None:
            leveraged = None
            if self.leveraged is not None:
                leveraged = quadratic(basis, self.leveraged[terms, terms], contrasts)
            variance, df, guarded = guard(sandwich[parts], floor, contrast_df, df, leveraged)
            least = variance_near_ties(sandwich[parts], floor, contrast_df, below + above)
            variance = np.maximum(variance, least)
        else:
            variance = joint_variance(sandwich[parts], floor, contrast_df, floor_weight)
            guarded = variance[0] > sandwich[self.hard_max]
        return Contrasts(
            estimates[0], bse, estimates[parts], np.sqrt(variance), df[None], below, above, guarded
        )

    def joint_df(self, constraints: Array, rank: int, terms: slice) -> tuple[float, float]:
        """η for `constraints` (constraints, terms), and the weight of the floor in their test."""
        assert self.bias_form is not None
        resid_df = float(self._resid_df(constraints.T, terms).min())
        if self.outcome_weights is not None:
            weights = replace(self.outcome_weights, slopes=self.outcome_weights.slopes[terms])
            df = weights.joint_df(constraints @ self.basis[terms, terms], rank)
        elif self.clustered:
            # Every cluster informs every constraint, so η is about their harmonic mean.
            inverse_df = float(np.mean(1 / self._contrast_df(constraints.T, terms)))
            df = float(divide(1.0, inverse_df, otherwise=np.inf))
        else:
            df = approximate_joint_df(self._contrast_df(constraints.T, terms), rank, resid_df)
        # Only the terms of stages before the last have any bias to allow for.
        is_earlier = self.bias_form[:, terms, terms].any(axis=(0, 1))
        return joint_guard(min(df, resid_df), self.clustered, constraints[:, is_earlier].any())

    def _resid_df(self, contrasts: Array, terms: slice) -> Array:
        """The least residual df of the stages that each contrast involves."""
        involved = np.where(contrasts != 0, self.resid_df[terms, None], self.resid_df.max())
        return involved.min(axis=0)

    def _allowance(self, contrasts: Array, terms: slice) -> tuple[Array, Array]:
        """B⁺ and B⁻."""
        assert self.bias_net is not None and self.bias_form is not None
        basis = self.basis[terms, terms]
        net = self.bias_net[:, terms] @ basis.T @ contrasts
        bound = np.sqrt(quadratic(basis, self.bias_form[:, terms, terms], contrasts))
        total, net = np.maximum(bound, np.abs(net)).sum(axis=0), net.sum(axis=0)
        return (total + net) / 2, (total - net) / 2

    def _contrast_df(self, contrasts: Array, terms: slice) -> Array:
        """ν, or without the aᵢ a harmonic mean of the coefficients' ν, weighted by variance."""
        assert self.coef_df is not None and self.floor is not None
        basis = self.basis[terms, terms]
        if self.outcome_weights is not None:
            weights = replace(self.outcome_weights, slopes=self.outcome_weights.slopes[terms])
            return weights.df(contrasts.T @ basis)
        variance = np.einsum("ij,ij->i", basis @ self.floor[self.hard_max, terms, terms], basis)
        shares = variance[:, None] * contrasts**2
        return divide(shares.sum(axis=0), (1 / self.coef_df[terms]) @ shares, otherwise=np.inf)
