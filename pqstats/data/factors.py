"""Evaluating a formula's factors, on the study's rows and on new ones."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from pqstats.arrays import Array
from pqstats.data import text
from pqstats.data.columns import LARGEST_EXACT, Column
from pqstats.data.comparisons import check_free_text
from pqstats.data.dtypes import read_column
from pqstats.data.expressions import Expression
from pqstats.data.operations import HELPERS, PROVIDED
from pqstats.data.references import resolved
from pqstats.data.table import Subset, as_array
from pqstats.data.transforms import State, Transform, is_stateful
from pqstats.errors import DataError, brief, listing

MAX_LEVELS = 500
NAMES = {**{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}, **PROVIDED}
NAMES.update(HELPERS)
# Code that can read other rows with no function's name: an index, or membership in a column.
_ACROSS_ROWS = re.compile(r"[\w)\]]\[|_isin\(.*, .*\b_\d")
# A row's value alone and among the others may differ by the rounding of float32.
SAME_VALUE = 1e-6


@dataclass
class Factor:
    """An expression with what it learned from the study: centres, knots and levels."""

    expression: Expression
    levels: list[Any] | None = None
    transforms: list[State] = field(default_factory=list)
    by_row: bool = True  # whether a row's value depends on that row alone

    def evaluate(self, rows: Subset) -> Column:
        return self.evaluate_in_range(rows)[0]

    def evaluate_in_range(self, rows: Subset) -> tuple[Column, Array]:
        """The values, and which rows have one: those past a spline's bounds hold a stand-in."""
        column, transforms = _run(self.expression, rows, self.transforms)
        column = _finite(column.as_numbers() if self.levels is None else column, self, rows)
        inside = np.ones(rows.size, dtype=bool)
        for transform in transforms:
            if transform.outside is not None:
                inside &= ~transform.outside
        return (column if self.levels is None else column.recoded(self.levels)), inside


def learn(expression: Expression, rows: Subset, numeric: bool = False) -> tuple[Factor, Column]:
    """Evaluate an expression on the study's rows."""
    column, transforms = _run(expression, rows, [])
    factor = Factor(expression, transforms=[transform.state or {} for transform in transforms])
    if numeric:
        column = column.as_numbers()
    elif expression.code is None:
        column = column.as_covariate()
    column = _finite(column, factor, rows)
    if any(transform.outside is not None and transform.outside.any() for transform in transforms):
        raise DataError(
            f"some values lie outside the range of {expression.name!r}. Give it wider "
            "lower_bound and upper_bound."
        )
    factor.levels = column.labels
    factor.by_row = numeric or _is_by_row(factor, rows, column)
    if column.labels is not None and len(column.labels) > MAX_LEVELS:
        raise DataError(
            f"{expression.name!r} has {len(column.labels):,} levels ({listing(column.labels, 3)}), "
            f"above the limit of {MAX_LEVELS}. If it is an ID, remove it or pass it as groups; "
            "otherwise convert it to numbers or merge its levels."
        )
    return factor, column


def is_elementwise(expression: Expression) -> bool:
    """Whether the code has only operators, helpers and functions of single values."""
    if expression.is_column:
        return True
    assert expression.code is not None
    names = _compiled(expression.code, frozenset())[0].co_names
    return not _ACROSS_ROWS.search(expression.code) and all(
        name[0] == "_" or (name in ("I", *PROVIDED) and name not in expression.variables)
        for name in names
    )


def _run(
    expression: Expression, rows: Subset, states: list[State]
) -> tuple[Column, list[Transform]]:
    """Evaluate with the transforms' `states`, or with none, let them learn from these rows."""
    if expression.code is None:
        return rows[expression.columns[0]], []
    names = NAMES | {name: resolved(name, value) for name, value in expression.variables.items()}
    stateful = frozenset(name for name, value in names.items() if is_stateful(value))
    code, calls = _compiled(expression.code, stateful)
    transforms = [
        Transform(names[name], states[k] if states else None) for k, name in enumerate(calls)
    ]
    names.update({f"_transform{k}": transform for k, transform in enumerate(transforms)})
    for k, (name, reading) in enumerate(zip(expression.columns, expression.readings)):
        names[f"_{k}"] = rows[name] if expression.is_column else _input(rows[name], reading)
        if reading == "labels" and rows[name].type.identifies:
            check_free_text(rows[name], expression.texts)
    try:
        with np.errstate(all="ignore"):
            result = eval(code, names)
        if isinstance(result, Column):
            return replace(result, name=expression.name), transforms
        if np.ndim(result) == 2:
            return Column(expression.name, np.asarray(result, dtype=float).T), transforms
        return read_column(expression.name, as_array(result)), transforms
    except DataError:
        raise
    except Exception as error:
        for name in expression.columns:
            # Amounts with units are the likeliest cause, and have a better message.
            if rows[name].type.kind == "text" and text.looks_numeric(rows[name].labels or []):
                rows[name].as_numbers()
        raise DataError(
            f"{expression.name!r} could not be computed: {brief(error)}. Correct the term or "
            "its data."
        ) from error


@lru_cache(maxsize=1024)
def _compiled(code: str, stateful: frozenset[str]) -> tuple[CodeType, list[str]]:
    """The code with each call of a stateful transform numbered from the left, and their names."""
    tree = ast.parse(code, mode="eval")
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    calls = [node for node in called if isinstance(node, ast.Name) and node.id in stateful]
    calls.sort(key=lambda node: node.col_offset)
    names = [node.id for node in calls]
    for number, node in enumerate(calls):
        node.id = f"_transform{number}"
    return compile(tree, "<formula>", "eval"), names


def _input(column: Column, reading: str) -> pd.Series:
    """What the code sees of a column."""
    if reading == "gaps":
        gaps = np.zeros(len(column.values), bool) if column.missing is None else column.missing
        return pd.Series(np.where(gaps, np.nan, 0.0))
    if reading == "values" and column.type.meaning in ("numbers", "booleans"):
        series = column.as_values().series()
        # Floats, since integers overflow without a word.
        is_small = series.dtype.kind == "i" and (np.abs(series.to_numpy()) <= LARGEST_EXACT).all()
        return series.astype(float) if is_small else series
    labelled = column.as_study_labels(compared=reading == "labels")
    if reading != "raw" and column.type.kind == "text" and not column.type.identifies:
        column.as_categories()
    return labelled.series()


def _is_by_row(factor: Factor, rows: Subset, whole: Column) -> bool:
    """Whether rows keep their values without the others, as they do not in ``x - x.mean()``.

    It tries telling rows alone, and each input's low and high rows, whose summaries differ most.
    """
    if is_elementwise(factor.expression):
        return True
    values = np.atleast_2d(whole.values)[0]
    inputs = [rows[name] for name in set(factor.expression.columns)]
    gaps = [column.missing.argmax() for column in inputs if column.missing is not None]
    parts = [np.arange(rows.size) == row for row in {values.argmin(), values.argmax(), *gaps}]
    for column in inputs:
        is_high = column.values > np.nan_to_num(column.values, posinf=0, neginf=0).mean()
        parts += [is_high, ~is_high]
    for part in filter(np.any, parts):
        try:
            alone = _run(factor.expression, rows.where(part), factor.transforms)[0]
        except DataError:
            return False
        expected = whole.take(np.flatnonzero(part))
        if alone.labels != expected.labels or alone.values.shape != expected.values.shape:
            return False
        scale = np.abs(values).max()
        if not np.allclose(alone.values, expected.values, rtol=0, atol=SAME_VALUE * scale):
            return False
    return True


def _finite(column: Column, factor: Factor, rows: Subset) -> Column:
    values, expression = column.values, factor.expression
    if values.shape[-1] != rows.size:
        raise DataError(
            f"{expression.name!r} gives {values.shape[-1]} values for {rows.size} rows. "
            "A term must give one value per row."
        )
    good = np.isfinite(values) if column.labels is None else values >= 0
    if good.all():
        return column
    row = int(np.atleast_2d(good).all(axis=0).argmin())
    given = ", ".join(
        f"{name} = {listing([rows[name].label_at(row)])}"
        for name in dict.fromkeys(expression.columns)
    )
    raise DataError(
        f"{expression.name!r} is infinite or undefined in row {rows.label(row)!r}, where {given}. "
        "Correct the value, or make it missing."
    )
