"""The summary: a table per stage, with the unpenalized fit beside the penalized one."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from statsmodels.iolib.summary import Summary as StatsmodelsSummary

from pqstats.arrays import Array, divide
from pqstats.reporting import notes
from pqstats.reporting.facts import METHODS, FitFacts, StageFacts
from pqstats.reporting.grid import Grid
from pqstats.reporting.numbers import decimals_for, fixed, level, p_value, ratio
from pqstats.reporting.report import Report
from pqstats.reporting.simple_table import EscapedTable

# statsmodels shows coefficients to this many decimals.
STATSMODELS_DECIMALS = 4


class Summary(Report, StatsmodelsSummary):
    """What ``summary()`` returns. It prints as text, and shows as HTML in a notebook.

    Examples
    --------
    >>> import pqstats
    >>> summary = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).summary()
    >>> summary.as_frame().term.tolist()
    ['Intercept', 'O1', 'A2', 'A2:O1']
    """

    def __init__(
        self,
        fit: FitFacts,
        columns: dict[str, Array],
        alpha: float,
        title: str | None,
        yname: str | None,
    ) -> None:
        self._fit, self._alpha, self._yname = fit, alpha, yname or fit.outcome
        self._stages = [
            {name: values[columns["stage"] == stage.number] for name, values in columns.items()}
            for stage in fit.stages
        ]
        grids = [_grid(fit, stage, rows, alpha) for stage, rows in zip(fit.stages, self._stages)]
        title = notes.title(fit, yname) if title is None else title
        super().__init__(title, grids, notes.footnotes(fit, columns), columns)

    @cached_property
    def tables(self) -> tuple[EscapedTable, ...]:
        """statsmodels' ``SimpleTable``: one of facts, then each stage's coefficients."""
        facts = [["Dep. Variable", self._yname], ["No. Observations", str(self._fit.nobs)]]
        for grid in self._grids:
            facts += [grid.title.split(": ", 1), *(line.split(": ", 1) for line in grid.facts)]
        coefficients = [_statsmodels_table(rows, self._alpha) for rows in self._stages]
        return (EscapedTable(["", ""], facts, n_labels=2), *coefficients)

    def add_table_params(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: `compare` puts fits side by side."""
        raise NotImplementedError("Use pqstats.compare() to put fits side by side.")

    def add_table_2cols(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: `add_extra_txt` adds facts."""
        raise NotImplementedError("Use add_extra_txt() to add facts of your own.")

    def _repr_latex_(self) -> None:
        """Notebooks show the HTML; their LaTeX is for mathematics only."""


def _grid(fit: FitFacts, stage: StageFacts, rows: dict[str, Array], alpha: float) -> Grid:
    place = f"Stage {stage.number}" if fit.n_stages > 1 else "Treatment"
    title, facts = f"{place}: {stage.treatment}", notes.stage_lines(fit, stage)
    if fit.is_wide:
        return Grid(["Term", "coef"], _estimates(rows), title, facts)
    groups = {"": notes.unpenalized_name(fit, stage)}
    if "unpenalized_coef" in rows:
        groups = {"": METHODS[fit.options.method], "unpenalized_": groups[""]}
    decimals = decimals_for(rows["se"]).tolist()
    columns, spans = [["Term", *rows.get("label", rows["term"])]], []
    for prefix, name in groups.items():
        coef, se, lower, upper = (
            list(map(fixed, rows[prefix + measure].tolist(), decimals))
            for measure in ("coef", "se", "lower", "upper")
        )
        group = [["coef", *coef], ["SE", *se]]
        if fit.link and "ratio" in rows:
            ratios, lower, upper = (
                list(map(ratio, rows[f"{prefix}ratio{end}"])) for end in ("", "_lower", "_upper")
            )
            group = [[fit.link.ratio.capitalize(), *ratios]]
        group += [] if prefix else [["p", *map(p_value, rows["pvalue"])]]
        group.append([f"{level(alpha)} CI", *map("[{}, {}]".format, lower, upper)])
        marks = [np.where(rows[prefix + key], mark, "") for key, (mark, _) in notes.MARKS.items()]
        if any(marked := list(map("".join, zip(*marks)))):
            group.append(["", *marked])
        columns += group
        spans.append((name, len(group)))
    header, *cells = map(list, zip(*columns))
    return Grid(header, cells, title, facts, spans)


def _estimates(rows: dict[str, Array]) -> list[list[str]]:
    """Rows of terms and coefficients, where there is no SE to round by."""
    return [
        [term, f"{coef:#.3g}"] for term, coef in zip(rows.get("label", rows["term"]), rows["coef"])
    ]


def _statsmodels_table(rows: dict[str, Array], alpha: float) -> EscapedTable:
    if "se" not in rows:
        return EscapedTable(["", "coef"], _estimates(rows))
    decimals = np.maximum(decimals_for(rows["se"]), STATSMODELS_DECIMALS).tolist()
    coef, se, lower, upper = (
        map(fixed, rows[measure], decimals) for measure in ("coef", "se", "lower", "upper")
    )
    t, p = (map("{:.3f}".format, x) for x in (divide(rows["coef"], rows["se"]), rows["pvalue"]))
    header = ["", "coef", "std err", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    cells = zip(rows.get("label", rows["term"]), coef, se, t, p, lower, upper)
    return EscapedTable(header, list(map(list, cells)))
