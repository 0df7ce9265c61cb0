"""Regimes' survival curves, with bands and numbers at risk."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pqstats.arrays import Array
from pqstats.errors import DataError
from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, finish, literal

# matplotlib has ten colours, and more bands than that cannot be told apart.
MOST_CURVES = 10
# In points: a line of the table, and the room that the axis' labels take above it.
LINE, AXIS_LABELS = 13, 40
LABEL_WIDTH = 36


def round_times(horizon: float) -> Array:
    """Where to mark the axis and count those at risk."""
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, horizon))
    return ticks[(ticks >= 0) & (ticks <= horizon)]


def plot_survival(
    curves: pd.DataFrame, at_risk: pd.Series, time: str, alpha: float, ax: Axes | None
) -> Figure:
    """`curves` and `at_risk` are indexed by regime and time. The table doubles as the legend."""
    names = curves.index.unique("regime")
    if len(names) > MOST_CURVES:
        raise DataError(
            f"A plot holds {MOST_CURVES} curves, and there are {len(names)}. Name the regimes of "
            "interest, or take them all from survival_curves()."
        )
    labels = [textwrap.fill(str(name), LABEL_WIDTH) for name in names]
    lines = [label.count("\n") + 1 for label in labels]
    ax = axes(ax, width=8.5, height=4.4 + LINE * (sum(lines) + 1) / 72)

    def write(text: str, x: float, line: int, shift: float = 0, **style: Any) -> None:
        place, offset = ax.get_xaxis_transform(), (shift, -AXIS_LABELS - LINE * line)
        style = {"va": "top", "fontsize": "small", "annotation_clip": False, **style}
        ax.annotate(literal(text), (x, 0), offset, place, "offset points", **style)

    write("At risk", 0, 0, -2 * LINE, ha="right", fontweight="bold")
    for index, (name, label) in enumerate(zip(names, labels)):
        curve, color, line = curves.xs(name), f"C{index}", 1 + sum(lines[:index])
        ax.step(curve.index, curve.survival, where="post", color=color, label=literal(name))
        band = curve.index, curve.lower, curve.upper
        ax.fill_between(*band, step="post", color=color, alpha=0.4 / (1 + len(names)), lw=0)
        write(label, 0, line, -2 * LINE, ha="right", color=color)
        for tick, count in at_risk.xs(name).items():
            write(f"{count:,}", tick, line, ha="center", color=color)
    ax.set(xticks=at_risk.index.unique("time"), xlim=(0, curve.index[-1]), ylim=(0, 1.02))
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    title = f"Survival under each regime, with {level(alpha)} pointwise bands"
    return finish(ax, title, time, "Chance of being free of the event")
