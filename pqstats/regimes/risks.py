"""Differences between arms on the outcome's scale, where the fit has a link.

The estimate is μ(η_a) − μ(η_b), with an SE by the delta method. Its interval comes from the
unpenalized intervals for η_a and η_b, as in `inference.ranges`, and holds the estimate.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, blocks, divide
from pqstats.design.coder import Encoded
from pqstats.inference.ranges import difference_interval
from pqstats.regimes.decision import INTERVAL_WORKSPACE, Decision


def response_differences(
    decision: Decision, encoded: Encoded, rows: Array | slice, a: int, b: int, alpha: float
) -> Array:
    """Q of arm `a` less Q of arm `b`: rows of estimates, SEs, lower ends and upper ends."""
    main, tailoring = encoded.main[:, rows], encoded.tailoring[:, rows]
    lift, values = decision.coder.coding.lift, np.empty((4, tailoring.shape[1]))
    for part in blocks(tailoring.shape[1], INTERVAL_WORKSPACE) if tailoring.size else ():
        columns = [np.vstack([main[:, part], lift[arm].T @ tailoring[:, part]]) for arm in (a, b)]
        values[:, part] = _difference(decision, columns[0], columns[1], alpha)
    return values


def _difference(decision: Decision, first: Array, second: Array, alpha: float) -> Array:
    """For each arm's design columns (terms, rows)."""
    link, terms = decision.study.spec.link, decision.fit.slices[decision.number]
    assert link is not None
    reported, unpenalized = decision.fit.inference, decision.unpenalized.fit.inference
    q_a, q_b = (link.mean(reported.params[terms] @ columns) for columns in (first, second))
    gradient = link.variance(q_a) * first - link.variance(q_b) * second
    se = reported.contrasts(gradient, terms).bse

    arms = [unpenalized.contrasts(columns, terms) for columns in (first, second)]
    se_a, se_b = (arm.bse for arm in arms)
    covariance = (se_a**2 + se_b**2 - unpenalized.contrasts(first - second, terms).bse ** 2) / 2
    means = [link.mean(np.array([arm.estimate, *arm.interval(alpha)])) for arm in arms]
    lower, upper = difference_interval(means[0], means[1], divide(covariance, se_a * se_b))
    estimate = q_a - q_b
    return np.array([estimate, se, np.minimum(lower, estimate), np.maximum(upper, estimate)])
