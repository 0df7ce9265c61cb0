"""Simulated stages for the tests of selection."""

import numpy as np
import pandas as pd
import patsy

from pqstats.estimation.selection.noise import Independent
from pqstats.estimation.selection.rule import choose_penalty
from pqstats.estimation.selection.subspaces import Subspaces
from pqstats.estimation.selection.terms import Terms


def numeric_stage(covariates, arm, n_arms=2):
    """The terms and columns of Y ~ A * (X1 + ...), with sum-coded arms 0, 1, ..."""
    n, p = covariates.shape
    main = np.vstack([np.ones(n), covariates.T])
    codes = np.vstack([-np.ones(n_arms - 1), np.eye(n_arms - 1)])[arm].T
    x = np.vstack([main, (main[:, None] * codes).reshape(-1, n)])
    term = np.r_[np.arange(p + 1), np.repeat(np.arange(p + 1, 2 * p + 2), n_arms - 1)]
    factors = [(), *((j,) for j in range(p))] * 2
    return Terms(term, factors, np.arange(2 * p + 2) > p), x


def formula_stage(formula, data):
    """The terms, columns and term names of a patsy formula whose treatment is A."""
    matrix = patsy.dmatrix(formula, data)
    slices = matrix.design_info.term_slices
    names = [frozenset(factor.name() for factor in term.factors) for term in slices]
    term = np.repeat(np.arange(len(names)), [part.stop - part.start for part in slices.values()])
    tailoring = np.array(["A" in name for name in names])
    return Terms(term, [name - {"A"} for name in names], tailoring), np.asarray(matrix).T, names


def rule_for(terms, x, y):
    return choose_penalty(Subspaces(terms, x, y), Independent(len(y)))


def awkward_trial(seed, n=240):
    """Three unequal arms, one closed to a group; a factor, skew, a repeated column, weights."""
    rng = np.random.default_rng(seed)
    g = rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2])
    arm = rng.choice(list("abc"), n, p=[0.55, 0.25, 0.2])
    arm[(g == "r") & (arm == "c")] = "a"
    x, z, u = rng.normal(size=n), rng.lognormal(size=n), rng.binomial(1, 0.3, n)
    y = x + (g == "q") + (arm == "b") * (0.5 * x * z + u) + rng.normal(size=n)
    columns = {"x": x, "z": z, "u": u, "copy": 1 - u, "g": g, "A": arm, "Y": y}
    return pd.DataFrame(columns).assign(w=rng.uniform(0.3, 3, n), site=rng.integers(30, size=n))
