"""Pooling fits to multiply imputed frames."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from pqstats.data.conditions import Condition
from pqstats.data.schema import common_type
from pqstats.data.text import in_order
from pqstats.design.coder import StageCoder
from pqstats.design.spec import Spec
from pqstats.errors import DataError, listing
from pqstats.inference.pooling import Pooled
from pqstats.record import StageRecord
from pqstats.results.fit import PQLResults
from pqstats.study import Study

# Cohen's kappa of two frames' first treatments is 1 where none was imputed, and near 0 between
# different studies.
SAME_PATIENTS = 0.5
# The caller's variables that can be compared between fits, by how they print.
CONSTANTS = (int, float, str, list, tuple, dict, np.number, np.ndarray)


def pool(fits: Iterable[PQLResults]) -> PQLResults:
    """Combine fits of one model to multiply imputed frames, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of PQLResults
        Two or more fits with the same formulas and options, to the same patients in the same order.

    Returns
    -------
    PQLResults
        Its intervals keep the bias allowance. It has no rows of its own, so methods such as
        ``recommend`` need `data`. Average effects and regime values are pooled from the fits' rows,
        which a saved file leaves out.

    Examples
    --------
    >>> import pqstats
    >>> frames = [pqstats.load_depression() for _ in range(3)]
    >>> for frame, imputed in zip(frames, [-12.0, -15.0, -9.0]):
    ...     frame.loc[0, "R2"] = imputed
    >>> pqstats.pool(pqstats.pql("R2 ~ O1", "A2 ~ O1", frame).fit() for frame in frames).nobs
    110
    """
    results = list(fits)
    if len(results) < 2 or not all(isinstance(fit, PQLResults) for fit in results):
        raise ValueError("pool needs two or more results of PQL.fit.")
    for number, fit in enumerate(results, 1):
        _check_same_model(number, fit, results[0])
        _check_same_patients(number, fit, results[0])
    records, studies = [fit.record for fit in results], [fit.model.study for fit in results]
    nobs = round(np.mean([record.nobs for record in records]))
    pooled = replace(
        records[0],
        stages=[_average(stages) for stages in zip(*(record.stages for record in records))],
        inference=Pooled([record.inference for record in records]),
        nobs=nobs,
        n_dropped=records[0].nobs + records[0].n_dropped - nobs,
        zero=None,
        imputations=len(records),
    )
    schema = {
        name: common_type(name, [study.schema.get(name, held) for study in studies])
        for name, held in studies[0].schema.items()
    }
    model, is_anonymous = results[0].model, any(study.is_anonymous for study in studies)
    imputed = studies if all(study.has_rows for study in studies) else []
    study = Study(model.study.spec, None, schema, is_anonymous, imputed)
    return PQLResults(model.from_study(study, model.exog_names), pooled)


def _check_same_model(number: int, fit: PQLResults, first: PQLResults) -> None:
    if fit.record.options != first.record.options or fit.record.imputations:
        raise ValueError(f"Fit {number} has other options than fit 1, or is already pooled.")
    mine, theirs = (_arguments(results.model.study.spec) for results in (fit, first))
    if odd := [name for name in mine if mine[name] != theirs[name]]:
        raise ValueError(f"Fit {number} differs from fit 1 in {listing(odd)}. Use the same model.")
    if fit.model.exog_names != first.model.exog_names:
        odd = sorted(set(fit.model.exog_names) ^ set(first.model.exog_names))
        raise DataError(
            f"Fit {number} differs from fit 1 in its terms {listing(odd)}. Give every frame the "
            "same levels."
        )
    for stage, reference in zip(fit.record.stages, first.record.stages):
        _check_same_coding(stage.coder, reference.coder)


def _arguments(spec: Spec) -> dict[str, Any]:
    """The model, by the argument of `pql` that each part comes from."""
    stages = spec.stages
    constants = [
        {name: repr(value) for name, value in e.variables.items() if isinstance(value, CONSTANTS)}
        for e in spec.expressions
    ]
    return {
        "horizon": spec.survival and spec.survival.horizon,
        "estimand": spec.survival and spec.survival.estimand,
        "start": spec.survival and spec.survival.starts,
        "formula": (spec.outcome, [(s.main, s.event and s.event.name) for s in stages]),
        "treat": [(stage.treatment, stage.tailoring) for stage in stages],
        "eligible": [_tests(stage.eligible) for stage in stages],
        "weights": [stage.weight for stage in stages],
        "propensity": [(stage.propensity, stage.probabilities) for stage in stages],
        "groups": spec.groups,
        "missing": spec.missing,
        "dropout": [stage.dropout for stage in stages],
        "maximize": spec.maximize,
        "family": spec.family,
        "eval_env": list(filter(None, constants)),
    }


def _tests(condition: Condition | None) -> str | None:
    return None if condition is None else "".join(condition.text.split())


def _check_same_patients(number: int, fit: PQLResults, first: PQLResults) -> None:
    mine, theirs = ((r.record.nobs + r.record.n_dropped, r.record.n_clusters) for r in (fit, first))
    same = mine == theirs
    if same and fit.model.study.has_rows and first.model.study.has_rows:
        studies = fit.model.study, first.model.study
        treatment, arms = first.record.stages[0].coder.treatment, first.record.stages[0].coder.arms
        both = np.flatnonzero(studies[0].design.chosen[0] & studies[1].design.chosen[0])
        one, other = (study.table[treatment].take(both).recoded(arms).values for study in studies)
        by_chance = np.bincount(one, minlength=len(arms)) @ np.bincount(other, minlength=len(arms))
        size, agreeing = len(both), np.count_nonzero(one == other)
        same = bool(size * agreeing - by_chance > SAME_PATIENTS * (size**2 - by_chance))
    if not same:
        raise DataError(
            f"Fit {number} has other patients than fit 1: its rows, clusters or first treatments "
            "differ. Pool imputations of one study, with their rows in the same order."
        )


def _check_same_coding(coder: StageCoder, reference: StageCoder) -> None:
    rules = [
        (c.arms, {arm: _tests(rule) for arm, rule in c.open_arms.conditions.items()})
        for c in (coder, reference)
    ]
    if rules[0] != rules[1]:
        raise DataError(
            f"The arms of {coder.treatment!r}, or who they are open to, differ between frames. "
            "Give every fit the same arms and the same available."
        )
    for name, factor in coder.factors.items():
        other = reference.factors.get(name, factor)
        pairs = [(a[key], b[key]) for a, b in zip(factor.transforms, other.transforms) for key in a]
        if factor.levels != other.levels or not all(np.array_equal(a, b) for a, b in pairs):
            raise DataError(
                f"{name!r} is coded differently in each frame, so its coefficients cannot be "
                "averaged. Fix its centre, knots or levels, as in I(x - 50) or bs(x, knots=[40], "
                "lower_bound=0, upper_bound=100)."
            )


def _average(stages: tuple[StageRecord, ...]) -> StageRecord:
    """The mean of each of the stages' figures, or None where some stage lacks it."""
    means: dict[str, Any] = {}
    for name in {field.name for field in fields(StageRecord)} - {"coder", "shrunk", "cv_curve"}:
        values = [getattr(stage, name) for stage in stages]
        means[name] = None if any(value is None for value in values) else np.mean(values, axis=0)
    means["nobs"] = round(means["nobs"])
    coder = _common_coder([stage.coder for stage in stages])
    return StageRecord(coder=coder, shrunk=any(stage.shrunk for stage in stages), **means)


def _common_coder(coders: list[StageCoder]) -> StageCoder:
    first, values = coders[0], {}
    for name, listed in first.tailoring_values.items():
        each = [coder.tailoring_values[name] for coder in coders]
        merged = listed if each.count(listed) == len(each) else in_order([*set().union(*each)])
        values[name] = merged if all(each) else []
    factors = {
        name: replace(factor, by_row=all(c.factors.get(name, factor).by_row for c in coders))
        for name, factor in first.factors.items()
    }
    return replace(first, tailoring_values=values, factors=factors)
