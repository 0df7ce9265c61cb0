"""One measure from a simulation study, and its power curve."""

from __future__ import annotations

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.plots.canvas import MARKERS, axes, finish, forest, legend

NAMES = {"mse": "Mean squared error", "sd": "Monte Carlo SD", "mean_se": "Mean SE"}
# There are ten colours, and a longer legend would crowd out the plot.
MOST_CURVES = 10


def plot_study(table: pd.DataFrame, measure: str, n: int, alpha: float, ax: Axes | None) -> Figure:
    series = {}
    terms = table.index.unique("term")
    for fit in table.index.unique("fit"):
        rows = table.loc[fit].reindex(terms)
        margin = 2 * rows[f"{measure}_mcse"]
        series[fit] = np.array([rows[measure], rows[measure] - margin, rows[measure] + margin])
    ax, name = axes(ax, len(terms)), NAMES.get(measure, measure.capitalize())
    if measure in ("coverage", "bias"):
        ax.axvline(1 - alpha if measure == "coverage" else 0, color="0.4", linewidth=0.8)
    if measure in ("coverage", "power"):
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    forest(ax, list(terms), series)
    xlabel = f"{name} over {table.reps.max():,} simulated data sets, ± 2 Monte Carlo SEs"
    return finish(ax, f"{name} at n = {n:,}", xlabel)


def plot_power(power: pd.DataFrame, reps: int, target: float | None, ax: Axes | None) -> Figure:
    """`power` has a row per curve and a column per n."""
    if len(power) > MOST_CURVES:
        raise ValueError(
            f"A plot holds {MOST_CURVES} curves, and there are {len(power)}. Name some terms."
        )
    ax, handles = axes(ax, width=8.5), {}
    if target is not None:
        ax.axhline(target, color="0.4", linewidth=0.8)
    for index, (name, curve) in enumerate(power.iterrows()):
        label = ": ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        margin, marker = 2 * np.sqrt(curve * (1 - curve) / reps), MARKERS[index % len(MARKERS)]
        handles[textwrap.fill(label, 34)] = ax.errorbar(power.columns, curve, margin, marker=marker)
    ax.set_ylim(0, 1.02)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    legend(ax, handles, "right")
    title = f"Power in {reps:,} simulated data sets of each size"
    return finish(ax, title, "Patients", "Power, ± 2 Monte Carlo SEs")
