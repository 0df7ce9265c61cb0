"""A fitted stage as a decision: the best arm for each tailoring profile, and how sure that is.

Profiles lie on the last axis: `tailoring` is (tailoring terms, profiles), and masks over the
arms are (arms, profiles).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pqstats.arrays import Array, blocks
from pqstats.data.columns import Column
from pqstats.data.table import Table
from pqstats.design.closed_arms import codes_of
from pqstats.design.coder import Encoded, StageCoder
from pqstats.errors import DataError, listing
from pqstats.estimation.arms import best_arms, recommended_arm
from pqstats.grouping import combine, representatives
from pqstats.inference.params_only import NO_FULL_FIT
from pqstats.record import Fit, StageRecord
from pqstats.study import Study

# About how many numbers the interval of one contrast keeps at a time.
INTERVAL_WORKSPACE = 8


@dataclass(frozen=True)
class Decision:
    """The rule that `fit` gives at the stage of this `number`."""

    study: Study
    fit: Fit
    number: int
    hypothetical: bool = False  # whether its data are points of a grid, and no patients
    kept_only: bool = False  # whether it reads only the variables that selection kept

    @property
    def record(self) -> StageRecord:
        return self.fit.stages[self.number - 1]

    @property
    def coder(self) -> StageCoder:
        return self.record.kept_coder if self.kept_only else self.record.coder

    @property
    def rule(self) -> Decision:
        """The same decision on as few variables as it needs. That can leave it no intervals."""
        return self if self.record.kept is None else replace(self, kept_only=True)

    @property
    def has_intervals(self) -> bool:
        """They rest on the unpenalized fit, and so on every variable."""
        return not (self.kept_only or self.fit.is_wide)

    def absent(self, data: Any, with_main: bool = False) -> list[str]:
        """The variables that selection dropped, and that `data` lacks."""
        if data is None or self.record.kept is None or self.kept_only:
            return []
        table = Table.of(data, self.study.schema)
        dropped = {*self.coder.columns(with_main)} - {*self.rule.coder.columns(with_main)}
        return sorted(name for name in dropped if name not in table)

    @property
    def sense(self) -> float:
        """1 where a higher outcome is better, and otherwise -1."""
        return 1.0 if self.study.spec.maximize else -1.0

    @cached_property
    def unpenalized(self) -> Decision:
        return replace(self, fit=self.fit.unpenalized())

    def encode(self, data: Any, with_main: bool = False) -> Encoded:
        """The columns of `data` or, where that is None, of the stage's own patients."""
        if absent := self.absent(data, with_main):
            raise DataError(
                f"data lacks {listing(absent)}. The rule does without them, but intervals rest on "
                "the fit of every term. Add them, or use recommend() without alpha, or effects()."
            )
        return self.study.encode(self.number, self.coder, data, with_main, self.hypothetical)

    def scores(self, tailoring: Array) -> Array:
        """Each arm's Q less the main effects."""
        psi = self.fit.inference.params[None, self.fit.effect_terms(self.number)]
        return self.coder.coding.arm_effects(tailoring, psi)[0]

    def merit(self, tailoring: Array) -> Array:
        """The `scores`, signed so that more is better."""
        return self.sense * self.scores(tailoring)

    def best(self, encoded: Encoded) -> Array:
        """Mark the open arms that tie for the best."""
        return best_arms(self.merit(encoded.tailoring), encoded.is_open, self.record.tie)

    def recommended(self, encoded: Encoded) -> Array:
        """Of the `best` arms, the one that the unpenalized fit favours.

        A selected fit goes by its own Q, so that no dropped variable has a say.
        """
        tiebreak = (self.unpenalized if self.record.kept is None else self).merit(encoded.tailoring)
        merit = self.merit(encoded.tailoring)
        return recommended_arm(merit, tiebreak, encoded.is_open, self.record.tie)

    def contenders(self, encoded: Encoded, alpha: float) -> Array:
        """Mark the `best` arms, and each open one whose interval leaves room for it to be best."""
        if not self.has_intervals:
            raise DataError(NO_FULL_FIT)
        first, profile = distinct_profiles(encoded)
        tailoring, leader = encoded.tailoring[:, first], self.recommended(encoded)[first]
        beaten = np.zeros((len(self.coder.arms), len(leader)), dtype=bool)
        for a, b in zip(self.coder.coding.first, self.coder.coding.second):
            led = np.flatnonzero((leader == a) | (leader == b))
            ends = self.sense * self.differences(a, b, tailoring[:, led], alpha)[2:]
            beaten[b, led] |= (leader[led] == a) & (ends > 0).all(axis=0)
            beaten[a, led] |= (leader[led] == b) & (ends < 0).all(axis=0)
        return self.best(encoded) | (encoded.is_open & ~beaten[:, profile])

    def differences(self, a: int, b: int, tailoring: Array, alpha: float) -> Array:
        """Q of arm `a` less Q of arm `b`: rows of estimates, SEs, lower ends and upper ends."""
        lift, terms = self.coder.coding.lift, self.fit.effect_terms(self.number)
        values = np.full((4, tailoring.shape[1]), np.nan)
        if not self.has_intervals:
            values[0] = np.subtract(*self.scores(tailoring)[[a, b]])
            return values
        for part in blocks(tailoring.shape[1], INTERVAL_WORKSPACE) if tailoring.size else ():
            contrasts = (lift[a] - lift[b]).T @ tailoring[:, part]
            values[:, part] = self.fit.inference.contrasts(contrasts, terms).with_interval(alpha)
        return values


def distinct_profiles(encoded: Encoded) -> tuple[Array | slice, Array | slice]:
    """A row of each profile, and each row's profile. Where most rows differ, each is its own."""
    repeats = [Column("", values).repeats for values in (*encoded.main, *encoded.tailoring)]
    if not (encoded.rows.size and all(repeats)):
        return slice(None), slice(None)
    open_arms = [(is_open, 2) for is_open in encoded.is_open if not is_open.all()]
    profile = combine([*filter(None, repeats), *open_arms], encoded.rows.size)
    return representatives(profile), profile[0]


def distinct_patients(
    coder: StageCoder, encoded: Encoded, whole: bool = False
) -> tuple[Encoded, Array]:
    """One of each kind of patient, and each row's kind. Where most differ, each is its own kind.

    Those of a kind agree in the tailoring variables or, for the `whole` regression, in all of it.
    """
    rows, size = encoded.rows, encoded.rows.size
    names = dict.fromkeys(coder.columns(whole) + [coder.treatment] * whole)
    tests = [leaf for rule in coder.open_arms.conditions.values() for leaf in rule.leaves]
    by_row = all(x.by_row for x in coder.factors.values()) and all(x.by_row for x in tests)
    if not (size and by_row and all(rows[name].repeats for name in names)):
        return encoded, np.arange(size)
    kind, count = combine((codes_of(rows[name]) for name in names), size)
    row = representatives((kind, count))
    chosen, is_chosen = np.sort(row), np.zeros(size, dtype=bool)
    is_chosen[row] = True
    parts = (values[:, chosen] for values in (encoded.tailoring, encoded.is_open, encoded.main))
    return Encoded(rows.where(is_chosen), *parts), chosen.searchsorted(row).take(kind)


def arms_given(coder: StageCoder, encoded: Encoded) -> Array:
    """The position of the arm that each row got, or -1 where that is missing."""
    return encoded.rows[coder.treatment].recoded(coder.arms).values


def regressors(coder: StageCoder, encoded: Encoded, arm: Array) -> Array:
    """The stage's design columns (terms, rows), with each row on its `arm`."""
    if not len(arm):
        return np.empty((len(coder.names), 0))
    effects = coder.coding.columns_of(encoded.tailoring, arm)
    return np.concatenate([encoded.main, effects])
