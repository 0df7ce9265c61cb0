"""Slices of the validation runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pqstats
from pqstats.inference import bias, guard
from pqstats.simulation import run_study
from tests.validation import coverage, figures, real_studies, report
from tests.validation.designs import DESIGNS
from tests.validation.generators import Continuous, folded_mean, log_normal


def least_coverage(reps, terms):
    """94% less the Monte Carlo error that the lowest of so many terms shows once in 1,000 runs."""
    return 0.94 - stats.norm.isf(0.001 / terms) * np.sqrt(0.94 * 0.06 / reps)


@pytest.mark.parametrize(
    "name", ["effect 0.15 in both arms", "4:1, SD 3 on the small arm", "log-normal, SD grows"]
)
def test_a_slice_of_the_coverage_map(name):
    design, reps = next(design for design in DESIGNS if design.name == name), 400
    row = coverage.coverage_row(design, reps, progress=False)
    assert row["coverage"] >= 100 * least_coverage(reps, row["figures"])
    assert 100 - row["joint_size"] >= 100 * least_coverage(reps, 3)
    if design.family != "sparse":
        assert row["joint_power"] >= 0.9 * row["hc3_power"] > 40
    if design.family == "binary":
        assert row["power"] >= row["ols_power"] - 2 and row["width"] <= 1.06


@pytest.mark.parametrize(("level", "slope"), [(0.1, 0.2), (0.1, -0.2), (-0.3, 0.2), (0.3, 0.2)])
def test_the_true_mean_gain_by_integration(level, slope):
    expected = stats.foldnorm.mean(abs(level / slope), scale=abs(slope))
    assert folded_mean(level, slope, stats.norm()) == pytest.approx(expected)
    law = log_normal(1)
    gains = np.abs(level + slope * law.ppf((np.arange(10**5) + 0.5) / 10**5))
    assert folded_mean(level, slope, law) == pytest.approx(gains.mean(), rel=1e-3)


def test_the_manual_shows_the_saved_rows(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["coverage", "--reps", "0"])
    coverage.main()
    report.print_frame(figures.conclusions())
    tables = capsys.readouterr().out.strip().split("\n\n")
    manual = report.FOLDER.with_suffix(".md").read_text(encoding="utf-8")
    assert len(tables) == 4 and all(table in manual for table in tables)


def test_the_value_is_covered_when_bad_outcomes_have_the_long_tail(monkeypatch):
    def sample(n, rng):
        # Most patients reach a ceiling, as with survival up to a horizon.
        return pd.DataFrame({"A": rng.choice([-1, 1], n), "y": rng.exponential(3, n).clip(max=1)})

    def covered():
        truth, model = {"value": 3 * (1 - np.exp(-1 / 3))}, {"formula": "y ~ 1", "treat": "A ~ 1"}
        scenario = pqstats.simulation.Scenario(sample, truth, model)
        return run_study(scenario, n=150, reps=600, progress=False).table.coverage.item()

    default = covered()
    assert default >= least_coverage(600, 1)
    monkeypatch.setattr(guard, "SELECTION_DROP", 0.0)
    assert covered() < default - 0.02


def test_coverage_with_ten_variables_needs_the_bias_allowance(monkeypatch):
    def lowest():
        trial = Continuous(10)
        truth = {name: trial.truth[name] for name in ("stage1.Intercept", "value")}
        scenario = pqstats.simulation.Scenario(trial.sample, truth, trial.model)
        return run_study(scenario, n=300, reps=300, progress=False).table.coverage.min()

    assert lowest() >= least_coverage(300, 2)
    bound = bias.overshoot
    monkeypatch.setattr(bias, "overshoot", lambda *arguments: 0 * bound(*arguments))
    assert lowest() < 0.7


@pytest.mark.parametrize(
    "name", ["clusters: 12 unequal, A1 by site", "sampling weights: no effect"]
)
def test_a_slice_of_the_real_studies(name):
    case = next(case for case in real_studies.cases() if case.name == name)
    table = real_studies.run(case, reps=300, progress=False)
    assert table.coverage.min() >= least_coverage(300, len(table))


def test_either_right_model_removes_confounding():
    cases = list(real_studies.confounding_cases())
    biases = [real_studies.run(case, reps=40, progress=False).bias.abs().max() for case in cases]
    # The Monte Carlo SE of each bias is under 0.01.
    assert max(biases[:2]) < 0.035
    assert biases[2] > 0.15
