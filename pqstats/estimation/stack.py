"""Joining studies of one shape along the batch axis, so that one pass fits them all."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from pqstats.estimation.trial import Choice, Stage, Trial

Part = TypeVar("Part", Stage, Choice)
# Past this many numbers, a study's arithmetic outweighs the calls that stacking saves.
LARGEST = 2**16


def shape_of(trial: Trial) -> Hashable | None:
    """What the studies in a stack share, or None for a study that is fitted alone."""
    terms = trial.slices[-1].stop
    if terms * (trial.n_rows + 4 * terms) > LARGEST or trial.cluster is not None or trial.nuisances:
        return None
    if trial.is_wide:
        return None
    choices = (stage.choice for stage in trial.stages[1:])
    return (
        trial.cells is None,
        *((stage.x.shape, stage.n_main, stage.weighted) for stage in trial.stages),
        *((c.tailoring.shape, c.profile is None, c.coding.n_arms, *c.coding.kept) for c in choices),
    )


def stack(trials: list[Trial]) -> Trial:
    """One trial that holds them all. They have one model, and one `shape_of`."""
    if len(trials) == 1:
        return trials[0]
    stages = []
    for same in zip(*(trial.stages for trial in trials)):
        decision = same[0].decision and _join([stage.choice for stage in same])
        stages.append(replace(_join(list(same)), decision=decision))
    count = np.concatenate([trial.count for trial in trials])
    return replace(trials[0], stages=stages, count=count)


def _join(parts: list[Part]) -> Part:
    names = [f.name for f in fields(parts[0]) if isinstance(getattr(parts[0], f.name), np.ndarray)]
    arrays: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
    return replace(parts[0], **arrays)
