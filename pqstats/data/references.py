"""Functions and modules that a formula uses, known by name once a fit is saved."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

from pqstats.errors import DataError


@dataclass(frozen=True)
class Reference:
    """Where to import something from. It is looked up only when a formula is evaluated."""

    module: str
    path: str

    @classmethod
    def to(cls, value: Any) -> Reference:
        if isinstance(value, ModuleType):
            return cls(value.__name__, "")
        module = getattr(value, "__module__", None) or type(value).__module__
        return cls(module, getattr(value, "__qualname__", getattr(value, "__name__", "<unnamed>")))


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
