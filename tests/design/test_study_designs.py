"""Arms that depend on history, and patients who leave."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from pqstats import DataError, pql
from tests.support import assert_same_fit, three_stages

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
