"""Tables, sentences and plots."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col

import pqstats
from pqstats import pql
from tests.support import DEPRESSION, THREE_STAGES, three_stages

ODD_LABELS = ["<b>x</b>", "dose<5%_a&b^", r"~\input{f}$#$ [μ≥2] --", "=1+1"]


@pytest.fixture
def odd(trial):
    trial = trial.assign(
        A1=np.where(trial.A1 > 0, *ODD_LABELS[:2]), A2=np.where(trial.A2 > 0, *ODD_LABELS[2:])
    )
    return pql(["~ 1", "R2 ~ A1"], ["A1 ~ O1", "A2 ~ A1"], trial).fit()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_summary_shows_both_fits_and_the_facts(results):
    text = str(results.summary())
    assert max(map(len, text.splitlines())) <= 100
    for fact in [
        "Hard-max",
        "OLS",
        "200 used, 0 carried back, 0 dropped",
        "(auto)",
        "HC2",
        "bias-aware",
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
    assert (
        "if dose > 0; no evidence either way if the two sides are equal"
        in results.describe_regime()
    )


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


@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs LaTeX and poppler"
)
def test_latex_compiles_and_labels_stay_text(odd, tmp_path):
    body = "\n".join(report.as_latex() for report in reports(odd))
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    text = subprocess.run(
        ["pdftotext", "t.pdf", "-"], cwd=tmp_path, check=True, capture_output=True
    ).stdout.decode()
    for piece in ["<b>x</b>", "dose<5%", "a&b", r"\input{f}$#$", "<0.001"]:
        assert piece in text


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


def test_regime_in_words():
    trial = pqstats.load_depression(labels=True, n=300)
    results = pql(["~ O1", "R2 ~ A1"], ["A1 ~ 1", "A2 ~ O1 + A1"], trial).fit(lam=8)
    assert results.describe_regime().splitlines() == [
        f"Stage 1: give {results.stage(1).recommend()[0]}",
        "Stage 2: give mirtazapine if O1 = 1; otherwise no evidence either way",
    ]
    assert (
        results.model.fit(lam=1e9).stage(2).describe_regime() == "Stage 2: no evidence either way"
    )


@pytest.mark.parametrize(
    "tailoring", ["X3", "X3 + X1", "center(X3)", "standardize(X3) + center(R1)"]
)
@pytest.mark.parametrize("maximize", [True, False])
def test_the_inequality_in_words_is_the_rule(tailoring, maximize):
    frame = three_stages(300)
    results = pql("Y ~ 1", f"A3 ~ {tailoring}", frame, maximize=maximize).fit(lam=0)
    rule = re.fullmatch(
        "Stage 1: give A3 = 1 if (.*); otherwise give A3 = -1", results.describe_regime()
    )
    assert "(" not in rule[1]
    assert frame.eval(rule[1]).tolist() == (results.recommend() == 1).tolist()


def test_reprs_are_short(results):
    for thing in (results, results.model, results.stage(2), results.bootstrap(reps=10)):
        assert re.fullmatch(rf"<{type(thing).__name__}: .{{20,85}}>", repr(thing))


def drawings(results):
    stage = results.stage(2)
    return [
        results.plot_coefficients,
        stage.plot_coefficients,
        stage.plot_effects,
        stage.plot_path,
        stage.plot_residuals,
        lambda **ax: stage.plot_residuals("qq", **ax),
        results.embedded_regimes().plot,
    ]


@pytest.mark.parametrize("kind", ["odd labels", "continuous", "no tailoring"])
def test_every_plot_draws_on_the_axes_given(kind, odd, trial):
    results = {
        "odd labels": lambda: odd,
        "continuous": lambda: pql(data=three_stages(300), **THREE_STAGES).fit(lam="cv"),
        "no tailoring": lambda: pql(DEPRESSION["formula"], ["A1 ~ 1", "A2 ~ 1"], trial).fit(),
    }[kind]()
    for draw in drawings(results):
        figure, ax = plt.subplots()
        assert draw(ax=ax) is figure
        assert ax.has_data()
        figure.canvas.draw()


def test_plots_show_the_fits_numbers(results):
    stage = results.stage(2)
    ax = stage.plot_coefficients(intercept=True).axes[0]
    assert_allclose(
        [segment[:, 0] for segment in ax.collections[0].get_segments()], stage.conf_int()
    )
    assert_allclose(ax.lines[2].get_xdata(), stage.unpenalized.params)
    assert_allclose(stage.plot_effects().axes[0].lines[1].get_xdata(), stage.profiles().effect)
    at_chosen = [
        line.get_ydata()[line.get_xdata() == stage.lam]
        for line in stage.plot_path().axes[0].lines[1:9]
    ]
    assert_allclose(np.ravel(at_chosen), stage.profiles().effect, atol=1e-9)
    study = pqstats.simulation.run_study(pqstats.simulation.setting(1), n=100, reps=20)
    assert_allclose(study.plot().axes[0].lines[1].get_xdata(), study.table.coverage)
    with pytest.raises(ValueError, match="no penalty"):
        results.stage(1).plot_path()
