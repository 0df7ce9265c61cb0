"""Functions and modules that a formula uses, known by name once a fit is saved."""

from __future__ import annotations

import importlib
import pickle
import sys
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

from pqstats.errors import DataError

NOWHERE = "<unnamed>"


@dataclass(frozen=True)
class Reference:
    """Where to import something from. It is looked up only when a formula is evaluated."""

    module: str
    path: str

    @classmethod
    def to(cls, value: Any) -> Reference:
        """Where importing gives this very object. The path of a lambda, say, leads nowhere."""
        if isinstance(value, ModuleType):
            return cls(value.__name__, "")
        path = getattr(value, "__qualname__", getattr(value, "__name__", NOWHERE))
        # A ufunc has no module of its own, and pickle knows how to search for one.
        module = pickle.whichmodule(value, path)  # type: ignore[attr-defined]
        home = sys.modules.get(module)
        if reduce(lambda found, name: getattr(found, name, None), path.split("."), home) is value:
            return cls(module, path)
        # A wrapper, such as a stateful transform, carries the name of what it wraps.
        names = (name for name, found in getattr(home, "__dict__", {}).items() if found is value)
        return cls(module, next(names, NOWHERE))

    @property
    def is_importable(self) -> bool:
        """Whether another process would find it."""
        return self.path != NOWHERE and self.module != "__main__"


def is_contrast(value: Any) -> bool:
    """Whether it is one of patsy's codings, such as ``Treatment(1)``, which refuse pickling."""
    return type(value).__module__ == "patsy.contrasts"


def resolved(name: str, value: Any) -> Any:
    if not isinstance(value, Reference):
        return value
    try:
        module = importlib.import_module(value.module)
        return reduce(getattr, filter(None, value.path.split(".")), module)
    except (ImportError, AttributeError) as error:
        raise DataError(
            f"the formula uses {name!r}, which cannot be imported from {value.module!r}. "
            f"Define it, and load the fit with pqstats.load(file, functions={{{name!r}: {name}}})."
        ) from error
