"""Finding from the data which arms were closed to which patients.

Of N independent units, K got an arm. Had it been open to all, a group of n of them would have
missed it with the hypergeometric chance C(N - K, n) / C(N, n).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, lgamma
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.table import Subset
from pqstats.data.text import quoted
from pqstats.design.arms import MAX_ARMS
from pqstats.grouping import Codes, combine, exact_codes

# An arm that a whole group never got was closed to it, if chance would do that less often.
BEYOND_CHANCE = 1e-6


@dataclass
class Absence:
    """An arm, by position, that nobody with these `values` of some columns got."""

    arm: int
    values: dict[str, Any]
    is_closed: bool  # otherwise chance could explain it

    def exclusion(self, rows: Subset) -> str:
        """The condition that everyone else meets."""
        tests = []
        for name, value in self.values.items():
            module = "pd." if isinstance(value, pd.Interval) else ""
            tests.append(f"{quoted(name)} != {module}{value!r}")
            if rows[name].missing is not None:
                tests.append(f"{quoted(name)}.isna()")
        return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"


def is_discrete(column: Column) -> bool:
    if column.labels is None:
        return column.repeats is not None and column.repeats[1] == 2
    return len(column.labels) <= MAX_ARMS and all(isinstance(x, str | Real) for x in column.labels)


def find_absences(
    arms: Column,
    treatments: dict[str, Column],
    others: dict[str, Column],
    clusters: Column | None,
    known: Array | None,
) -> list[Absence]:
    """The arms closed to some group, and then those that are in doubt after an earlier treatment.

    A group is a value of an earlier treatment, of one of the `others` discrete columns, or of the
    latest treatment and one more column together. `known` probabilities (arms, rows) decide
    where there are any, and otherwise chance does.
    """
    columns, n_arms = {**others, **treatments}, len(arms.labels or ())
    closed = np.zeros((n_arms, len(arms.values)), dtype=bool)
    found, doubtful = [], []
    for names, arm, inside in _empty_cells(arms, columns, list(treatments)[-1:]):
        row = int(inside.argmax())
        values = {name: columns[name].label_at(row) for name in names}
        if closed[arm, inside].all() or any(x is None or x != x for x in values.values()):
            continue
        if known is not None:
            is_closed = not known[arm, inside].any()
        else:
            # A group of two columns is judged against those who share either of its values.
            alike = [columns[name].values == columns[name].values[row] for name in names]
            peers = [same & ~closed[arm] for same in alike] if len(names) > 1 else [~closed[arm]]
            chances = (_chance(arms.values, arm, inside, among, clusters) for among in peers)
            is_closed = max(chances) < BEYOND_CHANCE
        if is_closed:
            closed[arm] |= inside
            found.append(Absence(arm, values, True))
        elif known is None and len(names) == 1 and names[0] in treatments:
            doubtful.append((Absence(arm, values, False), inside))
    return found + [case for case, inside in doubtful if not closed[case.arm, inside].all()]


def codes_of(column: Column) -> Codes:
    """Codes from 0 for a column's values, of which a missing one is the first."""
    codes, count = column.repeats or exact_codes(column.values)
    return (codes, count) if column.missing is None else (codes + 1, count + 1)


def _empty_cells(
    arms: Column, columns: dict[str, Column], latest: list[str]
) -> Iterator[tuple[tuple[str, ...], int, Array]]:
    """The columns that make a group, an arm that it never got, and its rows."""
    n_arms, codes = len(arms.labels or ()), {name: codes_of(c) for name, c in columns.items()}
    groupings: list[tuple[str, ...]] = [(name,) for name in reversed(columns)]
    groupings += [(last, name) for last in latest for name in columns if name != last]
    for names in groupings:
        key: Array = arms.values
        size = n_arms
        for values, count in (codes[name] for name in names):
            key, size = key + size * values, size * count
        table = np.bincount(key, minlength=size).reshape(-1, n_arms)
        if not table.all():
            for group, arm in np.argwhere((table == 0) & table.any(axis=1, keepdims=True)).tolist():
                yield names, arm, key // n_arms == group


def _chance(arms: Array, arm: int, inside: Array, among: Array, clusters: Column | None) -> float:
    """The chance that nobody `inside` gets `arm`, if it is spread at random `among` these rows."""
    arms, inside = arms[among], inside[among]
    units = np.ones(len(arms))
    if clusters is not None:
        units = _share_of_unit(arms, arm, inside, codes_of(clusters)[0][among])
    total, got, group = units.sum(), units @ (arms == arm), units @ inside
    log_chance = lgamma(total - got + 1) - lgamma(total - got - group + 1)
    return exp(log_chance - lgamma(total + 1) + lgamma(total - group + 1))


def _share_of_unit(arms: Array, arm: int, inside: Array, cluster: Array) -> Array:
    """Each row's share of an independent unit.

    A cluster's patients in the group, or out of it, make one unit. They count one by one only
    where the cluster shows that they were assigned so: they differ in arm, and it used this one.
    """
    part, count = combine([(cluster, int(cluster.max()) + 1), (inside, 2)], len(arms))
    sizes = np.bincount(part, minlength=count)
    with_same_arm = combine([(part, count), (arms, MAX_ARMS)], len(arms))[0]
    differ = np.bincount(with_same_arm)[with_same_arm] < sizes[part]
    return np.where(differ & (np.bincount(cluster, arms == arm) > 0)[cluster], 1.0, 1 / sizes[part])
