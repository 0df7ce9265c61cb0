"""A stage's rule as a sentence, in the user's labels."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.data.table import Subset, Table
from pqstats.estimation.arms import best_arms

if TYPE_CHECKING:
    from pqstats.results.stage import StageResults

NO_EVIDENCE = "no evidence either way"
MOST_PROFILES = 256
MOST_CLAUSES = 8
RESCALINGS = ("center(_0)", "standardize(_0)", "scale(_0)")


def describe_stage(stage: StageResults) -> str:
    eligible = stage.whole.model.study.spec.stages[stage.number - 1].eligible
    who = f" (where {eligible.text.strip('<>')})" if eligible else ""
    return f"Stage {stage.number}{who}: {_by_cases(stage) or _by_scores(stage)}"


def _by_cases(stage: StageResults) -> str | None:
    """List the cases, where the tailoring variables have few values and the list is short."""
    values = {
        name: own or _stand_in(stage, name) for name, own in stage._coder.tailoring_values.items()
    }
    shape = [len(own) for own in values.values()]
    if not all(shape) or math.prod(shape) > MOST_PROFILES:
        return None
    cases = list(product(*values.values()))
    encoded = stage._encode(pd.DataFrame(cases, range(len(cases)), list(values)))
    if encoded.rows.size < len(cases):
        return None
    best = best_arms(stage._merit(encoded.tailoring), encoded.is_open, stage._record.tie)
    texts = [_advice(stage, best[:, k], encoded.is_open[:, k]) for k in range(len(cases))]
    advice = np.array(texts)
    covers = {text: _cover(advice.reshape(shape) == text) for text in dict.fromkeys(texts)}
    last = (
        NO_EVIDENCE
        if NO_EVIDENCE in covers
        else max(reversed(covers), key=lambda t: len(covers[t]))
    )
    del covers[last]
    if sum(map(len, covers.values())) > MOST_CLAUSES:
        return None
    parts = [
        f"{text} if {', or if '.join(_condition(values, box) for box in boxes)}"
        for text, boxes in covers.items()
    ]
    return "; ".join([*parts, f"otherwise {last}"]) if parts else last


def _stand_in(stage: StageResults, column: str) -> list[Any]:
    """Any one value of a continuous column whose terms the penalty removed; otherwise none."""
    coder = stage._coder
    uses = [f.expression for f in coder.factors.values() if column in f.expression.columns]
    slopes = stage._merit(np.eye(len(coder.tailoring_names))).any(axis=0)
    active = ":".join(coder.tailoring_names[index] for index in np.flatnonzero(slopes))
    deciding = any(column in rule.columns for rule in coder.open_arms.conditions.values())
    return [] if deciding or any(e.code or f":{e.name}:" in f":{active}:" for e in uses) else [0]


def _advice(stage: StageResults, best: Array, is_open: Array) -> str:
    if best.sum() > 1 and (best == is_open).all():
        return NO_EVIDENCE
    return "give " + " or ".join(_arm(stage, arm) for arm in np.flatnonzero(best))


def _arm(stage: StageResults, position: Any) -> str:
    label = stage.arms[position]
    return label if isinstance(label, str) else f"{stage._coder.treatment} = {label}"


def _cover(wanted: Array) -> list[list[list[int]]]:
    """Boxes, each a list of values per variable, that together make up the wanted cases."""
    left, boxes = np.array(wanted), []
    while left.any():
        box = [[int(index)] for index in np.argwhere(left)[0]]
        for axis, size in enumerate(left.shape):
            box[axis] = [
                value
                for value in range(size)
                if wanted[np.ix_(*box[:axis], [value], *box[axis + 1 :])].all()
            ]
        left[np.ix_(*box)] = False
        boxes.append(box)
    return boxes


def _condition(values: dict[str, list[Any]], box: list[list[int]]) -> str:
    tests = []
    for (name, own), chosen in zip(values.items(), box):
        listed = ", ".join(str(own[index]) for index in chosen)
        if len(chosen) < len(own):
            tests.append(f"{name} = {listed}" if len(chosen) == 1 else f"{name} in ({listed})")
    return " and ".join(tests)


def _by_scores(stage: StageResults) -> str:
    coder = stage._coder
    names, slopes = _in_own_units(stage)
    if not slopes.any():
        return NO_EVIDENCE
    conditions = coder.open_arms.conditions
    closed = "".join(f"; {_arm(stage, a)} is open only if {c.text}" for a, c in conditions.items())
    if len(slopes) > 2:
        scores = (
            f"{_arm(stage, a)}: {_sum(own - slopes[0], names)}" for a, own in enumerate(slopes)
        )
        return f"give the arm with the highest score ({'; '.join(scores)}){closed}"
    gain = slopes[1] - slopes[0]
    varying = [j for j, name in enumerate(names) if gain[j] and name != "Intercept"]
    if not varying:
        return f"give {_arm(stage, int(gain.sum() > 0))}{closed}"
    test = f"{_sum(gain, names)} > 0"
    if len(varying) == 1:
        slope = gain[varying[0]]
        cutoff = (slope - gain.sum()) / slope + 0.0
        test = f"{names[varying[0]]} {'>' if slope > 0 else '<'} {cutoff:.4g}"
    tied = f"; {NO_EVIDENCE} if the two sides are equal" if stage._record.has_zero_subgroup else ""
    return f"give {_arm(stage, 1)} if {test}{tied}; otherwise give {_arm(stage, 0)}{closed}"


def _in_own_units(stage: StageResults) -> tuple[list[str], Array]:
    """Each arm's slopes, with a centred or standardized variable back on its own scale."""
    coder = stage._coder
    names = list(coder.tailoring_names)
    slopes = stage._merit(np.eye(len(names)))
    for index, factor in enumerate(map(coder.factors.get, names)):
        if factor and factor.expression.code in RESCALINGS and "Intercept" in names:
            names[index] = column = factor.expression.columns[0]
            ends = Subset(Table.of({column: [0.0, 1.0]}), np.ones(2, dtype=bool))
            at_0, at_1 = factor.evaluate(ends).values
            slopes[:, names.index("Intercept")] += slopes[:, index] * at_0
            slopes[:, index] *= at_1 - at_0
    return names, slopes


def _sum(slopes: Array, names: list[str]) -> str:
    terms = [
        f"{'-' if slope < 0 else '+'} {abs(slope):.4g}"
        + ("" if name == "Intercept" else f"*{name}")
        for slope, name in zip(slopes, names)
        if slope
    ]
    text = " ".join(terms) or "+ 0"
    return text[2:] if text[0] == "+" else f"-{text[2:]}"
