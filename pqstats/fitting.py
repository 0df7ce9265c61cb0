"""One fit: estimation and inference on a design."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from pqstats.arrays import Array, divide, dot
from pqstats.design.coder import StageCoder
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.methods import Estimate, HardMax, Optimistic, Oracle, Penalized, Threshold
from pqstats.estimation.penalties import Penalty, PenaltyPath
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.stack import stack
from pqstats.estimation.trial import Trial
from pqstats.estimation.tuning import RATIOS, Ratio, cross_validate
from pqstats.inference.measuring import measure
from pqstats.nuisance.weighting import Propensity
from pqstats.options import Options
from pqstats.preparation import Design
from pqstats.record import Fit, StageRecord
from pqstats.terms import has_constant


def make_penalty(options: Options) -> Penalty:
    exact = options.solver == "exact"
    return Penalty(options.penalty == "scad", options.phi, exact, options.penalize_main)


def make_method(
    options: Options, rules: dict[int, str | float | Ratio], zero: dict[int, Array] | None
) -> HardMax:
    if options.method == "pq":
        return Penalized(make_penalty(options), rules, options.seed)
    if options.method == "oracle":
        return Oracle(zero or {})
    if options.method == "hard-max":
        return HardMax()
    return Threshold(options.alpha if options.method == "hard-threshold" else None)


def refit_method(fit: Fit) -> HardMax:
    """The estimator for refits, in which cross-validation's choice of τ/s is held fixed."""
    rules = fit.options.rules(len(fit.stages))
    held = {k: Ratio(fit.stages[k - 1].ratio) for k, rule in rules.items() if rule == "cv"}
    return make_method(fit.options, {**rules, **held}, fit.zero)


@dataclass
class _Stored(HardMax):
    """A fit's stored coefficients, in place of a new solution."""

    record: Fit

    def estimate(self, ols: LeastSquares) -> Estimate:
        params = self.record.inference.params[self.record.slices[ols.index]]
        coef = np.linalg.solve(ols.stage.basis, params)
        tie = self.record.stages[ols.index - 1].tie
        return Estimate(coef[None], params[None], np.array([tie]))

    def policy(self, ols: LeastSquares, merit: Array, tie: Array) -> Array:
        return refit_method(self.record).policy(ols, merit, tie)


def _replay(record: Fit, design: Design) -> list[StageFit]:
    """The recursion at the stored coefficients, which gives each stage's response."""
    return recurse(Sample(design.trial), _Stored(record), record.options.observed)


def outcome(design: Design, number: int) -> Array:
    """The sum of the rewards, for the patients in one stage's fit."""
    return design.trial.rewards.sum(axis=0)[design.chosen[number - 1][design.kept]]


def scale_and_rsquared(record: Fit, design: Design, number: int) -> tuple[float, float]:
    """One stage's residual variance and R², for a record that lacks them."""
    scale, rsquared = _goodness(_replay(record, design)[number], record.stages[number - 1].coder)
    return float(scale[0]), float(rsquared[0])


def fitted_and_resid(record: Fit, design: Design, number: int) -> tuple[Array, Array]:
    """Fitted Q and the response less it, for the patients in one stage's fit."""
    trial, fit = design.trial, _replay(record, design)[number]
    loading = fit.ols.loading[:, 0]
    within = (loading if loading.shape[1] == 1 else trial.on_rows(loading)) * trial.deviations
    cell_resid = fit.resid()[0]
    resid = trial.on_rows(cell_resid) + within.sum(axis=0)
    fitted = trial.on_rows(fit.ols.response[0] - cell_resid)
    inside = design.chosen[number - 1][design.kept]
    return fitted[inside], resid[inside]


def penalty_path(record: Fit, design: Design, number: int) -> tuple[Array, Array, Array]:
    """Positive values of λ, the effect parameters (λs, terms) at each, and the CV curve."""
    ols, stage = _replay(record, design)[number].ols, record.stages[number - 1]
    path = PenaltyPath(ols, make_penalty(record.options))
    grid, curve = path.lam(RATIOS * ols.typical_se), stage.cv_curve
    if curve is None:
        curve = np.array([grid, cross_validate(ols, path.penalty, grid, record.options.seed)])
    lams = np.union1d(grid, [stage.lam])
    lams = lams[lams > 0]
    coefs = np.concatenate([ols.unrotate(path.solve(lam[None])) for lam in lams])
    return lams, coefs @ ols.stage.basis[ols.effects].T, curve


def run(designs: list[Design], options: Options, zero: dict[int, Array] | None = None) -> list[Fit]:
    """Fit one design, or several that can be stacked under options that are `stackable`."""
    trial, bias_aware = stack([design.trial for design in designs]), options.ci == "bias-aware"
    sample = Sample(trial)
    unpenalized = recurse(sample, HardMax(), options.observed)
    fits, last = [unpenalized], unpenalized[-1].ols
    if options.method != "hard-max":
        rules = options.rules(len(trial.stages) - 1)
        fits.insert(
            0, recurse(sample, make_method(options, {**rules}, zero), options.observed, last)
        )
    plain = len(fits) - 1
    if bias_aware and trial.cluster is None:
        fits.append(recurse(sample, Optimistic(), options.observed, last))
    inferences = measure(fits, plain, options.observed, options.cov_type, bias_aware)
    records = map(partial(_records, designs), fits[0][1:], unpenalized[1:])
    results = []
    for design, inference, *stages in zip(designs, inferences, *records):
        nobs = int(np.count_nonzero(design.rows.complete))
        dropped = len(design.kept) - nobs
        results.append(Fit(options, stages, inference, nobs, dropped, trial.n_clusters, zero))
    return results


def _records(designs: list[Design], fit: StageFit, unpenalized: StageFit) -> list[StageRecord]:
    """One stage's record for each design."""
    ols, estimate, tuning = fit.ols, fit.estimate, fit.estimate.tuning
    shrunk, records = estimate.coef is not ols.coef, []
    zero_shares = _zero_shares(fit) if shrunk else np.zeros(len(designs))
    coder = designs[0].coders[ols.index - 1]
    goodness = np.transpose([*_goodness(fit, coder), *_goodness(unpenalized, coder)]).tolist()
    for k, design in enumerate(designs):
        propensity = design.propensities[ols.index - 1]
        record = StageRecord(
            design.coders[ols.index - 1],
            int(ols.normal.nobs[k]),
            float(estimate.tie[k]),
            float(unpenalized.ols.tie[k]),
            shrunk,
            float(zero_shares[k]),
            0.0 if tuning is None else float(tuning.lam[k]),
            0.0 if tuning is None else float(tuning.ratio[k]),
            None if tuning is None else tuning.curve,
            None if propensity is None else _overlap(design.trial, ols.index, propensity),
            *goodness[k],
        )
        records.append(record)
    return records


def _goodness(fit: StageFit, coder: StageCoder) -> tuple[Array, Array]:
    """The residual variance and R² (batch,). On orthonormal columns, sums of squares add up."""
    ols, shrinkage = fit.ols, fit.estimate.coef - fit.ols.coef
    df = ols.normal.nobs - ols.stage.n_terms
    least = ols.scale * df
    # The intercept comes first, and explains the mean alone.
    slopes = ols.coef[:, int(ols.stage.has_intercept) :]
    total = least + dot(slopes, slopes)
    if not ols.stage.has_intercept and has_constant(coder):
        total -= dot(ols.normal.weight, ols.response) ** 2 / ols.normal.total
    residual = least + dot(shrinkage, shrinkage)
    return residual / df, 1 - divide(residual, total)


def _zero_shares(fit: StageFit) -> Array:
    ols, estimate, choice = fit.ols, fit.estimate, fit.ols.stage.choice
    effects = choice.coding.half_effects(choice.tailoring, estimate.params[:, ols.effects])
    zero = (np.abs(effects, out=effects) <= estimate.tie[:, None, None]) & choice.open_pairs
    subjects = choice.by_profile(ols.sample.count * ols.stage.eligible)
    return dot(zero.sum(axis=1), subjects) / dot(choice.open_pairs.sum(axis=-2), subjects)


def _overlap(trial: Trial, index: int, propensity: Propensity) -> Array:
    stage, arm = trial.stages[index], propensity.arm
    weight = trial.on_rows(stage.weight)[trial.on_rows(stage.eligible)]
    effective = np.bincount(arm, weight) ** 2 / np.bincount(arm, weight**2)
    spread = [np.quantile(own[own > 0], [0, 0.5, 1]) for own in propensity.probability]
    # Rounded, since each extreme is one patient's value.
    return np.column_stack([spread, effective]).round(3)
