"""The stage model for each family of outcome."""

from __future__ import annotations

from pqstats.estimation.least_squares import LeastSquares
from pqstats.estimation.quasi_likelihood import Logistic, LogLinear
from pqstats.estimation.stage_model import StageModel
from pqstats.estimation.trial import Trial
from pqstats.estimation.wide import Wide

STAGE_MODELS: dict[str, type[StageModel]] = {
    "gaussian": LeastSquares,
    "binomial": Logistic,
    "poisson": LogLinear,
}


def stage_models(kind: type[StageModel], trial: Trial) -> list[StageModel]:
    """A model for each stage. Stage 0 is a mean on the outcome's scale, whatever the kind."""
    kinds = [kind if stage.candidates is None else Wide for stage in trial.stages[1:]]
    return [LeastSquares(trial, 0), *(model(trial, t) for t, model in enumerate(kinds, 1))]
