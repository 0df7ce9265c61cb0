"""Coefficients with intervals, penalized beside unpenalized."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, finish, forest
from pqstats.reporting.summary import METHODS
from pqstats.results.fit import PQLResults


def plot_coefficients(
    results: PQLResults, numbers: list[int], alpha: float, intercept: bool, ax: Axes | None
) -> Figure:
    record = results.record
    terms = [(k, name) for k, stage in enumerate(record.stages, 1) for name in stage.coder.names]
    shown = [
        i
        for i, (k, name) in enumerate(terms)
        if k in numbers and (intercept or name != "Intercept")
    ]
    fits = {METHODS[record.options.method]: results}
    if results.unpenalized is not results:
        fits["Unpenalized"] = results.unpenalized
    series = {
        name: np.array([fit.params, *fit.conf_int(alpha).to_numpy().T])[:, shown]
        for name, fit in fits.items()
    }
    stages, labels = zip(*(terms[i] for i in shown))
    ax = axes(ax, len(shown))
    ax.axvline(0, color="0.4", linewidth=0.8)
    forest(ax, labels, series)
    for number in numbers if len(numbers) > 1 else ():
        first, count = stages.index(number), stages.count(number)
        ax.axhline(first - 0.5, color="0.75", linewidth=0.8)
        where = ax.get_yaxis_transform()
        ax.text(
            1.01,
            first + (count - 1) / 2,
            f"Stage {number}",
            transform=where,
            rotation=-90,
            va="center",
        )
    title = "Coefficients" if len(numbers) > 1 else f"Stage {numbers[0]} coefficients"
    return finish(
        ax, title, f"Coefficient for {results.model.endog_names}, with {level(alpha)} interval"
    )
