"""Simulated trials whose true parameters are worked out without pqstats."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import patsy
from scipy import stats


def normal(mean, frame, rng):
    return mean + rng.standard_normal(len(mean))


def skewed(mean, frame, rng):
    return mean + rng.exponential(size=len(mean)) - 1


def left_skewed(mean, frame, rng):
    return 2 * mean - skewed(mean, frame, rng)


def binary(mean, frame, rng):
    return (rng.random(len(mean)) < mean).astype(float)


@dataclass
class Noisier:
    """Normal noise whose SD is `sd` where `column` is +1."""

    column: str
    sd: float

    def __call__(self, mean, frame, rng):
        return mean + np.where(frame[self.column] > 0, self.sd, 1.0) * rng.standard_normal(
            len(mean)
        )


@dataclass
class Growing:
    """Normal noise whose SD is (1 + |column|) to some `power`."""

    column: str
    power: float

    def __call__(self, mean, frame, rng):
        sd = (1 + frame[self.column].abs().to_numpy()) ** self.power
        return mean + sd * rng.standard_normal(len(mean))


@dataclass
class StageModel:
    main: str  # with its tailoring variables written out
    treatment: str
    tailoring: str
    eligible: str | None = None

    def columns(self, frame, arms, arm):
        """The sum-coded design, had each row been given `arm`."""
        main = patsy.dmatrix(self.main, frame, return_type="dataframe")
        tailoring = patsy.dmatrix(self.tailoring, frame, return_type="dataframe")
        for name in tailoring:
            for level in arms[1:]:
                code = self.treatment if arms == [-1, 1] else f"{self.treatment}[S.{level}]"
                label = code if name == "Intercept" else f"{code}:{name}"
                main[label] = tailoring[name] * (1.0 * (arm == level) - (arm == arms[0]))
        return main


class Trial:
    """Subclasses give `stages`, `population`, `coefficients`, `best_value` and `sample`.

    The population has a row per history, with its probability `p`, the probability `chance` of
    its arms, and its mean outcome `mu`.
    """

    options: dict

    @property
    def model(self):
        formulas = [f"~ {stage.main}" for stage in self.stages]
        formulas[-1] = "Y " + formulas[-1]
        return {
            "formula": formulas,
            "treat": [f"{stage.treatment} ~ {stage.tailoring}" for stage in self.stages],
            "eligible": [stage.eligible for stage in self.stages],
            **self.options,
        }

    def arms(self, stage):
        return sorted(self.population[stage.treatment].unique().tolist())

    def given_a_choice(self, stage):
        everyone = np.ones(len(self.population), dtype=bool)
        return (
            everyone if stage.eligible is None else self.population.eval(stage.eligible).to_numpy()
        )

    def contrasts(self, number, frame):
        """Rows that give the last arm's Q less the first's, under flat names."""
        stage = self.stages[number - 1]
        arms = self.arms(stage)
        rows = stage.columns(frame, arms, arms[-1]) - stage.columns(frame, arms, arms[0])
        return rows.add_prefix(f"stage{number}.")

    @cached_property
    def probes(self):
        """Per stage, up to four subjects whose effects are checked, with their contrasts."""
        probes = {}
        for number, stage in enumerate(self.stages, 1):
            frame = self.population[self.given_a_choice(stage)]
            rows = self.contrasts(number, frame).drop_duplicates()
            rows = rows.iloc[np.unique(np.linspace(0, len(rows) - 1, 4).round().astype(int))]
            probes[number] = frame.loc[rows.index], rows
        return probes

    @cached_property
    def truth(self):
        truth = {**self.coefficients, "value": self.best_value}
        for number, (_, rows) in self.probes.items():
            effects = rows @ pd.Series(self.coefficients)[rows.columns]
            truth.update({f"effect{number}.{i}": value for i, value in enumerate(effects)})
        return truth

    @cached_property
    def last_effects(self):
        """The last stage's contrasts and probabilities, over those given a choice there."""
        frame = self.population[self.given_a_choice(self.stages[-1])]
        return self.contrasts(len(self.stages), frame), (frame.p / frame.p.sum()).to_numpy()

    @cached_property
    def _choices(self):
        return [(self.given_a_choice(stage), len(self.arms(stage))) for stage in self.stages]

    def value_of(self, arms):
        """The true mean outcome if each history in the population were given these arms."""
        frame = self.population
        weight = frame.p.to_numpy() / frame.chance.to_numpy()
        for stage, arm, (chosen, count) in zip(self.stages, arms, self._choices):
            given = frame[stage.treatment].to_numpy()
            weight = weight * np.where(chosen, given == np.asarray(arm), 1 / count)
        return float(weight @ frame.mu.to_numpy())

    @cached_property
    def _value_of_best_arms(self):
        theta, arms = pd.Series(self.coefficients), []
        for number, stage in enumerate(self.stages, 1):
            levels = self.arms(stage)
            designs = [stage.columns(self.population, levels, arm) for arm in levels]
            q = [x @ theta[[f"stage{number}.{name}" for name in x]].to_numpy() for x in designs]
            arms.append(np.array(levels)[np.argmax(q, axis=0)])
        return self.value_of(arms)

    def regret(self, arms):
        """The loss against the regime that the true parameters recommend."""
        return self._value_of_best_arms - self.value_of(arms)


@dataclass
class Discrete(Trial):
    """Variables with a few values each, so that the population can be listed.

    `variables` maps each, in time order, to its values' probabilities. An expression of earlier
    variables is the logit that it is +1 and not -1.
    """

    variables: dict
    mean: str
    stages: list
    noise: object = normal
    options: dict = field(default_factory=dict)

    @cached_property
    def population(self):
        frame = pd.DataFrame({"p": [1.0], "chance": [1.0]})
        for name, law in self.variables.items():
            if isinstance(law, str):
                up = stats.logistic.cdf(frame.eval(law))
                law = {-1: 1 - up, 1: up}
            treated = name in [stage.treatment for stage in self.stages]
            parts = [
                frame.assign(
                    **{name: x}, p=frame.p * q, chance=frame.chance * (q if treated else 1)
                )
                for x, q in law.items()
            ]
            frame = pd.concat(parts, ignore_index=True)
        return frame.assign(mu=frame.eval(f"0 * p + {self.mean}"))

    @cached_property
    def _solution(self):
        frame, coefficients = self.population, {}
        outcome = frame.mu.to_numpy()
        for number, stage in reversed(list(enumerate(self.stages, 1))):
            arms, who = self.arms(stage), self.given_a_choice(stage)
            x = stage.columns(frame, arms, frame[stage.treatment])
            root = np.sqrt(frame.p.to_numpy() * who)
            theta = np.linalg.lstsq(x.to_numpy() * root[:, None], outcome * root, rcond=None)[0]
            best = np.max([stage.columns(frame, arms, arm) @ theta for arm in arms], axis=0)
            outcome = outcome + who * (best - x.to_numpy() @ theta)
            coefficients = {f"stage{number}.{n}": t for n, t in zip(x, theta)} | coefficients
        return coefficients, float(frame.p @ outcome)

    @property
    def coefficients(self):
        return self._solution[0]

    @property
    def best_value(self):
        return self._solution[1]

    def histories(self, n, rng):
        frame = self.population
        return frame.take(rng.choice(len(frame), n, p=frame.p)).reset_index(drop=True)

    def sample(self, n, rng):
        frame = self.histories(n, rng)
        frame["Y"] = self.noise(frame.mu.to_numpy(), frame, rng)
        return frame


def log_normal(sigma):
    """The log-normal law, moved and scaled to a mean of 0 and an SD of 1."""
    law = stats.lognorm(sigma)
    return stats.lognorm(sigma, loc=-law.mean() / law.std(), scale=1 / law.std())


def student(df):
    """Student's t, scaled to an SD of 1."""
    return stats.t(df, scale=np.sqrt(1 - 2 / df))


def folded_mean(level, slope, law):
    """E|level + slope·X|, for an X of mean 0."""
    if slope == 0:
        return abs(level)
    root = max(-level / slope, law.support()[0])
    above = law.expect(lambda x: level + slope * x, lb=root)
    return np.sign(slope) * (2 * above - level)


@dataclass
class Continuous(Trial):
    """X at stage 1 and Z at stage 2, `count` of each, all of them tailoring.

    Y = 0.3·X0 + 0.3·Z0 + A1·(first[0] + first[1]·X0)
        + A2·(second[0] + second[1]·A1 + second[2]·Z0) + noise.
    Z0's SD is `spread` after A1 = +1. With `shared`, X tailors stage 2 as well, and Z0 is its
    only Z. Each is drawn from `law`, which has a mean of 0 and an SD of 1.
    """

    count: int
    first: tuple = (0.0, 0.0)
    second: tuple = (0.0, 0.0, 0.0)
    spread: float = 1.0
    shared: bool = False
    law: object = field(default_factory=stats.norm)
    noise: object = normal
    options: dict = field(default_factory=dict)

    @property
    def _xs(self):
        return [f"X{i}" for i in range(self.count)]

    @property
    def _zs(self):
        return [f"Z{i}" for i in range(1 if self.shared else self.count)]

    @cached_property
    def stages(self):
        xs, zs = " + ".join(self._xs), " + ".join(self._zs)
        later = f"A1 + {zs} + {xs}" if self.shared else f"A1 + {zs}"
        return [StageModel(xs, "A1", xs), StageModel(f"{xs} + A1 + X0:A1 + {zs}", "A2", later)]

    def _frame(self, covariates, a1, a2):
        columns = dict(zip(self._xs + self._zs, covariates), A1=a1, A2=a2)
        x, z = columns["X0"], columns["Z0"] * np.where(a1 > 0, self.spread, 1.0)
        mu = 0.3 * x + 0.3 * z + a1 * (self.first[0] + self.first[1] * x)
        mu += a2 * (self.second[0] + self.second[1] * a1 + self.second[2] * z)
        return pd.DataFrame({**columns, "Z0": z, "mu": mu})

    def histories(self, n, rng):
        covariates = self.law.rvs((len(self._xs + self._zs), n), random_state=rng)
        return self._frame(covariates, *rng.choice([-1, 1], (2, n)))

    def sample(self, n, rng):
        frame = self.histories(n, rng)
        frame["Y"] = self.noise(frame.mu.to_numpy(), frame, rng)
        return frame

    @cached_property
    def population(self):
        """A fixed sample under every pair of arms. It gives regrets and probes, never the truth."""
        size = 1000
        covariates = self.law.rvs((len(self._xs + self._zs), size), np.random.default_rng(0))
        arms = [np.full((2, size), [[a1], [a2]]) for a1 in (-1, 1) for a2 in (-1, 1)]
        frame = pd.concat([self._frame(covariates, *own) for own in arms], ignore_index=True)
        return frame.assign(p=1 / len(frame), chance=0.25)

    @cached_property
    def coefficients(self):
        low, high = (
            folded_mean(self.second[0] + self.second[1] * a1, self.second[2] * sd, self.law)
            for a1, sd in ((-1, 1.0), (1, self.spread))
        )
        first = {"Intercept": (low + high) / 2, "X0": 0.3, "A1:X0": self.first[1]}
        first["A1"] = self.first[0] + (high - low) / 2
        second = {"X0": 0.3, "Z0": 0.3, "A1": self.first[0], "X0:A1": self.first[1]}
        second.update(zip(["A2", "A2:A1", "A2:Z0"], self.second))
        return {
            f"stage{number}.{name}": known.get(name, 0.0)
            for number, (stage, known) in enumerate(zip(self.stages, (first, second)), 1)
            for name in stage.columns(self.population[:2], [-1, 1], 1)
        }

    @property
    def best_value(self):
        own = self.coefficients
        return own["stage1.Intercept"] + folded_mean(own["stage1.A1"], self.first[1], self.law)
