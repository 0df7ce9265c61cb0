"""Regimes and the way arms were assigned, as arrays over a study's rows."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.design.arguments import per_stage
from pqstats.design.arms import arm_position
from pqstats.design.build import Design
from pqstats.design.cells import Codes, combine, exact_codes
from pqstats.design.columns import Column
from pqstats.design.table import Subset, Table
from pqstats.errors import DataError, listing, located
from pqstats.estimation.trial import Nuisance
from pqstats.inference.regimes import Assignment

Regime = dict[int, Array]
MAX_REGIMES = 128
# Shares are taken within finer strata only where each open arm has this many patients in each.
SMALLEST_CELL = 2


class RegimeDesign:
    """The study with a cell per row. `by` names each stage's strata of randomisation."""

    def __init__(self, design: Design, table: Table, by: Any) -> None:
        self._design, self._table, self.trial = design, table, design.trial.unmerged()
        self._numbers = range(1, len(design.coders) + 1)
        self._rows = {k: Subset(table, design.chosen[k - 1]) for k in self._numbers}
        self._by: dict[int, list[Column]] = {}
        for number, names in zip(self._numbers, per_stage("by", by, len(design.coders))):
            with located(f"Stage {number}"):
                names = [names] if isinstance(names, str) else names or []
                self._by[number] = [self._stratifier(number, name) for name in names]

    def assignments(self) -> list[Assignment]:
        return [self._assignment(number) for number in self._numbers]

    def regime(self, rules: Any) -> Regime:
        """Read an entry per stage: an arm, an arm per row, or a function of the data."""
        regime, following = {}, self.trial.stages[0].eligible
        for number, rule in zip(
            self._numbers, per_stage("A regime", rules, len(self._numbers), optional=False)
        ):
            with located(f"Stage {number}"):
                stage, coder = self.trial.stages[number], self._design.coders[number - 1]
                arm = self._on_trial(number, self._arms(number, rule))
                usable = (arm >= 0) & stage.choice.is_open[arm, stage.choice.profile_numbers]
                if (stuck := following & stage.eligible & ~usable).any():
                    row = int(stuck.argmax())
                    what = (
                        "no arm" if arm[row] < 0 else f"{coder.arms[arm[row]]!r}, which was closed,"
                    )
                    raise DataError(
                        f"the regime gives {what} to row "
                        f"{self._table.label(int(np.flatnonzero(self._design.kept)[row]))!r}. "
                        "Give an open arm to everyone who had a choice."
                    )
                # A patient who has already left the regime counts for nothing under it.
                regime[number] = np.where(usable, arm, stage.choice.arm)
                following = following & ((regime[number] == stage.choice.arm) | ~stage.eligible)
                if not following.any():
                    raise DataError("nobody followed the regime this far, so its value is unknown.")
        return regime

    def embedded(self) -> dict[str, Regime]:
        """Every regime with followers that gives one arm to each stratum and set of open arms."""
        partial: list[tuple[list[str], Regime, Array]] = [([], {}, self.trial.stages[0].eligible)]
        for number in self._numbers:
            stage, coder = self.trial.stages[number], self._design.coders[number - 1]
            given, by = stage.choice.arm, self._by[number]
            group, size = self._strata(number, [(c.values, len(c.labels or ())) for c in by])
            longer: list[tuple[list[str], Regime, Array]] = []
            for words, regime, following in partial:
                active = following & stage.eligible
                seen = np.zeros((size, len(coder.arms)), dtype=bool)
                seen[group[active], given[active]] = True
                groups = np.flatnonzero(seen.any(axis=1))
                if len(longer) + np.prod(seen[groups].sum(axis=1), dtype=float) > MAX_REGIMES:
                    raise DataError(
                        f"The trial embeds more than the limit of {MAX_REGIMES} regimes. Use fewer "
                        "columns in by, or name the regimes of interest in regime_values."
                    )
                conditions = self._describe(
                    number, [(active & (group == g)).argmax() for g in groups]
                )
                for arms in product(*(np.flatnonzero(seen[g]) for g in groups)):
                    lookup = np.full(size, -1)
                    lookup[groups] = arms
                    arm = np.where(lookup[group] >= 0, lookup[group], given)
                    rules = [f"{coder.arms[a]}{where}" for a, where in zip(arms, conditions)]
                    rules = [str(coder.arms[arms[0]])] if len(set(arms)) == 1 else rules
                    text = [f"{coder.treatment} = {', '.join(rules)}"] if rules else []
                    stays = following & ((arm == given) | ~stage.eligible)
                    longer.append((words + text, {**regime, number: arm}, stays))
            partial = longer
        return {"; ".join(words): regime for words, regime, _ in partial}

    def _describe(self, number: int, rows: list[Any]) -> list[str]:
        """For one row of each group, the values that tell its group from the others."""
        coder, eligible = self._design.coders[number - 1], self.trial.stages[number].eligible
        deciding = [name for rule in coder.open_arms.conditions.values() for name in rule.columns]
        names = dict.fromkeys([column.name for column in self._by[number]] + deciding)
        places = (eligible.cumsum() - 1)[rows].astype(int)
        parts = []
        for name in names:
            column = self._rows[number][name].take(places).as_categories()
            if len(labels := column.labels or []) > 1:
                parts.append([f"{name} = {labels[code]}" for code in column.values])
        return [f" if {' and '.join(own)}" for own in zip(*parts)] or [""] * len(rows)

    def _stratifier(self, number: int, name: str) -> Column:
        column = self._rows[number][name].as_categories()
        if column.missing is not None:
            label = self._rows[number].label(int(column.missing.argmax()))
            raise DataError(f"by={name!r} is missing in row {label!r}. Fill it in.")
        return column

    def _arms(self, number: int, rule: Any) -> Array:
        coder, rows = self._design.coders[number - 1], self._rows[number]
        if callable(rule):
            rule = rule(self._table.frame())
        if np.ndim(rule) == 0:
            return np.full(rows.size, arm_position(rule, coder.arms, coder.treatment))
        column = self._table.aligned("the regime", rule).take(rows.positions)
        return column.recoded(coder.arms).values

    def _on_trial(self, number: int, values: Array) -> Array:
        return spread(values, self.trial.stages[number].eligible)

    def _strata(self, number: int, parts: list[Codes]) -> Codes:
        stage = self.trial.stages[number]
        is_open = stage.choice.is_open[:, stage.choice.profile_numbers[stage.eligible]]
        key, size = combine([*parts, *((arm, 2) for arm in is_open)], self._rows[number].size)
        return self._on_trial(number, key), size

    def _assignment(self, number: int) -> Assignment:
        design, rows, stage = self._design, self._rows[number], self.trial.stages[number]
        choice, who = stage.choice, stage.eligible
        if (propensity := design.propensities[number - 1]) is not None:
            given = spread(propensity.probability[choice.arm[who], np.arange(rows.size)], who, 1)
            models = [
                Nuisance(
                    spread(m.influence(rows.size), who), spread(m.score(rows.size), who), (number,)
                )
                for m in propensity.models
            ]
            return Assignment(given, models=models)

        def codes(names: list[str]) -> list[Codes]:
            return [exact_codes(rows[name].values) for name in names]

        by = [column.name for column in self._by[number]]
        earlier = [coder.treatment for coder in design.coders[: number - 1]]
        tailoring = design.coders[number - 1].tailoring_columns
        discrete = [name for name in tailoring if rows[name].repeats and rows[name].missing is None]
        candidates = [(by + earlier + discrete, SMALLEST_CELL), (by + earlier, 1), (by, 1), ([], 1)]
        for names, least in candidates[: 3 if by else 4]:
            stratum, size = self._strata(number, [(c + 1, k + 1) for c, k in codes(names)])
            counts = np.zeros((choice.coding.n_arms, size), dtype=int)
            np.add.at(counts, (choice.arm[who], stratum[who]), 1)
            if (counts[:, stratum[who]] >= least)[
                choice.is_open[:, choice.profile_numbers[who]]
            ].all():
                return Assignment.from_shares(self.trial, number, stratum)
        raise DataError(
            f"Stage {number}: an open arm was given to nobody in some group"
            f"{' of ' + listing(by) if by else ''}, so its probability is unknown. Use fewer "
            "columns in by, or give propensity or available."
        )
