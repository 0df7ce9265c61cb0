"""The settings' true parameters, and the study runner."""

import os
import signal
import subprocess
import sys
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

import pqstats
from pqstats import fitting
from pqstats.simulation import Scenario, Setting, run_study, setting
from tests.support import THREE_STAGES, numbers, three_stages
from tests.validation.designs import FAIR, PAPER_MODEL
from tests.validation.generators import Continuous, Discrete


@pytest.mark.parametrize(
    "own", [*map(setting, range(1, 7)), Setting([1, 0.2, -0.3, 0.4, 0.1, -0.5, 0.2], (1, -2))]
)
def test_truth_equals_a_fit_to_the_listed_population(own):
    g, (d1, d2) = own.gamma, own.delta
    mean = f"{g[0]} + {g[1]}*O1 + {g[2]}*A1 + {g[3]}*O1*A1 + A2*({g[4]} + {g[5]}*O2 + {g[6]}*A1)"
    population = Discrete(
        {"O1": FAIR, "A1": FAIR, "O2": f"{d1}*O1 + {d2}*A1", "A2": FAIR}, mean, PAPER_MODEL
    )
    assert own.truth == pytest.approx(
        {name: population.truth[name] for name in own.truth}, abs=1e-12
    )


@pytest.mark.parametrize(
    "generator", [setting(5), Continuous(2, (0.2, 0.3), (0.3, 0.2, 0.4), spread=2)]
)
def test_a_huge_sample_finds_the_truth(generator):
    frame = generator.sample(400_000, np.random.default_rng(0))
    results = pqstats.pql(data=frame, **generator.model).fit("hard-max")
    errors = (results.params - pd.Series(generator.truth)).dropna() / results.bse
    assert len(errors) == len(results.params)
    assert errors.abs().max() < 4


def test_simulated_depression_trial_has_the_papers_coefficients():
    frame = pqstats.load_depression(n=400_000)
    params = pqstats.pql("R2 ~ O1 + A1 + O2", "A2 ~ O1 + A1 + O2", frame).fit("hard-max").params
    table_2 = [-13.185, -1.124, -0.046, -0.554, -1.266, -1.300, 0.052, 0.017]
    assert params.tolist() == pytest.approx(table_2, abs=4 * 5 / np.sqrt(400_000))


def test_measures_follow_from_the_draws():
    def resampled(model, data):
        return model.fit().bootstrap(reps=50)

    study = run_study(setting(3), [{}, resampled], n=100, reps=40, alpha=0.2)
    for fit in ("default", "resampled"):
        row, draws = (
            study.table.loc[(fit, "stage2.A2")],
            study.draws.xs((fit, "stage2.A2"), level=[1, 2]),
        )
        covered = (draws.lower <= 0.5) & (draws.upper >= 0.5)
        expected = {
            "bias": draws.estimate.mean() - 0.5,
            "mse": ((draws.estimate - 0.5) ** 2).mean(),
            "sd": draws.estimate.std(),
            "mean_se": draws.se.mean(),
            "coverage": covered.mean(),
            "width": (draws.upper - draws.lower).mean(),
            "power": (draws.lower * draws.upper > 0).mean(),
            "bias_mcse": draws.estimate.std() / np.sqrt(40),
            "coverage_mcse": covered.std() / np.sqrt(40),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected)
    estimates = study.draws.estimate.unstack("fit")
    np.testing.assert_allclose(estimates["default"], estimates["resampled"], atol=1e-12)


def recorded_study(sample, model, fits, n, reps):
    """A study of every coefficient, and the data sets that it drew."""
    frames = []

    def recording(n, rng):
        frames.append(sample(n, rng))
        return frames[-1]

    names = pqstats.pql(data=sample(n, np.random.default_rng(0)), **model).exog_names
    scenario = Scenario(recording, dict.fromkeys([*names, "value"], 0.0), model)
    return run_study(scenario, fits, n=n, reps=reps).draws, frames


def three_stage_sample(n, rng, discrete):
    frame = three_stages(n, rng, discrete)
    # Different patients skip each stage, but the same number, which keeps one shape.
    frame["S2"], frame["S3"] = (rng.permutation(n) % 5 > 0 for _ in range(2))
    return frame.assign(w=rng.integers(1, 3, n) if discrete else rng.uniform(1, 3, n))


def closed_arm_sample(n, rng):
    frame = three_stages(n, rng)
    return frame.assign(A2=frame.A2.where((frame.X1 < 0.5) | (frame.A2 != "c"), "a"))


def sometimes_balanced_sample(n, rng):
    """The arms are equally precise in some data sets, and in others they are not."""
    frame = pd.DataFrame({"A1": np.arange(n) % 2, "Y": rng.standard_normal(n)})
    frame["A2"] = 1 * (np.arange(n) < n * rng.choice([0.3, 0.49]))
    # A near tie, which any optimism would decide.
    frame["Y"] -= frame.groupby("A2").Y.transform("mean") + 1e-4 * frame.A2
    return frame


NO_TAILORING = {"formula": ["~ 1", "Y ~ 1"], "treat": ["A1 ~ 1", "A2 ~ 1"]}
CLOSED_ARM = {
    "formula": ["~ X1", "Y ~ X1 + A1"],
    "treat": ["A1 ~ X1", "A2 ~ X2"],
    "available": [None, {"c": "X1 < 0.5"}],
    "maximize": False,
}
EVERY_KIND_OF_FIT = [
    {},
    {"penalty": "scad", "cov_type": "HC3"},
    {"solver": "lqa", "pseudo_outcome": "model", "ci": "wald", "cov_type": "HC1"},
    {"lam": 0.002, "penalize_main": True, "pseudo_outcome": "model"},
    {"method": "soft-threshold"},
    {"method": "hard-threshold"},
    {"method": "hard-max"},
]


@pytest.mark.parametrize(
    ("sample", "model", "n"),
    [
        (setting(3).sample, setting(3).model, 80),
        (Continuous(3).sample, Continuous(3).model, 700),
        (partial(three_stage_sample, discrete=False), {**THREE_STAGES, "weights": "w"}, 150),
        (partial(three_stage_sample, discrete=True), THREE_STAGES, 6000),
        (closed_arm_sample, CLOSED_ARM, 200),
        (sometimes_balanced_sample, NO_TAILORING, 200),
    ],
)
def test_data_sets_fitted_together_answer_as_plain_fits_do(sample, model, n, monkeypatch):
    sizes, join = [], fitting.stack
    monkeypatch.setattr(fitting, "stack", lambda trials: sizes.append(len(trials)) or join(trials))
    draws, frames = recorded_study(sample, model, EVERY_KIND_OF_FIT, n, reps=6)
    assert max(sizes) > 1
    answers = draws.to_numpy().reshape(len(frames), len(EVERY_KIND_OF_FIT), -1, 4)
    for frame, own in zip(frames, answers):
        for options, answer in zip(EVERY_KIND_OF_FIT, own):
            plain = pqstats.pql(data=frame, **model).fit(**options)
            np.testing.assert_allclose(answer, numbers(plain), atol=1e-7)


def test_fits_that_cannot_be_stacked_answer_as_plain_fits_do():
    model, fits = setting(3).model, [{"lam": "cv"}, {"method": "oracle", "zero": [None, "A1 < 0"]}]
    draws, frames = recorded_study(setting(3).sample, model, fits, n=200, reps=3)
    plain = [numbers(pqstats.pql(data=f, **model).fit(**fit)) for f in frames for fit in fits]
    np.testing.assert_allclose(draws, np.vstack(plain))


def test_a_solver_failure_costs_only_its_own_data_set(monkeypatch):
    expected, frames = recorded_study(setting(3).sample, setting(3).model, None, n=300, reps=5)
    run = fitting.run

    def failing(designs, *arguments):
        if any(design.trial.patients_rewards[2][0, 0] == frames[2].R2[0] for design in designs):
            raise pqstats.SolverError("not certified")
        return run(designs, *arguments)

    monkeypatch.setattr(fitting, "run", failing)
    with pytest.warns(UserWarning, match="1 fits failed.*not certified"):
        draws = recorded_study(setting(3).sample, setting(3).model, None, n=300, reps=5)[0]
    assert draws.loc[2].isna().all(axis=None)
    np.testing.assert_allclose(draws.drop(2), expected.drop(2), atol=1e-10)


def test_refused_data_sets_are_counted():
    with pytest.warns(UserWarning, match="fits failed.*nobody got A2"):
        table = run_study(setting(1), n=14, reps=50).table
    assert (table.failed > 0).all()
    assert (table.failed + table.reps == 50).all()
    with pytest.raises(ValueError, match="No fit gave 'A9'"):
        run_study(Scenario(setting(1).sample, {"A9": 0}, setting(1).model), n=100, reps=2)


def test_the_seed_alone_fixes_the_numbers_on_any_backend():
    def draws(**options):
        return run_study(setting(3), n=100, reps=80, **options).draws

    expected = draws(seed=1)
    assert expected.equals(draws(seed=1, n_jobs=2))
    assert not expected.equals(draws(seed=2))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        assert expected.equals(draws(seed=1, n_jobs=-1))
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_long_run_shows_progress_and_stops_on_ctrl_c(n_jobs):
    script = f"""
import signal
from pqstats.simulation import run_study, setting
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    run_study(setting(1), n=300, reps=200_000, n_jobs={n_jobs})
except KeyboardInterrupt:
    print("stopped")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as run:
        try:
            assert b"study:" in run.stderr.read(20)
            run.send_signal(signal.SIGINT)
            # The pipes close only once every worker has gone.
            assert run.communicate(timeout=60)[0] == b"stopped\n"
        finally:
            run.kill()
    assert run.returncode == 0
