"""The effects over λ, with the chosen value and the cross-validation curve."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.arrays import Array
from pqstats.estimation.penalties import PenaltyPath
from pqstats.estimation.tuning import RATIOS, cross_validate
from pqstats.fitting import make_penalty, refit
from pqstats.options import penalized_stages
from pqstats.plots.canvas import axes, evenly, finish, legend
from pqstats.plots.effects import effect_label, profile_labels
from pqstats.results.stage import StageResults

MOST_LABELLED = 10
MOST_LINES = 60


def plot_path(stage: StageResults, ax: Axes | None) -> Figure:
    fit = stage._fit
    if fit.options.method != "pq" or stage.number not in penalized_stages(len(fit.stages)):
        raise ValueError(f"Stage {stage.number} has no penalty, so it has no path over lam.")
    ols = refit(fit, stage._whole.model._design)[stage.number].ols
    path = PenaltyPath(ols, make_penalty(fit.options))
    grid, curve = path.lam(RATIOS * ols.typical_se), stage._record.cv_curve
    errors = (
        cross_validate(ols, path.penalty, grid, fit.options.seed) if curve is None else curve[1]
    )

    lams = np.union1d(grid, [stage.lam])
    lams = lams[lams > 0]
    coefs = np.concatenate([ols.unrotate(path.solve(lam[None])) for lam in lams])
    labels, tailoring, is_open = _profiles(stage, path)
    coding = ols.stage.choice.coding
    effects = 2 * coding.half_effects(tailoring, coefs @ ols.stage.basis[ols.effects].T)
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


def _profiles(stage: StageResults, path: PenaltyPath) -> tuple[list[str], Array, Array]:
    """A few profiles with their labels, or many, spread over the effects, with none."""
    if not stage._coder.continuous and len(table := stage.profiles()) <= MOST_LABELLED:
        distinct = table.iloc[:, : len(stage._coder.tailoring_columns)].drop_duplicates()
        encoded = stage._encode(distinct if distinct.size else distinct[:1])
        return profile_labels(stage, table), encoded.tailoring, encoded.is_open
    choice, effects = path.ols.stage.choice, path.ols.half_effects[0, 0]
    order = np.argsort(effects)[evenly(len(effects), MOST_LINES)]
    return [], choice.tailoring[:, order], choice.is_open[:, order]
