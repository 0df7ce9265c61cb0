"""statsmodels' own kind of table, for ``summary().tables``."""

from __future__ import annotations

import csv
import html
import io
from typing import Any

from statsmodels.iolib.table import SimpleTable

from pqstats.reporting.latex import escape
from pqstats.reporting.report import defuse


class EscapedTable(SimpleTable):
    """A `SimpleTable` whose labels stay text in every format. The first `n_labels` columns are."""

    def __init__(self, header: list[str], rows: list[list[str]], n_labels: int = 1) -> None:
        super().__init__([row[1:] for row in rows], header[1:], [row[0] for row in rows])
        self._header, self._rows, self._n_labels = header, rows, n_labels

    def as_html(self, **format_options: Any) -> str:
        return self._escaped(html.escape).as_html(**format_options)

    def as_latex_tabular(self, center: bool = True, **format_options: Any) -> str:
        table = self._escaped(lambda text: "{}" + escape(text))
        return table.as_latex_tabular(center, **format_options, replacements={})

    def as_csv(self) -> str:
        text, count = io.StringIO(), self._n_labels
        rows = ([*map(defuse, row[:count]), *row[count:]] for row in [self._header, *self._rows])
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _escaped(self, escaped: Any) -> SimpleTable:
        header, *rows = (list(map(escaped, row)) for row in [self._header, *self._rows])
        return SimpleTable([row[1:] for row in rows], header[1:], [row[0] for row in rows])
