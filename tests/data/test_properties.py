"""Three properties of reading data, over simulated frames in every dtype, terms and conditions."""

import io
import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pqstats
from pqstats import DataError, pql

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")

N, GRADES = 120, ["low", "medium", "high"]


def text(form, mark=None):
    return lambda c: c.map(form.format).astype(object).where(c.notna(), mark)


def cast(dtype):
    return lambda column: column.astype(dtype)


def arrow(column):
    return column.convert_dtypes(dtype_backend="pyarrow")


# For each column, the ways in which it can be stored without a change of meaning.
STORED = {
    "x": [
        *map(cast, [float, "Float64", object]),
        arrow,
        lambda c: c.map(lambda value: Decimal(repr(value))),
        text("{!r}", "NA"),
        lambda c: text("{:.2f}", "")(c).str.replace(".", ","),
    ],
    "f": [cast("float32"), cast("Float32"), cast("float32[pyarrow]")],
    "k": [*map(cast, ["Int8", "UInt16", "Int64", float, object]), arrow, text("{:.0f}", ".")],
    "b": [cast(object), cast("boolean"), arrow, lambda c: c.map({True: "TRUE", False: "false"})],
    "s": [cast(object), cast("string"), arrow, lambda c: c + " ", cast("category")],
    "code": [cast(object), cast("string"), cast("category")],
    "grade": [lambda column: column],
    "group": [lambda column: column],
}
# Each with its meaning in pandas, where that is spelled otherwise.
TESTS = {
    "x > 0.25": None,
    "-1 < x <= 0.5": "(-1 < x) & (x <= 0.5)",
    "f >= 6.6": None,
    "f == 6.6": None,
    "f in [6.4, 6.6]": "(f == 6.4) | (f == 6.6)",
    "k * k > 9000": None,
    "k % 2 == 0": None,
    "k not in [90, 95, 100]": "~k.isin([90, 95, 100])",
    "b == True": None,
    "b + (x > 0) == 1": "b != (x > 0)",
    "s != 'red'": None,
    "s.isin(['red', 'blue'])": None,
    "s.str.startswith('b')": None,
    "code == '105'": None,
    "grade >= 'medium'": None,
    "grade.cat.codes < 2": None,
    "group in ['u', 'w']": "group.isin(['u', 'w'])",
    "np.where((x > 0) & (k > 95), 1, 0) == 1": None,
}
TERMS = [
    *["x", "f", "k", "b", "s", "code", "grade", "group", "C(k % 3)", "C(s, Sum)", "C(f)", "x:s"],
    *["I(k**2)", "np.log(k)", "center(x)", "standardize(f)", "bs(x, df=4)", "cr(k, df=3):b"],
    *["grade.cat.codes", "I(x * b)", "group:k", "np.abs(x)", "I(x // 1)"],
    *(f"I({test})" for test in TESTS),
]
# Slips that must be refused, and the reasons that docs/data.md lists.
SLIPS = ["group > 'u'", "s == 'Red'", "grade != 1", "x == 'a'"]
REASONS = (
    "is compared with|have no order|is constant|is collinear|is zero in every row|no row meets"
)


@st.composite
def frames(draw):
    """A frame in plain dtypes, and the same data as a user might have it."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    clean = pd.DataFrame(
        {
            "x": rng.standard_normal(N).round(2),
            "f": rng.choice([6.4, 6.5, 6.6, 7.1], N).astype("float32"),
            "k": rng.integers(80, 110, N).astype(float),
            "b": pd.Series(rng.random(N) < 0.5, dtype=object),
            "s": pd.Series(rng.choice(["red", "green", "blue"], N), dtype=object),
            "code": pd.Series(rng.choice(["007", "012", "105"], N), dtype=object),
            "grade": pd.Categorical(rng.choice(GRADES, N), GRADES, ordered=True),
            "group": pd.Categorical(rng.choice(list("uvw"), N), list("wuv")),
        }
    )
    for name in draw(st.sets(st.sampled_from(list(STORED)), max_size=3)):
        clean[name] = clean[name].mask(rng.random(N) < 0.05)
    clean = clean.assign(A=rng.choice([-1, 1], N), y=rng.standard_normal(N))
    stored = {name: draw(st.sampled_from(ways))(clean[name]) for name, ways in STORED.items()}
    return clean, clean.assign(**stored)


def complete(clean, code):
    rows = clean.dropna(subset=[c for c in STORED if re.search(rf"(?<![\w'.]){c}\b", code)])
    return rows.astype({"b": bool}) if rows.b.notna().all() else rows


def in_pandas(code):
    for test, meaning in TESTS.items():
        code = code.replace(f"I({test})", f"I({meaning or test})")
    return code


def selected(clean, test):
    """pandas' answer, missing where an input is."""
    rows = complete(clean, test)
    found = eval(TESTS[test] or test, {"np": np}, dict(rows.items()))
    return pd.Series(found, rows.index).astype("boolean").reindex(clean.index)


def tally(check, examples, **strategies):
    """Run a property, and count how its examples ended."""
    outcomes = Counter()

    @settings(max_examples=examples)
    @given(st.fixed_dictionaries(strategies))
    def run(drawn):
        outcomes[check(**drawn)] += 1

    run()
    return outcomes


def some(options, most):
    return st.lists(st.sampled_from(list(options)), min_size=1, max_size=most, unique=True)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_an_unpenalized_fit_is_statsmodels():
    def check(data, terms):
        (clean, stored), right = data, " + ".join(terms)
        ols = smf.ols(f"y ~ {in_pandas(right)} + A", complete(clean, right)).fit()
        try:
            results = pql(f"y ~ {right}", "A ~ 1", stored).fit("hard-max")
        except DataError as error:
            assert re.search(REASONS, str(error))
            assert np.linalg.matrix_rank(ols.model.exog, 1e-5) < len(ols.params)
            return "refused"
        assert results.fittedvalues.index.equals(ols.fittedvalues.index)
        # statsmodels works on float32 columns in float32.
        assert_allclose(results.fittedvalues, ols.fittedvalues, atol=1e-5)
        assert len(results.params) == len(ols.params)
        return "fitted"

    outcomes = tally(check, 80, data=frames(), terms=some(TERMS, 3))
    assert outcomes["refused"] < 0.2 * outcomes.total()


def test_eligible_selects_what_pandas_selects():
    def check(data, tests, joint, negated, slip):
        clean, stored = data
        condition = f" {joint} ".join(f"({test})" for test in tests + slip)
        truths = [selected(clean, test) for test in tests]
        wanted = truths[0] | truths[-1] if joint in ("or", "|") else truths[0] & truths[-1]
        wanted = (~wanted if negated else wanted).fillna(False)
        try:
            model = pql("y ~ 1", "A ~ 1", stored, eligible="~" * negated + f"({condition})")
        except DataError as error:
            assert re.search(REASONS, str(error)) if slip else wanted.sum() < 8
            return "slip" if slip else "refused"
        assert not slip
        assert model.fit(ci="wald").recommend().notna().tolist() == wanted.tolist()
        return "fitted"

    outcomes = tally(
        check,
        100,
        data=frames(),
        tests=some(TESTS, 2),
        joint=st.sampled_from(["and", "or", "&", "|"]),
        negated=st.booleans(),
        slip=st.sampled_from([[]] * 28 + [[slip] for slip in SLIPS]),
    )
    assert outcomes["fitted"] > 0.7 * outcomes.total() and outcomes["slip"]


def reloaded(results, **options):
    file = io.BytesIO()
    results.save(file, **options)
    return pqstats.load(io.BytesIO(file.getvalue())), file.getvalue()


def test_a_patient_gets_one_answer_however_they_are_passed():
    def check(data, terms, condition, rows):
        clean, stored = data
        try:
            model = pql("y ~ 1", "A ~ " + " + ".join(terms), stored, eligible=condition)
        except DataError:
            return "refused"
        results = model.fit("hard-max", ci="wald")
        study = results.predict()
        # Where eligibility is unknown the study has no row, but a new patient gets an answer.
        known = selected(clean, condition).notna() if condition else np.ones(N, dtype=bool)
        rows = [row for row in rows if known[row]]
        fits = [results, reloaded(results)[0]]
        if not re.search(r"\b(bs|cr)\(", " ".join(terms)):
            fits.append(reloaded(results, remove_data=True)[0])
        for fit in fits:
            assert_allclose(fit.predict(stored)[known], study[known], atol=1e-9)
            assert_allclose(fit.predict(stored.iloc[rows]), study.iloc[rows], atol=1e-9)
            for frame, row in zip((clean, stored), rows):
                plain = frame.iloc[[row]].astype(object).to_dict("records")[0]
                assert_allclose(fit.predict(plain), study.iloc[[row]], atol=1e-9)
        assert_allclose(fits[1].predict(), study, rtol=0)
        pd.testing.assert_frame_equal(
            (seen := fits[1].model.study.table.frame()), stored[seen.columns], check_dtype=False
        )
        return "fitted"

    with pytest.MonkeyPatch.context() as patch:
        # An ineligible or incomplete patient can lie past a spline's range.
        patch.setattr("pqstats.design.coder.warn", lambda *arguments: None)
        outcomes = tally(
            check,
            50,
            data=frames(),
            terms=some(TERMS, 2),
            condition=st.sampled_from([None] * 9 + list(TESTS)),
            rows=some(range(N), 5),
        )
    assert outcomes["fitted"] > 0.6 * outcomes.total()


class Settings:
    def __init__(self, data):
        self.cut, self.data = 0.1, data


SAFE = ["x", "center(v)", "I(v > 0)", "note.str.contains('pain')", "I(s != 'red')", "grade", "g(v)"]
SAFE += ["mrn.str.endswith('1')", "bs(v, knots=knots, lower_bound=-9, upper_bound=9)", "I(n % 3)"]
LEAKS = ["mrn.map(score)", "I(v > options.cut)", "bs(v, df=4)", "cr(v, df=3):b", "n.isin(ids)"]
LEAKS += ["I(mrn != 'MARK00007')", "I(mrn in withdrawn)", "I(v - np.mean(list(score.values())))"]


def test_no_marked_value_is_in_a_file_without_data():
    def check(data, safe, leak, labels, as_condition):
        rng, frame = np.random.default_rng(0), data[1].copy()
        mrn = pd.Series([f"MARK{row:05d}" for row in range(N)])
        frame["v"], frame["n"] = rng.standard_normal(N), 10**12 + 7919 * np.arange(N)
        frame["mrn"] = mrn.astype(labels)
        frame["note"] = (mrn + np.resize([" in pain", " well"], N)).astype(labels)
        frame["s"] = frame.s.astype(object).mask(frame.index == 5, "MARK's own colour")
        frame = frame.set_axis(mrn + "row").assign(clinic=np.resize(mrn[:12] + "site", N))
        names = {"score": dict(zip(mrn, frame.v)), "options": Settings(frame), "knots": [0.0]}
        names.update(ids=frame.n[:9].tolist(), withdrawn=mrn[:9].tolist())
        names["g"] = lambda values: values * len(frame)
        options = {"eligible": "mrn not in withdrawn"} if as_condition else {}
        right = " + ".join(safe[1:] + leak) or "1"
        try:
            model = pql(
                f"y ~ {right}", f"A ~ {safe[0]}", frame, groups="clinic", eval_env=names, **options
            )
        except DataError:
            return "not fitted"
        results = model.fit()
        marks = [b"MARK", *(value.tobytes() for value in frame[["v", "y"]].to_numpy().ravel())]
        marks += [mark[::-1] for mark in marks] + [n.tobytes()[:5] for n in frame.n.to_numpy()]
        whole = reloaded(results)[1]
        assert b"MARK" in whole and any(mark in whole for mark in marks[1:])
        try:
            content = reloaded(results, remove_data=True)[1]
        except DataError as error:
            assert "cannot be saved without data" in str(error) and (leak or as_condition)
            return "refused"
        assert not any(mark in content for mark in marks)
        return "saved"

    outcomes = tally(
        check,
        70,
        data=frames(),
        safe=some(SAFE, 3),
        leak=st.sampled_from([[]] * 8 + [[term] for term in LEAKS]),
        labels=st.sampled_from([object, "string", "category"]),
        as_condition=st.sampled_from([False] * 7 + [True]),
    )
    assert outcomes["saved"] > 0.3 * outcomes.total() and outcomes["refused"]
