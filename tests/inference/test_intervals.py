"""The default interval, its guard and its p-values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import pqstats
from pqstats.inference import assembly
from pqstats.inference.intervals import Contrasts
from tests.support import DEPRESSION, THREE_STAGES, three_stages


def coefficients(results):
    """The `Contrasts` of the last stage's coefficients."""
    return results.record.inference.contrasts(None, results.record.slices[-1])


def test_an_ordinary_row_is_statsmodels_hc2():
    trial = pqstats.load_depression()
    results = pqstats.pql(data=trial, **DEPRESSION).fit()
    ols = smf.ols("R2 ~ O1 + A1 + O2 + A2 + A2:(O1 + A1 + O2)", trial)
    ols = ols.fit(cov_type="HC2", use_t=True)
    for fit in (results, results.unpenalized):
        stage, rows = fit.stage(2), coefficients(fit)
        assert_allclose(stage.conf_int(), ols.conf_int(), rtol=1e-9)
        assert_allclose(rows.interval_se, ols.bse)
        assert (rows.interval_df == ols.df_resid).all()
        assert not (rows.guarded | rows.bias_allowed | rows.stretched(0.05)).any()
    assert_allclose(results.unpenalized.stage(2).pvalues, ols.pvalues, rtol=1e-9)
    assert results.record.inference.contrasts().bias_allowed[:5].all()


def test_the_guard_follows_its_formula():
    weights, excesses = [], []
    for n in range(30, 400, 30):
        rng = np.random.default_rng(n)
        frame = pd.DataFrame({"x": rng.lognormal(size=n), "A": rng.choice([-1, 1], n)})
        frame["y"] = frame.x * rng.standard_normal(n)
        ols = smf.ols("y ~ x + A + A:x", frame).fit()
        slopes, leverage = np.linalg.pinv(ols.model.exog), ols.get_influence().hat_matrix_diag
        nu = (slopes**2).sum(axis=1) ** 2 / (slopes**4 / (1 - leverage)).sum(axis=1)
        nu = np.maximum(nu, 1)
        sandwich, weight = ols.HC2_se**2, np.clip((50 - nu) / 25, 0, 1)
        ratio = ols.HC3_se**2 * (1 - 4 / n) / sandwich
        excess = np.clip(4 * (ratio - 1.005 - 1 / nu - 10 / nu**2), 0, 0.5)
        pull = np.maximum(weight, np.clip(2 - 4 * sandwich / ols.bse**2, 0, 1))
        floored = sandwich + pull * np.maximum((1 + 1 / nu) * ols.bse**2 - sandwich, 0)
        se = np.sqrt(np.maximum(floored, (1 + excess) * sandwich))
        df = 1 / (weight / np.minimum(nu, n - 4) + (1 - weight) / (n - 4))
        margin = stats.t.ppf(0.975, df) * se

        results = pqstats.pql("y ~ x", "A ~ x", frame).fit("hard-max")
        expected = np.column_stack([ols.params - margin, ols.params + margin])
        assert_allclose(results.conf_int(), expected, rtol=1e-8)
        rows = coefficients(results)
        assert_allclose([rows.interval_se, rows.interval_df], [se, df])
        assert (rows.guarded == ((df < n - 4 - 1e-9) | (se**2 > sandwich * (1 + 1e-9)))).all()
        z_margin = rows.normal().interval(0.05)[1] - rows.estimate
        assert_allclose(z_margin, stats.norm.ppf(0.975) * se)
        # A fit saved in format 1 holds no L.
        older = replace(results.record.inference, leveraged=None).contrasts()
        assert_allclose(older.interval_se[1:] ** 2, floored)
        weights += list(weight)
        excesses += list(excess)
    # Each part of the guard was seen off, fading and full.
    for values, top in ((weights, 1), (excesses, 0.5)):
        assert {0, top} < set(values)


def test_an_arm_with_no_events_is_not_certain():
    frame = pd.DataFrame({"A": [-1] * 100 + [1] * 100, "y": [0] * 194 + [1] * 6})
    lower, upper = pqstats.pql("y ~ 1", "A ~ 1", frame).fit().t_test("Intercept - A").conf_int()[0]
    pooled_se = smf.ols("y ~ A", frame).fit().t_test("Intercept - A").sd.item()
    assert upper - lower > 2 * 1.96 * pooled_se


@pytest.mark.parametrize("smallest", [1, 2])
def test_a_tiny_site_gives_no_false_certainty(smallest):
    rng, site = np.random.default_rng(smallest), np.repeat(np.arange(16), [30] * 15 + [smallest])
    frame, rejected = pd.DataFrame({"site": site, "A": np.resize([-1, 1], len(site))}), []
    for _ in range(100):
        model = pqstats.pql("y ~ C(site)", "A ~ 1", frame.assign(y=rng.standard_normal(len(site))))
        results = model.fit("hard-max")
        pvalues = results.wald_test(np.eye(17)[1:-1]).pvalue, results.pvalues.iloc[-2]
        rejected.append(np.less(pvalues, 0.05))
    assert (np.sum(rejected, axis=0) <= 8).all()


def test_a_penalized_zero_is_inside_its_interval():
    results = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit(lam=1e6)
    effect = results.stage(1).t_test("A2 + A2:O1 = 0")
    assert results.unpenalized.t_test("A2 + A2:O1 = 0").pvalue < 0.05
    assert effect.pvalue == 1 and 0 in effect.conf_int()
    assert results.wald_test("A2 + A2:O1 = 0").pvalue == 1
    rows = coefficients(results)
    assert (rows.stretched(0.05) == (results.conf_int() == 0).any(axis=1)).all()
    assert rows.stretched(0.05).any()


@given(st.integers(0, 2**32 - 1), st.floats(0.001, 0.9))
def test_an_interval_excludes_what_its_p_value_rejects(seed, alpha):
    rng = np.random.default_rng(seed)
    estimate, null, *centre = rng.normal(0, 2, (4, 50))
    se, allowance = rng.exponential(0.5, (2, 2, 50))
    df = rng.uniform(1, 60, (2, 50))
    rows = Contrasts(estimate, se[0], np.array(centre), se, df, *allowance, estimate > 0)
    lower, upper = rows.interval(alpha)
    assert ((rows.pvalues(null) < alpha) == ((null < lower) | (null > upper))).all()
    assert (rows.stretched(alpha) == ((lower == estimate) | (upper == estimate))).all()


@pytest.mark.parametrize("df", [np.geomspace(1, 1e6, 5000), np.full(5000, np.inf)])
def test_many_quantiles_are_interpolated_closely(df):
    upper = Contrasts.wald(np.zeros(5000), np.ones(5000), df).interval(0.05)[1]
    assert_allclose(upper, stats.t.ppf(0.975, df), rtol=1e-6)


def test_default_interval_holds_its_parts(results):
    plain = results.model.fit(ci="wald")
    for inner in (plain.unpenalized, results.unpenalized):
        assert (results.conf_int()[0] <= inner.conf_int()[0] + 1e-12).all()
        assert (results.conf_int()[1] >= inner.conf_int()[1] - 1e-12).all()
    assert_allclose(results.bse, plain.bse)
    assert_allclose(results.unpenalized.conf_int(), results.model.fit("hard-max").conf_int())


@pytest.mark.parametrize(
    ("scarce", "lead", "takes_scarce"),
    [(100, 0.9, True), (100, 1.1, False), (470, 0.9, True), (480, 0.9, False), (500, 1, False)],
)
@pytest.mark.parametrize("unit", [1e-90, 1, 1e90])
def test_the_optimistic_fit_favours_an_arm_that_is_less_precise(scarce, lead, takes_scarce, unit):
    """The other arm leads by a multiple of the difference between the two arms' 2·SE(Q)."""
    sizes, rng = np.array([1000 - scarce, scarce]), np.random.default_rng(0)
    frame = pd.DataFrame({"A": np.repeat([0, 1], sizes), "y": rng.standard_normal(1000)})
    frame["y"] -= frame.groupby("A").y.transform("mean")
    se = smf.ols("y ~ 0 + C(A)", frame).fit().bse.to_numpy()
    frame["y"] -= frame.A * max(lead * 2 * (se[1] - se[0]), 1e-6)
    arms = smf.ols("y ~ 0 + C(A)", frame).fit(cov_type="HC2")

    results = pqstats.pql("y ~ 1", "A ~ 1", frame.assign(y=frame.y * unit)).fit()
    value = results.record.inference.contrasts()
    expected = arms.params.iloc[[0, int(takes_scarce)]]
    assert_allclose(value.centre[:, 0] / unit, expected, atol=1e-12)
    assert_allclose(value.se[:, 0] / unit, arms.bse.iloc[[0, int(takes_scarce)]], rtol=0.1)


def test_p_values_tests_and_intervals_agree(results):
    for name, p in results.pvalues[results.pvalues.between(1e-8, 0.999)].items():
        assert results.conf_int(p).loc[name].abs().min() == pytest.approx(0, abs=1e-7)
        test = results.t_test(f"{name} = 0")
        assert float(test.pvalue) == pytest.approx(p)
        assert_allclose(test.conf_int()[0], results.conf_int().loc[name])
        assert results.wald_test(f"{name} = 0").pvalue == pytest.approx(p)


def test_effects_are_t_tests_of_their_contrast(results):
    stage = results.stage(2)
    effect = stage.effects({"O1": 1, "A1": -1, "O2": 1}).iloc[0]
    test = stage.t_test("2*A2 + 2*A2:O1 - 2*A2:A1 + 2*A2:O2")
    expected = [test.effect[0], test.sd[0], *test.conf_int()[0]]
    assert effect[["effect", "se", "lower", "upper"]].tolist() == pytest.approx(expected)


def test_averaged_degrees_of_freedom_change_large_studies_little(monkeypatch):
    model = pqstats.pql(data=three_stages(3000), **THREE_STAGES)
    averaged = model.fit().stage(2).effects()
    monkeypatch.setattr(assembly, "EXACT_DF_CELLS", 10**6)
    exact = model.fit().stage(2).effects()
    assert_allclose(averaged.upper - averaged.lower, exact.upper - exact.lower, rtol=2e-3)
