"""Inference for a few smooth estimates, from their influence functions.

With φᵤ the influence of patient or cluster u, the sandwich is Σ φᵤφᵤ'. With aᵢ the estimates'
slope in patient i's outcome, the floor is Σ σᵢ²·aᵢaᵢ', and the aᵢ give the degrees of freedom, as
in guard.py. The degrees of freedom are lowered to those of tails.py, where the φᵤ have heavy tails.
Cross-fitted estimates are averaged over splits, whose variance is added.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pqstats.arrays import ALL, Array, dot, outer_sum
from pqstats.estimation.trial import Trial
from pqstats.inference.guard import (
    FULLY_GUARDED_DF,
    UNGUARDED_DF,
    fade,
    guard,
    joint_guard,
    joint_variance,
)
from pqstats.inference.intervals import Contrasts
from pqstats.inference.satterthwaite import OutcomeWeights
from pqstats.inference.tails import influence_of_units, joint_tail_df, tail_df

# Estimates that should be equal differ by this share of the outcome: rounding error alone.
ROUNDING = 1e-13


@dataclass
class Estimates:
    """An `Inference` for means and their differences. They form one block of `terms`."""

    values: Array  # (splits, estimates)
    sandwich: Array  # (estimates, estimates)
    floor: Array  # (estimates, estimates)
    outcome_weights: list[OutcomeWeights]  # one for each split
    influence: Array  # (splits, estimates, points); see tails.py
    count: Array  # (points,)
    resid_df: float
    rounding: float
    keeps_resid_df: bool = False

    @classmethod
    def from_influence(
        cls,
        trial: Trial,
        values: Array,
        influence: Array,
        slopes: Array,
        variance: Array,
        inflation: Array,
        resid_df: float,
    ) -> Estimates:
        """`influence` is (splits, estimates, units), and `slopes` (splits, estimates, rows).

        `variance` and `inflation` (rows,) are each outcome's σ² and 1/(1 − h).
        """
        count = trial.count[0]
        floor = outer_sum(slopes * np.sqrt(variance * count)).mean(axis=0)
        weights = [OutcomeWeights(split, count, inflation, trial.cluster) for split in slopes]
        largest = max(np.abs(reward).max() for reward in trial.rewards.values())
        sandwich = outer_sum(influence).mean(axis=0)
        by_unit = influence_of_units(trial, influence)
        return cls(values, sandwich, floor, weights, *by_unit, resid_df, ROUNDING * largest)

    def as_regression(self) -> Estimates:
        """The same, but an ordinary contrast keeps the residual df, and so has OLS's interval."""
        return replace(self, keeps_resid_df=True)

    @property
    def params(self) -> Array:
        return self.values.mean(axis=0)

    @property
    def bias_aware(self) -> bool:
        """They have no bias to allow for, but tests take the default's small-sample guard."""
        return True

    def covariance(self) -> Array:
        return self.sandwich + outer_sum((self.values - self.params).T) / len(self.values)

    def contrasts(
        self, contrasts: Array | None = None, terms: slice = ALL, floor_weight: float | None = None
    ) -> Contrasts:
        """For `contrasts` (estimates, contrasts), or each estimate."""
        rows = np.eye(len(self.sandwich)) if contrasts is None else contrasts.T
        by_split = self.values @ rows.T
        by_split[np.abs(by_split) < self.rounding] = 0.0
        sandwich, floor = np.maximum(dot(rows @ np.array([self.sandwich, self.floor]), rows), 0.0)
        df = np.mean([weights.df(rows) for weights in self.outcome_weights], axis=0)
        if floor_weight is None:
            variance, df, guarded = guard(sandwich[None], floor[None], df, self.resid_df)
            df = np.minimum(df, self._tail_df(rows))
        else:
            variance = joint_variance(sandwich[None], floor[None], df, floor_weight)
            guarded = variance[0] > sandwich
        between = by_split.var(axis=0)
        wald = Contrasts.wald(by_split.mean(axis=0), np.sqrt(sandwich + between), df)
        return replace(wald, se=np.sqrt(variance + between), guarded=guarded)

    def joint_df(self, constraints: Array, rank: int, terms: slice) -> tuple[float, float]:
        df = np.mean([weights.joint_df(constraints, rank) for weights in self.outcome_weights])
        clustered = self.outcome_weights[0].cluster is not None
        eta, weight = joint_guard(min(float(df), self.resid_df), clustered, earlier_stage=False)
        tails = np.mean([joint_tail_df(split, self.count, constraints) for split in self.influence])
        return min(eta, float(tails)), weight

    def unpenalized(self) -> Estimates:
        return self

    def without_rows(self) -> Estimates:
        """They are never saved, so there is nothing to leave out."""
        return self

    def _tail_df(self, rows: Array) -> Array:
        df = np.mean([tail_df(split, self.count, rows) for split in self.influence], axis=0)
        if not self.keeps_resid_df:
            return df
        weight = fade(df, FULLY_GUARDED_DF, UNGUARDED_DF)
        return 1 / (weight / df + (1 - weight) / self.resid_df)
