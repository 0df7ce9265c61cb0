"""Models, simulated frames and comparisons that several test files use."""

import numpy as np
import pandas as pd

DEPRESSION = {"formula": ["~ O1", "R2 ~ O1 + A1 + O2"], "treat": ["A1 ~ O1", "A2 ~ O1 + A1 + O2"]}
THREE_STAGES = {
    "formula": ["R1 ~ X1", "~ X1 + A1 + X2", "Y ~ X1 + A1 + A2 + X3"],
    "treat": ["A1 ~ X1", "A2 ~ X2 + A1", "A3 ~ X3"],
    "eligible": [None, "S2 == 1", "S3 == 1"],
}


def three_stages(n, seed=0, discrete=False):
    """Simulated: a first-stage reward, three arms at stage 2, and stages that some skip."""
    rng = np.random.default_rng(seed)
    x = rng.choice([-1.0, 1.0], (3, n)) if discrete else rng.standard_normal((3, n))
    frame = pd.DataFrame({"X1": x[0], "X2": x[1], "X3": x[2]})
    frame["A1"], frame["A3"] = rng.choice([-1, 1], (2, n))
    frame["A2"] = rng.choice(["a", "b", "c"], n)
    frame["S2"], frame["S3"] = (rng.random((2, n)) < 0.8).astype(int)
    frame["R1"] = 0.3 * frame.A1 * frame.X1 + rng.standard_normal(n)
    effects = (
        0.4 * frame.A1 + (frame.A2 == "b") * (0.5 + frame.X2) + frame.A3 * (0.2 + 0.6 * frame.X3)
    )
    return frame.assign(Y=0.5 * frame.R1 + effects + rng.standard_normal(n))


def numbers(results):
    """Everything in a fit's tables, as one array."""
    table = np.column_stack([results.params, results.bse, results.conf_int()])
    return np.vstack([table, results.value()])


def assert_same_fit(left, right, tolerance=1e-9):
    np.testing.assert_allclose(numbers(left), numbers(right), rtol=tolerance, atol=tolerance)
