"""Who was given a choice at each stage, and whose record has a gap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import FALSE, TRUE, UNKNOWN, Condition
from pqstats.data.expressions import missing_any
from pqstats.data.table import Subset, Table
from pqstats.data.text import quoted
from pqstats.design.compound import steps_of
from pqstats.design.paths import Paths
from pqstats.design.spec import Spec, StageSpec
from pqstats.errors import DataError, listing, located

# The steps of one stage's record, in time order.
STEPS = ("design", "eligibility", "covariates", "treatment", "reward")
# So many patients who all lack a value do so by design.
FEWEST_BY_DESIGN = 10
# Weights that differ by less than this share of the largest are equal but for rounding.
EQUAL_WEIGHTS = 1e-9


@dataclass
class Gap:
    """The rows that lack one step of their record."""

    stage: int
    kind: str  # one of STEPS
    columns: list[str]
    rows: Array
    at_risk: Array  # the rows that need this step
    conditions: list[Condition] = field(default_factory=list)  # that the step evaluates

    def is_before_reward(self, stage: int) -> bool:
        return self.stage < stage or (self.stage == stage and self.kind != "reward")


@dataclass
class Rows:
    eligible: list[Array]  # per stage, over the whole table
    gaps: list[Gap]  # in time order, and only those with rows
    complete: Array
    # Under missing="drop", each complete row's relative chance of having been kept, for the stages
    # among whose rows it varies. Stage 0 has all the rows.
    shares_kept: dict[int, Array] = field(default_factory=dict)

    def treated(self, stage: int) -> Array:
        """The rows whose record is whole up to this stage's treatment, and that had a choice."""
        gaps = [gap.rows for gap in self.gaps if gap.is_before_reward(stage)]
        return self.eligible[stage - 1] & ~np.any(gaps, axis=0)

    def describe_gaps(self, table: Table) -> str:
        counts: dict[str, str] = {}
        for gap in self.gaps:
            for name in gap.columns:
                if count := np.count_nonzero(table.missing([name]) & gap.rows):
                    counts.setdefault(name, f"{name!r} in {count:,} (stage {gap.stage})")
        return ", ".join(counts.values())


def find_rows(spec: Spec, table: Table) -> Rows:
    if not len(table):
        raise DataError("The data has no rows. Check how it was read or filtered.")
    everyone = table.everyone()
    design = [name for name in (spec.groups, spec.stages[0].weight) if name]
    gaps = [Gap(1, "design", design, table.missing(design), everyone.mask)]
    eligible: list[Array] = []
    for number, stage in enumerate(spec.stages, 1):
        with located(f"Stage {number}"):
            who = everyone.mask
            if stage.eligible is not None:
                who, gap = _eligibility(spec, number, everyone, eligible)
                gaps.append(gap)
            eligible.append(who)
            gaps.extend(_stage_gaps(number, stage, table, who))
    gaps = [gap for gap in gaps if gap.rows.any()]
    if spec.missing == "ipw":
        gaps = [step for gap in gaps for step in (*_gaps_in_tests(gap, everyone), gap)]
    rows = Rows(eligible, gaps, everyone.mask.copy())
    for gap in gaps:
        rows.complete &= ~gap.rows
        with located(f"Stage {gap.stage}"):
            _check_gap_is_no_design(gap, spec, table, eligible)
    if gaps and spec.missing == "raise":
        raise DataError(
            f"Values are missing: {rows.describe_gaps(table)}; the first is in row "
            f"{table.label(int(rows.complete.argmin()))!r}. Fill them in, or pass missing='drop' "
            "or missing='ipw'."
        )
    for number, who in enumerate(eligible, 1):
        if not (rows.complete & who).any():
            raise DataError(
                f"Stage {number}: no eligible row is complete. Missing: "
                f"{rows.describe_gaps(table)}. Fill in those columns, or leave them out."
            )
    has_paths = any(stage.conditions for stage in spec.stages)
    if gaps and has_paths and spec.missing == "drop":
        rows.shares_kept = _shares_kept(table, rows)
    return rows


def _gaps_in_tests(gap: Gap, everyone: Subset) -> Iterator[Gap]:
    """A step for each test of a compound condition, among those whom earlier tests leave open."""
    for condition in (rule for rule in gap.conditions if len(rule.leaves) > 1):
        unknown = condition.truth(everyone) == UNKNOWN
        for test, truth, at_risk, _ in steps_of(condition, everyone, gap.at_risk):
            lacking = at_risk & (truth == UNKNOWN)
            if (lacking & unknown).any():
                yield Gap(gap.stage, gap.kind, test.columns, lacking, at_risk, [condition])


def _shares_kept(table: Table, rows: Rows) -> dict[int, Array]:
    """See paths.py."""
    paths = Paths(table)
    for number, who in enumerate(rows.eligible, 1):
        gaps = [gap for gap in rows.gaps if gap.stage == number]
        forks_after = sum(gap.kind in ("design", "eligibility") for gap in gaps)
        for gap in gaps[:forks_after]:
            paths.drop(gap.rows, gap.at_risk, gap.conditions)
        paths.fork(who)
        for gap in gaps[forks_after:]:
            paths.drop(gap.rows, gap.at_risk, gap.conditions)
    weight = paths.weight[rows.complete]
    by_stage = enumerate([weight, *(weight[who[rows.complete]] for who in rows.eligible)])
    return {k: 1 / weight for k, part in by_stage if np.ptp(part) > EQUAL_WEIGHTS * part.max()}


def _eligibility(
    spec: Spec, number: int, everyone: Subset, earlier: list[Array]
) -> tuple[Array, Gap]:
    """Who is eligible, and for whom that is unknown."""
    stage, outcome, at_risk = spec.stages[number - 1], spec.final_reward, everyone.mask
    assert stage.eligible is not None
    truth = stage.eligible.truth(everyone)
    if earlier:
        # Someone who had left, and was not treated again, has no later status to record.
        at_risk = earlier[-1] | ~everyone.table.missing([stage.treatment])
        truth[(truth == UNKNOWN) & ~at_risk] = FALSE
    if not (truth == TRUE).any():
        raise DataError(f"no row meets eligible={stage.eligible.text!r}. Correct the condition.")
    unknown = truth == UNKNOWN
    if unknown.any() and not (truth == FALSE).any():
        untreated = everyone.table.missing([stage.treatment])
        if (untreated & unknown & ~outcome.missing(everyone.table)).any():
            raise DataError(
                f"eligible={stage.eligible.text!r} is never false, but missing for "
                f"{np.count_nonzero(unknown):,} patients, some with an outcome and no treatment. "
                f"If they were given no choice, fill in {listing(stage.eligible.columns)} or use "
                f"{_has_treatment(stage)}; otherwise remove those rows."
            )
    gap = Gap(number, "eligibility", stage.eligible.columns, unknown, at_risk, [stage.eligible])
    return truth == TRUE, gap


def _has_treatment(stage: StageSpec) -> str:
    return repr(f"{quoted(stage.treatment)}.notna()")


def _stage_gaps(number: int, stage: StageSpec, table: Table, who: Array) -> list[Gap]:
    terms = list(stage.expressions.values())
    before = stage.probability_columns + ([stage.weight] if stage.weight else [])
    lacking = (table.missing(before) | missing_any(terms, table)) & who
    before = [name for term in terms for name in term.required] + before
    conditions = list((stage.available or {}).values())
    for condition in conditions:
        before = before + condition.columns
        lacking[who] |= condition.truth(Subset(table, who)) == UNKNOWN
    gaps = [
        Gap(number, "covariates", before, lacking, who, conditions),
        Gap(number, "treatment", [stage.treatment], table.missing([stage.treatment]) & who, who),
    ]
    if stage.reward is not None:
        names = [name for outcome in stage.outcomes for name in outcome.required]
        lacking = missing_any(stage.outcomes, table)
        gaps.append(Gap(number, "reward", names, lacking, np.ones_like(who)))
    return gaps


def _check_gap_is_no_design(gap: Gap, spec: Spec, table: Table, eligible: list[Array]) -> None:
    """Refuse to drop patients whose values are missing because of the path that they took."""
    stage = spec.stages[gap.stage - 1]
    if gap.kind == "treatment" and gap.stage > 1:
        has_outcome = ~spec.final_reward.missing(table)
        if stage.eligible is None and spec.missing != "ipw":
            # An earlier stage's reward may be all that a leaver has.
            for reward in filter(None, (s.reward for s in spec.stages[: gap.stage - 1])):
                has_outcome |= ~reward.missing(table)
        untreated = gap.rows & has_outcome
        if untreated.any() and not (stage.eligible and spec.missing == "ipw"):
            raise DataError(
                f"{np.count_nonzero(untreated):,} patients have an outcome but no treatment in "
                f"{stage.treatment!r}; the first is row {table.label(int(untreated.argmax()))!r}. "
                "If they were given no choice at this stage, say who was with eligible, such as "
                f"eligible=[{'None, ' * (gap.stage - 1)}{_has_treatment(stage)}"
                f"{', None' * (len(spec.stages) - gap.stage)}]. If they dropped out or the "
                "treatment went unrecorded, remove those rows, or give eligible and missing='ipw'."
            )
    if gap.kind not in ("reward", "covariates"):
        return
    unknown = np.zeros(len(table), dtype=bool)
    for number, (earlier, who) in enumerate(zip(spec.stages[: gap.stage], eligible), 1):
        if earlier.eligible is None:
            continue
        unknown |= earlier.eligible.truth(table.everyone()) == UNKNOWN
        outside = ~who & (~unknown if gap.kind == "reward" else eligible[gap.stage - 1])
        names = [name for name in gap.columns if table.missing([name])[outside].all()]
        is_design = gap.kind == "reward" or earlier.treatment in names
        is_design |= int(np.count_nonzero(outside & ~unknown)) >= FEWEST_BY_DESIGN
        if is_design and names and outside.any() and gap.rows[outside].all():
            remedy = (
                "Fill in their final outcome, or 0 where rewards add up and they earned no more."
                if gap.kind == "reward"
                else "Give them a label of their own there, such as 'none', or 0 for a number."
            )
            raise DataError(
                f"all {np.count_nonzero(outside):,} patients outside stage {number}'s eligible="
                f"{earlier.eligible.text!r} lack {listing(names)}, and would be lost. {remedy}"
            )
