"""Choosing λ. Every rule picks τ/s, the threshold in units of an effect's typical SE.

"auto" takes τ/s = √(ln n / 8). "cv" minimises the squared error of held-out predictions over a
grid, as in the paper. See "Choosing λ" in docs/mathematics.md.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, divide, dot, gram, matvec, transpose, vecmat
from pqstats.errors import DataError
from pqstats.estimation.penalties import Penalty, PenaltyPath
from pqstats.estimation.recursion import resampled_model
from pqstats.estimation.resamples import draw_folds, resample_patients, split_count, training_draws
from pqstats.estimation.stage_model import Response, StageFit, Tuning

FOLDS, MOST_SPLITS = 5, 20
RATIOS = np.concatenate([np.arange(10) / 10, [1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, 5]])
# Set by simulation: it puts τ a little under one SE at the size of a trial.
AUTO_DIVISOR = 8
# Past this many, equal profiles may not have been merged, so each subject counts as one.
COUNTED_PROFILES = 256
# Once every effect is zero, the curve is flat to this share, and its first point is taken.
FLAT_CURVE = 1e-10


@dataclass(frozen=True)
class Ratio:
    """A threshold of this many typical SEs."""

    value: float


def choose(path: PenaltyPath, rule: str | float | Ratio, seed: int) -> Tuning:
    batch, curve = len(path.fit.coef), None
    if isinstance(rule, float):
        lam = np.full(batch, rule)
        return Tuning(lam, divide(path.threshold(lam), path.typical_se))
    if isinstance(rule, Ratio):
        ratio = np.full(batch, rule.value)
    elif rule == "auto":
        ratio = automatic_ratio(path.fit, path.penalty)
    else:
        curve = cross_validation_curve(path, seed)
        ratio = RATIOS[[lowest_point(curve[1])]]
    return Tuning(path.lam(ratio * path.typical_se), ratio, curve)


def automatic_ratio(fit: StageFit, penalty: Penalty) -> Array:
    """√(ln n / 8), lowered where profiles far outnumber tailoring terms.

    The adaptive lasso's weights then have a heavy tail, from profiles whose unpenalized effect
    is near zero by chance. It multiplies the pull on all effects by about ln(profiles / terms).
    """
    nobs = np.maximum(fit.normal.nobs, 1.0)
    ratio = np.sqrt(np.log(nobs) / AUTO_DIVISOR)
    if penalty.scad:
        # SCAD shrinks effects up to 7.4τ; half the threshold matches the lasso's error.
        return ratio / 2
    _, terms, profiles = fit.stage.choice.tailoring.shape
    crowding = np.log((profiles if profiles <= COUNTED_PROFILES else nobs) / terms)
    return ratio / np.maximum(crowding, 1.0) ** (min(penalty.phi, 2) / 2 / (penalty.phi + 1))


def cross_validation_curve(path: PenaltyPath, seed: int) -> Array:
    """The grid of λ, and the mean squared error of held-out predictions at each, as two rows."""
    grid, folds = path.lam(RATIOS * path.typical_se), Folds(path.fit, seed)
    solutions = map(folds.fit.normal.unrotate, PenaltyPath(folds.fit, path.penalty).along(grid))
    return np.array([grid, [folds.error(coef) for coef in solutions]])


def lowest_point(errors: Array) -> int:
    return int((errors <= errors.min() * (1 + FLAT_CURVE)).argmax())


class Folds:
    """Repeated five-fold splits of one stage. `fit` is the batch of unpenalized training fits."""

    def __init__(
        self, study: StageFit, seed: int, most_splits: int = MOST_SPLITS, unit: Array | None = None
    ) -> None:
        """`unit` (patients,) numbers the sampled units, if not as the trial does."""
        trial, stage = study.trial, study.stage
        unit = trial.units() if unit is None else unit
        used = trial.on_patients(stage.eligible[0])
        folds = min(FOLDS, int(np.count_nonzero(np.bincount(unit, used))))
        if folds < 2:
            raise DataError(
                "Cross-validation needs at least two clusters at each stage. Use lam='auto' or "
                "select=True."
            )
        rng = np.random.default_rng([seed, study.model.index])
        self._study, self._splits = study, split_count(int(study.normal.nobs[0]), most_splits)
        fold = np.array([draw_folds(unit, used, folds, rng) for _ in range(self._splits)])
        training = resample_patients(trial, training_draws(fold, folds))

        # Rows that stand for cells have other rewards in each fold, and the response follows.
        slopes = study.response.slopes
        shift = sum(slopes[t] * (training.rewards[t] - trial.rewards[t]) for t in slopes)
        response = Response(study.response.values + shift, slopes)
        self.fit = resampled_model(study, training, keep_effects=False).fit(response)

        # Held-out sums are the whole sample's less the training folds', under the study's weights.
        weight, information = training.count * stage.weight, self.fit.normal.information
        if self.fit.normal.weight is not study.normal.weight:
            information = gram(stage.x, training.count * study.normal.weight)
        self._information = study.normal.information - information
        self._training_resid = weight * (study.resid() + shift)
        self._score = -vecmat(self._training_resid, transpose(stage.x))

    def error(self, coef: Array) -> float:
        """The mean squared error of the folds' `coef` (batch, terms) on their held-out patients.

        Under a link it is their deviance, to second order about the study's fit.
        """
        change = coef - self._study.coef
        excess = dot(change, matvec(self._information, change) - 2 * self._score).sum()
        return float(self._mean_error(excess))

    def errors_of_params(self, by_fold: Iterable[Array]) -> Array:
        """The same (estimates,), given each fold's estimates (estimates, terms) of `params`."""
        study, excess = self._study, np.zeros(())
        resid = study.model.normal.row_weight * study.resid() - self._training_resid
        weight = (study.trial.count - self.fit.trial.count) * study.normal.weight
        for params, fold_resid, fold_weight in zip(by_fold, resid, weight):
            change = (params - study.params) @ study.columns[0]
            excess = excess + change**2 @ fold_weight - 2 * change @ fold_resid
        return self._mean_error(excess)

    def _mean_error(self, excess: Array) -> Array:
        """From the held-out loss in excess of that of the study's own fit."""
        study, nobs = self._study, self._study.normal.nobs[0]
        in_sample = study.scale[0] * (nobs - study.stage.n_terms) / nobs
        return in_sample + excess / self._splits / study.normal.total[0]
