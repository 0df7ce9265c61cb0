"""From an array of any dtype to a `Column`. This is the one place that decides a column's type."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from pqstats.arrays import Array
from pqstats.data import text
from pqstats.data.columns import BOOLEANS, FEW_LABELS, GLANCE, LARGEST_EXACT, NUMBERS, Column
from pqstats.data.schema import ColumnType
from pqstats.errors import DataError

INTEGERS = ColumnType(dtype="int64")
# Labels are IDs or free text if the typical one has a single patient or, among more than
# FEW_LABELS, has fewer than SHARED_BY.
SHARED_BY = 5
# Whole numbers are taken for IDs if this share of them differ.
DISTINCT_IDS = 0.9


def read_column(name: str, data: Any, known: ColumnType | None = None) -> Column:
    """Read a NumPy or pandas array. New data takes the study's type, which is `known`."""
    dtype = data.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = [_tidy(name, label) for label in dtype.categories.tolist()]
        levels = list(dict.fromkeys(labels))
        declared = ColumnType("categories", levels=levels, ordered=bool(dtype.ordered))
        return _labelled(name, data.codes.astype(np.intp), labels, declared, known)
    if dtype.kind in "mMc":
        raise DataError(
            f"column {name!r} holds {dtype} values. Convert it to a number, such as days since "
            "enrolment."
        )
    if dtype.kind in "iuf":
        return _numbers(name, data, known)
    if dtype.kind == "O" and pd.api.types.infer_dtype(data) != "string":
        data = np.fromiter((_python_value(name, value) for value in data), object, len(data))
    codes, distinct = pd.factorize(data)
    labels = [_python_value(name, label) for label in distinct.tolist()]
    kinds = set(map(type, labels))
    if kinds == {bool}:
        return _labelled(name, codes, labels, BOOLEANS, known)
    if kinds & {str, pd.Interval}:
        # A spreadsheet can hold one code as 1 in some cells and as "1" in others.
        numbers = {str(label): label for label in labels if not isinstance(label, str)}
        labels = [numbers.get(x, x) for x in (_tidy(name, label) for label in labels)]
        return _labelled(name, codes, labels, ColumnType("text"), known)
    whole = kinds == {int} and max(map(abs, labels)) <= np.iinfo(np.int64).max
    values = pd.array(labels, dtype="Int64" if whole else "Float64")
    return _numbers(name, values.take(codes, allow_fill=True), known)


def recorded_type(column: Column, is_treatment: bool) -> ColumnType:
    """The type as the schema keeps it, with what numbers need a look at their values for."""
    if column.labels is not None or not len(column.values):
        return column.type
    if not (is_treatment or column.few_values()):
        glance = column.values[:GLANCE]
        glance = glance[np.isfinite(glance)]
        distinct = len(np.unique(glance)) >= DISTINCT_IDS * len(glance)
        return replace(column.type, identifies=bool(distinct and (glance % 1 == 0).all()))
    values = column.as_categories()
    levels = values.labels if is_treatment else None
    return replace(column.type, levels=levels, singles=_singles(values, _counts(values)))


def _numbers(name: str, data: Any, known: ColumnType | None) -> Column:
    dtype = getattr(data.dtype, "numpy_dtype", data.dtype)
    found = INTEGERS if dtype.kind != "f" else NUMBERS
    if dtype.kind == "f" and dtype.itemsize < np.dtype(float).itemsize:
        found = ColumnType(dtype=dtype.name)
    if isinstance(data, np.ndarray) or not data.isna().any():
        values = np.asarray(data, dtype=float if dtype.kind == "f" else np.int64)
        is_inexact = dtype.kind == "u" and (values < 0).any()
    else:
        values = data.to_numpy(float, na_value=np.nan)
        is_inexact = found is INTEGERS and (np.abs(values) > LARGEST_EXACT).any()
    if is_inexact:
        # Whole numbers that the array has wrapped or rounded, such as hashed IDs, stay labels.
        codes, distinct = pd.factorize(data, sort=True)
        return Column(name, codes, distinct.tolist(), known or found)
    if known is not None and known.dtype != found.dtype:
        if found.dtype in ("float16", "float32"):
            # The number that was typed is the shortest one that the narrow float prints as.
            values = values.astype(found.dtype).astype(str).astype(float)
        if known.dtype in ("float16", "float32"):
            values = values.astype(known.dtype).astype(float)
    return Column(name, values, None, known or found)


def _labelled(
    name: str, codes: Array, labels: list[Any], found: ColumnType, known: ColumnType | None
) -> Column:
    if known is None:
        among_numbers = found.kind == "text" and text.is_digits(labels)
    else:
        is_code = known.kind == "text" and text.is_digits(known.levels or labels)
        among_numbers = known.meaning == "numbers" or is_code
    marks = text.MARKS if among_numbers else text.MISSING
    cleaned = [None if label in marks else label for label in labels]
    column = Column(name, codes, None, known or found)
    column = column.relabelled(cleaned, sort=found.kind != "categories")
    if known is None and found is not BOOLEANS:
        column.type = _described(column, has_marks=None in cleaned)
    return column


def _described(column: Column, has_marks: bool) -> ColumnType:
    labels, counts = column.labels or [], _counts(column)
    least = SHARED_BY if len(labels) > FEW_LABELS else 2
    identifies = 2 * np.count_nonzero(counts < least) > len(labels)
    singles = [] if identifies else _singles(column, counts)
    found = replace(column.type, identifies=bool(identifies), singles=singles)
    if found.kind == "categories":
        return found
    spells = text.spelled_kind(labels)
    is_amounts = spells == "numbers" and len(labels) > text.MOST_DIGIT_LABELS
    return replace(
        found,
        levels=None if is_amounts or (identifies and len(labels) > FEW_LABELS) else labels,
        spells=spells,
        comma=text.comma_meaning(labels) if spells == "numbers" else None,
        has_marks=has_marks,
    )


def _counts(column: Column) -> Array:
    return np.bincount(column.values + 1)[1:]


def _singles(column: Column, counts: Array) -> list[Any]:
    return [label for label, count in zip(column.labels or (), counts.tolist()) if count == 1]


def _tidy(name: str, label: Any) -> Any:
    label = _python_value(name, label) if isinstance(label, bytes) else label
    return text.tidy(label) if isinstance(label, str) else label


def _python_value(name: str, value: Any) -> Any:
    """One cell of an object column as a Python number, text or None."""
    if type(value) in (str, int, float, bool, pd.Interval):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, Real | Decimal | str):
        return str(value) if isinstance(value, str) else float(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise DataError(
                f"column {name!r} holds bytes that are not UTF-8. Read the file with encoding=, "
                "such as encoding='latin-1'."
            ) from None
    if isinstance(value, StataMissingValue) or pd.isna(value) is True:
        return None
    raise DataError(
        f"column {name!r} holds {type(value).__name__} values. Convert it to numbers or text."
    )
