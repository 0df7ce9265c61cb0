"""The probability with which each patient was given their arm, for the values of regimes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pqstats.arrays import spread
from pqstats.design.closed_arms import codes_of
from pqstats.errors import DataError, listing
from pqstats.estimation.trial import Nuisance
from pqstats.regimes.assignment import Assignment
from pqstats.regimes.strata import Strata

# Shares are taken within finer strata only where each open arm has this many patients in each.
SMALLEST_CELL = 2


def assignments(strata: Strata) -> list[Assignment]:
    """For each stage, its propensities or else the arms' shares in the finest usable strata."""
    return [from_propensity(strata, k) or _from_shares(strata, k) for k in strata.numbers]


def from_propensity(strata: Strata, number: int) -> Assignment | None:
    design, propensity = strata.design, strata.design.propensities[number - 1]
    if propensity is None:
        return None
    who = design.chosen[number - 1][design.kept]
    models = [Nuisance(model.influence, model.score(), (number,)) for model in propensity.models]
    return Assignment(spread(propensity.given, who, 1)[strata.first], models=models)


def _from_shares(strata: Strata, number: int) -> Assignment:
    trial, by = strata.trial, strata.by[number]
    stage, history = trial.stages[number], by + strata.history[number]
    choice, n_arms = stage.choice, stage.choice.coding.n_arms
    needed = choice.on_rows(choice.is_open)[0] & stage.eligible
    candidates = [(history + strata.tailoring[number], SMALLEST_CELL), (history, 1), (by, 1)]
    for names, least in candidates:
        parts = [codes_of(strata.column(number, name)) for name in names]
        stratum, size = strata.groups(number, parts)
        group = choice.arm[0] * size + stratum
        patients = np.bincount(group, (trial.count * stage.eligible)[0], n_arms * size).round()
        is_scarce = (patients < least).reshape(n_arms, size)
        if not np.any(is_scarce.take(stratum, axis=1) & needed):
            shares = Assignment.from_shares(trial, number, stratum, trial.stages[0].weight[0])
            return replace(shares, columns=list(dict.fromkeys(names)))
    raise DataError(
        f"Stage {number}: an open arm was given to nobody in some group"
        f"{' of ' + listing(by) if by else ''}, so its probability is unknown. Use fewer "
        "columns in by, or give propensity or available."
    )
