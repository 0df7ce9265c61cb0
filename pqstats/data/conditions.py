"""Conditions such as ``"r == 0"``, in which a missing value is neither true nor false."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.expressions import Expression, resolve
from pqstats.data.factors import Factor, is_elementwise, learn
from pqstats.data.spelling import STRING, quote_backticks, with_python_spelling
from pqstats.data.table import Subset, Table
from pqstats.data.text import quoted, value_of
from pqstats.errors import DataError, listing

_WORDS = {"&": " and ", "&&": " and ", "|": " or ", "||": " or ", "~": " not ", "!": " not "}
# Truth is ordered so that "and" is a minimum, "or" a maximum and "not" a change of sign.
FALSE, UNKNOWN, TRUE = -1, 0, 1
# Some of a condition's leaves, each with its truth.
Known = list[tuple["Condition", Array]]


@dataclass
class Condition:
    """A tree of "and", "or" and "not", whose leaves are of kind "test"."""

    text: str
    kind: str
    parts: list[Condition]
    test: Expression | None = None
    by_row: bool = True  # false of a test such as x > x.median(), which needs the whole study

    @property
    def leaves(self) -> list[Condition]:
        return [self] if self.test else [leaf for part in self.parts for leaf in part.leaves]

    @property
    def tests(self) -> list[Expression]:
        return [leaf.test for leaf in self.leaves if leaf.test]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for test in self.tests for name in test.columns))

    def _join(self, parts: list[Array]) -> Array:
        combine: dict[str, Callable[..., Array]] = {"and": np.minimum, "or": np.maximum}
        return -parts[0] if self.kind == "not" else reduce(combine[self.kind], parts)

    def waits_for(self, test: Condition, known: Known, size: int) -> Array:
        """The rows for which `test`, a leaf, can still matter once the `known` leaves are made."""
        if self.test is not None:
            return np.full(size, self is test)
        parts = [part.waits_for(test, known, size) for part in self.parts]
        return (self.truth_by(known, size) == UNKNOWN) & np.any(parts, axis=0)

    def truth_by(self, known: Known, size: int) -> Array:
        """The truth as far as the `known` leaves settle it."""
        if self.test is None:
            return self._join([part.truth_by(known, size) for part in self.parts])
        for leaf, truth in known:
            if leaf == self:
                return truth
        return np.full(size, UNKNOWN, dtype=np.int8)

    def truth(self, rows: Subset, readable: Collection[str] | None = None) -> Array:
        """TRUE, FALSE or UNKNOWN for each row.

        For new data, `readable` names the columns that may be read. A test that needs others, or
        needs the study's rows, is unknown.
        """
        if self.test is None:
            return self._join([part.truth(rows, readable) for part in self.parts])
        if readable is not None and not (self.by_row and set(self.columns) <= set(readable)):
            return np.full(rows.size, UNKNOWN, dtype=np.int8)
        known = ~self.test.missing(rows.table) & (rows.mask if self.by_row else True)
        if not known.any():
            return np.full(rows.size, UNKNOWN, dtype=np.int8)
        tested = Subset(rows.table, known)
        labels = tested[self.columns[0]].labels if self.test.code is None else None
        if words := [x for x in labels or () if isinstance(value_of(x), str)]:
            raise DataError(
                f"{self.text!r} is not true or false: it holds {listing(words, 3)}. Write a "
                f"comparison, such as {quoted(self.columns[0])} == {listing(words[-1:])}."
            )
        values = Factor(self.test).evaluate(tested).values
        if values.ndim > 1 or not ((values == 0) | (values == 1)).all():
            raise DataError(
                f"{self.text!r} is not true or false: it holds "
                f"{listing(np.unique(values).tolist(), 3)}. Write a comparison, such as 'r == 0'."
            )
        return spread(np.where(values, TRUE, FALSE).astype(np.int8), known, UNKNOWN)[rows.mask]


def parse_condition(text: str, table: Table, namespace: Any) -> Condition:
    if text in table:
        return Condition(text, "test", [], Expression(text, [text]))
    # As in R and DataFrame.query, & and | bind less tightly than comparisons.
    pattern = rf"{STRING}|&&?|\|\|?|~|!(?!=)|@(?=\w)"
    code = re.sub(pattern, lambda m: m[1] or _WORDS.get(m[0], ""), quote_backticks(text))
    with with_python_spelling([text], table.names):
        try:
            tree = ast.parse(code.strip(), mode="eval").body
        except SyntaxError:
            raise DataError(
                f"cannot read the condition {text!r}. Write it like 'r == 0'."
            ) from None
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
    test = resolve(text, table, namespace)
    if is_elementwise(test) or test.missing(table).all():
        return Condition(text, "test", [], test)
    factor = learn(test, Subset(table, ~test.missing(table)))[0]
    return Condition(text, "test", [], test, factor.by_row and not factor.transforms)
