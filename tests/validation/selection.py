"""Regret, coverage and tests under selection: python -m tests.validation.selection"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pqstats
from tests.validation import selection_designs as shared
from tests.validation.report import arguments, print_frame

ROOT = Path(__file__).parents[2]
PEERS = ROOT.parent / "shared" / "reference" / "selection_peers.csv"
FITS = {"select": {"select": True}, "cv": {"select": "cv"}, "default": {}}
# New patients: for the true value, for regret, and for the coverage of effects.
POPULATION, NEW, PROBES = 50_000, 1000, 5


def one_stage(data, names, **options):
    return pqstats.pql("Y ~ 1", f"A ~ {' + '.join(names)}", data, **options)


def shared_trial(design, rep):
    data, new, effect = shared.trial(design, rep)
    model = one_stage(data, new)
    fits = {name: model.fit(**options) for name, options in FITS.items()}
    fits["hard_max"] = fits["default"].unpenalized
    regrets = {name: shared.regret(fit.recommend(new), effect) for name, fit in fits.items()}
    return {**regrets, "kept": len(fits["select"].selected) / design[1]}


def shared_rows(reps, run):
    """A row per design of `selection_designs`, with other packages' regrets where at hand."""
    rows = {}
    for design in shared.DESIGNS:
        each = pd.DataFrame(run(delayed(shared_trial)(design, rep) for rep in range(reps)))
        rows[design] = {"data_sets": reps, **each.mean(), "select_se": each["select"].sem()}
    table = pd.DataFrame(rows).T.rename_axis(["n", "p", "kind"])
    if PEERS.exists():
        peers = pd.read_csv(PEERS).pivot(index=["n", "p", "kind"], columns="method")
        table = table.join(peers["regret"])
    return table.round(4).reset_index()


def shared_conclusions(rows):
    regrets = rows.drop(columns=["n", "p", "data_sets", "kept", "select_se"]).set_index("kind")
    table = regrets.groupby("kind", sort=False).mean().T.assign(all=regrets.mean())
    return table.map("{:.4f}".format).rename_axis("Fit").reset_index()


@dataclass(frozen=True)
class Design:
    """Each stage has `p` new standardized covariates, four main effects, and its own treatment."""

    name: str
    kind: str
    n: int = 300
    p: int = 10
    stages: int = 1
    arms: int = 2
    law: str = "normal"
    correlation: float = 0.4

    @property
    def seed(self):
        return DESIGNS.index(self)

    def names(self, stage):
        return [f"X{stage}_{j}" for j in range(self.p)]

    def covariates(self, rng, n):
        x = rng.standard_normal((self.p, n))
        for j in range(1, self.p):
            x[j] = self.correlation * x[j - 1] + np.sqrt(1 - self.correlation**2) * x[j]
        # Each has mean 0 and SD about 1.
        laws = {"binary": lambda: ((x > 0.6745) - 0.25) / 0.433}
        laws["skewed"] = lambda: (np.exp(x) - np.exp(0.5)) / 2.161
        return laws[self.law]() if self.law in laws else x

    @cached_property
    def truth(self):
        """By stage, each arm's slopes (arms, 1 + p), and new patients' covariates and Q."""
        rng, stages = np.random.default_rng([1, self.seed]), {}
        for stage in range(1, self.stages + 1):
            slopes = np.zeros((self.arms, 1 + self.p))
            slopes[:, 1 + rng.permutation(self.p)[:4]] = [0.5, -0.4, 0.3, 0.2]
            for arm in range(1, self.arms):
                sizes = {
                    "three": [0.3, -0.2, 0.12],
                    "dense": rng.standard_normal(self.p) * 0.3 / np.sqrt(self.p),
                }.get(self.kind, [])
                slopes[arm, 1 + rng.permutation(self.p)[: len(sizes)]] += 2 * np.array(sizes)
            largest = {"untailored": 0.4, "no effect": 0}.get(self.kind, 0.2)
            slopes[:, 0] = np.linspace(-largest / 2, largest / 2, self.arms)
            x = self.covariates(rng, POPULATION if self.p < self.n else NEW)
            q = slopes[:, :1] + slopes[:, 1:] @ x
            new = pd.DataFrame(x.T[:NEW], columns=self.names(stage))
            # Centring removes the main effects' Monte Carlo error, as their true mean is 0.
            stages[stage] = slopes, new, q[:, :NEW], (q - q.mean(axis=0)).max(axis=0).mean()
        return stages

    def model(self, rep):
        rng = np.random.default_rng([2, self.seed, rep])
        data, formulas, treat, history = {"Y": rng.standard_normal(self.n)}, [], [], "1"
        for stage, (slopes, *_) in self.truth.items():
            x, arm = self.covariates(rng, self.n), rng.integers(self.arms, size=self.n)
            data["Y"] += slopes[arm, 0] + (slopes[arm, 1:] * x.T).sum(axis=1)
            data |= {f"A{stage}": arm, **dict(zip(self.names(stage), x))}
            terms = " + ".join(self.names(stage))
            formulas.append("Y" * (stage == self.stages) + f" ~ {history}")
            treat.append(f"A{stage} ~ {terms}")
            history = f"A{stage} * ({terms})"
        return pqstats.pql(formulas, treat, data)

    def coefficients(self, stage):
        """The true coefficients of a stage, by name. Only two-armed designs have two stages."""
        slopes, names, later = self.truth[stage][0], self.names(stage), self.truth.get(stage + 1)
        main = slopes.mean(axis=0)
        true = dict(zip(["Intercept", *names], main))
        for arm in range(1, self.arms):
            code = f"A{stage}[S.{arm}]"
            true |= zip([code, *(f"{code}:{name}" for name in names)], slopes[arm] - main)
        if later:
            true["Intercept"] += later[3]
        if stage > 1:
            base, treated = self.truth[1][0]
            true |= zip(["Intercept", *self.names(1)], base)
            true |= zip(["A1", *(f"A1:{name}" for name in self.names(1))], treated - base)
        return true


SETTINGS = {
    "normal": {},
    "binary": {"law": "binary"},
    "skewed": {"law": "skewed"},
    "correlation 0.9": {"correlation": 0.9},
    "three arms": {"arms": 3, "n": 450},
    "two stages": {"stages": 2, "n": 400},
    "n = 70, 20 candidates": {"n": 70, "p": 20},
    "1,000 candidates": {"p": 1000},
}
DESIGNS = [
    *(
        Design(k, kind, **v)
        for k, v in SETTINGS.items()
        for kind in ("untailored", "three", "dense")
    ),
    Design("two stages", "no effect", **SETTINGS["two stages"]),
]


def regret(design, fit):
    """Stages share no covariates, so their regrets add up."""
    return sum(
        np.mean(q.max(axis=0) - q[fit.stage(stage).recommend(new).to_numpy(int), np.arange(NEW)])
        for stage, (_, new, q, _) in design.truth.items()
    )


def measure(design, rep):
    """One data set's regrets and, under keys that are pairs, whether each interval covers."""
    fit = design.model(rep).fit(select=True)
    row = {"select": regret(design, fit)}
    if fit.record.is_wide:
        return row
    row["hard_max"], found = regret(design, fit.unpenalized), []
    value = fit.value()
    row["value", 0] = value.lower <= sum(each[3] for each in design.truth.values()) <= value.upper
    for number, (_, new, q, _) in design.truth.items():
        stage, true = fit.stage(number), design.coefficients(number)
        for name, (lower, upper) in zip(stage.params.index, stage.conf_int().to_numpy()):
            row["coefficient", f"{number} {name}"] = lower <= true[name] <= upper
        effects = stage.effects(new[:PROBES], arms=(design.arms - 1, 0))
        for k, (lower, upper) in enumerate(zip(effects.lower, effects.upper)):
            row["effect", f"{number} {k}"] = lower <= q[-1, k] - q[0, k] <= upper
        table = stage.tailoring()
        found.append([table.adjusted.min(), table.pvalue["all"], table.adjusted.iloc[:-1].min()])
    adjusted, joint, term = (np.array(found) < 0.05).T
    shares = {"adjusted": adjusted, "joint": joint, "either": adjusted | joint, "term": term}
    return row | {f"finds_{name}": each.mean() for name, each in shares.items()}


def measure_many(design, reps):
    return [measure(design, rep) for rep in reps]


def design_row(design, reps, run):
    """Dense designs and those with no intervals are for regret, which needs fewer data sets."""
    reps = max(reps // (50 if design.p > design.n else 5 if design.kind == "dense" else 1), 2)
    chunks = np.array_split(np.arange(reps), -(-reps // 250))
    each = pd.DataFrame(
        [r for rows in run(delayed(measure_many)(design, c) for c in chunks) for r in rows]
    )
    means = each.astype(float).mean()
    row = {"design": design.name, "kind": design.kind, "data_sets": reps}
    row |= {name: round(means[name], 4) for name in ("select", "hard_max") if name in means}
    if design.kind != "dense" and "hard_max" in means:
        for part in ("coefficient", "effect", "value"):
            covered = (
                100 * means[[isinstance(key, tuple) and key[0] == part for key in means.index]]
            )
            row |= {
                f"{part}_mean": round(covered.mean(), 1),
                f"{part}_lowest": round(covered.min(), 1),
            }
        row |= {key: round(100 * x, 1) for key, x in means.items() if str(key).startswith("finds")}
    return row


def main():
    options = arguments(__doc__, reps=1000).parse_args()
    run, reps = Parallel(options.jobs), options.reps
    parts = {
        "trials": lambda: shared_rows(min(reps, shared.REPS), run),
        "designs": lambda: pd.DataFrame([design_row(design, reps, run) for design in DESIGNS]),
    }
    for name, measured in parts.items():
        if options.only in name:
            rows = measured()
            if options.save:
                rows.to_csv(ROOT / "docs" / "validation" / f"selection-{name}.csv", index=False)
            print_frame(
                shared_conclusions(rows) if name == "trials" else rows.astype(object).fillna("")
            )


if __name__ == "__main__":
    main()
