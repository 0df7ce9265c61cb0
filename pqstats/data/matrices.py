"""Design columns for lists of terms, coded and named by patsy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import patsy

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.formulas import MAX_TERMS, Term
from pqstats.errors import DataError, brief

_NO_NAMES = patsy.EvalEnvironment([])
_NO_CHECKS = patsy.NAAction("raise", [])


@dataclass(unsafe_hash=True)
class _Evaluated:
    """A factor whose values are at hand. It shows patsy their shape and levels, and no rows.

    Equal ones are coded and named alike.
    """

    _name: str
    _width: int
    _identity: object
    origin = None

    def __init__(self, name: str, column: Column) -> None:
        self._name, self._width = name, width(column)
        self._labels, self._contrast = column.labels, column.contrast
        # 1, 1.0 and True are equal labels with different names. A contrast may be anything.
        self._identity = repr(column.labels) if column.contrast is None else object()

    def name(self) -> str:
        return self._name

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self._labels is None:
            return np.empty((0, self._width))
        return patsy.builtins.C((), self._contrast, self._labels)


class Layout:
    """The columns of one list of terms, made from the factors' values in `columns`."""

    def __init__(self, info: patsy.DesignInfo, columns: dict[str, Column]) -> None:
        self.names: list[str] = info.column_names
        self._info, self._columns = info, columns
        self._subterms = [subterm for coded in info.term_codings.values() for subterm in coded]

    def on(self, columns: dict[str, Column]) -> Layout:
        """The same layout for other values of the same factors."""
        return Layout(self._info, columns)

    @property
    def terms(self) -> list[Term]:
        """The term of each column."""
        return [
            tuple(factor.name() for factor in term.factors)
            for term, columns in self._info.term_slices.items()
            for _ in self.names[columns]
        ]

    def fill(self, out: Array, rows: Array | None = None) -> Array:
        """Write the columns, for these rows of the factors, into `out` (columns, rows)."""
        start = 0
        for subterm in self._subterms:
            product = None
            for factor in subterm.factors:
                column = self._columns[factor.name()]
                values = column.values
                block = values if rows is None else values.take(rows, axis=-1)
                if column.labels is not None:
                    block = subterm.contrast_matrices[factor].matrix.T.take(block, axis=1)
                if product is None:
                    product = block
                else:
                    # patsy lets the first factor's columns vary fastest.
                    pairs = np.multiply(np.atleast_2d(block)[:, None], product, dtype=float)
                    product = pairs.reshape(-1, out.shape[1])
            out[start : start + subterm.num_columns] = 1.0 if product is None else product
            start += subterm.num_columns
        return out

    def matrix(self, size: int, rows: Array | None = None) -> Array:
        return self.fill(np.empty((len(self.names), size if rows is None else len(rows))), rows)


def width(column: Column) -> int:
    if column.labels is not None:
        return len(column.labels)
    return len(column.values) if column.values.ndim > 1 else 1


def lay_out(columns: dict[str, Column], *term_lists: list[Term]) -> list[Layout]:
    widths = {name: width(column) for name, column in columns.items()}
    for terms in term_lists:
        sizes = {term: math.prod(widths[name] for name in term) for term in terms}
        if sum(sizes.values()) > 4 * MAX_TERMS:
            largest = max(sizes, key=sizes.__getitem__)
            cause = f"; {':'.join(largest)!r} alone has {sizes[largest]:,}" * (sizes[largest] > 1)
            raise DataError(
                f"the formula expands past the limit of {MAX_TERMS:,} terms{cause}. Remove terms, "
                "or merge their levels."
            )
    if "Intercept" in columns:
        raise DataError(
            "the column 'Intercept' has the name of the constant term. Remove it from the formula "
            "if it is that constant, and otherwise write Q('Intercept')."
        )
    factors = {name: _Evaluated(name, column) for name, column in columns.items()}
    lists = (tuple(tuple(factors[name] for name in term) for term in terms) for terms in term_lists)
    return [Layout(info, columns) for info in _code(*lists)]


@lru_cache(maxsize=16)  # imputations, subgroups and simulations repeat their terms
def _code(*term_lists: tuple[tuple[_Evaluated, ...], ...]) -> list[patsy.DesignInfo]:
    lists = [list(map(patsy.Term, terms)) for terms in term_lists]
    try:
        return list(patsy.design_matrix_builders(lists, lambda: [{}], _NO_NAMES, _NO_CHECKS))
    except (patsy.PatsyError, TypeError, ValueError, IndexError) as error:
        raise DataError(f"{brief(error)}. Correct the contrast in C().") from None
