"""Everything needed for an interval on any linear contrast of a fit's parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pqstats.arrays import Array, quadratic
from pqstats.inference.guard import guard
from pqstats.inference.intervals import Contrasts
from pqstats.inference.satterthwaite import OutcomeWeights


class Inference(Protocol):
    """The parameters of all stages, the regime's value first."""

    @property
    def params(self) -> Array: ...

    @property
    def bias_aware(self) -> bool: ...

    def covariance(self) -> Array: ...

    def contrasts(self, contrasts: Array | None = None, terms: slice = ...) -> Contrasts: ...

    def unpenalized(self) -> Inference: ...

    def without_rows(self) -> Inference: ...


@dataclass
class Uncertainty:
    """The fit itself (0), the unpenalized fit (`plain`) and, last, an optimistic one.

    Covariances and biases are on orthonormal columns; parameters are ``basis @`` those.
    """

    estimates: Array  # (fits, terms)
    plain: int
    basis: Array
    sandwich: Array  # (fits, terms, terms)
    resid_df: Array  # (terms,)
    # The rest is None for plain Wald intervals.
    floor: Array | None = None
    coef_df: Array | None = None
    bias_net: Array | None = None  # (stages, terms)
    bias_form: Array | None = None  # (stages, terms, terms)
    reliance: OutcomeWeights | None = None

    @property
    def params(self) -> Array:
        return self.estimates[0]

    @property
    def bias_aware(self) -> bool:
        return self.floor is not None

    def covariance(self) -> Array:
        return self.basis @ self.sandwich[0] @ self.basis.T

    def unpenalized(self) -> Uncertainty:
        rest = slice(self.plain, None)
        floor = None if self.floor is None else self.floor[rest]
        return replace(
            self, estimates=self.estimates[rest], plain=0, sandwich=self.sandwich[rest], floor=floor
        )

    def without_rows(self) -> Uncertainty:
        return replace(self, reliance=None)

    def contrasts(self, contrasts: Array | None = None, terms: slice = slice(None)) -> Contrasts:
        """For `contrasts` (terms, contrasts), or each parameter. `terms` ends with a stage."""
        basis, is_each = self.basis[terms, terms], contrasts is None
        contrasts = np.eye(len(basis)) if contrasts is None else contrasts
        estimates = self.estimates[:, terms] @ contrasts
        involved = np.where(contrasts != 0, self.resid_df[terms, None], self.resid_df.max())
        resid_df = involved.min(axis=0)
        sandwich = quadratic(basis, self.sandwich[:, terms, terms], contrasts)
        bse = np.sqrt(sandwich[0])
        if self.floor is None:
            return Contrasts.wald(estimates[0], bse, resid_df)
        assert self.coef_df is not None
        parts = slice(self.plain, None)
        floor = quadratic(basis, self.floor[parts, terms, terms], contrasts)
        df = self.coef_df[terms] if is_each else self._contrast_df(contrasts, terms)
        variance, df, guarded = guard(sandwich[parts], floor, df, resid_df)
        below, above = self._allowance(contrasts, terms)
        return Contrasts(
            estimates[0], bse, estimates[parts], np.sqrt(variance), df[None], below, above, guarded
        )

    def _allowance(self, contrasts: Array, terms: slice) -> tuple[Array, Array]:
        """B⁺ and B⁻."""
        assert self.bias_net is not None and self.bias_form is not None
        basis = self.basis[terms, terms]
        net = self.bias_net[:, terms] @ basis.T @ contrasts
        bound = np.sqrt(quadratic(basis, self.bias_form[:, terms, terms], contrasts))
        total, net = np.maximum(bound, np.abs(net)).sum(axis=0), net.sum(axis=0)
        return (total + net) / 2, (total - net) / 2

    def _contrast_df(self, contrasts: Array, terms: slice) -> Array:
        assert self.coef_df is not None and self.floor is not None
        basis = self.basis[terms, terms]
        if self.reliance is not None:
            return replace(self.reliance, slopes=self.reliance.slopes[terms]).df(
                contrasts.T @ basis
            )
        variance = np.einsum("ij,ij->i", basis @ self.floor[self.plain, terms, terms], basis)
        shares = (variance[:, None] + 1e-150) * contrasts**2 + 1e-300
        return shares.sum(axis=0) / ((1 / np.minimum(self.coef_df[terms], 1e12)) @ shares)
