"""What a report is told about a fit, beside its frames."""

from __future__ import annotations

from typing import Any, NamedTuple

import pandas as pd

from pqstats.arrays import Array
from pqstats.estimation.links import Link
from pqstats.nuisance.censored_outcome import CensoringRecord
from pqstats.options import Options

METHODS = {
    "pq": "Penalized",
    "hard-max": "Hard-max",
    "hard-threshold": "Hard-threshold",
    "soft-threshold": "Soft-threshold",
    "oracle": "Oracle",
}


class StageFacts(NamedTuple):
    number: int
    treatment: str
    arms: list[Any]
    nobs: int
    eligible: str | None
    open_if: dict[int, str]  # by the arm's position
    open_arms_inferred: bool
    shrunk: bool
    lam: float
    zero_share: float
    has_zero_subgroup: bool
    weights: str | None
    propensity_fitted: bool
    bias_reduced: bool
    overlap: Array | None  # per arm: least, median and greatest probability, effective n
    dropout: list[str] | None  # the terms that the user gave the model of staying
    kept: dict[str, bool]  # under selection, for each tailoring term


class FitFacts(NamedTuple):
    outcome: str
    maximize: bool
    link: Link | None
    options: Options
    cov_type: str
    n_stages: int
    nobs: int
    n_dropped: int
    n_clusters: int
    imputations: int
    reweighted: bool  # for dropout
    restored: tuple[int, ...]  # see record.Fit
    is_wide: bool  # whether the terms were too many for an unpenalized fit
    stages: list[StageFacts]  # those to report
    censoring: CensoringRecord | None = None


class EffectFacts(NamedTuple):
    """An effect is the outcome under the first arm of a pair, less that under the second."""

    stage: int | None  # None for a lone stage
    outcome: str
    maximize: bool
    treatment: str
    pairs: list[tuple[Any, Any]]
    link: Link | None


class EffectCurves(NamedTuple):
    """By pair of arms, `tables` of effects indexed by the variable `along`."""

    along: str
    seen: Array  # the patients' values of it, in order
    held: dict[str, Any]  # the other variables
    tables: dict[str, pd.DataFrame]
