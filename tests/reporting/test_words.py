"""The regime in words: it is the fitted rule, and claims no more than the intervals show."""

import copy
import re

import numpy as np
import pandas as pd
import pytest

import pqstats
from pqstats import pql

FUNCTIONS = {"np": np, "I": lambda value: value}


def patients(n, seed):
    """Simulated, with random arms that have no effect."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((n, 3)), columns=["x", "z", "noise"])
    frame["year"] = rng.integers(1990, 2021, n)
    frame["seconds"] = 1.7e9 + 1000 * frame.x
    frame["dose"] = np.exp(frame.x) * 1e-5
    frame[["A1", "A", "s", "t"]] = rng.choice([-1, 1], (n, 4))
    return frame.assign(B=rng.integers(3, size=n), g=rng.integers(4, size=n))


def line(text, name):
    found = re.search(rf"  {name}: (.*?)( \(for profiles .*)?$", text, re.MULTILINE)
    return found[1] if found else "no evidence either way"


def follow(rule, frame):
    """The arm that a reader of the rule gives each row, and NaN for none."""

    def arm(words):
        return float(words.split(" = ")[1]) if words.startswith("give") else np.nan

    def one(row):
        if scores := re.fullmatch(r"give the arm with the highest score \((.*)\)", rule):
            pairs = [part.split(": ") for part in scores[1].split("; ")]
            return arm("give " + max(pairs, key=lambda pair: eval(pair[1], FUNCTIONS, row))[0])
        for part in rule.split("; "):
            advice, _, test = part.removeprefix("otherwise ").partition(" if ")
            if eval(test.replace(", or if", " or").replace(" = ", " == ") or "1", FUNCTIONS, row):
                return arm(advice)
        return np.nan

    return pd.Series(map(one, frame.to_dict("records")), frame.index)


def without_rows(results):
    bare = copy.copy(results)
    bare.remove_data()
    return bare


@pytest.mark.parametrize(
    ("treat", "effect", "cut_points"),
    [
        ("A ~ x", "x - 0.3", True),
        ("A ~ standardize(x)", "x - 0.3", True),
        ("A ~ seconds", "x - 0.3", True),
        ("A ~ year + I(year**2)", "(year - 2005)**2 / 50 - 1", True),
        ("A ~ x * s", "x * s - 0.5", True),
        ("B ~ x", "x", True),
        ("A ~ np.log(dose)", "x", False),
        ("A ~ I(year + 0) + I(year**2) + z", "(year - 2005)**2 / 50 - 1 + z", False),
        ("A ~ center(year) + standardize(z)", "year / 10 - 200.5 + z", False),
        ("B ~ x + z", "x + z", False),
        ("A ~ x * z + C(g)", "x + z + g - 1.5", False),
        ("A ~ z + C(g):x", "x * g + z", False),
        ("A ~ I(x > 0) * z + t", "(x > 0) * z + t - 0.5", False),
        ("A ~ C(g) + s", "g - 1.5 + s", True),
    ],
)
def test_the_printed_rule_is_the_fitted_rule(treat, effect, cut_points):
    frame, new = patients(300, 0), patients(300, 1)
    frame["y"] = frame.eval(f"({effect}) * {'A' if treat[0] == 'A' else '(B - 1)'} + noise")
    results = pql("y ~ 1", treat, frame, maximize="s" in effect).fit()
    for fit in (results, without_rows(results)):
        rule = line(fit.describe_regime(), "Fitted rule")
        assert not (cut_points and ("*" in rule or "score" in rule))
        for rows in (frame, new):
            zero = results.effects(rows).zero.groupby(level=0).any()
            agree = follow(rule, rows) == results.recommend(rows)
            # Only on a boundary, where the arms tie, can a reader go the other way.
            assert (agree | zero).all() if rows is frame else (agree | zero).mean() > 0.995
    if cut_points and "C(g)" not in treat:
        rule = line(results.describe_regime(), "Fitted rule")
        assert (follow(rule, frame) == results.recommend()).all()


def test_a_slope_of_zero_in_one_group_gives_no_cut_points_far_away():
    frame = patients(300, 0).eval("y = A * x * (g == 0) + noise")
    results = pql("y ~ 1", "A ~ center(x) * C(g)", frame).fit(lam=0.1)
    assert results.effects().zero[frame.g > 0].all()
    rule = line(without_rows(results).describe_regime(), "Fitted rule")
    assert follow(rule, frame).isna()[frame.g > 0].all()
    assert rule.count("x") == 2


def test_a_variable_that_the_penalty_removed_is_not_in_the_rule():
    frame = patients(300, 0).eval("y = A * (s + 1) + noise")
    results = pql("y ~ 1", "A ~ s + np.log(dose)", frame).fit(lam=0.1)
    assert results.params["A:np.log(dose)"] == 0
    for fit in (results, without_rows(results)):
        rule = line(fit.describe_regime(), "Fitted rule")
        assert rule == "give A = 1 if s = 1; otherwise no evidence either way"


def test_a_comparison_in_a_score_is_written_as_typed():
    frame = patients(300, 0).eval("y = A * ((x > 0) + z) + noise")
    rule = line(pql("y ~ 1", "A ~ I(x > 0) + z", frame).fit().describe_regime(), "Fitted rule")
    assert "*(x > 0)" in rule and "[" not in rule


def test_a_step_is_given_at_its_own_value():
    frame = patients(300, 0).eval("y = A * (year >= 2005) - 0.5 * A + 0.1 * noise")
    text = pql("y ~ 1", "A ~ I(year >= 2005)", frame).fit().describe_regime()
    assert line(text, "Fitted rule") == "give A = -1 if year < 2005; otherwise give A = 1"


@pytest.mark.parametrize("tailoring", ["year", "x + z", "bs(x, df=4)"])
def test_no_branch_is_printed_that_no_patient_is_in(tailoring):
    frame = patients(300, 0).eval("y = A * (5 + (year - 2005) / 10 + 0.3 * x + 0.3 * z) + noise")
    text = pql("y ~ 1", f"A ~ {tailoring}", frame).fit().describe_regime()
    assert "Fitted rule: give A = 1 (for profiles like these patients')" in text


def test_no_case_is_printed_that_cannot_occur():
    frame = patients(400, 0).assign(t=lambda d: np.maximum(d.t, d.s))
    frame["y"] = frame.eval("A * (3 - 2 * s + 2 * t) + 0.1 * noise")
    results = pql("y ~ 1", "A ~ s + t", frame).fit()
    assert results.recommend({"s": 1, "t": -1}).item() == -1
    assert line(results.describe_regime(), "Fitted rule") == "give A = 1"


def test_a_spline_sends_the_reader_to_a_plot():
    frame = patients(300, 0).eval("y = A * (x**2 - 1) + noise")
    results = pql("y ~ 1", "A ~ bs(x, df=4)", frame).fit()
    for fit in (results, without_rows(results)):
        assert "spline in x; see plot_effects()" in fit.describe_regime()


def test_cases_in_the_users_labels():
    trial = pqstats.load_depression(labels=True, n=300)
    results = pql(["~ O1", "R2 ~ A1"], ["A1 ~ 1", "A2 ~ O1 + A1"], trial).fit(lam=8)
    assert results.describe_regime().splitlines()[:-1] == [
        "Stage 1: the intervals support no part of this rule, which may be noise.",
        f"  Fitted rule: give {results.stage(1).recommend()[0]}",
        f"Stage 2: the intervals support this rule for {(trial.O1 == 1).mean():.0%} of patients.",
        "  Supported: give mirtazapine if O1 = 1",
        "  Fitted rule: give mirtazapine if O1 = 1; otherwise no evidence either way",
        "An earlier stage's rule assumes the best treatment at every later stage.",
    ]
    text = results.model.fit(lam=1e9).stage(2).describe_regime()
    assert "no part" in text and line(text, "Fitted rule") == "no evidence either way"


def test_the_supported_cases_hold_the_stated_share_with_or_without_rows():
    frame = patients(400, 0).eval("y = A * (year - 2005) / 20 + noise")
    fits = [pql("y ~ 1", "A ~ year", frame.eval(f"y = y + {k} * z")).fit() for k in (0, 0.01)]
    text = fits[0].describe_regime(0.1)
    supported = follow(line(text, "Supported"), frame).dropna()
    assert f"for {len(supported) / 400:.0%} of patients" in text
    assert supported.eq(fits[0].recommend(alpha=0.1, ties="either")[supported.index]).all()
    assert set(supported) == {-1, 1}
    for fit in (without_rows(fits[0]), pqstats.pool(fits)):
        bare = fit.describe_regime(0.1)
        assert bare.startswith("The intervals support part of this rule")
        assert follow(line(bare, "Supported"), frame).dropna().equals(supported)
        assert fit.describe_regime(0.1, data=frame).splitlines()[0] == text.splitlines()[0]


def test_support_is_rare_by_chance_and_usual_with_an_effect():
    """With 32 profiles, some single interval excludes 0 in most trials of random arms."""
    claims = {"noise": 0, "y": 0}
    for seed in range(60):
        frame = patients(300, seed).eval("y = 0.5 * A * s + noise")
        for outcome in claims if seed < 20 else ["noise"]:
            results = pql(f"{outcome} ~ 1", "A ~ s + t + A1 + C(g)", frame).fit()
            claims[outcome] += "no part" not in results.describe_regime()
    # Six claims is the 97.5% point of a binomial with a chance of 5%. The effect is about
    # 3.3 SEs in each profile, so some profile should nearly always pass the bar of 3.2.
    assert claims["noise"] <= 6 and claims["y"] >= 16


def test_a_bad_arm_is_ruled_out_though_the_others_tie():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"A": rng.choice(list("abc"), 600), "x": rng.choice([0, 1], 600)})
    data["Y"] = rng.normal(size=600) - 2 * (data.A == "a")
    text = pql("Y ~ 1", "A ~ x", data).fit().describe_regime()
    assert "single out no best arm" in text
    assert "Ruled out: a for 100% of those" in text
