"""Simulated frames for timing, each with its model and the hand-written baseline."""

from dataclasses import dataclass, field
from functools import partial
from string import ascii_lowercase

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import pqstats
from pqstats.data import factors, formulas, matrices

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


@dataclass
class Problem:
    data: pd.DataFrame
    main: list
    tailoring: list
    options: dict = field(default_factory=dict)

    @property
    def arguments(self):
        formulas = [f"~ {terms}" for terms in self.main]
        formulas[-1] = ("Surv(Y, event) " if "horizon" in self.options else "Y ") + formulas[-1]
        treat = [f"A{k} ~ {terms}" for k, terms in enumerate(self.tailoring, 1)]
        return {"formula": formulas, "treat": treat, **self.options}

    def fit(self, **options):
        results = pqstats.pql(data=self.data, **self.arguments).fit(**options)
        results.conf_int()
        return results

    def first_fit(self):
        """Without what pqstats remembers of formulas that it has read before."""
        for cached in (formulas.parse_stage, factors._compiled, matrices._code):
            cached.cache_clear()
        return self.fit()

    def baseline(self):
        """One smf.ols fit per stage with its intervals, and a maximum in between."""
        frame = self.data
        for k in range(len(self.main), 0, -1):
            arm, tailoring = f"A{k}", self.tailoring[k - 1]
            fit = self._regression(k, f"Y ~ {self.main[k - 1]} + {arm} * ({tailoring})", frame)
            fit.conf_int()
            if k > 1:
                frame = frame.assign(Y=frame.Y + self._gain(fit, arm, tailoring.split(" + ")))

    def _regression(self, k, formula, frame):
        """With the same clusters or propensities, if the fit has any."""
        if "family" in self.options:
            return smf.glm(formula, frame, family=FAMILIES[self.options["family"]]).fit()
        if not self.options or "horizon" in self.options:
            return smf.ols(formula, frame).fit()
        if "groups" in self.options:
            groups = {"groups": frame[self.options["groups"]]}
            return smf.ols(formula, frame).fit(cov_type="cluster", cov_kwds=groups)
        logit = smf.logit(f"I((A{k} + 1) / 2) {self.options['propensity'][k - 1]}", frame)
        weights = np.abs(logit.endog - logit.fit(disp=False).predict())
        return smf.wls(formula, frame, weights=weights).fit(cov_type="HC0")

    def _gain(self, fit, arm, tailoring):
        """Numeric tailoring variables need no new design, which is the quickest way by hand."""
        if any(self.data[name].dtype.kind not in "if" for name in tailoring):
            labels = self.data[arm].unique()
            q = [fit.predict(self.data.assign(**{arm: label})) for label in labels]
            return np.max(q, axis=0) - fit.fittedvalues
        columns = [j for j, name in enumerate(fit.model.exog_names) if name.startswith(arm)]
        psi = fit.params.to_numpy()[columns]
        given = fit.model.exog[:, columns] @ psi
        if self.data[arm].dtype.kind == "i":
            if "family" in self.options:
                # glm takes no outcome outside the family's range, so this is the best arm's mean.
                linear = fit.model.exog @ fit.params.to_numpy() + np.abs(given) - given
                return fit.family.link.inverse(linear) - self.data.Y
            return np.abs(given) - given
        slopes = psi.reshape(1 + len(tailoring), -1).T
        effects = slopes[:, :1] + slopes[:, 1:] @ self.data[tailoring].to_numpy().T
        return np.maximum(effects.max(axis=0), 0) - given


def signs(rng, n):
    return 2 * rng.integers(2, size=n) - 1


def binary(n, stages=2, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({f"{v}{k}": signs(rng, n) for k in range(1, stages + 1) for v in "OA"})
    data["Y"] = 0.25 * data[f"A{stages}"] * (1 + data[f"A{stages - 1}"]) + rng.standard_normal(n)
    main = ["O1"] + [
        " + ".join(f"O{j} * A{j}" for j in range(1, k)) + f" + O{k}" for k in range(2, stages + 1)
    ]
    return Problem(data, main, ["O1"] + [f"O{k} + A{k - 1}" for k in range(2, stages + 1)])


def continuous(n, count, covariates=None, arms=2, seed=0):
    """`count` tailoring variables per stage, among `covariates` main effects per stage."""
    rng, covariates = np.random.default_rng(seed), covariates or count
    xs, zs = ([f"{v}{i}" for i in range(covariates)] for v in "XZ")
    columns = dict(zip(xs + zs, rng.standard_normal((n, 2 * covariates)).T))
    first, second = signs(rng, n), signs(rng, n)
    mean = 0.3 * columns["X0"] + second * (0.2 + 0.3 * columns["Z0"])
    data = pd.DataFrame({**columns, "A1": first, "A2": second, "Y": mean + rng.standard_normal(n)})
    if arms > 2:
        data["A2"] = np.array(list(ascii_lowercase))[
            rng.integers(arms // 2, size=n) * 2 + (data.A2 > 0)
        ]
    main = [" + ".join(xs), " + ".join([*xs, "A1", *zs])]
    return Problem(data, main, [" + ".join(xs[:count]), " + ".join(zs[:count])])


def unequal(n):
    """Arms that differ in precision, so that the optimistic fit needs a recursion of its own."""
    problem, rng = continuous(n, 1), np.random.default_rng(5)
    data = problem.data
    arm = np.where(rng.random(n) < 2 / 3, 1, -1)
    data["Y"], data["A2"] = data.Y + (arm - data.A2) * (0.2 + 0.3 * data.Z0), arm
    return problem


def many_arms(n, arms):
    """Binary tailoring variables, with this many arms at the second stage."""
    problem = binary(n)
    problem.data["A2"] = continuous(n, 1, arms=arms).data.A2
    return problem


def labelled(n):
    """Arms and covariates as strings and Categoricals."""
    problem = binary(n)
    data, rng = problem.data, np.random.default_rng(1)
    data["O1"] = pd.Categorical.from_codes(rng.integers(3, size=n), ["mild", "moderate", "severe"])
    for name, labels in {
        "A1": ("CBT", "drug"),
        "O2": ("better", "worse"),
        "A2": ("add", "switch"),
    }.items():
        data[name] = np.where(data[name] > 0, *labels)
    return problem


def clustered(n, sites):
    problem = continuous(n, 3)
    problem.data["site"] = np.random.default_rng(2).integers(sites, size=n)
    problem.options = {"groups": "site"}
    return problem


def confounded(n):
    problem = continuous(n, 3)
    problem.options = {"propensity": ["~ X0 + X1", "~ Z0 + Z1"]}
    return problem


TYPICAL = {"binary": binary, "5 continuous": partial(continuous, count=5)}


def censored(n, cox=False):
    """Everyone's row is in the baseline's two fits, which take the times as they are."""
    problem, rng = continuous(n, 3), np.random.default_rng(3)
    data = problem.data
    event, lost = rng.exponential(np.exp(data.Y / 3)), rng.exponential(3, n)
    data["Y"], data["event"], start = np.minimum(event, lost), event <= lost, rng.uniform(0, 0.4, n)
    data["start"] = np.where(start <= data.Y, start, np.nan)
    data["reached"] = data.start.notna()
    problem.options = {"horizon": 1.5, "start": [None, "start"], "eligible": [None, "reached"]}
    problem.options["dropout"] = ["~ X0 + X1", "~ X0 + Z0"] if cox else None
    return problem


def linked(problem, family):
    outcome, rng = problem.data.Y, np.random.default_rng(4)
    problem.data["Y"] = (
        1 * (outcome > 0) if family == "binomial" else rng.poisson(np.exp(outcome / 3))
    )
    problem.options = {"family": family}
    return problem
