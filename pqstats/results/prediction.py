"""Q at the arm that each row names, with statsmodels' intervals for a mean and for an outcome."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression._prediction import PredictionResults

from pqstats.arrays import Array, blocks, spread
from pqstats.checks import check_flag
from pqstats.regimes.decision import INTERVAL_WORKSPACE, Decision, arms_given, regressors


class Prediction(PredictionResults):
    """What ``get_prediction`` returns: statsmodels' results, with this fit's intervals."""

    def __init__(self, decision: Decision, data: Any, scale: float) -> None:
        encoded = decision.encode(data, with_main=True)
        arm = arms_given(decision.coder, encoded)
        answered = (arm >= 0) & encoded.is_open[arm, np.arange(len(arm))]
        columns = regressors(decision.coder, encoded, arm)[:, answered]
        inference, terms = decision.fit.inference, decision.fit.slices[decision.number]
        self._mask = spread(answered, encoded.rows.mask)
        self._parts = [
            inference.contrasts(columns[:, part], terms)
            for part in (blocks(columns.shape[1], INTERVAL_WORKSPACE) if columns.size else ())
        ]
        mean, se, df = self._on_rows([[c.estimate, c.bse, c.interval_df] for c in self._parts], 3)
        if (link := decision.study.spec.link) is not None:
            mean = link.mean(mean)
            se *= link.variance(mean)
        # Neither a link nor a censored time has a model of one patient's outcome.
        self._link, self._means_only = link, bool(link or decision.study.spec.survival)
        super().__init__(mean, se**2, scale, df, "t", encoded.rows.table.index)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Intervals (rows, 2) for the mean or, with `obs`, for one patient's response."""
        ends = self._on_rows([part.interval(alpha) for part in self._parts], 2)
        if check_flag("obs", obs) and self._means_only:
            raise ValueError("With a link or Surv there is no interval for one patient's outcome.")
        if self._link is not None:
            return self._link.mean(ends.T)
        if obs:
            noise = special.stdtrit(self.df, 1 - alpha / 2) * np.sqrt(self.var_resid)
            ends = self.predicted + [[-1], [1]] * np.hypot(ends - self.predicted, noise)
        return ends.T

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means with their SEs and intervals and, where there are any, those for outcomes."""
        if not self._means_only:
            return super().summary_frame(alpha)
        values = np.column_stack([self.predicted, self.se, self.conf_int(alpha=alpha)])
        columns = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return pd.DataFrame(values, self.row_labels, columns)

    def _on_rows(self, parts: list[Any], count: int) -> Array:
        return spread(np.concatenate([np.empty((count, 0)), *parts], axis=1), self._mask, np.nan)
