"""The manual's conclusions and figures, from its CSV files: python -m tests.validation.figures"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pqstats
from tests.validation.report import DOCS, print_frame

KINDS = slice("coefficients", "value")


def read(*names):
    return pd.concat(pd.read_csv(DOCS / f"{name}.csv") for name in names)


def conclusions():
    """For each subject, how its designs' lowest coverages are spread."""
    real, censored = read("validation/real-studies"), read("validation/survival")
    censored = censored[censored.family != "wrong model"]
    lowest = {
        "The coverage map": read("validation/coverage").coverage,
        "Designs drawn at random": read("validation/random-designs").coverage,
        "Clusters, weights, dropout, confounding": real.coverage[~real.design.str.contains("fail")],
        "The primary aims": read("validation/aims").filter(like="_coverage").min(axis=1),
        "Yes/no outcomes and counts": read("validation/links").loc[:, KINDS].min(axis=1),
        "Censored times": censored.loc[:, KINDS].min(axis=1),
    }
    rows = [
        [name, len(each), f"{each.median():.1f}", f"{each.min():.1f}", (each < 94).sum()]
        for name, each in lowest.items()
    ]
    return pd.DataFrame(rows, columns=["Subject", "Designs", "Median", "Worst", "Under 94"])


def coverage():
    designs = read("validation/coverage", "validation/random-designs")
    rivals = read("validation/rivals")
    methods = {
        "The paper's interval": rivals.paper_coverage,
        "Hard-max ± t·SE": designs.hard_max_coverage,
        "m-out-of-n bootstrap": rivals.m_of_n_coverage,
        "pqstats' default": designs.coverage,
    }
    figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
    rng = np.random.default_rng(0)
    for height, lowest in enumerate(methods.values()):
        axes.scatter(lowest, height + rng.uniform(-0.25, 0.25, len(lowest)), s=12, alpha=0.6)
    axes.axvline(95, color="black", linewidth=0.8)
    axes.set_yticks(range(len(methods)), list(methods))
    axes.set_xlabel("Lowest coverage of a 95% interval in each simulated design, per cent")
    return figure


def speed():
    rows = read("speed/small", "speed/large", "speed/shapes")
    rows = rows[~rows.task.str.startswith(("cross-validated", "first fit"))]
    rows = rows.assign(shape=rows.task.str.removeprefix("default fit, "))
    order = rows.groupby("shape").ratio.max().sort_values().index
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    sizes = pd.cut(rows.n, [0, 500, 20_000, np.inf], labels=["500", "20,000", "1,000,000"])
    for (size, group), marker in zip(rows.groupby(sizes, observed=True), "os^"):
        heights = order.get_indexer(group["shape"])
        axes.scatter(group.ratio, heights, marker=marker, label=f"n up to {size}")
    axes.axvline(0.5, color="black", linewidth=0.8, linestyle=":")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(order)), list(order))
    axes.set(xlabel="A default fit's time over the hand-written baseline's", xlim=(0, None))
    axes.legend(loc="lower right")
    return figure


def effects():
    trial = pqstats.load_depression(labels=True, n=400)
    results = pqstats.pql(["~ O1", "R2 ~ O1 + A1 + O2"], ["A1 ~ O1", "A2 ~ O1 + A1"], trial).fit()
    return results.stage(2).plot_effects()


if __name__ == "__main__":
    print_frame(conclusions())
    for draw in (coverage, speed, effects):
        draw().savefig(DOCS / "figures" / f"{draw.__name__}.png", dpi=110)
