"""Probabilities of treatment and of staying in the study, with their estimation error."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.estimation.basis import orthonormal_span

# Information per row, on orthonormal columns, below which a direction is flat.
FLAT = 1e-7


@dataclass
class LogitModel:
    """A fitted multinomial logit among `levels`, on the study's `rows`."""

    rows: Array
    levels: Array
    x: Array  # (terms, its rows)
    observed: Array  # (levels, its rows) indicators
    probability: Array  # (levels, its rows)

    def derivative(self, by_logit: Array, n_rows: int) -> Array:
        """Turn derivatives in each level's logit into derivatives (parameters, all rows)."""
        mask = np.zeros(n_rows, dtype=bool)
        mask[self.rows] = True
        return spread((by_logit[1:, None] * self.x).reshape(-1, len(self.rows)), mask)

    def score(self, n_rows: int) -> Array:
        """The derivative of the log probability of what was observed."""
        return self.derivative(self.observed - self.probability, n_rows)

    @cached_property
    def information(self) -> Array:
        shares, x = self.probability[1:], self.x
        return np.block(
            [
                [(x * (own * ((i == j) - other))) @ x.T for j, other in enumerate(shares)]
                for i, own in enumerate(shares)
            ]
        )

    @property
    def separated(self) -> bool:
        """Whether the likelihood is flat in some direction, so that it has no maximum."""
        return bool(np.linalg.eigvalsh(self.information)[0] < FLAT * len(self.rows))

    def influence(self, n_rows: int) -> Array:
        # A group in which nobody drops out has no information, and needs none.
        values, vectors = np.linalg.eigh(self.information)
        inverse = (values > FLAT * len(self.rows)) / np.maximum(values, FLAT)
        return vectors * inverse @ vectors.T @ self.score(n_rows)


def fit_logit(rows: Array, x: Array, outcome: Array) -> LogitModel:
    """Fit statsmodels' logit or multinomial logit of `outcome` on the columns `x`."""
    # Imported here to keep ``import pqstats`` quick.
    from statsmodels.discrete.discrete_model import Logit, MNLogit

    levels, codes = np.unique(outcome, return_inverse=True)
    span = orthonormal_span(x)
    model = (Logit if len(levels) == 2 else MNLogit)(codes, span.T, check_rank=False)
    # Plain Newton steps break down under separation. Callers judge that, in their own terms.
    search = {"method": "minimize", "min_method": "trust-exact", "gtol": 1e-11, "maxiter": 100}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        params = model.fit(disp=False, skip_hessian=True, **search).params
        fitted = model.predict(params).T
    probability = np.array([1 - fitted, fitted]) if len(levels) == 2 else fitted
    return LogitModel(rows, levels, span, codes == np.arange(len(levels))[:, None], probability)


def overlap_weights(probability: Array, arm: Array) -> tuple[Array, Array]:
    """Each row's weight (1/p_given) / Σ(1/p), and its log's derivative in each arm's logit."""
    inverse = np.divide(1.0, probability, out=np.zeros_like(probability), where=probability > 0)
    shares = inverse / inverse.sum(axis=0)
    given = arm == np.arange(len(probability))[:, None]
    return shares[arm, np.arange(len(arm))], shares - given
