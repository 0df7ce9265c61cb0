"""Tables of treatment effects, by subject and by tailoring profile."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array, spread
from pqstats.checks import check_alpha, check_choice
from pqstats.design.arms import arm_position
from pqstats.design.coder import Encoded, StageCoder
from pqstats.grouping import combine, exact_codes, representatives
from pqstats.regimes.decision import Decision, distinct_profiles
from pqstats.regimes.risks import response_differences

MEASURES = ["effect", "se", "lower", "upper"]


def arm_pairs(coder: StageCoder, arms: Any) -> dict[str, tuple[int, int]]:
    """The pairs to compare, as positions, under names such as "b vs a"."""
    pairs = list(zip(coder.coding.second.tolist(), coder.coding.first.tolist()))
    if arms is not None:
        if (
            isinstance(arms, str)
            or not hasattr(arms, "__len__")
            or not 2 == len(arms) == len({*arms})
        ):
            raise ValueError(f"arms must be a pair of different arms out of {coder.arms}.")
        first, second = (arm_position(arm, coder.arms, coder.treatment) for arm in arms)
        pairs = [(first, second)]
    return {f"{coder.arms[a]} vs {coder.arms[b]}": (a, b) for a, b in pairs}


def effects_table(
    decision: Decision, data: Any, alpha: float, arms: Any, scale: str = "link"
) -> pd.DataFrame:
    check_choice("scale", scale, ("link", "response"))
    # Under a link, a difference in risk depends on the main effects too.
    on_response = scale == "response" and decision.study.spec.link is not None
    pairs = arm_pairs(decision.coder, arms)

    def measured(reader: Decision) -> tuple[Encoded, Array]:
        encoded = reader.encode(data, on_response)
        first, profile = distinct_profiles(encoded)
        values = _measure(reader, encoded, first, pairs, alpha, on_response)[..., profile]
        return encoded, spread(values, encoded.rows.mask, np.nan)

    encoded, values = measured(decision.rule)
    if (
        decision.rule is not decision
        and decision.has_intervals
        and not decision.absent(data, on_response)
    ):
        # The rows that have the dropped variables too get their intervals.
        values[1:] = measured(decision)[1][1:]
    table = _table(decision, values, list(pairs))
    index = encoded.rows.table.index
    return table.set_axis(index if len(pairs) == 1 else index.repeat(len(pairs)))


def profiles_table(decision: Decision, data: Any, alpha: float, arms: Any) -> pd.DataFrame:
    pairs, encoded = arm_pairs(decision.coder, arms), decision.encode(data)
    columns = [encoded.rows[name] for name in decision.coder.tailoring_columns]
    profile = combine((exact_codes(column.values) for column in columns), encoded.rows.size)
    first = representatives(profile)
    table = _table(decision, _measure(decision, encoded, first, pairs, alpha), list(pairs))
    q = decision.unpenalized.scores(encoded.tailoring[:, first])
    table["unpenalized"] = np.transpose([q[a] - q[b] for a, b in pairs.values()]).ravel()
    table.insert(0, "n", np.bincount(profile[0], minlength=len(first)).repeat(len(pairs)))
    for column in reversed(columns):
        name = f"{column.name} (variable)" if column.name in table else column.name
        shown = column.take(first.repeat(len(pairs)))
        table.insert(0, name, shown.values if shown.labels is None else shown.series())
    return table[table["effect"].notna()].reset_index(drop=True)


def _measure(
    decision: Decision,
    encoded: Encoded,
    rows: Array | slice,
    pairs: dict[str, tuple[int, int]],
    alpha: float,
    on_response: bool = False,
) -> Array:
    """The `MEASURES` as (measures, pairs, rows), missing where an arm of the pair is closed."""
    check_alpha(alpha)
    tailoring, is_open = encoded.tailoring[:, rows], encoded.is_open[:, rows]
    values = np.empty((len(MEASURES), len(pairs), tailoring.shape[1]))
    for pair, (a, b) in enumerate(pairs.values()):
        values[:, pair] = decision.differences(a, b, tailoring, alpha)
        is_zero = (np.abs(values[0, pair]) <= 2 * decision.record.tie) & decision.record.shrunk
        if on_response:
            values[:, pair] = response_differences(decision, encoded, rows, a, b, alpha)
        values[0, pair, is_zero] = 0.0
        if not decision.has_intervals:
            values[1:, pair] = np.nan
        values[:, pair, ~(is_open[a] & is_open[b])] = np.nan
    return values


def _table(decision: Decision, values: Array, contrasts: list[str]) -> pd.DataFrame:
    effect, *rest = values.swapaxes(1, 2).reshape(len(MEASURES), -1)
    zero = (effect == 0) & decision.record.shrunk
    table = pd.DataFrame(dict(zip(MEASURES, [effect, *rest])))
    unknown = np.isnan(effect)
    table["zero"] = pd.arrays.BooleanArray(zero, unknown) if unknown.any() else zero
    if len(contrasts) > 1:
        codes = np.tile(np.arange(len(contrasts)), values.shape[2])
        table.insert(0, "contrast", pd.Categorical.from_codes(codes, contrasts))
    return table
