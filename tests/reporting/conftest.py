import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from pqstats import pql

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


@pytest.fixture
def wide():
    """Simulated, with 64 terms in mixed units."""
    rng = np.random.default_rng(0)
    names = [f"baseline_measurement_{k}" for k in range(15)]
    frame = pd.DataFrame(rng.standard_normal((600, 15)) * np.logspace(-2, 3, 15), columns=names)
    frame = frame.assign(arm=rng.choice(["usual care", "drug", "therapy", "both"], 600))
    frame["y"] = 100 * frame[names[0]] * (frame.arm == "drug") + rng.standard_normal(600)
    return pql("y ~ 1", f"arm ~ {' + '.join(names)}", frame).fit()
