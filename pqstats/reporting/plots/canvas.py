"""What the plots share: the axes, literal labels, and rows of intervals."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.arrays import Array

MARKERS = "osD^vP"
# More points than this hide each other, and only slow the drawing.
MOST_POINTS = 5000
# Inches for a row of intervals: roomy until the rows fill `FULL`, and then down to tight.
ROOMY_ROW, TIGHT_ROW, FULL, TALLEST = 0.36, 0.145, 7.2, 40
LEGENDS: dict[str, dict[str, Any]] = {
    "above": {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 2, "borderpad": 0},
    "right": {"loc": "upper left", "bbox_to_anchor": (1, 1)},
    "below": {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": 3},
}


def axes(ax: Axes | None, rows: int = 0, width: float = 7.5, height: float = 4.4) -> Axes:
    """The user's axes, or new ones that are tall enough for `rows` labels."""
    if ax is None:
        room = max(min(ROOMY_ROW * rows, FULL), TIGHT_ROW * rows)
        height = min(1.8 + room, TALLEST) if rows else height
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, title: str, xlabel: str, ylabel: str = "") -> Figure:
    ax.set_title(literal(title), loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    figure = ax.figure
    while not isinstance(figure, Figure):
        figure = figure.figure
    return figure


def heading(stage: int | None, subject: str) -> str:
    return f"Stage {stage} {subject}" if stage else subject[0].upper() + subject[1:]


def literal(text: Any) -> str:
    """Keep matplotlib from reading a label as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes, handles: Mapping[str, Any], side: str = "above") -> None:
    """A legend clear of the data: "above" on the title's line, to the "right", or "below"."""
    names = [literal(name) for name in handles]
    ax.legend(list(handles.values()), names, frameon=False, fontsize="small", **LEGENDS[side])


def forest(ax: Axes, labels: Sequence[Any], series: Mapping[str, Array]) -> None:
    """Draw a row per label. Each series is an array of estimates, lower ends and upper ends."""
    rows, step, handles = np.arange(len(labels)), 0.55 / len(series), {}
    size = row_size(len(labels))
    for index, (name, (estimate, lower, upper)) in enumerate(series.items()):
        y = rows + (index - (len(series) - 1) / 2) * step
        ax.hlines(y, lower, upper, color=f"C{index}", linewidth=1.6 * size**2)
        marker = MARKERS[index % len(MARKERS)]
        handles[name] = ax.plot(estimate, y, marker, color=f"C{index}", markersize=5 * size**2)[0]
    ax.set_yticks(rows, [literal(textwrap.fill(str(label), 46)) for label in labels])
    ax.tick_params(axis="y", labelsize=size * plt.rcParams["font.size"])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    if len(series) > 1:
        legend(ax, handles, "above" if len(series) == 2 else "right")


def row_size(rows: int) -> float:
    """How large to draw the labels and marks of this many rows."""
    return 1.0 if rows * ROOMY_ROW <= 1.5 * FULL else 0.75


def evenly(count: int, most: int) -> Array:
    """Up to `most` evenly spaced positions out of `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
