"""A model's formulas bound to its patients' rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import FALSE, TRUE
from pqstats.data.dtypes import recorded_type
from pqstats.data.schema import Schema
from pqstats.data.table import Subset, Table
from pqstats.design.arguments import per_stage, read_condition
from pqstats.design.coder import Encoded, StageCoder
from pqstats.design.spec import Spec
from pqstats.errors import DataError, DroppedRowsWarning, located, warn
from pqstats.preparation import Design, build


class Study:
    """A specification, and the table that it reads unless the rows were removed.

    Without a table it has the table's `schema`. `is_anonymous` says that the user removed the
    data, so that a saved file may hold no patient's value. A pooled fit's study has no table, but
    keeps the `imputed` studies until it is saved.
    """

    def __init__(
        self,
        spec: Spec,
        table: Table | None,
        schema: Schema | None = None,
        is_anonymous: bool = False,
        imputed: Sequence[Study] = (),
    ) -> None:
        self.spec, self._table, self._schema, self.is_anonymous = spec, table, schema, is_anonymous
        self.imputed = list(imputed)
        self._values_at_fit: dict[tuple[int, str], Array] = {}

    @classmethod
    def from_saved(cls, spec: Spec, rows: dict[str, Any] | None, schema: Schema | None) -> Study:
        """The study whose `saved_rows` these are."""
        if rows is None:
            return cls(spec, None, schema or {})
        table = Table(rows["columns"], rows["index"], list(rows["columns"]), {})
        table.given.update(rows["given"])
        return cls(spec, table)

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
        design = build(self.spec, self.table)
        self._values_at_fit = self._values_of_functions(design)
        return design

    @property
    def schema(self) -> Schema:
        """The type of each column that a stage's terms or conditions read."""
        if self._schema is None:
            treatments = [stage.treatment for stage in self.spec.stages]
            names = [*treatments, *(name for e in self.spec.expressions for name in e.columns)]
            self._schema = {
                name: recorded_type(self.table[name], name in treatments)
                for name in dict.fromkeys(names)
            }
            for name in (x for stage in self.spec.stages for x in stage.probability_columns):
                self._schema.setdefault(name, self.table[name].type)
        return self._schema

    def without_rows(self) -> Study:
        return Study(self.spec, None, self.schema, is_anonymous=True)

    def saved_rows(self) -> dict[str, Any]:
        """The index, and the columns that the model reads as the user gave them."""
        table, names = self.table, self.spec.columns
        given = {name: table.given[name] for name in names if name in table.given}
        return {"index": table.index, "columns": table.originals(names), "given": given}

    def encode(
        self,
        number: int,
        coder: StageCoder,
        data: Any,
        with_main: bool = False,
        hypothetical: bool = False,
    ) -> Encoded:
        """A stage's columns for `data` or, where that is None, for the stage's own patients.

        Rows of `data` that show a patient to be ineligible are left out, unless they are
        `hypothetical`, as the points of a grid are.
        """
        if not hypothetical:
            self._check_functions()
        with located(f"Stage {number}"):
            if data is None:
                return coder.encode(Subset(self.table, self.design.chosen[number - 1]), with_main)
            rows = Table.of(data, self.schema).everyone()
            if not hypothetical:
                rows = self._possibly_eligible(number, rows, coder.columns(with_main))
            return coder.encode_new(rows, with_main)

    def _possibly_eligible(self, number: int, rows: Subset, needed: list[str]) -> Subset:
        stage, table = self.spec.stages[number - 1], rows.table
        # A patient who awaits this treatment has none yet, which says nothing of eligibility.
        deciding = stage.eligible.columns if stage.eligible else []
        readable = [name for name in deciding if name in table and name != stage.treatment]
        earlier = [other.treatment for other in self.spec.stages[: number - 1]]
        self._check_arms(rows, [name for name in earlier if name in readable])
        if stage.eligible is not None:
            rows = rows.where(stage.eligible.truth(rows, readable) != FALSE)
        self._check_arms(rows, [name for name in earlier if name in needed])
        return rows

    def _check_arms(self, rows: Subset, treatments: list[str]) -> None:
        for name in treatments:
            if name in self.schema and (levels := self.schema[name].levels):
                rows[name].recoded(levels)

    def zero_profiles(self, zero: Any) -> dict[int, Array]:
        """By stage, the tailoring profiles of the subjects whom the oracle's `zero` names."""
        design, profiles = self.design, {}
        for number, who in enumerate(per_stage("zero", zero, len(design.coders)), 1):
            with located(f"Stage {number}"):
                if condition := read_condition(f"stage {number} zero", who, self.table, {}):
                    chosen, choice = design.chosen[number - 1], design.trial.stages[number].choice
                    marked = condition.truth(Subset(self.table, chosen)) == TRUE
                    profile = design.trial.on_patients(choice.profile_numbers[0])[
                        chosen[design.kept]
                    ]
                    profiles[number] = np.bincount(profile, marked, choice.n_profiles) > 0
        return profiles

    def _values_of_functions(self, design: Design) -> dict[tuple[int, str], Array]:
        """By stage and text, the terms and tests that call the user's own functions."""
        values = {}
        for number, (stage, coder) in enumerate(zip(self.spec.stages, design.coders), 1):
            chosen = partial(Subset, self.table, design.chosen[number - 1])
            for name, factor in coder.factors.items():
                if factor.expression.calls_own_function:
                    values[number, name] = factor.evaluate(chosen()).values
            for rule in stage.conditions:
                if any(test.calls_own_function for test in rule.tests):
                    rows = self.table.everyone() if rule is stage.eligible else chosen()
                    values[number, rule.text] = rule.truth(rows)
        return values

    def _check_functions(self) -> None:
        """Constants are copied at the fit, but a function reads its variables when it is called."""
        now = self._values_of_functions(self.design) if self._values_at_fit else {}
        for (number, name), values in now.items():
            if not np.array_equal(values, self._values_at_fit[number, name]):
                raise DataError(
                    f"Stage {number}: {name!r} no longer gives the values that were fitted, so a "
                    "variable that its function reads has changed. Restore it, or refit with it "
                    "as an argument, as in f(x, cut), which keeps its value."
                )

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
