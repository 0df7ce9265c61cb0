"""One factor of a formula, or one test of a condition: what its names refer to, and what it means.

The code means what it does in pandas on the user's frame. Where that goes silently wrong, it is
rewritten here to its evident meaning, with the helpers of `operations`, or refused.
"""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import length_hint
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from pqstats.arrays import Array
from pqstats.data.comparisons import check_comparison
from pqstats.data.operations import PROVIDED
from pqstats.data.references import is_contrast
from pqstats.data.table import Table
from pqstats.errors import DataError

# The caller's variables never hide these.
RESERVED = ("C", "I", "Q")
CATEGORICAL = ("C", "factor")
# Tests for a missing value, and whether each is true of one.
IS_MISSING = {"isna": True, "isnull": True, "isnan": True, "notna": False, "notnull": False}
# What works on a column's own labels, and may be there to tidy them.
ON_LABELS = ("str", "cat", "map", "replace", "astype")
COMPARING_METHODS = ("isin", "eq", "ne")
_UNKNOWN = object()


@dataclass
class Expression:
    """A factor's code, with its columns told apart from the caller's variables.

    Attributes
    ----------
    code : str or None
        None for a bare column. Otherwise it calls `columns` ``_0``, ``_1`` and so on.
    readings : list of str
        How each column is read: as "values", "labels", "raw" labels, "categories" or only its
        "gaps". A column that is read in two ways is listed twice.
    needs : list of lists, optional
        A row has no value if it lacks every column of one list. By default it needs each column.
    matched : list of str
        The columns in which it looks for particular values.
    """

    name: str
    columns: list[str]
    code: str | None = None
    readings: list[str] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    needs: list[list[str]] | None = None
    matched: list[str] = field(default_factory=list)

    @property
    def is_column(self) -> bool:
        """Whether its values are one column's, as numbers or as categories."""
        return self.code is None or (self.readings == ["categories"] and self.code[:4] == "C(_0")

    @property
    def calls_own_function(self) -> bool:
        return any(map(callable, self.variables.values()))

    @property
    def required(self) -> list[str]:
        """The columns whose gaps can leave a row without a value."""
        return self.columns if self.needs is None else [x for group in self.needs for x in group]

    @property
    def texts(self) -> set[str]:
        """The text that it spells out, or has from the caller's variables."""
        nodes = ast.walk(ast.parse(self.code or ""))
        values = [node.value for node in nodes if isinstance(node, ast.Constant)]
        for value in self.variables.values():
            values += list(value) if _is_list(value) else [value]
        return {value for value in values if isinstance(value, str)}

    def missing(self, table: Table) -> Array:
        """The rows for which it has no value."""
        if self.needs is None:
            return table.missing(self.columns)
        gaps = np.zeros(len(table), dtype=bool)
        for group in self.needs:
            gaps |= np.logical_and.reduce([table.missing([name]) for name in group])
        return gaps


def missing_any(expressions: Collection[Expression], table: Table) -> Array:
    """The rows for which some expression has no value."""
    gaps = np.zeros(len(table), dtype=bool)
    for expression in expressions:
        gaps |= expression.missing(table)
    return gaps


def resolve(name: str, table: Table, namespace: Mapping[str, Any]) -> Expression:
    if name in table:
        return Expression(name, [name])
    try:
        tree = ast.parse(name, mode="eval")
    except SyntaxError:
        raise table.unknown(name) from None
    resolver = _Resolver(tree, table, namespace)
    body = resolver.visit(tree).body
    if not resolver.inputs:
        raise table.unknown(
            name if not isinstance(body, ast.Call) else next(reversed(resolver.seen), name)
        )
    columns, readings = (list(part) for part in zip(*resolver.inputs))
    if isinstance(body, ast.Name):
        return Expression(name, columns)
    needs = resolver.needs(body) if resolver.handles_gaps else None
    code = ast.unparse(body)
    return Expression(name, columns, code, readings, resolver.variables, needs, resolver.matched)


class _Resolver(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, table: Table, namespace: Mapping[str, Any]) -> None:
        self._table, self._namespace = table, namespace
        nodes = list(ast.walk(tree))
        self._bound = {n.arg for n in nodes if isinstance(n, ast.arg)} | {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        self._tested: set[str] = set()  # columns that the code itself tests for missing values
        self.inputs: list[tuple[str, str]] = []
        self.variables: dict[str, Any] = {}
        self.matched: list[str] = []
        self.seen: list[str] = []
        self.handles_gaps = False

    def needs(self, node: ast.AST) -> list[list[str]]:
        """`Expression.needs` of a part of the resolved code."""
        match node:
            case ast.Name():
                name = self._input_name(node)
                return [] if name is None or name in self._tested else [[name]]
            case ast.Call(ast.Attribute(column, "fillna" | "combine_first")):
                # A call, such as x.mean(), can have a value where its column has none.
                parts = [*node.args, *(keyword.value for keyword in node.keywords)]
                fills = [g for x in parts if not isinstance(x, ast.Call) for g in self.needs(x)]
                return [first + second for first in self.needs(column) for second in fills]
        return [group for part in ast.iter_child_nodes(node) for group in self.needs(part)]

    def visit(self, node: ast.AST) -> Any:
        return self._read(node, "values")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name(called)):
                return self._function(called, node)
            case ast.Call(ast.Attribute(operand, method), []) | ast.Call(
                ast.Attribute(_, method), [operand]
            ) if method in IS_MISSING:
                tested = self._read_with_gaps(operand, "gaps")
                return _call("_isna" if IS_MISSING[method] else "_notna", tested)
            case ast.Call(ast.Attribute(_, "nan_to_num"), [operand, *_]):
                self._read_with_gaps(copy.deepcopy(operand), "values")
            case ast.Call(ast.Attribute(operand, "map" | "replace"), [ast.Dict()]):
                self.matched += filter(None, [self._column_name(operand)])
            case ast.Call(ast.Attribute(operand, method), [other]) if method in COMPARING_METHODS:
                operator = {"isin": ast.In, "eq": ast.Eq, "ne": ast.NotEq}[method]()
                return self._comparison(operand, operator, other)
            case ast.Call(ast.Attribute(operand, "fillna" | "combine_first") as method, arguments):
                fills = {type(self._constant(fill)) for fill in arguments}
                if fills & {int, float}:
                    method.value = self._counted(operand)
                else:
                    is_label = any(issubclass(fill, str) for fill in fills)
                    method.value = self._read(operand, "labels" if is_label else "values")
                self.handles_gaps = True
                return self._with_arguments(node)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name):
            owner = node.value.id
            module = self._namespace.get(owner, PROVIDED.get(owner))
            if isinstance(module, ModuleType) and hasattr(module, node.attr):
                self.variables.update({owner: module} if owner in self._namespace else {})
                return node
        node.value = self._read(node.value, "raw" if node.attr in ON_LABELS else "values")
        # A Categorical's codes are int8, which overflows.
        return _call("_number", node) if node.attr == "codes" else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        # A column of positions must stay integers.
        node.value, node.slice = self.visit(node.value), self._read(node.slice, "raw")
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [node.left, *node.comparators]
        for side in sides:
            if isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr):
                raise DataError(
                    f"in {ast.unparse(node)!r}, & and | act before the comparison. Put each "
                    "comparison in brackets, as in I((x > 0) & (z > 0))."
                )
        tests = [
            self._comparison(copy.deepcopy(left), operator, copy.deepcopy(right))
            for left, operator, right in zip(sides, node.ops, sides[1:])
        ]
        return tests[0] if len(tests) == 1 else _call("_all", *tests)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return _call(
            "_all" if isinstance(node.op, ast.And) else "_any", *map(self.visit, node.values)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("_not", self.visit(node.operand))
        is_sign = isinstance(node.op, ast.USub)
        node.operand = self._counted(node.operand) if is_sign else self.visit(node.operand)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise DataError(f"{ast.unparse(node)!r} is no power in Python. Write powers with **.")
        if not isinstance(node.op, ast.Add | ast.Sub):
            return self.generic_visit(node)
        node.left, node.right = self._counted(node.left), self._counted(node.right)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self._bound:
            return node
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
            self.variables[name] = value if is_code or is_contrast(value) else copy.deepcopy(value)
        elif not _is_provided(name):
            raise self._table.unknown(name)
        return node

    def _function(self, called: str, node: ast.Call) -> ast.AST:
        function = self._namespace.get(called)
        is_patsys = function is getattr(patsy.builtins, called, _UNKNOWN)
        if called not in RESERVED and callable(function) and not is_patsys:
            self.variables[called] = function
        elif called in CATEGORICAL and node.args:
            data, node.args = self._read(node.args[0], "categories"), node.args[1:]
            self._with_arguments(node)
            return ast.Call(ast.Name("C", ast.Load()), [data, *node.args], node.keywords)
        elif not _is_provided(called):
            raise DataError(
                f"the formula calls {called!r}, which is not defined where pql was called. "
                "Define or import it there, or pass eval_env."
            )
        return self._with_arguments(node)

    def _with_arguments(self, node: ast.Call) -> ast.Call:
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
        is_membership = isinstance(operator, ast.In | ast.NotIn)
        is_match = is_membership or isinstance(operator, ast.Eq | ast.NotEq)
        sides = []
        for side, other in ((left, right), (right, left)):
            name, value, reading = self._column_name(side), self._constant(other), "values"
            if name is not None and value is not _UNKNOWN:
                values = list(value) if _is_list(value) else [value]
                reading = check_comparison(self._table[name], values, is_match)
            sides.append(self._read(side, reading))
            if is_match:
                # A column is matched as it is, or through a method such as x.str.lower().
                while isinstance(side := getattr(side, "func", side), ast.Attribute):
                    side = side.value
                self.matched += filter(None, [name or self._input_name(side)])
        if not is_membership:
            return ast.Compare(sides[0], [operator], [sides[1]])
        test = _call("_isin", *sides)
        return test if isinstance(operator, ast.In) else _call("_not", test)

    def _counted(self, node: ast.expr) -> ast.expr:
        """An operand of a sum, in which a boolean counts as 0 or 1."""
        name = self._column_name(node)
        is_number = isinstance(node, ast.Constant) or (
            name is not None and self._table[name].type.meaning == "numbers"
        )
        return self.visit(node) if is_number else _call("_number", self.visit(node))

    def _constant(self, node: ast.expr) -> Any:
        """The value of a literal or of a caller's variable."""
        if isinstance(node, ast.Name) and node.id not in self._table:
            return self._namespace.get(node.id, _UNKNOWN)
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ("np.nan", "pd.NA"):
            return None
        try:
            return ast.literal_eval(node)
        except ValueError:
            return _UNKNOWN

    def _column_name(self, node: ast.AST) -> str | None:
        """The column that `node` is, by its name, by Q() or by a name with dots, as in R."""
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                return str(name)
            case ast.Name() | ast.Attribute():
                name = node.id if isinstance(node, ast.Name) else ast.unparse(node)
                return name if name in self._table and name not in self._bound else None
        return None

    def _read(self, node: ast.AST, reading: str) -> ast.expr:
        """A column as the input that is read in this way, or other code with its parts resolved."""
        if (name := self._column_name(node)) is None:
            return super().visit(node)
        if name not in self._table:
            raise self._table.unknown(name)
        if (name, reading) not in self.inputs:
            self.inputs.append((name, reading))
        return ast.Name(f"_{self.inputs.index((name, reading))}", ast.Load())

    def _read_with_gaps(self, node: ast.expr, reading: str) -> ast.expr:
        """Read what the code itself gives a value where it is missing."""
        node, self.handles_gaps = self._read(node, reading), True
        self._tested.update(filter(None, map(self._input_name, ast.walk(node))))
        return node

    def _input_name(self, node: ast.AST) -> str | None:
        names = {f"_{index}": name for index, (name, _) in enumerate(self.inputs)}
        return names.get(node.id) if isinstance(node, ast.Name) else None


def _call(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper, ast.Load()), list(arguments), [])


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def _is_provided(name: str) -> bool:
    return name in PROVIDED or name in patsy.builtins.__all__ or hasattr(builtins, name)
