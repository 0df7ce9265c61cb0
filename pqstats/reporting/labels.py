"""What to call terms, arms and profiles."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import pandas as pd

from pqstats.errors import listing

# C(x, ...) and Q("x") only say how to read x, so its label stands for the whole call.
WRAPPED = re.compile(r"""(?:C\()?Q\(["'](.*?)["']\)(?:,.*\)|\))?|C\((\w+)(?:,.*)?\)""")
# A name in an expression that is no function, module, attribute, keyword argument or string.
VARIABLE = re.compile(r"""(?<![\w."'])[^\W\d]\w*(?![\w.("']|=[^=])""")


def factors_of(name: str) -> list[str]:
    """Split a coefficient's name at the colons that lie outside brackets."""
    colons = [k for k, depth in enumerate(_depths(name)) if name[k] == ":" and not depth]
    return [name[start + 1 : stop] for start, stop in zip([-1, *colons], [*colons, len(name)])]


def term_key(name: str) -> tuple[str, ...]:
    """What two spellings of a coefficient share, such as A2:O1 and O1:A2."""
    return tuple(sorted(factors_of(name)))


def relabel(names: list[str], labels: Any) -> list[str]:
    """Rename coefficients by a list, or by a mapping from whole names, factors or variables."""
    if isinstance(labels, pd.Series) and not pd.api.types.is_integer_dtype(labels.index):
        labels = labels.to_dict()
    if not isinstance(labels, Mapping):
        if not pd.api.types.is_list_like(labels, allow_sets=False) or len(labels) != len(names):
            raise ValueError(
                "labels must map terms to their labels, and xname must list a name for each of "
                f"the {len(names)} coefficients; got {labels!r}."
            )
        return list(map(str, labels))
    keys = {term_key(str(key)): key for key in labels}
    unused = dict.fromkeys(labels)

    def label(name: str, otherwise: str) -> str:
        if (key := keys.get(term_key(name))) is None:
            return otherwise
        unused.pop(key, None)
        return str(labels[key])

    def renamed(factor: str) -> str:
        expression, level = _split_level(factor)
        if wrapped := WRAPPED.fullmatch(expression):
            by_variable = label(wrapped[1] or wrapped[2], expression)
        else:
            by_variable = VARIABLE.sub(lambda name: label(name[0], name[0]), expression)
        return label(factor, label(expression, by_variable) + level)

    shown = [label(name, ":".join(map(renamed, factors_of(name)))) for name in names]
    if unused:
        raise ValueError(
            f"labels names {listing(unused)}, which no term has. Use a term, or a variable of "
            f"one: {listing(dict.fromkeys(names), 12)}."
        )
    return shown


def as_product(name: str, levels: Mapping[str, list[str]]) -> str:
    """A design column as arithmetic: C(g)[T.2]:x is (g = 2)*x. Other contrasts keep their names."""

    def written(factor: str) -> str:
        expression, suffix = _split_level(factor)
        wrapped = WRAPPED.fullmatch(expression)
        variable = (wrapped[1] or wrapped[2]) if wrapped else expression
        if expression.startswith("I(") and suffix in ("[T.True]", "[True]"):
            return expression[1:]
        for level in levels.get(expression, ()):
            if suffix in (f"[T.{level}]", f"[{level}]"):
                return f"({variable} = {level})"
        return factor

    return "*".join(map(written, factors_of(name)))


def difference_name(first: Any, second: Any) -> str:
    """The first arm less the second, as in "b - a" and "1 - (-1)"."""
    return f"{first} - ({second})" if str(second).startswith("-") else f"{first} - {second}"


def arm_name(treatment: str, label: Any) -> str:
    return label if isinstance(label, str) else f"{treatment} = {label}"


def describe_values(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in values.items()
    )


def profile_labels(table: pd.DataFrame, n_variables: int) -> list[str]:
    """Describe each row of a table of profiles by its first columns."""
    variables = table.iloc[:, :n_variables]
    rows = variables.astype(object).to_numpy()
    labels = [describe_values(dict(zip(variables, row))) or "everyone" for row in rows]
    if "contrast" not in table.columns[n_variables:]:
        return labels
    return [f"{contrast}: {label}" for contrast, label in zip(table["contrast"], labels)]


def _depths(name: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate((char in "([") - (char in ")]") for char in name))


def _split_level(factor: str) -> tuple[str, str]:
    """A factor's expression, and the level in square brackets after it, if any."""
    starts = (k for k, depth in enumerate(_depths(factor)) if factor[k] == "[" and depth == 1)
    start = next(starts, len(factor))
    return factor[:start], factor[start:]
