"""Only imputations of one study are pooled, in any order."""

import pytest
from numpy.testing import assert_allclose

from pqstats import pool, pql
from tests.support import assert_same_fit

MODEL = {"formula": "R2 ~ x", "treat": "A2 ~ O1 + I(sex == 'male')"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d[:150], {}, "other patients"),
        (lambda d: d.assign(A2=d.A1), {}, "other patients"),
        (lambda d: d, {"weights": "w"}, "'weights'"),
        (lambda d: d, {"eligible": "age > 30"}, "'eligible'"),
        (lambda d: d, {"propensity": "~ x"}, "'propensity'"),
        (lambda d: d, {"maximize": False}, "'maximize'"),
        (lambda d: d, {"available": {1: "age > 0"}}, "who they are open to"),
    ],
)
def test_another_study_or_model_is_refused(trial, change, options, message):
    fits = [pql(data=trial, **MODEL).fit(), pql(data=change(trial), **MODEL, **options).fit()]
    for order in (fits, fits[::-1]):
        with pytest.raises(ValueError, match=message):
            pool(order)


def test_the_order_of_the_fits_does_not_matter(trial):
    imputed = trial.index < 5
    other = trial.assign(
        R2=trial.R2 + 30 * imputed,
        O1=trial.O1.mask(imputed, 0),
        sex=trial.sex.mask(imputed, "other"),
    )
    fits = [pql(data=frame, **MODEL).fit() for frame in (trial, other)]
    forward, backward = pool(fits), pool(fits[::-1])
    assert_same_fit(forward, backward)
    assert str(forward.summary()) == str(backward.summary())
    assert forward.describe_regime() == backward.describe_regime()
    assert_allclose(forward.predict(other), backward.predict(other))
