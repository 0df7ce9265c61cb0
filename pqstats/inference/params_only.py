"""Estimates with no intervals, for a model that has too many terms to fit them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from pqstats.arrays import Array
from pqstats.errors import DataError

NO_FULL_FIT = (
    "This needs the unpenalized fit of every term, on which all intervals and tests rest, and the "
    "model has too many terms for that. Use selected, params and recommend(), and judge the rule "
    "by cross_fitted_value()."
)


@dataclass
class ParamsOnly:
    """An `Inference` that has `params` (terms,), and refuses the rest."""

    params: Array

    @property
    def bias_aware(self) -> bool:
        return False

    def without_rows(self) -> ParamsOnly:
        return self

    def unpenalized(self, *arguments: Any, **options: Any) -> NoReturn:
        raise DataError(NO_FULL_FIT)

    covariance = contrasts = joint_df = unpenalized
