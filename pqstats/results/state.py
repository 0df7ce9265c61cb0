"""Format 1 of a saved fit: dicts, lists, strings, numbers and bytes.

`RECORDS` and `TRANSFORMS` fix the names in the file. When a class or patsy changes, these
tables and a migration absorb the change, and old files stay as they are.
"""

from __future__ import annotations

from dataclasses import fields as all_fields
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from pqstats.data.columns import Column
from pqstats.data.conditions import Condition
from pqstats.data.expressions import Expression
from pqstats.data.factors import Factor
from pqstats.data.references import Reference
from pqstats.data.table import Table
from pqstats.design.arms import OpenArms
from pqstats.design.coder import StageCoder
from pqstats.design.spec import Spec, StageSpec
from pqstats.inference.pooling import Pooled
from pqstats.inference.satterthwaite import OutcomeWeights
from pqstats.inference.uncertainty import Uncertainty
from pqstats.options import Options
from pqstats.record import Fit, StageRecord

FORMAT = 1

RECORDS: dict[str, tuple[type, str]] = {
    "model": (Spec, "stages missing maximize groups"),
    "stage model": (
        StageSpec,
        "formula treat reward treatment main tailoring joined expressions eligible weight "
        "available propensity probabilities",
    ),
    "expression": (Expression, "name columns code readings variables"),
    "import": (Reference, "module path"),
    "condition": (Condition, "text kind parts test"),
    "table": (Table, "index columns"),
    "column": (Column, "name values labels declared had_marks"),
    "fit": (Fit, "options stages inference nobs n_dropped n_clusters zero imputations"),
    "options": (
        Options,
        "method penalty lam phi solver pseudo_outcome ci cov_type seed alpha penalize_main",
    ),
    "stage fit": (
        StageRecord,
        "coder nobs tie unpenalized_tie shrunk zero_share lam ratio cv_curve overlap",
    ),
    "stage coding": (
        StageCoder,
        "treatment arms main tailoring factors open_arms main_names tailoring_names kept "
        "tailoring_values",
    ),
    "factor": (Factor, "expression levels transforms by_row"),
    "open arms": (OpenArms, "conditions levels"),
    "uncertainty": (
        Uncertainty,
        "",
    ),
    "reliance": (OutcomeWeights, ""),
    "pooled": (Pooled, "members"),
    "interval": (pd.Interval, "left right closed"),
}
# What patsy's center, standardize, bs, cr, cc and te learn, by its names for them.
TRANSFORMS = {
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

_KINDS = {cls: kind for kind, (cls, _) in RECORDS.items()}
_PLAIN = (type(None), bool, int, float, str, bytes)


def encode(value: Any, keep_functions: bool = False) -> Any:
    """Plain values for `value`. Every dict in the result says what it is under "is"."""

    def each(values: Any) -> list[Any]:
        return [v if type(v) in _PLAIN else encode(v, keep_functions) for v in values]

    if type(value) in _KINDS:
        names = RECORDS[_KINDS[type(value)]][1].split() or [f.name for f in all_fields(value)]
        fields = {name: getattr(value, name) for name in names}
        if isinstance(value, Factor):
            fields["transforms"] = _renamed(value.transforms, TRANSFORMS)
        return {"is": _KINDS[type(value)], **dict(zip(names, each(fields.values())))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {
            "is": "array",
            "dtype": value.dtype.str,
            "shape": value.shape,
            "data": value.tobytes(),
        }
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return each(value) if isinstance(value, list) else tuple(each(value))
    if isinstance(value, dict):
        return {"is": "mapping", "keys": each(value), "values": each(value.values())}
    if isinstance(value, pd.RangeIndex):
        return {"is": "range", "range": (value.start, value.stop, value.step), "name": value.name}
    if isinstance(value, pd.Index):
        levels = [value.get_level_values(level) for level in range(value.nlevels)]
        labels = [
            level.to_numpy() if level.dtype.kind in "if" else level.tolist() for level in levels
        ]
        return {"is": "index", "levels": each(labels), "names": each(value.names)}
    if isinstance(value, pd.Timestamp):
        return {"is": "time", "text": value.isoformat()}
    if isinstance(value, ModuleType) or (callable(value) and not keep_functions):
        return encode(Reference.to(value))
    # Plain values, and any object of the user's own, which pickle deals with.
    return value


def decode(state: Any) -> Any:
    if isinstance(state, list | tuple):
        return type(state)(v if type(v) in _PLAIN else decode(v) for v in state)
    if not isinstance(state, dict):
        return state
    kind, fields = state["is"], {name: decode(v) for name, v in state.items() if name != "is"}
    match kind:
        case "array":
            return np.frombuffer(fields["data"], fields["dtype"]).reshape(fields["shape"]).copy()
        case "mapping":
            return dict(zip(fields["keys"], fields["values"]))
        case "range":
            return pd.RangeIndex(*fields["range"], name=fields["name"])
        case "index" if len(fields["levels"]) == 1:
            return pd.Index(fields["levels"][0], name=fields["names"][0], tupleize_cols=False)
        case "index":
            return pd.MultiIndex.from_arrays(fields["levels"], names=fields["names"])
        case "time":
            return pd.Timestamp(fields["text"])
        case "factor":
            in_patsy = {ours: theirs for theirs, ours in TRANSFORMS.items()}
            fields["transforms"] = _renamed(fields["transforms"], in_patsy)
    return RECORDS[kind][0](**fields)


def _renamed(transforms: list[dict[str, Any]], names: dict[str, str]) -> list[dict[str, Any]]:
    """Rename patsy's own transforms' state; a user's transform keeps its names."""
    return [
        {names[name]: value for name, value in state.items()}
        if state.keys() <= names.keys()
        else state
        for state in transforms
    ]
