"""The stage model with a link: Q = μ(x'θ), fitted by quasi-likelihood.

It solves Σ w·x·(Y − μ) = 0 by Newton's method, with the information G = Σ W·v(μ)·xx'. Y need not
be 0 or 1, or a count, so a pseudo-outcome can be fitted (Moodie, Dean and Sun, 2014, Statistics in
Biosciences 6).

Where some group has no events there is no finite solution. The stage then takes Firth's (1993,
Biometrika 80) bias-reduced one, which solves the same equations for the response

    Y* = Y + h·(½ − μ) under the logit,   Y* = Y + h/2 under the log,

where h is the leverage of a patient of weight 1. Earlier stages then take it too, since that
group's pseudo-outcomes lie next to the edge of the link's range. A group whose mean pseudo-outcome
lies so far past the edge that even this has no solution is taken to be at the edge.
"""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from pqstats.arrays import ALL, Array, dot, gram, matvec, transpose, vecmat
from pqstats.errors import SolverError
from pqstats.estimation.links import LOG, LOGIT, Link
from pqstats.estimation.normal import NormalEquations
from pqstats.estimation.policies import Policy
from pqstats.estimation.stage_model import BiasReduction, Response, StageFit, StageModel

# Newton's method has converged when no patient's η moves by more than this.
CONVERGED = 1e-10
# Firth's equations converge only linearly, and seldom need a tenth of these steps.
MAX_STEPS = 2000
# A group's η has a variance of about 1 / its events. Past this, the solution is running away.
RUNAWAY_VARIANCE = 1e4
# Such a group's η moves by about 1 at every step, where a converging one's moves ever less.
RUNAWAY_MOVE = 0.5
# Firth's solution gives every group half an event. A fit under this many, even if all patients
# shared it, is past the edge.
FEWEST_EVENTS = 0.25
# Keeps the information invertible where fitted values reach the edge of the range.
SMALLEST_VARIANCE = 1e-14
# The search starts from the mean response, kept this far inside the range.
START_MARGIN = 1e-3


class _Newton(NamedTuple):
    """One step of the search, and the fit that it starts from."""

    mean: Array  # (batch, rows): μ
    variance: Array  # v(μ)
    leverage: Array  # h, or 0 without bias reduction
    step: Array  # (batch, terms)
    largest_move: Array  # (batch,): δ, the most that the step changes a patient's η
    runs_away: Array  # (batch,)


class QuasiLikelihood(StageModel):
    supports_cells = supports_stacking = True
    link: ClassVar[Link]

    def fit(self, response: Response) -> StageFit:
        link, prior = self.link, self.normal
        y = np.broadcast_to(response.values, prior.row_weight.shape)
        overall = dot(prior.row_weight, y) / prior.total
        overall = np.clip(overall, START_MARGIN, link.highest - START_MARGIN)
        start, ridge = self._constant(link.linear(overall)), prior.ridge * link.variance(overall)
        coef, is_reduced = start.copy(), np.zeros(len(start), dtype=bool) | response.bias_reduced
        for _ in range(MAX_STEPS):
            newton = self._newton(coef, y, ridge, is_reduced)
            if newton.largest_move.max() <= CONVERGED:
                break
            # A move of 1 + ln δ in place of δ > 1 cannot overshoot, as |dv/dη| ≤ v.
            move = np.maximum(newton.largest_move, 1.0)
            coef += newton.step * ((1 + np.log(move)) / move)[:, None]
            if is_reduced.any():
                y = self._held_at_edge(y, newton, is_reduced)
            runs_away = newton.runs_away & ~is_reduced
            coef[runs_away], is_reduced = start[runs_away], is_reduced | runs_away
        else:
            raise SolverError(
                f"Stage {self.index}: the fit under the {link.name} link did not converge. Use "
                "fewer terms, or merge levels in which the outcome seldom varies."
            )
        normal = NormalEquations(self.trial, self.index, newton.variance, ridge)
        rotated = np.linalg.solve(transpose(normal.root), (coef + newton.step)[..., None])[..., 0]
        fit = QuasiLikelihoodFit(self, response, normal, rotated)
        if is_reduced.any():
            shift = y - response.values + newton.leverage * (0.5 - newton.mean / link.highest)
            added_variance = newton.leverage * (0.5 - newton.variance / link.highest)
            fit.bias_reduction = BiasReduction(is_reduced, shift, added_variance)
        return fit

    def _newton(self, coef: Array, y: Array, ridge: Array, is_reduced: Array) -> _Newton:
        x, link, weight = self.stage.x, self.link, self.normal.row_weight
        mean = link.mean(vecmat(coef, x))
        variance, leverage = np.maximum(link.variance(mean), SMALLEST_VARIANCE), np.zeros(())
        information = gram(x, weight * variance) + ridge[:, None, None] * np.eye(x.shape[1])
        if is_reduced.any():
            leverage = np.einsum("bir,bir->br", np.linalg.inv(information) @ x, x)
            leverage *= variance * is_reduced[:, None]
            y = y + leverage * (0.5 - mean / link.highest)
            # Under the logit, Y* is as if each patient were seen 1 + h times.
            information += gram(x, weight * variance * leverage / link.highest)
        score = vecmat(weight * (y - mean), transpose(x))
        if self.fallback is not None:
            score -= ridge[:, None] * (coef - self.fallback)
        step = np.linalg.solve(information, score[..., None])[..., 0]
        move = np.abs(vecmat(step, x) * (weight > 0)).max(axis=1)
        # Some patient's η has a variance of at least move² / (step'·G·step).
        runs_away = (move > RUNAWAY_MOVE) & (move**2 > RUNAWAY_VARIANCE * dot(step, score))
        return _Newton(mean, variance, leverage, step, move, runs_away)

    def _held_at_edge(self, y: Array, newton: _Newton, is_reduced: Array) -> Array:
        """`y`, with a group that is running past the edge of the range put at the edge."""
        highest, is_counted = self.link.highest, self.normal.row_weight > 0
        at_edge = is_counted & (newton.variance * self.normal.total[:, None] < FEWEST_EVENTS)
        is_past = (at_edge & ((y < 0) | (y > highest))).any(axis=1) & is_reduced
        return np.where(at_edge & is_past[:, None], newton.mean > highest / 2, y)

    def _constant(self, linear: Array) -> Array:
        """The coefficients (batch, terms) that come nearest to giving everyone this η."""
        normal = self.normal
        moments = vecmat(normal.row_weight, transpose(self.stage.x)) * linear[:, None]
        return normal.unrotate(matvec(normal.root, moments))


class Logistic(QuasiLikelihood):
    link = LOGIT


class LogLinear(QuasiLikelihood):
    link = LOG


class QuasiLikelihoodFit(StageFit):
    model: QuasiLikelihood

    def fitted(self, rows: slice = ALL) -> Array:
        return self.model.link.mean(vecmat(self.coef, self.stage.x[..., rows]))

    def resid(self, rows: slice = ALL) -> Array:
        resid = super().resid(rows)
        return resid if self.bias_reduction is None else resid + self.bias_reduction.shift[:, rows]

    def fitted_slope(self, left: Array, rows: slice) -> Array:
        slope = self.model.link.variance(self.fitted(rows))
        return left @ transpose(self.stage.x[..., rows] * slope[:, None])

    def gain(self, policy: Policy) -> Array:
        switch = policy.on_rows() - self.stage.choice.coding.indicators(self.stage.choice.arm)
        return np.einsum("bar,bar->br", switch, self._q(ALL)) * self.stage.eligible

    def gain_slope(self, policy: Policy, left: Array, rows: slice) -> Array:
        # ∂Q(a)/∂θ = v(Q(a))·x(a), and x(a) is x with the effect columns of arm a.
        stage, choice = self.stage, self.stage.choice
        given = choice.coding.indicators(choice.arm[:, rows])
        switch = (policy.on_rows(rows) - given) * self.model.link.variance(self._q(rows))
        switch *= stage.eligible[:, None, rows]
        net = switch.sum(axis=1, keepdims=True)
        by_psi = choice.coding.columns(choice.on_rows(choice.tailoring, rows), switch - net * given)
        through_x = left @ transpose(net * stage.x[..., rows])
        return through_x + left @ transpose(by_psi) @ stage.basis[:, stage.effects]

    def link_slope(self, policy: Policy, rows: slice) -> Array:
        slopes = self.model.link.variance(self._q(rows))
        return np.einsum("bar,bar->br", policy.on_rows(rows), slopes) * self.stage.eligible[:, rows]

    def variance(self, rows: slice = ALL) -> Array:
        return self.scale[:, None] * self.model.link.variance(self.fitted(rows))

    def _q(self, rows: slice) -> Array:
        """Q (batch, arms, rows) under every arm."""
        stage, choice = self.stage, self.stage.choice
        tailoring = choice.on_rows(choice.tailoring, rows)
        effects = choice.coding.arm_effects(tailoring, self.params[:, stage.effects])
        given = np.take_along_axis(effects, choice.arm[:, None, rows], axis=1)
        effects += vecmat(self.coef, stage.x[..., rows])[:, None] - given
        return self.model.link.mean(effects)
