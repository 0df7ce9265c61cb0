"""The recursion, its estimators and the choice of λ, against hand computation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import pqstats
from pqstats import preparation
from pqstats.estimation.resamples import draw_folds
from tests.support import DEPRESSION, THREE_STAGES, assert_same_fit, three_stages

STAGE_2 = "R2 ~ O1 + A1 + O2 + A2 + A2:O1 + A2:A1 + A2:O2"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"method": "hard-max"}, lambda z: 1.0),
        ({"method": "hard-threshold", "alpha": 0.2}, lambda z: z > stats.norm.ppf(0.9)),
        ({"method": "soft-threshold"}, lambda z: np.maximum(0, 1 - 3 / z**2)),
    ],
)
@pytest.mark.parametrize("pseudo_outcome", ["observed", "model"])
def test_threshold_methods_change_only_the_pseudo_outcome(trial, options, kept, pseudo_outcome):
    last = smf.ols(STAGE_2, trial).fit()
    rows = np.column_stack([np.zeros((len(trial), 4)), last.model.exog[:, :4]])
    f = last.t_test(rows)
    base = trial.R2 if pseudo_outcome == "observed" else last.fittedvalues
    trial["V"] = base - trial.A2 * f.effect + np.abs(f.effect) * kept(np.abs(f.tvalue))
    results = pqstats.pql(data=trial, **DEPRESSION).fit(pseudo_outcome=pseudo_outcome, **options)
    assert_allclose(results.stage(1).params, smf.ols("V ~ O1 * A1", trial).fit().params, atol=1e-10)
    assert_allclose(results.stage(2).params, last.params, atol=1e-10)


def test_oracle_is_least_squares_under_its_constraint(trial):
    stage = pqstats.pql("R2 ~ O1", "A2 ~ O1", trial).fit("oracle", zero="O1 == -1")
    constrained = smf.ols("R2 ~ O1 + I(A2 * (1 + O1))", trial).fit().params.to_numpy()
    assert_allclose(stage.params, constrained[[0, 1, 2, 2]], atol=1e-10)
    assert stage.effects().zero.equals(trial.O1 == -1)


@pytest.mark.parametrize(("half_effect", "expected"), [(0.29, 0.0), (0.6, 0.6 - 0.3**3 / 0.6**2)])
def test_a_lone_profile_is_zeroed_up_to_its_threshold(half_effect, expected):
    arm = np.tile([-1, 1], 50)
    frame = pd.DataFrame({"A": arm, "Y": half_effect * arm + np.repeat([-1, 1], 50)})
    effect = pqstats.pql("Y ~ 1", "A ~ 1", frame).fit(lam=2 * 0.3**3).params["A"]
    assert effect == pytest.approx(expected, rel=1e-9, abs=0)


def test_automatic_lambda_follows_its_rule(trial, results):
    last = smf.ols(STAGE_2, trial).fit()
    se = last.t_test(np.column_stack([np.zeros((len(trial), 4)), last.model.exog[:, :4]])).sd
    threshold = np.sqrt(np.mean(se**2) * np.log(len(trial)) / 8)
    assert (results.stage(1).lam, results.stage(2).lam) == pytest.approx((0, 2 * threshold**3))


def test_clusters_and_weights_enter_the_automatic_lambda(trial):
    clustered = {"groups": trial.site, "use_correction": False}
    se = smf.ols("R2 ~ A2", trial).fit(cov_type="cluster", cov_kwds=clustered).bse["A2"]
    lam = pqstats.pql("R2 ~ 1", "A2 ~ 1", trial, groups="site").fit().lam
    assert lam == pytest.approx(2 * (se**2 * 12 / 11 * np.log(len(trial)) / 8) ** 1.5)
    plain, weighted = (
        pqstats.pql("R2 ~ 1", "A2 ~ 1", trial, weights=w).fit().lam for w in (None, trial.w**4)
    )
    assert weighted > 1.5 * plain


@pytest.mark.parametrize("tailoring", ["O1 + O2", "O1 + x"])
def test_cross_validation_curve_equals_refits_of_each_fold(tailoring, trial, monkeypatch):
    monkeypatch.setattr("pqstats.estimation.tuning.split_count", lambda *a, **k: 1)

    def model(frame):
        return pqstats.pql("R2 ~ A1", f"A2 ~ {tailoring}", frame)

    results = model(trial).fit(lam="cv", seed=3)
    grid, curve = results.record.stages[0].cv_curve
    fold = draw_folds(np.arange(len(trial)), np.ones(len(trial)), 5, np.random.default_rng([3, 1]))
    for index in (0, 8, 14):
        errors = []
        for held in (fold == k for k in range(5)):
            q = model(trial[~held]).fit(lam=grid[index]).predict(trial[held])
            errors += list(trial.R2[held] - np.where(trial.A2[held] == 1, q[1], q[-1]))
        assert curve[index] == pytest.approx(np.mean(np.square(errors)), rel=1e-9)
    assert results.lam == pytest.approx(grid[curve.argmin()])


def test_folds_keep_clusters_whole_and_survive_a_rare_profile(trial):
    fold = draw_folds(trial.site.to_numpy(), np.ones(len(trial)), 5, np.random.default_rng(0))
    assert (pd.Series(fold).groupby(trial.site).nunique() == 1).all()
    trial["rare"] = trial.groupby("A2").cumcount() == 0
    assert np.isfinite(pqstats.pql("R2 ~ O1", "A2 ~ rare", trial).fit(lam="cv").conf_int()).all(
        axis=None
    )


def test_lambda_can_differ_by_stage():
    results = pqstats.pql(data=three_stages(300), **THREE_STAGES).fit(lam=[0.0, 1e6])
    assert results.stage(3).effects().zero.all()
    assert not results.stage(2).effects().zero.any()


def test_penalty_on_main_effects_removes_noise_and_spares_the_intercept(trial):
    trial["Y"] = 3 * trial.O1 + 2 * trial.A2 + trial.x
    trial["Y"] -= trial.Y.mean() - 0.01
    model = pqstats.pql("Y ~ O1 + O2 + w + age", "A2 ~ 1", trial)
    assert (model.fit().params != 0).all()
    params = model.fit(lam=0.05, penalize_main=True).params
    assert params[params != 0].index.tolist() == ["Intercept", "O1", "A2"]


@pytest.mark.parametrize(
    "options", [{}, {"pseudo_outcome": "model", "cov_type": "HC3"}, {"lam": "cv"}]
)
@pytest.mark.parametrize("groups", [None, np.arange(4000) % 3])
def test_merging_equal_rows_changes_nothing(monkeypatch, options, groups):
    frame = three_stages(4000, discrete=True)
    merged = pqstats.pql(data=frame, groups=groups, **THREE_STAGES)
    monkeypatch.setattr(preparation, "_cells", lambda *arguments: None)
    separate = pqstats.pql(data=frame, groups=groups, **THREE_STAGES)
    assert merged.study.design.trial.cells is not None
    assert_same_fit(merged.fit(**options), separate.fit(**options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": "site"},
        {"weights": "w"},
        {"propensity": [["p", "q"], None, None]},
    ],
)
@pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")
def test_merging_equal_rows_changes_no_regimes_value(monkeypatch, options):
    frame, rng = three_stages(12_000, discrete=True), np.random.default_rng(1)
    frame["site"], frame["w"], frame["other"] = rng.integers(1, [5, 3, 3], (len(frame), 3)).T
    frame["p"] = np.where(frame.other == 1, 0.45, 0.55)
    frame = frame.assign(q=1 - frame.p, Y=frame.Y.mask(frame.index % 50 == 0))
    # Neither the strata nor the rule's column is in the model.
    by, regimes = ["other", None, None], {"fixed": [1, "b", 1], "rule": [1, "a", 2 * frame.w - 3]}

    def tables():
        fit = pqstats.pql(data=frame, **THREE_STAGES, **options).fit()
        values = [
            fit.regime_values(regimes, by=by),
            fit.regime_values(regimes, method="ipw"),
            fit.embedded_regimes(by=by),
            fit.cross_fitted_value(regimes, folds=3),
        ]
        cells = fit.model.study.design.trial.n_distinct
        return cells, [table for own in values for table in (own.table(), own.contrasts())]

    cells, merged = tables()
    monkeypatch.setattr(preparation, "_cells", lambda *arguments: None)
    rows, separate = tables()
    assert cells < rows / 2
    for left, right in zip(merged, separate):
        pd.testing.assert_frame_equal(left, right, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_regimes_that_agree_show_no_difference(seed):
    frame = pqstats.simulation.Setting([0, 0, 1, 0, 1, 0, 0]).sample(3000, seed)
    fit = pqstats.pql(data=frame, **pqstats.simulation.setting(1).model).fit()
    contrast = fit.cross_fitted_value([1, 1]).contrasts().iloc[0]
    assert (contrast.estimate, contrast.pvalue) == (0, 1)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    discrete=st.booleans(),
    scale=st.sampled_from([1e-6, 0.3, 1e7]),
    origin=st.sampled_from([0.0, -40.0, 1e3]),
    sign=st.sampled_from([1, -1]),
    labels=st.permutations(["x", "y", "z"]),
)
def test_default_fit_ignores_order_labels_units_origin_and_sign(
    seed, discrete, scale, origin, sign, labels
):
    frame, names = three_stages(250, seed, discrete), dict(zip("abc", labels))
    original = pqstats.pql(data=frame, **THREE_STAGES).fit()
    changed = frame.assign(
        R1=sign * scale * frame.R1,
        Y=sign * scale * (frame.Y + origin),
        A1=frame.A1.map({-1: "z", 1: "a"}),
        A2=frame.A2.map(names),
    ).sample(frac=1, random_state=seed)
    other = pqstats.pql(data=changed, maximize=sign > 0, **THREE_STAGES).fit()
    for k, before, after in [
        (1, (1, -1), ("a", "z")),
        (2, ("b", "a"), (names["b"], names["a"])),
        (3, None, None),
    ]:
        ours = original.stage(k).effects(arms=before)
        theirs = other.stage(k).effects(arms=after).sort_index()
        columns = ["effect", "lower", "upper"] if sign > 0 else ["effect", "upper", "lower"]
        assert_allclose(
            theirs[columns] / (sign * scale), ours[["effect", "lower", "upper"]], atol=1e-7
        )
    assert other.stage(2).recommend().sort_index().equals(original.stage(2).recommend().map(names))
    value = np.sort(other.value()[["estimate", "lower", "upper"]] / (sign * scale) - origin)
    assert_allclose(value, np.sort(original.value()[["estimate", "lower", "upper"]]), atol=1e-7)


def test_observed_pseudo_outcome_keeps_a_term_that_the_later_model_lacks():
    frame = pqstats.simulation.Setting([0, 0, 0, 0.3, 0.5, 0, 0]).sample(20_000, 0)
    model = pqstats.pql(data=frame, **DEPRESSION)
    assert model.fit().params["stage1.A1:O1"] == pytest.approx(0.3, abs=0.03)
    assert model.fit(pseudo_outcome="model").params["stage1.A1:O1"] == pytest.approx(0, abs=0.03)
