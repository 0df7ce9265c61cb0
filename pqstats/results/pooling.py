"""Pooling fits to multiply imputed frames."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pqstats.design.coder import StageCoder
from pqstats.errors import DataError
from pqstats.inference.pooling import Pooled
from pqstats.record import StageRecord
from pqstats.results.fit import PQLResults


def pool(fits: Iterable[PQLResults]) -> PQLResults:
    """Combine fits of one model to multiply imputed frames, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of PQLResults
        Two or more fits with the same formulas and options.

    Returns
    -------
    PQLResults
        Its intervals keep the bias allowance. It has no rows of its own, so methods such as
        ``recommend`` need `data`.

    Examples
    --------
    >>> import pqstats
    >>> frames = [pqstats.load_depression() for _ in range(3)]
    >>> for frame, imputed in zip(frames, [-12.0, -15.0, -9.0]):
    ...     frame.loc[0, "R2"] = imputed
    >>> pqstats.pool(pqstats.pql("R2 ~ O1", "A2 ~ O1", frame).fit() for frame in frames).nobs
    110
    """
    results = list(fits)
    if len(results) < 2 or not all(isinstance(own, PQLResults) for own in results):
        raise ValueError("pool needs two or more results of PQL.fit.")
    records, model = [own.record for own in results], results[0].model
    first = records[0]
    for number, own in enumerate(results, 1):
        other = own.record
        if other.options != first.options or other.imputations:
            raise ValueError(f"Fit {number} has other options than fit 1, or is already pooled.")
        if (own.model.endog_names, own.model.study.spec.maximize) != (
            model.endog_names,
            model.study.spec.maximize,
        ):
            raise ValueError(f"Fit {number} has another outcome or direction than fit 1.")
        if own.model.exog_names != model.exog_names or other.n_clusters != first.n_clusters:
            odd = sorted(set(own.model.exog_names) ^ set(model.exog_names))
            raise DataError(
                f"Fit {number} differs from fit 1 in its terms {odd} or its clusters. Use the same "
                "model, and the same levels in every frame."
            )
        for stage, reference in zip(other.stages, first.stages):
            _check_same_coding(stage.coder, reference.coder)
    pooled = replace(
        first,
        stages=[_average(stages) for stages in zip(*(record.stages for record in records))],
        inference=Pooled([record.inference for record in records]),
        zero=None,
        imputations=len(records),
    )
    return PQLResults(model.from_study(model.study.without_rows(), model.exog_names), pooled)


def _check_same_coding(coder: StageCoder, reference: StageCoder) -> None:
    for name, factor in coder.factors.items():
        other = reference.factors.get(name, factor)
        pairs = [(a[key], b[key]) for a, b in zip(factor.transforms, other.transforms) for key in a]
        if factor.levels != other.levels or not all(np.array_equal(a, b) for a, b in pairs):
            raise DataError(
                f"{name!r} is coded differently in each frame, so its coefficients cannot be "
                "averaged. Fix its centre, knots or levels, as in I(x - 50) or bs(x, knots=[...], "
                "lower_bound=..., upper_bound=...)."
            )


def _average(stages: tuple[StageRecord, ...]) -> StageRecord:
    def mean(name: str) -> float:
        return float(np.mean([getattr(stage, name) for stage in stages]))

    overlaps = [stage.overlap for stage in stages if stage.overlap is not None]
    return replace(
        stages[0],
        nobs=round(mean("nobs")),
        zero_share=mean("zero_share"),
        lam=mean("lam"),
        ratio=mean("ratio"),
        cv_curve=None,
        overlap=np.mean(overlaps, axis=0) if overlaps else None,
    )
