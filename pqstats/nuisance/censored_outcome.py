"""From a study's times to its model of censoring, and the rewards that this gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.expressions import missing_any
from pqstats.data.factors import learn
from pqstats.data.formulas import Term, factor_names
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset
from pqstats.design.reading import StageData
from pqstats.design.spec import Spec
from pqstats.design.times import DURATIONS, Times
from pqstats.errors import DataError, listing, located
from pqstats.nuisance.censoring import Censoring
from pqstats.nuisance.follow_up import FollowUp

# If so many patients with no later decision all have one value, it stands for "not recorded".
FILLED_IN = 30


@dataclass(frozen=True)
class CensoringRecord:
    """What a summary says of the censoring. It holds no patient's time."""

    n_events: int  # up to the horizon
    n_lost: int  # censored before it
    n_borrowed: int  # see Censoring
    terms: list[list[str]]  # of each stage's Cox model; none for Kaplan–Meier


@dataclass
class CensoredOutcome:
    """The model, and its `rewards` (stages, complete rows)."""

    model: Censoring
    rewards: Array
    record: CensoringRecord


def fit_censoring(
    spec: Spec, times: Times, rows: Subset, data: list[StageData], weight: Array | None
) -> CensoredOutcome:
    """Fit to the complete `rows`, under their `weight` for sampling and for missing values."""
    assert spec.survival is not None
    horizon = spec.survival.horizon
    arm = np.array([spread(stage.arms.values, stage.rows.mask[rows.mask], -1) for stage in data])
    start = np.where(arm >= 0, times.start.compress(rows.mask, axis=1), np.nan)
    start[0] = 0.0
    event, left_first = times.event[rows.mask] == 1, times.left_first[rows.mask]
    follow_up = FollowUp(times.time[rows.mask], event, start, arm, left_first)
    if math.isinf(horizon):
        largest = follow_up.largest_horizon(follow_up.time.max())
        raise DataError(
            "Surv needs a horizon, the time up to which survival counts. Choose it on clinical "
            f"grounds; the largest that follow-up supports is horizon={largest!r}."
        )
    outcome, seen = follow_up.outcome(horizon, spec.survival.estimand), ~follow_up.lost(horizon)
    follow_up.require_support(horizon)
    if np.ptp(outcome[seen]) == 0:
        raise DataError(
            f"{spec.outcome} is {outcome[seen][0]:g} for everyone whose outcome was seen. Check "
            f"the event's coding, and that the horizon is in the times' unit. {DURATIONS}"
        )
    terms, columns = [], []
    for number, reached in enumerate(follow_up.reached(horizon), 1):
        at_risk = rows.where(reached)
        stopping = np.isnan(times.start[number:]).all(axis=0) & at_risk.mask
        with located(f"Stage {number}"):
            terms.append(_known_terms(spec, number, Subset(rows.table, stopping)))
            x = _columns(spec, number, terms[-1], at_risk)
            columns.append(None if x is None else spread(x, reached))
    model = Censoring(follow_up, horizon, weight, columns)
    record = CensoringRecord(
        int(np.count_nonzero(follow_up.event & (follow_up.time <= horizon))),
        int(np.count_nonzero(~seen)),
        model.n_borrowed,
        [[":".join(term) for term in stage] for stage in terms],
    )
    return CensoredOutcome(model, model.transform(outcome)[0], record)


def _known_terms(spec: Spec, number: int, stopping: Subset) -> list[Term]:
    """The stage's `dropout` terms, less the strata and those that a later decision brings.

    `stopping` has the patients for whom this decision was the last.
    """
    assert spec.survival is not None
    stage, later = spec.stages[number - 1], spec.stages[number:]
    strata = {other.treatment for other in spec.stages[:number]}
    future = {*(other.treatment for other in later), *spec.survival.starts[number:]}
    terms = []
    for term in filter(None, stage.dropout or []):
        columns = {name for factor in term for name in stage.dropout_expressions[factor].columns}
        if any(term in (other.dropout or []) for other in later):
            if columns & future or any(_is_unrecorded(stopping, name) for name in columns):
                continue
        elif columns & future:
            raise DataError(
                f"dropout's term {':'.join(term)!r} is not known until a later decision. Give it "
                "to that stage's formula."
            )
        if not columns <= strata:
            terms.append(term)
    return terms


def _is_unrecorded(rows: Subset, name: str) -> bool:
    """Whether a column is blank, or filled with one value, in all of these rows."""
    if rows.table.missing([name])[rows.mask].all():
        return True
    return rows.size >= FILLED_IN and bool(np.ptp(rows[name].values) == 0)


def _columns(spec: Spec, number: int, terms: list[Term], rows: Subset) -> Array | None:
    if not terms:
        return None
    factors = {x: spec.stages[number - 1].dropout_expressions[x] for x in factor_names(terms)}
    if (lacking := missing_any(factors.values(), rows.table) & rows.mask).any():
        row = int(lacking.argmax())
        names = [name for name, factor in factors.items() if factor.missing(rows.table)[row]]
        raise DataError(
            f"dropout reads {listing(names)}, which is missing in row {rows.table.label(row)!r}. "
            "Fill it in, as with x.fillna(0) + x.isna(), or give a formula per stage if it was "
            "recorded later."
        )
    values = {name: learn(factor, rows)[1] for name, factor in factors.items()}
    return lay_out(values, [(), *terms])[0].matrix(rows.size)
