"""The paper's two-stage simulation, with its exact true parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pqstats.arrays import Array
from pqstats.checks import check_count

PUBLISHED = (
    ((0, 0, 0, 0, 0, 0, 0), (0.5, 0.5)),
    ((0, 0, 0, 0, 0.01, 0, 0), (0.5, 0.5)),
    ((0, 0, -0.5, 0, 0.5, 0, 0.5), (0.5, 0.5)),
    ((0, 0, -0.5, 0, 0.5, 0, 0.49), (0.5, 0.5)),
    ((0, 0, -0.5, 0, 1, 0.5, 0.5), (1, 0)),
    ((0, 0, -0.5, 0, 0.25, 0.5, 0.5), (0.1, 0.1)),
)


@dataclass(frozen=True)
class Setting:
    """A simulated trial in the paper's form, for `run_study`.

    O1, A1 and A2 are ±1 with equal chance, P(O2 = 1) = expit(δ₁·O1 + δ₂·A1), and
    ``R2 = γ₁ + γ₂·O1 + γ₃·A1 + γ₄·O1·A1 + A2·(γ₅ + γ₆·O2 + γ₇·A1) + sd·ε`` with standard normal ε.

    Parameters
    ----------
    gamma : sequence of 7 floats
        The outcome's coefficients.
    delta : sequence of 2 floats
        The coefficients of O2's logit.
    sd : float
        The standard deviation of the noise.

    Examples
    --------
    >>> from pqstats.simulation import Setting
    >>> Setting([0, 0, 0.2, 0, 0.5, 0, 0]).truth["value"]
    0.7
    """

    gamma: Sequence[float]
    delta: Sequence[float] = (0.5, 0.5)
    sd: float = 1.0

    def __post_init__(self) -> None:
        if len(self.gamma) != 7 or len(self.delta) != 2 or not self.sd > 0:
            raise ValueError("A setting has 7 numbers in gamma, 2 in delta, and a positive sd.")

    @property
    def model(self) -> dict[str, Any]:
        """The arguments of `pqstats.pql`, but for the data."""
        return {"formula": ["~ O1", "R2 ~ O1 * A1 - O2"], "treat": ["A1 ~ O1", "A2 ~ O2 + A1"]}

    @property
    def truth(self) -> dict[str, float]:
        """The exact value of every coefficient, and of the best regime."""
        o1, a1 = np.array([[-1.0, -1.0, 1.0, 1.0], [-1.0, 1.0, -1.0, 1.0]])
        chance = self._chance(o1, a1)
        q = (
            self._main(o1, a1)
            + chance * abs(self._effect(1.0, a1))
            + (1 - chance) * abs(self._effect(-1.0, a1))
        )
        first = np.array([o1**2, o1, a1, o1 * a1]) @ q / 4
        names = [f"stage1.{name}" for name in ("Intercept", "O1", "A1", "A1:O1")]
        names += [
            f"stage2.{name}" for name in ("Intercept", "O1", "A1", "O1:A1", "A2", "A2:O2", "A2:A1")
        ]
        values = [*first, *self.gamma, q.reshape(2, 2).max(axis=1).mean()]
        return {name: round(float(value), 14) for name, value in zip([*names, "value"], values)}

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> pd.DataFrame:
        """Simulate `n` patients from a generator or a seed."""
        rng = np.random.default_rng(rng)
        o1, a1, a2 = np.where(rng.random((3, n)) < 0.5, 1.0, -1.0)
        o2 = np.where(rng.random(n) < self._chance(o1, a1), 1.0, -1.0)
        outcome = self._main(o1, a1) + a2 * self._effect(o2, a1) + self.sd * rng.standard_normal(n)
        values = np.array([o1, a1, o2, a2, outcome]).T
        return pd.DataFrame(values, columns=pd.Index(["O1", "A1", "O2", "A2", "R2"], dtype=object))

    def _chance(self, o1: Array, a1: Array) -> Array:
        return expit(self.delta[0] * o1 + self.delta[1] * a1)

    def _main(self, o1: Array, a1: Array) -> Array:
        return self.gamma[0] + self.gamma[1] * o1 + (self.gamma[2] + self.gamma[3] * o1) * a1

    def _effect(self, o2: Array | float, a1: Array) -> Array:
        return self.gamma[4] + self.gamma[5] * o2 + self.gamma[6] * a1


def setting(number: int) -> Setting:
    """One of the paper's six settings, by its number from 1.

    Examples
    --------
    >>> from pqstats.simulation import setting
    >>> setting(3).sample(300, rng=0).shape
    (300, 5)
    """
    return Setting(*PUBLISHED[check_count("number", number, 1, len(PUBLISHED)) - 1])
