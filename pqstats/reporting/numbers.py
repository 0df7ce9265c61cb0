"""How many digits to show."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array

MOST_DECIMALS = 6
MOST_DIGITS = 9


def decimals_for(se: Array) -> Array:
    """Per row, the decimals that show two digits of its SE, and no fewer than the typical row's."""
    own = np.clip(1 - np.floor(np.log10(np.maximum(se, 1e-300))), 0, 300)
    return np.maximum(own, np.floor(np.median(own))).astype(int)


def fixed(value: float, decimals: int) -> str:
    if value == 0:
        return "0"
    if decimals > MOST_DECIMALS or abs(value) >= 10**MOST_DIGITS:
        return f"{value:.2e}"
    return f"{value:.{decimals}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.6g}%"
