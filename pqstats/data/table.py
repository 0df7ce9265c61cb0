"""The columns that a model reads from the user's frame."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.dtypes import read_column
from pqstats.data.schema import Schema
from pqstats.errors import DataError, brief, listing


class Table:
    """Columns, each copied from `source` when first asked for. Rows are known by position.

    `source` is the user's frame or, in a loaded fit, a dict of arrays.

    Attributes
    ----------
    given : dict of arrays
        The values that were passed beside the frame, such as a mask, under names like "<weights>".
    schema : dict of ColumnType
        For new data, the study's types. It is empty for a study, whose columns set them.
    """

    def __init__(self, source: Any, index: pd.Index, labels: list[Any], schema: Schema) -> None:
        self._source, self.index, self.schema = source, index, schema
        self.given: dict[str, Any] = {}
        self._arrays: dict[str, Any] = {}
        self._columns: dict[str, Column] = {}
        # Python normalises the names in a formula's code, so the frame's names must match.
        self._labels: dict[str, list[Any]] = {}
        for label in labels:
            self._labels.setdefault(_normal(label), []).append(label)

    @classmethod
    def of(cls, data: Any, schema: Schema | None = None) -> Table:
        """Read a pandas or polars frame, an Arrow table, a mapping of columns, or one row."""
        if isinstance(data, pd.Series):
            data = data.astype(object).to_frame().T
        elif isinstance(data, Mapping):
            data = _frame_of(data)
        if isinstance(data, pd.DataFrame):
            # Shallow, so that columns read later are not reordered by an in-place sort.
            return cls(data.copy(deep=False), data.index, data.columns.tolist(), schema or {})
        if hasattr(data, "collect"):
            raise DataError("data is a lazy frame, which has no rows yet. Pass data.collect().")
        labels = getattr(data, "column_names", None) or getattr(data, "columns", None)
        if labels is None:
            raise TypeError(f"data must be a data frame, not {type(data).__name__}.")
        return cls(data, pd.RangeIndex(len(data)), list(labels), schema or {})

    @property
    def names(self) -> list[str]:
        return list(self._labels)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._labels or name in self.given or _normal(name) in self._labels

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = read_column(name, self._array(name), self.schema.get(name))
        return self._columns[name]

    def add(self, name: str, values: Any) -> str:
        """Take in one value per row that was passed beside the frame; return its column's name."""
        key = f"<{name}>"
        self.given[key] = self._aligned(key, values)
        self._columns.pop(key, None)
        return key

    def aligned(self, name: str, values: Any) -> Column:
        """One value per row, from a number, an array, or a Series on the frame's index."""
        return read_column(name, self._aligned(name, values))

    def everyone(self) -> Subset:
        return Subset(self, np.ones(len(self), dtype=bool))

    def missing(self, names: Iterable[str]) -> Array:
        """The rows in which any of these columns is missing."""
        gaps = np.zeros(len(self), dtype=bool)
        for name in names:
            if (lacking := self[name].missing) is not None:
                gaps |= lacking
        return gaps

    def label(self, position: int) -> Any:
        return self.index[position : position + 1].tolist()[0]

    def frame(self) -> Any:
        """The user's frame or, in a loaded fit, the columns that were saved."""
        if not isinstance(self._source, dict):
            return self._source
        columns = {k: pd.Series(array, dtype=array.dtype) for k, array in self._source.items()}
        return pd.DataFrame(columns).set_axis(self.index)

    def originals(self, names: Iterable[str]) -> dict[Any, Any]:
        """These of the frame's columns, under the user's labels and in the user's dtypes."""
        return {self._label_of(name): self._array(name) for name in names if name not in self.given}

    def unknown(self, name: str) -> DataError:
        names = {text.casefold(): text for text in self._labels}
        close = difflib.get_close_matches(name.casefold(), names, n=1)
        hint = (
            f"Did you mean {names[close[0]]!r}?"
            if close
            else f"It has {listing(names.values(), 12)}."
        )
        return DataError(
            f"the data has no column {name!r}. {hint} Correct the name or add the column."
        )

    def _label_of(self, name: str) -> Any:
        labels = self._labels.get(_normal(name), [])
        if not labels:
            raise self.unknown(name)
        if len(labels) > 1:
            raise DataError(f"the data has {len(labels)} columns named {name!r}. Keep one.")
        return labels[0]

    def _array(self, name: str) -> Any:
        if name in self.given:
            return self.given[name]
        if name not in self._arrays:
            self._arrays[name] = as_array(self._source[self._label_of(name)], copy=True)
        return self._arrays[name]

    def _aligned(self, name: str, values: Any) -> Any:
        if np.ndim(values) == 0:
            values = np.full(len(self), values)
        if np.ndim(values) != 1 or len(values) != len(self):
            raise DataError(
                f"{name} has shape {np.shape(values)}, but the data has {len(self)} rows. "
                "Give one value per row, or a column's name."
            )
        aligned = isinstance(self._source, pd.DataFrame | dict) and isinstance(values, pd.Series)
        if aligned and not values.index.equals(self.index):
            if not (values.index.is_unique and self.index.isin(values.index).all()):
                raise DataError(
                    f"the index of {name} is not the data's. Take it from the same frame, or "
                    "pass its .to_numpy() to match rows by position."
                )
            values = values.reindex(self.index)
        return as_array(values, copy=True)


class Subset:
    """Some of a table's rows. Each column is cut once."""

    def __init__(self, table: Table, mask: Array) -> None:
        self.table, self.mask = table, mask
        self.positions = None if mask.all() else np.flatnonzero(mask)
        self.size = len(mask) if self.positions is None else len(self.positions)
        self._columns: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.table[name].take(self.positions)
        return self._columns[name]

    def where(self, keep: Array) -> Subset:
        """Those of these rows that `keep` marks."""
        if keep.all():
            return self
        mask = self.mask.copy()
        mask[self.mask] = keep
        return Subset(self.table, mask)

    def label(self, row: int) -> Any:
        """The user's index label of one of these rows."""
        return self.table.label(int(row if self.positions is None else self.positions[row]))


def as_array(values: Any, copy: bool = False) -> Any:
    """A column of pandas, polars or Arrow, or a sequence, as a NumPy or pandas array."""
    if not isinstance(values, pd.Series | np.ndarray):
        if type(getattr(values, "dtype", None)).__name__ == "Enum":
            # polars keeps an Enum's order outside its values.
            return pd.Categorical(values.to_numpy(), list(values.dtype.categories), ordered=True)
        if hasattr(values, "to_pylist"):
            values = values.to_pandas(integer_object_nulls=True)
        elif hasattr(values, "to_arrow"):
            values = values.to_numpy()
        else:
            values = pd.Series(values)
    if getattr(getattr(values.dtype, "pyarrow_dtype", None), "ordered", False):
        values = values.array.__arrow_array__().to_pandas()
    if isinstance(values.dtype, np.dtype | pd.SparseDtype):
        values = values.to_numpy() if isinstance(values, pd.Series) else values
    else:
        values = values.array
    return values.copy() if copy else values


def _frame_of(data: Mapping[Any, Any]) -> pd.DataFrame:
    if sheets := [name for name, value in data.items() if isinstance(value, pd.DataFrame)]:
        raise DataError(
            f"data holds several frames, such as a workbook's sheets: {listing(sheets)}. "
            f"Pass one, as in data[{sheets[0]!r}]."
        )
    one_row = not any(map(pd.api.types.is_list_like, data.values()))
    try:
        return pd.DataFrame([data] if one_row else data)
    except ValueError as error:
        raise DataError(
            f"data is not a table: {brief(error)}. Give each column one value per row."
        ) from None


def _normal(label: Any) -> str:
    return unicodedata.normalize("NFKC", str(label)).strip()
