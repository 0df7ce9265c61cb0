"""A study's cells, split until their patients fare alike under every regime."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array, spread
from pqstats.data.columns import Column
from pqstats.data.table import Subset, Table
from pqstats.design.arguments import per_stage
from pqstats.design.closed_arms import codes_of
from pqstats.errors import DataError, located
from pqstats.estimation.cells import Cells, worth_merging
from pqstats.grouping import Codes, combine, exact_codes
from pqstats.preparation import Design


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
    first : (cells,)
        Each cell's row in the trial.
    rows : dict of Subset
        Per stage, a row for each eligible cell.
    """

    def __init__(self, design: Design, table: Table, by: Any, apart: list[Array]) -> None:
        self.design, self.numbers = design, range(1, len(design.coders) + 1)
        self.rows = {k: Subset(table, design.chosen[k - 1]) for k in self.numbers}
        self.by, self.history, self.tailoring = {}, {}, {}
        for k, names in zip(self.numbers, per_stage("by", by, len(design.coders))):
            rows = self.rows[k]
            self.by[k] = [names] if isinstance(names, str) else list(names or [])
            with located(f"Stage {k}"):
                for name in self.by[k]:
                    if any(name == coder.treatment for coder in design.coders[k - 1 :]):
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

    def groups(self, number: int, parts: list[Codes]) -> Codes:
        """Number the cells by their open arms, and by these codes of the stage's `rows`."""
        stage = self.trial.stages[number]
        cells = slice(self.trial.n_distinct)
        eligible = stage.eligible[0, cells]
        is_open = stage.choice.on_rows(stage.choice.is_open, cells)[0].compress(eligible, axis=1)
        key, size = combine([*parts, *((arm, 2) for arm in is_open)], self.rows[number].size)
        key = spread(key, eligible)
        return key if self.trial.cells is None else self.trial.cells.on_rows(key), size

    def _split(self, apart: list[Array]) -> None:
        design, trial = self.design, self.design.trial
        assert trial.cells is not None
        parts = [(trial.cells.cell, trial.cells.size), *((c, int(c.max()) + 1) for c in apart)]
        columns: dict[Column, Array] = {}
        for k, rows in self.rows.items():
            names, who = self.by[k] + self.history[k] + self.tailoring[k], rows.mask[design.kept]
            columns.update({rows[name]: who for name in names})
            if (propensity := design.propensities[k - 1]) is not None:
                codes, count = exact_codes(propensity.given)
                parts.append((spread(codes, who), count))
        for column, who in columns.items():
            codes, count = codes_of(column)
            parts.append((spread(codes, who), count))
        # In order of appearance, so that the cells follow their first rows.
        cell, distinct = pd.factorize(combine(parts, trial.n_patients)[0])
        if not worth_merging(len(distinct), len(cell)):
            self.first = np.arange(len(cell))
            self.trial = trial.split(None, self.first)
            return
        cells = Cells(cell, len(distinct), trial.cells.rewards)
        self.first = cells.on_rows(np.maximum.accumulate(cell).searchsorted(np.arange(cells.size)))
        self.trial = trial.split(cells, self.first)
        is_first = np.zeros(trial.n_patients, dtype=bool)
        is_first[self.first] = True
        is_first = spread(is_first, design.kept)
        self.rows = {k: Subset(rows.table, rows.mask & is_first) for k, rows in self.rows.items()}


def _check_complete(rows: Subset, name: str) -> None:
    if (missing := rows[name].as_categories().missing) is not None:
        raise DataError(
            f"by={name!r} is missing in row {rows.label(int(missing.argmax()))!r}. Fill it in."
        )
