"""One column of any dtype, as plain numbers or as labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data import text
from pqstats.errors import DataError, listing

# Rows looked at to tell a continuous column from one whose values repeat.
GLANCE = 512
# Numbers with more distinct values than this are described as continuous.
FEW = 6


@dataclass(eq=False)
class Column:
    """Numbers, or codes into `labels` with -1 for a missing value."""

    name: str
    values: Array
    labels: list[Any] | None = None
    declared: bool = False  # the user chose these as categories, and their order
    had_marks: bool = False  # it was text with marks for missing values
    contrast: Any = field(default=None, repr=False)

    @cached_property
    def missing(self) -> Array | None:
        if self.labels is None and self.values.dtype.kind != "f":
            return None
        gaps = np.isnan(self.values) if self.labels is None else self.values < 0
        return gaps if gaps.any() else None

    @cached_property
    def repeats(self) -> tuple[Array, int] | None:
        """Codes for equal values and their number, unless most values differ."""
        if self.labels is not None:
            return self.values, len(self.labels)
        return self._distinct and (self._distinct[0], len(self._distinct[1]))

    def few_values(self) -> list[Any]:
        """The distinct values in order, or none where the column is continuous."""
        if self.labels is not None:
            is_amounts = (
                len(self.labels) > FEW and self._is_text and text.looks_numeric(self.labels)
            )
            return [] if is_amounts else self.labels
        if self._distinct is None or len(self._distinct[1]) > FEW:
            return []
        return _whole_as_int(self._distinct[1])

    def label_at(self, row: int) -> Any:
        return (self.take(np.array([row])).as_categories().labels or [None])[0]

    def take(self, rows: Array | None) -> Column:
        """These rows, without the labels that they do not use."""
        if rows is None:
            return self
        if self.labels is None:
            return replace(self, values=self.values.take(rows, axis=-1))
        return self._relabelled(self.values.take(rows), self.labels)

    def as_numbers(self) -> Column:
        if self.labels is None:
            return self
        if all(isinstance(label, Real) for label in self.labels):
            return self._spelled(np.array(self.labels, dtype=float))
        numbers = text.parse_numbers(self.name, self.labels, required=True)
        assert numbers is not None
        return self._spelled(numbers)

    def as_categories(self) -> Column:
        if self.labels is None:
            codes, distinct = self._distinct or pd.factorize(self.values, sort=True)
            return Column(self.name, codes, _whole_as_int(distinct))
        if not self._is_text:
            return self
        try:
            numbers = text.parse_numbers(self.name, self.labels, required=False)
        except DataError:
            numbers = None
        if numbers is None:
            return self.as_text()
        return self._relabelled(self.values, _whole_as_int(numbers), sort=True)

    def as_covariate(self) -> Column:
        """Numbers or categories, whichever the column holds."""
        if self.labels is None or not self._is_text:
            return self
        numbers = text.parse_numbers(self.name, self.labels, required=False)
        if numbers is None:
            return self.as_text()
        few = 2 < len(numbers) <= text.MOST_DIGIT_LABELS
        if few and not self.had_marks and (numbers == np.round(numbers)).all():
            raise DataError(
                f"column {self.name!r} is text that holds whole numbers ({listing(self.labels, 3)})"
                f", which could be amounts or codes. Convert it with pd.to_numeric for amounts, "
                f"or write C({self.name}) for codes."
            )
        return self._spelled(numbers)

    def as_text(self) -> Column:
        if self.labels is not None and not self.declared:
            text.check_labels(self.name, self.labels, "make the column a pandas Categorical")
        return self

    def series(self) -> pd.Series:
        """What a formula's Python code sees."""
        if self.labels is None:
            return pd.Series(self.values, dtype=float)
        if self.missing is None and all(isinstance(label, bool) for label in self.labels):
            return pd.Series(np.array(self.labels, dtype=bool)[self.values])
        if self.declared:
            return pd.Series(pd.Categorical.from_codes(self.values, self.labels, ordered=True))
        return pd.Series(np.array([*self.labels, None], dtype=object)[self.values], dtype=object)

    def recoded(self, levels: Sequence[Any]) -> Column:
        """The same values as codes into `levels`."""
        column = self.as_categories()
        assert column.labels is not None
        known = {str(level): code for code, level in enumerate(levels)}
        known.update({level: code for code, level in enumerate(levels)})
        codes = [known.get(label, known.get(str(label), -1)) for label in column.labels]
        unseen = [label for label, code in zip(column.labels, codes) if code < 0]
        if unseen:
            raise DataError(
                f"{self.name!r} holds {listing(unseen)}, not among its levels "
                f"({listing(levels)}). Correct the value, or make it missing."
            )
        values = np.array([*codes, -1])[column.values]
        return replace(column, values=values, labels=list(levels), declared=True)

    @property
    def _is_text(self) -> bool:
        return not self.declared and any(isinstance(label, str) for label in self.labels or ())

    def _spelled(self, numbers: Array) -> Column:
        return Column(self.name, np.append(numbers, np.nan)[self.values])

    @cached_property
    def _distinct(self) -> tuple[Array, Array] | None:
        if self.values.ndim > 1:
            return None
        glance = np.sort(self.values[:GLANCE])
        is_new = np.concatenate([np.ones(len(glance[:1]), dtype=bool), glance[1:] != glance[:-1]])
        if 2 * np.count_nonzero(is_new) > len(glance):
            return None
        if len(self.values) > GLANCE or self.missing is not None:
            return pd.factorize(self.values, sort=True)
        return glance[is_new].searchsorted(self.values), glance[is_new]

    def _relabelled(self, codes: Array, labels: list[Any], sort: bool = False) -> Column:
        """Merge equal labels, make None missing, and forget labels that no row has."""
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:].tolist()
        kept = list(dict.fromkeys(x for x, count in zip(labels, counts) if count and x is not None))
        if sort:
            kept.sort(key=str if any(isinstance(label, str) for label in kept) else None)
        if kept != labels:
            place = {label: code for code, label in enumerate(kept)}
            codes = np.array([*(place.get(label, -1) for label in labels), -1])[codes]
        return Column(self.name, codes, kept, self.declared, self.had_marks, self.contrast)


def read_column(name: str, data: Any) -> Column:
    """Copy a Series or array of any dtype into a `Column`."""
    series = data if isinstance(data, pd.Series) else pd.Series(data)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, labels = series.array.codes.astype(np.intp), dtype.categories.tolist()
        return _labelled(name, codes, labels, declared=True)
    if dtype.kind in "iuf":
        if not isinstance(dtype, np.dtype) and series.hasnans:
            return Column(name, series.to_numpy(float, na_value=np.nan, copy=True))
        return Column(name, series.to_numpy(float if dtype.kind == "f" else np.int64, copy=True))
    if dtype.kind in "mMc":
        raise DataError(
            f"column {name!r} holds {dtype} values. Convert it to a number, such as days since "
            "enrolment."
        )
    codes, distinct = pd.factorize(series)
    labels = distinct.tolist()
    kinds = set(map(type, labels))
    if not all(issubclass(kind, str | Real | Decimal | np.bool_) for kind in kinds):
        odd = next(x for x in labels if not isinstance(x, str | Real | Decimal | np.bool_))
        raise DataError(f"column {name!r} holds {odd!r}. Convert it to numbers or text.")
    if not any(issubclass(kind, str | bool | np.bool_) for kind in kinds):
        return Column(name, np.array([*labels, np.nan], dtype=float)[codes])
    if kinds != {str}:
        labels = [x.item() if isinstance(x, np.generic) else x for x in labels]
    return _labelled(name, codes, labels, declared=False)


def _labelled(name: str, codes: Array, labels: list[Any], declared: bool) -> Column:
    labels = [text.tidy(label) if isinstance(label, str) else label for label in labels]
    marks = text.MISSING if declared else text.missing_marks(labels)
    cleaned = [None if label in marks else label for label in labels]
    if not declared and all(x is None or str(x).lower() in text.TRUTHS for x in cleaned):
        cleaned = [text.TRUTHS.get(str(label).lower()) for label in cleaned]
    column = Column(name, codes, declared=declared, had_marks=None in cleaned)
    return column._relabelled(codes, cleaned, sort=not declared)


def _whole_as_int(numbers: Array) -> list[Any]:
    """So that a level reads 2 whether its column is int or float."""
    if numbers.dtype.kind != "f":
        return numbers.tolist()
    return [int(x) if x.is_integer() else x for x in numbers.tolist()]
