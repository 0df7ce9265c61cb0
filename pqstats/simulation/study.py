"""Measuring estimators over many simulated data sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pqstats.checks import MAX_REPS, check_alpha, check_count
from pqstats.errors import DataError, listing, warn
from pqstats.parallel import run_in_chunks
from pqstats.simulation.measures import StudyResults
from pqstats.simulation.runner import Runner

CHUNK = 25


@dataclass
class Scenario:
    """Any generator of data, for `run_study`.

    Parameters
    ----------
    sample : callable
        ``sample(n, rng)`` returns a data frame, drawn with the numpy generator `rng`.
    truth : mapping
        The true value of each quantity to measure: coefficients by their names in ``params``,
        and ``"value"`` for the best regime's.
    model : mapping
        The arguments of `pqstats.pql`, but for the data.
    """

    sample: Callable[[int, np.random.Generator], Any]
    truth: Mapping[str, float]
    model: Mapping[str, Any]


def run_study(
    generator: Any,
    fits: Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    n: int,
    reps: int = 1000,
    alpha: float = 0.05,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> StudyResults:
    """Apply some fits to many simulated data sets, and compare them with the truth.

    Parameters
    ----------
    generator : Setting or Scenario
        Or any object with their `sample`, `truth` and `model`.
    fits : mapping or list, optional
        The fits, by name or in a list; by default, the default fit. Each is a mapping of
        arguments for `PQL.fit`, or a function ``fit(model, data)``. A function returns anything
        with `params`, `bse` and `conf_int`, such as a bootstrap, or a frame with the columns
        `estimate`, `se`, `lower` and `upper`.
    n : int
        Patients in each data set.
    reps : int
        The number of data sets. Every fit sees the same ones.
    alpha : float
        Intervals are at level 1 - `alpha`.
    seed : int
        The same seed gives the same numbers for any `n_jobs`.
    n_jobs : int, optional
        Workers, as in joblib, whose active backend is used.
    progress : bool
        Whether a run longer than a second shows a progress bar.

    Returns
    -------
    StudyResults
        A data set that a fit refuses is counted as failed for that fit, with a warning.

    Examples
    --------
    >>> from pqstats.simulation import run_study, setting
    >>> fits = {"pq": {}, "hard-max": {"method": "hard-max", "ci": "wald"}}
    >>> study = run_study(setting(3), fits, n=300, reps=50)
    >>> study.table.loc[("pq", "stage1.A1"), "reps"].item()
    50
    """
    check_count("n", n, 1)
    check_count("reps", reps, 2, MAX_REPS)
    check_alpha(alpha)
    named = _named(fits)
    truth = dict(generator.truth)
    chunks = run_in_chunks(
        Runner(generator, list(named.values()), list(truth), n, alpha).run,
        reps,
        CHUNK,
        seed=check_count("seed", seed, 0),
        n_jobs=n_jobs,
        label="study",
        progress=progress,
    )
    answers = np.concatenate([chunk[0] for chunk in chunks])
    failures = [message for chunk in chunks for message in chunk[1]]
    unanswered = np.isnan(answers[..., 0]).all(axis=(0, 1))
    if unanswered.all() and failures:
        raise DataError(f"Every data set failed. The first: {failures[0]}")
    if unanswered.any():
        names = np.array(list(truth))[unanswered].tolist()
        raise ValueError(f"No fit gave {listing(names)}. Name the truth as in the fits' params.")
    if failures:
        warn(
            f"{len(failures):,} fits failed and are left out. The first: {failures[0]}", UserWarning
        )
    return StudyResults(answers, list(named), truth, n, alpha)


def _named(fits: Any) -> dict[str, Any]:
    if fits is None:
        return {"default": {}}
    named = dict(fits) if isinstance(fits, Mapping) else {}
    for fit in () if isinstance(fits, Mapping) else fits:
        options = fit.items() if isinstance(fit, Mapping) else ()
        name = getattr(fit, "__name__", ", ".join(f"{k}={v}" for k, v in options) or "default")
        named[f"{name} ({len(named) + 1})" if name in named else name] = fit
    if not named or not all(isinstance(fit, Mapping) or callable(fit) for fit in named.values()):
        raise ValueError(
            "Each fit must be a mapping of fit's arguments, or a function (model, data)."
        )
    return named
