"""A stage's average effect, against statsmodels and finite differences."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from pqstats import pql
from tests.support import THREE_STAGES, three_stages


def test_the_first_stage_of_adhd(shared):
    data = shared("data/adhd.csv")
    model = pql(["~ 1", "y ~ a1 + o22"], ["a1 ~ 1", "a2 ~ o22"], data, eligible=[None, "r == 0"])
    effect = model.fit().stage(1).average_effect().loc["1 - (-1)"]
    assert (effect.estimate, effect.se) == pytest.approx((0.253, 0.209), abs=5e-4)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("terms", ["1", "X1 + A1"])
def test_it_is_ols_among_the_eligible_on_the_rewards_to_come(discrete, terms):
    frame = three_stages(600, discrete=discrete)
    formulas = ["R1 ~ 1", f"~ {terms}", "Y ~ X3"]
    treat = ["A1 ~ 1", "A2 ~ 1", "A3 ~ X3"]
    results = pql(formulas, treat, frame, eligible=THREE_STAGES["eligible"]).fit()
    first = smf.ols("I(R1 + Y) ~ C(A1)", frame).fit(cov_type="HC2", use_t=True)
    second = smf.ols(f"Y ~ A2 + {terms}", frame[frame.S2 == 1]).fit(cov_type="HC2", use_t=True)
    pairs = np.zeros((3, len(second.params)))
    pairs[:, 1:3] = [[1, 0], [0, 1], [-1, 1]]
    for stage, test in [(1, first.t_test([0, 1])), (2, second.t_test(pairs))]:
        expected = np.column_stack([test.effect, test.sd, test.conf_int(0.1), test.pvalue])
        assert_allclose(results.stage(stage).average_effect(0.1), expected, rtol=1e-7)
    assert list(results.stage(2).average_effect().index) == ["b - a", "c - a", "c - b"]


def test_with_clusters_the_se_is_the_jackknife(trial):
    def effect(rows):
        return smf.wls("R2 ~ x + C(A2)", rows, weights=rows.w).fit().params.iloc[1]

    found = pql("R2 ~ x", "A2 ~ 1", trial, groups="site", weights="w").fit().average_effect()
    moves = [effect(trial[trial.site != site]) - effect(trial) for site in trial.site.unique()]
    assert_allclose(found[["estimate", "se"]], [[effect(trial), np.linalg.norm(moves)]], rtol=1e-6)


def test_a_risk_difference_is_standardised_from_the_logit(trial):
    trial["y"] = 1 * (trial.R2 + 2 * trial.x > trial.R2.median())
    logit = smf.glm("y ~ x * A2", trial, family=sm.families.Binomial()).fit()
    risks = [logit.predict(trial.assign(A2=arm)).mean() for arm in (-1, 1)]
    found = pql("y ~ 1", "A2 ~ x", trial, family="binomial").fit().average_effect()
    assert_allclose(found.estimate, np.diff(risks))


def test_differences_of_risks_and_the_risks_stay_in_range():
    frame = pd.DataFrame({"A": [0] * 8 + [1] * 8, "y": [0] * 8 + [1] * 7 + [0]})
    results = pql("y ~ 1", "A ~ 1", frame, family="binomial").fit()
    effect, values = results.average_effect().iloc[0], results.embedded_regimes()
    assert (effect.estimate, effect.upper) == pytest.approx((7 / 8, 1))
    assert values.contrasts(adjust="max-t").lower.item() == -1
    table = values.table()
    assert_allclose(table.estimate, [0, 7 / 8], atol=1e-12)
    assert table.lower.min() >= 0 and table.upper.max() <= 1 and table.upper.min() > 0.1


def test_each_pair_is_compared_where_both_arms_were_open():
    rng = np.random.default_rng(0)
    before = rng.choice(["a", "b"], 300)
    arm = np.where(rng.random(300) < 0.4, "c", np.where(before == "a", "b", "a"))
    frame = pd.DataFrame({"before": before, "A": arm})
    frame["y"] = 5 * (before == "a") + rng.standard_normal(300)
    available = {"a": "before != 'a'", "b": "before != 'b'"}
    # The model leaves out what decided the open arms, and the comparison is fair all the same.
    found = pql("y ~ 1", "A ~ 1", frame, available=available).fit().average_effect()
    assert list(found.index) == ["c - a", "c - b"]
    for row, group in zip(found.itertuples(), "ba"):
        ols = smf.ols("y ~ A", frame[before == group]).fit(cov_type="HC0")
        assert row.estimate == pytest.approx(ols.params.iloc[1])
        # The leverage correction is about 1/60 of the variance.
        assert row.se == pytest.approx(ols.bse.iloc[1], rel=0.05)
