"""The options of a fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from pqstats.checks import check_alpha, check_choice, check_count, check_flag, is_number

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
USE_GROUPS = (
    "For cluster-robust SEs, name the clusters in the model, as in pql(..., groups='site'), and "
    "leave cov_type and cov_kwds out."
)


@dataclass(frozen=True)
class Options:
    """The arguments of `PQL.fit`, which describes them, with their defaults and checks."""

    method: str = "pq"
    penalty: str = "adaptive-lasso"
    lam: str | float | Sequence[str | float] = "auto"
    phi: float = 2
    solver: str = "exact"
    pseudo_outcome: str = "observed"
    ci: str = "bias-aware"
    cov_type: str = "HC2"
    seed: int = 0
    alpha: float = 0.08
    penalize_main: bool = False
    select: bool | str = False

    def __post_init__(self) -> None:
        if str(self.cov_type).lower() == "cluster":
            raise ValueError(USE_GROUPS)
        for name, allowed in CHOICES.items():
            check_choice(name, getattr(self, name), allowed)
        if not (is_number(self.phi) and 0 <= self.phi <= MAX_PHI):
            raise ValueError(f"phi must be a number from 0 to {MAX_PHI}, not {self.phi!r}.")
        check_alpha(self.alpha)
        # Python's own types, so that equal options compare equal and are saved alike.
        vars(self).update(
            lam=_checked_lam(self.lam),
            phi=float(self.phi),
            seed=check_count("seed", self.seed, 0),
            penalize_main=check_flag("penalize_main", self.penalize_main),
            select=_checked_select(self.select),
        )
        if self.select:
            self._check_selection()

    def _check_selection(self) -> None:
        replaced = ("method", "penalty", "phi", "solver")
        given = [name for name in replaced if getattr(self, name) != getattr(Options, name)]
        given += ["lam"] * any(rule != "auto" for rule in self._lams)
        if given:
            raise ValueError(
                f"select takes the place of the penalty on subjects' effects, so leave out "
                f"{' and '.join(given)}. To cross-validate its own penalty, use select='cv'."
            )
        if self.ci == "wald":
            raise ValueError(
                "A Wald interval around a selected estimate does not cover. With select, leave "
                "out ci; the default intervals hold whatever was selected."
            )

    @property
    def _lams(self) -> list[Any]:
        return self.lam if isinstance(self.lam, list) else [self.lam]

    @property
    def observed(self) -> bool:
        return self.pseudo_outcome == "observed"

    @property
    def stackable(self) -> bool:
        """Whether studies can be fitted together. Folds and the oracle's zeros are one study's."""
        has_folds = self.method == "pq" and "cv" in [*self._lams, self.select]
        return self.method != "oracle" and not has_folds

    def rules(self, n_stages: int) -> dict[int, str | float]:
        """The choice of λ, by penalized stage."""
        return dict(zip(penalized_stages(n_stages), lam_per_stage(self.lam, n_stages)))


def penalized_stages(n_stages: int) -> range:
    """Every stage but the first, or a lone stage."""
    return range(min(2, n_stages), n_stages + 1)


def lam_per_stage(lam: Any, n_stages: int) -> list[str | float]:
    count, rules = len(penalized_stages(n_stages)), _checked_lam(lam)
    if not isinstance(rules, list):
        return [rules] * count
    if len(rules) != count:
        raise ValueError(
            f"lam has {len(rules)} entries for {count} penalized stage(s). Every stage but the "
            "first is penalized, and so is a lone stage."
        )
    return rules


def _checked_select(select: Any) -> bool | str:
    if isinstance(select, bool | np.bool_):
        return bool(select)
    if isinstance(select, str) and select == "cv":
        return "cv"
    raise ValueError(f"select must be True, False or 'cv', not {select!r}.")


def _checked_lam(lam: Any) -> str | float | list[str | float]:
    def checked(rule: Any) -> str | float:
        if isinstance(rule, str) and rule in ("auto", "cv"):
            return rule
        if is_number(rule) and 0 <= rule < math.inf:
            return float(rule)
        raise ValueError(f"lam must be 'auto', 'cv' or a number of 0 or more, not {rule!r}.")

    # A mapping or a set has no order of stages.
    is_list = hasattr(lam, "__len__") and not isinstance(lam, str | Mapping | set)
    return [checked(rule) for rule in lam] if is_list else checked(lam)
