"""A stage's rule as a linear score for each arm, with as few digits as leave the rule the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array, divide
from pqstats.data.table import Subset, Table
from pqstats.design.coder import Encoded, StageCoder
from pqstats.regimes.cutpoints import FLOAT_DIGITS
from pqstats.regimes.decision import Decision

LEAST_DIGITS = 4
# With neither SEs nor patients to check the rounding by.
UNCHECKED_DIGITS = 8
# Rounding may move a score by this share of its SE, at any profile, and change no patient's arm.
ROUNDING = 0.002
RESCALINGS = ("center", "standardize", "scale")


@dataclass(frozen=True)
class Scores:
    """Of the `arms`, give the open one with the highest ``slopes @ columns``."""

    arms: list[int]
    columns: list[str]
    slopes: Array  # (arms, columns), 0 for the first arm
    open_if: dict[int, str]
    has_ties: bool  # whether a subgroup of patients lies on the boundary
    partial: bool  # whether arms that no patient is given were left out
    levels: dict[str, list[str]]  # of each categorical factor


def find_scores(decision: Decision, patients: Encoded | None, arms: list[int]) -> Scores:
    coder = decision.coder
    columns, rescaling = _natural_units(coder)
    exact = decision.merit(np.eye(len(columns)))[arms]
    exact -= exact[0].copy()
    has_ses = not decision.fit.is_wide
    least = LEAST_DIGITS if has_ses or patients is not None else UNCHECKED_DIGITS
    for digits in range(least, FLOAT_DIGITS + 1):
        slopes = np.array([[float(f"{x:.{digits}g}") for x in row] for row in exact @ rescaling])
        rounded = np.linalg.solve(rescaling.T, slopes.T).T
        errors = (_in_ses(decision, a, arms[0], gap) for a, gap in zip(arms, rounded - exact))
        if (not has_ses or max(errors) <= ROUNDING) and _agrees(decision, patients, arms, rounded):
            break
    open_if = {a: rule.text for a, rule in coder.open_arms.conditions.items() if a in arms}
    partial = len(arms) < len(coder.arms)
    levels = {name: list(map(str, factor.levels or ())) for name, factor in coder.factors.items()}
    has_ties = decision.record.has_zero_subgroup
    return Scores(arms, columns, slopes, open_if, has_ties, partial, levels)


def _natural_units(coder: StageCoder) -> tuple[list[str], Array]:
    """The columns with centring and scaling undone, and the map from these to the model's."""
    names = list(coder.tailoring_names)
    rescaling = np.eye(len(names))
    for index, factor in enumerate(map(coder.factors.get, names)):
        if factor is None or "Intercept" not in names:
            continue
        column = factor.expression.columns[0]
        if names[index] in [f"{function}({column})" for function in RESCALINGS]:
            ends = Subset(Table.of({column: [0.0, 1.0]}), np.ones(2, dtype=bool))
            at_0, at_1 = factor.evaluate(ends).values
            names[index] = column
            rescaling[index, [names.index("Intercept"), index]] = at_0, at_1 - at_0
    return names, rescaling


def _in_ses(decision: Decision, a: int, b: int, error: Array) -> float:
    """The most that an error δ in the slopes moves a difference, in its SEs: √(δ'Σ⁻¹δ)."""
    terms, lift = decision.fit.effect_terms(decision.number), decision.coder.coding.lift
    pair = lift[a] - lift[b]
    covariance = pair @ decision.fit.inference.covariance()[terms, terms] @ pair.T
    unit = divide(1.0, np.sqrt(np.abs(covariance.diagonal())))
    variances, directions = np.linalg.eigh(covariance * unit * unit[:, None])
    variances = np.maximum(variances, np.finfo(float).eps)
    return float(np.sqrt((((error * unit) @ directions) ** 2 / variances).sum()))


def _agrees(decision: Decision, patients: Encoded | None, arms: list[int], slopes: Array) -> bool:
    """Whether these slopes give every patient one of their best arms."""
    if patients is None:
        return True
    scores = np.where(patients.is_open[arms], slopes @ patients.tailoring, -np.inf)
    return bool(np.take_along_axis(decision.best(patients)[arms], scores.argmax(0)[None], 0).all())
