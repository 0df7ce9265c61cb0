"""Simulated trials with known truth, and a runner that measures estimators on them."""

from pqstats.simulation.cancer import load_cancer
from pqstats.simulation.depression import load_depression
from pqstats.simulation.measures import StudyResults
from pqstats.simulation.power import PowerCurve
from pqstats.simulation.settings import Setting, setting
from pqstats.simulation.smart import Smart
from pqstats.simulation.study import Scenario, run_study

__all__ = [
    "PowerCurve",
    "Scenario",
    "Setting",
    "Smart",
    "StudyResults",
    "load_cancer",
    "load_depression",
    "run_study",
    "setting",
]
