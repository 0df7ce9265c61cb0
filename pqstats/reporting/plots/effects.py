"""Treatment effects with intervals, by profile or along a tailoring variable."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.data.table import Subset
from pqstats.errors import listing
from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, evenly, finish, forest, legend
from pqstats.results.effects import arm_pairs
from pqstats.results.stage import StageResults

MOST_LISTED = 64


def plot_effects(
    stage: StageResults, along: str | None, data: Any, alpha: float, arms: Any, ax: Axes | None
) -> Figure:
    rows, values = stage._encode(data).rows, stage._coder.tailoring_values
    numeric = [name for name in values if rows[name].as_covariate().labels is None]
    continuous = [name for name in numeric if not values[name]]
    if along is None and not continuous:
        return _by_profile(stage, data, alpha, arms, ax)
    if along is not None and along not in numeric:
        raise ValueError(f"along must be a numeric tailoring variable: {listing(numeric)}.")
    return _along(stage, rows, along or continuous[0], alpha, arms, ax)


def profile_labels(stage: StageResults, table: pd.DataFrame) -> list[str]:
    variables = table.iloc[:, : len(stage._coder.tailoring_columns)]
    labels = [
        ", ".join(f"{name} = {_short(value)}" for name, value in zip(variables, row)) or "everyone"
        for row in variables.astype(object).to_numpy()
    ]
    if "contrast" not in table:
        return labels
    return [f"{contrast}: {label}" for contrast, label in zip(table["contrast"], labels)]


def effect_label(stage: StageResults, arms: Any) -> str:
    pairs, outcome = list(arm_pairs(stage, arms)), stage.whole.model.endog_names
    which = f"\n{stage._coder.treatment}: {pairs[0]}" if len(pairs) == 1 else ""
    return f"Difference in {outcome}{which}"


def _by_profile(stage: StageResults, data: Any, alpha: float, arms: Any, ax: Axes | None) -> Figure:
    fits = (
        {"Penalized": stage, "Unpenalized": stage.unpenalized}
        if stage._record.shrunk
        else {"": stage}
    )
    tables = {name: fit.profiles(data, alpha, arms=arms) for name, fit in fits.items()}
    table = next(iter(tables.values()))
    shown = np.sort(np.argsort(-table["n"].to_numpy(), kind="stable")[:MOST_LISTED])
    labels = profile_labels(stage, table.iloc[shown])
    ax = axes(ax, len(shown))
    ax.axvline(0, color="0.4", linewidth=0.8)
    forest(
        ax,
        [f"{label} (n = {n:,})" for label, n in zip(labels, table["n"].iloc[shown])],
        {
            name: own[["effect", "lower", "upper"]].to_numpy().T[:, shown]
            for name, own in tables.items()
        },
    )
    part = f", {len(shown)} largest of {len(table)} profiles" if len(shown) < len(table) else ""
    xlabel = f"{effect_label(stage, arms)}, with {level(alpha)} interval{part}"
    return finish(ax, f"Stage {stage.number} effects", xlabel)


def _along(
    stage: StageResults, rows: Subset, along: str, alpha: float, arms: Any, ax: Axes | None
) -> Figure:
    seen = np.sort(rows[along].as_numbers().values)
    held = {name: _typical(rows, name) for name in stage._coder.tailoring_columns if name != along}
    grid = pd.DataFrame({along: np.linspace(seen[0], seen[-1], 200), **held})
    ax, handles = axes(ax), {}
    ax.axhline(0, color="0.4", linewidth=0.8)
    # Bands for every pair would hide each other, so each arm is set against the first.
    pairs = dict(list(arm_pairs(stage, arms).items())[: len(stage.arms) - 1])
    for index, (name, pair) in enumerate(pairs.items()):
        labels, color = [stage.arms[arm] for arm in pair], f"C{index}"
        table = stage.effects(grid, alpha, arms=labels)
        ax.fill_between(grid[along], table.lower, table.upper, color=color, alpha=0.15, linewidth=0)
        handles[name] = ax.plot(grid[along], table.effect, color=color)[0]
        if len(pairs) == 1 and stage._record.shrunk:
            plain = stage.unpenalized.effects(grid, alpha, arms=labels).effect
            handles = {
                "Penalized": handles[name],
                "Unpenalized": ax.plot(grid[along], plain, "C1--")[0],
            }
    rug = seen[evenly(len(seen), 300)]
    ax.plot(
        rug,
        np.full(len(rug), 0.015),
        "|",
        color="0.3",
        alpha=0.4,
        transform=ax.get_xaxis_transform(),
    )
    if len(handles) > 1:
        legend(ax, handles, "above" if len(pairs) == 1 else "right")
    others = ", ".join(f"{name} = {_short(value)}" for name, value in held.items())
    if len(held) > 4:
        others = "typical values of the others"
    at = f"\nat {others}" if held else ""
    title = f"Stage {stage.number} effect, with {level(alpha)} interval"
    return finish(ax, title, along + at, effect_label(stage, arms))


def _typical(rows: Subset, name: str) -> Any:
    """The commonest label, or the middle number among those seen."""
    column = rows[name].as_covariate()
    if column.labels is None:
        return np.quantile(column.values, 0.5, method="lower")
    return column.labels[np.bincount(column.values).argmax()]


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
