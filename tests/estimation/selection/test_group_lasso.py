from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pqstats.errors import SolverError
from pqstats.estimation.selection import group_lasso
from pqstats.estimation.selection.group_lasso import GroupLasso


def random_problem(seed, rows, groups, widest, correlation, level, ridge):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, widest + 1, groups)))
    design = np.sqrt(1 - correlation) * rng.normal(size=(len(group), rows))
    design += np.sqrt(correlation) * rng.normal(size=rows)
    design[-1] = design[0]
    design /= np.linalg.norm(design, axis=1, keepdims=True)
    truth = 5 * rng.normal(size=len(group)) * (rng.random(groups) < 0.3)[group]
    threshold = level * rng.uniform(0.5, 1.5, groups)
    response = truth @ design + rng.normal(size=rows)
    return GroupLasso(design, response, group, threshold, np.full(groups, ridge))


def assert_optimal(problem, coef):
    score = problem.design @ (problem.response - coef @ problem.design)
    slack = 1e-10 * np.linalg.norm(problem.response)
    for g, (threshold, ridge) in enumerate(zip(problem.threshold, problem.ridge)):
        b, r = coef[problem.group == g], score[problem.group == g]
        if b.any():
            assert np.linalg.norm(r - ridge * b - threshold * b / np.linalg.norm(b)) <= slack
        else:
            assert np.linalg.norm(r) <= threshold + slack


@pytest.mark.parametrize("rows", [15, 80])
@pytest.mark.parametrize("widest", [1, 4])
@pytest.mark.parametrize("correlation", [0, 0.95])
def test_agrees_with_cvxpy(rows, widest, correlation):
    problem = random_problem(0, rows, 20, widest, correlation, 1.0, 0.05)
    b = cp.Variable(len(problem.group))
    objective = cp.sum_squares(problem.response - problem.design.T @ b) / 2
    objective += 0.05 * cp.sum_squares(b) / 2
    objective += sum(t * cp.norm(b[problem.group == g]) for g, t in enumerate(problem.threshold))
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    reference, coef = b.value, problem.solve()
    b.value = coef
    assert objective.value <= best * (1 + 1e-9)
    # cvxpy stops within 1e-8 of the objective, which pins the point to about the root of that.
    assert np.linalg.norm(coef - reference) <= 1e-3 * np.linalg.norm(coef)
    assert 0 < np.count_nonzero(coef) < len(coef)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.sampled_from([3, 20, 100]),
    st.sampled_from([1, 5, 40]),
    st.sampled_from([1, 2, 6]),
    st.sampled_from([0, 0.5, 0.99, 0.9999]),
    st.sampled_from([0, 0.01, 0.3, 2, 100]),
    st.sampled_from([1e-6, 0.1]),
)
def test_is_optimal_from_any_start(seed, rows, groups, widest, correlation, level, ridge):
    problem = random_problem(seed, rows, groups, widest, correlation, level, ridge)
    assert_optimal(problem, problem.solve())
    start = np.random.default_rng(seed).normal(size=len(problem.group))
    assert_optimal(problem, problem.solve(start))


def test_an_uncertified_point_raises(monkeypatch):
    monkeypatch.setattr(group_lasso, "MAX_STEPS", 1)
    with pytest.raises(SolverError, match="optimality conditions"):
        random_problem(0, 50, 20, 3, 0.5, 1.0, 0.1).solve()


def test_a_missing_response_raises():
    problem = random_problem(0, 50, 20, 3, 0.5, 1.0, 0.1)
    with pytest.raises(SolverError, match="optimality conditions"):
        replace(problem, response=problem.response * np.nan).solve()
