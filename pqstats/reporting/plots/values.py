"""The values of regimes."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, finish, forest


def plot_regimes(table: pd.DataFrame, outcome: str, alpha: float, ax: Axes | None) -> Figure:
    table = table.sort_values("estimate", ascending=False)
    labels = [f"{name} (n = {n:,})" for name, n in table["n"].items()]
    ax = axes(ax, len(labels) * (1 + max(map(len, labels)) // 90))
    forest(ax, labels, {"": table[["estimate", "lower", "upper"]].to_numpy().T})
    return finish(ax, "Regime values", f"Mean of {outcome}, with {level(alpha)} interval")
