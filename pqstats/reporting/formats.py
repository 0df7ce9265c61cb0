"""One table as text, HTML or LaTeX. Cells hold raw text, and each format escapes it."""

from __future__ import annotations

import html
import re
import textwrap
import unicodedata
from dataclasses import dataclass, field

import pandas as pd

WIDTH = 100
LONG_LABEL = 24

_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
}
_GREEK = re.compile(r"GREEK (SMALL) LETTER (?!OMICRON)([A-Z]+)|GREEK CAPITAL LETTER (DELTA)")


@dataclass
class Grid:
    """Rows of a label and numbers, under `header` and the `spans` (label, columns) above it."""

    header: list[str]
    rows: list[list[str]]
    title: str = ""
    facts: list[str] = field(default_factory=list)
    spans: list[tuple[str, int]] = field(default_factory=list)

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines))
        numbers = sum(widths) + 2 * len(widths)
        # A label too long for the page gets a line of its own; it is never cut.
        first = min(first, max(WIDTH - numbers, 12))
        total = first + numbers

        def line(cells: list[str]) -> str:
            label = cells[0] if len(cells[0]) <= first else cells[0] + "\n" + " " * first
            return label.ljust(first) + "".join(c.rjust(w + 2) for c, w in zip(cells[1:], widths))

        above, start = " " * first, 0
        for label, count in self.spans:
            room = sum(widths[start : start + count]) + 2 * count - 2
            above, start = above + "  " + f" {label} ".center(room, "-"), start + count
        head = [self.title, *(wrap(fact, "  ") for fact in self.facts), "=" * total, above]
        body = [line(self.header), "-" * total, *map(line, self.rows), "=" * total]
        return "\n".join(text.rstrip() for text in head + body if text.strip())

    def as_html(self) -> str:
        def cell(tag: str, text: str, side: str, more: str = "") -> str:
            style = f"text-align:{side};padding:2px 7px;white-space:nowrap"
            return f'<{tag}{more} style="{style}">{html.escape(text)}</{tag}>'

        def row(cells: list[str], tag: str) -> str:
            numbers = "".join(cell(tag, text, "right") for text in cells[1:])
            return f"<tr>{cell(tag, cells[0], 'left')}{numbers}</tr>"

        rule = "1px solid currentColor"
        spans = "".join(
            cell("th", label, f"center;border-bottom:{rule}", f' colspan="{count}"')
            for label, count in self.spans
        )
        heading = [f"<strong>{html.escape(self.title)}</strong>"] * bool(self.title)
        heading += map(html.escape, self.facts)
        return "\n".join(
            [
                f'<p style="margin:1em 0 0.4em">{"<br>".join(heading)}</p>',
                f'<table style="font-size:0.9em;border-collapse:collapse;border-block:{rule}">',
                f'<thead style="border-bottom:{rule}">',
                f"<tr><th></th>{spans}</tr>" * bool(spans) + row(self.header, "th"),
                "</thead><tbody>",
                *(row(cells, "td") for cells in self.rows),
                "</tbody></table>",
            ]
        )

    def as_latex(self) -> str:
        def row(cells: list[str]) -> str:
            numbers = [
                re.sub(r"(?<![\w}])-(?=\d)", "$-$", escape_latex(text)) for text in cells[1:]
            ]
            return " & ".join([_latex_label(cells[0]), *numbers]) + r" \\"

        lines = [rf"\noindent\textbf{{{escape_latex(self.title)}}}\par"] * bool(self.title)
        lines += [rf"\noindent {escape_latex(fact)}\par" for fact in self.facts]
        lines += [
            rf"\smallskip\noindent\begin{{tabular}}{{@{{}}l{'r' * len(self.header[1:])}@{{}}}}",
            r"\toprule",
        ]
        spans, rules, start = "", "", 2
        for label, count in self.spans:
            spans += rf" & \multicolumn{{{count}}}{{c}}{{{escape_latex(label)}}}"
            rules, start = rules + rf"\cmidrule(l){{{start}-{start + count - 1}}}", start + count
        lines += [spans + r" \\", rules] * bool(spans)
        lines += [row(self.header), r"\midrule", *map(row, self.rows), r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}\par\medskip"])


class Report:
    """Tables with a title and notes. It prints as text, and shows as HTML in a notebook."""

    def __init__(
        self, title: str, grids: list[Grid], notes: list[str], frame: pd.DataFrame
    ) -> None:
        self._title, self._grids, self._notes, self._frame = title, grids, notes, frame

    def as_text(self) -> str:
        """Plain text, within 100 columns where the numbers allow."""
        parts = [wrap(self._title), *(grid.as_text() for grid in self._grids)]
        return "\n\n".join(filter(None, [*parts, "\n".join(map(wrap, self._notes))]))

    def as_html(self) -> str:
        """An HTML fragment."""
        title = f"<p><strong>{html.escape(self._title)}</strong></p>" * bool(self._title)
        notes = f"<p><small>{'<br>'.join(map(html.escape, self._notes))}</small></p>"
        body = "\n".join([title, *(grid.as_html() for grid in self._grids), notes])
        # These classes stop notebooks from reading the text between two $ as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">\n{body}\n</div>'
        )

    def as_latex(self) -> str:
        """LaTeX for the body of a document or of a table float. It needs ``booktabs``."""
        title = [rf"\noindent {escape_latex(self._title)}\par\medskip"] * bool(self._title)
        notes = [rf"\noindent {escape_latex(note)}\par" for note in self._notes]
        body = [*title, *(grid.as_latex() for grid in self._grids), *notes]
        return "\n".join(
            [r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}", *body, r"\endgroup"]
        )

    def as_frame(self) -> pd.DataFrame:
        """The tables' content as a tidy DataFrame, unrounded."""
        return self._frame.copy()

    def as_csv(self) -> str:
        """`as_frame` as CSV. Text that a spreadsheet would run as a formula starts with '."""
        return self._frame.map(_defuse).to_csv(index=False, lineterminator="\n")

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )


def escape_latex(text: str) -> str:
    def escaped(char: str) -> str:
        if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
            name = greek[2].lower().replace("lamda", "lambda") if greek[1] else "Delta"
            return f"$\\{name}$"
        return _LATEX.get(char, char)

    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(escaped, " ".join(text.split()))))


def _latex_label(label: str) -> str:
    """A long interaction is broken after each colon, to keep the table within the page."""
    if len(label) <= LONG_LABEL or ":" not in label:
        # The line break before it would take a leading [ or * as its own option.
        return "{}" * label.startswith(("[", "*")) + escape_latex(label)
    lines = r":\\\enspace ".join(map(escape_latex, label.split(":")))
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{{}}{lines}\end{{tabular}}"


def _defuse(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
