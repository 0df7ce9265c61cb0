"""A study at several sample sizes: its power curve, and the size that reaches a power.

A z-test's power is Φ(a + b·√n). That line is fitted to the probits of the simulated powers, by
weighted least squares, and solved for n; the delta method gives its SE. Other tests follow such a
line only locally, so sizes whose power is far from the target are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pqstats.arrays import Array
from pqstats.checks import check_choice, is_number
from pqstats.errors import listing
from pqstats.simulation.measures import StudyResults
from pqstats.simulation.terms import check_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Probits within this of the target's are fitted. For 80%, those are powers from 34% to 98%.
WINDOW = 1.25
# With a slope of fewer SEs than this, the line could cross the target almost anywhere.
CLEAR_SLOPE = 3.0


class PowerCurve:
    """What `run_study` measured at several `n`. It prints as its `power`.

    Attributes
    ----------
    studies : dict of StudyResults
        By `n`, in rising order.
    """

    def __init__(self, studies: dict[int, StudyResults], reps: int) -> None:
        self.studies, self._reps = studies, reps

    @cached_property
    def table(self) -> pd.DataFrame:
        """`StudyResults.table`, with a row per n, fit and term."""
        return pd.concat({n: study.table for n, study in self.studies.items()}, names=["n"])

    @property
    def power(self) -> pd.DataFrame:
        """A row per term, or per fit and term where there are several fits, and a column per n.

        A data set that could not be analysed counts as one that found nothing.
        """
        power = self._power
        return power.droplevel("fit") if len(power.index.unique("fit")) == 1 else power

    def sample_size(self, term: str, power: float = 0.8, *, fit: str | None = None) -> pd.Series:
        """The number of patients that gives a term this power.

        Parameters
        ----------
        term : str
            One of the study's terms.
        power : float
            It must lie between the powers of the study's sizes.
        fit : str, optional
            The fit, where several gave this term.

        Returns
        -------
        Series
            `n`, rounded up, and its Monte Carlo `se`.

        Examples
        --------
        >>> from pqstats.simulation import Setting, run_study
        >>> trial = Setting([0, 0, 0, 0, 0.2, 0, 0])
        >>> study = run_study(trial, n=[100, 250], reps=50, terms="stage2.A2")
        >>> list(study.sample_size("stage2.A2", power=0.7).index)
        ['n', 'se']
        """
        if not (is_number(power) and 0 < power < 1):
            raise ValueError(f"power must lie between 0 and 1, as 0.8 does for 80%; got {power!r}.")
        check_terms([term], list(self._power.index.unique("term")))
        curves = self._power.xs(term, level="term")
        if fit is not None or len(curves) > 1:
            check_choice("fit", fit, tuple(curves.index))
        curve = curves.iloc[0] if fit is None else curves.loc[fit]
        if curve.max() < power:
            truth = self.table.truth.xs(term, level="term").iloc[0]
            raise ValueError(
                f"No n in the study gives {term!r} a power of {100 * power:g}%: the most is "
                f"{curve.max():.1%}, at n = {curve.idxmax():,}. Add larger sizes, if the term's "
                f"true value of {truth:g} is as you meant."
            )
        if curve.iloc[0] >= power:
            raise ValueError(
                f"The smallest n in the study, {curve.index[0]:,}, already gives {term!r} a power "
                f"of {curve.iloc[0]:.1%}. Add smaller sizes to find where it is {100 * power:g}%."
            )
        n, se = _crossing(curve.index.to_numpy(), curve.to_numpy(), self._reps, power)
        return pd.Series({"n": np.ceil(n), "se": se}, name=term)

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        power: float | None = 0.8,
        *,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot power against n, with ± 2 Monte Carlo SEs.

        Parameters
        ----------
        terms : str or list of str, optional
            By default, all of the study's.
        power : float, optional
            Where to draw a line across.
        ax : Axes, optional
            Where to draw.
        """
        from pqstats.reporting.plots.study import plot_power

        curves = self.power
        if terms is not None:
            chosen = check_terms(terms, list(curves.index.unique("term")))
            curves = curves[curves.index.isin(chosen, level="term")]
        return plot_power(curves, self._reps, power, ax)

    def __repr__(self) -> str:
        table = self.power.to_string(float_format="{:.3f}".format)
        return f"Power in {self._reps:,} simulated data sets of each size\n{table}"

    def _repr_html_(self) -> str:
        return self.power.to_html(float_format="{:.3f}".format)

    @cached_property
    def _power(self) -> pd.DataFrame:
        table = self.table[self.table.power.notna()]
        power = (table.power * table.reps / self._reps).unstack("n", fill_value=0.0)
        return power.reindex(
            table.index.droplevel("n").unique(), columns=list(self.studies), fill_value=0.0
        )


def _crossing(sizes: Array, powers: Array, reps: int, target: float) -> tuple[float, float]:
    """The n at which the fitted line reaches `target`, and its SE. Some powers lie on each side."""
    probit, goal = ndtri(powers), ndtri(target)
    above = int(np.argmax(powers >= target))
    used = np.abs(probit - goal) < WINDOW
    used[above - 1 : above + 1] = True
    used &= np.isfinite(probit)
    if used.sum() < 2:
        raise ValueError(
            f"Power jumps from {powers[above - 1]:.1%} at n = {sizes[above - 1]:,} to "
            f"{powers[above]:.1%} at n = {sizes[above]:,}. Add sizes between them."
        )
    probit, powers = probit[used], powers[used]
    density = np.exp(-(probit**2) / 2) / np.sqrt(2 * np.pi)
    precision = density / np.sqrt(powers * (1 - powers) / reps)
    line, covariance = np.polyfit(np.sqrt(sizes[used]), probit, 1, w=precision, cov="unscaled")
    slope, intercept = line
    if slope < CLEAR_SLOPE * np.sqrt(covariance[0, 0]):
        raise ValueError(
            f"Power does not rise clearly over n = {listing(sizes[used].tolist())}. Spread the "
            "sizes more widely, or use more reps."
        )
    root = (goal - intercept) / slope
    gradient = 2 * root * np.array([root, 1.0]) / slope
    return root**2, np.sqrt(gradient @ covariance @ gradient)
