"""The stage model for each family of outcome."""

from __future__ import annotations

from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.quasi_likelihood import Logistic, LogLinear
from pqstats.estimation.stage_model import StageModel
from pqstats.estimation.trial import Trial

STAGE_MODELS: dict[str, type[StageModel]] = {
    "gaussian": LeastSquares,
    "binomial": Logistic,
    "poisson": LogLinear,
}


def stage_models(kind: type[StageModel], trial: Trial) -> list[StageModel]:
    """A model for each stage. Stage 0 is a mean on the outcome's scale, whatever the kind."""
    return [LeastSquares(trial, 0), *(kind(trial, t) for t in range(1, len(trial.stages)))]
