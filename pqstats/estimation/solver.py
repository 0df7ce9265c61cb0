"""A certified active-set solver for a batch of generalized lasso problems.

Each problem is to minimise |z − target|² + Σ weightₖ·|rowₖ·z|. A point is optimal if and only if

    target − z = Σ mₖ·rowₖ,  with |mₖ| ≤ weightₖ/2, and mₖ = ±weightₖ/2 by the sign of rowₖ·z ≠ 0

(Tibshirani and Taylor, 2011, Annals of Statistics 39). `violations` checks that of every solution.

The search keeps a set of independent rows at zero and moves within the face that they
define, by exact line searches that may cross many other rows' zeros. Many rows often vanish
together (all of them at z = 0), which would stall it. So each row's zero is moved by a tiny
amount during the search, and moved back before the optimality conditions are checked.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pqstats.arrays import ALL, Array, dot, matvec, vecmat
from pqstats.errors import SolverError

# All relative to a problem scaled so that the target and each row have length 1.
ZERO = 1e-10  # a row's value that counts as zero
STATIONARY = 1e-9  # the error allowed in the optimality conditions
JITTER = 1e-12  # how far the rows' zeros are moved
ROUNDING = 1e-14  # the error in a sum of rows, for each unit of multiplier
# Stands for an infinite weight, and unlike one can be multiplied by a row of length 0.
CONSTRAINT = 1e150
# Keeps 0/0 at 0 in empty slots. The inner loop is too hot for a masked division.
TINY = np.finfo(float).tiny
# Enormous weights drown the others in rounding error. A row that is zero under a lower weight
# is zero under its own, so weights start capped, and rise only for rows that are not.
FIRST_CAP, CAP_GROWTH, ATTEMPTS = 1e4, 100, 12
# Far more steps than a search takes; past them the check fails and the search starts again.
STEPS_PER_UNKNOWN = 100
# Every step reads all of a problem's rows, so those searched together should fit the cache.
NUMBERS_TOGETHER = 2**20


class _Search(NamedTuple):
    point: Array  # (batch, unknowns)
    gap: Array  # (batch, rows): distance from each row's moved zero
    sign: Array  # (batch, rows): 0 for the rows held at zero
    held: Array  # (batch, unknowns): those rows' numbers, or -1
    dual: Array  # (batch, unknowns, unknowns): dual basis of the held rows
    face: Array  # (batch, unknowns, unknowns): projector onto the held rows' null space


class ActiveSet:
    """Problems with `rows` (batch, rows, unknowns) and `target` (batch, unknowns).

    Each call of `solve` starts from the last solution, which makes a path of weights cheap.
    """

    def __init__(self, rows: Array, target: Array) -> None:
        size = np.sqrt(dot(target, target))[:, None]
        self._size = np.where(size > 0, size, 1.0)
        self._target = target / self._size
        self._rows, self._lengths = _normalized(rows)
        self._search = _start(self._rows, self._target, attempt=0)

    def put(self, members: Array, places: Array, rows: Array) -> None:
        """Give some of the batch new `rows`, at `places` (members, rows) that are not held at zero.

        Past the last place, the rest of the batch gets rows of length 0.
        """
        count, search, at = places.max() + 1, self._search, (members[:, None], places)
        gap, sign = widened(search.gap, count), widened(search.sign, count)
        self._rows, self._lengths = widened(self._rows, count), widened(self._lengths, count)
        rows, self._lengths[at] = _normalized(rows)
        self._rows[at], gap[at] = rows, matvec(rows, search.point[members]) + _jitter(places)
        sign[at] = np.copysign(1.0, gap[at])
        self._search = search._replace(gap=gap, sign=sign)

    def release(self, members: Array, place: int) -> None:
        """Stop holding one row at zero, so that another can take its place."""
        which, slot = np.nonzero(self._search.held[members] == place)
        if which.size:
            _release(self._search, (members[which], slot), np.ones(len(which)))

    def solve(self, weights: Array, members: Array | None = None) -> Array:
        """The solutions (members, unknowns), by default of the whole batch.

        An infinite weight is a constraint. Rows past the last weight must have length 0.
        """
        which = ALL if members is None or len(members) == len(self._target) else members
        used = which, slice(weights.shape[1])
        parts = [used if name in ("gap", "sign") else which for name in _Search._fields]
        search = _Search(*(array[part] for array, part in zip(self._search, parts)))
        size = self._size[which]
        cost = np.minimum(weights, CONSTRAINT) * (self._lengths[used] / (2 * size))
        solution = _certified(self._rows[used], self._target[which], cost, search)
        if which is not ALL:
            for kept, part, array in zip(self._search, parts, search):
                kept[part] = array
        return solution * size


def widened(array: Array, width: int, fill: float = 0) -> Array:
    """`array`, with its second axis filled up to at least this `width`."""
    if (room := width - array.shape[1]) <= 0:
        return array
    return np.hstack([array, np.full((len(array), room, *array.shape[2:]), fill, array.dtype)])


def _certified(rows: Array, target: Array, full: Array, search: _Search) -> Array:
    """Minimise ``|z - target|²/2 + Σ full·|row·z|``, moving `search` toward the solution."""
    cost = np.minimum(full, FIRST_CAP)
    solution, todo = np.empty_like(target), np.arange(len(target))
    for attempt in range(1, ATTEMPTS + 1):
        together = max(NUMBERS_TOGETHER // (rows[0].size + 2 * search.face[0].size), 1)
        for part in (slice(k, k + together) for k in range(0, len(target), together)):
            _descend(rows[part], target[part], cost[part], _Search(*(a[part] for a in search)))
        point, multipliers = _settle(rows, target, cost, search)
        stationary, wrong = violations(rows, target, full, point, multipliers)
        solution[todo] = point
        failed = ~stationary | wrong.any(axis=1)
        if not failed.any():
            return solution
        cost = np.where(wrong, np.minimum(full, CAP_GROWTH * cost), cost)[failed]
        rows, target, full, todo = rows[failed], target[failed], full[failed], todo[failed]
        search = _start(rows, target, attempt)
    raise SolverError(
        "The penalized solution could not be certified. Look for tailoring variables that "
        "are almost collinear, or use solver='lqa'."
    )


def violations(
    rows: Array, target: Array, cost: Array, point: Array, multipliers: Array
) -> tuple[Array, Array]:
    """Check the optimality conditions of ``|z - target|²/2 + Σ cost·|row·z|`` from scratch.

    Returns whether each problem is stationary, and which rows have a wrong multiplier.
    """
    residual = target - point - vecmat(multipliers, rows)
    allowed = STATIONARY + ROUNDING * np.einsum("bk->b", np.abs(multipliers))
    effect = matvec(rows, point)
    wrong = np.where(
        np.abs(effect) > ZERO, multipliers != np.copysign(cost, effect), np.abs(multipliers) > cost
    )
    return dot(residual, residual) <= allowed**2, wrong


def _normalized(rows: Array) -> tuple[Array, Array]:
    lengths = np.sqrt(dot(rows, rows))
    return rows / np.where(lengths > 0, lengths, 1.0)[..., None], lengths


def _jitter(numbers: Array) -> Array:
    """How far the zeros of the rows with these numbers are moved."""
    return JITTER * np.cos((1.0 + numbers) ** 2)


def _start(rows: Array, target: Array, attempt: int) -> _Search:
    batch, count, unknowns = rows.shape
    gap = matvec(rows, target) + _jitter(np.arange(attempt, attempt + count))
    dual = np.zeros((batch, unknowns, unknowns))
    held = np.full((batch, unknowns), -1)
    return _Search(target.copy(), gap, np.copysign(1.0, gap), held, dual, dual + np.eye(unknowns))


def _descend(rows: Array, target: Array, cost: Array, saved: _Search) -> None:
    """Move each search to its optimum. Problems leave the batch as they finish."""
    search, live = saved, np.arange(len(target))
    for _ in range(STEPS_PER_UNKNOWN * (2 + target.shape[1])):
        each = np.arange(len(live))
        pull = vecmat(cost * search.sign, rows)
        force = target - search.point - pull
        multipliers = matvec(search.dual, force)
        step = matvec(search.face, matvec(search.face, force))
        excess = np.maximum(np.abs(multipliers) - cost[each[:, None], search.held], 0.0)
        gains = excess**2 / (dot(search.dual, search.dual) + TINY)
        slot = gains.argmax(axis=1)
        gain, inside = gains[each, slot], dot(step, step)
        moving = np.maximum(gain, inside) > (10 * ROUNDING) ** 2 * (1 + dot(pull, pull))
        if not moving.all():
            if search is not saved:
                done = np.flatnonzero(~moving)
                for kept, array in zip(saved, search):
                    kept[live[done]] = array[done]
            if not moving.any():
                return
            stay = np.flatnonzero(moving)
            search = _Search(*(array.take(stay, axis=0) for array in search))
            live, rows, target, cost = (a.take(stay, axis=0) for a in (live, rows, target, cost))
            step, multipliers, excess, slot, gain, inside = (
                a.take(stay, axis=0) for a in (step, multipliers, excess, slot, gain, inside)
            )
        leaving = (gain > inside).nonzero()[0]
        if leaving.size:
            at = leaving, slot[leaving]
            step[leaving] += _release(search, at, np.copysign(excess[at], multipliers[at]))
        entering, row = _line_search(rows, cost, search, step)
        if entering.size:
            _hold(search, entering, row, rows[entering, row])


def _release(search: _Search, at: tuple[Array, Array], excess: Array) -> Array:
    """Let a held row leave zero; return the step that its excess multiplier asks for."""
    which, row, edge = at[0], search.held[at], search.dual[at]
    scaled = edge / dot(edge, edge)[:, None]
    dual = search.dual[which]
    search.dual[which] = dual - matvec(dual, edge)[:, :, None] * scaled[:, None]
    search.dual[at], search.held[at] = 0.0, -1
    search.face[which] += edge[:, :, None] * scaled[:, None]
    search.sign[which, row], search.gap[which, row] = np.sign(excess), 0.0
    return excess[:, None] * scaled


def _hold(search: _Search, which: Array, row: Array, vectors: Array) -> None:
    face, dual = search.face[which], search.dual[which]
    new = matvec(face, matvec(face, vectors))
    scaled = new / (dot(new, new)[:, None] + TINY)
    slot = search.held[which].argmin(axis=1)
    search.face[which] = face - new[:, :, None] * scaled[:, None]
    search.dual[which] = dual - matvec(dual, vectors)[:, :, None] * scaled[:, None]
    search.dual[which, slot], search.held[which, slot] = scaled, row
    search.sign[which, row] = 0.0


def _line_search(rows: Array, cost: Array, search: _Search, step: Array) -> tuple[Array, Array]:
    """Minimise along `step`; return the problems that stop on a row's zero, and those rows."""
    each = np.arange(len(step))
    curvature = dot(step, step)[:, None]
    rate = matvec(rows, step)
    approach = -search.sign * rate
    crossing = approach > 10 * ROUNDING * np.sqrt(curvature)
    # The search never passes 1, so 2 stands for "no crossing".
    when = np.divide(np.abs(search.gap), approach, out=np.full(rate.shape, 2.0), where=crossing)
    order = when.argsort(axis=1)
    flat = order + each[:, None] * rate.shape[1]
    times = when.take(flat)
    jumps = (cost * approach * crossing).take(flat) * (2 / curvature)
    # Where the minimum would lie if no row after this one changed sign.
    minimum = 1 - jumps.cumsum(axis=1)
    stops = times >= minimum
    first = stops.argmax(axis=1)
    stopped, time = stops[each, first], times[each, first]
    before = np.where(first > 0, minimum[each, first - 1], 1.0)
    length = np.where(stopped, np.minimum(time, before), minimum[:, -1])[:, None]
    np.negative(search.sign, out=search.sign, where=when < length)
    search.point[...] += length * step
    search.gap[...] += length * rate
    entering = (stopped & (time <= before)).nonzero()[0]
    return entering, order[entering, first[entering]]


def _settle(rows: Array, target: Array, cost: Array, search: _Search) -> tuple[Array, Array]:
    """Put the held rows at their true zeros; return the point and every row's multiplier."""
    each = np.arange(len(target))[:, None]
    held = rows[each, search.held]
    point = search.point - vecmat(matvec(held, search.point), search.dual)
    point *= (dot(point, point) > JITTER**2)[:, None]
    multipliers = cost * search.sign
    force = target - point - vecmat(multipliers, rows)
    free = matvec(search.dual, force)
    free += matvec(search.dual, force - vecmat(free, held))
    limit = cost[each, search.held]
    which, slot = (search.held >= 0).nonzero()
    multipliers[which, search.held[which, slot]] = np.minimum(np.maximum(free, -limit), limit)[
        which, slot
    ]
    return point, multipliers
