import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import pqstats
from tests.support import DEPRESSION

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def shared():
    """Read a data set or a reference case: our own from `simulated`, others from ../shared."""

    def read(name):
        path = Path(__file__).parent / "simulated" / Path(name).name
        if not path.exists():
            if not SHARED.is_dir():
                pytest.skip("the outside data in ../shared is absent")
            path = SHARED / name
        return json.loads(path.read_text()) if path.suffix == ".json" else pd.read_csv(path)

    return read


@pytest.fixture
def trial():
    """The simulated depression trial with a few more baseline columns."""
    frame, rng = pqstats.load_depression(n=200), np.random.default_rng(1)
    return frame.assign(
        age=rng.integers(20, 80, len(frame)),
        x=rng.standard_normal(len(frame)),
        site=rng.integers(12, size=len(frame)),
        sex=rng.choice(["female", "male"], len(frame)),
        w=rng.uniform(0.5, 2, len(frame)),
    )


@pytest.fixture
def results(trial):
    return pqstats.pql(data=trial, **DEPRESSION).fit()
