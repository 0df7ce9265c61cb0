"""The model and the record that a fit and its stages share."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import pandas as pd

from pqstats.arrays import Array
from pqstats.diagnostics import fitted_and_resid
from pqstats.errors import DataError
from pqstats.record import Fit
from pqstats.results.models import NamedModel, StudyModel, design_matrix, require_rows
from pqstats.study import Study
from pqstats.terms import has_constant


@dataclass
class Source:
    """Every view of one fit reads this, so rows that are removed here are gone from them all."""

    model: StudyModel
    record: Fit
    paths: dict[int, pd.DataFrame] = field(default_factory=dict)  # over λ, by stage

    @property
    def study(self) -> Study:
        return self.model.study

    @property
    def studies(self) -> list[Study]:
        """The study or, of a pooled fit, each imputed one."""
        if self.record.imputations and not self.study.imputed:
            raise DataError(
                "This needs the imputed frames. A pooled fit has them only if every fit had its "
                "data, and loses them when it is saved or its data is removed. Save the fits to "
                "each frame instead, and pool them after loading."
            )
        return self.study.imputed or [self.study]

    def remove_rows(self) -> None:
        record, model = self.record, self.model
        self.record = replace(record, inference=record.inference.without_rows(), zero=None)
        self.model = model.from_study(model.study.without_rows(), model.exog_names)

    def fitted_and_resid(self, number: int, asked_for: str) -> tuple[Array, Array]:
        require_rows(self.study, asked_for)
        return fitted_and_resid(self.record, self.study.design, number)


class StageModel(NamedModel):
    """One stage's regression, as ``results.stage(k).model`` gives it."""

    def __init__(self, source: Source, number: int) -> None:
        self._source, self._number = source, number
        self._coder = source.record.stages[number - 1].coder
        stage = f", stage {number}" * (len(source.record.stages) > 1)
        super().__init__(source.model.endog_names + stage, self._coder.names)

    @property
    def endog(self) -> Array:
        """The outcome or, before the last stage, the pseudo-outcome."""
        fitted, resid = self._source.fitted_and_resid(self._number, "endog")
        return fitted + resid

    @property
    def exog(self) -> Array:
        """The design matrix (patients, terms)."""
        require_rows(self._source.study, "exog")
        return design_matrix(self._source.study, self._coder, self._number)

    @property
    def k_constant(self) -> int:
        """1 if the terms include a constant, and otherwise 0."""
        return int(has_constant(self._coder))

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: a stage depends on the later ones."""
        raise NotImplementedError("Stages are fitted together. Use stage.whole.model.fit().")

    @classmethod
    def from_formula(cls, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: a stage depends on the later ones."""
        raise NotImplementedError("Make a model of all stages, with pqstats.PQL.from_formula().")
