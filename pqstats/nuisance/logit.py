"""The weighted multinomial logit, with the influence of each row on its parameters.

With weights v, arm indicators d and probabilities p, the parameters α solve

    Σᵢ vᵢ sᵢ = 0,    sᵢ = (dᵢ - pᵢ) ⊗ xᵢ    (the first level left out).

Where v comes from earlier models with parameters γ, the equations are stacked, and row i moves α by

    H⁻¹ [vᵢ sᵢ + (Σⱼ vⱼ sⱼ ∂log vⱼ/∂γ') · (its influence on γ)],    H = -Σ vᵢ ∂sᵢ/∂α'.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from pqstats.arrays import Array, blocks, cross_sum, divide, spread
from pqstats.estimation.basis import orthonormal_span
from pqstats.estimation.trial import Nuisance

# Information per row, on orthonormal columns, below which a direction is flat.
FLAT = 1e-7
# Newton's method stops after a step that could gain less than this log-likelihood per row.
CONVERGED = 1e-11
# Under separation each step gains a factor of e, so this many reach CONVERGED with room to spare.
MAX_STEPS = 100
# Information per row below which a direction is rounding error, and takes no step.
ROUNDING = 1e-14


@dataclass
class LogitModel:
    """A fitted logit among `levels`. `rows` marks its rows among all of the trial's."""

    rows: Array
    levels: Array
    x: Array  # (terms, its rows)
    weight: Array  # (its rows,), of mean 1
    observed: Array  # (levels, its rows) indicators
    probability: Array  # (levels, its rows)
    weighted_by: Sequence[Nuisance]  # the fitted models behind `weight`

    def derivative(self, by_logit: Array) -> Array:
        """Turn derivatives in each level's logit into derivatives (parameters, all rows)."""
        return spread((by_logit[1:, None] * self.x).reshape(-1, self.x.shape[1]), self.rows)

    def score(self) -> Array:
        """The derivative of the log probability of what was observed."""
        return self.derivative(self.observed - self.probability)

    @cached_property
    def information(self) -> Array:
        return _information(self.x, self.weight, self.probability)

    @property
    def separated(self) -> bool:
        """Whether the likelihood is flat in some direction, so that it has no maximum."""
        return bool(np.linalg.eigvalsh(self.information)[0] < FLAT * len(self.weight))

    @cached_property
    def influence(self) -> Array:
        """(parameters, all rows)"""
        direct = self.derivative((self.observed - self.probability) * self.weight)
        stacked = sum((direct @ m.log_slope.T @ m.influence for m in self.weighted_by), direct)
        # A group in which nobody drops out has no information, and needs none.
        return _inverse(self.information, FLAT * len(self.weight)) @ stacked


def fit_logit(
    rows: Array, x: Array, outcome: Array, weight: Array, weighted_by: Sequence[Nuisance] = ()
) -> LogitModel:
    """Fit by Newton's method. Under separation it stops near the limit, for callers to judge."""
    levels = np.flatnonzero(np.bincount(outcome))
    x, weight, observed = orthonormal_span(x), weight / weight.mean(), outcome == levels[:, None]
    size = len(weight)
    logits = np.zeros(observed.shape)
    probability, fit = np.full(observed.shape, 1 / len(levels)), -size * np.log(len(levels))
    for _ in range(MAX_STEPS):
        score = (((observed[1:] - probability[1:]) * weight) @ x.T).ravel()
        step = _inverse(_information(x, weight, probability), ROUNDING * size) @ score
        change = step.reshape(-1, len(x)) @ x
        logits[1:] += change
        # A step that overshoots is halved until it gains.
        while (tried := _likelihood(logits, observed, weight))[1] < fit - CONVERGED * size:
            change /= 2
            logits[1:] -= change
        probability, fit = tried
        if score @ step < CONVERGED * size:
            break
    return LogitModel(rows, levels, x, weight, observed, probability, weighted_by)


def overlap_weights(probability: Array, arm: Array) -> tuple[Array, Array]:
    """Each row's weight (1/p_given) / Σ(1/p), and its log's derivative in each arm's logit."""
    shares = divide(1.0, probability)
    shares /= shares.sum(axis=0)
    given = arm == np.arange(len(probability))[:, None]
    return np.einsum("ar,ar->r", shares, given), shares - given


def _likelihood(logits: Array, observed: Array, weight: Array) -> tuple[Array, float]:
    """The probabilities, and the log-likelihood."""
    shifted = logits - logits.max(axis=0)
    odds = np.exp(shifted)
    total = odds.sum(axis=0)
    odds /= total
    shifted *= observed
    return odds, float((shifted @ weight).sum() - np.log(total) @ weight)


def _information(x: Array, weight: Array, probability: Array) -> Array:
    """H = Σ v·(diag(p) − pp') ⊗ xx'."""
    levels, terms = len(probability) - 1, len(x)
    total = np.zeros((levels, terms, levels, terms))
    for rows in blocks(len(weight), terms):
        columns, shares = x[:, rows], list(enumerate(probability[1:, rows]))
        for (i, p), (j, q) in combinations_with_replacement(shares, 2):
            total[i, :, j] += cross_sum(columns * (weight[rows] * p * ((i == j) - q)), columns)
            total[j, :, i] = total[i, :, j]
    return total.reshape(levels * terms, -1)


def _inverse(information: Array, least: float) -> Array:
    """The inverse in the directions that have more than the `least` information."""
    values, vectors = np.linalg.eigh(information)
    return vectors * divide(values > least, values) @ vectors.T
