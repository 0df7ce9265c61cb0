"""The stage model with a link: Q = μ(x'θ), fitted by quasi-likelihood.

It solves Σ w·x·(Y − μ) = 0 by Newton's method, with the information G = Σ W·v(μ)·xx'. Y need not
be 0 or 1, or a count, so a pseudo-outcome can be fitted (Moodie, Dean and Sun, 2014, Statistics in
Biosciences 6).

Where some group has no events there is no finite solution. The stage then takes Firth's (1993,
Biometrika 80) bias-reduced one, which solves the same equations for the response

    Y* = Y + h·(½ − μ) under the logit,   Y* = Y + h/2 under the log,

where h is the leverage of a patient of weight 1. It hands back Y* too, which keeps the mean of
every group that its main effects tell apart inside the link's range. If a group's mean response
lies outside it all the same, the group is taken to be at the edge.
"""

from __future__ import annotations

from typing import ClassVar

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
# The group that runs away is the patients whose η moves by this share of the largest move.
RUNAWAY_SHARE = 0.01
# Keeps the information invertible where fitted values reach the edge of the range.
SMALLEST_VARIANCE = 1e-14
# The search starts from the mean response, kept this far inside the range.
START_MARGIN = 1e-3


class QuasiLikelihood(StageModel):
    supports_cells = supports_stacking = True
    link: ClassVar[Link]

    def fit(self, response: Response) -> StageFit:
        x, link, prior = self.stage.x, self.link, self.normal
        y = np.broadcast_to(response.values, prior.row_weight.shape)
        mean = dot(prior.row_weight, y) / prior.total
        mean = np.clip(mean, START_MARGIN, link.highest - START_MARGIN)
        start = self._constant(link.linear(mean))
        ridge = (prior.ridge * link.variance(mean))[:, None]
        penalty = ridge[..., None] * np.eye(self.stage.n_terms)
        fallback = 0.0 if self.fallback is None else self.fallback
        coef, is_reduced = start.copy(), np.zeros(len(start), dtype=bool)
        is_counted, leverage = prior.row_weight > 0, np.zeros(())
        for _ in range(MAX_STEPS):
            mean = link.mean(vecmat(coef, x))
            variance = np.maximum(link.variance(mean), SMALLEST_VARIANCE)
            curvature = prior.row_weight * variance
            information, adjusted = gram(x, curvature) + penalty, y
            if is_reduced.any():
                leverage = np.einsum("bir,bir->br", np.linalg.solve(information, x), x)
                leverage *= variance * is_reduced[:, None]
                adjusted = y + leverage * (0.5 - mean / link.highest)
                # Under the logit, Y* is as if each patient were seen 1 + h times.
                information += gram(x, curvature * leverage / link.highest)
            score = vecmat(prior.row_weight * (adjusted - mean), transpose(x))
            score -= ridge * (coef - fallback)
            step = np.linalg.solve(information, score[..., None])[..., 0]
            moves = vecmat(step, x) * is_counted
            largest = np.abs(moves).max(axis=1)
            if largest.max() <= CONVERGED:
                break
            # A step of 1 + ln δ in place of δ > 1 cannot overshoot, as |dv/dη| ≤ v.
            longest = np.maximum(largest, 1.0)
            coef += step * ((1 + np.log(longest)) / longest)[:, None]
            is_running = (largest**2 > RUNAWAY_VARIANCE * dot(step, score)) & (largest > 0.5)
            if is_running.any():
                is_away = np.abs(moves) >= RUNAWAY_SHARE * largest[:, None]
                is_outside = (is_away & ((y < 0) | (y > link.highest))).any(axis=1)
                to_edge = is_running & is_reduced & is_outside
                edge = np.where(moves > 0, link.highest if link.highest < np.inf else y, 0.0)
                y = np.where(is_away & to_edge[:, None], edge, y)
                restart = to_edge | (is_running & ~is_reduced)
                coef[restart], is_reduced = start[restart], is_reduced | is_running
        else:
            raise SolverError(
                f"Stage {self.index}: the fit under the {link.name} link did not converge. Use "
                "fewer terms, or merge levels in which the outcome seldom varies."
            )
        normal = NormalEquations(self.trial, self.index, variance, ridge[:, 0])
        rotated = matvec(normal.root, matvec(normal.information + penalty, coef + step))
        fit = QuasiLikelihoodFit(self, Response(adjusted, response.slopes), normal, rotated)
        if is_reduced.any():
            added_variance = leverage * (0.5 - variance / link.highest)
            fit.bias_reduction = BiasReduction(
                is_reduced, adjusted - response.values, added_variance
            )
        return fit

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
