"""An open arm is never closed by chance, and a closed one is never recommended."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pqstats import DataError, pql


def test_a_cluster_randomised_trial_closes_no_arm():
    rng, site, lopsided = np.random.default_rng(0), np.repeat(np.arange(20), 30), 0
    for _ in range(20):
        arm, region = rng.permutation(["new", "usual"] * 10), rng.permutation(np.arange(20) % 5)
        df = pd.DataFrame({"site": site, "A": arm[site], "region": region[site]})
        results = pql("y ~ C(region)", "A ~ 1", df.assign(y=rng.random(600)), groups="site").fit()
        lopsided += (df.groupby("region").A.nunique() == 1).any()
        assert results.predict().notna().all(axis=None)
    assert lopsided


def test_patients_randomised_within_a_few_sites_count_one_by_one(trial):
    trial["r"] = trial.x > 0
    trial["A2"] = trial.r.map({True: "keep ", False: "switch "}) + trial.A2.astype(str)
    results = pql("R2 ~ r", "A2 ~ 1", trial.assign(site=trial.site % 4), groups="site").fit()
    assert results.recommend().str.startswith("keep").tolist() == trial.r.tolist()


def test_a_small_switch_trial_is_refused_or_right():
    rng, refused = np.random.default_rng(0), 0
    for n in range(30, 200, 10):
        df = pd.DataFrame({"A1": rng.choice(["drug", "therapy"], n)})
        after_drug = rng.choice(["augment", "switch", "wait"], n)
        df["A2"] = np.where(df.A1 == "drug", after_drug, rng.choice(["switch", "wait"], n))
        df["y"] = 5.0 * (df.A2 == "augment") + rng.standard_normal(n)
        try:
            stage = pql(["~ 1", "y ~ A1"], ["A1 ~ 1", "A2 ~ 1"], df).fit().stage(2)
        except DataError as error:
            assert """available=[None, {'augment': "A1 != 'therapy'"}]""" in str(error)
            refused += 1
        else:
            assert stage.recommend({"A1": "therapy"}).item() != "augment"
    assert 0 < refused < 10


def test_a_switch_design_fits_in_any_units(trial):
    trial["A1"] = trial.site % 3
    trial["A2"] = (trial.A1 + 1 + (trial.A2 > 0)) % 3
    treat = ["A1 ~ 1", "A2 ~ C(A1) + m + I(m**2)"]
    one, other = (
        pql(["~ 1", "R2 ~ 1"], treat, trial.assign(m=trial.w * k)).fit() for k in (1, 1e5)
    )
    assert one.value().estimate == pytest.approx(other.value().estimate)


def test_known_probabilities_decide_in_a_trial_of_any_size():
    df = pd.DataFrame({"A1": list("aaaabbbb") * 2, "A2": list("bcbcacac") * 2, "y": range(16)})
    model = {"formula": ["~ 1", "y ~ 1"], "treat": ["A1 ~ 1", "A2 ~ 1"], "data": df}
    known = {"a": 0.5 * (df.A1 == "b"), "b": 0.5 * (df.A1 == "a"), "c": 0.5}
    for chances, closed in ((known, [True, False, False]), ([1 / 3] * 3, [False] * 3)):
        stage = pql(**model, propensity=[None, chances]).fit().stage(2)
        assert stage.predict({"A1": "a"}).iloc[0].isna().tolist() == closed


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_known_probabilities_are_matched_by_name(trial, frame):
    trial["A"] = np.where(trial.A2 > 0, "drug", "placebo")
    known = frame({"Placebo": [0.3] * 200, "Drug": [0.7] * 200})
    assert pql("R2 ~ 1", "A ~ 1", trial, propensity=known).fit().overlap["median"]["drug"] == 0.7
    with pytest.raises(DataError, match="'p_placebo' stands where that of the arm 'drug'"):
        pql("R2 ~ 1", "A ~ 1", trial, propensity=frame({"p_placebo": [0.3] * 200, "p_drug": 0.7}))


def test_an_arm_is_closed_after_a_band_of_doses(trial):
    first = np.resize([10, 30], len(trial))
    second = np.where(trial.A2 == 1, "stop", np.where(first == 10, "raise", "lower"))
    df = trial.assign(band=pd.cut(first, [0, 20, 40]), A2=second, R2=trial.R2 + 99 * (first == 30))
    df["R2"] += 99 * (df.A2 != "stop")
    results = pql(["~ 1", "R2 ~ 1"], ["band ~ 1", "A2 ~ 1"], df).fit()
    assert results.stage(2).recommend(df[:2]).tolist() == ["raise", "lower"]
