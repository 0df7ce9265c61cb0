"""The bootstrap. A resample is a vector of counts over the design that was built once.

The m-out-of-n bootstrap draws m = ⌈n^(1 − p·ξ/(1 + ξ))⌉ units, where p is the share of subjects
with no clearly best arm (Chakraborty, Laber and Zhao, 2013, Biometrics 69). The double bootstrap
calibrates the percentile interval's levels on resamples of each resample.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pqstats.arrays import Array, dot
from pqstats.estimation.estimators import best_policy, hard_max
from pqstats.estimation.precision import effect_variance, robust_covariance
from pqstats.estimation.recursion import Estimator, Recursion, recurse
from pqstats.estimation.resamples import resample_patients, resample_rows
from pqstats.estimation.stage_model import StageModel

# An effect that is not significant at this level counts as possibly zero, as in R's qLearn.
PRETEST = 0.001
XI_GRID = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)
# Resamples are solved together: enough to spread numpy's overhead, few enough for the cache.
NUMBERS_PER_BATCH, LARGEST_BATCH = 2**20, 2500
# Keeps a power that is a whole number from being rounded up past itself.
POWER_ROUNDING = 1e-9


@dataclass
class Draws:
    params: Array  # (resamples, terms)
    deficient: Array  # (resamples,)
    inner: Array | None = None  # (resamples, terms): a summary of each one's own resamples


class Resampler:
    """Refits one method to resamples of rows, or of whole clusters."""

    def __init__(self, models: list[StageModel], estimator: Estimator, params: Array) -> None:
        self.trial = trial = models[0].trial
        self._estimator, self._hard_max = estimator, hard_max(estimator.observed)
        self.params, self.n_units = params, trial.n_units
        self._unpenalized = recurse(models, self._hard_max)
        self.irregular = float(_irregular_share(self._unpenalized)[0])
        numbers = trial.n_patients + trial.n_distinct * trial.slices[-1].stop
        self.batch = int(np.clip(NUMBERS_PER_BATCH // numbers, 1, LARGEST_BATCH))

    def size(self, irregular: Array | float, xi: float) -> Array:
        """m, for the share `irregular`."""
        return np.ceil(self.n_units ** (1 - irregular * xi / (1 + xi)) - POWER_ROUNDING).astype(int)

    def single(self, size: int, resamples: range, rng: np.random.Generator) -> Draws:
        return self._refit(rng.integers(self.n_units, size=(len(resamples), size)))

    def double(self, inner: int, resamples: range, rng: np.random.Generator) -> Draws:
        """Also find the share of each resample's own resamples that lie below the estimate."""
        picks = rng.integers(self.n_units, size=(len(resamples), self.n_units))
        draws = self._refit(picks)
        nested = self._nested(picks, self.n_units, inner, rng)
        # Penalized estimates often equal the study's exactly, at zero.
        draws.inner = 0.5 + np.sign(self.params - nested).mean(axis=1) / 2
        return draws

    def covers(
        self, xi: float, inner: int, alpha: float, resamples: range, rng: np.random.Generator
    ) -> Array:
        """Whether each resample's own m-out-of-n interval holds the study's estimate."""
        picks = rng.integers(self.n_units, size=(len(resamples), self.n_units))
        sizes = self.size(_irregular_share(recurse(self._models(picks), self._hard_max)), xi)
        covered = []
        for units, size, params in zip(picks, sizes, self._refit(picks).params):
            lower, upper = hybrid(params, self._nested(units[None], size, inner, rng)[0], alpha)
            covered.append((lower <= self.params) & (self.params <= upper))
        return np.array(covered)

    def _nested(self, picks: Array, size: int, inner: int, rng: np.random.Generator) -> Array:
        """Estimates (outer, inner, terms) on resamples of each row of `picks`."""
        parts = []
        for start in range(0, inner, self.batch):
            shape = (min(self.batch, inner - start), size)
            chosen = [units.take(rng.integers(self.n_units, size=shape)) for units in picks]
            parts.append(
                self._refit(np.concatenate(chosen)).params.reshape(len(picks), shape[0], -1)
            )
        return np.concatenate(parts, axis=1)

    def _models(self, picks: Array) -> list[StageModel]:
        """The stage models for the resamples that draw the units in `picks` (batch, m)."""
        trial, flat = self.trial, picks + self.n_units * np.arange(len(picks))[:, None]
        draws = np.bincount(flat.ravel(), minlength=len(picks) * self.n_units).astype(float)
        draws = draws.reshape(len(picks), -1)
        if trial.cluster is None:
            resamples = resample_patients(trial, draws)
        else:
            resamples = resample_rows(trial, draws.take(trial.cluster, axis=1))
        return self._unpenalized.resampled_models(resamples, keep_effects=True)

    def _refit(self, picks: Array) -> Draws:
        recursion = recurse(self._models(picks), self._estimator)
        deficient = np.any([fit.normal.ridge > 0 for fit in recursion.fits], axis=0)
        return Draws(recursion.params, deficient)


def percentile(draws: Array, alpha: float) -> tuple[Array, Array]:
    lower, upper = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
    return lower, upper


def hybrid(params: Array, draws: Array, alpha: float) -> tuple[Array, Array]:
    lower, upper = percentile(draws, alpha)
    return 2 * params - upper, 2 * params - lower


def calibrated(draws: Array, below: Array, alpha: float) -> tuple[Array, Array]:
    """The percentile interval, at the levels that would have covered within the resamples."""
    levels = np.column_stack(percentile(below, alpha))
    lower, upper = np.transpose([np.quantile(term, at) for term, at in zip(draws.T, levels)])
    return lower, upper


def _irregular_share(recursion: Recursion) -> Array:
    """p (batch,): the largest share, over penalized stages, with no clearly best arm."""
    shares = []
    for fit in recursion.fits[2:] or recursion.fits[1:]:
        choice, best = fit.stage.choice, best_policy(fit).weights
        variance = effect_variance(fit, robust_covariance(fit))
        unclear = fit.half_effects() ** 2 <= ndtri(1 - PRETEST / 2) ** 2 * variance
        with_best = best[:, choice.coding.first] | best[:, choice.coding.second]
        irregular = (unclear & with_best & choice.open_pairs).any(axis=1)
        shares.append(dot(irregular, choice.by_profile(fit.normal.row_weight)) / fit.normal.total)
    return np.max(shares, axis=0)
