"""From a fit and some regimes to their `RegimeValues`, pooled over any imputations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.checks import check_choice, check_count
from pqstats.design.arguments import per_stage
from pqstats.design.spec import StageSpec
from pqstats.errors import DataError, listing
from pqstats.estimation.resamples import draw_folds, split_count
from pqstats.fitting import refit_estimator
from pqstats.inference.pooling import combined
from pqstats.regimes.assignment import Assignment
from pqstats.regimes.probabilities import assignments
from pqstats.regimes.rules import Regime, Rules, embedded, on_cells, read_rules
from pqstats.regimes.scoring import Evaluator, Scored
from pqstats.regimes.strata import Strata
from pqstats.reporting.values import Allocation, ValueFacts
from pqstats.results.source import Source
from pqstats.results.values import RegimeValues
from pqstats.study import Study

LEARNED = "learned regime"
# A study's cells, and some named regimes on them.
Prepared = tuple[Strata, dict[str, Regime]]


def given_values(source: Source, regimes: Any, method: str, by: Any) -> RegimeValues:
    if regimes is None:
        raise ValueError("Name a regime, or use embedded_regimes() for those of the trial.")
    return _values(source, regimes_by_study(source, regimes, by), method)


def embedded_values(source: Source, method: str, by: Any) -> RegimeValues:
    return _values(source, regimes_by_study(source, None, by), method)


def regimes_by_study(source: Source, regimes: Any, by: Any) -> list[Prepared]:
    """The named `regimes` or, for None, the embedded ones, in the study or each imputed one."""
    if regimes is None:
        cells = [Strata(study, by, []) for study in source.studies]
        each = [(strata, embedded(strata)) for strata in cells]
    else:
        each = [_prepare(study, by, _read(study, regimes), []) for study in source.studies]
    for _, found in each:
        if odd := set(each[0][1]) ^ set(found):
            raise DataError(
                f"In some imputed frames nobody followed {listing(sorted(odd))}, so the values "
                "cannot be pooled. Name the regimes of interest in regime_values."
            )
    return each


def cross_fitted_values(
    source: Source, against: Any, folds: int, seed: int, by: Any
) -> RegimeValues:
    study, fit = source.study, source.record
    if fit.imputations:
        raise DataError(
            "A pooled fit cannot be cross-fitted: its imputations drew on every fold's outcomes, "
            "so the learned regime would look too good. Fit the frame with missing='ipw' for this."
        )
    trial, rng = study.design.trial, np.random.default_rng(check_count("seed", seed, 0))
    check_count("folds", folds, 2, min(trial.n_units, 50))
    unit, used = trial.units(), trial.on_patients(trial.stages[-1].eligible[0])
    drawn = [
        draw_folds(unit, used, folds, rng) for _ in range(split_count(trial.n_patients, most=10))
    ]
    strata, others = _prepare(study, by, {} if against is None else _read(study, against), drawn)
    evaluator = Evaluator(strata.design.model, strata.trial, assignments(strata))
    fold = np.array([split[strata.first] for split in drawn])
    splits = evaluator.cross_fit(refit_estimator(fit), fold, [*others.values()])
    return _results(source, [LEARNED, *others], "cross-fitted", [(evaluator, splits)])


def _read(study: Study, regimes: Any) -> dict[str, Rules]:
    design, table = study.design, study.table
    if isinstance(regimes, Mapping):
        if not regimes:
            raise ValueError("regimes is empty. Name at least one regime.")
        return {name: read_rules(design, table, entries) for name, entries in regimes.items()}
    rules = read_rules(design, table, regimes)
    words = [
        f"{coder.treatment} {'by rule' if callable(entry) or np.ndim(entry) else f'= {entry}'}"
        for coder, entry in zip(design.coders, per_stage("A regime", regimes, len(rules)))
    ]
    return {"; ".join(words): rules}


def _prepare(study: Study, by: Any, named: dict[str, Rules], folds: list[Array]) -> Prepared:
    """Cells whose rows agree in their folds and in the regimes' arms, and the regimes on them."""
    arms = [
        rule + 1 for rules in named.values() for rule in rules.values() if not isinstance(rule, int)
    ]
    strata, regimes = Strata(study, by, [*folds, *arms]), {}
    for name, rules in named.items():
        try:
            regimes[name] = on_cells(strata, rules)
        except DataError as error:
            raise DataError(f"{error} The regime is {listing([name])}.") from None
    return strata, regimes


def _values(source: Source, each: list[Prepared], method: str) -> RegimeValues:
    check_choice("method", method, ("aipw", "ipw"))
    names, scored = list(each[0][1]), []
    for strata, regimes in each:
        evaluator = Evaluator(strata.design.model, strata.trial, assignments(strata))
        scores = evaluator.score([regimes[name] for name in names], method == "aipw")
        scored.append((evaluator, [scores]))
    return _results(source, names, method, scored)


def _results(
    source: Source, names: list[str], method: str, each: list[tuple[Evaluator, list[list[Scored]]]]
) -> RegimeValues:
    spec, fit = source.study.spec, source.record
    inference = combined([evaluator.estimates(splits, spec.link) for evaluator, splits in each])
    shared = np.mean([evaluator.shared_followers(splits) for evaluator, splits in each], axis=0)
    facts = ValueFacts(
        source.model.endog_names,
        method,
        spec.maximize,
        list(map(_allocation, spec.stages, each[0][0].assignments.values())),
        fit.nobs,
        fit.n_dropped,
        fit.n_clusters,
        fit.imputations,
        sampling_weights=spec.stages[0].weight is not None,
        dropout_weights=spec.missing == "ipw",
        censoring=fit.censoring,
    )
    return RegimeValues(names, inference, shared, facts, spec.link)


def _allocation(stage: StageSpec, assignment: Assignment) -> Allocation:
    if stage.propensity is not None:
        return Allocation(stage.treatment, "modelled", stage.columns_of(stage.propensity))
    source = "known" if assignment.stratum is None else "shares"
    return Allocation(stage.treatment, source, assignment.columns)
