"""Frames as people have them give the clean frame's result, or an error that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pqstats import DataError, DroppedRowsWarning, pql
from pqstats.data.formulas import parse
from tests.support import assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")

MODEL = {
    "formula": ["~ center(age) + sex", "R2 ~ I(age**2) + C(site) + bs(x, df=3) + A1 + flag"],
    "treat": ["A1 ~ O1", "A2 ~ sex + x"],
    "eligible": [None, "O2 < 0 | age > 40"],
}


@pytest.fixture
def clean(trial):
    return trial.assign(
        A2=np.where(trial.A2 > 0, "switch", "add"), flag=trial.w > 1, site=trial.site % 3
    )


def as_text(column, form="{!r}"):
    return column.map(form.format).astype(object)


SPELLINGS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "int8": lambda d: d.astype({"age": "int8", "O1": "int8", "A1": "int8", "site": "uint8"}),
    "float": lambda d: d.astype({"age": float, "A1": float, "site": float}),
    "categorical": lambda d: d.astype({"sex": "category", "A2": "category", "site": "category"}),
    "unused levels": lambda d: d.assign(
        sex=pd.Categorical(d.sex, ["other", "female", "male"]),
        A2=pd.Categorical(d.A2, ["add", "no", "switch"]),
    ),
    "polars": pl.from_pandas,
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"sex": pl.Categorical, "A2": pl.Enum(["add", "switch"])}
    ),
    "mapping": lambda d: d.to_dict("list"),
    "duplicate index": lambda d: d.set_axis(np.arange(len(d)) % 7),
    "unsorted index": lambda d: d.sample(frac=1, random_state=0),
    "multi-index": lambda d: d.set_index(["site", "sex"], drop=False),
    "empty rows": lambda d: d.reindex([-1, *d.index[:50], -2, *d.index[50:], -3]),
    "empty nullable rows": lambda d: d.convert_dtypes().reindex([*d.index, -1]),
    "decimals": lambda d: d.assign(R2=d.R2.map(Decimal)),
    "numbers as text": lambda d: d.assign(
        **{c: as_text(d[c]) for c in ["R2", "x", "age", "A1", "O1", "O2", "site"]}
    ),
    "plus signs": lambda d: d.assign(A1=as_text(d.A1, "{:+d}")),
    "decimal commas": lambda d: d.assign(x=as_text(d.x).str.replace(".", ",")),
    "stray spaces": lambda d: d.assign(
        A2=d.A2 + np.resize(["", " ", "\xa0"], len(d)), sex=" " + d.sex
    ),
    "truths as text": lambda d: d.assign(flag=np.where(d.flag, " TRUE", " false")),
    "padded names": lambda d: d.rename(columns=" {} ".format),
    "columns named C, I and np": lambda d: d.assign(
        C=1, I=2, np=3, center=4, when=pd.Timestamp("2020-01-01")
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_same_result_as_the_clean_frame(clean, spelling):
    untidy, expected = SPELLINGS[spelling](clean), pql(data=clean, **MODEL).fit()
    results = pql(data=untidy, **MODEL).fit()
    assert results.params.index.equals(expected.params.index)
    assert_same_fit(results, expected)
    assert sorted(expected.stage(2).recommend(untidy).dropna()) == sorted(
        expected.stage(2).recommend().dropna()
    )


@pytest.mark.parametrize("column", ["age", "x", "sex", "flag", "site", "R2"])
@pytest.mark.parametrize("spelling", ["nullable", "arrow", "object", "polars", "."])
def test_a_missing_value_costs_one_row_however_it_is_spelled(clean, column, spelling):
    clean.loc[5, "O2"] = -1
    gappy = clean.assign(**{column: clean[column].convert_dtypes().mask(clean.index == 5)})
    if spelling == ".":
        gappy = pd.read_csv(io.StringIO(gappy.to_csv(na_rep=".")))
    else:
        gappy = SPELLINGS[spelling](gappy)
    with pytest.warns(DroppedRowsWarning, match=f"1 of 200 rows.*'{column}'"):
        results = pql(data=gappy, **MODEL).fit()
    # A gap after the paths part gives the rest of that path its weight at stage 1.
    rest = clean.drop(5)
    eligible = rest.eval("O2 < 0 or age > 40")
    up = 1 + eligible / eligible.sum() * (column in ("x", "flag", "site", "R2"))
    assert_same_fit(results, pql(data=rest, weights=up, **MODEL).fit())


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        (
            "x",
            lambda c: as_text(c).mask(c.index == 3, "<0.1"),
            "'x' is text that cannot all be read.*'<0.1'",
        ),
        ("x", lambda c: as_text(c, "{:.1f} kg"), "'x' is text that cannot all be read.*kg"),
        ("age", lambda c: as_text(c * 100, "{:,}"), "'age' holds '2,000'.*decimals or thousands"),
        (
            "O1",
            lambda c: as_text(c + c.index % 2),
            r"'O1' is text that holds whole numbers.*C\(O1\)",
        ),
        ("A2", lambda c: c.mask(c.index < 9, "Add"), "'A2' holds 'Add' and 'add'.*only in case"),
        (
            "A2",
            lambda c: c.mask(c.index < 9, "Add").astype("category"),
            "'A2' holds 'Add' and 'add'",
        ),
        ("A2", lambda c: c.mask(c.index < 9, "add."), "'A2' holds 'add' and 'add.'"),
        ("A2", lambda c: c.mask(c.index == 1, "-99"), "arm '-99' of 'A2' was given to one patient"),
        ("sex", lambda c: c.mask(c.index == 3, "MALE"), "'sex' holds 'MALE' and 'male'"),
        ("sex", lambda c: c.mask(c.index == 3, "NA"), "'sex' holds 'NA'.*label or a missing value"),
    ],
)
def test_ambiguous_text_is_refused(clean, column, change, message):
    with pytest.raises(DataError, match=rf"Stage \d: .*{message}"):
        pql(data=clean.assign(**{column: change(clean[column])}), **MODEL)


@pytest.mark.parametrize("labels", [["10mg", "20mg", "None"], ["10", "20", "None"], ["+", "-"]])
def test_a_label_that_could_mark_a_missing_value_elsewhere_is_kept(clean, labels):
    results = pql("R2 ~ 1", "arm ~ 1", clean.assign(arm=np.resize(labels, 200))).fit()
    assert (results.arms, results.nobs) == (labels, 200)


def test_a_categorical_keeps_labels_that_differ_in_case(clean):
    clean["gene"] = pd.Categorical(np.resize(["AA", "Aa", "aa"], len(clean)))
    assert "gene[T.Aa]" in pql("R2 ~ gene", "A2 ~ 1", clean).fit().params


def test_only_the_rewards_of_ineligible_patients_are_read(clean):
    skipped = (clean.O2 > 0) & (clean.age <= 40)
    junk = clean.assign(
        A2=clean.A2.mask(skipped, "n/a"), x=as_text(clean.x).mask(skipped, "not done")
    )
    assert_same_fit(pql(data=junk, **MODEL).fit(), pql(data=clean, **MODEL).fit())


@pytest.mark.parametrize("form", ["Q('{}')", "`{}`", "{}"])
def test_names_with_spaces_dots_and_accents(clean, form):
    names = {"R2": "score final", "age": "âge", "A2": "second arm", "x": "dose.mg"}
    y, age, arm, x = (form.format(name) for name in names.values())
    results = pql(f"{y} ~ {age}", f"{arm} ~ {x}", clean.rename(columns=names)).fit()
    assert_same_fit(results, pql("R2 ~ age", "A2 ~ x", clean).fit())


def test_the_callers_functions_and_constants_work_on_new_data_too(clean):
    C, cutoff = 5, 50  # noqa: F841 - the formula reads cutoff, and must not read C

    def halved(values):
        return values / 2

    results = pql(
        "R2 ~ C(C)", "A2 ~ halved(x) + I(age > cutoff)", clean.rename(columns={"site": "C"})
    ).fit()
    frame = clean.assign(h=clean.x / 2, old=clean.age > 50)
    expected = pql("R2 ~ C(site)", "A2 ~ h + old", frame).fit()
    assert_same_fit(results, expected)
    assert_allclose(results.effects(clean[:3]).effect, expected.effects(frame[:3]).effect)


@pytest.mark.parametrize(
    "term", ["dose", "np.log(dose)", "I(dose * x)", "I(x * polar)", "number", "frame.x"]
)
def test_a_missing_column_is_never_taken_from_the_caller(clean, term):
    namespace = {
        "dose": clean.w.to_numpy(),
        "polar": pl.Series(clean.w),
        "number": 3,
        "frame": clean,
    }
    with pytest.raises(DataError, match="the data has no column"):
        pql(f"R2 ~ {term}", "A2 ~ O1", clean, eval_env=namespace)


@pytest.mark.parametrize(
    "terms",
    [
        "C(site) * sex + C(site):x",
        "0 + C(site, Sum) + sex:age",
        "C(site, Treatment(2)):C(O1, Helmert) + standardize(x)",
        "cr(x, df=3, constraints='center'):sex + C(site, levels=[2, 0, 1])",
        "te(cr(x, df=3), cc(w, df=3), constraints='center') + (O1 + O2 + A1) ** 2",
    ],
)
def test_designs_are_patsys(clean, terms):
    results = pql(f"R2 ~ {terms}", "A2 ~ 1", clean).fit("hard-max")
    x = patsy.dmatrix(terms, clean, return_type="dataframe")
    x["A2[S.switch]"] = np.where(clean.A2 == "switch", 1, -1)
    assert list(results.params.index) == list(x)
    assert_allclose(results.params, np.linalg.lstsq(x, clean.R2, rcond=None)[0], atol=1e-9)
    assert_allclose(results.predict(clean[:2]), results.predict()[:2])


PIECES = ["a", "b", "c", "a:b", "b * c", "(a + d)", "(c - 1)", "(0 + d)", "0", "1", "-1", "a / d"]


@given(st.lists(st.tuples(st.sampled_from("+++-"), st.sampled_from(PIECES)), max_size=12))
def test_sums_are_read_as_patsy_reads_them(steps):
    formula = "y ~ e" + "".join(f" {sign} {piece}" for sign, piece in steps)
    terms = patsy.ModelDesc.from_formula(formula).rhs_termlist
    assert parse(formula) == [tuple(f.name() for f in term.factors) for term in terms]


def test_a_sum_of_hundreds_of_terms_fits_up_to_the_limit():
    values = np.random.default_rng(0).standard_normal((700, 5000))
    frame = pd.DataFrame(values).add_prefix("x").copy().assign(A=np.resize([-1, 1], 700))

    def model(terms, sign="+"):
        return pql("x0 ~ " + f" {sign} ".join(frame.columns[1 : terms + 1]), "A ~ 1", frame)

    x = np.column_stack([np.ones(700), values[:, 1:601], frame.A])
    expected = np.linalg.lstsq(x, frame.x0, rcond=None)[0]
    assert_allclose(model(600).fit("hard-max", ci="wald").params, expected, atol=1e-9)
    with pytest.raises(DataError, match=r"limit of 1,000 terms\. Remove terms"):
        model(4999)
    with pytest.raises(DataError, match="hundreds of removals"):
        model(4999, "-")


def test_tailoring_variables_join_the_main_effects_unless_removed(clean):
    def terms(formula):
        return list(pql(formula, "A1 ~ O1 + O2", clean).fit().params.index)

    assert terms("R2 ~ x") == ["Intercept", "x", "O1", "O2", "A1", "A1:O1", "A1:O2"]
    assert terms("R2 ~ x - O2") == ["Intercept", "x", "O1", "A1", "A1:O1", "A1:O2"]
    assert terms("R2 ~ -O2") == ["Intercept", "O1", "A1", "A1:O1", "A1:O2"]
    assert terms("R2 ~ I(x - O2) - 1") == ["I(x - O2)", "O1", "O2", "A1", "A1:O1", "A1:O2"]


def test_a_tailoring_variable_that_the_formula_already_spans_is_not_added_again(clean):
    results = pql("R2 ~ bs(x, df=4) + I(site * 1.0)", "A1 ~ x + C(site)", clean).fit("hard-max")
    assert "x" not in results.params
    full = smf.ols("R2 ~ bs(x, df=4) + A1 + A1:x + A1 * C(site)", clean).fit()
    assert_allclose(results.resid, full.resid, atol=1e-9)
    assert_allclose(results.predict(clean)[1], full.predict(clean.assign(A1=1)))


def test_the_users_frame_is_never_changed_and_later_changes_never_reach_the_fit(clean):
    untidy = SPELLINGS["stray spaces"](clean)
    before = untidy.copy()
    results = pql(data=untidy, **MODEL).fit()
    effects = results.stage(2).effects()
    pd.testing.assert_frame_equal(untidy, before)
    untidy.loc[:, "x"] = 0.0
    untidy.index = untidy.index[::-1]
    pd.testing.assert_frame_equal(results.stage(2).effects(), effects)


@pytest.mark.parametrize(
    "condition",
    [
        "O2 < 0 and sex == 'male'",
        "O2 == -1 & sex != 'female'",
        "~(O2 > 0) && sex in ['male']",
        "-2 < O2 < 0 and sex not in ('female', 'a|b')",
        "!(O2 > 0 | `sex` == 'female')",
    ],
)
def test_conditions_and_masks_agree(clean, condition):
    mask = (clean.O2 < 0) & (clean.sex == "male")
    expected, *others = (
        pql(["~ O1", "R2 ~ A1"], ["A1 ~ 1", "A2 ~ 1"], clean, eligible=[None, who]).fit()
        for who in (mask.to_numpy(), mask[::-1], condition)
    )
    assert expected.stage(2).nobs == mask.sum()
    for other in others:
        assert_same_fit(other, expected)


def test_a_missing_value_in_a_condition_is_missing_unless_the_rest_decides(clean):
    clean["O2"] = clean.O2.mask(clean.index < 20)
    results = pql(
        ["~ O1", "R2 ~ A1"], ["A1 ~ 1", "A2 ~ 1"], clean, eligible=MODEL["eligible"]
    ).fit()
    assert results.n_dropped == (clean.age[:20] <= 40).sum() > 0
