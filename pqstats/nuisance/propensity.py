"""The probability of each arm, known or fitted, and the overlap weights that it gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, spread, within
from pqstats.data.factors import learn
from pqstats.data.formulas import factor_names
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset
from pqstats.design.reading import StageData
from pqstats.errors import DataError, listing
from pqstats.estimation.trial import Nuisance
from pqstats.grouping import combine
from pqstats.nuisance.logit import LogitModel, fit_logit, overlap_weights
from pqstats.nuisance.weights import Weights


@dataclass
class Propensity:
    """Each arm's probability on a stage's complete rows, and the models that gave them."""

    probability: Array  # (arms, rows), 0 where closed
    arm: Array  # (rows,)
    models: list[LogitModel]  # one for each set of open arms

    @property
    def given(self) -> Array:
        """Each row's probability of the arm that it got."""
        return self.probability[self.arm, np.arange(len(self.arm))]

    def weights(self, number: int, chosen: Array) -> Weights:
        """Overlap weights for stage `number`, whose rows `chosen` marks among the trial's."""
        overlap, slope = overlap_weights(self.probability, self.arm)
        slope = spread(slope, chosen)
        slopes = (m.derivative(within(slope[m.levels], m.rows)) for m in self.models)
        nuisances = [Nuisance(m.influence, s, (number,)) for m, s in zip(self.models, slopes)]
        return Weights(spread(overlap, chosen), nuisances)


def fit_propensity(data: StageData, treated: Subset, kept: Array, weights: Weights) -> Propensity:
    """Fit the stage's formula to the `treated` rows, of which `data` has the complete ones.

    `kept` marks the trial's rows in the table, and `weights` are on those.
    """
    terms, n_arms = data.spec.propensity or [], len(data.labels)
    columns, arm, is_open = data.columns, data.arms.values, data.is_open
    if treated.size > data.rows.size:
        expressions = data.spec.expressions
        columns = {name: learn(expressions[name], treated)[1] for name in factor_names(terms)}
        arm = treated[data.spec.treatment].recoded(data.labels).values
        is_open = data.open_arms_of(treated, arm)
    if is_open is None:
        is_open = np.ones((n_arms, treated.size), dtype=bool)
    layout = lay_out(columns, terms)[0]
    pattern, n_patterns = combine([(is_open[k], 2) for k in data.open_arms.conditions], len(arm))
    probability, models = is_open.astype(float), []
    for inside in (pattern == code for code in range(n_patterns)):
        arms = np.flatnonzero(is_open[:, inside.argmax()])
        if len(arms) < 2:
            continue
        rows = spread(inside, treated.mask[kept])
        x = layout.matrix(treated.size, None if n_patterns == 1 else np.flatnonzero(inside))
        model, given = None, within(arm, inside)
        if np.count_nonzero(np.bincount(given)) == len(arms):
            model = fit_logit(rows, x, given, within(weights.values, rows), weights.nuisances)
        if model is None or model.separated:
            raise DataError(
                f"separation in the propensity model: {listing(data.spec.columns_of(terms))} "
                f"predict {data.spec.treatment!r} perfectly for some patients, so their arms "
                "cannot be compared. Remove or merge the term at fault, or leave those patients "
                "out with eligible or available."
            )
        for position, fitted in zip(arms, model.probability):
            probability[position][inside] = fitted
        models.append(model)
    complete = within(probability, data.rows.mask[treated.mask])
    return Propensity(complete, data.arms.values, models)
