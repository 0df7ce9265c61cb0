"""Simulated sample sizes beside closed forms: python -m tests.validation.planning"""

import numpy as np
from scipy.stats import norm

from pqstats.simulation import Smart, run_study
from tests.validation.report import FOLDER, arguments, report

POWER = 0.8
RESPONSE = {"a": 0.4, "b": 0.5}
# Responders and non-responders. A cell is (mean, SD).
DESIGNS = {
    "non-responders": (
        {"a": (0.5, 1), "b": (0.7, 1)},
        {"a": {"c": (0, 1), "d": (0.2, 1)}, "b": {"c": (0.3, 1), "d": (0.4, 1)}},
    ),
    "non-responders to one arm": (
        {"a": (1, 0.7), "b": (1.2, 0.7)},
        {"a": {"c": (-0.1, 1.3), "d": (0.1, 1)}, "b": (0.2, 1.2)},
    ),
    "everyone": (
        {"a": {"c": (0.4, 1), "d": (0.6, 1)}, "b": {"c": (0.8, 1), "d": (0.7, 1)}},
        {"a": {"c": (0, 1), "d": (0.2, 1)}, "b": {"c": (0.3, 1), "d": (0.4, 1)}},
    ),
}
FIRST_STAGE = "stage 1: b - a"


def arm_moments(design, arm, second=None):
    """The mean after a first arm, and its estimate's variance times the arm's patients.

    Second arms are as randomised, or else all `second`. A cell that then holds one in k of its
    group's patients has k times its variance.
    """
    cells = []
    for group, share in zip(design, [RESPONSE[arm], 1 - RESPONSE[arm]]):
        options = group[arm] if isinstance(group[arm], dict) else {second: group[arm]}
        if second is None:
            cells += [(share / len(options), mean, sd**2) for mean, sd in options.values()]
        else:
            cells.append((share, options[second][0], len(options) * options[second][1] ** 2))
    share, mean, variance = np.transpose(cells)
    return share @ mean, share @ (variance + (mean - share @ mean) ** 2)


def closed_form(design, second=None):
    """n = 2·(z₁₋α/₂ + z_power)²·(V_a + V_b)/δ², for two independent halves of the trial."""
    (mean_a, var_a), (mean_b, var_b) = (arm_moments(design, arm, second) for arm in RESPONSE)
    return 2 * (norm.ppf(0.975) + norm.ppf(POWER)) ** 2 * (var_a + var_b) / (mean_b - mean_a) ** 2


def compare(name, regimes, reps, **options):
    """The closed form, and the simulated `n` and `se`, for two regimes or for the first stage."""
    design = DESIGNS[name]
    later = "A1 = b; A2 = c" if isinstance(design[1]["b"], dict) else "A1 = b"
    term = f"(A1 = a; A2 = c) - ({later})" if regimes else FIRST_STAGE
    expected = closed_form(design, "c" if regimes else None)
    # Round sizes that are not centred on the answer.
    sizes = [int(round(expected * factor, -1)) for factor in (0.65, 0.9, 1.3)]
    smart = Smart(RESPONSE, *design)
    study = run_study(smart, n=sizes, terms=term, reps=reps, progress=False, **options)
    return expected, *study.sample_size(term, POWER)


def rows(options):
    cases = [(name, regimes) for name in DESIGNS for regimes in (False, True)]
    for seed, (name, regimes) in enumerate(cases):
        if options.only in name:
            expected, n, se = compare(name, regimes, options.reps, seed=seed, n_jobs=options.jobs)
            aim = "two regimes" if regimes else "first stage"
            figures = [f"{expected:.0f}", f"{n:.0f}", f"{se:.1f}", f"{n / expected - 1:+.1%}"]
            yield [name, aim, *figures]


def main():
    options = arguments(__doc__, 4000).parse_args()
    header = ["randomised_again", "aim", "closed_form", "simulated", "se", "difference"]
    report(FOLDER / "sample-sizes.csv", header, rows(options), options.save, keys=2)


if __name__ == "__main__":
    main()
