"""Sampling weights, and the overlap weights that come from propensities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.design.cells import combine
from pqstats.design.matrices import lay_out
from pqstats.design.reading import StageData
from pqstats.design.table import Subset
from pqstats.errors import DataError, listing
from pqstats.estimation.probabilities import LogitModel, fit_logit


@dataclass
class Propensity:
    """Each arm's probability on a stage's eligible rows, and the models that gave them."""

    probability: Array  # (arms, rows), 0 where closed
    models: list[LogitModel]  # one for each set of open arms


def sampling_weights(name: str, rows: Subset) -> Array:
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
        return None if data.known is None else Propensity(data.known, [])
    layout = lay_out(data.columns, terms)[0]
    is_open = (
        np.ones((len(data.labels), size), dtype=bool) if data.is_open is None else data.is_open
    )
    pattern, n_patterns = combine([(arm, 2) for arm in is_open], size)
    found = Propensity(is_open.astype(float), [])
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
