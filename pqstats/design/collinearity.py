"""Which of a stage's columns the data can tell apart."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array
from pqstats.design.coder import effect_names
from pqstats.design.reading import StageData
from pqstats.errors import DataError, listing
from pqstats.estimation.arms import ArmCoding
from pqstats.estimation.basis import dependencies

# A part of a combination of columns that is this small beside the largest is rounding error.
NEGLIGIBLE = 1e-6


def identified_columns(
    factor: Array, data: StageData, coding: ArmCoding, tailoring: Array, is_open: Array
) -> Array:
    """The columns to keep, given the design's triangular `factor`.

    Two kinds of column go without loss: a tailoring variable's own main effect where the formula
    already spans it, as ``bs(x)`` spans x, and a comparison with an arm that was closed. Any
    other collinearity is an error.
    """
    names = data.main.names + effect_names(data.spec.treatment, data.labels, data.tailoring.names)
    n_main = len(data.main.names)
    rank = np.full(len(names), 2)
    rank[:n_main] = [term in data.spec.joined for term in data.main.terms]
    # Of collinear columns the last is blamed, so the user's own main effects go first.
    order = np.argsort(rank, kind="stable")
    aliased = {
        order[j]: weights[order.argsort()] for j, weights in dependencies(factor[:, order]).items()
    }
    for index, combination in aliased.items():
        psi = combination[None, n_main:]
        change = np.abs(coding.half_effects(tailoring, psi)[0])
        # Each coefficient is set against its own column, so that units do not matter.
        largest = (np.abs(psi).reshape(len(tailoring), -1).T * np.abs(tailoring).max(axis=1)).max()
        among_open = (change * coding.open_pairs(is_open)).max()
        only_closed = change.max() > NEGLIGIBLE * largest and among_open < NEGLIGIBLE * change.max()
        shares = np.abs(combination) * np.linalg.norm(factor, axis=0)
        involved = [j for j in np.flatnonzero(shares > NEGLIGIBLE * shares.max()) if j != index]
        if not (only_closed or rank[index] == 1):
            raise _collinear(names[index], [names[j] for j in involved], index >= n_main)
    return np.delete(np.arange(len(names)), list(aliased))


def _collinear(name: str, others: list[str], is_effect: bool) -> DataError:
    if not others:
        problem = "is zero in every row used"
    elif others == ["Intercept"]:
        return DataError(
            f"the term {name!r} is constant to seven digits, so collinear with 'Intercept'. "
            "Remove it or, if it varies about a large number, subtract that."
        )
    else:
        problem = f"is collinear with {listing(others)}"
    remedy = (
        "Some tailoring group lacks an arm, or two tailoring terms say the same. Remove or merge "
        "the term in treat, or say with eligible or available who had which choice."
        if is_effect
        else "Remove one of these terms."
    )
    return DataError(f"the term {name!r} {problem}. {remedy}")
