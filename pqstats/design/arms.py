"""A stage's arms, and which of them were open to each patient."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data import text
from pqstats.data.columns import Column
from pqstats.data.conditions import TRUE, UNKNOWN, Condition
from pqstats.data.table import Subset
from pqstats.errors import DataError, listing

MAX_ARMS = 20


@dataclass
class OpenArms:
    """The condition under which each arm, by position, is open. Other arms always are."""

    conditions: dict[int, Condition] = field(default_factory=dict)
    # The values that the conditions were inferred from; they say nothing about others.
    levels: dict[str, list[Any]] = field(default_factory=dict)

    def evaluate(self, rows: Subset, n_arms: int) -> tuple[Array, Array]:
        """Which arms (arms, rows) are open, and the rows for which that is known."""
        truth = np.full((n_arms, rows.size), TRUE, dtype=np.int8)
        for arm, condition in self.conditions.items():
            truth[arm] = condition.truth(rows)
        return truth == TRUE, (truth != UNKNOWN).all(axis=0)


def read_arms(column: Column) -> Column:
    # Unlike a covariate's, a treatment's near-duplicates are refused even in a Categorical.
    named = [label for label in column.labels or () if label not in text.MAYBE_MISSING]
    text.check_labels(column.name, named, named, "rename them if they really are two arms")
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
    if (sizes := arm_sizes(arms)).min() == 1:
        raise DataError(
            f"the arm {arms.labels[sizes.argmin()]!r} of {column.name!r} was given to one patient, "
            "too few to compare. Correct the value, or remove that row."
        )
    return arms


def arm_sizes(arms: Column) -> Array:
    return np.array([np.count_nonzero(arms.values == k) for k in range(len(arms.labels or ()))])


def arm_position(arm: Any, labels: list[Any], treatment: str) -> int:
    spelled = [text.value_of(label) for label in labels]
    for position, label in enumerate(labels):
        if label == arm or str(label) == text.tidy(str(arm)):
            return position
    if not isinstance(arm, str) and spelled.count(arm) == 1:
        return spelled.index(arm)
    raise DataError(f"{arm!r} is not an arm of {treatment!r}. Use one of {listing(labels)}.")
