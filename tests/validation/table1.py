"""The paper's Table 1, rerun: python -m tests.validation.table1"""

from functools import partial

import numpy as np

import pqstats
from pqstats.simulation import run_study, setting
from tests.validation.report import FOLDER, arguments, report

TERM = "stage1.A1"
PUBLISHED_REPS = 1000
# From Song, Wang, Zeng and Kosorok (2015), supplement, Table 1. Per setting: bias, MSE, and
# coverage in per cent (percentile, hybrid and double bootstrap; Wald for the oracle and PQ).
PUBLISHED = {
    "HM": [
        (0.0003, 0.0045, 96.8, 93.5, 93.6),
        (0.0003, 0.0045, 96.7, 93.4, 93.6),
        (-0.0401, 0.0075, 88.4, 92.7, 94.8),
        (-0.0353, 0.0072, 89.6, 93.1, 94.4),
        (-0.0209, 0.0074, 92.7, 93.1, 94.2),
        (0.0009, 0.0067, 95.0, 93.8, 95.0),
    ],
    "HT .08": [
        (0.0017, 0.0044, 97.0, 95.0),
        (0.0010, 0.0044, 97.1, 95.3),
        (-0.0083, 0.0059, 94.3, 94.3),
        (-0.0037, 0.0058, 94.6, 94.1),
        (-0.0059, 0.0071, 93.9, 93.2),
        (0.0003, 0.0081, 95.1, 88.5),
    ],
    "HT .20": [
        (0.0002, 0.0050, 97.4, 92.8),
        (0.0003, 0.0050, 97.3, 93.5),
        (-0.0179, 0.0065, 93.5, 93.5),
        (-0.0130, 0.0064, 93.9, 92.8),
        (-0.0101, 0.0073, 93.3, 93.0),
        (0.0011, 0.0074, 94.8, 91.2),
    ],
    "ST": [
        (0.0009, 0.0036, 95.3, 96.1),
        (0.0008, 0.0036, 95.4, 95.9),
        (-0.0185, 0.0058, 93.4, 94.9),
        (-0.0138, 0.0057, 94.1, 95.0),
        (-0.0065, 0.0069, 93.8, 94.6),
        (0.0052, 0.0074, 94.8, 91.7),
    ],
    "oracle": [
        (-0.0015, 0.0034, 94.6),
        (-0.0025, 0.0043, 97.5),
        (-0.0032, 0.0050, 95.3),
        (-0.0330, 0.0069, 94.9),
        (-0.0002, 0.0056, 95.7),
        (0.0003, 0.0061, 95.4),
    ],
    "PQ": [
        (-0.0013, 0.0036, 95.1),
        (-0.0026, 0.0035, 94.0),
        (-0.0182, 0.0057, 95.2),
        (-0.0073, 0.0055, 95.5),
        (-0.0188, 0.0066, 95.3),
        (-0.0012, 0.0062, 95.3),
    ],
}
RESAMPLED = {
    "HM": {"method": "hard-max"},
    "HT .08": {"method": "hard-threshold", "alpha": 0.08},
    "HT .20": {"method": "hard-threshold", "alpha": 0.20},
    "ST": {"method": "soft-threshold"},
}
KINDS = {"percentile": {}, "hybrid": {}, "double": {"reps": 500, "inner_reps": 100}}


def resampled(options, kind, model, data):
    results = model.fit(**pqstats.AS_PUBLISHED, **options)
    return results.bootstrap(kind, progress=False, **KINDS[kind])


def fits(generator, estimator):
    g = generator.gamma
    zero = [None, f"abs({g[4]} + {g[5]} * O2 + {g[6]} * A1) < 1e-9"]
    named = {
        (name, kind): partial(resampled, options, kind)
        for name, options in RESAMPLED.items()
        for kind in list(KINDS)[: len(PUBLISHED[name][0]) - 2]
    }
    named["oracle", "wald"] = {**pqstats.AS_PUBLISHED, "method": "oracle", "zero": zero}
    named["PQ", "wald"] = dict(pqstats.AS_PUBLISHED)
    return {"/".join(key): fit for key, fit in named.items() if estimator in key[0]}


def beside(ours, error, reps, published, form):
    """Ours (published), starred if they differ by 3 SEs of the difference or more."""
    text = f"{ours:{form}} ({published:{form}})"
    differs = abs(ours - published) >= 3 * error * np.sqrt(1 + reps / PUBLISHED_REPS)
    return f"{text} *" if differs else text


def rows(options):
    for number in range(1, 7):
        if options.only not in str(number):
            continue
        generator = setting(number)
        study = run_study(
            generator,
            fits(generator, options.estimator),
            n=300,
            reps=options.reps,
            seed=number,
            n_jobs=options.jobs,
        )
        table = study.table.xs(TERM, level="term")
        for name, figures in PUBLISHED.items():
            bias, mse, *coverages = figures[number - 1]
            own = table[table.index.str.startswith(f"{name}/")]
            if own.empty:
                continue
            first, reps = own.iloc[0], options.reps
            cells = [
                beside(first.bias, first.bias_mcse, reps, bias, ".4f"),
                beside(first.mse, first.mse_mcse, reps, mse, ".4f"),
                f"{first.sd:.3f}",
                "" if name in RESAMPLED else f"{first.mean_se:.3f}",
            ]
            for ours, error, published in zip(own.coverage, own.coverage_mcse, coverages):
                cells.append(beside(100 * ours, 100 * error, reps, published, ".1f"))
            yield [number, name, *cells, *[""] * (3 - len(coverages))]


def main():
    parser = arguments(__doc__, reps=1000)
    parser.add_argument("--estimator", default="", help="run the estimators whose name holds this")
    options = parser.parse_args()
    header = [
        "setting",
        "estimator",
        "bias",
        "mse",
        "sd",
        "mean_se",
        "percentile_or_wald",
        "hybrid",
        "double",
    ]
    report(FOLDER / "table1.csv", header, rows(options), options.save, keys=2)


if __name__ == "__main__":
    main()
