"""Coverage with censored times: python -m tests.validation.survival"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pqstats.simulation import Scenario, run_study
from tests.validation import measures
from tests.validation.censored_trials import SurvivalSetting
from tests.validation.coverage import percent, refresh
from tests.validation.report import arguments, print_frame

# The curve is checked at these shares of the horizon.
CURVE_TIMES = np.array([0.1, 0.4, 0.7, 1.0])
KINDS = ["coefficients", "effects", "regime", "curve", "value"]


@dataclass
class Design:
    family: str
    name: str
    n: int
    setting: SurvivalSetting
    estimand: str = "rmst"
    cox: bool = False

    @property
    def truth(self):
        """Effects are at x = ±1, and the regime gives everyone +1."""
        setting, (value, q) = self.setting, self.setting.truth(self.estimand)
        arms, horizon = [1] * len(q), setting.horizon
        curve = setting.survival(arms, horizon * CURVE_TIMES)
        area = setting.survival(arms, np.arange(horizon)).sum()
        truth = dict(zip(setting.terms, q.ravel()))
        for k, (main, tailored) in enumerate(q[:, 3:], 1):
            truth |= {f"effects{k}.{x}": 2 * (main + x * tailored) for x in (-1, 1)}
        truth["regime"] = area if self.estimand == "rmst" else curve[-1]
        truth |= {f"curve.{k}": height for k, height in enumerate(curve)}
        for name in filter(is_treatment, setting.terms):
            truth |= {f"ours.{name}": truth[name], f"complete.{name}": truth[name]}
        return {**truth, "value": value, "lost": 0.0}

    @cached_property
    def contrasts(self):
        """A column for the value, each coefficient and each effect."""
        names = ["value", *self.setting.terms]
        columns = pd.DataFrame(np.eye(len(names)), columns=names)
        for k, term in enumerate(filter(lambda name: ":" in name, names), 1):
            for x in (-1, 1):
                columns[f"effects{k}.{x}"] = 2 * (
                    columns[term.partition(":")[0]] + x * columns[term]
                )
        return columns

    def measured(self, model, data):
        results, setting = model.fit(), self.setting
        inference, arms = results.record.inference, [1] * results.n_stages
        rows = dict(
            zip(
                self.contrasts, inference.contrasts(self.contrasts.to_numpy()).with_interval(0.05).T
            )
        )
        rows["regime"] = results.regime_values(arms).table().to_numpy()[0, 1:]
        curve = results.survival_curves(arms, times=setting.horizon * CURVE_TIMES).to_numpy()
        rows |= {f"curve.{k}": row[:4] for k, row in enumerate(curve)}
        alone = {"lost": results.record.censoring.n_lost / self.n}
        rival = complete_case(data, model.study.design.censored.model, self.estimand)
        for name, ours, theirs in zip(setting.terms, inference.unpenalized().params[1:], rival):
            alone |= (
                {f"ours.{name}": ours, f"complete.{name}": theirs} if is_treatment(name) else {}
            )
        return measures.as_frame(rows | {k: [x, np.nan, np.nan, np.nan] for k, x in alone.items()})


def is_treatment(term):
    return "A" in term


def complete_case(data, censoring, estimand):
    """Hard-max on the outcomes that were seen, weighted by 1/G from the same censoring model."""
    follow_up, found = censoring.follow_up, []
    outcome = follow_up.outcome(censoring.horizon, estimand)
    for k, who in reversed(list(enumerate(follow_up.reached(censoring.horizon), 1))):
        z, x, arm = (data[f"{name}{k}"][who] for name in "zxA")
        columns, root = (
            np.c_[np.ones(len(z)), z, x, arm, arm * x],
            np.sqrt(censoring.complete_weight[who]),
        )
        coef = np.linalg.lstsq(columns * root[:, None], outcome[who] * root, rcond=None)[0]
        outcome[who] += abs(coef[3] + coef[4] * x) - arm * (coef[3] + coef[4] * x)
        found = [*coef, *found]
    return found


def designs():
    null, small = ((0, 0), (0, 0)), ((0.02, 0), (0.02, 0.02))
    three = ((0.05, 0.05), (0, 0), (0.02, 0.02))
    trial, both = SurvivalSetting, {"by_treatment": 0.3, "by_covariate": 1.0}
    return [
        Design("independent", "no effect, light", 150, trial(null, 0.14)),
        Design("independent", "small effect, heavy", 150, trial(small, 1.25)),
        Design("independent", "no effect, heavy, survival", 150, trial(null, 1.25), "survival"),
        Design(
            "treatment",
            "21 distinct times",
            300,
            trial(censoring=0.6, by_treatment=0.6, horizon=20),
        ),
        Design("treatment", "three stages", 300, trial(three, 0.7, 0.3)),
        Design("covariate", "one stage, no effect", 150, trial(((0, 0),), 0.9, 0, 1.0), cox=True),
        Design("covariate", "small effect", 150, trial(small, 0.9, **both), cox=True),
        Design(
            "covariate",
            "21 distinct times, survival",
            600,
            trial(censoring=1.3, horizon=20, **both),
            "survival",
            True,
        ),
        Design("covariate", "small effect, heavy", 2000, trial(small, 1.2, **both), cox=True),
        Design("wrong model", "covariate left out of dropout", 2000, trial(small, 1.2, **both)),
    ]


DESIGNS = designs()


def coverage_row(design, reps, **options):
    model, truth = design.setting.model(design.estimand, design.cox), design.truth
    scenario, seed = Scenario(design.setting.sample, truth, model), DESIGNS.index(design)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fits failed")
        study = run_study(scenario, [design.measured], n=design.n, reps=reps, seed=seed, **options)
    table = study.table.droplevel("fit")
    coverage, variance = table.coverage, table.mse - table.bias**2
    lowest = {"coefficients": coverage[design.setting.terms].min()}
    lowest |= {kind: coverage.filter(regex=f"^{kind}").min() for kind in KINDS[1:]}
    ratios = variance.filter(like="complete.").to_numpy() / variance.filter(like="ours.").to_numpy()
    real = [name for name in truth if name.startswith("effects") and abs(truth[name]) > 1e-9]
    return {
        "data_sets": reps,
        "refused": int(table.failed.max()),
        "lost": percent(table.bias["lost"]),
        **{kind: percent(share) for kind, share in lowest.items()},
        "mean_coverage": percent(coverage.mean()),
        "power": percent(table.power[real].mean()),
        "complete_case_variance": round(ratios.mean(), 2),
    }


def main():
    options = arguments(__doc__, reps=2000).parse_args()
    chosen = [d for d in DESIGNS if options.only in f"{d.family}: {d.name}"]
    rows = refresh("survival", coverage_row, chosen, options.reps, options)
    families = rows.groupby("family", sort=False)
    table = families[KINDS].min().rename(columns=str.capitalize)
    table["Complete-case variance"] = families.complete_case_variance.agg(
        lambda ratios: f"{ratios.min():.2f} to {ratios.max():.2f}"
    )
    print_frame(table.rename_axis("Censoring").reset_index())


if __name__ == "__main__":
    main()
