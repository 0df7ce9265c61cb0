"""Comparisons that would be false for everyone, through a slip of type or of spelling."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pqstats.data.columns import Column
from pqstats.data.text import MISSING, MOST_CHECKED, folded, is_digits, quoted
from pqstats.errors import DataError, listing

# The similarity of two words of ten letters that differ in one.
MISSPELT = 0.9
# A longer list than this holds names or IDs, and would be slow to match.
MOST_WORDS = 100


def check_comparison(column: Column, values: list[Any], is_match: bool) -> str:
    """Refuse `values` that the column cannot hold, and say how to read it for the comparison.

    `is_match` is true of ``==``, ``!=`` and ``in``, and false of a ranking such as ``<``.
    """
    kind, meaning, labels = column.type.kind, column.type.meaning, column.labels or []
    if not len(column.values) or (column.missing is not None and column.missing.all()):
        # An empty column has no type to go by, and its gaps are reported as such.
        return "labels"
    if any(x in MISSING if isinstance(x, str) else pd.isna(x) is True for x in values):
        raise DataError(
            f"{column.name!r} is compared with a missing value, which nothing equals. Write "
            f"{quoted(column.name)}.isna()."
        )
    if kind == "categories":
        levels = column.type.levels or []
        if not (is_match or column.type.ordered):
            raise DataError(
                f"{column.name!r} is ranked, but its categories have no order. Make it an ordered "
                "Categorical, or list the categories with in [...]."
            )
        _refuse(column, [value for value in values if value not in levels], listing(levels))
        return "labels"
    held = set(labels)
    if kind == "text" and any(isinstance(value, str) or value in held for value in values):
        if is_match:
            _check_spelling(column, [value for value in values if value not in held], len(values))
        elif meaning == "numbers":
            # As text, "10" ranks below "9".
            _refuse(column, [value for value in values if isinstance(value, str)], "numbers")
        return "labels"
    if meaning == "numbers":
        _refuse(column, [x for x in values if not isinstance(x, Real | np.bool_)], "numbers")
    elif meaning == "booleans":
        odd = [x for x in values if isinstance(x, str) or (is_match and x not in (0, 1))]
        _refuse(column, odd, "True and False")
    else:
        _refuse(column, values, f"text, such as {listing(labels[:1])}")
    return "values"


def check_free_text(column: Column, wanted: Collection[str]) -> None:
    """Refuse a near miss of a `wanted` label, in a column that has no levels to go by."""
    labels, near = column.labels or [], {folded(value): value for value in wanted}
    # IDs are meant to differ by a character, so only words can be misspelt.
    words = [value for value in near if not any(map(str.isdigit, value))][:MOST_WORDS]
    for label in labels if len(labels) <= MOST_CHECKED else ():
        typed = folded(str(label))
        like = [typed] if typed in near else get_close_matches(typed, words, 1, MISSPELT)
        if like and label not in wanted:
            raise DataError(
                f"{column.name!r} holds {label!r} and is compared with {near[like[0]]!r}, which is "
                "nearly the same. Give them one spelling or, if they do differ, put the "
                "comparison's result in a column."
            )


def _check_spelling(column: Column, absent: list[Any], n_values: int) -> None:
    """A list may name a label that nobody has, but not one that is misspelled, nor only those."""
    _refuse(column, [value for value in absent if not isinstance(value, str)], "text")
    near = {folded(str(label)): label for label in column.labels or ()} if absent else {}
    for value in absent:
        if folded(value) in near:
            _refuse(column, [value], repr(near[folded(value)]))
    if len(absent) == n_values and column.type.levels is not None:
        _refuse(column, absent, listing(column.type.levels))
    if column.type.spells == "numbers":
        _refuse(column, [value for value in absent if not is_digits([value])], "numbers")


def _refuse(column: Column, values: list[Any], held: str) -> None:
    if values:
        raise DataError(
            f"{column.name!r} is compared with {listing(values, 3)}, but it holds {held}. "
            "Write the value as the column has it."
        )
