"""The coverage map: python -m tests.validation.coverage"""

import warnings

import numpy as np

import pqstats
from pqstats.simulation import run_study
from tests.validation import measures
from tests.validation.designs import DESIGNS
from tests.validation.report import arguments, lowest_coverage, print_header, print_row

COVERAGE = ["Design", "n", "Refused", "Default", "Its SE", "Joint size", "Hard-max", "Paper"]
COVERAGE += ["m of n", "Width", "Stage-1 width", "m of n's", "Power", "OLS power"]
ERRORS = ["Design", "n", "Effects: auto", "cv", "Intercept: auto", "cv"]
ERRORS += ["Regret: hard-max", "auto", "cv"]


def study(design, fits, extras, **options):
    """Every design has its own seed, so that no two share their Monte Carlo error."""
    scenario = measures.scenario(design.trial, extras)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fits failed")
        return run_study(scenario, fits, n=design.n, seed=DESIGNS.index(design), **options).table


def run(design, reps, rival_reps, jobs):
    trial = design.trial
    hard_max = {"method": "hard-max", "ci": "wald"}
    fits = {
        "default": measures.fit(trial, measures.intervals, measures.joint_tests),
        "hard-max": measures.fit(trial, measures.intervals, **hard_max),
    }
    main = study(design, fits, measures.joint_hypotheses(trial), reps=reps, n_jobs=jobs)
    # These are slow. They run on the first data sets, beside the fits that they are compared with.
    fits = {
        "default": measures.fit(trial, measures.errors, ci="wald"),
        "hard-max": measures.fit(trial, measures.errors, **hard_max),
        "cv": measures.fit(trial, measures.errors, lam="cv", ci="wald"),
        "paper": measures.fit(trial, measures.intervals, **pqstats.AS_PUBLISHED),
        "m of n": measures.m_out_of_n(reps=500),
    }
    rivals = study(design, fits, measures.ERRORS, reps=rival_reps, n_jobs=jobs)
    return coverage_row(design, main, rivals), error_row(design, rivals)


def coverage_row(design, main, rivals):
    names = list(design.trial.truth)
    first = [name for name in names if name.startswith("stage1.")]
    default, plain = main.loc["default"], main.loc["hard-max"]
    worst = default.loc[names].coverage.idxmin()
    real = [
        name for name in names if name.startswith("effect") and abs(design.trial.truth[name]) > 1e-9
    ]

    def width(table, fit, terms):
        return f"{(table.loc[fit].width[terms] / table.loc['hard-max'].width[terms]).mean():.2f}"

    return [
        design.name,
        design.n,
        int(default.failed.max()),
        lowest_coverage(default.loc[names]),
        f"{100 * default.coverage_mcse[worst]:.1f}",
        f"{100 * (1 - default.filter(like='joint', axis=0).coverage.min()):.1f}",
        lowest_coverage(plain.loc[names]),
        lowest_coverage(rivals.loc["paper"]),
        lowest_coverage(rivals.loc["m of n"]),
        width(main, "default", names),
        width(main, "default", first),
        width(rivals, "m of n", first),
        *(f"{100 * own.power[real].mean():.0f}" if real else "" for own in (default, plain)),
    ]


def error_row(design, table):
    def ratios(term, column):
        return [
            f"{table[column][fit, term] / table[column]['hard-max', term]:.2f}"
            for fit in ("default", "cv")
        ]

    regrets = [
        f"{abs(np.round(table.bias[fit, 'regret'], 3)):.3f}"
        for fit in ("hard-max", "default", "cv")
    ]
    return [
        design.name,
        design.n,
        *ratios("effect error", "bias"),
        *ratios("stage1.Intercept", "mse"),
        *regrets,
    ]


def main():
    parser = arguments(__doc__, reps=2000)
    parser.add_argument("--rival-reps", type=int, default=400, help="data sets for the slow fits")
    options, errors = parser.parse_args(), []
    print_header(COVERAGE)
    for design in DESIGNS:
        if options.only in f"{design.family}: {design.name}":
            coverage, error = run(design, options.reps, options.rival_reps, options.jobs)
            print_row(coverage)
            errors.append(error)
    print_header(ERRORS)
    for row in errors:
        print_row(row)


if __name__ == "__main__":
    main()
