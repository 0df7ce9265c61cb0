"""Checks that no stage uses what comes after it."""

from __future__ import annotations

from pqstats.design.spec import StageSpec
from pqstats.errors import DataError


def check_time_order(stages: list[StageSpec]) -> None:
    for number, stage in enumerate(stages, 1):
        used = set(stage.covariates + (stage.eligible.columns if stage.eligible else []))
        if stage.treatment in stage.covariates:
            raise DataError(
                f"Stage {number}: its own treatment {stage.treatment!r} is among its terms. Name "
                "it only left of ~ in treat, and put what it interacts with right of that ~."
            )
        if stage.reward and stage.reward.is_column and stage.reward.columns[0] in stage.covariates:
            raise DataError(
                f"Stage {number}: its outcome {stage.reward.name!r} is also among its terms. "
                "Remove it from the right of ~."
            )
        for later_number, later in enumerate(stages[number:], number + 1):
            if later.treatment == stage.treatment:
                raise DataError(
                    f"Stages {number} and {later_number} have the same treatment "
                    f"{stage.treatment!r}. Give each decision its own column."
                )
            outcome = later.reward.columns if later.reward and later.reward.is_column else []
            for name in used.intersection([later.treatment, *outcome]):
                raise DataError(
                    f"Stage {number}: it uses {name!r}, which is not known until stage "
                    f"{later_number}. List the stages in time order, first decision first."
                )
            if stage.reward and later.reward and stage.reward.name == later.reward.name:
                raise DataError(
                    f"Stages {number} and {later_number} both have the reward {stage.reward.name!r}"
                    f", and rewards add up. Leave stage {number}'s left side empty, as in '~ x'."
                )
    if stages[-1].reward is None:
        raise DataError(
            f"Stage {len(stages)}: the last formula, {stages[-1].formula!r}, has no outcome left "
            "of ~. Add the outcome, and list the stages in time order, first decision first."
        )
