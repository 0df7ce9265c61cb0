"""Measuring estimators over many simulated data sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.checks import MAX_REPS, check_alpha, check_count
from pqstats.errors import DataError, listing, warn
from pqstats.parallel import run_in_chunks
from pqstats.simulation.measures import StudyResults
from pqstats.simulation.power import PowerCurve
from pqstats.simulation.runner import Runner
from pqstats.simulation.terms import check_terms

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
    n: int | Sequence[int],
    terms: str | Sequence[str] | None = None,
    reps: int = 1000,
    alpha: float = 0.05,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> StudyResults | PowerCurve:
    """Apply some fits to many simulated data sets, and compare them with the truth.

    Parameters
    ----------
    generator : Smart, Setting or Scenario
        Or any object with their `sample`, `truth` and `model`.
    fits : mapping or list, optional
        The fits, by name or in a list; by default, the default fit. Each is a mapping of
        arguments for `PQL.fit`, or a function ``fit(model, data)``. A function returns anything
        with `params`, `bse` and `conf_int`, such as a bootstrap, or a frame with the columns
        `estimate`, `se`, `lower` and `upper`.
    n : int or list of int
        Patients in each data set. Several give a power curve.
    terms : str or list of str, optional
        What to measure, by default all of the generator's `truth`. Only their analyses are run.
    reps : int
        The number of data sets of each size. Every fit sees the same ones.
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
    StudyResults or PowerCurve
        The latter for a list of `n`. A data set that a fit refuses is counted as failed for that
        fit, with a warning.

    Examples
    --------
    >>> from pqstats.simulation import run_study, setting
    >>> fits = {"pq": {}, "hard-max": {"method": "hard-max", "ci": "wald"}}
    >>> study = run_study(setting(3), fits, n=300, reps=50)
    >>> study.table.loc[("pq", "stage1.A1"), "reps"].item()
    50
    """
    sizes = _sizes(n)
    check_count("reps", reps, 2, MAX_REPS)
    check_alpha(alpha)
    seed, named, truth = check_count("seed", seed, 0), _named(fits), dict(generator.truth)
    if terms is not None:
        truth = {name: truth[name] for name in check_terms(terms, list(truth))}
    is_curve, studies = np.ndim(n) > 0, {}
    for size in sizes:
        chunks = run_in_chunks(
            Runner(generator, list(named.values()), list(truth), size, alpha).run,
            reps,
            CHUNK,
            # A curve's points are independent, and each is the same whatever the others are.
            seed=(seed, size) if is_curve else seed,
            n_jobs=n_jobs,
            label=f"study, n = {size:,}" if is_curve else "study",
            progress=progress,
        )
        answers = np.concatenate([chunk[0] for chunk in chunks])
        failures = [message for chunk in chunks for message in chunk[1]]
        _check_answers(answers, failures, list(truth), f" at n = {size:,}" * is_curve)
        studies[size] = StudyResults(answers, list(named), truth, size, alpha)
    return PowerCurve(studies, reps) if is_curve else studies[sizes[0]]


def _sizes(n: Any) -> list[int]:
    sizes = sorted({check_count("n", size, 1) for size in (n if np.ndim(n) else [n])})
    if not sizes:
        raise ValueError("n is empty. Give a number of patients, or several.")
    return sizes


def _check_answers(answers: Array, failures: list[str], terms: list[str], where: str) -> None:
    unanswered = np.isnan(answers[..., 0]).all(axis=(0, 1))
    if unanswered.all() and failures:
        raise DataError(f"Every data set failed{where}. The first: {failures[0]}")
    if unanswered.any():
        names = np.array(terms)[unanswered].tolist()
        raise ValueError(
            f"No fit gave {listing(names)}. The truth's names must be those of the fits' params, "
            "or of the rows that a function returns."
        )
    if failures:
        fate = "count against the power" if where else "are left out"
        count = f"{len(failures):,} fits failed{where}"
        warn(f"{count} and {fate}. The first: {failures[0]}", UserWarning)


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
