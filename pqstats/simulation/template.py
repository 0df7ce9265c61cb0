"""Trials that share their cells, so that formulas and conditions are read once for them all.

Such trials differ only in their cells' counts and outcomes. Reading a frame takes longer than
analysing it, so each trial instead takes the template's arrays, made orthonormal under its counts.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.basis import inverse_triangle, orthonormalize, triangular_factor
from pqstats.estimation.cells import Cells
from pqstats.estimation.trial import Stage
from pqstats.model import PQL
from pqstats.regimes.probabilities import SMALLEST_CELL
from pqstats.regimes.rules import embedded
from pqstats.regimes.strata import Strata
from pqstats.simulation.smart import Smart
from pqstats.study import Study


class Template:
    """A `Smart`'s model, read from a frame with a few patients on each path."""

    def __init__(self, smart: Smart) -> None:
        self._model = PQL(data=smart.paths.population(), **smart.model)
        study = self._model.study
        self._strata = Strata(study, smart.aims.by, [])
        self.regimes = embedded(self._strata)
        self._n_paths = len(smart.paths.share)

    def is_filled_by(self, path: Array) -> bool:
        """Whether a trial has enough patients on every path to be read as the template was."""
        return bool(np.bincount(path, minlength=self._n_paths).min() >= SMALLEST_CELL)

    def fill(self, path: Array, outcome: Array) -> tuple[PQL, Strata]:
        """The model and the strata of these patients. The model has no table of their rows."""
        trial = self._strata.trial
        assert trial.cells is not None
        # The population's first patients are one from each path, in order.
        cells = Cells(trial.cells.cell[path], trial.cells.size, outcome[None])
        count, rewards = cells.rows()
        stages = [_recounted(stage, count[0]) for stage in trial.stages]
        stages[-1].reward = rewards[0]
        study, strata = Study(self._model.study.spec, None), copy(self._strata)
        strata.trial = replace(trial, stages=stages, count=count, cells=cells)
        strata.design = study.design = replace(strata.design, trial=strata.trial)
        return PQL.from_study(study, self._model.exog_names), strata


def _recounted(stage: Stage, count: Array) -> Stage:
    """The stage that `regressors.make_stage` builds for rows with these counts."""
    total, x = stage.weight[0] * count, stage.x[0].copy()
    basis = stage.basis @ orthonormalize(x, total, triangular_factor(x, total)[0])
    if (choice := stage.decision) is not None:
        tailoring = choice.on_rows(choice.tailoring)[0]
        factor = triangular_factor(tailoring, total)[0]
        inverse = inverse_triangle(factor)
        main = inverse_triangle(basis[0])[:, : stage.n_main].T @ x
        typical = inverse @ inverse.T @ (tailoring * total) @ main.T
        choice = replace(
            choice,
            typical_main=typical[None],
            tailoring_factor=factor[None],
            tailoring_basis=inverse[None],
        )
    return replace(stage, x=x[None], basis=basis, decision=choice)
