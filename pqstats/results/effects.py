"""Tables of treatment effects, by subject and by tailoring profile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array, blocks, spread
from pqstats.data.columns import Column
from pqstats.design.arms import arm_position
from pqstats.design.coder import Encoded
from pqstats.grouping import Codes, combine, exact_codes, representatives

if TYPE_CHECKING:
    from pqstats.results.stage import StageResults

MEASURES = ["effect", "se", "lower", "upper"]


def arm_pairs(stage: StageResults, arms: Any) -> dict[str, tuple[int, int]]:
    """The pairs to compare, as positions, under names such as "b vs a"."""
    coder = stage._coder
    pairs = list(zip(coder.coding.second.tolist(), coder.coding.first.tolist()))
    if arms is not None:
        if isinstance(arms, str) or len(arms) != 2 or arms[0] == arms[1]:
            raise ValueError(f"arms must be a pair of different arms out of {coder.arms}.")
        first, second = (arm_position(arm, coder.arms, coder.treatment) for arm in arms)
        pairs = [(first, second)]
    return {f"{coder.arms[a]} vs {coder.arms[b]}": (a, b) for a, b in pairs}


def effects_table(stage: StageResults, encoded: Encoded, alpha: float, arms: Any) -> pd.DataFrame:
    pairs, mask = arm_pairs(stage, arms), encoded.rows.mask
    repeats = [Column("", values).repeats for values in encoded.tailoring]
    if encoded.rows.size and all(repeats):
        profile = combine([*filter(None, repeats), *_open_codes(encoded)], encoded.rows.size)
        values = _measure(stage, encoded, representatives(profile), pairs, alpha)[..., profile[0]]
    else:
        values = _measure(stage, encoded, slice(None), pairs, alpha)
    table = _table(stage, spread(values, mask, np.nan), list(pairs))
    index = encoded.rows.table.index
    return table.set_axis(index if len(pairs) == 1 else index.repeat(len(pairs)))


def profiles_table(stage: StageResults, encoded: Encoded, alpha: float, arms: Any) -> pd.DataFrame:
    pairs, rows = arm_pairs(stage, arms), encoded.rows
    columns = [rows[name] for name in stage._coder.tailoring_columns]
    profile = combine((exact_codes(column.values) for column in columns), rows.size)
    first = representatives(profile)
    table = _table(stage, _measure(stage, encoded, first, pairs, alpha), list(pairs))
    merit = stage._sense * stage.unpenalized._merit(encoded.tailoring[:, first])
    table["unpenalized"] = np.transpose([merit[a] - merit[b] for a, b in pairs.values()]).ravel()
    table.insert(0, "n", np.bincount(profile[0], minlength=len(first)).repeat(len(pairs)))
    for column in reversed(columns):
        name = f"{column.name} (variable)" if column.name in table else column.name
        own = column.take(first.repeat(len(pairs)))
        table.insert(0, name, own.values if own.labels is None else own.series())
    return table[table["effect"].notna()].reset_index(drop=True)


def _open_codes(encoded: Encoded) -> list[Codes]:
    return [(is_open, 2) for is_open in encoded.is_open if not is_open.all()]


def _measure(
    stage: StageResults,
    encoded: Encoded,
    rows: Array | slice,
    pairs: dict[str, tuple[int, int]],
    alpha: float,
) -> Array:
    """The `MEASURES` as (measures, pairs, rows), missing where an arm of the pair is closed."""
    tailoring, is_open = encoded.tailoring[:, rows], encoded.is_open[:, rows]
    lift, inference = stage._coder.coding.lift, stage._fit.inference
    values = np.empty((len(MEASURES), len(pairs), tailoring.shape[1]))
    for own, (a, b) in zip(values.swapaxes(0, 1), pairs.values()):
        for part in blocks(tailoring.shape[1], 8) if tailoring.size else ():
            contrasts = (lift[a] - lift[b]).T @ tailoring[:, part]
            own[:, part] = inference.contrasts(contrasts, stage._effect_terms).with_interval(alpha)
        own[:, ~(is_open[a] & is_open[b])] = np.nan
    return values


def _table(stage: StageResults, values: Array, contrasts: list[str]) -> pd.DataFrame:
    effect, *rest = values.swapaxes(1, 2).reshape(len(MEASURES), -1)
    zero = (np.abs(effect) <= 2 * stage._record.tie) & (stage._record.shrunk)
    table = pd.DataFrame(dict(zip(MEASURES, [np.where(zero, 0.0, effect), *rest])))
    unknown = np.isnan(effect)
    table["zero"] = pd.arrays.BooleanArray(zero, unknown) if unknown.any() else zero
    if len(contrasts) > 1:
        codes = np.tile(np.arange(len(contrasts)), values.shape[2])
        table.insert(0, "contrast", pd.Categorical.from_codes(codes, contrasts))
    return table
