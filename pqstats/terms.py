"""Which formula term each of a stage's coefficients belongs to."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from itertools import compress

import numpy as np

from pqstats.arrays import Array
from pqstats.data.formulas import Term, factor_names
from pqstats.design.coder import StageCoder
from pqstats.errors import DataError
from pqstats.estimation.selection.terms import Terms


def terms_of(columns: list[str], terms: list[Term]) -> list[Term]:
    """The term of each column. patsy names a column by its factors, each with a [level] or not."""
    # Most columns are a numeric term's only one, and bear its name.
    found = {":".join(term) or "Intercept": term for term in terms}
    if set(columns) - set(found):
        named, names = set(columns), "|".join(map(re.escape, factor_names(terms)))
        level = rf"\[(?:(?!\]:(?:{names})).)*\]"  # which ends before the next factor
        patterns = {
            term: re.compile(":".join(_with_suffix(name, level) for name in term), re.DOTALL)
            for term in terms
            if term and ":".join(term) not in named
        }
        # Where g:h has no main effects, columns for those come first, and are its own.
        following = terms[-1]
        for column in reversed(columns):
            if column not in found:
                matches = (t for t, pattern in patterns.items() if pattern.fullmatch(column))
                found[column] = next(matches, following)
            following = found[column]
    return [found[column] for column in columns]


def _with_suffix(factor: str, level: str) -> str:
    """A contrast in C() names its columns as it likes: Poly's end in .Linear or ^4."""
    return re.escape(factor) + (f"({level}|[^:]*)" if factor.endswith(")") else f"({level})?")


def effect_terms(coder: StageCoder) -> list[Term]:
    """The tailoring term of each treatment coefficient."""
    tailoring = terms_of(coder.tailoring_names, coder.tailoring)
    return [tailoring[k // (len(coder.arms) - 1)] for k in coder.kept]


def coefficient_terms(coder: StageCoder) -> list[Term]:
    """The term of each coefficient. A tailoring term starts with the treatment."""
    effects = [(coder.treatment, *term) for term in effect_terms(coder)]
    return terms_of(coder.main_names, coder.main) + effects


def ingredients(coder: StageCoder, term: Term) -> frozenset[str | Term]:
    """A set that holds the sets of the term's margins: its factors, and their variables.

    A function of one variable has that variable as a margin, since the origin of x mixes it into
    I(x**2). Factors other than plain columns are tuples, to tell them from the columns' names.
    """
    parts: list[str | Term] = []
    for name in term:
        expression = coder.factors[name].expression
        parts += expression.columns if len(expression.columns) == 1 else []
        parts += [] if expression.is_column else [(name,)]
    return frozenset(parts)


def selection_terms(coder: StageCoder) -> Terms:
    """The stage's columns, in the groups that enter or leave together."""
    if () not in coder.main or () not in coder.tailoring:
        raise DataError(
            "select never removes the intercept or the treatment's own term, so it needs both. "
            "Remove '0 +' or '- 1' from formula and treat."
        )
    main = [(term, False) for term in terms_of(coder.main_names, coder.main)]
    groups: dict[tuple[frozenset[str | Term], bool], int] = {}
    group = [
        groups.setdefault((ingredients(coder, term), tailors), len(groups))
        for term, tailors in main + [(term, True) for term in effect_terms(coder)]
    ]
    factors, tailoring = zip(*groups)
    return Terms(np.array(group), factors, np.array(tailoring))


def kept_coder(coder: StageCoder, kept: Array) -> StageCoder:
    """A coder that reads only the terms of the `kept` (coefficients,), and leaves the rest 0."""
    n_main = len(coder.main_names)
    main = compress(terms_of(coder.main_names, coder.main), kept[:n_main])
    tailoring = _coded_alike(
        coder, coder.tailoring, {*compress(effect_terms(coder), kept[n_main:])}
    )
    read = {x for name in factor_names(tailoring) for x in coder.factors[name].expression.columns}
    read.update(name for rule in coder.open_arms.conditions.values() for name in rule.columns)
    values = {name: few for name, few in coder.tailoring_values.items() if name in read}
    return replace(
        coder,
        main=_coded_alike(coder, coder.main, {*main}),
        tailoring=tailoring,
        tailoring_values=values,
    )


def _coded_alike(coder: StageCoder, terms: list[Term], kept: set[Term]) -> list[Term]:
    """The `kept` terms, and any others that decide how patsy codes them.

    Where a categorical factor's margin is absent, the coding depends on the other terms with the
    same numeric factors.
    """

    def numeric(term: Term) -> frozenset[str]:
        return frozenset(name for name in term if coder.factors[name].levels is None)

    present = set(map(frozenset, kept))
    entangled = {
        numeric(term)
        for term in kept
        if any(frozenset(term) - {name} not in present for name in set(term) - numeric(term))
    }
    return [term for term in terms if term in kept or numeric(term) in entangled]


def has_constant(coder: StageCoder) -> bool:
    """Whether the main effects have an intercept, or a column for every level of some term."""
    if () in coder.main:
        return True
    terms = terms_of(coder.main_names, coder.main)
    return any(
        terms.count(term) == math.prod(len(coder.factors[name].levels or ()) for name in term)
        for term in terms
    )
