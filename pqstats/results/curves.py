"""The frame and the plot of regimes' survival curves, pooled over any imputations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.checks import check_alpha
from pqstats.errors import DataError
from pqstats.nuisance.censoring import Censoring
from pqstats.regimes.curves import event_times, pooled, survival_curves
from pqstats.regimes.probabilities import assignments
from pqstats.regimes.scoring import following_ratios
from pqstats.results.source import Source
from pqstats.results.valuation import regimes_by_study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def curves_frame(source: Source, regimes: Any, times: Any, by: Any, alpha: float) -> pd.DataFrame:
    _horizon(source)
    check_alpha(alpha)
    each = regimes_by_study(source, regimes, by)
    names = list(each[0][1])
    studies: list[tuple[Censoring, Array, Array | None]] = []
    for strata, named in each:
        trial, censored, assigned = strata.trial, strata.design.censored, assignments(strata)
        assert censored is not None
        complete = trial.stages[0].eligible[0]
        ratios = [[*following_ratios(trial, assigned, named[name]).values()] for name in names]
        cluster = None if trial.cluster is None else trial.cluster[complete]
        studies.append((censored.model, np.compress(complete, ratios, axis=-1), cluster))
    times = event_times(studies[0][0]) if times is None else _checked(times)
    curves = pooled([survival_curves(m, r, times, cluster, alpha) for m, r, cluster in studies])
    columns = ("survival", "se", "lower", "upper", "at_risk")
    index = pd.MultiIndex.from_product([names, times], names=["regime", "time"])
    return pd.DataFrame({name: getattr(curves, name).ravel() for name in columns}, index)


def plot_curves(source: Source, regimes: Any, by: Any, alpha: float, ax: Axes | None) -> Figure:
    from pqstats.reporting.plots.survival import plot_survival, round_times

    ticks = round_times(_horizon(source))
    curves, at_ticks = (curves_frame(source, regimes, times, by, alpha) for times in (None, ticks))
    time = source.study.spec.final_reward
    label = time.name if time.code else time.columns[0]
    return plot_survival(curves, at_ticks.at_risk, label, alpha, ax)


def _horizon(source: Source) -> float:
    if (survival := source.study.spec.survival) is None:
        raise DataError("Survival curves need a censored time. Fit Surv(time, event) for them.")
    return survival.horizon


def _checked(times: Any) -> Array:
    values = np.atleast_1d(times)
    if values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
        raise ValueError("times must be one or more numbers, in the unit of the horizon.")
    return np.unique(values).astype(float)
