"""Summaries and tables of several fits."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col
from statsmodels.iolib.table import SimpleTable

import pqstats
from pqstats import pql
from tests.reporting.conftest import ODD_LABELS


def test_summary_shows_both_fits_and_the_facts(results):
    text = str(results.summary())
    assert max(map(len, text.splitlines())) <= 100
    for fact in [
        "Hard-max",
        "OLS",
        "200 used, 0 dropped",
        "(auto)",
        "HC2",
        "assume the best treatment at every later stage",
    ]:
        assert fact in text
    stage, plain = results.stage(2), results.unpenalized.stage(2)
    shown = re.findall(
        r"-?\d+\.\d+", next(line for line in text.splitlines() if line.startswith("A2 "))
    )
    del shown[2]
    expected = [
        [fit.params["A2"], fit.bse["A2"], *fit.conf_int().loc["A2"]] for fit in (stage, plain)
    ]
    assert_allclose(np.array(shown, dtype=float), np.ravel(expected), atol=0.005)
    assert f"zero effect for {stage.effects().zero.mean():.0%} of subjects" in text
    assert "Stage 1" not in str(stage.summary())


def test_tidy_frame_is_unrounded(results):
    frame = results.summary(0.1).as_frame()
    assert frame.stage.tolist() == [1] * 4 + [2] * 8
    assert_allclose(frame[["lower", "upper"]], results.conf_int(0.1))
    assert_allclose(
        frame[["pvalue", "unpenalized_coef"]].T, [results.pvalues, results.unpenalized.params]
    )


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1, 1e5, 1e12])
def test_digits_follow_the_outcomes_scale(trial, scale):
    results = pql("R2 ~ age", "A2 ~ O1", trial.assign(R2=scale * trial.R2)).fit()
    lines = str(results.summary()).splitlines()
    for name, se in results.bse.items():
        shown = next(line for line in lines if line.startswith(f"{name} ")).split()[2]
        assert float(shown) == pytest.approx(se, rel=0.05, abs=0)


def test_long_names_are_never_cut(trial):
    names = [f"{'depression_score_at_week_' * 3}{k}" for k in (1, 2)]
    results = pql(
        "R2 ~ 1", f"A2 ~ {' + '.join(names)}", trial.rename(columns=dict(zip("xw", names)))
    ).fit()
    text = str(results.summary())
    assert all(f"\nA2:{name}\n" in text for name in names)
    assert max(map(len, text.splitlines())) <= 100


def test_isolated_zeros_are_not_called_a_subgroup(trial):
    results = pql("R2 ~ 1", "A2 ~ x + w + I(O1 * age)", trial).fit()
    assert 0 < results.effects().zero.sum() < 4
    assert "no subgroup at zero" in str(results.summary())


def test_many_patients_at_one_value_of_a_continuous_variable_are_a_subgroup(trial):
    trial["dose"] = trial.x.clip(lower=0)
    trial["Y"] = 3 * trial.A2 * trial.dose + trial.w
    results = pql("Y ~ 1", "A2 ~ dose", trial).fit(lam=0.01)
    assert f"zero effect for {(trial.dose == 0).mean():.0%} of subjects" in str(results.summary())
    assert "give A2 = 1 if dose > 0; otherwise no evidence either way" in results.describe_regime()


def reports(results):
    return [
        results.summary(),
        pqstats.compare({ODD_LABELS[0]: results.stage(1), ODD_LABELS[2]: results.stage(2)}),
    ]


def test_labels_stay_text_in_html(odd):
    for report in [*reports(odd), odd.embedded_regimes()]:
        tags, texts, parser = set(), [], HTMLParser()
        parser.handle_starttag, parser.handle_data = (
            lambda tag, _, tags=tags: tags.add(tag),
            texts.append,
        )
        parser.feed(report._repr_html_())
        assert "b" not in tags
        assert all(label in "".join(texts) for label in ODD_LABELS[:3])


def test_labels_stay_text_in_csv(odd):
    text = pqstats.compare({"=1+1": odd, 'a,"b"': odd}).as_csv()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert {row["fit"] for row in rows} == {"'=1+1", 'a,"b"'}
    assert [row["term"] for row in rows[: len(odd.params)]] == list(odd.params.index)
    assert float(rows[0]["coef"]) == odd.params.iloc[0] < 0


needs_latex = pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs LaTeX and poppler"
)


def typeset(body, packages, folder):
    """The text of each page, from a document in which nothing overflows."""
    (folder / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    options = {"cwd": folder, "check": True, "capture_output": True, "stdin": subprocess.DEVNULL}
    log = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], **options).stdout.decode()
    assert "Overfull" not in log and "too large" not in log
    return subprocess.run(["pdftotext", "t.pdf", "-"], **options).stdout.decode().split("\f")[:-1]


@needs_latex
def test_latex_compiles_and_labels_stay_text(odd, tmp_path):
    parts = [report.as_latex() for report in reports(odd)]
    parts.append(odd.stage(2).summary().tables[0].as_latex_tabular(center=False, data_aligns="l"))
    parts[-1] = rf"\par{{\tiny\noindent {parts[-1]}}}"
    text = "".join(typeset("\n".join(parts), "booktabs", tmp_path))
    for piece in ["<b>x</b>", "dose<5%", "a&b", r"\input{f}$#$", "<0.001"]:
        assert piece in text


@needs_latex
def test_a_short_table_needs_only_booktabs(results, tmp_path):
    body = results.summary().as_latex("Effects at 5% & more", "tab:main")
    assert "Table 1: Effects at 5% & more" in typeset(body, "booktabs", tmp_path)[0]
    assert r"\newlabel{tab:main}{{1}" in (tmp_path / "t.aux").read_text()
    with pytest.raises(ValueError, match="label needs a caption"):
        results.summary().as_latex("x", r"}\input{f}")


@needs_latex
def test_long_and_wide_tables_break_and_keep_every_number(wide, results, tmp_path):
    many = pqstats.compare({f"Model {k}": results for k in range(12)})
    body = wide.summary().as_latex("Long", "tab:long") + many.as_latex("Wide")
    pages = typeset(body, "booktabs,longtable", tmp_path)
    text = "".join(pages)
    assert sum("95% CI" in page for page in pages) > 1
    assert "Table 1: Long" in text and "Table 2: Wide" in text and "Model 11" in text
    assert len(re.findall(r"\[\S+, \S+\]", text)) == 2 * 64


def test_marked_rows_are_explained_and_every_other_can_be_rebuilt(trial):
    trial["rare"] = np.arange(200) < 16
    summary = pql(["~ O1", "R2 ~ rare"], ["A1 ~ O1", "A2 ~ O1"], trial).fit().summary(0.1)
    frame = summary.as_frame()
    last = frame[frame.stage == 2].set_index("term")
    assert last.guarded.to_dict() == {term: "rare" in term for term in last.index}
    margin = stats.t.ppf(0.95, last.interval_df) * last.interval_se
    assert_allclose(last.upper, last.unpenalized_coef + margin)
    assert set(frame.stage[frame.bias_allowed]) == {1}
    lines = str(summary).splitlines()
    assert [line.split()[0] for line in lines if line.endswith(" g")] == ["rare[T.True]"]
    assert [line[:2] for line in lines if re.match(r"\w: ", line)] == ["g:", "m:"]
    stretched = pql("R2 ~ 1", "A2 ~ O1", trial).fit(lam=1e9).summary()
    assert stretched.as_frame().stretched.any() and "s: Stretched" in str(stretched)


def test_a_lone_stage_has_no_number(trial):
    results = pql("R2 ~ 1", "A2 ~ O1", trial, eligible="age > 30").fit()
    titles = [
        draw().axes[0].get_title("left") for draw in (results.plot_effects, results.plot_path)
    ]
    text = " ".join([str(results.summary()), results.describe_regime(), *titles])
    assert "Stage" not in text and "later stage" not in text
    assert "Carried back: patients who had no choice" in text


def test_labels_titles_and_extra_text(results):
    labels = {"A2": "Switch", "O1": "Worse", "A2:O2": "Late"}
    summary = results.stage(2).summary(labels=labels, terms="treatment", yname="Mood")
    assert summary.as_frame().label.tolist() == ["Switch", "Switch:Worse", "Switch:A1", "Late"]
    assert_allclose(summary.as_frame().coef, results.params[-4:])
    summary.add_extra_txt(["<i>Simulated</i>", "50%"])
    assert "of Mood" in str(summary) and "Intercept" not in str(summary)
    assert str(summary).endswith("<i>Simulated</i>\n50%")
    assert "&lt;i&gt;Simulated" in summary.as_html() and r"50\%" in summary.as_latex()
    named = str(results.stage(1).summary(title="Mine", xname=list("pqrs")))
    assert named.startswith("Mine\n") and "\nq " in named
    for bad in [{"labels": {"01": "x"}}, {"terms": "main"}, {"xname": ["p"]}, {"title": 1}]:
        with pytest.raises(ValueError, match=next(iter(bad))):
            results.summary(**bad)


def test_tables_are_statsmodels_tables(trial, odd):
    ours = pql("R2 ~ O1", "A2 ~ O1", trial).fit("hard-max").summary().tables[1]
    theirs = smf.ols("R2 ~ O1 * A2", trial).fit(cov_type="HC2", use_t=True).summary().tables[1]
    assert isinstance(ours, SimpleTable) and ours.data[0] == theirs.data[0]
    numbers = [np.array([row[1:] for row in table.data[1:]], float) for table in (ours, theirs)]
    assert_allclose(*numbers, atol=0.001)
    for table in odd.summary().tables:
        assert "<b>" not in table.as_html()
        assert not re.search(r"(^|,)=", table.as_csv(), re.MULTILINE)


def test_compare_gives_an_interaction_one_row(trial):
    ours, theirs = pql("R2 ~ 1", "A2 ~ O1", trial).fit(), smf.ols("R2 ~ O1 * A2 + x", trial).fit()
    table = pqstats.compare([ours, theirs], decimals=3)
    (line,) = [line for line in str(table).splitlines() if ":" in line]
    shown = [float(cell.strip("*")) for cell in line.split()[1:]]
    assert_allclose(shown, [ours.params["A2:O1"], theirs.params["O1:A2"]], atol=0.0005)
    assert table.as_frame().term.nunique() == 5


def test_compare_keeps_stages_together_and_gives_each_row_its_digits(trial):
    trial = trial.assign(large=1000 * trial.x)
    small = pql(["~ 1", "R2 ~ 1"], ["A1 ~ 1", "A2 ~ 1"], trial).fit()
    full = pql(["~ O1", "R2 ~ large"], ["A1 ~ 1", "A2 ~ 1"], trial).fit()
    lines = [line.split() for line in str(pqstats.compare([small, full])).splitlines()]
    rows = {name: cells for name, *cells in filter(None, lines) if name.startswith("stage")}
    assert [name[5] for name in rows] == list("111222")
    for name, (*_, cell) in rows.items():
        assert abs(float(cell.strip("*")) - full.params[name]) <= full.bse[name] / 20
        assert len(cell.strip("*").split(".")[1]) <= 2 or name == "stage2.large"
    with pytest.raises(ValueError, match=r"what fit\(\) returns"):
        pqstats.compare([small, small.model])


def test_a_series_of_labels_goes_by_name_and_a_set_is_refused(trial):
    fit = pql("R2 ~ O1", "A2 ~ 1", trial).fit()
    labels = pd.Series({"A2": "Arm", "Intercept": "Mean", "O1": "Baseline"})
    assert list(fit.summary(labels=labels).as_frame().label) == ["Mean", "Baseline", "Arm"]
    assert list(fit.summary(xname=pd.Series(list("abc"))).as_frame().label) == list("abc")
    with pytest.raises(ValueError, match="labels must map"):
        fit.summary(labels=set(labels))


@pytest.mark.parametrize(
    "main, labels, expected",
    [
        ("C(O1)", {"O1": "Worse"}, "Worse[T.1]"),
        ("C(O1, levels=[1, -1])", {"O1": "Worse"}, "Worse[T.-1]"),
        ("C(Q('O1'))", {"O1": "Worse"}, "Worse[T.1]"),
        ("Q('x')", {"x": "Age"}, "Age"),
        ("np.exp(x)", {"x": "Age"}, "np.exp(Age)"),
        ("I(x * O1)", {"x": "O1", "O1": "Worse"}, "I(O1 * Worse)"),
        ("x:O1", {"O1:x": "Both"}, "Both"),
    ],
)
def test_a_variable_is_relabelled_however_the_formula_wraps_it(trial, main, labels, expected):
    summary = pql(f"R2 ~ {main}", "A2 ~ 1", trial).fit().summary(labels=labels)
    assert list(summary.as_frame().label) == ["Intercept", expected, "A2"]


def test_stars_follow_our_p_values():
    """Here the estimate over its SE would earn more stars than the interval allows."""
    setting = pqstats.simulation.setting(1)
    stages = (
        pql(data=setting.sample(300, seed), **setting.model).fit("hard-max").stage(1)
        for seed in range(100)
    )
    stage = next(s for s in stages if s.tvalues["Intercept"] > 2 and s.pvalues["Intercept"] > 0.1)
    assert "*" not in summary_col([stage], stars=True).tables[0].loc["Intercept"].item()
    assert "*" not in next(
        line for line in str(pqstats.compare([stage])).splitlines() if "Intercept" in line
    )
    assert f"{stage.params['Intercept']:.3f}<sup></sup>" in Stargazer([stage]).render_html()


def test_reporting_tools_take_whole_fits_and_fits_without_data(results):
    assert "stage2.A2:O1" in str(summary_col([results, results.unpenalized], stars=True))
    results.remove_data()
    assert "A2:O1" in Stargazer([results.stage(2)]).render_latex()


def test_reprs_are_short(results):
    for thing in (results, results.model, results.stage(2), results.bootstrap(reps=10)):
        assert re.fullmatch(rf"<{type(thing).__name__}: .{{20,85}}>", repr(thing))
