"""Weights that let the complete records stand for those that broke off."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.factors import learn
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset, Table
from pqstats.design.rows import STEPS, Gap, Rows
from pqstats.design.spec import Spec, StageSpec
from pqstats.errors import DataError, listing, located
from pqstats.estimation.trial import Nuisance
from pqstats.nuisance.logit import fit_logit
from pqstats.nuisance.weights import Weights

# So many patients with next to no chance of staying are a group that nobody can stand for.
LOST_GROUP, NO_CHANCE = 10, 1e-6


def enrolled(rows: Rows) -> Array:
    """The rows with a history to model. A gap before the first treatment leaves none."""
    present = np.ones(len(rows.complete), dtype=bool)
    for gap in rows.gaps:
        if gap.stage == 1 and STEPS.index(gap.kind) < STEPS.index("treatment"):
            present &= ~gap.rows
    return present


def fit_dropout(
    spec: Spec, table: Table, rows: Rows, kept: Array, sampling: Array
) -> list[tuple[Gap, Weights]]:
    """Weights for each step at which records break off, from a logit on all that came before it.

    They, and the `sampling` weights, are on the rows that `kept` marks.
    """
    present, steps, stages = kept.copy(), [], tuple(range(len(spec.stages) + 1))
    for gap in rows.gaps:
        at_risk = present.copy()
        if gap.kind in ("covariates", "treatment"):
            at_risk &= rows.eligible[gap.stage - 1]
        stays = ~gap.rows[at_risk]
        if stays.all():
            continue
        with located(f"Stage {gap.stage}"):
            history = _history(spec, table, rows, gap, at_risk)
            model = fit_logit(at_risk[kept], history, stays, sampling[at_risk[kept]])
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
    return steps


def _history(spec: Spec, table: Table, rows: Rows, gap: Gap, at_risk: Array) -> Array:
    blocks = [np.ones((1, np.count_nonzero(at_risk)))]
    for number, stage in enumerate(spec.stages[: gap.stage], 1):
        steps = STEPS if number < gap.stage else STEPS[: STEPS.index(gap.kind)]
        eligible = rows.eligible[number - 1]
        if "eligibility" in steps:
            blocks.append(eligible[at_risk][None])
        if "covariates" in steps and (eligible & at_risk).any():
            terms = _stage_history(stage, Subset(table, eligible & at_risk), "treatment" in steps)
            blocks.append(spread(terms, eligible[at_risk]))
        if "reward" in steps and stage.reward is not None:
            blocks.append(learn(stage.reward, Subset(table, at_risk), numeric=True)[1].values[None])
    return np.vstack(blocks)


def _stage_history(stage: StageSpec, rows: Subset, treated: bool) -> Array:
    columns = {name: learn(expression, rows)[1] for name, expression in stage.expressions.items()}
    layouts = lay_out(columns, stage.tailoring, stage.main, stage.propensity or [])
    blocks = [layout.matrix(rows.size) for layout in layouts]
    if treated:
        arm = rows[stage.treatment].as_categories().values
        blocks += [blocks[0] * (arm == code) for code in range(1, arm.max() + 1)]
    return np.vstack(blocks)
