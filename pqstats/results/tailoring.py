"""Which terms tailor treatment: those that a fit kept, and tests on the unpenalized fit.

With m terms, Holm's (1979) method adjusts their p-values. "No term tailors" has two tests, the
joint F test and the smallest of Holm's p-values, which get shares s and 1 − s of α:

    adjusted(all) = min(p(all) / s, min Holm / (1 − s)),
    adjusted(term) = max(adjusted(all), Holm(term)).

That is a closed test (Marcus, Peritz and Gabriel, 1976, Biometrika 63), so the chance of any false
finding among the adjusted p-values is at most α.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from pqstats.arrays import Array
from pqstats.data.formulas import Term
from pqstats.errors import DataError
from pqstats.inference.joint import joint_test
from pqstats.record import Fit
from pqstats.terms import effect_terms, ingredients

ALL_TERMS = "all"
# s. Readers also look at the unadjusted joint test, and this leaves little to add to its errors.
JOINT_SHARE = 0.8


def kept_by_term(fit: Fit, number: int) -> dict[Term, bool]:
    """For each tailoring term, whether the fit kept it."""
    record = fit.stages[number - 1]
    terms = effect_terms(record.coder)
    is_kept = fit.inference.params[fit.slices[number]] if record.kept is None else record.kept
    kept = {term for term, value in zip(terms, is_kept[-len(terms) :]) if value}
    return {term: term in kept for term in terms if term}


def tailoring_table(fit: Fit, number: int) -> pd.DataFrame:
    coder, kept = fit.stages[number - 1].coder, kept_by_term(fit, number)
    if () not in coder.tailoring:
        raise DataError(
            "tailoring() sets each term against the treatment's average effect, which this model "
            "leaves out. Remove '0 +' or '- 1' from treat."
        )
    factors = [ingredients(coder, term) for term in effect_terms(coder)]
    # A term's coefficients alone depend on the origins of the variables that it interacts with.
    tested = [np.flatnonzero([*map(ingredients(coder, term).issubset, factors)]) for term in kept]
    tested.append(np.flatnonzero(list(map(len, factors))))
    pvalues = adjusted = np.full(len(tested), np.nan)
    if kept and not fit.is_wide:
        pvalues = _pvalues(fit, number, tested)
        adjusted = _adjusted(pvalues[:-1], pvalues[-1])
    names = [":".join(term) + " (variable)" * (term == (ALL_TERMS,)) for term in kept]
    columns = {
        "kept": [*kept.values(), any(kept.values())],
        "df": list(map(len, tested)),
        "pvalue": pvalues,
        "adjusted": adjusted,
    }
    return pd.DataFrame(columns, pd.Index([*names, ALL_TERMS], name="term"))


def _pvalues(fit: Fit, number: int, tested: list[Array]) -> Array:
    """For each set of the stage's treatment coefficients, the test that they are all zero."""
    inference, terms = fit.inference.unpenalized(), fit.effect_terms(number)
    singly = inference.contrasts(None, terms).pvalues()
    identity = np.eye(len(singly))

    def jointly(places: Array) -> float:
        statistic, rank, df = joint_test(inference, identity[places], np.zeros(len(places)), terms)
        return float(special.fdtrc(rank, df, statistic))

    return np.array([singly[each[0]] if len(each) == 1 else jointly(each) for each in tested])


def _adjusted(by_term: Array, joint: float) -> Array:
    """The adjusted p-values of the terms, and then of them all."""
    if len(by_term) == 1:
        return np.append(by_term, joint)
    order, holm = np.argsort(by_term), np.empty(len(by_term))
    holm[order] = np.maximum.accumulate(by_term[order] * np.arange(len(order), 0, -1))
    overall = min(joint / JOINT_SHARE, holm.min() / (1 - JOINT_SHARE))
    return np.minimum(np.append(np.maximum(holm, overall), overall), 1.0)
