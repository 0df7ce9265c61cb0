"""Resampling: batched refits equal plain refits, and the intervals follow their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pqstats
from pqstats.estimation.estimators import hard_max
from pqstats.inference.bootstrap import XI_GRID, Resampler
from tests.support import DEPRESSION, THREE_STAGES, three_stages

METHODS = [
    {},
    {"lam": 0.01, "pseudo_outcome": "model"},
    {"penalty": "scad"},
    {"solver": "lqa"},
    {"penalize_main": True},
    {"method": "hard-max"},
    {"method": "hard-threshold"},
    {"method": "soft-threshold"},
    {"method": "oracle", "zero": [None, None, "X3 < -0.9"]},
]


def picks(n, reps, size=None):
    """The rows that the first chunk of a bootstrap with seed 0 draws."""
    return np.random.default_rng([0, 0]).integers(n, size=(reps, size or n))


@pytest.mark.parametrize("options", METHODS)
@pytest.mark.parametrize(("n", "discrete"), [(1500, True), (600, False)])
def test_each_resample_equals_a_refit_to_its_rows(options, n, discrete):
    frame = three_stages(n, discrete=discrete)
    draws = pqstats.pql(data=frame, **THREE_STAGES).fit(**options).bootstrap(reps=3).draws
    for rows, params in zip(picks(n, 3), draws.to_numpy()):
        refit = pqstats.pql(data=frame.take(rows), **THREE_STAGES).fit(**options)
        assert_allclose(params, refit.params, atol=1e-6)


def test_clusters_are_resampled_whole(trial):
    draws = pqstats.pql(data=trial, groups="site", **DEPRESSION).fit().bootstrap(reps=3).draws
    for sites, params in zip(picks(12, 3), draws.to_numpy()):
        rows = [np.flatnonzero(trial.site == site) for site in sites]
        groups = np.repeat(np.arange(12), list(map(len, rows)))
        refit = pqstats.pql(
            data=trial.take(np.concatenate(rows)), groups=groups, **DEPRESSION
        ).fit()
        assert_allclose(params, refit.params, atol=1e-8)


def test_propensities_move_with_the_resample():
    frame = three_stages(4000)
    model = {"formula": "Y ~ 1", "treat": "A3 ~ 1", "propensity": "~ X3 + R1"}
    results = pqstats.pql(data=frame, **model).fit("hard-max")
    draws = results.bootstrap(reps=5).draws.to_numpy()
    refits = [
        pqstats.pql(data=frame.take(rows), **model).fit("hard-max").params
        for rows in picks(4000, 5)
    ]
    # One Newton step leaves an error of order 1/n, against an SE of order 1/√n.
    assert np.abs(draws - refits).max() < 0.1 * results.bse.min()


def test_interval_definitions(results):
    percentile, hybrid = (results.bootstrap(kind, reps=400) for kind in ("percentile", "hybrid"))
    ends = percentile.draws.quantile([0.05, 0.95]).T.to_numpy()
    assert_allclose(percentile.conf_int(0.1), ends)
    assert_allclose(hybrid.conf_int(0.1), 2 * results.params.to_numpy()[:, None] - ends[:, ::-1])
    assert_allclose(hybrid.stage(2).conf_int(), hybrid.conf_int()[4:])
    assert hybrid.stage(2).params.index.equals(results.stage(2).params.index)


def test_m_out_of_n_draws_m_rows_and_is_not_rescaled(trial, results):
    boot = results.bootstrap("m-out-of-n", reps=300, xi=0.5)
    assert boot.m == np.ceil(200 ** (1 - boot.irregular_share / 3)) < 200
    refit = pqstats.pql(data=trial.take(picks(200, 300, boot.m)[0]), **DEPRESSION).fit()
    assert_allclose(boot.draws.iloc[0], refit.params, atol=1e-8)
    assert_allclose(boot.conf_int()[0], 2 * results.params - boot.draws.quantile(0.975))


def test_the_double_bootstrap_takes_the_smallest_xi_that_covers(monkeypatch):
    setting, covers, seen = pqstats.simulation.setting(3), Resampler.covers, {}
    results = pqstats.pql(data=setting.sample(150, 0), **setting.model).fit("hard-max")

    def recording(resampler, xi, *arguments):
        covered = covers(resampler, xi, *arguments)
        seen.setdefault(xi, []).extend(covered[:, 3:5].ravel())  # stage 1's A1 and A1:O1
        return covered

    monkeypatch.setattr(Resampler, "covers", recording)
    xi = results.bootstrap("m-out-of-n", reps=50, inner_reps=40, xi="double").xi
    *smaller, chosen = (np.mean(covered) for covered in seen.values())
    assert list(seen) == list(XI_GRID[: XI_GRID.index(xi) + 1])
    assert max(smaller) < 0.95 <= chosen


def test_a_resample_covers_when_its_own_m_out_of_n_interval_does(trial):
    def fit(rows):
        return pqstats.pql(data=trial.take(rows), **DEPRESSION).fit("hard-max", ci="wald")

    study, rng = fit(np.arange(200)), np.random.default_rng(0)
    rows = rng.integers(200, size=200)
    outer = fit(rows)
    m = outer.bootstrap("m-out-of-n", reps=2, xi=0.5).m
    inner = [fit(rows[drawn]).params for drawn in rng.integers(200, size=(30, m))]
    upper, lower = 2 * outer.params.to_numpy() - np.quantile(inner, [0.25, 0.75], axis=0)
    expected = study.params.between(lower, upper)

    models = study.model.study.design.stage_models()
    resampler = Resampler(models, hard_max(observed=True), study.record.inference.params)
    covered = resampler.covers(0.5, 30, 0.5, range(1), np.random.default_rng(0))
    assert covered[0, 1:].tolist() == expected.tolist()
    assert m < 200 and 0 < expected.sum() < len(expected)


def test_double_bootstrap_corrects_a_biased_percentile_interval():
    """With no effect, hard-max overshoots again in every resample."""
    setting = pqstats.simulation.setting(1)
    results = pqstats.pql(data=setting.sample(300, 0), **setting.model).fit("hard-max")
    plain, double = (
        results.bootstrap(kind, reps=400, inner_reps=100) for kind in ("percentile", "double")
    )
    assert double.value().lower < plain.value().lower - 0.02
    regular = ["stage2.Intercept", "stage2.O1"]
    assert_allclose(double.conf_int().loc[regular], results.conf_int().loc[regular], atol=0.04)


def test_rank_deficient_resamples_are_counted(trial):
    trial["rare"] = trial.groupby("A2").cumcount() < 2
    results = pqstats.pql("R2 ~ O1", "A2 ~ rare", trial).fit()
    boot, drawn = results.bootstrap(reps=300), picks(200, 300)
    cells = [np.flatnonzero(trial.rare & (arm == trial.A2)) for arm in (-1, 1)]
    lost = np.any([~np.isin(drawn, cell).any(axis=1) for cell in cells], axis=0)
    assert boot.n_deficient == lost.sum() > 0
    assert (boot.draws.abs() < 60).all(axis=None)


@pytest.mark.parametrize("kind", ["percentile", "double"])
def test_the_seed_alone_fixes_the_numbers(results, kind):
    reps = 6000 if kind == "percentile" else 60
    one, two, other = (
        results.bootstrap(kind, reps=reps, seed=s, n_jobs=j) for s, j in [(1, 1), (1, 2), (2, 1)]
    )
    assert_array_equal(one.conf_int(), two.conf_int())
    assert not one.conf_int().equals(other.conf_int())


@pytest.mark.parametrize(
    "options", [{"kind": "bca"}, {"reps": 1}, {"reps": 10**9}, {"xi": -1}, {"seed": 0.5}]
)
def test_bad_options_are_named(results, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        results.bootstrap(**options)
