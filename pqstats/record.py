"""What a fit found. Results are made from it, and it is what is saved."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from pqstats.arrays import Array, consecutive
from pqstats.design.coder import StageCoder
from pqstats.estimation.links import Link
from pqstats.inference.intervals import Contrasts
from pqstats.inference.ranges import Means
from pqstats.inference.uncertainty import Inference
from pqstats.nuisance.censored_outcome import CensoringRecord
from pqstats.options import Options
from pqstats.terms import kept_coder

# With continuous tailoring, a smaller share of subjects at zero is not called a subgroup.
SMALLEST_SUBGROUP = 0.05


@dataclass(frozen=True)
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
    # The residual variance and R². Files of format 1 lack them.
    scale: float | None = None
    rsquared: float | None = None
    unpenalized_scale: float | None = None
    unpenalized_rsquared: float | None = None
    bias_reduced: bool = False  # whether the equations of a link had no finite solution
    # Under selection, whether each coefficient's term was kept; pooled, in what share of fits.
    kept: Array | None = None

    @cached_property
    def kept_coder(self) -> StageCoder:
        """The coder that reads no variable which selection dropped."""
        return self.coder if self.kept is None else kept_coder(self.coder, self.kept)

    @property
    def has_zero_subgroup(self) -> bool:
        """With continuous tailoring, a few zeros are only points on the decision boundary."""
        few = self.zero_share < SMALLEST_SUBGROUP or self.zero_share * self.nobs < len(
            self.coder.kept
        )
        return self.zero_share > 0 and not (self.coder.continuous and few)

    def unpenalized(self) -> StageRecord:
        return replace(
            self,
            tie=self.unpenalized_tie,
            shrunk=False,
            zero_share=0.0,
            lam=0.0,
            ratio=0.0,
            cv_curve=None,
            kept=None,
            scale=self.unpenalized_scale,
            rsquared=self.unpenalized_rsquared,
        )


@dataclass(frozen=True)
class Fit:
    """What a fit found at every stage, and the means to put an interval on any contrast."""

    options: Options
    stages: list[StageRecord]
    inference: Inference
    nobs: int
    n_dropped: int
    n_clusters: int
    zero: dict[int, Array] | None = None  # the oracle's profiles, by stage
    imputations: int = 0
    is_wide: bool = False  # whether the terms were too many for an unpenalized fit, and intervals
    censoring: CensoringRecord | None = None
    # The stages, with 0 for the value, whose rows are weighted to keep each path's share.
    restored: tuple[int, ...] = ()

    @property
    def slices(self) -> list[slice]:
        """Where the regime's value (0) and each stage lie among the parameters."""
        return consecutive([1] + [len(stage.coder.names) for stage in self.stages])

    def value(self, link: Link | None) -> Contrasts:
        """The mean outcome under the best regime."""
        return Means.of(self.inference.contrasts(None, slice(0, 1)), link)

    @property
    def cov_type(self) -> str:
        """The covariance's name: HC0 to HC3 or, with clusters, CR0, CR1 or CR3."""
        name = self.options.cov_type
        return {"HC0": "CR0", "HC1": "CR1"}.get(name, "CR3") if self.n_clusters else name

    def effect_terms(self, number: int) -> slice:
        """Where one stage's treatment terms lie among the parameters."""
        terms = self.slices[number]
        return slice(terms.stop - len(self.stages[number - 1].coder.kept), terms.stop)

    def unpenalized(self) -> Fit:
        stages = [stage.unpenalized() for stage in self.stages]
        options = replace(self.options, method="hard-max", select=False)
        return replace(self, options=options, stages=stages, inference=self.inference.unpenalized())
