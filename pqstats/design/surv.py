"""Reading ``Surv(time, event)`` and its options into a specification."""

from __future__ import annotations

import ast
import math
import sys
from typing import Any

from pqstats.checks import check_choice, is_number
from pqstats.data.conditions import Condition, parse_condition
from pqstats.data.expressions import Expression, resolve
from pqstats.data.table import Table
from pqstats.data.text import quoted
from pqstats.design.spec import Spec, StageSpec, Survival
from pqstats.errors import DataError, listing, located

ESTIMANDS = ("rmst", "survival")


def read_outcome(text: str, table: Table, namespace: Any) -> tuple[Expression, Expression | None]:
    """A formula's left side: a reward alone, or the time and the event of a ``Surv``."""
    if not text.startswith("Surv(") or text in table:
        return resolve(text, table, namespace), None
    call, parts = ast.parse(text, mode="eval").body, {}
    if isinstance(call, ast.Call) and len(call.args) + len(call.keywords) == 2:
        parts = dict(zip(("time", "event"), call.args)) | {
            str(k.arg): k.value for k in call.keywords
        }
    if parts.keys() != {"time", "event"}:
        raise DataError(
            f"cannot read {text!r}. Write Surv(time, event), with the time from the first decision "
            "and whether it ended in the event. Later decisions' times go in start."
        )
    time, event = (resolve(ast.unparse(parts[x]), table, namespace) for x in ("time", "event"))
    return time, event


def set_survival(
    spec: Spec, table: Table, horizon: Any, estimand: str, starts: list[str | float | None]
) -> None:
    """Give `spec` its `survival`, and make each later stage's eligibility need its start."""
    check_choice("estimand", estimand, ESTIMANDS)
    if not any(stage.event for stage in spec.stages):
        if horizon is not None or estimand != "rmst" or any(x is not None for x in starts):
            raise ValueError(
                "horizon, estimand and start are for a censored time. Write the last formula's "
                "outcome as Surv(time, event), or leave them out."
            )
        return
    if horizon is not None and not (is_number(horizon) and 0 < horizon < math.inf):
        raise ValueError(
            f"horizon must be a positive number, in the times' unit; got {listing([horizon])}."
        )
    if spec.family != "gaussian":
        raise ValueError(
            f"family={spec.family!r} does not go with Surv. Leave it out; for the chance of "
            "reaching the horizon, pass estimand='survival'."
        )
    if starts[0] not in (None, 0) or None in starts[1:]:
        raise ValueError(
            "start must give each later decision's time, counted from the first, as in "
            "start=[None, 'day2']. Give a number where it is the same for everyone."
        )
    horizon = math.inf if horizon is None else float(horizon)
    spec.survival = Survival(horizon, estimand, starts, [stage.eligible for stage in spec.stages])
    for number, stage in enumerate(spec.stages, 1):
        with located(f"Stage {number}"):
            _check_order(spec, stage, starts[number:])
            if number > 1:
                stage.eligible = _reaching(spec, stage, starts[number - 1], horizon, table)


def _check_order(spec: Spec, stage: StageSpec, later_starts: list[Any]) -> None:
    if stage.reward and stage is not spec.stages[-1]:
        raise DataError(
            f"it has the outcome {stage.reward.name!r}, but a censored time is the only one. Put "
            "Surv in the last formula, and leave the other left sides empty, as in '~ x'."
        )
    ending = [x.columns[0] for x in spec.stages[-1].outcomes if len(set(x.columns)) == 1]
    for name in {*stage.covariates, *stage.dropout_columns}.intersection(ending):
        raise DataError(f"it uses {name!r}, which is part of the outcome. Remove the term.")
    used = stage.covariates + (stage.eligible.columns if stage.eligible else [])
    for name in set(used).intersection(later_starts):
        raise DataError(f"it uses {name!r}, the time of a later decision. Remove the term.")


def _reaching(spec: Spec, stage: StageSpec, start: Any, horizon: float, table: Table) -> Condition:
    """The stage's own condition, and that its decision came before the horizon.

    For someone with no time, such as a new patient, a missing start leaves that unknown.
    """
    time, treatment = spec.final_reward, quoted(stage.treatment)
    if isinstance(start, str):
        name = quoted(start)
        unfinished = "".join(
            " or " + " and ".join(f"{quoted(column)}.isna()" for column in group)
            for group in ([[x] for x in time.columns] if time.needs is None else time.needs)
        )
        code = f"({name}.notna(){unfinished}) and {name} < {min(horizon, sys.float_info.max)!r}"
        text = f"{start.strip('<>')} < {horizon:.15g}"
    elif start < horizon:
        code, text = f"({time.name}) > {start!r} or {treatment}.notna()", f"reached {start:.15g}"
    else:
        raise DataError(
            f"its start of {start:.15g} is not before the horizon of {horizon:.15g}. Give a later "
            "horizon, or remove the stage."
        )
    reached = parse_condition(code, table, time.variables)
    if stage.eligible is None:
        return Condition(text, "and", [reached])
    own = stage.eligible.text.strip("<>")
    own = f"({own})" if stage.eligible.kind == "or" else own
    return Condition(f"{own} and {text}", "and", [stage.eligible, reached])
