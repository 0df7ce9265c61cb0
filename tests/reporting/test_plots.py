"""Plots."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pqstats
from pqstats import pql
from tests.support import DEPRESSION, THREE_STAGES, three_stages


def drawings(results):
    stage = results.stage(2)
    return [
        results.plot_coefficients,
        stage.plot_coefficients,
        stage.plot_effects,
        stage.plot_path,
        stage.plot_residuals,
        lambda **ax: stage.plot_residuals("qq", **ax),
        results.embedded_regimes().plot,
    ]


@pytest.mark.parametrize("kind", ["odd labels", "continuous", "no tailoring"])
def test_every_plot_draws_on_the_axes_given(kind, odd, trial):
    results = {
        "odd labels": lambda: odd,
        "continuous": lambda: pql(data=three_stages(300), **THREE_STAGES).fit(lam="cv"),
        "no tailoring": lambda: pql(DEPRESSION["formula"], ["A1 ~ 1", "A2 ~ 1"], trial).fit(),
    }[kind]()
    for draw in drawings(results):
        figure, ax = plt.subplots()
        assert draw(ax=ax) is figure
        assert ax.has_data()
        figure.canvas.draw()


def test_plots_show_the_fits_numbers(results):
    stage = results.stage(2)
    ax = stage.plot_coefficients(intercept=True).axes[0]
    assert_allclose(
        [segment[:, 0] for segment in ax.collections[0].get_segments()], stage.conf_int()
    )
    assert_allclose(ax.lines[2].get_xdata(), stage.unpenalized.params)
    assert_allclose(stage.plot_effects().axes[0].lines[1].get_xdata(), stage.profiles().effect)
    at_chosen = [
        line.get_ydata()[line.get_xdata() == stage.lam]
        for line in stage.plot_path().axes[0].lines[1:9]
    ]
    assert_allclose(np.ravel(at_chosen), stage.profiles().effect, atol=1e-9)
    study = pqstats.simulation.run_study(pqstats.simulation.setting(1), n=100, reps=20)
    assert_allclose(study.plot().axes[0].lines[1].get_xdata(), study.table.coverage)
    with pytest.raises(ValueError, match="no penalty"):
        results.stage(1).plot_path()


@pytest.mark.parametrize("maximize", [True, False])
def test_effect_plots_name_the_arm_that_each_side_favours(trial, maximize):
    trial = trial.assign(arm=np.where(trial.A2 > 0, "new", "control"), y=trial.A2 + 0.1 * trial.w)
    results = pql("y ~ 1", "arm ~ O1", trial, maximize=maximize).fit()
    assert (results.effects().effect > 0).all()
    (best,) = results.recommend().unique()
    for figure in (results.plot_effects(), results.plot_effects("O1"), results.plot_path()):
        texts = [text.get_text() for text in figure.axes[0].texts]
        assert f"favours {best} →" in texts or f"↑ favours {best}" in texts


def test_every_interval_is_visible_in_mixed_units(wide):
    figure = wide.plot_coefficients(intercept=True)
    figure.canvas.draw()
    ax = figure.axes[0]
    lengths = [np.ptp(segment[:, 0]) for segment in ax.collections[0].get_segments()]
    assert len(lengths) == 64 and min(lengths) > 0.05 * np.ptp(ax.get_xlim())
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(above.overlaps(below) for above, below in pairwise(boxes))
    assert figure.get_figheight() < 12


def test_the_path_is_the_fit_at_each_lam_and_plots_solve_nothing(results, monkeypatch):
    path = results.stage(2).penalty_path()
    refit = results.model.fit(lam=path.index[6]).stage(2)
    assert_allclose(path.iloc[6, :-1], refit.params[path.columns[:-1]], atol=1e-8)
    monkeypatch.delattr("pqstats.estimation.penalties.PenaltyPath.solve")
    for draw in drawings(results):
        assert draw().axes[0].has_data()


def test_effects_can_be_drawn_along_an_earlier_treatment(results):
    stage = results.stage(2)
    line = stage.plot_effects(along="A1").axes[0].lines[1]
    assert line.get_xdata()[[0, -1]].tolist() == [-1, 1]
    assert not pd.isna(line.get_ydata()).any()


def test_effects_can_be_drawn_along_the_levels_of_a_factor(trial):
    fit = pql("R2 ~ 1", "A2 ~ C(O1)", trial).fit()
    curve = fit.plot_effects(along="O1").axes[0].lines[1]
    assert_allclose(curve.get_xydata(), fit.profiles()[["O1", "effect"]].to_numpy(float))
