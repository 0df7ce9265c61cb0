"""The memory that a fit needs, judged from its shape before its arrays are made.

The rates are rounded from the peaks that tracemalloc sees; see "Limits" in docs/data.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

from pqstats.errors import DataError

GB, BYTES_PER_NUMBER = 10**9, 8
# Room for 10 million patients with five continuous variables at each of two stages.
MAX_BYTES = 8 * GB
# Numbers for each row and term: the design, the variables behind it, and its tailoring terms.
PER_TERM = 2.5
# Numbers for each patient and stage: codes, weights, and three recursions' responses.
PER_STAGE = 10


class StageShape(NamedTuple):
    terms: int
    arms: int
    profiles: int

    @property
    def effects(self) -> int:
        """The penalty keeps one weight for each pair of arms in each profile."""
        return comb(self.arms, 2) * self.profiles


def fit_bytes(patients: int, rows: int, stages: Sequence[StageShape]) -> float:
    """The peak of a default fit. Where patients merge into cells, there are fewer `rows`."""
    design = PER_TERM * rows * sum(stage.terms for stage in stages)
    penalty = max(stage.effects for stage in stages)  # one stage is penalized at a time
    return BYTES_PER_NUMBER * (PER_STAGE * patients * len(stages) + design + penalty)


def check_fit(patients: int, rows: int, stages: Sequence[StageShape]) -> None:
    if (needed := fit_bytes(patients, rows, stages)) <= MAX_BYTES:
        return
    terms, arms = sum(stage.terms for stage in stages), max(stage.arms for stage in stages)
    sample = int(patients * MAX_BYTES / needed)
    sample -= sample % 10 ** max(len(str(sample)) - 2, 0)  # down to two digits
    raise DataError(
        f"A fit of {patients:,} rows, {terms:,} terms in all and {arms} arms needs "
        f"{_excess(needed)}. Use fewer terms{' or arms' if arms > 2 else ''}, or a random sample "
        f"of {sample:,} rows."
    )


def check_folds(folds: int, stage: StageShape) -> None:
    """Folds are penalized together, so each needs its own weights at once."""
    if (needed := BYTES_PER_NUMBER * folds * stage.effects) > MAX_BYTES:
        raise DataError(
            f"Penalizing {folds} folds, each with every pair of {stage.arms} arms in "
            f"{stage.profiles:,} profiles, needs {_excess(needed)}. Use fewer arms or rows, or "
            "tailoring variables with few values."
        )


def _excess(needed: float) -> str:
    return f"about {needed / GB:,.1f} GB of memory, and the limit is {MAX_BYTES / GB:g} GB"
