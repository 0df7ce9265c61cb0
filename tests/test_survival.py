"""Censored times, from the formula to the results."""

import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import pqstats
from pqstats.estimation.estimators import hard_max
from pqstats.estimation.recursion import recurse
from pqstats.estimation.resamples import resample_rows
from pqstats.simulation import Scenario, cancer, load_cancer, run_study
from tests.support import assert_same_fit
from tests.validation.censored_trials import SurvivalSetting

CANCER = {
    "formula": ["~ age", "Surv(days, died) ~ age + A1 + day2"],
    "treat": ["A1 ~ age", "A2 ~ marker"],
    "horizon": 1095,
    "start": [None, "day2"],
}
THREE = SurvivalSetting(((0.05, 0.05), (0.04, 0.1), (0.05, 0.1)), 1.0, 0.3, 1.0)
TRIAL = load_cancer(n=300)


def fit(data=TRIAL, **options):
    return pqstats.pql(data=data, **{**CANCER, **options}).fit()


def with_outcome(outcome):
    return ["~ age", f"{outcome} ~ age + A1 + day2"]


def assert_near(estimate, se, truth):
    """Within 3.5 SEs, which a right estimate is but once in 2,000 times."""
    assert np.all(np.abs(estimate - truth) < 3.5 * se), (estimate - truth) / se


@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_one_stage_is_kaplan_meier_in_r(shared, estimand):
    case = shared("reference/n_rmst_actg175.json")
    data, arms = shared(case["data_file"]), pd.DataFrame(case["arms"])
    model = pqstats.pql("Surv(days, cens) ~ 1", "arms", data, horizon=900, estimand=estimand)
    results = model.fit("hard-max")
    expected = arms[
        ["rmst", "se"] if estimand == "rmst" else ["survival_at_tau", "survival_at_tau_se"]
    ]
    means = results.get_prediction(pd.DataFrame({"arms": arms.arm})).summary_frame()
    curves = results.survival_curves(times=900)
    for found, reference in [
        (means[["mean", "mean_se"]], expected),
        (results.embedded_regimes().table()[["estimate", "se"]], expected),
        (curves[["survival", "se"]], arms[["survival_at_tau", "survival_at_tau_se"]]),
    ]:
        assert_allclose(found.iloc[:, 0], reference.iloc[:, 0], rtol=0, atol=1e-8)
        assert_allclose(found.iloc[:, 1], reference.iloc[:, 1], rtol=0.02)
    assert curves.at_risk.tolist() == arms.at_risk_at_tau.tolist()
    assert results.record.censoring.n_events == arms.events_by_tau.sum()


@pytest.mark.parametrize("options", [{}, {"lam": "cv"}, {"select": True}, pqstats.AS_PUBLISHED])
@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_without_censoring_it_is_the_fit_of_the_truncated_time(estimand, options):
    data = TRIAL.assign(died=TRIAL.died | (TRIAL.days < 1095))
    cut = data.days.clip(upper=1095) if estimand == "rmst" else 1 - data.died * (data.days <= 1095)
    ours = pqstats.pql(data=data, estimand=estimand, **CANCER).fit(**options)
    eligible = [None, data.day2 < 1095]
    model = pqstats.pql(with_outcome("y"), CANCER["treat"], data.assign(y=cut), eligible=eligible)
    theirs = model.fit(**options)
    assert_same_fit(ours, theirs)
    for answer in (
        lambda r: r.embedded_regimes(method="ipw").table(),
        lambda r: r.cross_fitted_value().table(),
        lambda r: r.stage(1).average_effect(),
        lambda r: r.stage(2).average_effect(),
        lambda r: r.bootstrap(reps=20).conf_int(),
        lambda r: r.stage(1).resid,
    ):
        assert_allclose(answer(ours), answer(theirs), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("form", ["observed", "model"])
@pytest.mark.parametrize("skipping", [False, True])
def test_the_sandwich_is_that_of_finite_differences(form, skipping):
    data = pd.DataFrame(THREE.sample(200, np.random.default_rng(0)))
    if skipping:
        data.loc[::3, ["start2", "A2"]] = np.nan
    model = pqstats.pql(data=data, **THREE.model(cox=True))
    design, estimator = model.study.design, hard_max(form == "observed")
    base = recurse(design.stage_models(), estimator)

    def refitted(step):
        moved = resample_rows(design.trial, 1 + step * np.eye(200))
        return recurse(base.resampled_models(moved, True), estimator).params[:, 1:]

    influence = (refitted(1e-5) - refitted(-1e-5)) / 2e-5
    results = model.fit("hard-max", pseudo_outcome=form, ci="wald", cov_type="HC0")
    assert_allclose(results.cov_params(), influence.T @ influence, rtol=1e-5, atol=1e-3)


def test_three_stages_find_the_truth_where_censoring_depends_on_covariates():
    data = THREE.sample(60_000, np.random.default_rng(1))
    model = pqstats.pql(data=data, **THREE.model(cox=True))
    for form in ("model", "observed"):
        results = model.fit(pseudo_outcome=form)
        assert_near(results.params, results.bse, THREE.truth()[1].ravel())
    times = np.arange(1000)
    for method in ("ipw", "aipw"):
        value = results.regime_values([1, 1, 1], method=method).table()
        assert_near(value.estimate, value.se, THREE.survival([1, 1, 1], times).sum())
    curve = results.survival_curves([1, 1, 1], times=times[200::200])
    assert_near(curve.survival, curve.se, THREE.survival([1, 1, 1], times[200::200]))
    # Without the covariate, the same check fails.
    wrong = pqstats.pql(data=data, **THREE.model()).fit()
    with pytest.raises(AssertionError):
        assert_near(wrong.params, wrong.bse, THREE.truth()[1].ravel())


def test_an_average_effect_is_over_all_who_would_reach_the_decision():
    # Censoring removes most of those with z = 1 before the decision, and only they gain.
    rng, n = np.random.default_rng(2), 10_000
    z, first, second = rng.integers(2, size=(3, n))
    time, lost = 10 + 5 * z * second + rng.random(n), rng.exponential(np.where(z, 8, 100))
    data = {"z": z, "A1": first, "A2": np.where(lost > 9, second, np.nan)}
    data |= {"time": np.minimum(time, lost), "event": time <= lost}
    formulas, options = ["~ z", "Surv(time, event) ~ z"], {"start": [None, 9], "dropout": "~ z"}
    results = pqstats.pql(formulas, ["A1", "A2 ~ z"], data, horizon=16, **options).fit()
    effect = results.stage(2).average_effect()
    assert_near(effect.iloc[:, 0], effect.se, 2.5)
    assert effect.se.item() < 0.1


def test_missing_covariates_are_reweighted_beside_the_censoring():
    data, rng = load_cancer(n=20_000), np.random.default_rng(3)
    data.loc[rng.random(len(data)) < 0.2 + 0.3 * (data.A1 == "standard"), "marker"] = np.nan
    results = fit(data, missing="ipw", dropout="~ age")
    value = results.regime_values(["standard", "targeted"]).table()
    assert_near(value.estimate, value.se, cancer.rmst(0, 1))
    curve = results.survival_curves(["standard", "targeted"], times=[300, 900])
    assert_near(curve.survival, curve.se, cancer.survival(0, 1, np.array([300, 900])))


def test_whole_weights_act_as_copies_of_rows():
    data = TRIAL.assign(w=1 + np.arange(len(TRIAL)) % 3)
    weighted, copied = fit(data, weights="w"), fit(data.loc[data.index.repeat(data.w)])
    assert_allclose(weighted.unpenalized.params, copied.unpenalized.params)


SAVED_AS = {
    "0 and 1": lambda d: d.assign(died=1 * d.died),
    "nullable": lambda d: d.convert_dtypes(),
    "objects": lambda d: d.astype({"died": object, "days": object, "day2": object}),
    "text": lambda d: d.assign(
        died=d.died.map({True: "TRUE", False: "FALSE"}),
        days=d.days.astype(str),
        day2=d.day2.astype(str).where(d.day2.notna(), "NA"),
    ),
    "categories": lambda d: d.assign(died=pd.Categorical(1 * d.died)),
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_data_as_people_save_it(form):
    assert_same_fit(fit(SAVED_AS[form](TRIAL)), fit(), 1e-7)


def test_other_ways_to_write_the_model():
    expected, reached = fit(), TRIAL.day2.notna()
    coded = TRIAL.assign(status=1 + TRIAL.died, entry=50.0, exit=TRIAL.days + 50)
    for outcome in ("Surv(exit - entry, status == 2)", "Surv(event=died, time=days)"):
        assert_same_fit(fit(coded, formula=with_outcome(outcome)), expected)
    assert_same_fit(fit(start=[0, TRIAL.day2]), expected)
    spaced = TRIAL.rename(columns={"days": "os days"}).assign(**{"pfs days": TRIAL.day2})
    formula = with_outcome("Surv(`os days`, died)")
    assert_same_fit(fit(spaced, formula=formula, start=[None, "pfs days"]), expected)
    # A time to progression ends with follow-up for those who never progressed.
    filled = TRIAL.assign(day2=TRIAL.day2.fillna(TRIAL.days), progressed=reached)
    assert_same_fit(fit(filled, eligible=[None, "progressed"]), expected)
    assert_same_fit(pqstats.PQL.from_formula(data=TRIAL, **CANCER).fit(), expected)


def test_one_dropout_formula_gives_each_stage_the_terms_that_it_knows():
    expected = fit(dropout=["~ age", "~ age + marker + day2"])
    assert expected.record.censoring.terms == [["age"], ["age", "marker", "day2"]]
    for data in (TRIAL, TRIAL.fillna({"marker": 0})):
        assert_same_fit(fit(data, dropout="~ age + A1 + A2 + marker + day2"), expected)
    assert_same_fit(fit(dropout="~ A1 * A2"), fit())


DAY = pd.Timestamp("2020-01-01") + pd.to_timedelta(TRIAL.days, "D")
SEEN = TRIAL.died | (TRIAL.days >= 1095)
REFUSED = [
    ({}, {"horizon": None}, r"needs a horizon.*horizon=\d+"),
    ({}, {"horizon": 5000}, r"largest horizon that works is \d+"),
    ({}, {"horizon": -1}, "positive number"),
    ({}, {"horizon": "900"}, "positive number"),
    ({}, {"horizon": 0.5}, "nobody's start.*later horizon"),
    ({}, {"estimand": "median"}, "estimand"),
    ({}, {"family": "binomial"}, "estimand='survival'"),
    ({}, {"start": None}, r"start=\[None, 'day2'\]"),
    ({}, {"start": [None, "dya2"]}, "Did you mean 'day2'"),
    ({}, {"start": [None, 2000]}, "not before the horizon"),
    ({}, {"start": [None, 500]}, "after 'days' ends"),
    ({}, {"formula": with_outcome("days")}, "are for a censored time"),
    ({}, {"formula": with_outcome("Surv(days)")}, r"Write Surv\(time, event\)"),
    ({}, {"formula": with_outcome("Surv(day2, days, died)")}, "go in start"),
    ({}, {"formula": ["age ~ 1", "Surv(days, died) ~ 1"], "treat": ["A1", "A2"]}, "only one"),
    ({}, {"formula": ["~ day2", "Surv(days, died) ~ 1"]}, "time of a later decision"),
    ({}, {"formula": ["~ 1", "Surv(days, died) ~ died"]}, "part of the outcome"),
    ({}, {"dropout": "~ days"}, "part of the outcome"),
    ({}, {"dropout": ["~ day2", None]}, "not known until a later decision"),
    ({}, {"dropout": ["~ marker", None]}, "'marker', which is missing"),
    ({"days": TRIAL.days - 30}, {}, "none is negative"),
    ({"day2": -TRIAL.day2}, {}, "none is negative"),
    ({"days": TRIAL.days - TRIAL.day2.fillna(0)}, {}, "after 'days' ends.*from the first decision"),
    ({"died": TRIAL.died + 1}, {}, r"holds 1, 2.*died == 2"),
    ({"died": np.where(TRIAL.died, "dead", "alive")}, {}, "died == 'dead'"),
    ({"died": False}, {}, "Check the event's coding"),
    ({"died": np.where(TRIAL.died, 1, np.nan)}, {}, "fill in 0"),
    ({"days": TRIAL.days.where(TRIAL.died)}, {"missing": "ipw"}, "their last follow-up"),
    ({"days": TRIAL.days.where(SEEN)}, {"missing": "ipw"}, "their last follow-up"),
    ({"died": TRIAL.died.where(SEEN)}, {}, "their last follow-up"),
    ({"days": TRIAL.days.where(SEEN), "died": TRIAL.died.where(SEEN)}, {}, "their last follow-up"),
    ({"days": DAY}, {}, r"\.dt\.days"),
    ({"days": DAY.astype(str)}, {}, r"\.dt\.days"),
    ({"days": DAY.dt.date}, {}, r"\.dt\.days"),
    ({"days": TRIAL.days + 43831}, {}, r"\.dt\.days"),
    ({"day2": DAY}, {}, r"\.dt\.days"),
    ({"day2": TRIAL.day2.where(TRIAL.age < 70)}, {}, "but no start"),
    ({"day2": TRIAL.day2.fillna(TRIAL.days)}, {"missing": "ipw"}, r"no treatment.*A2\.notna"),
]


@pytest.mark.parametrize(("columns", "options", "message"), REFUSED)
def test_what_is_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        fit(TRIAL.assign(**columns), **options)


@pytest.mark.parametrize("horizon", [None, 5000])
def test_the_horizon_that_an_error_names_is_the_largest(horizon):
    with pytest.raises(pqstats.DataError) as error:
        fit(horizon=horizon)
    largest = float(re.findall(r"\d+\.\d+", str(error.value))[-1])
    assert fit(horizon=largest).nobs == len(TRIAL)
    with pytest.raises(pqstats.DataError, match="largest horizon"):
        fit(horizon=largest + 1)


def test_new_patients_need_no_times():
    stage = fit().stage(2)
    new = pd.DataFrame({"marker": [0, 1]})
    for data in (new, new.assign(days=np.nan, died=None, day2=np.nan), new.assign(day2=200)):
        assert stage.recommend(data).tolist() == ["chemotherapy", "targeted"]
    assert stage.recommend(new.assign(day2=1200)).isna().all()
    assert (stage.recommend(TRIAL.fillna({"marker": 0})).notna() == (TRIAL.day2 < 1095)).all()
    with pytest.raises(ValueError, match="no interval for one patient"):
        stage.get_prediction().conf_int(obs=True)


def test_the_summary_counts_events_and_names_the_model():
    text = " ".join(str(fit(dropout=[None, "~ age"]).summary()).split())
    events, lost = TRIAL.died & (TRIAL.days <= 1095), ~TRIAL.died & (TRIAL.days < 1095)
    assert f"{events.sum()} patients had the event and {lost.sum()} were censored" in text
    for words in ("of min(days, 1095)", "Kaplan-Meier", "Cox model on age", "HC3", "(day2 < 1095)"):
        assert words in text


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving(remove_data):
    jitter = np.random.default_rng(4).uniform(0, 0.5, len(TRIAL))
    data = TRIAL.assign(days=TRIAL.days + jitter, day2=TRIAL.day2 - jitter)
    results, file = fit(data, dropout="~ age"), io.BytesIO()
    results.save(file, remove_data=remove_data)
    loaded, content = pqstats.load(io.BytesIO(file.getvalue())), file.getvalue()
    assert str(loaded.summary()) == str(results.summary())
    assert loaded.stage(2).recommend({"marker": 1}).item() == "targeted"
    times = pd.concat([data.days, data.day2.dropna()]).to_numpy()
    found = [t.tobytes() in content or t.tobytes()[::-1] in content for t in times]
    if remove_data:
        assert not any(found)
        with pytest.raises(pqstats.DataError, match="needs the patients' rows"):
            loaded.survival_curves()
    else:
        assert all(found)
        assert loaded.survival_curves(times=400).equals(results.survival_curves(times=400))
        assert_same_fit(pickle.loads(pickle.dumps(loaded.model)).fit(), results)


def test_pooled_curves_follow_rubins_rules():
    rng, regime = (
        np.random.default_rng(5),
        ["standard", lambda d: np.where(d.marker == 1, "targeted", "chemotherapy")],
    )
    unknown = TRIAL.marker.notna() & (rng.random(len(TRIAL)) < 0.3)
    fits = [
        fit(TRIAL.assign(marker=TRIAL.marker.mask(unknown, rng.integers(2, size=len(TRIAL)))))
        for _ in range(3)
    ]
    each = pd.concat([one.survival_curves(regime, times=700) for one in fits])
    pooled = pqstats.pool(fits).survival_curves(regime, times=700).iloc[0]
    assert_allclose(pooled.survival, each.survival.mean())
    assert_allclose(pooled.se**2, (each.se**2).mean() + 4 / 3 * each.survival.var())
    assert pooled.upper - pooled.lower > (each.upper - each.lower).mean()
    with pytest.raises(ValueError, match="'horizon'"):
        pqstats.pool([fits[0], fit(horizon=900)])


def test_the_plot_draws_kaplan_meier_with_the_numbers_at_risk():
    import matplotlib.pyplot as plt

    figure = pqstats.pql("Surv(days, died) ~ 1", "A1", TRIAL, horizon=1095).fit().plot_survival()
    ax, arm = figure.axes[0], TRIAL[TRIAL.A1 == "standard"]
    reference, (time, height) = SurvfuncRight(arm.days, arm.died), ax.lines[0].get_data()
    steps = np.r_[1, reference.surv_prob][reference.surv_times.searchsorted(time, "right")]
    assert_allclose(height, steps)
    at_risk = [str((arm.days >= tick).sum()) for tick in ax.get_xticks()]
    assert [text.get_text() for text in ax.texts][1:8] == ["A1 = standard", *at_risk]
    assert len(ax.collections) == 2
    plt.close(figure)


def test_curves_are_refused_without_surv_or_past_the_horizon(results):
    with pytest.raises(pqstats.DataError, match="need a censored time"):
        results.plot_survival()
    with pytest.raises(pqstats.DataError, match="horizon of 1095"):
        fit().survival_curves(times=[2000])


@pytest.mark.parametrize("censoring", [0.01, 0.8])
def test_a_study_gives_what_each_fit_gives_alone(censoring):
    setting = SurvivalSetting(censoring=censoring)
    truth = dict(zip(setting.terms, setting.truth()[1].ravel()))
    fits = {"together": {}, "alone": lambda model, data: model.fit()}
    scenario = Scenario(setting.sample, truth, setting.model())
    table = run_study(scenario, fits, n=150, reps=12, progress=False).table
    assert_allclose(table.loc["together"], table.loc["alone"], rtol=1e-7)
