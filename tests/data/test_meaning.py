"""A column, term or condition means what it does in pandas, or is refused with a working remedy."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.io.stata import StataMissingValue

from pqstats import DataError, DroppedRowsWarning, pql
from tests.support import assert_same_fit

GRADES = ["low", "medium", "high"]


@pytest.fixture
def df(trial):
    grade = pd.Categorical(np.resize(GRADES, len(trial)), GRADES, ordered=True)
    return trial.assign(grade=grade, flag=trial.w > 1, y=trial.R2, A=trial.A2)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
        lambda d: pl.from_pandas(d).cast({"grade": pl.String}).cast({"grade": pl.Enum(GRADES)}),
        lambda d: d.assign(sex=d.sex.map(str.encode), x=pd.arrays.SparseArray(d.x)),
    ],
)
def test_other_frames_keep_their_order_of_categories(df, convert):
    model = {"formula": "y ~ x + sex + flag", "treat": "A ~ I(grade >= 'medium')"}
    results, expected = pql(data=convert(df), **model).fit(), pql(data=df, **model).fit()
    assert_same_fit(results, expected)
    assert_allclose(results.predict(convert(df)), expected.predict())


def test_statas_missing_values_are_missing(df):
    stata = df.assign(x=[StataMissingValue(101), *df.x[1:]])
    with pytest.warns(DroppedRowsWarning, match="1 of 200"):
        results = pql("y ~ x", "A ~ 1", stata).fit()
    assert_same_fit(results, pql("y ~ x", "A ~ 1", df[1:]).fit())
    results.save(io.BytesIO())


@pytest.mark.parametrize(
    ("change", "term", "message"),
    [
        (lambda d: pl.from_pandas(d).lazy(), "x", r"data\.collect\(\)"),
        (lambda d: {"Sheet1": d, "Sheet2": d}, "x", r"data\['Sheet1'\]"),
        (lambda d: {"y": d.y.tolist(), "A": [1, 2]}, "1", "one value per row"),
        (lambda d: d.assign(Intercept=d.x), "Intercept", r"Q\('Intercept'\)"),
        (lambda d: d.assign(x=b"\xe9"), "x", "encoding="),
        (lambda d: d.assign(x=[[1]] * len(d)), "x", "holds list values"),
        (lambda d: d.assign(x=pd.Categorical(["Refused", *d.age[1:]])), "x", "'Refused' among"),
        (lambda d: d, "C(sex, Treatment('none'))", "contrast"),
        (lambda d: d, "I(x > 200)", "is constant"),
        (lambda d: d, "I(grade == 3)", "compared with 3"),
        (lambda d: d, "I(x == None)", r"x\.isna\(\)"),
        (lambda d: d, "I(flag == 'yes')", "True and False"),
        (lambda d: d, "I(sex == 'M')", "compared with 'M'"),
        (lambda d: d, "x + x**2", r"I\(x\*\*2\)"),
        (lambda d: d, "x*x", r"I\(x\*\*2\)"),
        (lambda d: d, "I(age > 40 & flag)", "in brackets"),
        (lambda d: d.assign(x=d.x.astype(str)), "I(x == 'a')", "holds numbers"),
        (lambda d: d.assign(sex=np.nan), "I(sex == 'male')", "Missing: 'sex' in 200"),
        (lambda d: d[:0], "I(sex == 'male')", "no rows"),
        (lambda d: d, "x - age", "removes 'age'"),
        (lambda d: d, "x + Q('a", "cannot read"),
    ],
)
def test_what_cannot_be_read_names_its_remedy(df, change, term, message):
    with pytest.raises(DataError, match=message):
        pql(f"y ~ {term}", "A ~ 1", change(df))


@pytest.mark.parametrize(
    "term", ["center(name)", "I(name - name.mean())", "np.log(name)", "name[1.5]"]
)
def test_no_message_prints_a_column(df, term):
    with pytest.raises(DataError) as error:
        pql(f"y ~ {term}", "A ~ 1", df.assign(name=[f"patient {i}" for i in df.index]))
    assert str(error.value).count("patient") <= 3


@pytest.mark.parametrize(
    ("habit", "meaning"),
    [
        ("x + x^2", "x + I(x**2)"),
        ("I(age^2)", "I(age**2)"),
        ("(x + age)^2", "x * age"),
        ("as.factor(O1)", "C(O1)"),
        ("poly(x, 2)", "x + I(x**2)"),
        ("poly(x, 3)", "x + I(x**2) + I(x**3)"),
        ("ns(x, df=3)", "cr(x, df=3, constraints='center')"),
        ("relevel(sex, ref='male')", "sex"),
        ("I(site %in% c(1, 2))", "site.isin([1, 2])"),
        ("I(flag == TRUE)", "flag"),
        ("trt.2", "x"),
        ("6mwt", "x"),
        ("%change", "x"),
        ("np.abs(6mwt)", "np.abs(x)"),
    ],
)
def test_rs_habits_get_a_spelling_that_works(df, habit, meaning):
    df = df.assign(**dict.fromkeys(["trt.2", "6mwt", "%change"], df.x))
    with pytest.raises(DataError) as error:
        pql(f"y ~ {habit}", "A ~ 1", df)
    for old, new in re.findall(r"For (?:R's|the column) (.*), write (.*)", str(error.value)):
        habit = habit.replace(old, new)
    fits = [pql(f"y ~ {terms}", "A ~ 1", df).fit("hard-max") for terms in (habit, meaning)]
    assert_allclose(fits[0].fittedvalues, fits[1].fittedvalues)


def test_habits_outside_terms(df):
    with pytest.raises(DataError, match="write `%change`"):
        pql("%change ~ 1", "A ~ 1", df.assign(**{"%change": df.y}))
    with pytest.raises(DataError, match="list the columns"):
        pql("y ~ .", "A ~ 1", df)
    with pytest.raises(DataError, match=r"write in \[1, 2\]"):
        pql("y ~ 1", "A ~ 1", df, eligible="site %in% c(1, 2)")
    with pytest.raises(DataError, match=r"I\(y - x\)"):
        pql("y - x ~ 1", "A ~ 1", df)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(flag + (x > 0))", lambda d: 1 * d.flag + (d.x > 0)),
        ("I(small**3)", lambda d: d.age**3),
        ("I(grade.cat.codes**8)", lambda d: d.grade.cat.codes.astype(int) ** 8),
        ("center(x.index)", lambda d: d.w - d.w.mean()),
        ("z.fillna(0)", lambda d: d.z.fillna(0)),
        ("np.where(z.isna(), 9, z)", lambda d: d.z.fillna(9)),
        ("z.fillna(v)", lambda d: d.z.fillna(d.v)),
        ("I(z.fillna(0) * v)", lambda d: d.z.fillna(0) * d.v),
    ],
)
@pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")
def test_terms_have_their_evident_meaning(df, term, column):
    df["small"], df["x.index"] = df.age.astype("int8"), df.w
    df["z"], df["v"] = df.x.mask(df.index < 50), df.w.mask(df.index % 7 == 0)
    results = pql(f"y ~ {term}", "A ~ 1", df).fit()
    expected = pql("y ~ t", "A ~ 1", df.assign(t=column)).fit()
    assert_same_fit(results, expected)
    assert_allclose(results.predict(df), expected.predict())


def test_labels_are_never_merged_as_numbers(df):
    df["arm"] = np.resize(["1.1", "1.10", "1.2"], len(df))
    df["id"] = [str(2024 * 10**14 + site) for site in df.site]
    results = pql("y ~ x", "arm ~ 1", df, groups="id").fit()
    assert results.arms == ["1.1", "1.10", "1.2"]
    assert_same_fit(results, pql("y ~ x", "arm ~ 1", df, groups="site").fit())
    with pytest.raises(DataError, match=r"holds 1\.1, not among"):
        pql("y ~ x", "A ~ C(arm)", df).fit().recommend({"arm": 1.1})


@pytest.mark.parametrize("labels", [["-", "+"], ["TRUE", "FALSE", "unknown"], ["0.50", "a", "b"]])
def test_every_level_of_the_study_is_accepted_alone(df, labels):
    df["g"] = np.resize(labels, len(df))
    for term in ("g", f"I(g == {labels[0]!r})"):
        results = pql("y ~ 1", f"A ~ {term}", df).fit()
        assert_allclose(results.predict({"g": labels[0]}), results.predict()[:1])


def test_a_comma_means_on_new_data_what_it_meant_in_the_study(df):
    results = pql(
        "y ~ 1", "A ~ t", df.assign(t=df.w.map("{:.2f}".format).str.replace(".", ","))
    ).fit()
    assert results.predict({"t": "1,250"}).equals(results.predict({"t": 1.25}))


@pytest.mark.parametrize("value", ["Yes", "Y", True])
@pytest.mark.parametrize("rule", ["allergy != 'yes'", "not allergy.str.startswith('y')"])
def test_an_unseen_spelling_does_not_open_an_arm(df, rule, value):
    df["allergy"] = np.where(df.flag, "no", "yes")
    df["A"] = np.where(df.flag & (df.A > 0), "penicillin", "other")
    results = pql("y ~ 1", "A ~ 1", df, available={"penicillin": rule}).fit()
    with pytest.raises(DataError, match="'allergy' holds"):
        results.recommend({"allergy": value})


def test_new_patients_may_have_new_ids(df):
    df["mrn"] = [f"P{i}" for i in df.index]
    results = pql("y ~ 1", "A ~ 1", df, eligible="mrn not in ['P1', 'P2']").fit()
    assert results.recommend({"mrn": ["P2", "P999"]}).isna().tolist() == [True, False]


def test_a_row_past_a_spline_gets_no_answer_and_the_others_theirs(df):
    results = pql("y ~ 1", "A ~ bs(x, df=4)", df).fit()
    with pytest.warns(UserWarning, match=r"1 of 3 rows lie outside the range of 'bs"):
        q = results.predict({"x": [df.x[0], 99, df.x[1]]})
    assert q.iloc[1].isna().all()
    assert_allclose(q.dropna(), results.predict()[:2])


def test_what_depends_on_other_rows_is_never_relearned(df):
    df["z"] = df.x.mask(df.index == 3)
    with pytest.raises(DataError, match="depends on the other rows"):
        pql("y ~ 1", "A ~ z.fillna(z.mean())", df).fit().recommend(df[:9])
    results = pql("y ~ 1", "A ~ 1", df, eligible="x > x.median()").fit()
    assert results.stage(1).nobs == 100
    assert results.recommend(df[df.x > 1]).notna().all()


def test_only_a_patient_shown_to_be_ineligible_gets_no_answer(df):
    def second(eligible, data=df):
        return (
            pql(["~ 1", "y ~ 1"], ["A1 ~ 1", "A ~ A1"], data, eligible=[None, eligible])
            .fit()
            .stage(2)
        )

    stage = second("x > 0 and age < 70")
    assert stage.recommend(df).equals(stage.recommend())
    assert stage.recommend({"A1": [1] * 3, "x": [1, -1, None]}).isna().tolist() == [0, 1, 0]
    assert stage.recommend({"A1": 1}).notna().all()
    waiting = second("A.notna()", df.assign(A=df.A.where(df.x > 0)))
    assert waiting.recommend({"A1": 1, "A": None}).notna().all()
    with pytest.raises(DataError, match=r"Stage 2: 'A1' holds 0, not among its levels \(-1, 1\)"):
        stage.recommend({"A1": 0})


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(("n_rare", "typed"), [(3, "pen"), (30, "Penicillin"), (30, "penicilin")])
@pytest.mark.parametrize("rule", ["allergy != 'penicillin'", "allergy not in banned"])
def test_rare_labels_do_not_let_a_misspelling_open_an_arm(df, dtype, n_rare, typed, rule):
    allergy = np.where((df.A == -1) & (df.x > 0), "penicillin", "none").astype(object)
    allergy[:n_rare] = [f"rare {k}" for k in range(n_rare)]
    df = df.assign(allergy=pd.Series(allergy, df.index, dtype), y=df.y + 100 * df.A)
    model = {"available": {1: rule}, "eval_env": {"banned": ["penicillin"]}}
    results = pql("y ~ x", "A ~ 1", df, **model).fit()
    assert results.recommend({"allergy": ["none", "penicillin", "rare 0"]}).tolist() == [1, -1, 1]
    with pytest.raises(DataError, match=typed):
        results.recommend({"allergy": typed})
    if n_rare > 20:
        assert results.recommend({"allergy": "shellfish"}).tolist() == [1]


@pytest.mark.parametrize(
    "term",
    [
        "np.where(x.abs() > 1, 9 * x, age - age.mean() > 0)",
        "dose.clip(dose.quantile(0.1), dose.quantile(0.9))",
        "I(dose in age // 20)",
    ],
)
def test_other_rows_are_noticed_where_the_extremes_do_not_depend_on_them(df, term):
    results = pql(
        "y ~ 1", f"A ~ {term}", df.assign(dose=np.resize([1, 2, 3, 0, 4] + [1, 3] * 10, 200))
    )
    with pytest.raises(DataError, match="depends on the other rows"):
        results.fit().predict({"x": 0.5, "age": 50, "dose": 0})


def test_a_column_of_positions_indexes_an_array(df):
    df, scores = df.assign(stage=np.resize([0, 1, 2], len(df))), np.array([1.0, 5.0, 6.0])
    results = pql("y ~ scores[stage]", "A ~ 1", df).fit()
    expected = pql("y ~ score", "A ~ 1", df.assign(score=scores[df.stage])).fit()
    assert_allclose(results.params, expected.params)
    assert_allclose(results.predict({"stage": 2.0}), expected.predict({"score": 6}))


@pytest.mark.parametrize("term", ["np.nan_to_num(x)", "x.combine_first(zero)", "high.fillna(0)"])
def test_a_term_that_fills_gaps_keeps_its_rows(df, term):
    high = (df.x > 0).astype(object).where(df.flag)
    df = df.assign(high=high, x=high.astype(float), zero=0)
    results = pql(f"y ~ {term}", "A ~ 1", df).fit()
    assert_allclose(results.params, pql("y ~ x", "A ~ 1", df.fillna({"x": 0})).fit().params)


@pytest.mark.parametrize(
    ("values", "condition", "message", "remedy"),
    [
        (["1", "5", "10"], "v >= '5'", "it holds numbers", "v >= 5"),
        (["", "a", "b"], "v != ''", r"v\.isna\(\)", "not v.isna()"),
        ([np.nan, 1, 2], "v != np.nan", r"v\.isna\(\)", "not v.isna()"),
        (["no", "yes", "yes"], "v", "v == 'yes'", "v == 'yes'"),
        (np.array([0, 2**63, 2**64 - 1], "uint64"), "v < 0", "no row meets", "v > 0"),
    ],
)
def test_a_condition_that_cannot_mean_what_it_says(df, values, condition, message, remedy):
    df = df.assign(v=np.resize(values, len(df)))
    with pytest.raises(DataError, match=message):
        pql("y ~ x", "A ~ 1", df, eligible=condition).fit()
    results = pql("y ~ x", "A ~ 1", df, eligible=remedy).fit()
    assert_allclose(results.params, pql("y ~ x", "A ~ 1", df.drop(df.index[::3])).fit().params)


def test_an_arrow_column_of_lists_is_refused(df):
    lists = pd.array([[1]] * len(df), dtype=pd.ArrowDtype(pa.list_(pa.int64())))
    with pytest.raises(DataError, match="holds list values"):
        pql("y ~ x", "A ~ 1", df.assign(x=lists))


def test_a_lookup_of_ids_written_in_the_formula_is_not_saved_without_data(df):
    df = df.assign(mrn=[f"P{k}" for k in range(len(df))])
    results = pql("y ~ mrn.map({'P1': 1, 'P2': 1}).fillna(0)", "A ~ 1", df).fit()
    with pytest.raises(DataError, match="picks out patients"):
        results.save(io.BytesIO(), remove_data=True)
