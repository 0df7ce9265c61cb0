"""The sandwich covariance of all stages' coefficients, for several fits at once.

The stages' estimating equations form one system. A stage's equation depends on later stages
through its pseudo-outcome, so the bread is block triangular. The penalty's curvature is left
out of it. Everything here is on the stages' orthonormal columns.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

import numpy as np

from pqstats.arrays import Array, blocks, transpose
from pqstats.estimation.arms import shares
from pqstats.estimation.recursion import StageFit
from pqstats.inference.block import Block
from pqstats.inference.clusters import cluster_meat
from pqstats.inference.satterthwaite import OutcomeWeights, inflation


class Sandwich:
    """Covariances for each of `fits`, of which number `plain` is the unpenalized one.

    Attributes
    ----------
    covariance, floor : (studies, fits, terms, terms)
        The sandwich, and what it would be if outcomes had a constant variance within each stage.
    leveraged : (studies, terms, terms)
        The unpenalized sandwich with each row weighted by (1 - mean leverage)/(1 - leverage).
    bread : (studies, terms, terms)
        The unpenalized fit's inverse Jacobian.
    carried : list of (studies, earlier terms, tailoring terms)
        Per stage, the earlier equations' moments with its tailoring variables.
    """

    def __init__(
        self, fits: list[list[StageFit]], plain: int, observed: bool, cov_type: str
    ) -> None:
        self._fits, self._plain = fits, fits[plain]
        self._observed, self._cov_type = observed, cov_type
        sample = fits[plain][0].ols.sample
        self.trial = trial = sample.trial
        studies, size = len(sample.count), trial.slices[-1].stop
        self._size, self._parts = size, blocks(trial.n_cells, studies * size, least=1024)
        # The first two hold their meat until `_apply_bread`. All fits share the floor's, in 0.
        self.covariance, self.floor, jacobian = (
            np.zeros((studies, len(fits), size, size)) for _ in range(3)
        )
        self.leveraged, self._plain_index = np.zeros((studies, size, size)), plain
        self.carried = [
            np.zeros((studies, own.start, stage.choice.tailoring.shape[-2]))
            for stage, own in zip(trial.stages[1:], trial.slices[1:])
        ]
        for stage, own in zip(self._plain, trial.slices):
            jacobian[..., own, own] = stage.ols.normal.gram[:, None]
        corrections = self._nuisance_corrections()
        self._inflation: list[Array] = []
        for block in self._blocks():
            self._add_jacobian(block, jacobian)
            self._add_meat(block, corrections)
            self._inflation.append(inflation(block.at_last_stage(block.leverage)))
        if trial.cluster is not None:
            self.covariance[0] = cluster_meat(fits, corrections, cov_type)
        for fit in reversed(range(len(fits))):
            bread = np.linalg.inv(jacobian[:, fit])
            self._apply_bread(fit, bread)
            if fit == plain:
                self.bread: Array = bread
                self.leveraged = bread @ self.leveraged @ transpose(bread)

    def reliance(self) -> Iterator[OutcomeWeights]:
        """For each block of cells, how the estimating equations move with the outcomes."""
        cluster = self.trial.cluster
        for block, inflated in zip(self._blocks(), self._inflation):
            own = None if cluster is None else cluster[block.part]
            yield OutcomeWeights(block.scaled(block.reach), block.count, inflated, own)

    def _blocks(self) -> Iterable[Block]:
        if len(self._parts) == 1:
            return self._only_block
        return (Block(self._plain, part) for part in self._parts)

    @cached_property
    def _only_block(self) -> list[Block]:
        return [Block(self._plain, slice(None))]

    def _add_jacobian(self, block: Block, jacobian: Array) -> None:
        """Add the slopes of earlier stages' equations in later stages' coefficients."""
        part, weighted = block.part, block.scaled(block.weight[:-1] * block.count)
        for index, moments in enumerate(self.carried, 1):
            stage, own = self.trial.stages[index], self.trial.slices[index]
            choice, eligible = stage.choice, stage.eligible[..., None, part]
            earlier = weighted[:, : own.start]
            tailoring = choice.on_cells(choice.tailoring, part) * eligible
            moments += earlier @ transpose(tailoring)
            policies = np.array([choice.on_cells(fit[index].policy, part) for fit in self._fits])
            switch = shares(policies) - choice.coding.indicators(choice.arm[..., part])
            slope = earlier @ transpose(choice.coding.columns(tailoring, switch))
            slopes = jacobian[..., : own.start, own].swapaxes(0, 1)
            slopes -= slope @ stage.basis[..., stage.n_main :, :]
            if not self._observed:
                slopes -= earlier @ transpose(block.x[index])
                earlier *= ~eligible

    def _add_meat(self, block: Block, corrections: list[tuple[Array, Array]]) -> None:
        self.floor[:, 0] += block.meat(block.floor_scale())
        if self.trial.cluster is not None:
            return
        extra = np.sqrt(block.relative_inflation)
        for fit, scale in enumerate(block.scales(self._fits, self._cov_type)):
            if fit < len(self._fits):
                shifts = [(slope[fit], influence) for slope, influence in corrections]
                self.covariance[:, fit] += block.meat(scale, shifts)
                if fit == self._plain_index:
                    self.leveraged += block.meat(scale * extra, shifts)
            else:
                # The spread within cells is the same for every fit.
                self.covariance += block.meat(scale)[:, None]
                self.leveraged += block.meat(scale * extra)

    def _apply_bread(self, fit: int, bread: Array) -> None:
        self.covariance[:, fit] = bread @ self.covariance[:, fit] @ transpose(bread)
        self.floor[:, fit] = bread @ self.floor[:, 0] @ transpose(bread)

    def _nuisance_corrections(self) -> list[tuple[Array, Array]]:
        """For each probability model, the equations' slope in its parameters, and its influence."""
        corrections = []
        for nuisance in self.trial.nuisances:
            slope = np.zeros((len(self._fits), self._size, len(nuisance.influence)))
            for index, part in product(nuisance.stages, self._parts):
                stage, own = self.trial.stages[index], self.trial.slices[index]
                resid = np.array([fit[index].resid(part) for fit in self._fits])
                scaled = stage.weight[part] * resid * nuisance.log_slope[:, part]
                slope[:, own] += stage.x[:, part] @ transpose(scaled)
            corrections.append((slope, nuisance.influence))
        return corrections
