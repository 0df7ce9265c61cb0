import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

from pqstats.nuisance.cox import log_relative_risk
from pqstats.nuisance.risk_sets import RiskSets


def study(step, n=300):
    rng = np.random.default_rng(0)
    x, entry = rng.normal(size=(2, n)), rng.integers(0, 3, n) * 0.5
    end = entry + np.floor(rng.exponential(np.exp(-0.7 * x[0])) / step + 1) * step
    return x, entry, end, rng.random(n) < 0.6, rng.integers(3, size=n)


@pytest.mark.parametrize("step", [2.0**-30, 0.25])
def test_it_is_phreg(step):
    x, entry, end, censored, stratum = study(step)
    # PHReg keeps an event at risk of a tied censoring, so events are moved just before it.
    moved = end - step / 4 * ~censored
    model = PHReg(
        moved + 1, x.T, censored, entry=entry - step / 2 + 1, strata=stratum, ties="efron"
    )
    expected, sets = model.fit().params @ x, RiskSets(entry, end, censored, stratum)
    exact = log_relative_risk(sets, x, np.ones(300), ridge=0)
    assert_allclose(exact, expected - expected.mean(), atol=1e-7)
    assert_allclose(log_relative_risk(sets, x, np.ones(300)), exact, atol=0.02)


def test_weights_act_as_copies():
    x, entry, end, censored, stratum = study(2.0**-30)
    copies = np.where(censored, 1, np.arange(300) % 3 + 1)
    rows = np.repeat(np.arange(300), copies)
    weighted = log_relative_risk(RiskSets(entry, end, censored, stratum), x, 5.0 * copies, 0)
    sets = RiskSets(entry[rows], end[rows], censored[rows], stratum[rows])
    copied = log_relative_risk(sets, x[:, rows], np.ones(len(rows)), 0)
    assert_allclose(weighted[rows], copied, atol=1e-8)


def test_units_and_redundant_terms_change_nothing():
    x, *times, stratum = study(0.25)
    sets, weight = RiskSets(*times, stratum), np.ones(300)
    recoded = np.array([1e6 * x[0] + 1e9, x[0] - x[1], x[1], weight])
    expected = log_relative_risk(sets, x, weight)
    assert_allclose(log_relative_risk(sets, recoded, weight), expected, atol=1e-7)
    assert_allclose(log_relative_risk(sets, stratum[None] * 1.0, weight), 0, atol=1e-9)


def test_a_term_that_separates_gives_finite_risks():
    _, entry, end, censored, stratum = study(0.25)
    sets = RiskSets(entry, end, censored, stratum)
    log_risk = log_relative_risk(sets, 1.0 * censored[None], np.ones(300))
    assert 3 < np.ptp(log_risk) < 10
