"""A compound condition as its tests in the order that they were made, and who needed each.

In "r == 0 and z > 1", only those with r = 0 need z, and it may not have been measured in others.
Arrays are (rows,).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pqstats.arrays import Array
from pqstats.data.conditions import UNKNOWN, Condition
from pqstats.data.table import Subset

# A test that is lacking this many times as often where it was needless was skipped on purpose.
SKIPPED_ON_PURPOSE = 2


class Step(NamedTuple):
    test: Condition
    truth: Array
    at_risk: Array  # those who were to have the test, after the earlier ones
    needless: Array  # those for whom the other tests, earlier or later, make it so


def steps_of(condition: Condition, everyone: Subset, at_risk: Array) -> Iterator[Step]:
    """A test that was made only where the others called for it comes after them."""
    made, steps = [(test, test.truth(everyone)) for test in condition.leaves], []
    for test, truth in made:
        others = [each for each in made if set(each[0].columns).isdisjoint(test.columns)]
        needless = ~condition.waits_for(test, others, everyone.size)
        steps.append(Step(test, truth, at_risk, needless))
    steps.sort(key=lambda step: _share_lacking(step, at_risk & step.needless))
    for count, step in enumerate(steps):
        earlier = [(each.test, each.truth) for each in steps[:count]]
        waiting = at_risk & condition.waits_for(step.test, earlier, everyone.size)
        needing = waiting & ~step.needless
        skipped, lost = (_share_lacking(step, who) for who in (waiting & step.needless, needing))
        yield step._replace(at_risk=needing if skipped > SKIPPED_ON_PURPOSE * lost else waiting)


def _share_lacking(step: Step, rows: Array) -> float:
    return float((step.truth[rows] == UNKNOWN).mean()) if rows.any() else 0.0
