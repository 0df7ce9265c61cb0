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
                    _check_complete(rows, name)
            self.history[k] = [coder.treatment for coder in design.coders[: k - 1]]
            self.tailoring[k] = [
                name
                for name in design.coders[k - 1].tailoring_columns
                if rows[name].repeats and rows[name].missing is None
            ]
        if design.trial.cell is None:
            self.trial, self.first = design.trial, np.arange(design.trial.n_rows)
        else:
            self._split(apart)

    def groups(self, number: int, parts: list[Codes]) -> Codes:
        """Number the cells by their open arms, and by these codes of the stage's `rows`."""
        stage = self.trial.stages[number]
        is_open = stage.choice.on_cells(stage.choice.is_open).compress(stage.eligible, axis=1)
        key, size = combine([*parts, *((arm, 2) for arm in is_open)], self.rows[number].size)
        return spread(key, stage.eligible), size

    def _split(self, apart: list[Array]) -> None:
        design, trial = self.design, self.design.trial
        assert trial.cell is not None
        parts = [(trial.cell, trial.n_cells), *((codes, int(codes.max()) + 1) for codes in apart)]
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
        cell, distinct = pd.factorize(combine(parts, trial.n_rows)[0])
        self.first = np.maximum.accumulate(cell).searchsorted(np.arange(len(distinct)))
        self.trial = trial.split(cell, self.first)
        is_first = np.zeros(trial.n_rows, dtype=bool)
        is_first[self.first] = True
        is_first = spread(is_first, design.kept)
        self.rows = {k: Subset(rows.table, rows.mask & is_first) for k, rows in self.rows.items()}


def _check_complete(rows: Subset, name: str) -> None:
    if (missing := rows[name].as_categories().missing) is not None:
        raise DataError(
            f"by={name!r} is missing in row {rows.label(int(missing.argmax()))!r}. Fill it in."
        )
