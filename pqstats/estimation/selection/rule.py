"""The seedless rule for the penalty: an adaptive elastic net on whole terms.

Term g has d_g dimensions, coordinates b_g and standard error s_g. The fit minimises

    ½ Σ_i w_i (Y_i − Q_i)² + Σ_g λ_g ( s_g √d_g ‖b_g‖ + ½ ‖b_g‖² ),

    λ_g = STRENGTH · ln(1 + q) · a_g / v^SIGNAL_POWER,    a_g = 1 / (1 + m_g²),    v = Σ a z² / Σ a.

A pilot group lasso, with thresholds s_g √(d_g ln(1 + terms)), gives each term's size m_g and its
partial score z_g, both in standard errors per dimension. Tailoring terms are one family and main
effects another; q and the sums run over the term's family. So the penalty grows with the number of
candidates, and falls for a term that stands out. It also falls when the terms that do not stand out
hold more than noise, for which v is near 1.

Adaptive weights from a pilot, with a ridge part, follow Zou and Zhang (2009), Annals of Statistics
37, 1733-1751. The form of λ_g and its constants were set by simulation, for low regret.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.selection.group_lasso import GroupLasso
from pqstats.estimation.selection.noise import Noise
from pqstats.estimation.selection.subspaces import Subspaces

# More strength keeps fewer terms, and loses where many terms each tailor a little.
STRENGTH = 0.4
# A power of 1 shrinks dense tailoring too much in large trials.
SIGNAL_POWER = 1.5
# Keeps the penalty finite where every score is zero.
MIN_SIGNAL = 0.1
# Makes the solution unique where terms repeat each other, so that their order cannot matter.
MIN_RIDGE = 1e-6
# With fewer residual degrees of freedom, least squares gives too rough a noise level.
MIN_RESIDUAL_DF = 20
# The pilot and its noise level are refitted in turn until no SE moves by more than this share.
# A term that enters or leaves makes the SEs jump, so the rounds are capped too.
NOISE_TOLERANCE = 0.02
MAX_NOISE_ROUNDS = 20
# Noise below this share of the response's length is rounding error.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Selection:
    """A certified fit.

    Attributes
    ----------
    params : (columns,)
        Coefficients of the original columns; exactly zero for terms that were not kept.
    kept : (terms,) bool
        The terms that entered, their margins and the unpenalized terms.
    size : (terms,)
        ‖b_g‖ / (s_g √d_g), on the scale of a z statistic. It is positive for terms that entered.
    coef : (columns,)
        The coordinates b.
    """

    params: Array
    kept: Array
    size: Array
    coef: Array


@dataclass(frozen=True)
class TermPenalty:
    """A stage's least squares, with each term's standard error s and strength λ, both (terms,).

    `pilot` (columns,) holds the pilot's coordinates.
    """

    space: Subspaces
    se: Array
    strength: Array
    pilot: Array

    def problem(self, multiplier: float = 1.0) -> GroupLasso:
        """The problem with the tailoring terms' λ times `multiplier`."""
        strength = np.where(self.space.terms.tailoring, multiplier, 1.0) * self.strength
        return _problem(self.space, strength * self.se, strength + MIN_RIDGE)

    def fit(self, multiplier: float = 1.0, start: Array | None = None) -> Selection:
        """Solve `problem(multiplier)`, from coordinates `start` or else from the pilot's."""
        coef = self.problem(multiplier).solve(self.pilot if start is None else start)
        size = np.sqrt(self.space.mean_square(coef**2)) / self.se
        return Selection(
            self.space.params(coef), self.space.terms.with_margins(size > 0), size, coef
        )


def choose_penalty(space: Subspaces, noise: Noise) -> TermPenalty:
    """Apply the rule. ``choose_penalty(space, noise).fit()`` is the selected fit."""
    pilot, se = _pilot(space, noise)
    partial_score = pilot + space.design @ space.residual(pilot)
    signal = space.mean_square(partial_score**2) / se**2
    weight = 1 / (1 + space.mean_square(pilot**2) / se**2)
    strength = np.zeros(len(space.terms))
    for is_tailoring in (False, True):
        family = (space.terms.tailoring == is_tailoring) & (space.rank > 0)
        if count := np.count_nonzero(family):
            shares = weight[family]
            mean_signal = max(shares @ signal[family] / shares.sum(), MIN_SIGNAL)
            strength[family] = STRENGTH * np.log1p(count) * shares / mean_signal**SIGNAL_POWER
    return TermPenalty(space, se, strength, pilot)


def _pilot(space: Subspaces, noise: Noise) -> tuple[Array, Array]:
    """The pilot's coordinates (columns,), and the standard errors (terms,) that it used.

    They come from least squares where it leaves enough residuals. Otherwise, and with clusters,
    they come from the pilot's own residuals, as in the scaled lasso of Sun and Zhang (2012),
    Biometrika 99, 879-898, with a degree of freedom taken off for each non-zero coordinate.
    """
    level = np.sqrt(np.log1p(np.count_nonzero(space.rank)))
    ridge = np.full(len(space.terms), MIN_RIDGE)
    floor = ROUNDING * np.sqrt(space.response_squares) or 1.0

    def standard_errors(coef: Array, n_params: float) -> Array:
        return np.maximum(np.sqrt(noise.variance(space, coef, n_params)), floor)

    pilot = np.zeros(len(space.design))
    has_residuals = noise.nobs - space.n_unpenalized - space.rank.sum() >= MIN_RESIDUAL_DF
    first_fit = space.least_squares() if has_residuals else (pilot, space.n_unpenalized)
    updated = standard_errors(*first_fit)
    if has_residuals and not noise.needs_sparse_fit:
        return _problem(space, level * updated, ridge).solve(), updated
    for _ in range(MAX_NOISE_ROUNDS):
        se = updated
        pilot = _problem(space, level * se, ridge).solve(pilot)
        n_params = space.n_unpenalized + space.rank @ (space.terms.total(pilot**2) > 0)
        updated = standard_errors(pilot, n_params)
        if np.abs(updated / se - 1).max() <= NOISE_TOLERANCE:
            break
    return pilot, se


def _problem(space: Subspaces, threshold: Array, ridge: Array) -> GroupLasso:
    """The group lasso with these thresholds (terms,) per root of a term's dimension."""
    scaled = threshold * np.sqrt(space.rank)
    return GroupLasso(space.design, space.response, space.terms.term, scaled, ridge)
