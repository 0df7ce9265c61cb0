"""Penalized Q-learning for dynamic treatment regimens, from formulas to valid intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pqstats.errors import DataError, DroppedRowsWarning, SavedFitError, SolverError
from pqstats.model import PQL, pql
from pqstats.options import AS_PUBLISHED
from pqstats.results.bootstrap import BootstrapResults
from pqstats.results.fit import PQLResults
from pqstats.results.stage import StageResults
from pqstats.results.values import RegimeValues

if TYPE_CHECKING:
    from pqstats import simulation
    from pqstats.reporting.compare import compare
    from pqstats.reporting.summary import Summary
    from pqstats.results.pooling import pool
    from pqstats.results.saving import load
    from pqstats.simulation import load_depression

__version__ = "0.2.0"

__all__ = [
    "AS_PUBLISHED",
    "PQL",
    "BootstrapResults",
    "DataError",
    "DroppedRowsWarning",
    "PQLResults",
    "RegimeValues",
    "SavedFitError",
    "SolverError",
    "StageResults",
    "Summary",
    "compare",
    "load",
    "load_depression",
    "pool",
    "pql",
    "simulation",
]

# A fit needs none of these, so they are imported on first use.
_HOMES = {
    "Summary": "reporting.summary",
    "compare": "reporting.compare",
    "load": "results.saving",
    "load_depression": "simulation",
    "pool": "results.pooling",
    "simulation": "simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pqstats' has no attribute {name!r}")
    home = import_module(f"pqstats.{_HOMES[name]}")
    return home if name == "simulation" else getattr(home, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
