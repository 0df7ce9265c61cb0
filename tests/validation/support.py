"""How often `describe_regime` claims support: ``python -m tests.validation.support``."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pqstats
from tests.validation.report import FOLDER, arguments, report

PATIENTS = 300
# The last stage's `treat`. Its arm's effect changes with s, which is -1 or +1, or with x.
DESIGNS = {
    "2 profiles": ("A ~ s", "s"),
    "32 profiles": ("A ~ s + t + A1 + C(g)", "s"),
    "3 arms, 4 profiles": ("B ~ s + t", "s"),
    "1 continuous": ("A ~ x", "x"),
    "4 continuous": ("A ~ x + u + v + w", "x"),
    "2 stages, 2 and 8 profiles": (["A1 ~ t", "A ~ s + t + A1"], "s"),
}
EFFECTS = (0, 0.2, 0.4)


def claims(treat, modifier, effect, rng):
    frame = pd.DataFrame(rng.standard_normal((PATIENTS, 5)), columns=list("xuvwy"))
    frame[["A1", "A", "s", "t"]] = rng.choice([-1, 1], (PATIENTS, 4))
    frame["B"], frame["g"] = rng.integers(-1, 2, PATIENTS), rng.integers(4, size=PATIENTS)
    frame["y"] += effect * frame[modifier] * frame["B" if treat[0] == "B" else "A"]
    results = pqstats.pql(
        "y ~ 1" if isinstance(treat, str) else ["~ 1", "y ~ 1"], treat, frame
    ).fit()
    return results.describe_regime().count("no part") < results.n_stages


def row(seed, name, reps):
    """Per cent of `reps` trials with no effect, and of a fifth as many with each effect."""
    rng = np.random.default_rng(seed)
    shares = [
        np.mean([claims(*DESIGNS[name], effect, rng) for _ in range(reps // 5 if effect else reps)])
        for effect in EFFECTS
    ]
    return [name, *(f"{100 * share:.1f}" for share in shares)]


def main():
    options = arguments(__doc__, reps=1000).parse_args()
    chosen = [(seed, name) for seed, name in enumerate(DESIGNS) if options.only in name]
    run = Parallel(options.jobs, return_as="generator")
    rows = run(delayed(row)(*design, options.reps) for design in chosen)
    header = ["tailoring", *(f"effect_{effect}" for effect in EFFECTS)]
    report(FOLDER / "support.csv", header, rows, options.save, keys=1)


if __name__ == "__main__":
    main()
