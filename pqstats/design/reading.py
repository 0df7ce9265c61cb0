"""One stage's variables, read and checked on the rows that were given a choice."""

from __future__ import annotations

from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import parse_condition
from pqstats.data.factors import learn
from pqstats.data.formulas import MAX_TERMS, factor_names
from pqstats.data.matrices import lay_out, width
from pqstats.data.table import Subset
from pqstats.design.arms import MAX_ARMS, OpenArms, arm_position, read_arms
from pqstats.design.closed_arms import infer_open_arms, is_discrete
from pqstats.design.spec import StageSpec
from pqstats.errors import DataError, listing
from pqstats.grouping import Codes

# Rows times terms at one stage: 8 GB of numbers.
MAX_VALUES = 10**9


class StageData:
    """A stage's factors, arms and open arms on `rows`. `earlier` names the earlier treatments."""

    def __init__(self, spec: StageSpec, rows: Subset, earlier: list[str]) -> None:
        self.spec, self.rows = spec, rows
        self.arms = read_arms(rows[spec.treatment])
        self.labels = self.arms.labels or []
        learned = {name: learn(expression, rows) for name, expression in spec.expressions.items()}
        self.factors = {name: pair[0] for name, pair in learned.items()}
        self.columns = {name: pair[1] for name, pair in learned.items()}
        self.main, self.tailoring = lay_out(self.columns, spec.main, spec.tailoring)
        self._check_size()
        self.known = self._known_probabilities()
        self.open_arms = self._open_arms(earlier)
        self.is_open = self._evaluate_open_arms()

    def codes(self, tailoring_only: bool = False) -> list[Codes] | None:
        """What tells rows apart, or None where a continuous variable makes most rows differ."""
        names = factor_names(self.spec.tailoring) if tailoring_only else self.columns
        parts = []
        for name in names:
            if (repeats := self.columns[name].repeats) is None:
                return None
            parts.append(repeats)
        if self.is_open is not None:
            parts += [(self.is_open[arm], 2) for arm in self.open_arms.conditions]
        return parts if tailoring_only else [*parts, (self.arms.values, len(self.labels))]

    def tailoring_values(self) -> dict[str, list[Any]]:
        """The columns that a recommendation depends on, with their values where those are few."""
        deciding = [name for rule in self.open_arms.conditions.values() for name in rule.columns]
        names = self.spec.columns_of(self.spec.tailoring) + deciding
        return {name: self.rows[name].few_values() for name in names}

    def _check_size(self) -> None:
        terms = len(self.main.names) + len(self.tailoring.names) * (len(self.labels) - 1)
        size = self.rows.size
        if terms < size and terms <= MAX_TERMS and terms * size <= MAX_VALUES:
            return
        widest = max(self.columns, key=lambda name: width(self.columns[name]), default=None)
        levels = 0 if widest is None else width(self.columns[widest])
        problem = (
            f"but only {size:,} rows to fit them"
            if terms >= size
            else f"for {size:,} rows; the limits are {MAX_TERMS:,} terms and {MAX_VALUES:,} values"
        )
        cause = (
            f" {widest!r} alone makes {levels:,} columns: is it an ID?" if levels > MAX_ARMS else ""
        )
        raise DataError(f"the model has {terms:,} terms {problem}.{cause} Use fewer terms.")

    def _probability_columns(self) -> list[str]:
        given = self.spec.probabilities or []
        if isinstance(given, dict):
            place = {arm: arm_position(arm, self.labels, self.spec.treatment) for arm in given}
            given = [given[arm] for arm in sorted(given, key=place.__getitem__)]
        if len(given) != len(self.labels):
            raise DataError(
                f"propensity has {len(given)} columns of probabilities. Give one for each arm, "
                f"in the order {listing(self.labels)}."
            )
        return given

    def _known_probabilities(self) -> Array | None:
        if self.spec.probabilities is None:
            return None
        names = self._probability_columns()
        known = np.array([self.rows[name].as_numbers().values for name in names], dtype=float)
        given = known[self.arms.values, np.arange(self.rows.size)]
        # Probabilities are often typed to two digits, as 0.33 for each of three arms.
        good = (known >= 0).all(axis=0) & (np.abs(known.sum(axis=0) - 1) < 0.0051 * len(known))
        if not (good & (given > 0)).all():
            row = int((good & (given > 0)).argmin())
            raise DataError(
                f"the probabilities in {listing(names)} are {known[:, row].tolist()} in row "
                f"{self.rows.label(row)!r}. They must add up to 1, with none negative and that of "
                "the arm given above 0."
            )
        return known / known.sum(axis=0)

    def _open_arms(self, earlier: list[str]) -> OpenArms:
        spec = self.spec
        if spec.available is not None:
            position = {
                arm: arm_position(arm, self.labels, spec.treatment) for arm in spec.available
            }
            return OpenArms({position[arm]: rule for arm, rule in spec.available.items()})
        names = [] if self.known is None else self._probability_columns()
        if self.known is not None and not any(name.startswith("<") for name in names):
            never = np.flatnonzero((self.known == 0).any(axis=1)).tolist()
            table = self.rows.table
            return OpenArms(
                {arm: parse_condition(f"`{names[arm]}` > 0", table, {}) for arm in never}
            )
        treatments = {
            name: self.rows[name].as_categories()
            if self.rows[name].repeats is None
            else self.rows[name]
            for name in earlier
            if self.rows[name].missing is None
        }
        # A confounder that fixes the treatment is separation, which must not pass unnoticed.
        confounders = spec.columns_of(spec.propensity or [])
        others = {
            expression.columns[0]: self.columns[name]
            for name, expression in spec.expressions.items()
            if expression.is_column
            and expression.columns[0] not in confounders
            and is_discrete(self.columns[name])
        }
        return infer_open_arms(self.arms, self.rows, treatments, others)

    def _evaluate_open_arms(self) -> Array | None:
        if not self.open_arms.conditions and self.known is None:
            return None
        is_open = self.open_arms.evaluate(self.rows, len(self.labels))[0]
        was_open = is_open[self.arms.values, np.arange(self.rows.size)]
        if not was_open.all():
            row = int(was_open.argmin())
            arm = int(self.arms.values[row])
            raise DataError(
                f"row {self.rows.label(row)!r} has {self.spec.treatment} = {self.labels[arm]!r}, "
                f"which is open only if {self.open_arms.conditions[arm].text}. Correct the row or "
                "available."
            )
        if self.known is not None and (is_open != (self.known > 0)).any():
            raise DataError(
                "an arm's known probability must be 0 just where that arm is closed. Say where "
                "each arm is open with available, or name the probabilities as columns of the data."
            )
        if not (is_open.sum(axis=0) > 1).any():
            raise DataError(
                f"{self.spec.treatment!r} is fixed by "
                f"{listing(self.open_arms.levels) or 'available'}, so the two are collinear and "
                "nobody had a choice. Check the column, or remove the stage."
            )
        return is_open if self.open_arms.conditions else None
