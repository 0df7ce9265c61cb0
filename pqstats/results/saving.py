"""Saving and loading. A file is a pickle of one call: `restore`, on plain values."""

from __future__ import annotations

import os
import pickle
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pqstats.data.table import Table
from pqstats.errors import SavedFitError
from pqstats.model import PQL
from pqstats.results.base import Coefficients
from pqstats.results.fit import PQLResults
from pqstats.results.stage import StageResults
from pqstats.results.state import FORMAT, decode, encode
from pqstats.study import Study


def load(fname: Any, functions: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that ``save`` wrote. Like any pickle, a file can run code: load only your own.

    Parameters
    ----------
    fname : path or file
        The saved fit.
    functions : mapping, optional
        Your own functions in the formulas, by name. They are saved as names, and otherwise
        imported when first needed.

    Returns
    -------
    PQLResults or StageResults
        Whichever was saved.

    Raises
    ------
    SavedFitError
        If the file is cut off, is no saved fit, or comes from a newer release.

    Examples
    --------
    >>> import io, pqstats
    >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
    >>> file = io.BytesIO()
    >>> res.save(file, remove_data=True)
    >>> pqstats.load(io.BytesIO(file.getvalue())).conf_int().equals(res.conf_int())
    True
    """
    content = fname.read() if hasattr(fname, "read") else Path(fname).read_bytes()
    try:
        results = pickle.loads(content)
    except SavedFitError:
        raise
    except Exception as error:
        raise SavedFitError(
            f"{fname} is cut off, damaged, or not a saved fit ({error}). Copy or save it again."
        ) from error
    if not isinstance(results, Coefficients):
        raise SavedFitError(f"{fname} holds a {type(results).__name__}, not a saved fit.")
    whole = results.whole
    factors = [factor for stage in whole.record.stages for factor in stage.coder.factors.values()]
    for expression in [
        *whole.model.study.spec.expressions,
        *(factor.expression for factor in factors),
    ]:
        variables = expression.variables
        variables.update(
            {name: own for name, own in (functions or {}).items() if name in variables}
        )
    return results


def save(results: Coefficients, fname: Any, remove_data: bool) -> None:
    if remove_data:
        whole = PQLResults(results.whole.model, results.whole.record)
        whole.remove_data()
        results = whole.stage(results.number) if isinstance(results, StageResults) else whole
    content = pickle.dumps(results, protocol=4)
    if hasattr(fname, "write"):
        fname.write(content)
        return
    path = Path(fname).resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def restore(state: dict[str, Any]) -> Any:
    """Rebuild a model or its results. Saved files name this function, so it cannot move."""
    if state["format"] > FORMAT:
        raise SavedFitError(
            f"This fit was saved in format {state['format']}, by a newer pqstats. This release "
            f"reads formats up to {FORMAT}: upgrade pqstats to open it."
        )
    model = PQL.from_study(Study(decode(state["model"]), decode(state["data"])), state["terms"])
    if state["fit"] is None:
        return model
    results = PQLResults(model, decode(state["fit"]))
    return results if state["stage"] is None else results.stage(state["stage"])


def reduce_model(model: PQL) -> tuple[Any, ...]:
    # A model is pickled to be fitted in another process, which needs the functions themselves.
    return restore, (_state(model, keep_functions=True),)


def reduce_results(results: Coefficients) -> tuple[Any, ...]:
    state = _state(results.whole.model, keep_functions=False)
    state["fit"] = encode(results.whole.record)
    state["stage"] = results.number if isinstance(results, StageResults) else None
    return restore, (state,)


def _state(model: PQL, keep_functions: bool) -> dict[str, Any]:
    table = model.study.table if model.study.has_rows else None
    if table is not None:
        table = Table(table.index, {name: table[name] for name in model.study.spec.columns})
    return {
        "format": FORMAT,
        "model": encode(model.study.spec, keep_functions),
        "terms": list(model.exog_names),
        "data": encode(table),
        "fit": None,
    }
