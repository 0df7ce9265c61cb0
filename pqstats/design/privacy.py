"""What a file without data may keep of a model: nothing that is one patient's."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from pqstats.data.expressions import Expression
from pqstats.data.factors import Factor
from pqstats.data.references import Reference, is_contrast
from pqstats.data.schema import ColumnType, Schema
from pqstats.data.transforms import is_patsys
from pqstats.design.coder import StageCoder
from pqstats.design.spec import Spec
from pqstats.errors import DataError

# A caller's list or dict with more items than this could be a value for each patient.
LONGEST_CONSTANT = 20
SPLINES = ("bs", "cr", "cc")
SCALARS = (type(None), bool, int, float, str, np.number, np.bool_)
AS_COLUMN = "Compute it as a column of the data, and refit with that column"


def anonymous(
    spec: Spec, coders: list[StageCoder], schema: Schema
) -> tuple[list[StageCoder], Schema]:
    """The coders and the schema, without the values that one patient alone holds.

    Raises
    ------
    DataError
        If the model itself holds patients' values.
    """
    for expression in spec.expressions:
        _check_constants(expression, schema)
    for factor in (factor for coder in coders for factor in coder.factors.values()):
        _check_transforms(factor)
    in_code = [expression for expression in spec.expressions if not expression.is_column]
    in_code += [
        test for c in coders for rule in c.open_arms.conditions.values() for test in rule.tests
    ]
    if spec.groups in schema:
        # Cluster labels are no more kept than IDs are.
        schema = {**schema, spec.groups: replace(schema[spec.groups], identifies=True)}
    treatments = [coder.treatment for coder in coders]
    kept = {
        name: _shared_type(held, [e for e in in_code if name in e.columns], name in treatments)
        for name, held in schema.items()
    }
    return [_shared_values(coder, schema) for coder in coders], kept


def _shared_type(held: ColumnType, uses: list[Expression], is_treatment: bool) -> ColumnType:
    """A factor has its levels, so a column's are needed only where code reads it."""
    levels = held.levels
    if held.kind == "categories" and any(held.ordered or ".cat." in (e.code or "") for e in uses):
        if held.identifies:
            raise _refusal(uses[0], "needs categories that tell patients apart", AS_COLUMN)
    elif levels is None or held.identifies or not (uses or is_treatment):
        levels = None
    else:
        written = " ".join(expression.name for expression in uses)
        levels = [x for x in levels if x not in held.singles or repr(x) in written]
    return replace(held, levels=levels, singles=[])


def _shared_values(coder: StageCoder, schema: Schema) -> StageCoder:
    values = dict(coder.tailoring_values)
    factors = [factor for factor in coder.factors.values() if factor.expression.is_column]
    # A factor's levels name coefficients, and so are no secret.
    named = {factor.expression.columns[0] for factor in factors if factor.levels}
    for name in values.keys() & schema.keys() - named:
        held = schema[name]
        values[name] = [x for x in values[name] if not (held.identifies or x in held.singles)]
    return replace(coder, tailoring_values=values)


def _check_constants(expression: Expression, schema: Schema) -> None:
    types = {name: schema[name] for name in expression.columns if name in schema}
    ids = [name for name, held in types.items() if held.identifies]
    for name in set(ids) & set(expression.matched):
        raise _refusal(expression, f"picks out patients by {name!r}", AS_COLUMN)
    labels = [level for held in types.values() for level in held.levels or ()]
    for name, value in expression.variables.items():
        is_code = callable(value) or isinstance(value, ModuleType | Reference)
        if is_code or is_contrast(value) or isinstance(value, SCALARS):
            continue
        if ids or not _is_short_table(value, labels):
            raise _refusal(
                expression,
                f"uses {name!r}, which could hold patients' values",
                f"{AS_COLUMN}, or write the constants in the formula",
            )


def _is_short_table(value: Any, labels: list[Any]) -> bool:
    """Whether it is a few plain values, or has one for each of some labels."""
    if not isinstance(value, list | tuple | set | frozenset | dict | range | np.ndarray):
        return False
    keys = value.ravel().tolist() if isinstance(value, np.ndarray) else list(value)
    items = [*keys, *value.values()] if isinstance(value, Mapping) else keys
    is_short = len(keys) <= LONGEST_CONSTANT or all(key in labels for key in keys)
    return is_short and all(isinstance(item, SCALARS) for item in items)


def _check_transforms(factor: Factor) -> None:
    if not all(map(is_patsys, factor.transforms)):
        raise _refusal(factor.expression, "has a transform that could keep any data", AS_COLUMN)
    splines = [np.unique(state["knots"]) for state in factor.transforms if "knots" in state]
    if not splines:
        return
    calls = [
        {keyword.arg for keyword in node.keywords}
        for node in ast.walk(ast.parse(factor.expression.code or ""))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in SPLINES
    ]
    stated = {"lower_bound", "upper_bound"} | ({"knots"} if max(map(len, splines)) > 2 else set())
    if len(calls) < len(splines) or not all(stated <= keywords for keywords in calls):
        raise _refusal(
            factor.expression,
            "takes its knots from patients' values",
            f"Refit with {_round_knots(splines[0])} in place of df",
        )


def _round_knots(knots: Any) -> str:
    """Arguments for a like spline, with bounds too round to give the extremes away."""
    digits = int(-np.floor(np.log10(np.ptp(knots))))
    step = 10.0**-digits
    bounds = [(np.ceil(knots[0] / step) - 1) * step, (np.floor(knots[-1] / step) + 1) * step]
    low, *inner, high = np.round([bounds[0], *knots[1:-1], bounds[1]], digits + 2).tolist()
    return f"knots={inner}, lower_bound={low}, upper_bound={high}"


def _refusal(expression: Expression, problem: str, remedy: str) -> DataError:
    return DataError(
        f"The fit cannot be saved without data: {expression.name!r} {problem}. {remedy}."
    )
