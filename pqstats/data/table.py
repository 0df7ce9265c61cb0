"""The columns that a model reads from the user's frame."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data.columns import Column, read_column
from pqstats.errors import DataError, listing


class Table:
    """Columns, each copied from `source` when first asked for. Rows are known by position."""

    def __init__(self, index: pd.Index, columns: dict[str, Column], source: Any = None) -> None:
        self.index, self.columns, self._source = index, columns, source
        labels = [] if source is None else list(source.columns)
        # Python normalises the names in a formula's code, so the frame's names must match.
        self._labels: dict[str, list[Any]] = {}
        for label in labels:
            self._labels.setdefault(_normal(label), []).append(label)

    @classmethod
    def of(cls, data: Any) -> Table:
        """Read a pandas or polars frame, a mapping of columns, or one row."""
        if isinstance(data, pd.Series):
            data = data.to_frame().T
        elif isinstance(data, Mapping):
            one_row = all(np.ndim(value) == 0 for value in data.values())
            data = pd.DataFrame([data] if one_row else data)
        if not hasattr(data, "columns"):
            raise TypeError(f"data must be a data frame, not {type(data).__name__}.")
        if isinstance(data, pd.DataFrame):
            # Shallow, so that columns read later are not reordered by an in-place sort.
            return cls(data.index, {}, data.copy(deep=False))
        return cls(pd.RangeIndex(len(data)), {}, data)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.columns or _normal(name) in self._labels

    def __getitem__(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = read_column(name, self._read(name))
        return self.columns[name]

    def add(self, name: str, values: Any) -> str:
        """Take in one value per row that was passed beside the frame; return its column's name."""
        key = f"<{name}>"
        self.columns[key] = self.aligned(key, values)
        return key

    def aligned(self, name: str, values: Any) -> Column:
        """One value per row, from a number, an array, or a Series on the frame's index."""
        if np.ndim(values) == 0:
            values = np.full(len(self), values)
        if np.ndim(values) != 1 or len(values) != len(self):
            raise DataError(
                f"{name} has shape {np.shape(values)}, but the data has {len(self)} rows. "
                "Give one value per row, or a column's name."
            )
        aligned = isinstance(self._source, pd.DataFrame) and isinstance(values, pd.Series)
        if aligned and not values.index.equals(self.index):
            if not (values.index.is_unique and self.index.isin(values.index).all()):
                raise DataError(
                    f"the index of {name} is not the data's. Take it from the same frame, or "
                    "pass its .to_numpy() to match rows by position."
                )
            values = values.reindex(self.index)
        return read_column(name, values)

    def missing(self, names: Iterable[str]) -> Array:
        """The rows in which any of these columns is missing."""
        gaps = np.zeros(len(self), dtype=bool)
        for name in names:
            if (own := self[name].missing) is not None:
                gaps |= own
        return gaps

    def label(self, position: int) -> Any:
        return self.index[position : position + 1].tolist()[0]

    def frame(self) -> Any:
        """The user's frame or, in a loaded fit, the columns that were saved."""
        if self._source is not None:
            return self._source
        columns = {name: column.series() for name, column in self.columns.items()}
        return pd.DataFrame(columns).set_axis(self.index)

    def unknown(self, name: str) -> DataError:
        names = {text.strip().casefold(): text for text in [*self._labels, *self.columns]}
        close = difflib.get_close_matches(name.casefold(), names, n=1)
        hint = (
            f"Did you mean {names[close[0]]!r}?"
            if close
            else f"It has {listing(names.values(), 12)}."
        )
        return DataError(
            f"the data has no column {name!r}. {hint} Correct the name or add the column."
        )

    def _read(self, name: str) -> Any:
        labels = self._labels.get(_normal(name), [])
        if not labels:
            raise self.unknown(name)
        if len(labels) > 1:
            raise DataError(f"the data has {len(labels)} columns named {name!r}. Keep one.")
        series = self._source[labels[0]]
        if isinstance(series, pd.Series):
            return series
        # A polars Enum carries its order of categories outside its values.
        if type(series.dtype).__name__ == "Enum":
            return pd.Categorical(series.to_numpy(), list(series.dtype.categories))
        return series.to_numpy()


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

    def label(self, row: int) -> Any:
        """The user's index label of one of these rows."""
        return self.table.label(int(row if self.positions is None else self.positions[row]))


def _normal(label: Any) -> str:
    return unicodedata.normalize("NFKC", str(label)).strip()
