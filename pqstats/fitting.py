"""One fit: estimation and inference on a design, and the record that results are made from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pqstats.arrays import Array, dot
from pqstats.design.build import Design
from pqstats.design.coder import StageCoder
from pqstats.design.weighting import Propensity
from pqstats.estimation.methods import HardMax, Optimistic, Oracle, Penalized, Threshold
from pqstats.estimation.penalties import Penalty
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.stack import stack
from pqstats.estimation.trial import Trial, consecutive
from pqstats.estimation.tuning import Ratio
from pqstats.inference.measuring import measure
from pqstats.inference.uncertainty import Inference
from pqstats.options import Options

SMALLEST_SUBGROUP = 0.05


@dataclass
class StageRecord:
    """What a fit found at one stage, beyond its coefficients."""

    coder: StageCoder
    nobs: int
    tie: float  # half-effects up to this size are zero
    unpenalized_tie: float
    shrunk: bool = False  # whether a penalty or the oracle acted on this stage
    zero_share: float = 0.0  # of subjects, among pairs of arms that were open to them
    lam: float = 0.0
    ratio: float = 0.0
    cv_curve: Array | None = None
    overlap: Array | None = None  # per arm: least, median and greatest probability, effective n

    @property
    def has_zero_subgroup(self) -> bool:
        """With continuous tailoring, a few zeros are only points on the decision boundary."""
        few = self.zero_share < SMALLEST_SUBGROUP or self.zero_share * self.nobs < len(
            self.coder.kept
        )
        return self.zero_share > 0 and not (self.coder.continuous and few)


@dataclass
class Fit:
    options: Options
    stages: list[StageRecord]
    inference: Inference
    nobs: int
    n_dropped: int
    n_clusters: int
    zero: dict[int, Array] | None = None  # the oracle's profiles, by stage
    imputations: int = 0

    @property
    def slices(self) -> list[slice]:
        """Where the regime's value (0) and each stage lie among the parameters."""
        return consecutive([1] + [len(stage.coder.names) for stage in self.stages])

    def unpenalized(self) -> Fit:
        stages = [
            StageRecord(s.coder, s.nobs, s.unpenalized_tie, s.unpenalized_tie, overlap=s.overlap)
            for s in self.stages
        ]
        options = replace(self.options, method="hard-max")
        return replace(self, options=options, stages=stages, inference=self.inference.unpenalized())

    def method(self) -> HardMax:
        """The estimator for refits, in which cross-validation's choice of τ/s is held fixed."""
        rules = self.options.rules(len(self.stages))
        held = {k: Ratio(self.stages[k - 1].ratio) for k, rule in rules.items() if rule == "cv"}
        return make_method(self.options, {**rules, **held}, self.zero)

    def refit(self, design: Design) -> list[StageFit]:
        return recurse(Sample(design.trial), self.method(), self.options.observed)


def make_penalty(options: Options) -> Penalty:
    exact = options.solver == "exact"
    return Penalty(options.penalty == "scad", options.phi, exact, options.penalize_main)


def make_method(
    options: Options, rules: dict[int, str | float | Ratio], zero: dict[int, Array] | None
) -> HardMax:
    if options.method == "pq":
        return Penalized(make_penalty(options), rules, options.seed)
    if options.method == "oracle":
        return Oracle(zero or {})
    if options.method == "hard-max":
        return HardMax()
    return Threshold(options.alpha if options.method == "hard-threshold" else None)


def run(designs: list[Design], options: Options, zero: dict[int, Array] | None = None) -> list[Fit]:
    """Fit one design, or several that can be stacked under options that are `stackable`."""
    trial, bias_aware = stack([design.trial for design in designs]), options.ci == "bias-aware"
    sample = Sample(trial)
    unpenalized = recurse(sample, HardMax(), options.observed)
    fits, last = [unpenalized], unpenalized[-1].ols
    if options.method != "hard-max":
        rules = options.rules(len(trial.stages) - 1)
        fits.insert(
            0, recurse(sample, make_method(options, {**rules}, zero), options.observed, last)
        )
    plain = len(fits) - 1
    if bias_aware and trial.cluster is None:
        fits.append(recurse(sample, Optimistic(), options.observed, last))
    inferences = measure(fits, plain, options.observed, options.cov_type, bias_aware)
    records = map(partial(_records, designs), fits[0][1:], unpenalized[1:])
    results = []
    for design, inference, *stages in zip(designs, inferences, *records):
        nobs = int(np.count_nonzero(design.rows.complete))
        dropped = len(design.kept) - nobs
        results.append(Fit(options, stages, inference, nobs, dropped, trial.n_clusters, zero))
    return results


def _records(designs: list[Design], fit: StageFit, unpenalized: StageFit) -> list[StageRecord]:
    """One stage's record for each design."""
    ols, estimate, tuning = fit.ols, fit.estimate, fit.estimate.tuning
    shrunk, records = estimate.coef is not ols.coef, []
    zero_shares = _zero_shares(fit) if shrunk else np.zeros(len(designs))
    for k, design in enumerate(designs):
        record = StageRecord(
            design.coders[ols.index - 1],
            int(ols.normal.nobs[k]),
            float(estimate.tie[k]),
            float(unpenalized.ols.tie[k]),
            shrunk,
            float(zero_shares[k]),
        )
        if tuning is not None:
            record.lam, record.ratio = float(tuning.lam[k]), float(tuning.ratio[k])
            record.cv_curve = tuning.curve
        if (propensity := design.propensities[ols.index - 1]) is not None:
            record.overlap = _overlap(design.trial, ols.index, propensity)
        records.append(record)
    return records


def _zero_shares(fit: StageFit) -> Array:
    ols, estimate, choice = fit.ols, fit.estimate, fit.ols.stage.choice
    effects = choice.coding.half_effects(choice.tailoring, estimate.params[:, ols.effects])
    zero = (np.abs(effects, out=effects) <= estimate.tie[:, None, None]) & choice.open_pairs
    subjects = choice.by_profile(ols.sample.count * ols.stage.eligible)
    return dot(zero.sum(axis=1), subjects) / dot(choice.open_pairs.sum(axis=-2), subjects)


def _overlap(trial: Trial, index: int, propensity: Propensity) -> Array:
    stage, rows = trial.stages[index], trial.on_rows
    weight, arm = (rows(own)[rows(stage.eligible)] for own in (stage.weight, stage.choice.arm))
    effective = np.bincount(arm, weight) ** 2 / np.bincount(arm, weight**2)
    spread = [np.quantile(own[own > 0], [0, 0.5, 1]) for own in propensity.probability]
    # Rounded, since each extreme is one patient's value.
    return np.column_stack([spread, effective]).round(3)
