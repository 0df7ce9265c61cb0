"""One stage's variables, read and checked on the rows that were given a choice."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.data.conditions import parse_condition
from pqstats.data.factors import learn
from pqstats.data.formulas import MAX_TERMS, factor_names
from pqstats.data.matrices import lay_out, width
from pqstats.data.table import Subset
from pqstats.data.text import quoted
from pqstats.design.arms import MAX_ARMS, OpenArms, arm_position, arm_sizes, read_arms
from pqstats.design.closed_arms import Absence, find_absences, is_discrete
from pqstats.design.spec import Spec
from pqstats.errors import DataError, listing
from pqstats.estimation.memory import StageShape
from pqstats.grouping import Codes

# Terms, and rows times terms, where selection works without the full fit: room for 1,000 variables
# and four arms. It holds several copies of the columns, made before it is known to be wanted.
MAX_CANDIDATES, MAX_CANDIDATE_VALUES = 5000, 25 * 10**6
OR_SELECT = "or choose among them with fit(select=True)"
# Probabilities are often typed to two digits, as 0.33 for each of three arms.
ROUNDED_BY = 0.0051


class StageData:
    """Stage `number`'s factors, arms and open arms on `rows`."""

    def __init__(self, model: Spec, number: int, rows: Subset) -> None:
        self._model, self._number = model, number
        self.spec, self.rows = model.stages[number - 1], rows
        spec = self.spec
        self.arms = read_arms(rows[spec.treatment])
        self.labels = self.arms.labels or []
        learned = {name: learn(expression, rows) for name, expression in spec.expressions.items()}
        self.factors = {name: pair[0] for name, pair in learned.items()}
        self.columns = {name: pair[1] for name, pair in learned.items()}
        self._check_levels()
        self.main, self.tailoring = lay_out(self.columns, spec.main, spec.tailoring)
        self.too_many_terms = self._check_size()
        self.known = self._known_probabilities()
        self.open_arms = self._open_arms()
        self.is_open = self._evaluate_open_arms()
        self.too_many_terms = self.too_many_terms or self._check_smallest_arm()

    @property
    def n_terms(self) -> int:
        return len(self.main.names) + len(self.tailoring.names) * (len(self.labels) - 1)

    def shape(self) -> StageShape:
        """What decides the fit's memory. The number of profiles is an upper bound."""
        codes, size = self.codes(tailoring_only=True), self.rows.size
        profiles = size if codes is None else min(size, prod(int(count) for _, count in codes))
        return StageShape(self.n_terms, len(self.labels), profiles)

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

    def open_arms_of(self, rows: Subset, given: Array) -> Array:
        """Which arms (arms, rows) were open to these rows. The arm `given` must be one."""
        is_open = self.open_arms.evaluate(rows, len(self.labels))[0]
        was_open = is_open[given, np.arange(rows.size)]
        if not was_open.all():
            row = int(was_open.argmin())
            arm = int(given[row])
            raise DataError(
                f"row {rows.label(row)!r} has {self.spec.treatment} = {self.labels[arm]!r}, "
                f"which is open only if {self.open_arms.conditions[arm].text}. Correct the row or "
                "available."
            )
        return is_open

    def _check_levels(self) -> None:
        """A factor with one level would make no column, and so vanish."""
        spec = self.spec
        for name in factor_names(spec.main, spec.tailoring, spec.propensity or []):
            if len(levels := self.columns[name].labels or ()) == 1:
                raise DataError(
                    f"the term {name!r} is constant: it is {listing(levels)} in every row used. "
                    "Correct it, or remove it."
                )

    def _check_size(self) -> str | None:
        """Why the stage needs selection, if it does. Raise if that could not fit it either."""
        terms, size = self.n_terms, self.rows.size
        if terms < size and terms <= MAX_TERMS:
            return None
        widest = max(self.columns, key=lambda name: width(self.columns[name]), default=None)
        levels = 0 if widest is None else width(self.columns[widest])
        problem = (
            f"but only {size:,} rows to fit them"
            if terms >= size
            else f"for {size:,} rows; the limit is {MAX_TERMS:,} terms"
        )
        cause = (
            f" {widest!r} alone makes {levels:,} columns: is it an ID?" if levels > MAX_ARMS else ""
        )
        message = f"the model has {terms:,} terms {problem}.{cause} Use fewer terms"
        if terms > MAX_CANDIDATES or terms * size > MAX_CANDIDATE_VALUES:
            raise DataError(
                f"{message}. Even select=True takes only {MAX_CANDIDATES:,} terms and "
                f"{MAX_CANDIDATE_VALUES:,} values."
            )
        if self._model.link is not None:
            raise DataError(
                f"{message}. With family={self._model.family!r}, select=True needs the fit of "
                "every term too; with least squares it does not."
            )
        if not self._can_select:
            raise DataError(f"{message}.")
        return f"Stage {self._number}: {message}, {OR_SELECT}."

    def _check_smallest_arm(self) -> str | None:
        """The same where one arm has too few rows, as it can well before the stage has."""
        counts, needed = arm_sizes(self.arms), len(self.tailoring.names)
        if counts.min() >= needed or self.is_open is not None or not self._can_select:
            return None
        # Without its main effect, a term borrows from the other arms.
        if not {*map(frozenset, self.spec.tailoring)} <= {*map(frozenset, self.spec.main)}:
            return None
        return (
            f"Stage {self._number}: treat gives each arm {needed:,} terms, but only "
            f"{counts.min():,} rows have {self.spec.treatment} = {self.labels[counts.argmin()]!r}. "
            f"Use fewer terms, {OR_SELECT}."
        )

    @property
    def _can_select(self) -> bool:
        """Whether selection could do without the fit of every term."""
        has_intercepts = () in self.spec.main and () in self.spec.tailoring
        return has_intercepts and self._model.link is None and self.rows.size > len(self.labels)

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
        good = (known >= 0).all(axis=0) & (np.abs(known.sum(axis=0) - 1) < ROUNDED_BY * len(known))
        if not (good & (given > 0)).all():
            row = int((good & (given > 0)).argmin())
            raise DataError(
                f"the probabilities in {listing(names)} are {known[:, row].tolist()} in row "
                f"{self.rows.label(row)!r}. They must add up to 1, with none negative and that of "
                "the arm given above 0."
            )
        return known / known.sum(axis=0)

    def _open_arms(self) -> OpenArms:
        spec, table = self.spec, self.rows.table
        if spec.available is not None:
            position = {
                arm: arm_position(arm, self.labels, spec.treatment) for arm in spec.available
            }
            return OpenArms({position[arm]: rule for arm, rule in spec.available.items()})
        if self.known is not None:
            names = self._probability_columns()
            closed = np.flatnonzero((self.known == 0).any(axis=1)).tolist()
            # Probabilities from beside the frame cannot be read for a new patient.
            if not any(names[arm] in table.given for arm in closed):
                texts = {arm: f"{quoted(names[arm])} > 0" for arm in closed}
                return OpenArms({k: parse_condition(text, table, {}) for k, text in texts.items()})
        absences = self._absences()
        if not all(absence.is_closed for absence in absences):
            raise self._in_doubt(absences)
        names = [name for absence in absences for name in absence.values]
        return OpenArms(
            {k: parse_condition(text, table, {}) for k, text in self._conditions(absences).items()},
            {name: self.rows[name].as_categories().labels or [] for name in names},
        )

    def _absences(self) -> list[Absence]:
        spec, groups = self.spec, self._model.groups
        earlier = [stage.treatment for stage in self._model.stages[: self._number - 1]]
        # A confounder that fixes the treatment is separation, which must not pass unnoticed.
        confounders = spec.columns_of(spec.propensity or [])
        others = {
            expression.columns[0]: self.rows[expression.columns[0]]
            for name, expression in spec.expressions.items()
            if expression.is_column
            and expression.columns[0] not in confounders
            and is_discrete(self.columns[name])
        }
        treatments = {name: self.rows[name] for name in earlier}
        clusters = None if groups is None else self.rows[groups]
        return find_absences(self.arms, treatments, others, clusters, self.known)

    def _conditions(self, absences: list[Absence]) -> dict[int, str]:
        return {
            arm: " and ".join(case.exclusion(self.rows) for case in absences if case.arm == arm)
            for arm in sorted({absence.arm for absence in absences})
        }

    def _in_doubt(self, absences: list[Absence]) -> DataError:
        # A band from pd.cut is named by its text, which can be pasted.
        names = [x if isinstance(x, str | int | float) else str(x) for x in self.labels]

        def argument(closed: list[Absence]) -> str:
            entries = [
                None if given is None else {arm: rule.text for arm, rule in given.items()}
                for given in (stage.available for stage in self._model.stages)
            ]
            conditions = self._conditions(closed).items()
            entries[self._number - 1] = {names[arm]: text for arm, text in conditions}
            return f"available={entries}"

        doubt = next(absence for absence in absences if not absence.is_closed)
        ((name, value),) = doubt.values.items()
        return DataError(
            f"nobody got {self.spec.treatment} = {self.labels[doubt.arm]!r} after {name} = "
            f"{value!r}, and the study is too small to tell design from chance.\n"
            f"If that is by design, pass {argument(absences)}\n"
            f"If it is by chance, pass {argument([case for case in absences if case.is_closed])}"
        )

    def _evaluate_open_arms(self) -> Array | None:
        if not self.open_arms.conditions and self.known is None:
            return None
        is_open = self.open_arms_of(self.rows, self.arms.values)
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
