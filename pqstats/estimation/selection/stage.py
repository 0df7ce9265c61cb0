"""The rule and its cross-validation, applied to a stage model's fit.

The loss is the one that `StageFit.loss_root` gives. Each member of a batch is a problem of its own.

Under a link that is a quadratic about the unpenalized fit η̃, with each row weighted by v(μ̃). It
understates what shrinking a large effect costs, as a Wald test does, and so shrinks too much. So
the rule is applied twice. With η from the first time, the second has the weights

    v̄ = (μ(η̃) − μ(η)) / (η̃ − η),

under which the quadratic has the quasi-likelihood's own gradient at η.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pqstats.arrays import Array, divide, sum_by
from pqstats.estimation.links import Link
from pqstats.estimation.selection.noise import Clustered, Independent, Noise, Weighted
from pqstats.estimation.selection.order import ranked_units
from pqstats.estimation.selection.path import CV_MULTIPLIERS, fit_path
from pqstats.estimation.selection.rule import TermPenalty, choose_penalty
from pqstats.estimation.selection.subspaces import Subspaces
from pqstats.estimation.selection.terms import Terms
from pqstats.estimation.stage_model import StageFit
from pqstats.estimation.tuning import Folds

# Every fold solves a whole path, so fewer splits are averaged than for λ.
MOST_SPLITS = 4
# Over a shorter step in η, rounding error in the secant outweighs its distance from the tangent.
SHORTEST_SECANT = 1e-8


def term_penalty(fit: StageFit, terms: Terms, member: int = 0) -> TermPenalty:
    """The rule's penalty for one member of an unpenalized fit's batch."""
    x, y = fit.loss_root(member)
    meat_root = fit.meat_root(member) if fit.stage.weighted else None
    curvature = fit.normal.row_weight[member]
    penalty = choose_penalty(Subspaces(terms, x, y), _noise(fit, member, meat_root, curvature))
    if (link := getattr(fit.model, "link", None)) is None:
        return penalty
    # The rows in rotated coordinates, in which the information under v(μ̃) is the identity.
    rotated = fit.normal.root[member] @ fit.stage.x[member % len(fit.stage.x)]
    linear, size = fit.rotated[member] @ rotated, len(rotated)
    selected = penalty.fit().params @ x[:, :size] @ rotated
    secant = fit.model.normal.row_weight[member] * _secant(link, linear, selected)
    if meat_root is not None:
        weight = fit.stage.weight[member % len(fit.stage.weight)]
        meat_root = x[:, :size] @ rotated * np.sqrt(secant * weight)
    change = np.eye(size + 1)
    change[:size, :size] += rotated * (secant - curvature) @ rotated.T
    lower = np.linalg.cholesky(change)
    space = Subspaces(terms, x @ lower, y @ lower)
    return choose_penalty(space, _noise(fit, member, meat_root, secant))


def selection_curve(fit: StageFit, terms: Terms, seed: int) -> Array:
    """The grid of multipliers, and the mean squared error of held-out predictions, as two rows.

    The rule is applied afresh to each training fold.
    """
    folds = Folds(fit, seed, MOST_SPLITS, ranked_units(fit))
    paths = (
        fit_path(term_penalty(folds.fit, terms, member), CV_MULTIPLIERS)
        for member in range(len(folds.fit.coef))
    )
    errors = folds.errors_of_params(np.array([each.params for each in path]) for path in paths)
    return np.array([CV_MULTIPLIERS, errors])


def _secant(link: Link, first: Array, second: Array) -> Array:
    """v̄ between two linear predictors (rows,)."""
    gap, mean = first - second, link.mean(first)
    slope = divide(mean - link.mean(second), gap)
    return np.where(np.abs(gap) < SHORTEST_SECANT, link.variance(mean), slope)


def _noise(fit: StageFit, member: int, meat_root: Array | None, curvature: Array) -> Noise:
    """For the loss in which the rows have the weights `curvature` (rows,)."""
    prior = fit.model.normal
    nobs = float(prior.nobs[member])
    noise: Noise = Independent(nobs)
    if meat_root is not None:
        noise = Weighted(nobs, prior.total[member], meat_root)
    if fit.trial.cluster is not None:
        draws = _cluster_draws(fit, member)
        if draws.sum() > 1:
            noise = Clustered(noise, _cluster_scores(fit, member, draws, curvature))
    return noise


def _cluster_draws(fit: StageFit, member: int) -> Array:
    """How often each cluster was drawn (clusters,), or 0 if it has nobody at this stage."""
    trial, eligible = fit.trial, fit.stage.eligible[0]
    assert trial.cluster is not None
    drawn = np.bincount(trial.cluster, trial.count[member] * eligible)
    sizes = np.bincount(trial.cluster, (trial.study or trial).count[0] * eligible)
    return np.rint(divide(drawn, sizes)).astype(int)


def _cluster_scores(
    fit: StageFit, member: int, draws: Array, curvature: Array
) -> Callable[[Array], Array]:
    """From parameters to the scores (columns, clusters). A cluster drawn twice is there twice."""
    cluster, columns = fit.trial.cluster, fit.columns[0]
    assert cluster is not None
    at_fit = fit.model.normal.row_weight[member] * fit.resid()[member]

    def scores(params: Array) -> Array:
        change = (params - fit.params[member]) @ columns
        weighted = at_fit - curvature * change
        sums = sum_by(cluster, columns * weighted, len(draws))
        return (sums / np.maximum(draws, 1)).repeat(draws, axis=1)

    return scores
