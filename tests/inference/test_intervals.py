"""The sandwich against finite differences, and the parts of the default interval."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import pqstats
from pqstats.inference import bias, measuring
from pqstats.simulation import run_study
from tests.support import DEPRESSION, THREE_STAGES, numbers, three_stages
from tests.validation import coverage, measures, real_studies
from tests.validation.designs import DESIGNS
from tests.validation.generators import Continuous


def with_value(results):
    return np.append(results.params, results.value().estimate)


@pytest.mark.parametrize("pseudo_outcome", ["observed", "model"])
def test_influence_through_three_stages_matches_finite_differences(pseudo_outcome):
    frame, step = three_stages(70), 1e-5

    def fit(weights):
        model = pqstats.pql(data=frame, weights=weights, **THREE_STAGES)
        return model.fit("hard-max", pseudo_outcome=pseudo_outcome, cov_type="HC0", ci="wald")

    influence = np.array(
        [
            (with_value(fit(1 + nudge)) - with_value(fit(1 - nudge))) / (2 * step)
            for nudge in step * np.eye(70)
        ]
    )
    results, covariance = fit(None), influence.T @ influence
    assert_allclose(results.cov_params(), covariance[:-1, :-1], atol=1e-8)
    assert results.value().se ** 2 == pytest.approx(covariance[-1, -1], rel=1e-6)


@pytest.mark.parametrize("options", [{"propensity": ["~ X1", "~ X2", "~ X3"]}, {"missing": "ipw"}])
def test_fitted_probabilities_are_carried_through_the_sandwich(options):
    """Copies of the study make one row a small step, with the probabilities refitted."""
    frame, copies = three_stages(90, seed=1), 60
    if "missing" in options:
        frame.loc[np.random.default_rng(0).random(90) < expit(frame.X3 - 1), "Y"] = np.nan
    model = {
        "formula": ["R1 ~ X1", "~ X2", "Y ~ X3"],
        "treat": ["A1 ~ 1", "A2 ~ 1", "A3 ~ X3"],
        **options,
    }

    def fit(rows):
        return pqstats.pql(data=frame.take(rows), **model).fit(
            "hard-max", cov_type="HC0", ci="wald"
        )

    rows = np.tile(np.arange(90), copies)
    influence = np.array(
        [
            (fit(np.append(rows, i)).params - fit(np.delete(rows, i)).params) * copies / 2
            for i in range(90)
        ]
    )
    # A central difference over 1/60 of a row is accurate to about 1/60².
    assert_allclose(fit(np.arange(90)).bse, np.sqrt((influence**2).sum(axis=0)), rtol=1e-3)


def test_floor_and_degrees_of_freedom_follow_their_formulas(trial):
    trial = trial[:40]
    ols = smf.ols("R2 ~ x + O1 + A2 + A2:O1", trial).fit()
    slopes, leverage = np.linalg.pinv(ols.model.exog), ols.get_influence().hat_matrix_diag
    df = (slopes**2).sum(axis=1) ** 2 / (slopes**4 / (1 - leverage)).sum(axis=1)
    weight = np.clip((50 - df) / 25, 0, 1)
    variance = weight * np.maximum(ols.bse, ols.HC2_se) ** 2 + (1 - weight) * ols.HC2_se**2
    df = 1 / (weight / np.minimum(df, ols.df_resid) + (1 - weight) / ols.df_resid)
    margin = stats.t.ppf(0.975, df) * np.sqrt(variance)
    ours = pqstats.pql("R2 ~ x", "A2 ~ O1", trial).fit("hard-max").conf_int()
    assert_allclose(ours, np.column_stack([ols.params - margin, ols.params + margin]), rtol=1e-9)


def test_default_interval_holds_its_parts(results):
    plain = results.model.fit(ci="wald")
    for inner in (plain.unpenalized, results.unpenalized):
        assert (results.conf_int()[0] <= inner.conf_int()[0] + 1e-12).all()
        assert (results.conf_int()[1] >= inner.conf_int()[1] - 1e-12).all()
    assert_allclose(results.bse, plain.bse)
    assert_allclose(results.unpenalized.conf_int(), results.model.fit("hard-max").conf_int())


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


@pytest.mark.parametrize("options", [{}, {"groups": "site"}])
@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_a_site_with_one_patient_adds_nothing(trial, options, cov_type):
    trial.loc[0, "site"] = 99
    fits = [
        pqstats.pql("R2 ~ C(site)", "A2 ~ O1", frame, **options).fit("hard-max", cov_type=cov_type)
        for frame in (trial, trial[1:])
    ]
    assert np.isfinite(fits[0].conf_int()).all(axis=None)
    assert_allclose(fits[0].bse[["A2", "A2:O1"]], fits[1].bse[["A2", "A2:O1"]], rtol=1e-6)


def test_averaged_degrees_of_freedom_change_large_studies_little(monkeypatch):
    model = pqstats.pql(data=three_stages(3000), **THREE_STAGES)
    averaged = model.fit().stage(2).effects()
    monkeypatch.setattr(measuring, "EXACT_DF_CELLS", 10**6)
    exact = model.fit().stage(2).effects()
    assert_allclose(averaged.upper - averaged.lower, exact.upper - exact.lower, rtol=2e-3)


def test_memory_grows_with_n_and_not_its_square():
    def peak(n):
        frame = three_stages(n)
        tracemalloc.start()
        results = pqstats.pql(data=frame, **THREE_STAGES).fit()
        (
            results.stage(1).effects(),
            results.stage(3).profiles(),
            results.cross_fitted_value().table(),
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(80_000) < 4.4 * peak(20_000)


def test_rubins_rules(trial):
    rng = np.random.default_rng(0)
    frames = [
        trial.assign(R2=trial.R2.mask(trial.index < 40, rng.normal(-13, 5, 200))) for _ in range(5)
    ]
    fits = [pqstats.pql(data=frame, **DEPRESSION).fit() for frame in frames]
    pooled, params = pqstats.pool(fits), pd.DataFrame([fit.params for fit in fits])
    total = np.mean([fit.bse**2 for fit in fits], axis=0) + 1.2 * params.var()
    assert_allclose(pooled.params, params.mean())
    assert_allclose(pooled.bse**2, total)
    assert_allclose(np.diag(pooled.cov_params()), total)
    plain = np.array([numbers(fit.unpenalized)[:, :2] for fit in fits])
    noise = np.sqrt(
        1 + 2 * np.mean(plain[..., 0].var(axis=0, ddof=1) / (plain[..., 1] ** 2).mean(axis=0))
    )
    allowance = np.mean([fit._contrasts.below for fit in fits], axis=0)
    assert_allclose(pooled._contrasts.below, noise * allowance)
    assert pooled._contrasts.below.max() > 0.01
    assert "pooled over 5 imputations" in str(pooled.summary())
    assert pooled.stage(2).recommend(trial).notna().all()
    with pytest.raises(pqstats.DataError, match="Pass data"):
        pooled.stage(2).recommend()


def test_pooling_refuses_fits_whose_terms_mean_different_things(trial):
    fits = [
        pqstats.pql("R2 ~ center(x)", "A2 ~ O1", trial.assign(x=trial.x + k)).fit() for k in (0, 1)
    ]
    with pytest.raises(pqstats.DataError, match=r"'center\(x\)' is coded differently"):
        pqstats.pool(fits)
    with pytest.raises(ValueError, match="other options"):
        pqstats.pool([fits[0], fits[0].unpenalized])


def least_coverage(reps, terms):
    """94% less the Monte Carlo error that the lowest of so many terms shows once in 1,000 runs."""
    return 0.94 - stats.norm.isf(0.001 / terms) * np.sqrt(0.94 * 0.06 / reps)


@pytest.mark.parametrize(
    "name", ["effect 0.15 in both arms", "4:1, SD 3 on the small arm", "three arms, no effect"]
)
def test_a_slice_of_the_coverage_map(name):
    design = next(design for design in DESIGNS if design.name == name)
    fits = {"default": measures.fit(design.trial, measures.intervals, measures.joint_tests)}
    table = coverage.study(
        design, fits, measures.joint_hypotheses(design.trial), reps=600, progress=False
    )
    assert table.coverage.min() >= least_coverage(600, len(table))


def test_coverage_with_ten_variables_needs_the_bias_allowance(monkeypatch):
    def lowest():
        trial = Continuous(10)
        truth = {name: trial.truth[name] for name in ("stage1.Intercept", "value")}
        scenario = pqstats.simulation.Scenario(trial.sample, truth, trial.model)
        return run_study(scenario, n=300, reps=300, progress=False).table.coverage.min()

    assert lowest() >= least_coverage(300, 2)
    bound = bias.profile_overshoot
    monkeypatch.setattr(bias, "profile_overshoot", lambda *arguments: 0 * bound(*arguments))
    assert lowest() < 0.7


@pytest.mark.parametrize(
    "name", ["clusters: 12 unequal, A1 by site", "sampling weights: no effect"]
)
def test_a_slice_of_the_real_studies(name):
    case = next(case for case in real_studies.cases() if case.name == name)
    table = real_studies.run(case, reps=300, progress=False)
    assert table.coverage.min() >= least_coverage(300, len(table))


def test_either_right_model_removes_confounding():
    cases = list(real_studies.confounding_cases())
    biases = [real_studies.run(case, reps=40, progress=False).bias.abs().max() for case in cases]
    # The Monte Carlo SE of each bias is under 0.01.
    assert max(biases[:2]) < 0.035
    assert biases[2] > 0.15
