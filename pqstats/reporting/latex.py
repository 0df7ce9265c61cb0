"""Tables as LaTeX that fits the text's width, and breaks across pages where it must."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from pqstats.checks import check_text
from pqstats.reporting.grid import Grid

# Lengths are in ems of the tables' font. The standard classes' text is at least this wide.
TEXT_WIDTH, NARROWEST_LABEL, GUTTER = 38.5, 4.5, 0.5
# The widths of Computer Modern's characters. A hyphen becomes a minus sign.
WIDTHS = {**dict.fromkeys(".,[]", 0.28), " ": 0.34, **dict.fromkeys("-+<%mw", 0.84)}
DIGIT, LETTER, CAPITAL, SUPERSCRIPT = 0.5, 0.56, 0.78, 0.8
# The lines of small text that fill a page of the standard classes, less a margin for wrapping.
PAGE_LINES, LINE_LENGTH = 48, 85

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


def document_part(
    title: str, grids: list[Grid], notes: list[str], caption: str | None, label: str | None
) -> str:
    """A float if it has a caption and fits on a page. A grid past a page is a `longtable`."""
    check_text("caption", caption)
    check_text("label", label)
    if label is not None and (caption is None or not re.fullmatch(r"[\w:./-]+", label, re.ASCII)):
        raise ValueError(f"label needs a caption, and a name such as 'tab:main'; got {label!r}.")
    panels = [panel for grid in grids for panel in _panels(grid)]
    long = sum(map(_lines, panels)) + sum(map(_paragraph_lines, notes)) > PAGE_LINES
    lines = [r"\begingroup\footnotesize"]
    lines += [rf"\noindent {escape(title)}\par\medskip"] * bool(title)
    lines += [line for panel in panels for line in _table(panel)]
    lines += [*(rf"\noindent {escape(note)}\par" for note in notes), r"\endgroup"]
    # Outside a float, nothing else would set the table off from the text around it.
    skip = r"\par\addvspace{\bigskipamount}"
    if caption is None:
        return "\n".join([skip, *lines, skip])
    heading = rf"\caption{{{escape(caption)}}}" + rf"\label{{{label}}}" * (label is not None)
    if long:
        # A float cannot break, so this tells \caption what it would learn from one.
        heading = rf"\begingroup\expandafter\def\csname @captype\endcsname{{table}}{heading}"
        return "\n".join([skip, heading + r"\endgroup\nopagebreak\smallskip", *lines, skip])
    return "\n".join([r"\begin{table}[htbp]", heading + r"\smallskip", *lines, r"\end{table}"])


def escape(text: str) -> str:
    def escaped(char: str) -> str:
        if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
            name = greek[2].lower().replace("lamda", "lambda") if greek[1] else "Delta"
            return f"$\\{name}$"
        return _LATEX.get(char, char)

    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(escaped, " ".join(text.split()))))


def _panels(grid: Grid) -> Iterator[Grid]:
    """The grid, or where it is too wide its groups of columns, to go one below another."""
    widths, groups = _widths(grid), grid.spans or [("", 1)] * len(grid.header[1:])
    start = 1
    while groups:
        taken, stop = 0, start
        for _, count in groups:
            if taken and sum(widths[start : stop + count]) > TEXT_WIDTH - NARROWEST_LABEL:
                break
            taken, stop = taken + 1, stop + count
        header, *rows = ([row[0], *row[start:stop]] for row in [grid.header, *grid.rows])
        title, facts = (grid.title, grid.facts) if start == 1 else ("", [])
        yield Grid(header, rows, title, facts, groups[:taken] if grid.spans else [])
        groups, start = groups[taken:], stop


def _widths(grid: Grid) -> list[float]:
    """Each column's width, with the gutter before it. Marks are superscripts, and have none."""

    def width(text: str) -> float:
        return sum(
            WIDTHS.get(c, DIGIT if c.isdigit() else CAPITAL if c.isupper() else LETTER)
            for c in text
        )

    widest = [max(map(width, column)) for column in zip(grid.header, *grid.rows)]
    is_marks = [False, *(not header for header in grid.header[1:])]
    return [w * SUPERSCRIPT if marks else w + GUTTER for w, marks in zip(widest, is_marks)]


def _lines(grid: Grid) -> int:
    """About how many lines a table takes, with its heading and its wrapped labels."""
    room = max(TEXT_WIDTH - sum(_widths(grid)[1:]), NARROWEST_LABEL)
    wrapped = sum(1 + int(DIGIT * len(row[0]) / room) for row in grid.rows)
    return wrapped + sum(map(_paragraph_lines, [grid.title, *grid.facts])) + 4


def _paragraph_lines(text: str) -> int:
    return 1 + len(text) // LINE_LENGTH


def _table(grid: Grid) -> list[str]:
    widths = _widths(grid)
    # Labels wrap in whatever room the numbers leave on the reader's page.
    wrap = sum(widths) > TEXT_WIDTH
    room = rf"\dimexpr\linewidth-{sum(widths[1:]):.1f}em\relax"
    columns = (f"p{{{room}}}" if wrap else "l") + "".join(
        "r" if h else "@{}l" for h in grid.header[1:]
    )

    def row(cells: list[str]) -> str:
        numbers = [re.sub(r"(?<![\w}])-(?=\d)", "$-$", escape(text)) for text in cells[1:]]
        numbers = [
            rf"\textsuperscript{{{text}}}" if text and not header else text
            for text, header in zip(numbers, grid.header[1:])
        ]
        # Without something before it, a leading [ or * would be the option of the line break.
        label = r"\raggedright\hangindent=0.7em\hspace{0pt}" + _breakable(cells[0])
        return " & ".join([label if wrap else "{}" + escape(cells[0]), *numbers]) + r" \\"

    spans, rules, start = "", "", 2
    for name, count in grid.spans:
        spans += rf" & \multicolumn{{{count}}}{{c}}{{{escape(name)}}}"
        rules, start = rules + rf"\cmidrule(l){{{start}-{start + count - 1}}}", start + count
    head = [r"\toprule", *[spans + r" \\", rules] * bool(spans), row(grid.header), r"\midrule"]
    lines = [rf"\noindent\textbf{{{escape(grid.title)}}}\par\nopagebreak"] * bool(grid.title)
    lines += [rf"\noindent {escape(fact)}\par\nopagebreak" for fact in grid.facts]
    # Any spare room goes to the gutters, up to twice their least width.
    gutter = GUTTER + min(max(TEXT_WIDTH - sum(widths), 0.0) / len(widths), GUTTER)
    lines.append(rf"\setlength{{\tabcolsep}}{{{gutter / 2:.3f}em}}")
    if _lines(grid) <= PAGE_LINES:
        lines += [
            rf"\smallskip\nopagebreak\noindent\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            *head,
        ]
        return [*lines, *map(row, grid.rows), r"\bottomrule", r"\end{tabular}\par\medskip"]
    lines += [rf"\begin{{longtable}}[l]{{@{{}}{columns}@{{}}}}", *head, r"\endhead"]
    # Each longtable takes a table's number, caption or not.
    end = r"\end{longtable}\addtocounter{table}{-1}"
    return [*lines, r"\bottomrule\endfoot", *map(row, grid.rows), end]


def _breakable(label: str) -> str:
    """A label that breaks after a colon, or else at other punctuation or by hyphenation."""
    factors = [re.split(r"(?<=[_.(])(?=\S)", factor) for factor in re.split(r"(?<=:)(?=\S)", label)]
    reluctantly = r"\penalty500\hspace{0pt}"
    return r"\hspace{0pt}".join(reluctantly.join(map(escape, pieces)) for pieces in factors)
