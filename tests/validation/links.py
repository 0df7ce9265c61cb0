"""Coverage under a logit or log link: python -m tests.validation.links"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special, stats

from pqstats.simulation import Scenario, run_study
from tests.validation import measures
from tests.validation.coverage import percent, refresh
from tests.validation.designs import FAIR, PAPER_MODEL, Design, both, one
from tests.validation.generators import Discrete, StageModel, binary
from tests.validation.report import arguments, print_frame

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def counts(mean, frame, rng):
    return rng.poisson(mean)


def overdispersed(mean, frame, rng):
    return rng.poisson(mean * rng.gamma(2, 1 / 2, len(mean)))


@dataclass
class Linked(Discrete):
    """`mean` is on the link's scale. The truth is statsmodels' GLM on the listed population."""

    @property
    def family(self):
        return FAMILIES[self.options["family"]]

    @cached_property
    def population(self):
        frame = Discrete.population.func(self)
        return frame.assign(mu=self.family.link.inverse(frame.mu))

    @cached_property
    def _solution(self):
        frame, coefficients, mean = self.population, {}, self.family.link.inverse
        outcome = frame.mu.to_numpy()
        for number, stage in reversed(list(enumerate(self.stages, 1))):
            arms, who = self.arms(stage), self.given_a_choice(stage)
            x = stage.columns(frame, arms, frame[stage.treatment])
            with warnings.catch_warnings():
                # A right model fits the population's means exactly.
                warnings.simplefilter("ignore")
                glm = sm.GLM(outcome[who], x[who], self.family, var_weights=frame.p[who])
                theta = glm.fit(tol=1e-13, tol_criterion="params", scale=1.0).params
            best = np.max([mean(stage.columns(frame, arms, a) @ theta) for a in arms], axis=0)
            outcome = outcome + who * (best - mean(x @ theta))
            coefficients = {f"stage{number}.{n}": t for n, t in theta.items()} | coefficients
        return coefficients, float(frame.p @ outcome)

    @cached_property
    def differences(self):
        """The probes' true differences in risk or rate."""
        theta, found = pd.Series(self.coefficients), {}
        for number, (frame, _) in self.probes.items():
            stage = self.stages[number - 1]
            arms = self.arms(stage)
            low, high = (
                self.family.link.inverse(x @ theta[f"stage{number}." + x.columns].to_numpy())
                for x in (stage.columns(frame, arms, arm) for arm in (arms[0], arms[-1]))
            )
            found.update({f"difference{number}.{i}": d for i, d in enumerate(high - low)})
        return found

    def measured(self, model, data):
        results = model.fit()
        rows = measures.intervals(self, results)
        for number, (frame, _) in self.probes.items():
            stage = results.stage(number)
            table = stage.effects(frame, arms=(stage.arms[-1], stage.arms[0]), scale="response")
            values = table.to_numpy()[:, :4].astype(float)
            rows.update({f"difference{number}.{i}": row for i, row in enumerate(values)})
        reduced = any(stage.bias_reduced for stage in results.record.stages)
        return measures.as_frame({**rows, "bias-reduced": [reduced, np.nan, np.nan, np.nan]})


def designs():
    paper = {"O1": FAIR, "A1": FAIR, "O2": "0.5 * O1 + 0.5 * A1", "A2": FAIR}
    grid = np.linspace(-3, 3, 25)
    bell = dict(zip(grid, stats.norm.pdf(grid) / stats.norm.pdf(grid).sum()))
    graded = {**paper, "O1": bell, "O2": bell}
    three_arms = {**paper, "O2": FAIR, "A2": dict.fromkeys("abc", 1 / 3)}
    responders = [PAPER_MODEL[0], StageModel("O1 * A1", "A2", "A1", "O2 == -1")]
    third = {**paper, "O3": "0.5 * A2", "A3": FAIR}
    three_stages = [*PAPER_MODEL, StageModel("O1 * A1 + O2 + A2 + O3", "A3", "O3")]

    def risk(name, n, level, effect, variables=paper, stages=PAPER_MODEL):
        mean, options = f"{special.logit(level)} + {effect}", {"family": "binomial"}
        trial = Linked(variables, mean, stages, binary, options)
        return Design("binomial", f"risk {level}, {name}", n, trial)

    def rate(name, n, level, effect, noise=counts):
        trial = Linked(
            paper, f"{np.log(level)} + {effect}", PAPER_MODEL, noise, {"family": "poisson"}
        )
        return Design("poisson", f"rate {level}, {name}", n, trial)

    return [
        risk("no effect", 150, 0.05, both(0)),
        risk("small effect", 500, 0.05, both(0.3)),
        risk("small effect in one arm", 2000, 0.05, one(0.3)),
        risk("small effect", 150, 0.2, both(0.3)),
        risk("no effect", 150, 0.5, both(0)),
        risk("small effect in one arm", 300, 0.5, one(0.4)),
        risk("small effect", 2000, 0.5, both(0.1)),
        risk("small effect", 150, 0.9, both(0.3)),
        risk("no effect", 2000, 0.9, both(0)),
        risk("graded covariates", 300, 0.3, "0.5 * O1 + A2 * (0.2 + 0.3 * O2)", graded),
        risk("three arms", 300, 0.4, "0.4 * (A2 == 'c')", three_arms),
        risk("non-responders only", 300, 0.4, "0.5 * O2 + 0.1 * A2 * (1 - O2)", stages=responders),
        risk("three stages", 500, 0.3, one(0.3) + " + 0.2 * A3", third, three_stages),
        rate("no effect", 150, 0.3, both(0)),
        rate("small effect", 300, 2, both(0.1)),
        rate("overdispersed, small effect in one arm", 2000, 2, one(0.1), overdispersed),
        rate("overdispersed, no effect", 150, 5, both(0), overdispersed),
    ]


DESIGNS = designs()


def coverage_row(design, reps, **options):
    trial = design.trial
    truth = {**trial.truth, **trial.differences, "bias-reduced": 0.0}
    scenario, seed = Scenario(trial.sample, truth, trial.model), DESIGNS.index(design)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fits failed")
        study = run_study(scenario, [trial.measured], n=design.n, reps=reps, seed=seed, **options)
    table = study.table.droplevel("fit")
    kinds = {"coefficients": "stage", "effects": "effect", "differences": "diff", "value": "value"}
    real = [name for name, value in trial.differences.items() if abs(value) > 1e-9]
    return {
        "data_sets": reps,
        "refused": int(table.failed.max()),
        "bias_reduced": percent(table.bias["bias-reduced"]),
        **{k: percent(table.coverage.filter(regex=f"^{v}").min()) for k, v in kinds.items()},
        "mean_coverage": percent(table.coverage.mean()),
        "power": percent(table.power[real].mean()),
    }


def main():
    options = arguments(__doc__, reps=2000).parse_args()
    chosen = [d for d in DESIGNS if options.only in f"{d.family}: {d.name}"]
    rows = refresh("links", coverage_row, chosen, options.reps, options)
    lowest = rows.groupby("family")[["coefficients", "effects", "differences", "value"]].min()
    print_frame(lowest.rename(columns=str.capitalize).rename_axis("Family").reset_index())


if __name__ == "__main__":
    main()
