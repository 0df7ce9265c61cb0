"""Several fits side by side, in the style of an econometrics table."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pqstats.checks import check_count
from pqstats.reporting.grid import Grid
from pqstats.reporting.labels import factors_of
from pqstats.reporting.numbers import MOST_DECIMALS, decimals_for
from pqstats.reporting.report import Report

# A coefficient earns a star for each of these that its p-value is under.
STARS = (0.1, 0.05, 0.01)


def compare(fits: Mapping[str, Any] | Sequence[Any], *, decimals: int | None = None) -> Report:
    """Put fits side by side, with SEs in parentheses and stars from their p-values.

    An interaction has one row, in whichever order the fits name its factors.

    Parameters
    ----------
    fits : mapping or list
        Whole fits, single stages or other statsmodels results, by column name or in a list.
    decimals : int, optional
        By default, enough to show two digits of every SE.

    Returns
    -------
    Report
        With the same output methods as `Summary`.

    Examples
    --------
    >>> import pqstats
    >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
    >>> table = pqstats.compare({"PQ": res, "OLS": res.unpenalized})
    >>> table.as_frame().fit.unique().tolist()
    ['PQ', 'OLS']
    """
    if not isinstance(fits, Mapping | Sequence) or not fits:
        raise ValueError("compare needs a list or a mapping of at least one fit.")
    named = fits if isinstance(fits, Mapping) else {f"({i})": f for i, f in enumerate(fits, 1)}
    spellings: dict[tuple[str, ...], str] = {}
    tables = [_table(fit, spellings) for fit in named.values()]
    frame = pd.concat(tables, keys=list(map(str, named)), names=["fit", "term"]).reset_index()
    if decimals is None:
        decimals = int(np.max(decimals_for(frame["se"].dropna().to_numpy())))
    form = ".2e" if check_count("decimals", decimals, 0) > MOST_DECIMALS else f".{decimals}f"
    rows = {term: ([term], [""]) for term in spellings.values()}
    for table in tables:
        found = dict(zip(table.index, table.to_numpy().tolist()))
        for term, (coefs, ses) in rows.items():
            coef, se, p = found.get(term, (None, None, None))
            coefs.append("" if p is None else f"{coef:{form}}" + "*" * sum(p < x for x in STARS))
            ses.append("" if p is None else f"({se:{form}})")
    cells = [row for pair in rows.values() for row in pair]
    cells.append(["N", *(f"{fit.nobs:,.0f}" for fit in named.values())])
    key = ", ".join(f"{'*' * count} p < {p}" for count, p in enumerate(STARS, 1))
    note = f"Standard errors in parentheses. {key}."
    return Report("", [Grid(["", *map(str, named)], cells)], [note], frame)


def _table(fit: Any, spellings: dict[tuple[str, ...], str]) -> pd.DataFrame:
    """A fit's numbers, with each term as the first fit that had it spelled it."""
    table = pd.DataFrame({"coef": fit.params, "se": fit.bse, "pvalue": fit.pvalues})
    names = table.index if isinstance(fit.params, pd.Series) else fit.model.exog_names
    terms: list[str] = []
    for name in map(str, names):
        term = re.sub(r"^stage\d+\.", "", name)
        key = (name.removesuffix(term), *sorted(factors_of(term)))
        # Two coefficients of one fit never share a row.
        terms.append(
            spellings.setdefault((*key, name) if spellings.get(key) in terms else key, name)
        )
    return table.set_axis(terms)
