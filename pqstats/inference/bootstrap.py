"""The bootstrap. A resample is a vector of counts over the design that was built once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pqstats.arrays import Array, dot, gram, transpose
from pqstats.estimation.methods import HardMax
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.trial import Trial

# An effect that is not significant at this level counts as possibly zero, as in R's qLearn.
PRETEST = 0.001
XI_GRID = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)


@dataclass
class Draws:
    params: Array  # (resamples, terms)
    deficient: Array  # (resamples,)
    inner: Array | None = None  # (resamples, terms): a summary of each one's own resamples


class Resampler:
    """Refits one method to resamples of rows, or of whole clusters."""

    def __init__(self, trial: Trial, method: HardMax, observed: bool, params: Array) -> None:
        self.trial, self._method, self._observed, self.params = trial, method, observed, params
        self.n_units = trial.n_units
        plain = recurse(Sample(trial), HardMax(), observed)
        self._anchors = [fit.ols.coef[0] for fit in plain]
        self.irregular = float(_irregular_share(plain)[0])
        # Resamples solved together: enough to spread numpy's overhead, few enough for the cache.
        numbers = trial.n_rows + trial.n_cells * trial.slices[-1].stop
        self.batch = int(np.clip(2**20 // numbers, 1, 2500))

    def size(self, irregular: Array | float, xi: float) -> Array:
        """m = ⌈n^(1 - p·ξ/(1 + ξ))⌉."""
        return np.ceil(self.n_units ** (1 - irregular * xi / (1 + xi)) - 1e-9).astype(int)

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
        sizes = self.size(
            _irregular_share(recurse(self._sample(picks), HardMax(), self._observed)), xi
        )
        covered = []
        for own, size, params in zip(picks, sizes, self._refit(picks).params):
            lower, upper = hybrid(params, self._nested(own[None], size, inner, rng)[0], alpha)
            covered.append((lower <= self.params) & (self.params <= upper))
        return np.array(covered)

    def _nested(self, picks: Array, size: int, inner: int, rng: np.random.Generator) -> Array:
        """Estimates (outer, inner, terms) on resamples of each row of `picks`."""
        parts = []
        for start in range(0, inner, self.batch):
            shape = (min(self.batch, inner - start), size)
            chosen = [own.take(rng.integers(self.n_units, size=shape)) for own in picks]
            parts.append(
                self._refit(np.concatenate(chosen)).params.reshape(len(picks), shape[0], -1)
            )
        return np.concatenate(parts, axis=1)

    def _sample(self, picks: Array) -> Sample:
        flat = picks + self.n_units * np.arange(len(picks))[:, None]
        counts = np.bincount(flat.ravel(), minlength=len(picks) * self.n_units).astype(float)
        counts = counts.reshape(len(picks), -1)
        if self.trial.cluster is not None:
            counts = counts.take(self.trial.cluster, axis=1)
        return Sample(self.trial, counts, self._anchors)

    def _refit(self, picks: Array) -> Draws:
        fits = recurse(self._sample(picks), self._method, self._observed)
        params = np.concatenate([fit.estimate.params for fit in fits], axis=1)
        return Draws(params, np.any([fit.ols.normal.ridge > 0 for fit in fits], axis=0))


def percentile(draws: Array, alpha: float) -> tuple[Array, Array]:
    lower, upper = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
    return lower, upper


def hybrid(params: Array, draws: Array, alpha: float) -> tuple[Array, Array]:
    lower, upper = percentile(draws, alpha)
    return 2 * params - upper, 2 * params - lower


def calibrated(draws: Array, below: Array, alpha: float) -> tuple[Array, Array]:
    """The percentile interval, at the levels that would have covered within the resamples."""
    levels = np.column_stack(percentile(below, alpha))
    lower, upper = np.transpose([np.quantile(own, at) for own, at in zip(draws.T, levels)])
    return lower, upper


def _irregular_share(fits: list[StageFit]) -> Array:
    """The largest share, over penalized stages, of subjects with no clearly best arm (HC1)."""
    shares = []
    for fit in fits[2:] or fits[1:]:
        ols, normal, choice = fit.ols, fit.ols.normal, fit.ols.stage.choice
        noise = ols.noise
        if ols.sample.trial.cluster is None:
            squares = normal.unit_weight**2 * np.abs(ols.sample.count * ols.resid**2 + ols.within)
            small_sample = normal.nobs / np.maximum(normal.nobs - ols.stage.n_terms, 1)
            meat = gram(ols.stage.x, squares * small_sample[:, None])
            noise = normal.root @ meat @ transpose(normal.root)
        variance = choice.variances(ols.pair_maps, noise[:, None, ols.effects, ols.effects])[:, 0]
        with_best = fit.policy[:, choice.coding.first] | fit.policy[:, choice.coding.second]
        unclear = ols.half_effects**2 <= ndtri(1 - PRETEST / 2) ** 2 * variance
        irregular = (unclear & with_best & choice.open_pairs).any(axis=1)
        shares.append(dot(irregular, choice.by_profile(normal.weight)) / normal.total)
    return np.max(shares, axis=0)
