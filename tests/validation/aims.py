"""A trial's primary aims: python -m tests.validation.aims"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import pqstats
from tests.validation.coverage import percent
from tests.validation.report import FOLDER, arguments, print_frame

ALPHA, IMPUTATIONS, CLUSTER_SIZE = 0.05, 5, 10
ARMS = (-1, 1)
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


@dataclass
class Design:
    """A simulated two-stage trial in which 40% respond, whatever their first arm.

    The outcome's linear predictor is level + 0.5·X + 0.5·R + first·A1 + second·A2·(1 − R)·[A1 = 1].
    """

    name: str
    n: int
    first: float = 0.0
    second: float = 0.0
    everyone: bool = False  # whether responders are re-randomised too
    level: float | None = None  # of a yes/no outcome
    skewed: bool = False
    features: tuple[str, ...] = ()

    def linear(self, x, a1, r, a2):
        effects = self.first * a1 + self.second * a2 * (1 - r) * (a1 == 1)
        return (self.level or 0.0) + 0.5 * x + 0.5 * r + effects

    def mean(self, a1, r, a2):
        linear = self.linear(NODES, a1, r, a2)
        means = linear if self.level is None else special.expit(linear)
        return np.average(means, weights=NODE_WEIGHTS)

    @cached_property
    def regimes(self):
        """Each regime's first arm, and second arms for non-responders and responders."""
        return list(product(ARMS, ARMS, ARMS if self.everyone else [1]))

    @cached_property
    def values(self):
        return np.array(
            [0.6 * self.mean(a, 0, b) + 0.4 * self.mean(a, 1, c) for a, b, c in self.regimes]
        )

    @cached_property
    def effects(self):
        first = np.diff(self.values.reshape(2, -1).mean(axis=1)).item()
        second = (self.mean(1, 0, 1) - self.mean(1, 0, -1)) / 2
        return first, second * (0.6 if self.everyone else 1.0)

    def sample(self, rng):
        n, has = self.n, self.features
        x, noise, z = rng.standard_normal((3, n))
        frame = pd.DataFrame({"X": x, "R": 1 * (rng.random(n) < 0.4), "z": z})
        frame["A1"], frame["A2"] = rng.choice(ARMS, (2, n))
        if "weights" in has:
            # Sampled from N(0.5, 1), to stand for N(0, 1).
            frame["X"] += 0.5
            frame["w"] = np.exp(-0.5 * frame.X)
        if "propensity" in has:
            frame["A1"], frame["A2"] = np.where(rng.random((2, n)) < special.expit(0.7 * x), 1, -1)
        if self.skewed:
            noise = (rng.exponential(size=n) - 1) * np.where(frame.A1 == 1, 2, 1)
        if "clusters" in has:
            frame["site"] = site = np.arange(n) // CLUSTER_SIZE
            frame["A1"] = rng.permutation(np.resize(ARMS, site.max() + 1))[site]
            noise += 0.4 * rng.standard_normal(n)[site]
        if "dropout" in has:
            noise = (noise + z) / np.sqrt(2)
        linear = self.linear(frame.X, frame.A1, frame.R, frame.A2)
        frame["Y"] = (
            linear + noise if self.level is None else 1 * (rng.random(n) < special.expit(linear))
        )
        if "dropout" in has or "imputed" in has:
            stays = rng.random(n) < special.expit(1.2 + 0.7 * z * frame.A1 + 0.3 * x)
            frame["Y"] = frame.Y.where(stays)
        return frame

    def fit(self, frame, rng):
        options = {
            "weights": {"weights": "w"},
            "clusters": {"groups": "site"},
            "propensity": {"propensity": ["~ X", "~ X"]},
            "dropout": {"missing": "ipw", "dropout": "~ z:A1 + X"},
        }
        model = {key: x for name in self.features for key, x in options.get(name, {}).items()}
        model["formula"] = ["~ X", "Y ~ X + A1" + " + R" * self.everyone]
        model["treat"] = ["A1 ~ 1", "A2 ~ A1 * R" if self.everyone else "A2 ~ A1"]
        model["eligible"] = [None, None if self.everyone else "R == 0"]
        model["family"] = "gaussian" if self.level is None else "binomial"
        if "imputed" not in self.features:
            return pqstats.pql(data=frame, **model).fit("hard-max", ci="wald")
        frames = (imputed(frame, rng) for _ in range(IMPUTATIONS))
        return pqstats.pool(pqstats.pql(data=f, **model).fit("hard-max", ci="wald") for f in frames)


def imputed(frame, rng):
    """A draw from the posterior of a normal regression, with a mean for every path."""
    path = 3 * (frame.A1 > 0) + np.where(frame.R == 1, 2, frame.A2 > 0)
    x, seen = np.column_stack([np.eye(6)[path], frame.X]), frame.Y.notna().to_numpy()
    inverse = np.linalg.pinv(x[seen])
    coef = inverse @ frame.Y[seen]
    resid = frame.Y[seen] - x[seen] @ coef
    sd = np.sqrt(resid @ resid / rng.chisquare(seen.sum() - len(coef)))
    coef = coef + sd * inverse @ rng.standard_normal(seen.sum())
    return frame.assign(Y=frame.Y.where(seen, x @ coef + sd * rng.standard_normal(len(x))))


def designs():
    """Each kind of trial with no effect, so that all regimes tie, and some with effects too."""
    kinds = [
        ("non-responders", 100, {}),
        ("non-responders", 1000, {}),
        ("everyone", 100, {"everyone": True}),
        ("everyone", 300, {"everyone": True}),
        ("skewed, unequal SDs", 200, {"skewed": True}),
        ("risk near 0.1", 300, {"level": -2.5}),
        ("risk near 0.5", 100, {"level": -0.2}),
        ("sampling weights", 200, {"features": ("weights",)}),
        ("30 clusters", 300, {"features": ("clusters",)}),
        ("confounded", 300, {"features": ("propensity",)}),
        ("dropout", 300, {"features": ("dropout",)}),
        ("imputed", 200, {"features": ("imputed",)}),
    ]
    for name, n, options in kinds:
        scale = 1.0 if "level" not in options else 3.0 if options["level"] < -1 else 2.0
        size = scale / np.sqrt(n)
        yield Design(name, n, **options)
        if not options.keys() & {"features", "skewed"} and (name, n) != ("everyone", 100):
            yield Design(name, n, first=size, second=4 * size, **options)


DESIGNS = list(designs())


def measure(design, seed):
    """What one data set shows, as arrays of yes or no. None if the data are refused."""
    rng = np.random.default_rng(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pqstats.DroppedRowsWarning)
            results = design.fit(design.sample(rng), rng)
        by = [None, "R"] if design.everyone else None
        values = results.embedded_regimes(by=by)
    except pqstats.DataError:
        return None
    truth = design.values
    if len(values.names) < len(truth):
        return None

    def covers(table, true):
        return (table.lower.to_numpy() <= true) & (true <= table.upper.to_numpy())

    first, second = np.transpose(list(combinations(range(len(truth)), 2)))
    gaps, is_best = truth[first] - truth[second], np.isclose(truth, truth.max())
    each, together = values.contrasts(), values.contrasts(adjust="max-t")
    effects = [results.stage(k).average_effect() for k in (1, 2)]
    kept, real = np.isin(values.names, values.best()), ~np.isclose(gaps, 0)
    # Bonferroni's set of the best, from the same one-sided tests.
    beaten = np.where(each.estimate < 0, first, second)[each.pvalue / 2 < ALPHA / (len(truth) - 1)]
    return {
        "effect": np.concatenate(list(map(covers, effects, design.effects))),
        "value": covers(values.table(), truth),
        "contrast": covers(each, gaps),
        "family": ~covers(together, gaps).all(),
        "test": values.wald_test().pvalue < ALPHA,
        "best": kept[is_best],
        "max_t": together.pvalue.to_numpy()[real] < ALPHA,
        "bonferroni": each.pvalue.to_numpy()[real] < ALPHA / len(gaps),
        "screened": ~kept[~is_best],
        "bonferroni_screened": np.isin(np.flatnonzero(~is_best), beaten),
    }


def row(design, reps, jobs=1):
    seeds = [(DESIGNS.index(design), rep) for rep in range(reps)]
    found = list(filter(None, Parallel(jobs)(delayed(measure)(design, seed) for seed in seeds)))
    shares = {name: np.mean([one[name] for one in found], axis=0) for name in found[0]}
    is_null = not design.first
    figures = {
        **{f"{name}_coverage": shares[name].min() for name in ("effect", "value", "contrast")},
        "familywise_error": shares["family"],
        "best_coverage": shares["best"].min(),
        "test_size" if is_null else "test_power": shares["test"],
    }
    if not is_null:
        figures |= {f"{name}_power": shares[name].mean() for name in ("max_t", "bonferroni")}
        figures |= {name: shares[name].mean() for name in ("screened", "bonferroni_screened")}
    return {
        "design": design.name,
        "n": design.n,
        "effects": "none" if is_null else "some",
        "data_sets": reps,
        "refused": reps - len(found),
        **{name: percent(float(share)) for name, share in figures.items()},
    }


def conclusions(rows):
    """The least, mean and largest of each figure."""
    figures = rows.loc[:, "effect_coverage":].agg(["min", "mean", "max"]).T.round(1)
    return figures.rename_axis("figure").reset_index()


def main():
    parser = arguments(__doc__, reps=2000)
    options, path = parser.parse_args(), FOLDER / "aims.csv"
    saved = pd.read_csv(path).to_dict("records") if path.exists() else []
    rows = {(old["design"], old["n"], old["effects"]): old for old in saved}
    for design in DESIGNS if options.reps else ():
        if options.only in design.name:
            new = row(design, options.reps, options.jobs)
            rows[new["design"], new["n"], new["effects"]] = new
            print(*(f"{column}={value}" for column, value in new.items()), flush=True)
            if options.save:
                pd.DataFrame(rows.values()).to_csv(path, index=False)
    print_frame(conclusions(pd.DataFrame(rows.values())))


if __name__ == "__main__":
    main()
