"""A patient's influence is the derivative of an estimate in the log of their sampling weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pqstats import pql
from pqstats.regimes.averages import AverageEffects
from pqstats.regimes.probabilities import assignments
from pqstats.regimes.scoring import Evaluator
from pqstats.regimes.strata import Strata
from tests.validation.real_studies import confounded_dropout

pytestmark = pytest.mark.filterwarnings("ignore::pqstats.DroppedRowsWarning")
STEP, ROWS = 1e-5, range(0, 150, 15)
KNOWN = {-1: 0.4, 1: 0.6}


class Uncorrected(Evaluator):
    """With no small-sample correction, and with Q held at any function, as its SEs take it."""

    def _by_unit(self, influence, share, leverage):
        return influence

    def values(self):
        regime = dict.fromkeys((1, 2), np.ones((1, self.trial.n_rows), dtype=int))
        q = {t: np.sin(t * np.arange(self.trial.n_rows)) for t in regime}
        return [self._score(regime, held, 0.0)[0] for held in (None, q)]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dropout": "~ X1 + X2"},
        {"propensity": ["~ X1", "~ X2"]},
        {"propensity": [KNOWN, None]},
    ],
    ids=["shares", "dropout", "modelled", "known"],
)
def test_influence_functions_match_finite_differences(family, options):
    rng = np.random.default_rng(0)
    frame = confounded_dropout(150, rng, stages=2).assign(w=rng.uniform(0.5, 2, 150))
    if family == "binomial":
        frame["Y"] = frame.Y.mask(frame.Y.notna(), 1.0 * (rng.random(150) < 0.5))

    def estimates(row, step):
        data = frame.assign(w=frame.w * np.exp(step * (frame.index == row)))
        model = {"missing": "ipw", "weights": "w", "family": family, **options}
        study = pql(["~ X1", "Y ~ X1"], ["A1 ~ X1", "A2 ~ X2"], data, **model).study
        strata = Strata(study, None, [])
        effects = [AverageEffects(strata, number) for number in (1, 2)]
        values = Uncorrected(study.design.model, strata.trial, assignments(strata)).values()
        found = [e.effects[0] for e in effects] + [v.estimate for v in values]
        return np.array(found), [e.influence()[0] for e in effects] + [v.influence for v in values]

    centre, influence = estimates(0, 0.0)
    slopes = [(estimates(row, STEP)[0] - centre) / STEP for row in ROWS]
    assert frame.Y[ROWS].isna().any() and frame.Y[ROWS].notna().any()
    # Forward differences are good to about the size of their step.
    assert_allclose(np.transpose(influence)[ROWS], slopes, rtol=1e-3, atol=1e-6)
