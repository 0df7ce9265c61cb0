"""Arms that depend on history, leavers, propensities, dropout and regime values."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from pqstats import DataError, DroppedRowsWarning, pql
from tests.support import DEPRESSION, assert_same_fit, three_stages
from tests.validation.designs import two_stage
from tests.validation.real_studies import with_dropout

SWITCH = {"A": "A1 != 'A'", "B": "A1 != 'B'"}


@pytest.fixture
def switching():
    """After drug A the choice is B or C; after B it is A or C. A is best, and C worst."""
    rng = np.random.default_rng(0)
    first = rng.choice(["A", "B"], 400)
    second = np.where(rng.random(400) < 0.5, "C", np.where(first == "A", "B", "A"))
    outcome = pd.Series(second).map({"A": 3.0, "B": 1.0, "C": 0.0}) + rng.standard_normal(400)
    return pd.DataFrame({"A1": first, "A2": second, "x": rng.standard_normal(400), "Y": outcome})


@pytest.mark.parametrize("tailoring", ["1", "A1"])
@pytest.mark.parametrize("available", [None, SWITCH])
def test_a_closed_arm_is_never_recommended_and_never_in_the_maximum(
    switching, tailoring, available
):
    model = pql(
        ["~ 1", "Y ~ A1"], ["A1 ~ 1", f"A2 ~ {tailoring}"], switching, available=[None, available]
    )
    results, means = model.fit(lam=0), switching.groupby(["A1", "A2"]).Y.mean()
    new = pd.DataFrame({"A1": ["A", "B", None]})
    assert results.stage(2).recommend(new).fillna("?").tolist() == ["B", "A", "?"]
    assert_allclose(results.stage(2).predict(new)[:2], means.unstack())
    assert_allclose(results.stage(1).predict(new)[:1], [[means["A", "B"], means["B", "A"]]])
    assert results.stage(2).profiles().contrast.tolist() == ["C vs B", "C vs A"]
    assert model.fit(lam=1e9).stage(2).recommend(new[:2], ties="A").tolist() == ["B", "A"]
    assert "A if A1 != 'A'; B if A1 != 'B'" in str(results.summary())
    assert results.embedded_regimes().names == [f"A1 = {a}; A2 = {b}" for a, b in means.index]
    assert_allclose(results.embedded_regimes().table().estimate, means)
    with pytest.raises(DataError, match="gives 'A', which was closed"):
        results.regime_values(["A", "A"])


def test_closed_arms_with_continuous_tailoring_do_not_depend_on_labels(switching):
    def effects(frame, arms):
        model = pql(["~ 1", "Y ~ A1"], ["A1 ~ 1", "A2 ~ A1 * x"], frame, propensity=[None, "~ x"])
        return model.fit().stage(2).effects(arms=arms)[["effect", "lower", "upper"]]

    renamed = switching.replace({"A2": {"A": "z", "C": "a"}})
    assert_allclose(effects(renamed, ("z", "a")), effects(switching, ("A", "C")), atol=1e-7)


def test_a_small_trial_gets_both_arguments_ready_to_paste(switching):
    model = {"formula": ["~ 1", "Y ~ A1"], "treat": ["A1 ~ 1", "A2 ~ 1"], "data": switching[:16]}
    with pytest.raises(DataError, match="Stage 2: nobody got A2 = 'A' after A1 = 'A'") as error:
        pql(**model)
    design, chance = map(literal_eval, re.findall("available=(.*)", str(error.value)))
    assert (design, chance) == ([None, SWITCH], [None, {}])
    assert (pql(**model, available=design).fit().stage(2).recommend() != switching.A1[:16]).all()
    assert pql(**model, available=chance).fit().stage(2).predict().notna().all(axis=None)


def test_responders_and_non_responders_can_have_different_arms(switching):
    switching["r"] = switching.x > 0
    switching["A2"] = switching.r.map({True: "keep ", False: "switch "}) + ["1", "2"] * 200
    arms = pql(["~ 1", "Y ~ A1"], ["A1 ~ 1", "A2 ~ r"], switching).fit().stage(2).recommend()
    assert arms.str.startswith("keep").equals(switching.r.rename("A2"))


def test_an_arm_missing_from_a_small_group_by_chance_stays_open(trial):
    trial["rare"] = (trial.index < 8) & (trial.A2 == 1)
    assert pql("R2 ~ rare", "A2 ~ O1", trial).fit().predict().notna().all(axis=None)


def test_an_arm_that_is_rare_after_one_treatment_is_not_closed_in_its_subgroups(trial):
    trial["A2"] = np.where((trial.index % 12 == 0) & (trial.O2 > 0), -trial.A1, trial.A1)
    results = pql(["~ 1", "R2 ~ A1 + O2"], ["A1 ~ 1", "A2 ~ 1"], trial).fit()
    assert results.stage(2).predict().notna().all(axis=None)


def test_a_known_probability_of_zero_closes_an_arm(switching):
    chances = switching.assign(
        pA=0.5 * (switching.A1 == "B"), pB=0.5 * (switching.A1 == "A"), pC=0.5
    )
    model = {"formula": ["~ 1", "Y ~ A1"], "treat": ["A1 ~ 1", "A2 ~ 1"]}
    results = pql(data=chances, propensity=[None, ["pA", "pB", "pC"]], **model).fit()
    assert_same_fit(results, pql(data=switching, **model).fit())


def test_patients_may_leave_after_any_stage():
    frame = three_stages(400)
    frame.loc[frame.S2 == 0, ["X2", "A2", "S3", "X3", "A3"]] = np.nan
    frame.loc[frame.S3 == 0, ["X3", "A3"]] = np.nan
    treat, eligible = ["A1 ~ X1", "A2 ~ X2", "A3 ~ X3"], [None, "S2 == 1", "S3 == 1"]
    results = pql(["R1 ~ 1", "~ A1", "Y ~ A2"], treat, frame, eligible=eligible).fit("hard-max")
    frame["V"] = frame.Y
    for rows, formula, arm in [("S3", "V ~ A2 + A3 * X3", "A3"), ("S2", "V ~ A1 + A2 * X2", "A2")]:
        own = frame[frame[rows] == 1]
        ols = smf.ols(formula, own).fit()
        best = np.max([ols.predict(own.assign(**{arm: a})) for a in set(own[arm])], axis=0)
        frame.loc[own.index, "V"] = ols.resid + best
    assert results.nobs == 400
    assert_allclose(results.stage(1).params, smf.ols("I(V + R1) ~ X1 * A1", frame).fit().params)


def test_multinomial_propensities_give_overlap_weights():
    frame = three_stages(400)
    codes = frame.A2.map({"a": 0, "b": 1, "c": 2})
    p = smf.mnlogit("codes ~ X1 + X2", frame.assign(codes=codes)).fit(disp=False).predict()
    weights = 1 / p[np.arange(400), codes] / (1 / p).sum(axis=1)
    fitted, known, weighted = (
        pql("Y ~ X1", "A2 ~ X2", frame, **options).fit()
        for options in ({"propensity": "~ X1 + X2"}, {"propensity": p}, {"weights": weights})
    )
    assert_allclose(fitted.params, weighted.params, atol=1e-8)
    for table in (pd.DataFrame(p), pd.DataFrame(p, columns=list("abc"))[["c", "a", "b"]]):
        assert_same_fit(pql("Y ~ X1", "A2 ~ X2", frame, propensity=table).fit(), known)
    assert_allclose(known.conf_int(), weighted.conf_int(), atol=1e-8)
    assert_allclose(fitted.overlap[["min", "max"]].T, [p.min(axis=0), p.max(axis=0)], atol=5e-4)
    assert "Overlap: fitted propensities from" in str(fitted.summary())


@pytest.mark.parametrize("rule", [lambda d: d.x > 0, lambda d: (d.A2 > 0) | (d.O2 > 0)])
def test_separation_is_an_error(trial, rule):
    with pytest.raises(DataError, match=r"Stage 1: separation.*'x', 'O2' predict 'A2'"):
        pql("R2 ~ O2", "A2 ~ O1", trial.assign(A2=rule), propensity="~ x + O2")


def test_strong_confounding_is_not_mistaken_for_separation():
    frame = three_stages(5000)
    frame["A1"] = np.random.default_rng(1).random(5000) < expit(6 * frame.X1)
    assert pql("Y ~ 1", "A1 ~ 1", frame, propensity="~ X1").fit().overlap["min"].max() == 0


def test_ipw_weights_come_from_the_history_before_each_gap():
    trial = two_stage("0.5 * O2 + 0.3 * A2")
    frame = with_dropout(trial, 500, np.random.default_rng(0))
    frame = frame.assign(early=1 * frame.A2.notna(), late=1 * frame.Y.notna())
    first = smf.logit("early ~ O1 * A1", frame).fit(disp=False)
    second = smf.logit("late ~ O1 * A1 + A2 * (O2 + A1)", frame.query("early == 1")).fit(disp=False)
    complete = frame.dropna()
    weights = 1 / (first.predict(complete) * second.predict(complete))
    results = pql(data=frame, missing="ipw", **trial.model).fit()
    assert_allclose(
        results.params, pql(data=complete, weights=weights, **trial.model).fit().params, atol=1e-8
    )
    assert (results.nobs, results.n_dropped) == (len(complete), 500 - len(complete))
    with pytest.warns(DroppedRowsWarning, match="1 of 501"):
        padded = pql(data=frame.reindex(range(501)), missing="ipw", **trial.model)
    assert_same_fit(padded.fit(), results)
    assert np.isfinite(results.bootstrap(reps=50).conf_int()).all(axis=None)


def test_ipw_allows_a_group_with_no_dropout_and_refuses_one_with_nothing_else(trial):
    some = trial.assign(R2=trial.R2.mask((trial.O2 > 0) & (trial.x > 0.5)))
    assert np.isfinite(pql(data=some, missing="ipw", **DEPRESSION).fit().conf_int()).all(axis=None)
    with pytest.raises(DataError, match=r"Stage 2: .*nobody with a history like theirs"):
        pql(
            ["~ 1", "R2 ~ O1 + x"],
            ["A1 ~ 1", "A2 ~ 1"],
            trial.assign(R2=trial.R2.mask(trial.x > 1)),
            missing="ipw",
        )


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


def test_cross_fitting_finds_that_tailoring_pays():
    trial = two_stage("0.5 * A2 * O2")
    results = pql(data=trial.sample(2000, np.random.default_rng(0)), **trial.model).fit()
    gain = results.cross_fitted_value([1, 1]).contrasts().iloc[0]
    assert 0 < gain.lower < trial.best_value - trial.value_of([1, 1]) < gain.upper
