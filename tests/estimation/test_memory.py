"""The limit on memory, against the peaks that fits really reach."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pqstats
from pqstats.estimation import memory
from pqstats.estimation.memory import StageShape


def model(n, variables, arms):
    rng, names = np.random.default_rng(0), [f"X{k}" for k in range(variables)]
    frame = pd.DataFrame(rng.standard_normal((n, variables + 1)), columns=[*names, "Y"])
    frame["A"] = rng.choice(list("abcdefghijklmnopqrst"[:arms]), n)
    terms = " + ".join(names)
    return lambda: pqstats.pql(f"Y ~ {terms}", f"A ~ {terms}", frame)


def peak(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("variables", "arms"), [(1, 2), (20, 2), (1, 20), (3, 8)])
def test_the_estimate_is_within_a_factor_of_two_of_the_real_peak(variables, arms):
    n, build = 30_000, model(30_000, variables, arms)
    estimate = memory.fit_bytes(n, n, [StageShape((variables + 1) * arms, arms, n)])
    assert estimate / 2 < peak(lambda: build().fit()) < 2 * estimate


def test_ten_million_rows_are_within_the_limit_and_a_design_of_4_gb_is_not():
    n = 10**7
    memory.check_fit(n, n, [StageShape(12, 2, n), StageShape(18, 2, n)])
    with pytest.raises(pqstats.DataError, match=r"about 10\.9 GB of memory.*7,300,000 rows"):
        memory.check_fit(n, n, [StageShape(50, 2, n)])


def test_folds_that_would_not_fit_together_are_refused(monkeypatch):
    built = model(500, 1, 8)()
    monkeypatch.setattr(memory, "MAX_BYTES", 10**6)
    built.fit()
    with pytest.raises(pqstats.DataError, match="100 folds, each with every pair of 8 arms"):
        built.fit(lam="cv")


@pytest.mark.parametrize("options", [{}, {"propensity": "~ X"}])
def test_a_large_design_is_refused_before_it_is_built(options):
    rng, n = np.random.default_rng(0), 500_000
    frame = pd.DataFrame({"X": rng.standard_normal(n), "Y": rng.standard_normal(n)})
    frame = frame.assign(A=rng.integers(2, size=n), site=pd.Categorical(rng.integers(450, size=n)))

    def build():
        with pytest.raises(pqstats.DataError, match=r"901 terms.*needs about 9\.1 GB of memory"):
            pqstats.pql("Y ~ X + site", "A ~ site", frame, **options).fit()

    assert peak(build) < 10**8
