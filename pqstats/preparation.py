"""From a model's specification and its table to the arrays that the fit works on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import ALL, Array, spread, within
from pqstats.data.columns import Column
from pqstats.data.factors import learn
from pqstats.data.table import Subset, Table
from pqstats.design.coder import StageCoder
from pqstats.design.family import check_rewards
from pqstats.design.reading import StageData
from pqstats.design.rows import Rows, find_rows
from pqstats.design.spec import Spec
from pqstats.design.times import read_times
from pqstats.errors import DataError, located
from pqstats.estimation.cells import Cells, counts_and_rewards, worth_merging
from pqstats.estimation.families import STAGE_MODELS, stage_models
from pqstats.estimation.memory import check_fit
from pqstats.estimation.stage_model import StageModel
from pqstats.estimation.trial import Stage, Trial
from pqstats.grouping import Codes, combine, representatives
from pqstats.nuisance.censored_outcome import CensoredOutcome, fit_censoring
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
    too_many_terms: str | None = None  # the error for a fit that does not select
    censored: CensoredOutcome | None = None
    restored: tuple[int, ...] = ()  # see record.Fit

    @property
    def default_cov_type(self) -> str:
        """With censoring, a few patients stand in for the rest, and HC2 runs a little small."""
        return "HC3" if self.censored and self.censored.record.n_lost else "HC2"

    def stage_models(self) -> list[StageModel]:
        return stage_models(self.model, self.trial)


def build(spec: Spec, table: Table) -> Design:
    times = None if spec.survival is None else read_times(spec, table)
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
            if stage.reward is not None and times is None:
                rewards[number] = _reward(spec, number, complete)
    check_rewards(spec, rewards, complete, chosen)
    shapes = [stage.shape() for stage in data]
    if times is not None or size > complete.size or any(s.propensity for s in spec.stages):
        check_fit(size, size, shapes)  # probability models are fitted first, and on every row
    weights, nuisances, propensities = stage_weights(spec, table, rows, kept, data)
    clusters = None if spec.groups is None else _clusters(Subset(table, kept)[spec.groups])
    censored = None
    if times is not None:
        weight = None if weights[0] is None else weights[0][eligible[0]]
        censored = fit_censoring(spec, times, complete, data, weight)
        rewards = dict(enumerate(censored.rewards, 1))

    model, patients_rewards = (
        STAGE_MODELS[spec.family],
        spread(_rows_of(list(rewards.values())), eligible[0]),
    )
    too_many_terms = next(filter(None, (stage.too_many_terms for stage in data)), None)
    can_merge = model.supports_cells and not (nuisances or too_many_terms or censored)
    codes = _cells(data, eligible, weights, clusters) if can_merge else None
    cells = None if codes is None else Cells(*codes, patients_rewards)
    count, rows_rewards = counts_and_rewards(cells, patients_rewards)
    check_fit(size, count.shape[1], shapes)
    # For each of the trial's rows, a patient whom it stands for.
    patient = None if cells is None else cells.on_rows(representatives((cells.cell, cells.size)))
    stages, coders = _stages(data, eligible, weights, patient, count[0])
    for number, reward in zip(rewards, rows_rewards):
        stages[number].reward = reward
    for stage_arrays, carry in zip(stages[1:-1], censored.model.carry if censored else ()):
        stage_arrays.carry = spread(carry, eligible[0], 1)[None]
    cluster = None if clusters is None else clusters[0][ALL if patient is None else patient]
    trial = Trial(stages, count, cells, cluster, 1.0 if spec.maximize else -1.0, nuisances)
    restored = () if spec.missing == "ipw" else tuple(rows.shares_kept)
    parts = trial, coders, rows, kept, chosen, propensities, model
    return Design(*parts, too_many_terms, censored, restored)


def _stages(
    data: list[StageData],
    eligible: list[Array],
    weights: list[Array | None],
    patient: Array | None,
    count: Array,
) -> tuple[list[Stage], list[StageCoder]]:
    """Stage 0 and each decision's arrays, on the rows of these patients (None: all of them)."""
    rows = ALL if patient is None else patient
    ones = count if patient is None else np.ones(len(count))
    on_rows = [
        weight[rows] if weight is not None else ones if who.all() else ones * who[rows]
        for weight, who in zip(weights, eligible)
    ]
    stages, coders = [_value_stage(eligible[0][rows], on_rows[0], count)], []
    for number, stage_data in enumerate(data, 1):
        # A stage's data holds its eligible patients alone, so these are their places in it.
        who, place = eligible[number], patient
        if patient is not None and stage_data.rows.size < len(who):
            place = (who.cumsum() - 1)[patient[who[patient]]]
        with located(f"Stage {number}"):
            stage, coder = make_stage(stage_data, who[rows], place, on_rows[number], count)
        stages.append(stage)
        coders.append(coder)
    return stages, coders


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
    for stage, who in zip(data, eligible[1:]):
        codes = stage.codes()
        if codes is None:
            return None
        if stage.rows.size < len(who):
            key, count = combine(codes, stage.rows.size)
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
    weighted = bool((within(weight, complete) != 1).any())
    x, basis = (complete * scale)[None, None], np.full((1, 1, 1), scale)
    return Stage(x, basis, 1, True, weight[None], complete[None], weighted, None)
