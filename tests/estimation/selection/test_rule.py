import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import orth

from pqstats.estimation.selection.noise import Clustered, Independent, Weighted
from pqstats.estimation.selection.path import (
    first_entry,
    fit_path,
    path_multipliers,
)
from pqstats.estimation.selection.rule import choose_penalty
from pqstats.estimation.selection.subspaces import Subspaces
from tests.estimation.selection.designs import awkward_trial, formula_stage, numeric_stage, rule_for

FORMULA = "A * (x * z + g * x + u + copy)"


def cluster_scores(x, y, weight, cluster):
    members = cluster[:, None] == np.unique(cluster)
    return lambda params: (x * weight * (y - params @ x)) @ members


def weighted_rule(formula, data, clustered=False):
    terms, x, names = formula_stage(formula, data)
    y, w = data.Y.to_numpy(), data.w.to_numpy()
    noise = Weighted(len(y), w.sum(), x * w)
    if clustered:
        noise = Clustered(noise, cluster_scores(x, y, w, data.site.to_numpy()))
    return choose_penalty(Subspaces(terms, x * np.sqrt(w), y * np.sqrt(w)), noise), x, names


def simple_trial(seed, n, p, tailoring=0.8):
    rng = np.random.default_rng(seed)
    covariates, arm = rng.normal(size=(n, p)), rng.integers(2, size=n)
    y = covariates[:, 1] + (2 * arm - 1) * (0.1 + tailoring * covariates[:, 0])
    return *numeric_stage(covariates, arm), y + rng.normal(size=n)


def test_fitted_values_agree_with_cvxpy_on_subspaces_built_from_their_definition():
    data = awkward_trial(0)
    penalty, x, names = weighted_rule(FORMULA, data)
    rows, y = (x * np.sqrt(data.w.to_numpy())).T, (data.Y * np.sqrt(data.w)).to_numpy()
    term = penalty.space.terms.term
    free = rows[:, [names[t] <= {"A"} for t in term]]
    fitted, cost = free @ cp.Variable(free.shape[1]), 0
    for g, name in enumerate(names):
        if name - {"A"}:
            lower = np.array([names[t] < name or names[t] <= {"A"} for t in term])
            below, both = orth(rows[:, lower]), orth(rows[:, lower | (term == g)])
            basis = orth(both - below @ (below.T @ both), rcond=1e-8)
            b = cp.Variable(basis.shape[1])
            fitted = fitted + basis @ b
            lasso = penalty.se[g] * np.sqrt(b.size) * cp.norm(b)
            cost += penalty.strength[g] * (lasso + cp.sum_squares(b) / 2)
    cp.Problem(cp.Minimize(cp.sum_squares(y - fitted) / 2 + cost)).solve(solver="CLARABEL")
    # cvxpy's own accuracy.
    assert_allclose(rows @ penalty.fit().params, fitted.value, atol=1e-3)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("seed, n", [(0, 240), (1, 240), (2, 45), (3, 30)])
def test_the_fit_ignores_order_units_origins_levels_and_labels(seed, n, clustered):
    data = awkward_trial(seed, n)
    recoded = data.sample(frac=1, random_state=0).assign(
        x=lambda d: 50 - 7 * d.x,
        z=lambda d: 1e-4 * (d.z + 3),
        u=lambda d: 2 - d.u,
        g=lambda d: pd.Categorical(d.g, list("rpq")),
        A=lambda d: d.A.map({"a": "2", "b": "3", "c": "1"}),
        Y=lambda d: 1000 - 20 * d.Y,
        w=lambda d: 13 * d.w,
    )
    penalty, x, names = weighted_rule(FORMULA, data, clustered)
    other, other_x, other_names = weighted_rule(
        "(copy + u + x * g + z * x) * A", recoded, clustered
    )
    fit, refit = penalty.fit(), other.fit()
    assert dict(zip(names, fit.kept)) == dict(zip(other_names, refit.kept))
    assert_allclose(
        (1000 - refit.params @ other_x) / 20, (fit.params @ x)[recoded.index], atol=1e-7
    )


def test_terms_leave_whole_and_a_kept_term_keeps_its_margins():
    penalty, _, names = weighted_rule(FORMULA, awkward_trial(0))
    fit, term = penalty.fit(20.0), penalty.space.terms.term
    kept = {name for name, is_kept in zip(names, fit.kept) if is_kept}
    assert {"A", "x", "z"} in kept
    assert {"A", "g", "x"} not in kept
    assert all(name in kept for name in names if any(name < higher for higher in kept))
    assert not fit.params[~fit.kept[term]].any()


def test_the_intercept_and_the_treatment_are_not_penalized():
    terms, x, y = simple_trial(0, 100, 6)
    residual = y - rule_for(terms, x, y).fit().params @ x
    assert_allclose(x[terms.unpenalized] @ residual, 0, atol=1e-10)


def test_counts_give_the_fit_of_repeated_rows():
    terms, x, y = simple_trial(2, 120, 6)
    drawn = np.random.default_rng(0).integers(120, size=120)
    root = np.sqrt(np.bincount(drawn, minlength=120))
    expected = rule_for(terms, x[:, drawn], y[drawn]).fit().params
    assert_allclose(rule_for(terms, x * root, y * root).fit().params, expected, atol=1e-10)


def test_noise_levels_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    cluster, w = np.repeat(np.arange(40), 8), rng.uniform(0.2, 3, 320)
    terms, x = numeric_stage(rng.normal(size=(40, 1))[cluster], cluster % 2)
    y = rng.normal(size=40)[cluster] + rng.normal(size=320)
    space = Subspaces(terms, x * np.sqrt(w), y * np.sqrt(w))
    coef, rank = space.least_squares()
    model = sm.WLS(y, x.T, w)
    classical, robust = model.fit(), model.fit(cov_type="cluster", cov_kwds={"groups": cluster})
    assert_allclose(space.params(coef), classical.params)
    inverse = classical.normalized_cov_params
    weighted_cov = classical.scale / w.mean() * inverse @ (x * w**2) @ x.T @ inverse
    weighted = Weighted(320, w.sum(), x * w)
    # Every other term is marginal to A:x, so its coordinate over its SE is its t statistic.
    for noise, se in [
        (Independent(320), classical.bse[3]),
        (weighted, np.sqrt(weighted_cov[3, 3])),
        (Clustered(weighted, cluster_scores(x, y, w, cluster)), robust.bse[3]),
    ]:
        statistic = coef[3] / np.sqrt(noise.variance(space, coef, rank)[3])
        assert_allclose(statistic, classical.params[3] / se)


def test_finds_the_tailoring_variable_among_a_thousand():
    terms, x, y = simple_trial(0, 300, 1000)
    penalty = rule_for(terms, x, y)
    fit = penalty.fit()
    assert fit.params[1002] == pytest.approx(0.8, abs=0.2)
    assert penalty.se[1002] == pytest.approx(1, abs=0.15)
    assert fit.kept[terms.tailoring].sum() < 30


@pytest.mark.parametrize("n", [12, 100])
@pytest.mark.parametrize("intercept, slope", [(0, 0), (5, 0), (5, 2)])
def test_a_response_without_noise_is_fitted_exactly(n, intercept, slope):
    terms, x, _ = simple_trial(0, n, 3)
    truth = np.array([intercept, 0, 0, 0, 0, slope, 0, 0])
    assert_allclose(rule_for(terms, x, truth @ x).fit().params, truth, atol=1e-4)


def test_constant_columns_leave_and_a_stage_may_have_no_candidates():
    rng = np.random.default_rng(0)
    arm, y = rng.integers(2, size=50), rng.normal(size=50)
    bare = rule_for(*numeric_stage(np.empty((50, 0)), arm), y).fit()
    assert_allclose(bare.params[1], (y[arm == 1].mean() - y[arm == 0].mean()) / 2)
    fit = rule_for(*numeric_stage(np.tile([0, 3.1], (50, 1)), arm), y).fit()
    assert_allclose(fit.params[fit.kept], bare.params)


def test_the_path_runs_from_no_tailoring_through_the_rule():
    terms, x, y = simple_trial(0, 200, 8)
    penalty = rule_for(terms, x, y)
    multipliers, entry = path_multipliers(penalty), first_entry(penalty)
    fits = dict(zip(multipliers, fit_path(penalty, multipliers)))
    assert_allclose(fits[1.0].params, penalty.fit().params, atol=1e-10)
    assert not fits[multipliers[0]].size[terms.tailoring].any()
    assert not penalty.fit(entry * 1.0001).size[terms.tailoring].any()
    assert penalty.fit(entry * 0.9999).size[terms.tailoring].any()


def test_the_strength_follows_its_formula_where_terms_are_orthogonal():
    terms, _ = numeric_stage(np.zeros((2, 4)), np.arange(2))
    z = np.array([0, 0.5, 6, -1, 2, 0, 0.2, -3, 1, 40])
    # An eleventh coordinate holds the residuals, whose variance on 90 df is then 1.
    space = Subspaces(terms, np.eye(10, 11), np.append(z, np.sqrt(90)))
    penalty = choose_penalty(space, Independent(100))
    for family in (slice(1, 5), slice(6, 10)):
        size = np.maximum(abs(z[family]) - np.sqrt(np.log(9)), 0)
        weight = 1 / (1 + size**2)
        strength = 0.4 * np.log(5) * weight / np.average(z[family] ** 2, weights=weight) ** 1.5
        shrunk = np.sign(z[family]) * np.maximum(abs(z[family]) - strength, 0) / (1 + strength)
        # The least ridge moves the solution by a millionth.
        assert_allclose(penalty.fit().params[family], shrunk, rtol=1e-5)
