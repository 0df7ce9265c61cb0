"""One table, as text or HTML. Cells hold raw text, and each format escapes it."""

from __future__ import annotations

import html
import textwrap
from dataclasses import dataclass, field

WIDTH = 100


@dataclass
class Grid:
    """Rows of a label and numbers, under `header` and the `spans` (label, columns) above it.

    A column of numbers with no header holds marks, which refer to notes.
    """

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


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )
