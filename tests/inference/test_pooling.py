"""Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pqstats
from tests.support import DEPRESSION, numbers


def test_rubins_rules(trial):
    rng = np.random.default_rng(0)
    frames = [
        trial.assign(R2=trial.R2.mask(trial.index < 40, rng.normal(-13, 5, 200))) for _ in range(5)
    ]
    fits = [pqstats.pql(data=frame, **DEPRESSION).fit() for frame in frames]
    pooled, params = pqstats.pool(fits), pd.DataFrame([fit.params for fit in fits])
    total = np.mean([fit.bse**2 for fit in fits], axis=0) + 1.2 * params.var()
    assert_allclose(pooled.params, params.mean())
    assert_allclose(pooled.bse**2, total)
    assert_allclose(np.diag(pooled.cov_params()), total)
    plain = np.array([numbers(fit.unpenalized)[:, :2] for fit in fits])
    noise = np.sqrt(
        1 + 2 * np.mean(plain[..., 0].var(axis=0, ddof=1) / (plain[..., 1] ** 2).mean(axis=0))
    )
    allowance = np.mean([fit.record.inference.contrasts().below for fit in fits], axis=0)
    assert_allclose(pooled.record.inference.contrasts().below, noise * allowance)
    assert pooled.record.inference.contrasts().below.max() > 0.01
    assert "pooled over 5 imputations" in str(pooled.summary())
    assert pooled.stage(2).recommend(trial).notna().all()
    with pytest.raises(pqstats.DataError, match="Pass data"):
        pooled.stage(2).recommend()


def test_pooling_refuses_fits_whose_terms_mean_different_things(trial):
    fits = [
        pqstats.pql("R2 ~ center(x)", "A2 ~ O1", trial.assign(x=trial.x + k)).fit() for k in (0, 1)
    ]
    with pytest.raises(pqstats.DataError, match=r"'center\(x\)' is coded differently"):
        pqstats.pool(fits)
    with pytest.raises(ValueError, match="other options"):
        pqstats.pool([fits[0], fits[0].unpenalized])


def test_pooled_degrees_of_freedom_are_barnard_and_rubins(trial):
    rng = np.random.default_rng(0)
    frames = [trial.assign(R2=trial.R2 + rng.normal(0, 2, 200)) for _ in range(4)]
    fits = [pqstats.pql("R2 ~ O1", "A2 ~ O1", frame).fit("hard-max") for frame in frames]
    between = 1.25 * np.var([fit.params for fit in fits], axis=0, ddof=1)
    share = between / (between + np.mean([fit.bse**2 for fit in fits], axis=0))
    expected = 1 / (share**2 / 3 + 199 / (196 * 197 * (1 - share)))
    assert_allclose(pqstats.pool(fits).record.inference.contrasts().interval_df[1:], expected)
