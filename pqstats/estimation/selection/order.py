"""An order of the sampled units that their data decide, so that folds ignore the rows' order."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, divide, sum_by
from pqstats.estimation.stage_model import StageFit

# Keys that agree to this many digits differ by rounding error, which depends on the rows' order.
KEY_DIGITS = 9


def ranked_units(fit: StageFit) -> Array:
    """Each patient's unit (patients,), numbered by its rank.

    The leading keys do not depend on the order of terms, or on units or labels. The last ones
    tell apart whatever those leave tied, so units that still tie are interchangeable.
    """
    trial, columns = fit.trial, fit.columns[0]
    standard = divide(columns - columns.mean(axis=1)[:, None], columns.std(axis=1)[:, None])
    on_rows = [
        fit.fitted()[0],
        *((stage.x[0] ** 2).sum(axis=0) for stage in trial.stages),
        *(stage.weight[0] for stage in trial.stages),
        (standard**2).sum(axis=0),
        np.cos(np.arange(len(standard))) @ standard,
        *(np.abs(nuisance.influence).sum(axis=0) for nuisance in trial.nuisances),
    ]
    keys = np.vstack([*trial.patients_rewards.values(), trial.on_patients(np.array(on_rows))])
    keys = divide(keys - keys.mean(axis=1)[:, None], np.abs(keys).max(axis=1)[:, None])
    unit = trial.units()
    order = np.lexsort(sum_by(unit, keys, trial.n_units).round(KEY_DIGITS)[::-1])
    return np.argsort(order)[unit]
