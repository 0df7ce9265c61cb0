"""`fit(select=True)`, from the formulas to the results."""

import io
import warnings
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import pqstats
from pqstats import DataError, fitting
from pqstats.estimation.recursion import recurse
from pqstats.estimation.resamples import draw_folds, resample_patients
from pqstats.estimation.selection.noise import Weighted
from pqstats.estimation.selection.rule import choose_penalty
from pqstats.estimation.selection.subspaces import Subspaces
from pqstats.terms import terms_of
from tests.estimation.selection.designs import awkward_trial, numeric_stage, rule_for
from tests.estimation.selection.test_rule import weighted_rule


def trial(n, p, seed=0, slope=0.8):
    """x0 tailors A, and x1 tailors B."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    a, b = rng.choice([-1, 1], (2, n))
    y = data.x2 + a * (0.2 + slope * data.x0) + slope * b * data.x1 + rng.normal(size=n)
    return data.assign(A=a, B=b, y=y, w=rng.uniform(0.3, 3, n), site=rng.integers(25, size=n))


def candidates(data):
    return " + ".join(data.filter(like="x"))


def one_stage(data, **options):
    return pqstats.pql("y ~ 1", f"A ~ {candidates(data)}", data, **options)


def two_stages(data, **options):
    treat = [f"A ~ {candidates(data)}", f"B ~ {candidates(data)}"]
    return pqstats.pql(["~ 1", "y ~ A + A:x0"], treat, data, **options)


def by_hand(data, arm, y):
    terms, x = numeric_stage(data.filter(like="x").to_numpy(), (data[arm] > 0).to_numpy(int))
    return rule_for(terms, x, np.asarray(y)), x


@pytest.mark.parametrize("n, p", [(200, 8), (56, 20), (44, 20), (42, 20), (60, 80)])
def test_each_stage_is_the_rule_on_its_pseudo_outcome(n, p):
    data = trial(n, p)
    treat = [f"A ~ {candidates(data)}", f"B ~ {candidates(data)}"]
    results = pqstats.pql(["~ 1", "y ~ 1"], treat, data).fit(select=True)
    penalty, x = by_hand(data, "B", data.y)
    second = penalty.fit().params
    effect = second[p + 1 :] @ x[: p + 1]
    pseudo_outcome = data.y + np.abs(effect) - data.B * effect
    first = by_hand(data, "A", pseudo_outcome)[0].fit().params
    assert_allclose(results.params, [*first, *second], atol=1e-8)
    assert_allclose(results.stage(2).fittedvalues, second @ x, atol=1e-8)
    assert_allclose(results.stage(1).model.endog, pseudo_outcome, atol=1e-8)


@pytest.mark.parametrize("groups", [None, "site"])
@pytest.mark.parametrize("discrete", [False, True])
def test_weights_clusters_cells_and_closed_arms_give_the_rule_on_the_rows(groups, discrete):
    data = awkward_trial(0, 900).assign(w=lambda d: np.ceil(d.w / 2), site=lambda d: d.site % 6)
    terms = "g + u" if discrete else "x * z + g * x + u"
    options = {"weights": "w", "groups": groups, "available": {"c": "g != 'r'"}}
    model = pqstats.pql("Y ~ 1", f"A ~ {terms}", data, **options)
    assert (model.study.design.trial.cells is not None) == discrete
    penalty, x, _ = weighted_rule(f"A * ({terms})", data, clustered=bool(groups))
    assert_allclose(model.fit(select=True).fittedvalues, penalty.fit().params @ x, atol=1e-7)


@pytest.mark.parametrize("groups", [None, "site"])
def test_weights_and_clusters_reach_a_model_with_more_terms_than_rows(groups):
    data = trial(70, 40).rename(columns={"y": "Y"})
    model = pqstats.pql("Y ~ 1", f"A ~ {candidates(data)}", data, weights="w", groups=groups)
    penalty, x, _ = weighted_rule(f"A * ({candidates(data)})", data, clustered=bool(groups))
    assert_allclose(model.fit(select=True).fittedvalues, penalty.fit().params @ x, atol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_a_link_selects_under_the_secant_weights_of_a_first_selection(family, weights):
    data = trial(600, 5).assign(y=lambda d: (d.y > 0).astype(int))
    terms, x = numeric_stage(data.filter(like="x").to_numpy(), (data.A > 0).to_numpy(int))
    w = data.w.to_numpy() / data.w.mean() if weights else np.ones(600)
    full = sm.GLM(data.y.to_numpy(), x.T, family, var_weights=w).fit(tol=1e-13)
    squares = w @ (data.y - full.mu) ** 2 / np.mean(w * family.variance(full.mu))

    def select(v):
        root = np.linalg.cholesky(x * w * v @ x.T)
        space = Subspaces(terms, np.c_[root, np.zeros(12)], np.r_[full.params @ root, squares**0.5])
        return choose_penalty(space, Weighted(600, 600, x * w * np.sqrt(v))).fit().params

    first = select(family.variance(full.mu))
    second = select((full.mu - family.link.inverse(first @ x)) / ((full.params - first) @ x))
    results = one_stage(data, family=family, weights=weights).fit(select=True)
    assert_allclose(results.params, second, atol=1e-6)
    effects = results.effects(data[["x0", "x1", "x2", "x3", "x4"]], scale="response")
    assert_allclose(effects.effect, results.predict(data).diff(axis=1)[1])
    assert ((effects.lower <= effects.effect) & (effects.effect <= effects.upper)).all()


@pytest.mark.parametrize("n", [300, 24])
def test_the_fit_ignores_order_units_origins_levels_and_labels(n):
    data = awkward_trial(1, n)
    other = data.assign(
        x=1000 + 50 * data.x,
        z=-data.z / 7,
        g=data.g.map({"p": "z", "q": "a", "r": "m"}),
        A=data.A.map({"a": 3, "b": 1, "c": 2}),
        Y=5 + 10 * data.Y,
    )[::-1]
    first = pqstats.pql(
        "Y ~ 1", "A ~ x * z + I(x**2) + g + u", data, available={"c": "g != 'r'"}
    ).fit(select=True)
    second = pqstats.pql(
        "Y ~ 1", "A ~ u + g + I(x**2) + z * x", other, available={2: "g != 'm'"}
    ).fit(select=True)
    assert_allclose(second.predict()[[3, 1, 2]][::-1], 5 + 10 * first.predict(), atol=1e-5)
    tables = first.tailoring(), second.tailoring().rename({"z:x": "x:z"})
    pd.testing.assert_frame_equal(*tables, check_like=True, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"groups": "site"}])
def test_a_resample_repeats_the_selection(options, family):
    data, options = trial(400, 5), {**options, "family": family}
    if family == "binomial":
        data["y"] = (data.y + 2 * np.random.default_rng(1).normal(size=400) > 0).astype(int)
    results = two_stages(data, **options).fit(select=True)
    rng, design = np.random.default_rng(0), results.model.study.design
    if "groups" in options:
        picks = rng.integers(25, size=25)
        drawn = pd.concat([data[data.site == s].assign(site=k) for k, s in enumerate(picks)])
    else:
        drawn = data.iloc[rng.integers(400, size=400)]
    draws = np.array([np.ones(400), np.bincount(drawn.index, minlength=400)])
    estimator = fitting.refit_estimator(results.record)
    study = recurse(design.stage_models(), estimator)
    models = study.resampled_models(resample_patients(design.trial, draws), keep_effects=True)
    refit = two_stages(drawn.reset_index(drop=True), **options).fit(select=True)
    assert_allclose(
        recurse(models, estimator).params[:, 1:], [results.params, refit.params], atol=1e-7
    )
    is_zero = results.bootstrap(reps=30).draws["stage2.B:x4"] == 0
    assert is_zero.any() and not is_zero.all()


def test_stacked_studies_give_their_own_fits():
    models = [two_stages(trial(120, 4, seed)) for seed in range(3)]
    alone = [model.fit(select=True).record for model in models]
    together = fitting.run([model.study.design for model in models], alone[0].options)
    for one, other in zip(alone, together):
        assert_allclose(other.inference.params, one.inference.params, atol=1e-9)
        assert (other.stages[1].kept == one.stages[1].kept).all()


@pytest.mark.parametrize(
    "n, p, options",
    [
        (200, 4, {"family": "binomial", "weights": "w"}),
        (200, 4, {"groups": "site"}),
        (200, 4, {"missing": "ipw"}),
        (900, 3, {}),  # equal rows are merged
        (40, 25, {}),  # more terms than rows
    ],
)
def test_cross_validation_ignores_the_order_of_rows(n, p, options):
    data = trial(n, p)
    data[[*data.filter(like="x"), "y"]] = (data.filter(regex="x|y") > 0).astype(float)
    if "missing" in options:
        data.loc[::7, "y"] = np.nan
    first, second = (
        two_stages(rows, **options).fit(select="cv")
        for rows in (data, data.sample(frac=1, random_state=0))
    )
    for one, other in zip(first.record.stages, second.record.stages):
        assert_allclose(other.cv_curve, one.cv_curve, rtol=1e-7)
    assert_allclose(second.params, first.params, atol=1e-7)


@pytest.mark.parametrize("n, p", [(600, 4), (600, 300)])
def test_cross_validation_scores_the_rule_on_held_out_patients(n, p):
    data = trial(n, p)
    results = one_stage(data).fit(select="cv", seed=3)
    rng, x = np.random.default_rng([3, 1]), by_hand(data, "A", data.y)[1]
    errors, rank = [], data.y.argsort().argsort().to_numpy()
    for _ in range(4):
        fold = draw_folds(rank, np.ones(n), 5, rng)
        for out in (fold == k for k in range(5)):
            params = by_hand(data[~out], "A", data.y[~out])[0].fit(results.lam).params
            errors.extend(data.y[out] - params @ x[:, out])
    path = results.penalty_path()
    assert path.cv_error.idxmin() == results.lam
    assert_allclose(path.cv_error.min(), np.mean(np.square(errors)))
    assert_allclose(path.loc[results.lam][:-1], results.params[p + 1 :], atol=1e-8)


@pytest.fixture(scope="module")
def fitted():
    data = trial(300, 10).assign(g=lambda d: pd.cut(d.x9, [-9, -0.5, 0.5, 9], labels=list("lmh")))
    data = data.drop(columns="x9").assign(y=lambda d: d.y - 0.8 * d.B * d.x1)
    results = pqstats.pql("y ~ 1", f"A ~ g + {candidates(data)}", data).fit(select=True)
    dropped = [name for name in ["g", *data.filter(like="x")] if name not in results.selected]
    assert "x0" in results.selected and dropped
    return results, data, dropped


def test_the_rule_needs_only_the_kept_variables(fitted):
    results, data, dropped = fitted
    file = io.BytesIO()
    results.save(file, remove_data=True)
    file.seek(0)
    few, effect = data[results.selected], results.effects().effect
    for fit in (results, pqstats.load(file)):
        assert (fit.recommend(few) == np.sign(effect)).all()
        assert fit.describe_regime(data=few).count("Fitted rule") == 1
        rule = fit.describe_regime().split("Fitted rule")[1]
        assert not any(f"*{name}" in rule for name in dropped)
        assert_allclose(fit.effects(few).effect, effect)
        assert fit.effects(few)[["se", "lower", "upper"]].isna().all(axis=None)
        with pytest.raises(DataError, match=f"lacks .*{dropped[0]}.*intervals rest on"):
            fit.recommend(few, alpha=0.05, ties="either")


def test_a_gap_in_a_dropped_variable_costs_only_that_interval(fitted):
    results, data, dropped = fitted
    gappy = data.assign(**{dropped[0]: data[dropped[0]].mask(data.index == 3)})
    expected = results.effects()
    expected.loc[3, ["se", "lower", "upper"]] = np.nan
    pd.testing.assert_frame_equal(results.effects(gappy), expected)
    assert results.recommend(gappy).equals(results.recommend())


def test_a_kept_term_keeps_its_coding_when_a_term_without_a_margin_leaves():
    for seed in range(4):
        data = awkward_trial(seed, 400).assign(h=lambda d: d.site % 2, A=lambda d: d.A == "a")
        data["Y"] = data.A * data.x * (data.h - 0.5) + np.random.default_rng(seed).normal(size=400)
        results = pqstats.pql("Y ~ 1", "A ~ g:x + C(h):x + z", data).fit(select=True)
        given = results.predict(data).to_numpy()[np.arange(400), data.A.astype(int)]
        assert_allclose(given, results.fittedvalues, atol=1e-9)


def test_intervals_hold_the_unpenalized_ones_whatever_was_selected(fitted):
    results, data, _ = fitted
    ols = smf.ols(f"y ~ A * (g + {candidates(data)})", data).fit(cov_type="HC2")
    assert_allclose(results.unpenalized.params, ols.params[results.params.index])
    ours, full = results.conf_int(), results.unpenalized.conf_int()
    assert_allclose(ours[0], np.minimum(full[0], results.params))
    assert_allclose(ours[1], np.maximum(full[1], results.params))


def test_tailoring_tests_each_term_and_all_of_them(fitted):
    results, _, dropped = fitted
    table, full = results.tailoring(), results.unpenalized
    terms = table.drop("all")
    assert list(terms.index[~terms.kept]) == dropped
    tests = full.wald_test_terms().table.loc["A:" + terms.index]
    assert_allclose(terms[["df", "pvalue"]], tests[["df_constraint", "pvalue"]].astype(float))
    joint = full.wald_test(np.eye(24)[13:])
    assert_allclose(table.loc["all", ["df", "pvalue"]].astype(float), [11, joint.pvalue])
    holm = multipletests(terms.pvalue, method="holm")[1]
    overall = min(holm.min() / 0.2, joint.pvalue / 0.8)
    assert_allclose(table.adjusted, [*np.maximum(holm, overall), overall])
    default = results.model.fit().tailoring()
    pd.testing.assert_frame_equal(default.drop(columns="kept"), table.drop(columns="kept"))


def test_the_summary_and_the_plot_name_the_terms(fitted):
    results, _, dropped = fitted
    text = " ".join(str(results.summary()).split())
    assert f"Tailoring terms kept: {', '.join(results.selected)}" in text
    assert f"Tailoring terms dropped: {', '.join(dropped)}" in text
    legend = [entry.get_text() for entry in results.plot_path().axes[0].get_legend().get_texts()]
    assert legend[0] == "x0" and set(results.selected) <= set(legend)
    plt.close("all")


def test_a_pooled_fit_keeps_what_any_imputation_kept():
    data = trial(150, 8)
    # Each imputation makes another variable tailor.
    imputed = [data.y + data.A * data[name] * (data.index < 60) for name in ("x4", "x5", "x6")]
    fits = [one_stage(data.assign(y=y)).fit(select=True) for y in imputed]
    pooled = pqstats.pool(fits)
    assert len({tuple(fit.selected) for fit in fits}) > 1
    assert set(pooled.selected) == {name for fit in fits for name in fit.selected}
    effects = np.mean([fit.effects().effect for fit in fits], axis=0)
    assert_allclose(pooled.effects(data[pooled.selected]).effect, effects)


@pytest.fixture(scope="module")
def wide():
    return two_stages(trial(120, 100, slope=1.5)).fit(select=True)


def test_more_terms_than_rows_give_a_rule_and_its_value(wide):
    results = wide
    with pytest.raises(DataError, match=r"Stage 1: .*202 terms but only 120 rows.*select=True"):
        results.model.fit()
    stage, new = results.stage(2), trial(500, 100, seed=1)
    assert (stage.recommend(new[stage.selected]) == np.sign(new.x1)).mean() > 0.85
    assert stage.effects(new).effect.notna().all() and stage.effects(new).lower.isna().all()
    assert stage.tailoring().kept["x1"] and stage.tailoring().adjusted.isna().all()
    summary = results.summary()
    assert_allclose(summary.as_frame().coef, results.params[results.params != 0])
    assert all("cross_fitted_value" in text for text in (str(summary), summary.as_html()))
    assert len(summary.tables) == 3
    file = io.BytesIO()
    results.save(file, remove_data=True)
    file.seek(0)
    loaded = pqstats.load(file)
    assert loaded.stage(2).recommend(new).equals(stage.recommend(new))
    assert "too many terms for intervals" in loaded.describe_regime()
    value = results.cross_fitted_value().table().iloc[0]
    # The best regime is worth about 2.4, and a fixed one 0.2 at most.
    assert 0.2 < value.lower < 2.4
    assert len(results.embedded_regimes().table()) == 4


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.bse,
        lambda fit: fit.conf_int(),
        lambda fit: fit.cov_params(),
        lambda fit: fit.value(),
        lambda fit: fit.unpenalized,
        lambda fit: fit.bootstrap(),
        lambda fit: fit.plot_coefficients(),
        lambda fit: fit.stage(1).t_test("A = 0"),
        lambda fit: fit.stage(1).wald_test_terms(),
        lambda fit: fit.stage(1).scale,
        lambda fit: fit.stage(1).average_effect(),
        lambda fit: fit.stage(1).profiles(),
        lambda fit: fit.stage(1).get_prediction(),
        lambda fit: fit.stage(1).recommend(alpha=0.05, ties="either"),
        lambda fit: fit.stage(1).plot_effects(),
    ],
)
def test_more_terms_than_rows_give_no_interval(wide, ask):
    with pytest.raises(DataError, match=r"too many terms.*cross_fitted_value"):
        ask(wide)


@pytest.mark.parametrize("p", [6, 70])
@pytest.mark.parametrize(
    "options",
    [
        {"eligible": [None, "x3 > -1"], "maximize": False},
        {"propensity": ["~ x0", "~ x1"], "groups": "site"},
        {"missing": "ipw", "dropout": "~ x0"},
    ],
)
def test_design_options_keep_the_true_tailoring_variables(p, options):
    data = trial(140, p, slope=1.5)
    if "missing" in options:
        data.loc[:14, "y"] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pqstats.DroppedRowsWarning)
        results = two_stages(data, **options).fit(select=True, pseudo_outcome="model")
    assert "x0" in results.stage(1).selected and "x1" in results.stage(2).selected
    value = results.cross_fitted_value(folds=2).table().estimate.iloc[0]
    assert value * (1 if options.get("maximize", True) else -1) > 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"select": "yes"}, "True, False or 'cv'"),
        ({"select": True, "lam": "cv"}, "leave out lam.*select='cv'"),
        ({"select": True, "method": "hard-max", "phi": 1}, "leave out method and phi"),
        ({"select": True, "ci": "wald"}, "does not cover"),
    ],
)
def test_options_that_selection_replaces_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        one_stage(trial(50, 3)).fit(**options)


def test_models_that_selection_cannot_fit_are_refused():
    data = trial(30, 20)
    with pytest.raises(DataError, match="Stage 1: select never removes the intercept"):
        pqstats.pql("y ~ 1", "A ~ 0 + C(B)", data).fit(select=True)
    with pytest.raises(DataError, match=r"each arm 21 terms, but only 9 rows have A = 1.*select"):
        one_stage(trial(90, 20).assign(A=lambda d: (d.index < 9).astype(int))).fit()
    with pytest.raises(DataError, match="family='binomial', select=True needs the fit of every"):
        one_stage(data.assign(y=data.y > 0), family="binomial")


@pytest.mark.parametrize("coding", ["Poly", "Helmert", "Diff"])
def test_any_contrasts_columns_are_known_as_one_term(trial, coding):
    trial["k"] = trial.site % 6
    trial["R2"] += 3 * trial.A2 * (trial.k - 2.5)
    plain, coded = (
        pqstats.pql("R2 ~ O1", f"A2 ~ {term} + O1", trial) for term in ("C(k)", f"C(k, {coding})")
    )
    tests = [model.fit().wald_test_terms().table for model in (plain, coded)]
    assert_allclose(tests[1].statistic.iloc[-2], tests[0].statistic.iloc[-2], rtol=1e-6)
    assert tests[1].df_constraint.tolist() == tests[0].df_constraint.tolist()
    chosen = [model.fit(select=True) for model in (plain, coded)]
    assert chosen[1].recommend().equals(chosen[0].recommend())
    assert chosen[1].tailoring().df.tolist() == [5, 1, 6]
    assert "k" in str(chosen[1].describe_regime())


@pytest.mark.parametrize(
    "terms", ["g:h", "g + g:h:k", "h:x + g:h", "x:g:h + k", "C(g, Poly):C(h, Sum) + g:k", "0 + g:h"]
)
def test_each_columns_term_is_the_one_that_patsy_made_it_for(terms):
    labels = {"g": ["a", "b]:c", "d"], "h": ["p", "q"], "k": ["u", "v"], "x": [0.0, 1.0]}
    design = patsy.dmatrix(terms, pd.DataFrame(product(*labels.values()), columns=list(labels)))
    info = design.design_info
    names = {term: tuple(factor.name() for factor in term.factors) for term in info.terms}
    expected = [names[t] for t, part in info.term_slices.items() for _ in info.column_names[part]]
    assert terms_of(info.column_names, list(names.values())) == expected


def test_an_interaction_without_main_effects_can_be_selected(trial):
    trial["R2"] += 3 * trial.A2 * trial.O1 * trial.O2
    model = pqstats.pql("R2 ~ x", "A2 ~ C(O1):C(O2)", trial)
    assert model.fit(select=True).recommend().equals(model.fit(lam=0).recommend())
