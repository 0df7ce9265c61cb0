"""Several fits side by side, in the style of an econometrics table."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pqstats.checks import check_count
from pqstats.reporting.grid import Grid
from pqstats.reporting.labels import term_key
from pqstats.reporting.numbers import decimals_for, fixed
from pqstats.reporting.report import Report

# A coefficient earns a star for each of these that its p-value is under.
STARS = (0.1, 0.05, 0.01)
STAGE = re.compile(r"^stage(\d+)\.")


def compare(fits: Mapping[str, Any] | Sequence[Any], *, decimals: int | None = None) -> Report:
    """Put fits side by side, with SEs in parentheses and stars from their p-values.

    An interaction has one row, in whichever order the fits name its factors.

    Parameters
    ----------
    fits : mapping or list
        Whole fits, single stages or other statsmodels results, by column name or in a list.
    decimals : int, optional
        By default, enough in each row to show two digits of its SEs.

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
    for name, fit in named.items():
        if not hasattr(fit, "params"):
            raise ValueError(
                f"{name} is a {type(fit).__name__}, and no fit. Give compare what fit() returns."
            )
    spellings: dict[tuple[str, ...], str] = {}
    tables = [_table(fit, spellings) for fit in named.values()]
    frame = pd.concat(tables, keys=list(map(str, named)), names=["fit", "term"]).reset_index()
    terms = sorted(spellings.values(), key=_stage_of)
    if decimals is None:
        least_se = frame["se"].where(frame["se"] > 0).groupby(frame["term"]).min()
        digits = decimals_for(least_se[terms].fillna(1.0).to_numpy()).tolist()
    else:
        digits = [check_count("decimals", decimals, 0)] * len(terms)
    columns = [dict(zip(table.index, table.to_numpy().tolist())) for table in tables]
    cells = []
    for term, count in zip(terms, digits):
        coefs, ses = zip(*(_cells(column.get(term), count) for column in columns))
        cells += [[term, *coefs], ["", *ses]]
    cells.append(["N", *(f"{fit.nobs:,.0f}" for fit in named.values())])
    key = ", ".join(f"{'*' * count} p < {p}" for count, p in enumerate(STARS, 1))
    note = f"Standard errors in parentheses. {key}."
    return Report("", [Grid(["", *map(str, named)], cells)], [note], frame)


def _stage_of(name: str) -> int:
    return int(prefix[1]) if (prefix := STAGE.match(name)) else 0


def _cells(numbers: list[float] | None, decimals: int) -> tuple[str, str]:
    """A coefficient with its stars, and its SE; blank for a fit that lacks the term."""
    if numbers is None:
        return "", ""
    coef, se, p = numbers
    return fixed(coef, decimals) + "*" * sum(p < x for x in STARS), f"({fixed(se, decimals)})"


def _table(fit: Any, spellings: dict[tuple[str, ...], str]) -> pd.DataFrame:
    """A fit's numbers, with each term as the first fit that had it spelled it."""
    table = pd.DataFrame({"coef": fit.params, "se": fit.bse, "pvalue": fit.pvalues})
    names = table.index if isinstance(fit.params, pd.Series) else fit.model.exog_names
    terms: list[str] = []
    for name in map(str, names):
        term = STAGE.sub("", name)
        key = (name.removesuffix(term), *term_key(term))
        # Two coefficients of one fit never share a row.
        terms.append(
            spellings.setdefault((*key, name) if spellings.get(key) in terms else key, name)
        )
    return table.set_axis(terms)
