"""Q at the arm that each row names, with statsmodels' intervals for a mean and for an outcome."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression._prediction import PredictionResults

from pqstats.arrays import Array, blocks, spread
from pqstats.checks import check_flag
from pqstats.regimes.decision import (
    INTERVAL_WORKSPACE,
    Decision,
    arms_given,
    distinct_patients,
    regressors,
)


class Prediction(PredictionResults):
    """What ``get_prediction`` returns: statsmodels' results, with this fit's intervals."""

    def __init__(self, decision: Decision, data: Any, scale: float) -> None:
        everyone = decision.encode(data, with_main=True)
        encoded, kind = distinct_patients(decision.coder, everyone, whole=True)
        arm = arms_given(decision.coder, encoded)
        answered = (arm >= 0) & encoded.is_open[arm, np.arange(len(arm))]
        columns = regressors(decision.coder, encoded, arm)[:, answered]
        inference, terms = decision.fit.inference, decision.fit.slices[decision.number]
        # Each row's place among the answers, or -1 where it has none.
        place = np.where(answered, answered.cumsum() - 1, -1)
        self._place = spread(place.take(kind), everyone.rows.mask, -1)
        self._parts = [
            inference.contrasts(columns[:, part], terms)
            for part in (blocks(columns.shape[1], INTERVAL_WORKSPACE) if columns.size else ())
        ]
        mean, se, df = _joined([[c.estimate, c.bse, c.interval_df] for c in self._parts], 3)
        if (link := decision.study.spec.link) is not None:
            mean = link.mean(mean)
            se *= link.variance(mean)
        # Neither a link nor a censored time has a model of one patient's outcome.
        self._link, self._means_only = link, bool(link or decision.study.spec.survival)
        self._mean, self._df = mean, df
        mean, variance, df = (values.take(self._place) for values in (mean, se**2, df))
        super().__init__(mean, variance, scale, df, "t", everyone.rows.table.index)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Intervals (rows, 2) for the mean or, with `obs`, for one patient's response."""
        ends = _joined([part.interval(alpha) for part in self._parts], 2)
        if check_flag("obs", obs) and self._means_only:
            raise ValueError("With a link or Surv there is no interval for one patient's outcome.")
        if self._link is not None:
            ends = self._link.mean(ends)
        if obs:
            noise = special.stdtrit(self._df, 1 - alpha / 2) * np.sqrt(self.var_resid)
            ends = self._mean + [[-1], [1]] * np.hypot(ends - self._mean, noise)
        return ends.take(self._place, axis=1).T

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means with their SEs and intervals and, where there are any, those for outcomes."""
        if not self._means_only:
            return super().summary_frame(alpha)
        values = np.column_stack([self.predicted, self.se, self.conf_int(alpha=alpha)])
        columns = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return pd.DataFrame(values, self.row_labels, columns)


def _joined(parts: list[Any], count: int) -> Array:
    """The blocks' `count` rows end to end, and a last column of NaN for those with no answer."""
    return np.concatenate([*parts, np.full((count, 1), np.nan)], axis=1)
