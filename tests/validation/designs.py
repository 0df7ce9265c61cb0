"""The designs of the coverage map. Effects are half-differences, in units of the noise SD."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from tests.validation.generators import (
    Continuous,
    Discrete,
    Growing,
    Noisier,
    StageModel,
    binary,
    left_skewed,
    log_normal,
    normal,
    skewed,
    student,
)

FAIR = {-1: 0.5, 1: 0.5}
PAPER_MODEL = [StageModel("O1", "A1", "O1"), StageModel("O1 * A1 + O2", "A2", "O2 + A1")]


@dataclass
class Design:
    family: str
    name: str
    n: int
    trial: object


def two_stage(mean, odds=1, stages=PAPER_MODEL, **more):
    arms = {-1: odds / (odds + 1), 1: 1 / (odds + 1)}
    variables = {"O1": FAIR, "A1": arms, "O2": "0.5 * O1 + 0.5 * A1", "A2": arms}
    return Discrete(variables, mean, stages, **more)


def both(size):
    """An effect after both first treatments."""
    return f"{size} * A2"


def one(size):
    """An effect after A1 = +1 only."""
    return f"{size / 2} * A2 * (1 + A1)"


def binary_designs():
    for size in (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5):
        yield f"effect {size} in both arms", 300, two_stage(both(size))
    for size in (0.1, 0.2, 0.3, 0.5):
        yield f"effect {size} in one arm", 300, two_stage(one(size))
    yield "effects of both signs", 300, two_stage("0.1 * A1 + 0.15 * A2 * O2")
    yield "paper's setting 5", 300, two_stage("-0.5 * A1 + A2 * (1 + 0.5 * O2 + 0.5 * A1)")
    for n, size in ((100, 0.25), (2000, 0.06)):
        yield "no effect", n, two_stage(both(0))
        yield f"effect {size} in both arms", n, two_stage(both(size))
        yield f"effect {2 * size} in one arm", n, two_stage(one(2 * size))
    yield "skewed, no effect", 100, two_stage(both(0), noise=skewed)
    yield "skewed, effect 0.2 in one arm", 300, two_stage(one(0.2), noise=skewed)
    yield "SD 2 on one arm", 300, two_stage(both(0.2), noise=Noisier("A2", 2))
    yield "0/1 outcome near 0.5", 300, two_stage("0.5 + " + one(0.1), noise=binary)
    yield "0/1 outcome near 0.1", 300, two_stage("0.1 + " + both(0.03), noise=binary)
    responders = [PAPER_MODEL[0], StageModel("O1 * A1", "A2", "A1", "O2 == -1")]
    yield (
        "non-responders only",
        300,
        two_stage("0.25 * O2 + 0.1 * A2 * (1 - O2)", stages=responders),
    )
    yield "non-responders only, no effect", 150, two_stage("0.25 * O2", stages=responders)
    loose = [PAPER_MODEL[0], StageModel("O1 + A1 + O2", "A2", "O1 + A1 + O2")]
    yield "non-nested models", 300, two_stage("0.3 * O1 * A1 + " + both(0.15), stages=loose)


def unequal_designs():
    yield "2:1, no effect", 300, two_stage(both(0), 2)
    yield "2:1, effect 0.2 in one arm", 300, two_stage(one(0.2), 2)
    yield "4:1, effect 0.15 in both arms", 300, two_stage(both(0.15), 4)
    yield "4:1, effect 0.06 in both arms", 2000, two_stage(both(0.06), 4)
    yield "4:1, first-stage effect 0.08", 2000, two_stage("0.08 * A1 + " + both(0.5), 4)


def sparse_designs():
    yield "4:1, no effect", 110, two_stage(both(0), 4)
    yield "4:1, SD 2 on the small arm", 110, two_stage(both(0.2), 4, noise=Noisier("A2", 2))
    yield "4:1, SD 3 on the small arm", 110, two_stage(both(0.5), 4, noise=Noisier("A2", 3))
    yield "4:1, SD 2 after the small arm", 110, two_stage(both(0), 4, noise=Noisier("A1", 2))
    yield "4:1, 0/1 outcome at 0.1", 110, two_stage("0.1", 4, noise=binary)
    yield "4:1, 0/1 outcome at 0.06 and 0.2", 110, two_stage("0.13 + 0.07 * A2", 4, noise=binary)
    # Shaped like the CODIACS trial, in which most patients stay on the arm that they had.
    variables = {"O1": FAIR, "A1": FAIR, "O2": FAIR, "A2": "1.6 * A1"}
    yield "cells of 2 to 5", 108, Discrete(variables, one(0.3), PAPER_MODEL)
    rare = {"O1": {-1: 0.85, 1: 0.15}, "A1": FAIR, "O2": {-1: 0.85, 1: 0.15}, "A2": FAIR}
    yield "rare covariates, skewed", 100, Discrete(rare, both(0.2), PAPER_MODEL, skewed)


def larger_designs():
    variables = {"O1": FAIR, "A1": FAIR, "O2": "0.5 * A1", "A2": FAIR, "O3": "0.5 * A2", "A3": FAIR}
    stages = [*PAPER_MODEL, StageModel("O1 * A1 + O2 + A2 + O3", "A3", "O3 + A2")]
    yield "three stages, no effect", 300, Discrete(variables, "0", stages)
    yield "three stages, small effects", 300, Discrete(variables, one(0.2) + " + 0.15 * A3", stages)
    yield "three stages, one large", 1000, Discrete(variables, "0.25 * A3 * (1 + A2)", stages)
    arms = dict.fromkeys("abc", 1 / 3)
    variables = {"O1": FAIR, "A1": arms, "O2": "0.5 * O1", "A2": arms}
    stages = [PAPER_MODEL[0], StageModel("O1 + A1 + O2", "A2", "O2")]
    yield "three arms, no effect", 300, Discrete(variables, "0", stages)
    yield (
        "three arms, small effects",
        300,
        Discrete(variables, "0.3 * (A2 == 'c') + 0.2 * (A1 == 'b')", stages),
    )
    yield "three arms, two tied", 600, Discrete(variables, "(A2 != 'a') * (0.5 + 0.3 * O2)", stages)


def continuous_designs():
    for count, n in ((1, 300), (5, 300), (10, 300), (20, 500)):
        name = f"{count} variable{'s' * (count > 1)}"
        yield f"{name}, no effect", n, Continuous(count)
        yield f"{name}, small effects", n, Continuous(count, (0.1, 0.1), (0.1, 0, 0.2))
    yield "10 variables, large effects", 300, Continuous(10, (0.2, 0.3), (0.3, 0, 0.5))
    yield "10 variables, 0.5 in one arm", 300, Continuous(10, second=(0.25, 0.25, 0))
    yield "10 variables, 0.3 in both arms", 300, Continuous(10, second=(0.3, 0, 0))
    yield (
        "10 variables, shared by the stages",
        300,
        Continuous(10, second=(0.1, 0.1, 0.1), shared=True),
    )
    yield "5 variables, skewed", 100, Continuous(5, second=(0.2, 0, 0.2), noise=skewed)
    yield "5 variables, 0.1 in one arm", 2000, Continuous(5, second=(0.05, 0.05, 0))
    yield "2 variables, spread set by A1", 300, Continuous(2, second=(0, 0, 0.08), spread=3)


def heavy_tailed_designs():
    """The noise grows with a tailoring variable, so a few patients carry most of its variance."""
    small = (0.1, 0.1), (0.1, 0, 0.2)
    for name, n, count, law, noise in [
        ("log-normal, constant noise", 400, 1, log_normal(1), normal),
        ("log-normal, variance grows", 400, 1, log_normal(1), Growing("Z0", 0.5)),
        ("log-normal, SD grows", 400, 1, log_normal(1), Growing("Z0", 1)),
        ("log-normal, SD grows", 2000, 1, log_normal(1), Growing("Z0", 1)),
        ("log-normal at stage 1, SD grows", 400, 1, log_normal(1), Growing("X0", 1)),
        ("3 mild log-normals, SD grows", 200, 3, log_normal(0.5), Growing("Z0", 1)),
        ("t on 5 df, SD grows", 400, 1, student(5), Growing("Z0", 1)),
    ]:
        yield name, n, Continuous(count, *small, law=law, noise=noise)


def long_lower_tail_designs():
    """The arm that looks best also looks least noisy."""
    simple = [StageModel("1", "A1", "1"), StageModel("A1", "A2", "1")]
    yield "no effect, no tailoring", 150, two_stage(both(0), stages=simple, noise=left_skewed)
    yield "no effect", 150, two_stage(both(0), noise=left_skewed)
    yield "0/1 outcome near 0.85", 200, two_stage("0.85 + " + one(0.02), noise=binary)


def random_designs():
    """Drawn after the interval's constants were fixed, and never used to change them."""
    rng = np.random.default_rng(2015)
    for number in range(1, 21):
        draw = random_continuous if number % 2 else random_discrete
        n = int(np.exp(rng.uniform(np.log(120), np.log(1000))))
        # Effects of up to three SEs are the hard ones; a third of them are exactly 0.
        effects = (rng.uniform(-3, 3, 5) / np.sqrt(n) * (rng.random(5) > 1 / 3)).round(3).tolist()
        name, trial = draw(effects, rng)
        yield f"{number}: {name}", n, trial


def one_of(options, rng):
    name = list(options)[rng.integers(len(options))]
    return name, options[name]


def random_continuous(effects, rng):
    count = int(rng.integers(1, 7))
    laws = {"normal": stats.norm(), "t": student(6), "log-normal": log_normal(rng.uniform(0.3, 1))}
    growing = Growing(str(rng.choice(["X0", "Z0"])), rng.uniform(0.3, 1))
    noises = {"normal": normal, "skewed": skewed, "growing": growing, "uneven": Noisier("A2", 2)}
    (tails, law), (kind, noise) = one_of(laws, rng), one_of(noises, rng)
    trial = Continuous(count, effects[:2], effects[2:], law=law, noise=noise)
    return f"{count} {tails} per stage, {kind} noise", trial


def random_discrete(effects, rng):
    def coin(rarest):
        chance = rng.uniform(rarest, 1 - rarest)
        return {-1: 1 - chance, 1: chance}

    variables = {"O1": coin(0.2), "A1": coin(0.3), "O2": f"{rng.uniform(0, 1):.2f} * A1"}
    variables["A2"], stages = coin(0.25), PAPER_MODEL
    mean = "{} * A1 + {} * A1 * O1 + A2 * ({} + {} * A1 + {} * O2)".format(*effects)
    if rng.random() < 1 / 3:
        variables.update(O3="0.5 * A2", A3=coin(0.3))
        stages = [*stages, StageModel("O1 * A1 + O2 + A2 + O3", "A3", "O3 + A2")]
        mean += f" + {rng.choice(effects)} * A3"
    uneven = Noisier(str(rng.choice(["A1", "A2"])), rng.uniform(1.5, 3))
    noises = {"normal": normal, "skewed": skewed, "uneven": uneven, "0/1": binary}
    kind, noise = one_of(noises, rng)
    mean = f"0.3 + 0.2 * ({mean})" if noise is binary else f"0.3 * O1 + 0.3 * O2 + {mean}"
    return f"{len(stages)} binary stages, {kind} noise", Discrete(variables, mean, stages, noise)


FAMILIES = {
    "binary": binary_designs,
    "unequal": unequal_designs,
    "sparse": sparse_designs,
    "larger": larger_designs,
    "continuous": continuous_designs,
    "heavy-tailed": heavy_tailed_designs,
    "random": random_designs,
    "lower tail": long_lower_tail_designs,
}
DESIGNS = [Design(family, *row) for family, rows in FAMILIES.items() for row in rows()]
