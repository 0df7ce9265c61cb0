"""Running a bootstrap, and its labelled results."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.checks import MAX_REPS, check_alpha, check_choice, check_count
from pqstats.errors import DataError
from pqstats.fitting import refit_estimator
from pqstats.inference.bootstrap import XI_GRID, Resampler, calibrated, hybrid, percentile
from pqstats.inference.params_only import NO_FULL_FIT
from pqstats.parallel import run_in_chunks
from pqstats.results.source import Source

KINDS = ("percentile", "hybrid", "m-out-of-n", "double")
# The double bootstrap that chooses ξ checks intervals at this α, on this many resamples.
XI_LEVEL = 0.05
XI_REPS = 200


@dataclass(repr=False, eq=False)
class BootstrapResults:
    """Bootstrap intervals, as `PQLResults.bootstrap` returns them.

    Attributes
    ----------
    kind : str
        The kind of interval.
    m : int
        Patients, or clusters, in each resample.
    xi, irregular_share : float or None
        For "m-out-of-n": ξ, and the share p of subjects with no clearly best arm.
    n_deficient : int
        Resamples that left some coefficient undetermined. There it keeps the study's value.
    """

    kind: str
    m: int
    xi: float | None
    irregular_share: float | None
    n_deficient: int
    _estimates: Array
    _draws: Array
    _below: Array | None
    _stages: list[tuple[slice, list[str]]]
    _names: list[str]
    _range: tuple[float, float]  # of the outcome
    _terms: slice = field(default_factory=lambda: slice(1, None))

    @property
    def reps(self) -> int:
        """The number of resamples."""
        return len(self._draws)

    @property
    def params(self) -> pd.Series:
        """The fit's coefficients."""
        return pd.Series(self._estimates[self._terms], self._names)

    @property
    def draws(self) -> pd.DataFrame:
        """The coefficients in each resample."""
        return pd.DataFrame(self._draws[:, self._terms], columns=self._names)

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of `draws`."""
        return self.draws.std()

    def stage(self, k: int) -> BootstrapResults:
        """The same for the `k`-th stage alone, without the stage in its terms' names."""
        terms, names = self._stages[check_count("k", k, 1, len(self._stages)) - 1]
        return replace(self, _terms=terms, _names=names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals at level 1 - `alpha`, in columns 0 and 1."""
        return pd.DataFrame(np.transpose(self._interval(self._terms, alpha)), self._names)

    def value(self, alpha: float = 0.05) -> pd.Series:
        """The mean outcome under the best regime, with its bootstrap SD and interval."""
        lower, upper = np.clip(self._interval(slice(0, 1), alpha), *self._range)
        numbers = [self._estimates[0], self._draws[:, 0].std(ddof=1), lower[0], upper[0]]
        return pd.Series(numbers, ["estimate", "se", "lower", "upper"], name="value")

    def __repr__(self) -> str:
        return (
            f"<BootstrapResults: {self.kind}, {self.reps:,} resamples of {self.m:,}, "
            f"{self.n_deficient:,} rank-deficient; see .conf_int()>"
        )

    def _interval(self, terms: slice, alpha: float) -> tuple[Array, Array]:
        check_alpha(alpha)
        draws = self._draws[:, terms]
        if self._below is not None:
            return calibrated(draws, self._below[:, terms], alpha)
        if self.kind == "percentile":
            return percentile(draws, alpha)
        return hybrid(self._estimates[terms], draws, alpha)


def run_bootstrap(
    source: Source,
    kind: str,
    reps: int,
    inner_reps: int,
    xi: Any,
    seed: int,
    n_jobs: int | None,
    progress: bool,
) -> BootstrapResults:
    check_choice("kind", kind, KINDS)
    check_count("reps", reps, 2, MAX_REPS)
    check_count("inner_reps", inner_reps, 2, MAX_REPS)
    if xi != "double" and not (isinstance(xi, Real) and 0 <= float(xi) < np.inf):
        raise ValueError(f"xi must be a number of 0 or more, or 'double'; got {xi!r}.")
    if source.record.is_wide:
        # Resampled lasso estimates give no interval for the true coefficients.
        raise DataError(NO_FULL_FIT)
    fit, models = source.record, source.study.design.stage_models()
    resampler = Resampler(models, refit_estimator(fit), fit.inference.params)
    run = partial(
        run_in_chunks, seed=check_count("seed", seed, 0), n_jobs=n_jobs, progress=progress
    )
    nested_chunk = max(resampler.batch // inner_reps, 1)

    size, irregular = resampler.n_units, None
    if kind == "m-out-of-n":
        if xi == "double":
            # The smallest ξ whose intervals cover the first stage's treatment terms.
            terms = fit.effect_terms(1)
            for xi in XI_GRID:
                task = partial(resampler.covers, xi, inner_reps, XI_LEVEL)
                covered = np.concatenate(run(task, XI_REPS, nested_chunk, label=f"xi = {xi}"))
                if covered[:, terms].mean() >= 1 - XI_LEVEL:
                    break
        irregular = resampler.irregular
        size = int(resampler.size(irregular, xi))
    if kind == "double":
        parts = run(partial(resampler.double, inner_reps), reps, nested_chunk, label="bootstrap")
    else:
        parts = run(partial(resampler.single, size), reps, resampler.batch, label="bootstrap")
    link = source.study.spec.link
    return BootstrapResults(
        kind,
        size,
        None if irregular is None else float(xi),
        irregular,
        sum(int(part.deficient.sum()) for part in parts),
        resampler.params,
        np.concatenate([part.params for part in parts]),
        np.concatenate([part.inner for part in parts]) if kind == "double" else None,
        [(terms, stage.coder.names) for terms, stage in zip(fit.slices[1:], fit.stages)],
        source.model.exog_names,
        (-np.inf, np.inf) if link is None else (0, link.highest),
    )
