"""Which formula term each of a stage's coefficients belongs to."""

from __future__ import annotations

import math
import re

from pqstats.data.formulas import Term
from pqstats.design.coder import StageCoder


def terms_of(columns: list[str], terms: list[Term]) -> list[Term]:
    """The term of each column. patsy names a column by its factors, each with a [level] or not."""
    # Longest first, since the pattern of g would take "[a]:h[b]" for one level.
    patterns = {
        term: re.compile(
            ":".join(rf"{re.escape(factor)}(\[.*\])?" for factor in term) or "Intercept", re.DOTALL
        )
        for term in sorted(terms, key=len, reverse=True)
    }
    return [next(t for t, pattern in patterns.items() if pattern.fullmatch(c)) for c in columns]


def coefficient_terms(coder: StageCoder) -> list[Term]:
    """The term of each coefficient. A tailoring term starts with the treatment."""
    tailoring = terms_of(coder.tailoring_names, coder.tailoring)
    effects = [(coder.treatment, *tailoring[k // (len(coder.arms) - 1)]) for k in coder.kept]
    return terms_of(coder.main_names, coder.main) + effects


def has_constant(coder: StageCoder) -> bool:
    """Whether the main effects have an intercept, or a column for every level of some term."""
    if () in coder.main:
        return True
    terms = terms_of(coder.main_names, coder.main)
    return any(
        terms.count(term) == math.prod(len(coder.factors[name].levels or ()) for name in term)
        for term in terms
    )
