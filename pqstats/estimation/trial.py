"""The arrays that describe a study: per stage, a regression and a choice among arms.

Stage t regresses its response on x = (S₁, S₂ ⊗ c_A): the main effects, then the tailoring terms
times the code of the arm given. Rows that agree in S₂ and in their open arms share a *profile*.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pqstats.arrays import ALL, Array, consecutive, pick, quadratic, sum_by, transpose
from pqstats.estimation.arms import ArmCoding
from pqstats.estimation.cells import Cells, counts_and_rewards


@dataclass
class Choice:
    """The treatment decision at one stage."""

    coding: ArmCoding
    tailoring: Array  # (batch, tailoring terms, profiles): S₂
    is_open: Array  # (batch, arms, profiles)
    profile: Array | None  # (batch, rows), 0 where not eligible; None where each row is a profile
    arm: Array  # (batch, rows): the arm given, 0 where not eligible
    typical_main: Array  # (batch, tailoring terms, main terms): S₁ regressed on S₂
    tailoring_factor: Array  # (batch, tailoring terms, tailoring terms): R, with R'R = Σ w·S₂S₂'
    tailoring_basis: Array  # R⁻¹, whose transpose makes the tailoring terms orthonormal

    @property
    def n_profiles(self) -> int:
        return self.tailoring.shape[-1]

    @property
    def profile_numbers(self) -> Array:
        """Each row's profile (batch, rows)."""
        return np.arange(self.n_profiles)[None] if self.profile is None else self.profile

    @cached_property
    def open_pairs(self) -> Array:
        """Whether both arms of a pair are open (batch, pairs, profiles)."""
        return self.coding.open_pairs(self.is_open)

    @cached_property
    def all_open(self) -> bool:
        return bool(self.is_open.all())

    @cached_property
    def n_open(self) -> Array:
        """How many arms are open (batch, profiles), or (1, 1) if all always are."""
        return np.full((1, 1), self.coding.n_arms) if self.all_open else self.is_open.sum(axis=1)

    @cached_property
    def given(self) -> Array:
        """Whether each arm was the one given (batch, arms, rows)."""
        return self.arm[:, None] == self.coding.arms[:, None]

    def by_profile(self, values: Array) -> Array:
        """Add up the rows' values within each profile."""
        return values if self.profile is None else sum_by(self.profile, values, self.n_profiles)

    def on_rows(self, values: Array, rows: slice = ALL) -> Array:
        """Give each of these rows its profile's values."""
        return values[..., rows] if self.profile is None else pick(values, self.profile[:, rows])

    def pair_forms(self, to_psi: Array, covariance: Array) -> Array:
        """The matrices F (..., batch, pairs, tailoring terms, the same) of Var(f) = z'Fz.

        z holds a profile's orthonormal tailoring terms, and ψ is `to_psi` (batch, effect columns,
        terms) times an estimate of this `covariance` (..., batch, terms, terms).
        """
        coding = self.coding
        arms, size, _ = coding.lift.shape
        halves = self.tailoring_factor[:, None] @ coding.lift / 2
        maps = halves.reshape(len(halves), arms * size, -1) @ to_psi
        # The covariance of every two arms' effects, which each pair then reads.
        joint = maps @ covariance @ transpose(maps)
        joint = joint.reshape(*joint.shape[:-2], arms, size, arms, size).swapaxes(-3, -2)
        a, b = coding.first, coding.second
        aa, bb, ab, ba = (joint[..., i, j, :, :] for i, j in ((a, a), (b, b), (a, b), (b, a)))
        return aa + bb - ab - ba

    def variances(self, forms: Array) -> Array:
        """z'Fz (batch, ..., profiles), for each of `forms` (batch, ..., terms, terms)."""
        return quadratic(self.tailoring_basis, forms, self.tailoring)


@dataclass
class Stage:
    """One regression. Coefficients on `x` are `coef`; on the formula's columns, `params`."""

    x: Array  # (batch, terms, rows), orthonormal under the study's weights, 0 where not eligible
    basis: Array  # (batch, terms, terms), upper triangular: params = basis @ coef
    n_main: int
    has_intercept: bool
    weight: Array  # (batch, rows): w, of mean 1 over eligible patients and 0 for the others
    eligible: Array  # (batch, rows)
    weighted: bool
    decision: Choice | None  # None at stage 0
    reward: Array | None = None  # (batch, rows)
    # (batch, rows): d, which multiplies the next stage's V where times are censored. A trial
    # that has it has no cells.
    carry: Array | None = None
    # (1, columns, rows): the formula's columns, where they are too many for `x`; see wide.py.
    candidates: Array | None = None

    @property
    def n_terms(self) -> int:
        return self.x.shape[1]

    @property
    def effects(self) -> slice:
        """Where ψ lies among the terms."""
        return slice(self.n_main, None)

    @property
    def choice(self) -> Choice:
        assert self.decision is not None
        return self.decision

    @cached_property
    def all_eligible(self) -> bool:
        return bool(self.eligible.all())


@dataclass
class Nuisance:
    """A fitted probability model behind some stages' weights."""

    influence: Array  # (its parameters, rows)
    log_slope: Array  # (its parameters, rows): derivative of the log weight
    stages: tuple[int, ...]


@dataclass
class Trial:
    """All stages. Stage 0 has an intercept alone, which estimates the regime's value."""

    stages: list[Stage]
    count: Array  # (batch, rows): the patients that each row stands for
    cells: Cells | None  # None where each row is one patient
    cluster: Array | None  # (rows,)
    sense: float  # 1 to maximize, -1 to minimize
    nuisances: list[Nuisance] = field(default_factory=list)
    study: Trial | None = None  # what the batch was resampled from, if it was

    @property
    def is_wide(self) -> bool:
        """Whether some stage has too many terms to fit them all."""
        return any(stage.candidates is not None for stage in self.stages)

    @property
    def n_rows(self) -> int:
        return self.count.shape[1]

    @property
    def n_distinct(self) -> int:
        return self.n_rows if self.cells is None else self.cells.size

    @property
    def n_patients(self) -> int:
        return self.n_rows if self.cells is None else len(self.cells.cell)

    @cached_property
    def n_clusters(self) -> int:
        return 0 if self.cluster is None else int(self.cluster.max()) + 1

    @property
    def n_units(self) -> int:
        return self.n_clusters or self.n_patients

    @cached_property
    def slices(self) -> list[slice]:
        """Where each stage lies in the vector of all parameters."""
        return consecutive([stage.n_terms for stage in self.stages])

    @property
    def rewards(self) -> dict[int, Array]:
        """The rewards, by stage."""
        return {t: stage.reward for t, stage in enumerate(self.stages) if stage.reward is not None}

    @property
    def patients_rewards(self) -> dict[int, Array]:
        """The rewards (1, patients), by stage."""
        if self.cells is None:
            return self.rewards
        return dict(zip(self.rewards, self.cells.rewards[:, None]))

    def on_patients(self, values: Array) -> Array:
        """Give each patient their row's values, which must not depend on the rewards."""
        return values if self.cells is None else values.take(self.cells.cell, axis=-1)

    def units(self) -> Array:
        """What is sampled independently (patients,): a patient's cluster, or else the patient."""
        if self.cluster is None:
            return np.arange(self.n_patients)
        return self.on_patients(self.cluster)

    def split(self, cells: Cells | None, patient: Array) -> Trial:
        """The same study in finer `cells`, or in none. `patient` (rows,) has one of each row's."""
        assert self.cells is not None
        parent = self.cells.cell[patient]
        count, rewards = counts_and_rewards(cells, self.cells.rewards)
        by_stage, stages = dict(zip(self.rewards, rewards)), []
        for index, stage in enumerate(self.stages):
            choice = stage.decision and replace(
                stage.choice,
                profile=stage.choice.profile_numbers.take(parent, axis=-1),
                arm=stage.choice.arm.take(parent, axis=-1),
            )
            x, weight, eligible = (
                values.take(parent, axis=-1) for values in (stage.x, stage.weight, stage.eligible)
            )
            rows = replace(stage, x=x, weight=weight, eligible=eligible, decision=choice)
            stages.append(replace(rows, reward=by_stage.get(index)))
        cluster = None if self.cluster is None else self.cluster[parent]
        return replace(self, stages=stages, count=count, cells=cells, cluster=cluster)
