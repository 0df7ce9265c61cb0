"""A stage's columns: exact however they are scaled, and never those of an earlier fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import pqstats


def frame(n=3000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-10, 10, n), "A": rng.choice([-1, 1], n)})
    data["g"] = rng.integers(3, size=n)
    return data.assign(y=0.1 * data.x + data.g * data.A + rng.standard_normal(n))


def fit(formula, treat, data):
    return pqstats.pql(formula, treat, data).fit(method="hard-max")


@pytest.mark.parametrize("origin", [0, 30, 150, 2000])
def test_a_variables_origin_leaves_the_fit_unchanged(origin):
    data = frame()
    centred = smf.ols("y ~ x + I(x**2) + A*x", data).fit()
    results = fit("y ~ x + I(x**2)", "A ~ x", data.assign(x=data.x + origin))
    np.testing.assert_allclose(results.fittedvalues, centred.fittedvalues, rtol=0, atol=1e-9)
    x = results.model.study.design.trial.stages[1].x[0]
    np.testing.assert_allclose(x @ x.T, np.eye(len(x)), rtol=0, atol=1e-11)


@pytest.mark.parametrize("formula", ["y ~ x + C(g, Diff)", "y ~ 0 + C(g, Diff) + x", "y ~ x - g"])
def test_tailoring_terms_are_measured_whether_or_not_they_are_main_effects(formula):
    data = frame()
    treat = "A ~ C(g, Diff)" if "Diff" in formula else "A ~ g"
    stage = fit(formula, treat, data).model.study.design.trial.stages[1]
    tailoring = stage.choice.on_rows(stage.choice.tailoring)[0]
    main = (np.linalg.inv(stage.basis[0]).T @ stage.x[0])[: stage.n_main]
    factor = stage.choice.tailoring_factor[0]
    np.testing.assert_allclose(factor.T @ factor, tailoring @ tailoring.T, atol=1e-8)
    regression = np.linalg.lstsq(tailoring.T, main.T, rcond=None)[0]
    np.testing.assert_allclose(stage.choice.typical_main[0], regression, atol=1e-10)


@pytest.mark.parametrize("late", [-1, 0.5, 7])
def test_a_value_that_first_comes_late_is_its_own(late):
    data = frame().astype({"g": float})
    data.loc[2900:, "g"] = late
    ols = smf.ols("y ~ g + A*g", data).fit()
    np.testing.assert_allclose(fit("y ~ g", "A ~ g", data).params, ols.params)


def test_the_same_formula_is_coded_afresh_for_other_levels():
    data = frame(300)
    for levels in ([0, 1, 2], [0.5, 1, 2], ["0", "1", "2"], ["2", "1", "0"], [False, True, 2]):
        column = pd.Categorical.from_codes(data.g, pd.Index(levels, dtype=object))
        results = fit("y ~ C(g)", "A", data.assign(g=column))
        names = [f"C(g)[T.{level}]" for level in levels[1:]]
        assert list(results.params.index) == ["Intercept", *names, "A"]


def test_the_same_formula_is_coded_afresh_for_a_changed_contrast():
    data, matrix = frame(300), np.array([[0.0, 0], [1, 0], [0, 1]])
    for _ in range(2):
        ours = pqstats.pql("y ~ C(g, matrix)", "A", data).fit(method="hard-max")
        theirs = smf.ols("y ~ C(g, matrix) + A", data).fit()
        np.testing.assert_allclose(ours.params, theirs.params)
        matrix[0] = -1
