"""How many digits to show."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array

# Past either of these, a number is shorter in scientific notation.
MOST_DECIMALS = 6
MOST_DIGITS = 9
SMALLEST_P = 0.001


def decimals_for(se: Array) -> Array:
    """Per row, the decimals that show two digits of its SE, and no fewer than the typical row's."""
    needed = np.maximum(1 - np.floor(np.log10(np.maximum(se, np.finfo(float).tiny))), 0)
    return np.maximum(needed, np.floor(np.median(needed))).astype(int)


def fixed(value: float, decimals: int) -> str:
    if value == 0:
        return "0"
    if decimals > MOST_DECIMALS or abs(value) >= 10**MOST_DIGITS:
        return f"{value:.2e}"
    return f"{value:.{decimals}f}"


def shortest(value: float) -> str:
    """The fewest digits that read back as exactly this number."""
    return repr(float(value)).removesuffix(".0")


def percent(share: float) -> str:
    """A whole percentage, which is 0% or 100% only if the share is."""
    text = f"{share:.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(text, text) if 0 < share < 1 else text


def ratio(value: float) -> str:
    """Two decimals, as journals give an odds ratio, but at least two digits and at most four."""
    if 0.1 <= value < 100:
        return f"{value:.2f}"
    return f"{value:.0f}" if 100 <= value < 10_000 else f"{value:#.2g}"


def p_value(p: float) -> str:
    return f"<{SMALLEST_P}" if p < SMALLEST_P else f"{p:.3f}"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.6g}%"
