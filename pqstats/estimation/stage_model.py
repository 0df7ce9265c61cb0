"""What the recursion and the sandwich know of a stage's regression.

A stage model fits Q to a response Y by solving U(θ) = Σ sᵢ = 0, with the scores

    sᵢ = wᵢ·xᵢ·(Yᵢ − Q(xᵢ; θ)),

where θ is `coef`, on the stage's orthonormal columns. A new kind of model subclasses `StageModel`
and `StageFit`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pqstats.arrays import ALL, Array, dot, matvec, transpose, vecmat
from pqstats.estimation.normal import NormalEquations
from pqstats.estimation.policies import Policy
from pqstats.estimation.trial import Trial

# Rounding error, as a share of the effects' size and of the response's. Half-effects within it
# are ties.
EFFECT_ROUNDING, RESPONSE_ROUNDING = 1e-9, 1e-14


@dataclass
class Response:
    """What a stage regresses: its reward, plus what the next stage hands back."""

    values: Array  # (batch, rows)
    slopes: dict[int, Array | float]  # by stage, its derivative in that stage's reward
    bias_reduced: Array | bool = False  # (batch,): whether the next stage's fit was

    def slope(self, index: int, rows: slice) -> Array | float:
        slope = self.slopes[index]
        return slope[:, rows] if isinstance(slope, np.ndarray) else slope

    def times(self, carry: Array | None) -> Response:
        if carry is None:
            return self
        slopes: dict[int, Array | float] = {t: carry * slope for t, slope in self.slopes.items()}
        return replace(self, values=self.values * carry, slopes=slopes)

    def plus(self, index: int, reward: Array | None) -> Response:
        if reward is None:
            return self
        return replace(self, values=self.values + reward, slopes={**self.slopes, index: 1.0})


@dataclass
class Tuning:
    """A penalty's strength in each member of the batch, and what lay behind it."""

    lam: Array
    ratio: Array  # τ/s
    curve: Array | None = None  # (2, grid): λ, and the mean squared error of prediction


@dataclass
class BiasReduction:
    """What a fit added to its response, because its equations had no finite solution."""

    applied: Array  # (batch,) of bool
    shift: Array  # (batch, rows)
    variance: Array  # (batch, rows): that of the pseudo-observations which the shift stands for


class StageModel(ABC):
    """The regression of stage `index`, ready for any response.

    `fallback` (terms,) holds the coefficients to keep in directions that a resample leaves
    undetermined.
    """

    #: Whether a fit depends on a cell's rewards through their mean and covariance alone.
    supports_cells: ClassVar[bool]
    #: Whether different studies can be fitted in one batch.
    supports_stacking: ClassVar[bool]

    def __init__(self, trial: Trial, index: int, fallback: Array | None = None) -> None:
        self.trial, self.index, self.fallback = trial, index, fallback
        self.stage = trial.stages[index]

    @cached_property
    def normal(self) -> NormalEquations:
        """The normal equations under the stage's own weights."""
        return NormalEquations(self.trial, self.index)

    @abstractmethod
    def fit(self, response: Response) -> StageFit:
        """The unpenalized fit."""


class StageFit(ABC):
    """A stage model at one estimate, which `rotated` gives in the coordinates of `normal`.

    Attributes
    ----------
    normal : NormalEquations
        The loss to second order about the unpenalized fit. Its `information` is −∂U/∂θ, and it
        gives the leverages.
    coef : (batch, terms)
    tuning : Tuning or None
        Set where a penalty chose this estimate.
    is_shrunk : bool
        Whether a penalty or a constraint acted.
    kept : (batch, terms) of bool, or None
        Set where selection chose the terms.
    bias_reduction : BiasReduction or None
        Set where the equations were solved for a shifted response, which `resid` then includes.
    """

    def __init__(
        self, model: StageModel, response: Response, normal: NormalEquations, rotated: Array
    ) -> None:
        self.model, self.response, self.normal, self.rotated = model, response, normal, rotated
        self.trial, self.stage = model.trial, model.stage
        self.coef = normal.unrotate(rotated)
        self.tuning: Tuning | None = None
        self.is_shrunk = False
        self.kept: Array | None = None
        self.bias_reduction: BiasReduction | None = None

    @abstractmethod
    def fitted(self, rows: slice = ALL) -> Array:
        """Q at the arm given (batch, rows)."""

    @abstractmethod
    def fitted_slope(self, left: Array, rows: slice) -> Array:
        """Σ leftᵢ·∂Qᵢ/∂θ' (batch, k, terms), for `left` (batch, k, rows)."""

    @abstractmethod
    def gain(self, policy: Policy) -> Array:
        """Σ π(a)·Q(a) less Q at the arm given (batch, rows); 0 for those with no choice."""

    @abstractmethod
    def gain_slope(self, policy: Policy, left: Array, rows: slice) -> Array:
        """As `fitted_slope`, for the gain under a fixed π."""

    @abstractmethod
    def link_slope(self, policy: Policy, rows: slice) -> Array:
        """Σ π(a)·∂Q(a)/∂η (batch, rows), for the linear predictor η; 0 for those with no choice."""

    @abstractmethod
    def variance(self, rows: slice = ALL) -> Array:
        """The response's variance (batch, rows or 1), as the model would have it."""

    @cached_property
    def params(self) -> Array:
        """The coefficients (batch, terms) of the formula's columns."""
        return vecmat(self.coef, transpose(self.stage.basis))

    def at(self, rotated: Array) -> StageFit:
        """The same model and response at another estimate."""
        fit = type(self)(self.model, self.response, self.normal, rotated)
        fit.bias_reduction = self.bias_reduction
        return fit

    def with_params(self, params: Array) -> StageFit:
        """The same, for an estimate (batch, terms) on the formula's columns."""
        fit = self.at(matvec(self.normal.from_params, params))
        fit.params = params
        return fit

    @cached_property
    def columns(self) -> Array:
        """The formula's columns (batch, terms, rows)."""
        return transpose(np.linalg.inv(self.stage.basis)) @ self.stage.x

    def loss_root(self, member: int) -> tuple[Array, Array]:
        """x (terms, k) and y (k,) with one member's loss |y − params·x|², near this estimate.

        The last of the k holds the residual sum of squares or, under a link, what gives the
        dispersion in its place.
        """
        prior, size = self.model.normal, self.stage.n_terms
        nobs = max(prior.nobs[member], 1.0)
        squares = self.scale[member] * max(nobs - size, 1.0) * prior.total[member] / nobs
        x = np.zeros((size, size + 1))
        x[:, :size] = self.normal.from_params[member].T
        return x, np.append(self.rotated[member], np.sqrt(squares))

    def meat_root(self, member: int) -> Array:
        """R (terms, k), where RR' is the covariance of the parameters' scores at dispersion 1."""
        variances, directions = np.linalg.eigh(self.normal.weighted_covariance[member])
        return self.normal.from_params[member].T @ (directions * np.sqrt(np.abs(variances)))

    def resid(self, rows: slice = ALL) -> Array:
        return self.response.values[:, rows] - self.fitted(rows)

    def scores(self, rows: slice, factor: Array | float, out: Array | None = None) -> Array:
        """sᵢ (batch, terms, rows), each times its `factor`."""
        return self.score_slopes(rows, self.resid(rows) * factor, out)

    def score_slopes(self, rows: slice, factor: Array | float, out: Array | None = None) -> Array:
        """∂sᵢ/∂Yᵢ (batch, terms, rows), each times its `factor`."""
        stage = self.stage
        # x is 0 for the ineligible, so it needs no weights but unequal ones.
        scale = stage.weight[:, rows] * factor if stage.weighted else np.atleast_2d(factor)
        return np.multiply(stage.x[..., rows], scale[:, None], out=out)

    @property
    def psi(self) -> Array:
        """The treatment terms' parameters (batch, effect columns), which come last."""
        return self.params[:, -len(self.stage.choice.coding.kept) :]

    def arm_effects(self) -> Array:
        """ψ'(S₂ ⊗ c_a) (batch, arms, profiles), which orders the arms as Q does."""
        choice = self.stage.choice
        return choice.coding.arm_effects(choice.tailoring, self.psi)

    def half_effects(self) -> Array:
        """f (batch, pairs, profiles)."""
        choice = self.stage.choice
        return choice.coding.half_effects(choice.tailoring, self.psi)

    @cached_property
    def tie(self) -> Array:
        """The size (batch,) up to which a half-effect counts as zero."""
        effects = self.rotated[:, self.stage.effects]
        mean_square = dot(effects, effects) / self.normal.total
        return np.sqrt(EFFECT_ROUNDING**2 * mean_square + self._rounding_variance)

    @cached_property
    def scale(self) -> Array:
        """The residual variance (batch,) or, under a link, the dispersion."""
        normal, resid = self.normal, self.resid()
        mean_square = dot(self.model.normal.weigh(resid), resid) / normal.total
        df = np.maximum(normal.nobs - self.stage.n_terms, 1.0)
        return np.maximum(mean_square * normal.nobs / df, self._rounding_variance)

    @cached_property
    def _rounding_variance(self) -> Array:
        normal, response = self.normal, self.response.values
        return RESPONSE_ROUNDING**2 * dot(normal.weigh(response), response) / normal.total
