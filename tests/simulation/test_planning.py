"""A SMART's true values, its aims in a study, and the sample size from a power curve."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from scipy.stats import norm

import pqstats
from pqstats.simulation import PowerCurve, Smart, StudyResults, run_study, setting
from pqstats.simulation.power import _crossing
from tests.validation.planning import DESIGNS, FIRST_STAGE, RESPONSE, arm_moments, compare

USUAL = Smart(RESPONSE, *DESIGNS["non-responders"])
TRIALS = {
    **{name: Smart(RESPONSE, *design) for name, design in DESIGNS.items()},
    "own arms for each response, lower is better": Smart(
        {"z": 0.4, "a": 0.5},
        {"z": {"stay": 0, "taper": 1}, "a": {"stay": 0.5, "taper": 0}},
        {"z": {"add": 2, "switch": 1}, "a": {"add": 3, "switch": 1}},
        maximize=False,
        margin=0.7,
    ),
    "three first arms, own second arms": Smart(
        {1: 0.3, 2: 0.4, 3: 0.5},
        {1: 1, 2: 1, 3: 2},
        {1: {"x": 0, "it's": 1}, 2: {"x": 0, "y": 0.5, "w": -1}, 3: 0},
    ),
}


def analyse(smart, frame, alpha=0.05):
    """Every term, by the calls that a user would make."""
    res = pqstats.pql(data=frame, **smart.model).fit()
    values = res.embedded_regimes(by=[None, "responded"])
    averages = [
        res.stage(k).average_effect(alpha).rename(f"stage {k}: {{}}".format) for k in (1, 2)
    ]
    ends = res.conf_int(alpha).to_numpy().T
    learned = pd.DataFrame(
        {"estimate": res.params, "se": res.bse, "lower": ends[0], "upper": ends[1]}
    )
    verdicts = {
        "regimes differ": values.wald_test().pvalue < alpha,
        "screening": not set(values.best(alpha)) & set(smart.aims.inferior),
    }
    parts = [*averages, values.table(alpha), values.contrasts(alpha=alpha), learned]
    parts += [
        res.value(alpha).to_frame("value").T,
        pd.DataFrame({"estimate": verdicts}, dtype=float),
    ]
    return pd.concat(parts)[["estimate", "se", "lower", "upper"]].loc[list(smart.truth)]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50), min_size=6, max_size=6), st.sampled_from([1e-6, 1, 1e6]))
def test_truth_is_the_arithmetic_of_the_cells(means, unit):
    ra, rb, ac, ad, bc, bd = np.array(means) * unit
    waiting = {"a": {"c": ac, "d": ad}, "b": {"c": bc, "d": bd}}
    truth = Smart(RESPONSE, {"a": ra, "b": rb}, waiting, sd=unit).truth
    a, b = 0.4 * ra + 0.6 * np.array([ac, ad]), 0.5 * rb + 0.5 * np.array([bc, bd])
    expected = {
        "stage 1: b - a": b.mean() - a.mean(),
        "stage 2: d - c": (0.6 * (ad - ac) + 0.5 * (bd - bc)) / 1.1,
        "A1 = b; A2 = d": b[1],
        "(A1 = a; A2 = c) - (A1 = b; A2 = d)": a[0] - b[1],
        "regimes differ": np.ptp([*a, *b]),
        "stage1.A1[S.b]": (b.max() - a.max()) / 2,
        "stage2.A2[S.d]:A1[T.b]": (bd - bc - ad + ac) / 2,
        "value": max(*a, *b),
    }
    assert {name: truth[name] for name in expected} == pytest.approx(expected, abs=1e-8 * unit)


@pytest.mark.parametrize("name", TRIALS)
def test_a_huge_trial_finds_the_truth(name):
    smart = TRIALS[name]
    frame = smart.sample(200_000, 0)
    found = analyse(smart, frame).dropna()
    assert ((found.estimate - pd.Series(smart.truth)).abs() / found.se).max() < 4
    cells = frame.astype({"A1": str, "A2": object}).fillna("").groupby(["A1", "responded", "A2"]).Y
    planned = smart.cells.astype({"A1": str, "A2": object}).fillna("")
    planned = planned.set_index(["A1", "responded", "A2"]).sort_index()
    np.testing.assert_allclose(cells.std(), planned.sd, rtol=0.03)
    np.testing.assert_allclose(cells.size() / len(frame), planned.share, atol=0.004)


@pytest.mark.filterwarnings("ignore:.*fits failed")
@pytest.mark.parametrize(("name", "n"), [*((name, 250) for name in TRIALS), ("everyone", 30)])
def test_a_study_answers_as_the_users_own_calls_do(name, n):
    smart, reps = TRIALS[name], 4 if n > 30 else 12
    study, rng = run_study(smart, n=n, reps=reps, alpha=0.2), np.random.default_rng([0, 0])
    for draws in study.draws.to_numpy().reshape(reps, -1, 4):
        try:
            expected = analyse(smart, smart.sample(n, rng), 0.2)
        except pqstats.DataError:
            expected = np.nan
        np.testing.assert_allclose(draws, expected, atol=1e-7)
    for term in ("regimes differ", "screening"):
        row = study.table.loc[("default", term)]
        assert row.power == study.draws.estimate.xs(term, level="term").mean()
        assert row[["bias", "sd", "coverage"]].isna().all()


def test_terms_and_other_sizes_do_not_change_a_terms_answers():
    every = run_study(USUAL, n=[100, 200], reps=5).studies[200].draws
    for term in (FIRST_STAGE, "(A1 = a; A2 = d) - (A1 = b; A2 = c)", "screening", "value"):
        alone = run_study(USUAL, n=[200], reps=5, terms=term).studies[200].draws
        np.testing.assert_allclose(alone, every.xs(term, level="term"), atol=1e-12)


def test_screening_follows_the_margin_the_direction_and_ties():
    def inferior(**options):
        waiting = {"a": {"c": 0.1, "d": 0.7}, "b": {"c": 0.7, "d": 0.5}}
        return Smart({"a": 0.5, "b": 0.5}, {"a": 0, "b": 0}, waiting, **options).aims.inferior

    assert inferior() == inferior(margin=0.1) == ["A1 = a; A2 = c", "A1 = b; A2 = d"]
    assert inferior(margin=0.2) == ["A1 = a; A2 = c"]
    assert inferior(margin=0.3, maximize=False) == ["A1 = a; A2 = d", "A1 = b; A2 = c"]


@pytest.mark.parametrize("regimes", [False, True])
def test_sample_size_meets_the_closed_form(regimes):
    expected, n, se = compare("non-responders", regimes, reps=600)
    # Too few trials to resolve 5%, which `python -m tests.validation.planning` does.
    assert abs(n - expected) < 3 * se < 0.15 * expected


def test_the_closed_form_is_the_textbooks_where_cells_agree():
    design = ({"a": (0, 2)}, {"a": {"c": (0, 2), "d": (0, 2)}})
    assert arm_moments(design, "a", "c")[1] == pytest.approx(2**2 * (2 - RESPONSE["a"]))


def curve(successes, reps=1000, failed=0):
    """A power curve with these numbers of intervals that exclude 0, by n."""
    studies = {}
    for n, count in successes.items():
        answers = np.tile([1.0, 1.0, -1.0, 3.0], (reps, 1, 1, 1))
        answers[:count, ..., 2], answers[reps - failed :] = 0.5, np.nan
        studies[n] = StudyResults(answers, ["default"], {"x": 1.0}, n, 0.05)
    return PowerCurve(studies, reps)


def test_sample_size_and_its_se_are_right_for_a_z_test():
    rng, sizes = np.random.default_rng(0), np.array([50, 150, 300, 500, 1500])
    power = norm.cdf(np.sqrt(sizes / 400) * (1.96 + norm.ppf(0.8)) - 1.96)
    exact = curve(dict(zip(sizes, np.round(power * 20_000).astype(int))), 20_000)
    assert exact.sample_size("x").n == pytest.approx(400, abs=1)
    draws = [_crossing(sizes, rng.binomial(1000, power) / 1000, 1000, 0.8) for _ in range(2000)]
    n, se = np.transpose(draws)
    assert n.mean() == pytest.approx(400, rel=0.005)
    assert se.mean() == pytest.approx(n.std(), rel=0.05)


def test_a_trial_that_cannot_be_analysed_does_not_succeed():
    study = curve({100: 400}, failed=200)
    assert (study.power.loc["x", 100], study.table.power.item()) == (0.4, 0.5)


@pytest.mark.parametrize(
    ("successes", "message"),
    [
        ({100: 300, 200: 612}, "No n in the study gives 'x' a power of 80%.*61.2%, at n = 200"),
        ({100: 850, 200: 990}, "100, already gives 'x' a power of 85.0%"),
        ({100: 300, 5000: 1000}, "jumps from 30.0% at n = 100 to 100.0% at n = 5,000"),
        ({100: 795, 101: 805}, "does not rise clearly"),
    ],
)
def test_a_power_that_the_curve_cannot_place_is_an_error(successes, message):
    with pytest.raises(ValueError, match=message):
        curve(successes).sample_size("x")


def test_a_curve_of_several_fits_prints_and_plots():
    fits = {"pq": {}, "ols": {"method": "hard-max"}}
    study = run_study(setting(6), fits, n=np.array([200, 100]), reps=10)
    assert list(study.power) == [100, 200]
    assert "stage2.A2" in repr(study)
    line = study.plot("stage2.A2").axes[0].containers[1][0]
    assert list(line.get_ydata()) == list(study.table.power.xs(("ols", "stage2.A2"), level=[1, 2]))
    plt.close("all")
    with pytest.raises(ValueError, match="fit must be one of 'pq', 'ols'"):
        study.sample_size("stage2.A2")
    with pytest.raises(ValueError, match="only n = 100"):
        study.studies[100].sample_size("stage2.A2")
    with pytest.raises(ValueError, match=r"nearest: '\(A1 = a; A2 = c\) - \(A1 = b; A2 = c\)'\."):
        run_study(USUAL, n=[100], terms="(A1 = b; A2 = c) - (A1 = a; A2 = c)")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"response": {"a": 40, "b": 50}}, r"response\['a'\] must lie between 0 and 1"),
        ({"responders": {"a": 1, "B": 1}}, "an entry for each first arm"),
        ({"non_responders": {"a": [1, 2], "b": 1}}, "Second arms go in a mapping"),
        ({"non_responders": {"a": {"c": 1}, "b": 1}}, "two second arms or more"),
        ({"non_responders": {"a": 1, "b": 1}}, "Nobody is randomised again"),
        ({"responders": {"a": {"c": 1, "d": 2}, "b": 1}}, "for the same patients"),
        ({"responders": {"a": (1, -1), "b": 1}}, r"responders\['a'\].*positive SD"),
        ({"sd": 0}, "sd must be a positive"),
        ({"margin": 5}, "largest gap is 0.35"),
    ],
)
def test_a_design_that_makes_no_sense_is_refused(change, message):
    usual = dict(zip(["responders", "non_responders"], DESIGNS["non-responders"]))
    with pytest.raises(ValueError, match=message):
        Smart(**{"response": RESPONSE, **usual, **change})


def test_a_trial_with_no_more_patients_than_terms_counts_as_failed():
    with pytest.warns(UserWarning, match="fits failed at n = 10"):
        study = run_study(USUAL, n=[10], reps=60, terms="stage 2: d - c")
    row = study.table.iloc[0]
    assert 0 < row.failed == 60 - row.reps


def test_a_function_that_returns_no_table_is_told_what_to_return():
    for fit in (lambda m, _: m.fit().embedded_regimes(), lambda _, data: data):
        with pytest.raises(ValueError, match=r"returned a (RegimeValues|DataFrame)\. Return"):
            run_study(USUAL, [fit], n=100, reps=2)
