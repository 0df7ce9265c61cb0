"""The outcome's family, and the rewards that it allows."""

from __future__ import annotations

from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.table import Subset
from pqstats.design.spec import Spec
from pqstats.errors import DataError

CANONICAL_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


def read_family(family: Any) -> str:
    """A family's name, from that or from statsmodels' object for it."""
    if isinstance(family, type) and hasattr(family, "links"):
        family = family()
    name = family if isinstance(family, str) else type(family).__name__
    if name.lower() not in CANONICAL_LINKS:
        raise ValueError(
            f"family must be 'gaussian', 'binomial' or 'poisson', or statsmodels' object for one "
            f"of them; got {name!r}. The SEs are robust, so 'poisson' suits overdispersed counts."
        )
    canonical = CANONICAL_LINKS[name.lower()]
    if (link := canonical if family is name else type(family.link).__name__).lower() != canonical:
        raise ValueError(
            f"The {name} family is available with its {canonical} link alone, not {link}. For "
            "ratios of risks use family='poisson', and for differences effects(scale='response')."
        )
    return name.lower()


def check_rewards(spec: Spec, rewards: dict[int, Array], rows: Subset, chosen: list[Array]) -> None:
    """Refuse `rewards` (by stage, on `rows`) that the family's link cannot describe.

    `chosen` marks, per stage, the table's rows that were given a choice.
    """
    if spec.family == "gaussian":
        return
    is_binomial, total = spec.family == "binomial", np.zeros(rows.size)
    for number, values in rewards.items():
        reward = spec.stages[number - 1].reward
        assert reward is not None
        if (outside := (values < 0) | (is_binomial & (values > 1))).any():
            row = int(outside.argmax())
            remedy = (
                f"from 0 to 1. Code it 0 and 1, as in I({reward.name} == {values.max():g})"
                if is_binomial
                else "of 0 or more. Correct the value, or make it missing"
            )
            raise DataError(
                f"Stage {number}: the outcome {reward.name!r} is {values[row]:g} in row "
                f"{rows.label(row)!r}, and family={spec.family!r} needs values {remedy}."
            )
        total += values
        decides_later = np.any([who[rows.mask] for who in chosen[number:]], axis=0)
        if is_binomial and (over := (total > 1) | ((total > 0) & decides_later)).any():
            raise DataError(
                f"Stage {number}: rewards add up, and under family='binomial' their sum is a "
                f"chance. Row {rows.label(int(over.argmax()))!r} earns {reward.name!r} and can "
                "earn again. Give one outcome, in the last formula; or make those who have had "
                "the event ineligible for later stages, with later rewards of 0."
            )
