"""A stratified Cox model of the time to censoring, with delayed entry and sampling weights.

Row i has the relative risk ρᵢ = exp(β'xᵢ). With Efron's (1977, JASA 72) handling of ties, β
maximises

    Σ_censored [ wᵢ·β'xᵢ − w̄·ln(Σ_stayers w·ρ + fᵢ·Σ_tied w·ρ) ] − ridge·Var(β'x)/2,

where the inner sums are over i's risk set, w̄ is the mean weight of the d rows censored in it, and
f is 1/d, 2/d, …, 1 for those rows.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array
from pqstats.errors import DataError
from pqstats.nuisance.risk_sets import RiskSets

# A stage often has so few censorings that a term separates them, and β would be infinite. This
# prior holds a quarter of one censoring's information. It also settles the terms that are constant
# within strata, such as treatments.
RIDGE = 0.25
# Combinations of standardized terms with less variance than this are collinear.
COLLINEAR = 1e-10
# A step's gain in log likelihood, below which the next step's would be rounding error.
CONVERGED = 1e-8
# A step moves no log risk by more than this, so that no trial point overflows.
LARGEST_STEP = 5.0
MOST_STEPS = 100


def log_relative_risk(sets: RiskSets, terms: Array, weight: Array, ridge: float = RIDGE) -> Array:
    """β'x (rows,), centred, for `terms` (terms, rows) and positive weights (rows,)."""
    log_risk = np.zeros(len(weight))
    if not len(sets.censored_rows):
        return log_risk
    weight = weight / weight.mean()
    x = _whitened(terms, weight)
    if not len(x):
        return log_risk
    likelihood = _PartialLikelihood(sets, x, weight, ridge)
    coef, step, best = np.zeros(len(x)), np.zeros(len(x)), -np.inf
    for _ in range(MOST_STEPS):
        value, score, information = likelihood.at(coef + step)
        if not value >= best - CONVERGED * abs(best):
            step /= 2
            continue
        coef, best, step = coef + step, value, np.linalg.solve(information, score)
        if score @ step < CONVERGED:
            return (coef + step) @ x
        step *= min(1.0, LARGEST_STEP / np.abs(step @ x).max())
    raise DataError(
        "The Cox model of censoring did not converge. Give dropout fewer terms, or transform "
        "those with extreme values."
    )


def _whitened(terms: Array, weight: Array) -> Array:
    """Uncorrelated terms of variance 1, so that units and reference levels do not matter."""
    x, share = terms[np.ptp(terms, axis=1) > 0], weight / len(weight)
    x = x - (x @ share)[:, None]
    x /= np.sqrt(x**2 @ share)[:, None]
    variances, axes = np.linalg.eigh((x * share) @ x.T)
    kept = variances > COLLINEAR
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ x


class _PartialLikelihood:
    def __init__(self, sets: RiskSets, x: Array, weight: Array, ridge: float) -> None:
        self.sets, self.x, self.weight, self.ridge = sets, x, weight, ridge
        self.with_ones = np.vstack([np.ones(len(weight)), x])
        self.observed = x @ (weight * sets.censored)
        # These three have an entry for each censoring, in the order of the sets.
        self.set = np.sort(sets.censored_in)
        tied = np.bincount(self.set)[self.set]
        self.fraction = (np.arange(len(tied)) - self.set.searchsorted(self.set) + 1) / tied
        self.mean_weight = sets.sum_censored(weight)[self.set] / tied

    def at(self, coef: Array) -> tuple[float, Array, Array]:
        """The penalized log likelihood, its score (terms,) and its information (terms, terms)."""
        sets, x = self.sets, self.x
        risk = self.weight * np.exp(coef @ x)
        moments = self.with_ones * risk
        sums = (sets.sum_stayers(moments) * sets.has_stayers).take(self.set, axis=1)
        sums += self.fraction * sets.sum_censored(moments).take(self.set, axis=1)
        hazard, means = self.mean_weight / sums[0], sums[1:] / sums[0]
        expected = sets.accumulate(np.bincount(self.set, hazard, sets.size))
        at_exit = np.bincount(self.set, hazard * self.fraction, sets.size)
        expected[sets.censored_rows] += at_exit[sets.censored_in]
        expected *= risk
        value = (self.observed - self.ridge * coef / 2) @ coef - self.mean_weight @ np.log(sums[0])
        score = self.observed - x @ expected - self.ridge * coef
        information = (x * expected) @ x.T - (means * self.mean_weight) @ means.T
        return value, score, information + self.ridge * np.eye(len(x))
