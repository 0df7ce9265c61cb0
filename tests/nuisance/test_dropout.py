"""The user's own model of staying."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from pqstats import DataError, load, pql
from tests.support import assert_same_fit, three_stages

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")
MODEL = {
    "formula": ["~ X1", "Y ~ A1 + X3"],
    "treat": ["A1 ~ X1", "A3 ~ X3"],
    "eligible": [None, "S3 == 1"],
}


@pytest.fixture
def frame():
    """Simulated: some of the eligible leave before A3, and some of everyone before Y."""
    frame, rng = three_stages(500), np.random.default_rng(1)
    frame["z"] = frame.Y + rng.standard_normal(500)
    early = (frame.S3 == 1) & (rng.random(500) < 0.2 * expit(frame.z))
    late = rng.random(500) < 0.5 * expit(frame.z)
    return frame.assign(
        X3=frame.X3.mask(early | (frame.S3 == 0)),
        A3=frame.A3.mask(early),
        Y=frame.Y.mask(early | late),
    )


def chance(formula, rows):
    return smf.logit(formula, rows).fit(disp=False).predict(rows)


def test_each_step_takes_the_terms_that_were_recorded_before_it(frame):
    results = pql(data=frame, missing="ipw", dropout="~ z + A1 + A3 + X3", **MODEL).fit()
    early = chance("I(1 * A3.notna()) ~ z + A1", frame[frame.S3 == 1])
    # Those with no choice have an A3 on file, which must be ignored.
    present = frame.dropna(subset="A3").assign(A3=frame.A3 * frame.S3, X3=frame.X3.fillna(0))
    late = chance("I(1 * Y.notna()) ~ z + A1 + S3 + A3 + X3", present)
    weighted = frame.assign(w=1 / early.reindex(frame.index, fill_value=1.0) / late)
    expected = pql(data=weighted.dropna(subset="Y"), weights="w", **MODEL).fit()
    assert_allclose(results.params, expected.params, atol=1e-7)
    by_stage = pql(data=frame, missing="ipw", dropout=[None, "~ z + A1 + A3 + X3"], **MODEL)
    assert_same_fit(by_stage.fit(), results)


def test_actg175_with_a_predictor_outside_the_model(shared):
    data = shared("data/ACTG175.csv")
    results = pql("cd496 ~ cd40", "arms ~ 1", data, missing="ipw", dropout="~ offtrt + cd40").fit()
    data["w"] = 1 / chance("I(1 * cd496.notna()) ~ offtrt + cd40", data)
    kept = data.dropna(subset="cd496")
    expected = smf.wls("cd496 ~ cd40 + C(arms)", kept, weights=kept.w).fit().params
    assert_allclose(results.average_effect().estimate[:3], expected.filter(like="arms"))


def test_a_saved_fit_keeps_its_dropout_model_and_new_data_need_none_of_it(frame):
    results, file = pql(data=frame, missing="ipw", dropout="~ z", **MODEL).fit(), io.BytesIO()
    results.save(file)
    loaded = load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.stage(1).average_effect(), results.stage(1).average_effect())
    assert loaded.stage(1).recommend(frame[["X1"]]).equals(results.stage(1).recommend(frame))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": "~ z", "missing": "drop"}, "Pass missing='ipw' too"),
        ({"dropout": "z"}, "nothing left of ~"),
        ({"dropout": "Y ~ z"}, "nothing left of ~"),
        ({"dropout": ["~ z"]}, "one entry for each of the 2 stages"),
        ({"dropout": "~ zz"}, "'zz'"),
        ({"dropout": "~ z + Y"}, "'Y' would predict nothing"),
        ({"dropout": ["~ z", None]}, "'z' would predict nothing.*at stage 2"),
        ({"dropout": "~ gappy"}, r"Stage 2: dropout reads 'gappy', which is missing in row \d"),
    ],
)
def test_a_dropout_model_that_cannot_be_honoured_is_refused(frame, options, message):
    frame["gappy"] = frame.z.mask(frame.index < 40)
    with pytest.raises(ValueError, match=message):
        pql(data=frame, **{"missing": "ipw", **options}, **MODEL)


def test_the_remedy_for_a_gappy_predictor_works(frame):
    frame["gappy"] = frame.z.mask(frame.index < 40)
    with pytest.raises(DataError) as caught:
        pql(data=frame, missing="ipw", dropout="~ gappy", **MODEL)
    remedy = str(caught.value).partition("as with ")[2].partition(", or")[0]
    filled = frame.assign(value=frame.gappy.fillna(0), gap=frame.gappy.isna())
    assert_same_fit(
        pql(data=frame, missing="ipw", dropout=f"~ {remedy}", **MODEL).fit(),
        pql(data=filled, missing="ipw", dropout="~ value + gap", **MODEL).fit(),
    )


def test_the_summary_names_the_terms_of_staying(frame):
    def lines(dropout):
        text = pql(data=frame, missing="ipw", dropout=dropout, **MODEL).fit().summary().as_text()
        return [line.strip() for line in text.splitlines() if "Dropout:" in line]

    start = "Dropout: logit of staying on "
    assert lines([None, "~ z + z:X1"]) == [start + "z + z:X1, where known before the gap"]
    assert lines("~ 1") == [start + "a constant"] * 2
    assert lines(None) == []


def smart_with_gaps(columns, eligible_only):
    """Non-responders do 4 worse, and the first arm makes 30% of patients into them, not 70%."""
    rng, n = np.random.default_rng(0), 40_000
    df = pd.DataFrame({"A1": rng.choice([-1, 1], n), "x": rng.standard_normal(n)})
    df["ill"] = rng.random(n) < 0.5 + 0.2 * df.A1
    df["A2"] = np.where(df.ill, rng.choice([-1, 1], n), np.nan)
    df["y"] = -4 * df.ill + df.ill * df.A2.fillna(0) + rng.standard_normal(n)
    df.loc[(rng.random(n) < 0.4) & (df.ill | (not eligible_only)), columns] = np.nan
    return df, pql(["~ 1", "y ~ x"], ["A1 ~ 1", "A2 ~ 1"], df, eligible=[None, "ill"]).fit()


@pytest.mark.parametrize(("columns", "eligible_only"), [(["x"], True), (["x", "A2", "y"], False)])
def test_dropping_rows_at_random_keeps_each_paths_share(columns, eligible_only):
    df, results = smart_with_gaps(columns, eligible_only)
    first, regimes = results.stage(1), results.embedded_regimes().table()
    found = [*first.params, results.value().estimate, first.average_effect().estimate.item()]
    assert_allclose(found, [-1.5, -0.6, -0.9, -1.6], atol=0.08)
    assert_allclose(regimes.estimate, [-1.5, -0.9, -3.5, -2.1], atol=0.08)
    last = smf.ols("y ~ x + A2", df[df.ill]).fit()
    assert_allclose(results.stage(2).unpenalized.params, last.params)
    assert "weighted to keep their share" in str(first.summary())
