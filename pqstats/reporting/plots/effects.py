"""Treatment effects with intervals, by profile or along a tailoring variable."""

from __future__ import annotations

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pqstats.reporting.facts import EffectCurves, EffectFacts
from pqstats.reporting.labels import arm_name, describe_values
from pqstats.reporting.numbers import level
from pqstats.reporting.plots.canvas import axes, evenly, finish, forest, heading, legend, literal

# The most profiles to list, variables to name as held, and patients to mark on the axis.
MOST_LISTED, MOST_HELD, MOST_MARKED = 64, 4, 300
# Each side of zero gets at least this share of the axis, to hold the name of the arm it favours.
LEAST_SIDE = 0.2


def plot_profiles(
    facts: EffectFacts, tables: dict[str, pd.DataFrame], alpha: float, ax: Axes | None
) -> Figure:
    """`tables` has, for each fit, the same profiles with their `n`, `effect` and interval."""
    sizes = next(iter(tables.values()))["n"]
    shown = np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:MOST_LISTED])
    ax = axes(ax, len(shown) + 1)
    ax.axvline(0, color="0.4", linewidth=0.8)
    series = {name: t[["effect", "lower", "upper"]].to_numpy().T for name, t in tables.items()}
    labels = [f"{label} (n = {n:,})" for label, n in sizes.iloc[shown].items()]
    forest(ax, labels, {name: values[:, shown] for name, values in series.items()})
    ax.set(xlim=_both_sides(*ax.get_xlim()), ylim=(len(shown) + 0.5, -0.5))
    below, above = _favoured(facts)
    _corner(ax, f"← {below}", 0, 0)
    _corner(ax, f"{above} →", 1, 0)
    part = f", {len(shown)} largest of {len(sizes)} profiles" * (len(shown) < len(sizes))
    xlabel = f"{effect_label(facts)}, with {level(alpha)} interval{part}"
    return finish(ax, heading(facts.stage, "effects"), xlabel)


def plot_curves(facts: EffectFacts, curves: EffectCurves, alpha: float, ax: Axes | None) -> Figure:
    ax, handles = axes(ax), {}
    ax.axhline(0, color="0.4", linewidth=0.8)
    for index, (name, table) in enumerate(curves.tables.items()):
        x, color = table.index, f"C{index}"
        ax.fill_between(x, table["lower"], table["upper"], color=color, alpha=0.15, linewidth=0)
        handles[name] = ax.plot(x, table["effect"], color=color)[0]
        if "unpenalized" in table:
            unpenalized = ax.plot(x, table["unpenalized"], "C1--")[0]
            handles = {"Penalized": handles[name], "Unpenalized": unpenalized}
    rug = curves.seen[evenly(len(curves.seen), MOST_MARKED)]
    height, where = np.full(len(rug), 0.015), ax.get_xaxis_transform()
    ax.plot(rug, height, "|", color="0.3", alpha=0.4, transform=where)
    if len(handles) > 1:
        legend(ax, handles, "above" if len(curves.tables) == 1 else "right")
    mark_sides(ax, facts, len(curves.tables))
    held = describe_values(curves.held)
    if len(curves.held) > MOST_HELD:
        held = "typical values of the others"
    title = heading(facts.stage, f"effect, with {level(alpha)} interval")
    return finish(ax, title, curves.along + f"\nat {held}" * bool(held), effect_label(facts))


def effect_label(facts: EffectFacts) -> str:
    which = "\n{}: {} vs {}".format(facts.treatment, *facts.pairs[0]) * (len(facts.pairs) == 1)
    measure = "Difference in" if facts.link is None else f"Log {facts.link.ratio} of"
    return f"{measure} {facts.outcome}{which}"


def mark_sides(ax: Axes, facts: EffectFacts, n_pairs: int | None = None) -> None:
    """Say which arm is favoured above zero and which below, in the first `n_pairs` pairs."""
    low, high = _both_sides(*ax.get_ylim())
    margin = 0.08 * (high - low)
    ax.set_ylim(low - margin, high + margin)
    below, above = _favoured(facts, n_pairs)
    _corner(ax, f"↑ {above}", 0, 1)
    _corner(ax, f"↓ {below}", 0, 0.03)


def _favoured(facts: EffectFacts, n_pairs: int | None = None) -> tuple[str, str]:
    """What a negative effect says, and what a positive one says."""
    texts = []
    for side, place in enumerate(["first", "second"]):
        arms = {arm_name(facts.treatment, pair[side]) for pair in facts.pairs[:n_pairs]}
        texts.append(f"favours {arms.pop() if len(arms) == 1 else f'the arm named {place}'}")
    first, second = texts
    return (second, first) if facts.maximize else (first, second)


def _both_sides(low: float, high: float) -> tuple[float, float]:
    least = LEAST_SIDE * (high - low)
    return min(low, -least), max(high, least)


def _corner(ax: Axes, text: str, x: float, y: float) -> None:
    """Write just inside a corner of the axes."""
    ax.annotate(
        literal(textwrap.fill(text, 32)),
        (x, y),
        (-4 if x else 4, -3 if y == 1 else 3),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right" if x else "left",
        va="top" if y == 1 else "bottom",
        size="small",
        color="0.3",
    )
