"""What the names in one factor of a formula refer to."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import length_hint
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from pqstats.data.table import Table
from pqstats.data.text import folded
from pqstats.errors import DataError

# The caller's variables never hide these.
RESERVED = ("C", "I", "Q")
CATEGORICAL = ("C", "factor")
PROVIDED: dict[str, Any] = {"np": np, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}


@dataclass
class Expression:
    """A factor's code, with its columns told apart from the caller's variables.

    `code` is None for a bare column. Otherwise it calls the columns ``_0``, ``_1`` and so on,
    and `readings` says whether each is read as "covariate", "categories" or "text".
    """

    name: str
    columns: list[str]
    code: str | None = None
    readings: list[str] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)

    @property
    def is_column(self) -> bool:
        """Whether its values are one column's, as numbers or as categories."""
        return self.code is None or (self.readings == ["categories"] and self.code[1:4] == "(_0")


def resolve(name: str, table: Table, namespace: Mapping[str, Any]) -> Expression:
    if name in table:
        return Expression(name, [name])
    try:
        tree = ast.parse(name, mode="eval")
    except SyntaxError:
        raise table.unknown(name) from None
    resolver = _Resolver(tree, table, namespace)
    body = resolver.visit(tree).body
    if not resolver.columns:
        raise table.unknown(
            name if not isinstance(body, ast.Call) else next(reversed(resolver.seen), name)
        )
    columns, readings = list(resolver.columns), list(resolver.columns.values())
    if isinstance(body, ast.Name):
        return Expression(name, columns)
    return Expression(name, columns, ast.unparse(body), readings, resolver.variables)


class _Resolver(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, table: Table, namespace: Mapping[str, Any]) -> None:
        self._table, self._namespace = table, namespace
        nodes = list(ast.walk(tree))
        self._strings = {
            n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)
        }
        self._bound = {n.arg for n in nodes if isinstance(n, ast.arg)} | {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        self.columns: dict[str, str] = {}
        self.variables: dict[str, Any] = {}
        self.seen: list[str] = []

    def visit_Call(self, node: ast.Call) -> ast.AST:
        called = node.func.id if isinstance(node.func, ast.Name) else None
        if called == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._column(str(node.args[0].value))
        if called is None:
            return self.generic_visit(node)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        own = self._namespace.get(called)
        if called not in RESERVED and callable(own):
            self.variables[called] = own
        elif called in CATEGORICAL:
            node.func = ast.Name("C", ast.Load())
            for index, column in enumerate(self.columns):
                if node.args and getattr(node.args[0], "id", None) == f"_{index}":
                    self.columns[column] = "categories"
        elif not _is_provided(called):
            raise DataError(
                f"the formula calls {called!r}, which is not defined where pql was called. "
                "Define or import it there, or pass eval_env."
            )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Refuse a comparison with text that is false for everyone through a slip of spelling."""
        self.generic_visit(node)
        names = {f"_{index}": name for index, name in enumerate(self.columns)}
        match node.left, node.comparators:
            case ast.Name(left), [ast.Constant(str(quoted))] if left in names:
                labels = self._table[names[left]].labels
                near = [x for x in labels or () if folded(str(x)) == folded(quoted)]
                if labels is None or (near and quoted not in labels):
                    held = "numbers" if labels is None else repr(near[0])
                    raise DataError(
                        f"{names[left]!r} is compared with {quoted!r}, but it holds {held}. "
                        "Write the value as the column has it."
                    )
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self._bound:
            return node
        if name in self._table and not isinstance(self._namespace.get(name), ModuleType):
            return self._column(name)
        self.seen.append(name)
        if name in self._namespace:
            value = self._namespace[name]
            is_code = callable(value) or isinstance(value, ModuleType)
            is_sequence = hasattr(value, "__len__") and not isinstance(value, str | Mapping | type)
            per_row = is_sequence and length_hint(value) >= len(self._table)
            if not is_code and (per_row or isinstance(value, pd.DataFrame)):
                raise DataError(
                    f"the data has no column {name!r}, and the variable of that name is not "
                    "used in its place. Add it to the data as a column."
                )
            self.variables[name] = value if is_code else copy.deepcopy(value)
        elif not _is_provided(name):
            raise self._table.unknown(name)
        return node

    def _column(self, name: str) -> ast.Name:
        # A column that the code compares with one of its own labels is not read as numbers.
        as_text = not (self._strings - {name}).isdisjoint(self._table[name].labels or ())
        self.columns.setdefault(name, "text" if as_text else "covariate")
        return ast.Name(f"_{list(self.columns).index(name)}", ast.Load())


def _is_provided(name: str) -> bool:
    return name in PROVIDED or name in patsy.builtins.__all__ or hasattr(builtins, name)
