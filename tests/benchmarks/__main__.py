"""Time and memory against hand-written smf.ols fits: python -m tests.benchmarks [section ...]"""

import compileall
import io
import os
import subprocess
import sys
import time
import tracemalloc

# One thread for both sides. This has to be set before numpy loads.
os.environ.update(
    dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "1")
)

from dataclasses import replace
from functools import partial

import pqstats
from pqstats.simulation import Scenario, Smart, run_study, setting
from tests.benchmarks import frames
from tests.validation.planning import DESIGNS, RESPONSE
from tests.validation.report import print_header, print_row

MILLION = 1_000_000


def best_times(*tasks, seconds=1.5):
    """Each task's least time. They take turns, so that a busy moment cannot favour one."""
    times, start = [[] for _ in tasks], time.perf_counter()
    while len(times[0]) < 2 or time.perf_counter() - start < seconds:
        for own, task in zip(times, tasks):
            began = time.perf_counter()
            task()
            own.append(time.perf_counter() - began)
    return [min(own) for own in times]


def peak_memory(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def target_row(name, problem, task, target, memory=False):
    # A slow task gets few turns, so the baseline also runs alone.
    ours, baseline = best_times(task, problem.baseline)
    baseline = (
        min(baseline, *best_times(problem.baseline, seconds=0.3)) if baseline < 0.1 else baseline
    )
    cells = [f"{1e3 * ours:,.1f}", f"{1e3 * baseline:,.1f}", marked(ours / baseline, target)]
    peaks = ["", ""]
    if memory:
        peak = peak_memory(task)
        peaks = [
            f"{peak / 1e6:,.{2 if peak < 1e7 else 0}f}",
            marked(peak / peak_memory(problem.baseline), 1),
        ]
    print_row([name, f"{len(problem.data):,}", *cells, target or "", *peaks])


def marked(ratio, target):
    return f"**{ratio:.2f}**" if target is not None and ratio > target else f"{ratio:.2f}"


def target_header():
    print_header(["Task", "n", "ms", "Baseline ms", "Ratio", "Target", "Peak MB", "Memory ratio"])


def fits(sizes):
    for n in sizes:
        yield "binary", frames.binary(n), 0.5
        for count in (5, 10):
            yield f"{count} continuous", frames.continuous(n, count), 0.5 if n == 300 else 1
        if n == MILLION:
            yield "strings and Categoricals", frames.labelled(n), 0.25


def fit_rows(sizes):
    target_header()
    for name, problem, target in fits(sizes):
        target_row(f"default fit, {name}", problem, problem.fit, target, memory=True)
        target_row(f'`lam="cv"`, {name}', problem, partial(problem.fit, lam="cv"), 10)


def resampling():
    target_header()
    problem = frames.binary(300)

    def bootstrap(*arguments, **options):
        return lambda: problem.fit().bootstrap(*arguments, progress=False, **options).conf_int()

    target_row("m-out-of-n, 1,000 resamples", problem, bootstrap("m-out-of-n", reps=1000), 3)
    target_row(
        "double bootstrap, 500 × 500", problem, bootstrap("double", reps=500, inner_reps=500), 400
    )
    wide = frames.continuous(300, 5)
    scenario = Scenario(
        lambda n, rng: frames.continuous(n, 5, seed=rng).data, {"stage2.A2": 0.2}, wide.arguments
    )
    studies = {"binary": (problem, setting(3)), "5 continuous": (wide, scenario)}
    for name, (own, generator) in studies.items():
        study = partial(run_study, generator, n=300, progress=False)
        target_row(f"study of 1,000 data sets, {name}", own, lambda run=study: run().table, 200)


def planning():
    target_header()
    problem, smart = frames.binary(300), Smart(RESPONSE, *DESIGNS["non-responders"])
    aims = {
        "a first-stage effect": "stage 1: b - a",
        "two regimes": "(A1 = a; A2 = c) - (A1 = b; A2 = c)",
        "the test of equality": "regimes differ",
        "screening": "screening",
        "a Q-learning coefficient": "stage1.A1[S.b]",
    }
    study = partial(run_study, smart, n=[100, 200, 300, 400, 500], progress=False)
    for name, term in aims.items():
        curve = partial(study, terms=term)
        target_row(
            f"power curve of 5 × 1,000, {name}", problem, lambda run=curve: run().power, 1000
        )


def shapes():
    target_header()
    for name, problem, _ in fits([3000, 20_000]):
        target_row(name, problem, problem.fit, None, memory=True)
    for n in (500, 200_000):
        for name, problem in {
            "three stages": frames.binary(n, stages=3),
            "five stages": frames.binary(n, stages=5),
            "four arms, 5 continuous": frames.continuous(n, 5, arms=4),
            "1 continuous": frames.continuous(n, 1),
            "50 covariates": frames.continuous(n, 5, covariates=25),
            "30 clusters": frames.clustered(n, 30),
            "clusters of 5": frames.clustered(n, n // 5),
            "fitted propensities": frames.confounded(n),
        }.items():
            target_row(name, problem, problem.fit, None, memory=True)
            if problem.options and n == 200_000:
                matched = replace(problem, matched=True)
                target_row(f"{name}, matched baseline", matched, problem.fit, None, memory=True)


def after_fit(results, data):
    import matplotlib.pyplot as plt

    stage, file = results.stage(2), io.BytesIO()
    results.save(file)
    return {
        "`summary`": lambda: str(pqstats.PQLResults(results.model, results.record).summary()),
        "`effects`": stage.effects,
        "`effects`, stage 1": results.stage(1).effects,
        "`profiles`": stage.profiles,
        "`predict`": stage.predict,
        "`recommend`, one row": partial(stage.recommend, data[:1]),
        "`recommend`, every row": partial(stage.recommend, data),
        "`regime_values`, one": lambda: results.regime_values([1, 1]).table(),
        "`embedded_regimes`, four": lambda: results.embedded_regimes().table(),
        "`cross_fitted_value`": lambda: results.cross_fitted_value().table(),
        "`save`": lambda: results.save(io.BytesIO()),
        "`load`": lambda: pqstats.load(io.BytesIO(file.getvalue())),
        "an empty matplotlib figure": lambda: plt.close(plt.subplots()[0]),
        "`plot_coefficients`": lambda: plt.close(results.plot_coefficients()),
        "`plot_effects`": lambda: plt.close(stage.plot_effects()),
        "`plot_path`": lambda: plt.close(stage.plot_path()),
        "`plot_residuals`": lambda: plt.close(stage.plot_residuals()),
    }


def methods():
    os.environ["MPLBACKEND"] = "agg"
    makers = {"binary": frames.binary, "5 continuous": partial(frames.continuous, count=5)}
    columns, rows = [], {}
    for n in (300, MILLION):
        for name, make in makers.items():
            problem = make(n)
            tasks = {"fit": problem.fit, **after_fit(problem.fit(), problem.data)}
            columns.append(f"{name}, n = {n:,}")
            for task, call in tasks.items():
                rows.setdefault(task, []).append(best_times(call, seconds=0.3)[0])
    print_header(["Time over the fit's", *columns])
    print_row(["the fit, in ms", *(f"{1e3 * t:,.1f}" for t in rows["fit"])])
    for task, times in list(rows.items())[1:]:
        print_row([task, *(f"{t / fit:.2f}" for t, fit in zip(times, rows["fit"]))])


def user_time(task, repeats):
    """Processor time per call, without the kernel's share."""
    began = os.times().user
    for _ in range(repeats):
        task()
    return (os.times().user - began) / repeats


def growth():
    print_header(["From 1 to 10 million rows", "Time", "Time outside the kernel", "Peak memory"])
    makers = {"binary": frames.binary, "5 continuous": partial(frames.continuous, count=5)}
    for name, make in makers.items():
        tasks = [make(n).fit for n in (MILLION, 10 * MILLION)]
        figures = (
            best_times(*tasks, seconds=20),
            list(map(user_time, tasks, (20, 2))),
            list(map(peak_memory, tasks)),
        )
        print_row([name, *(f"{large / small:.1f}" for small, large in figures)])


def imports():
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(pqstats.__path__[0], quiet=1)
    modules = "pqstats", "statsmodels.formula.api"
    tasks = [
        partial(subprocess.run, [sys.executable, "-c", f"import {m}"], check=True) for m in modules
    ]
    ours, theirs = best_times(*tasks, seconds=60)
    print_header(["`import pqstats`, ms", "`import statsmodels.formula.api`, ms", "Ratio"])
    print_row([f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{ours / theirs:.3f}"])


SECTIONS = {
    "small": partial(fit_rows, [300]),
    "resampling": resampling,
    "planning": planning,
    "large": partial(fit_rows, [200_000, MILLION]),
    "shapes": shapes,
    "methods": methods,
    "growth": growth,
    "import": imports,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
