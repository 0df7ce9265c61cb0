"""Joint tests against statsmodels and their formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import pqstats

TREATMENT_TERMS = "A2 = 0, A2:x = 0, A2:age = 0"


def fit(frame, groups=None, **options):
    model = pqstats.pql("R2 ~ x + age", "A2 ~ x + age", frame, groups=groups)
    return model.fit(**options)


def test_the_wald_test_is_statsmodels(trial):
    ols = smf.ols("R2 ~ x + age + A2 + A2:x + A2:age", trial).fit(cov_type="HC3", use_t=True)
    theirs = ols.f_test(TREATMENT_TERMS)
    ours = fit(trial, ci="wald", cov_type="HC3").wald_test(TREATMENT_TERMS)
    assert [ours.fvalue, ours.pvalue] == pytest.approx([theirs.fvalue, theirs.pvalue])


def test_the_default_is_hotellings_on_the_constraints_degrees_of_freedom(trial):
    ols = smf.ols("R2 ~ x + age + A2 + A2:x + A2:age", trial).fit(cov_type="HC2", use_t=True)
    slopes = np.linalg.pinv(ols.model.exog)[3:]
    lengths = (slopes * np.linalg.solve(slopes @ slopes.T, slopes)).sum(axis=0)
    eta = 3 * 4 / (2 * lengths**2 / (1 - ols.get_influence().hat_matrix_diag)).sum()
    results = fit(trial)
    ours = results.wald_test(TREATMENT_TERMS)
    assert ours.df_denom == pytest.approx(eta - 2)
    assert ours.fvalue == pytest.approx(ols.f_test(TREATMENT_TERMS).fvalue * (eta - 2) / eta)
    # Neither the way of writing the hypothesis nor a repeated constraint matters.
    again = results.wald_test("A2 + 40*A2:age = 0, A2:x = A2:age, A2:x = 0, 2*A2:x = 0")
    assert again.pvalue == pytest.approx(ours.pvalue)


def test_equal_clusters_have_one_degree_of_freedom_each_less_one(trial):
    frame = pd.concat([trial[:20].assign(site=k, R2=trial.R2[k::10].to_numpy()) for k in range(10)])
    inference = fit(frame, groups="site").record.inference
    for source in (inference, inference.without_rows()):
        assert source.joint_df(np.eye(7)[4:], 3, slice(None))[0] == pytest.approx(9)


def test_a_heavy_tailed_covariate_leaves_many_terms_their_power(shared):
    actg, rng = shared("data/ACTG175.csv"), np.random.default_rng(0)
    terms = "age + wtkg + hemo + homo + drugs + karnof + oprior + z30 + preanti + race"
    terms += " + cd40 + cd80"
    age, rejected = (actg.age - actg.age.mean()) / actg.age.std(), []
    for size in (0, 30) * 10:
        arms = rng.permutation(actg.arms)
        planted = size * age * (1.0 * (arms == 1) - (arms == 2))
        frame = actg.assign(arms=arms, y=actg.cd420 + planted)
        results = pqstats.pql(f"y ~ {terms}", f"arms ~ {terms}", frame).fit()
        tailoring = np.eye(len(results.params))[["]:" in name for name in results.params.index]]
        rejected.append(results.wald_test(tailoring).pvalue < 0.05)
    assert sum(rejected[::2]) <= 2 and sum(rejected[1::2]) >= 9


def test_an_earlier_stage_keeps_the_floor_however_far_apart_the_later_arms_are():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice([-1, 1], (400, 2)), columns=["A1", "A2"])
    frame["y"] = 50 * frame.A2 + rng.standard_normal(400)
    inference = pqstats.pql(["~ 1", "y ~ 1"], ["A1", "A2"], frame).fit().record.inference
    first, second = np.eye(5)[1:3], np.eye(5)[3:]
    assert [inference.joint_df(rows, 2, slice(None))[1] for rows in (first, second)] == [1, 0]
