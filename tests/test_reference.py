"""Against statsmodels' OLS, and against values that R packages computed."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import pqstats


def by_factors(series):
    return {frozenset(name.split(":")): value for name, value in series.items()}


def assert_same_terms(ours, theirs, tolerance):
    ours, theirs = by_factors(ours), by_factors(theirs)
    assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("main", ["O1 + A1", "O1 + center(age) * sex + bs(x, df=4) + C(site)"])
def test_last_stage_without_penalty_is_ols(trial, cov_type, main):
    model = pqstats.pql(["~ O1", f"R2 ~ {main}"], ["A1 ~ O1", "A2 ~ O1 + O2"], trial)
    stage = model.fit(lam=0, cov_type=cov_type, ci="wald").stage(2)
    ols = smf.ols(f"R2 ~ {main} + A2 * (O1 + O2)", trial).fit(cov_type=cov_type, use_t=True)
    for name in ("params", "bse", "pvalues"):
        assert_same_terms(getattr(stage, name), getattr(ols, name), 1e-10)
    assert_same_terms(stage.conf_int(0.1)[0], ols.conf_int(0.1)[0], 1e-10)
    assert_allclose(stage.resid, ols.resid, atol=1e-10)
    assert (stage.nobs, stage.df_resid, stage.df_model) == (ols.nobs, ols.df_resid, ols.df_model)
    ours, theirs = (fit.wald_test("A2 = -1, A2:O2 = 0", scalar=True) for fit in (stage, ols))
    chi2 = [fit.wald_test("A2 = -1, O2 = 0", use_f=False, scalar=True) for fit in (stage, ols)]
    z = [fit.t_test("A2:O2 = 0", use_t=False) for fit in (stage, ols)]
    assert_allclose([chi2[0].pvalue, z[0].pvalue], [chi2[1].pvalue, z[1].pvalue], rtol=1e-9)
    assert (ours.fvalue, ours.pvalue) == pytest.approx((theirs.fvalue, theirs.pvalue), rel=1e-9)


def test_weights_and_clusters_match_statsmodels(trial):
    model = pqstats.pql("R2 ~ age", "A2 ~ O1", trial, weights="w", groups="site")
    ours = model.fit("hard-max", cov_type="HC1", ci="wald")
    theirs = smf.wls("R2 ~ age + A2 * O1", trial, weights=trial.w).fit(
        cov_type="cluster", cov_kwds={"groups": trial.site}, use_t=True
    )
    for name in ("params", "bse", "pvalues"):
        assert_same_terms(getattr(ours, name), getattr(theirs, name), 1e-10)


def test_cr3_is_the_cluster_jackknife(trial):
    def fit(frame):
        return pqstats.pql("R2 ~ age", "A2 ~ O1", frame, groups="site").fit("hard-max")

    whole = fit(trial)
    changes = np.array([fit(trial[trial.site != site]).params - whole.params for site in range(12)])
    assert_allclose(whole.cov_params(), changes.T @ changes, rtol=1e-7)


def test_cr3_is_the_cluster_jackknife_with_thousands_of_small_clusters():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.standard_normal((9000, 2)), columns=["x", "y"])
    df = df.assign(A=rng.choice([-1, 1], 9000), site=rng.integers(2500, size=9000))
    x, y = np.column_stack([df.x**0, df.x, df.A, df.A * df.x]), df.y.to_numpy()
    gram, moments = x.T @ x, x.T @ y
    changes = np.array(
        [
            np.linalg.solve(gram - x[rows].T @ x[rows], moments - x[rows].T @ y[rows])
            for rows in df.groupby("site").indices.values()
        ]
    ) - np.linalg.solve(gram, moments)
    results = pqstats.pql("y ~ x", "A ~ x", df, groups="site").fit("hard-max")
    assert_allclose(results.cov_params(), changes.T @ changes, rtol=1e-9)


def test_ill_conditioned_design_keeps_its_accuracy(trial):
    """Shifting a variable leaves the fitted function, and so the effects, unchanged."""
    trial["year"] = 2010 + 3 * trial.x
    raw, shifted = (
        pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ O1", f"A2 ~ I({v}) + I(({v})**2)"], trial).fit()
        for v in ("year", "year - 2010")
    )
    columns = ["effect", "se"]
    assert_allclose(raw.stage(2).effects()[columns], shifted.stage(2).effects()[columns], atol=1e-6)
    assert_allclose(raw.stage(1).conf_int(), shifted.stage(1).conf_int(), atol=1e-6)


def prepared(shared, name):
    case = shared(f"reference/{name}.json")
    data = shared(case["data_file"])
    for column, expression in (case.get("derived_columns") or {}).items():
        data[column] = data.eval(expression)
    return case, data.dropna(subset=case.get("drop_rows_missing_any_of") or [])


def model_of(case, data, **options):
    formulas, treats = [], []
    for stage in case["stages"]:
        terms = [term.split(":") for term in stage["patsy_rhs"].split(" + ")]
        arm = stage["treatment"]
        formulas.append("~ " + " + ".join(["1"] + [":".join(t) for t in terms if arm not in t]))
        tailoring = [name for term in terms if arm in term for name in term if name != arm]
        treats.append(f"{arm} ~ " + " + ".join(["1", *tailoring]))
    formulas[-1] = f"{case['outcome']} {formulas[-1]}"
    return pqstats.pql(
        formulas, treats, data, eligible=[s["subset"] for s in case["stages"]], **options
    )


def assert_matches_r(results, case, data, tolerance):
    """R codes arms differently, so its coefficients are recovered from our fitted Q."""
    for reference in case["stages"]:
        stage = results.stage(reference["stage"])
        rows = data.query(reference["subset"]) if reference["subset"] else data
        stacked = pd.concat(
            [rows.assign(**{reference["treatment"]: a}) for a in reference["levels"]]
        )
        x = patsy.dmatrix(reference["patsy_rhs"], stacked, return_type="dataframe")
        q = stage.predict(rows)[reference["levels"]].to_numpy().T.ravel()
        coef = pd.Series(np.linalg.lstsq(x, q, rcond=None)[0], x.columns)
        assert_allclose(x @ coef, q, atol=1e-9)
        assert_same_terms(coef, pd.Series(reference["coef"]), tolerance)
        assert stage.nobs == reference["n"]


@pytest.mark.parametrize("name", ["b_codiacs", "c_adhd", "f_three_stage", "g_three_arm", "j_poats"])
def test_hard_max_matches_dyntxregime(shared, name):
    case, data = prepared(shared, name)
    results = model_of(case, data).fit(pseudo_outcome="model").unpenalized
    assert_matches_r(results, case, data, 1e-8)
    assert results.value().estimate == pytest.approx(case["value"], abs=1e-8)
    for reference in case["stages"]:
        arms = results.stage(reference["stage"]).recommend()
        counts = {str(arm): (arms == arm).sum() for arm in reference["levels"]}
        assert counts == reference["recommended_counts"]


@pytest.mark.parametrize("name", ["d_qlearn_getmodel", "d_qlearn_getmodel_sim"])
def test_hard_max_and_m_match_qlearn(shared, name):
    case, data = prepared(shared, name)
    results = model_of(case, data).fit("hard-max", pseudo_outcome="model")
    assert_matches_r(results, case, data, 1e-8)
    boot = results.bootstrap("m-out-of-n", reps=10)
    assert (boot.irregular_share, boot.m) == pytest.approx((case["pHat"], case["m_for_xi_0.1"]))


@pytest.mark.parametrize("name", ["e_qlearn", "e_dwols_overlap", "e_dwols_ipw"])
def test_matches_dtrreg(shared, name):
    case, data = prepared(shared, name)
    options = {"propensity": ["~ X1", "~ X2"]} if case["weight"] == "overlap" else {}
    if case["weight"] == "ipw":
        logits = [smf.logit(f"A{k} ~ X{k}", data).fit(disp=False).fittedvalues for k in (1, 2)]
        signs = 2 * data[["A1", "A2"]].to_numpy().T - 1
        options = {"weights": [1 / expit(sign * logit) for sign, logit in zip(signs, logits)]}
    assert_matches_r(model_of(case, data, **options).fit("hard-max"), case, data, 1e-6)


@pytest.mark.parametrize("method", ["ipw", "aipw"])
def test_embedded_values_match_smartar(shared, method):
    case, data = prepared(shared, "h_codiacs_values")
    results = pqstats.pql(["~ 1", "Y ~ A1 + O2"], ["A1 ~ 1", "A2 ~ A1 + O2"], data).fit()
    table, expected = (
        results.embedded_regimes(method=method, by=[None, "O2"]).table(),
        pd.DataFrame(case["regimes"]),
    )
    assert table.n.tolist() == expected.n_following.tolist()
    assert_allclose(table.estimate, expected.value_ipw, atol=1e-6)
    assert table.index[1] == "A1 = 0; A2 = 0 if O2 = 0, 1 if O2 = 1"
    # SMARTAR corrects only the within-cell variance for its cell's size; we correct all of it.
    if method == "ipw":
        assert ((table.se.to_numpy() / expected.se).between(1 - 1e-9, 1.01)).all()


def test_real_trials_run_from_formulas_to_report(shared):
    with pytest.warns(pqstats.DroppedRowsWarning, match="130 of 653 rows.*'Y' in 130"):
        poats = pqstats.pql(
            ["~ age + male + heroin", "Y ~ age + male + heroin + A1 + n_neg1"],
            treat=["A1 ~ heroin", "A2 ~ heroin + A1 + n_neg1"],
            eligible=[None, "S == 1"],
            data=shared("data/poats.csv"),
        ).fit()
    assert "307 used (S == 1), 216 carried back, 130 dropped" in str(poats.summary())
    rule = "Fitted rule: give A2 = 1 if A1 = -1; otherwise no evidence either way"
    assert rule in poats.describe_regime()

    actg = pqstats.pql(
        "cd420 ~ cd40 + C(strat)", "arms ~ age + homo", shared("data/ACTG175.csv")
    ).fit()
    assert actg.embedded_regimes().table().n.tolist() == [532, 522, 524, 561]
    assert actg.effects().shape == (6 * 2139, 6)

    codiacs = pqstats.pql(
        ["~ 1", "Y ~ A1 * O2"], ["A1 ~ 1", "A2 ~ A1 * O2"], shared("data/codiacs.csv")
    )
    boot = codiacs.fit(lam="cv").bootstrap(reps=400)
    # Two cells of 2 among 108 patients: each is missed by 13% of resamples.
    assert 70 < boot.n_deficient < 140
    assert np.isfinite(boot.draws).all(axis=None)
