"""Text as people type it: stray spaces, marks for missing values, and numbers."""

from __future__ import annotations

import re
import unicodedata
from keyword import iskeyword
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.errors import DataError, listing

MISSING = frozenset({"", ".", "nan", "NaN", "<NA>", "#N/A"})
# Among numbers these are missing values. Among labels they could be either.
MAYBE_MISSING = frozenset({"NA", "N/A", "na", "n/a", "NULL", "null", "-", "–", "—", "?"})
MARKS = MISSING | MAYBE_MISSING
TRUTHS = {"true": True, "false": False}
# Text that starts with digits is taken for labels (10mg, 18-25) only up to this many values.
MOST_DIGIT_LABELS = 20
# More labels than this are IDs, which nobody typed.
MOST_CHECKED = 10_000
# Labels looked at to tell whether a column is mostly numbers.
SAMPLED = 1000

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf)")
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+(,\d+)?|,\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_STARTS_WITH_DIGIT = re.compile(r"[-+−<>≤≥~=($€£'\" ]*[.,]?\d")
_ONLY_DIGITS = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][+-]?\d+)?$")
_INVISIBLE = re.compile("[\x00\u200b\ufeff]")
_ZERO_PADDED = re.compile(r"0\d+")


def tidy(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def folded(text: str) -> str:
    """What is left of a label without its case, its spaces and a final stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".,;")


def quoted(name: str) -> str:
    """A column's name as a formula or condition must spell it."""
    return name if name.isidentifier() and not iskeyword(name) else f"`{name}`"


def looks_numeric(labels: list[Any], pattern: re.Pattern[str] = _STARTS_WITH_DIGIT) -> bool:
    """Whether half of the labels or more, marks for missing values aside, match `pattern`."""
    texts = [str(label) for label in labels[:: 1 + len(labels) // SAMPLED] if label not in MARKS]
    return 2 * sum(bool(pattern.match(text)) for text in texts) >= max(len(texts), 1)


def is_digits(labels: list[Any]) -> bool:
    """Whether the labels are mostly numbers or numeric codes."""
    return looks_numeric(labels, _ONLY_DIGITS)


def spelled_kind(labels: list[Any]) -> str | None:
    """Whether these labels spell "numbers" or "booleans". Codes such as 007 spell neither."""
    if labels and all(str(label).lower() in TRUTHS for label in labels):
        return "booleans"
    if is_digits(labels) and not any(_ZERO_PADDED.fullmatch(str(label)) for label in labels):
        return "numbers"
    return None


def comma_meaning(labels: list[Any]) -> str | None:
    """Whether commas mark "decimal" or "thousands", where only one reading fits the numbers."""
    texts = [text for text in map(_with_ascii_minus, labels) if _ONLY_DIGITS.match(text)]
    decimals = all(_DECIMAL_COMMA.fullmatch(text) for text in texts)
    thousands = all(_THOUSANDS.fullmatch(text) for text in texts if "," in text)
    if decimals == thousands or not any("," in text for text in texts):
        return None
    return "decimal" if decimals else "thousands"


def parse_numbers(name: str, labels: list[Any], comma: str | None) -> Array:
    """The numbers that `labels` spell. `comma` is what the study's commas marked, if it had any."""
    texts = [_with_ascii_minus(label) for label in labels]
    odd = [text for text in texts if not _NUMBER.fullmatch(text)]
    if not odd:
        return np.array(texts, dtype=float)
    comma = comma or comma_meaning(labels)
    if comma is None and all(_THOUSANDS.fullmatch(text) for text in odd):
        raise DataError(
            f"column {name!r} holds {odd[0]!r}, whose comma could mark decimals or thousands. "
            "Read the file with decimal=',' or thousands=','."
        )
    pattern, point = (_DECIMAL_COMMA, ".") if comma == "decimal" else (_THOUSANDS, "")
    if unread := [text for text in odd if comma is None or not pattern.fullmatch(text)]:
        raise DataError(
            f"column {name!r} is text that cannot all be read as numbers: {listing(unread, 3)}. "
            "Correct those values or make them missing; if they are categories, write "
            f"C({quoted(name)})."
        )
    return np.array([text.replace(",", point) for text in texts], dtype=float)


def value_of(label: Any) -> Any:
    """The number or boolean that one label spells, or else the label."""
    if not isinstance(label, str):
        return label
    return float(label) if _NUMBER.fullmatch(label) else TRUTHS.get(label.lower(), label)


def in_order(labels: list[Any]) -> list[Any]:
    """Sorted, with "2" before "10" where all the labels are numbers."""
    if all(_NUMBER.fullmatch(str(label)) for label in labels):
        return sorted(labels, key=lambda label: (float(label), str(label)))
    return sorted(labels, key=str)


def _with_ascii_minus(label: Any) -> str:
    return str(label).replace("−", "-")


def check_labels(name: str, labels: list[Any], known: list[Any], remedy: str) -> None:
    """Refuse labels that may be one label spelled two ways, or no label at all.

    `known` has the whole column's labels, among which "-" is a label if "+" is one.
    """
    if len(labels) > MOST_CHECKED:
        return
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        if label in MAYBE_MISSING and not (label in "-–" and "+" in known):
            raise DataError(
                f"column {name!r} holds {label!r}, which could be a label or a missing value. "
                f"Make it missing, or {remedy}."
            )
        if seen.setdefault(folded(label), label) != label:
            raise DataError(
                f"column {name!r} holds {seen[folded(label)]!r} and {label!r}, which differ "
                f"only in case or spacing. Give them one spelling, or {remedy}."
            )
