"""What a fit's record does not keep, worked out again from its coefficients and its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.penalties import PenaltyPath
from pqstats.estimation.recursion import recurse
from pqstats.estimation.selection.path import fit_path, path_multipliers
from pqstats.estimation.selection.stage import selection_curve, term_penalty
from pqstats.estimation.stage_model import StageFit
from pqstats.estimation.tuning import RATIOS, cross_validation_curve
from pqstats.fitting import goodness_of_fit, make_penalty, refit_estimator
from pqstats.preparation import Design
from pqstats.record import Fit
from pqstats.terms import selection_terms


def outcome(design: Design, number: int) -> Array:
    """The sum of the rewards, for the patients in one stage's fit."""
    total = np.sum(list(design.trial.patients_rewards.values()), axis=0)
    return total[0, design.chosen[number - 1][design.kept]]


def scale_and_rsquared(record: Fit, design: Design, number: int) -> tuple[float, float]:
    """One stage's residual variance and R², for a record that lacks them."""
    fit, coder = _stored_fit(record, design, number), record.stages[number - 1].coder
    scale, rsquared = goodness_of_fit(fit, coder)
    return float(scale[0]), float(rsquared[0])


def fitted_and_resid(record: Fit, design: Design, number: int) -> tuple[Array, Array]:
    """Fitted Q and the response less it, for the patients in one stage's fit."""
    trial, fit = design.trial, _stored_fit(record, design, number)
    fitted, resid = trial.on_patients(fit.fitted()), trial.on_patients(fit.resid())
    if fit.bias_reduction is not None:
        resid -= trial.on_patients(fit.bias_reduction.shift)
    for t, slope in fit.response.slopes.items() if trial.cells else ():
        # A patient's rewards differ from those of the row that stands for them.
        difference = trial.patients_rewards[t] - trial.on_patients(trial.rewards[t])
        resid += difference * trial.on_patients(np.broadcast_to(slope, trial.count.shape))
    inside = design.chosen[number - 1][design.kept]
    return fitted[0, inside], resid[0, inside]


def penalty_path(record: Fit, design: Design, number: int) -> tuple[Array, Array, Array]:
    """Positive values of λ, the effect parameters (λs, terms) at each, and the CV curve."""
    stored, stage = _stored_fit(record, design, number), record.stages[number - 1]
    fit = stored.model.fit(stored.response)
    if record.options.select:
        terms, curve = selection_terms(stage.coder), stage.cv_curve
        if curve is None:
            curve = selection_curve(fit, terms, record.options.seed)
        params = [each.params for each in fit_path(term_penalty(fit, terms), curve[0])]
        return curve[0, ::-1], np.array(params)[::-1, len(stage.coder.main_names) :], curve
    path, curve = PenaltyPath(fit, make_penalty(record.options)), stage.cv_curve
    if curve is None:
        curve = cross_validation_curve(path, record.options.seed)
    lams = np.union1d(path.lam(RATIOS * path.typical_se), [stage.lam])
    lams = lams[lams > 0]
    rotated = np.concatenate(list(path.along(lams)))
    return lams, rotated @ fit.normal.to_params[0, fit.stage.effects].T, curve


def term_sizes(record: Fit, design: Design, number: int) -> tuple[Array, Array]:
    """Multipliers of the penalty on terms, and at each the size of every coefficient's term.

    Sizes are (multipliers, coefficients), in standard errors.
    """
    stored, stage = _stored_fit(record, design, number), record.stages[number - 1]
    terms = selection_terms(stage.coder)
    penalty = term_penalty(stored.model.fit(stored.response), terms)
    multipliers = np.union1d(path_multipliers(penalty), [stage.lam])[::-1]
    return multipliers, np.array([each.size[terms.term] for each in fit_path(penalty, multipliers)])


def _stored_fit(record: Fit, design: Design, number: int) -> StageFit:
    """One stage of the recursion, with the record's coefficients in place of new solutions."""

    def stored(fit: StageFit) -> StageFit:
        index = fit.model.index
        params = record.inference.params[None, record.slices[index]]
        restored = fit.with_params(params)
        restored.tie = np.array([record.stages[index - 1].tie])
        return restored

    estimator = replace(refit_estimator(record), shrink=stored)
    return recurse(design.stage_models(), estimator).fits[number]
