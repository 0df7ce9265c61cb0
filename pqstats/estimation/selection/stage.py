"""The rule and its cross-validation, applied to a stage model's fit.

The loss is the one that `StageFit.loss_root` gives: least squares or, under a link, the
quasi-likelihood to second order about the unpenalized fit. Each member of a batch is a problem of
its own.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pqstats.arrays import Array, divide, sum_by
from pqstats.estimation.selection.noise import Clustered, Independent, Noise, Weighted
from pqstats.estimation.selection.path import CV_MULTIPLIERS, fit_path
from pqstats.estimation.selection.rule import TermPenalty, choose_penalty
from pqstats.estimation.selection.subspaces import Subspaces
from pqstats.estimation.selection.terms import Terms
from pqstats.estimation.stage_model import StageFit
from pqstats.estimation.tuning import Folds

# Every fold solves a whole path, so fewer splits are averaged than for λ.
MOST_SPLITS = 4


def term_penalty(fit: StageFit, terms: Terms, member: int = 0) -> TermPenalty:
    """The rule's penalty for one member of an unpenalized fit's batch."""
    space = Subspaces(terms, *fit.loss_root(member))
    prior = fit.model.normal
    nobs = float(prior.nobs[member])
    noise: Noise = Independent(nobs)
    if fit.stage.weighted:
        noise = Weighted(nobs, prior.total[member], fit.meat_root(member))
    if fit.trial.cluster is not None:
        draws = _cluster_draws(fit, member)
        if draws.sum() > 1:
            noise = Clustered(noise, _cluster_scores(fit, member, draws))
    return choose_penalty(space, noise)


def selection_curve(fit: StageFit, terms: Terms, seed: int) -> Array:
    """The grid of multipliers, and the mean squared error of held-out predictions, as two rows.

    The rule is applied afresh to each training fold.
    """
    folds = Folds(fit, seed, MOST_SPLITS)
    paths = (
        fit_path(term_penalty(folds.fit, terms, member), CV_MULTIPLIERS)
        for member in range(len(folds.fit.coef))
    )
    errors = folds.errors_of_params(np.array([each.params for each in path]) for path in paths)
    return np.array([CV_MULTIPLIERS, errors])


def _cluster_draws(fit: StageFit, member: int) -> Array:
    """How often each cluster was drawn (clusters,), or 0 if it has nobody at this stage."""
    trial, eligible = fit.trial, fit.stage.eligible[0]
    assert trial.cluster is not None
    drawn = np.bincount(trial.cluster, trial.count[member] * eligible)
    sizes = np.bincount(trial.cluster, (trial.study or trial).count[0] * eligible)
    return np.rint(divide(drawn, sizes)).astype(int)


def _cluster_scores(fit: StageFit, member: int, draws: Array) -> Callable[[Array], Array]:
    """From parameters to the scores (columns, clusters). A cluster drawn twice is there twice."""
    cluster, columns = fit.trial.cluster, fit.columns[0]
    assert cluster is not None
    at_fit = fit.model.normal.row_weight[member] * fit.resid()[member]

    def scores(params: Array) -> Array:
        change = (params - fit.params[member]) @ columns
        weighted = at_fit - fit.normal.row_weight[member] * change
        sums = sum_by(cluster, columns * weighted, len(draws))
        return (sums / np.maximum(draws, 1)).repeat(draws, axis=1)

    return scores
