"""The table of a stage's average effects."""

from __future__ import annotations

import pandas as pd

from pqstats.errors import DataError
from pqstats.inference.pooling import combined
from pqstats.inference.ranges import BoundedDifferences
from pqstats.regimes.averages import AverageEffects
from pqstats.regimes.strata import Strata
from pqstats.reporting.labels import difference_name
from pqstats.results.hypotheses import contrast_table
from pqstats.results.source import Source


def average_effect(source: Source, number: int, alpha: float) -> pd.DataFrame:
    each = [AverageEffects(Strata(study, None, []), number) for study in source.studies]
    coder, pairs = source.record.stages[number - 1].coder, each[0].pairs
    if any(effects.pairs != pairs for effects in each):
        raise DataError(
            f"Stage {number}: some arms of {coder.treatment!r} are open together in only some "
            "imputed frames, so their effect cannot be pooled. Use each frame's own fit."
        )
    contrasts = combined([effects.estimates().as_regression() for effects in each]).contrasts()
    names = [difference_name(coder.arms[b], coder.arms[a]) for a, b in pairs]
    index = pd.Index(names, name="contrast")
    return contrast_table(BoundedDifferences.of(contrasts, source.study.spec.link), alpha, index)
