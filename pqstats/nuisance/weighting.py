"""Each stage's weights: for sampling, for dropout, and from propensities."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset
from pqstats.design.reading import StageData
from pqstats.design.rows import Rows
from pqstats.design.spec import Spec
from pqstats.errors import DataError, listing, located
from pqstats.estimation.trial import Nuisance
from pqstats.grouping import combine
from pqstats.nuisance.dropout import fit_dropout
from pqstats.nuisance.logit import LogitModel, fit_logit, overlap_weights


@dataclass
class Propensity:
    """Each arm's probability on a stage's eligible rows, and the models that gave them."""

    probability: Array  # (arms, rows), 0 where closed
    arm: Array  # (rows,)
    models: list[LogitModel]  # one for each set of open arms

    @property
    def given(self) -> Array:
        """Each row's probability of the arm that it got."""
        return self.probability[self.arm, np.arange(len(self.arm))]


def _sampling_weights(name: str, rows: Subset) -> Array:
    weights = rows[name].as_numbers().values.astype(float)
    bad = ~(np.isfinite(weights) & (weights > 0))
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"the weight {name!r} is {weights[row]:g} in row {rows.label(row)!r}. Weights must be "
            "positive and finite: correct it, or remove rows that are not in the sample."
        )
    return weights


def find_propensity(data: StageData) -> Propensity | None:
    terms, size = data.spec.propensity, data.rows.size
    if terms is None:
        return None if data.known is None else Propensity(data.known, data.arms.values, [])
    layout = lay_out(data.columns, terms)[0]
    is_open = (
        np.ones((len(data.labels), size), dtype=bool) if data.is_open is None else data.is_open
    )
    pattern, n_patterns = combine([(arm, 2) for arm in is_open], size)
    found = Propensity(is_open.astype(float), data.arms.values, [])
    for rows in (np.flatnonzero(pattern == code) for code in range(n_patterns)):
        arms = np.flatnonzero(is_open[:, rows[0]])
        if len(arms) < 2:
            continue
        given = data.arms.values[rows]
        if len(np.unique(given)) == len(arms):
            model = fit_logit(rows, layout.matrix(size, rows), given)
            if not model.separated:
                found.probability[arms[:, None], rows] = model.probability
                found.models.append(model)
                continue
        raise DataError(
            f"separation in the propensity model: {listing(data.spec.columns_of(terms))} predict "
            f"{data.spec.treatment!r} perfectly for some patients, so their arms cannot be "
            "compared. Remove or merge the term at fault, or leave those patients out with "
            "eligible or available."
        )
    return found


def stage_weights(
    spec: Spec,
    rows: Rows,
    kept: Array,
    eligible: list[Array],
    complete: Subset,
    data: list[StageData],
    propensities: list[Propensity | None],
) -> tuple[list[Array | None], list[Nuisance]]:
    """Each stage's weights on the trial's rows, or None where they are equal."""
    size = len(eligible[0])
    staying, nuisances = None, []
    if spec.missing == "ipw":
        for model in fit_dropout(spec, complete.table, rows, kept):
            staying = np.ones(size) if staying is None else staying
            staying[model.rows] /= np.where(model.observed[1], model.probability[1], 1.0)
            stages = tuple(range(len(eligible)))
            nuisances.append(Nuisance(model.influence(size), -model.score(size), stages))
    weights: list[Array | None] = []
    for index, who in enumerate(eligible):
        factors = [] if staying is None else [staying[who]]
        if name := spec.stages[max(index - 1, 0)].weight:
            with located(f"Stage {max(index, 1)}"):
                factors.append(_sampling_weights(name, data[index - 1].rows if index else complete))
        if index and (propensity := propensities[index - 1]):
            overlap, slope = overlap_weights(propensity.probability, propensity.arm)
            factors.append(overlap)
            for model in propensity.models:
                own = model.derivative(slope[model.levels[:, None], model.rows], len(overlap))
                influence = model.influence(len(overlap))
                nuisances.append(Nuisance(spread(influence, who), spread(own, who), (index,)))
        product = reduce(np.multiply, factors) if factors else None
        weights.append(None if product is None else spread(product / product.mean(), who))
    return weights, nuisances
