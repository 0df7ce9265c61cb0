"""A model as the user wrote it, with every name resolved and checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pqstats.design.conditions import Condition, parse_condition
from pqstats.design.expressions import Expression, resolve
from pqstats.design.formulas import Term, factor_names, parse, parse_stage
from pqstats.design.table import Table
from pqstats.errors import DataError, located

MISSING_RULES = ("drop", "raise", "ipw")


@dataclass
class StageSpec:
    formula: str
    treat: str
    reward: Expression | None
    treatment: str  # its column
    main: list[Term]
    tailoring: list[Term]
    joined: list[Term]  # main effects that came from the tailoring variables
    expressions: dict[str, Expression]
    eligible: Condition | None = None
    weight: str | None = None
    available: dict[Any, Condition] | None = None  # None: find the open arms from the data
    propensity: list[Term] | None = None
    # Columns of known probabilities, by arm or in the arms' order.
    probabilities: dict[Any, str] | list[str] | None = None

    def columns_of(self, *term_lists: list[Term]) -> list[str]:
        names = factor_names(*term_lists)
        return list(dict.fromkeys(c for name in names for c in self.expressions[name].columns))

    @property
    def covariates(self) -> list[str]:
        """The columns that an eligible patient needs before treatment."""
        known = self.probabilities or []
        others = list(known.values() if isinstance(known, dict) else known)
        return self.columns_of(self.main, self.tailoring, self.propensity or []) + others


@dataclass
class Spec:
    stages: list[StageSpec]
    missing: str
    maximize: bool
    groups: str | None = None

    @property
    def outcome(self) -> str:
        return " + ".join(stage.reward.name for stage in self.stages if stage.reward)

    @property
    def final_columns(self) -> list[str]:
        """The columns of the last stage's outcome."""
        reward = self.stages[-1].reward
        return reward.columns if reward else []

    @property
    def expressions(self) -> list[Expression]:
        found = []
        for stage in self.stages:
            found += [*stage.expressions.values(), *filter(None, [stage.reward])]
            for condition in filter(None, [stage.eligible, *(stage.available or {}).values()]):
                found += condition.tests
        return found

    @property
    def columns(self) -> list[str]:
        """Every column that the model reads."""
        names = [self.groups, *(name for e in self.expressions for name in e.columns)]
        for stage in self.stages:
            names += [stage.treatment, stage.weight, *stage.covariates]
        return list(dict.fromkeys(filter(None, names)))


def per_stage(name: str, value: Any, n_stages: int) -> list[Any]:
    """An option's value for each stage. A lone stage needs no list around its value."""
    if value is None:
        return [None] * n_stages
    if isinstance(value, list | tuple) and len(value) == n_stages:
        return list(value)
    if n_stages == 1:
        return [value]
    raise ValueError(
        f"{name} must be a list with one entry for each of the {n_stages} stages, in time order."
        + (" Use None where a stage has none." if name not in ("treat", "A regime") else "")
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
    maximize: bool,
) -> Spec:
    if missing not in MISSING_RULES:
        raise ValueError(f"missing must be one of {MISSING_RULES}, not {missing!r}.")
    if not isinstance(maximize, bool | np.bool_):
        raise ValueError(f"maximize must be True or False, not {maximize!r}.")
    formulas = list(formula) if isinstance(formula, list | tuple) else [formula]
    count = len(formulas)
    treats = per_stage("treat", treat, count)
    if not count or len(treats) != count or not all(isinstance(text, str) for text in treats):
        raise ValueError("formula and treat must have one string for each stage, in time order.")
    if not (isinstance(weights, list | tuple) and len(weights) == count):
        weights = [_column("weights", weights, table)] * count
    options = zip(
        per_stage("eligible", eligible, count),
        per_stage("available", available, count),
        per_stage("propensity", propensity, count),
    )
    stages = []
    for index, (who, arms, chances) in enumerate(options):
        place = f"stage {index + 1}"
        with located(place.capitalize()):
            stage = _stage(formulas[index], treats[index], table, namespace)
            stage.weight = _column(f"{place} weights", weights[index], table)
            stage.eligible = read_condition(f"{place} eligible", who, table, namespace)
            _set_available(stage, arms, table, namespace)
            _set_propensity(stage, f"{place} propensity", chances, table, namespace)
        stages.append(stage)
    _check_time_order(stages)
    return Spec(stages, missing, bool(maximize), _column("groups", groups, table))


def _stage(formula: str, treat: str, table: Table, namespace: Mapping[str, Any]) -> StageSpec:
    parsed = parse_stage(formula, treat)
    treatment = resolve(parsed.treatment, table, namespace)
    if not treatment.is_column or treatment.code not in (None, "C(_0)"):
        raise DataError(
            f"the treatment {parsed.treatment!r} is not a column. Add it to the data as one; "
            "a pandas Categorical sets the order of its arms."
        )
    names = factor_names(parsed.main, parsed.tailoring)
    return StageSpec(
        formula,
        treat,
        None if parsed.reward is None else resolve(parsed.reward, table, namespace),
        treatment.columns[0],
        parsed.main,
        parsed.tailoring,
        parsed.joined,
        {name: resolve(name, table, namespace) for name in names},
    )


def _column(name: str, value: Any, table: Table) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        with located(name):
            return table[value].name
    return table.add(name, value)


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
    if isinstance(value, pd.DataFrame):
        # Its columns are named after the arms, or else in the arms' order.
        arms = set(map(str, table[stage.treatment].series().dropna().convert_dtypes().unique()))
        columns = {label: value[label] for label in value}
        value = columns if arms.issuperset(map(str, columns)) else list(columns.values())
    if isinstance(value, str) and "~" in value:
        left, stage.propensity = parse(value)
        if left and resolve(left[0][0], table, namespace).columns != [stage.treatment]:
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


def _check_time_order(stages: list[StageSpec]) -> None:
    for number, stage in enumerate(stages, 1):
        used = set(stage.covariates + (stage.eligible.columns if stage.eligible else []))
        if stage.treatment in stage.covariates:
            raise DataError(
                f"Stage {number}: its own treatment {stage.treatment!r} is among its terms. Name "
                "it only left of ~ in treat, and put what it interacts with right of that ~."
            )
        if stage.reward and stage.reward.is_column and stage.reward.columns[0] in stage.covariates:
            raise DataError(
                f"Stage {number}: its outcome {stage.reward.name!r} is also among its terms. "
                "Remove it from the right of ~."
            )
        for later_number, later in enumerate(stages[number:], number + 1):
            if later.treatment == stage.treatment:
                raise DataError(
                    f"Stages {number} and {later_number} have the same treatment "
                    f"{stage.treatment!r}. Give each decision its own column."
                )
            outcome = later.reward.columns if later.reward and later.reward.is_column else []
            for name in used.intersection([later.treatment, *outcome]):
                raise DataError(
                    f"Stage {number}: it uses {name!r}, which is not known until stage "
                    f"{later_number}. List the stages in time order, first decision first."
                )
            if stage.reward and later.reward and stage.reward.name == later.reward.name:
                raise DataError(
                    f"Stages {number} and {later_number} both have the reward {stage.reward.name!r}"
                    f", and rewards add up. Leave stage {number}'s left side empty, as in '~ x'."
                )
    if stages[-1].reward is None:
        raise DataError(
            f"Stage {len(stages)}: the last formula, {stages[-1].formula!r}, has no outcome left "
            "of ~. Add the outcome, and list the stages in time order, first decision first."
        )
