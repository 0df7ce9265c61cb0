"""From the state of an older file to that of this release. Both are plain values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from pqstats.results.state import decode, encode

# By kind of record, format 1's fields that have a new name, or None where they are gone.
# A field that format 1 lacks takes its default.
RENAMED: dict[str, dict[str, str | None]] = {
    "uncertainty": {"plain": "hard_max", "reliance": "outcome_weights"}
}
_READINGS = {"covariate": "values", "text": "labels", "categories": "categories"}


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    model, fit = _upgraded(state["model"]), _upgraded(state["fit"])
    for stage, fitted in zip(model["stages"], fit["stages"] if fit else ()):
        _keep_design(stage, fitted["coder"])
    data = state["data"] and encode(_rows(state["data"]))
    return {**state, "model": model, "fit": fit, "data": data, "schema": None}


def _upgraded(state: Any) -> Any:
    if isinstance(state, list | tuple):
        return type(state)(map(_upgraded, state))
    if not isinstance(state, dict):
        return state
    names = RENAMED.get(state["is"], {})
    fields = {names.get(k, k): _upgraded(v) for k, v in state.items() if names.get(k, k)}
    match fields:
        case {"is": "reliance"}:
            fields["is"] = "outcome weights"
        case {"is": "expression", "readings": readings, "variables": variables}:
            fields["readings"] = [_READINGS[reading] for reading in readings]
            # patsy's transforms were saved under the names of their classes.
            for name, value in zip(variables["keys"], variables["values"]):
                is_import = isinstance(value, dict) and value["is"] == "import"
                if is_import and value["module"][:6] == "patsy." and hasattr(patsy.builtins, name):
                    value.update(module="patsy.builtins", path=name)
        case {"is": "condition", "kind": "missing", "test": test}:
            fields["kind"] = "test"
            tests = ", ".join(f"_isna(_{k})" for k in range(len(test["columns"])))
            test.update(code=f"_any({tests})", readings=["gaps"] * len(test["columns"]), needs=[])
    return fields


def _keep_design(stage: dict[str, Any], coder: dict[str, Any]) -> None:
    """State what format 1 inferred, so that the saved rows give the design that was fitted."""
    if stage["available"] is None:
        conditions = coder["open_arms"]["conditions"]
        stage["available"] = {**conditions, "keys": [coder["arms"][k] for k in conditions["keys"]]}
    # A factor with one level made no column, and is now an error.
    factors = zip(coder["factors"]["keys"], coder["factors"]["values"])
    constant = {name for name, factor in factors if len(factor["levels"] or ()) == 1}
    for part in ("main", "tailoring", "propensity") if constant else ():
        terms = (tuple(name for name in term if name not in constant) for term in stage[part] or ())
        stage[part] = stage[part] and list(dict.fromkeys(terms))


def _rows(table: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept each column as it had read it, and ranked every Categorical."""
    columns: dict[str, Any] = {}
    for name, column in zip(table["columns"]["keys"], table["columns"]["values"]):
        values, labels = decode(column["values"]), decode(column["labels"])
        if column["declared"]:
            values = pd.Categorical.from_codes(values, labels, ordered=True)
        elif labels is not None:
            # "." says again that text had marks, which tells amounts from codes.
            gap = "." if column["had_marks"] else None
            values = np.array([*labels, gap], dtype=object)[values]
        columns[name] = values
    given = {name: columns.pop(name) for name in list(columns) if name.startswith("<")}
    return {"index": decode(table["index"]), "columns": columns, "given": given}
