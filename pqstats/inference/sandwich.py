"""The sandwich covariance of all stages' coefficients, for several fits of one study at once.

The stages' estimating equations are stacked. A stage's equation depends on later stages
through its pseudo-outcome, so the bread is block triangular. The penalty's curvature is left
out of it. Everything here is on the stages' orthonormal columns.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, blocks, sum_by, transpose
from pqstats.estimation.arms import shares
from pqstats.estimation.recursion import StageFit
from pqstats.estimation.trial import Trial
from pqstats.inference.clusters import cluster_scores
from pqstats.inference.freedom import Reliance
from pqstats.inference.stacked import Block


class Sandwich:
    """Covariances for each of `fits`, of which number `plain` is the unpenalized one."""

    def __init__(
        self, trial: Trial, fits: list[list[StageFit]], plain: int, observed: bool, cov_type: str
    ) -> None:
        self.trial, self._fits, self._observed, self._cov_type = trial, fits, observed, cov_type
        self.plain = plain
        self._stages = [fit.ols for fit in fits[plain]]
        self._size = trial.slices[-1].stop
        self.bread, self.carried = self._bread()

    def covariances(self) -> Array:
        """The sandwich (0) and its floor (1) for each fit: (2, fits, terms, terms).

        The floor is the covariance if outcomes had a constant variance within each stage.
        """
        n_fits, clustered = len(self._fits), self.trial.cluster is not None
        corrections = self._nuisance_corrections()
        # The floor, each fit's cell means, and the spread within cells, which the fits share.
        sums = np.zeros((n_fits + 2, self._size, self._size))
        for block in self._blocks():
            scales = [] if clustered else block.scales(self._fits, self._cov_type)
            for layer, scale in enumerate([block.floor_scale(), *scales]):
                scores = block.scaled(scale)
                for correction, influence in corrections if 1 <= layer <= n_fits else ():
                    scores += correction[layer - 1] @ influence[:, block.part]
                sums[min(layer, n_fits + 1)] += scores @ scores.T
        meat = np.empty((2, n_fits, self._size, self._size))
        meat[1] = sums[0]
        if clustered:
            meat[0] = self._cluster_meat(corrections)
        else:
            meat[0] = sums[1:-1] + sums[-1]
        return self.bread @ meat @ transpose(self.bread)

    def reliance(self) -> Iterator[Reliance]:
        """For each block of cells, how the estimating equations move with the outcomes."""
        cluster = self.trial.cluster
        for block in self._blocks():
            yield Reliance(
                block.scaled(block.weight * block.reach),
                block.count,
                block.at_last_stage(block.inflation),
                None if cluster is None else cluster[block.part],
            )

    def _blocks(self) -> Iterable[Block]:
        parts = blocks(len(self.trial.count), self._size, least=1024)
        if len(parts) == 1:
            return self._only_block
        return (Block(self.trial, self._fits[self.plain], part) for part in parts)

    @cached_property
    def _only_block(self) -> list[Block]:
        return [Block(self.trial, self._fits[self.plain], slice(None))]

    def _bread(self) -> tuple[Array, list[Array]]:
        """The inverse Jacobian, and per stage the earlier equations' moments with its tailoring."""
        trial, slices = self.trial, self.trial.slices
        jacobian = np.zeros((len(self._fits), self._size, self._size))
        for ols, own in zip(self._stages, slices):
            jacobian[:, own, own] = ols.normal.gram
        later = list(enumerate(trial.stages))[1:]
        carried = [np.zeros((slices[i].start, len(s.choice.tailoring))) for i, s in later]
        for block in self._blocks():
            part, weighted = block.part, block.scaled(block.weight[:-1] * block.count)
            for (index, stage), moments in zip(later, carried):
                choice, own = stage.choice, slices[index]
                profile = choice.profile[part]
                tailoring = choice.tailoring.take(profile, axis=1) * stage.eligible[part]
                policies = [fit[index].policy[0].take(profile, axis=1) for fit in self._fits]
                switch = shares(np.array(policies)) - choice.coding.indicators(choice.arm[part])
                earlier = weighted[: own.start]
                slope = earlier @ transpose(choice.coding.columns(tailoring, switch))
                jacobian[:, : own.start, own] -= slope @ stage.basis[stage.n_main :]
                moments += earlier @ tailoring.T
                if not self._observed:
                    jacobian[:, : own.start, own] -= earlier @ block.x[index].T
                    earlier *= ~stage.eligible[part]
        return np.linalg.inv(jacobian), carried

    def _resid(self, index: int) -> Array:
        return np.concatenate([fit[index].resid() for fit in self._fits])

    def _nuisance_corrections(self) -> list[tuple[Array, Array]]:
        """For each probability model, the equations' slope in its parameters, and its influence."""
        corrections = []
        for nuisance in self.trial.nuisances:
            slope = np.zeros((len(self._fits), self._size, len(nuisance.influence)))
            for index in nuisance.stages:
                stage = self.trial.stages[index]
                for own, scale in zip(slope, stage.weight * self._resid(index)):
                    own[self.trial.slices[index]] = stage.x @ (scale * nuisance.log_slope).T
            corrections.append((slope, nuisance.influence))
        return corrections

    def _cluster_meat(self, corrections: list[tuple[Array, Array]]) -> Array:
        trial, size = self.trial, self.trial.n_clusters
        assert trial.cluster is not None
        stages = []
        for index, ols in enumerate(self._stages):
            own = cluster_scores(trial, index, self._resid(index), self._cov_type in ("HC2", "HC3"))
            if self._cov_type == "HC1":
                nobs = ols.normal.nobs[0]
                own *= np.sqrt(size / (size - 1) * (nobs - 1) / (nobs - len(ols.stage.x)))
            stages.append(own)
        scores = np.concatenate(stages, axis=1)
        for correction, influence in corrections:
            scores += correction @ sum_by(trial.cluster, influence, size)
        return scores @ transpose(scores)
