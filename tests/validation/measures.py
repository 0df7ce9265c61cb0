"""Fits for `run_study` that also answer for subjects' effects, joint tests and regret."""

import numpy as np
import pandas as pd

from pqstats.simulation import Scenario

COLUMNS = ["estimate", "se", "lower", "upper"]
ERRORS = ["effect error", "regret"]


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


def joint_tests(trial, results):
    """A test that keeps its true null is written as an interval that holds 0."""
    rows = {}
    for key, null in joint_hypotheses(trial).items():
        matrix = np.array([results.params.index == name for name in null], dtype=float)
        p = float(results.wald_test((matrix, list(null.values()))).pvalue)
        rows[key] = [p, np.nan, 0.05 - p, 1.0]
    return rows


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
