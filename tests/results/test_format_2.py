"""Files of format 2 give the answers that they gave when saved. They are never regenerated."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pqstats

SAVED = Path(__file__).parents[1] / "saved"
EXPECTED = json.loads((SAVED / "format-2.json").read_text())


def answers(results, new):
    stages = [results.stage(k) for k in range(1, results.n_stages + 1)]
    numbers = [results.params, *(stage.predict(new).fillna(-999) for stage in stages)]
    if not results.record.is_wide:
        numbers += [results.bse, results.conf_int(), stages[-1].effects(new).upper.fillna(-999)]
        if results.model.study.has_rows:
            numbers += [results.model.fit("hard-max").params, results.embedded_regimes().table()]
    return {
        "numbers": [x for table in numbers for x in table.to_numpy(float).ravel().tolist()],
        "arms": [list(map(str, stage.recommend(new).dropna())) for stage in stages],
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_the_answers_that_it_gave(name):
    expected, again = EXPECTED[name], io.BytesIO()
    opened = pqstats.load(SAVED / f"format-2-{name}.pkl")
    opened.save(again)
    for results in (opened, pqstats.load(io.BytesIO(again.getvalue()))):
        found = answers(results, pd.DataFrame(expected["new"]))
        assert_allclose(found["numbers"], expected["numbers"], rtol=1e-7, atol=1e-9)
        assert found["arms"] == expected["arms"]
        assert results.model.endog_names in str(results.summary())
