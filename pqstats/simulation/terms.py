"""The names of what a study measures."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

# Terms whose answer is yes or no, and which so have a power and no other measure.
EQUALITY, SCREENING = "regimes differ", "screening"


def average_term(stage: int, pair: str) -> str:
    return f"stage {stage}: {pair}"


def check_terms(terms: Any, known: list[str]) -> list[str]:
    """One name or several, as a list."""
    names = [terms] if isinstance(terms, str) else list(terms)
    if not names:
        raise ValueError("terms is empty. Name at least one, or leave it out for them all.")
    for name in names:
        if name not in known:
            reverse = " - ".join(str(name).split(" - ")[::-1])
            close = [reverse] if reverse in known else get_close_matches(str(name), known, cutoff=0)
            raise ValueError(
                f"There is no term {name!r}. The nearest: {', '.join(map(repr, close))}."
            )
    return list(dict.fromkeys(names))
