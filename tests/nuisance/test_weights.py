"""Probability models are fitted on the population that their weights stand for."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from pqstats import pql
from pqstats.nuisance.logit import fit_logit
from tests.validation.real_studies import confounded_dropout, population_cases

MODEL = {
    "formula": ["~ X1", "Y ~ X1 + X2"],
    "treat": ["A1 ~ X1", "A2 ~ X2"],
    "propensity": ["~ X1", "~ X2"],
    "missing": "ipw",
    "weights": "w",
}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return confounded_dropout(300, rng, stages=2).assign(w=rng.uniform(0.5, 2, 300))


@pytest.mark.parametrize("levels", [2, 4])
def test_the_weighted_logit_is_statsmodels_on_repeated_rows(levels):
    rng = np.random.default_rng(levels)
    x = np.vstack([np.ones(300), rng.standard_normal((2, 300)) * [[1], [1000]]])
    outcome = (np.outer(range(levels), x[1]) + rng.gumbel(size=(levels, 300))).argmax(axis=0)
    count = rng.integers(1, 4, 300)
    expected = sm.MNLogit(outcome.repeat(count), x.T.repeat(count, axis=0)).fit(disp=False)
    model = fit_logit(np.ones(300, dtype=bool), x, outcome, count)
    assert_allclose(model.probability.T, expected.predict(x.T), atol=1e-9)


def test_each_model_has_the_rows_and_weights_of_its_population(frame):
    def chance(formula, rows, weights):
        logit = smf.glm(formula, rows, family=sm.families.Binomial(), var_weights=weights)
        return logit.fit().predict(rows)

    frame = frame.assign(early=1 * frame.A2.notna(), late=1 * frame.Y.notna())
    treated = frame.query("early == 1")
    early = chance("early ~ X1 * A1", frame, frame.w)[treated.index]
    late = chance("late ~ X1 * A1 + X2 * A2", treated, treated.w)
    first = chance("I(1 * (A1 > 0)) ~ X1", frame, frame.w)
    second = chance("I(1 * (A2 > 0)) ~ X2", treated, treated.w / early)
    frame["w1"] = frame.w / early / late * abs((frame.A1 > 0) - first)
    frame["w2"] = frame.w / early / late * abs((frame.A2 > 0) - second)
    expected = pql(MODEL["formula"], MODEL["treat"], frame.dropna(), weights=["w1", "w2"]).fit()
    assert_allclose(pql(data=frame, **MODEL).fit().params, expected.params, atol=1e-7)


def test_standard_errors_follow_each_rows_influence_through_every_model(frame):
    """A row's influence is the derivative of the estimates in the log of its sampling weight."""
    frame, step = frame[:120], 1e-5

    def fit(weights):
        return pql(data=frame.assign(w=weights), **MODEL).fit("hard-max", ci="wald", cov_type="HC0")

    results = fit(frame.w)
    moved = [fit(frame.w * (1 + step * (frame.index == row))).params for row in frame.index]
    influence = (np.array(moved) - results.params.to_numpy()) / step
    # Forward differences are good to about the size of their step.
    assert_allclose(results.cov_params(), influence.T @ influence, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("case", list(population_cases()), ids=lambda case: case.name)
def test_wrong_main_effects_leave_no_bias(case):
    data = case.scenario.sample(40_000, np.random.default_rng(0))
    model, truth = pql(data=data, **case.scenario.model), case.scenario.truth
    found = case.fit(model, data).estimate if callable(case.fit) else model.fit().params
    # The largest SE is about 0.025.
    assert_allclose(
        found[list(truth)], list(truth.values()), atol=0.08 if callable(case.fit) else 0.04
    )
