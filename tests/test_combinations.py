"""Any mix of designs and options gives finite, consistent answers."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pqstats
from tests.support import three_stages

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")

TOO_FEW = (
    "nobody got|nobody with a history|collinear|separation|[Nn]obody followed|No patient followed"
)
MODEL = st.fixed_dictionaries(
    {},
    optional={
        "eligible": st.just([None, "S2 == 1", "S3 == 1"]),
        "weights": st.sampled_from(["w", [None, "w", None]]),
        "groups": st.just("site"),
        "propensity": st.sampled_from([["~ X1", "~ X2", None], [None, None, [0.5, 0.5]]]),
        "missing": st.just("ipw"),
        "maximize": st.just(False),
    },
)
FIT = st.fixed_dictionaries(
    {},
    optional={
        "method": st.sampled_from(["hard-max", "hard-threshold", "soft-threshold", "pq", "pq"]),
        "penalty": st.just("scad"),
        "lam": st.sampled_from(["cv", 0.0, 0.05, 1e4]),
        "solver": st.just("lqa"),
        "pseudo_outcome": st.just("model"),
        "ci": st.just("wald"),
        "cov_type": st.sampled_from(["HC0", "HC1", "HC3"]),
        "penalize_main": st.just(True),
    },
)
OUTCOMES = ["amount", "0/1", "binomial", "poisson", "rmst", "survival"]


def with_outcome(frame, outcome, rng):
    """The frame, the formulas' left sides and the options for one kind of outcome."""
    if outcome == "amount":
        return frame, ["R1", "", "Y"], {}
    if outcome == "poisson":
        counts = {name: rng.poisson(np.exp(frame[name] / 4)) for name in ("R1", "Y")}
        return frame.assign(**counts), ["R1", "", "Y"], {"family": outcome}
    if outcome in ("0/1", "binomial"):
        options = {"family": outcome} if outcome == "binomial" else {}
        return frame.assign(Y=1.0 * (frame.Y > 1)), ["", "", "Y"], options
    # Whole numbers give ties of every kind.
    n = len(frame)
    event, lost = np.ceil(rng.exponential(30 * np.exp(frame.Y / 4))), rng.geometric(0.015, n)
    frame = frame.assign(Y=np.minimum(event, lost), seen=event <= lost)
    for k, start in ((2, rng.integers(1, 4, n)), (3, rng.integers(3, 7, n))):
        frame[f"day{k}"] = np.where(start <= frame.Y, start, np.nan)
        frame[f"A{k}"] = frame[f"A{k}"].where(start <= frame.Y)
    options = {"horizon": 20, "estimand": outcome, "start": [None, "day2", "day3"]}
    return frame, ["", "", "Surv(Y, seen)"], options | {"dropout": rng.choice([None, "~ X1"])}


@pytest.mark.parametrize("outcome", OUTCOMES)
@settings(max_examples=7, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([60, 150, 1200]),
    traits=st.sets(st.sampled_from(["discrete", "dropout", "closed arm"])),
    model=MODEL,
    fit=FIT,
    select=st.sampled_from([False] * 6 + [True, "cv"]),
)
def test_every_answer_is_finite_and_consistent(outcome, seed, n, traits, model, fit, select):
    frame, rng = three_stages(n, seed, "discrete" in traits), np.random.default_rng(seed + 1)
    frame = frame.assign(w=rng.choice([1, 3], n), site=rng.integers(8, size=n))
    frame, left, options = with_outcome(frame, outcome, rng)
    # Selection takes the place of the penalty's options.
    model, fit = model | options, {"select": select} if select else fit
    if "dropout" in traits:
        # Without either option, a patient who has R1 and no A3 might have had no choice.
        if "eligible" in model or "missing" in model:
            frame.loc[rng.random(n) < 0.1, ["X3", "A3", "Y"]] = np.nan
        frame.loc[rng.random(n) < 0.1, "Y"] = np.nan
    if "closed arm" in traits:
        frame.loc[(frame.A1 == 1) & (frame.A2 == "a"), "A2"] = "b"
        model = {**model, "available": [None, {"a": "A1 != 1"}, None]}
    formulas, treats = (
        map("{} ~ {}".format, left, ["X1", "A1", "X1 + A2"]),
        ["A1 ~ X1", "A2 ~ X2 + A1", "A3 ~ X3"],
    )
    try:
        results = pqstats.pql([*formulas], treats, frame, **model).fit(**fit)
        values = [results.embedded_regimes(), results.cross_fitted_value([1, "b", 1])]
    except pqstats.DataError as error:
        # Sixty patients can leave a group empty. Nothing else may be refused.
        assert n == 60 and re.search(TOO_FEW, str(error)), error
        assume(False)
    table = results.summary().as_frame()
    assert np.isfinite(table.drop(columns="term")).all(axis=None)
    assert ((table.lower <= table.coef) & (table.coef <= table.upper)).all()
    assert ((table.pvalue < 0.05) == (table.lower * table.upper > 0)).all()
    assert 0 <= results.wald_test("stage1.A1 = 0, stage3.A3 = 0").pvalue <= 1
    assert np.isfinite(results.bootstrap("m-out-of-n", reps=20).conf_int()).all(axis=None)
    assert all(np.isfinite(own.table()).all(axis=None) for own in values)
    if "horizon" in model:
        curves = results.survival_curves(times=[0, 5, 20])
        assert curves.eval("0 <= lower <= survival <= upper <= 1").all()
    loaded = pickle.loads(pickle.dumps(results))
    assert loaded.describe_regime() == results.describe_regime()
    for number in (1, 2, 3):
        stage = loaded.stage(number)
        arms, q = stage.recommend().dropna(), stage.predict().dropna(how="all")
        best = q.max(axis=1) if model.get("maximize", True) else q.min(axis=1)
        # LQA counts half-effects up to 0.001 as ties.
        assert_allclose([q.at[row, arm] for row, arm in arms[:30].items()], best[:30], atol=0.002)
        assert np.isfinite(stage.average_effect()).all(axis=None)
        assert stage.profiles().n.sum() == stage.effects().effect.count()
