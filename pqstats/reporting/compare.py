"""Several fits side by side, in the style of an econometrics table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib.summary2 import summary_col

from pqstats.reporting.formats import Grid, Report
from pqstats.reporting.numbers import MOST_DECIMALS, decimals_for


def compare(fits: Mapping[str, Any] | Sequence[Any], *, decimals: int | None = None) -> Report:
    """Put fits side by side, with SEs in parentheses and stars from their p-values.

    It lays the table out with statsmodels' ``summary_col``, and escapes the labels that
    ``summary_col`` would write raw.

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
    named = (
        dict(fits) if isinstance(fits, Mapping) else {f"({i})": f for i, f in enumerate(fits, 1)}
    )
    if not named:
        raise ValueError("compare needs at least one fit.")
    columns = {"coef": "params", "se": "bse", "pvalue": "pvalues"}
    tables = [
        pd.DataFrame({k: getattr(fit, v) for k, v in columns.items()}) for fit in named.values()
    ]
    frame = pd.concat(tables, keys=list(map(str, named)), names=["fit", "term"]).reset_index()
    if decimals is None:
        decimals = int(np.max(decimals_for(frame.se.to_numpy())))
    table = summary_col(
        list(named.values()),
        float_format="%.2e" if decimals > MOST_DECIMALS else f"%.{decimals}f",
        model_names=list(map(str, named)),
        stars=True,
        include_r2=False,
    ).tables[0]
    rows = [[str(label), *cells] for label, cells in zip(table.index, table.to_numpy().tolist())]
    rows.append(["N", *(f"{fit.nobs:,.0f}" for fit in named.values())])
    note = "Standard errors in parentheses. * p < 0.1, ** p < 0.05, *** p < 0.01."
    return Report("", [Grid(["", *table.columns], rows)], [note], frame)
