"""Yes/no and count outcomes, against statsmodels' GLM, finite differences and cvxpy."""

import io

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from statsmodels.stats.proportion import proportion_confint

import pqstats
from pqstats import DataError, pql, preparation
from pqstats.estimation.links import LOGIT
from pqstats.inference.intervals import Contrasts
from pqstats.inference.ranges import Means
from tests.support import THREE_STAGES, assert_same_fit, numbers, three_stages

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
STAGES = {**THREE_STAGES, "formula": ["~ X1", "~ X1 + A1 + X2", "Y ~ X1 * A1 + A2 + X3"]}
FULL = "Y ~ X1 + X3 + A3 + A3:X3"
each_family = pytest.mark.parametrize("family", FAMILIES)


def simulated(family, n=300, seed=0, discrete=False):
    frame, rng = three_stages(n, seed, discrete), np.random.default_rng(seed + 1)
    linear = 0.4 * frame.Y
    outcome = rng.random(n) < expit(linear) if family == "binomial" else rng.poisson(np.exp(linear))
    return frame.assign(Y=1 * outcome, w=rng.choice([1.0, 3.0], n), site=rng.integers(10, size=n))


@each_family
@pytest.mark.parametrize("discrete", [False, True])
def test_last_stage_without_penalty_is_statsmodels_glm(family, discrete):
    frame = simulated(family, discrete=discrete)
    model = pql(["~ X1", "Y ~ X1"], ["A1 ~ 1", "A3 ~ X3"], frame, family=FAMILIES[family])
    stage = model.fit(lam=0, cov_type="HC0", ci="wald").stage(2)
    glm = smf.glm(FULL, frame, family=FAMILIES[family]).fit(cov_type="HC0", tol=1e-13)
    assert_allclose([stage.params, stage.bse], [glm.params, glm.bse], atol=1e-10)
    assert_allclose(stage.resid, glm.resid_response, atol=1e-10)
    assert_allclose(stage.predict(frame)[1], glm.predict(frame.assign(A3=1)), atol=1e-10)
    ours, theirs = (fit.get_prediction(frame).summary_frame() for fit in (stage, glm))
    assert list(ours) == list(theirs)
    assert_allclose(ours.iloc[:, :2], theirs.iloc[:, :2], atol=1e-10)

    scores = glm.model.score_obs(glm.params) / np.sqrt(1 - glm.get_hat_matrix_diag())[:, None]
    bread = np.linalg.inv(glm.model.hessian(glm.params))
    assert_allclose(model.fit(lam=0).stage(2).cov_params(), bread @ scores.T @ scores @ bread)


@each_family
@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_weights_and_clusters(family):
    frame = simulated(family)
    model = pql("Y ~ X1", "A3 ~ X3", frame, family=family, weights="w", groups="site")
    glm = smf.glm(FULL, frame, family=FAMILIES[family], var_weights=frame.w)
    theirs = glm.fit(cov_type="cluster", cov_kwds={"groups": frame.site}, tol=1e-13)
    ours = model.fit("hard-max", cov_type="HC1")
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], atol=1e-10)
    # CR3 takes one Newton step without each cluster.
    steps = []
    for site in range(10):
        rest = frame[frame.site != site]
        own = smf.glm(FULL, rest, family=FAMILIES[family], var_weights=rest.w)
        steps.append(np.linalg.solve(own.hessian(ours.params), own.score(ours.params, scale=1)))
    assert_allclose(model.fit("hard-max").cov_params(), np.transpose(steps) @ steps, rtol=1e-7)


@each_family
@pytest.mark.parametrize("pseudo_outcome", ["observed", "model"])
def test_influence_through_three_stages_matches_finite_differences(family, pseudo_outcome):
    frame, step = simulated(family, 90), 1e-4
    model = {
        **STAGES,
        "formula": ["~ X1", "~ A1", "Y ~ X1"],
        "treat": ["A1 ~ 1", "A2 ~ X2", "A3 ~ X3"],
    }

    def fit(weights):
        options = {"pseudo_outcome": pseudo_outcome, "cov_type": "HC0", "ci": "wald"}
        return pql(data=frame, weights=weights, family=family, **model).fit("hard-max", **options)

    influence = [
        (fit(1 + nudge).record.inference.params - fit(1 - nudge).record.inference.params) / 2 / step
        for nudge in step * np.eye(90)
    ]
    assert not any(stage.bias_reduced for stage in fit(None).record.stages)
    covariance = fit(None).record.inference.covariance()
    assert_allclose(covariance, np.transpose(influence) @ influence, atol=1e-7)


@each_family
def test_the_pseudo_outcome_is_on_the_outcomes_scale(family):
    frame = simulated(family)
    results = pql(["~ X1", "Y ~ X1"], ["A1 ~ 1", "A3 ~ X3"], frame, family=family).fit("hard-max")
    last = smf.glm(FULL, frame, family=FAMILIES[family]).fit(tol=1e-13)
    best = np.maximum(*(last.predict(frame.assign(A3=arm)) for arm in (-1, 1)))
    resid = last.resid_response + best - results.stage(1).fittedvalues
    assert_allclose(results.stage(1).model.exog.T @ resid, 0, atol=1e-8)


@each_family
def test_the_penalty_acts_on_the_link_scale_around_the_unpenalized_fit(family):
    frame, lam = simulated(family), 0.001
    glm = smf.glm(FULL, frame, family=FAMILIES[family]).fit(tol=1e-13)
    x, start = glm.model.exog, glm.params.to_numpy()
    variance, effects = glm.family.variance(glm.mu), np.c_[0 * x[:, :3], x[:, [0, 2]]]
    theta, cost = cp.Variable(5), lam * variance / (effects @ start) ** 2
    loss = cp.sum_squares(cp.multiply(np.sqrt(variance), x @ (theta - start)))
    problem = cp.Problem(cp.Minimize(loss + cost @ cp.abs(effects @ theta)))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    ours = pql("Y ~ X1", "A3 ~ X3", frame, family=family).fit(lam=lam).params
    assert_allclose(ours, theta.value, atol=1e-6)
    assert np.abs(ours - start).max() > 0.005


@each_family
def test_a_cell_with_no_events_gets_half_an_event(family):
    """In a saturated model, Firth's solution adds a half to every count."""
    frame = simulated(family, 400, discrete=True)
    frame.loc[(frame.X3 == 1) & (frame.A3 == 1), "Y"] = 0
    results = pql("Y ~ 1", "A3 ~ X3", frame, family=family).fit("hard-max")
    cells = frame.groupby(["X3", "A3"]).Y.agg(["sum", "size"])
    expected = (cells["sum"] + 0.5) / (cells["size"] + (family == "binomial"))
    assert_allclose(results.predict({"X3": [-1, 1]}), expected.unstack())
    assert_allclose(results.resid + results.fittedvalues, frame.Y, atol=1e-12)
    # The SE of the log of half an event is √2.
    assert results.t_test("Intercept + X3 + A3 + A3:X3").sd.item() == pytest.approx(1.41, abs=0.03)
    assert "bias-reduced" in str(results.summary())


def test_a_rate_with_no_events_gets_half_an_event_in_any_unit_of_time():
    frame = simulated("binomial", 400, discrete=True)
    frame.loc[(frame.X3 == 1) & (frame.A3 == 1), "Y"] = 0
    counts = pql("Y ~ 1", "A3 ~ X3", frame, family="poisson").fit()
    for days in (365, 1e6):
        rates = pql("Y ~ 1", "A3 ~ X3", frame.assign(Y=frame.Y / days), family="poisson").fit()
        assert_allclose(rates.predict() * days, counts.predict(), rtol=1e-6)
        assert_allclose(rates.effects().iloc[:, :4], counts.effects().iloc[:, :4], atol=1e-6)


@each_family
def test_a_skewed_covariate_is_not_taken_for_separation(family):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.lognormal(0, 3, 300), "A": rng.choice([-1, 1], 300)})
    frame["Y"] = 1 * (rng.random(300) < expit(0.5 - 0.5 * frame.load))
    ours = pql("Y ~ load", "A ~ 1", frame, family=family).fit("hard-max")
    # statsmodels' own search fails on such loads, so the score equations are the check.
    x = np.c_[np.ones(300), frame.load, frame.A]
    mean = (expit if family == "binomial" else np.exp)(x @ ours.params)
    assert_allclose((frame.Y - mean) @ x, 0, atol=1e-8)


def test_bias_reduction_keeps_the_slope_of_a_skewed_covariate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice([-1, 1], (600, 3)), columns=["b", "A1", "A2"])
    frame["load"] = np.append(rng.lognormal(0, 1, 599), 1e4)
    has_events = (frame.b < 0) | (frame.A2 < 0)
    frame["Y"] = 1 * (has_events & (rng.random(600) < expit(1 - frame.load)))
    model = pql(["~ load", "Y ~ load"], ["A1 ~ 1", "A2 ~ b"], frame, family="binomial")
    ours = model.fit("hard-max")
    glm = smf.glm(
        "Y ~ load + b + A2", frame[has_events & (frame.load < 20)], family=FAMILIES["binomial"]
    )
    assert ours.params["stage2.load"] == pytest.approx(glm.fit().params.load, rel=0.05)
    assert ours.params["stage1.load"] < -0.5


def test_a_solution_that_is_barely_finite_is_bias_reduced():
    frame = simulated("binomial", discrete=True)
    frame["Y"] = frame.Y.mask((frame.X3 == 1) & (frame.A3 == 1), 1e-9)
    results = pql("Y ~ 1", "A3 ~ X3", frame, family="binomial").fit()
    assert np.abs(results.params).max() < 2
    assert "bias-reduced" in str(results.summary())


def test_a_weighted_resample_with_no_events_in_a_cell_equals_a_refit():
    frame = simulated("binomial", 200, discrete=True)
    frame.loc[(frame.X3 == 1) & (frame.A3 == 1), "Y"] = 0
    model = {"formula": "Y ~ 1", "treat": "A3 ~ X3", "family": "binomial", "weights": "w"}
    draws = pql(data=frame, **model).fit("hard-max").bootstrap(reps=3).draws.to_numpy()
    for rows, params in zip(np.random.default_rng([0, 0]).integers(200, size=(3, 200)), draws):
        assert_allclose(params, pql(data=frame.take(rows), **model).fit("hard-max").params)


@pytest.mark.parametrize("main", ["X1 * A1", "1"])
@pytest.mark.parametrize("discrete", [False, True])
def test_a_pseudo_outcome_past_the_range_gives_a_finite_answer(main, discrete):
    frame = simulated("binomial", 150, discrete=discrete)
    frame["X1"] = np.sign(frame.X1)
    frame.loc[(frame.X1 == 1) & (frame.A1 == 1), "Y"] = 1
    results = pql(["~ X1", f"Y ~ {main}"], ["A1 ~ X1", "A3 ~ X3"], frame, family="binomial").fit()
    assert np.abs(results.params).max() < 3
    assert 0.95 < results.stage(1).predict({"X1": 1})[1].item() < 1
    assert "bias-reduced" in str(results.summary())
    assert np.abs(results.bootstrap(reps=40).draws).max(axis=None) < 6
    assert 0 < results.value().lower < results.value().estimate < results.value().upper <= 1


def test_separation_by_a_continuous_variable_is_not_silent():
    frame = simulated("binomial").assign(Y=lambda d: d.X1 > 0)
    results = pql("Y ~ X1", "A3 ~ 1", frame, family="binomial").fit()
    assert np.isfinite(numbers(results)).all()
    assert "bias-reduced" in str(results.summary())


@each_family
@pytest.mark.parametrize("options", [{}, {"lam": "cv"}, {"pseudo_outcome": "model"}])
def test_merging_equal_rows_changes_nothing(family, options, monkeypatch):
    frame = simulated(family, 4000, discrete=True)
    merged = pql(data=frame, family=family, **STAGES)
    monkeypatch.setattr(preparation, "_cells", lambda *arguments: None)
    assert merged.study.design.trial.cells is not None
    assert_same_fit(merged.fit(**options), pql(data=frame, family=family, **STAGES).fit(**options))


@each_family
def test_each_resample_equals_a_refit_to_its_rows(family):
    frame = simulated(family, 600)
    draws = pql(data=frame, family=family, **STAGES).fit().bootstrap(reps=3).draws.to_numpy()
    for rows, params in zip(np.random.default_rng([0, 0]).integers(600, size=(3, 600)), draws):
        refit = pql(data=frame.take(rows), family=family, **STAGES).fit()
        assert_allclose(params, refit.params, atol=1e-6)


@each_family
def test_differences_in_risk_or_rate(family):
    frame = simulated(family, 20_000)
    results = pql("Y ~ X1", "A3 ~ X3", frame, family=family).fit("hard-max")
    new, link = frame[:5], FAMILIES[family].link
    q, effects = results.predict(new), results.effects(new, scale="response")
    assert_allclose(results.effects(new).effect, link(q[1]) - link(q[-1]))
    assert_allclose(effects.effect, q[1] - q[-1])
    x = {a: np.c_[np.ones(5), new.X1, new.X3, np.full(5, a), a * new.X3] for a in (-1, 1)}
    slope = sum(a * x[a] * FAMILIES[family].variance(q[a].to_numpy())[:, None] for a in x)
    se = np.sqrt(np.diag(slope @ results.cov_params().to_numpy() @ slope.T))
    assert_allclose(effects.se, se)
    # In a large study the interval is the delta method's, to first order.
    assert_allclose((effects.upper - effects.lower) / 2, 1.96 * se, rtol=0.01)


def test_a_risks_interval_is_wilsons():
    events, n = np.array([3, 20, 38]), 40
    risk = events / n
    wald = Contrasts.wald(risk, np.sqrt(risk * (1 - risk) / n), np.full(3, np.inf))
    assert_allclose(
        Means.of(wald, LOGIT).interval(0.1), proportion_confint(events, n, 0.1, "wilson")
    )


def test_odds_ratios_compare_the_two_arms():
    frame = simulated("binomial")
    results = pql("Y ~ 1", "A3 ~ 1", frame, family="binomial").fit("hard-max")
    risks = frame.groupby("A3").Y.mean()
    summary = results.summary(ratios=True)
    row = summary.as_frame().set_index("term").loc["A3"]
    assert row.ratio == pytest.approx(np.exp(logit(risks[1]) - logit(risks[-1])))
    assert row.ratio_upper == pytest.approx(np.exp(results.effects().upper[0]))
    assert all(text in str(summary) for text in ["Odds ratio", f"{row.ratio:.2f}", "GLM", "logit"])
    with pytest.raises(ValueError, match="ratios need a link"):
        pql("Y ~ 1", "A3 ~ 1", frame).summary(ratios=True)


def test_saved_and_pooled_fits_keep_their_link():
    frame = simulated("poisson")
    fits = [
        pql(
            "Y ~ X1", "A3 ~ X3", frame.assign(Y=frame.Y + k * (frame.index < 3)), family="poisson"
        ).fit()
        for k in (0, 1)
    ]
    for results in (fits[0], pqstats.pool(fits)):
        file = io.BytesIO()
        results.save(file, remove_data=True)
        assert (
            pqstats.load(io.BytesIO(file.getvalue())).predict(frame).equals(results.predict(frame))
        )
        assert (results.predict(frame) > 0).all(axis=None)
    with pytest.raises(ValueError, match="family"):
        pqstats.pool([fits[0], pql("Y ~ X1", "A3 ~ X3", frame).fit()])


@pytest.mark.parametrize(
    ("family", "formulas", "message"),
    [
        ("binomial", ["~ 1", "I(Y + 1) ~ 1"], "Stage 2: .* is 2 in row .* from 0 to 1"),
        ("poisson", ["~ 1", "I(Y - 1) ~ 1"], "Stage 2: .* is -1 in row .* 0 or more"),
        ("binomial", ["S2 ~ 1", "Y ~ 1"], "Stage 1: rewards add up.*'S2' and can earn again"),
    ],
)
def test_outcomes_that_the_link_cannot_describe(family, formulas, message):
    with pytest.raises(DataError, match=message):
        pql(formulas, ["A1 ~ 1", "A3 ~ 1"], simulated("binomial"), family=family)


def test_an_early_remission_that_ends_treatment_adds_up():
    frame = simulated("binomial").assign(early=lambda d: 1 - d.S2, late=lambda d: d.Y * d.S2)
    model = {"treat": ["A1 ~ 1", "A3 ~ 1"], "eligible": [None, "S2 == 1"], "family": "binomial"}
    parts = pql(["early ~ 1", "late ~ A1"], data=frame, **model)
    whole = pql(["~ 1", "I(early + late) ~ A1"], data=frame, **model)
    assert_same_fit(parts.fit(), whole.fit())


@pytest.mark.parametrize(
    "family", ["gamma", sm.families.Binomial(sm.families.links.Probit()), pd.DataFrame(), None]
)
def test_other_families_and_links_are_refused(family):
    with pytest.raises(ValueError, match="family"):
        pql("Y ~ 1", "A3 ~ 1", simulated("binomial"), family=family)
