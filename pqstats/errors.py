"""Errors and warnings."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Characters of one value, or of a library's message, that a message of ours repeats.
LONGEST_VALUE, LONGEST_CAUSE = 60, 160


class DataError(ValueError):
    """The data or a formula cannot give a sound fit. The message names a remedy."""


class SolverError(RuntimeError):
    """A penalized solution could not be certified as optimal, so none is returned."""


class SavedFitError(ValueError):
    """A file is not a saved fit that this release can open."""


class DroppedRowsWarning(UserWarning):
    """Incomplete rows were left out of the fit."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of any `DataError` raised inside with `place`."""
    try:
        yield
    except DataError as error:
        error.args = (f"{place}: {error}",)
        raise


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("pqstats."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listing(values: Iterable[object], most: int = 6) -> str:
    """Quote the first few values for a message."""
    every = list(values)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(_cut(repr(value), LONGEST_VALUE) for value in every[:most]) + more


def brief(error: BaseException) -> str:
    """A library's message, without the arrays and run-together text that can hold a column."""
    line = str(error).partition("\n")[0]
    line = re.sub(r"\[.*|'[^']{40,}'|(?<=Could not convert ).*", "…", line)
    return _cut(line.rstrip("."), LONGEST_CAUSE) or type(error).__name__


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
