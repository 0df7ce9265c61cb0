"""Work on one patient of each kind must give what work on every patient does."""

import numpy as np
import pandas as pd
import pytest

from pqstats import pql
from pqstats.regimes import advice
from pqstats.results import prediction
from tests.support import three_stages


@pytest.mark.parametrize("term", ["X1", "I(X1.cumsum() > 0)"])
def test_predictions_and_advice_are_those_of_every_row(term, monkeypatch):
    frame = three_stages(600, discrete=True)
    results = pql(f"Y ~ X3 + {term}", f"A2 ~ X2 + {term}", frame, eligible="S2 == 1").fit()
    new = frame.assign(A2=frame.A2.mask(frame.R1 > 1), X2=frame.X2.mask(frame.R1 < -1))
    data = new if term == "X1" else None

    def answers():
        table = results.stage(1).get_prediction(data).summary_frame()
        return table, results.describe_regime(data=data)

    table, words = answers()
    for module in (advice, prediction):
        monkeypatch.setattr(
            module, "distinct_patients", lambda _, e, whole=False: (e, np.arange(e.rows.size))
        )
    pd.testing.assert_frame_equal(table, answers()[0], rtol=1e-10)
    assert words == answers()[1]
    assert "Ruled out" in words
