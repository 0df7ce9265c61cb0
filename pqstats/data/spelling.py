"""R's spellings: backticks, which are read, and habits whose Python spelling an error gives."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pqstats.data.text import quoted
from pqstats.errors import DataError

STRING = r"""("[^"]*"|'[^']*')"""
_NAME = r"([^\s~+*:(),]+)"
# Each of R's spellings, and what to write for it.
_HABITS = {
    rf"\bI\({_NAME} *\^ *(\d+)\)": r"I(\1**\2)",
    rf"{_NAME} *\^ *(\d+)": r"I(\1**\2)",
    r"(\([^()]*\)) *\^ *(\d+)": r"\1**\2",
    rf"\brelevel\((?:(?:as\.)?factor\()?{_NAME}\)?, *(?:ref *= *)?([^()]+)\)": (
        r"C(\1, Treatment(\2))"
    ),
    r"\bas\.factor\(([^()]+)\)": r"C(\1)",
    r"\bas\.numeric\(([^()]+)\)": r"\1.astype(float)",
    rf"\bpoly\({_NAME}, *(?:degree *= *)?2\b[^()]*\)": r"\1 + I(\1**2)",
    rf"\bpoly\({_NAME}, *(?:degree *= *)?(\d+)[^()]*\)": r"bs(\1, df=\2, degree=\2)",
    rf"\bns\({_NAME}, *(?:df *= *)?(\d+)\)": r"cr(\1, df=\2, constraints='center')",
    r"%in% *c\(([^()]*)\)": r"in [\1]",
    r"%in%": "in",
    r"\bis\.na\(([^()]+)\)": r"\1.isna()",
    r"\bifelse\(": "np.where(",
    r"""(?<!['"])\bTRUE\b""": "True",
    r"""(?<!['"])\bFALSE\b""": "False",
}
_EVERY_COLUMN = re.compile(r"[~+(] *\. *($|[-+*:)^])")


def quote_backticks(code: str) -> str:
    """Turn R's `odd name` into patsy's Q("odd name")."""
    return re.sub(rf"{STRING}|`([^`]+)`", lambda m: m[1] or f"Q({m[2]!r})", code)


@contextmanager
def with_python_spelling(texts: list[str], columns: Iterable[str]) -> Iterator[None]:
    """Add to an error in reading `texts` the Python for each of R's habits in them."""
    try:
        yield
    except DataError as error:
        odd = sorted((name for name in columns if quoted(name) != name), key=len, reverse=True)
        hints = dict.fromkeys(hint for text in texts for hint in _hints(text, odd))
        error.args = ("\n".join([str(error), *hints]),)
        raise


def _hints(text: str, odd_names: list[str]) -> Iterator[str]:
    if _EVERY_COLUMN.search(text):
        yield "R's . is not available: list the columns, as in 'y ~ ' + ' + '.join(names)."
    for name in odd_names:
        pattern = rf"""(?<![\w.`'"]){re.escape(name)}(?![\w.`'"])"""
        text, count = re.subn(pattern, "_", text)
        if count and not name.isdigit():
            yield f"For the column {name}, write {quoted(name)}"
    for pattern, python in _HABITS.items():
        for match in re.finditer(pattern, text):
            yield f"For R's {match[0]}, write {match.expand(python)}"
        text = re.sub(pattern, "_", text)
