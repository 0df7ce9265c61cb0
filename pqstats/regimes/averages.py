"""The average effect of one stage's arms, with later stages as they were assigned.

Let Y be the rewards from this stage on, Q the stage's model fitted to Y, and p the probability of
the arm given. Among patients to whom both a and b were open, with weights u that add up to 1,

    τ = Σ uᵢ·[Qᵢ(b) − Qᵢ(a) + sᵢ·(Yᵢ − Qᵢ)],    sᵢ = (1(Aᵢ = b) − 1(Aᵢ = a)) / pᵢ.

Without a propensity, p is the arm's share among patients with the same open arms. Where all arms
are open to all, the residuals then add up to 0 and τ is the regression's own average effect. The
influence function allows for Q, p and the weights. Arrays are (rows,), or (pairs, rows).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pqstats.arrays import ALL, Array, dot, spread, sum_by
from pqstats.estimation.clusters import cluster_scores
from pqstats.estimation.meat import inflation
from pqstats.estimation.policies import FixedPolicy
from pqstats.estimation.stage_model import Response, StageFit
from pqstats.inference.estimates import Estimates
from pqstats.nuisance.logit import overlap_weights
from pqstats.regimes.assignment import Assignment, through_dropout
from pqstats.regimes.outcomes import outcome_from, uncensored_weight
from pqstats.regimes.probabilities import from_propensity
from pqstats.regimes.strata import Strata


class AverageEffects:
    """Stage `number`'s effects.

    Attributes
    ----------
    pairs : list of (earlier arm, later arm)
        The positions of the arms that were open together to someone.
    effects : (pairs,)
    slopes : (pairs, rows)
        The effects' derivatives in each outcome.
    """

    def __init__(self, strata: Strata, number: int) -> None:
        self.trial = trial = strata.trial
        self._number, self._count, stage = number, trial.count[0], trial.stages[number]
        choice, weight = stage.choice, _population_weight(strata, number)
        self._assignment = from_propensity(strata, number) or Assignment.from_shares(
            trial, number, strata.groups(number, [])[0], weight
        )
        outcome = outcome_from(trial, number)[None]
        model = strata.design.model(replace(trial, stages=[stage]), 0)
        self._fit = fit = model.fit(Response(outcome, {}))
        self._resid = (outcome - fit.fitted())[0]

        shares = choice.on_rows(choice.open_pairs)[0] * weight
        met = shares.any(axis=1)
        first, second = choice.coding.first[met], choice.coding.second[met]
        self.pairs = list(zip(first.tolist(), second.tolist()))
        shares = shares[met] / (shares[met] @ self._count)[:, None]
        given = choice.coding.indicators(choice.arm)[0]
        self._ratios = shares * (given[second] - given[first]) / self._assignment.probability
        policies = [FixedPolicy(choice, np.full_like(choice.arm, a)) for a in choice.coding.arms]
        gains = np.concatenate([fit.gain(policy) for policy in policies])
        modelled = shares * (gains[second] - gains[first])
        self.effects = (modelled + self._ratios * self._resid) @ self._count
        self._heterogeneity = modelled - shares * self.effects[:, None]

        by_coef = -fit.fitted_slope((self._ratios * self._count)[None], ALL)[0]
        for pair, (a, b) in enumerate(self.pairs):
            left = (shares[pair] * self._count)[None, None]
            slope_a, slope_b = (fit.gain_slope(policies[arm], left, ALL)[0, 0] for arm in (a, b))
            by_coef[pair] += slope_b - slope_a
        root = fit.normal.root[0]
        self._through_q = by_coef @ root.T @ root @ fit.score_slopes(ALL, 1.0)[0]
        self.slopes = self._ratios + self._through_q

    def influence(self) -> Array:
        """Each patient's influence (pairs, rows), with no small-sample correction."""
        trial, by_log_p = self.trial, -self._ratios * self._resid
        through_q = self._through_q * self._fit.resid()
        by_weight = self._heterogeneity - by_log_p
        by_weight += self._assignment.through_shares(trial, self._number, by_log_p)
        influence = by_weight + through_q + through_dropout(trial, by_weight)
        for model in (model for model in trial.nuisances if self._number in model.stages):
            influence += through_q @ model.log_slope.T @ model.influence
        return influence + self._assignment.through_models(by_log_p)

    def estimates(self) -> Estimates:
        """With the residuals corrected as in HC2 or, with clusters, CR3."""
        trial, fit = self.trial, self._fit
        inflated = inflation(fit.normal.leverage)[0]
        df = fit.normal.nobs[0] - fit.stage.n_terms
        if trial.cluster is None:
            extra = fit.resid()[0] * (np.sqrt(inflated) - 1)
            influence = (self.influence() + self.slopes * extra) * np.sqrt(self._count)
        else:
            influence = (self.influence() + self.slopes * _own_cluster_pull(fit)) * self._count
            influence = sum_by(trial.cluster, influence, trial.n_clusters)
            df = min(df, np.count_nonzero(np.bincount(trial.cluster, fit.stage.eligible[0])) - 1)
        parts = self.effects[None], influence[None], self.slopes[None]
        return Estimates.from_influence(trial, *parts, fit.variance()[0], inflated, max(df, 1))


def _population_weight(strata: Strata, number: int) -> Array:
    """The weights for sampling, dropout and censoring, without a propensity's overlap weights."""
    design, weight = strata.design, strata.trial.stages[number].weight[0]
    weight = weight * uncensored_weight(strata.trial, number)
    if (propensity := design.propensities[number - 1]) is None:
        return weight
    overlap = overlap_weights(propensity.probability, propensity.arm)[0]
    return weight / spread(overlap, design.chosen[number - 1][design.kept], 1)[strata.first]


def _own_cluster_pull(fit: StageFit) -> Array:
    """By how much each row's fitted value would fall if its cluster were left out."""
    trial, choice, root = fit.trial, fit.stage.choice, fit.normal.root[0]
    scores = np.empty((fit.stage.n_terms, trial.n_clusters))
    for _, clusters, part in cluster_scores([[fit]], "HC3"):
        scores[:, clusters] = part[0]
    linear = dot((root.T @ root @ scores).T[trial.cluster], fit.stage.x[0].T)
    return linear * fit.link_slope(FixedPolicy(choice, choice.arm), ALL)[0]
