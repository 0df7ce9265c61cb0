"""Canonical links between a stage's linear predictor η and its mean μ.

For a canonical link, dμ/dη is the variance function v(μ).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pqstats.arrays import Array

# Only a closed arm or an extrapolation gets this far, and past it exp would overflow in a product.
LARGEST_LOG = 300.0


@dataclass(frozen=True)
class Link:
    """One family's link. Its variance function is v(μ) = μ·(1 − μ/`highest`)."""

    family: str
    name: str
    ratio: str  # what exp(a difference in η) is
    mean: Callable[[Array], Array]
    linear: Callable[[Array], Array]  # the inverse of `mean`
    highest: float  # outcomes run from 0 to this

    def variance(self, mean: Array) -> Array:
        return mean if self.highest == np.inf else mean * (1 - mean / self.highest)


def _exp(linear: Array) -> Array:
    return np.exp(np.minimum(linear, LARGEST_LOG))


def _expit(linear: Array) -> Array:
    """SciPy's takes three times as long."""
    return 1 / (1 + _exp(-linear))


LOGIT = Link("binomial", "logit", "odds ratio", _expit, special.logit, 1.0)
LOG = Link("poisson", "log", "rate ratio", _exp, np.log, np.inf)
LINKS = {link.family: link for link in (LOGIT, LOG)}
