"""A fitted stage's rule in a form that can be read out, and how far the intervals support it.

The rule is *supported* at a profile where the interval for its arm against each open rival
excludes 0. The intervals are simultaneous. With K stages, each stage has α/K. Within a stage of
m profiles and q treatment terms, each interval is at the larger of Bonferroni's level α/(Km) and
Scheffé's, which holds for every profile at once: 2Φ(-√χ²), with χ² the upper α/K point on q
degrees of freedom.

With more than two arms, one is *ruled out* where the rule's arm beats it. Each pair of arms is then
a claim of its own, so these intervals are always Scheffé's.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pqstats.arrays import Array
from pqstats.checks import check_alpha
from pqstats.design.coder import Encoded
from pqstats.errors import DataError
from pqstats.inference.joint import joint_test
from pqstats.regimes.cases import NO_ADVICE, SPLINE, Cases, find_space
from pqstats.regimes.decision import Decision, distinct_patients
from pqstats.regimes.scores import Scores, find_scores
from pqstats.terms import terms_of


@dataclass(frozen=True)
class Spline:
    """A rule that rests on a spline in these variables, whose coefficients no reader could use."""

    variables: list[str]


@dataclass(frozen=True)
class Support:
    """Whether `any` part of a rule is supported and, where known, for whom."""

    any: bool
    share: float | None  # of the patients with more than one open arm
    cases: Cases | None
    # By arm, the share of the patients to whom it is open for whom it is ruled out.
    ruled_out: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Advice:
    number: int
    treatment: str
    arms: list[Any]
    eligible: str | None
    rule: Cases | Scores | Spline
    support: Support | None  # None where there are no intervals


def advise(decision: Decision, alpha: float, data: Any = None) -> Advice:
    """Describe a stage for the patients in `data`: by default the study's, if it has them."""
    check_alpha(alpha)
    rule, support = decision.rule, None
    everyone = rule.encode(data) if data is not None or decision.study.has_rows else None
    if everyone is not None and not everyone.rows.size:
        raise DataError(
            f"No row of data is eligible at stage {decision.number} and has all its tailoring "
            "variables. Give other patients, or leave data out."
        )
    patients, _ = measured = _counted(rule, everyone)
    if decision.has_intervals:
        if rule is not decision:
            measured = _counted(decision, _in_full(decision, everyone, data))
        support = _support(decision, *measured, alpha / len(decision.fit.stages))
    coder, eligible = decision.coder, decision.study.spec.stages[decision.number - 1].eligible
    return Advice(
        decision.number,
        coder.treatment,
        list(coder.arms),
        eligible.text.strip("<>") if eligible else None,
        _rule(rule, patients),
        support,
    )


def _counted(decision: Decision, everyone: Encoded | None) -> tuple[Encoded | None, Array]:
    """One of each kind of patient, and how many there are of each."""
    if everyone is None:
        return None, np.zeros(0)
    patients, kind = distinct_patients(decision.coder, everyone)
    return patients, np.bincount(kind)


def _in_full(decision: Decision, patients: Encoded | None, data: Any) -> Encoded | None:
    """The patients with the dropped variables too, which intervals need, if they all have them."""
    if patients is None or decision.absent(data):
        return None
    encoded = decision.encode(data)
    return encoded if encoded.rows.size == patients.rows.size else None


def _rule(decision: Decision, patients: Encoded | None) -> Cases | Scores | Spline:
    coder = decision.coder
    has_slope = [slopes.any() for slopes in decision.merit(np.eye(len(coder.tailoring_names))).T]
    if not any(has_slope):
        return Cases({}, (), partial=False)
    terms = terms_of(coder.tailoring_names, decision.record.coder.tailoring)
    factors = [factor for term, kept in zip(terms, has_slope) if kept for factor in term]
    columns = {factor: coder.factors[factor].expression.columns for factor in factors}
    splines = [name for factor in columns if SPLINE.search(factor) for name in columns[factor]]
    used = {name for names in columns.values() for name in names}
    used.update(name for rule in coder.open_arms.conditions.values() for name in rule.columns)
    # A term such as log(x) or x - x.mean() may have no value at the profiles that are tried.
    with suppress(DataError):
        space = None if splines else find_space(decision, patients, used)
        if space and (cases := space.cases(partial(_fitted_arms, decision))):
            return cases
    arms = list(range(len(coder.arms)))
    if patients is not None:
        arms = np.flatnonzero(decision.best(patients).any(axis=1)).tolist()
    if len(arms) == 1:
        return Cases({}, (arms[0],), partial=True)
    return (
        Spline(list(dict.fromkeys(splines))) if splines else find_scores(decision, patients, arms)
    )


def _support(decision: Decision, patients: Encoded | None, count: Array, alpha: float) -> Support:
    coder = decision.coder
    scheffe = float(2 * special.ndtr(-math.sqrt(special.chdtri(len(coder.kept), alpha))))
    level, cases = scheffe, None
    if not coder.continuous:
        level = max(scheffe, alpha / math.prod(map(len, coder.tailoring_values.values())))
    with suppress(DataError):
        if space := find_space(decision, patients, set(coder.tailoring_columns)):
            cases = space.cases(partial(_supported_arm, decision, level))
    if patients is not None:
        if cases is None:
            # Nothing is said of other profiles than the patients'.
            level = max(level, alpha / int(count.sum()))
        with_a_choice = max(int(count @ (patients.is_open.sum(axis=0) > 1)), 1)
        supported = int(count @ (_supported_arm(decision, level, patients) != NO_ADVICE))
        ruled_out = _ruled_out(decision, scheffe, patients, count) if len(coder.arms) > 2 else {}
        return Support(supported > 0, supported / with_a_choice, cases, ruled_out)
    if cases is not None:
        return Support(bool(cases.clauses or cases.otherwise), None, cases)
    size, terms = len(coder.kept), decision.fit.effect_terms(decision.number)
    statistic, rank, df = joint_test(decision.fit.inference, np.eye(size), np.zeros(size), terms)
    return Support(bool(special.fdtrc(rank, df, statistic) < alpha), None, None)


def _ruled_out(
    decision: Decision, level: float, patients: Encoded, count: Array
) -> dict[int, float]:
    beaten = patients.is_open & ~decision.contenders(patients, level)
    by_arm = enumerate(zip(beaten @ count, patients.is_open @ count))
    return {arm: float(out / was_open) for arm, (out, was_open) in by_arm if out}


def _fitted_arms(decision: Decision, encoded: Encoded) -> Array:
    """Each profile's best arms, as bits; no advice where all its open arms tie."""
    if decision.coder.continuous and not decision.record.has_zero_subgroup:
        # The only ties are points on a boundary, which go the way that `recommend` sends them.
        return 1 << decision.recommended(encoded)
    best = decision.best(encoded)
    undecided = (best.sum(axis=0) > 1) & (best == encoded.is_open).all(axis=0)
    return np.where(undecided, NO_ADVICE, _as_bits(best))


def _supported_arm(decision: Decision, level: float, encoded: Encoded) -> Array:
    """The arm, as a bit, that beats every rival; no advice where none does, or it has no rival."""
    contenders = decision.contenders(encoded, level)
    decided = (contenders.sum(axis=0) == 1) & (encoded.is_open.sum(axis=0) > 1)
    return np.where(decided, _as_bits(contenders), NO_ADVICE)


def _as_bits(arms: Array) -> Array:
    return (1 << np.arange(len(arms))) @ arms
