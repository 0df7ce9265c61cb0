"""Choosing λ. Every rule picks τ/s, the threshold in units of an effect's typical SE."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, dot, gram, matvec
from pqstats.errors import DataError
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.penalties import Penalty, PenaltyPath
from pqstats.estimation.sample import Sample

FOLDS = 5
# Past this many, equal profiles may not have been merged, so each subject counts as one.
COUNTED_PROFILES = 256
RATIOS = np.concatenate([np.arange(10) / 10, [1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, 5]])


@dataclass(frozen=True)
class Ratio:
    """A threshold of this many typical SEs."""

    value: float


@dataclass
class Tuning:
    """The λ of each resample, and what lay behind it."""

    lam: Array
    ratio: Array
    curve: Array | None = None  # rows: λ, and the mean squared error of prediction


def choose(path: PenaltyPath, rule: str | float | Ratio, seed: int) -> Tuning:
    ols, curve = path.ols, None
    if isinstance(rule, float):
        lam = np.full(len(ols.coef), rule)
        return Tuning(lam, path.threshold(lam) / (ols.typical_se + 1e-300))
    if isinstance(rule, Ratio):
        ratio = np.full(len(ols.coef), rule.value)
    elif rule == "auto":
        ratio = automatic_ratio(ols, path.penalty)
    else:
        grid = path.lam(RATIOS * ols.typical_se)
        curve = np.array([grid, cross_validate(ols, path.penalty, grid, seed)])
        # Once every effect is zero the curve is flat but for rounding: take its first point.
        lowest = curve[1] <= curve[1].min() * (1 + 1e-10)
        ratio = RATIOS[[lowest.argmax()]]
    return Tuning(path.lam(ratio * ols.typical_se), ratio, curve)


def automatic_ratio(ols: LeastSquares, penalty: Penalty) -> Array:
    """√(ln n / 8), lowered where profiles far outnumber tailoring terms.

    The adaptive lasso's weights then have a heavy tail, from profiles whose unpenalized effect
    is near zero by chance. It multiplies the pull on all effects by about ln(profiles / terms).
    """
    nobs = np.maximum(ols.normal.nobs, 1.0)
    ratio = np.sqrt(np.log(nobs) / 8)
    if penalty.scad:
        # SCAD shrinks effects up to 7.4τ; half the threshold matches the lasso's error.
        return ratio / 2
    terms, profiles = ols.stage.choice.tailoring.shape[-2:]
    crowding = np.log((profiles if profiles <= COUNTED_PROFILES else nobs) / terms)
    return ratio / np.maximum(crowding, 1.0) ** (min(penalty.phi, 2) / 2 / (penalty.phi + 1))


def split_count(n_rows: int, most: int) -> int:
    """How many random splits to average. One split is unstable at the size of a trial."""
    return max(1, min(most, 2000 * most // n_rows))


def draw_folds(unit: Array, used: Array, folds: int, rng: np.random.Generator) -> Array:
    """A fold for each row. Units stay whole, and those with a `used` row spread evenly."""
    is_used = np.bincount(unit, used) > 0
    order = rng.permutation(len(is_used))
    order = order[np.argsort(~is_used[order], kind="stable")]
    fold = np.empty(len(order), dtype=int)
    fold[order] = np.arange(len(order)) % folds
    return fold[unit]


def training_counts(fold: Array, folds: int) -> Array:
    """For each split in `fold` (splits, rows) and each of its folds, 1 for the rows outside it."""
    return (fold[:, None] != np.arange(folds)[:, None]).reshape(-1, fold.shape[1]).astype(float)


def cross_validate(ols: LeastSquares, penalty: Penalty, grid: Array, seed: int) -> Array:
    """The mean squared error of held-out predictions at each λ."""
    trial, stage = ols.sample.trial, ols.stage
    unit, used = trial.units(), trial.on_rows(stage.eligible)
    folds = min(FOLDS, int(np.count_nonzero(np.bincount(unit, used))))
    if folds < 2:
        raise DataError("lam='cv' needs at least two clusters at each stage. Use lam='auto'.")
    rng = np.random.default_rng([seed, ols.index])
    splits = split_count(int(ols.normal.nobs[0]), most=20)
    fold = np.array([draw_folds(unit, used, folds, rng) for _ in range(splits)])
    counts = training_counts(fold, folds)

    sample = Sample(trial, counts, [ols.without_effects] * len(trial.stages))
    shift = np.einsum("rbc,rbc->bc", ols.loading, sample.mean - ols.sample.mean)
    path = PenaltyPath(LeastSquares(sample, ols.index, ols.response + shift, ols.loading), penalty)

    # Held-out sums are the whole sample's less the training folds', under the study's weights.
    weight = sample.count * stage.weight
    normal = sample.normal(ols.index)
    held_gram = ols.normal.gram - (gram(stage.x, weight) if trial.nuisances else normal.gram)
    held_score = -(weight * (ols.resid + shift)) @ stage.x.T
    errors = []
    for lam in grid:
        change = path.ols.unrotate(path.solve(np.full(len(counts), lam))) - ols.coef
        errors.append(dot(change, matvec(held_gram, change) - 2 * held_score).sum() / splits)
    nobs = ols.normal.nobs[0]
    return ols.scale[0] * (nobs - stage.n_terms) / nobs + np.array(errors) / ols.normal.total[0]
