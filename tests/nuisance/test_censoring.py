import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pqstats.errors import DataError
from pqstats.nuisance.censoring import Censoring, _hazard, _StageCensoring
from pqstats.nuisance.follow_up import SMALL_HISTORY, FollowUp
from pqstats.nuisance.risk_sets import RiskSets
from tests.censored import by_stage, censoring_of, messy, one_stage
from tests.validation.censored_trials import SurvivalSetting

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def transformed(censoring, estimand="rmst"):
    return censoring.transform(censoring.follow_up.outcome(censoring.horizon, estimand))[1]


@pytest.mark.parametrize("cox", [False, True])
def test_without_censoring_it_is_the_truncated_time(cox):
    columns = SurvivalSetting(censoring=0).sample(200, np.random.default_rng(0))
    censoring = censoring_of(columns, 500, cox)
    reached = censoring.follow_up.reached(500)
    assert_array_equal(transformed(censoring), reached * np.minimum(columns["time"], 500))
    assert_array_equal(censoring.carry, 1)


def test_an_event_at_the_horizon_counts_and_a_censoring_there_does_not():
    censoring = Censoring(one_stage([5, 5, 6, 2], [1, 0, 1, 1]), 5)
    assert_array_equal(transformed(censoring, "survival")[0], [0, 1, 1, 0])


def by_definition(follow_up, horizon, weight):
    """Y* and d from the martingale integral, one stratum and censoring time at a time."""
    start = np.where(follow_up.start < horizon, follow_up.start, np.nan)
    y, carry = np.zeros(start.shape), np.ones(start.shape)
    value, given = np.minimum(follow_up.time, horizon), np.where(start >= 0, follow_up.arm, -2)
    for k in reversed(range(len(start))):
        following = np.fmin.reduce(start[k + 1 :], initial=np.inf)
        goes_on = np.isfinite(following)
        end = np.fmin(following, np.minimum(follow_up.time, horizon))
        lost = ~follow_up.event & (follow_up.time < horizon) & ~goes_on
        y[k] = y[k + 1] if k + 1 < len(start) else 0
        for history in np.unique(given[: k + 1, start[k] >= 0], axis=1).T:
            who = (history == given[: k + 1].T).all(axis=1)
            times = np.unique(end[who & lost])
            stays = [who & (start[k] <= u) & (u < end) for u in times]
            m = np.zeros(len(times) + 1)
            for j in reversed(range(len(times))):
                later = lost | (stays[j + 1] if j + 1 < len(times) else False)
                m[j] = np.average(np.where(later, m[j + 1], value), weights=weight * stays[j])
            g, integral = np.ones(len(end)), np.zeros(len(end))
            for u, stay, mean in zip(times, stays, m):
                leave = who & lost & (end == u)
                hazard = weight @ leave / (weight @ (stay | leave))
                g[stay | leave] *= 1 - hazard
                integral += mean * (leave - hazard * (stay | leave)) / g
            y[k, who] = (~lost * value / g + integral)[who]
            carry[k, who & goes_on] = 1 / g[who & goes_on]
        value = np.where(start[k] >= 0, y[k], value)
    return y, carry


def test_it_is_the_martingale_formula():
    follow_up, weight = messy(0, 3000), np.random.default_rng(1).uniform(0.2, 3, 3000)
    censoring = Censoring(follow_up, 10, weight)
    y, carry = by_definition(follow_up, 10, weight)
    assert_allclose(transformed(censoring), y, atol=1e-9)
    assert_allclose(censoring.carry, carry)


@quick
@given(st.integers(0, 10**6), st.integers(2, 60), st.booleans())
def test_tiny_strata_keep_the_identities(seed, n, cox):
    follow_up, rng = messy(seed, n), np.random.default_rng(seed)
    horizon = follow_up.largest_horizon(10)
    assume(horizon > 0)
    terms = list(rng.lognormal(size=(3, 2, n))) if cox else None
    censoring = Censoring(follow_up, horizon, rng.uniform(0.1, 2, n), terms)
    outcome = follow_up.outcome(horizon, "rmst")
    rewards, y = censoring.transform(outcome)
    inverse_g = np.vstack([np.ones(n), censoring.carry.cumprod(axis=0)[:-1]])
    assert_allclose((inverse_g * rewards).sum(axis=0), y[0], atol=1e-8, equal_nan=False)
    hidden = np.where(follow_up.lost(horizon), 1e3, 2 * outcome + 7)
    assert_allclose(censoring.transform(hidden)[1][0], 2 * y[0] + 7, atol=1e-7)


def test_whole_weights_are_copies():
    study, copies = messy(2, 400), np.random.default_rng(2).integers(1, 4, 400)
    rows = np.repeat(np.arange(400), copies)
    copied = FollowUp(study.time[rows], study.event[rows], study.start[:, rows], study.arm[:, rows])
    weighted = transformed(Censoring(study, 9, 0.1 * copies))
    assert_allclose(weighted[:, rows], transformed(Censoring(copied, 9)), atol=1e-9)


def test_the_grid_of_risks_adds_no_bias():
    """Weightless rows take every path that censoring can give one patient."""
    rng, paths = np.random.default_rng(3), np.arange(2.0, 10)
    end = np.r_[rng.integers(0, 12, 300), paths]
    lost = np.r_[rng.random(300) < 0.4, paths < 9]
    entry = np.r_[np.zeros(300), np.full(8, 2)]
    weight, log_risk = np.r_[np.ones(300), np.zeros(8)], np.r_[rng.normal(size=300), [0.83] * 8]
    lost[end == 11] = False
    sets = RiskSets(entry, end, lost, np.zeros(308, dtype=int))
    y = _StageCensoring(sets, weight, log_risk).transform(end, np.array([]))[300:]
    hazard = _hazard(sets, weight, np.exp(log_risk))[sets.censored_in[-7:]]
    staying = np.r_[1, np.exp(-np.exp(0.83) * hazard.cumsum()), 0]
    assert -np.diff(staying) @ y == pytest.approx(9, abs=1e-10)


@pytest.mark.parametrize("horizon", [20, 1000])
def test_cox_removes_the_bias_that_kaplan_meier_leaves(horizon):
    setting = SurvivalSetting(((0, 0), (0, 0)), 1.0, 0.3, 1.5, horizon, 0.55, 0.4)
    columns = setting.sample(60_000, np.random.default_rng(4))
    errors = []
    for cox in (True, False):
        y, stages = transformed(censoring_of(columns, horizon, cox)), []
        for y_k, z, q in zip(y, by_stage(columns, "z"), setting.truth()[1]):
            x = np.array([np.ones(len(z)), z])[:, ~np.isnan(z)]
            scores = x * (y_k[~np.isnan(z)] - q[:2] @ x)
            stages.append(scores.sum(axis=1) / np.linalg.norm(scores, axis=1))
        errors.append(np.abs(stages).max())
    assert errors[0] < 3.5 and errors[1] > 10


def test_a_horizon_past_follow_up_names_the_largest():
    follow_up = one_stage([3, 8, 8, 4, 9.5], [1, 1, 0, 1, 0], np.array([0, 0, 0, 1, 1]))
    with pytest.raises(DataError, match=r"largest horizon that works is 8\.0"):
        Censoring(follow_up, 9)
    assert one_stage([3, 8], [0, 1]).largest_horizon() == np.inf


@quick
@given(st.integers(0, 10**6), st.integers(5, 400))
def test_no_longer_horizon_works(seed, n):
    follow_up = messy(seed, n)
    largest = follow_up.largest_horizon(15)
    follow_up.require_support(largest)
    for horizon in np.arange(largest + 0.5, 15, 1.0):
        with pytest.raises(DataError, match="largest horizon"):
            follow_up.require_support(horizon)


@pytest.mark.parametrize("size", [SMALL_HISTORY - 1, SMALL_HISTORY])
def test_only_a_small_later_history_borrows(size):
    time, second = np.r_[[4.0] * size, 3, 6, 12], np.r_[[0] * size, 1, 1, 1]
    start = np.array([0 * time, 0 * time + 1])
    follow_up = FollowUp(time, second == 1, start, np.array([0 * second, second]))
    if size < SMALL_HISTORY:
        censoring = Censoring(follow_up, 10)
        assert censoring.n_borrowed == size
        assert_allclose(transformed(censoring)[:, :size], (6 + 10) / 2)
    else:
        with pytest.raises(DataError, match=r"Stage 2.* works is 4\.0"):
            Censoring(follow_up, 10)
