"""What to call terms, arms and profiles."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import pandas as pd

from pqstats.errors import listing


def factors_of(name: str) -> list[str]:
    """Split a coefficient's name at the colons that lie outside brackets."""
    depths = accumulate((char in "([") - (char in ")]") for char in name)
    colons = [k for k, depth in enumerate(depths) if name[k] == ":" and not depth]
    return [name[start + 1 : stop] for start, stop in zip([-1, *colons], [*colons, len(name)])]


def relabel(names: list[str], labels: Any) -> list[str]:
    """Rename coefficients by a list, or by a mapping from whole names, factors or variables."""
    if not isinstance(labels, Mapping):
        if not pd.api.types.is_list_like(labels) or len(labels) != len(names):
            raise ValueError(
                "labels must map terms to their labels, and xname must list a name for each of "
                f"the {len(names)} coefficients; got {labels!r}."
            )
        return list(map(str, labels))
    known = set(names)

    def renamed(factor: str) -> str:
        variable = re.sub(r"\[.*\]$", "", factor)
        known.update([factor, variable])
        level = factor.removeprefix(variable)
        return str(labels.get(factor, f"{labels.get(variable, variable)}{level}"))

    shown = [str(labels.get(name, ":".join(map(renamed, factors_of(name))))) for name in names]
    if unknown := [key for key in labels if key not in known]:
        raise ValueError(
            f"labels names {listing(unknown)}, which no term has. Use a term, or a variable of "
            f"one: {listing(dict.fromkeys(names), 12)}."
        )
    return shown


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
