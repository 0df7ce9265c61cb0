"""The options of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import Any

from pqstats.checks import check_alpha, check_choice, check_count

#: Keyword arguments of `PQL.fit` that make all of the paper's choices.
AS_PUBLISHED: Mapping[str, Any] = MappingProxyType(
    {
        "penalty": "adaptive-lasso",
        "lam": "cv",
        "phi": 2,
        "solver": "lqa",
        "pseudo_outcome": "model",
        "ci": "wald",
        "cov_type": "HC0",
    }
)

CHOICES = {
    "method": ("pq", "hard-max", "hard-threshold", "soft-threshold", "oracle"),
    "penalty": ("adaptive-lasso", "scad"),
    "solver": ("exact", "lqa"),
    "pseudo_outcome": ("observed", "model"),
    "ci": ("bias-aware", "wald"),
    "cov_type": ("HC0", "HC1", "HC2", "HC3"),
}
MAX_PHI = 8


@dataclass
class Options:
    """The arguments of `PQL.fit`, checked. `lam` has an entry for each penalized stage."""

    method: str
    penalty: str
    lam: list[str | float]
    phi: float
    solver: str
    pseudo_outcome: str
    ci: str
    cov_type: str
    seed: int
    alpha: float
    penalize_main: bool

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            check_choice(name, getattr(self, name), allowed)
        if not (isinstance(self.phi, Real) and 0 <= self.phi <= MAX_PHI):
            raise ValueError(f"phi must be a number from 0 to {MAX_PHI}, not {self.phi!r}.")
        check_alpha(self.alpha)
        self.phi, self.seed = float(self.phi), check_count("seed", self.seed, 0)

    @property
    def observed(self) -> bool:
        return self.pseudo_outcome == "observed"

    @property
    def stackable(self) -> bool:
        """Whether studies can be fitted together. Folds and the oracle's zeros are one study's."""
        return self.method != "oracle" and not (self.method == "pq" and "cv" in self.lam)

    def rules(self, n_stages: int) -> dict[int, str | float]:
        """The choice of λ, by penalized stage."""
        return dict(zip(penalized_stages(n_stages), self.lam))


def penalized_stages(n_stages: int) -> range:
    """Every stage but the first, or a lone stage."""
    return range(min(2, n_stages), n_stages + 1)


def lam_per_stage(lam: Any, n_stages: int) -> list[str | float]:
    count = len(penalized_stages(n_stages))
    rules = [lam] * count if isinstance(lam, str) or not hasattr(lam, "__len__") else list(lam)
    if len(rules) != count:
        raise ValueError(
            f"lam has {len(rules)} entries for {count} penalized stage(s). Every stage but the "
            "first is penalized, and so is a lone stage."
        )
    for rule in rules:
        is_number = isinstance(rule, Real) and not isinstance(rule, bool)
        if not (0 <= rule < float("inf") if is_number else rule in ("auto", "cv")):
            raise ValueError(f"lam must be 'auto', 'cv' or a number of 0 or more, not {rule!r}.")
    return [rule if isinstance(rule, str) else float(rule) for rule in rules]
