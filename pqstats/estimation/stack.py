"""Joining studies of one shape, so that one pass fits them all."""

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
    numbers = trial.n_rows + terms * (trial.n_cells + 4 * terms)
    if numbers > LARGEST or trial.cluster is not None or trial.nuisances:
        return None
    choices = (stage.choice for stage in trial.stages[1:])
    return (
        trial.cell is None,
        *((stage.x.shape, stage.n_main, stage.weighted) for stage in trial.stages),
        *((c.tailoring.shape, c.profile is None, c.coding.n_arms, *c.coding.kept) for c in choices),
    )


def stack(trials: list[Trial]) -> Trial:
    """One trial that holds them all. They have one model, and one `shape_of`."""
    first = trials[0]
    if len(trials) == 1:
        return first
    stages = []
    for own in zip(*(trial.stages for trial in trials)):
        decision = own[0].decision and _stack_arrays([stage.choice for stage in own])
        stages.append(replace(_stack_arrays(list(own)), decision=decision))
    cells = [t.cell + k * t.n_cells for k, t in enumerate(trials) if t.cell is not None]
    return replace(
        first,
        stages=stages,
        rewards=np.concatenate([trial.rewards for trial in trials], axis=1),
        cell=np.concatenate(cells) if cells else None,
        count=np.array([trial.count for trial in trials]),
    )


def _stack_arrays(parts: list[Part]) -> Part:
    names = [f.name for f in fields(parts[0]) if isinstance(getattr(parts[0], f.name), np.ndarray)]
    arrays: dict[str, Any] = {name: np.array([getattr(p, name) for p in parts]) for name in names}
    return replace(parts[0], **arrays)
