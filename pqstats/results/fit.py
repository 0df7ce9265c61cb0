"""The results of a whole fit."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from pqstats.checks import check_flag, is_number
from pqstats.record import Fit
from pqstats.results.base import Coefficients
from pqstats.results.bootstrap import BootstrapResults, run_bootstrap
from pqstats.results.curves import curves_frame, plot_curves
from pqstats.results.hypotheses import contrast_table
from pqstats.results.models import StudyModel
from pqstats.results.source import Source
from pqstats.results.stage import StageResults
from pqstats.results.valuation import cross_fitted_values, embedded_values, given_values
from pqstats.results.values import RegimeValues

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _of_lone_stage(name: str) -> Any:
    """An attribute of a stage, which a fit with one stage has too."""

    def get(results: PQLResults) -> Any:
        if (count := results.n_stages) > 1:
            raise AttributeError(f"This fit has {count} stages. Name one: .stage({count}).{name}.")
        return getattr(results.stage(1), name)

    return property(get, doc=f"`StageResults.{name}`, where the fit has one stage.")


class PQLResults(Coefficients):
    """A fitted regime, as `PQL.fit` returns it.

    `params`, `bse`, `pvalues`, `conf_int` and the tests cover all stages jointly. With several
    stages their names start with the stage, as in ``stage2.A2:O1``. A fit with one stage also
    has the methods of `StageResults`.

    Attributes
    ----------
    nobs : int
        The number of complete rows.

    Examples
    --------
    >>> import pqstats
    >>> res = pqstats.pql(
    ...     ["~ O1", "R2 ~ O1 + A1 + O2"],
    ...     treat=["A1 ~ O1", "A2 ~ O1 + A1 + O2"],
    ...     data=pqstats.load_depression(),
    ... ).fit()
    >>> list(res.stage(1).params.index)
    ['Intercept', 'O1', 'A1', 'A1:O1']
    >>> list(res.value().index)
    ['estimate', 'se', 'lower', 'upper']
    """

    arms = _of_lone_stage("arms")
    average_effect = _of_lone_stage("average_effect")
    effects = _of_lone_stage("effects")
    fittedvalues = _of_lone_stage("fittedvalues")
    get_prediction = _of_lone_stage("get_prediction")
    lam = _of_lone_stage("lam")
    overlap = _of_lone_stage("overlap")
    penalty_path = _of_lone_stage("penalty_path")
    plot_effects = _of_lone_stage("plot_effects")
    plot_path = _of_lone_stage("plot_path")
    plot_residuals = _of_lone_stage("plot_residuals")
    predict = _of_lone_stage("predict")
    profiles = _of_lone_stage("profiles")
    recommend = _of_lone_stage("recommend")
    resid = _of_lone_stage("resid")
    rsquared = _of_lone_stage("rsquared")
    rsquared_adj = _of_lone_stage("rsquared_adj")
    scale = _of_lone_stage("scale")
    selected = _of_lone_stage("selected")
    tailoring = _of_lone_stage("tailoring")

    def __init__(self, model: StudyModel, record: Fit) -> None:
        numbers = list(range(1, len(record.stages) + 1))
        super().__init__(Source(model, record), slice(1, None), numbers, record.nobs)

    @property
    def model(self) -> StudyModel:
        """The `PQL` model that was fitted."""
        return self._source.model

    @property
    def record(self) -> Fit:
        """What the fit found, unlabelled and read-only."""
        return self._source.record

    @property
    def n_stages(self) -> int:
        """The number of treatment decisions."""
        return len(self._stages)

    @property
    def n_dropped(self) -> int:
        """The number of incomplete rows."""
        return self.record.n_dropped

    @cached_property
    def unpenalized(self) -> PQLResults:
        """The same fit with no penalty: OLS at the last stage, hard-max before it."""
        if self.record.options.method == "hard-max":
            return self
        return PQLResults(self.model, self.record.unpenalized())

    def stage(self, k: int) -> StageResults:
        """The results of the `k`-th stage in time, counted from 1."""
        if not (is_number(k) and k in self._stages):
            raise ValueError(f"There is no stage {k!r}: stages run from 1 to {self.n_stages}.")
        return StageResults(self, self._source, int(k))

    def value(self, alpha: float = 0.05) -> pd.Series:
        """The mean outcome under the best regime: `estimate`, `se`, `lower` and `upper`.

        The estimate relies on the fitted models, and uses the same patients that chose the
        regime. `cross_fitted_value` does neither.
        """
        contrasts = self.record.value(self._source.study.spec.link)
        return contrast_table(contrasts, alpha, ["value"], pvalues=False).iloc[0]

    def bootstrap(
        self,
        kind: str = "percentile",
        *,
        reps: int = 1000,
        inner_reps: int = 200,
        xi: float | str = 0.1,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> BootstrapResults:
        """Refit the same method to resamples of patients, or of whole clusters.

        Parameters
        ----------
        kind : {"percentile", "hybrid", "m-out-of-n", "double"}
            The kind of interval.
        reps : int
            The number of resamples.
        inner_reps : int
            Resamples of each resample, for "double" and for ``xi="double"``.
        xi : float or "double"
            How fast m falls as effects become unclear, or "double" to choose that by a double
            bootstrap at the 95% level.
        seed : int
            The same seed gives the same numbers for any `n_jobs`.
        n_jobs : int, optional
            Workers, as in joblib.
        progress : bool
            Whether a run longer than a second shows a progress bar.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
        >>> res.bootstrap("hybrid", reps=200).conf_int().shape
        (4, 2)
        """
        check_flag("progress", progress)
        return run_bootstrap(self._source, kind, reps, inner_reps, xi, seed, n_jobs, progress)

    def regime_values(self, regimes: Any, *, method: str = "aipw", by: Any = None) -> RegimeValues:
        """Estimate the mean outcome under regimes that you name.

        Parameters
        ----------
        regimes : list or mapping
            One regime, or a mapping from names to regimes. A regime has an entry per stage: an
            arm, an arm for each row, or a function from the data to an arm for each row.
        method : {"aipw", "ipw"}
            Inverse probability weighting, augmented with the stages' Q-models or not.
        by : list, optional
            Per stage, None or the columns that randomisation was stratified by.

        Examples
        --------
        >>> import numpy as np, pqstats
        >>> trial = pqstats.load_depression()
        >>> res = pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ O1", "A2 ~ O1"], trial).fit()
        >>> values = res.regime_values({"fixed": [1, 1], "tailored": [1, lambda d: -d.O1]})
        >>> list(values.contrasts("fixed").index)
        ['tailored - fixed']
        """
        return given_values(self._source, regimes, method, by)

    def embedded_regimes(self, *, method: str = "aipw", by: Any = None) -> RegimeValues:
        """Estimate the mean outcome under every regime that some patients followed.

        Parameters
        ----------
        method : {"aipw", "ipw"}
            As in `regime_values`.
        by : list, optional
            Per stage, None or the columns whose values each get an arm of their own, such as
            the response to the first treatment.
        """
        return embedded_values(self._source, method, by)

    def cross_fitted_value(
        self, against: Any = None, *, folds: int = 5, seed: int = 0, by: Any = None
    ) -> RegimeValues:
        """Estimate the learned regime's value on patients who had no part in learning it.

        Parameters
        ----------
        against : list or mapping, optional
            Regimes to compare it with, as in `regime_values`. ``.contrasts()`` of the result
            then gives the gain over each.
        folds : int
            Each fold is scored, by augmented IPW, with the regime learned on the others.
        seed : int
            Seeds the folds. Up to ten splits are averaged.
        by : list, optional
            As in `regime_values`.
        """
        return cross_fitted_values(self._source, against, folds, seed, by)

    def survival_curves(
        self, regimes: Any = None, *, times: Any = None, by: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate regimes' survival curves, where the outcome is ``Surv(time, event)``.

        Parameters
        ----------
        regimes : list or mapping, optional
            As in `regime_values`. By default, the embedded regimes.
        times : array-like, optional
            By default 0, the horizon and the events' times, thinned to 200 if there are more.
        by : list, optional
            As in `embedded_regimes`.
        alpha : float
            The pointwise bands are at level 1 - `alpha`.

        Returns
        -------
        DataFrame
            By regime and time: `survival`, `se`, `lower`, `upper`, and the patients `at_risk`,
            who were followed that long and had not left the regime.

        Examples
        --------
        >>> import pqstats
        >>> trial = pqstats.simulation.load_cancer()
        >>> res = pqstats.pql("Surv(days, died) ~ age", "A1 ~ age", trial, horizon=1095).fit()
        >>> res.survival_curves(times=[365, 730]).shape
        (4, 5)
        """
        return curves_frame(self._source, regimes, times, by, alpha)

    def plot_survival(
        self, regimes: Any = None, *, by: Any = None, alpha: float = 0.05, ax: Axes | None = None
    ) -> Figure:
        """Plot `survival_curves`, with their bands and the numbers at risk."""
        return plot_curves(self._source, regimes, by, alpha, ax)

    def remove_data(self) -> None:
        """Forget the patients' rows. Tables and recommendations for new data remain."""
        self._source.remove_rows()
        if "unpenalized" in vars(self) and self.unpenalized is not self:
            self.unpenalized.remove_data()

    def __repr__(self) -> str:
        treatments = " then ".join(stage.coder.treatment for stage in self.record.stages)
        return (
            f"<PQLResults: {self.record.options.method} fit of {self.model.endog_names} under "
            f"{treatments}, {self.nobs:,} patients; see .summary()>"
        )
