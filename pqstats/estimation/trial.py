"""The arrays that describe a study.

Rows that agree in everything but their rewards are merged into *cells*. Cells that agree in
a stage's tailoring variables and open arms share a *profile*. Cells and profiles lie on the
last axis of every array. Studies of one shape can be stacked, to be fitted together: the shapes
below then gain a leading axis, except that the rows are joined end to end.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, pick, quadratic, sum_by, transpose
from pqstats.estimation.arms import ArmCoding


@dataclass
class Choice:
    """The treatment decision at one stage."""

    coding: ArmCoding
    tailoring: Array  # (tailoring terms, profiles)
    is_open: Array  # (arms, profiles)
    profile: Array | None  # (cells,), 0 where not eligible; None where each cell is a profile
    arm: Array  # (cells,), 0 where not eligible
    typical_main: Array  # (tailoring terms, main terms): main effects regressed on tailoring
    tailoring_factor: Array  # triangular factor of the tailoring terms
    tailoring_basis: Array  # its inverse, whose transpose makes them orthonormal

    @property
    def n_profiles(self) -> int:
        return self.tailoring.shape[-1]

    @cached_property
    def open_pairs(self) -> Array:
        return self.coding.open_pairs(self.is_open)

    @property
    def given(self) -> Array:
        """Each cell's place in a flattened array of (arms, profiles)."""
        places = self.arm * self.n_profiles
        places += self.profile_numbers
        return places

    @property
    def profile_numbers(self) -> Array:
        return np.arange(self.n_profiles) if self.profile is None else self.profile

    def variances(self, maps: Array, covariances: Array, profiles: slice = slice(None)) -> Array:
        """The variances (batch, covariances, maps, profiles) of contrasts ``profile @ map``."""
        whitened = (self.tailoring_factor[..., None, :, :] @ maps)[..., None, :, :, :]
        middle = whitened @ covariances[:, :, None] @ transpose(whitened)
        return quadratic(self.tailoring_basis, middle, self.tailoring[..., profiles])

    def by_profile(self, values: Array) -> Array:
        """Add up the cells' values."""
        return values if self.profile is None else sum_by(self.profile, values, self.n_profiles)

    def on_cells(self, values: Array, cells: slice = slice(None)) -> Array:
        """Give each of these cells its profile's values."""
        return (
            values[..., cells] if self.profile is None else pick(values, self.profile[..., cells])
        )


@dataclass
class Stage:
    """One regression: main effects, then effect columns."""

    x: Array  # (terms, cells), orthonormal under the weights, 0 where not eligible
    basis: Array  # upper triangle; parameters are basis @ coefficients on x
    n_main: int
    has_intercept: bool
    weight: Array  # (cells,), mean 1 over eligible rows, 0 elsewhere
    eligible: Array  # (cells,)
    weighted: bool
    decision: Choice | None

    @property
    def n_terms(self) -> int:
        return self.x.shape[-2]

    @property
    def choice(self) -> Choice:
        assert self.decision is not None
        return self.decision


@dataclass
class Nuisance:
    """A fitted probability model behind some stages' weights."""

    influence: Array  # (its parameters, cells)
    log_slope: Array  # (its parameters, cells): derivative of the log weight
    stages: tuple[int, ...]


@dataclass
class Trial:
    """All stages. Stage 0 has an intercept alone, which estimates the regime's value."""

    stages: list[Stage]
    rewards: Array  # (rewards, rows)
    reward_stages: list[int]
    cell: Array | None  # (rows,); None where each row is its own cell
    count: Array  # (cells,)
    cluster: Array | None  # (cells,)
    sense: float  # 1 to maximize, -1 to minimize
    nuisances: list[Nuisance] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return self.rewards.shape[1]

    @property
    def n_cells(self) -> int:
        return self.count.shape[-1]

    @cached_property
    def n_clusters(self) -> int:
        return 0 if self.cluster is None else int(self.cluster.max()) + 1

    @cached_property
    def slices(self) -> list[slice]:
        """Where each stage lies in the vector of all parameters."""
        return consecutive([stage.n_terms for stage in self.stages])

    @cached_property
    def mean(self) -> Array:
        """Mean rewards, (rewards, studies, cells)."""
        if self.cell is None:
            return self.rewards.reshape(len(self.rewards), -1, self.n_cells)
        return self._by_cell(self.rewards) / self.count

    @cached_property
    def deviations(self) -> Array:
        """Each row's rewards, less its cell's mean."""
        return self.rewards - self.on_rows(self.mean.reshape(len(self.rewards), -1))

    @cached_property
    def scatter(self) -> Array | None:
        """Cross-products of the `deviations`, (rewards, rewards, studies, cells)."""
        if self.cell is None:
            return None
        return self._by_cell(self.deviations[:, None] * self.deviations)

    def scatter_roots(self, cells: slice = slice(None)) -> list[Array]:
        """Vectors (rewards, studies, cells) whose outer products add up to the `scatter`."""
        if self.scatter is None:
            return []
        variances, directions = np.linalg.eigh(self.scatter[..., cells].T)
        return list((directions * np.sqrt(np.maximum(variances, 0.0))[..., None, :]).T)

    def on_rows(self, values: Array) -> Array:
        return values if self.cell is None else values.take(self.cell, axis=-1)

    @property
    def n_units(self) -> int:
        return self.n_clusters or self.n_rows

    def units(self) -> Array:
        """What is sampled independently: each row's cluster, or else the row itself."""
        return np.arange(self.n_rows) if self.cluster is None else self.on_rows(self.cluster)

    def split(self, cell: Array, first: Array) -> Trial:
        """The same study in finer cells, which are numbered in the order of their `first` rows."""
        assert self.cell is not None
        parent = self.cell[first]
        stages = [
            replace(
                stage,
                x=stage.x.take(parent, axis=1),
                weight=stage.weight[parent],
                eligible=stage.eligible[parent],
                decision=stage.decision
                and replace(
                    stage.choice,
                    profile=stage.choice.profile_numbers[parent],
                    arm=stage.choice.arm[parent],
                ),
            )
            for stage in self.stages
        ]
        return replace(
            self,
            stages=stages,
            cell=None if len(first) == self.n_rows else cell,
            count=np.bincount(cell).astype(float),
            cluster=None if self.cluster is None else self.cluster[parent],
        )

    def _by_cell(self, values: Array) -> Array:
        assert self.cell is not None
        sums = sum_by(self.cell, values, self.count.size)
        return sums.reshape(*values.shape[:-1], -1, self.n_cells)


def consecutive(sizes: list[int]) -> list[slice]:
    slices, start = [], 0
    for size in sizes:
        slices.append(slice(start, start + size))
        start += size
    return slices
