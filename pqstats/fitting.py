"""One fit: estimation and inference on a design, and the record that results are made from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pqstats.arrays import Array
from pqstats.design.build import Design
from pqstats.design.coder import StageCoder
from pqstats.design.weighting import Propensity
from pqstats.estimation.methods import HardMax, Optimistic, Oracle, Penalized, Threshold
from pqstats.estimation.penalties import Penalty
from pqstats.estimation.recursion import StageFit, recurse
from pqstats.estimation.sample import Sample
from pqstats.estimation.trial import consecutive
from pqstats.estimation.tuning import Ratio
from pqstats.inference.uncertainty import Inference, measure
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


def run(design: Design, options: Options, zero: dict[int, Array] | None) -> Fit:
    trial, bias_aware = design.trial, options.ci == "bias-aware"
    sample = Sample(trial)
    unpenalized = recurse(sample, HardMax(), options.observed)
    fits, last = [unpenalized], unpenalized[-1].ols
    if options.method != "hard-max":
        rules = options.rules(len(design.coders))
        fits.insert(
            0, recurse(sample, make_method(options, {**rules}, zero), options.observed, last)
        )
    plain = len(fits) - 1
    if bias_aware and trial.cluster is None:
        fits.append(recurse(sample, Optimistic(), options.observed, last))
    inference = measure(fits, plain, options.observed, options.cov_type, bias_aware)
    records = list(map(_record, design.coders, fits[0][1:], unpenalized[1:], design.propensities))
    nobs = int(np.count_nonzero(design.rows.complete))
    return Fit(options, records, inference, nobs, len(design.kept) - nobs, trial.n_clusters, zero)


def _record(
    coder: StageCoder, fit: StageFit, unpenalized: StageFit, propensity: Propensity | None
) -> StageRecord:
    ols, estimate, choice = fit.ols, fit.estimate, fit.ols.stage.choice
    tie = float(estimate.tie[0])
    record = StageRecord(coder, int(ols.normal.nobs[0]), tie, float(unpenalized.ols.tie[0]))
    if estimate.coef is not ols.coef:
        effects = choice.coding.half_effects(choice.tailoring, estimate.params[:, ols.effects])[0]
        zero = (np.abs(effects) <= tie) & choice.open_pairs
        subjects = choice.by_profile(ols.sample.trial.count * ols.stage.eligible)
        record.zero_share = float((zero @ subjects).sum() / (choice.open_pairs @ subjects).sum())
        record.shrunk = True
    if estimate.tuning is not None:
        tuning = estimate.tuning
        record.lam, record.ratio = float(tuning.lam[0]), float(tuning.ratio[0])
        record.cv_curve = tuning.curve
    if propensity is not None:
        stage, rows = ols.stage, ols.sample.trial.on_rows
        weight, arm = (rows(values)[rows(stage.eligible)] for values in (stage.weight, choice.arm))
        effective = np.bincount(arm, weight) ** 2 / np.bincount(arm, weight**2)
        spread = [np.quantile(own[own > 0], [0, 0.5, 1]) for own in propensity.probability]
        # Rounded, since each extreme is one patient's value.
        record.overlap = np.column_stack([spread, effective]).round(3)
    return record
