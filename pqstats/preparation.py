"""From a model's specification and its table to the arrays that the fit works on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import ALL, Array, spread
from pqstats.data.columns import Column
from pqstats.data.factors import learn
from pqstats.data.table import Subset, Table
from pqstats.design.coder import StageCoder
from pqstats.design.reading import StageData
from pqstats.design.rows import Rows, find_rows
from pqstats.design.spec import Spec
from pqstats.errors import DataError, located
from pqstats.estimation.cells import Cells, counts_and_rewards, worth_merging
from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.recursion import stage_models
from pqstats.estimation.stage_model import StageModel
from pqstats.estimation.trial import Stage, Trial
from pqstats.grouping import Codes, combine, representatives
from pqstats.nuisance.dropout import enrolled
from pqstats.nuisance.propensity import Propensity
from pqstats.nuisance.weighting import stage_weights
from pqstats.regressors import make_stage


@dataclass
class Design:
    """A study ready to fit. Masks are over the table's rows."""

    trial: Trial
    coders: list[StageCoder]
    rows: Rows
    kept: Array  # the trial's rows: the complete ones, and under "ipw" those that broke off
    chosen: list[Array]  # per stage, the complete rows that were given a choice
    propensities: list[Propensity | None]
    model: type[StageModel]

    def stage_models(self) -> list[StageModel]:
        return stage_models(self.model, self.trial)


def build(spec: Spec, table: Table) -> Design:
    rows = find_rows(spec, table)
    complete = Subset(table, rows.complete)
    kept = enrolled(rows) if spec.missing == "ipw" else rows.complete
    size = int(np.count_nonzero(kept))
    chosen = [rows.complete & who for who in rows.eligible]
    # From here on, index 0 is the stage that estimates the regime's value.
    eligible = [mask if size == len(table) else mask[kept] for mask in (rows.complete, *chosen)]

    data, rewards = [], {}
    for number, (stage, who) in enumerate(zip(spec.stages, chosen), 1):
        with located(f"Stage {number}"):
            subset = complete if stage.eligible is None else Subset(table, who)
            data.append(StageData(spec, number, subset))
            if stage.reward is not None:
                rewards[number] = spread(_reward(spec, number, complete), eligible[0])
    weights, nuisances, propensities = stage_weights(spec, table, rows, kept, data)
    cluster = None if spec.groups is None else _clusters(Subset(table, kept)[spec.groups])

    on_patients = _rows_of(list(rewards.values()))
    model = LeastSquares
    can_merge = model.supports_cells and not nuisances
    codes = _cells(data, eligible, weights, cluster) if can_merge else None
    cells = None if codes is None else Cells(*codes, on_patients)
    # A patient of each row.
    first = ALL if cells is None else cells.on_rows(representatives((cells.cell, cells.size)))
    (count,), on_rows = counts_and_rewards(cells, on_patients)
    ones = count if cells is None else np.ones(len(count))
    on_cells = [
        weight[first] if weight is not None else ones if who.all() else ones * who[first]
        for weight, who in zip(weights, eligible)
    ]
    stages, coders = [_value_stage(eligible[0][first], on_cells[0], count)], []
    for number, own in enumerate(data, 1):
        who = eligible[number]
        place = None
        if isinstance(first, np.ndarray):
            place = first if own.rows.size == size else (who.cumsum() - 1)[first[who[first]]]
        with located(f"Stage {number}"):
            stage_arrays, coder = make_stage(own, who[first], place, on_cells[number], count)
        stages.append(stage_arrays)
        coders.append(coder)
    for number, reward in zip(rewards, on_rows):
        stages[number].reward = reward
    clusters = None if cluster is None else cluster[0][first]
    trial = Trial(stages, count[None], cells, clusters, 1.0 if spec.maximize else -1.0, nuisances)
    return Design(trial, coders, rows, kept, chosen, propensities, model)


def _reward(spec: Spec, number: int, rows: Subset) -> Array:
    expression = spec.stages[number - 1].reward
    assert expression is not None
    values = learn(expression, rows, numeric=True)[1].values
    if values.ndim > 1:
        raise DataError(f"the outcome {expression.name!r} has several columns. Give one.")
    is_only_reward = sum(stage.reward is not None for stage in spec.stages) == 1
    if is_only_reward and values.min() == values.max():
        raise DataError(
            f"the outcome {expression.name!r} is {values[0]:g} in every row used. Check the column."
        )
    return values


def _rows_of(columns: list[Array]) -> Array:
    """The columns as one array of floats, which a lone column of floats needs no copy for."""
    return np.asarray(columns[0][None] if len(columns) == 1 else columns, dtype=float)


def _clusters(column: Column) -> Codes:
    with located("groups"):
        clusters = column.as_categories()
    if len(clusters.labels or ()) < 2:
        raise DataError(
            f"groups {column.name!r} has one cluster. Give two or more, or leave groups out."
        )
    return clusters.values, len(clusters.labels or ())


def _cells(
    data: list[StageData], eligible: list[Array], weights: list[Array | None], cluster: Codes | None
) -> Codes | None:
    """Merge rows that differ only in their rewards, if that at least halves their number."""
    parts = {} if cluster is None else {id(cluster[0]): cluster}
    for own, who in zip(data, eligible[1:]):
        codes = own.codes()
        if codes is None:
            return None
        if own.rows.size < len(who):
            key, count = combine(codes, own.rows.size)
            codes = [(spread(key + 1, who), count + 1)]
        parts.update({id(part[0]): part for part in codes})
    for weight in weights:
        if weight is not None:
            if (repeats := Column("weight", weight).repeats) is None:
                return None
            parts[id(repeats[0])] = repeats
    cells = combine(parts.values(), len(eligible[0]))
    return cells if worth_merging(cells[1], len(eligible[0])) else None


def _value_stage(complete: Array, weight: Array, count: Array) -> Stage:
    scale = 1 / np.sqrt(weight @ count)
    weighted = bool((weight != complete).any())
    x, basis = (complete * scale)[None, None], np.full((1, 1, 1), scale)
    return Stage(x, basis, 1, True, weight[None], complete[None], weighted, None)
