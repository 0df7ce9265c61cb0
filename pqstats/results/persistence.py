"""Saving, loading and copying, for models and for results.

A file is a pickle of one call, to `pqstats.results.saving.restore`, on the plain values of `state`.
"""

from __future__ import annotations

import copy
import os
import pickle
import pkgutil
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pqstats.design.privacy import anonymous
from pqstats.errors import SavedFitError
from pqstats.results.state import FORMAT, encode

RESTORE = "pqstats.results.saving:restore"


class _Call:
    """Pickles as a call of `RESTORE` on `state`. The name is part of the file's format."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name(RESTORE), (self._state,)


class SavedModel:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _Call(_state(self, None, with_functions=True)).__reduce__()

    def __copy__(self: Any) -> Any:
        # A study is never changed, so copies share it.
        return self.from_study(self.study, list(self.exog_names))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.copy(self)


class SavedResults:
    def save(self: Any, fname: Any, remove_data: bool = False) -> None:
        """Write the fit to a path or an open binary file.

        Parameters
        ----------
        fname : path or file
            An earlier file at this path is replaced only once the new one is complete.
        remove_data : bool
            Whether to leave the patients' rows out of the file. This object keeps them.

        Raises
        ------
        DataError
            Without data, if the model itself holds patients' values, such as a list of IDs.
        """
        results = copy.copy(self)
        if remove_data:
            results.remove_data()
        content = pickle.dumps(_Call(_results_state(results, with_functions=False)), protocol=4)
        if hasattr(fname, "write"):
            fname.write(content)
        else:
            _replace_file(Path(fname).resolve(), content)

    @classmethod
    def load(
        cls, fname: str | os.PathLike[str] | Any, functions: Mapping[str, Any] | None = None
    ) -> Any:
        """Read a saved fit; see `pqstats.load`."""
        return read(fname, functions or {})

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle goes to a worker process, which has nobody to hand it the user's functions.
        return _Call(_results_state(self, with_functions=True)).__reduce__()

    def __copy__(self: Any) -> Any:
        whole = type(self.whole)(copy.copy(self.whole.model), self.whole.record)
        return whole if self.whole is self else whole.stage(self.number)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.copy(self)


def read(fname: Any, functions: Mapping[str, Any]) -> Any:
    content = fname.read() if hasattr(fname, "read") else Path(fname).read_bytes()
    try:
        results: Any = pickle.loads(content)
    except SavedFitError:
        raise
    except Exception as error:
        raise SavedFitError(
            f"{fname} is cut off, damaged, or not a saved fit ({error}). Copy or save it again."
        ) from error
    if not issubclass(type(results), SavedResults):
        raise SavedFitError(f"{fname} holds a {type(results).__name__}, not a saved fit.")
    expressions = results.whole.model.study.spec.expressions
    expressions += [e for stage in results.whole.record.stages for e in stage.coder.expressions]
    for variables in (expression.variables for expression in expressions):
        variables.update({name: functions[name] for name in variables if name in functions})
    return results


def _results_state(results: Any, with_functions: bool) -> dict[str, Any]:
    whole = results.whole
    stage = None if whole is results else results.number
    return {**_state(whole.model, whole.record, with_functions), "stage": stage}


def _state(model: Any, record: Any, with_functions: bool) -> dict[str, Any]:
    study = model.study
    data, schema = (study.saved_rows(), None) if study.has_rows else (None, study.schema)
    if study.is_anonymous:
        # A function's closure can hold anything.
        with_functions, stages = False, [] if record is None else record.stages
        coders, schema = anonymous(study.spec, [stage.coder for stage in stages], study.schema)
        stages = [replace(stage, coder=coder) for stage, coder in zip(stages, coders)]
        record = record and replace(record, stages=stages)
    parts = {"model": study.spec, "data": data, "schema": schema, "fit": record}
    state = {name: encode(part, with_functions) for name, part in parts.items()}
    return {"format": FORMAT, "terms": list(model.exog_names), **state}


def _replace_file(path: Path, content: bytes) -> None:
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
