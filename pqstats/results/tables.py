"""The frames and facts from which `reporting` makes a summary."""

from __future__ import annotations

from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.checks import check_choice
from pqstats.design.spec import Spec
from pqstats.estimation.links import LOG
from pqstats.inference.intervals import Contrasts
from pqstats.record import Fit
from pqstats.reporting.facts import FitFacts, StageFacts
from pqstats.reporting.labels import relabel
from pqstats.results.tailoring import kept_by_term


def coefficient_columns(
    fit: Fit, numbers: list[int], alpha: float, terms: str, labels: Any
) -> dict[str, Array]:
    """A row per coefficient of these consecutive stages, beside the unpenalized fit's."""
    check_choice("terms", terms, ("all", "treatment"))
    coders = {number: fit.stages[number - 1].coder for number in numbers}
    names = [name for coder in coders.values() for name in coder.names]
    columns: dict[str, Any] = {
        "stage": [number for number, coder in coders.items() for _ in coder.names],
        "term": names,
    }
    if labels is not None:
        columns["label"] = relabel(names, labels)
    span = slice(fit.slices[numbers[0]].start, fit.slices[numbers[-1]].stop)
    is_effect = [np.arange(len(c.names)) >= len(c.main_names) for c in coders.values()]
    shown = np.concatenate(is_effect) | (terms == "all")
    if fit.is_wide:
        # There are no intervals, and the rest would be hundreds of rows of zeros.
        columns["coef"] = fit.inference.params[span]
        shown &= np.concatenate([np.asarray(fit.stages[k - 1].kept) > 0 for k in numbers])
    else:
        inferences = {"": fit.inference}
        if fit.options.method != "hard-max":
            inferences["unpenalized_"] = fit.inference.unpenalized()
        for prefix, inference in inferences.items():
            measures = _measures(inference.contrasts(None, span), alpha)
            columns.update({prefix + name: values for name, values in measures.items()})
    return {name: np.asarray(values)[shown] for name, values in columns.items()}


def ratio_columns(fit: Fit, columns: dict[str, Array]) -> dict[str, Array]:
    """The coefficients and their intervals as odds or rate ratios."""
    coders = (fit.stages[number - 1].coder for number in columns["stage"])
    # With two arms, a treatment term is half of the difference between them.
    power = [
        2 if len(coder.arms) == 2 and term not in coder.main_names else 1
        for coder, term in zip(coders, columns["term"])
    ]
    names = {"coef": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}
    return {
        prefix + ratio: LOG.mean(columns[prefix + name] * power)
        for prefix in ("", "unpenalized_")
        for name, ratio in names.items()
        if prefix + name in columns
    }


def _measures(contrasts: Contrasts, alpha: float) -> dict[str, Any]:
    return {
        **dict(zip(["coef", "se", "lower", "upper"], contrasts.with_interval(alpha))),
        "pvalue": contrasts.pvalues(),
        "interval_se": contrasts.interval_se,
        "interval_df": contrasts.interval_df,
        "guarded": contrasts.guarded,
        "bias_allowed": contrasts.bias_allowed,
        "stretched": contrasts.stretched(alpha),
    }


def fit_facts(spec: Spec, fit: Fit, numbers: list[int]) -> FitFacts:
    return FitFacts(
        outcome=spec.outcome,
        maximize=spec.maximize,
        link=spec.link,
        options=fit.options,
        cov_type=fit.cov_type,
        n_stages=len(fit.stages),
        nobs=fit.nobs,
        n_dropped=fit.n_dropped,
        n_clusters=fit.n_clusters,
        imputations=fit.imputations,
        reweighted=spec.missing == "ipw",
        restored=fit.restored,
        is_wide=fit.is_wide,
        stages=[_stage_facts(spec, fit, number) for number in numbers],
        censoring=fit.censoring,
    )


def _stage_facts(spec: Spec, fit: Fit, number: int) -> StageFacts:
    written, record = spec.stages[number - 1], fit.stages[number - 1]
    coder, kept = record.coder, {} if record.kept is None else kept_by_term(fit, number)
    return StageFacts(
        number=number,
        treatment=coder.treatment,
        arms=list(coder.arms),
        nobs=record.nobs,
        eligible=written.eligible.text.strip("<>") if written.eligible else None,
        open_if={arm: rule.text for arm, rule in coder.open_arms.conditions.items()},
        open_arms_inferred=bool(coder.open_arms.levels),
        shrunk=record.shrunk,
        lam=record.lam,
        zero_share=record.zero_share,
        has_zero_subgroup=record.has_zero_subgroup,
        weights=written.weight.strip("<>") if written.weight else None,
        propensity_fitted=bool(written.propensity),
        bias_reduced=bool(record.bias_reduced),
        overlap=record.overlap,
        dropout=spec.dropout_terms(number),
        kept={":".join(term): is_kept for term, is_kept in kept.items()},
    )
