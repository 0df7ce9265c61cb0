"""Which columns form each term of a stage, and which terms are marginal to which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from pqstats.arrays import Array


class Terms:
    """The layout of a stage's columns. It holds no data, so one serves every resample.

    A term is marginal to another when its factors, with the treatment counted as one, are a
    proper subset of the other's. So x, z, x:z, A:x and A:z are marginal to A:x:z, where the model
    has them. Terms without factors, the intercept and the treatment's own, are not penalized.

    Parameters
    ----------
    term : (columns,) int
        Each column's term, in any order.
    factors : sequence of collections
        Each term's factors, leaving out the treatment.
    tailoring : (terms,) bool
        Whether the term is multiplied by the treatment.

    Attributes
    ----------
    unpenalized, penalized : int arrays
        The columns of each kind.
    margins : (2, pairs) int
        Each penalized term, above a penalized term that is marginal to it.
    batches : list of ((batch, width) int, (batch, margin width) int)
        For penalized terms of one shape, their columns and those of their penalized margins.
    """

    def __init__(
        self, term: Array, factors: Sequence[Collection[Hashable]], tailoring: Array
    ) -> None:
        self.term, self.tailoring = term, tailoring
        self.is_penalized = np.array([len(names) > 0 for names in factors])
        self.penalized = np.flatnonzero(self.is_penalized[term])
        self.unpenalized = np.flatnonzero(~self.is_penalized[term])
        columns = defaultdict(list)
        for column, index in enumerate(term.tolist()):
            columns[index].append(column)
        keys = [(frozenset(names), treated) for names, treated in zip(factors, tailoring.tolist())]
        lookup = {key: index for index, key in enumerate(keys) if key[0]}
        if len(lookup) < np.count_nonzero(self.is_penalized):
            raise ValueError("Two terms have the same factors. Give their columns one term.")

        with_factor = defaultdict(list)
        for (names, _), index in lookup.items():
            for name in names:
                with_factor[name].append(index)

        pairs, by_shape = [], defaultdict(list)
        for (names, treated), index in lookup.items():
            margins = [
                other
                for other in {other for name in names for other in with_factor[name]} - {index}
                if keys[other][0] <= names and keys[other][1] <= treated
            ]
            pairs += [(index, margin) for margin in margins]
            below = sorted(column for margin in margins for column in columns[margin])
            if columns[index]:
                by_shape[len(columns[index]), len(below)].append(columns[index] + below)
        self.margins = np.array(pairs, dtype=int).reshape(-1, 2).T
        stacked = [(width, np.array(rows)) for (width, _), rows in by_shape.items()]
        self.batches = [(rows[:, :width], rows[:, width:]) for width, rows in stacked]

    def __len__(self) -> int:
        return len(self.tailoring)

    def total(self, values: Array) -> Array:
        """Sum values (columns,) within each term."""
        return np.bincount(self.term, values, len(self))

    def with_margins(self, entered: Array) -> Array:
        """Mark (terms,) the terms that entered, their margins, and the unpenalized terms."""
        kept = entered | ~self.is_penalized
        higher, lower = self.margins
        kept[lower[entered[higher]]] = True
        return kept
