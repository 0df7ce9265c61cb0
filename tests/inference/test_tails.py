"""Degrees of freedom from the influence's fourth moments."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pqstats import pql
from pqstats.estimation.least_squares import LeastSquares
from pqstats.inference.tails import joint_tail_df, tail_df


def test_the_df_is_that_of_a_sample_variance_with_this_kurtosis():
    noise = np.random.default_rng(0).exponential(size=(2, 200))
    noise -= noise.mean(axis=1, keepdims=True)
    expected = 2 * 200 / (stats.kurtosis(noise[0] - noise[1], fisher=False) - 1)
    contrast, ones = np.array([[1.0, -1.0]]), np.ones(200)
    assert tail_df(noise, ones, contrast) == pytest.approx(expected)
    assert joint_tail_df(noise, ones, np.vstack([contrast, 2 * contrast])) == pytest.approx(
        expected
    )


def test_normal_noise_keeps_a_df_for_each_patient():
    noise = np.random.default_rng(0).standard_normal((4, 100_000))
    df = joint_tail_df(noise, np.ones(100_000), np.diff(np.eye(4), axis=0))
    assert df == pytest.approx(100_000, rel=0.03)


def test_an_outlier_widens_only_the_intervals_that_rest_on_it():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"A": np.repeat([0, 1], 200), "Y": rng.standard_normal(400)})
    frame.loc[0, "Y"] = 15
    results = pql("Y ~ 1", "A ~ 1", frame).fit()
    table = results.embedded_regimes().table()
    influence = (frame.Y - frame.groupby("A").Y.transform("mean")) ** 2
    fourth = (influence**2).groupby(frame.A).sum() / influence.groupby(frame.A).sum() ** 2
    quantiles = stats.t.ppf(0.975, 2 / (fourth - 1 / 400))
    assert quantiles[0] > 2.3 > 2 > quantiles[1]
    assert (table.upper - table.estimate).iloc[0] == pytest.approx(quantiles[0] * table.se.iloc[0])
    effect = results.average_effect().iloc[0]
    assert effect.upper - effect.estimate > 2.1 * effect.se


@pytest.mark.parametrize("first_reward", ["", "R1", "twin"])
def test_patients_merged_into_cells_give_the_same_answers(first_reward, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice([-1, 1], (300, 3)), columns=["X", "A1", "A2"])
    frame["R1"], frame["Y"] = rng.lognormal(size=(2, 300))
    frame.loc[frame.X + frame.A1 + frame.A2 == 3, "Y"] = 0.1
    frame["twin"] = 3 * frame.Y

    def answers(in_cells):
        monkeypatch.setattr(LeastSquares, "supports_cells", in_cells)
        results = pql([f"{first_reward} ~ X", "Y ~ X + A1"], ["A1 ~ X", "A2 ~ X"], frame).fit()
        assert (results.model.study.design.trial.cells is not None) == in_cells
        values = results.embedded_regimes()
        tables = values.table(), values.contrasts(), results.stage(1).average_effect()
        return np.concatenate([*map(np.ravel, tables), [values.wald_test().df_denom]])

    assert_allclose(answers(True), answers(False), rtol=1e-6)
