"""The columns (terms, patients at risk) that predict who stays at one step of the record."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.expressions import Expression, missing_any
from pqstats.data.factors import learn
from pqstats.data.formulas import Term, factor_names
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset, Table
from pqstats.data.text import quoted
from pqstats.design.rows import STEPS, Gap, Rows
from pqstats.design.spec import Spec, StageSpec
from pqstats.errors import DataError, listing


def history(spec: Spec, table: Table, rows: Rows, gap: Gap, at_risk: Array) -> Array:
    """The default: every term, decision time and reward that came before the `gap`."""
    blocks = [np.ones((1, np.count_nonzero(at_risk)))]
    for number, stage in enumerate(spec.stages[: gap.stage], 1):
        steps, eligible = _steps_before(gap, number), rows.eligible[number - 1]
        if "eligibility" in steps:
            blocks.append(eligible[at_risk][None])
            start = spec.survival and spec.survival.starts[number - 1]
            if isinstance(start, str) and (eligible & at_risk).any():
                times = Subset(table, eligible & at_risk)[start].as_numbers().values
                blocks.append(spread(times, eligible[at_risk])[None])
        if "covariates" in steps and (eligible & at_risk).any():
            terms = _stage_history(stage, Subset(table, eligible & at_risk), "treatment" in steps)
            blocks.append(spread(terms, eligible[at_risk]))
        if "reward" in steps and stage.reward is not None:
            blocks.append(learn(stage.reward, Subset(table, at_risk), numeric=True)[1].values[None])
    return np.vstack(blocks)


def given_terms(
    spec: Spec, table: Table, rows: Rows, gap: Gap, at_risk: Array
) -> tuple[Array, list[Term]]:
    """The columns of the `dropout` terms that were recorded before the `gap`, and those terms."""
    stage = spec.stages[gap.stage - 1]
    later = {name for other in rows.gaps if not _precedes(other, gap) for name in other.columns}
    future = _future_columns(spec, gap)
    # Terms that only some stages' eligible patients have are 0 for the others.
    by_stages: dict[tuple[int, ...], list[Term]] = {(): [()] * (() in (stage.dropout or []))}
    for term in filter(None, stage.dropout or []):
        factors = [stage.dropout_expressions[name] for name in term]
        columns = {name for factor in factors for name in factor.columns}
        numbers = _confining_stages(spec, table, rows, gap, at_risk, factors)
        lacking = missing_any(factors, table) & _among(rows, at_risk, numbers)
        empty = sorted(name for name in columns if (table.missing([name]) & lacking).any())
        if columns & future or later.intersection(empty):
            continue
        if empty:
            name = quoted(empty[0])
            raise DataError(
                f"dropout reads {empty[0]!r}, which is missing in row "
                f"{table.label(int(lacking.argmax()))!r}, among those who could still lose "
                f"{listing(gap.columns)}. Fill it in, as with {name}.fillna(0) + {name}.isna(), "
                "or give a formula per stage if it was recorded later."
            )
        by_stages.setdefault(numbers, [()]).append(term)
    blocks = []
    for numbers, terms in by_stages.items():
        subset = Subset(table, _among(rows, at_risk, numbers))
        if terms and subset.size:
            names = factor_names(terms)
            values = {name: learn(stage.dropout_expressions[name], subset)[1] for name in names}
            matrix = lay_out(values, terms)[0].matrix(subset.size)
            blocks.append(spread(matrix, subset.mask[at_risk]))
    # A formula with no constant can have nothing yet for an early step.
    columns_or_constant = np.vstack(blocks or [np.ones((1, np.count_nonzero(at_risk)))])
    return columns_or_constant, [term for terms in by_stages.values() for term in terms]


def _steps_before(gap: Gap, number: int) -> tuple[str, ...]:
    """The steps of stage `number` that come before the `gap`."""
    if number == gap.stage:
        return STEPS[: STEPS.index(gap.kind)]
    return STEPS if number < gap.stage else ()


def _precedes(other: Gap, gap: Gap) -> bool:
    return other.kind in _steps_before(gap, other.stage)


def _future_columns(spec: Spec, gap: Gap) -> set[str]:
    """The treatments and rewards that do not come before the `gap`."""
    names = set()
    for number, stage in enumerate(spec.stages, 1):
        steps = _steps_before(gap, number)
        if "treatment" not in steps:
            names.add(stage.treatment)
        if "reward" not in steps and stage.reward is not None and stage.reward.is_column:
            names.update(stage.reward.columns)
    return names


def _confining_stages(
    spec: Spec, table: Table, rows: Rows, gap: Gap, at_risk: Array, factors: list[Expression]
) -> tuple[int, ...]:
    """The stages whose treatment a term reads, or outside which nobody has a value for it."""
    columns, missing = [x for f in factors for x in f.columns], missing_any(factors, table)
    numbers = []
    for number, (stage, eligible) in enumerate(zip(spec.stages, rows.eligible), 1):
        outside = at_risk & ~eligible
        is_settled = "eligibility" in _steps_before(gap, number) and outside.any()
        if is_settled and (stage.treatment in columns or missing[outside].all()):
            numbers.append(number)
    return tuple(numbers)


def _among(rows: Rows, at_risk: Array, numbers: tuple[int, ...]) -> Array:
    return np.all([at_risk, *(rows.eligible[number - 1] for number in numbers)], axis=0)


def _stage_history(stage: StageSpec, rows: Subset, treated: bool) -> Array:
    columns = {name: learn(expression, rows)[1] for name, expression in stage.expressions.items()}
    layouts = lay_out(columns, stage.tailoring, stage.main, stage.propensity or [])
    blocks = [layout.matrix(rows.size) for layout in layouts]
    if treated:
        arm = rows[stage.treatment].as_categories().values
        blocks += [blocks[0] * (arm == code) for code in range(1, arm.max() + 1)]
    return np.vstack(blocks)
