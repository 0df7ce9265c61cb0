"""A stage's arms, and which of them were open to each patient."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.design import text
from pqstats.design.columns import Column
from pqstats.design.conditions import TRUE, UNKNOWN, Condition, parse_condition
from pqstats.design.table import Subset
from pqstats.errors import DataError, listing

MAX_ARMS = 20
# An arm that a whole group never got was closed to it, if chance would do that less often than
# this: after an earlier treatment, in any other group, and where it would leave no choice.
AFTER_TREATMENT, IN_OTHER_GROUP, LEAVING_NO_CHOICE = 1e-3, 1e-4, 1e-6


@dataclass
class OpenArms:
    """The condition under which each arm, by position, is open. Other arms always are."""

    conditions: dict[int, Condition] = field(default_factory=dict)
    # The values that the conditions were inferred from; they say nothing about others.
    levels: dict[str, list[Any]] = field(default_factory=dict)

    def evaluate(self, rows: Subset, n_arms: int) -> tuple[Array, Array]:
        """Which arms (arms, rows) are open, and the rows for which that is known."""
        truth = np.full((n_arms, rows.size), TRUE, dtype=np.int8)
        for name, levels in self.levels.items():
            rows[name].recoded(levels)
        for arm, condition in self.conditions.items():
            truth[arm] = condition.truth(rows)
        return truth == TRUE, (truth != UNKNOWN).all(axis=0)


def read_arms(column: Column) -> Column:
    arms = column.as_categories()
    assert arms.labels is not None
    if len(arms.labels) < 2:
        raise DataError(
            f"the treatment {column.name!r} has only the arm {listing(arms.labels)} in the rows "
            "used. A stage needs two arms or more: check the column and eligible, or remove the "
            "stage."
        )
    if len(arms.labels) > MAX_ARMS:
        raise DataError(
            f"the treatment {column.name!r} has {len(arms.labels):,} arms "
            f"({listing(arms.labels, 3)}), above the limit of {MAX_ARMS}. Name the column of arms "
            "left of ~ in treat, or group doses into a few."
        )
    if (sizes := np.bincount(arms.values)).min() == 1:
        raise DataError(
            f"the arm {arms.labels[sizes.argmin()]!r} of {column.name!r} was given to one patient, "
            "too few to compare. Correct the value, or remove that row."
        )
    if arms.declared:
        named = [label for label in arms.labels if label not in text.MAYBE_MISSING]
        text.check_labels(column.name, named, "rename them so that they differ in more than case")
    return arms


def arm_position(arm: Any, labels: list[Any], treatment: str) -> int:
    for position, label in enumerate(labels):
        if label == arm or str(label) == text.tidy(str(arm)):
            return position
    raise DataError(f"{arm!r} is not an arm of {treatment!r}. Use one of {listing(labels)}.")


def infer_open_arms(
    arms: Column, rows: Subset, treatments: dict[str, Column], others: dict[str, Column]
) -> OpenArms:
    """Close each arm to the histories in which it was never given, beyond chance.

    A history is a value of an earlier treatment, of one of the `others` discrete columns, or of
    the latest treatment and one more column together.
    """
    assert arms.labels is not None
    columns = {**others, **treatments}
    histories: list[tuple[str, ...]] = [(name,) for name in reversed(columns)]
    for latest in list(treatments)[-1:]:
        histories += [(latest, name) for name in columns if name != latest]
    n_arms, closed = len(arms.labels), None
    clauses: dict[int, list[str]] = {}
    found = OpenArms()
    for names in histories:
        stratum, size = np.zeros(1, dtype=int), 1
        for name in names:
            codes, count = columns[name].repeats or (0, 1)
            stratum, size = stratum * count + codes, size * count
        table = np.bincount(stratum * n_arms + arms.values, minlength=size * n_arms).reshape(
            size, -1
        )
        if table.all():
            continue
        closed = np.zeros((n_arms, rows.size), dtype=bool) if closed is None else closed
        for group, arm in np.argwhere((table == 0) & table.any(axis=1, keepdims=True)).tolist():
            inside = stratum == group
            unexplained = np.count_nonzero(inside & ~closed[arm])
            share = table[:, arm].sum() / np.count_nonzero(~inside & ~closed[arm])
            limit = IN_OTHER_GROUP
            if np.count_nonzero(table[group]) == 1:
                limit = LEAVING_NO_CHOICE
            elif len(names) == 1 and names[0] in treatments:
                failed = columns[names[0]].take(inside.nonzero()[0][:1]).as_categories().labels
                limit = np.inf if failed == [arms.labels[arm]] else AFTER_TREATMENT
            if not unexplained or (1 - share) ** unexplained >= limit:
                continue
            closed[arm] |= inside
            tests = []
            for name in names:
                labelled = columns[name].as_categories()
                found.levels[name] = labels = labelled.labels or []
                spelled = name if name.isidentifier() else f"`{name}`"
                tests.append(f"{spelled} != {labels[labelled.values[inside.argmax()]]!r}")
            clauses.setdefault(arm, []).append(
                tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"
            )
    for arm in sorted(clauses):
        found.conditions[arm] = parse_condition(" and ".join(clauses[arm]), rows.table, {})
    return found
