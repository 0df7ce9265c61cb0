"""Finding the rows that agree."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pqstats.arrays import Array

Codes = tuple[Array, int]


def combine(parts: Iterable[Codes], length: int) -> Codes:
    """Number from 0 the combinations of codes that occur, in the order of the codes."""
    key, size = np.zeros(length, dtype=np.int64), 1
    for codes, count in parts:
        if size * count > 2**62:
            key, size = _renumber(key, size)
        key *= count
        key += codes
        size *= count
    return _renumber(key, size)


def representatives(codes: Codes) -> Array:
    """One row for each code."""
    rows = np.empty(codes[1], dtype=np.intp)
    rows[codes[0]] = np.arange(len(codes[0]))
    return rows


def exact_codes(values: Array) -> Codes:
    codes, distinct = pd.factorize(values, sort=True)
    return codes, len(distinct)


def _renumber(key: Array, size: int) -> Codes:
    if size > 8 * len(key):
        return exact_codes(key)
    occurs = np.zeros(size, dtype=bool)
    occurs[key] = True
    count = np.count_nonzero(occurs)
    return (key if count == size else (occurs.cumsum() - 1).take(key)), int(count)
