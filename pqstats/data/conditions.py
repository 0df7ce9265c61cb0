"""Conditions such as ``"r == 0"``, in which a missing value is neither true nor false."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.expressions import Expression, resolve
from pqstats.data.factors import Factor
from pqstats.data.table import Subset, Table
from pqstats.errors import DataError, listing

_STRING = r"""("[^"]*"|'[^']*')"""
_WORDS = {"&": " and ", "&&": " and ", "|": " or ", "||": " or ", "~": " not ", "!": " not "}
_IS_MISSING = {"isna": True, "isnull": True, "isnan": True, "notna": False, "notnull": False}
# Truth is ordered so that "and" is a minimum, "or" a maximum and "not" a change of sign.
FALSE, UNKNOWN, TRUE = -1, 0, 1


@dataclass
class Condition:
    """A tree of "and", "or" and "not" over tests of kind "test" or "missing"."""

    text: str
    kind: str
    parts: list[Condition]
    test: Expression | None = None

    @property
    def tests(self) -> list[Expression]:
        return [self.test] if self.test else [test for part in self.parts for test in part.tests]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for test in self.tests for name in test.columns))

    def truth(self, rows: Subset) -> Array:
        """TRUE, FALSE or UNKNOWN for each row."""
        if self.test is None:
            parts = [part.truth(rows) for part in self.parts]
            combine: dict[str, Callable[..., Array]] = {"and": np.minimum, "or": np.maximum}
            return -parts[0] if self.kind == "not" else reduce(combine[self.kind], parts)
        gaps = rows.table.missing(self.test.columns)
        if self.kind == "missing":
            return np.where(gaps[rows.mask], TRUE, FALSE)
        values = Factor(self.test).evaluate(Subset(rows.table, rows.mask & ~gaps)).values
        if not ((values == 0) | (values == 1)).all():
            raise DataError(
                f"{self.text!r} is not true or false: it holds "
                f"{listing(np.unique(values).tolist())}. Write a comparison, such as 'r == 0'."
            )
        truth = np.full(rows.size, UNKNOWN, dtype=np.int8)
        truth[~gaps[rows.mask]] = 2 * values - 1
        return truth


def quote_backticks(code: str) -> str:
    """Turn R's `odd name` into patsy's Q("odd name")."""
    return re.sub(rf"{_STRING}|`([^`]+)`", lambda m: m[1] or f"Q({m[2]!r})", code)


def parse_condition(text: str, table: Table, namespace: Any) -> Condition:
    if text in table:
        return Condition(text, "test", [], Expression(text, [text]))
    # As in R and DataFrame.query, & and | bind less tightly than comparisons.
    pattern = rf"{_STRING}|&&?|\|\|?|~|!(?!=)|@(?=\w)"
    code = re.sub(pattern, lambda m: m[1] or _WORDS.get(m[0], ""), quote_backticks(text))
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except SyntaxError:
        raise DataError(f"cannot read the condition {text!r}. Write it like 'r == 0'.") from None
    condition = _condition(tree, table, namespace)
    condition.text = text
    return condition


def _condition(node: ast.expr, table: Table, namespace: Any) -> Condition:
    text = ast.unparse(node)

    def joined(kind: str, *parts: ast.expr) -> Condition:
        return Condition(text, kind, [_condition(part, table, namespace) for part in parts])

    match node:
        case ast.BoolOp(op, values):
            return joined("and" if isinstance(op, ast.And) else "or", *values)
        case ast.UnaryOp(ast.Not(), operand):
            return joined("not", operand)
        case ast.Compare(left, [_, _, *_] as ops, rest):
            return joined(
                "and", *map(lambda a, op, b: ast.Compare(a, [op], [b]), [left, *rest], ops, rest)
            )
        case ast.Compare(left, [ast.NotIn()], rest):
            return joined("not", ast.Compare(left, [ast.In()], rest))
        case ast.Compare(left, [ast.In()], [right]):
            text = f"({ast.unparse(left)}).isin({ast.unparse(right)})"
        case ast.Call(ast.Attribute(column, method), []) | ast.Call(
            ast.Attribute(_, method), [column]
        ) if method in _IS_MISSING:
            missing = Condition(text, "missing", [], resolve(ast.unparse(column), table, namespace))
            return missing if _IS_MISSING[method] else Condition(text, "not", [missing])
    return Condition(text, "test", [], resolve(text, table, namespace))
