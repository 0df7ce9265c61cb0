import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.duration.survfunc import SurvfuncRight

from pqstats.errors import DataError
from pqstats.nuisance.censoring import Censoring
from pqstats.nuisance.follow_up import FollowUp
from pqstats.regimes.curves import MOST_TIMES, survival_curves
from tests.censored import censoring_of, one_stage
from tests.validation.censored_trials import SurvivalSetting


def always(follow_up, arm=1):
    return np.where(follow_up.arm < 0, 1, 2.0 * (follow_up.arm == arm))[None]


@pytest.mark.parametrize("weighted", [False, True])
def test_one_stage_is_kaplan_meier(weighted):
    rng = np.random.default_rng(0)
    time, event, arm = rng.integers(1, 30, 900), rng.random(900) < 0.6, rng.integers(2, size=900)
    weight, on = rng.uniform(1, 1 + 3 * weighted, 900), arm == 1
    follow_up = one_stage(time, event, arm)
    curves = survival_curves(Censoring(follow_up, 20, weight), always(follow_up))
    expected = SurvfuncRight(time[on], event[on], freq_weights=weight[on] if weighted else None)
    assert_allclose(curves.survival[0], [1, *expected.surv_prob[:20]])
    assert_array_equal(curves.at_risk[0], [np.sum(time[on] >= t) for t in range(21)])
    assert 0.98 < curves.lower[0, 0] < curves.upper[0, 0] == 1
    if not weighted:
        assert_allclose(curves.se[0, 1:], expected.surv_prob_se[:20], rtol=0.01)


@pytest.mark.parametrize("cox", [False, True])
def test_curves_meet_the_values_and_the_truth(cox):
    setting = SurvivalSetting(censoring=1, by_covariate=1.5 * cox, horizon=20)
    censoring = censoring_of(setting.sample(20_000, np.random.default_rng(1)), 20, cox)
    ratios = always(censoring.follow_up)
    curves = survival_curves(censoring, ratios, alpha=0.001)
    survival, rmst = (
        np.average(
            censoring.transform(censoring.follow_up.outcome(20, estimand))[1][0],
            weights=ratios[0].prod(axis=0),
        )
        for estimand in ("survival", "rmst")
    )
    assert curves.survival[0, -1] == pytest.approx(survival)
    assert curves.survival[0, :-1] @ np.diff(curves.time) == pytest.approx(rmst)
    truth = setting.survival([1, 1], curves.time)
    assert np.all((curves.lower <= truth) & (truth <= curves.upper))
    assert np.max(curves.upper - curves.lower) < 0.07


def test_copies_in_one_cluster_add_no_precision():
    columns = SurvivalSetting().sample(800, np.random.default_rng(2))
    tripled = {name: np.tile(values, 3) for name, values in columns.items()}
    once, thrice = censoring_of(columns, 1000), censoring_of(tripled, 1000)
    single = survival_curves(once, always(once.follow_up))
    cluster = np.tile(np.arange(800), 3)
    clustered = survival_curves(thrice, always(thrice.follow_up), cluster=cluster)
    assert len(single.time) == MOST_TIMES and np.all(np.diff(single.survival) <= 0)
    assert_allclose(clustered.se, single.se, rtol=0.005, atol=1e-12)
    assert_allclose(clustered.lower[0, -1], single.lower[0, -1], atol=1e-3)


def test_patients_are_at_risk_until_they_leave_the_regime():
    start, arm = (
        np.array([[0, 0, 0, 0], [2, 2, np.nan, 1]]),
        np.array([[1, 1, 1, 0], [1, 0, -1, 1]]),
    )
    follow_up = FollowUp(np.array([9.0, 9, 4, 9]), np.ones(4, bool), start, arm)
    censoring, ratios = Censoring(follow_up, 8), always(follow_up)
    curves = survival_curves(censoring, ratios, np.array([0, 3, 5]))
    assert_array_equal(curves.at_risk, [[3, 2, 1]])
    with pytest.raises(DataError, match="from 0 to the horizon of 8"):
        survival_curves(censoring, ratios, np.array([9]))
    with pytest.raises(DataError, match="No patient followed"):
        survival_curves(censoring, 0 * ratios)
