"""What a stage answers for the study's patients and for new ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.base.model import LikelihoodModelResults, Model

import pqstats
from pqstats import DataError, pql
from tests.support import DEPRESSION, THREE_STAGES, assert_same_fit, three_stages


@pytest.fixture
def stage(trial):
    """With no effect where O1 = -1."""
    trial["A2"] = np.where(trial.A2 > 0, "nor", "mir")
    return pql("R2 ~ age", "A2 ~ C(O1)", trial).fit(lam=5)


def test_it_is_a_statsmodels_model(results, trial):
    assert isinstance(results.model, Model)
    assert isinstance(results.stage(1), LikelihoodModelResults)
    assert results.cov_params().shape == (12, 12)
    assert results.cov_params(np.eye(12)[:1]).item() == pytest.approx(results.bse.iloc[0] ** 2)
    assert_same_fit(pqstats.PQL.from_formula(data=trial, **DEPRESSION).fit(), results)
    assert str(results.model.summary()) == str(results.summary())


def test_predict_effects_profiles_and_recommend_agree():
    frame = three_stages(400, discrete=True)
    stage = pql(data=frame, maximize=False, **THREE_STAGES).fit(lam=0).stage(2)
    q, chosen = stage.predict(), frame.S2 == 1
    assert q[~chosen].isna().all(axis=None)
    assert stage.recommend()[chosen].tolist() == q[chosen].idxmin(axis=1).tolist()
    assert_allclose(stage.effects(arms=("a", "c")).effect, q.a - q.c)
    effects = stage.effects()
    assert_allclose(effects.effect[effects.contrast == "c vs b"], q.c - q.b)
    assert_allclose(stage.fittedvalues, [q.loc[i, arm] for i, arm in frame.A2[chosen].items()])
    profiles = stage.profiles(arms=("c", "b")).set_index(["X2", "A1"])
    groups = (q.c - q.b).groupby([frame.X2, frame.A1])
    assert_allclose(
        profiles[["n", "effect", "unpenalized"]].T, [groups.count(), groups.mean(), groups.mean()]
    )


def test_zeros_are_exact_and_ties_go_where_the_user_says(stage):
    new = pd.DataFrame({"O1": [-1, 1]}, ["p", "q"])
    effects = stage.effects(new)
    assert (effects.effect["p"], effects.zero.tolist()) == (0, [True, False])
    assert not stage.unpenalized.effects(new).zero.any()
    favoured = stage.unpenalized.recommend(new)["p"]
    assert stage.recommend(new).to_dict() == {"p": favoured, "q": "mir"}
    assert stage.recommend(new, ties="nor").tolist() == ["nor", "mir"]
    assert stage.recommend(new, ties="mir").tolist() == ["mir", "mir"]
    assert stage.recommend(new, ties="either").tolist() == ["either", "mir"]


def test_missing_inputs_give_a_missing_answer_on_the_right_row(stage):
    new = pd.DataFrame({"O1": [1, None, -1], "age": [30, 40, None]}, [7, 7, 2])
    assert stage.recommend(new).isna().tolist() == [False, True, False]
    assert stage.effects(new).effect.isna().tolist() == [False, True, False]
    assert stage.predict(new).isna().all(axis=1).tolist() == [False, True, True]
    assert stage.predict(new).index.equals(new.index)
    for rows in (new[1:2], new[:0]):
        assert stage.recommend(rows).count() == stage.effects(rows).effect.count() == 0
        assert stage.predict(rows).shape == (len(rows), 2)
        assert stage.profiles(rows).empty


def test_new_data_errors_name_the_value(stage, trial):
    with pytest.raises(
        DataError, match=r"Stage 1: 'C\(O1\)' holds 3, not among its levels \(-1, 1\)"
    ):
        stage.recommend({"O1": 3})
    with pytest.raises(DataError, match="no column 'age'"):
        stage.predict({"O1": 1})
    with pytest.warns(UserWarning, match=r"outside the range.*upper_bound"):
        assert pql("R2 ~ 1", "A2 ~ bs(x, df=3)", trial).fit().recommend({"x": 99.0}).isna().all()


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x > np.median(x))", "I(w / w.max())"])
def test_a_term_that_depends_on_other_rows_is_not_relearned_from_new_ones(trial, term):
    results = pql("R2 ~ 1", f"A2 ~ {term}", trial).fit()
    assert results.recommend().count() == 200
    with pytest.raises(DataError, match="depends on the other rows"):
        results.recommend(trial[:5])


def test_one_row_gets_the_studys_transforms(trial):
    results = pql("R2 ~ 1", "A2 ~ center(age) + bs(x, df=3) + sex", trial).fit(lam=0)
    assert_allclose(results.predict(trial.iloc[17]), results.predict()[17:18])


def test_a_categoricals_order_sets_the_coding(trial):
    trial["arm"] = pd.Categorical(np.where(trial.A2 > 0, "drug", "placebo"), ["placebo", "drug"])
    results = pql("R2 ~ 1", "arm ~ O1", trial).fit()
    assert list(results.params.index) == ["Intercept", "O1", "arm[S.drug]", "arm[S.drug]:O1"]
    assert_same_fit(results, pql("R2 ~ 1", "A2 ~ O1", trial).fit())


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("discrete", [True, False])
def test_alpha_ties_the_arms_whose_intervals_hold_zero(maximize, discrete):
    frame = three_stages(500, discrete=discrete)
    # Arm c is far ahead for some patients, and level with a for others.
    frame["Y"] -= 2 * (frame.A2 == "c") * (frame.X2 + frame.A1)
    stage = pql(data=frame, maximize=maximize, **THREE_STAGES).fit().stage(2)
    best, tied = stage.recommend().dropna(), {}
    for rival in stage.arms:
        tied[rival] = best == rival
        for arm in set(stage.arms) - {rival}:
            effects = stage.effects(alpha=0.2, arms=(arm, rival)).loc[best.index]
            tied[rival] |= (best == arm) & (effects.lower <= 0) & (effects.upper >= 0)
    unsure = sum(tied.values()) > 1
    assert 0 < unsure.mean() < 1
    assert stage.recommend(alpha=0.2, ties="?").dropna().equals(best.mask(unsure, "?"))
    with pytest.raises(ValueError, match="alpha needs ties"):
        stage.recommend(alpha=0.2)
    assert stage.recommend(alpha=0.2, ties="a").dropna().equals(best.mask(tied["a"], "a"))


@pytest.mark.parametrize(
    "model",
    [
        {"treat": "A2 ~ old(age)"},
        {"treat": "A2 ~ O1", "eligible": "old(age)"},
        {"treat": "A2 ~ O1", "available": {1: "old(age) or O2 != 0"}},
    ],
)
def test_a_function_that_has_changed_gives_no_answer(trial, model):
    cut = [40]
    if "available" in model:
        trial["O2"] = 1 * (trial.A2 > 0) * (trial.age <= 40)
        trial.loc[trial.index % 2 == 0, "O2"] = 1
    own = {"old": lambda age: age > cut[0]}
    results = pql("R2 ~ 1", data=trial, eval_env=own, **model).fit()
    before, cut[0] = results.recommend(trial), 50
    for call in (results.recommend, results.describe_regime, lambda: results.predict(trial)):
        with pytest.raises(DataError, match=r"Stage 1: 'old\(age\).*no longer gives"):
            call()
    cut[0] = 40
    assert results.recommend(trial).equals(before)
