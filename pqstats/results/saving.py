"""Opening a saved fit. It builds models and results, so nothing else in the package imports it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pqstats.errors import SavedFitError
from pqstats.model import PQL
from pqstats.results.fit import PQLResults
from pqstats.results.migration import from_format_1
from pqstats.results.persistence import read
from pqstats.results.state import FORMAT, decode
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
    return read(fname, functions or {})


def restore(state: dict[str, Any]) -> Any:
    """Rebuild a model or its results. Saved files name this function, so it cannot move."""
    if state["format"] > FORMAT:
        raise SavedFitError(
            f"This fit was saved in format {state['format']}, by a newer pqstats. This release "
            f"reads formats up to {FORMAT}: upgrade pqstats to open it."
        )
    if state["format"] == 1:
        state = from_format_1(state)
    study = Study.from_saved(*(decode(state[part]) for part in ("model", "data", "schema")))
    model = PQL.from_study(study, state["terms"])
    if state["fit"] is None:
        return model
    results = PQLResults(model, decode(state["fit"]))
    return results if state["stage"] is None else results.stage(state["stage"])
