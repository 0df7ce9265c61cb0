"""Gaps that only some paths through a trial can have, with values missing completely at random."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pqstats import DataError, pql
from pqstats.data.conditions import UNKNOWN, parse_condition
from pqstats.data.table import Table
from pqstats.design.paths import Paths
from tests.support import assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")
SIGNS, BITS = (-1.0, 1.0), (0.0, 1.0)
# `u` and `v` decide whether r and z are 1, and `g` and `h` whether a value goes missing.
FACTORS = {"A1": SIGNS, "u": range(4), "v": range(3), "A2": SIGNS, "A3": SIGNS, "x": SIGNS}
FACTORS |= {"noise": SIGNS, "g": BITS, "h": BITS}


def population():
    """Every combination once, so that a fit to it has the true parameters and no sampling error."""
    return pd.DataFrame(product(*FACTORS.values()), columns=list(FACTORS))


def trial(draws, second, third=None):
    """Simulated: a trial with these conditions for its later stages, and its model."""
    df = draws.assign(r=1.0 * (draws.u < 2 + draws.A1))
    df["z"] = 1.0 * (df.v < 1.5 + 0.5 * df.A1)
    who = [df.eval(text or "A1 == A1") for text in (second, third or "A1 != A1")]
    df["y"] = df.noise - 3 * df.r - 2 * df.z + who[0] * df.A2 + who[1] * df.A3
    df["A2"], df["A3"] = df.A2.where(who[0]), df.A3.where(who[1])
    stages = 2 if third is None else 3
    model = {
        "formula": ["~ 1", "~ x", "y ~ x"] if third else ["~ 1", "y ~ x"],
        "treat": ["A1 ~ 1", "A2 ~ 1", "A3 ~ 1"][:stages],
        "eligible": [None, second, third][:stages],
    }
    return df, model


def without(df, **gaps):
    return df.assign(**{name: df[name].mask(df.eval(where)) for name, where in gaps.items()})


def third_status(draws):
    df, model = trial(draws, "r == 1", "r == 1 and z == 1")
    df["s"], model["eligible"][2] = df.z * df.r, "s == 1"
    return df, without(df, s="g == 1 or r == 0"), model


def status_after_skipping(draws):
    df, model = trial(draws, "r == 1", "z == 1")
    return df, without(df, z="g == 1"), model


def covariate_of_two_stages(draws):
    df, model = trial(draws, "r == 1", "z == 1")
    return df, without(df, x="g == 1"), model


def second_test(draws):
    df, model = trial(draws, "z == 1 and r == 1")
    return df, without(df, z="g == 1 or r == 0"), model


def both_tests(draws):
    df, model = trial(draws, "r == 1 and z == 1")
    return df, without(df, r="g == 1", z="h == 1"), model


def missed_visit(draws):
    df, model = trial(draws, "r == 1 and z == 1")
    return df, without(df, r="g == 1", z="g == 1 or r == 0"), model


def missed_visit_or_test(draws):
    df, model = trial(draws, "r == 1 and z == 1")
    return df, without(df, r="g == 1", z="g == 1 or r == 0 or h == 1"), model


def first_test_seldom_recorded(draws):
    df, model = trial(draws, "z == 1 and r == 1")
    return df, without(df, r="g == 1 or h == 1", z="r == 0"), model


def both_tests_of_an_arm(draws):
    df, _, model = open_arm(draws)
    return df, without(df, r="g == 1", z="h == 1"), model


def a_test_for_each_branch(draws):
    draws = draws.assign(a=1.0 * (draws.v < 1), b=1.0 * (draws.v < 2))
    df, model = trial(draws, "r == 1 and a == 1 or r == 0 and b == 1")
    df["y"] += df.a + 2 * df.b
    return df, without(df, a="r == 0 or g == 1", b="r == 1 or h == 1"), model


def either_test(draws):
    df, model = trial(draws, "r == 1 or z == 1")
    model["formula"][1] = "y ~ z"
    return df, without(df, z="g == 1"), model


def filled_reward(draws):
    df, model = trial(draws, "r == 1")
    df["y"], model["formula"][0] = df.y * df.r, "noise ~ 1"
    return df, without(df, y="g == 1 and r == 1"), model


def filled_reward_with_blanks(draws):
    df, gappy, model = filled_reward(draws)
    return df, without(gappy, y="g == 1 and h == 1"), model


def withdrawal_of_the_eligible(draws):
    df, model = trial(draws, "r == 1")
    return df, without(df, A2="g == 1", y="g == 1 and r == 1"), model


def withdrawal_of_anyone(draws):
    df, model = trial(draws, "r == 1")
    return df, without(df, A2="g == 1", y="g == 1"), model


def first_stage_covariate(draws):
    df = draws.assign(r=1.0 * (draws.u < 2))
    df["y"], df["A1"] = df.noise + df.r * (3 + df.A1), df.A1.where(df.r == 1)
    return (
        df,
        without(df, x="g == 1"),
        {"formula": "y ~ x", "treat": "A1 ~ 1", "eligible": "r == 1"},
    )


def first_stage_status(draws):
    df, _, model = first_stage_covariate(draws)
    df["z"], model["eligible"] = 1.0 * (df.v < 2), "r == 1 and z == 1"
    return df, without(df, r="h == 1", z="g == 1 or r == 0"), model


def filled_covariate(draws):
    df, model = trial(draws, "r == 1", "A1 == A1")
    df["w"], model["formula"][2], model["eligible"][2] = df.z * df.r, "y ~ w", None
    return df, without(df, w="g == 1 and r == 1"), model


def open_arm(draws):
    df, model = trial(draws, None)
    df["A2"] = df.A2.where((df.r == 0) | (df.z == 1), -1.0)
    model["available"] = [None, {1: "r == 0 or z == 1"}]
    return df, without(df, z="g == 1"), model


def censored(draws):
    df, model = trial(draws, "r == 1 and z == 1")
    df["event"], df["day"] = df.x > 0, np.where(df.r == 1, 1.0, np.nan)
    df["time"] = np.where(df.event, df.y + 12, 4.0)
    model |= {"formula": ["~ 1", "Surv(time, event) ~ 1"], "eligible": [None, "z == 1"]}
    return df, without(df, z="g == 1"), model | {"start": [None, "day"], "horizon": 10}


KINDS = [third_status, status_after_skipping, covariate_of_two_stages, second_test, both_tests]
KINDS += [missed_visit, either_test, filled_reward, filled_covariate, open_arm, censored]
KINDS += [missed_visit_or_test, first_test_seldom_recorded, both_tests_of_an_arm]
KINDS += [filled_reward_with_blanks, withdrawal_of_the_eligible, withdrawal_of_anyone]
KINDS += [first_stage_covariate, first_stage_status, a_test_for_each_branch]


def estimates(df, model, **options):
    results = pql(data=df, **model, **options).fit()
    regimes = results.embedded_regimes().table().estimate
    return [*results.unpenalized.params, results.unpenalized.value().estimate, *regimes]


@pytest.mark.parametrize("kind", KINDS)
def test_dropping_rows_leaves_the_populations_parameters(kind):
    whole, gappy, model = kind(population())
    assert_allclose(estimates(gappy, model), estimates(whole, model), atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_for_dropout_leave_them_too(kind):
    whole, gappy, model = kind(population())
    assert_allclose(estimates(gappy, model, missing="ipw"), estimates(whole, model), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"missing": "ipw"}, {"missing": "ipw", "dropout": "~ A1"}])
def test_one_gap_costs_one_row_where_sites_make_their_tests_in_either_order(options):
    df, model = trial(population(), "r == 1 or z == 1")
    gappy = without(df, r="g == 1 and z == 1", z="g == 0 and r == 1")
    gappy.loc[gappy.eval("r == 0 and z == 0").idxmax(), "r"] = np.nan
    assert pql(data=gappy, **model, **options).fit().n_dropped == 1
    # One row of 1,536, or of a regime's 400 followers, can move a mean by about 0.01.
    assert_allclose(estimates(gappy, model, **options), estimates(df, model), atol=0.02)


def test_sampling_weights_clusters_and_propensities_leave_them_too():
    whole, gappy, model = third_status(population().eval("w = 1 + v + u").eval("site = 4 * v + u"))
    model |= {"weights": "w", "groups": "site", "propensity": ["~ x", "~ A1", None]}
    assert_allclose(estimates(gappy, model), estimates(whole, model), atol=1e-7)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["a and b and c", "a or b and c", "not (a or b)"]))
def test_whoever_stays_keeps_some_weight_and_none_is_lost(seed, text):
    values = np.random.default_rng(seed).choice([0, 1, np.nan], (15, 3))
    table = Table.of(pd.DataFrame([*values, (1, 1, 1)], columns=list("abc")))
    condition, paths = parse_condition(text, table, {}), Paths(table)
    unknown = condition.truth(table.everyone()) == UNKNOWN
    paths.drop(unknown, table.everyone().mask, [condition])
    assert (np.sign(paths.weight) == ~unknown).all()
    assert_allclose(paths.weight.sum(), 16)


def test_gaps_before_the_paths_part_get_no_weights():
    df, model = trial(population().sample(500, random_state=0), "r == 1", "z == 1")
    df = without(df, A1="g == 1 and v == 0", r="h == 1 and u == 0")
    assert_same_fit(
        pql(data=df, **model).fit(), pql(data=df.dropna(subset=["A1", "r"]), **model).fit()
    )


def test_a_path_with_nobody_left_is_refused():
    df, model = trial(population(), "r == 1", "z == 1")
    with pytest.raises(DataError, match=r"Stage 3: all 320 .* lack 'x'.*0 for a number"):
        pql(data=without(df, x="r == 0"), **model).fit()
