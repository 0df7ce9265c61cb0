"""The names that a formula's code can use. Saved fits call the helpers by these names."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.dtypes import read_column
from pqstats.data.table import as_array

PROVIDED: dict[str, Any] = {"np": np, "pd": pd, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}


def categorical(data: Any, contrast: Any = None, levels: Any = None) -> Column:
    """patsy's ``C``, without its loop over the rows."""
    column = data if isinstance(data, Column) else read_column("C(...)", as_array(data))
    column = column.as_categories()
    if levels is not None:
        column = column.recoded(list(levels)).relabelled(list(levels))
    return replace(column, contrast=column.contrast if contrast is None else contrast)


def number(values: Any) -> Any:
    """Booleans and integers as floats, whose sums count and cannot overflow."""
    return (
        values.astype(float)
        if getattr(getattr(values, "dtype", None), "kind", "f") in "biu"
        else values
    )


def is_in(values: Any, wanted: Any) -> pd.Series:
    """``values.isin(wanted)``, with numbers compared at the column's precision as ``==`` does."""
    values, wanted = pd.Series(values), [wanted] if np.isscalar(wanted) else list(wanted)
    return values.isin(np.array(wanted, values.dtype) if values.dtype.kind == "f" else wanted)


def truth(values: Any) -> Array:
    flags = np.asarray(values, dtype=float)
    if not ((flags == 0) | (flags == 1)).all():
        raise TypeError("and, or and not need values that are true or false")
    return flags == 1


HELPERS: dict[str, Any] = {
    "C": categorical,
    "_number": number,
    "_isin": is_in,
    "_isna": pd.isna,
    "_notna": pd.notna,
    "_all": lambda *tests: pd.Series(np.all([truth(test) for test in tests], axis=0)),
    "_any": lambda *tests: pd.Series(np.any([truth(test) for test in tests], axis=0)),
    "_not": lambda test: pd.Series(~truth(test)),
}
