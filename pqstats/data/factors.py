"""Evaluating a formula's factors with patsy, on the study's rows and on new ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from pqstats.data.columns import Column, read_column
from pqstats.data.expressions import PROVIDED, Expression
from pqstats.data.references import resolved
from pqstats.data.table import Subset
from pqstats.errors import DataError, listing

MAX_LEVELS = 500


@dataclass
class Factor:
    """An expression with what it learned from the study: centres, knots and levels."""

    expression: Expression
    levels: list[Any] | None = None
    transforms: list[dict[str, Any]] = field(default_factory=list)
    by_row: bool = True  # whether a row's value depends on that row alone

    def evaluate(self, rows: Subset) -> Column:
        expression = self.expression
        if expression.code is None:
            column = rows[expression.columns[0]]
        else:
            column = _Program(expression, self.transforms).run(_inputs(expression, rows))
        if self.levels is None:
            return _finite(column.as_numbers(), expression, rows)
        return _finite(column, expression, rows).recoded(self.levels)


def learn(expression: Expression, rows: Subset, numeric: bool = False) -> tuple[Factor, Column]:
    """Evaluate an expression on the study's rows."""
    factor = Factor(expression)
    if expression.code is None:
        column = rows[expression.columns[0]]
        column = _finite(
            column.as_numbers() if numeric else column.as_covariate(), expression, rows
        )
    else:
        inputs, program = _inputs(expression, rows), _Program(expression)
        factor.transforms = program.learn(inputs)
        column = program.run(inputs)
        column = _finite(column.as_numbers() if numeric else column, expression, rows)
        factor.by_row = expression.is_column or numeric or _is_by_row(program, inputs, column)
    factor.levels = column.labels
    if column.labels is not None and len(column.labels) > MAX_LEVELS:
        raise DataError(
            f"{expression.name!r} has {len(column.labels):,} levels ({listing(column.labels, 3)}), "
            f"above the limit of {MAX_LEVELS}. If it is an ID, remove it or pass it as groups; "
            "otherwise convert it to numbers or merge its levels."
        )
    return factor, column


def categorical(data: Any, contrast: Any = None, levels: Any = None) -> Column:
    """patsy's ``C``, without its loop over the rows."""
    column = (data if isinstance(data, Column) else read_column("C(...)", data)).as_categories()
    if levels is not None:
        column = column.recoded(list(levels)).take(np.arange(len(column.values)))
    return replace(column, contrast=column.contrast if contrast is None else contrast)


class _Program:
    """patsy's evaluation of one factor, with its stateful transforms."""

    def __init__(self, expression: Expression, learned: list[dict[str, Any]] | None = None) -> None:
        variables = {name: resolved(name, value) for name, value in expression.variables.items()}
        environment = patsy.EvalEnvironment([variables, {"C": categorical}, PROVIDED])
        self._name, self._factor = expression.name, patsy.EvalFactor(expression.code)
        self._state: dict[str, Any] = {}
        self._passes = self._factor.memorize_passes_needed(self._state, environment)
        self._transforms = list(self._state["transforms"].values())
        for transform, state in zip(self._transforms, learned or ()):
            for name, value in state.items():
                setattr(transform, name, value)

    def learn(self, inputs: dict[str, Any]) -> list[dict[str, Any]]:
        for which in range(self._passes):
            self._guarded(self._factor.memorize_chunk, self._state, which, inputs)
            self._guarded(self._factor.memorize_finish, self._state, which)
        for transform in self._transforms:
            for name, value in vars(transform).items():
                # Extended precision differs between machines, and a saved fit must not.
                if getattr(value, "dtype", None) == np.longdouble:
                    setattr(transform, name, value.astype(float))
        return [dict(vars(transform)) for transform in self._transforms]

    def run(self, inputs: dict[str, Any]) -> Column:
        result = self._guarded(self._factor.eval, self._state, inputs)
        if isinstance(result, Column):
            return replace(result, name=self._name)
        if np.ndim(result) == 2:
            return Column(self._name, np.asarray(result, dtype=float).T)
        return read_column(self._name, result)

    def _guarded(self, step: Any, *arguments: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return step(*arguments)
        except (patsy.PatsyError, ValueError) as error:
            cause = error.__cause__ or error
            advice = (
                "Write powers with **." if "^" in self._name else "Correct the term or its data."
            )
            if isinstance(cause, NotImplementedError) and "knots" in str(cause):
                cause = DataError("some values lie outside the range that it was fitted on")
                advice = "Give it wider lower_bound and upper_bound, or use cr()."
            message = f"{self._name!r} could not be computed: {str(cause).rstrip('.')}. {advice}"
            raise DataError(message) from error


def _inputs(expression: Expression, rows: Subset) -> dict[str, Any]:
    inputs = {}
    for index, (name, reading) in enumerate(zip(expression.columns, expression.readings)):
        column = rows[name]
        if expression.is_column:
            inputs[f"_{index}"] = column
        else:
            read = {"covariate": column.as_covariate, "text": column.as_text}
            inputs[f"_{index}"] = read.get(reading, column.as_categories)().series()
    return inputs


def _is_by_row(program: _Program, inputs: dict[str, pd.Series], whole: Column) -> bool:
    """Whether the extreme rows get the same values alone, as they do not in ``x - x.mean()``."""
    values = np.atleast_2d(whole.values)[0]
    for row in {int(values.argmin()), int(values.argmax())}:
        one = {name: series.iloc[[row]].reset_index(drop=True) for name, series in inputs.items()}
        try:
            alone = program.run(one)
        except DataError:
            return False
        expected = whole.take(np.array([row]))
        if alone.labels != expected.labels or alone.values.shape != expected.values.shape:
            return False
        if not np.allclose(alone.values, expected.values, rtol=1e-7, atol=1e-9 * np.ptp(values)):
            return False
    return True


def _finite(column: Column, expression: Expression, rows: Subset) -> Column:
    values = column.values
    if values.shape[-1] != rows.size:
        raise DataError(
            f"{expression.name!r} gives {values.shape[-1]} values for {rows.size} rows. "
            "A term must give one value per row."
        )
    good = np.isfinite(values) if column.labels is None else values >= 0
    if good.all():
        return column
    row = int(np.atleast_2d(good).all(axis=0).argmin())
    given = ", ".join(f"{name} = {rows[name].series().iloc[row]}" for name in expression.columns)
    raise DataError(
        f"{expression.name!r} is infinite or undefined in row {rows.label(row)!r}, where {given}. "
        "Correct the value, or make it missing."
    )
