"""Advice as a short list of cases, over variables with few values and at most one continuous."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array, spread
from pqstats.design.coder import Encoded
from pqstats.errors import DataError
from pqstats.regimes.cutpoints import Cut, Line, stretches
from pqstats.regimes.decision import Decision

# Past these numbers a list of cases is too slow to search, or too long to read.
MOST_CASES, MOST_CASES_WITH_A_LINE, MOST_CLAUSES = 256, 16, 8
# Advice is a whole number with a bit for each arm that it names. These two name none.
NO_ADVICE, CANNOT_OCCUR = 0, -1
# Points at which to look for a change: this many evenly spaced, and as many among the patients.
GRID = 100
# No patient lies this many spreads from the rest, and further out rounding error decides.
FARTHEST = 1000
# Past the patients' range, the advice is checked at these multiples of their spread.
BEYOND = np.append(0.0, np.geomspace(0.01, FARTHEST, 50))
# Without patients the search runs over these distances from a centre, in steps of a quarter.
DISTANCES = np.geomspace(1e-9, 1e15, 250)
# Each step towards the centre leaves an eighth of the way, so these reach it from far off.
CENTRING_STEPS = 8
SPLINE = re.compile(r"\b(bs|cr|cc|te)\(")
# Sums, products and powers of a variable, which have no jump that such a search could miss.
ARITHMETIC = re.compile(r"(?:\b(?:I|center|standardize|scale)\(|(?<!\w)\(|[\w\s.+\-*/)])*")


@dataclass(frozen=True)
class OneOf:
    name: str
    values: list[Any]


@dataclass(frozen=True)
class Between:
    name: str
    lower: Cut | None
    upper: Cut | None


# The tests that one case must all pass.
Clause = list[OneOf | Between]


@dataclass(frozen=True)
class Cases:
    """The clauses under which to give each set of arms. An empty set is no advice."""

    clauses: dict[tuple[int, ...], list[Clause]]
    otherwise: tuple[int, ...]
    partial: bool  # whether cases that no patient is in were left out


@dataclass(frozen=True)
class Space:
    """Every combination of the `levels`, along a `line` or not, with other variables `held`."""

    decision: Decision
    patients: Encoded | None
    levels: dict[str, list[Any]]
    line: Line | None
    held: dict[str, Any]

    @property
    def n_combinations(self) -> int:
        return math.prod(map(len, self.levels.values()))

    def cases(self, advise: Callable[[Encoded], Array]) -> Cases | None:
        """List the advice that `advise` gives each profile, unless the list would be long."""

        def codes(points: Array | None) -> Array:
            encoded = self.encode(points)
            advice = spread(advise(encoded), encoded.rows.mask, CANNOT_OCCUR)
            return advice.astype(int).reshape(self.n_combinations, -1)

        cuts = self.line.cuts(codes) if self.line else []
        if cuts is None:
            return None
        advice = codes(self.line.representatives(cuts) if self.line else None)
        advice = advice.reshape(*map(len, self.levels.values()), -1)
        possible = advice != CANNOT_OCCUR
        seen = possible & self._seen(advice.shape, cuts)
        covers = {
            code: _cover(seen & (advice == code), ~possible | (advice == code))
            for code in dict.fromkeys(advice[seen].tolist())
        }
        if not covers:
            return None
        longest = max(reversed(covers), key=lambda code: len(covers[code]))
        last = NO_ADVICE if NO_ADVICE in covers else longest
        del covers[last]
        if sum(map(len, covers.values())) > MOST_CLAUSES:
            return None
        listed, clauses = np.full(advice.shape, last), {}
        for code, boxes in covers.items():
            clauses[self._arms(code)] = [self._clause(box, cuts) for box in boxes]
            for box in boxes:
                listed[np.ix_(*box)] = code
        partial = bool((listed != advice)[possible].any()) or self._changes_beyond(codes)
        return Cases(clauses, self._arms(last), partial)

    def encode(self, points: Array | None) -> Encoded:
        """The columns of each combination at each point on the line."""
        count = 1 if points is None else len(points)
        combinations = list(product(*self.levels.values()))
        frame = pd.DataFrame(combinations, range(len(combinations)), list(self.levels))
        frame = frame.take(np.arange(len(frame)).repeat(count)).reset_index(drop=True)
        if self.line and points is not None:
            frame[self.line.name] = np.tile(points, len(combinations))
        for name, value in self.held.items():
            frame[name] = value
        return replace(self.decision, hypothetical=True).encode(frame)

    def _changes_beyond(self, codes: Callable[[Array], Array]) -> bool:
        """Whether the advice changes again outside the range of the patients' values."""
        if self.line is None or self.patients is None:
            return False
        if any(SPLINE.search(name) for term in self.decision.coder.tailoring for name in term):
            # A spline says nothing past its knots.
            return False
        for end, direction in zip(self.line.grid[[0, -1]], (-1, 1)):
            # A term such as log(x) may have no value there.
            with suppress(DataError):
                advice = codes(end + direction * self.line.spread * BEYOND)
                if ((advice != advice[:, :1]) & (advice != CANNOT_OCCUR)).any():
                    return True
        return False

    def _seen(self, shape: tuple[int, ...], cuts: list[Cut]) -> Array:
        """The cells that some patient is in; all of them where the patients are unknown."""
        seen = np.full(shape, self.patients is None)
        if self.patients is not None:
            rows = self.patients.rows
            cell = [rows[name].recoded(values).values for name, values in self.levels.items()]
            along = rows[self.line.name].as_numbers().values if self.line else np.zeros(rows.size)
            seen[(*cell, stretches(along, cuts))] = True
        return seen

    def _arms(self, code: int) -> tuple[int, ...]:
        return tuple(arm for arm in range(len(self.decision.coder.arms)) if code >> arm & 1)

    def _clause(self, box: list[list[int]], cuts: list[Cut]) -> Clause:
        tests: Clause = [
            OneOf(name, [values[index] for index in chosen])
            for (name, values), chosen in zip(self.levels.items(), box)
            if len(chosen) < len(values)
        ]
        ends = [None, *cuts, None]
        if self.line and len(box[-1]) <= len(cuts):
            tests.append(Between(self.line.name, ends[box[-1][0]], ends[box[-1][-1] + 1]))
        return tests


def find_space(decision: Decision, patients: Encoded | None, used: set[str]) -> Space | None:
    """The space of the tailoring variables, if it is small. Only the `used` ones must vary."""
    values = decision.coder.tailoring_values
    levels = {name: few for name, few in values.items() if few}
    continuous = [name for name in values if name not in levels]
    varying = [name for name in continuous if name in used]
    most = MOST_CASES_WITH_A_LINE if varying else MOST_CASES
    if len(varying) > 1 or math.prod(map(len, levels.values())) > most:
        return None
    held = {
        name: 1.0 if patients is None else patients.rows[name].as_numbers().values[0]
        for name in continuous
        if name not in varying
    }
    line = None
    if varying and patients is not None:
        line = _patients_line(varying[0], patients)
    elif varying:
        line = _whole_line(varying[0], Space(decision, None, levels, None, held))
        if line is None:
            return None
    return Space(decision, patients, levels, line, held)


def _patients_line(name: str, patients: Encoded) -> Line:
    values = np.unique(patients.rows[name].as_numbers().values).astype(float)
    among = np.quantile(values, np.linspace(0, 1, GRID), method="nearest")
    grid = np.union1d(np.linspace(values[0], values[-1], GRID), among)
    interquartile = float(np.ptp(np.quantile(values, [0.25, 0.75])))
    return Line(name, grid, interquartile or 1.0, values)


def _whole_line(name: str, space: Space) -> Line | None:
    """All numbers, searched most finely where the SEs are least, which is where patients were."""
    coder, full = space.decision.coder, replace(space.decision, kept_only=False)
    if not full.has_intervals:
        return None
    factors = {factor for term in coder.tailoring for factor in term}
    expressions = [coder.factors[factor].expression for factor in factors]
    if any(name in rule.columns for rule in coder.open_arms.conditions.values()) or not all(
        e.code is None or ARITHMETIC.fullmatch(e.name) for e in expressions if name in e.columns
    ):
        return None
    line = Line(name, np.zeros(1), 0.0, np.zeros(0))
    space, centre = replace(space, line=line), 0.0
    for _ in range(CENTRING_STEPS):
        grid = np.unique(centre + np.concatenate([-DISTANCES, DISTANCES]))
        encoded = space.encode(grid)
        se = full.differences(1, 0, encoded.tailoring, alpha=0.5)[1]
        se = np.fmax.reduce(spread(se, encoded.rows.mask, np.nan).reshape(-1, len(grid)))
        centre = grid[np.nanargmin(se)]
    # A straight line's SE doubles at 1.7 SDs from the mean.
    width = float(np.ptp(grid[se <= 2 * np.nanmin(se)]))
    grid = grid[np.abs(grid - centre) <= FARTHEST * width]
    return Line(name, grid, width, line.values) if width else None


def _cover(wanted: Array, allowed: Array) -> list[list[list[int]]]:
    """Boxes of allowed cells that cover the wanted ones. On the last axis they have no gaps."""
    left, boxes = wanted.copy(), []
    while left.any():
        box = [[int(index)] for index in np.argwhere(left)[0]]
        for axis in (left.ndim - 1, *range(left.ndim - 1)):
            fits = [
                allowed[np.ix_(*box[:axis], [value], *box[axis + 1 :])].all()
                for value in range(left.shape[axis])
            ]
            if axis == left.ndim - 1:
                run = np.cumsum(np.logical_not(fits))
                fits = list(fits & (run == run[box[axis][0]]))
            box[axis] = np.flatnonzero(fits).tolist()
        left[np.ix_(*box)] = False
        boxes.append(box)
    return boxes
