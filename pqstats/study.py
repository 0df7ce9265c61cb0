"""A model's formulas bound to its patients' rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import TRUE
from pqstats.data.table import Subset, Table
from pqstats.design.arguments import per_stage, read_condition
from pqstats.design.coder import Encoded, StageCoder
from pqstats.design.spec import Spec
from pqstats.errors import DataError, DroppedRowsWarning, located, warn
from pqstats.preparation import Design, build


class Study:
    """A specification, and the table that it reads unless the rows were removed."""

    def __init__(self, spec: Spec, table: Table | None) -> None:
        self.spec, self._table = spec, table

    @property
    def has_rows(self) -> bool:
        return self._table is not None

    @property
    def table(self) -> Table:
        if self._table is None:
            raise DataError(
                "This needs the patients' rows, which a pooled fit or one with its data removed "
                "does not have. Pass data where the method takes it, or use the original fit."
            )
        return self._table

    @cached_property
    def design(self) -> Design:
        return build(self.spec, self.table)

    def without_rows(self) -> Study:
        return Study(self.spec, None)

    def encode(self, number: int, coder: StageCoder, data: Any, with_main: bool = False) -> Encoded:
        """A stage's columns for `data` or, where that is None, for the stage's own patients."""
        with located(f"Stage {number}"):
            if data is not None:
                return coder.encode(Table.of(data), None, with_main)
            return coder.encode(self.table, self.design.chosen[number - 1], with_main)

    def zero_profiles(self, zero: Any) -> dict[int, Array]:
        """By stage, the tailoring profiles of the subjects whom the oracle's `zero` names."""
        design, profiles = self.design, {}
        for number, who in enumerate(per_stage("zero", zero, len(design.coders)), 1):
            with located(f"Stage {number}"):
                if condition := read_condition(f"stage {number} zero", who, self.table, {}):
                    chosen, choice = design.chosen[number - 1], design.trial.stages[number].choice
                    marked = condition.truth(Subset(self.table, chosen)) == TRUE
                    profile = design.trial.on_rows(choice.profile_numbers)[chosen[design.kept]]
                    profiles[number] = np.bincount(profile, marked, choice.n_profiles) > 0
        return profiles

    def warn_of_dropped_rows(self) -> None:
        design, rows = self.design, self.design.rows
        dropped = len(design.kept) - np.count_nonzero(design.kept)
        if dropped:
            advice = "" if self.spec.missing == "ipw" else " See the options eligible and missing."
            warn(
                f"{dropped:,} of {len(design.kept):,} rows are incomplete and were left out of "
                f"every stage. Missing: {rows.describe_gaps(self.table)}.{advice}",
                DroppedRowsWarning,
            )
