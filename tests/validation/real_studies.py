"""Coverage beyond the simple trial: python -m tests.validation.real_studies"""

import warnings
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import pqstats
from pqstats.simulation import Scenario, run_study
from tests.validation import measures
from tests.validation.designs import FAIR, PAPER_MODEL, both, one, two_stage
from tests.validation.generators import Discrete, Noisier, StageModel, skewed
from tests.validation.report import FOLDER, arguments, lowest_coverage, report


@dataclass
class Case:
    name: str
    n: int
    scenario: Scenario
    fit: object = field(default_factory=dict)


def planned(name, n, trial, sample, fit=None, **model):
    joint = measures.joint_hypotheses(trial)
    scenario = measures.scenario(trial, joint, partial(sample, trial), **model)
    return Case(
        name, n, scenario, fit or measures.fit(trial, measures.intervals, measures.joint_tests)
    )


def clustered(trial, n, rng, *, sites, unequal=False, by_site=False):
    """Sites differ in their level and in their stage-2 effect. `by_site` randomises A1 by site."""
    sizes = np.linspace(1, 5 if unequal else 1, sites)
    site = rng.choice(sites, n, p=sizes / sizes.sum())
    frame = trial.histories(4 * n, rng)
    if by_site:
        arm = rng.permutation(np.resize([-1, 1], sites))[site]
        pools = {a: np.flatnonzero(a == frame.A1)[:n] for a in (-1, 1)}
        frame = frame.take(np.where(arm > 0, pools[1], pools[-1]))
    frame = frame[:n].reset_index(drop=True)
    level, effect = rng.standard_normal((2, sites)) * [[0.4], [0.2]]
    return frame.assign(
        site=site, Y=frame.mu + level[site] + effect[site] * frame.A2 + rng.standard_normal(n)
    )


def oversampled(trial, n, rng):
    """Sampling depends on O1 and on the outcome, so an unweighted fit is biased."""
    frame = trial.sample(12 * n, rng)
    chance = np.where(frame.O1 > 0, 0.9, 0.3) * np.where(frame.Y > 0, 1.0, 0.5)
    return frame.assign(w=1 / chance)[rng.random(len(frame)) < chance][:n]


def with_dropout(trial, n, rng):
    """Patients leave after either treatment, according to their history."""
    frame = trial.sample(n, rng)
    early = rng.random(n) < expit(-1.8 + 0.6 * frame.O1 + 0.4 * frame.A1)
    late = rng.random(n) < expit(-1.3 + 0.9 * frame.O2 + 0.4 * frame.A2)
    frame = frame.astype(float)
    frame.loc[early, ["O2", "A2"]] = np.nan
    frame.loc[early | late, "Y"] = np.nan
    return frame


def withdrawing(trial, n, rng):
    """Non-responders leave before their second randomisation, and anyone can lose the outcome."""
    frame = trial.sample(n, rng).astype(float)
    leaves = (frame.O2 == -1) & (rng.random(n) < 0.3)
    frame.loc[leaves, "A2"] = np.nan
    frame.loc[leaves | (rng.random(n) < 0.1), "Y"] = np.nan
    return frame


def outcome_missing(trial, n, rng):
    frame = trial.sample(n, rng)
    frame.loc[rng.random(n) < expit(-1.1 + 0.9 * frame.O2 + 0.4 * frame.A2), "Y"] = np.nan
    return frame.assign(seed=rng.integers(2**31))


def imputed(trial, model, data):
    """Ten proper imputations from a Bayesian linear model, pooled."""
    rng, seen = np.random.default_rng(data.seed.iloc[0]), data.Y.notna().to_numpy()
    o1, a1, o2, a2 = data[["O1", "A1", "O2", "A2"]].to_numpy(float).T
    x = np.column_stack([o1**2, o1, a1, o1 * a1, o2, a2, a2 * o2, a2 * a1])
    theta, squares = np.linalg.lstsq(x[seen], data.Y[seen], rcond=None)[:2]
    root, fits = np.linalg.cholesky(np.linalg.inv(x[seen].T @ x[seen])), []
    for _ in range(10):
        sd = np.sqrt(squares[0] / rng.chisquare(seen.sum() - len(theta)))
        drawn = x @ (
            theta + sd * root @ rng.standard_normal(len(theta))
        ) + sd * rng.standard_normal(len(x))
        fits.append(
            pqstats.pql(data=data.assign(Y=np.where(seen, data.Y, drawn)), **trial.model).fit()
        )
    pooled = pqstats.pool(fits)
    rows = {**measures.intervals(trial, pooled), **measures.joint_tests(trial, pooled)}
    return measures.as_frame(rows)


def confounded(n, rng):
    """Both arms and the outcome depend on X², so a model that is linear in X is wrong."""
    x1, x2 = rng.uniform(-1.5, 1.5, (2, n))
    a1, a2 = (np.where(rng.random(n) < expit(x**2 - 0.8 + 0.4 * x), 1, -1) for x in (x1, x2))
    y = x1**2 + x2**2 + a1 * (0.2 + 0.3 * x1) + a2 * (0.3 + 0.2 * x2) + rng.standard_normal(n)
    return pd.DataFrame({"X1": x1, "A1": a1, "X2": x2, "A2": a2, "Y": y})


def confounding_cases():
    truth = {"stage1.A1": 0.2, "stage1.A1:X1": 0.3, "stage2.A2": 0.3, "stage2.A2:X2": 0.2}
    right, wrong = ("X1 + I(X1**2)", "X2 + I(X2**2)"), ("X1", "X2")
    for name, main, chance in [
        ("propensity right, main effects wrong", wrong, right),
        ("main effects right, propensity wrong", right, wrong),
        ("both wrong (a control that should fail)", wrong, wrong),
    ]:
        model = {
            "formula": [f"~ {main[0]}", f"Y ~ {main[0]} + A1 + A1:X1 + {main[1]}"],
            "treat": ["A1 ~ X1", "A2 ~ X2"],
            "propensity": [f"~ {terms}" for terms in chance],
        }
        yield Case(f"confounding: {name}", 1000, Scenario(confounded, truth, model))


def confounded_dropout(n, rng, *, stages):
    """As `confounded`, with a chance of staying that depends on arm and covariate together."""
    frame = confounded(n, rng).astype(float)
    if stages == 1:
        frame["Y"] -= frame.X2**2 + frame.A2 * (0.3 + 0.2 * frame.X2)
        return frame.assign(Y=frame.Y.where(rng.random(n) < expit(1 + 0.8 * frame.X1 * frame.A1)))
    early = rng.random(n) > expit(1.8 + 0.7 * frame.X1 * frame.A1)
    late = rng.random(n) > expit(1.3 + 0.8 * frame.X2 * frame.A2)
    frame.loc[early, ["X2", "A2"]] = np.nan
    frame.loc[early | late, "Y"] = np.nan
    return frame


def sampled_by_treatment(n, rng):
    """As `confounded`, with a chance of being sampled that depends on both arms and on X1."""
    frame = confounded(8 * n, rng)
    chance = np.where(frame.A1 > 0, 1, 0.4) * np.where(frame.A2 * frame.X1 > 0, 1, 0.5)
    return frame.assign(w=1 / chance)[rng.random(len(frame)) < chance][:n]


def population_cases():
    """The probability models are right and the main effects wrong, so the weights must be right."""
    first = {"A1": 0.2, "A1:X1": 0.3}
    truth = {f"stage1.{term}": value for term, value in first.items()}
    truth.update({"stage2.A2": 0.3, "stage2.A2:X2": 0.2})
    model = {
        "formula": ["~ X1", "Y ~ X1 + A1 + A1:X1 + X2"],
        "treat": ["A1 ~ X1", "A2 ~ X2"],
        "propensity": ["~ X1 + I(X1**2)", "~ X2 + I(X2**2)"],
    }
    one_stage = {"formula": "Y ~ X1", "treat": "A1 ~ X1", "propensity": model["propensity"][0]}
    for name, sample, targets, terms in [
        ("dropout, one stage", partial(confounded_dropout, stages=1), first, one_stage),
        ("dropout, two stages", partial(confounded_dropout, stages=2), truth, model),
    ]:
        scenario = Scenario(sample, targets, {**terms, "missing": "ipw"})
        yield Case(f"fitted propensity: {name}", 1000, scenario)
    scenario = Scenario(sampled_by_treatment, truth, {**model, "weights": "w"})
    yield Case("fitted propensity: sampling by treatment", 1000, scenario)
    # Arm a has the mean E[X1²] + E[X2²] + 0.2a, and then A2 = 1 adds 0.3.
    values = {"on": 2.0, "off": 1.6, "on - off": 0.4}

    def regimes(model, data):
        found = model.fit(ci="wald").regime_values({"on": [1, 1], "off": [-1, 1]})
        return pd.concat([found.table(), found.contrasts("off")])

    for name, sample, option in [
        ("dropout", partial(confounded_dropout, stages=2), {"missing": "ipw"}),
        ("sampling by treatment", sampled_by_treatment, {"weights": "w"}),
    ]:
        scenario = Scenario(sample, values, {**model, **option})
        yield Case(f"fitted propensity: regimes under {name}", 1000, scenario, regimes)


def regime_case(name, n, trial, sample=None, **model):
    regimes = {"high": [1, 1], "low": [-1, -1], "mixed": [-1, 1], "rule": [1, lambda d: d.O2]}
    frame = trial.population
    values = {
        key: trial.value_of([rule(frame) if callable(rule) else rule for rule in rules])
        for key, rules in regimes.items()
    }
    values.update({f"{key} - high": values[key] - values["high"] for key in list(regimes)[1:]})
    truth = {f"{method}.{key}": v for method in ("ipw", "aipw") for key, v in values.items()}

    def fit(model, data):
        results = model.fit(ci="wald")
        found = {
            method: results.regime_values(regimes, method=method) for method in ("ipw", "aipw")
        }
        tables = [
            pd.concat([v.table(), v.contrasts("high")]).rename(f"{m}.{{}}".format)
            for m, v in found.items()
        ]
        return pd.concat(tables)

    sampler = partial(sample, trial) if sample else trial.sample
    return Case(f"regimes: {name}", n, Scenario(sampler, truth, {**trial.model, **model}), fit)


def cross_fit_case(name, trial):
    """The target is the true value of the regime learned from each data set."""

    def fit(model, data):
        results = model.fit(ci="wald")
        values = results.cross_fitted_value({"fixed": [1, 1]})
        learned = trial.value_of([results.stage(k).recommend(trial.population) for k in (1, 2)])
        table = pd.concat([values.table()[:1], values.contrasts("fixed")]).set_axis(
            ["learned", "gain"]
        )
        truth = [learned, learned - trial.value_of([1, 1])]
        return table[["estimate", "lower", "upper"]].sub(truth, axis=0).assign(se=table.se)

    scenario = Scenario(trial.sample, {"learned": 0.0, "gain": 0.0}, trial.model)
    return Case(f"cross-fitted: {name}", 300, scenario, fit)


def cases():
    null, small = two_stage(both(0)), two_stage("0.4 * O1 + 0.5 * O2 + " + one(0.3))
    for name, n, trial, options in [
        ("12 equal", 300, null, {"sites": 12}),
        ("12 unequal", 300, small, {"sites": 12, "unequal": True}),
        ("12 unequal, A1 by site", 360, null, {"sites": 12, "unequal": True, "by_site": True}),
        ("20 equal, A1 by site", 400, small, {"sites": 20, "by_site": True}),
        ("30 unequal", 600, small, {"sites": 30, "unequal": True}),
    ]:
        yield planned(f"clusters: {name}", n, trial, partial(clustered, **options), groups="site")
    for name, trial in (("no effect", null), ("effect 0.3 in one arm", small)):
        yield planned(f"sampling weights: {name}", 300, trial, oversampled, weights="w")
        yield planned(f"dropout under ipw: {name}", 400, trial, with_dropout, missing="ipw")
        yield planned(f"imputation: {name}", 300, trial, outcome_missing, partial(imputed, trial))
    yield from confounding_cases()
    responders = [PAPER_MODEL[0], StageModel("O1 * A1", "A2", "A1", "O2 == -1")]
    observed = {"O1": FAIR, "A1": "0.8 * O1", "O2": "0.5 * A1", "A2": "0.8 * O2"}
    yield regime_case("balanced", 300, small)
    yield regime_case("skewed", 100, two_stage(one(0.3), noise=skewed))
    yield regime_case("2:1, SD 2 on one arm", 200, two_stage(both(0.2), 2, noise=Noisier("A2", 2)))
    yield regime_case(
        "non-responders only", 200, two_stage("0.5 * O2 + 0.1 * A2 * (1 - O2)", stages=responders)
    )
    yield regime_case(
        "confounded", 500, Discrete(observed, small.mean, PAPER_MODEL), propensity=["~ O1", "~ O2"]
    )
    yield regime_case(
        "20 clusters", 400, small, partial(clustered, sites=20, unequal=True), groups="site"
    )
    yield regime_case("sampling weights", 300, small, oversampled, weights="w")
    yield regime_case("dropout under ipw", 400, small, with_dropout, missing="ipw")
    yield cross_fit_case("no effect", null)
    yield cross_fit_case("tailoring pays", two_stage("0.1 * A1 + 0.3 * A2 * O2"))
    yield from population_cases()
    paths = two_stage("1.5 * O2 + 0.1 * A2 * (1 - O2)", stages=responders)
    yield planned("dropped rows: non-responders withdraw", 400, paths, withdrawing)
    yield regime_case("non-responders withdraw", 400, paths, withdrawing)


def run(case, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fits failed")
        warnings.simplefilter("ignore", pqstats.DroppedRowsWarning)
        return run_study(case.scenario, {"fit": case.fit}, n=case.n, **options).table.loc["fit"]


def rows(options):
    for seed, case in enumerate(cases()):
        if options.only in case.name:
            table = run(case, reps=options.reps, n_jobs=options.jobs, seed=seed)
            is_joint = table.index.str.startswith("joint")
            size = f"{100 * (1 - table.coverage[is_joint].min()):.1f}" if is_joint.any() else ""
            own = table[~is_joint]
            # Bias is judged at the last stage, which has no overshoot from a maximum.
            bias = own.bias.filter(regex="stage2") if is_joint.any() else own.bias
            worst = bias.abs().idxmax()
            biases = f"{bias[worst]:+.3f}", f"{abs(bias[worst]) / own.sd[worst]:.2f}"
            yield [case.name, case.n, int(own.failed.max()), lowest_coverage(own), size, *biases]


def main():
    options = arguments(__doc__, reps=2000).parse_args()
    header = ["design", "n", "refused", "coverage", "joint_size", "largest_bias", "bias_in_sds"]
    report(FOLDER / "real-studies.csv", header, rows(options), options.save, keys=1)


if __name__ == "__main__":
    main()
