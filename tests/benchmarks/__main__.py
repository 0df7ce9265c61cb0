"""Time and memory against hand-written smf.ols fits: python -m tests.benchmarks [section ...]"""

import argparse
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

from functools import partial
from itertools import product

import pqstats
from pqstats.simulation import Scenario, Smart, run_study, setting
from tests.benchmarks import frames
from tests.validation.planning import DESIGNS, RESPONSE
from tests.validation.report import DOCS, report

MILLION = 1_000_000
# A smaller fit's memory is not worth comparing.
LEAST_PEAK_MB = 10
RATIOS = ["task", "n", "ms", "baseline_ms", "ratio", "target", "peak_mb", "memory_ratio"]
LARGE_AND_SMALL = {
    f"{name}, n = {n:,}": partial(make, n)
    for n in (300, MILLION)
    for name, make in frames.TYPICAL.items()
}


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
    times = [f"{1e3 * ours:.1f}", f"{1e3 * baseline:.1f}", f"{ours / baseline:.2f}"]
    peaks = ["", ""]
    if memory and (peak := peak_memory(task)) > 1e6 * LEAST_PEAK_MB:
        peaks = [f"{peak / 1e6:.0f}", f"{peak / peak_memory(problem.baseline):.2f}"]
    return [name, len(problem.data), *times, target or "", *peaks]


def fits(sizes):
    for n in sizes:
        yield "binary", frames.binary(n), 0.5
        for count in (5, 10):
            yield f"{count} continuous", frames.continuous(n, count), 0.5 if n == 300 else 1
        if n == MILLION:
            yield "strings and Categoricals", frames.labelled(n), 0.25


def fit_rows(sizes):
    for name, problem, target in fits(sizes):
        yield target_row(f"default fit, {name}", problem, problem.fit, target, memory=True)
        if sizes == [300]:
            yield target_row(f"first fit, {name}", problem, problem.first_fit, target)
        yield target_row(f"cross-validated, {name}", problem, partial(problem.fit, lam="cv"), 10)


def outcomes():
    for n, target in ((600, 1), (50_000, 3)):
        for name, cox in (("censored", False), ("censored, Cox model", True)):
            problem = frames.censored(n, cox)
            yield target_row(name, problem, problem.fit, target, memory=True)
    for n, family in product((600, 50_000), frames.FAMILIES):
        for name, data in (("binary", frames.binary(n)), ("5 continuous", frames.continuous(n, 5))):
            problem = frames.linked(data, family)
            yield target_row(f"{family}, {name}", problem, problem.fit, 1, memory=True)


def outcomes_growth():
    makers = {
        "censored": frames.censored,
        "censored, Cox model": partial(frames.censored, cox=True),
        "binomial": lambda n: frames.linked(frames.continuous(n, 3), "binomial"),
        "poisson": lambda n: frames.linked(frames.continuous(n, 3), "poisson"),
    }
    for name, make in makers.items():
        tasks = [make(n).fit for n in (MILLION // 10, MILLION)]
        figures = list(map(user_time, tasks, (10, 1))), list(map(peak_memory, tasks))
        yield [name, *(f"{large / small:.1f}" for small, large in figures)]


def resampling():
    problem = frames.binary(300)

    def bootstrap(*arguments, **options):
        return lambda: problem.fit().bootstrap(*arguments, progress=False, **options).conf_int()

    yield target_row("m-out-of-n, 1,000 resamples", problem, bootstrap("m-out-of-n", reps=1000), 3)
    yield target_row(
        "double bootstrap, 500 × 500", problem, bootstrap("double", reps=500, inner_reps=500), 400
    )
    wide = frames.continuous(300, 5)
    scenario = Scenario(
        lambda n, rng: frames.continuous(n, 5, seed=rng).data, {"stage2.A2": 0.2}, wide.arguments
    )
    studies = {"binary": (problem, setting(3)), "5 continuous": (wide, scenario)}
    for name, (own, generator) in studies.items():
        study = partial(run_study, generator, n=300, progress=False)
        yield target_row(
            f"study of 1,000 data sets, {name}", own, lambda run=study: run().table, 200
        )


def planning():
    problem = frames.binary(300)
    aims = {
        "a first-stage effect": "stage 1: b - a",
        "two regimes": "(A1 = a; A2 = c) - (A1 = b; A2 = c)",
        "the test of equality": "regimes differ",
        "screening": "screening",
        "a Q-learning coefficient": "stage1.A1[S.b]",
    }
    designs = {"4 regimes": DESIGNS["non-responders"], "8 regimes": DESIGNS["everyone"]}
    for (size, design), (name, term) in product(designs.items(), aims.items()):
        smart, n = Smart(RESPONSE, *design), [100, 200, 300, 400, 500]
        curve = partial(run_study, smart, n=n, terms=term, progress=False)
        task = f"power curve of 5 × 1,000, {size}, {name}"
        yield target_row(task, problem, lambda run=curve: run().power, 1000)


def shapes():
    for name, problem, _ in fits([3000, 20_000]):
        yield target_row(name, problem, problem.fit, None, memory=True)
    for n, target in ((500, None), (150_000, 1)):
        for name, problem in {
            "three stages": frames.binary(n, stages=3),
            "five stages": frames.binary(n, stages=5),
            "four arms, 5 continuous": frames.continuous(n, 5, arms=4),
            "12 arms, 3 continuous": frames.continuous(min(n, 30_000), 3, arms=12),
            "1 continuous": frames.continuous(n, 1),
            "1 continuous, 2:1 allocation": frames.unequal(n),
            "50 covariates": frames.continuous(n, 5, covariates=25),
            "30 clusters": frames.clustered(n, 30),
            "small clusters": frames.clustered(n, n * 2 // 15),
            "fitted propensities": frames.confounded(n),
        }.items():
            yield target_row(name, problem, problem.fit, target, memory=True)


def arms():
    for count in (2, 4, 8, 20):
        problem = frames.continuous(2000, 3, arms=count)
        results = problem.fit()
        for name, task in {
            "default fit": problem.fit,
            "cross-validated": partial(problem.fit, lam="cv"),
            "100 resamples": partial(results.bootstrap, reps=100, progress=False),
            "cross-fitted value": results.cross_fitted_value,
        }.items():
            yield target_row(f"{name}, {count} arms", problem, task, None)
        problem = frames.many_arms(2000, count)
        task = partial(problem.fit, lam="cv")
        yield target_row(f"cross-validated, binary, {count} arms", problem, task, None)


def selection():
    for n, count in ((300, 5), (300, 25), (50_000, 5), (50_000, 25)):
        problem = frames.continuous(n, count)
        for select in (True, "cv"):
            task = partial(problem.fit, select=select)
            yield target_row(f"select={select!r}, {count} continuous", problem, task, None)
    # OLS cannot fit more terms than rows, so the baseline is that of 25.
    wide, problem = frames.continuous(300, 500), frames.continuous(300, 25)
    model = partial(pqstats.pql, data=wide.data, **wide.arguments)
    yield target_row("select=True, 500 continuous", problem, lambda: model().fit(select=True), None)


def after_fit(results, data):
    import matplotlib.pyplot as plt

    stage, file = results.stage(2), io.BytesIO()
    results.save(file)
    values = results.embedded_regimes()
    return {
        "summary": lambda: str(pqstats.PQLResults(results.model, results.record).summary()),
        "effects": stage.effects,
        "effects, stage 1": results.stage(1).effects,
        "profiles": stage.profiles,
        "predict": stage.predict,
        "recommend, one row": partial(stage.recommend, data[:1]),
        "recommend, every row": partial(stage.recommend, data),
        "regime_values, one": lambda: results.regime_values([1, 1]).table(),
        "embedded_regimes, four": lambda: results.embedded_regimes().table(),
        "average_effect": stage.average_effect,
        "the regimes' test": values.wald_test,
        "the regimes' max-t contrasts": partial(values.contrasts, adjust="max-t"),
        "the regimes' best": values.best,
        "describe_regime": results.describe_regime,
        "get_prediction": lambda: stage.get_prediction().summary_frame(),
        "wald_test_terms": stage.wald_test_terms,
        "cross_fitted_value": lambda: results.cross_fitted_value().table(),
        "save": lambda: results.save(io.BytesIO()),
        "load": lambda: pqstats.load(io.BytesIO(file.getvalue())),
        "an empty matplotlib figure": lambda: plt.close(plt.subplots()[0]),
        "plot_coefficients": lambda: plt.close(results.plot_coefficients()),
        "plot_effects": lambda: plt.close(stage.plot_effects()),
        "plot_path": lambda: plt.close(stage.plot_path()),
        "plot_residuals": lambda: plt.close(stage.plot_residuals()),
    }


def methods():
    os.environ["MPLBACKEND"] = "agg"
    times = {}
    for make in LARGE_AND_SMALL.values():
        problem = make()
        for task, call in {"fit": problem.fit, **after_fit(problem.fit(), problem.data)}.items():
            times.setdefault(task, []).append(best_times(call, seconds=0.3)[0])
    fit_times = times.pop("fit")
    yield ["the fit, in ms", *(f"{1e3 * t:.1f}" for t in fit_times)]
    for task, taken in times.items():
        yield [task, *(f"{t / fit:.2f}" for t, fit in zip(taken, fit_times))]


def user_time(task, repeats):
    """Processor time per call, without the kernel's share."""
    began = os.times().user
    for _ in range(repeats):
        task()
    return (os.times().user - began) / repeats


def growth():
    for name, make in frames.TYPICAL.items():
        tasks = [make(n).fit for n in (MILLION, 10 * MILLION)]
        figures = (
            best_times(*tasks, seconds=10),
            list(map(user_time, tasks, (20, 2))),
            list(map(peak_memory, tasks)),
        )
        yield [name, *(f"{large / small:.1f}" for small, large in figures)]


def imports():
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(pqstats.__path__[0], quiet=1)
    modules = "pqstats", "statsmodels.formula.api"
    tasks = [
        partial(subprocess.run, [sys.executable, "-c", f"import {m}"], check=True) for m in modules
    ]
    ours, theirs = best_times(*tasks, seconds=20)
    yield [f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{ours / theirs:.3f}"]


SECTIONS = {
    "small": (RATIOS, partial(fit_rows, [300])),
    "resampling": (RATIOS, resampling),
    "planning": (RATIOS, planning),
    "large": (RATIOS, partial(fit_rows, [200_000, MILLION])),
    "shapes": (RATIOS, shapes),
    "arms": (RATIOS, arms),
    "selection": (RATIOS, selection),
    "methods": (["time over the fit's", *LARGE_AND_SMALL], methods),
    "growth": (["from 1 to 10 million rows", "time", "outside the kernel", "memory"], growth),
    "outcomes": (RATIOS, outcomes),
    "outcomes-growth": (
        ["from 100,000 to a million rows", "outside the kernel", "memory"],
        outcomes_growth,
    ),
    "import": (["pqstats_ms", "statsmodels_ms", "ratio"], imports),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
    parser.add_argument("--save", action="store_true", help="write the rows to docs/speed")
    options = parser.parse_args()
    for section in options.sections:
        header, rows = SECTIONS[section]
        report(DOCS / "speed" / f"{section}.csv", header, rows(), options.save)
