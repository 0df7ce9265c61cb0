"""Who was given a choice at each stage, and whose record has a gap."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import FALSE, TRUE, UNKNOWN
from pqstats.data.expressions import Expression, missing_any
from pqstats.data.table import Subset, Table
from pqstats.data.text import quoted
from pqstats.design.spec import Spec, StageSpec
from pqstats.errors import DataError, listing, located

# The steps of one stage's record, in time order.
STEPS = ("design", "eligibility", "covariates", "treatment", "reward")


@dataclass
class Gap:
    """The rows that lack one step of their record."""

    stage: int
    kind: str  # one of STEPS
    columns: list[str]
    rows: Array

    def is_before_reward(self, stage: int) -> bool:
        return self.stage < stage or (self.stage == stage and self.kind != "reward")


@dataclass
class Rows:
    eligible: list[Array]  # per stage, over the whole table
    gaps: list[Gap]  # in time order, and only those with rows
    complete: Array

    def treated(self, stage: int) -> Array:
        """The rows whose record is whole up to this stage's treatment, and that had a choice."""
        gaps = [gap.rows for gap in self.gaps if gap.is_before_reward(stage)]
        return self.eligible[stage - 1] & ~np.any(gaps, axis=0)

    @cached_property
    def shares_kept(self) -> dict[int, float]:
        """By stage, the share of its eligible patients that dropping incomplete rows keeps.

        It counts only gaps that the stage's ineligible patients cannot have. Those thin out one
        path through the trial, even where values are missing completely at random.
        """
        present, by_stage = np.ones(len(self.complete), dtype=bool), defaultdict(list)
        for gap in self.gaps:
            if gap.kind in ("covariates", "treatment") and not self.eligible[gap.stage - 1].all():
                by_stage[gap.stage].append(gap.rows)
            else:
                present &= ~gap.rows
        shares = {}
        for stage, gaps in by_stage.items():
            at_risk = present & self.eligible[stage - 1]
            present &= ~np.any(gaps, axis=0)
            if (share := present[at_risk].mean()) < 1:
                shares[stage] = float(share)
        return shares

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
    gaps = [Gap(1, "design", design, table.missing(design))]
    eligible: list[Array] = []
    for number, stage in enumerate(spec.stages, 1):
        with located(f"Stage {number}"):
            who = everyone.mask
            if stage.eligible is not None:
                truth = _eligibility(stage, everyone, eligible, spec.final_reward)
                who = truth == TRUE
                gaps.append(Gap(number, "eligibility", stage.eligible.columns, truth == UNKNOWN))
            eligible.append(who)
            gaps.extend(_stage_gaps(number, stage, table, who))
    gaps = [gap for gap in gaps if gap.rows.any()]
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
    return rows


def _eligibility(
    stage: StageSpec, everyone: Subset, earlier: list[Array], outcome: Expression
) -> Array:
    assert stage.eligible is not None
    truth = stage.eligible.truth(everyone)
    if earlier:
        # Someone who had left, and was not treated again, has no later status to record.
        untreated = everyone.table.missing([stage.treatment])
        truth[(truth == UNKNOWN) & ~earlier[-1] & untreated] = FALSE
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
    return truth


def _has_treatment(stage: StageSpec) -> str:
    return repr(f"{quoted(stage.treatment)}.notna()")


def _stage_gaps(number: int, stage: StageSpec, table: Table, who: Array) -> list[Gap]:
    terms = list(stage.expressions.values())
    before = stage.probability_columns + ([stage.weight] if stage.weight else [])
    lacking = (table.missing(before) | missing_any(terms, table)) & who
    before = [name for term in terms for name in term.required] + before
    for condition in (stage.available or {}).values():
        before = before + condition.columns
        lacking[who] |= condition.truth(Subset(table, who)) == UNKNOWN
    gaps = [
        Gap(number, "covariates", before, lacking),
        Gap(number, "treatment", [stage.treatment], table.missing([stage.treatment]) & who),
    ]
    if stage.reward is not None:
        names = [name for outcome in stage.outcomes for name in outcome.required]
        gaps.append(Gap(number, "reward", names, missing_any(stage.outcomes, table)))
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
        if outside.any() and names and (gap.kind == "reward" or earlier.treatment in names):
            remedy = (
                "Fill in their final outcome, or 0 where rewards add up and they earned no more."
                if gap.kind == "reward"
                else "Give them a label of their own there, such as 'none'."
            )
            raise DataError(
                f"all {np.count_nonzero(outside):,} patients outside stage {number}'s eligible="
                f"{earlier.eligible.text!r} lack {listing(names)}, and would be lost. {remedy}"
            )
