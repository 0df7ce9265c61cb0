"""Simulated one-stage trials with many candidate tailoring variables, and a rule's regret on them.

Arms are -1 and +1 with equal chance, the noise has SD 1, and `effect` is half the difference
between the arms. ../shared/reference/selection_peers.csv holds other packages' regret on them.
"""

from itertools import product

import numpy as np
import pandas as pd

SHAPES = [(150, 10), (300, 5), (300, 20), (300, 50), (1000, 20)]
KINDS = ["untailored", "one", "three", "weak", "dense"]
DESIGNS = [(n, p, kind) for (n, p), kind in product(SHAPES, KINDS)]
REPS = 30


def covariates(rng, n, p):
    correlation = 0.4 ** np.abs(np.subtract.outer(range(p), range(p)))
    values = rng.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T
    return pd.DataFrame(values, columns=[f"X{j + 1}" for j in range(p)])


def trial(design, rep):
    """The trial, 3,000 new patients, and each new patient's true effect."""
    n, p, kind = design
    rng = np.random.default_rng([DESIGNS.index(design), rep])
    average, sizes = {
        "untailored": (0.2, []),
        "one": (0.1, [0.25]),
        "three": (0.1, [0.3, -0.2, 0.12]),
        "weak": (0.15, [0.1, -0.1]),
        "dense": (0.1, rng.standard_normal(p) * 0.3 / np.sqrt(p)),
    }[kind]
    tailoring, main = np.zeros((2, p))
    tailoring[rng.permutation(p)[: len(sizes)]] = sizes
    main[rng.permutation(p)[:4]] = [0.5, -0.4, 0.3, 0.2]
    data, arm = covariates(rng, n, p), rng.choice([-1, 1], n)
    outcome = data @ main + arm * (average + data @ tailoring) + rng.standard_normal(n)
    new = covariates(rng, 3000, p)
    return data.assign(A=arm, Y=outcome), new, (average + new @ tailoring).to_numpy()


def regret(arms, effect):
    """The mean outcome that these arms lose against the best ones."""
    return float(np.mean(np.abs(effect) - np.asarray(arms, dtype=float) * effect))
