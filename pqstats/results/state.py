"""The format of a saved fit: dicts, lists, strings, numbers and bytes.

A record is saved under its kind in `RECORDS`, with all its fields. A new field needs a default,
and a renamed one an entry in `migration.RENAMED`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import fields as all_fields
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from pqstats.arrays import Array
from pqstats.data.conditions import Condition
from pqstats.data.expressions import Expression
from pqstats.data.factors import Factor
from pqstats.data.references import Reference, is_contrast
from pqstats.data.schema import ColumnType
from pqstats.data.table import as_array
from pqstats.design.arms import OpenArms
from pqstats.design.coder import StageCoder
from pqstats.design.spec import Spec, StageSpec, Survival
from pqstats.inference.params_only import ParamsOnly
from pqstats.inference.pooling import Pooled
from pqstats.inference.satterthwaite import OutcomeWeights
from pqstats.inference.uncertainty import Uncertainty
from pqstats.nuisance.censored_outcome import CensoringRecord
from pqstats.options import Options
from pqstats.record import Fit, StageRecord

FORMAT = 2

RECORDS: dict[str, type] = {
    "model": Spec,
    "stage model": StageSpec,
    "survival": Survival,
    "censoring": CensoringRecord,
    "expression": Expression,
    "import": Reference,
    "condition": Condition,
    "column type": ColumnType,
    "fit": Fit,
    "options": Options,
    "stage fit": StageRecord,
    "stage coding": StageCoder,
    "factor": Factor,
    "open arms": OpenArms,
    "uncertainty": Uncertainty,
    "outcome weights": OutcomeWeights,
    "pooled": Pooled,
    "params only": ParamsOnly,
}
_KINDS = {cls: kind for kind, cls in RECORDS.items()}
_FIELDS = {cls: [field.name for field in all_fields(cls) if field.init] for cls in _KINDS}
_PLAIN = {type(None), bool, int, float, str, bytes}


def encode(value: Any, with_functions: bool = False) -> Any:
    """Plain values for `value`. Every dict in the result says what it is under "is".

    A function is saved by name or, `with_functions`, whole if it could not be imported.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        items = [v if type(v) in _PLAIN else encode(v, with_functions) for v in value]
        return items if isinstance(value, list) else tuple(items)
    kind, fields = _record(value)
    if kind:
        return {"is": kind, **dict(zip(fields, encode(list(fields.values()), with_functions)))}
    if isinstance(value, np.generic):
        return value.item()
    if not (callable(value) or isinstance(value, ModuleType)):
        # An object of the user's own, which pickle deals with.
        return value
    if with_functions and not Reference.to(value).is_importable:
        # Imported here to keep ``import pqstats`` quick.
        from joblib import wrap_non_picklable_objects

        return wrap_non_picklable_objects(value, keep_wrapper=False)
    return encode(Reference.to(value))


def _record(value: Any) -> tuple[str | None, dict[str, Any]]:
    """The kind that `value` is saved as, and its fields."""
    if type(value) in _KINDS:
        return _KINDS[type(value)], {name: getattr(value, name) for name in _FIELDS[type(value)]}
    match value:
        case dict():
            return "mapping", {"keys": list(value), "values": list(value.values())}
        case np.ndarray() if value.dtype.kind in "biufmM":
            return "array", {
                "dtype": value.dtype.str,
                "shape": value.shape,
                "data": value.tobytes(),
            }
        case pd.RangeIndex():
            return "range", {"range": (value.start, value.stop, value.step), "name": value.name}
        case pd.Index():
            levels = [as_array(value.get_level_values(k).to_series()) for k in range(value.nlevels)]
            return "index", {"levels": levels, "names": list(value.names)}
        case pd.Categorical():
            return "categorical", {k: getattr(value, k) for k in ("codes", "categories", "ordered")}
        case np.ndarray() | pd.api.extensions.ExtensionArray() if value.ndim == 1:
            return "column", _column(value)
        case pd.Interval():
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        case pd.Timestamp():
            return "time", {"text": value.isoformat()}
        case _ if is_contrast(value):
            return "contrast", {"coding": type(value).__name__, **vars(value)}
    return None, {}


def _column(values: Any) -> dict[str, Any]:
    """An array of objects, or of one of pandas' dtypes, as codes into its distinct values."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        # Stata's missing values have no hash.
        codes, distinct = np.arange(len(values)), values
    codes = codes.astype(np.min_scalar_type(-len(distinct) - 1))
    gap = np.nan if len(codes) and isinstance(values[codes.argmin()], float) else None
    return {"codes": codes, "distinct": distinct.tolist(), "dtype": str(values.dtype), "gap": gap}


def _array(codes: Array, distinct: list[Any], dtype: str, gap: float | None) -> Any:
    # "str" names no dtype of pandas 2, and the names of nested Arrow types cannot be read back.
    with suppress(TypeError, NotImplementedError, ImportError):
        if isinstance(pd.api.types.pandas_dtype(dtype), pd.api.extensions.ExtensionDtype):
            return pd.array(distinct, dtype=dtype).take(codes, allow_fill=True)
    return np.fromiter([*distinct, gap], object)[codes]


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
        case "interval":
            return pd.Interval(**fields)
        case "categorical":
            return pd.Categorical.from_codes(**fields)
        case "contrast":
            return getattr(patsy, fields.pop("coding"))(**fields)
        case "column":
            return _array(**fields)
    return RECORDS[kind](**fields)
