"""One column as plain numbers or as labels, and the ways of reading it that its type allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data import text
from pqstats.data.schema import ColumnType
from pqstats.errors import DataError, listing

# Rows looked at to tell a continuous column from one whose values repeat.
GLANCE = 512
# Numbers with more distinct values than this are described as continuous.
FEW = 6
# A list of options, as on a form, has no more labels than this.
FEW_LABELS = 20
# Floats cannot tell larger whole numbers apart, so those stay integers.
LARGEST_EXACT = 2**53
NUMBERS, BOOLEANS = ColumnType(), ColumnType("booleans")


@dataclass(eq=False)
class Column:
    """Numbers, or codes into `labels` with -1 for a missing value.

    `type` is that of the study's whole column, also where the values are a few rows or new data.
    """

    name: str
    values: Array
    labels: list[Any] | None = None
    type: ColumnType = NUMBERS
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
        """The distinct values in order, or none for amounts, IDs and free text."""
        if self.labels is not None:
            is_amounts = self.type.spells == "numbers" and len(self.labels) > FEW
            return [] if is_amounts or self.type.identifies else self.labels
        if self._distinct is None or len(self._distinct[1]) > FEW:
            return []
        return _whole_as_int(self._distinct[1])

    def label_at(self, row: int) -> Any:
        if self.labels is None:
            return _whole_as_int(self.values[row : row + 1])[0]
        return None if self.values[row] < 0 else self.labels[self.values[row]]

    def take(self, rows: Array | None) -> Column:
        """These rows, without the labels that they do not use."""
        if rows is None:
            return self
        if self.labels is None:
            return Column(self.name, self.values.take(rows, axis=-1), None, self.type)
        return replace(self, values=self.values.take(rows)).relabelled(self.labels)

    def as_numbers(self) -> Column:
        if self.labels is None:
            return self
        if self.type.spells == "booleans":
            return self.as_values().as_numbers()
        if all(isinstance(label, int | float) for label in self.labels):
            numbers = np.array(self.labels, dtype=float)
        else:
            numbers = text.parse_numbers(self.name, self.labels, self.type.comma)
        if self.type.dtype.startswith("float"):
            numbers = numbers.astype(self.type.dtype).astype(float)
        return Column(self.name, np.append(numbers, np.nan)[self.values], None, self.type)

    def as_categories(self) -> Column:
        """Each distinct value as a label. Text stays the text that it is."""
        if self.labels is None:
            codes, distinct = self._distinct or pd.factorize(self.values, sort=True)
            return Column(self.name, codes, _whole_as_int(distinct), self.type)
        if self.type.kind == "text":
            known = self.type.levels or self.labels
            text.check_labels(self.name, self.labels, known, "make the column a pandas Categorical")
        return self

    def as_values(self) -> Column:
        """Numbers or booleans where the study's column holds or spells them, and else labels."""
        if self.type.meaning == "numbers":
            return self.as_numbers()
        if self.type.meaning == "booleans":
            truths = self.recoded([False, True])
            return replace(truths, type=BOOLEANS).relabelled([False, True])
        return self

    def as_covariate(self) -> Column:
        """What the column is as a term by itself, unless that is ambiguous."""
        column, name = self.as_values(), text.quoted(self.name)
        if self.labels is None or self.type.meaning == "booleans":
            return column
        if column.labels is None:
            few = self.type.kind == "text" and 2 < len(self.labels) <= text.MOST_DIGIT_LABELS
            if few and not self.type.has_marks and (column.values % 1 == 0).all():
                raise DataError(
                    f"column {self.name!r} is text that holds whole numbers "
                    f"({listing(self.labels, 3)}), which could be amounts or codes. Convert it "
                    f"with pd.to_numeric for amounts, or write C({name}) for codes."
                )
            return column
        words = [label for label in self.labels if isinstance(label, str)]
        if self.type.kind == "categories" and 0 < len(words) < len(self.labels):
            raise DataError(
                f"column {self.name!r} holds {listing(words, 3)} among numbers, so it could be "
                "amounts or codes. For amounts, convert it with pd.to_numeric(errors='coerce'); "
                f"for codes, write C({name})."
            )
        is_text = self.type.kind == "text"
        if is_text and len(words) > text.MOST_DIGIT_LABELS and text.looks_numeric(words):
            # Amounts with units are refused here. What is left is codes, such as 007.
            self.as_numbers()
        return self.as_categories()

    def as_study_labels(self, compared: bool) -> Column:
        """The values as the study's column has them. One that it cannot hold is an error.

        IDs and free text can hold any, but not a few labels that are `compared` with a value:
        rare allergies do not make a misspelt one a new note.
        """
        if self.type.kind in ("numbers", "booleans"):
            return self.as_values()
        if (levels := self.type.levels) is not None:
            is_few = compared and len(levels) <= FEW_LABELS
            if is_few or self.type.ordered or not self.type.identifies:
                return self.recoded(levels)
        if self.labels is not None:
            return self
        column = self.as_categories()
        spelled = [str(label) for label in column.labels or ()]
        return column.relabelled(spelled) if self.type.kind == "text" else column

    def series(self) -> pd.Series:
        """The column as pandas holds it."""
        kind = self.type.kind
        if self.labels is None:
            is_whole = self.type.dtype == "int64" and (self.values % 1 == 0).all()
            is_whole = is_whole and np.abs(self.values).max(initial=0) < 2**63
            is_narrow = self.type.dtype in ("float16", "float32")
            return pd.Series(self.values, dtype=self.type.dtype if is_whole or is_narrow else float)
        if kind == "categories":
            levels = list(dict.fromkeys([*(self.type.levels or ()), *self.labels]))
            codes = self.recoded(levels).values
            return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=self.type.ordered))
        values = np.array([*self.labels, None], dtype=object)[self.values]
        if kind == "booleans" and all(isinstance(label, bool) for label in self.labels):
            return pd.Series(values, dtype=bool if self.missing is None else "boolean")
        return pd.Series(values, dtype=object)

    def recoded(self, levels: Sequence[Any]) -> Column:
        """The same values as codes into `levels`.

        A number matches the one text that spells it, as 1 does "1", but two texts must be equal.
        """
        column = self if self.labels is not None else self.as_categories()
        labels, place = column.labels or [], {level: code for code, level in enumerate(levels)}
        if not all(label in place for label in labels):
            spelled = Counter(map(text.value_of, levels))
            for code, level in enumerate(levels):
                if spelled[text.value_of(level)] == 1:
                    place.setdefault(text.value_of(level), code)
                place.setdefault(str(level), code)
            exact = {level: code for code, level in enumerate(levels) if not isinstance(level, str)}
            place = {x: place.get(x, exact.get(text.value_of(x), -1)) for x in labels}
            if unseen := [label for label in labels if place[label] < 0]:
                raise DataError(
                    f"{self.name!r} holds {listing(unseen, 3)}, not among its levels "
                    f"({listing(levels)}). Correct the value, or make it missing."
                )
        values = np.array([*(place[label] for label in labels), -1])[column.values]
        return Column(self.name, values, list(levels), self.type, self.contrast)

    def relabelled(self, labels: list[Any], sort: bool = False) -> Column:
        """With a new label for each code. Equal ones merge, None is missing, unused ones go."""
        codes = self.values
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:].tolist()
        kept = list(dict.fromkeys(x for x, count in zip(labels, counts) if count and x is not None))
        if sort:
            kept = text.in_order(kept)
        if kept != labels:
            place = {label: code for code, label in enumerate(kept)}
            codes = np.array([*(place.get(label, -1) for label in labels), -1])[codes]
        return Column(self.name, codes, kept, self.type, self.contrast)

    @cached_property
    def _distinct(self) -> tuple[Array, Array] | None:
        if self.values.ndim > 1:
            return None
        glance = np.sort(self.values[:GLANCE])
        seen = np.concatenate([glance[:1], glance[1:][glance[1:] != glance[:-1]]])
        if 2 * len(seen) > len(glance):
            return None
        if len(glance) == len(self.values) and self.missing is None:
            return seen.searchsorted(self.values), seen
        # Comparing with the few values seen is much quicker than hashing, if there are no others.
        if len(seen) <= FEW:
            codes = (self.values >= seen[1:, None]).sum(axis=0)
            if (seen.take(codes) == self.values).all():
                return codes, seen
        return pd.factorize(self.values, sort=True)


def _whole_as_int(numbers: Array) -> list[Any]:
    """So that a level reads 2 whether its column is int or float."""
    if numbers.dtype.kind != "f":
        return numbers.tolist()
    return [int(x) if x.is_integer() else x for x in numbers.tolist()]
