"""The values of regimes."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, finish, forest
from pqstats.results.values import RegimeValues


def plot_regimes(values: RegimeValues, alpha: float, ax: Axes | None) -> Figure:
    table = values.table(alpha).sort_values("estimate", ascending=False)
    labels = [f"{name} (n = {n:,})" for name, n in table["n"].items()]
    ax = axes(ax, len(labels) * (1 + max(map(len, labels)) // 90))
    forest(ax, labels, {"": table[["estimate", "lower", "upper"]].to_numpy().T})
    return finish(ax, "Regime values", f"Mean of {values.outcome}, with {level(alpha)} interval")
