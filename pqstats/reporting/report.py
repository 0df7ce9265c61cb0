"""Tables with a title and notes, in every output format."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import pandas as pd

from pqstats.reporting.grid import Grid, wrap
from pqstats.reporting.latex import document_part


class Report:
    """Tables with a title and notes. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, title: str, grids: list[Grid], notes: list[str], columns: Any) -> None:
        self._title, self._grids, self._notes, self._columns = title, grids, notes, columns
        self.extra_txt: str | None = None

    def add_extra_txt(self, etext: str | Iterable[str]) -> None:
        """Set lines to follow the notes in text, HTML and LaTeX, in place of any earlier ones."""
        self.extra_txt = etext if isinstance(etext, str) else "\n".join(etext)

    def as_text(self) -> str:
        """Plain text, within 100 columns where the numbers allow."""
        parts = [wrap(self._title), *(grid.as_text() for grid in self._grids)]
        return "\n\n".join(filter(None, [*parts, "\n".join(map(wrap, self._all_notes()))]))

    def as_html(self) -> str:
        """An HTML fragment."""
        title = f"<p><strong>{html.escape(self._title)}</strong></p>" * bool(self._title)
        notes = f"<p><small>{'<br>'.join(map(html.escape, self._all_notes()))}</small></p>"
        body = "\n".join([title, *(grid.as_html() for grid in self._grids), notes])
        # These classes stop notebooks from reading the text between two $ as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">\n{body}\n</div>'
        )

    def as_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """LaTeX for a document's body. It needs ``booktabs``, and ``longtable`` for a long table.

        Parameters
        ----------
        caption : str, optional
            Text that makes it a numbered table, which floats if it fits on a page.
        label : str, optional
            The name by which to refer to that table.
        """
        return document_part(self._title, self._grids, self._all_notes(), caption, label)

    def as_frame(self) -> pd.DataFrame:
        """The tables' content as a tidy DataFrame, unrounded."""
        return pd.DataFrame(self._columns, copy=True)

    def as_csv(self) -> str:
        """`as_frame` as CSV. Text that a spreadsheet would run as a formula starts with '."""
        return self.as_frame().map(defuse).to_csv(index=False, lineterminator="\n")

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _all_notes(self) -> list[str]:
        return self._notes + (self.extra_txt or "").splitlines()


def defuse(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
