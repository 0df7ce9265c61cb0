"""patsy's stateful transforms, such as center and bs. No other file knows their private state."""

from __future__ import annotations

from typing import Any

import numpy as np
from patsy.splines import BS

from pqstats.arrays import Array

# What center, standardize, bs, cr, cc and te learn: patsy's names, and those in a saved fit.
NAMES = {
    "_sum": "sum",
    "_count": "count",
    "current_n": "rows",
    "current_mean": "mean",
    "current_M2": "sum of squares",
    "_degree": "degree",
    "_all_knots": "knots",
    "_constraints": "constraints",
    "_name": "spline",
    "_cyclic": "cyclic",
}
State = dict[str, Any]


def is_stateful(function: Any) -> bool:
    return hasattr(function, "__patsy_stateful_transform__")


def is_patsys(state: State) -> bool:
    """Whether one of patsy's transforms learned this, and not one of the user's."""
    return state.keys() <= set(NAMES.values())


class Transform:
    """One call of a transform in a formula. Without a `state`, it learns one from its arguments.

    Attributes
    ----------
    outside : array or None
        The rows that lay past a B-spline's bounds, and were given the value at the bound.
    """

    def __init__(self, function: Any, state: State | None) -> None:
        self._transform, self.state = function.__patsy_stateful_transform__(), state
        self.outside: Array | None = None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self.state is None:
            self._transform.memorize_chunk(*arguments, **options)
            self._transform.memorize_finish()
            self.state = _exported(vars(self._transform))
        theirs = {ours: name for name, ours in NAMES.items()} if is_patsys(self.state) else {}
        vars(self._transform).update({theirs.get(k, k): value for k, value in self.state.items()})
        if isinstance(self._transform, BS):
            x, knots = arguments[0], self.state["knots"]
            self.outside = np.asarray((x < knots[0]) | (x > knots[-1]))
            arguments = (np.clip(x, knots[0], knots[-1]), *arguments[1:])
        return self._transform.transform(*arguments, **options)


def _exported(state: State) -> State:
    names = NAMES if state.keys() <= NAMES.keys() else {}
    # Extended precision differs between machines, and a saved fit must not.
    return {
        names.get(name, name): (
            value.astype(float) if getattr(value, "dtype", None) == np.longdouble else value
        )
        for name, value in state.items()
    }
