"""Censored times as trials record them: withdrawals at a decision, and times in two columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import pqstats
from pqstats import DataError

VISIT = 6
CANCER = {
    "formula": ["~ age", "Surv(days, died) ~ age + A1"],
    "treat": ["A1 ~ age", "A2 ~ marker"],
    "horizon": 1095,
    "start": [None, "day2"],
}


def trial_in_months(responders):
    """A balanced trial with a visit at month 6, and no censoring. Some die in that month."""
    rows = []
    for first in (0, 1):
        for extra in range(4):
            rows.append((first, np.nan, np.nan, np.nan, 3 + extra))
            rows += [(first, 0, VISIT, arm, 8 + 8 * arm + extra + first) for arm in (0, 1)]
            rows += [(first, 1, np.nan, np.nan, 20 + extra)] * responders
    return pd.DataFrame(rows, columns=["A1", "responded", "visit", "A2", "months"]).assign(died=1)


def with_withdrawals(trial, who, unknown):
    """Two copies of the trial, in one of which `who` leave at the visit, before any treatment."""
    left = trial.copy()
    left.loc[who, ["months", "died"]] = VISIT, 0
    left.loc[who, ["A2", *unknown]] = np.nan
    return pd.concat([trial, left], ignore_index=True)


def fit_months(trial, start=VISIT, eligible=None, **options):
    model = ["~ 1", "Surv(months, died) ~ A1"], ["A1 ~ 1", "A2 ~ 1"], trial
    design = {"horizon": 24, "start": [None, start], "eligible": [None, eligible]}
    return pqstats.pql(*model, **design, **options).fit().unpenalized


def assert_same_estimates(found, expected):
    assert_allclose(found.params, expected.params, atol=1e-6)
    values = (fit.embedded_regimes().table().estimate for fit in (found, expected))
    assert_allclose(*values, atol=1e-6)
    curves = (fit.survival_curves(times=[5, 6, 10, 18, 21]).survival for fit in (found, expected))
    assert_allclose(*curves, atol=1e-6)


@pytest.mark.parametrize("start", [VISIT, "visit"])
@pytest.mark.parametrize(
    ("responders", "eligible"), [(0, None), (0, "A2.notna()"), (1, "responded == 0")]
)
def test_leaving_at_a_scheduled_visit_changes_no_estimate(start, responders, eligible):
    whole = trial_in_months(responders)
    trial = with_withdrawals(whole, whole.months > VISIT, ["responded", "visit"])
    assert_same_estimates(fit_months(trial, start, eligible), fit_months(whole, start, eligible))


def test_responders_who_are_last_seen_at_the_visit_stand_for_responders_alone():
    whole = trial_in_months(1)
    trial = with_withdrawals(whole, whole.responded == 1, [])
    assert_same_estimates(*(fit_months(x, eligible="responded == 0") for x in (trial, whole)))


def test_those_who_decline_a_decision_are_refused_with_a_remedy_that_works():
    whole = trial_in_months(1)
    trial = with_withdrawals(whole, whole.responded == 0, [])
    with pytest.raises(DataError, match=r"16 patients meet .* start column.*missing='ipw'"):
        fit_months(trial, eligible="responded == 0")
    with pytest.raises(DataError, match=r"eligible=\[None, 'visit.notna\(\)'\] and missing='ipw'"):
        fit_months(trial, "visit")
    found = fit_months(trial, "visit", "visit.notna()", missing="ipw")
    assert_same_estimates(found, fit_months(whole, eligible="responded == 0"))


def test_weights_for_missing_values_know_when_the_decision_came():
    early = trial_in_months(0).query("months > 6")
    late = early.assign(visit=9, months=early.months + 3)
    whole = pd.concat([early, early, late, late], ignore_index=True)
    trial = whole.assign(A2=whole.A2.mask(whole.index >= 3 * len(early)))
    found = fit_months(trial, "visit", "visit.notna()", missing="ipw")
    assert_allclose(found.params, fit_months(whole, "visit").params, atol=1e-6)


def test_a_time_from_two_columns_loses_nobody():
    trial = pqstats.simulation.load_cancer()
    split = trial.assign(death=trial.days.where(trial.died), seen=trial.days.mask(trial.died))
    formula = ["~ age", "Surv(death.fillna(seen), death.notna()) ~ age + A1"]
    found = pqstats.pql(data=split, **{**CANCER, "formula": formula}).fit()
    assert found.n_dropped == 0
    assert_allclose(found.params, pqstats.pql(data=trial, **CANCER).fit().params)
    assert found.stage(2).recommend({"marker": 1}).item() == "targeted"


@pytest.mark.parametrize("labels", [("Dead", "censored"), ("Death", "Lost"), (1, 2)])
def test_the_error_for_an_events_codes_does_not_guess_the_event(labels):
    trial = pqstats.simulation.load_cancer()
    with pytest.raises(DataError) as error:
        pqstats.pql(data=trial.assign(died=np.where(trial.died, *labels)), **CANCER).fit()
    assert all(f"Surv(days, died == {label!r})" in str(error.value) for label in labels)


def test_an_event_with_many_values_may_be_the_time():
    trial = pqstats.simulation.load_cancer()
    with pytest.raises(DataError, match="The time comes first"):
        pqstats.pql("Surv(died, days) ~ 1", "A1 ~ 1", trial, horizon=1095).fit()


def test_eligibility_cannot_read_a_later_start():
    trial = pqstats.simulation.load_cancer()
    with pytest.raises(DataError, match="Stage 1: it uses 'day2', the time of a later decision"):
        pqstats.pql(data=trial, eligible=["day2.notna()", None], **CANCER)


@pytest.mark.parametrize("by", [["A1", None], ["A2", None], ["R2", None]])
def test_randomisation_is_not_stratified_by_a_treatment_or_outcome_yet_to_come(by):
    res = pqstats.pql(["~ 1", "R2 ~ 1"], ["A1 ~ 1", "A2 ~ 1"], pqstats.load_depression()).fit()
    with pytest.raises(DataError, match=f"Stage 1: by='{by[0]}' is not known before"):
        res.embedded_regimes(by=by)


def test_curves_of_a_real_trial_are_statsmodels_kaplan_meier(shared):
    trial = shared("data/ACTG175.csv")
    res = pqstats.pql("Surv(days, cens) ~ age", "arms ~ cd40", trial, horizon=1000).fit()
    curves = res.survival_curves(times=[500, 1000])
    for arm, patients in trial.groupby("arms"):
        found, expected = curves.xs(f"arms = {arm}"), SurvfuncRight(patients.days, patients.cens)
        at = expected.surv_times.searchsorted(found.index, "right") - 1
        assert_allclose(found.survival, expected.surv_prob[at], rtol=1e-10)
        assert_allclose(found.se, expected.surv_prob_se[at], rtol=0.02)


def test_the_plot_names_the_time_as_its_column_does():
    trial = pqstats.simulation.load_cancer().rename(columns={"days": "OS (days)"})
    res = pqstats.pql("Surv(`OS (days)`, died) ~ 1", "A1 ~ 1", trial, horizon=1095).fit()
    assert res.plot_survival().axes[0].get_xlabel() == "OS (days)"
