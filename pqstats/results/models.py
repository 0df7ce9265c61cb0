"""What results know of a model: statsmodels' attributes, worked out from a study when asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from statsmodels.base.model import Model

from pqstats import diagnostics
from pqstats.arrays import Array
from pqstats.design.coder import StageCoder
from pqstats.regimes.decision import arms_given, regressors
from pqstats.study import Study
from pqstats.terms import has_constant

SomeModel = TypeVar("SomeModel", bound="StudyModel")


@dataclass
class Names:
    """The names that reporting tools read from a statsmodels model's ``data``."""

    ynames: str
    xnames: list[str]

    @property
    def param_names(self) -> list[str]:
        return self.xnames


class NamedModel(Model):
    """A statsmodels model that stores no arrays, so that no row can leak through it."""

    def __init__(self, outcome: str, terms: list[str]) -> None:
        self.data = Names(outcome, terms)

    def predict(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: predictions come from a fit's stages."""
        raise NotImplementedError("Predict from the results, as in fit().stage(1).predict(data).")


class StudyModel(NamedModel):
    """The model of all stages."""

    def __init__(self, study: Study, names: list[str] | None = None) -> None:
        self.study = study
        super().__init__(study.spec.outcome, names or _flat_names(study.design.coders))

    @classmethod
    def from_study(cls: type[SomeModel], study: Study, names: list[str] | None = None) -> SomeModel:
        """A model from parsed formulas. Given the terms' `names`, it builds its design lazily."""
        model = cls.__new__(cls)
        StudyModel.__init__(model, study, names)
        return model

    @property
    def endog(self) -> Array:
        """The outcome of the patients in the fit, where it has one stage."""
        self._lone_coder("endog")
        return diagnostics.outcome(self.study.design, 1)

    @property
    def exog(self) -> Array:
        """The design matrix (patients, terms), where the model has one stage."""
        return design_matrix(self.study, self._lone_coder("exog"), 1)

    @property
    def k_constant(self) -> int:
        """1 if the terms include a constant and otherwise 0, where the model has one stage."""
        return int(has_constant(self._lone_coder("k_constant")))

    def _lone_coder(self, name: str) -> StageCoder:
        if (count := len(self.study.spec.stages)) > 1:
            raise AttributeError(
                f"This model has {count} stages. Name one: .fit().stage({count}).model.{name}."
            )
        require_rows(self.study, name)
        return self.study.design.coders[0]


def require_rows(study: Study, name: str) -> None:
    """Refuse an attribute that needs rows, in the way that tools which ask ``hasattr`` expect."""
    if not study.has_rows:
        raise AttributeError(
            f"{name} needs the patients' rows, which a pooled fit or one with its data removed "
            "does not have. Use the original fit."
        )


def design_matrix(study: Study, coder: StageCoder, number: int) -> Array:
    encoded = study.encode(number, coder, None, with_main=True)
    return regressors(coder, encoded, arms_given(coder, encoded)).T


def _flat_names(coders: list[StageCoder]) -> list[str]:
    if len(coders) == 1:
        return list(coders[0].names)
    return [f"stage{k}.{name}" for k, coder in enumerate(coders, 1) for name in coder.names]
