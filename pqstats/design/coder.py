"""What a stage learned from the study, and its use on other rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.columns import Column
from pqstats.data.factors import Factor
from pqstats.data.formulas import Term, factor_names
from pqstats.data.matrices import lay_out
from pqstats.data.table import Subset, Table
from pqstats.design.arms import OpenArms
from pqstats.errors import DataError
from pqstats.estimation.arms import ArmCoding


@dataclass
class Encoded:
    """The rows that have every input, and their design columns."""

    rows: Subset
    tailoring: Array  # (tailoring terms, rows)
    is_open: Array  # (arms, rows)
    main: Array  # (main terms, rows), where asked for


@dataclass
class StageCoder:
    treatment: str
    arms: list[Any]
    main: list[Term]
    tailoring: list[Term]
    factors: dict[str, Factor]
    open_arms: OpenArms
    main_names: list[str]
    tailoring_names: list[str]
    kept: list[int]  # see ArmCoding
    # The columns that a recommendation depends on, each with its values; none if continuous.
    tailoring_values: dict[str, list[Any]]

    @cached_property
    def coding(self) -> ArmCoding:
        return ArmCoding(len(self.arms), len(self.tailoring_names), np.array(self.kept, dtype=int))

    @cached_property
    def names(self) -> list[str]:
        effects = effect_names(self.treatment, self.arms, self.tailoring_names)
        return self.main_names + [effects[index] for index in self.kept]

    @property
    def tailoring_columns(self) -> list[str]:
        return list(self.tailoring_values)

    @property
    def continuous(self) -> bool:
        return not all(self.tailoring_values.values())

    def encode(self, table: Table, within: Array | None = None, with_main: bool = False) -> Encoded:
        """Encode new data, or the study's own rows where `within` marks them."""
        term_lists = [self.tailoring, self.main] if with_main else [self.tailoring]
        usable = ~table.missing(self._columns(*term_lists)) if within is None else within.copy()
        is_open, known = self.open_arms.evaluate(Subset(table, usable), len(self.arms))
        known &= is_open.any(axis=0)
        usable[usable] = known
        rows = Subset(table, usable)
        if not rows.size:
            main = np.empty((len(self.main_names), 0))
            return Encoded(rows, np.empty((len(self.tailoring_names), 0)), is_open[:, :0], main)
        columns = {
            name: self._evaluate(name, rows, within is None) for name in factor_names(*term_lists)
        }
        layouts = lay_out(columns, *term_lists)
        main = np.empty((0, rows.size))
        if with_main:
            main = layouts[1].matrix(rows.size)
            if layouts[1].names != self.main_names:
                main = main[[layouts[1].names.index(name) for name in self.main_names]]
        return Encoded(rows, layouts[0].matrix(rows.size), is_open.compress(known, axis=1), main)

    def _columns(self, *term_lists: list[Term]) -> list[str]:
        expressions = [self.factors[name].expression for name in factor_names(*term_lists)]
        return [column for expression in expressions for column in expression.columns]

    def _evaluate(self, name: str, rows: Subset, is_new: bool) -> Column:
        if is_new and not self.factors[name].by_row:
            raise DataError(
                f"{name!r} depends on the other rows, so it would mean something else on new "
                "data. Refit with center() or standardize(), or with a fixed number in its place."
            )
        return self.factors[name].evaluate(rows)


def effect_names(treatment: str, arms: list[Any], tailoring_names: list[str]) -> list[str]:
    codes = [treatment] if arms == [-1, 1] else [f"{treatment}[S.{arm}]" for arm in arms[1:]]
    return [
        code if name == "Intercept" else f"{code}:{name}"
        for name in tailoring_names
        for code in codes
    ]
