"""All stages side by side for a block of cells, which keeps the sandwich in cache."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.recursion import StageFit
from pqstats.estimation.trial import Trial
from pqstats.inference.freedom import inflation


class Block:
    """Some cells of all stages. Arrays are (stages, cells)."""

    def __init__(self, trial: Trial, plain: list[StageFit], part: slice) -> None:
        self._trial, self._plain, self.part = trial, plain, part
        self.x = [stage.x[:, part] for stage in trial.stages]
        self.weight = np.array([stage.weight[part] for stage in trial.stages])
        self.count = trial.count[part]

    def scaled(self, scale: Array) -> Array:
        """The first stages' columns, stacked, each stage's times its row of `scale`."""
        slices = self._trial.slices[: len(scale)]
        stacked = np.empty((slices[-1].stop, len(self.count)))
        for x, own, rows in zip(self.x, scale, slices):
            np.multiply(x, own, out=stacked[rows])
        return stacked

    @cached_property
    def loading(self) -> Array:
        """How much of each reward is in each stage's response: (rewards, stages, cells)."""
        loading = np.empty((len(self._trial.reward_stages), *self.weight.shape))
        for index, fit in enumerate(self._plain):
            own = fit.ols.loading
            loading[:, index] = own if own.shape[1] == 1 else own[:, self.part]
        return loading

    @property
    def reach(self) -> Array:
        return self.loading[-1]

    @cached_property
    def inflation(self) -> Array:
        return inflation(self.weight * np.array([np.einsum("ic,ic->c", x, x) for x in self.x]))

    def at_last_stage(self, values: Array | list[Array]) -> Array:
        """Each cell's value at the last stage for which it was eligible."""
        last = values[0]
        for value, weight in zip(values[1:], self.weight[1:]):
            last = np.where(weight > 0, value, last)
        return last

    def floor_scale(self) -> Array:
        variance = self.at_last_stage([fit.ols.scale for fit in self._plain])
        return self.weight * self.reach * np.sqrt(variance * self.count)

    def scales(self, fits: list[list[StageFit]], cov_type: str) -> list[Array]:
        """What multiplies x in each fit's cell means, and then in the spread about them."""
        if cov_type in ("HC2", "HC3"):
            adjusted = self.weight * (
                self.inflation if cov_type == "HC3" else np.sqrt(self.inflation)
            )
        else:
            nobs = np.array([fit.ols.normal.nobs for fit in self._plain])
            lost = np.array([[len(stage.x)] for stage in self._trial.stages]) * (cov_type == "HC1")
            adjusted = self.weight * np.sqrt(nobs / (nobs - lost))
        resid = np.array([[stage.resid(self.part)[0] for stage in fit] for fit in fits])
        scales = list(resid * (adjusted * np.sqrt(self.count)))
        if self._trial.scatter is not None:
            variances, directions = np.linalg.eigh(self._trial.scatter[..., self.part].T)
            roots = directions * np.sqrt(np.maximum(variances, 0.0))[:, None]
            scales += list(np.einsum("crd,rsc->dsc", roots, self.loading) * adjusted)
        return scales
