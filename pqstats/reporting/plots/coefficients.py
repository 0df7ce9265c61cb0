"""Coefficients with intervals, penalized beside unpenalized."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.arrays import divide
from pqstats.reporting.facts import METHODS, FitFacts
from pqstats.reporting.numbers import decimals_for, fixed, level
from pqstats.reporting.plots.canvas import axes, finish, forest, heading

# On one axis, an interval this many times narrower than another is no more than a dot.
MIXED_UNITS = 10


def plot_coefficients(fit: FitFacts, frame: pd.DataFrame, alpha: float, ax: Axes | None) -> Figure:
    se = frame["se"].to_numpy()
    mixed = se.max() > MIXED_UNITS * se.min()
    names = {"": METHODS[fit.options.method], "unpenalized_": "Unpenalized"}
    series = {
        name: frame[[prefix + end for end in ("coef", "lower", "upper")]].to_numpy().T
        for prefix, name in names.items()
        if prefix + "coef" in frame
    }
    ax = axes(ax, len(frame), width=9 if mixed else 7.5)
    ax.axvline(0, color="0.4", linewidth=0.8)
    drawn = {name: divide(values, se if mixed else 1.0) for name, values in series.items()}
    forest(ax, list(frame.get("label", frame["term"])), drawn)
    if mixed:
        _write_numbers(ax, frame)
    if len(fit.stages) > 1:
        _mark_stages(ax, frame["stage"].to_numpy())
    one_of_several = len(fit.stages) == 1 < fit.n_stages
    title = heading(fit.stages[0].number if one_of_several else None, "coefficients")
    unit = f" ({fit.link.name} scale)" if fit.link else ""
    unit += " over its SE" * bool(mixed)
    return finish(ax, title, f"Coefficient for {fit.outcome}{unit}, with {level(alpha)} interval")


def _write_numbers(ax: Axes, frame: pd.DataFrame) -> None:
    """Each row's coefficient and interval in its own units, at the right."""
    texts = []
    for se, *numbers in frame[["se", "coef", "lower", "upper"]].to_numpy():
        decimals = int(decimals_for(np.array([se]))[0])
        texts.append("{} [{}, {}]".format(*(fixed(number, decimals) for number in numbers)))
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(texts)), texts)
    right.tick_params(length=0, labelsize=0.9 * float(ax.get_yticklabels()[0].get_fontsize()))
    right.spines["right"].set_visible(False)


def _mark_stages(ax: Axes, stages: np.ndarray) -> None:
    where = ax.get_yaxis_transform()
    for number, first in zip(*np.unique(stages, return_index=True)):
        ax.axhline(first - 0.5, color="0.75", linewidth=0.8)
        ax.text(0.005, first - 0.45, f"Stage {number}", transform=where, va="top", size="small")
