"""The coverage map: python -m tests.validation.coverage"""

import warnings

import pandas as pd

import pqstats
from pqstats.simulation import run_study
from tests.validation import measures
from tests.validation.designs import DESIGNS
from tests.validation.report import FOLDER, arguments, print_frame

KEY = ["family", "design", "n"]
# A rival test holds its size if it rejects at most this share of true nulls, in per cent.
LARGEST_SIZE = 6.0


def study(design, fits, extras, **options):
    """Every design has its own seed, so that no two share their Monte Carlo error."""
    scenario = measures.scenario(design.trial, extras)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fits failed")
        return run_study(scenario, fits, n=design.n, seed=DESIGNS.index(design), **options).table


def percent(share):
    return round(100 * share, 1)


def coverage_row(design, reps, **options):
    """The default intervals and joint tests, beside hard-max ± t·SE and the HC3 test."""
    trial = design.trial
    probe = measures.Probe(trial, design.n)
    fits = {"default": probe.default, "hard-max": probe.hard_max}
    table = study(design, fits, probe.tests, reps=reps, **options)
    default, hard_max = table.loc["default"], table.loc["hard-max"]
    names = list(trial.truth)
    real = [name for name in names if name.startswith("effect") and abs(trial.truth[name]) > 1e-9]
    widths = default.width[names] / hard_max.width[names]
    # A test that keeps its null is recorded as an interval that covers.
    rejects, hc3_rejects = 1 - default.coverage, 1 - hard_max.coverage
    return {
        "data_sets": reps,
        "refused": int(default.failed.max()),
        "figures": len(names),
        "coverage": percent(default.coverage[names].min()),
        "mean_coverage": percent(default.coverage[names].mean()),
        "hard_max_coverage": percent(hard_max.coverage[names].min()),
        "width": round(widths.mean(), 3),
        "stage1_width": round(widths.filter(like="stage1.").mean(), 3),
        "power": percent(default.power[real].mean()),
        "ols_power": percent(hard_max.power[real].mean()),
        "joint_size": percent(rejects.filter(like="joint.").max()),
        "joint_power": percent(rejects["false null"]),
        "hc3_size": percent(hc3_rejects[probe.last]),
        "hc3_power": percent(hc3_rejects["false null"]),
    }


def rivals_row(design, reps, **options):
    """The slow fits: the paper's interval, the bootstrap, and each choice of λ."""
    trial, hard_max = design.trial, {"method": "hard-max", "ci": "wald"}
    fits = {
        "auto": measures.fit(trial, measures.errors, ci="wald"),
        "hard-max": measures.fit(trial, measures.errors, **hard_max),
        "cv": measures.fit(trial, measures.errors, lam="cv", ci="wald"),
        "paper": measures.fit(trial, measures.intervals, **pqstats.AS_PUBLISHED),
        "m of n": measures.m_out_of_n(reps=500),
    }
    table = study(design, fits, measures.ERRORS, reps=reps, **options)
    widths = table.width["m of n"] / table.width["hard-max"]
    row = {
        "paper_coverage": percent(table.coverage["paper"].min()),
        "m_of_n_coverage": percent(table.coverage["m of n"].min()),
        "m_of_n_stage1_width": round(widths.filter(like="stage1.").mean(), 2),
    }
    for name, values in [
        ("effects", table.bias[:, "effect error"]),
        ("intercept", table.mse[:, "stage1.Intercept"]),
    ]:
        for lam in ("auto", "cv"):
            row[f"{name}_{lam}"] = round(values[lam] / values["hard-max"], 2)
    for fit in ("hard-max", "auto", "cv"):
        row[f"regret_{fit.replace('-', '_')}"] = abs(round(table.bias[fit, "regret"], 3))
    return row


def conclusions(rows):
    """A line for each family of designs."""

    def line(family):
        sound = family[family.hc3_size <= LARGEST_SIZE]
        ratios = sound.joint_power / sound.hc3_power
        return {
            "Count": len(family),
            "Lowest coverage": f"{family.coverage.min():.1f}",
            "Hard-max's": f"{family.hard_max_coverage.min():.1f}",
            "Width": f"{family.width.mean():.3f}",
            "Power": f"{family.power.mean():.1f}",
            "OLS power": f"{family.ols_power.mean():.1f}",
            "Joint size": f"{family.joint_size.max():.1f}",
            "Joint power": f"{ratios.mean():.2f}, {ratios.min():.2f}" if len(sound) else "",
        }

    families = rows.groupby("family", sort=False)
    return pd.DataFrame([{"Designs": name, **line(family)} for name, family in families])


def rival_conclusions(rows):
    """The least, mean and largest of each figure."""
    figures = rows.drop(columns=KEY).agg(["min", "mean", "max"]).T.round(3)
    return figures.rename_axis("figure").reset_index()


def refresh(name, measure, designs, reps, options):
    """A file's rows, with those of `designs` measured again."""
    path = FOLDER / f"{name}.csv"
    saved = pd.read_csv(path).to_dict("records") if path.exists() else []
    rows = {tuple(row[column] for column in KEY): row for row in saved}
    for design in designs if reps else ():
        key = design.family, design.name, design.n
        row = measure(design, reps, n_jobs=options.jobs, progress=False)
        rows[key] = {**dict(zip(KEY, key)), **row}
        print(*key, *(f"{column}={value}" for column, value in row.items()), flush=True)
        if options.save:
            pd.DataFrame(rows.values()).to_csv(path, index=False)
    return pd.DataFrame(rows.values())


def main():
    parser = arguments(__doc__, reps=2000)
    parser.add_argument("--rival-reps", type=int, default=0, help="data sets for the slow rivals")
    options = parser.parse_args()
    chosen = [d for d in DESIGNS if options.only in f"{d.family}: {d.name}"]
    tuned = [design for design in chosen if design.family != "random"]
    drawn = [design for design in chosen if design.family == "random"]
    for name, measure, designs, reps, summarise in [
        ("coverage", coverage_row, tuned, options.reps, conclusions),
        ("random-designs", coverage_row, drawn, options.reps, conclusions),
        ("rivals", rivals_row, tuned, options.rival_reps, rival_conclusions),
    ]:
        rows = refresh(name, measure, designs, reps, options)
        if len(rows):
            print_frame(summarise(rows))


if __name__ == "__main__":
    main()
