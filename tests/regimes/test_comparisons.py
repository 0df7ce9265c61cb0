"""The covariance of regimes' values, and joint and simultaneous inference on them."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pqstats import DataError, Summary, load, pool, pql
from pqstats.inference.multiplicity import MaxT
from tests.validation.aims import Design, imputed

HALF = {-1: 0.5, 1: 0.5}
MODEL = {
    "formula": ["~ X", "Y ~ X + A1"],
    "treat": ["A1 ~ 1", "A2 ~ A1"],
    "eligible": [None, "R == 0"],
}


def smart(n=300, seed=0, **design):
    return Design("", n, **design).sample(np.random.default_rng(seed))


def test_ipw_matches_a_weighted_and_replicated_gee():
    frame = smart()
    values = pql(data=frame, propensity=[HALF, HALF], **MODEL).fit().embedded_regimes(method="ipw")
    responders = frame[frame.R == 1]
    long = pd.concat([frame, responders.assign(A2=-responders.A2)]).sort_index()
    regimes = pd.get_dummies(2 * long.A1 + long.A2, dtype=float)
    gee = sm.GEE(long.Y, regimes, long.index, weights=np.where(long.R == 1, 2.0, 4.0)).fit()
    assert_allclose(values.table().estimate, gee.params)

    # The small-sample factor is 1/√(1 − h), with h a patient's share of the regime's weight.
    shares = regimes.mul(gee.model.weights, axis=0).pipe(lambda weights: weights / weights.sum())
    influence = shares.mul(gee.resid, axis=0)
    plain, corrected = (
        x.groupby(level=0).sum() for x in (influence, influence / (1 - shares) ** 0.5)
    )
    assert_allclose(plain.T @ plain, gee.cov_params(), atol=1e-12)
    assert_allclose(values.cov_params(), corrected.T @ corrected, atol=1e-12)


def test_the_test_is_hotellings_form_of_the_wald_statistic():
    values = pql(data=smart(1000, first=0.05), **MODEL).fit().embedded_regimes()
    rows, test = np.diff(np.eye(4), axis=0), values.wald_test()
    gaps = rows @ values.table().estimate
    wald = gaps @ np.linalg.solve(rows @ values.cov_params().to_numpy() @ rows.T, gaps)
    assert test.df_num == 3
    assert test.fvalue == pytest.approx(wald / 3 * test.df_denom / (test.df_denom + 2))


@pytest.mark.parametrize("method", ["ipw", "aipw"])
@pytest.mark.parametrize("propensity", [None, [HALF, HALF]])
def test_a_singular_covariance_is_tested_on_its_rank(method, propensity):
    model = pql(["~ X", "Y ~ X"], ["A1 ~ 1", "A2 ~ R"], smart(), propensity=propensity)
    values = model.fit().embedded_regimes(method=method, by=[None, "R"])
    assert (len(values.names), values.wald_test().df_num) == (8, 5)


def test_a_second_name_for_a_regime_changes_nothing():
    results = pql(data=smart(first=0.1), **MODEL).fit()
    regimes = {"a": [1, 1], "b": [1, -1], "c": [-1, 1]}
    once, twice = (results.regime_values(r) for r in (regimes, {**regimes, "same": [1, 1]}))
    assert twice.wald_test().pvalue == pytest.approx(once.wald_test().pvalue)
    adjusted = twice.contrasts("a", adjust="max-t")
    assert_allclose(adjusted[:2], once.contrasts("a", adjust="max-t"), rtol=2e-3)
    assert adjusted.iloc[2].tolist() == [0, 0, 0, 0, 1]
    assert ("same" in twice.best()) == ("a" in twice.best())


def test_what_cannot_be_compared_is_named():
    frame = smart()
    results = pql(data=frame, **MODEL).fit()
    same = results.regime_values({"a": [1, 1], "b": [1, 1]})
    with pytest.raises(DataError, match="The same patients followed 'a', 'b'"):
        same.wald_test()
    assert same.best() == ["a", "b"] and "Test that" not in str(same.summary())
    assert same.contrasts(adjust="max-t").pvalue.item() == 1
    with pytest.raises(DataError, match=r"nobody followed.*'contrary'"):
        results.regime_values({"a": [1, 1], "contrary": [-frame.A1, 1]})
    few = pql(data=frame, groups=frame.index % 3, **MODEL).fit().embedded_regimes()
    with pytest.raises(DataError, match="singular with 3 clusters"):
        few.wald_test()
    with pytest.raises(ValueError, match="adjust must be"):
        few.contrasts(adjust="holm")
    alone = results.regime_values({"a": [1, 1]})
    assert alone.best() == ["a"] and "*" not in str(alone.summary())


@pytest.mark.parametrize(("count", "tolerance"), [(2, 1e-9), (4, 1e-3), (8, 2e-3), (32, 5e-3)])
def test_max_t_of_independent_means_is_tukeys(count, tolerance):
    first, second = np.triu_indices(count, 1)
    family = MaxT(np.eye(count), np.eye(count)[first] - np.eye(count)[second], sides=2)
    for alpha in (0.05, 0.01):
        z = stats.norm.isf(family.level(alpha) / 2)
        tukey = stats.studentized_range.isf(alpha, count, np.inf) / np.sqrt(2)
        assert z == pytest.approx(tukey, rel=tolerance)


def test_one_sided_max_t_is_dunnetts():
    family = MaxT(np.eye(5), np.eye(5)[1:] - np.eye(5)[0], sides=1)
    z, (shared, weights) = 2.16, np.polynomial.hermite_e.hermegauss(60)
    below = np.average(stats.norm.cdf(np.sqrt(2) * z + shared) ** 4, weights=weights)
    assert family.adjusted(np.array(stats.norm.sf(z))) == pytest.approx(1 - below, abs=5e-4)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.05, 0.2]))
def test_adjusted_intervals_agree_with_their_p_values_and_beat_bonferronis(seed, alpha):
    frame = smart(120, seed, first=0.15, second=0.3)
    values = pql(data=frame, **MODEL).fit().embedded_regimes()
    each, together = values.contrasts(alpha=alpha), values.contrasts(alpha=alpha, adjust="max-t")
    assert ((together.lower * together.upper > 0) == (together.pvalue < alpha)).all()
    assert (together.upper > each.upper).all()
    assert (together.upper < values.contrasts(alpha=alpha / 6).upper).all()
    assert together.equals(values.contrasts(alpha=alpha, adjust="max-t"))
    assert values.table().estimate.idxmax() in values.best(alpha)
    mirrored = pql(data=frame.assign(Y=-frame.Y), maximize=False, **MODEL).fit()
    assert mirrored.embedded_regimes().best(alpha) == values.best(alpha)


def test_best_keeps_ties_and_drops_the_rest():
    values = pql(data=smart(4000, first=-0.3), **MODEL).fit().embedded_regimes()
    assert values.best(0.001) == ["A1 = -1; A2 = -1", "A1 = -1; A2 = 1"]


def test_the_summary_names_the_method_and_what_it_assumes():
    results = pql(data=smart(first=0.3), propensity=[None, "~ X"], **MODEL).fit()
    values = results.regime_values({"<b>&": [1, 1], "=1+1": [-1, 1]}, method="ipw")
    summary = values.summary()
    assert isinstance(summary, Summary)
    for text in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert "by inverse probability weighting" in text
        assert "A1 is assumed to be randomised" in text and "logit model on X" in text
    assert "<b>" not in summary.as_html() + summary.tables[0].as_html()
    assert "\n'=1+1," in summary.as_csv()
    frame = summary.as_frame().set_index("regime")
    assert_allclose(frame.drop(columns="best"), values.table())
    assert list(frame.index[frame.best]) == values.best() == ["<b>&"]
    assert "cross-fitted" in str(results.cross_fitted_value([1, 1]).summary())


@pytest.fixture
def fits():
    frame, rng = smart(features=("imputed",)), np.random.default_rng(0)
    return [pql(data=imputed(frame, rng), **MODEL).fit() for _ in range(4)]


def test_imputations_are_pooled_by_rubins_rules(fits):
    pooled, each = pool(fits), [fit.embedded_regimes() for fit in fits]
    estimates, values = np.array([v.table().estimate for v in each]), pooled.embedded_regimes()
    total = np.mean([v.cov_params() for v in each], axis=0) + 1.25 * np.cov(estimates.T)
    assert_allclose(values.table().estimate, estimates.mean(axis=0))
    assert_allclose(values.cov_params(), total)
    assert "4 imputations" in str(values.summary())
    effects = pd.concat([fit.stage(2).average_effect() for fit in fits])
    expected = (
        effects.estimate.mean(),
        np.sqrt((effects.se**2).mean() + 1.25 * effects.estimate.var()),
    )
    for results in (pooled, pooled.unpenalized, copy.copy(pooled)):
        assert_allclose(results.stage(2).average_effect()[["estimate", "se"]], [expected])
    with pytest.raises(DataError, match="cannot be cross-fitted"):
        pooled.cross_fitted_value()


def test_a_pooled_fit_without_its_frames_says_how_to_get_them(fits):
    def reloaded(results):
        file = io.BytesIO()
        results.save(file)
        return load(io.BytesIO(file.getvalue()))

    expected, emptied = pool(fits).embedded_regimes().table(), pool(fits)
    emptied.remove_data()
    for results in (reloaded(pool(fits)), emptied):
        for call in (results.embedded_regimes, results.stage(1).average_effect):
            with pytest.raises(DataError, match="pool them after loading"):
                call()
    assert_allclose(pool(map(reloaded, fits)).embedded_regimes().table(), expected)


def test_regimes_may_have_any_names_that_differ():
    results = pql(data=smart(), **MODEL).fit()
    values = results.regime_values({(1, 1): [1, 1], (1, -1): [1, -1]})
    assert list(values.table().index) == list(values.cov_params()) == [(1, 1), (1, -1)]
    assert list(values.contrasts((1, 1)).index) == ["(1, -1) - (1, 1)"]
    assert "(1, -1)" in values.summary().as_text()
    with pytest.raises(ValueError, match="Two regimes are named 'learned regime'"):
        results.cross_fitted_value(against={"learned regime": [1, 1]})
