"""Regimes as arrays: those that a user names, and those that a trial embeds."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from itertools import product
from typing import Any

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.table import Subset, Table
from pqstats.design.arguments import per_stage
from pqstats.design.arms import arm_position
from pqstats.errors import DataError, brief, listing, located
from pqstats.preparation import Design
from pqstats.regimes.strata import Strata

# Per stage, the position of each cell's arm.
Regime = dict[int, Array]
# Per stage, one position for everyone or one for each of the trial's rows; -1 is no arm.
Rules = dict[int, Array | int]
MAX_REGIMES = 128


def read_rules(design: Design, table: Table, entries: Any) -> Rules:
    """Read an entry per stage: an arm, an arm per row, or a function of the data."""
    rules: Rules = {}
    for number, entry in enumerate(
        per_stage("A regime", entries, len(design.coders), optional=False), 1
    ):
        coder, chosen = design.coders[number - 1], design.chosen[number - 1]
        with located(f"Stage {number}"):
            rule = _applied(entry, table) if callable(entry) else entry
            if np.ndim(rule) == 0:
                rules[number] = arm_position(rule, coder.arms, coder.treatment)
            else:
                column = table.aligned("the regime", rule).take(Subset(table, chosen).positions)
                rules[number] = spread(column.recoded(coder.arms).values, chosen[design.kept])
    return rules


def _applied(rule: Callable[[Any], Any], table: Table) -> Any:
    try:
        return rule(copy(table.frame()))  # a rule may assign to its frame
    except (KeyError, AttributeError) as error:
        raise DataError(
            f"the rule failed: {brief(error)}. Its data has {listing(table.names, 12)}. A loaded "
            "fit has only the model's columns; for a rule on others, give an arm per row."
        ) from error


def on_cells(strata: Strata, rules: Rules) -> Regime:
    """The regime that `rules` make, if it can be followed."""
    regime, following = {}, strata.trial.stages[0].eligible[0]
    for number, rule in rules.items():
        stage, arms = strata.trial.stages[number], strata.design.coders[number - 1].arms
        arm = np.full(len(following), rule) if isinstance(rule, int) else rule[strata.first]
        usable = (arm >= 0) & stage.choice.is_open[0, arm, stage.choice.profile_numbers[0]]
        with located(f"Stage {number}"):
            if (stuck := following & ~usable & stage.eligible[0]).any():
                given = arm[stuck][strata.first[stuck].argmin()]
                what = "no arm" if given < 0 else f"{arms[given]!r}, which was closed,"
                raise DataError(
                    f"the regime gives {what} to row {strata.label(stuck)!r}. "
                    "Give an open arm to everyone who had a choice."
                )
            # A patient who has already left the regime counts for nothing under it.
            regime[number] = np.where(usable, arm, stage.choice.arm[0])
            following = following & ((regime[number] == stage.choice.arm[0]) | ~stage.eligible[0])
            if not following.any():
                raise DataError("nobody followed the regime this far, so its value is unknown.")
    return regime


def embedded(strata: Strata) -> dict[str, Regime]:
    """Every regime with followers that gives one arm to each stratum and set of open arms."""
    partial: list[tuple[list[str], Regime, Array]] = [([], {}, strata.trial.stages[0].eligible[0])]
    for number, coder in zip(strata.numbers, strata.design.coders):
        stage, given = strata.trial.stages[number], strata.trial.stages[number].choice.arm[0]
        by = [strata.column(number, name).as_categories() for name in strata.by[number]]
        group, size = strata.groups(number, [(c.values, len(c.labels or ())) for c in by])
        longer: list[tuple[list[str], Regime, Array]] = []
        for words, regime, following in partial:
            active = following & stage.eligible[0]
            seen = np.zeros((size, len(coder.arms)), dtype=bool)
            seen[group[active], given[active]] = True
            groups = np.flatnonzero(seen.any(axis=1))
            if len(longer) + np.prod(seen[groups].sum(axis=1), dtype=float) > MAX_REGIMES:
                raise DataError(
                    f"The trial embeds more than the limit of {MAX_REGIMES} regimes. Use fewer "
                    "columns in by, or name the regimes of interest in regime_values."
                )
            cells = [(active & (group == g)).argmax() for g in groups]
            conditions = _describe(strata, number, cells)
            for arms in product(*(np.flatnonzero(seen[g]) for g in groups)):
                lookup = np.full(size, -1)
                lookup[groups] = arms
                arm = np.where(lookup[group] >= 0, lookup[group], given)
                rules = [f"{coder.arms[a]}{where}" for a, where in zip(arms, conditions)]
                rules = [str(coder.arms[arms[0]])] if len(set(arms)) == 1 else rules
                text = [f"{coder.treatment} = {', '.join(rules)}"] if rules else []
                stays = following & ((arm == given) | ~stage.eligible[0])
                longer.append((words + text, {**regime, number: arm}, stays))
        partial = longer
    return {"; ".join(words): regime for words, regime, _ in partial}


def _describe(strata: Strata, number: int, cells: list[Any]) -> list[str]:
    """For one cell of each group, the values that tell its group from the others."""
    coder, eligible = strata.design.coders[number - 1], strata.trial.stages[number].eligible[0]
    deciding = [name for rule in coder.open_arms.conditions.values() for name in rule.columns]
    places = (eligible.cumsum() - 1)[cells].astype(int)
    parts = []
    for name in dict.fromkeys(strata.by[number] + deciding):
        column = strata.column(number, name).take(places).as_categories()
        if len(labels := column.labels or []) > 1:
            parts.append([f"{name} = {labels[code]}" for code in column.values])
    return [f" if {' and '.join(tests)}" for tests in zip(*parts)] or [""] * len(cells)
