"""Who is at risk of being censored, at each time that someone in their stratum was.

At a tied time, events and decisions come before censorings. So a row is at risk from its entry,
included, to its exit, which is included only if the row was censored there.
"""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, sum_by


class RiskSets:
    """One risk set for each stratum and censoring time, numbered in that order.

    Each stratum begins with an empty set, so that every row has a set before its entry. The
    arguments are (rows,), and `stratum` counts from 0. No exit is before its entry.

    Attributes
    ----------
    before, last : (rows,)
        A row stays uncensored through the sets ``before + 1`` to ``last``.
    censored_rows, censored_in : (censored rows,)
        The censored rows, and the set in which each was censored: its ``last + 1``.
    has_stayers : (sets,)
        Whether anyone stayed uncensored through the set.
    """

    def __init__(self, entry: Array, exit: Array, censored: Array, stratum: Array) -> None:
        self.censored, self.censored_rows = censored, np.flatnonzero(censored)
        strata = np.tile(stratum, 2)
        moment = _ranks(strata, np.concatenate([entry, exit]))
        is_set = np.bincount(moment[len(entry) :], censored) > 0
        earlier_sets = np.concatenate([[0], is_set.cumsum()])
        self.before, self.last = (earlier_sets[moment] + strata).reshape(2, -1)
        self.size = int(earlier_sets[-1] + stratum.max() + 1)
        self.censored_in = self.last[self.censored_rows] + 1
        self.has_stayers = self.sum_stayers(np.ones(len(entry))) > 0

    def sum_stayers(self, values: Array) -> Array:
        """Add `values` (..., rows) over those who stay uncensored through each set (..., sets)."""
        change = sum_by(self.before, values, self.size) - sum_by(self.last, values, self.size)
        return change.cumsum(axis=-1) - change

    def sum_censored(self, values: Array) -> Array:
        """Add `values` (..., rows) over those who are censored in each set (..., sets)."""
        return sum_by(self.last + self.censored, values * self.censored, self.size)

    def accumulate(self, values: Array) -> Array:
        """Add `values` (sets,) over the sets through which each row stays (rows,)."""
        total = values.cumsum()
        return total[self.last] - total[self.before]


def _ranks(stratum: Array, time: Array) -> Array:
    """Number the distinct pairs of stratum and time from 0, in that order."""
    order = time.argsort()
    # numpy sorts small integers in linear time, which makes this much faster than lexsort.
    order = order[stratum.astype(np.min_scalar_type(stratum.max()))[order].argsort(kind="stable")]
    is_new = (np.diff(time[order]) != 0) | (np.diff(stratum[order]) != 0)
    ranks = np.zeros_like(order)
    ranks[order[1:]] = is_new.cumsum()
    return ranks
