"""Rubin's rules across fits to multiply imputed frames."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import Array
from pqstats.inference.intervals import Contrasts
from pqstats.inference.uncertainty import Inference


@dataclass
class Pooled:
    """Each part of the interval is pooled by itself, and keeps its bias allowance."""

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

    def contrasts(self, contrasts: Array | None = None, terms: slice = slice(None)) -> Contrasts:
        each = [member.contrasts(contrasts, terms) for member in self.members]
        centre, se, df, below, above = (
            np.array([getattr(evidence, name) for evidence in each])
            for name in ("centre", "se", "df", "below", "above")
        )
        between = (1 + 1 / len(each)) * centre.var(axis=0, ddof=1)
        total = (se**2).mean(axis=0) + between
        # Barnard and Rubin's degrees of freedom for small samples.
        lost, complete = between / (total + 1e-300), df.mean(axis=0)
        observed = complete * (complete + 1) / (complete + 3) * np.maximum(1 - lost, 1e-9)
        pooled_df = np.maximum(1 / (lost**2 / (len(each) - 1) + 1 / observed), 1.0)
        below, above = (self._extra_noise * own.mean(axis=0) for own in (below, above))
        return Contrasts(centre.mean(axis=0), np.sqrt(total), pooled_df, below, above)

    @cached_property
    def _extra_noise(self) -> float:
        """How much noisier one imputation's estimates are than its SEs say.

        Their variance is the within-imputation variance plus twice the between-imputation one,
        and the overshoot of each imputation's maximum grows with its root.
        """
        members = self.unpenalized().members
        between = np.var([member.params for member in members], axis=0, ddof=1)
        within = np.mean([member.covariance().diagonal() for member in members], axis=0)
        return float(np.sqrt(1 + 2 * np.mean(between / (within + 1e-300))))
