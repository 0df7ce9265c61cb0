"""Reading the arguments of `pql` into a specification."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pqstats.checks import check_choice, is_number
from pqstats.data.columns import Column
from pqstats.data.conditions import Condition, parse_condition
from pqstats.data.expressions import resolve
from pqstats.data.formulas import factor_names, parse_model, parse_stage
from pqstats.data.spelling import with_python_spelling
from pqstats.data.table import Table
from pqstats.data.text import folded, value_of
from pqstats.design.family import read_family
from pqstats.design.spec import Spec, StageSpec
from pqstats.design.surv import read_outcome, set_survival
from pqstats.design.time_order import check_time_order
from pqstats.design.times import DURATIONS
from pqstats.errors import DataError, listing, located

MISSING_RULES = ("drop", "raise", "ipw")


def per_stage(name: str, value: Any, n_stages: int, optional: bool = True) -> list[Any]:
    """An option's value for each stage. A lone stage needs no list around its value."""
    if value is None:
        return [None] * n_stages
    if isinstance(value, list | tuple) and len(value) == n_stages:
        return list(value)
    if n_stages == 1:
        return [value]
    raise ValueError(
        f"{name} must be a list with one entry for each of the {n_stages} stages, in time order."
        + (" Use None where a stage has none." if optional else "")
    )


def make_spec(
    formula: Any,
    treat: Any,
    table: Table,
    namespace: Mapping[str, Any],
    *,
    eligible: Any,
    available: Any,
    weights: Any,
    groups: Any,
    propensity: Any,
    missing: str,
    dropout: Any,
    maximize: bool,
    family: Any,
    horizon: Any,
    estimand: str,
    start: Any,
) -> Spec:
    check_choice("missing", missing, MISSING_RULES)
    if not isinstance(maximize, bool | np.bool_):
        raise ValueError(f"maximize must be True or False, not {listing([maximize])}.")
    formulas = list(formula) if isinstance(formula, list | tuple) else [formula]
    count = len(formulas)
    treats = per_stage("treat", treat, count, optional=False)
    if not count or len(treats) != count or not all(isinstance(x, str) for x in formulas + treats):
        raise ValueError("formula and treat must have one string for each stage, in time order.")
    if not (isinstance(weights, list | tuple) and len(weights) == count):
        weights = [_column("weights", weights, table)] * count
    options = zip(
        per_stage("eligible", eligible, count),
        per_stage("available", available, count),
        per_stage("propensity", propensity, count),
        [dropout] * count if isinstance(dropout, str) else per_stage("dropout", dropout, count),
    )
    stages = []
    for index, (who, arms, chances, staying) in enumerate(options):
        place = f"stage {index + 1}"
        with located(place.capitalize()):
            with with_python_spelling([formulas[index], treats[index]], table.names):
                stage = _stage(formulas[index], treats[index], table, namespace)
            stage.weight = _column(f"{place} weights", weights[index], table)
            stage.eligible = read_condition(f"{place} eligible", who, table, namespace)
            _set_available(stage, arms, table, namespace)
            _set_propensity(stage, f"{place} propensity", chances, table, namespace)
            _set_dropout(stage, staying, table, namespace)
        stages.append(stage)
    groups = _column("groups", groups, table)
    spec = Spec(stages, missing, bool(maximize), groups, read_family(family))
    check_time_order(stages)
    starts = [_start(k, x, table) for k, x in enumerate(per_stage("start", start, count), 1)]
    set_survival(spec, table, horizon, estimand, starts)
    if dropout is not None and missing != "ipw" and spec.survival is None:
        raise ValueError("dropout is the model that missing='ipw' fits. Pass missing='ipw' too.")
    return spec


def _stage(formula: str, treat: str, table: Table, namespace: Mapping[str, Any]) -> StageSpec:
    parsed = parse_stage(formula, treat)
    treatment = resolve(parsed.treatment, table, namespace)
    if treatment.code not in (None, "C(_0)"):
        raise DataError(
            f"the treatment {parsed.treatment!r} is not a column. Add it to the data as one; "
            "a pandas Categorical sets the order of its arms."
        )
    if treatment.columns == ["Intercept"]:
        raise DataError("the treatment 'Intercept' has the name of the constant term. Rename it.")
    names = factor_names(parsed.main, parsed.tailoring)
    reward, event = read_outcome(parsed.reward, table, namespace) if parsed.reward else (None, None)
    return StageSpec(
        formula,
        treat,
        reward,
        treatment.columns[0],
        parsed.main,
        parsed.tailoring,
        parsed.joined,
        {name: resolve(name, table, namespace) for name in names},
        event=event,
    )


def _column(name: str, value: Any, table: Table) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        with located(name):
            return table[value].name
    return table.add(name, value)


def _start(number: int, value: Any, table: Table) -> str | float | None:
    if is_number(value):
        return float(value)
    name = f"stage {number} start"
    if isinstance(value, str) and value not in table:
        raise DataError(f"{name}: {table.unknown(value)}")
    try:
        column = _column(name, value, table)
        return column and table[column].as_numbers().name
    except DataError as error:
        raise DataError(f"{error} {DURATIONS}") from None


def read_condition(name: str, value: Any, table: Table, namespace: Any) -> Condition | None:
    text = value if value is None or isinstance(value, str) else table.add(name, value)
    return None if text is None else parse_condition(text, table, namespace)


def _set_available(stage: StageSpec, arms: Any, table: Table, namespace: Any) -> None:
    if arms is None:
        return
    if not isinstance(arms, Mapping) or not all(isinstance(text, str) for text in arms.values()):
        raise DataError(
            "available must map arms to the conditions under which they are open, such as "
            "{'A': \"A1 != 'A'\"}."
        )
    stage.available = {arm: parse_condition(text, table, namespace) for arm, text in arms.items()}


def _set_propensity(stage: StageSpec, name: str, value: Any, table: Table, namespace: Any) -> None:
    if value is None:
        return
    if hasattr(value, "columns"):
        value = _by_arm(value, table[stage.treatment])
    if isinstance(value, str) and "~" in value:
        with with_python_spelling([value], table.names):
            left, stage.propensity = parse_model(value, [])
            if left and resolve(left, table, namespace).columns != [stage.treatment]:
                raise DataError(
                    f"the propensity {value!r} is not about {stage.treatment!r}. Write '~ x'."
                )
            for factor in factor_names(stage.propensity):
                stage.expressions.setdefault(factor, resolve(factor, table, namespace))
    elif isinstance(value, Mapping):
        stage.probabilities = {
            arm: str(_column(f"{name} {arm}", value[arm], table)) for arm in value
        }
    elif isinstance(value, list | tuple) or np.ndim(value) == 2:
        ordered = value if isinstance(value, list | tuple) else np.asarray(value).T
        stage.probabilities = [
            str(_column(f"{name} {index}", column, table)) for index, column in enumerate(ordered)
        ]
    else:
        raise DataError(
            "propensity must be a formula such as '~ x', or known probabilities with a number or "
            "column for every arm, such as {'a': 0.25, 'b': 0.75}."
        )


def _set_dropout(stage: StageSpec, value: Any, table: Table, namespace: Any) -> None:
    if value is None:
        return
    if not (isinstance(value, str) and value.lstrip().startswith("~")):
        raise DataError(
            f"dropout must be a formula with nothing left of ~, such as '~ x + z'; got "
            f"{listing([value])}. Who stayed is read from the missing values."
        )
    with with_python_spelling([value], table.names):
        stage.dropout = parse_model(value, [])[1]
        names = factor_names(stage.dropout)
        stage.dropout_expressions = {name: resolve(name, table, namespace) for name in names}


def _by_arm(frame: Any, treatment: Column) -> dict[Any, Any] | list[Any]:
    """A frame's columns of probabilities: by arm if it names the arms, and else in order."""
    names = list(getattr(frame, "column_names", frame.columns))
    arms = treatment.labels or treatment.as_categories().labels or []
    keys = {folded(str(arm)): arm for arm in arms} | {arm: arm for arm in arms}
    named = [keys.get(x, keys.get(value_of(x), keys.get(folded(str(x))))) for x in names]
    if None not in named:
        return {arm: frame[name] for arm, name in zip(named, names)}
    for name, arm in zip(names, arms):
        words = [x for x in arms if isinstance(x, str) and folded(x) in _words(str(name))]
        if words and arm not in words:
            raise DataError(
                f"propensity's column {name!r} stands where that of the arm {arm!r} belongs. "
                f"Name the columns {listing(arms)}."
            )
    return [frame[name] for name in names]


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", name.casefold())
