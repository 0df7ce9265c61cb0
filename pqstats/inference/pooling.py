"""Rubin's rules across fits to m multiply imputed frames.

With W the mean of the fits' variances and B the variance of their estimates, the pooled variance
is T = W + (1 + 1/m)·B (Rubin, 1987). With γ = (1 + 1/m)·B/T and ν the complete data's df,

    1/df = γ²/(m - 1) + (ν + 3)/(ν·(ν + 1)·(1 - γ))      (Barnard and Rubin, 1999).

Each part of the interval is pooled by itself. Arrays are stacked as (imputations, ...).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.inference.intervals import Contrasts
from pqstats.inference.uncertainty import Inference


@dataclass
class Pooled:
    """The fits to each imputed frame, as one `Inference`."""

    members: list[Inference]

    @property
    def params(self) -> Array:
        return np.mean([member.params for member in self.members], axis=0)

    @property
    def bias_aware(self) -> bool:
        return self.members[0].bias_aware

    def covariance(self) -> Array:
        within = np.mean([member.covariance() for member in self.members], axis=0)
        between = np.cov([member.params for member in self.members], rowvar=False)
        return within + (1 + 1 / len(self.members)) * between

    def unpenalized(self) -> Pooled:
        return Pooled([member.unpenalized() for member in self.members])

    def without_rows(self) -> Pooled:
        return Pooled([member.without_rows() for member in self.members])

    def joint_df(self, constraints: Array, rank: int, terms: slice) -> tuple[float, float]:
        each = [member.joint_df(constraints, rank, terms) for member in self.members]
        complete_df, floor_weight = np.mean(each, axis=0)
        estimates = np.array([constraints @ member.params[terms] for member in self.members])
        between = (1 + 1 / len(each)) * estimates.var(axis=0, ddof=1)
        total = (constraints @ self.covariance()[terms, terms] * constraints).sum(axis=1)
        df = _barnard_rubin(divide(between, total).mean(), complete_df, len(each))
        return float(df), float(floor_weight)

    def contrasts(
        self,
        contrasts: Array | None = None,
        terms: slice = slice(None),
        floor_weight: float | None = None,
    ) -> Contrasts:
        each = [member.contrasts(contrasts, terms, floor_weight) for member in self.members]

        def stacked(name: str) -> Array:
            return np.array([getattr(member, name) for member in each])

        estimate, variance, _ = _rubin(stacked("estimate"), stacked("bse"))
        centre, total, between = _rubin(stacked("centre"), stacked("se"))
        df = _barnard_rubin(divide(between, total), stacked("df").mean(axis=0), len(each))
        below, above = (self._extra_noise * stacked(end).mean(axis=0) for end in ("below", "above"))
        guarded = np.asarray(stacked("guarded").any(axis=0))
        return Contrasts(
            estimate, np.sqrt(variance), centre, np.sqrt(total), df, below, above, guarded
        )

    @cached_property
    def _extra_noise(self) -> float:
        """How much noisier one imputation's estimates are than its SEs say.

        Their variance is the within-imputation variance plus twice the between-imputation one,
        and the overshoot of each imputation's maximum grows with its root.
        """
        members = self.unpenalized().members
        between = np.var([member.params for member in members], axis=0, ddof=1)
        within = np.mean([member.covariance().diagonal() for member in members], axis=0)
        return float(np.sqrt(1 + 2 * np.mean(divide(between, within))))


def combined(members: Sequence[Inference]) -> Inference:
    """The one member, or several imputations pooled."""
    return members[0] if len(members) == 1 else Pooled(list(members))


def _rubin(estimates: Array, se: Array) -> tuple[Array, Array, Array]:
    """The mean over imputations (axis 0), its variance T, and T's part (1 + 1/m)·B."""
    between = (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)
    return estimates.mean(axis=0), (se**2).mean(axis=0) + between, between


def _barnard_rubin(missing_share: Array, complete_df: Array, imputations: int) -> Array:
    """The pooled degrees of freedom, and at least 1."""
    observed_df = complete_df * (complete_df + 1) / (complete_df + 3) * (1 - missing_share)
    return np.maximum(observed_df / (1 + observed_df * missing_share**2 / (imputations - 1)), 1.0)
