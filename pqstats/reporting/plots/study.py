"""One measure from a simulation study."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.plots.canvas import axes, finish, forest

NAMES = {"mse": "Mean squared error", "sd": "Monte Carlo SD", "mean_se": "Mean SE"}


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
