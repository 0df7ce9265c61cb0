"""The stage model with a link: Q = μ(x'θ), fitted by quasi-likelihood.

It solves Σ w·x·(Y − μ) = 0 by Newton's method, with the information G = Σ W·v(μ)·xx'. Y need not
be 0 or 1, or a count, so a pseudo-outcome can be fitted (Moodie, Dean and Sun, 2014, Statistics in
Biosciences 6).

Where some group has no events there is no finite solution. The stage then takes Firth's (1993,
Biometrika 80) bias-reduced one, which solves the same equations for the response

    Y* = Y + u·h·(½ − μ) under the logit,   Y* = Y + u·h/2 under the log,

where h is the leverage of a patient of average weight, and u is the size of one event: 1 for yes/no
outcomes and counts, and less for proportions and rates. Earlier stages then take it too, since that
group's pseudo-outcomes lie next to the edge of the link's range. A group whose mean pseudo-outcome
lies so far past the edge that even this has no solution is taken to be at the edge.
"""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from pqstats.arrays import ALL, Array, cross_sum, divide, dot, gram, matvec, transpose, vecmat
from pqstats.errors import SolverError
from pqstats.estimation.links import LOG, LOGIT, Link
from pqstats.estimation.normal import NormalEquations
from pqstats.estimation.policies import Policy
from pqstats.estimation.stage_model import BiasReduction, Response, StageFit, StageModel

# Newton's method has converged when no patient's η moves by more than this share of the largest.
CONVERGED = 1e-10
# Firth's equations converge only linearly, and seldom need a tenth of these steps.
MAX_STEPS = 2000
# The solution is running away once v(μ), averaged along a step, is this share of the overall v. A
# covariate's outliers look the same for a while, so a larger share would mistake finite solutions.
RUNAWAY_CURVATURE = 1e-11
# A resample's ridge stops a runaway before that, once v is about ten times the ridge.
RUNAWAY_RIDGES = 100
# A runaway group's η moves by about 1 at every step, where a converging one's moves ever less.
RUNAWAY_MOVE = 0.5
# A group's η has a variance of about 1 / its events. Past this, a solution is finite in name only.
LARGEST_VARIANCE = 1e4
# Outliers hold less than this share of the patients, and of one coefficient's leverage.
MOST_OUTLYING = 0.1
# An outlier has this many times the mean leverage of least squares.
OUTLIER_LEVERAGE = 10
# A search that has not come back from a runaway in this many steps begins afresh.
RETURN_STEPS = 500
# Firth's solution gives every group half an event. A fit under this many, even if all patients
# shared it, is past the edge.
FEWEST_EVENTS = 0.25
# This share of the overall v keeps the information invertible at the edge of the range.
SMALLEST_VARIANCE = 1e-14
# The search starts from the mean response, kept this share of an event inside the range.
START_MARGIN = 1e-3


class _Newton(NamedTuple):
    """One step of the search, and the fit that it starts from."""

    mean: Array  # (batch, rows): μ
    variance: Array  # v(μ)
    leverage: Array  # u·h, or 0 without bias reduction
    step: Array  # (batch, terms)
    move: Array  # (batch,): δ, the largest change in a patient's η that could overshoot
    has_converged: bool
    runs_away: Array  # (batch,)


class QuasiLikelihood(StageModel):
    supports_cells = supports_stacking = True
    link: ClassVar[Link]

    def fit(self, response: Response) -> StageFit:
        link, prior = self.link, self.normal
        y = np.broadcast_to(response.values, prior.row_weight.shape)
        overall = dot(prior.row_weight, y) / prior.total
        size = self._event_size(response)
        # What one event adds to Σ w·Y (batch, 1). A resample's weights need not average 1.
        event = (size * prior.total / np.maximum(prior.nobs, 1.0))[:, None]
        margin = START_MARGIN * size
        overall = np.clip(overall, margin, link.highest - margin)
        start, typical = self._constant(link.linear(overall)), link.variance(overall)
        coef, is_reduced = start.copy(), np.zeros(len(start), dtype=bool)
        if np.any(response.bias_reduced):
            is_reduced |= response.bias_reduced & ~self._has_outliers
        reduced_steps = np.zeros(len(start), dtype=int)
        for _ in range(MAX_STEPS):
            newton = self._newton(coef, y, typical, event, is_reduced)
            if newton.has_converged:
                if not (response.bias_reduced & ~is_reduced).any():
                    break
                is_reduced |= response.bias_reduced
            # A move of 1 + ln δ in place of δ > 1 cannot overshoot, as |dv/dη| ≤ v.
            move = np.maximum(newton.move, 1.0)
            coef += newton.step * ((1 + np.log(move)) / move)[:, None]
            runs_away = newton.runs_away & ~is_reduced
            if is_reduced.any() or runs_away.any():
                held, restarts = self._held_at_edge(y, newton, event, is_reduced | runs_away)
                y = np.where(is_reduced[:, None], held, y)
                reduced_steps += is_reduced
                is_lost = (reduced_steps == RETURN_STEPS) & (newton.move > RUNAWAY_MOVE)
                restarts |= np.where(self._has_outliers, is_lost, runs_away)
                coef[restarts], is_reduced = start[restarts], is_reduced | runs_away
        else:
            raise SolverError(
                f"Stage {self.index}: the fit under the {link.name} link did not converge. Use "
                "fewer terms, or merge levels in which the outcome seldom varies."
            )
        normal = NormalEquations(self.trial, self.index, newton.variance, prior.ridge * typical)
        rotated = np.linalg.solve(transpose(normal.root), (coef + newton.step)[..., None])[..., 0]
        fit = QuasiLikelihoodFit(self, response, normal, rotated)
        if is_reduced.any():
            shift = y - response.values + newton.leverage * (0.5 - newton.mean / link.highest)
            added_variance = newton.leverage * (0.5 - newton.variance / link.highest)
            added_variance *= size[:, None]
            fit.bias_reduction = BiasReduction(is_reduced, shift, added_variance)
        return fit

    @cached_property
    def _has_outliers(self) -> Array:
        """Whether some patient's covariates lie far from the rest (batch,).

        Firth's equations can have several solutions, so their search begins afresh. But an outlier
        makes a false one there, with a slope near 0. Then it goes on from the unreduced search.
        """
        x, is_counted = self.stage.x, self.normal.row_weight > 0
        distance = np.einsum("bir,bir->br", x, x) * is_counted
        return distance.max(axis=1) * self.normal.total > OUTLIER_LEVERAGE * x.shape[1]

    def _event_size(self, response: Response) -> Array:
        """u (batch,), at most 1, from the study's total rewards Y or, if it has none, the response.

        It is ΣY²/ΣY under the log, and Var(Y)/v(mean Y) under the logit. So it is 1 for whole
        numbers, and follows the unit of time of a small rate.
        """
        study = self.trial.study or self.trial
        total = np.sum([*study.rewards.values()] or [response.values], axis=0)
        share = (dot(study.count, total) / study.count.sum(axis=1) / self.link.highest)[:, None]
        weight = study.count * total
        size = divide(dot(weight, total - share), dot(weight, 1 - share), 1.0)
        return np.where(size > 0, np.minimum(size, 1.0), 1.0)

    def _newton(
        self, coef: Array, y: Array, typical: Array, event: Array, is_reduced: Array
    ) -> _Newton:
        """The step from `coef`. `typical` (batch,) is v at the mean response."""
        x, link, weight = self.stage.x, self.link, self.normal.row_weight
        linear, ridge = vecmat(coef, x), self.normal.ridge * typical
        mean, leverage = link.mean(linear), np.zeros(())
        variance = np.maximum(link.variance(mean), SMALLEST_VARIANCE * typical[:, None])
        information = gram(x, weight * variance) + ridge[:, None, None] * np.eye(x.shape[1])
        if is_reduced.any():
            leverage = np.einsum("bir,bir->br", np.linalg.inv(information) @ x, x)
            leverage *= variance * (is_reduced[:, None] * event)
            y = y + leverage * (0.5 - mean / link.highest)
            # Under the logit, Y* is as if each patient were seen 1 + u·h times.
            information += gram(x, weight * variance * leverage / link.highest)
        score = vecmat(weight * (y - mean), transpose(x))
        if self.fallback is not None:
            score -= ridge[:, None] * (coef - self.fallback)
        step = np.linalg.solve(information, score[..., None])[..., 0]
        change = vecmat(step, x) * (weight > 0)
        move = np.abs(change).max(axis=1)
        has_converged = bool((move <= CONVERGED * np.abs(linear).max(axis=1, initial=1.0)).all())
        runs_away = move > RUNAWAY_MOVE
        if runs_away.any():
            flat = RUNAWAY_CURVATURE * typical + RUNAWAY_RIDGES * ridge
            runs_away &= dot(step, score) < flat * dot(weight * change, change)
            # A change that lowers v(μ) cannot overshoot, unless it changes Y* too.
            inward = np.where(mean < link.highest / 2, change, -change).max(axis=1)
            move = np.where(is_reduced, move, inward)
        if has_converged and (variance < typical[:, None] / LARGEST_VARIANCE).any():
            runs_away = self._is_barely_finite(information, mean, event) & ~is_reduced
            has_converged = not runs_away.any()
        return _Newton(mean, variance, leverage, step, move, has_converged, runs_away)

    def _is_barely_finite(self, information: Array, mean: Array, event: Array) -> Array:
        """Whether η has a huge variance (batch,), in more than a covariate's outliers.

        Those are few, and have next to no leverage.
        """
        x, weight = self.stage.x, self.normal.row_weight
        spread = np.einsum("bir,bir->br", np.linalg.inv(information) @ x, x)
        is_huge = spread * event > LARGEST_VARIANCE
        leverage = dot(weight * is_huge, self.link.variance(mean) * spread)
        share = dot(weight, is_huge) / self.normal.total
        return np.maximum(leverage, share) > MOST_OUTLYING

    def _held_at_edge(
        self, y: Array, newton: _Newton, event: Array, is_reduced: Array
    ) -> tuple[Array, Array]:
        """`y` with any group that is running past the edge put at the edge, and where (batch,)."""
        highest, is_counted = self.link.highest, self.normal.row_weight > 0
        events = newton.variance * self.normal.total[:, None] / event
        at_edge = is_counted & (events < FEWEST_EVENTS)
        is_past = (at_edge & ((y < 0) | (y > highest))).any(axis=1) & is_reduced
        return np.where(at_edge & is_past[:, None], newton.mean > highest / 2, y), is_past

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
        return cross_sum(left, self.stage.x[..., rows] * slope[:, None])

    def gain(self, policy: Policy) -> Array:
        switch = policy.on_rows() - self.stage.choice.given
        return np.einsum("bar,bar->br", switch, self._q(ALL)) * self.stage.eligible

    def gain_slope(self, policy: Policy, left: Array, rows: slice) -> Array:
        # ∂Q(a)/∂θ = v(Q(a))·x(a), and x(a) is x with the effect columns of arm a.
        stage, choice = self.stage, self.stage.choice
        given = choice.given[..., rows]
        switch = (policy.on_rows(rows) - given) * self.model.link.variance(self._q(rows))
        switch *= stage.eligible[:, None, rows]
        net = switch.sum(axis=1, keepdims=True)
        by_psi = choice.coding.columns(choice.on_rows(choice.tailoring, rows), switch - net * given)
        through_x = cross_sum(left, net * stage.x[..., rows])
        return through_x + cross_sum(left, by_psi) @ stage.basis[:, stage.effects]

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
        given = np.einsum("bar,bar->br", effects, choice.given[..., rows])
        effects += (vecmat(self.coef, stage.x[..., rows]) - given)[:, None]
        return self.model.link.mean(effects)
