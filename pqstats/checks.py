"""Checks of simple arguments."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

# Resamples in a bootstrap, or data sets in a study.
MAX_REPS = 1_000_000


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def check_alpha(alpha: float) -> None:
    if not (is_number(alpha) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")


def check_choice(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")


def check_count(name: str, value: Any, least: int, most: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        limits = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_text(name: str, value: Any) -> None:
    if not (value is None or isinstance(value, str)):
        raise ValueError(f"{name} must be text, not {value!r}.")
