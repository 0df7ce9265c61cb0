"""Everything needed for an interval on any linear contrast of a fit's parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pqstats.arrays import Array, quadratic
from pqstats.estimation.recursion import StageFit
from pqstats.inference.freedom import Reliance, satterthwaite
from pqstats.inference.intervals import Evidence
from pqstats.inference.overshoot import allowance, profile_overshoot
from pqstats.inference.sandwich import Sandwich

# Up to this many cells, every contrast gets its own degrees of freedom. Beyond it the
# coefficients do, and a contrast averages theirs: n effects would otherwise cost n².
EXACT_DF_CELLS = 2048


class Inference(Protocol):
    """The parameters of all stages, the regime's value first."""

    @property
    def params(self) -> Array: ...

    @property
    def bias_aware(self) -> bool: ...

    def covariance(self) -> Array: ...

    def evidence(self, contrasts: Array | None = None, terms: slice = ...) -> Evidence: ...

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
    reliance: Reliance | None = None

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

    def evidence(self, contrasts: Array | None = None, terms: slice = slice(None)) -> Evidence:
        """For `contrasts` (terms, contrasts), or each parameter. `terms` ends with a stage."""
        basis, is_each = self.basis[terms, terms], contrasts is None
        contrasts = np.eye(len(basis)) if contrasts is None else contrasts
        centre = self.estimates[:, terms] @ contrasts
        df = np.where(contrasts != 0, self.resid_df[terms, None], self.resid_df.max()).min(axis=0)
        if self.floor is None:
            se = np.sqrt(quadratic(basis, self.sandwich[:1, terms, terms], contrasts))
            return Evidence(centre[:1], se, df[None], np.zeros_like(se), np.zeros_like(se))
        assert self.bias_net is not None and self.bias_form is not None and self.coef_df is not None
        forms = np.concatenate([self.sandwich, self.floor, self.bias_form])[:, terms, terms]
        roots, fits = np.sqrt(quadratic(basis, forms, contrasts)), len(centre)
        net = self.bias_net[:, terms] @ basis.T @ contrasts
        total = np.maximum(roots[2 * fits :], np.abs(net)).sum(axis=0)
        below, above, dfs = np.zeros((3, 2 * fits, len(df)))
        below[self.plain :: fits] = (total + net.sum(axis=0)) / 2
        above[self.plain :: fits] = (total - net.sum(axis=0)) / 2
        own_df = self.coef_df[terms] if is_each else self._contrast_df(contrasts, terms)
        dfs[:] = np.minimum(own_df, df)
        return Evidence(np.concatenate([centre, centre]), roots[: 2 * fits], dfs, below, above)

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


def measure(
    fits: list[list[StageFit]], plain: int, observed: bool, cov_type: str, bias_aware: bool
) -> Uncertainty:
    trial = fits[0][0].ols.sample.trial
    sandwich = Sandwich(trial, fits, plain, observed, cov_type)
    covariances, size = sandwich.covariances(), trial.slices[-1].stop
    basis, resid_df = np.zeros((size, size)), np.empty(size)
    for fit, own in zip(fits[0], trial.slices):
        stage = fit.ols.stage
        basis[own, own] = stage.basis
        resid_df[own] = fit.ols.normal.nobs[0] - len(stage.x)
        if trial.cluster is not None:
            clusters = np.count_nonzero(np.bincount(trial.cluster, stage.eligible))
            resid_df[own] = max(min(clusters - 1, resid_df[own.start]), 1)
    estimates = np.array([np.concatenate([s.estimate.params[0] for s in fit]) for fit in fits])
    result = Uncertainty(estimates, plain, basis, covariances[0], resid_df)
    if bias_aware:
        result.floor = covariances[1]
        _add_bias(result, sandwich, fits[plain], covariances[:, plain])
        _add_freedom(result, sandwich)
    return result


def _add_bias(result: Uncertainty, sandwich: Sandwich, fit: list[StageFit], covs: Array) -> None:
    nets, forms = [], []
    for stage, own, carried in zip(fit[1:], sandwich.trial.slices[1:], sandwich.carried):
        effects = slice(own.start + stage.ols.stage.n_main, own.stop)
        net, form = allowance(stage, carried, profile_overshoot(stage, covs[:, effects, effects]))
        bread = sandwich.bread[result.plain, :, : own.start]
        nets.append(sandwich.trial.sense * bread @ net)
        forms.append(bread @ form @ bread.T)
    result.bias_net, result.bias_form = np.array(nets), np.array(forms)


def _add_freedom(result: Uncertainty, sandwich: Sandwich) -> None:
    trial, bread = sandwich.trial, sandwich.bread[result.plain]
    sums, kept = np.zeros(1), []
    for block in sandwich.reliance():
        sums = sums + block.sums(result.basis @ bread, trial.n_clusters)
        if len(trial.count) <= EXACT_DF_CELLS:
            kept.append(block)
    result.coef_df = satterthwaite(sums, trial.cluster is not None)
    if kept:
        slopes = bread @ np.concatenate([block.slopes for block in kept], axis=1)
        inflation = np.concatenate([block.inflation for block in kept])
        result.reliance = Reliance(slopes, trial.count, inflation, trial.cluster)
