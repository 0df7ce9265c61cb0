"""All stages side by side for a block of cells, which keeps the sandwich in cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, outer_sum
from pqstats.estimation.recursion import StageFit
from pqstats.inference.satterthwaite import inflation


class Block:
    """Some cells of the unpenalized fit's stages. Arrays are (stages, studies, cells)."""

    def __init__(self, plain: list[StageFit], part: slice) -> None:
        sample = plain[0].ols.sample
        self._trial, self._plain, self.part = sample.trial, plain, part
        self.x = [stage.x[..., part] for stage in self._trial.stages]
        self.weight = np.array([fit.ols.normal.unit_weight[:, part] for fit in plain])
        self.count = sample.count[:, part]

    def scaled(self, scale: Array, multiple: int = 1) -> Array:
        """The first stages' columns (studies, terms, cells), each times its row of `scale`.

        Zeros pad the number of terms to a `multiple`.
        """
        slices = self._trial.slices[: len(scale)]
        terms = slices[-1].stop
        columns = np.empty((len(self.count), terms + -terms % multiple, self.count.shape[1]))
        columns[:, terms:] = 0.0
        for x, own, rows in zip(self.x, scale, slices):
            np.multiply(x, own[:, None], out=columns[:, rows])
        return columns

    def meat(self, scale: Array, shifts: Iterable[tuple[Array, Array]] = ()) -> Array:
        """The cross-products of the `scaled` columns, plus each of `shifts`' slope @ influence."""
        # BLAS works on four rows at a time, and is a quarter slower where some are left over.
        scores, terms = self.scaled(scale, multiple=4), self._trial.slices[-1].stop
        for slope, influence in shifts:
            scores[:, :terms] += slope @ influence[:, self.part]
        return outer_sum(scores)[:, :terms, :terms]

    def loading(self, reward: int) -> Array:
        """How much of a reward is in each stage's response."""
        loading = np.empty_like(self.weight)
        for row, fit in zip(loading, self._plain):
            own = fit.ols.loading[reward]
            row[:] = own if own.shape[1] == 1 else own[:, self.part]
        return loading

    @cached_property
    def reach(self) -> Array:
        """The weight of the final outcome in each stage's equations."""
        return self.weight * self.loading(-1)

    @cached_property
    def leverage(self) -> Array:
        leverage = self.weight.copy()
        for row, x in zip(leverage, self.x):
            row *= np.einsum("...ic,...ic->...c", x, x)
        return leverage

    @cached_property
    def inflation(self) -> Array:
        return inflation(self.leverage)

    @property
    def relative_inflation(self) -> Array:
        """(1 - the stage's mean leverage)/(1 - leverage)."""
        mean = np.array([fit.ols.stage.n_terms / fit.ols.normal.nobs for fit in self._plain])
        return self.inflation * np.maximum(1 - mean[..., None], 0.0)

    @property
    def variance(self) -> Array:
        """The outcome's variance (studies, cells), if it is constant within each stage."""
        return self.at_last_stage(fit.ols.scale[:, None] for fit in self._plain)

    def at_last_stage(self, values: Iterable[Array | float]) -> Array:
        """Each cell's value at the last stage for which it was eligible, and 0 if there is none."""
        last = np.zeros_like(self.count)
        for value, weight in zip(values, self.weight):
            np.copyto(last, value, where=weight > 0)
        return last

    def floor_scale(self) -> Array:
        return self.reach * np.sqrt(self.variance * self.count)

    def scales(self, fits: list[list[StageFit]], cov_type: str) -> Iterator[Array]:
        """What multiplies x in each fit's cell means, and then in the spread about them."""
        if cov_type in ("HC2", "HC3"):
            adjusted = self.inflation ** (1 if cov_type == "HC3" else 0.5) * self.weight
        else:
            nobs = np.array([fit.ols.normal.nobs for fit in self._plain])
            lost = np.array([[stage.n_terms] for stage in self._trial.stages]) * (cov_type == "HC1")
            adjusted = self.weight * np.sqrt(nobs / (nobs - lost))[..., None]
        of_means = adjusted * np.sqrt(self.count)
        for fit in fits:
            yield np.array([stage.resid(self.part) for stage in fit]) * of_means
        for direction in self._trial.scatter_roots(self.part):
            yield adjusted * sum(root * self.loading(r) for r, root in enumerate(direction))
