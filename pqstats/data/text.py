"""Text as people type it: stray spaces, marks for missing values, and numbers."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np

from pqstats.arrays import Array
from pqstats.errors import DataError, listing

MISSING = frozenset({"", ".", "nan", "NaN", "<NA>", "#N/A"})
# Among numbers these are missing values. Among labels they could be either.
MAYBE_MISSING = frozenset({"NA", "N/A", "na", "n/a", "NULL", "null", "-", "–", "—", "?"})
TRUTHS = {"true": True, "false": False}
# Text that starts with digits is taken for labels (10mg, 18-25) only up to this many values.
MOST_DIGIT_LABELS = 20
# More labels than this are IDs, which nobody typed.
MOST_CHECKED = 10_000

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf)")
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


def looks_numeric(labels: list[Any], pattern: re.Pattern[str] = _STARTS_WITH_DIGIT) -> bool:
    """Whether half of the labels or more, marks for missing values aside, match `pattern`."""
    marks = MISSING | MAYBE_MISSING
    texts = [str(label) for label in labels[:: 1 + len(labels) // 1000] if label not in marks]
    return 2 * sum(bool(pattern.match(text)) for text in texts) >= max(len(texts), 1)


def missing_marks(labels: list[Any]) -> frozenset[str]:
    """The labels that mean a missing value in a column of these."""
    return MISSING | MAYBE_MISSING if looks_numeric(labels, _ONLY_DIGITS) else MISSING


def parse_numbers(name: str, labels: list[Any], required: bool) -> Array | None:
    """The numbers that `labels` spell, or None where they are labels.

    Raises
    ------
    DataError
        Where they are ambiguous, or nearly all numbers, or `required` to be numbers.
    """
    if not required and len(labels) > MOST_DIGIT_LABELS and not looks_numeric(labels):
        return None
    texts = [str(label).replace("−", "-") for label in labels]
    odd = [text for text in texts if not _PLAIN.fullmatch(text)]
    if not odd:
        is_code = not required and any(_ZERO_PADDED.fullmatch(text) for text in texts)
        return None if is_code else np.array(texts, dtype=float)
    thousands = all(_THOUSANDS.fullmatch(text) for text in odd)
    decimals = all(_DECIMAL_COMMA.fullmatch(text) for text in texts)
    if thousands and decimals:
        raise DataError(
            f"column {name!r} holds {odd[0]!r}, whose comma could mark decimals or thousands. "
            "Read the file with decimal=',' or thousands=','."
        )
    if thousands or decimals:
        return np.array([text.replace(",", "." if decimals else "") for text in texts], dtype=float)
    mostly_numbers = 2 * len(odd) <= len(texts)
    if required or mostly_numbers or len(texts) > MOST_DIGIT_LABELS:
        worst = [text for text in odd if not _DECIMAL_COMMA.fullmatch(text)] or odd
        raise DataError(
            f"column {name!r} is text that cannot all be read as numbers: {listing(worst, 3)}. "
            "Correct those values or make them missing"
            + ("." if required else f"; if they are categories, write C({name}).")
        )
    return None


def check_labels(name: str, labels: list[Any], remedy: str) -> None:
    """Refuse labels that may be one label spelled two ways, or no label at all."""
    if len(labels) > MOST_CHECKED:
        return
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        if label in MAYBE_MISSING and not (label in "-–" and "+" in labels):
            raise DataError(
                f"column {name!r} holds {label!r}, which could be a label or a missing value. "
                f"Make it missing, or {remedy}."
            )
        if seen.setdefault(folded(label), label) != label:
            raise DataError(
                f"column {name!r} holds {seen[folded(label)]!r} and {label!r}, which differ "
                f"only in case or spacing. Give them one spelling, or {remedy}."
            )
