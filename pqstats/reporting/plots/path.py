"""The effects or the tailoring terms over λ, with the chosen value."""

from __future__ import annotations

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.facts import EffectFacts
from pqstats.reporting.plots.canvas import axes, finish, heading, legend
from pqstats.reporting.plots.effects import effect_label, mark_sides

# matplotlib has this many colours. Smaller terms are grey.
MOST_NAMED = 10


def plot_path(
    facts: EffectFacts,
    effects: pd.DataFrame,
    labelled: bool,
    cv_error: pd.Series,
    chosen: float,
    ax: Axes | None,
) -> Figure:
    """`effects` and `cv_error` are indexed by λ."""
    ax = axes(ax)
    ax.axhline(0, color="0.4", linewidth=0.8)
    style: dict[str, Any] = {} if labelled else {"color": "C0", "alpha": 0.4, "linewidth": 0.8}
    lines = ax.plot(effects.index, effects.to_numpy(), **style)
    unlabelled = "subjects' effects" + ", later vs earlier arm" * (len(facts.pairs) > 1)
    handles = dict(zip(effects.columns if labelled else [unlabelled], lines))
    if chosen > 0:
        handles[f"chosen λ = {chosen:.3g}"] = ax.axvline(chosen, color="black", linestyle=":")
    right = ax.twinx()
    handles["cross-validation error"] = right.plot(cv_error.dropna(), "--", color="0.35")[0]
    right.margins(y=0.2)
    right.set_ylabel("Cross-validated MSE")
    right.spines["top"].set_visible(False)
    ax.set_xscale("log")
    mark_sides(ax, facts)
    legend(ax, handles, "below")
    title = heading(facts.stage, "effects as the penalty grows")
    return finish(ax, title, "λ", effect_label(facts))


def plot_terms(facts: EffectFacts, sizes: pd.DataFrame, chosen: float, ax: Axes | None) -> Figure:
    """`sizes` has a column per tailoring term, and is indexed by the penalty's multiplier."""
    ax = axes(ax)
    at_chosen = sizes.loc[chosen]
    named = at_chosen[at_chosen > 0].nlargest(MOST_NAMED).index
    handles = {name: ax.plot(sizes[name], zorder=3)[0] for name in named}
    others = sizes.drop(columns=named).loc[:, lambda rest: rest.any()]
    if others.size:
        handles["other terms"] = ax.plot(others, color="0.75", linewidth=0.8)[0]
    handles["chosen penalty"] = ax.axvline(chosen, color="black", linestyle=":")
    ax.set(xscale="log", xlim=(sizes.index.max(), sizes.index.min()))
    legend(ax, handles, "right")
    title = heading(facts.stage, "tailoring terms as the penalty falls")
    return finish(ax, title, "Penalty, as a multiple of the rule's", "Size, in SEs")
