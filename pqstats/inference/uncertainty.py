"""Everything needed for an interval on any linear contrast of a fit's parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pqstats.arrays import Array, quadratic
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
        centre = self.estimates[:, terms] @ contrasts
        df = np.where(contrasts != 0, self.resid_df[terms, None], self.resid_df.max()).min(axis=0)
        if self.floor is None:
            se = np.sqrt(quadratic(basis, self.sandwich[:1, terms, terms], contrasts))
            return Contrasts(centre[:1], se, df[None], np.zeros_like(se), np.zeros_like(se))
        assert self.bias_net is not None and self.bias_form is not None and self.coef_df is not None
        forms, fits = (self.sandwich, self.floor, self.bias_form), len(centre)
        variances = [quadratic(basis, own[:, terms, terms], contrasts) for own in forms]
        roots = np.sqrt(np.concatenate(variances))
        net = self.bias_net[:, terms] @ basis.T @ contrasts
        total = np.maximum(roots[2 * fits :], np.abs(net)).sum(axis=0)
        below, above = np.zeros((2, 2 * fits, len(df)))
        below[self.plain :: fits] = (total + net.sum(axis=0)) / 2
        above[self.plain :: fits] = (total - net.sum(axis=0)) / 2
        own_df = self.coef_df[terms] if is_each else self._contrast_df(contrasts, terms)
        df = np.minimum(own_df, df)[None]
        return Contrasts(np.concatenate([centre, centre]), roots[: 2 * fits], df, below, above)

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
