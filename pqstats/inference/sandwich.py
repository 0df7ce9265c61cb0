"""The sandwich covariance of all stages' coefficients, for several fits of one study at once.

The stages' estimating equations are stacked. A stage's equation depends on later stages
through its pseudo-outcome, so the bread is block triangular. The penalty's curvature is left
out of it. Everything here is on the stages' orthonormal columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pqstats.arrays import Array, blocks, sum_by, transpose
from pqstats.estimation.recursion import StageFit
from pqstats.estimation.trial import Trial
from pqstats.inference.clusters import cluster_scores
from pqstats.inference.freedom import Reliance, inflation


class Sandwich:
    """Covariances for each of `fits`, of which number `plain` is the unpenalized one."""

    def __init__(
        self, trial: Trial, fits: list[list[StageFit]], plain: int, observed: bool, cov_type: str
    ) -> None:
        self.trial, self._fits, self._observed, self._cov_type = trial, fits, observed, cov_type
        self.plain = plain
        self._stages = [fit.ols for fit in fits[plain]]
        self._stage_of = np.repeat(np.arange(len(trial.stages)), [len(s.x) for s in trial.stages])
        self._size = len(self._stage_of)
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
                scores = scale.take(self._stage_of, axis=0)
                scores *= block.x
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
                block.x * (block.weight * block.reach).take(self._stage_of, axis=0),
                block.count,
                block.at_last_stage(block.inflation),
                None if cluster is None else cluster[block.part],
            )

    def _blocks(self) -> Iterator[_Block] | list[_Block]:
        parts = blocks(len(self.trial.count), self._size, least=1024)
        if len(parts) == 1:
            return self._only_block
        return (_Block(self.trial, self._fits[self.plain], part) for part in parts)

    @cached_property
    def _only_block(self) -> list[_Block]:
        return [_Block(self.trial, self._fits[self.plain], slice(None))]

    def _bread(self) -> tuple[Array, list[Array]]:
        """The inverse Jacobian, and per stage the earlier equations' moments with its tailoring."""
        trial, slices = self.trial, self.trial.slices
        jacobian = np.zeros((len(self._fits), self._size, self._size))
        for ols, own in zip(self._stages, slices):
            jacobian[:, own, own] = ols.normal.gram
        later = list(enumerate(trial.stages))[1:]
        carried = [np.zeros((slices[i].start, len(s.choice.tailoring))) for i, s in later]
        for block in self._blocks():
            part, before = block.part, slice(slices[-1].start)
            weighted = block.x[before] * (block.weight * block.count)[self._stage_of[before]]
            for (index, stage), moments in zip(later, carried):
                choice, own = stage.choice, slices[index]
                profile = choice.profile[part]
                tailoring = choice.tailoring.take(profile, axis=1) * stage.eligible[part]
                switch = np.array(
                    [fit[index].policy[0].take(profile, axis=1) for fit in self._fits]
                )
                switch -= choice.coding.indicators(choice.arm[part])
                earlier = weighted[: own.start]
                slope = earlier @ transpose(choice.coding.columns(tailoring, switch))
                jacobian[:, : own.start, own] -= slope @ stage.basis[stage.n_main :]
                moments += earlier @ tailoring.T
                if not self._observed:
                    jacobian[:, : own.start, own] -= earlier @ block.x[own].T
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


class _Block:
    """Some cells of all stages. Arrays are (stages, cells), but for the stacked `x`."""

    def __init__(self, trial: Trial, plain: list[StageFit], part: slice) -> None:
        self._trial, self._plain, self.part = trial, plain, part
        self.x = np.concatenate([stage.x[:, part] for stage in trial.stages])
        self.weight = np.array([stage.weight[part] for stage in trial.stages])
        self.count = trial.count[part]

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
        own = [self.x[rows] for rows in self._trial.slices]
        return inflation(self.weight * np.array([np.einsum("ic,ic->c", x, x) for x in own]))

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
