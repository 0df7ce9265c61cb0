"""The effects over λ, with the chosen value and the cross-validation curve."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.arrays import Array
from pqstats.fitting import penalty_path
from pqstats.options import penalized_stages
from pqstats.reporting.plots.canvas import axes, evenly, finish, legend
from pqstats.reporting.plots.effects import effect_label, profile_labels
from pqstats.results.stage import StageResults

MOST_LABELLED = 10
MOST_LINES = 60


def plot_path(stage: StageResults, ax: Axes | None) -> Figure:
    fit = stage._fit
    if fit.options.method != "pq" or stage.number not in penalized_stages(len(fit.stages)):
        raise ValueError(f"Stage {stage.number} has no penalty, so it has no path over lam.")
    lams, psi, (grid, errors) = penalty_path(fit, stage.whole.model.study.design, stage.number)
    labels, tailoring, is_open = _profiles(stage)
    coding = stage._coder.coding
    effects = 2 * coding.half_effects(tailoring, psi)
    effects = effects.swapaxes(1, 2)[:, coding.open_pairs(is_open).T]

    ax = axes(ax)
    ax.axhline(0, color="0.4", linewidth=0.8)
    style: dict[str, Any] = {} if labels else {"color": "C0", "alpha": 0.4, "linewidth": 0.8}
    handles = dict(zip(labels or ["subjects' effects"], ax.plot(lams, effects, **style)))
    if stage.lam > 0:
        handles[f"chosen λ = {stage.lam:.3g}"] = ax.axvline(stage.lam, color="black", linestyle=":")
    right = ax.twinx()
    handles["cross-validation error"] = right.plot(grid[1:], errors[1:], "--", color="0.35")[0]
    right.set_ylabel("Cross-validated MSE")
    right.spines["top"].set_visible(False)
    ax.set_xscale("log")
    legend(ax, handles, "below")
    title = f"Stage {stage.number} effects as the penalty grows"
    return finish(ax, title, "λ", effect_label(stage, None))


def _profiles(stage: StageResults) -> tuple[list[str], Array, Array]:
    """A few profiles with their labels, or many, spread over the effects, with none."""
    if not stage._coder.continuous and len(table := stage.profiles()) <= MOST_LABELLED:
        distinct = table.iloc[:, : len(stage._coder.tailoring_columns)].drop_duplicates()
        encoded = stage._encode(distinct if distinct.size else distinct[:1])
        return profile_labels(stage, table), encoded.tailoring, encoded.is_open
    encoded = stage._encode(None)
    merit = stage.unpenalized._merit(encoded.tailoring)
    order = np.argsort(merit[1] - merit[0])[evenly(encoded.rows.size, MOST_LINES)]
    return [], encoded.tailoring[:, order], encoded.is_open[:, order]
