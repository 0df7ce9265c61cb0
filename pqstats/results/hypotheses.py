"""Tests of linear hypotheses, in statsmodels' containers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from pqstats.arrays import Array, divide
from pqstats.errors import listing
from pqstats.inference.intervals import Contrasts
from pqstats.record import Fit
from pqstats.terms import coefficient_terms


class TTest(ContrastResults):
    """statsmodels' table of contrasts, with this fit's intervals and p-values."""

    def __init__(self, contrasts: Contrasts, null: Array, use_t: bool) -> None:
        self._contrasts = contrasts = contrasts if use_t else contrasts.normal()
        statistic = divide(contrasts.estimate - null, contrasts.bse)
        reference: dict[str, Any] = {"statistic": statistic, "distribution": "norm"}
        if use_t:
            reference = {"t": statistic, "df_denom": contrasts.interval_df}
        super().__init__(sd=contrasts.bse, effect=contrasts.estimate, **reference)
        self.tvalue, self.pvalue = statistic, np.squeeze(contrasts.pvalues(null))

    def conf_int(self, alpha: float = 0.05) -> Array:
        return np.column_stack(self._contrasts.interval(alpha))


def read_constraints(hypotheses: Any, names: list[str]) -> tuple[Array, Array]:
    """The matrix R and the vector q of the hypotheses R·params = q."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(hypotheses)
    except patsy.PatsyError as error:
        raise ValueError(
            f"Cannot read the hypothesis: {error}\nThe terms are {', '.join(names)}."
        ) from None
    if not parsed.coefs.any(axis=1).all():
        raise ValueError("A hypothesis involves no term: a row of its matrix is all zeros.")
    return parsed.coefs, parsed.constants[:, 0]


def term_hypotheses(
    fit: Fit, numbers: list[int], skip_single: bool, combined: Sequence[str]
) -> list[tuple[str, Array]]:
    """For each formula term, and each of the `combined` sets of terms, its name and its R."""
    names = np.array(
        [
            f"stage{k}." * (len(numbers) > 1) + (":".join(term) or "Intercept")
            for k in numbers
            for term in coefficient_terms(fit.stages[k - 1].coder)
        ]
    )
    terms, identity = list(dict.fromkeys(names.tolist())), np.eye(len(names))
    if isinstance(combined, str) or not all(any(part in t for t in terms) for part in combined):
        raise ValueError(
            f"combine_terms must be a list of parts of the terms' names ({listing(terms)}); got "
            f"{combined!r}."
        )
    each = [(term, identity[names == term]) for term in terms]
    together = [(part, identity[[part in name for name in names]]) for part in combined]
    return [(term, rows) for term, rows in each if len(rows) > 1 or not skip_single] + together


def wald_table(
    hypotheses: list[tuple[str, Any]], test: Callable[[Any], ContrastResults]
) -> WaldTestResults:
    tests = [test(constraints) for _, constraints in hypotheses]
    table = pd.DataFrame(
        [[f.statistic, float(np.squeeze(f.pvalue)), int(f.df_num), f.df_denom] for f in tests],
        [name for name, _ in hypotheses],
        ["statistic", "pvalue", "df_constraint", "df_denom"],
    )
    return WaldTestResults(None, "F", None, table=table)


def contrast_table(
    contrasts: Contrasts, alpha: float, index: Any, pvalues: bool = True
) -> pd.DataFrame:
    columns = dict(zip(["estimate", "se", "lower", "upper"], contrasts.with_interval(alpha)))
    if pvalues:
        columns["pvalue"] = contrasts.pvalues()
    return pd.DataFrame(columns, index=index)
