"""Input that cannot give a sound fit gets an error with the stage, the column and a remedy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pqstats
from pqstats import DataError, DroppedRowsWarning, pql
from tests.support import DEPRESSION, THREE_STAGES, assert_same_fit, three_stages


def second_stage(trial, formula="R2 ~ O1", treat="A2 ~ O1", **options):
    return pql(["~ O1", formula], ["A1 ~ O1", treat], trial, **options)


@pytest.mark.parametrize(
    ("formula", "treat", "message"),
    [
        ("R2 ~ Age", "A2 ~ O1", "no column 'Age'. Did you mean 'age'"),
        ("R2 ~ np.log(weight)", "A2 ~ O1", "no column 'weight'.*add the column"),
        ("R2 ~ O1", "A9 ~ O1", "no column 'A9'"),
        ("R3 ~ O1", "A2 ~ O1", "no column 'R3'"),
        ("R2 ~ mystery(x)", "A2 ~ O1", "calls 'mystery', which is not defined"),
        ("R2 ~ O1 + A2", "A2 ~ O1", "own treatment 'A2'.*in treat"),
        ("R2 ~ O1 + I(A2 * x)", "A2 ~ O1", "own treatment 'A2'"),
        ("R2 ~ R2", "A2 ~ O1", "outcome 'R2' is also among its terms"),
        (
            "R2 ~ x + age + I(x - 2 * age)",
            "A2 ~ O1",
            r"'I\(x - 2 \* age\)' is collinear with 'x', 'age'. Remove",
        ),
        ("R2 ~ I(0 * x + 1)", "A2 ~ O1", "is constant"),
        (
            "R2 ~ O1 - I(2 * O1)",
            "A2 ~ O1 + I(2 * O1)",
            r"'A2:I\(2 \* O1\)' is collinear with 'A2:O1'",
        ),
        (
            "R2 ~ np.log(x)",
            "A2 ~ O1",
            r"'np.log\(x\)' is infinite or undefined in row \d+, where x = -",
        ),
        ("R2 ~ I(x ^ 2)", "A2 ~ O1", r"Write powers with \*\*"),
        ("R2 ~ (O1 +", "A2 ~ O1", "cannot read the formula"),
        ("R2 + x ~ O1", "A2 ~ O1", "several outcomes"),
        ("sex ~ O1", "A2 ~ O1", "'sex' is text that cannot all be read as numbers: 'female'"),
        ("R2 ~ O1", "~ O1", "one treatment column left of ~"),
        ("R2 ~ O1", "x ~ O1", "'x' has 200 arms.*limit of 20"),
        ("R2 ~ C(w)", "A2 ~ O1", r"only 200 rows.*'C\(w\)' alone makes 200 columns: is it an ID"),
        ("~ O1", "A2 ~ O1", "has no outcome"),
    ],
)
def test_formula_errors(trial, formula, treat, message):
    with pytest.raises(DataError, match=f"(?s)^Stage 2: .*{message}"):
        second_stage(trial, formula, treat).fit()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("A2", 1, "'A2' has only the arm 1.*two arms or more"),
        ("R2", 3.0, "outcome 'R2' is 3 in every row"),
        (
            "O2",
            lambda d: d.x.mask(d.index == 7, np.inf),
            "'O2' is infinite or undefined in row 7.*Correct",
        ),
        ("R2", lambda d: d.x.mask(d.index == 9, -np.inf), "'R2' is infinite or undefined in row 9"),
        ("O2", pd.Timestamp("2020-01-01"), "'O2' holds datetime.*Convert it"),
        ("A2", lambda d: d.A1, "'A2' is fixed by 'A1'"),
    ],
)
def test_data_errors(trial, column, value, message):
    with pytest.raises(DataError, match=f"^Stage 2: .*{message}"):
        pql(data=trial.assign(**{column: value}), **DEPRESSION)


def test_too_few_rows(trial):
    with pytest.raises(DataError, match="Stage 1: the model has 8 terms but only 8 rows"):
        pql(DEPRESSION["formula"][1], DEPRESSION["treat"][1], trial[:8]).fit()
    with pytest.raises(DataError, match="no rows"):
        pql(data=trial[:0], **DEPRESSION)


def test_stages_in_the_wrong_order(trial):
    with pytest.raises(DataError, match=r"Stage 1: it uses 'A1'.*time order"):
        pql(DEPRESSION["formula"][::-1], DEPRESSION["treat"][::-1], trial)
    with pytest.raises(DataError, match=r"Stage 2: the last formula.*time order"):
        pql(["R2 ~ O1", "~ O1"], ["A2 ~ O1", "A1 ~ O1"], trial)


def test_an_outcome_written_twice_is_not_doubled(trial):
    with pytest.raises(DataError, match="both have the reward 'R2'"):
        pql(["R2 ~ O1", "R2 ~ O1"], ["A1 ~ O1", "A2 ~ O1"], trial)


@pytest.mark.parametrize("missing", ["drop", "raise", "ipw"])
def test_untreated_patients_with_an_outcome_are_never_dropped(trial, missing):
    trial["A2"] = trial.A2.where(trial.O2 < 0)
    with pytest.raises(DataError, match=r"Stage 2: \d+ patients have an outcome but no.*eligible="):
        second_stage(trial, missing=missing)
    with pytest.raises(DataError, match=r"Stage 2: eligible='A2 != 0' is never false"):
        second_stage(trial, eligible=[None, "A2 != 0"], missing=missing)
    for treated in ("A2.notna()", "pd.notnull(A2)", "~np.isnan(A2)"):
        assert second_stage(trial, eligible=[None, treated], missing=missing).fit().nobs == 200


def test_ineligible_patients_who_all_lack_the_outcome_are_never_dropped(trial):
    trial["R2"] = trial.R2.where(trial.O2 < 0)
    with pytest.raises(DataError, match=r"Stage 2: all \d+ patients outside.*eligible.*lack 'R2'"):
        second_stage(trial, eligible=[None, "O2 < 0"])


def test_patients_who_skipped_a_stage_are_not_lost_for_lacking_its_treatment():
    frame = three_stages(200)
    frame["A2"] = frame.A2.where(frame.S2 == 1)
    with pytest.raises(DataError, match=r"Stage 3: all .* lack 'A2'.*label of their own"):
        pql(data=frame, **THREE_STAGES)


def test_incomplete_rows_leave_every_stage_with_a_warning_at_the_users_line(trial):
    gappy = trial.assign(O2=trial.O2.mask(trial.index < 3), R2=trial.R2.mask(trial.index == 9))
    with pytest.warns(
        DroppedRowsWarning, match=r"4 of 200 rows.*'O2' in 3 \(stage 2\), 'R2' in 1"
    ) as seen:
        results = pql(data=gappy, **DEPRESSION).fit()
    assert seen[0].filename == __file__
    assert (results.n_dropped, results.stage(1).nobs) == (4, 196)
    assert_same_fit(results, pql(data=gappy.dropna(), **DEPRESSION).fit())
    with pytest.raises(DataError, match=r"'O2' in 3.*first is in row 0"):
        pql(data=gappy, missing="raise", **DEPRESSION)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eligible": "O2 > 0"}, "one entry for each of the 2 stages"),
        ({"eligible": [None, "O2 = 1"]}, "cannot read the condition"),
        ({"eligible": [None, "O2 == 7"]}, "no row meets"),
        ({"eligible": [None, "sex != 'Male'"]}, "compared with 'Male', but it holds 'male'"),
        ({"eligible": [None, "O2 != '1'"]}, "compared with '1', but it holds numbers"),
        ({"eligible": [None, "age"]}, "not true or false"),
        ({"eligible": [None, np.ones(5, bool)]}, "the data has 200 rows"),
        ({"eligible": [None, pd.Series(True, range(50, 250))]}, "index.*is not the data's"),
        ({"weights": "x"}, "weight 'x' is -.*must be positive"),
        ({"groups": np.ones(200)}, "one cluster"),
        ({"groups": "clinic"}, "groups: the data has no column 'clinic'"),
        ({"missing": "impute"}, "missing must be one of"),
        ({"maximize": "no"}, "maximize must be True or False"),
        ({"propensity": [None, {-1: 0.5, 1: 0.7}]}, "must add up to 1"),
        ({"propensity": [None, {"lo": 0.2, "hi": 0.8}]}, "'lo' is not an arm of 'A2'"),
        ({"propensity": [None, 0.5]}, "a number or column for every arm"),
        ({"available": [None, {1: "O1 > 0"}]}, "has A2 = 1, which is open only if O1 > 0"),
    ],
)
def test_model_options(trial, options, message):
    with pytest.raises(ValueError, match=message):
        second_stage(trial, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lasso"},
        {"lam": -1},
        {"lam": float("nan")},
        {"lam": [1, 2]},
        {"phi": -1},
        {"cov_type": "HC9"},
        {"alpha": 8},
        {"zero": [None, "O1 > 0"]},
    ],
)
def test_fit_options(results, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        results.model.fit(**options)


def test_results_refuse_what_they_cannot_answer(results):
    with pytest.raises(ValueError, match="stages run from 1 to 2"):
        results.stage(0)
    with pytest.raises(ValueError, match="alpha must lie between 0 and 1"):
        results.conf_int(95)
    with pytest.raises(AttributeError, match=r"\.stage\(2\)\.recommend"):
        results.recommend()
    with pytest.raises(ValueError, match=r"The terms are stage1\.Intercept"):
        results.t_test("A2 = 0")
    with pytest.raises(NotImplementedError, match=r"effects\(\)"):
        results.t_test_pairwise("A2")
    with pytest.raises(NotImplementedError, match=r"stage\(1\)"):
        results.model.predict(results.params)


@pytest.mark.parametrize(
    ("formula", "treat"),
    [
        ("R2 ~ C(id)", "A2 ~ O1"),
        ("R2 ~ name", "A2 ~ O1"),
        ("R2 ~ O1", "id ~ O1"),
        ("R2 ~ C(id % 400):C(id % 401)", "A2 ~ O1"),
        ("R2 ~ O1", "A2 ~ C(id % 400) + C(id % 201)"),
        (f"R2 ~ ({' + '.join(f'I(O1 + {k})' for k in range(40))}) ** 10", "A2 ~ O1"),
    ],
)
def test_a_formula_that_would_explode_is_refused_before_memory_is_taken(formula, treat):
    frame = pqstats.load_depression(n=50_000).assign(id=range(50_000))
    frame["name"] = "p" + frame.id.astype(str)
    tracemalloc.start()
    with pytest.raises(DataError, match="limit"):
        pql(formula, treat, frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
