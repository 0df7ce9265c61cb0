"""What each column of the study holds. New data is read as the study's type, never by its look."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from pqstats.errors import DataError


@dataclass(frozen=True)
class ColumnType:
    """One column's type.

    Attributes
    ----------
    kind : {"numbers", "booleans", "text", "categories"}
    dtype : str
        Of numbers. It decides whether 6.6 reaches a threshold of 6.6, and whether 2 prints as 2.0.
    levels : list or None
        The values that the column can hold, in order; None where it can hold any.
    ordered : bool
        Whether categories can be ranked.
    spells : {"numbers", "booleans", None}
        What text stands for, where values are needed and not labels.
    comma : {"decimal", "thousands", None}
        What a comma marks in numbers that are text.
    has_marks : bool
        Whether some of the text marked missing values.
    identifies : bool
        Whether the values tell patients apart, as IDs and free text do.
    singles : list
        In a column of few values, those that one patient alone holds.
    """

    kind: str = "numbers"
    dtype: str = "float64"
    levels: list[Any] | None = None
    ordered: bool = False
    spells: str | None = None
    comma: str | None = None
    has_marks: bool = False
    identifies: bool = False
    singles: list[Any] = field(default_factory=list)

    @property
    def meaning(self) -> str:
        """The kind of its values, once text is read for what it spells."""
        return self.spells or self.kind


Schema = dict[str, ColumnType]


def common_type(name: str, types: list[ColumnType]) -> ColumnType:
    """The type that covers one column in several imputations of a study."""
    first = types[0]
    if len({(other.kind, other.spells, other.ordered) for other in types}) > 1 or (
        first.kind == "categories" and any(other.levels != first.levels for other in types)
    ):
        raise DataError(
            f"column {name!r} has another type in some frames. Give it the same in all."
        )
    levels = first.levels
    if any(other.levels is None for other in types):
        levels = None
    elif any(other.levels != levels for other in types):
        levels = sorted({level for other in types for level in other.levels or ()}, key=str)
    return replace(
        first,
        dtype=first.dtype if all(other.dtype == first.dtype for other in types) else "float64",
        levels=levels,
        identifies=any(other.identifies for other in types),
        singles=sorted({value for other in types for value in other.singles}, key=str),
    )
