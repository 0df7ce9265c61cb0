"""Penalized Q-learning for dynamic treatment regimens, from formulas to valid intervals."""

from pqstats import simulation
from pqstats.errors import DataError, DroppedRowsWarning, SavedFitError, SolverError
from pqstats.model import PQL, pql
from pqstats.options import AS_PUBLISHED
from pqstats.reporting.compare import compare
from pqstats.reporting.summary import Summary
from pqstats.results.bootstrap import BootstrapResults
from pqstats.results.fit import PQLResults
from pqstats.results.pooling import pool
from pqstats.results.regimes import RegimeValues
from pqstats.results.saving import load
from pqstats.results.stage import StageResults
from pqstats.simulation import load_depression

__version__ = "0.1.0"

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
