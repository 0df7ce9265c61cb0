"""Finding from the data which arms were closed to which patients."""

from __future__ import annotations

from keyword import iskeyword
from numbers import Real
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.conditions import parse_condition
from pqstats.data.table import Subset
from pqstats.design.arms import MAX_ARMS, OpenArms

# An arm that a whole group never got was closed to it, if chance would do that less often than
# this: after an earlier treatment, in any other group, and where it would leave no choice.
AFTER_TREATMENT, IN_OTHER_GROUP, LEAVING_NO_CHOICE = 1e-3, 1e-4, 1e-6


def is_discrete(column: Column) -> bool:
    if column.labels is None:
        return column.repeats is not None and column.repeats[1] == 2
    return len(column.labels) <= MAX_ARMS and all(isinstance(x, str | Real) for x in column.labels)


def infer_open_arms(
    arms: Column, rows: Subset, treatments: dict[str, Column], others: dict[str, Column]
) -> OpenArms:
    """Close each arm to the groups in which it was never given, beyond chance.

    A group is a value of an earlier treatment, of one of the `others` discrete columns, or of
    the latest treatment and one more column together.
    """
    labels = arms.labels or []
    columns = {**others, **treatments}
    codes_of = {name: column.repeats for name, column in columns.items() if column.repeats}
    groupings: list[tuple[str, ...]] = [(name,) for name in reversed(columns)]
    for latest in list(treatments)[-1:]:
        groupings += [(latest, name) for name in columns if name != latest]
    closed = np.zeros((len(labels), rows.size), dtype=bool)
    found = OpenArms()
    clauses: dict[int, list[str]] = {}
    for names in groupings:
        parts = [codes_of[name] for name in names]
        key, size = arms.values, len(labels)
        for codes, count in parts:
            key, size = key + size * codes, size * count
        table = np.bincount(key, minlength=size).reshape(-1, len(labels))
        if table.all():
            continue
        for group, arm in np.argwhere((table == 0) & table.any(axis=1, keepdims=True)).tolist():
            inside = key // len(labels) == group
            row = int(inside.argmax())
            values = [columns[name].label_at(row) for name in names]
            limit = IN_OTHER_GROUP if np.count_nonzero(table[group]) > 1 else LEAVING_NO_CHOICE
            if limit == IN_OTHER_GROUP and names[-1] in treatments and len(names) == 1:
                limit = np.inf if values == [labels[arm]] else AFTER_TREATMENT
            # A group of two columns is judged against those who share either of its values.
            peers = [codes == codes[row] for codes, _ in parts] if len(parts) > 1 else [True]
            chance = _chance(arms.values == arm, inside, closed[arm], peers)
            if chance >= limit or closed[arm, inside].all():
                continue
            closed[arm] |= inside
            found.levels.update(
                {name: columns[name].as_categories().labels or [] for name in names}
            )
            clauses.setdefault(arm, []).append(_excluding(names, values))
    for arm in sorted(clauses):
        found.conditions[arm] = parse_condition(" and ".join(clauses[arm]), rows.table, {})
    return found


def _chance(given: Array, inside: Array, closed: Array, peers: list[Any]) -> float:
    """The chance that nobody inside gets an arm, if it is as likely there as among their peers."""
    outside = [own & ~inside & ~closed for own in peers]
    share = min((given[own].mean() for own in outside if own.any()), default=0.0)
    return float((1 - share) ** np.count_nonzero(inside & ~closed))


def _excluding(names: tuple[str, ...], values: list[Any]) -> str:
    spelled = [
        name if name.isidentifier() and not iskeyword(name) else f"`{name}`" for name in names
    ]
    tests = [f"{name} != {value!r}" for name, value in zip(spelled, values)]
    return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"
