"""A study's cells, split until their patients fare alike under every regime."""

from __future__ import annotations

from typing import Any

import numpy as np

from pqstats.arrays import Array, spread
from pqstats.data.columns import Column
from pqstats.data.table import Subset
from pqstats.design.arguments import per_stage
from pqstats.design.closed_arms import codes_of
from pqstats.errors import DataError, located
from pqstats.estimation.cells import Cells, worth_merging
from pqstats.grouping import Codes, combine, exact_codes, representatives
from pqstats.study import Study


class Strata:
    """Each cell is known by its first row.

    Parameters
    ----------
    by
        Per stage, the columns that randomisation was stratified by.
    apart : list of arrays (trial's rows,)
        More codes from 0, such as a regime's arms, in which a cell's rows must agree.

    Attributes
    ----------
    by, history, tailoring : dict of lists
        Per stage, the names of its strata, of earlier treatments and of discrete tailoring columns.
    first : (rows,)
        The first patient of each row's cell.
    """

    def __init__(self, study: Study, by: Any, apart: list[Array]) -> None:
        design, table = study.design, study.table
        self.design, self.numbers = design, range(1, len(design.coders) + 1)
        self._rows = {k: Subset(table, design.chosen[k - 1]) for k in self.numbers}
        self._kept = Subset(table, design.kept)
        self._columns: dict[tuple[int, str], Column] = {}
        self.by, self.history, self.tailoring = {}, {}, {}
        for k, names in zip(self.numbers, per_stage("by", by, len(design.coders))):
            rows = self._rows[k]
            self.by[k] = [names] if isinstance(names, str) else list(names or [])
            with located(f"Stage {k}"):
                for name in self.by[k]:
                    if any(name in stage.columns_to_come for stage in study.spec.stages[k - 1 :]):
                        raise DataError(
                            f"by={name!r} is not known before this decision. Name only what its "
                            "randomisation was stratified by, with an entry per stage."
                        )
                    _check_complete(rows, name)
            self.history[k] = [coder.treatment for coder in design.coders[: k - 1]]
            self.tailoring[k] = [
                name
                for name in design.coders[k - 1].tailoring_columns
                if rows[name].repeats and rows[name].missing is None
            ]
        if design.trial.cells is None:
            self.trial, self.first = design.trial, np.arange(design.trial.n_rows)
        else:
            self._split(apart)

    def column(self, number: int, name: str) -> Column:
        """A column's value in each of the stage's eligible cells."""
        if self.trial.cells is None:
            return self._rows[number][name]
        if (number, name) not in self._columns:
            cells = slice(self.trial.n_distinct)
            first = self.first[cells][self.trial.stages[number].eligible[0, cells]]
            self._columns[number, name] = self._kept[name].take(first)
        return self._columns[number, name]

    def label(self, rows: Array) -> Any:
        """The user's label of the first patient in any of these `rows`, a mask."""
        return self._kept.label(self.first[rows].min())

    def groups(self, number: int, parts: list[Codes]) -> Codes:
        """Number the cells by their open arms, and by these codes of the eligible ones."""
        stage = self.trial.stages[number]
        cells = slice(self.trial.n_distinct)
        eligible = stage.eligible[0, cells]
        is_open = stage.choice.on_rows(stage.choice.is_open, cells)[0].compress(eligible, axis=1)
        key, size = combine([*parts, *((arm, 2) for arm in is_open)], is_open.shape[1])
        key = spread(key, eligible)
        return key if self.trial.cells is None else self.trial.cells.on_rows(key), size

    def _split(self, apart: list[Array]) -> None:
        design, trial = self.design, self.design.trial
        assert trial.cells is not None
        parts = [(trial.cells.cell, trial.cells.size), *((c, int(c.max()) + 1) for c in apart)]
        columns: dict[Column, Array] = {}
        for k, rows in self._rows.items():
            names, who = self.by[k] + self.history[k] + self.tailoring[k], rows.mask[design.kept]
            columns.update({rows[name]: who for name in names})
            if (propensity := design.propensities[k - 1]) is not None:
                codes, count = exact_codes(propensity.given)
                parts.append((spread(codes, who), count))
        for column, who in columns.items():
            codes, count = codes_of(column)
            parts.append((spread(codes, who), count))
        cell, size = combine(parts, trial.n_patients)
        if not worth_merging(size, len(cell)):
            self.first = np.arange(len(cell))
            self.trial = trial.split(None, self.first)
            return
        first = len(cell) - 1 - representatives((cell[::-1], size))
        self.trial, self.first = trial, trial.cells.on_rows(first)
        if size > trial.cells.size:
            self.trial = trial.split(Cells(cell, size, trial.cells.rewards), self.first)


def _check_complete(rows: Subset, name: str) -> None:
    if (missing := rows[name].as_categories().missing) is not None:
        raise DataError(
            f"by={name!r} is missing in row {rows.label(int(missing.argmax()))!r}. Fill it in."
        )
