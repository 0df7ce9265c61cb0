"""The sandwich against finite differences."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pqstats
from tests.support import THREE_STAGES, three_stages


def with_value(results):
    return np.append(results.params, results.value().estimate)


@pytest.mark.parametrize("pseudo_outcome", ["observed", "model"])
def test_influence_through_three_stages_matches_finite_differences(pseudo_outcome):
    frame, step = three_stages(70), 1e-5

    def fit(weights):
        model = pqstats.pql(data=frame, weights=weights, **THREE_STAGES)
        return model.fit("hard-max", pseudo_outcome=pseudo_outcome, cov_type="HC0", ci="wald")

    influence = np.array(
        [
            (with_value(fit(1 + nudge)) - with_value(fit(1 - nudge))) / (2 * step)
            for nudge in step * np.eye(70)
        ]
    )
    results, covariance = fit(None), influence.T @ influence
    assert_allclose(results.cov_params(), covariance[:-1, :-1], atol=1e-8)
    assert results.value().se ** 2 == pytest.approx(covariance[-1, -1], rel=1e-6)


@pytest.mark.parametrize("options", [{"propensity": ["~ X1", "~ X2", "~ X3"]}, {"missing": "ipw"}])
def test_fitted_probabilities_are_carried_through_the_sandwich(options):
    """Copies of the study make one row a small step, with the probabilities refitted."""
    frame, copies = three_stages(90, seed=1), 60
    if "missing" in options:
        frame.loc[np.random.default_rng(0).random(90) < expit(frame.X3 - 1), "Y"] = np.nan
    model = {
        "formula": ["R1 ~ X1", "~ X2", "Y ~ X3"],
        "treat": ["A1 ~ 1", "A2 ~ 1", "A3 ~ X3"],
        **options,
    }

    def fit(rows):
        return pqstats.pql(data=frame.take(rows), **model).fit(
            "hard-max", cov_type="HC0", ci="wald"
        )

    rows = np.tile(np.arange(90), copies)
    influence = np.array(
        [
            (fit(np.append(rows, i)).params - fit(np.delete(rows, i)).params) * copies / 2
            for i in range(90)
        ]
    )
    # A central difference over 1/60 of a row is accurate to about 1/60².
    assert_allclose(fit(np.arange(90)).bse, np.sqrt((influence**2).sum(axis=0)), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"groups": "site"}])
@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_a_site_with_one_patient_adds_nothing(trial, options, cov_type):
    trial.loc[0, "site"] = 99
    fits = [
        pqstats.pql("R2 ~ C(site)", "A2 ~ O1", frame, **options).fit("hard-max", cov_type=cov_type)
        for frame in (trial, trial[1:])
    ]
    assert np.isfinite(fits[0].conf_int()).all(axis=None)
    assert_allclose(fits[0].bse[["A2", "A2:O1"]], fits[1].bse[["A2", "A2:O1"]], rtol=1e-6)


def test_memory_grows_with_n_and_not_its_square():
    def peak(n):
        frame = three_stages(n)
        tracemalloc.start()
        results = pqstats.pql(data=frame, **THREE_STAGES).fit()
        (
            results.stage(1).effects(),
            results.stage(3).profiles(),
            results.cross_fitted_value().table(),
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(80_000) < 4.4 * peak(20_000)
