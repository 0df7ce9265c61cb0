import numpy as np
import pytest
import statsmodels.api as sm

from pqstats.nuisance.censoring import Censoring
from pqstats.nuisance.follow_up import FollowUp
from pqstats.regimes.curves import survival_curves
from pqstats.simulation import cancer
from tests.validation.censored_trials import SurvivalSetting


@pytest.mark.parametrize("estimand", ["rmst", "survival"])
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_truths_are_what_uncensored_patients_show(stages, estimand):
    setting = SurvivalSetting([(0.05, -0.1)] * stages, censoring=0, horizon=20)
    columns = setting.sample(50_000, np.random.default_rng(stages))
    y = np.minimum(columns["time"], 20) if estimand == "rmst" else 1.0 - columns["event"]
    value, coefficients = setting.truth(estimand)
    for k, q in reversed(list(enumerate(coefficients, 1))):
        who = ~np.isnan(columns[f"A{k}"])
        z, x, arm = (columns[f"{name}{k}"][who] for name in "zxA")
        fit = sm.OLS(y[who], np.c_[np.ones(len(z)), z, x, arm, arm * x]).fit()
        assert np.all(np.abs(fit.params - q) < 4 * fit.HC0_se)
        y[who] += np.abs(q[3] + q[4] * x) - arm * (q[3] + q[4] * x)
    assert abs(y.mean() - value) < 4 * y.std() / np.sqrt(len(y))


def test_the_cancer_trial_has_its_true_curve():
    trial = cancer.sample(60_000, np.random.default_rng(0))
    arm = np.nan_to_num([trial["A1"], trial["A2"]], nan=-1).astype(int)
    start = np.array([0 * trial["days"], trial["day2"]])
    follow_up = FollowUp(trial["days"], trial["died"], start, arm)
    censoring = Censoring(follow_up, cancer.HORIZON, terms=[trial["age"][None]] * 2)
    follows = arm == np.array([trial["age"] < 65, trial["marker"]])
    ratios = np.where(follow_up.reached(cancer.HORIZON), 2.0 * follows, 1)
    days = np.array([100, 400, 800, cancer.HORIZON])
    curves = survival_curves(censoring, ratios[None], days)
    rules = (lambda age: age < 65), (lambda marker: marker)
    assert np.all(np.abs(curves.survival - cancer.survival(*rules, days)) < 3.5 * curves.se)
    assert cancer.rmst(*rules) > max(cancer.rmst(a, b) for a in (0, 1) for b in (0, 1)) + 30
