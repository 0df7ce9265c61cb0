"""Weights that let the complete records stand for those that broke off."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.conditions import UNKNOWN
from pqstats.data.formulas import Term
from pqstats.data.table import Subset, Table
from pqstats.design.rows import Gap, Rows
from pqstats.design.spec import Spec
from pqstats.errors import DataError, listing, located
from pqstats.estimation.trial import Nuisance
from pqstats.nuisance.logit import fit_logit
from pqstats.nuisance.predictors import given_terms, history
from pqstats.nuisance.weights import Weights

# So many patients with next to no chance of staying are a group that nobody can stand for.
LOST_GROUP, NO_CHANCE = 10, 1e-6


def enrolled(rows: Rows) -> Array:
    """The rows with a history to model. A first gap that anyone could have had leaves none."""
    present = np.ones(len(rows.complete), dtype=bool)
    for gap in rows.gaps:
        if gap.stage > 1 or gap.kind in ("treatment", "reward") or not gap.at_risk.all():
            break
        present &= ~gap.rows
    return present


def fit_dropout(
    spec: Spec, table: Table, rows: Rows, kept: Array, sampling: Array
) -> list[tuple[Gap, Weights]]:
    """Weights for each step at which records break off, from a logit on what came before it.

    They, and the `sampling` weights, are on the rows that `kept` marks.
    """
    present, stages = kept.copy(), tuple(range(len(spec.stages) + 1))
    steps: list[tuple[Gap, Weights]] = []
    used: list[Term] = []
    for gap in rows.gaps:
        at_risk = present & gap.at_risk
        stays = ~gap.rows[at_risk]
        if stays.all():
            continue
        with located(f"Stage {gap.stage}"):
            # With a censored time, the user's terms are those of the Cox model.
            if spec.stages[gap.stage - 1].dropout is None or spec.survival:
                tests = _recorded_tests([*(earlier for earlier, _ in steps), gap], table, at_risk)
                x = np.vstack([history(spec, table, rows, gap, at_risk), *tests])
            else:
                x, terms = given_terms(spec, table, rows, gap, at_risk)
                used += terms
            model = fit_logit(at_risk[kept], x, stays, sampling[at_risk[kept]])
            lost = np.count_nonzero(~(model.probability[1] > NO_CHANCE))
            if lost >= LOST_GROUP:
                raise DataError(
                    f"{lost:,} patients lack {listing(gap.columns)}, and nobody with a history "
                    "like theirs has it, so weights cannot stand in for them. Simplify the model, "
                    "or leave that group out of the data."
                )
        weights = spread(1 / np.where(stays, model.probability[1], 1.0), model.rows, 1)
        steps.append((gap, Weights(weights, [Nuisance(model.influence, -model.score(), stages)])))
        present &= ~gap.rows
    if spec.survival is None:
        _check_all_used(spec, used, [gap for gap, _ in steps])
    return steps


def _recorded_tests(gaps: list[Gap], table: Table, at_risk: Array) -> list[Array]:
    """The tests that say who has had to give a value, as r == 0 does in "r == 0 or z > 1"."""
    conditions = [rule for gap in gaps for rule in gap.conditions]
    return [
        leaf.truth(Subset(table, at_risk))
        for rule in conditions
        if len(rule.leaves) > 1 and (rule.truth(table.everyone()) == UNKNOWN).any()
        for leaf in rule.leaves
        if not table.missing(leaf.columns)[at_risk].any()
    ]


def _check_all_used(spec: Spec, used: list[Term], gaps: list[Gap]) -> None:
    for term in (term for stage in spec.stages for term in stage.dropout or []):
        if gaps and term and term not in used:
            places = "; ".join(f"{listing(gap.columns)} at stage {gap.stage}" for gap in gaps)
            raise DataError(
                f"dropout's term {':'.join(term)!r} would predict nothing. Records break off at "
                f"{places}. Each step takes its own stage's formula, and only the terms that were "
                "recorded before it. Remove the term, or give it to the stage that needs it."
            )
