"""Each stage's weights: for sampling, for dropout, and from propensities.

A probability model is fitted on the population that its weights stand for. Staying is modelled
under the sampling weights. A propensity is modelled on everyone who got that stage's treatment,
under the sampling weights and the weights for dropout before it.
"""

from __future__ import annotations

from functools import reduce
from operator import mul

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.table import Subset, Table
from pqstats.design.reading import StageData
from pqstats.design.rows import Rows
from pqstats.design.spec import Spec
from pqstats.errors import DataError, located
from pqstats.estimation.trial import Nuisance
from pqstats.nuisance.dropout import fit_dropout
from pqstats.nuisance.propensity import Propensity, fit_propensity
from pqstats.nuisance.weights import Weights


def stage_weights(
    spec: Spec, table: Table, rows: Rows, kept: Array, data: list[StageData]
) -> tuple[list[Array | None], list[Nuisance], list[Propensity | None]]:
    """Weights on the trial's rows, which `kept` marks, or None where they are equal.

    The first weights are those of the regime's value, and the rest are the stages'.
    """
    steps = []
    with located("Stage 1"):
        sampling = _sampling(spec.stages[0].weight, table, kept, kept)
    if spec.missing == "ipw":
        steps = fit_dropout(spec, table, rows, kept, _product(sampling, kept).values)
    staying = [weights for _, weights in steps]
    found = [_scaled([*sampling, *staying, *_restoring(rows, 0)], rows.complete, kept)]
    nuisances = [nuisance for weights in staying for nuisance in weights.nuisances]
    propensities: list[Propensity | None] = []
    for number, stage in enumerate(data, 1):
        with located(f"Stage {number}"):
            treated, propensity = stage.rows.mask, None
            if stage.spec.propensity is not None:
                treated = kept & rows.treated(number)
            factors = _sampling(stage.spec.weight, table, treated, kept)
            factors += _restoring(rows, number)
            if stage.spec.propensity is not None:
                before = [weights for gap, weights in steps if gap.is_before_reward(number)]
                population = _product(factors + before, kept)
                propensity = fit_propensity(stage, Subset(table, treated), kept, population)
            elif stage.known is not None:
                propensity = Propensity(stage.known, stage.arms.values, [])
        if propensity is not None:
            factors.append(propensity.weights(number, stage.rows.mask[kept]))
            nuisances += factors[-1].nuisances
        found.append(_scaled(factors + staying, stage.rows.mask, kept))
        propensities.append(propensity)
    return found, nuisances, propensities


def _restoring(rows: Rows, number: int) -> list[Weights]:
    """Weights that give each path back its share of this stage, if dropping rows changed that."""
    return [Weights(1 / rows.shares_kept[number])] if number in rows.shares_kept else []


def _sampling(name: str | None, table: Table, mask: Array, kept: Array) -> list[Weights]:
    if name is None:
        return []
    rows = Subset(table, mask)
    weights = rows[name].as_numbers().values.astype(float)
    bad = ~(np.isfinite(weights) & (weights > 0))
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"the weight {name!r} is {weights[row]:g} in row {rows.label(row)!r}. Weights must be "
            "positive and finite: correct it, or remove rows that are not in the sample."
        )
    return [Weights(spread(weights, mask[kept]))]


def _product(factors: list[Weights], kept: Array) -> Weights:
    return reduce(mul, factors) if factors else Weights(np.ones(np.count_nonzero(kept)))


def _scaled(factors: list[Weights], mask: Array, kept: Array) -> Array | None:
    """The product of the `factors`, with mean 1 on the rows in `mask` and 0 on the others."""
    if not factors:
        return None
    values = _product(factors, kept).values * mask[kept]
    return values * (np.count_nonzero(mask) / values.sum())
