"""Every inherited name has statsmodels' meaning, or raises and names what to use."""

import inspect
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import pqstats
from pqstats import pql
from pqstats.options import Options
from tests.support import DEPRESSION, THREE_STAGES, assert_same_fit, three_stages

HYPOTHESIS = "A2 + O1 = 0"
# How to get numbers from each inherited name, of our fit and of statsmodels' alike.
SAME = {
    "bse": lambda fit: fit.bse,
    "pvalues": lambda fit: fit.pvalues,
    "tvalues": lambda fit: fit.tvalues,
    "use_t": lambda fit: fit.use_t,
    "conf_int": lambda fit: fit.conf_int(alpha=0.1),
    "cov_params": lambda fit: fit.cov_params(),
    "t_test": lambda fit: [fit.t_test(HYPOTHESIS, use_t=t).summary_frame() for t in (True, False)],
    "f_test": lambda fit: fit.f_test(HYPOTHESIS).pvalue,
    "wald_test": lambda fit: fit.wald_test(HYPOTHESIS, use_f=False, scalar=True).pvalue,
    "wald_test_terms": lambda fit: fit.wald_test_terms(scalar=True).table,
}
AS_IN_OLS = ["scale", "rsquared", "rsquared_adj", "df_model", "df_resid", "resid", "fittedvalues"]
REFUSED = ["initialize", "llf", "normalized_cov_params", "t_test_pairwise"]
TESTED_ELSEWHERE = ["load", "predict", "remove_data", "save", "summary"]


def inherited(thing):
    bases = [base for base in type(thing).__mro__ if base.__module__.startswith("statsmodels")]
    return {name for base in bases for name in vars(base) if not name.startswith("_")}


@pytest.fixture
def pair(trial):
    ols = smf.ols("R2 ~ O1 + A2 + A2:O1", trial).fit(cov_type="HC2", use_t=True)
    return pql("R2 ~ O1", "A2 ~ O1", trial).fit("hard-max"), ols


def test_every_inherited_name_of_the_results(pair):
    results, ols = pair
    for fit in (results, results.stage(1)):
        assert inherited(fit) == {*SAME, *REFUSED, *TESTED_ELSEWHERE}
        for name, numbers in SAME.items():
            assert_allclose(numbers(fit), numbers(ols), rtol=1e-7, atol=1e-14, err_msg=name)
        for name in REFUSED:
            with pytest.raises((AttributeError, NotImplementedError), match=r"[Uu]se \S+\(\)"):
                getattr(fit, name)()
        for name in AS_IN_OLS:
            assert_allclose(getattr(fit, name), getattr(ols, name), err_msg=name)


def test_every_inherited_name_of_the_models(pair, results):
    whole, ols = pair
    for model in (whole.model, whole.stage(1).model):
        assert inherited(model) == {"endog_names", "exog_names", "fit", "from_formula", "predict"}
        assert (model.endog_names, model.exog_names) == ("R2", ols.model.exog_names)
        for name in ("endog", "exog", "k_constant"):
            assert_allclose(getattr(model, name), getattr(ols.model, name))
    for refused in (model.fit, model.from_formula, model.predict, whole.model.predict):
        with pytest.raises(NotImplementedError, match=r"\w\(\)"):
            refused()
    for owner, name in [(results, "scale"), (results, "predict"), (results.model, "exog")]:
        with pytest.raises(AttributeError, match=rf"Name one: .*stage\(2\).*{name}"):
            getattr(owner, name)


def test_every_inherited_name_of_the_summary(results):
    summary = results.summary()
    assert all(name in dir(pqstats.Summary) for name in inherited(summary))
    for name in inherited(summary):
        assert getattr(type(summary), name).__module__.startswith("pqstats")
    with pytest.raises(NotImplementedError, match="compare"):
        summary.add_table_params(results)


@pytest.mark.parametrize("main", ["age", "0 + sex", "0 + age"])
def test_scale_and_rsquared_under_weights_and_without_an_intercept(trial, main):
    results = pql(f"R2 ~ {main}", "A2 ~ 1", trial, weights="w").fit("hard-max")
    wls = smf.wls(f"R2 ~ {main} + A2", trial, weights=trial.w / trial.w.mean()).fit()
    for name in ("scale", "rsquared", "rsquared_adj", "df_model"):
        assert getattr(results, name) == pytest.approx(getattr(wls, name))


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("options", [{}, pqstats.AS_PUBLISHED, {"method": "soft-threshold"}])
def test_each_stage_is_a_regression_of_its_endog_on_its_exog(discrete, options):
    results = pql(data=three_stages(600, discrete=discrete), **THREE_STAGES).fit(**options)
    older = [replace(stage, scale=None, rsquared=None) for stage in results.record.stages]
    older = pqstats.PQLResults(results.model, replace(results.record, stages=older))
    for number in (1, 2, 3):
        for stage in (
            results.stage(number),
            results.unpenalized.stage(number),
            older.stage(number),
        ):
            endog, exog = stage.model.endog, stage.model.exog
            resid = endog - exog @ stage.params.to_numpy()
            assert_allclose(stage.resid, resid, atol=1e-9)
            assert stage.scale == pytest.approx(resid @ resid / stage.df_resid)
            assert stage.rsquared == pytest.approx(1 - resid.var() / endog.var())
            if not stage.lam:
                assert_allclose(sm.OLS(endog, exog).fit().params, stage.params, atol=1e-9)
    older.remove_data()
    with pytest.raises(AttributeError, match="saved without scale"):
        older.stage(1).scale  # noqa: B018


def test_removed_rows_are_gone_from_a_stage_in_hand(results):
    stage = results.stage(2)
    scale = stage.scale
    results.remove_data()
    assert stage.scale == scale
    assert not any(hasattr(stage.model, name) for name in ("endog", "exog"))


def test_get_prediction_is_statsmodels(trial):
    results = pql("R2 ~ O1", "A2 ~ 1", trial).fit("hard-max")
    ols = smf.ols("R2 ~ O1 + A2", trial).fit(cov_type="HC2", use_t=True)
    expected = ols.get_prediction().summary_frame(0.1)
    pd.testing.assert_frame_equal(results.get_prediction().summary_frame(0.1), expected)
    new = trial[:3].assign(A2=trial.A2[:3].mask([False, True, False]))
    table = results.get_prediction(exog=new).summary_frame(0.1)
    assert table.loc[1].isna().all()
    assert_allclose(table.loc[[0, 2]], expected.loc[[0, 2]])
    assert results.get_prediction(trial[:0]).summary_frame().empty
    assert results.predict(exog=new).equals(results.predict(new))


@pytest.mark.parametrize("option", ["transform", "weights", "row_labels"])
def test_get_prediction_names_what_to_use_for_statsmodels_options(results, trial, option):
    with pytest.raises(ValueError, match=f"no {option}. Give a frame"):
        results.stage(2).get_prediction(trial, **{option: False})


def test_terms_are_tested_whole(trial):
    trial["arm"] = np.resize(["a", "b", "c"], 200)
    trial["band"] = pd.cut(trial.age, 3)
    results = pql(["~ 1", "R2 ~ band * sex"], ["A1 ~ 1", "arm ~ bs(x, df=3)"], trial).fit()
    stage = results.stage(2)
    table = stage.wald_test_terms(True, [("mine", "Intercept")], ["arm"]).table
    assert table.df_constraint.to_numpy().tolist() == [2, 2, 3, 2, 6, 8, 1]
    assert table.index[:5].tolist() == ["band", "band:sex", "bs(x, df=3)", "arm", "arm:bs(x, df=3)"]
    assert table.pvalue.iloc[4] == stage.wald_test(np.eye(len(stage.params))[-6:]).pvalue
    assert results.wald_test_terms().table.df_constraint["stage2.band:sex"] == 2


def test_from_formula_takes_a_subset(trial):
    old = trial.age > 40
    expected = pql(data=trial[old], weights="w", **DEPRESSION).fit()
    for subset in (old, old.to_numpy(), trial.index[old]):
        model = pqstats.PQL.from_formula(data=trial, subset=subset, weights="w", **DEPRESSION)
        assert_same_fit(model.fit(), expected)
    with pytest.raises(TypeError, match="boolean mask"):
        pqstats.PQL.from_formula(data=trial, subset="age > 40", **DEPRESSION)


def test_every_option_is_checked(results, trial):
    stage, model = results.stage(2), results.model
    for name in inspect.signature(model.fit).parameters:
        with pytest.raises(ValueError, match=name):
            model.fit(**{name: "False"})
    with pytest.raises(ValueError, match="groups='site'"):
        model.fit(cov_type="cluster")
    for name, call in {
        "maximize": lambda **bad: pql(data=trial, **DEPRESSION, **bad),
        "use_t": lambda **bad: stage.t_test("A2", **bad),
        "use_f": lambda **bad: stage.wald_test("A2", **bad),
        "skip_single": stage.wald_test_terms,
        "combine_terms": stage.wald_test_terms,
        "intercept": stage.plot_coefficients,
        "progress": results.bootstrap,
        "arms": stage.effects,
        "alpha": stage.recommend,
    }.items():
        with pytest.raises(ValueError, match=name):
            call(**{name: "False"})


def test_options_stand_alone_and_the_record_is_read_only(results):
    assert Options(lam=["auto"]) == results.record.options
    assert Options(lam=3).rules(3) == {2: 3.0, 3: 3.0}
    assert Options().stackable and not Options(lam="cv").stackable
    with pytest.raises(FrozenInstanceError):
        results.record.stages[0].lam = 1.0
