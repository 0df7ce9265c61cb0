"""Propensities and dropout models give the weights that statsmodels' logits do."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from pqstats import DataError, DroppedRowsWarning, pql
from tests.support import DEPRESSION, assert_same_fit, three_stages
from tests.validation.designs import two_stage
from tests.validation.real_studies import with_dropout


def test_multinomial_propensities_give_overlap_weights():
    frame = three_stages(400)
    codes = frame.A2.map({"a": 0, "b": 1, "c": 2})
    p = smf.mnlogit("codes ~ X1 + X2", frame.assign(codes=codes)).fit(disp=False).predict()
    weights = 1 / p[np.arange(400), codes] / (1 / p).sum(axis=1)
    fitted, known, weighted = (
        pql("Y ~ X1", "A2 ~ X2", frame, **options).fit()
        for options in ({"propensity": "~ X1 + X2"}, {"propensity": p}, {"weights": weights})
    )
    assert_allclose(fitted.params, weighted.params, atol=1e-8)
    for table in (pd.DataFrame(p), pd.DataFrame(p, columns=list("abc"))[["c", "a", "b"]]):
        assert_same_fit(pql("Y ~ X1", "A2 ~ X2", frame, propensity=table).fit(), known)
    assert_allclose(known.conf_int(), weighted.conf_int(), atol=1e-8)
    assert_allclose(fitted.overlap[["min", "max"]].T, [p.min(axis=0), p.max(axis=0)], atol=5e-4)
    assert "Overlap: fitted propensities from" in str(fitted.summary())


@pytest.mark.parametrize("rule", [lambda d: d.x > 0, lambda d: (d.A2 > 0) | (d.O2 > 0)])
def test_separation_is_an_error(trial, rule):
    with pytest.raises(DataError, match=r"Stage 1: separation.*'x', 'O2' predict 'A2'"):
        pql("R2 ~ O2", "A2 ~ O1", trial.assign(A2=rule), propensity="~ x + O2")


def test_strong_confounding_is_not_mistaken_for_separation():
    frame = three_stages(5000)
    frame["A1"] = np.random.default_rng(1).random(5000) < expit(6 * frame.X1)
    assert pql("Y ~ 1", "A1 ~ 1", frame, propensity="~ X1").fit().overlap["min"].max() == 0


def test_ipw_weights_come_from_the_history_before_each_gap():
    trial = two_stage("0.5 * O2 + 0.3 * A2")
    frame = with_dropout(trial, 500, np.random.default_rng(0))
    frame = frame.assign(early=1 * frame.A2.notna(), late=1 * frame.Y.notna())
    first = smf.logit("early ~ O1 * A1", frame).fit(disp=False)
    second = smf.logit("late ~ O1 * A1 + A2 * (O2 + A1)", frame.query("early == 1")).fit(disp=False)
    complete = frame.dropna()
    weights = 1 / (first.predict(complete) * second.predict(complete))
    results = pql(data=frame, missing="ipw", **trial.model).fit()
    assert_allclose(
        results.params, pql(data=complete, weights=weights, **trial.model).fit().params, atol=1e-8
    )
    assert (results.nobs, results.n_dropped) == (len(complete), 500 - len(complete))
    with pytest.warns(DroppedRowsWarning, match="1 of 501"):
        padded = pql(data=frame.reindex(range(501)), missing="ipw", **trial.model)
    assert_same_fit(padded.fit(), results)
    assert np.isfinite(results.bootstrap(reps=50).conf_int()).all(axis=None)


def test_ipw_allows_a_group_with_no_dropout_and_refuses_one_with_nothing_else(trial):
    some = trial.assign(R2=trial.R2.mask((trial.O2 > 0) & (trial.x > 0.5)))
    assert np.isfinite(pql(data=some, missing="ipw", **DEPRESSION).fit().conf_int()).all(axis=None)
    with pytest.raises(DataError, match=r"Stage 2: .*nobody with a history like theirs"):
        pql(
            ["~ 1", "R2 ~ O1 + x"],
            ["A1 ~ 1", "A2 ~ 1"],
            trial.assign(R2=trial.R2.mask(trial.x > 1)),
            missing="ipw",
        )
