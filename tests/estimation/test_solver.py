"""The exact solver against a generic convex solver, and its certificate."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pqstats
from pqstats import arrays
from pqstats.estimation import penalized, solver, tuning, working_set
from pqstats.estimation.arms import ArmCoding
from pqstats.estimation.contrasts import Contrasts
from pqstats.estimation.penalties import PenaltyPath
from tests.support import assert_same_fit, three_stages

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def objective(rows, target, weights, point, zero=0.0):
    effects = np.abs(rows @ point)
    return ((point - target) ** 2).sum() + weights @ np.where(effects > zero, effects, 0)


@settings(max_examples=150)
@given(
    unknowns=st.integers(1, 7),
    count=st.integers(1, 60),
    lattice=st.booleans(),
    orders=st.sampled_from([1, 4, 15]),
    top=st.sampled_from([0, 1, 8]),
    seed=st.integers(0, 2**32),
)
def test_objective_is_no_worse_than_cvxpy(unknowns, count, lattice, orders, top, seed):
    rng = np.random.default_rng(seed)
    # Lattice problems are full of repeated rows, zero rows and effects that are exactly zero.
    draw = (lambda size: rng.integers(-1, 2, size) * 1.0) if lattice else rng.standard_normal
    rows, target = draw((count, unknowns)), 2 * draw(unknowns)
    weights = 10 ** rng.uniform(top - orders, top, count)
    ours = solver.ActiveSet(rows[None], target[None]).solve(weights[None])[0]
    z = cp.Variable(unknowns)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z - target) + weights @ cp.abs(rows @ z)))
    try:
        problem.solve(cp.CLARABEL)
    except cp.SolverError:
        # The widest weights defeat the interior-point solver.
        problem.solve(cp.SCS)
    # Our zeros are zero to rounding error, which a weight of 10⁸ must not be allowed to magnify.
    assert (
        objective(rows, target, weights, ours, zero=1e-13)
        <= objective(rows, target, weights, z.value) + 1e-10
    )


def test_warm_starts_along_a_path_equal_cold_ones():
    rng = np.random.default_rng(0)
    rows, target = rng.standard_normal((30, 80, 5)), rng.standard_normal((30, 5))
    weights, warm = 1 / np.einsum("bkq,bq->bk", rows, target) ** 2, solver.ActiveSet(rows, target)
    for lam in [1e-4, 1e-3, 1e-2, 1.0, 1e-3, 0.0]:
        assert_allclose(
            warm.solve(lam * weights),
            solver.ActiveSet(rows, target).solve(lam * weights),
            atol=1e-9,
        )


def test_problems_searched_in_parts_equal_those_searched_together(monkeypatch):
    rng = np.random.default_rng(0)
    rows, target = rng.standard_normal((30, 80, 5)), rng.standard_normal((30, 5))
    weights = 1e-3 / np.einsum("bkq,bq->bk", rows, target) ** 2
    together = solver.ActiveSet(rows, target).solve(weights)
    # Seven at a time, which leaves a short last part.
    monkeypatch.setattr(solver, "NUMBERS_TOGETHER", 7 * (80 * 5 + 2 * 5 * 5))
    assert_allclose(solver.ActiveSet(rows, target).solve(weights), together, atol=1e-12)


def test_an_uncertified_solution_is_never_returned(trial, monkeypatch):
    monkeypatch.setattr(solver, "_descend", lambda *arguments: None)
    with pytest.raises(pqstats.SolverError, match="could not be certified"):
        pqstats.pql("R2 ~ O1", "A2 ~ O1 + x", trial).fit()


def stage_problem(frame, arms, weights):
    """The design, and one row per subject and pair of arms, built by hand."""
    main = np.column_stack([np.ones(len(frame)), frame.X1, frame.X2])
    tailoring, codes = main[:, [0, 2]], np.vstack([-np.ones(len(arms) - 1), np.eye(len(arms) - 1)])
    effect = [np.kron(tailoring, code) for code in codes]
    given = np.array([effect[arms.index(arm)][i] for i, arm in enumerate(frame.A)])
    pairs = [(effect[b] - effect[a]) / 2 for b in range(len(arms)) for a in range(b)]
    rows = np.column_stack([np.zeros((len(pairs) * len(frame), 3)), np.vstack(pairs)])
    x, root = np.column_stack([main, given]), np.sqrt(weights / weights.mean())
    return x * root[:, None], frame.Y.to_numpy() * root, rows, np.tile(root**2, len(pairs))


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("treatment", ["A2", "A3"])
@pytest.mark.parametrize("lam", [0.002, 0.05])
def test_a_penalized_stage_solves_the_stated_problem(discrete, treatment, lam):
    frame = three_stages(150, discrete=discrete).rename(columns={treatment: "A"})
    weights = np.where(frame.X1 > 0, 2.0, 1.0)
    model = pqstats.pql("Y ~ X1 + X2", "A ~ X2", frame, weights=weights)
    x, y, rows, subjects = stage_problem(frame, sorted(set(frame.A)), weights)
    unpenalized = np.abs(rows @ np.linalg.lstsq(x, y, rcond=None)[0])
    cost, theta = lam * subjects / unpenalized**2, cp.Variable(x.shape[1])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - x @ theta) + cost @ cp.abs(rows @ theta)))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    assert_allclose(model.fit(lam=lam).params, theta.value, atol=1e-6)

    ridge = rows.T * (cost / (2 * unpenalized)) @ rows
    assert_allclose(
        model.fit(lam=lam, solver="lqa").params,
        np.linalg.solve(x.T @ x + ridge, x.T @ y),
        atol=1e-5,
    )


def test_scad_is_a_local_minimum_of_its_objective():
    frame, lam = three_stages(150).rename(columns={"A2": "A"}), 0.15
    x, y, rows, _ = stage_problem(frame, ["a", "b", "c"], np.ones(150))

    def total(theta):
        f = np.abs(rows @ theta)
        middle = (2 * 3.7 * lam * f - f**2 - lam**2) / (2 * 2.7)
        return ((y - x @ theta) ** 2).sum() + np.select(
            [f <= lam, f <= 3.7 * lam], [lam * f, middle], 4.7 * lam**2 / 2
        ).sum()

    results = pqstats.pql("Y ~ X1 + X2", "A ~ X2", frame).fit(penalty="scad", lam=lam)
    theta, steps = results.params.to_numpy(), np.random.default_rng(0).normal(0, 1e-4, (500, 7))
    assert total(theta) < total(results.unpenalized.params.to_numpy()) - 0.1
    assert total(theta) <= min(total(theta + step) for step in steps)


@pytest.mark.parametrize(
    "options",
    [{}, {"lam": 5.0}, {"lam": "cv"}, {"phi": 0}, {"penalty": "scad"}, {"penalize_main": True}],
)
def test_screening_many_subjects_changes_nothing(monkeypatch, options):
    model = pqstats.pql("Y ~ X1", "A2 ~ X2 + X3", three_stages(2500))
    screened = model.fit(**options)
    monkeypatch.setattr(penalized, "SCREEN_ABOVE", 10**9)
    assert_same_fit(screened, model.fit(**options), 1e-7)


@pytest.mark.parametrize("lattice", [True, False])
@pytest.mark.parametrize("power", [0, 2])
@pytest.mark.parametrize("n_main", [0, 2])
def test_a_working_set_solves_the_whole_problem(monkeypatch, lattice, power, n_main):
    # So small a set must grow, by different amounts within the batch, and be chosen afresh.
    monkeypatch.setattr(working_set, "FIRST_SIZE", 3)
    monkeypatch.setattr(working_set, "FIRST_PER_UNKNOWN", 0)
    monkeypatch.setattr(arrays, "SMALLEST_BLOCK", 1)
    rng, batch, unknowns = np.random.default_rng(1), 6, 12 + n_main
    tailoring = rng.standard_normal((batch, 3, 20))
    to_params = np.triu(rng.normal(0, 0.3, (batch, unknowns, unknowns))) + 2 * np.eye(unknowns)
    contrasts = Contrasts(
        ArmCoding(5, 3), np.sign(tailoring) if lattice else tailoring, to_params, n_main
    )
    target = rng.standard_normal((batch, unknowns))
    rows = contrasts.rows(np.arange(len(contrasts))[None])
    lasso = working_set.WorkingSet(contrasts, target, np.full(batch, 1e-10))
    zeros = []
    for _ in range(2):
        weights = rng.integers(3, size=rows.shape[:2]) / np.abs(contrasts.values(target)) ** power
        weights[0, 7] = np.inf
        lasso.weigh(weights.copy())
        for multiple in [1e-4, 1e-3, 1e-2, 0.03, 0.1, 1.0, 10.0, 1e-3]:
            whole = solver.ActiveSet(rows, target).solve(multiple * weights)
            assert_allclose(lasso.solve(multiple), whole, atol=1e-8)
            zeros.extend(~whole.any(axis=1))
    assert any(zeros) and not all(zeros)


@pytest.mark.parametrize("options", [{}, {"phi": 0}, {"penalize_main": True}])
def test_a_path_of_rescaled_weights_equals_fits_weighed_afresh(monkeypatch, options):
    monkeypatch.setattr(tuning, "split_count", lambda *arguments: 1)
    model = pqstats.pql("Y ~ X1", "A2 ~ X2", three_stages(300))
    rescaled = model.fit(lam="cv", **options)
    monkeypatch.setattr(
        PenaltyPath,
        "along",
        lambda path, grid: (
            PenaltyPath(path.fit, path.penalty).solve(np.full(len(path.fit.coef), lam))
            for lam in grid
        ),
    )
    afresh = model.fit(lam="cv", **options)
    assert_allclose(rescaled.record.stages[0].cv_curve, afresh.record.stages[0].cv_curve, 1e-9)
