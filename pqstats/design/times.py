"""A censored outcome's times, events and starts, read and checked on the whole table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.conditions import TRUE, UNKNOWN
from pqstats.data.expressions import Expression
from pqstats.data.factors import learn
from pqstats.data.table import Subset, Table
from pqstats.data.text import quoted, value_of
from pqstats.design.spec import Spec
from pqstats.errors import DataError, listing, located

DURATIONS = (
    "Times are durations from the first decision: for dates, add a column such as "
    "(last_seen - enrolled).dt.days."
)
# An error spells out the comparison for up to so many of an event's values.
MOST_STATUSES = 4


class Times(NamedTuple):
    """NaN where a value is missing, or a decision was not made."""

    time: Array  # (rows,)
    event: Array  # (rows,), 0 or 1
    start: Array  # (stages, rows)
    left_first: Array  # (rows,), censored at the time of a decision, but before it was made


def read_times(spec: Spec, table: Table) -> Times:
    assert spec.survival is not None
    outcome = spec.final_reward
    with located(f"Stage {len(spec.stages)}"):
        time, event = _durations(outcome, table, table.everyone().mask), _events(spec, table)
        _check_censored_are_recorded(spec, time, event)
    start = np.zeros((len(spec.stages), len(table)))
    left_first = np.zeros(len(table), dtype=bool)
    for number in range(2, len(spec.stages) + 1):
        with located(f"Stage {number}"):
            condition, everyone = spec.survival.conditions[number - 1], table.everyone()
            offered = np.full(len(table), TRUE) if condition is None else condition.truth(everyone)
            start[number - 1] = _starts(spec, number, table, time, offered == TRUE)
            previous = np.fmax.reduce(start[: number - 1])
            _check_order(table, start[number - 1], previous, time, outcome.name)
            status = None if condition is None else offered
            left_first |= _left_first(table, start[number - 1], time, event, status)
    return Times(time, event, start, left_first)


def _numbers(expression: Expression, table: Table, who: Array) -> Array:
    known = who & ~expression.missing(table)
    if not known.any():
        return np.full(len(table), np.nan)
    values = learn(expression, Subset(table, known), numeric=True)[1].values
    if values.ndim > 1:
        raise DataError(f"{expression.name!r} has several columns. Give one.")
    return spread(np.asarray(values, dtype=float), known, np.nan)


def _durations(expression: Expression, table: Table, who: Array) -> Array:
    try:
        values = _numbers(expression, table, who)
    except DataError as error:
        raise DataError(f"{error} {DURATIONS}") from None
    if (negative := values < 0).any():
        row = int(negative.argmax())
        raise DataError(
            f"the time {expression.name!r} is {values[row]:g} in row {table.label(row)!r}. Times "
            "count from the first decision, so none is negative. Correct it, or make it missing."
        )
    return values


def _events(spec: Spec, table: Table) -> Array:
    time, expression = spec.stages[-1].outcomes
    column = table[expression.columns[0]]
    has_words = any(isinstance(value_of(label), str) for label in column.labels or ())
    if expression.code is None and has_words and column.type.meaning != "booleans":
        codes = column.labels or []
    else:
        event = _numbers(expression, table, table.everyone().mask)
        if not ((event != 0) & (event != 1) & ~np.isnan(event)).any():
            return event
        codes = [int(x) if x % 1 == 0 else x for x in np.unique(event[~np.isnan(event)]).tolist()]
    forms = [f"Surv({time.name}, {expression.name} == {listing([code])})" for code in codes]
    remedy = f"Say which value is the event: {' or '.join(forms)}."
    if len(codes) > MOST_STATUSES:
        remedy = "The time comes first, as in Surv(time, event). Compare a status with its code."
    raise DataError(
        f"the event {expression.name!r} holds {listing(codes, 4)}, and must be 1 or True where the "
        f"event was seen and 0 or False where the time was censored. {remedy}"
    )


def _check_censored_are_recorded(spec: Spec, time: Array, event: Array) -> None:
    """Refuse blanks that stand for censoring: leaving those rows out biases every estimate."""
    assert spec.survival is not None
    time_name, event_name = (outcome.name for outcome in spec.stages[-1].outcomes)
    if not (event == 0).any() and (blank := np.isnan(event) & ~np.isnan(time)).any():
        raise DataError(
            f"the event {event_name!r} is never 0, but is missing for {np.count_nonzero(blank):,} "
            "patients with a time. If they were censored, fill in 0; otherwise remove those rows."
        )
    maybe_lost = (event != 1) & ~(time >= spec.survival.horizon)
    if maybe_lost.any() and np.isnan(time + event)[maybe_lost].all():
        raise DataError(
            "nobody is recorded as censored before the horizon, but "
            f"{np.count_nonzero(maybe_lost):,} patients lack {time_name!r} or {event_name!r}. If "
            "they were censored, fill in their last follow-up and an event of 0; otherwise remove "
            "those rows."
        )


def _starts(spec: Spec, number: int, table: Table, time: Array, offered: Array) -> Array:
    """The starts of those who were `offered` a choice. The others' may hold anything."""
    assert spec.survival is not None
    given, condition = spec.survival.starts[number - 1], spec.survival.conditions[number - 1]
    treatment = spec.stages[number - 1].treatment
    treated = offered & ~table.missing([treatment])
    if not isinstance(given, str):
        return np.where(treated, given or 0.0, np.nan)
    start = _durations(Expression(given, [given]), table, offered)
    entries = [rule and rule.text for rule in spec.survival.conditions]

    def eligible(column: str) -> str:
        entries[number - 1] = f"{quoted(column)}.notna()"
        return f"eligible={entries}"

    if (undated := treated & np.isnan(start)).any():
        raise DataError(
            f"{np.count_nonzero(undated):,} patients have a treatment in {treatment!r} but no "
            f"start in {given!r}; the first is row {table.label(int(undated.argmax()))!r}. Fill it "
            f"in. If they were given no choice, say who was, as in {eligible(given)}."
        )
    untreated = ~treated & (start < spec.survival.horizon) & ~np.isnan(time)
    if condition is None and untreated.any():
        raise DataError(
            f"{np.count_nonzero(untreated):,} patients have a start in {given!r} but no treatment "
            f"in {treatment!r}; the first is row {table.label(int(untreated.argmax()))!r}. Fill it "
            f"in. If they were given no choice, say who was, as in {eligible(treatment)}. If they "
            f"withdrew there, give {eligible(given)} and missing='ipw'."
        )
    if not (start < spec.survival.horizon).any():
        raise DataError(
            f"nobody's start in {given!r} is before the horizon of {spec.survival.horizon:.15g}. "
            f"Give a later horizon, or remove the stage. {DURATIONS}"
        )
    return start


def _left_first(
    table: Table, start: Array, time: Array, event: Array, status: Array | None
) -> Array:
    """Who was censored at the time of a scheduled decision, before it was made.

    At a tied time, decisions otherwise come first. Those who were given no choice would then stand
    for these patients, or nobody would. `status` is the truth of the user's condition.
    """
    visit, undecided = np.fmax.reduce(start), np.isnan(start)
    tied = undecided & (event == 0) & (time == visit)
    if not (undecided & (time > visit)).any():
        return tied
    if status is None or np.fmin.reduce(start) < visit:
        return np.zeros_like(tied)
    if (declined := tied & (status == TRUE)).any():
        raise DataError(
            f"{np.count_nonzero(declined):,} patients meet eligible but were censored at the "
            f"decision's time of {visit:g} with no treatment; the first is row "
            f"{table.label(int(declined.argmax()))!r}. Only the other eligible patients can stand "
            "for them: give that time in a start column, for them too, and pass missing='ipw'."
        )
    return tied & (status == UNKNOWN)


def _check_order(table: Table, start: Array, previous: Array, time: Array, name: str) -> None:
    for wrong, other, what in (
        (start > time, time, f"after {name!r} ends"),
        (start < previous, previous, "before an earlier decision"),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            raise DataError(
                f"the decision in row {table.label(row)!r} is at {start[row]:g}, {what} at "
                f"{other[row]:g}. Count every time from the first decision. For a patient who "
                "never reached this one, make its start and its treatment missing."
            )
