"""Bias, coverage and power from a study, with their Monte Carlo errors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.checks import check_choice
from pqstats.simulation.terms import EQUALITY, SCREENING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ANSWERS = ["estimate", "se", "lower", "upper"]
MEASURES = ["bias", "mse", "sd", "mean_se", "coverage", "width", "power"]


class StudyResults:
    """What `run_study` measured. It prints as the main columns of its `table`.

    Attributes
    ----------
    n : int
        Patients in each data set.
    alpha : float
        Intervals are at level 1 - `alpha`.
    """

    def __init__(
        self, answers: Array, fits: list[str], truth: Mapping[str, float], n: int, alpha: float
    ) -> None:
        self._answers, self._fits, self._truth = answers, fits, truth
        self.n, self.alpha = n, alpha

    @property
    def draws(self) -> pd.DataFrame:
        """Each data set's `estimate`, `se`, `lower` and `upper`, by fit and term."""
        levels = [range(len(self._answers)), self._fits, list(self._truth)]
        index = pd.MultiIndex.from_product(levels, names=["rep", "fit", "term"])
        return pd.DataFrame(self._answers.reshape(-1, len(ANSWERS)), index, ANSWERS)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per fit and term.

        The columns are `truth`, the counts `reps` and `failed`, and the measures `bias`, `mse`,
        `sd`, `mean_se`, `coverage`, `width` and `power`, each with its Monte Carlo SE under a
        name such as `coverage_mcse`. Power is the share of intervals that exclude 0. The terms
        ``"regimes differ"`` and ``"screening"`` have power alone: the share of successes.
        """
        index = pd.MultiIndex.from_product([self._fits, list(self._truth)], names=["fit", "term"])
        truth = np.tile(list(self._truth.values()), len(self._fits))
        flat = self._answers.reshape(len(self._answers), len(index), -1)
        estimate, se, lower, upper = (
            pd.DataFrame(answer, columns=index) for answer in np.moveaxis(flat, 2, 0)
        )
        reps, answered = estimate.count(), lower.notna()
        found = ((lower > 0) | (upper < 0)).astype(float).where(answered)
        # A yes or no is recorded as an estimate of 1 or 0, with no interval.
        is_verdict = index.isin([EQUALITY, SCREENING], level="term") & ~answered.any().to_numpy()
        found.loc[:, is_verdict] = estimate.loc[:, is_verdict]
        estimate = estimate * np.where(is_verdict, np.nan, 1.0)
        error = estimate - truth
        averaged = {
            "bias": error,
            "mse": error**2,
            "mean_se": se,
            "coverage": ((lower <= truth) & (upper >= truth)).astype(float).where(answered),
            "width": upper - lower,
            "power": found,
        }
        means = {name: values.mean() for name, values in averaged.items()}
        errors = {name: values.sem() for name, values in averaged.items()}
        means["sd"] = estimate.std()
        errors["sd"] = ((estimate - estimate.mean()) ** 2).sem() / (2 * means["sd"])
        columns = {"truth": pd.Series(truth, index), "reps": reps, "failed": len(flat) - reps}
        columns.update({name: means[name] for name in MEASURES})
        columns.update({f"{name}_mcse": errors[name] for name in MEASURES})
        return pd.DataFrame(columns)[reps > 0]

    def sample_size(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: `PowerCurve.sample_size` needs several sizes."""
        raise ValueError(
            f"This study has only n = {self.n:,}. Give run_study several, as in n=[100, 200, 400]."
        )

    def plot(self, measure: str = "coverage", *, ax: Axes | None = None) -> Figure:
        """Plot one measure for each term and fit, with ± 2 Monte Carlo SEs."""
        from pqstats.reporting.plots.study import plot_study

        check_choice("measure", measure, tuple(MEASURES))
        return plot_study(self.table, measure, self.n, self.alpha, ax)

    def __repr__(self) -> str:
        table = self.table[["truth", *MEASURES]].to_string(float_format="{:.3g}".format)
        return f"{len(self._answers):,} simulated data sets of {self.n:,} patients\n{table}"

    def _repr_html_(self) -> str:
        return self.table[["truth", *MEASURES]].to_html(float_format="{:.3g}".format)
