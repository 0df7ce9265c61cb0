"""The values of named, embedded and learned regimes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from pqstats import DataError, load, pql
from tests.support import three_stages
from tests.validation.designs import two_stage


def test_ipw_and_aipw_values_follow_their_formulas():
    frame = three_stages(400)
    model = pql(
        ["R1 ~ X1", "Y ~ A1 + X3"],
        ["A1 ~ X1", "A3 ~ X3"],
        frame,
        propensity=[{-1: 0.5, 1: 0.5}] * 2,
    )
    second = np.sign(frame.X3)
    first_ok, both_ok = frame.A1 == 1, (frame.A1 == 1) & (second == frame.A3)
    ipw, aipw = (
        model.fit().regime_values([1, second], method=m).table().iloc[0] for m in ("ipw", "aipw")
    )
    assert (ipw.n, ipw.estimate) == pytest.approx(
        (both_ok.sum(), (frame.R1 + frame.Y)[both_ok].mean())
    )
    assert ipw.se == pytest.approx((frame.R1 + frame.Y)[both_ok].sem())

    last = smf.ols("Y ~ A1 + A3 * X3", frame).fit()
    q2 = last.predict(frame.assign(A3=second))
    q1 = (
        smf.ols("V ~ A1 * X1", frame.assign(V=frame.R1 + last.resid + q2))
        .fit()
        .predict(frame.assign(A1=1))
    )
    scores = q1 + 2 * first_ok * (frame.R1 + q2 - q1) + 4 * both_ok * (frame.Y - q2)
    assert aipw.estimate == pytest.approx(scores.mean())


def test_ipw_se_allows_for_the_fitted_propensity():
    frame = three_stages(3000)
    frame["A1"] = np.where(np.random.default_rng(1).random(3000) < expit(frame.X1), 1, -1)
    frame["Y"] += 3 * frame.X1
    value = (
        pql("Y ~ 1", "A1 ~ 1", frame, propensity="~ X1")
        .fit()
        .regime_values(1, method="ipw")
        .table()
        .iloc[0]
    )
    logit = smf.logit("I(1 * (A1 > 0)) ~ X1", frame).fit(disp=False)

    def estimate(gamma):
        return np.average(frame.Y, weights=(frame.A1 > 0) / expit(logit.model.exog @ gamma))

    gamma, weights = logit.params.to_numpy(), (frame.A1 > 0) / logit.predict()
    slope = [(estimate(gamma + step) - estimate(gamma - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    influence = weights * (frame.Y - value.estimate) / weights.sum()
    influence += logit.model.score_obs(gamma) @ logit.cov_params().to_numpy() @ slope
    leverage = weights / weights.sum()
    assert value.se == pytest.approx(np.sqrt((influence**2 / (1 - leverage)).sum()), rel=1e-6)


def test_contrasts_between_regimes(results):
    values = results.embedded_regimes()
    table, contrasts = values.table(), values.contrasts(values.names[0])
    assert_allclose(contrasts.estimate, table.estimate[1:] - table.estimate.iloc[0])
    assert len(values.contrasts()) == 6
    with pytest.raises(DataError, match="Stage 2: 7 is not an arm of 'A2'"):
        results.regime_values([1, 7])
    with pytest.raises(DataError, match="limit of 128 regimes"):
        results.embedded_regimes(by=[["sex", "O1"], ["sex", "O1", "O2"]])


def test_cross_fitting_removes_the_optimism_of_a_regime_fitted_to_noise():
    rng = np.random.default_rng(0)
    names, gains = [f"x{i}" for i in range(15)], []
    for _ in range(20):
        frame = pd.DataFrame(rng.standard_normal((200, 16)), columns=["Y", *names])
        frame["A"] = rng.choice([-1, 1], 200)
        results = pql("Y ~ 1", "A ~ " + " + ".join(names), frame).fit("hard-max")
        in_sample = results.regime_values({"own": results.recommend(), "fixed": 1})
        gains.append(
            [
                v.contrasts("fixed").estimate.item()
                for v in (in_sample, results.cross_fitted_value({"fixed": 1}))
            ]
        )
    optimistic, honest = np.mean(gains, axis=0)
    # Each mean has a Monte Carlo SE of about 0.025.
    assert optimistic > 0.15
    assert abs(honest) < 0.08


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_cross_fitting_survives_a_q_that_extrapolates(family):
    rng, terms = np.random.default_rng(0), " + ".join(f"x{i}" for i in range(10))
    for _ in range(3):
        df = pd.DataFrame(rng.standard_normal((50, 10))).add_prefix("x")
        df = df.assign(A=rng.permutation([-1, 1] * 25), y=rng.permutation([0, 0, 0, 1, 1] * 10))
        fit = pql("y ~ 1", f"A ~ {terms}", df, family=family).fit()
        value = fit.cross_fitted_value(folds=2).table().iloc[0]
        # Every regime's value is 0.4, and the mean of 25 such outcomes has an SE of 0.1.
        assert abs(value.estimate - 0.4) < 0.3 and value.se < 0.25


def test_cross_fitting_finds_that_tailoring_pays():
    trial = two_stage("0.5 * A2 * O2")
    results = pql(data=trial.sample(2000, np.random.default_rng(0)), **trial.model).fit()
    gain = results.cross_fitted_value([1, 1]).contrasts().iloc[0]
    assert 0 < gain.lower < trial.best_value - trial.value_of([1, 1]) < gain.upper


def test_a_rule_that_assigns_to_its_frame_changes_no_other(trial):
    def centred(frame):
        frame["age"] -= 45
        return np.where(frame.age > 0, 1, -1)

    results = pql("R2 ~ age", "A2 ~ age", trial).fit()
    values = results.regime_values({"first": [centred], "second": [centred]}).table().estimate
    assert_allclose(
        values, results.regime_values([np.where(trial.age > 45, 1, -1)]).table().estimate.item()
    )


def test_a_rule_on_a_column_that_was_not_saved_is_explained(trial, tmp_path):
    pql("R2 ~ O1", "A2 ~ O1", trial).fit().save(tmp_path / "fit.pkl")
    with pytest.raises(DataError, match=r"Stage 1: the rule failed.*'age'.*an arm per row"):
        load(tmp_path / "fit.pkl").regime_values([lambda frame: np.sign(frame.age - 45.5)])


def test_an_outcome_that_is_a_comparison_is_no_stratum(trial):
    results = pql("I(O2 == 1) ~ 1", "A1 ~ 1", trial, family="binomial").fit()
    with pytest.raises(DataError, match="by='O2' is not known before"):
        results.embedded_regimes(by="O2")
