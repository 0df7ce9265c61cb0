"""Residual diagnostics for one stage."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from pqstats.arrays import Array
from pqstats.checks import check_choice
from pqstats.reporting.facts import EffectFacts
from pqstats.reporting.plots.canvas import MOST_POINTS, axes, evenly, finish, heading, legend

BINS = 8


def plot_residuals(
    facts: EffectFacts, fitted: Array, resid: Array, kind: str, ax: Axes | None
) -> Figure:
    check_choice("kind", kind, ("fitted", "qq"))
    ax, shown = axes(ax), evenly(len(resid), MOST_POINTS)
    title = heading(facts.stage, "residuals")
    if len(shown) < len(resid):
        title += f" ({len(shown):,} of {len(resid):,})"
    if kind == "qq":
        ax.axline((0, 0), slope=resid.std(), color="0.4", linewidth=0.8)
        ax.plot(ndtri((shown + 0.5) / len(resid)), np.sort(resid)[shown], ".", alpha=0.6)
        return finish(ax, title, "Normal quantile", "Residual")
    ax.axhline(0, color="0.4", linewidth=0.8)
    points = ax.plot(fitted[shown], resid[shown], ".", alpha=0.4)[0]
    edges = np.quantile(fitted[shown], np.arange(1, BINS) / BINS)
    group = np.unique(np.searchsorted(edges, fitted[shown]), return_inverse=True)[1]
    x, y = (np.bincount(group, values[shown]) / np.bincount(group) for values in (fitted, resid))
    legend(ax, {"Patients": points, "Binned mean": ax.plot(x, y, "C1o-")[0]})
    return finish(ax, title, f"Fitted Q ({facts.outcome})", "Residual")
