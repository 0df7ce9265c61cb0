"""Fits for `run_study` that also answer for subjects' effects, joint tests and regret."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import pqstats
from pqstats.inference.joint import joint_test
from pqstats.simulation import Scenario

COLUMNS = ["estimate", "se", "lower", "upper"]
ERRORS = ["effect error", "regret"]
# A pilot this many times a study's size gives its SEs.
PILOT = 50


def joint_hypotheses(trial):
    """The first stage's terms, and each stage's treatment terms, at their true values."""
    groups = {"joint.all": [name for name in trial.coefficients if name.startswith("stage1.")]}
    for number, (_, rows) in trial.probes.items():
        groups[f"joint.{number}"] = list(rows.columns[rows.any()])
    return {key: {n: trial.coefficients[n] for n in names} for key, names in groups.items()}


def scenario(trial, extras, sample=None, **model):
    """A study of the trial's parameters and of `extras`, whose true values are written as 0."""
    truth = {**trial.truth, **dict.fromkeys(extras, 0.0)}
    return Scenario(sample or trial.sample, truth, {**trial.model, **model})


def coefficients(results):
    """Every coefficient and the value, as {name: COLUMNS}."""
    table = np.column_stack([results.params, results.bse, results.conf_int()])
    return {**dict(zip(results.params.index, table)), "value": results.value().to_numpy()}


def as_frame(rows):
    return pd.DataFrame(np.array(list(rows.values())), list(rows), COLUMNS)


def intervals(trial, results):
    """The coefficients, the value and the probes' effects."""
    rows = coefficients(results)
    for number, (frame, _) in trial.probes.items():
        stage = results.stage(number)
        effects = stage.effects(frame, arms=(stage.arms[-1], stage.arms[0]))
        own = effects.to_numpy()[:, :4].astype(float)
        rows.update({f"effect{number}.{i}": row for i, row in enumerate(own)})
    return rows


def _as_interval(pvalue):
    """A test that keeps its null is written as an interval that holds 0."""
    return [pvalue, np.nan, 0.05 - pvalue, 1.0]


def joint_tests(trial, results):
    rows = {}
    for key, null in joint_hypotheses(trial).items():
        matrix = np.array([results.params.index == name for name in null], dtype=float)
        p = float(results.wald_test((matrix, list(null.values()))).pvalue)
        rows[key] = _as_interval(p)
    return rows


class Probe:
    """The coverage map's contrasts and tests for one design, as matrices built once.

    The false null misses each of the last stage's treatment terms by the same number of SEs:
    as many as give the large-sample test a power of 60%.
    """

    def __init__(self, trial, n):
        pilot = pqstats.pql(data=trial.sample(PILOT * n, np.random.default_rng(0)), **trial.model)
        pilot = pilot.fit("hard-max", ci="wald")
        names = pd.Index(["value", *pilot.params.index])
        identity = pd.DataFrame(np.eye(len(names)), names, names)
        effects = [
            rows.set_axis([f"effect{number}.{i}" for i in range(len(rows))])
            for number, (_, rows) in trial.probes.items()
        ]
        self.contrasts = pd.concat([identity, *effects]).fillna(0.0)
        self.tests = {
            key: (identity.loc[list(null)].to_numpy(), np.array(list(null.values())))
            for key, null in joint_hypotheses(trial).items()
        }
        self.last = f"joint.{len(trial.stages)}"
        matrix, null = self.tests[self.last]
        covariance = PILOT * matrix @ pilot.record.inference.covariance() @ matrix.T
        self.tests["false null"] = matrix, null + _detectable(covariance, power=0.6)
        self._matrix = self.contrasts.to_numpy().T
        self._index = pd.Index([*self.contrasts.index, *self.tests])
        self._columns = pd.Index(COLUMNS)

    def default(self, model, data):
        self._inference = model.fit().record.inference
        return self._answers(self._inference, self._inference, self.tests)

    def hard_max(self, model, data):
        """Hard-max ± t·SE, and the last stage's tests as statsmodels' HC3 F test."""
        hc3 = model.fit("hard-max", ci="wald", cov_type="HC3").record.inference
        # `default` has just fitted this data set, and a fit without a floor gives Wald intervals.
        wald = replace(self._inference.unpenalized(), floor=None)
        return self._answers(wald, hc3, [self.last, "false null"])

    def _answers(self, for_intervals, for_tests, keys):
        tests = np.full((len(self.tests), len(COLUMNS)), np.nan)
        for row, (key, hypothesis) in zip(tests, self.tests.items()):
            if key in keys:
                statistic, rank, df = joint_test(for_tests, *hypothesis, slice(None))
                row[:] = _as_interval(special.fdtrc(rank, df, statistic))
        intervals = for_intervals.contrasts(self._matrix).with_interval(0.05).T
        return pd.DataFrame(np.vstack([intervals, tests]), self._index, self._columns)


def _detectable(covariance, power):
    se, rank = np.sqrt(covariance.diagonal()), len(covariance)
    critical = stats.chi2.isf(0.05, rank)
    shift = optimize.brentq(lambda shift: stats.ncx2.sf(critical, rank, shift) - power, 0.1, 100)
    return se * np.sqrt(shift / (se @ np.linalg.solve(covariance, se)))


def errors(trial, results):
    """The last stage's mean squared error in the effects, and the recommended regime's regret."""
    contrasts, weights = trial.last_effects
    miss = results.params - pd.Series(trial.coefficients)
    arms = [results.stage(k).recommend(trial.population) for k in trial.probes]
    values = (
        weights @ (contrasts.to_numpy() @ miss[contrasts.columns].to_numpy()) ** 2,
        trial.regret(arms),
    )
    rows = {name: [value, np.nan, np.nan, np.nan] for name, value in zip(ERRORS, values)}
    return {**coefficients(results), **rows}


def fit(trial, *measures, **options):
    def measured(model, data):
        results, rows = model.fit(**options), {}
        for measure in measures:
            rows.update(measure(trial, results))
        return as_frame(rows)

    return measured


def m_out_of_n(reps):
    """Hard-max with the m-out-of-n bootstrap at ξ = 0.1, as R's qLearn runs it."""

    def measured(model, data):
        results = model.fit("hard-max", ci="wald")
        return results.bootstrap("m-out-of-n", reps=reps, progress=False)

    return measured
