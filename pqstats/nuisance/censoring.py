"""Censored times, turned into rewards that least squares can fit.

With Y the outcome cut at the horizon, Δ whether it was seen, G the chance of staying uncensored, M
the censoring martingale and m(u) a guess at E[Y | uncensored and free of the event after u],

    Y*(s) = G(s−)·[ Δ·Y/G(Y−) + ∫ₛ m(u)/G(u) dM(u) ]

has Y's mean given the history at s, for any m, if G is right (Rubin and van der Laan, 2007, Int. J.
Biostat. 3). It splits at the decisions, as Y*(startₖ) = Rₖ + dₖ·Y*(startₖ₊₁) with the carry
dₖ = G(startₖ−)/G(startₖ₊₁−).

A stage has its own risk sets j, within the treatments given so far. Patient i stays through set j
with the chance gᵢⱼ = exp(−ρᵢ·λⱼ), where ρ is 1 or a Cox model's relative risk. The integral then
needs only a running average of m,

    Fⱼ = gⱼ·Fⱼ₋₁ + (1 − gⱼ)·mⱼ.

For a patient who stays through the sets a + 1 to b, with W = 1/Πg over those,

    Y*(startₖ) = F_a + W·(Z − F_b),

where Z is Y, or Y* at their next decision, or m_{b+1} if they were censored.

F depends on ρ. It is computed on a grid of ln ρ and interpolated, and a censored patient's m is
read back from the interpolated F. That is the exact formula for a slightly different m, so the
grid adds no bias.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dtbtrs

from pqstats.arrays import Array, divide
from pqstats.errors import located
from pqstats.nuisance.cox import log_relative_risk
from pqstats.nuisance.follow_up import FollowUp
from pqstats.nuisance.risk_sets import RiskSets

# The grid's spacing in ln ρ. It moves m by up to 3% of m − F, which costs no visible precision.
GRID_STEP = 0.5
# |ln ρ| is cut here, which bounds the grid. The ratio of the extremes is then 5e8.
LARGEST_LOG_RISK = 10.0


class Censoring:
    """The censoring model of all stages.

    Parameters
    ----------
    follow_up : FollowUp
    horizon : float
    weight : (patients,), optional
        Positive sampling weights.
    terms : list, optional
        For each stage, None for Kaplan–Meier, or a Cox model's terms (terms, patients), which are
        read only for those who reached that stage.

    Attributes
    ----------
    carry : (stages, patients)
        dₖ, which is 1 for a patient who skips stage k or makes no decision after it.
    complete_weight : (patients,)
        Δ/G(Y−).
    n_borrowed : int
        The censored patients whom nobody in their stratum outlasted. Their m comes from those
        followed for longer, with as much of the same treatment history as anyone has.
    """

    def __init__(
        self,
        follow_up: FollowUp,
        horizon: float,
        weight: Array | None = None,
        terms: Sequence[Array | None] | None = None,
    ) -> None:
        follow_up.require_support(horizon)
        self.follow_up, self.horizon = follow_up, horizon
        reached, lost = follow_up.reached(horizon), follow_up.lost(horizon)
        self.weight = np.ones(len(lost)) if weight is None else weight
        self.carry, self.complete_weight = np.ones(reached.shape), 1.0 - lost
        self._histories = follow_up.histories(horizon)
        self._stages: dict[int, tuple[Array, Array, _StageCensoring]] = {}
        exit, goes_on = np.minimum(follow_up.time, horizon), np.zeros_like(lost)
        for k in reversed(np.flatnonzero(reached.any(axis=1)).tolist()):
            rows = np.flatnonzero(reached[k])
            entry, continues, stage_weight = (
                follow_up.start[k, rows],
                goes_on[rows],
                self.weight[rows],
            )
            censored, until = lost[rows] & ~continues, exit[rows]
            if follow_up.left_first is not None and follow_up.left_first.any():
                # Ties then run: events, those who left first, decisions, other censorings.
                is_later = continues | (censored & ~follow_up.left_first[rows])
                until = np.where(is_later, np.nextafter(until, np.inf), until)
            sets = RiskSets(entry, until, censored, self._histories[k][rows])
            log_risk, x = np.zeros(len(rows)), terms[k] if terms else None
            if x is not None:
                with located(f"Stage {k + 1}"):
                    log_risk = log_relative_risk(sets, x.take(rows, axis=1), stage_weight)
            stage = _StageCensoring(sets, stage_weight, log_risk)
            self._stages[k] = rows, continues, stage
            self.carry[k, rows] = np.where(continues, stage.inverse_chance, 1.0)
            self.complete_weight[rows] *= stage.inverse_chance
            exit[rows], goes_on[rows] = entry, True
        self.n_borrowed = sum(len(stage.stranded) for *_, stage in self._stages.values())

    def transform(self, outcome: Array) -> tuple[Array, Array]:
        """Rₖ and Y*(startₖ), each (stages, patients), for `outcome` from `FollowUp.outcome`.

        Where a stage was not reached, Rₖ is 0, and Y* is that of the next stage reached, or 0.
        """
        rewards, transformed = np.zeros_like(self.carry), np.zeros_like(self.carry)
        later = np.zeros(len(outcome))
        for k in reversed(range(len(rewards))):
            transformed[k] = later
            if k in self._stages:
                rows, continues, stage = self._stages[k]
                at_exit = np.where(continues, later[rows], outcome[rows])
                borrowed = [self._borrow(outcome, k, i) for i in rows[stage.first_stranded]]
                transformed[k, rows] = stage.transform(at_exit, np.array(borrowed))
            rewards[k] = transformed[k] - self.carry[k] * later
            later = transformed[k]
        return rewards, transformed

    def _borrow(self, outcome: Array, stage: int, patient: int) -> float:
        """m at this patient's censoring, from the outcomes seen after it."""
        time = self.follow_up.time
        later = self.weight * self.complete_weight * (time > time[patient])
        # The horizon is supported, so the first arm at least has such outcomes.
        alike = (later * (history == history[patient]) for history in self._histories[stage::-1])
        donors = next(weight for weight in alike if weight.any())
        return float(donors @ outcome / donors.sum())


class _StageCensoring:
    """G within one stage, and the parts of the transformation that no outcome changes.

    Attributes
    ----------
    inverse_chance : (rows,)
        W.
    stranded, first_stranded
        The censored rows for which the stratum has no m, and one of them from each such set.
    """

    def __init__(self, sets: RiskSets, weight: Array, log_risk: Array) -> None:
        self._sets, self._weight = sets, weight
        log_risk = np.clip(log_risk, -LARGEST_LOG_RISK, LARGEST_LOG_RISK)
        risk = np.exp(log_risk)
        hazard = _hazard(sets, weight, risk)
        self.inverse_chance = np.exp(risk * sets.accumulate(hazard))
        chance = -np.expm1(-risk[sets.censored_rows] * hazard[sets.censored_in])
        self._chance_censored = np.where(sets.has_stayers[sets.censored_in], chance, 1.0)

        place = (log_risk - log_risk.min()) / GRID_STEP
        grid = np.exp(log_risk.min() + GRID_STEP * np.arange(np.ceil(place.max()) + 1))
        self._staying = np.exp(-grid[:, None] * hazard) * sets.has_stayers
        below = np.floor(place)
        self._below, self._toward_above = below.astype(int) * sets.size, place - below

        # mⱼ is the mean for set j's stayers or, if it has none, for those who enter next.
        first = sets.before + sets.has_stayers[sets.before]
        self._leaves = (first <= sets.last) & ~sets.censored
        change = np.bincount(first, weight, sets.size + 1)
        change -= np.bincount(sets.last + 1, weight, sets.size + 1)
        is_known = sets.has_stayers | (np.bincount(sets.before, minlength=sets.size) > 0)
        self._share = divide(is_known, change.cumsum()[:-1] * is_known)
        leaving = np.bincount(sets.last, weight * self._leaves, sets.size)
        self._remaining = (1 - leaving * self._share) * is_known

        is_stranded = ~is_known[sets.censored_in]
        self.stranded = sets.censored_rows[is_stranded]
        self._unknown, one = np.unique(sets.censored_in[is_stranded], return_index=True)
        self.first_stranded = self.stranded[one]

    def transform(self, at_exit: Array, borrowed: Array) -> Array:
        """Y* (rows,), from the uncensored rows' Z (rows,) and m for each of `first_stranded`."""
        sets = self._sets
        # Kaplan–Meier's m, backwards: those who leave before the next set bring their own Z.
        leavers = np.bincount(sets.last, self._weight * self._leaves * at_exit, sets.size)
        leavers *= self._share
        leavers[self._unknown] = borrowed
        mean = _recurrence(self._remaining[::-1], leavers[::-1])[::-1]
        average = _recurrence(self._staying.ravel(), ((1 - self._staying) * mean).ravel())
        at_last, censored = self._interpolate(average, sets.last), sets.censored_rows
        surprise = at_exit - at_last
        jump = self._interpolate(average, sets.censored_in, censored) - at_last[censored]
        surprise[censored] = jump / self._chance_censored
        transformed = self._interpolate(average, sets.before) + self.inverse_chance * surprise
        # The same, without the rounding error, for a patient who met no censoring.
        return np.where((sets.before == sets.last) & ~sets.censored, at_exit, transformed)

    def _interpolate(self, average: Array, at: Array, rows: Array | slice = slice(None)) -> Array:
        """F (grid × sets,) in the sets `at`, each at its row's ρ."""
        below = self._below[rows] + at
        low, high = average[below], average.take(below + self._sets.size, mode="clip")
        return low + self._toward_above[rows] * (high - low)


def _hazard(sets: RiskSets, weight: Array, risk: Array) -> Array:
    """λ (sets,), and 0 where nobody stays.

    This is Kalbfleisch and Prentice's estimate, with tied rows given their mean ρ. Unlike
    Breslow's, it is Kaplan–Meier's where ρ = 1, however many times are tied.
    """
    censored = sets.sum_censored(weight * risk)
    odds = divide(censored, np.maximum(sets.sum_stayers(weight * risk), 0.0) * sets.has_stayers)
    return np.log1p(odds) * divide(sets.sum_censored(weight), censored)


def _recurrence(factor: Array, term: Array) -> Array:
    """yⱼ = factorⱼ·yⱼ₋₁ + termⱼ, as a bidiagonal system. Cumulative products would underflow."""
    bands = np.zeros((2, len(term)), order="F")
    bands[1, :-1] = -factor[1:]
    return dtbtrs(bands, term[:, None], uplo="L", diag="U")[0][:, 0]
