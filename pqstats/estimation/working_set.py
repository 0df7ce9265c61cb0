"""A generalized lasso with many contrasts, solved on the few that may change sign.

The contrasts outside the working set are added into one, under the signs sₖ that they are expected
to keep. That understates their penalty,

    |Σ sₖ·weightₖ·dₖ·z| ≤ Σ weightₖ·|dₖ·z|,

except where they do keep those signs. So a solution at which they do is optimal for the whole
problem. Otherwise those that crossed zero join the set, and the solver goes on from where it was.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pqstats.arrays import ALL, Array, pick
from pqstats.estimation.contrasts import Contrasts
from pqstats.estimation.solver import ActiveSet, widened

# The set starts with the most of: a fixed number of contrasts, some for each unknown, and a share
# of them all. That share costs the solver less than another pass over the rest would.
FIRST_SIZE, FIRST_PER_UNKNOWN, FIRST_ONE_IN = 100, 4, 4000
# A set that has grown this many times over is mostly out of date, and is chosen afresh.
MOST_GROWTH = 4


class Lasso:
    """Minimises |z − target|² + multiple·Σ weightₖ·|dₖ·z|, each time from the last solution.

    This one gives the solver every contrast. `target` is (batch, unknowns).
    """

    def __init__(self, contrasts: Contrasts, target: Array) -> None:
        self._contrasts, self._target = contrasts, target
        self._point, self._everyone = target.copy(), np.arange(len(target))
        self._multiple = np.inf
        self._solver = ActiveSet(self._first_rows(), target)

    def weigh(self, weights: Array) -> None:
        """Take over these weights (batch, contrasts). An infinite one is a constraint."""
        self._weights, self._multiple = weights, np.inf

    def solve(self, multiple: float) -> Array:
        """The solutions (batch, unknowns), for a positive `multiple`."""
        members = self._everyone
        if multiple >= self._multiple:  # a solution of zero stays zero under more weight
            members = members[self._point.any(axis=1)]
        self._multiple = multiple
        if members.size:
            self._move(members)
        return self._point

    def _first_rows(self) -> Array:
        return self._contrasts.rows(np.arange(len(self._contrasts))[None])

    def _move(self, members: Array) -> None:
        self._point[members] = self._solver.solve(self._multiple * self._weights[members], members)


class WorkingSet(Lasso):
    """The same on a working set. A value within `tie` (batch,) of zero has either sign.

    Attributes
    ----------
    _index, _weights : (batch, rows)
        The contrast in each of the solver's rows, or −1, and its weight. The first row is the sum
        of the contrasts outside the set.
    _size : (batch,)
        How many of the rows are in use.
    _outside : (batch, contrasts)
        sₖ·weightₖ, and 0 for those in the set.
    """

    def __init__(self, contrasts: Contrasts, target: Array, tie: Array) -> None:
        super().__init__(contrasts, target)
        self._tie, self._first_size = tie[:, None], 0
        self._empty()

    def weigh(self, weights: Array) -> None:
        self._outside, self._multiple = weights, np.inf
        if self._is_outdated():
            self._choose()
            return
        inside, contrasts = self._inside()
        self._weights[inside], weights[contrasts] = weights[contrasts], 0.0
        self._take_signs()
        self._add_up(self._everyone)

    def _first_rows(self) -> Array:
        return np.zeros_like(self._target)[:, None]

    def _move(self, members: Array) -> None:
        if self._is_outdated():
            inside, contrasts = self._inside()
            self._outside[contrasts] = self._weights[inside]
            self._choose()
        while True:
            weights = self._multiple * self._weights[members, : self._size[members].max()]
            self._point[members] = self._solver.solve(weights, members)
            crossed = np.zeros(len(members), dtype=int)
            for _, values, signed, tie in self._blocks(members):
                crossings = ((values < -tie) & (signed > 0)) | ((values > tie) & (signed < 0))
                if crossings.any():
                    crossed += np.count_nonzero(crossings, axis=1)
            if not crossed.any():
                return
            # At most a doubling, since the next solution will undo many crossings. Some spare
            # places go to the contrasts that are likely to cross next.
            members = members[crossed > 0]
            count = min(crossed.max(), weights.shape[1]) + self._target.shape[1]
            self._admit(members, self._nearest(members, count))

    def _is_outdated(self) -> bool:
        """Whether the set has yet to be chosen, or has grown too far since."""
        return self._size.max() > MOST_GROWTH * self._first_size

    def _inside(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Where the set lies among the solver's rows, and among the contrasts."""
        member, row = np.nonzero(self._index >= 0)
        return (member, row), (member, self._index[member, row])

    def _empty(self) -> None:
        batch = len(self._target)
        self._index, self._weights = np.full((batch, 1), -1), np.ones((batch, 1))
        self._size = np.ones(batch, dtype=int)

    def _choose(self) -> None:
        """Start afresh, from the constraints and the contrasts that are now nearest to zero."""
        constraints = int(max(map(np.count_nonzero, np.isinf(self._outside))))
        by_shape = FIRST_PER_UNKNOWN * self._target.shape[1], len(self._contrasts) // FIRST_ONE_IN
        self._first_size = max(FIRST_SIZE, *by_shape) + constraints
        self._solver = ActiveSet(self._first_rows(), self._target)
        self._empty()
        self._take_signs()
        self._admit(self._everyone, self._nearest(self._everyone, self._first_size))

    def _select(self, members: Array) -> Array | slice:
        """An index that copies nothing if it takes the whole batch."""
        return ALL if len(members) == len(self._everyone) else members

    def _blocks(self, members: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Each block of contrasts, with its present values, its signed weights and the tie."""
        which = self._select(members)
        for part, values in self._contrasts.of(which).blocks(self._point[which]):
            yield part, values, self._outside[which, part], self._tie[which]

    def _take_signs(self) -> None:
        """Expect the contrasts outside the set to keep their present signs."""
        for _, values, signed, _ in self._blocks(self._everyone):
            np.copysign(signed, values, out=signed)

    def _nearest(self, members: Array, count: int) -> Array:
        """The contrasts (members, count) of least sₖ·dₖ·z / weightₖ, so crossed ones first.

        Not all that crossed may be among them, so each is also expected to keep its new sign.
        """
        index, least = np.empty((len(members), 0), dtype=int), np.empty((len(members), 0))
        for part, values, signed, tie in self._blocks(members):
            values += np.copysign(tie, signed)
            with np.errstate(divide="ignore", invalid="ignore"):
                slack = np.divide(values, signed, out=values)
            slack[signed == 0] = np.inf
            if (crossed := slack < 0).any():
                self._outside[self._select(members), part] = np.where(crossed, -signed, signed)
            places = np.arange(part.start, part.stop)
            if least.shape[1] == count:  # few can still displace those found so far
                closer = np.flatnonzero((slack < least.max(axis=1, keepdims=True)).any(axis=0))
                slack, places = slack[:, closer], places[closer]
            least = np.hstack([least, slack])
            index = np.hstack([index, np.broadcast_to(places, slack.shape)])
            if least.shape[1] > count:
                kept = np.argpartition(least, count, axis=1)[:, :count]
                index, least = pick(index, kept), pick(least, kept)
        return index

    def _admit(self, members: Array, index: Array) -> None:
        """Move the contrasts at `index` (members, count) into the set."""
        member, places = members[:, None], self._size[members, None] + np.arange(index.shape[1])
        self._size[members] += index.shape[1]
        self._index = widened(self._index, self._size.max(), -1)
        self._weights = widened(self._weights, self._size.max())
        weights = np.abs(self._outside[member, index])
        self._index[member, places] = np.where(weights > 0, index, -1)
        self._weights[member, places], self._outside[member, index] = weights, 0.0
        self._solver.put(members, places, self._contrasts.of(members).rows(index))
        self._add_up(members)

    def _add_up(self, members: Array) -> None:
        """Make the solver's first row the sum of the contrasts outside the set."""
        sums = self._contrasts.sum(self._outside)[members]
        self._solver.release(members, 0)
        self._solver.put(members, np.zeros((len(members), 1), dtype=int), sums[:, None])
