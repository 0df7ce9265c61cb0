"""One fit: up to three recursions on a design, their uncertainty, and the record of both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pqstats.arrays import Array, blocks, divide, dot, within
from pqstats.design.coder import StageCoder
from pqstats.errors import DataError, located
from pqstats.estimation import estimators
from pqstats.estimation.families import stage_models
from pqstats.estimation.penalties import Penalty
from pqstats.estimation.recursion import Estimator, recurse
from pqstats.estimation.stack import stack
from pqstats.estimation.stage_model import StageFit
from pqstats.estimation.trial import Trial
from pqstats.estimation.tuning import Ratio
from pqstats.inference.assembly import assemble
from pqstats.inference.params_only import ParamsOnly
from pqstats.inference.uncertainty import Inference
from pqstats.nuisance.propensity import Propensity
from pqstats.options import Options
from pqstats.preparation import Design
from pqstats.record import Fit, StageRecord
from pqstats.terms import has_constant, selection_terms


def run(designs: list[Design], options: Options, zero: dict[int, Array] | None = None) -> list[Fit]:
    """Fit one design, or several that can be stacked under options that are `stackable`."""
    if designs[0].too_many_terms and not options.select:
        raise DataError(designs[0].too_many_terms)
    trial = stack([design.trial for design in designs])
    models, bias_aware = stage_models(designs[0].model, trial), options.ci == "bias-aware"
    reported = hard_max = recurse(models, estimators.hard_max(options.observed))
    recursions, last = [hard_max], hard_max.fits[-1]
    if options.method != "hard-max":
        if options.select:
            multiplier = None if options.select == "cv" else 1.0
            coders = [design.coders for design in designs]
            estimator = _selection(options, coders, [multiplier] * (len(models) - 1))
        else:
            estimator = make_estimator(options, options.rules(len(models) - 1), zero)
        reported = recurse(models, estimator, last)
        recursions.insert(0, reported)
    unpenalized = len(recursions) - 1
    if bias_aware and trial.cluster is None and not trial.is_wide:
        optimistic = Estimator(estimators.optimistic_arms, options.observed)
        # Without optimism at any stage, that recursion is hard-max again.
        differs = any(estimators.optimism(fit).any() for fit in hard_max.fits[1:])
        recursions.append(recurse(models, optimistic, last) if differs else hard_max)
    inferences: Sequence[Inference] = (
        [ParamsOnly(reported.params[0])]
        if trial.is_wide
        else assemble(recursions, unpenalized, options.cov_type, bias_aware)
    )
    by_stage = [_records(designs, *fits) for fits in zip(reported.fits[1:], hard_max.fits[1:])]
    results = []
    for design, inference, *stages in zip(designs, inferences, *by_stage):
        nobs = int(np.count_nonzero(design.rows.complete))
        fit = Fit(
            options,
            stages,
            inference,
            nobs,
            n_dropped=len(design.kept) - nobs,
            n_clusters=trial.n_clusters,
            zero=zero,
            is_wide=trial.is_wide,
            censoring=None if design.censored is None else design.censored.record,
            restored=design.restored,
        )
        results.append(fit)
    return results


def make_penalty(options: Options) -> Penalty:
    exact = options.solver == "exact"
    return Penalty(options.penalty == "scad", options.phi, exact, options.penalize_main)


def make_estimator(
    options: Options, rules: Mapping[int, str | float | Ratio], zero: dict[int, Array] | None
) -> Estimator:
    best, observed = estimators.best_policy, options.observed
    match options.method:
        case "pq":
            penalized = estimators.Penalized(make_penalty(options), dict(rules), options.seed)
            return Estimator(best, observed, penalized)
        case "oracle":
            return Estimator(best, observed, estimators.Oracle(zero or {}))
        case "hard-threshold":
            return Estimator(estimators.Thresholded(options.alpha), observed)
        case "soft-threshold":
            return Estimator(estimators.Thresholded(None), observed)
    return estimators.hard_max(observed)


def refit_estimator(fit: Fit) -> Estimator:
    """The estimator for resamples, in which cross-validation's choice of τ/s is held fixed.

    So is its multiplier of the penalty on terms. The selection itself is repeated.
    """
    if fit.options.select:
        coders = [stage.coder for stage in fit.stages]
        return _selection(fit.options, [coders], [stage.lam for stage in fit.stages])
    rules = fit.options.rules(len(fit.stages))
    held = {k: Ratio(fit.stages[k - 1].ratio) for k, rule in rules.items() if rule == "cv"}
    return make_estimator(fit.options, {**rules, **held}, fit.zero)


def _selection(
    options: Options, studies: list[list[StageCoder]], multipliers: Sequence[float | None]
) -> Estimator:
    terms = {}
    for number, coders in enumerate(zip(*studies), 1):
        with located(f"Stage {number}"):
            terms[number] = list(map(selection_terms, coders))
    selected = estimators.Selected(terms, dict(enumerate(multipliers, 1)), options.seed)
    return Estimator(estimators.best_policy, options.observed, selected)


def goodness_of_fit(fit: StageFit, coder: StageCoder) -> tuple[Array, Array]:
    """The residual variance and R² (batch,). R² is about the mean if the terms span a constant."""
    normal, response = fit.normal, fit.response.values
    if fit.stage.has_intercept or has_constant(coder):
        response = response - (dot(normal.row_weight, response) / normal.total)[:, None]
    total = dot(normal.weigh(response), response)
    return fit.scale, 1 - divide(fit.scale * (normal.nobs - fit.stage.n_terms), total)


def _records(designs: list[Design], fit: StageFit, unpenalized: StageFit) -> list[StageRecord]:
    """One stage's record for each design."""
    index, tuning, records = fit.model.index, fit.tuning, []
    zero_shares = _zero_shares(fit) if fit.is_shrunk else np.zeros(len(designs))
    coder = designs[0].coders[index - 1]
    names = "scale", "rsquared", "unpenalized_scale", "unpenalized_rsquared"
    goodness: dict[str, Any] = dict(
        zip(names, goodness_of_fit(fit, coder) + goodness_of_fit(unpenalized, coder))
    )
    reductions = fit.bias_reduction, unpenalized.bias_reduction
    for k, design in enumerate(designs):
        propensity = design.propensities[index - 1]
        record = StageRecord(
            design.coders[index - 1],
            int(fit.normal.nobs[k]),
            float(fit.tie[k]),
            float(unpenalized.tie[k]),
            fit.is_shrunk,
            float(zero_shares[k]),
            0.0 if tuning is None else float(tuning.lam[k]),
            0.0 if tuning is None else float(tuning.ratio[k]),
            None if tuning is None else tuning.curve,
            None if propensity is None else _overlap(design.trial, index, propensity),
            bias_reduced=any(r.applied[k] for r in reductions if r is not None),
            kept=None if fit.kept is None else fit.kept[k],
            **{name: values[k].item() for name, values in goodness.items()},
        )
        records.append(record)
    return records


def _zero_shares(fit: StageFit) -> Array:
    """The share (batch,) of subjects' open pairs of arms whose effect is zero."""
    choice, coding = fit.stage.choice, fit.stage.choice.coding
    count, stage = fit.trial.count, fit.stage
    subjects = choice.by_profile(count if stage.all_eligible else count * stage.eligible)
    zero = np.zeros(len(subjects))
    for pairs in blocks(len(coding.first), subjects.size, least=1):
        is_zero = (
            np.abs(coding.half_effects(choice.tailoring, fit.psi, pairs)) <= fit.tie[:, None, None]
        )
        is_zero &= coding.open_pairs(choice.is_open, pairs)
        zero += dot(is_zero, subjects[:, None]).sum(axis=1)
    return zero / dot(choice.n_open * (choice.n_open - 1) / 2, subjects)


def _overlap(trial: Trial, index: int, propensity: Propensity) -> Array:
    stage, figures = trial.stages[index], []
    weights = within(trial.on_patients(stage.weight[0]), trial.on_patients(stage.eligible[0]))
    for arm, chance in enumerate(propensity.probability):
        p, weight = np.sort(within(chance, chance > 0)), weights * (propensity.arm == arm)
        median = (p[(len(p) - 1) // 2] + p[len(p) // 2]) / 2
        figures.append([p[0], median, p[-1], weight.sum() ** 2 / (weight @ weight)])
    # Rounded, since each extreme is one patient's value.
    return np.round(figures, 3)
