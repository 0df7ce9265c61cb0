"""What a stage learned from the study, and its use on other rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.expressions import Expression, missing_any
from pqstats.data.factors import Factor
from pqstats.data.formulas import Term, factor_names
from pqstats.data.matrices import Layout, lay_out
from pqstats.data.table import Subset
from pqstats.data.text import value_of
from pqstats.design.arms import OpenArms
from pqstats.errors import DataError, warn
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

    @property
    def expressions(self) -> list[Expression]:
        tests = [test for rule in self.open_arms.conditions.values() for test in rule.tests]
        return [factor.expression for factor in self.factors.values()] + tests

    def columns(self, with_main: bool) -> list[str]:
        """The columns that encoding reads."""
        factors = self._factors(with_main).values()
        return self.tailoring_columns + [x for factor in factors for x in factor.expression.columns]

    def encode_new(self, rows: Subset, with_main: bool = False) -> Encoded:
        """Encode those of some new rows that have every input."""
        factors = self._factors(with_main)
        leaves = [leaf for rule in self.open_arms.conditions.values() for leaf in rule.leaves]
        unfixed = [name for name, factor in factors.items() if not factor.by_row]
        for name in unfixed + [leaf.text for leaf in leaves if not leaf.by_row]:
            raise DataError(
                f"{name!r} depends on the other rows, so it would mean something else on new "
                "data. Refit with center() or standardize(), or with a fixed number in its place."
            )
        gaps = missing_any([factor.expression for factor in factors.values()], rows.table)
        rows = rows.where(~gaps[rows.mask])
        for name, levels in self.open_arms.levels.items():
            rows[name].recoded(levels)
        return self.encode(rows, with_main)

    def encode(self, rows: Subset, with_main: bool = False) -> Encoded:
        """Encode rows that have every term's inputs, without those that can have no answer."""
        is_open, known = self.open_arms.evaluate(rows, len(self.arms))
        known &= is_open.any(axis=0)
        rows, is_open = rows.where(known), is_open.compress(known, axis=1)
        if not rows.size:
            main = np.empty((len(self.main_names), 0))
            return Encoded(rows, np.empty((len(self.tailoring_names), 0)), is_open, main)
        columns = {}
        for name, factor in self._factors(with_main).items():
            columns[name], inside = factor.evaluate_in_range(rows)
            if not inside.all():
                warn(
                    f"{np.count_nonzero(~inside):,} of {rows.size:,} rows lie outside the range of "
                    f"{name!r} and get no answer; the first is {rows.label(int(inside.argmin()))!r}"
                    ". Refit with wider lower_bound and upper_bound, or with cr().",
                    UserWarning,
                )
                return self.encode(rows.where(inside), with_main)
        if with_main not in self._layouts:
            found = lay_out(columns, self.tailoring, *([self.main] if with_main else []))
            self._layouts[with_main] = [layout.on({}) for layout in found]
        layouts = [layout.on(columns) for layout in self._layouts[with_main]]
        main = np.empty((0, rows.size))
        if with_main:
            main = _named(layouts[1], rows.size, self.main_names)
        return Encoded(rows, _named(layouts[0], rows.size, self.tailoring_names), is_open, main)

    @cached_property
    def _layouts(self) -> dict[bool, list[Layout]]:
        """With and without main effects. patsy's coding is half the cost of one new patient."""
        return {}

    def _factors(self, with_main: bool) -> dict[str, Factor]:
        names = factor_names(self.tailoring, self.main if with_main else [])
        return {name: self.factors[name] for name in names}


def _named(layout: Layout, size: int, names: list[str]) -> Array:
    """The layout's columns of these `names`, and zeros for any that it lacks."""
    matrix = layout.matrix(size)
    if layout.names == names:
        return matrix
    place = {name: index for index, name in enumerate(layout.names)}
    return np.vstack([matrix, np.zeros(size)])[[place.get(name, -1) for name in names]]


def effect_names(treatment: str, arms: list[Any], tailoring_names: list[str]) -> list[str]:
    is_sign = [value_of(arm) for arm in arms] == [-1, 1]
    codes = [treatment] if is_sign else [f"{treatment}[S.{arm}]" for arm in arms[1:]]
    return [
        code if name == "Intercept" else f"{code}:{name}"
        for name in tailoring_names
        for code in codes
    ]
