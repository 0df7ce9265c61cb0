"""Fits along a multiplier of the tailoring terms' penalty.

A multiplier of 1 is the seedless rule. The main effects keep that rule's penalty throughout.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pqstats.arrays import Array
from pqstats.estimation.selection.rule import Selection, TermPenalty

# Wider grids only add noise to the choice. Largest first, so ties go to the smaller model.
CV_MULTIPLIERS = 2.0 ** np.arange(3, -3.5, -0.5)
# A plotted path runs at least from this multiple of the rule's penalty to its reciprocal.
PATH_MARGIN = 10.0


def fit_path(penalty: TermPenalty, multipliers: Array) -> list[Selection]:
    """A certified fit at each multiplier, each started from the one before."""
    fits: list[Selection] = []
    for multiplier in multipliers:
        fits.append(penalty.fit(multiplier, fits[-1].coef if fits else None))
    return fits


def first_entry(penalty: TermPenalty) -> float:
    """The multiplier below which a tailoring term first enters, or 0 if none can."""
    problem, terms = penalty.problem(), penalty.space.terms
    main_only = replace(problem, design=problem.design * ~terms.tailoring[terms.term, None])
    scores = problem.entry_scores(main_only.solve())
    candidates = terms.tailoring & (penalty.space.rank > 0)
    return float((scores[candidates] / problem.threshold[candidates]).max(initial=0.0))


def path_multipliers(penalty: TermPenalty, count: int = 60) -> Array:
    """Falling multipliers (about `count`,) for a plot: from no tailoring term, through 1."""
    grid = np.geomspace(max(2 * first_entry(penalty), PATH_MARGIN), 1 / PATH_MARGIN, count - 1)
    return np.union1d(grid, [1.0])[::-1]
